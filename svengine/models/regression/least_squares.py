"""A contrast of weighted least-squares coefficients, from the normal equations."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats, blocks, mean_square
from svengine.models.base import Equations, Model
from svengine.models.gram import GramModel, Solved, solve_with_contrast, unless_collapsed
from svengine.models.regression.certificate import is_out_of_reach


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
        unexplained = self.contrast @ values[:-1]
        return np.square(unexplained, out=unexplained)


class LeastSquaresModel(GramModel):
    """Adds what only least squares has: a dual, and a proof that a target is out of reach."""

    rule: LeastSquares

    @property
    def residuals(self) -> Floats:
        return self.rule.scale * self.table.values[-1]

    @property
    def even_scale(self) -> float:
        return float(self.rule.scale * np.linalg.norm(self.rule.contrast))

    @property
    def outcome_weights(self) -> Floats:  # type: ignore[override]
        return self.rule.contrast @ self.table.values[:-1]

    @property
    def score_equations(self) -> Equations:
        return _NormalEquations(self.table.values, self.rule)

    @np.errstate(all="ignore")  # an exact fit has no scale, and gets no proof
    def excludes(self, grams: Floats, target: float) -> bool:
        rule, length = self.rule, np.linalg.norm(self.rule.contrast)
        gap = (rule.estimate - target) / (rule.scale * length)
        return is_out_of_reach(grams, rule.contrast / length, gap)


class _NormalEquations(Equations):
    def __init__(self, values: Floats, rule: LeastSquares) -> None:
        self.design, self.residual, self.rule = values[:-1], values[-1], rule
        length = float(np.linalg.norm(rule.contrast))
        self.contrast, self.unit, self.variance = rule.contrast / length, rule.scale * length, 1.0

    def derivatives(self, rows: slice, predictor: Floats) -> tuple[Floats, float]:
        return self.residual[rows] - predictor, 1.0

    def third_derivative(self, rows: slice, predictor: Floats) -> float:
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
    scale = float(np.sqrt(mean_square(base, residual)))
    if scale <= 1e-14 * np.linalg.norm(coefficients):
        residual[:], scale = 0.0, 0.0
    residual /= scale or 1.0
    return coefficients + correction, scale
