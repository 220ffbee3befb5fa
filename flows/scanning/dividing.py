"""Which sources a [[studies]] table is read as: one, or one for each file or partition."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePath
from urllib.parse import unquote

from flows.errors import describe
from flows.spec import StudySpec
from warehouse.errors import EmptyError, SourceError, TransientReadError
from warehouse.sources import Source, Url, each_file, load_study
from warehouse.sources.levels import folded
from warehouse.sources.readers.scan import mentions

Division = tuple[list[Source], dict[str, str]]  # and by study, why it cannot be read
NO_VALUE = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")  # as writers name the partition of nulls


def divide(table: StudySpec) -> Division:
    """The sources to scan. One with `split_by` is divided further once it has been read."""
    source = table.source(table.name, table.split_column)
    if table.each == "file":
        return each_file(source), {}
    is_database = isinstance(source.path, Url) and not source.path.is_s3
    if table.each is None or is_database:
        return [source], {}
    files = each_file(source)
    found = _folder_for_each_value(source, files) or _file_for_each_value(source, files)
    return found or ([source], {})


def _folder_for_each_value(source: Source, files: list[Source]) -> Division | None:
    """Where a folder is partitioned by the column, as in `id=7/`, each partition is a study."""
    column, depth = str(source.split_by), len(PurePath(source.path).parts)
    if column in (*source.rename, *source.rename.values()) or mentions(source.sql, column):
        return None  # a partition that is read alone lacks the column
    studies = {}
    for parts in (PurePath(file.path).parts for file in files):
        if parts[:depth] != PurePath(source.path).parts or len(parts) < depth + 2:
            return None
        key, _, value = parts[depth].partition("=")
        if key != column or value in NO_VALUE:
            return None
        path = type(source.path)(f"{str(source.path).rstrip('/')}/{parts[depth]}")
        name = f"{source.name}/{unquote(value)}"
        studies[path] = source.model_copy(update={"name": name, "path": path, "split_by": None})
    sources = list(studies.values())
    return (sources, {}) if len({each.name for each in sources}) == len(sources) else None


def _file_for_each_value(source: Source, files: list[Source]) -> Division | None:
    """Where each value of the column has a file to itself, that file is its study.

    No file's types, spellings or damage can then reach another study. In any other layout a file
    may hold rows of every study, so the files are read as one table, and this gives None.
    """
    folders = {folder for file in files for folder in PurePath(file.path).parent.parts}
    partitions = {each for each in folders if "=" in each} - set(PurePath(source.path).parts)
    if len(files) < 2 or partitions:  # a file read alone lacks the columns in its folders' names
        return None
    studies: dict[str, Source] = {}
    bad: dict[str, str] = {}
    top = os.path.commonpath([file.path for file in files])
    names, held = [os.path.relpath(file.path, top) for file in files], {}
    for name, file in zip(names, files, strict=True):
        try:
            values = list(load_study(file, []).parts)
        except TransientReadError:
            raise
        except SourceError as error:
            if isinstance(error, EmptyError) and file.where:  # it may hold any number of values
                return None
            bad[file.name] = describe(error)
            continue
        if len(values) != 1 or folded(values[0]) in studies:
            return None
        held[name] = values[0]
        own = {"name": f"{source.name}/{values[0]}", "split_by": None}
        studies[folded(values[0])] = file.model_copy(update=own)
    if len(studies) < 2:  # too few to show the layout
        return None
    if any(named_alike(name, held) for name in names if name not in held):
        return None
    if bad and not {each.name for each in studies.values()} <= {file.name for file in files}:
        bad = {source.name: " ".join(bad.values())}  # a file's name does not tell its study
    return list(studies.values()), bad


def named_alike(file: str, held: Mapping[str, str]) -> list[str]:
    """The values whose rows a file may hold, since it is named for them as their own files are.

    Args:
        file: The name of a file that cannot be read.
        held: By the name of each other file, the one value that it holds.

    >>> named_alike("site28_late.csv", {"site2.csv": "2", "site28.csv": "28"})
    ['28']
    """
    return [v for own, v in held.items() if _words(v) in _words(file) and _words(v) in _words(own)]


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"\d+|[^\W\d_]+", folded(text)), ""])
