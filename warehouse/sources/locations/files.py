"""The files that a source means, and their one format."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from warehouse.errors import SourceError
from warehouse.sources.locations.credentials import secret_of
from warehouse.sources.locations.failures import unreadable
from warehouse.sources.locations.s3 import S3Path
from warehouse.sources.locations.search import FORMATS, Place, known_format, search
from warehouse.sources.source import Source, Url

_APPLIES_TO = {
    "table": ("DuckDB", "PostgreSQL"),
    "query": ("DuckDB", "PostgreSQL"),
    "sheet": ("Excel",),
    "encoding": ("CSV", "Stata", "SPSS"),
    "delimiter": ("CSV",),
    "decimal": ("CSV", "Excel"),
    "header_row": ("CSV", "Excel"),
    "missing": ("CSV", "Excel"),
    "labels": ("Stata", "SPSS"),
    "credentials": ("S3", "PostgreSQL"),
    "endpoint": ("S3",),
    "region": ("S3",),
}


@dataclass(frozen=True)
class Files:
    format: str
    paths: list[Any]  # all local, or all on S3. A Delta table is its folder.
    root: Any  # the folder in which the search began

    @property
    def is_local(self) -> bool:
        return isinstance(self.root, Path)

    @property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def open(self, path: Place) -> pa.NativeFile:
        if isinstance(path, S3Path):
            return path.storage.filesystem.open_input_file(path.key)
        return pa.OSFile(str(path))


def find_files(source: Source, secret: str | None) -> Files:
    """The files of a source in a fixed order, all of one format that suits its keys."""
    if isinstance(source.path, Url) and not source.path.is_s3:
        files = Files("PostgreSQL", [], source.path)
    else:
        root, found = search(source, secret)
        formats = {known_format(place): place for place in reversed(found)}
        if len(formats) > 1:
            raise SourceError(
                f"{source.path} holds files of several formats, such as "
                f"{' and '.join(each.name for each in formats.values())}. Choose one with a "
                "pattern such as **/*.parquet."
            )
        files = Files(next(iter(formats)), found, root)
        _check_each_is_read_once(files)
    is_on_s3 = isinstance(files.root, S3Path)
    if is_on_s3 and files.format not in ("parquet", "Delta"):
        raise SourceError(f"{source.path}: only parquet and Delta tables are read from S3.")
    for key, suited in _APPLIES_TO.items():
        if (
            getattr(source, key)
            and files.format not in suited
            and not (is_on_s3 and "S3" in suited)
        ):
            raise SourceError(
                f"{source.path}: `{key}` applies to {' and '.join(suited)} sources, "
                f"not to {'local ' * ('S3' in suited and files.is_local)}{files.format}."
            )
    return files


def each_file(source: Source) -> list[Source]:
    """One source for each file or Delta table, named `name/stem`.

    What cannot be read is listed too, so that it fails alone and by name.
    """
    root, found = _listed(source)
    paths = [place if isinstance(place, Path) else Url(place) for place in found]
    return [
        source.model_copy(update={"name": f"{source.name}/{name}", "path": path})
        for name, path in zip(_names_of(root, found), paths, strict=True)
    ]


def file_names(source: Source) -> list[str]:
    """The names by which `Source.only` chooses among its files."""
    root, found = _listed(source)
    return ["/".join(each.parts[len(root.parts) :]) for each in found]


def _listed(source: Source) -> tuple[Place, list[Place]]:
    if isinstance(source.path, Url) and not source.path.is_s3:
        raise SourceError(f"{source.path} has no files. Use each = {{ column = ... }}.")
    with secret_of(source) as secret:
        try:
            return search(source, secret)
        except OSError as error:
            raise unreadable(source, error) from error


def _names_of(root: Place, found: Sequence[Place]) -> list[str]:
    """Each one's stem, or as much more of its path as tells it from the others."""
    paths = ["/".join(each.parts[len(root.parts) :]) or each.name for each in found]
    endings = "|".join(re.escape(ending) for each in FORMATS.values() for ending in each)
    bare = [re.sub(f"(?i)({endings})$", "", path) for path in paths]
    choices = [[each.rpartition("/")[2] for each in bare], bare, paths]
    uses = [Counter(names) for names in choices]
    return [
        next(name for name, used in zip(names, uses, strict=True) if used[name] == 1)
        for names in zip(*choices, strict=True)
    ]


def _check_each_is_read_once(files: Files) -> None:
    seen: dict[Place, Place] = {}
    for path in files.paths if len(files.paths) > 1 else ():
        if (first := seen.setdefault(path.resolve(), path)) != path:
            raise SourceError(f"{first} and {path} are one file, which would count twice.")
        if files.format in ("Delta", "DuckDB") and len(seen) > 1:
            raise SourceError(
                f"{files.root} holds several {files.format} sources, such as {first.name}. Give "
                "each its own study."
            )
