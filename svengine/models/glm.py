"""Generalised linear models, refitted by Newton's method under many weight vectors at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from svengine.arrays import Bools, Floats, Ints
from svengine.models.base import Evaluation, Model
from svengine.models.equations import Equations
from svengine.models.gram import GramModel, Table, solve_each, unless_collapsed
from svengine.models.least_squares import LeastSquares

_MAX_STEPS = 100
# Newton decrements, twice the loss still to gain. The last step is taken, and squares the error.
_CONVERGED = 1e-15  # low enough to expose separation
_REFITTED = 1e-12
_SAFE_STEP = 0.5  # below this change in any linear predictor, a Newton step cannot overshoot


@dataclass(frozen=True)
class Family:
    """Each function takes the outcome y and the linear predictor eta."""

    loss: Callable[[Floats, Floats], Floats]  # negative log-likelihood, up to a constant
    derivatives: Callable[[Floats, Floats], tuple[Floats, Floats]]  # −loss′ and loss″ in eta
    bend: Callable[[Floats, Floats], Floats]  # loss‴
    mean: Callable[[Floats], Floats]
    link: Callable[[float], float]
    allows: Callable[[Floats], Bools]
    support: str


def _binomial(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    mean = 1 / (1 + np.exp(-eta))
    return y - mean, mean * (1 - mean)


def _poisson(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    mean = np.exp(eta)
    return y - mean, mean


def _gamma(y: Floats, eta: Floats) -> tuple[Floats, Floats]:
    ratio = y * np.exp(-eta)
    return ratio - 1, ratio


FAMILIES = {
    "binomial": Family(
        lambda y, eta: np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta))) - y * eta,
        _binomial,
        lambda y, eta: -np.tanh(eta / 2) * _binomial(y, eta)[1],
        expit,
        lambda mean: np.log(mean / (1 - mean)),
        lambda y: (y >= 0) & (y <= 1),
        "between 0 and 1",
    ),
    "poisson": Family(
        lambda y, eta: np.exp(eta) - y * eta,
        _poisson,
        lambda y, eta: np.exp(eta),
        np.exp,
        np.log,
        lambda y: y >= 0,
        "0 or more",
    ),
    "gamma": Family(
        lambda y, eta: y * np.exp(-eta) + eta,
        _gamma,
        lambda y, eta: -y * np.exp(-eta),
        np.exp,
        np.log,
        lambda y: y > 0,
        "positive",
    ),
    "gaussian": Family(
        lambda y, eta: (y - eta) ** 2 / 2,
        lambda y, eta: (y - eta, np.ones_like(eta)),
        lambda y, eta: np.zeros_like(eta),
        lambda eta: eta,
        lambda mean: mean,
        np.isfinite,
        "finite",
    ),
}


class Newton(NamedTuple):
    coefficients: Floats  # (B, r)
    scores: Floats  # (B, n): −loss′ of each row
    hessians: Floats  # (B, r, r), divided by the likelihood's `curvature`
    converged: Bools


class Likelihood:
    """A family on a whitened design."""

    def __init__(
        self, table: Table, outcome: Floats, family: Family, offset: Floats | None = None
    ) -> None:
        self.table, self.outcome, self.family = table, outcome, family
        self.offset = np.zeros(len(outcome)) if offset is None else offset
        base = table.base
        mean = float(base @ outcome)
        level = np.full(1, family.link(mean))
        # Hessians are measured against that of a constant fit, so that they are of order 1.
        self.curvature = float(family.derivatives(np.full(1, mean), level)[1][0])
        self.constant_fit = table.values @ (base * (level - base @ self.offset))

    def predictor(self, coefficients: Floats) -> Floats:
        return coefficients @ self.table.values + self.offset

    def fit(self, weights: Floats, start: Floats, tolerance: float = _CONVERGED) -> Newton:
        """Maximise the likelihood under each row of `weights`, from each row of `start`."""
        members, rank = start.shape
        result = Newton(
            start.copy(),
            np.zeros(weights.shape),
            np.tile(np.eye(rank), (members, 1, 1)),
            np.zeros(members, dtype=bool),
        )
        active, eta = np.arange(members), self.predictor(start)
        with np.errstate(over="ignore", invalid="ignore"):
            for _ in range(_MAX_STEPS):
                scores, curvatures = self.family.derivatives(self.outcome, eta)
                gradient = (weights * scores) @ self.table.values.T / self.curvature
                hessians = self.table.gram(weights * curvatures) / self.curvature
                step = solve_each(hessians, gradient[..., None])[..., 0]
                decrement = np.vecdot(step, gradient)
                change = step @ self.table.values
                done = np.abs(decrement) < tolerance
                length = self._step_lengths(weights, eta, change, done)[:, None]
                result.coefficients[active] += length * step
                finished = active[done]
                result.scores[finished] = scores[done] - curvatures[done] * change[done]
                result.hessians[finished], result.converged[finished] = hessians[done], True
                going = ~done & np.isfinite(decrement)
                if not going.any():
                    break
                eta += length * change
                if not going.all():
                    active, eta, weights = active[going], eta[going], weights[going]
        return result

    def _step_lengths(self, weights: Floats, eta: Floats, change: Floats, done: Bools) -> Floats:
        """Halve each long step until it lowers the loss."""
        lengths = np.ones(len(eta))
        risky = np.flatnonzero((np.abs(change).max(axis=1) > _SAFE_STEP) & ~done)
        if not risky.size:
            return lengths
        before = np.vecdot(weights[risky], self.family.loss(self.outcome, eta[risky]))
        for _ in range(40):
            if not risky.size:
                break
            trial = eta[risky] + lengths[risky, None] * change[risky]
            after = np.vecdot(weights[risky], self.family.loss(self.outcome, trial))
            worse = ~(after <= before + 1e-14 * np.abs(before))
            risky, before = risky[worse], before[worse]
            lengths[risky] /= 2
        return lengths


class GlmModel(Model):
    passes = 4

    def __init__(
        self, likelihood: Likelihood, contrast: Floats, start: Floats, variance: float
    ) -> None:
        """`start` and `variance` are the base fit's coefficients and its cᵀH⁻¹c."""
        self.likelihood, self.contrast = likelihood, contrast
        self.start, self.variance = start, variance
        self.base = likelihood.table.base

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        start = np.tile(self.start, (len(weights), 1)) if state is None else state
        fitted = self.likelihood.fit(weights, start, _REFITTED)
        row = self._against(fitted.hessians)
        inflation = np.where(fitted.converged, row @ self.contrast / self.variance, np.inf)
        return Evaluation(
            unless_collapsed(fitted.coefficients @ self.contrast, inflation),
            fitted.scores * (row / self.likelihood.curvature @ self.features),
            fitted.coefficients,
        )

    @property
    def information(self) -> Floats:
        curvatures = self._derivatives[1]
        hessian = self.likelihood.table.gram((self.base * curvatures)[None])
        row = self._against(hessian / self.likelihood.curvature)[0]
        information = curvatures * (row @ self.features) ** 2
        return information / (self.base @ information)

    @property
    def _derivatives(self) -> tuple[Floats, Floats]:
        whole = self.likelihood
        with np.errstate(over="ignore"):
            return whole.family.derivatives(whole.outcome, whole.predictor(self.start))

    @property
    def features(self) -> Floats:
        return self.likelihood.table.values

    def on_rows(self, rows: Ints, base: Floats) -> Model | None:
        whole = self.likelihood
        if np.ptp(whole.outcome[rows]) == 0:
            return None
        table = Table(self.features[:, rows], base)
        part = Likelihood(table, whole.outcome[rows], whole.family, whole.offset[rows])
        return GlmModel(part, self.contrast, self.start, self.variance)

    @property
    def score_equations(self) -> Equations:
        return _ScoreEquations(self)

    def _against(self, hessians: Floats) -> Floats:
        """H⁻¹ contrast, for each Hessian H."""
        return solve_each(hessians, self.contrast[None, :, None])[..., 0]

    def approximation(self) -> Model:
        """One Newton step from the base fit, which is a weighted least-squares problem."""
        whole, (scores, curvatures) = self.likelihood, self._derivatives
        root = np.sqrt(np.maximum(curvatures, 1e-12 * whole.curvature) / whole.curvature)
        values = np.vstack([self.features * root, scores / whole.curvature / root])
        step = LeastSquares(self.contrast, self.at_base.estimate, scale=1.0)
        return GramModel(Table(values, self.base), step)


