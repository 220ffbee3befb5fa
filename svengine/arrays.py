"""Array types and the few array operations that every layer uses."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

TINY = 1e-300  # added to a divisor that may be 0, and lost beside any other
_ALWAYS_ROOM = 4_000_000  # values, 32 MB: too few to matter beside any table
_BLOCK_VALUES = 65_536  # 512 kB: a block and its weighted copy stay in the processor's cache


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices that walk over `rows` rows of `width` values each, in cache-sized steps."""
    step = max(_BLOCK_VALUES // max(width, 1), 512)
    return (slice(start, start + step) for start in range(0, rows, step))


def summed(function: Callable[..., Any], *columns: NDArray[Any]) -> Any:
    """The total of `function` over blocks of the columns, so that its temporaries stay small."""
    return sum(function(*(each[rows] for each in columns)) for rows in blocks(len(columns[0]), 4))


def mean_square(weights: Floats, values: Floats) -> float:
    return float(summed(lambda weights, values: weights @ values**2, weights, values))


def sums_by(codes: Ints, values: Floats, groups: int = 0) -> Floats:
    """The sum of `values` within each group."""
    sums = np.zeros(groups or int(codes.max(initial=0)) + 1)
    np.add.at(sums, codes, np.asarray(values, dtype=float))  # quicker than bincount
    return sums


def sums_of_rows_by(codes: Ints, rows: Floats, groups: int) -> Floats:
    """(n, k) -> (groups, k), in a third of the time that k sums take."""
    starts = np.arange(len(codes) + 1, dtype=np.int32)
    members = (np.ones(len(codes)), codes.astype(np.int32), starts)
    return np.asarray(sparse.csc_array(members, (groups, len(codes))) @ rows)


def sums_by_pair(first: Ints, second: Ints, values: Floats, shape: tuple[int, int]) -> Any:
    """A matrix of the sums within each pair of groups; a sparse one if most would be empty."""
    if shape[0] * shape[1] > max(2 * len(values), _BLOCK_VALUES):
        return sparse.csr_array((values, (first, second)), shape)
    return np.bincount(first * shape[1] + second, values, shape[0] * shape[1]).reshape(shape)


def sorted_by(codes: Ints, groups: int) -> tuple[Ints, list[slice]]:
    """The rows in the order of their groups, and each group's part of that order."""
    order = np.argsort(codes, kind="stable")
    starts = np.searchsorted(codes, np.arange(groups, dtype=codes.dtype), sorter=order).tolist()
    return order, [slice(*ends) for ends in pairwise([*starts, len(codes)])]


def gathered(
    columns: Floats, rows: Ints, factors: Floats | float = 1.0, out: Floats | None = None
) -> Floats:
    """(columns × factors)[:, rows]. Reading a column in order first makes it twice as quick."""
    result = np.empty((len(columns), len(rows)), columns.dtype) if out is None else out
    cached = np.empty(columns.shape[1], columns.dtype)
    for column, target in zip(columns, result, strict=True):
        np.multiply(column, factors, out=cached).take(rows, out=target, mode="wrap")
    return result


def members_of(codes: Ints, groups: int) -> list[Ints]:
    """The positions of each group's rows."""
    order, spans = sorted_by(codes, groups)
    return [order[span] for span in spans]


def regrouped(before: Ints, after: Ints) -> tuple[Ints, Ints]:
    """The groups that hold the same rows under both codes, and the rows of all the others.

    `after` has at least as many groups as `before`.
    """
    moved, changed = np.flatnonzero(before != after), np.zeros(int(after.max()) + 1, dtype=bool)
    changed[before[moved]] = changed[after[moved]] = True
    return np.flatnonzero(~changed[: int(before.max()) + 1]), np.flatnonzero(changed.take(after))


def crossed(first: Ints, second: Ints | Bools) -> Ints:
    """Codes from 0 for the pairs of codes that occur."""
    return pd.factorize(first.astype(np.intp) * (int(second.max()) + 1) + second)[0]


def by_group(groups: Ints, values: NDArray[Any]) -> NDArray[Any]:
    """Each group's value, taken from one of its rows."""
    of_group = np.empty(int(groups.max()) + 1, dtype=values.dtype)
    of_group[groups] = values
    return of_group


def is_constant_within(groups: Ints, values: NDArray[Any]) -> bool:
    return np.array_equal(by_group(groups, values)[groups], values, equal_nan=True)


def runs_of(group: Ints) -> Iterator[tuple[int, slice]]:
    """Each run of equal values, with its positions."""
    edges = [0, *(np.flatnonzero(group[1:] != group[:-1]) + 1).tolist(), len(group)]
    return ((group[start], slice(start, end)) for start, end in pairwise(edges))


def padded(parts: Sequence[Floats], length: int = 0) -> Floats:
    """Arrays of any lengths as one, with zeros after the shorter."""
    table = np.zeros((len(parts), length or max(map(len, parts)), *parts[0].shape[1:]))
    for target, part in zip(table, parts, strict=True):
        target[: len(part)] = part
    return table


def room_beside(values: Floats) -> int:
    """How many derived values to hold at once beside a table of these."""
    return max(values.size // 2, _ALWAYS_ROOM)
