"""One pass over each study, keeping what planning needs and a handle on the rows."""

import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flows.scanning.columns import estimand_columns
from flows.spec import EstimandSpec, Spec
from svengine.errors import DataError, SvengineError, did_you_mean
from warehouse.sources import COUNT, SharedStudy, Source, Study, load_study, share

Levels = dict[str, list[Any]]  # by column
LevelCounts = dict[str, dict[Any, float]]  # by column: each level's complete rows, in order
# The name of a column of arms. Its numbers are codes, where those of `dose` are amounts.
_ARMS = re.compile(
    r"((ab|test|experiment|treatment)[_ ]?)?(arm|variant|group|bucket|condition|treat(ment)?|trt)"
    r"([_ ]?(id|code))?",
    re.IGNORECASE,
)


class Coding(NamedTuple):
    """All about an estimand that bears on which levels its categories have."""

    columns: tuple[str, ...]
    required: tuple[str, ...]  # a row that lacks one of these is dropped
    categorical: tuple[str, ...]
    frequency: str | None  # the column that says how many rows each row stands for

    @classmethod
    def of(cls, spec: EstimandSpec) -> "Coding":
        estimand = spec.build()
        frequency = spec.weights if spec.weight_kind == "frequency" else None
        return cls(estimand.columns, estimand.required, estimand.categorical, frequency)


class Request(NamedTuple):
    """What to find out about one study."""

    source: Source
    columns: list[str]
    codings: tuple[Coding, ...] = ()
    has_whole: bool = True  # False where its parts are unrelated studies
    may_collapse: bool = False  # whether identical rows may come once, with their COUNT


@dataclass
class Scanned:
    """A study that was read. `None` as a part means all of it."""

    source: Source
    has_whole: bool
    rows: SharedStudy
    columns: Mapping[str, str]  # the kind of each usable column
    unusable: dict[str, str]  # why, for each other column that was asked for
    sizes: dict[str | None, int]
    fingerprints: dict[str | None, dict[str, str]]  # by part, then by column
    split_levels: Levels  # of a split column that holds numbers
    empty: set[tuple[str | None, str]]  # each part and column in which every value is missing
    coded_arms: set[tuple[str | None, str]]  # each one whose arms are numbers other than 0 and 1
    ordered: set[str]  # the columns whose levels the file puts in another order than the alphabet
    levels: dict[Coding, dict[str | None, LevelCounts]]  # of each estimand's categories, by part
    # These two are set where some files of a split table are bad.
    lost: dict[str, str] = field(default_factory=dict)  # why, by the name of the whole or a part
    rest: "Scanned | None" = None  # the other files' parts, for what needs an unusable column

    @property
    def available(self) -> Collection[str]:
        """Every column of the source."""
        return [name for name in self.rows.about.available if name != COUNT]

    def slices(self) -> Iterator["Slice"]:
        """What is audited."""
        return (Slice(self, part) for part in self.sizes if self.has_whole or part is not None)


@dataclass(frozen=True)
class Selection:
    """Rows and columns that a job reads for itself."""

    rows: SharedStudy
    columns: list[str]
    part: str | None
    levels: Levels

    def frame(self) -> pd.DataFrame:
        return self.rows.frame(self.columns, self.part, self.levels)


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
        """The whole study that this is a part of. None for one that stands by itself."""
        return self.study.source.name if self.part is not None and self.study.has_whole else None

    @property
    def size(self) -> int:
        return self.study.sizes[self.part]

    @property
    def held(self) -> int:
        """At most how many rows its frame has, which for a collapsed study are far fewer."""
        return min(self.size, self.study.rows.held)

    def level_counts(self, coding: Coding) -> LevelCounts:
        return self.study.levels[coding].get(self.part, {})

    def fingerprint(self, columns: Sequence[str]) -> dict[str, str]:
        known = self.study.fingerprints[self.part]
        return {name: known[name] for name in columns}

    def select(self, columns: Sequence[str], levels: Levels) -> Selection:
        return Selection(self.study.rows, list(columns), self.part, levels)

    def require(self, columns: Sequence[str]) -> None:
        reasons = [self.study.unusable[name] for name in columns if name in self.study.unusable]
        if reasons:
            raise DataError(" ".join(reasons))

    def shared_by_rows(self, column: str | None) -> str | None:
        """A column of clusters or strata. Inside a part, the one it was split by groups nothing."""
        return None if self.part is not None and column == self.study.source.split_by else column


