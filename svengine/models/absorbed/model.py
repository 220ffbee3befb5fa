"""Least squares with absorbed fixed effects: the within estimator, exact under any weights.

By the Frisch–Waugh–Lovell theorem, the term is that of a regression on the columns net of the
effects.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from svengine.arrays import (
    TINY,
    Floats,
    Ints,
    crossed,
    is_constant_within,
    mean_square,
    sums_by,
)
from svengine.models.absorbed.effects import Effects, demean, with_ones
from svengine.models.absorbed.pairs import Pairs, has_few_pairs
from svengine.models.absorbed.within_cells import WithinCells
from svengine.models.base import Model
from svengine.models.gram import GramModel
from svengine.models.parts import CellModel, Evaluation, Fit, Grouping, OwnFits, Split
from svengine.models.regression.least_squares import LeastSquares
from svengine.models.table import Table

_MOST_SUMS = 2_000_000  # for one direction, 16 MB
_SUMS_PER_ROW = 5  # pairs of a cell and a level; with more, a refit on the rows is as quick
_COST_OF_LEVEL = 50  # a refit from sums spends as much on each level as on so many cells
_QUICK_SUMS = 400_000  # such a cost, at which thousands of refits take a fraction of a second
_MOVING = 0.05  # the share of the term's variance that cells × levels must explain
_MOST_DUMMIES = 100  # with more, a solve on them costs as much as one on the rows
_MOST_DUMMY_VALUES = 48_000_000  # 400 MB
_ALIASED = 1e-10  # the variance of a mix of dummies that is only rounding error
_BATCHED_ROWS = 10_000  # with more, one member at a time stays in the cache


class AbsorbedModel(Model):
    """Least squares net of fixed effects, which are fitted afresh under each set of weights."""

    passes = 3

    def __init__(self, frozen: GramModel, effects: Sequence[Ints]) -> None:
        """`frozen` is the regression on the columns that `demean` left under the base weights."""
        self.frozen, self.absorbed, self.effects = frozen, tuple(effects), Effects(effects)
        self.base = frozen.base
        self.parameters = frozen.parameters + sum(self.effects.sizes) - len(effects) + 1

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        return self._within(self.frozen.table.gram(weights), weights)

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        ratios, mixed = np.atleast_2d(ratios), self.frozen.table.gram_along(codes, ratios)
        return self._within(mixed, self.base * ratios.take(codes, axis=1))

    def _within(self, grams: Floats, weights: Floats) -> Evaluation:
        if len(weights) > 1 and weights.shape[1] > _BATCHED_ROWS:
            each = [self._within(grams[[at]], weights[[at]])[:2] for at in range(len(weights))]
            return Evaluation(*map(np.concatenate, zip(*each, strict=True)))
        coefficients, sums = self.effects.fit(self._by_row, weights)
        estimate, left, right = self.frozen.rule(grams - (sums.mT @ coefficients)[:, :-1, :-1])
        factors = np.zeros((len(weights), 2, sums.shape[2]))
        factors[:, :1, :-1], factors[:, 1:, :-1] = left, right
        net = (factors.reshape(2 * len(weights), -1) @ self._by_row.T).reshape(len(weights), 2, -1)
        net -= self.effects.fitted(factors @ coefficients.mT)
        return Evaluation(estimate, net[:, 0] * net[:, 1])

    @cached_property
    def _by_row(self) -> Floats:
        return with_ones(self.features)

    @cached_property
    def at_base(self) -> Fit:
        return self.frozen.at_base

    def fit_each(self, cells: Grouping) -> OwnFits:
        # A row that is alone in its cell and level is fitted exactly, and most rows may be so.
        together = crossed(self.effects.codes[0], cells.codes)
        kept = np.bincount(together)[together] > 1
        kept[np.argmax(cells.codes)] = True  # so that the cells' count stays
        rows = np.flatnonzero(kept)
        codes, base = cells.codes[rows], self.base[rows]
        values = self._by_row.take(rows, axis=0).T[:-1]
        demean(values, [crossed(levels[rows], codes) for levels in self.absorbed], base)
        table = Table(values, base)
        table.base_gram = self.frozen.table.base_gram
        own = GramModel(table, self.frozen.rule).fit_each(Split(codes, cells.shares, cells.counts))
        influence, exposure = np.zeros((2, len(self.base)))
        influence[rows], exposure[rows] = own.influence, own.exposure
        return own._replace(influence=influence, exposure=exposure)

    def kind_of(self, cells: Grouping) -> Hashable:
        if self._holds_whole_levels(cells):
            return "whole"
        if self._has_sums(cells):
            return "sums"
        return self._is_paired(cells), self._moving([cells])

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        if all(map(self._holds_whole_levels, directions)):  # so the effects stay as they are
            return self.frozen.over_cells(directions)
        return (
            WithinCells(self.frozen, self.absorbed[0], directions)
            if all(map(self._has_sums, directions))
            else None
        )

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        moving = self._moving(directions)
        if moving == "none":
            paired = all(map(self._is_paired, directions))
            return (self._pairs if paired else self.frozen).over_cells(directions)
        if len(self.absorbed) == 1:
            return None
        first = self.effects.codes[:1]
        single = AbsorbedModel(self.frozen, first) if moving == "first" else self._with_dummies
        if single is None:
            return None
        return single.over_cells(directions) or single.approximate_cells(directions)

    def _holds_whole_levels(self, cells: Grouping) -> bool:
        return all(is_constant_within(levels, cells.codes) for levels in self.absorbed)

    def _has_sums(self, cells: Grouping) -> bool:
        """Whether sums for each cell and level are quick, or at least the quickest way."""
        count, width = len(cells.shares), self.effects.sizes[0] * (len(self.features) + 1)
        if len(self.absorbed) > 1 or count * width > _MOST_SUMS:
            return False
        few = count * self.effects.sizes[0] <= _SUMS_PER_ROW * len(self.base)
        return (count + _COST_OF_LEVEL) * width <= _QUICK_SUMS or (
            few and not self._is_paired(cells)
        )

    def _is_paired(self, cells: Grouping) -> bool:
        return has_few_pairs(self.effects.codes[0], len(cells.shares), len(self.features))

    def _moving(self, directions: Sequence[Grouping]) -> Literal["none", "first", "others"]:
        """Which effects may not be held fixed. Pairs of rows allow for the first."""
        first, *others = self.effects.codes
        if any(self._would_move(levels, cells) for levels in others for cells in directions):
            return "others"
        if all(map(self._is_paired, directions)):
            return "none"
        return "first" if any(self._would_move(first, cells) for cells in directions) else "none"

    def _would_move(self, levels: Ints, cells: Grouping) -> bool:
        """Whether the term runs differently over these levels in different cells, beyond chance.

        It does in cohorts that are first treated in different years. A shift then moves the years'
        effects, so they cannot be held fixed.
        """
        scores, shares = self._term_scores, sums_by(levels, self.base) + TINY
        count, size = len(cells.shares), len(shares)
        if count * size > _SUMS_PER_ROW * len(levels):  # the rows are too thin to tell
            return False
        sums = sums_by(cells.codes * np.intp(size) + levels, scores, count * size)
        sums = sums.reshape(count, size)
        explained = (sums**2 @ (1 / shares) - sums.sum(axis=1) ** 2) @ (1 / cells.shares)
        return bool(explained - (count - 1) * (size - 1) * (scores @ scores) > _MOVING)

    @cached_property
    def _with_dummies(self) -> "AbsorbedModel | None":
        """The same model with the smaller effects as columns, if they have few levels."""
        (first, *others), rule = self.effects.codes, self.frozen.rule
        count = sum(self.effects.sizes[1:])
        if count > _MOST_DUMMIES or count * len(first) > _MOST_DUMMY_VALUES:
            return None
        assert isinstance(rule, LeastSquares)
        dummies = np.vstack([np.eye(each.max() + 1).take(each, axis=1) for each in others])
        demean(dummies, [first], self.base)
        spreads, axes = np.linalg.eigh(Table(dummies, self.base).base_gram[0])
        kept = spreads > _ALIASED
        values = np.vstack([(axes[:, kept] / np.sqrt(spreads[kept])).T @ dummies, self.features])
        rule = replace(rule, contrast=np.pad(rule.contrast, (kept.sum(), 0)))
        return AbsorbedModel(GramModel(Table(values, self.base), rule), [first])

    @cached_property
    def _term_scores(self) -> Floats:
        """Weight × the term, net of all else and with a variance of 1."""
        net = self.frozen.rule(self.frozen.table.base_gram).left[0, 0] @ self.features
        return self.base * net / np.sqrt(mean_square(self.base, net) + TINY)

    @cached_property
    def _pairs(self) -> Pairs:
        """Of the effect with the most levels."""
        return Pairs(self.frozen, self.effects.codes[0])

    @property
    def information(self) -> Floats:
        return self.frozen.information

    @property
    def even_scale(self) -> float:
        return self.frozen.even_scale

    @property
    def outcome_weights(self) -> Floats | None:  # type: ignore[override]
        return self.frozen.outcome_weights

    @property
    def residuals(self) -> Floats | None:
        return self.frozen.residuals

    @property
    def features(self) -> Floats:
        return self.frozen.features

    def on_rows(self, rows: Ints, base: Floats) -> Model:
        return self.frozen.on_rows(rows, base)  # a few rows cannot estimate the effects

    def extend(self, part: Model, rows: Ints, weights: Floats) -> Floats:
        return self.frozen.extend(part, rows, weights)
