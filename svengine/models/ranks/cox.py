"""A coefficient of Cox's proportional hazards model, by Newton's method on the partial likelihood.

ℓ(β) = Σᵢ wᵢ δᵢ xᵢ·β − Σ over draws of (the draw's weight) × log Σ over its risk set of w e^(x·β)
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints, members_of
from svengine.models.base import CellModel, Evaluation, Grouping, Model, OwnFits
from svengine.models.gram import solve_each, unless_collapsed
from svengine.models.ranks.risk_sets import RiskSets
from svengine.models.regression.families import FAMILIES
from svengine.models.regression.glm import GlmModel
from svengine.models.regression.likelihood import Likelihood
from svengine.models.table import Table

_CONVERGED = 1e-10  # Newton decrement for each event; the step that it promises is still taken
_MOST_COX_STEPS = 80  # a coefficient that runs off to infinity levels out within about 25
_LONGEST_STEP = 4.0  # in standard deviations of the log hazard
_LARGEST_LOG_HAZARD = (
    200.0  # of a relative hazard, so that sums of them and their squares stay finite
)
_RIDGE = 1e-12  # above the Hessian's rounding error, so that an aliased column stays put


class Point(NamedTuple):
    """The partial likelihood at B coefficient vectors, for each unit of the events' weight."""

    likelihood: Floats  # (B,)
    score: Floats  # (B, p)
    hessian: Floats  # (B, p, p), of minus the likelihood
    risks: Floats  # (B, n): e^(x·β)
    cumulative: Floats  # (B, n): the baseline hazard up to each row's time
    hazards: Floats  # (draws, B): its steps
    at_risk: Floats  # (draws, B): the sums of weight × risk
    running: Floats  # (segments, B, 1 + p): the running sums of weight × risk × (1, x)

    def expected(self, against: Floats, sets: RiskSets) -> Floats:
        """(draws, B): the mean of x·against in each risk set."""
        sums = (self.running[..., 1:].swapaxes(0, 1) @ against[..., None])[..., 0]
        return sets.at_draws(sums.T) / self.at_risk