@dataclass
class Catalog:
    """The studies of a spec."""

    folder: Path | None  # where rows are put for local workers; None when workers read the source
    studies: dict[str, Scanned] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by name
    # Calls a function where rows may be held: with Dask, on a worker. Its result must be small.
    near_rows: Callable[..., Any] = operator.call

    def of(self, spec: Spec, estimand: EstimandSpec) -> "Catalog":
        """The studies that an estimand runs on."""
        tables = {table.name for table in spec.studies_of(estimand)}
        needed = {*estimand_columns(estimand)}
        studies = {
            name: each.rest if each.rest and needed & each.rows.about.problems.keys() else each
            for name, each in self.studies.items()
            if spec.locate(name)[0] in tables
        }
        unreadable = {n: why for n, why in self.unreadable.items() if spec.locate(n)[0] in tables}
        for each in studies.values():
            unreadable |= each.lost
        return Catalog(self.folder, studies, unreadable, self.near_rows)

    def slices(self) -> list[Slice]:
        return [each for study in self.studies.values() for each in study.slices()]

    def find(self, name: str) -> Slice:
        slices = {each.name: each for each in self.slices()}
        if name in slices:
            return slices[name]
        for whole, reason in self.unreadable.items():
            if name == whole or name.startswith(f"{whole}/"):
                raise DataError(reason)
        raise DataError(f"There is no study {name!r}. {did_you_mean(name, slices)}")


def scan(request: Request, folder: Path | None) -> Scanned:
    """Read a study. Its rows are put in `folder` for the workers, and not kept in memory."""
    source, columns, codings, has_whole, may_collapse = request
    study = load_study(source, columns, collapse=may_collapse)
    unusable = dict(_unusable(study, columns))
    usable = {name: kind for name, kind in study.columns.items() if name not in unusable}
    parts = [None, *study.parts]
    numbered = source.split_by if usable.get(source.split_by or "") == "number" else None
    levels = {each: _count_levels(study, usable, each) for each in codings}
    return Scanned(
        source=source,
        has_whole=has_whole,
        columns=usable,
        unusable=unusable,
        sizes={part: study.rows(part) for part in parts},
        fingerprints={p: {name: study.fingerprint([name], p) for name in usable} for p in parts},
        split_levels={numbered: study.levels(numbered)} if numbered else {},
        empty=set(_empty(study, usable)),
        coded_arms=set(_coded_arms(study, usable)),
        ordered={
            name
            for by_part in levels.values()
            for name, counts in by_part.get(None, {}).items()
            if list(counts) != sorted(counts)
        },
        levels=levels,
        rows=share(study, folder),
    )


def _count_levels(
    study: Study, kinds: Mapping[str, str], coding: Coding
) -> dict[str | None, LevelCounts]:
    """A level whose rows are all incomplete is listed with 0."""
    if not kinds.keys() >= set(coding.columns):
        return {}
    coded = [name for name in coding.columns if kinds[name] == "text" or name in coding.categorical]
    if not coded:
        return {}
    frame = study.frame(coding.columns)
    counts = frame[list(coding.required)].notna().all(axis=1).to_numpy(float, copy=True)
    if kinds.get(frequency := coding.frequency or COUNT) == "number":
        counts *= study.frame([frequency]).iloc[:, 0].fillna(0).to_numpy(float)
    found: dict[str | None, LevelCounts] = {part: {} for part in (None, *study.parts)}
    for name in coded:
        levels = study.levels(name)
        codes = pd.Index(levels).get_indexer(frame[name])
        for part, columns in found.items():
            rows = slice(None) if part is None else study.parts[part]
            totals = np.bincount(codes[rows] + 1, counts[rows])[1:]
            present = np.flatnonzero(np.bincount(codes[rows] + 1)[1:])
            columns[name] = {levels[at]: float(totals[at]) for at in present}
    return found


def _empty(study: Study, columns: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in columns if study.parts else ():
        missing = study.arrays[name].is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        if missing.any():
            yield from ((p, name) for p in study.parts if missing[study.parts[p]].all())


def _coded_arms(study: Study, kinds: Mapping[str, str]) -> Iterator[tuple[str | None, str]]:
    for name in (
        name for name, kind in kinds.items() if kind == "number" and _ARMS.fullmatch(name)
    ):
        values = study.arrays[name].to_numpy(zero_copy_only=False)
        is_code = (values > 1) | (values < 0)
        if is_code.any() and not (values[is_code] % 1).any():  # fractions are amounts
            yield None, name
            yield from ((p, name) for p in study.parts if is_code[study.parts[p]].any())


def _unusable(study: Study, columns: Collection[str]) -> Iterator[tuple[str, str]]:
    for name in columns:
        try:
            study.require([name])
        except SvengineError as error:
            yield name, str(error)
