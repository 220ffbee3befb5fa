"""Keeping the parts of a split table that its bad files do not touch.

The whole is lost with any one file. A part is not, if it is known that no bad file holds its rows.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from flows.scanning.catalog import Request, Scanned, scan
from flows.scanning.dividing import NO_VALUE, named_alike
from svengine.errors import DataError
from warehouse.errors import EmptyError, SourceError, TransientReadError
from warehouse.sources import MISSING_PART, Source, file_names, load_study
from warehouse.sources.levels import folded


class _File(NamedTuple):
    """What came of reading one file alone."""

    parts: list[str] | None  # None if it cannot be read
    kinds: dict[str, str]  # of its columns that have values
    problems: dict[str, str]  # by column, or by "" for the file


def scan_or_salvage(request: Request, folder: Path | None) -> Scanned:
    """A study or, if that cannot be read, what is left of it. One with a bad column has both."""
    try:
        study = scan(request, folder)
    except SourceError as error:
        may_pass = isinstance(error, TransientReadError)
        if may_pass or not (rest := _salvage(request, folder, str(error))):
            raise
        return rest
    if problems := study.rows.about.problems:
        study.rest = _salvage(request, folder, " ".join(dict.fromkeys(problems.values())))
    if study.rest and study.rest.sizes.keys() - study.sizes.keys():
        return study.rest  # the bad files also change the parts' names, and a run has one for each
    return study


def _salvage(request: Request, folder: Path | None, reason: str) -> Scanned | None:
    """The parts that are whole without the bad files. None if that is not known of any."""
    source = request.source
    try:
        names = file_names(source) if source.split_by else []
        files = {name: _read_alone(request, name) for name in names if len(names) > 1}
        bad = _bad_files(files)
        touched = {name: _parts_in(source, name, files) for name in bad}
        if not 0 < len(bad) < len(files) or None in touched.values():
            return None
        good = source.model_copy(update={"only": [name for name in files if name not in bad]})
        rest = scan(request._replace(source=good), folder)
    except DataError:  # such as a file that lacks a column of `where`
        return None
    spelt = {folded(part): part for part in rest.sizes if part is not None}
    lost = {
        spelt.get(folded(p), p): bad[name] or reason for name in bad for p in touched[name] or ()
    }
    return replace(
        rest,
        sizes={part: size for part, size in rest.sizes.items() if part not in (None, *lost)},
        lost={f"{source.name}/{part}": why for part, why in lost.items()}
        | ({source.name: reason} if request.has_whole or not all(touched.values()) else {}),
    )


def _read_alone(request: Request, name: str) -> _File:
    alone = request.source.model_copy(update={"only": [name]})
    try:
        study = load_study(alone, request.columns, collapse=request.may_collapse)
    except EmptyError:
        return _File([], {}, {})
    except SourceError as error:
        return _File(None, {}, {"": str(error)})
    filled = (name for name, values in study.arrays.items() if values.null_count < len(values))
    return _File([*study.parts], {name: study.available[name] for name in filled}, study.problems)


def _bad_files(files: dict[str, _File]) -> dict[str, str]:
    """Each with its own fault, or with "" if it gives a column another type than most do."""
    faults = {name: " ".join(file.problems.values()) for name, file in files.items()}
    bad = {name: why if name in why else f"In {name}: {why}" for name, why in faults.items() if why}
    sound = {name: file for name, file in files.items() if name not in bad}
    votes = Counter(pair for file in sound.values() for pair in file.kinds.items())
    usual = dict(pair for pair, _ in reversed(votes.most_common()))
    return bad | {name: "" for name, file in sound.items() if file.kinds.items() - usual.items()}


def _parts_in(source: Source, name: str, files: dict[str, _File]) -> Collection[str] | None:
    """Those that a file holds: by its rows, its partition, or else the layout of the others."""
    if files[name].parts is not None:
        return files[name].parts
    column = str(source.split_by)
    read = {other: file.parts for other, file in files.items() if file.parts}
    is_remade = column in (*source.rename, *source.rename.values(), *source.derive)
    for folder in () if is_remade else PurePosixPath(name).parts:
        key, equals, value = folder.partition("=")
        if equals and key == column:
            beside = (parts for other, parts in read.items() if folder in other.split("/"))
            return next(beside, [MISSING_PART if value in NO_VALUE else unquote(value)])
    # Where each value has a file to itself, so has the one that is missed, unless its name
    # says that it has more rows of one of them.
    values = [folded(part) for parts in read.values() for part in parts]
    if not 2 <= len(read) == len(values) == len(set(values)):
        return None
    held = {other: part for other, [part] in read.items()}
    if continued := named_alike(name, held):
        return continued
    if all(folded(_stem(other)) == folded(part) for other, part in held.items()):
        return [_stem(name)]
    return []


def _stem(name: str) -> str:
    return PurePosixPath(name).name.partition(".")[0]
