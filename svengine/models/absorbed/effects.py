"""Weighted least squares on the levels of several fixed effects, without their dummies.

The effect with the most levels is removed by its group means. The others then solve the Schur
complement of the normal equations, directly if they have few levels and else by conjugate
gradients.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import permutations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from svengine.arrays import TINY, Floats, Ints, sums_by_pair
from svengine.errors import SolverError

_DIRECT_LEVELS = 200  # with more, factorising fills in and costs more than iterating
_DENSE_PER_ROW = 8  # pairs of levels; with more, most of their table would be zeros
_SCHUR_RIDGE = 1e-12  # the effects share a constant, and more if the panel is not connected
_RESIDUAL_LEFT = 1e-13  # the residual's length, beside the columns' largest values
_STEPS_PER_LEVEL = 20  # one would do without rounding


class Effects:
    """The levels of several fixed effects, numbered on from those of the one with the most."""

    def __init__(self, effects: Sequence[Ints]) -> None:
        self.codes = sorted(effects, key=lambda codes: -int(codes.max()))
        self.sizes = [int(codes.max()) + 1 for codes in self.codes]
        self.starts = np.cumsum([0, *self.sizes])
        self.levels = np.array(self.codes, np.intp) + self.starts[:-1, None]
        self._design = sparse.csc_array((0, 0))

    def fit(self, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Regress `columns` (n, q) from `with_ones` on the levels, under each of `weights` (B, n).

        Returns the coefficients and the columns' weighted sums, each (B, levels, q).
        """
        (members, rows), count, first = weights.shape, int(self.starts[-1]), self.sizes[0]
        sums = (self._weighted_design(weights) @ columns).reshape(members, count, -1)
        totals = sums[..., -1:] + TINY
        coefficients = sums * (1 / totals)
        if len(self.codes) > 1:
            others = count - first
            dense = others <= _DIRECT_LEVELS and first * others <= _DENSE_PER_ROW * rows
            rest = self._dense_rest if dense else partial(self._sparse_rest, columns)
            coefficients[:, first:], explained = rest(weights, totals, sums)
            coefficients[:, :first] -= explained
        return coefficients, sums

    def fitted(self, coefficients: Floats) -> Floats:
        """(..., levels) -> (..., rows)."""
        parts = (coefficients.take(levels, axis=-1) for levels in self.levels)
        return sum(parts, next(parts))

    def _dense_rest(self, weights: Floats, totals: Floats, sums: Floats) -> tuple[Floats, Floats]:
        """The other effects' coefficients, and their mean within each level of the first."""
        first, count = self.sizes[0], int(self.starts[-1])
        overlaps = np.zeros((len(weights), count, count - first))  # the weight that levels share
        for table, own in zip(overlaps.reshape(len(weights), -1), weights, strict=True):
            for places in self._places:
                np.add.at(table, places, own)
        per_root, roots = totals[:, :first] ** -0.5, np.sqrt(totals[:, first:])
        shared = np.multiply(overlaps[:, :first], per_root, out=overlaps[:, :first])
        schur = (overlaps[:, first:] - shared.mT @ shared) / roots / roots.mT
        schur += (1 + _SCHUR_RIDGE) * np.eye(count - first)
        right = (sums[:, first:] - shared.mT @ (sums[:, :first] * per_root)) / roots
        rest = np.linalg.solve(schur, right) / roots
        return rest, (shared @ rest) * per_root

    @cached_property
    def _places(self) -> list[Ints]:
        """Of each row in that table, for each pair of effects."""
        first, width = self.sizes[0], sum(self.sizes[1:])
        pairs = ((a, b) for a, b in permutations(range(len(self.codes)), 2) if b > 0)
        return [self.levels[a] * width + self.levels[b] - first for a, b in pairs]

    def _sparse_rest(
        self, columns: Floats, weights: Floats, totals: Floats, sums: Floats
    ) -> tuple[Floats, Floats]:
        """The same where few pairs of levels meet, with one diagonal block for each member."""
        first, others, (members, _, width) = self.sizes[0], sum(self.sizes[1:]), sums.shape
        shared = self._overlaps(weights, [(0, e) for e in range(1, len(self.codes))], first)
        share = shared * (1 / totals[:, :first].reshape(-1, 1))
        schur = sparse.diags_array(totals[:, first:].ravel()) - sparse.csc_array(shared.T @ share)
        if pairs := list(permutations(range(1, len(self.codes)), 2)):
            schur += sparse.csc_array(self._overlaps(weights, pairs, others))
        means, own = (each.reshape(-1, width) for each in np.split(sums, [first], 1))
        roots = np.sqrt(totals[:, first:].reshape(-1, 1))
        scaled = sparse.csc_array(schur * (1 / roots) * (1 / roots.T))
        rest = _solve(scaled, (own - share.T @ means) / roots, columns, others) / roots
        return rest.reshape(members, others, -1), (share @ rest).reshape(members, first, -1)

    def _weighted_design(self, weights: Floats) -> Any:
        """One sparse matrix serves the whole batch, with a block of its rows for each member."""
        (members, rows), count = weights.shape, int(self.starts[-1])
        entries = weights.T if len(self.codes) == 1 else np.stack([weights.T] * len(self.codes), 2)
        if self._design.shape != (shape := (members * count, rows)):
            places = self.levels.T[:, None] + count * np.arange(members)[:, None]
            ends = np.arange(0, places.size + 1, places[0].size, dtype=np.int32)
            pattern = places.astype(np.int32).ravel(), ends
            self._design = sparse.csc_array((entries.ravel(), *pattern), shape)
        self._design.data = entries.ravel()
        return self._design

    def _overlaps(self, weights: Floats, pairs: list[tuple[int, int]], height: int) -> Any:
        """The weight that two effects' levels share."""
        first, member = self.sizes[0], np.arange(len(weights))[:, None]
        width = int(self.starts[-1]) - first
        return sum(
            sums_by_pair(
                (self.levels[a] - first * (a > 0) + height * member).ravel(),
                (self.levels[b] - first + width * member).ravel(),
                weights.ravel(),
                (height * len(weights), width * len(weights)),
            )
            for a, b in pairs
        )


