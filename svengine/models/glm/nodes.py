"""A GLM over cells, with each cell's rows compressed to a few nodes.

Rows with the same covariates enter the likelihood only through their weight and mean outcome, so
where the covariates take few values the nodes are exact. Otherwise a node gathers rows with a like
linear predictor and term, and the spread within nodes is kept as a quadratic. That is exact to
first order, and unlike one Newton step it follows a mix of cells with unequal risks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from svengine.arrays import Floats, Ints, padded, runs_of, sums_by
from svengine.models.glm.likelihood import Likelihood, LikelihoodFit, Objective, maximise
from svengine.models.gram import solve_each, unless_collapsed
from svengine.models.parts import CellModel, Evaluation


class Nodes(NamedTuple):
    """One direction's N nodes. Coefficients are measured from the base fit."""

    cell: Ints  # (N,)
    mass: Floats  # (N,): the base weight
    outcome: Floats  # (N,)
    predictor: Floats  # (N,): at the base fit
    design: Floats  # (N, r)
    quadratic: Floats  # (K, r × (r + 1)): each cell's remaining Hessian, beside its gradient


class NodeCells(CellModel):
    """A GLM's term as a function of the cells' weights, refitted on their nodes."""

    def __init__(
        self,
        nodes: Sequence[Nodes],
        whole: Likelihood,
        contrast: Floats,
        at_base: tuple[float, float],
        tolerance: float,
    ) -> None:
        """`at_base` are the estimate and its cᵀH⁻¹c."""
        self.nodes = Nodes._make(map(padded, zip(*nodes, strict=True)))
        self.whole, self.contrast, self.tolerance = whole, contrast, tolerance
        self.estimate, self.variance = at_base
        # Exact nodes decide, so searches spend more starts on them.
        thrift = 3 if self.nodes.quadratic.any() else 1
        self.width = self.nodes.design[0].size * thrift // 4 + self.nodes.quadratic.shape[2]

    def fit(
        self, ratios: Floats, group: Ints, state: Floats | None
    ) -> "tuple[Floats, LikelihoodFit, Floats, _Mix, Ints]":
        """The estimates, the fits and their H⁻¹ contrast; the mix, and each node's place in it."""
        nodes, rank, members = self.nodes, len(self.contrast), np.arange(len(group))
        cell = nodes.cell[group].astype(np.intp) + ratios.shape[1] * members[:, None]
        quadratic = np.concatenate(
            [ratios[run] @ nodes.quadratic[at] for at, run in runs_of(group)]
        )
        mix = _Mix(self, group, nodes.mass[group] * ratios.take(cell), quadratic)
        fitted = maximise(
            mix, np.zeros((len(group), rank)) if state is None else state, self.tolerance
        )
        row = solve_each(fitted.hessians, self.contrast[None, :, None])[..., 0]
        inflation = np.where(fitted.converged, row @ self.contrast / self.variance, np.inf)
        estimate = self.estimate + fitted.coefficients @ self.contrast
        return unless_collapsed(estimate, inflation), fitted, row, mix, cell

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        estimate, (change, _, _), row, mix, cell = self.fit(ratios, group, state)
        nodes, (design, (scores, _)) = self.nodes, mix.at(np.arange(len(group)), change)
        scores *= np.matvec(design, row / self.whole.curvature) * nodes.mass[group]
        slopes = sums_by(cell.ravel(), scores.ravel(), ratios.size).reshape(ratios.shape)
        outer = (row[:, :, None] * _with_one(change)[:, None]).reshape(len(group), -1)
        slopes += np.concatenate([outer[run] @ nodes.quadratic[at].T for at, run in runs_of(group)])
        return Evaluation(estimate, slopes, change)


class _Mix(Objective):
    """The likelihood of each member's mix of the cells."""

    def __init__(self, cells: NodeCells, group: Ints, weights: Floats, quadratic: Floats) -> None:
        self.nodes, self.family, self.group = cells.nodes, cells.whole.family, group
        self.weights, rank = weights / cells.whole.curvature, len(cells.contrast)
        self.quadratic = quadratic.reshape(-1, rank, rank + 1)
        self._design = self.nodes.design[group]

    def design(self, members: Ints) -> Floats:
        return self._design if len(members) == len(self.group) else self._design[members]

    def at(self, members: Ints, change: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
        """The nodes' design, and their scores and curvatures."""
        group, design = self.group[members], self.design(members)
        predictor = self.nodes.predictor[group] + np.matvec(design, change)
        return design, self.family.derivatives(self.nodes.outcome[group], predictor)

    def slopes(self, members: Ints, at: Floats) -> tuple[Floats, Floats]:
        design, (scores, curvatures) = self.at(members, at)
        weights, quadratic = self.weights[members], self.quadratic[members]
        gradient = np.vecmat(weights * scores, design) + np.matvec(quadratic, _with_one(at))
        return gradient, design.mT * (weights * curvatures)[:, None] @ design + quadratic[..., :-1]

    def loss(self, members: Ints, at: Floats) -> Floats:
        group = self.group[members]
        predictor = self.nodes.predictor[group] + np.matvec(self.design(members), at)
        loss = np.vecdot(
            self.weights[members], self.family.loss(self.nodes.outcome[group], predictor)
        )
        return loss - np.vecdot(at, np.matvec(self.quadratic[members], _with_one(at / 2)))

    def longest(self, members: Ints, step: Floats) -> Floats:
        return np.abs(np.matvec(self.design(members), step)).max(axis=1)


def _with_one(change: Floats) -> Floats:
    """(−change, 1): a Hessian beside its gradient, times this, is the gradient after the change."""
    return np.column_stack([-change, np.ones(len(change))])
