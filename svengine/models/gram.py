"""Models that see the data only through a weighted Gram matrix.

Least squares, instrumental variables, ratios and correlations are all of this kind. Each gives a
rule from Gram matrices to estimates; summing over rows or over cells is shared.
"""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from svengine.arrays import Floats, Ints, blocks, sums_by
from svengine.models.base import MAX_INFLATION, Evaluation, Fit, Model

_MAX_PRODUCTS = 2_000_000  # values kept to turn many Gram matrices into one matrix product
_RIDGE = 1e-14  # lets a nuisance column lose all its weight; columns have unit length


class Solved(NamedTuple):
    """A row a has influence Σⱼ (leftⱼ · a)(rightⱼ · a)."""

    estimate: Floats  # (B,)
    left: Floats  # (B, j, q)
    right: Floats  # (B, j, q)


class Rule(Protocol):
    def __call__(self, grams: Floats) -> Solved:
        """From Gram matrices (B, q, q)."""

    def information(self, values: Floats, solved: Solved) -> Floats:
        """Each row's, up to a factor, given the columns and the base weights' solution."""


class Table:
    """q columns over n rows, stored as (q, n). Terms of one formula share one."""

    def __init__(self, values: Floats, base: Floats) -> None:
        self.values, self.base = values, base
        self._cell_grams: dict[int, tuple[Ints, Floats]] = {}

    def gram(self, weights: Floats) -> Floats:
        """(B, n) -> (B, q, q)."""
        width, rows = self.values.shape
        if len(weights) > 2 and rows * width * width <= 2 * _MAX_PRODUCTS:
            products, unpack = self._products
            return (weights @ products.T)[:, unpack]
        grams = np.zeros((len(weights), width, width))
        for block in blocks(rows, width):
            part = self.values[:, block]
            for gram, root in zip(grams, np.sqrt(weights[:, block]), strict=True):
                weighted = part * root
                gram += weighted @ weighted.T
        return grams

    def influence(self, solved: Solved) -> Floats:
        width, rows = self.values.shape
        influence = np.empty((len(solved.left), rows))
        for block in blocks(rows, width):
            part, total = self.values[:, block], influence[:, block]
            np.multiply(solved.left[:, 0] @ part, solved.right[:, 0] @ part, out=total)
            for pair in range(1, solved.left.shape[1]):
                total += (solved.left[:, pair] @ part) * (solved.right[:, pair] @ part)
        return influence

    def cell_grams(self, codes: Ints, cells: int) -> Floats:
        """(cells, q, q): the Gram matrix within each cell, under the base weights there."""
        if id(codes) not in self._cell_grams:
            # Holding `codes` keeps its id from being reused.
            self._cell_grams[id(codes)] = codes, self._sum_over_cells(codes, cells)
        return self._cell_grams[id(codes)][1]

    @cached_property
    def base_gram(self) -> Floats:
        return self.gram(self.base[None])

    @cached_property
    def remoteness(self) -> Floats:
        return np.einsum("kn,kn->n", self.values, self.values)

    @cached_property
    def _products(self) -> tuple[Floats, Ints]:
        width = len(self.values)
        first, second = np.triu_indices(width)
        unpack = np.empty((width, width), dtype=np.intp)
        unpack[first, second] = unpack[second, first] = np.arange(len(first))
        return self.values[first] * self.values[second], unpack

    @cached_property
    def _weighted_rows(self) -> Floats:
        return np.multiply(self.values.T, np.sqrt(self.base)[:, None], order="C")

    def _sum_over_cells(self, codes: Ints, cells: int) -> Floats:
        # Narrow codes are sorted by radix, in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(cells)), kind="stable")
        width = len(self.values)
        grams = np.zeros((cells, width, width))
        ends = np.cumsum(np.bincount(codes, minlength=cells))
        for gram, members in zip(grams, np.split(order, ends[:-1]), strict=True):
            for block in blocks(len(members), width):
                part = self._weighted_rows.take(members[block], axis=0)
                gram += part.T @ part
        return grams / sums_by(codes, self.base, cells)[:, None, None]


class GramModel(Model):
    def __init__(self, table: Table, rule: Rule, parameters: int = 1, note: str = "") -> None:
        self.table, self.rule, self.base = table, rule, table.base
        self.parameters, self.note = parameters, note

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        solved = self.rule(self.table.gram(weights))
        return Evaluation(solved.estimate, self.table.influence(solved))

    @cached_property
    def at_base(self) -> Fit:
        if np.isnan(self._solved.estimate[0]):
            return self.fit(self.base)  # raises
        return Fit(float(self._solved.estimate[0]), self.table.influence(self._solved)[0])

    @property
    def information(self) -> Floats:
        information = self.rule.information(self.table.values, self._solved)
        return information / (self.base @ information)

    @cached_property
    def _solved(self) -> Solved:
        return self.rule(self.table.base_gram)

    @property
    def features(self) -> Floats:
        return self.table.values

    @property
    def remoteness(self) -> Floats:  # type: ignore[override]
        return self.table.remoteness

    def on_rows(self, rows: Ints, base: Floats) -> Model:
        return GramModel(Table(self.table.values[:, rows], base), self.rule)


def solve_each(matrices: Floats, right_sides: Floats) -> Floats:
    """Solve a stack of positive semi-definite systems whose entries are of order 1."""
    ridge = _RIDGE * np.eye(matrices.shape[-1])
    try:
        return np.asarray(np.linalg.solve(matrices + ridge, right_sides))
    except np.linalg.LinAlgError:  # rounding cancelled the ridge exactly
        scale = np.abs(matrices).max(axis=(1, 2), keepdims=True) + 1
        return np.asarray(np.linalg.solve(matrices + 1e3 * scale * ridge, right_sides))


def solve_with_contrast(matrices: Floats, right: Floats, contrast: Floats) -> tuple[Floats, Floats]:
    """M⁻¹ right and M⁻¹ contrast, each (B, r), for each matrix M."""
    sides = np.empty((*right.shape, 2))
    sides[..., 0], sides[..., 1] = right, contrast
    solution = solve_each(matrices, sides)
    return solution[..., 0], solution[..., 1]


def unless_collapsed(estimate: Floats, inflation: Floats) -> Floats:
    """`inflation` is how many times less information there is than under the base weights."""
    return np.where((inflation > 0) & (inflation < MAX_INFLATION), estimate, np.nan)