class _ScoreEquations(Equations):
    def __init__(self, model: GlmModel) -> None:
        self.likelihood = whole = model.likelihood
        self.design, self.start, self.at_start = (
            model.features,
            model.start,
            whole.predictor(model.start),
        )
        scores = whole.family.derivatives(whole.outcome, self.at_start)[0]
        self.spread = float(np.sqrt(model.base @ scores**2)) / whole.curvature  # β's unit
        length = float(np.linalg.norm(model.contrast))
        self.contrast, self.unit = model.contrast / length, self.spread * length
        self.variance = model.variance / length**2

    def respond(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats]:
        whole = self.likelihood
        scores, curvatures = whole.family.derivatives(*self._at(rows, predictor))
        return scores * (1 / whole.curvature / self.spread), curvatures * (1 / whole.curvature)

    def bend(self, rows: slice, predictor: Floats) -> Floats:
        whole = self.likelihood
        return whole.family.bend(*self._at(rows, predictor)) * (self.spread / whole.curvature)

    def refit(self, part: Model, weights: Floats) -> tuple[Floats, Floats]:
        assert isinstance(part, GlmModel)
        fitted = part.likelihood.fit(weights[None], self.start[None], _REFITTED)
        hessians = fitted.hessians * (part.likelihood.curvature / self.likelihood.curvature)
        row = solve_each(hessians, self.contrast[None, :, None])[0, :, 0]
        return (fitted.coefficients[0] - self.start) / self.spread, row

    def _at(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats]:
        return self.likelihood.outcome[rows], self.at_start[rows] + self.spread * predictor
