"""Least squares, with or without an absorbed fixed effect."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from svengine.arrays import Floats, Ints, blocks, summed, sums_by
from svengine.models.base import Evaluation, Model
from svengine.models.equations import Equations
from svengine.models.gram import GramModel, Solved, Table, solve_with_contrast, unless_collapsed


@dataclass(frozen=True)
class LeastSquares:
    """A contrast of coefficients. Columns: the whitened design, then the scaled base residual."""

    contrast: Floats
    estimate: float  # under the base weights
    scale: float  # of the residual

    def __call__(self, grams: Floats) -> Solved:
        change, row = solve_with_contrast(grams[:, :-1, :-1], grams[:, :-1, -1], self.contrast)
        left, right = np.zeros((2, len(grams), 1, grams.shape[1]))
        left[:, 0, :-1] = self.scale * row
        right[:, 0, :-1], right[:, 0, -1] = -change, 1.0
        estimate = self.estimate + self.scale * (change @ self.contrast)
        inflation = row @ self.contrast / (self.contrast @ self.contrast)
        return Solved(unless_collapsed(estimate, inflation), left, right)

    def information(self, values: Floats, solved: Solved) -> Floats:
        """The square of the part of the term that the other columns do not explain."""
        return (self.contrast @ values[:-1]) ** 2


class LeastSquaresModel(GramModel):
    rule: LeastSquares

    @property
    def score_equations(self) -> Equations:
        return _NormalEquations(self.table.values, self.rule)


class _NormalEquations(Equations):
    def __init__(self, values: Floats, rule: LeastSquares) -> None:
        self.design, self.residual, self.rule = values[:-1], values[-1], rule
        length = float(np.linalg.norm(rule.contrast))
        self.contrast, self.unit, self.variance = rule.contrast / length, rule.scale * length, 1.0

    def respond(self, rows: slice, predictor: Floats) -> tuple[Floats, float]:
        return self.residual[rows] - predictor, 1.0

    def bend(self, rows: slice, predictor: Floats) -> float:
        return 0.0

    def refit(self, part: Model, weights: Floats) -> tuple[Floats, Floats]:
        assert isinstance(part, GramModel)
        solved = self.rule(part.table.gram(weights[None]))
        return -solved.right[0, 0, :-1], solved.left[0, 0, :-1] / self.unit


def fill_residual(values: Floats, outcome: Floats, base: Floats) -> tuple[Floats, float]:
    """Regress on the orthonormal `values[:-1]`, and put the scaled residual in `values[-1]`.

    Returns the coefficients and the residual's scale, which is 0 for an exact fit.
    """
    design, residual = values[:-1], values[-1]
    coefficients, correction = np.zeros((2, len(design)))
    for block in blocks(*design.shape[::-1]):
        coefficients += design[:, block] @ (base[block] * outcome[block])
    # The columns are orthonormal only up to rounding, so a second pass sharpens the fit.
    for block in blocks(*design.shape[::-1]):
        residual[block] = outcome[block] - coefficients @ design[:, block]
        correction += design[:, block] @ (base[block] * residual[block])
    for block in blocks(*design.shape[::-1]):
        residual[block] -= correction @ design[:, block]
    scale = float(np.sqrt(summed(lambda weights, each: weights @ each**2, base, residual)))
    if scale <= 1e-14 * np.linalg.norm(coefficients):
        residual[:], scale = 0.0, 0.0
    residual /= scale or 1.0
    return coefficients + correction, scale


class Groups:
    """The levels of a fixed effect."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        self.count = int(codes.max()) + 1
        self._members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))

    def demean(self, columns: list[Floats], weights: Floats) -> None:
        totals = sums_by(self.codes, weights)
        for column in columns:
            column -= (sums_by(self.codes, weights * column) / totals)[self.codes]

    def demeaned(self, values: Floats, weights: Floats) -> Floats:
        """(q, n) values less their weighted means within each group."""
        totals = np.maximum(self._members @ weights, np.finfo(float).tiny)
        means = (self._members @ (values * weights).T).T / totals
        return values - means.take(self.codes, axis=1)


class AbsorbedModel(Model):
    """Least squares within groups. The group means move with the weights."""

    passes = 4

    def __init__(self, frozen: GramModel, groups: Groups) -> None:
        self.frozen, self.groups = frozen, groups  # `frozen` keeps the base weights' group means
        self.base, self.parameters = frozen.base, frozen.parameters + groups.count

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        estimate, influence = np.empty(len(weights)), np.empty(weights.shape)
        for member, each in enumerate(weights):
            within = Table(self.groups.demeaned(self.features, each), each)
            solved = self.frozen.rule(within.gram(each[None]))
            estimate[member], influence[member] = solved.estimate[0], within.influence(solved)[0]
        return Evaluation(estimate, influence)

    @property
    def information(self) -> Floats:
        return self.frozen.information

    @property
    def features(self) -> Floats:
        return self.frozen.features

    def on_rows(self, rows: Ints, base: Floats) -> Model:
        return self.frozen.on_rows(rows, base)  # a few rows cannot estimate the group means

    def extend(self, part: Model, rows: Ints, weights: Floats) -> Floats:
        return self.frozen.extend(part, rows, weights)

    def approximation(self) -> Model:
        return self.frozen