class PartialLikelihood:
    """The terms of one formula share one."""

    def __init__(
        self, by_row: Floats, time: Floats, event: Bools, copies: Floats, base: Floats
    ) -> None:
        """`by_row` (n, 1 + p) is a column of ones, then the whitened design."""
        self.by_row, self.time, self.event, self.copies = by_row, time, event, copies
        self.table = Table(np.ascontiguousarray(by_row.T[1:]), base)
        self.ranks = np.unique(-time, return_inverse=True)[1]
        self.sets = RiskSets(self.ranks, event, copies)

    def on_rows(self, rows: Ints, base: Floats) -> "PartialLikelihood":
        data = self.time[rows], self.event[rows], self.copies[rows]
        return PartialLikelihood(self.by_row.take(rows, axis=0), *data, base)

    def at(self, weights: Floats, coefficients: Floats, sets: RiskSets, drawn: Floats) -> Point:
        design = self.table.values
        predictor = (coefficients @ design).clip(-_LARGEST_LOG_HAZARD, _LARGEST_LOG_HAZARD)
        risks, events = np.exp(predictor), weights * sets.event
        running = sets.totals(weights * risks, self.by_row)
        tied = running[sets.tied]
        running.cumsum(axis=0, out=running)
        at_risk = sets.at_draws(running[..., 0]) + np.finfo(float).tiny
        hazards = drawn / at_risk
        cumulative = sets.over_time_at_risk(hazards)
        expected = weights * risks * cumulative
        # For a draw's sum m = (1 − k) a + k b, m² = (1 − k) a² + k b² − k (1 − k) (b − a)².
        curvatures = hazards / at_risk
        hessian = self.table.gram(expected) - _squares(running, sets.by_segment(curvatures))
        if len(tied):
            overlaps = sets.by_tie(curvatures * (sets.kept * (1 - sets.kept))[:, None])
            hessian += _squares(tied, overlaps.T[sets.tied])
        likelihood = np.vecdot(events, predictor) - np.vecdot(drawn.T, np.log(at_risk).T)
        score = (events - expected) @ design.T
        return Point(likelihood, score, hessian, risks, cumulative, hazards, at_risk, running)

    def fit(
        self, weights: Floats, start: Floats, contrast: Floats, tolerance: float = _CONVERGED
    ) -> "CoxFit":
        """Under each row of `weights` (B, n)."""
        count = len(weights)
        fitted = CoxFit(np.array(start), np.full(count, np.inf), np.zeros(weights.shape))
        # An event without weight leaves its tie, so such weights need risk sets of their own.
        regular = weights.all(axis=1, where=self.event)
        if regular.any():
            self._newton(weights, np.flatnonzero(regular), self.sets, contrast, fitted, tolerance)
        for member in np.flatnonzero(~regular):
            sets = RiskSets(self.ranks, self.event, self.copies * (weights[member] > 0))
            self._newton(weights, np.array([member]), sets, contrast, fitted, tolerance)
        return fitted

    def _newton(
        self,
        weights: Floats,
        open_: Ints,
        sets: RiskSets,
        contrast: Floats,
        fitted: "CoxFit",
        tolerance: float,
    ) -> None:
        """Fill in the members `open_` of `fitted`. A step that lowers the likelihood is halved."""
        if not sets.event.any():
            return
        events = weights[open_] @ sets.event
        weights = weights[open_] / events[:, None]
        drawn, best = sets.draw_weights(weights), np.full(len(open_), -np.inf)
        origin = fitted.coefficients[open_]
        step, ridge = np.zeros(origin.shape), _RIDGE * np.eye(len(contrast))
        for _ in range(_MOST_COX_STEPS):
            point = self.at(weights, origin + step, sets, drawn)
            sides = np.stack(np.broadcast_arrays(point.score, contrast), axis=2)
            newton, against = solve_each(point.hessian + ridge, sides).transpose(2, 0, 1)
            better = point.likelihood >= best - _CONVERGED
            done = better & (np.abs(np.vecdot(newton, point.score)) < tolerance)
            origin[better] += step[better]
            if done.any():
                fitted.coefficients[open_[done]] = (origin + newton)[done]
                fitted.variance[open_[done]] = (against @ contrast / events)[done]
                pulls = self.influence(point, against / events[:, None], sets)
                fitted.influence[open_[done]] = pulls[done]
            if done.all():
                return
            lengths = np.linalg.norm(newton, axis=1, keepdims=True)
            step = np.where(better[:, None], newton / np.fmax(lengths / _LONGEST_STEP, 1), step / 2)
            best = np.where(better, point.likelihood, best)
            if done.any():
                state = open_, weights, events, origin, step, best
                open_, weights, events, origin, step, best = (each[~done] for each in state)
                drawn = drawn[:, ~done]

    def influence(self, point: Point, against: Floats, sets: RiskSets) -> Floats:
        """Each row's score residual (Lin and Wei, 1989), along the vectors `against` (B, p)."""
        own, expected = against @ self.table.values, point.expected(against, sets)
        at_event = sets.by_tie(expected * sets.part[:, None]).take(sets.segments, axis=1)
        exposed = own * point.cumulative - sets.over_time_at_risk(point.hazards * expected)
        return (own - at_event) * sets.event - point.risks * exposed


def _squares(sums: Floats, weights: Floats) -> Floats:
    """(m, B, 1 + p) and (m, B) -> (B, p, p): the weighted sum of the outer products."""
    scaled = (sums * np.sqrt(weights)[..., None]).swapaxes(0, 1)
    return (scaled.mT @ scaled)[:, 1:, 1:]


class CoxFit(NamedTuple):
    """The maximum of the partial likelihood under each of B weight vectors."""

    coefficients: Floats  # (B, p)
    variance: Floats  # (B,): cᵀH⁻¹c, infinite where the fit did not converge
    influence: Floats  # (B, n), on c·β


