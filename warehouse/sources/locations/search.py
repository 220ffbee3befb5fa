"""Searching a folder or pattern. Nothing that may hold rows is passed over in silence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from svengine.errors import did_you_mean
from warehouse.errors import SourceError
from warehouse.sources.levels import natural_order
from warehouse.sources.locations.s3 import S3Path, Storage
from warehouse.sources.source import DUCKDB_ENDINGS, Source, Url

Place = Path | S3Path

FORMATS = {
    "parquet": (".parquet", ".pq", ".parq"),
    "DuckDB": DUCKDB_ENDINGS,
    "CSV": tuple(
        ending + packing
        for ending in (".csv", ".tsv", ".txt", ".tab")
        for packing in ("", ".gz", ".bz2", ".zst")
    ),
    "Excel": (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    "Stata": (".dta",),
    "SPSS": (".sav", ".zsav"),
}
# Data in a form that cannot be read, such as a rotated log or an archive.
_PACKED = re.compile(r"\.(csv|tsv|parquet)\.(\d[\d-]*(\.gz)?|gz|gzip|zip|xz|lz4|snappy|deflate)$")
_HIDDEN = (".", "_", "~$")  # Spark's _SUCCESS and _temporary, Excel's lock files
# Such a table keeps the files of rows that it has deleted, and only its log tells them apart.
_TABLE_MARKS = {"Delta": {"_delta_log"}, "Hudi": {".hoodie"}, "Iceberg": {"metadata", "data"}}
_SPARK_BATCH = re.compile(r"\d+(\.compact)?")
_SPARK_FILE = re.compile(rb'"path": ?"[^"]*/([^"/]+)"')


def search(source: Source, secret: str | None) -> tuple[Place, list[Place]]:
    """The folder in which the search begins, and all in it that holds or may hide rows."""
    path: Place
    if isinstance(source.path, Url):
        path = S3Path(source.path.partition("://")[2].strip("/"), Storage(source, secret))
    else:
        path = source.path
    if path.is_file():
        return path.parents[0], [path]
    # What exists is taken literally, so that a folder called "data [v2]" is no pattern.
    root = next((each for each in (path, *path.parents) if each.is_dir()), None)
    if root is None:
        raise SourceError(f"{path}: there is no such bucket.")
    if source.only:
        return root, [root / name for name in source.only]
    pattern = path.parts[len(root.parts) :]
    if pattern and not re.search(r"[*?\[]", "".join(pattern)):
        beside = sorted(each.name for each in root.iterdir())
        if pattern[0] in beside:
            raise SourceError(f"{root / pattern[0]} is a link that leads nowhere, or is no folder.")
        hint = did_you_mean(pattern[0], beside) if beside else ""
        raise SourceError(f"{path} does not exist. {hint}".strip())
    partitions = len([*takewhile(lambda name: "=" in name, reversed(root.parts))])
    for table in list(root.parents)[partitions - 1 : partitions] if partitions else ():
        if format := _table_format(table):
            raise _inside_table(table, format)

    found = set(_walk(root, pattern, above=frozenset()))
    found = {each for each in found if not each.name.endswith(".txt")} or found  # a read-me
    found = _committed(found)
    if not found:
        raise SourceError(f"{path} holds or matches no data file.")
    return root, sorted(found, key=lambda each: natural_order(str(each)))


def _walk(place: Place, pattern: Sequence[str], above: frozenset[Place]) -> Iterator[Place]:
    """Like a glob that follows links, and also gives what it cannot look into."""
    entries: list[Place] | None
    try:
        entries = [*place.iterdir()] if place.is_dir() else None
        is_file = place.is_file()
    except PermissionError:
        entries, is_file = None, False
    if entries is None:
        if _may_hold_rows(place, is_file, is_matched=not pattern):
            yield place
    elif format := _table_format(place, entries):
        if pattern:
            raise _inside_table(place, format)
        yield place
    elif (real := place.resolve()) not in above:  # or a link leads back up
        first, *rest = pattern or ["*"]
        if first == "**":
            yield from _walk(place, rest, above)
            first, rest = "*", list(pattern)
        for entry in entries:
            if fnmatchcase(entry.name, first) and not _is_hidden(entry.name, first):
                yield from _walk(entry, rest, above | {real})


def _committed(found: set[Place]) -> set[Place]:
    """Without the files that a Spark streaming sink wrote in a batch that failed and was redone.

    Its log, above any partitions, lists the others. Each file's name is unique. One that is not
    named as Spark names them was put there by someone else, and stays.
    """
    by_folder = defaultdict(list)
    for place in (each for each in found if each.name.startswith("part-")):
        for folder in place.parents:
            by_folder[folder].append(place)
            if "=" not in folder.name:
                break
    for folder, places in by_folder.items():
        if (log := folder / "_spark_metadata").is_dir():
            batches = (each for each in log.iterdir() if _SPARK_BATCH.fullmatch(each.name))
            listed = {name for each in batches for name in _SPARK_FILE.findall(each.read_bytes())}
            found -= {each for each in places if each.name.encode() not in listed}
    return found


def _may_hold_rows(place: Place, is_file: bool, is_matched: bool) -> bool:
    if is_file:  # in a partition, it is meant as data whatever its name
        is_data = _format_of(place) or _PACKED.search(place.name.lower())
        return is_matched and bool(is_data or "=" in place.parts[-2])
    may_be_folder = "=" in place.name or not re.search(r"\.[A-Za-z]+$", place.name)
    return may_be_folder or (is_matched and bool(_format_of(place)))


def _is_hidden(name: str, asked: str) -> bool:
    return name.startswith(_HIDDEN) and not asked.startswith(_HIDDEN) and "=" not in name


def _table_format(folder: Place, entries: Sequence[Place] | None = None) -> str | None:
    names = {each.name for each in (folder.iterdir() if entries is None else entries)}
    format = next((format for format, marks in _TABLE_MARKS.items() if marks <= names), None)
    if format == "Iceberg":  # other folders may have these two as well
        logs = (folder / "metadata").iterdir() if (folder / "metadata").is_dir() else []
        return format if any(each.name.endswith(".metadata.json") for each in logs) else None
    return format


def _inside_table(folder: Place, format: str) -> SourceError:
    remedy = "Give the table's own folder as `path`, and narrow it with `where`."
    return SourceError(
        f"{folder} is a {format} table, whose files also hold rows that were deleted. "
        f"{remedy if format == 'Delta' else 'Export its current rows to parquet.'}"
    )


def _format_of(file: Place) -> str | None:
    name = file.name.lower()
    return next((format for format, endings in FORMATS.items() if name.endswith(endings)), None)


def known_format(place: Place) -> str:
    if place.is_dir():  # a table, unless listing it fails
        if (table := _table_format(place)) != "Delta":
            raise _inside_table(place, str(table))
        return table
    if not place.is_file():
        raise SourceError(f"{place} is a link that leads nowhere.")
    if format := _format_of(place):
        return format
    endings = ", ".join(endings[0] for endings in FORMATS.values())
    raise SourceError(f"{place}: its name does not end like a file that can be read ({endings}).")