def _solve(matrix: Any, right: Floats, columns: Floats, levels: int) -> Floats:
    """A consistent, positive semi-definite system whose diagonal is at most 1."""
    matrix = matrix + _SCHUR_RIDGE * sparse.eye_array(len(right), format="csc")
    if levels <= _DIRECT_LEVELS:
        return np.asarray(splu(matrix).solve(right))
    solution, residual, direction = np.zeros(right.shape), right.copy(), right.copy()
    square, size = np.vecdot(residual.T, residual.T), np.abs(columns).max(axis=0)
    for _ in range(_STEPS_PER_LEVEL * levels):
        if not (going := square > (_RESIDUAL_LEFT * size) ** 2).any():
            return solution
        image = matrix @ direction
        step = going * square / (np.vecdot(direction.T, image.T) + 1e-300)
        solution += step * direction
        residual -= step * image
        square, before = np.vecdot(residual.T, residual.T), square
        direction = residual + going * square / (before + 1e-300) * direction
    raise SolverError("The absorbed effects did not converge.")


def with_ones(values: Floats) -> Floats:
    """(q, n) -> (n, q + 1). The last column's sums are the levels' weights."""
    columns = np.ones((values.shape[1], len(values) + 1))
    columns[:, :-1] = values.T
    return columns


def demean(values: Floats, effects: Sequence[Ints], weights: Floats) -> None:
    """Take the weighted fit of the effects off each row of `values` (q, n), in place."""
    levels = Effects(effects)
    for _ in range(min(len(effects), 2)):  # a second pass removes what the ridge has left
        coefficients = levels.fit(with_ones(values), weights[None])[0][0, :, :-1]
        for column, own in zip(values, coefficients.T, strict=True):
            column -= levels.fitted(own)
