"""Models that see the data only through a weighted Gram matrix.

Least squares, instrumental variables, ratios and correlations are all of this kind. Each gives a
rule from Gram matrices to estimates; summing over rows or over cells is shared.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from svengine.arrays import Floats, Ints, padded, runs_of
from svengine.models.base import MAX_INFLATION, Model
from svengine.models.parts import CellModel, Evaluation, Fit, Grouping, OwnFits
from svengine.models.table import ByCell, Table

_MAX_CELL_VALUES = 100_000_000  # for one direction; beyond them, the rows take less memory
_SINGULAR = 1e-13  # an eigenvalue this small beside the largest is rounding error
_GRAM_RIDGE = 1e-14  # lets a nuisance column lose all its weight; columns have unit length


class Solved(NamedTuple):
    """A row a has influence Σⱼ (leftⱼ · a)(rightⱼ · a)."""

    estimate: Floats  # (B,)
    left: Floats  # (B, j, q)
    right: Floats  # (B, j, q)


class Rule(Protocol):
    """The part of a `GramModel` that differs between estimands."""

    def __call__(self, grams: Floats) -> Solved:
        """From Gram matrices (B, q, q)."""

    def information(self, values: Floats, solved: Solved) -> Floats:
        """Each row's, up to a factor, given the columns and the base weights' solution."""


class GramModel(Model):
    """A `Rule` applied to the weighted Gram matrix of a `Table`."""

    def __init__(self, table: Table, rule: Rule, parameters: int = 1, note: str = "") -> None:
        self.table, self.rule, self.base = table, rule, table.base
        self.parameters, self.note = parameters, note

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        solved = self.rule(self.table.gram(weights))
        return Evaluation(solved.estimate, self.table.products(solved.left, solved.right))

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        solved = self.rule(self.table.gram_along(codes, ratios))
        return Evaluation(solved.estimate, self.table.products(solved.left, solved.right))

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        held = max(len(each.shares) for each in directions) * len(self.features) ** 2
        return GramCells(self, directions) if held <= _MAX_CELL_VALUES else None

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        return self.over_cells(directions)

    def excludes(self, grams: Floats, target: float) -> bool:
        """Whether it is proved that no mix of these Gram matrices gives `target`."""
        return False

    def fit_each(self, cells: Grouping) -> OwnFits:
        by_cell = ByCell(self.table, cells.codes, len(cells.shares))
        grams = self.table.cell_grams(cells.codes, by_cell) / cells.shares[:, None, None]
        solved = self.rule(grams)
        factors, pairs = np.concatenate(solved[1:], axis=1), solved.left.shape[1]
        influence, exposure = np.empty((2, len(self.base)))
        for rows, values, spans in by_cell:
            sides = np.empty((2 * pairs, len(rows)))
            for own, span in zip(factors, spans, strict=True):
                np.matmul(own, values[:, span], out=sides[:, span])
            exposure[rows] = sides[0]
            sides[:pairs] *= sides[pairs:]
            influence[rows] = sum(sides[1:pairs], sides[0])
        per_root = 1 / self.table.roots()
        exposure *= per_root
        influence *= per_root**2
        aliased = ranks(self.table.base_gram) - ranks(grams)
        return OwnFits(solved.estimate, influence, aliased, exposure)

    @cached_property
    def at_base(self) -> Fit:
        if np.isnan(self._solved.estimate[0]):
            return self.fit(self.base)  # raises
        return Fit(float(self._solved.estimate[0]), self.table.products(*self._solved[1:])[0])

    @property
    def information(self) -> Floats:
        information = self.rule.information(self.table.values, self._solved)
        information /= self.base @ information
        return information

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
        return type(self)(self.table.on_rows(rows, base), self.rule)


class GramCells(CellModel):
    """Works from one Gram matrix for each cell."""

    def __init__(self, model: GramModel, directions: Sequence[Grouping]) -> None:
        self.model, self.directions = model, directions
        self.grams = [model.table.cell_grams(each.codes) for each in directions]
        self.flat = padded([each.reshape(len(each), -1) for each in self.grams])
        self.width = sum(self.flat.shape[1:])

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        solved = self.model.rule(self.mixed(ratios, group))
        return Evaluation(solved.estimate, self.slopes(solved.left, solved.right, group))

    def excludes(self, group: int, target: float) -> bool:
        shares = self.directions[group].shares
        return self.model.excludes(self.grams[group] / shares[:, None, None], target)

    def mixed(self, ratios: Floats, group: Ints) -> Floats:
        """(B, q, q): the Gram matrix under each member's ratios."""
        grams = np.concatenate([ratios[run] @ self.flat[at] for at, run in runs_of(group)])
        return grams.reshape(-1, *self.grams[0].shape[1:])

    def slopes(self, left: Floats, right: Floats, group: Ints) -> Floats:
        """(B, cells): each cell's weighted sum of Σⱼ (leftⱼ · a)(rightⱼ · a) over its rows a."""
        outer = np.einsum("bjp,bjq->bpq", left, right).reshape(len(group), -1)
        return np.concatenate([outer[run] @ self.flat[at].T for at, run in runs_of(group)])


def ranks(grams: Floats) -> Ints:
    """Of a stack of Gram matrices."""
    eigenvalues = np.linalg.eigvalsh(grams)
    return np.count_nonzero(eigenvalues > _SINGULAR * eigenvalues[:, -1:], axis=1)


def solve_each(matrices: Floats, right_sides: Floats) -> Floats:
    """Solve a stack of positive semi-definite systems whose entries are of order 1."""
    ridge = _GRAM_RIDGE * np.eye(matrices.shape[-1])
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
