"""A coefficient of a generalised linear model."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property

import numpy as np

from svengine.arrays import Floats, Ints, sorted_by
from svengine.models.base import Equations, Model
from svengine.models.glm.compression import (
    MOST_PATTERNS,
    approximate_nodes,
    distinct_rows,
    exact_nodes,
)
from svengine.models.glm.likelihood import REFITTED, Likelihood, LikelihoodFit
from svengine.models.glm.nodes import NodeCells, Nodes
from svengine.models.gram import GramModel, ranks, solve_each, unless_collapsed
from svengine.models.parts import CellModel, Evaluation, Grouping, OwnFits
from svengine.models.regression.least_squares import LeastSquares
from svengine.models.table import Table

_FEW_CELLS = 100  # each cell's fit goes through all the nodes, which is quick only for so few
_WELL_POSED = 1e-3  # a least eigenvalue of the Hessian that leaves single precision four digits
_ROUNDING = 0.01  # the most that single precision may cost, in standard errors
_PROPOSING = 1e-5  # the Newton decrement at which a fit on approximate nodes stops
SEPARATED = 1e9  # times the variance: the likelihood is flat, so the estimate is infinite


class GlmModel(Model):
    """A contrast of the coefficients, refitted by Newton's method."""

    passes = 4
    large_sample = True
    tolerance: float = REFITTED

    def __init__(
        self, likelihood: Likelihood, contrast: Floats, start: Floats, variance: float
    ) -> None:
        """`start` and `variance` are the base fit's coefficients and its cᵀH⁻¹c."""
        self.likelihood, self.contrast = likelihood, contrast
        self.start, self.variance = start, variance
        self.base, self.parameters = likelihood.table.base, len(start)
        self._nodes: dict[int, tuple[Ints, Nodes]] = {}

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        estimate, fitted, against = self.refit(weights, state)
        return Evaluation(estimate, self.likelihood.influence(fitted, against), fitted.coefficients)

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        """Where there are nodes, the state is how far the fit lies from theirs."""
        if (near := self.near(codes, ratios)) is None:
            return super().evaluate_along(codes, ratios, state)
        start, refit = near.coefficients + (0.0 if state is None else state), None
        rough = self.tolerance > REFITTED and self._is_noisy
        if rough and np.linalg.eigvalsh(near.hessians).min() > _WELL_POSED:
            refit = Model.evaluate_along(self._single, codes, ratios, start)
        if refit is None or np.isnan(refit.estimate).any():
            refit = super().evaluate_along(codes, ratios, start)
        assert refit.state is not None
        return refit._replace(state=refit.state - near.coefficients)

    @cached_property
    def _is_noisy(self) -> bool:
        """Whether sampling error dwarfs the rounding of a predictor in single precision."""
        offset = self.likelihood.offset
        size = 1 + np.linalg.norm(self.start) + (0 if offset is None else np.abs(offset).max())
        error = np.linalg.norm(self.base * self.residuals)
        return bool(size * np.finfo(np.float32).eps < _ROUNDING * error)

    @cached_property
    def _single(self) -> "GlmModel":
        """In single precision, for rough refits."""
        model = copy(self)
        model.likelihood = self.likelihood.in_single_precision()
        return model

    def near(self, codes: Ints, ratios: Floats) -> LikelihoodFit | None:
        """The nodes' fit, if there are nodes, which saves most of the passes over the rows."""
        if id(codes) not in self._nodes:
            return None
        ratios, nodes = np.atleast_2d(ratios), self._on_nodes([self._nodes[id(codes)][1]])
        estimate, fitted, *_ = nodes.fit(ratios, np.zeros(len(ratios), np.intp), None)
        change = np.where(np.isnan(estimate)[:, None], 0.0, fitted.coefficients)
        return fitted._replace(coefficients=self.start + change)

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        if self._patterns is None:
            return None
        for cells in self._without_nodes(directions):
            nodes = exact_nodes(self.likelihood, self.start, self._patterns, cells)
            self._nodes[id(cells.codes)] = cells.codes, nodes  # holding them keeps their id
        known = [self._nodes[id(cells.codes)][1] for cells in directions]
        return self._on_nodes(known)

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        if new := self._without_nodes(directions):
            grams = [self._one_step.table.cell_grams(cells.codes) for cells in new]
            made = approximate_nodes(self.likelihood, self.start, self._net_term, new, grams)
            self._nodes |= {id(c.codes): (c.codes, n) for c, n in zip(new, made, strict=True)}
        return self._on_nodes([self._nodes[id(cells.codes)][1] for cells in directions])

    def _without_nodes(self, directions: Sequence[Grouping]) -> list[Grouping]:
        return [cells for cells in directions if id(cells.codes) not in self._nodes]

    def _on_nodes(self, nodes: list[Nodes]) -> NodeCells:
        at_base = float(self.start @ self.contrast), self.variance
        tolerance = _PROPOSING if self._patterns is None else REFITTED
        return NodeCells(nodes, self.likelihood, self.contrast, at_base, tolerance)

    @cached_property
    def _patterns(self) -> Ints | None:
        """Each row's pattern of covariates, if they take few values."""
        offset = self.likelihood.offset
        return distinct_rows([*self.features, *([] if offset is None else [offset])], MOST_PATTERNS)

    def fit_each(self, cells: Grouping) -> OwnFits:
        count = len(cells.shares)
        if count < _FEW_CELLS and self.over_cells([cells]):
            near = self.near(cells.codes, np.diag(1 / cells.shares))
            assert near is not None
            starts = near.coefficients
        else:
            starts = self.first_steps(cells)
        order, spans = sorted_by(cells.codes, count)
        weights = (self.base / cells.shares.take(cells.codes)).take(order)
        whole = self.likelihood.on_rows(order, weights)
        fitted = whole.fit_each(spans, weights, starts)
        against = self._against(fitted.hessians)
        variances = against @ self.contrast
        finite = fitted.converged & (variances > 0) & (variances < SEPARATED * self.variance)
        estimate = np.where(finite, fitted.coefficients @ self.contrast, np.nan)

        influence, exposure = np.empty((2, len(self.base)))
        for span, own, row in zip(spans, fitted.coefficients, against, strict=True):
            exposure[order[span]] = exposed = row / whole.curvature @ whole.table.values[:, span]
            influence[order[span]] = exposed * whole.derivatives(own, span)[0]
        grams = self._own_grams(cells)[:, :-1, :-1]
        varies = self._against(grams) @ self.contrast < SEPARATED * (self.contrast @ self.contrast)
        aliased = len(self.start) - ranks(grams)
        return OwnFits(estimate, influence, aliased, exposure, varies & np.isnan(estimate))

    def first_steps(self, cells: Grouping) -> Floats:
        """Each cell's coefficients after one Newton step, unless that may overshoot."""
        grams = self._own_grams(cells)
        steps = solve_each(grams[:, :-1, :-1], grams[:, :-1, -1:])[..., 0]
        return self.start + steps * (np.vecdot(steps, grams[:, :-1, -1]) < 1)[:, None]

    def _own_grams(self, cells: Grouping) -> Floats:
        return self._one_step.table.cell_grams(cells.codes) / cells.shares[:, None, None]

    def refit(self, weights: Floats, starts: Floats | None) -> tuple[Floats, LikelihoodFit, Floats]:
        """The estimates, the fits, and the vectors that turn a row's score into its influence."""
        starts = np.tile(self.start, (len(weights), 1)) if starts is None else starts
        fitted = self.likelihood.fit(weights, starts, self.tolerance)
        row = self._against(fitted.hessians)
        inflation = np.where(fitted.converged, row @ self.contrast / self.variance, np.inf)
        estimate = unless_collapsed(fitted.coefficients @ self.contrast, inflation)
        return estimate, fitted, row / self.likelihood.curvature

    @property
    def information(self) -> Floats:
        information = self.likelihood.derivatives(self.start)[1] * self._net_term**2
        return information / (self.base @ information)

    @property
    def _net_term(self) -> Floats:
        """The audited column net of the others, up to a factor."""
        return self._against(self._one_step.table.base_gram[:, :-1, :-1])[0] @ self.features

    @property
    def residuals(self) -> Floats:
        return self._one_step.features[-1]

    @property
    def features(self) -> Floats:
        return self.likelihood.table.values

    @property
    def remoteness(self) -> Floats:  # type: ignore[override]
        return self.likelihood.table.remoteness

    def on_rows(self, rows: Ints, base: Floats) -> Model | None:
        whole = self.likelihood
        if np.ptp(whole.outcome[rows]) == 0:
            return None
        return GlmModel(whole.on_rows(rows, base), self.contrast, self.start, self.variance)

    @property
    def score_equations(self) -> Equations:
        return _ScoreEquations(self)

    def _against(self, hessians: Floats) -> Floats:
        """H⁻¹ contrast, for each Hessian H."""
        return solve_each(hessians, self.contrast[None, :, None])[..., 0]

    @cached_property
    def _one_step(self) -> GramModel:
        """One Newton step from the base fit, which is a weighted least-squares problem."""
        whole, (scores, curvatures) = self.likelihood, self.likelihood.derivatives(self.start)
        root = np.sqrt(np.maximum(curvatures, 1e-12 * whole.curvature) / whole.curvature)
        values = np.empty((len(self.features) + 1, len(root)))
        np.multiply(self.features, root, out=values[:-1])
        np.divide(scores, whole.curvature * root, out=values[-1])
        step = LeastSquares(self.contrast, self.at_base.estimate, scale=1.0)
        return GramModel(Table(values, self.base), step)


