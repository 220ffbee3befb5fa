"""A one-sided 95% confidence bound on the estimate under given cell shares q, by an exact refit.

With h = q / base shares, φ the influence under the refit and m its mean in each cell, a row's
influence on the worst case within KL(q) is

    h·(φ − m) − λ·(h − 1)

The first part is the refit's own error with the shares held fixed. The second is that of the base
shares, from which the KL is measured; λ is what a unit of KL buys (the envelope theorem). At the
base shares the two add up to φ, and the bound is the estimate's own.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from svengine.arrays import TINY, Floats, Ints, sums_by
from svengine.data.directions import Cells
from svengine.data.sample import ErrorShape
from svengine.inference.band.tails import Tails
from svengine.inference.cell_sums import CellSums, skew_shift
from svengine.models.parts import Evaluation

LEVEL = 0.95
_Z = float(ndtri(LEVEL))
_NO_VARIANCE = 1e-18  # of the estimate's variance; constant cells have no more than this
_NO_SHIFT = 1e-12  # a variance of log h below this is rounding error


class Bound(NamedTuple):
    """The bound is `estimate` − `side` × `margin`."""

    shares: Floats
    side: float
    estimate: float  # NaN if these shares leave it unidentified
    margin: float
    slopes: Floats  # of the estimate in the shares: each cell's mean influence
    cell_margins: Floats  # the margin that each of those means would have alone
    information: Floats  # about the estimate, in a unit of each cell's weight

    @property
    def height(self) -> float:
        """side × the bound, so that lower is worse on either side."""
        return self.side * self.estimate - self.margin

    def cells_by_pull(self) -> Ints:
        """The cells in order of how far each can lower the bound for the KL that it costs."""
        alone = (self.side * self.slopes - self.cell_margins) / (self.information + 1e-9)
        return np.argsort(alone / np.sqrt(-np.log(self.shares) + 1e-9))


class Bounds:
    """Confidence bounds under shifts of one direction's cells."""

    def __init__(self, tails: Tails, cells: Cells, sums: CellSums) -> None:
        """`tails` and `sums` are those of a problem's influence at the base weights."""
        self.problem, self.tails, self.cells, self.sums = tails.problem, tails, cells, sums
        self.information = sums.information / cells.shares  # of a cell, for each unit of weight
        variance = tails.shape.error**2
        self._inflation = self.problem.corrected_error**2 / variance if variance else 1.0
        self._critical = stdtrit(np.maximum(sums.units - 1, 1), LEVEL)  # of each cell alone
        self._rounding = _NO_VARIANCE * variance + TINY

    def at_base(self, side: float) -> Bound:
        return self._bound(self.cells.shares, side, self.problem.estimate, *self._at_base)

    def at(self, shares: Floats, side: float) -> Bound:
        """The lower bound for side 1, and the upper for side −1."""
        model, cells = self.problem.model.rough, self.cells
        return self.of(model.evaluate_along(cells.codes, shares / cells.shares), shares, side)

    def of(self, refit: Evaluation, shares: Floats, side: float) -> Bound:
        """The same from a refit under these shares."""
        if np.isnan(refit.estimate[0]):
            return Bound(shares, side, np.nan, np.nan, *np.full((3, len(shares)), np.nan))
        codes, ratios = self.cells.codes.astype(np.intp), shares / self.cells.shares
        by_row = ratios.take(codes)
        growth = self.problem.residual_growth(by_row)
        means, total, variances = self._moments(refit.influence[0], codes, growth)
        total *= by_row
        total += _share_influence(shares, ratios, means).take(codes)
        shape = self.problem.sample.error_shape(total)
        return self._bound(shares, side, float(refit.estimate[0]), means, variances, shape)

    @cached_property
    def _at_base(self) -> tuple[Floats, Floats, ErrorShape]:
        means, _, variances = self._moments(self.problem.influence, self.cells.codes)
        return means, variances, self.tails.shape

    def _moments(
        self, influence: Floats, codes: Ints, growth: Floats | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Each cell's mean influence, the rows' deviations from it, and that mean's variance.

        `growth` multiplies a row's own influence, and not the mean, which no residual shrank.
        """
        sample, cells, count = self.problem.sample, self.cells, len(self.cells.shares)
        scores = sample.base * influence
        means = sums_by(codes, scores, count) / cells.shares
        deviations = (-means).take(codes)
        deviations += influence if growth is None else influence * growth
        np.multiply(sample.base, deviations, out=scores)
        if cells.nested:
            assert sample.clusters is not None and cells.of_cluster is not None
            scores, codes = sums_by(sample.clusters, scores), cells.of_cluster
        squares = np.square(scores, out=scores)
        if sample.counts is not None and not cells.nested:
            squares /= sample.counts
        return means, deviations, sums_by(codes, squares, count) / cells.shares**2

    def _bound(
        self,
        shares: Floats,
        side: float,
        estimate: float,
        means: Floats,
        variances: Floats,
        shape: ErrorShape,
    ) -> Bound:
        problem, cells, sums, (error, skewness, freedom) = (
            self.problem,
            self.cells,
            self.sums,
            shape,
        )
        # A sample that has missed a long tail is too sure of itself, and not skewed enough to show
        # it. So the skewness is taken at its own bound, whose error is about 2 / freedom, and is
        # raised as a tail with index ξ raises the mean of what lies beyond a value, by 1 / (1 − ξ).
        # It is at most 1, unless the tail is too heavy to have a variance, with ξ over a half.
        tail = self.tails.index(side)
        skewness = max(-side * skewness + _Z * 2 / freedom, 0.0) / (1 - tail)
        skewness = min(skewness, max(tail / (1 - tail), 1.0))
        units = 1 / (shares**2 @ (1 / sums.units)) if cells.nested else np.inf
        freedom = min(problem.degrees_of_freedom, max(units - 1, 1))
        critical = stdtrit(freedom, LEVEL) + skew_shift(skewness, _Z)

        # What the rows' sum leaves out: a mean uses up one unit, a tail may have been missed, and
        # along the clusters each one's deviations cancel, so that its rows have to vouch for it.
        now, before = shares**2 @ variances, shares**2 @ self._at_base[1]
        rescaled = (now + self._rounding) / (before + self._rounding)
        hidden = rescaled * sums.missed_variance * self.information**2
        hidden += variances * (cells.are_clusters + 1 / np.maximum(sums.units - 1, 0.5))
        own = self._critical
        margin = np.sqrt(critical**2 * self._inflation * error**2 + (shares * own) ** 2 @ hidden)
        cell_margins = own * np.sqrt(hidden + variances * (not cells.are_clusters))
        return Bound(shares, side, estimate, float(margin), means, cell_margins, self.information)


def _share_influence(shares: Floats, ratios: Floats, means: Floats) -> Floats:
    """−λ·(h − 1), where −λ is the slope of the cells' mean influence on log h."""
    log_ratios = np.log(ratios + TINY)
    log_ratios -= shares @ log_ratios
    spread = shares @ log_ratios**2
    if np.abs(ratios - 1).max() < _NO_SHIFT:
        return means
    return (shares * means) @ log_ratios / (spread + _NO_SHIFT) * (ratios - 1)
