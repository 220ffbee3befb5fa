"""A coefficient of Cox's proportional hazards model, by Newton's method on the partial likelihood.

ℓ(β) = Σᵢ wᵢ δᵢ xᵢ·β − Σ over draws of (the draw's weight) × log Σ over its risk set of w e^(x·β)
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints, members_of
from svengine.models.base import Model
from svengine.models.glm.families import FAMILIES
from svengine.models.glm.likelihood import Likelihood
from svengine.models.glm.model import GlmModel
from svengine.models.gram import solve_each, unless_collapsed
from svengine.models.parts import CellModel, Evaluation, Grouping, OwnFits
from svengine.models.ranks.risk_sets import RiskSets
from svengine.models.table import Table

_CONVERGED = 1e-10  # Newton decrement for each event; the step that it promises is still taken
_MOST_COX_STEPS = 80  # a coefficient that runs off to infinity levels out within about 25
_COARSE_STEPS = 6  # a fit that needs more may be held back by its coarse Hessian
_MOST_REFINEMENTS = 4  # of H⁻¹ contrast; each gains about three digits, if that Hessian is good
_REFINED = 0.1  # its squared relative error, as a share of the tolerance
_LONGEST_STEP = 4.0  # in standard deviations of the log hazard
_LARGEST_LOG_HAZARD = 200.0  # so that sums of relative hazards and their squares stay finite
_RIDGE = 1e-12  # above the Hessian's rounding error, so that an aliased column stays put


class Point(NamedTuple):
    """The partial likelihood at B coefficient vectors, for each unit of the events' weight."""

    likelihood: Floats  # (B,)
    score: Floats  # (B, p)
    hessian: Floats  # (B, p, p), of minus the likelihood; above it if coarse
    risks: Floats  # (B, n): e^(x·β)
    held: Floats  # (B, n): weight × risk
    cumulative: Floats  # (B, n): the baseline hazard up to each row's time
    hazards: Floats  # (draws, B): its steps
    at_risk: Floats  # (draws, B): the sums of weight × risk

    def mean_at_risk(self, values: Floats, sets: RiskSets) -> Floats:
        """(B, n) -> (draws, B): the mean in each risk set."""
        return sets.over_risk_sets(self.held * values) / self.at_risk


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

    def at(
        self, weights: Floats, coefficients: Floats, sets: RiskSets, drawn: Floats, coarse: bool
    ) -> Point:
        design = self.table.values
        predictor = (coefficients @ design).clip(-_LARGEST_LOG_HAZARD, _LARGEST_LOG_HAZARD)
        risks, events = np.exp(predictor), weights * sets.event
        held = weights * risks
        at_risk = sets.over_risk_sets(held) + np.finfo(float).tiny
        hazards = drawn / at_risk
        cumulative = sets.over_time_at_risk(hazards)
        expected = held * cumulative
        if coarse:
            squares = sets.coarse_squared_means(held, self.by_row, hazards, expected)
        else:
            squares = sets.squared_means(held, self.by_row, hazards, at_risk)
        hessian = self.table.gram(expected) - squares[:, 1:, 1:]
        likelihood = np.vecdot(events, predictor) - np.vecdot(drawn.T, np.log(at_risk).T)
        score = (events - expected) @ design.T
        return Point(likelihood, score, hessian, risks, held, cumulative, hazards, at_risk)

    def fit(
        self, weights: Floats, start: Floats, contrast: Floats, tolerance: float = _CONVERGED
    ) -> "CoxFit":
        """Under each row of `weights` (B, n)."""
        count = len(weights)
        fitted = CoxFit(np.array(start), np.full(count, np.inf), np.zeros(weights.shape))
        # An event without weight leaves its tie, so such weights need risk sets of their own.
        regular = weights.min(axis=1) > 0
        if not regular.all():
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
        """Fill in the members `open_` of `fitted`. A step that lowers the likelihood is halved.

        A coarse Hessian steers the steps until it proves poor, and the exact one from then on.
        """
        if not sets.event.any():
            return
        events = weights[open_] @ sets.event
        weights = weights[open_] / events[:, None]
        drawn, best = sets.draw_weights(weights), np.full(len(open_), -np.inf)
        origin = fitted.coefficients[open_]
        step, ridge = np.zeros(origin.shape), _RIDGE * np.eye(len(contrast))
        coarse = sets.are_many
        for taken in range(_MOST_COX_STEPS):
            coarse = coarse and taken < _COARSE_STEPS
            point = self.at(weights, origin + step, sets, drawn, coarse)
            sides = np.stack(np.broadcast_arrays(point.score, contrast), axis=2)
            newton, against = solve_each(point.hessian + ridge, sides).transpose(2, 0, 1)
            better = point.likelihood >= best - _CONVERGED
            done = better & (np.abs(np.vecdot(newton, point.score)) < tolerance)
            origin[better] += step[better]
            if done.any():
                allowed = np.where(done & coarse, tolerance * _REFINED, np.inf)
                if (refined := self.influence(point, against, contrast, sets, allowed)) is None:
                    coarse, step[better] = False, 0.0
                    continue
                against, pulls = refined
                # The last step moves the term as far as it would with the exact Hessian.
                short = np.vecdot(against, point.score) - newton @ contrast
                last = newton + against * (short / (against @ contrast))[:, None]
                fitted.coefficients[open_[done]] = (origin + last)[done]
                pulls *= 1 / events[:, None]
                pulls -= (np.vecdot(weights, pulls) * events)[:, None]  # the last step's worth
                fitted.variance[open_[done]] = (against @ contrast / events)[done]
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

    def influence(
        self, point: Point, against: Floats, contrast: Floats, sets: RiskSets, allowed: Floats
    ) -> tuple[Floats, Floats] | None:
        """H⁻¹ contrast, refined from `against`, and along it each row's score residual.

        Lin and Wei's (1989) residuals give the product with the exact Hessian on the way. None if
        a member's squared relative error stays above what is `allowed`.
        """
        for _ in range(_MOST_REFINEMENTS):
            own = against @ self.table.values
            mean = point.mean_at_risk(own, sets)
            exposed = own * point.cumulative - sets.over_time_at_risk(point.hazards * mean)
            if np.isinf(allowed).all():
                break
            missed = contrast - (point.held * exposed) @ self.table.values.T
            change = solve_each(point.hessian + _RIDGE * np.eye(len(contrast)), missed[..., None])
            if not (np.vecdot(change[..., 0], missed) > allowed * (against @ contrast)).any():
                break
            against = against + change[..., 0]
        else:
            return None
        at_event = sets.by_tie(mean * sets.part[:, None]).take(sets.segments, axis=1)
        return against, (own - at_event) * sets.event - point.risks * exposed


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

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        """Where the Poisson fit has nodes, the state is how far the fit lies from theirs."""
        if (near := self._poisson.near(codes, ratios)) is None:
            return super().evaluate_along(codes, ratios, state)
        start = near.coefficients[:, 1:]
        refit = super().evaluate_along(codes, ratios, start + (0.0 if state is None else state))
        assert refit.state is not None
        return refit._replace(state=refit.state - start)

    def fit_each(self, cells: Grouping) -> OwnFits:
        count = len(cells.shares)
        estimate, influence, separated = np.empty(count), np.empty(len(self.base)), []
        exposure, starts = np.empty(len(self.base)), self._poisson.first_steps(cells)[:, 1:]
        for cell, rows in enumerate(members_of(cells.codes, count)):
            part = self.on_rows(rows, self.base[rows] / cells.shares[cell])
            (estimate[cell],), (influence[rows],), _ = part.evaluate(
                part.base[None], starts[[cell]]
            )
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
        sets, point = self.likelihood.sets, self._base_point
        against = solve_each(point.hessian, self.contrast[None, :, None])[0, :, 0]
        own = against @ self.features
        expected = point.mean_at_risk(own, sets)
        sums = sets.over_time_at_risk(point.hazards * expected ** np.arange(3))
        information = point.risks[0] * np.abs(own**2 * sums[0] - 2 * own * sums[1] + sums[2])
        return information / (self.base @ information)

    @cached_property
    def _base_point(self) -> Point:
        whole, sets, weights = self.likelihood, self.likelihood.sets, self.base[None]
        return whole.at(weights, self.start[None], sets, sets.draw_weights(weights), coarse=False)

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        return self._poisson.approximate_cells(directions)

    @cached_property
    def _poisson(self) -> GlmModel:
        """With the baseline hazard fixed up to a factor, the events are a Poisson regression."""
        whole, point = self.likelihood, self._base_point
        offset = np.log(point.cumulative[0] + _RIDGE / point.risks[0])  # some are never at risk
        table = Table(np.ascontiguousarray(whole.by_row.T), self.base)
        poisson = Likelihood(table, whole.event.astype(float), FAMILIES["poisson"], offset)
        contrast, start = np.append(0.0, self.contrast), np.append(0.0, self.start)
        return GlmModel(poisson, contrast, start, self.variance * poisson.curvature)
