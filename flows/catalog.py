"""One pass over each study, keeping what planning needs and a handle on the rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from flows.columns import study_columns
from flows.errors import describe
from flows.retries import patiently
from flows.spec import Spec, StudySpec
from svengine.errors import DataError, SvengineError, did_you_mean
from svengine.estimands import Estimand
from svengine.estimands.regression import Regression
from warehouse.errors import TransientReadError
from warehouse.source import Source
from warehouse.studies import SharedStudy, Study, gather_levels, load_study

Levels = dict[str, list[Any]]


@dataclass
class Scanned:
    """A study that was read. `None` as a part means all of it."""

    source: Source
    rows: SharedStudy
    columns: Mapping[str, str]  # the kind of each usable column
    available: list[str]  # every column of the source
    unusable: dict[str, str]  # why, for each other column that was asked for
    sizes: dict[str | None, int]
    fingerprints: dict[str | None, dict[str, str]]  # by part, then by column
    split_levels: Levels  # of a split column that holds numbers
    levels: dict[object, Levels]  # of each estimand's categories

    def slices(self) -> Iterator["Slice"]:
        return (Slice(self, part) for part in self.sizes)


@dataclass(frozen=True)
class Selection:
    """Rows and columns that a job reads for itself."""

    rows: SharedStudy
    columns: list[str]
    part: str | None
    levels: Levels

    def frame(self) -> pd.DataFrame:
        return patiently(lambda: self.rows.frame(self.columns, self.part, self.levels))


@dataclass(frozen=True)
class Slice:
    """A whole study, or one of its parts."""

    study: Scanned
    part: str | None

    @property
    def name(self) -> str:
        return self.study.source.name + ("" if self.part is None else f"/{self.part}")

    @property
    def parent(self) -> str | None:
        return None if self.part is None else self.study.source.name

    @property
    def size(self) -> int:
        return self.study.sizes[self.part]

    def fingerprint(self, columns: Sequence[str]) -> dict[str, str]:
        known = self.study.fingerprints[self.part]
        return {name: known[name] for name in columns}

    def select(self, columns: Sequence[str], levels: Levels) -> Selection:
        return Selection(self.study.rows, list(columns), self.part, levels)

    def require(self, columns: Sequence[str]) -> None:
        reasons = [self.study.unusable[name] for name in columns if name in self.study.unusable]
        if reasons:
            raise DataError(" ".join(reasons))

    def cluster(self, column: str | None) -> str | None:
        """Inside one part, the column it was split by clusters nothing."""
        return None if self.part is not None and column == self.study.source.split_by else column


@dataclass
class Catalog:
    """The studies of a spec."""

    folder: Path | None  # where rows are put for local workers; None when workers read the source
    studies: dict[str, Scanned] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by name

    def readable(self, studies: Sequence[StudySpec]) -> list[Scanned]:
        return [self.studies[each.name] for each in studies if each.name in self.studies]

    def find(self, name: str) -> Slice:
        if name in self.studies:
            return Slice(self.studies[name], None)
        for whole, reason in self.unreadable.items():
            if name == whole or name.startswith(f"{whole}/"):
                raise DataError(reason)
        for whole, study in self.studies.items():
            if name.startswith(f"{whole}/") and name[len(whole) + 1 :] in study.sizes:
                return Slice(study, name[len(whole) + 1 :])
        names = [each.name for study in self.studies.values() for each in study.slices()]
        raise DataError(f"There is no study {name!r}. {did_you_mean(name, names)}")


def read_catalog(spec: Spec, folder: Path | None, unused_too: bool = False) -> Catalog:
    """Read the studies one at a time, so that memory holds only one. Each fails alone."""
    catalog = Catalog(folder)
    wanted = study_columns(spec)
    estimands = [each.build() for each in spec.estimands]
    waiting = [study for study in spec.studies if unused_too or study.name in wanted]

    def read_waiting() -> None:
        """Those that may yet succeed stay waiting, so that they all share each pause."""
        for study in list(waiting):
            source, columns = study.source(study.name, study.split_by), wanted.get(study.name, [])
            try:
                catalog.studies[study.name] = scan(source, columns, estimands, folder)
                catalog.unreadable.pop(study.name, None)
            except Exception as error:
                catalog.unreadable[study.name] = describe(error)
                if isinstance(error, TransientReadError):
                    continue
            waiting.remove(study)
        if waiting:
            raise TransientReadError

    with suppress(TransientReadError):
        patiently(read_waiting)
    pa.default_memory_pool().release_unused()  # or it keeps the rows that were dropped
    return catalog


def scan(
    source: Source, columns: list[str], estimands: list[Estimand], folder: Path | None
) -> Scanned:
    study = load_study(source, columns)
    unusable = dict(_unusable(study, columns))
    usable = {name: kind for name, kind in study.columns.items() if name not in unusable}
    parts = [None, *study.parts]
    numbered = source.split_by if usable.get(source.split_by or "") == "number" else None
    return Scanned(
        source=source,
        columns=usable,
        available=list(study.available),
        unusable=unusable,
        sizes={part: study.rows(part) for part in parts},
        fingerprints={p: {name: study.fingerprint([name], p) for name in usable} for p in parts},
        split_levels={numbered: study.levels(numbered)} if numbered else {},
        levels={_coding_of(each): _levels_in_use(study, usable, each) for each in estimands},
        rows=study.share(folder),
    )


def shared_levels(studies: Sequence[Scanned], estimand: Estimand) -> Levels:
    """One coding of each category for all the studies, so that no baseline moves."""
    return gather_levels(study.levels[_coding_of(estimand)] for study in studies)


def levels_in_key(levels: Levels, estimand: Estimand) -> Levels:
    """The levels that can change a result. Another study's new level usually cannot."""
    if not isinstance(estimand, Regression):  # all the levels of an arm say which is treated
        return {name: v[:1] if name in estimand.covariates else v for name, v in levels.items()}
    if any(part.sets_coding for part in estimand.parts):  # such contrasts involve every level
        return levels
    return {name: values[:1] for name, values in levels.items()}


def _coding_of(estimand: Estimand) -> object:
    return estimand.columns, estimand.categorical


def _levels_in_use(study: Study, kinds: Mapping[str, str], estimand: Estimand) -> Levels:
    """A level whose rows are all incomplete must not become the baseline."""
    if not kinds.keys() >= set(estimand.columns):
        return {}
    categorical = estimand.categorical
    coded = [name for name in estimand.columns if kinds[name] == "text" or name in categorical]
    if not coded:
        return {}
    frame = study.frame(estimand.columns)
    complete = frame.notna().all(axis=1)
    seen = {name: set(frame[name][complete].unique()) for name in coded}
    return {name: [each for each in study.levels(name) if each in seen[name]] for name in coded}


def _unusable(study: Study, columns: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in columns:
        try:
            study.require([name])
        except SvengineError as error:
            yield name, str(error)
