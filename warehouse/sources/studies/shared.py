"""A study as workers see it: a copy of its columns that they map into memory, or its source."""

import mmap
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import pandas as pd
import pyarrow as pa

from warehouse.errors import SourceError
from warehouse.sources.studies.collapse import COUNT
from warehouse.sources.studies.fetch import load_study
from warehouse.sources.studies.study import Study

_opening = Lock()  # so that a worker's threads do not each read the same source


@dataclass(frozen=True)
class SharedStudy:
    """Small enough to send with every job. Its rows are opened once in each process."""

    identity: str
    about: Study = field(compare=False, repr=False)  # without its arrays
    columns: list[str] = field(compare=False)
    held: int  # its rows, or its distinct rows if it was collapsed
    fingerprint: str
    copy: Path | None

    def frame(
        self, columns: Any = None, part: str | None = None, levels: Any = None
    ) -> pd.DataFrame:
        """As `Study.frame`."""
        with _opening:
            study, mapped = _open(self)
        frame = study.frame(columns, part, levels)
        # A column that had to be converted would be held twice. Pages come back if they are used.
        if mapped and part is None and hasattr(mmap, "MADV_DONTNEED"):
            mapped.madvise(mmap.MADV_DONTNEED)
        return frame


def share(study: Study, folder: Path | None = None) -> SharedStudy:
    """Workers map a copy that is written in `folder`, if there is room, or else read the source."""
    identity, columns = uuid4().hex, list(study.arrays)
    copy = folder and _write_copy(pa.record_batch(study.arrays), folder / f"{identity}.arrow")
    held = len(study.arrays[COUNT]) if COUNT in columns else study.size
    about = replace(study, arrays={})
    return SharedStudy(identity, about, columns, held, study.fingerprint(columns), copy)


def _write_copy(batch: pa.RecordBatch, file: Path) -> Path | None:
    try:
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
    except OSError:
        file.unlink(missing_ok=True)  # the results need that room
        return None
    return file


@lru_cache(maxsize=2)  # a transfer needs two at once
def _open(shared: SharedStudy) -> tuple[Study, mmap.mmap | None]:
    if shared.copy is not None:
        with shared.copy.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        batch = pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()
        arrays = dict(zip(shared.columns, batch.columns, strict=True))
        return replace(shared.about, arrays=arrays), mapped
    study = load_study(shared.about.source, shared.columns, collapse=COUNT in shared.columns)
    if study.fingerprint(shared.columns) != shared.fingerprint:
        raise SourceError(
            f"{study.source.path} changed while the audit ran, or a worker sees another file "
            "under that name. Run the audit again."
        )
    return study, None