class CoxModel(Model):
    """A contrast of the coefficients of a Cox model."""

    passes = 8
    tolerance: float = _CONVERGED
    parameters = 0
    small_sample_factor = False  # as in lifelines and R's coxph

    def __init__(
        self, likelihood: PartialLikelihood, contrast: Floats, start: Floats, variance: float
    ) -> None:
        """`start` and `variance` are the base fit's coefficients and its cᵀH⁻¹c."""
        self.likelihood, self.contrast = likelihood, contrast
        self.start, self.variance = start, variance
        self.base = likelihood.table.base

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        start = np.tile(self.start, (len(weights), 1)) if state is None else state
        with np.errstate(all="ignore"):
            fitted = self.likelihood.fit(weights, start, self.contrast, self.tolerance)
        coefficients, variance, influence = fitted
        estimate = unless_collapsed(coefficients @ self.contrast, variance / self.variance)
        coefficients[np.isnan(estimate)] = self.start
        return Evaluation(estimate, influence, coefficients)

    def fit_each(self, cells: Grouping) -> OwnFits:
        count = len(cells.shares)
        estimate, influence, separated = np.empty(count), np.empty(len(self.base)), []
        exposure = np.empty(len(self.base))
        for cell, rows in enumerate(members_of(cells.codes, count)):
            part = self.on_rows(rows, self.base[rows] / cells.shares[cell])
            (estimate[cell],), (influence[rows],), _ = part.evaluate(part.base[None])
            sets = part.likelihood.sets
            exposure[rows] = sets.segments < sets.count - 1
            separated.append(bool(np.isnan(estimate[cell])) and part.is_in_design)
        return OwnFits(estimate, influence, exposure=exposure, separated=np.array(separated))

    def on_rows(self, rows: Ints, base: Floats) -> "CoxModel":
        part = self.likelihood.on_rows(rows, base)
        return CoxModel(part, self.contrast, self.start, self.variance)

    @property
    def is_in_design(self) -> bool:
        """Whether the columns vary enough to identify the term, whatever the events."""
        centred = self.features - (self.features @ self.base)[:, None]
        spread = (centred * self.base) @ centred.T + _RIDGE * np.eye(len(centred))
        inflation = self.contrast @ np.linalg.solve(spread, self.contrast)
        return bool(np.isfinite(unless_collapsed(inflation, inflation / sum(self.contrast**2))))

    @property
    def features(self) -> Floats:
        return self.likelihood.table.values

    @cached_property
    def information(self) -> Floats:  # type: ignore[override]
        """A row's expected events, times its squared distance from their risk sets in the term."""
        sets, weights = self.likelihood.sets, self.base[None]
        point = self.likelihood.at(weights, self.start[None], sets, sets.draw_weights(weights))
        against = solve_each(point.hessian, self.contrast[None, :, None])[0, :, 0]
        own, expected = against @ self.features, point.expected(against[None], sets)
        sums = sets.over_time_at_risk(point.hazards * expected ** np.arange(3))
        information = point.risks[0] * np.abs(own**2 * sums[0] - 2 * own * sums[1] + sums[2])
        return information / (self.base @ information)

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        return self._poisson.approximate_cells(directions)

    @cached_property
    def _poisson(self) -> GlmModel:
        """With the baseline hazard fixed up to a factor, the events are a Poisson regression."""
        whole, weights = self.likelihood, self.base[None]
        point = whole.at(weights, self.start[None], whole.sets, whole.sets.draw_weights(weights))
        offset = np.log(point.cumulative[0] + _RIDGE * point.cumulative.max())
        table = Table(np.ascontiguousarray(whole.by_row.T), self.base)
        poisson = Likelihood(table, whole.event * 1.0, FAMILIES["poisson"], offset)
        contrast, start = np.append(0.0, self.contrast), np.append(0.0, self.start)
        return GlmModel(poisson, contrast, start, self.variance * poisson.curvature)