class _ScoreEquations(Equations):
    def __init__(self, model: GlmModel) -> None:
        self.likelihood = whole = model.likelihood
        self.design, self.start = model.features, model.start
        self.at_start = whole.predictor(model.start)
        scores = whole.family.derivatives(whole.outcome, self.at_start)[0]
        self.spread = float(np.sqrt(model.base @ scores**2)) / whole.curvature  # β's unit
        length = float(np.linalg.norm(model.contrast))
        self.contrast, self.unit = model.contrast / length, self.spread * length
        self.variance = model.variance / length**2

    def derivatives(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats]:
        whole = self.likelihood
        scores, curvatures = whole.family.derivatives(*self._at(rows, predictor))
        return scores * (1 / whole.curvature / self.spread), curvatures * (1 / whole.curvature)

    def third_derivative(self, rows: slice, predictor: Floats) -> Floats:
        whole = self.likelihood
        return whole.family.third_derivative(*self._at(rows, predictor)) * (
            self.spread / whole.curvature
        )

    def refit(self, part: Model, weights: Floats) -> tuple[Floats, Floats]:
        assert isinstance(part, GlmModel)
        _, fitted, against = part.refit(weights[None], self.start[None])
        row = against[0] * self.likelihood.curvature * self.spread / self.unit
        return (fitted.coefficients[0] - self.start) / self.spread, row

    def _at(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats]:
        return self.likelihood.outcome[rows], self.at_start[rows] + self.spread * predictor
