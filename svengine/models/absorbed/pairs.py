"""An absorbed effect with few rows a level, as a regression on the differences within each level.

A level with total weight W adds Σ wᵢwⱼ/W · (aᵢ − aⱼ)(aᵢ − aⱼ)ᵀ over its pairs of rows to the Gram
matrix. Only W depends on the level's other rows. If they are taken to have the weight that is
typical of a row's fellows, a pair's factor depends on its two cells alone, and one Gram matrix for
each pair of cells stands in for the rows. That is exact for two rows a level, for levels that lie
within one cell, and for a cell alone. In between it only proposes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from svengine.arrays import TINY, Floats, Ints, padded, runs_of, sums_by
from svengine.models.gram import GramModel
from svengine.models.parts import CellModel, Evaluation, Grouping
from svengine.models.table import Table

_PAIRS_PER_ROW = 6  # 13 rows a level; with more, the effects move little and may be held fixed
_OTHERS = 1.0  # the weight that the rest of a level adds to W, in rows
_LEAST_TOTAL = 1e-12  # above the rounding error of a typical ratio
_MOST_VALUES = 500_000  # in one direction's Gram matrices; more would cost as much as the rows


def has_few_pairs(levels: Ints, cells: int, columns: int) -> bool:
    """Of rows within a level, and of cells."""
    sizes = np.bincount(levels)
    short = sizes @ (sizes - 1) <= 2 * _PAIRS_PER_ROW * len(levels)
    return bool(short and (cells * columns) ** 2 / 2 <= _MOST_VALUES)


class Pairs:
    """Every two rows that share a level, and their differences."""

    def __init__(self, frozen: GramModel, levels: Ints) -> None:
        order, base = np.argsort(levels, kind="stable"), frozen.base
        ordered, gaps = levels[order], range(1, np.bincount(levels).max())
        firsts = [np.flatnonzero(ordered[gap:] == ordered[:-gap]) for gap in gaps]
        self.first = order[np.concatenate(firsts)]
        self.second = order[np.concatenate([at + gap for gap, at in enumerate(firsts, 1)])]
        differences: Any = np.empty((len(frozen.features), len(self.first)), np.float32)
        for column, difference in zip(frozen.features, differences, strict=True):
            np.subtract(column.take(self.first), column.take(self.second), out=difference)
        one, other, level = base[self.first], base[self.second], levels[self.first]
        totals = sums_by(levels, base)[level]
        self.rule, self.table = frozen.rule, Table(differences, one * other / totals)
        # A pair's share of its level's weight.
        self.share = float(np.average((one + other) / totals, weights=self.table.base))

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel:
        return _PairCells(self, directions, max(len(each.shares) for each in directions))


class _PairCells(CellModel):
    def __init__(self, pairs: Pairs, directions: Sequence[Grouping], cells: int) -> None:
        self.rule, self.share = pairs.rule, pairs.share
        # Numbered so that splitting a cell leaves the other pairs their numbers.
        self.ends, self.pair_of = _numbered(cells)
        self.entries, self.entry_of = _numbered(len(pairs.table.values))
        count, grams, fellows = len(self.ends[0]), [], []
        for each in directions:
            place = each.codes.take(pairs.first).astype(np.intp) * cells
            place += each.codes.take(pairs.second)
            codes = self.pair_of.astype(np.min_scalar_type(count)).take(place)
            grams.append(pairs.table.cell_grams(codes)[:, *self.entries])
            together = sums_by(place, pairs.table.base, cells**2).reshape(cells, cells)
            together = together + together.T + TINY * np.eye(cells)
            fellows.append(together / together.sum(axis=1, keepdims=True))
        self.grams, self.shares = padded(grams, count), padded([each.shares for each in directions])
        self.fellows = np.array(fellows)  # the chance of each cell, for a fellow of a cell's row
        self.width = 2 * cells**2

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        # The ratios enter through 1/W, so the fellows' typical one is a harmonic mean.
        runs, inverse = list(runs_of(group)), 1 / (_OTHERS + ratios)
        typical = 1 / np.vstack([inverse[run] @ self.fellows[at].T for at, run in runs])
        halves = (self.share * ratios + (1 - self.share) * (typical - _OTHERS)) / 2 + _LEAST_TOTAL
        per_total = 1 / (halves[:, :, None] + halves[:, None])
        one, other = self.ends
        factors = ratios[:, one] * ratios[:, other] * per_total[:, one, other]
        grams = np.vstack([factors[run] @ self.grams[at] for at, run in runs])
        estimate, left, right = self.rule(grams.take(self.entry_of, axis=1))

        outer = left.mT @ right
        outer = (outer + outer.mT)[:, *self.entries] / (1 + np.equal(*self.entries))
        by_pair = np.vstack([outer[run] @ self.grams[at].T for at, run in runs])
        pulls = (by_pair * (1 + (one == other))).take(self.pair_of, axis=1) * per_total
        by_half = -ratios * np.matvec(pulls * per_total, ratios)
        by_typical = by_half * typical**2 * (1 - self.share) / 2
        by_inverse = np.vstack([by_typical[run] @ self.fellows[at] for at, run in runs])
        slopes = np.matvec(pulls, ratios) + by_half * self.share / 2 + by_inverse * inverse**2
        return Evaluation(
            estimate, slopes - np.vecdot(ratios, slopes)[:, None] * self.shares[group]
        )


def _numbered(count: int) -> tuple[tuple[Ints, Ints], Ints]:
    """Each unordered pair of so many things, and (count, count): the number of each pair."""
    one, other = np.tril_indices(count)
    number = np.empty((count, count), dtype=np.intp)
    number[one, other] = number[other, one] = np.arange(len(one))
    return (one, other), number
