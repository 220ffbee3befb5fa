"""Any smooth function of the weights, given with its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from svengine.arrays import Floats
from svengine.errors import ArgumentError
from svengine.models.base import MAX_INFLATION, Evaluation, Model


class FunctionalModel(Model):
    slow = True

    def __init__(
        self,
        function: Callable[[Floats], Any],
        gradient: Callable[[Floats], Any],
        base: Floats,
        features: Floats,
    ) -> None:
        self.function, self.gradient, self.base, self._features = function, gradient, base, features
        self.size = self._checked_gradient_size()

    @property
    def features(self) -> Floats:
        return self._features

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        estimate, influence = np.full(len(weights), np.nan), np.zeros(weights.shape)
        for member, each in enumerate(weights):
            try:
                value, gradient = self.function(each.copy()), self.gradient(each.copy())
            except np.linalg.LinAlgError:
                continue
            centred = np.asarray(gradient, dtype=float) - each @ gradient
            # Where weights collapse, the rows that lost theirs gain unbounded influence.
            if self.base @ np.abs(centred) <= MAX_INFLATION * self.size:
                estimate[member], influence[member] = value, centred
        return Evaluation(estimate, influence)

    def _checked_gradient_size(self) -> float:
        """A wrong gradient would give a wrong s in silence, so test it against the function."""
        gradient = np.asarray(self.gradient(self.base.copy()), dtype=float)
        if gradient.shape != self.base.shape or not np.isfinite(gradient).all():
            raise ArgumentError(f"gradient must return {len(self.base)} finite values, one a row.")
        centred = gradient - self.base @ gradient
        size = float(self.base @ np.abs(centred))
        nudge = np.sign(centred) + np.random.default_rng(0).uniform(-1, 1, len(centred))
        nudge = 1e-4 * self.base * (nudge - self.base @ nudge)
        observed = (self.function(self.base + nudge) - self.function(self.base - nudge)) / 2
        rounding = 1e-12 * abs(self.function(self.base.copy()))
        if not abs(observed - nudge @ centred) <= 1e-6 * size + rounding:
            raise ArgumentError("gradient does not match the numerical derivative of function.")
        return size
