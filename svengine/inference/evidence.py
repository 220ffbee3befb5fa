"""One direction of one analysis: its tests against noise, and what its band is solved on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from svengine.arrays import TINY, Floats
from svengine.data.directions import Cells
from svengine.inference.band.bound import LEVEL, Bound, Bounds
from svengine.inference.band.tails import Tails
from svengine.inference.cell_sums import CellSums, Scores
from svengine.inference.intervals import safest_kl
from svengine.inference.noise import TEST_LEVEL, Heterogeneity, beyond, gail_simon, heterogeneity
from svengine.inference.subgroups import CellFits
from svengine.inference.within_bins import Finer, budget_factor, finer_cells
from svengine.problem import Problem
from svengine.solvers.solution import NOT_FOUND, Solution, check_witness, side_of
from svengine.solvers.tilt import lower_to_zero

_UNMOVED = 1e-9  # cell effects that differ by less than this share of the influence are equal
_PAST_THE_WITNESS = (1.0, 0.5, 0.2)  # parts of the way to the cells that pull hardest
_TRACE = 1e-4  # of the weight, left on the other cells so that every coefficient stays identified


@dataclass
class Evidence:
    """What the rows say about a flip of a smooth `problem` to `target` along `cells`."""

    problem: Problem
    target: float
    scores: Scores  # of the influence at the base weights
    tails: Tails  # of the same
    cells: Cells
    sums: CellSums  # of the scores, over the cells
    own_effects: int  # how many cells have an effect and an error of their own
    solution: Solution = NOT_FOUND  # of the search along the cells, once it has run

    @property
    def witness(self) -> Floats | None:
        return self.solution.weights

    @property
    def gap(self) -> float:
        return self.problem.estimate - self.target

    @property
    def side(self) -> float:
        return side_of(self.problem.model, self.target)

    @cached_property
    def tested(self) -> CellSums:
        """The sums over the rows that may test the direction."""
        held_out = self.cells.held_out
        return self.sums if held_out is None else self.scores.on(held_out).over([self.cells])[0]

    @cached_property
    def heterogeneity(self) -> Heterogeneity:
        return heterogeneity(self.tested)

    @cached_property
    def movable(self) -> bool:
        """False for one cell, and for a direction like a trial's arm, which changes nothing."""
        model, means = self.problem.model, self.sums.means
        if model.is_linear or self.own_effects > 1:  # such cells agree only by chance
            return len(means) > 1
        return bool(np.ptp(means) > _UNMOVED * model.scale > 0)

    @property
    def kl(self) -> float:
        return self.solution.kl

    @cached_property
    def adjusted_kl(self) -> float:
        """An estimate of the population's KL, net of the noise that the solver has exploited."""
        kl, signal = self.kl, self.heterogeneity.signal
        if self.cells.held_out is not None:  # only the held-out rows count, to first order
            sums = self.tested
            margins = (abs(self.gap) + self.side * sums.means) * sums.information
            kl = lower_to_zero(self.cells.shares, margins[None] / self.cells.shares + TINY).kl[0]
        return float(kl / signal) if signal > 0 else 0.0 if kl == 0 else np.inf

    @property
    def p_beyond(self) -> float:
        """Gail and Simon's test that some mix of the cells lies past the threshold."""
        return self._test_beyond[0]

    @cached_property
    def _test_beyond(self) -> tuple[float, Bound | None]:
        """That p-value and, if it passes at a witness, the bound there."""
        model, cells, count = self.problem.model, self.cells, int(self.tested.informed.sum())
        statistic = beyond(self.tested, self.gap, self.side)[0]
        if self.witness is None:
            return gail_simon(statistic, count), None
        refit = model.evaluate_along(cells.codes, self.witness / cells.shares)
        influence = check_witness(model, refit, self.target)
        if cells.held_out is None and not model.is_linear:
            # At the witness, a cell's mean influence tells exactly which side it pulls to.
            (sums,) = Scores(self.problem.sample, influence, None).over([cells])
            statistic, mix = beyond(sums, 0.0, self.side)
            if gail_simon(statistic, count) < TEST_LEVEL:
                statistic = self._confirmed(statistic, self.witness, mix / mix.sum())
        p = gail_simon(statistic, count)
        return p, self._unsplit_bounds.of(
            refit, self.witness, -self.side
        ) if p < TEST_LEVEL else None

    def _confirmed(self, statistic: float, witness: Floats, mix: Floats) -> float:
        """As much of a first-order statistic as refits between the witness and `mix` bear out."""
        best = 0.0
        for part in _PAST_THE_WITNESS:
            part *= 1 - _TRACE
            bound = self._unsplit_bounds.at(part * mix + (1 - part) * witness, -self.side)
            depth = self.side * (self.target - bound.estimate)
            if depth > 0:
                best = max(best, (depth * ndtri(LEVEL) / bound.margin) ** 2)
            if best > statistic / 2:  # the refit's margin is the more cautious, so this agrees
                return statistic
        return best

    def lowest_s(self) -> float:
        """The interval's lower end, which is 0 unless some mix is clearly past the threshold."""
        if not 0 < self.adjusted_kl < np.inf or (bound := self._test_beyond[1]) is None:
            return 0.0
        held_out, base = self.cells.held_out, self.problem.sample.base
        safest = safest_kl(
            self.cells.shares, bound, self.side, 1.0 if held_out is None else float(base @ held_out)
        )
        return float(np.exp(-self.adjusted_kl * safest / self.kl))

    @property
    def budget_factor(self) -> float:
        return budget_factor(self.cells, self.heterogeneity.signal)

    @cached_property
    def finer(self) -> Finer:
        return finer_cells(self.scores, self.cells)

    @cached_property
    def bounds(self) -> Bounds:
        """On cells that are finer where the rows call for it."""
        cells = self.finer.cells
        if cells is self.cells:
            return self._unsplit_bounds
        return Bounds(self.tails, cells, self.scores.over_finer(self.sums, cells))

    @cached_property
    def _unsplit_bounds(self) -> Bounds:
        return Bounds(self.tails, self.cells, self.sums)

    def hints(self, fits: CellFits | None = None, threshold: float = 0.0) -> list[Floats]:
        """Shares of the finer cells at which the band is known to be past the threshold.

        They are the witness, and the largest cell whose own fit does not clear it.
        """
        base, known = self.cells.shares, [] if self.witness is None else [self.witness]
        if fits is not None:
            margins = stdtrit(np.maximum(self.sums.units - 1, 1), LEVEL) * fits.effect_se
            unclear = self.side * (fits.effect - threshold) < np.nan_to_num(margins)
            if unclear.any():
                alone = np.arange(len(base)) == np.argmax(base * unclear)
                known.append((1 - _TRACE) * alone + _TRACE * base)
        finer, parents, _ = self.finer
        return [(shares / base)[parents] * finer.shares for shares in known]
