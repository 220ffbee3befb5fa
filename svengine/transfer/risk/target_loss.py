"""The loss, on labelled target rows, of a model fitted to the source: a function of its weights."""

from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Bools, Floats, Ints
from svengine.models.base import Model
from svengine.models.glm.families import Family
from svengine.models.glm.likelihood import Likelihood
from svengine.models.gram import solve_each
from svengine.models.parts import Evaluation


@dataclass(frozen=True)
class Labelled:
    """m target rows, in the coordinates of the source's whitened design."""

    values: Floats  # (r, m)
    outcome: Floats
    offset: Floats
    weights: Floats
    perfect: Floats  # each row's loss if it were predicted exactly

    def only(self, rows: Bools) -> "Labelled":
        return Labelled(*(each[..., rows] for each in vars(self).values()))

    def deviances(self, family: Family, coefficients: Floats) -> Floats:
        """(B, m) for coefficients (B, r). For least squares, the squared errors."""
        predictor = coefficients @ self.values + self.offset
        return 2 * (family.loss(self.outcome, predictor) - self.perfect)


@dataclass
class TargetLoss(Model):
    """Its estimate is the mean deviance, and its state the fitted coefficients."""

    likelihood: Likelihood
    start: Floats  # the coefficients under the base weights
    labelled: Labelled

    def __post_init__(self) -> None:
        self.base = self.likelihood.table.base

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        rows, family = self.labelled, self.likelihood.family
        shares = rows.weights / rows.weights.sum()
        start = np.tile(self.start, (len(weights), 1)) if state is None else state
        fitted = self.likelihood.fit(weights, start)
        loss = rows.deviances(family, fitted.coefficients) @ shares
        # The chain rule: weights move the coefficients by H⁻¹ × score, and those move the loss.
        scores, _ = family.derivatives(
            rows.outcome, fitted.coefficients @ rows.values + rows.offset
        )
        gradient = -2 * (scores * shares) @ rows.values.T / self.likelihood.curvature
        direction = solve_each(fitted.hessians, gradient[..., None])[..., 0]
        influence = self.likelihood.influence(fitted, direction)
        return Evaluation(np.where(fitted.converged, loss, np.nan), influence, fitted.coefficients)

    @property
    def features(self) -> Floats:
        return self.likelihood.table.values

    def coefficients(self, weights: Floats) -> Floats:
        """(B, r) under weights (B, n)."""
        return self.likelihood.fit(weights, np.tile(self.start, (len(weights), 1))).coefficients

    def on_rows(self, rows: Ints, base: Floats) -> "TargetLoss":
        return replace(self, likelihood=self.likelihood.on_rows(rows, base))
