"""A study in memory, read in one scan however many parts it is split into."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from warehouse.errors import SourceError
from warehouse.sources.account import Account
from warehouse.sources.levels import merged_levels, natural_order
from warehouse.sources.query import no_such_column
from warehouse.sources.source import Kind, Source
from warehouse.sources.studies.collapse import COUNT
from warehouse.sources.studies.columns import codes_of, digests_of, for_pandas, is_text, levels_of

MISSING_PART = "(missing)"
MAX_PARTS = 100_000  # more come from a split by an identifier

Levels = Mapping[str, Sequence[Any]]


@dataclass
class Study:
    """The columns that an audit uses. In every method, `part=None` means all rows."""

    source: Source
    size: int  # in rows, before any collapsing
    available: dict[str, Kind]  # all the source's columns, fetched or not
    problems: dict[str, str]  # why a fetched column cannot be used
    account: Account
    arrays: dict[str, pa.Array]  # with COUNT, if its rows were collapsed
    _digests: dict[tuple[str, bool], dict[Any, bytes]] = field(default_factory=dict, init=False)

    @cached_property
    def parts(self) -> dict[str, np.ndarray]:
        """Where each part's rows are among all the study's, from 0."""
        split_by = self.source.split_by
        return _split(self.source, self.arrays[split_by]) if split_by else {}

    @property
    def columns(self) -> dict[str, Kind]:
        return {name: self.available[name] for name in self.arrays}

    def rows(self, part: str | None = None) -> int:
        if part is None:
            return self.size
        rows = self.parts[part]
        return int(self.arrays[COUNT].to_numpy()[rows].sum()) if COUNT in self.arrays else len(rows)

    def require(self, columns: Iterable[str]) -> None:
        """Raise unless every one of these columns exists and can be used."""
        for name in columns:
            if name not in self.available:
                raise no_such_column(self.source, name, [n for n in self.available if n != COUNT])
            if name in self.problems:
                raise SourceError(self.problems[name])

    def levels(self, column: str) -> list[Any]:
        return levels_of(self.arrays[column])

    def fingerprint(self, columns: Iterable[str], part: str | None = None) -> str:
        """A digest of these columns' names, and of their values in these rows."""
        digest = sha256()
        for name in sorted(self.arrays.keys() & set(columns)):
            digest.update(repr((name, name in self.problems)).encode() + self._digest(name, part))
        return digest.hexdigest()[:32]

    def frame(
        self,
        columns: Iterable[str] | None = None,
        part: str | None = None,
        levels: Levels | None = None,
    ) -> pd.DataFrame:
        """The rows in file order. Columns that the source lacks are left out."""
        names = [
            name for name in (self.arrays if columns is None else columns) if name in self.available
        ]
        self.require(names)
        rows = None if part is None else pa.array(self.parts[part])
        data = {
            name: for_pandas(
                self.arrays[name] if rows is None else self.arrays[name].take(rows),
                (levels or {}).get(name),
            )
            for name in names
        }
        return pd.DataFrame(
            data, index=None if data else pd.RangeIndex(self.rows(part)), copy=False
        )

    def _digest(self, name: str, part: str | None) -> bytes:
        whole = part is None
        if (name, whole) not in self._digests:
            groups: Mapping[Any, Any] = {None: slice(None)} if whole else self.parts
            digests = digests_of(self.arrays[name], list(groups.values()))
            self._digests[name, whole] = dict(zip(groups, digests, strict=True))
        return self._digests[name, whole][part]


def gather_levels(each_study: Iterable[Levels]) -> dict[str, list[Any]]:
    """Each column's levels over all studies.

    Coding every study against these keeps a baseline from moving, which would flip an effect.
    A column that is text in some studies and numbers in others gets the levels of its text.
    """
    listings: dict[str, list[Sequence[Any]]] = {}
    for levels in each_study:
        for name, values in levels.items():
            listings.setdefault(name, []).append(values)
    return {
        name: merged_levels([each for each in found if each and isinstance(each[0], str)] or found)
        for name, found in listings.items()
    }


def _split(source: Source, array: pa.Array) -> dict[str, np.ndarray]:
    """The row numbers of each part."""
    levels = levels_of(array)
    if len(levels) > MAX_PARTS:
        raise SourceError(
            f"{source.path}: `split_by` column {source.split_by!r} has {len(levels):,} values, "
            f"and the limit is {MAX_PARTS:,}. Split by a coarser column."
        )
    if is_text(array):
        levels = sorted(set(levels) - {"", MISSING_PART}, key=natural_order)
    codes = codes_of(array, levels)
    codes[codes < 0] = len(levels)
    # Narrow integers get numpy's radix sort.
    order = np.argsort(codes.astype(np.min_scalar_type(len(levels))), kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes, minlength=len(levels) + 1))[:-1])
    labels = [*map(_label, levels), MISSING_PART]
    return {label: rows for label, rows in zip(labels, groups, strict=True) if len(rows)}


def _label(level: object) -> str:
    return str(level).removesuffix(" 00:00:00") if isinstance(level, datetime) else str(level)
