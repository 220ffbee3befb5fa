"""Models of the user's own code: a smooth function of the weights, or estimating equations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from svengine.arrays import Floats
from svengine.errors import ArgumentError, NotEstimableError
from svengine.models.base import MAX_INFLATION, Model
from svengine.models.parts import Evaluation


class FunctionalModel(Model):
    """Any smooth function of the weights, given with its gradient."""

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


class EquationsModel(Model):
    """One parameter of the solution of Σ wᵢ ψᵢ(θ) = 0, with numerical derivatives."""

    slow = True

    def __init__(
        self,
        equations: Callable[[Floats], Any],
        start: Floats,
        index: int,
        base: Floats,
        features: Floats,
    ) -> None:
        self.equations, self.index, self.base, self._features = equations, index, base, features
        self.parameters = len(start)
        shape = np.shape(equations(start))
        if shape != (len(base), len(start)) and (shape, len(start)) != ((len(base),), 1):
            raise ArgumentError(f"equations returned {shape}, not {(len(base), len(start))}.")
        self.steps = np.maximum(np.abs(start), 1.0)
        found = optimize.root(lambda theta: base @ self._rows(theta), start).x
        self.start, influence = self._solve(base, found)
        if not np.isfinite(self.start).all():
            raise NotEstimableError("The equations have no isolated solution near `start`.")
        # From here on, each parameter is measured against its own influence, free of units.
        self.steps = np.sqrt(base @ influence**2) + 1e-4 * np.abs(self.start) + 1e-300

    @property
    def features(self) -> Floats:
        return self._features

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        starts = np.tile(self.start, (len(weights), 1)) if state is None else state
        solved = [self._solve(each, start) for each, start in zip(weights, starts, strict=True)]
        thetas = np.array([theta for theta, _ in solved])
        influence = np.array([each[:, self.index] for _, each in solved])
        collapsed = ~(np.abs(influence) @ self.base < MAX_INFLATION * self.steps[self.index])
        return Evaluation(np.where(collapsed, np.nan, thetas[:, self.index]), influence, thetas)

    def _rows(self, theta: Floats) -> Floats:
        return np.asarray(self.equations(theta), dtype=float).reshape(len(self.base), -1)

    def _solve(self, weights: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """Newton's method. Returns the parameters and their (n, k) influence, or NaN."""
        for _ in range(30):
            slopes = [
                weights @ (self._rows(theta + step) - self._rows(theta - step)) / 2e-5
                for step in np.diag(1e-5 * self.steps)
            ]
            try:
                influence = -self._rows(theta) @ np.linalg.inv(slopes) * self.steps
            except np.linalg.LinAlgError:
                break
            change = weights @ influence
            theta = theta + change
            if not np.isfinite(theta).all():
                break
            if (np.abs(change) <= 1e-8 * self.steps).all():
                return theta, influence - change
        return np.full(len(theta), np.nan), np.zeros((len(weights), len(theta)))
