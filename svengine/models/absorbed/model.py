"""Least squares with absorbed fixed effects: the within estimator, exact under any weights.

By the Frisch–Waugh–Lovell theorem, the term is that of a regression on the columns net of the
effects.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from svengine.arrays import (
    TINY,
    Floats,
    Ints,
    crossed,
    is_constant_within,
    mean_square,
    runs_of,
    sums_by,
)
from svengine.models.absorbed.effects import Effects, demean
from svengine.models.absorbed.pairs import Pairs, has_few_pairs
from svengine.models.base import Model
from svengine.models.gram import GramCells, GramModel
from svengine.models.parts import CellModel, Evaluation, Fit, Grouping, OwnFits, Split
from svengine.models.regression.least_squares import LeastSquares
from svengine.models.table import Table

_MOST_SUMS = 12_000_000  # held at once, about 100 MB
_MOVING = 0.05  # the share of the term's variance that cells × levels must explain
_MOST_DUMMIES = 100  # with more, a solve on them costs as much as one on the rows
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
        estimate, *factors = self.frozen.rule(grams - sums.mT @ coefficients)
        left, right = (each[:, 0] @ self._by_row.T for each in factors)
        for net, factor in zip((left, right), factors, strict=True):
            net -= self.effects.fitted((coefficients @ factor.mT)[..., 0])
        return Evaluation(estimate, np.multiply(left, right, out=left))

    @cached_property
    def _by_row(self) -> Floats:
        return np.ascontiguousarray(self.features.T)

    @cached_property
    def at_base(self) -> Fit:
        return self.frozen.at_base

    def fit_each(self, cells: Grouping) -> OwnFits:
        # A row that is alone in its cell and level is fitted exactly, and most rows may be so.
        together = crossed(self.effects.codes[0], cells.codes)
        kept = np.bincount(together)[together] > 1
        kept[np.argmax(cells.codes)] = True  # so that the cells' count stays
        rows = np.flatnonzero(kept)
        codes, base, values = cells.codes[rows], self.base[rows], self._by_row.take(rows, axis=0).T
        demean(values, [crossed(levels[rows], codes) for levels in self.absorbed], base)
        table = Table(values, base)
        table.base_gram = self.frozen.table.base_gram
        own = GramModel(table, self.frozen.rule).fit_each(Split(codes, cells.shares, cells.counts))
        influence, exposure = np.zeros((2, len(self.base)))
        influence[rows], exposure[rows] = own.influence, own.exposure
        return own._replace(influence=influence, exposure=exposure)

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        whole = (is_constant_within(e, each.codes) for e in self.absorbed for each in directions)
        if all(whole):  # whole levels gain or lose, so the effects stay as they are
            return self.frozen.over_cells(directions)
        pairs = max(len(each.shares) for each in directions) * self.effects.sizes[0]
        # Sums for each cell and level pay where they are fewer than the rows.
        few = pairs <= len(self.base) and pairs * len(directions) * len(self.features) <= _MOST_SUMS
        return _WithinCells(self, directions) if few and len(self.absorbed) == 1 else None

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        paired = self._pairs and self._pairs.over_cells(directions)
        fixed = self.effects.codes[1:] if paired else self.effects.codes
        if not any(self._would_move(levels, directions) for levels in fixed):
            return paired or self.frozen.over_cells(directions)
        if (single := self._with_dummies) is None:
            return None
        return single.over_cells(directions) or single.approximate_cells(directions)

    def _would_move(self, levels: Ints, directions: Sequence[Grouping]) -> bool:
        """Whether the term runs differently over these levels in different cells, beyond chance.

        It does in cohorts that are first treated in different years. A shift then moves the years'
        effects, so they cannot be held fixed.
        """
        scores, shares = self._term_scores, sums_by(levels, self.base) + TINY
        size, chance = len(shares), scores @ scores
        for cells in directions:
            if (count := len(cells.shares)) * size <= len(levels):  # else the rows are too thin
                sums = sums_by(cells.codes * np.intp(size) + levels, scores, count * size)
                sums = sums.reshape(count, size)
                explained = (sums**2 @ (1 / shares) - sums.sum(axis=1) ** 2) @ (1 / cells.shares)
                if explained - (count - 1) * (size - 1) * chance > _MOVING:
                    return True
        return False

    @cached_property
    def _with_dummies(self) -> "AbsorbedModel | None":
        """The same model with the smaller effects as columns, if they have few levels."""
        (first, *others), rule = self.effects.codes, self.frozen.rule
        count = sum(self.effects.sizes[1:])
        if not 0 < count <= _MOST_DUMMIES or count * len(first) > 4 * _MOST_SUMS:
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
    def _pairs(self) -> Pairs | None:
        """Of the effect with the most levels."""
        levels = self.effects.codes[0]
        return Pairs(self.frozen, levels) if has_few_pairs(levels) else None

    @property
    def information(self) -> Floats:
        return self.frozen.information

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


class _WithinCells(CellModel):
    """One effect, from each cell's Gram matrix and its sums within each level."""

    def __init__(self, model: AbsorbedModel, directions: Sequence[Grouping]) -> None:
        self.rule, self.frozen = model.frozen.rule, GramCells(model.frozen, directions)
        shape = (self.frozen.flat.shape[1], model.effects.sizes[0])
        weighted = [model.base * column for column in [*model.features, 1.0]]
        self.sums = []  # (cells, (q + 1) × levels): of each column, and then of the weight
        for cells in directions:
            sums = np.zeros((shape[0], len(weighted) * shape[1]))
            places = cells.codes * np.intp(sums.shape[1]) + model.absorbed[0]
            for column, values in enumerate(weighted):
                np.add.at(sums.ravel()[column * shape[1] :], places, values)
            self.sums.append(sums)
        self.shape, self.width = (
            (len(weighted), shape[1]),
            self.frozen.width + self.sums[0].shape[1],
        )

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        sums = np.concatenate([ratios[run] @ self.sums[at] for at, run in runs_of(group)])
        sums = sums.reshape(-1, *self.shape)
        means = sums[:, :-1] * (1 / (sums[:, -1:] + 1e-300))
        estimate, left, right = self.rule(
            self.frozen.mixed(ratios, group) - means @ sums[:, :-1].mT
        )
        # (l·a − l·mean)(r·a − r·mean) is (l·a)(r·a), less terms that are linear in a and in 1.
        of_levels = np.concatenate([left, right], axis=1) @ means
        np.matmul(np.concatenate([right, left], axis=1).mT, of_levels, out=sums[:, :-1])
        sums[:, -1] = -of_levels.prod(axis=1)
        linear = sums.reshape(len(group), -1)
        less = np.concatenate([linear[run] @ self.sums[at].T for at, run in runs_of(group)])
        return Evaluation(estimate, self.frozen.slopes(left, right, group) - less)
