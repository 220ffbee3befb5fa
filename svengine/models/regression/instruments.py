"""Two-stage least squares, and the strength of its instruments, which a shift can take away."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats
from svengine.models.base import Model
from svengine.models.gram import (
    GramModel,
    Rule,
    Solved,
    solve_each,
    solve_with_contrast,
    unless_collapsed,
)


@dataclass(frozen=True)
class TwoStage:
    """It works on whitened instruments, whitened regressors, and the scaled base residual."""

    contrast: Floats
    estimate: float
    scale: float
    variance: float  # cᵀ(X̂ᵀX̂)⁻¹c under the base weights
    mix: Floats  # those, from a table that holds the exogenous columns only once

    def __call__(self, grams: Floats) -> Solved:
        grams = self.mix @ grams @ self.mix.T
        split = grams.shape[1] - len(self.contrast) - 1
        z, x = slice(split), slice(split, -1)
        first_stage = solve_each(grams[:, z, z], grams[:, z, split:])
        projected = grams[:, x, z] @ first_stage
        change, row = solve_with_contrast(projected[..., :-1], projected[..., -1], self.contrast)
        fitted_row = np.matvec(first_stage[..., :-1], row)
        left, right = np.zeros((2, len(grams), 2, grams.shape[1]))
        left[:, 0, z] = fitted_row
        right[:, 0, x], right[:, 0, -1] = -change, 1.0
        # With spare instruments the residual is not orthogonal to them, so the first stage's
        # own response to the weights adds a second product.
        left[:, 1, x], left[:, 1, z] = row, -fitted_row
        right[:, 1, z] = first_stage[..., -1] - np.matvec(first_stage[..., :-1], change)
        estimate = self.estimate + self.scale * (change @ self.contrast)
        inflation = row @ self.contrast / self.variance
        estimate = unless_collapsed(estimate, inflation)
        return Solved(estimate, self.scale * left @ self.mix, right @ self.mix)

    def information(self, values: Floats, solved: Solved) -> Floats:
        """The term times its prediction from the instruments, each net of the other columns."""
        fitted, residual = solved.left[0] @ values
        return fitted * (fitted + residual)


class InstrumentedModel(GramModel):
    """Its rule's two left factors are the term's first-stage fit and first-stage residual."""

    large_sample = True
    rule: TwoStage

    @property
    def even_scale(self) -> float:
        return float(self.rule.scale * np.sqrt(self.rule.variance))

    @property
    def outcome_weights(self) -> Floats:  # type: ignore[override]
        return self._solved.left[0, 0] @ self.table.values / (self.rule.scale or 1.0)

    def denominator(self) -> Model:
        return GramModel(self.table, _FirstStage(self.rule))


@dataclass(frozen=True)
class _FirstStage:
    """The correlation of the term with its first-stage fit, both net of the other columns."""

    two_stage: Rule

    def __call__(self, grams: Floats) -> Solved:
        fitted, residual = self.two_stage(grams).left.swapaxes(0, 1)
        term = fitted + residual
        explained, total = (np.vecdot(each, np.matvec(grams, each)) for each in (fitted, term))
        correlation = np.sqrt(explained / total)
        left = np.stack([fitted / explained[:, None], -term / total[:, None]], axis=1)
        right = np.stack([term + residual, term], axis=1)
        return Solved(correlation, left * correlation[:, None, None] / 2, right)

    def information(self, values: Floats, solved: Solved) -> Floats:
        return np.ones(values.shape[1])
