"""Multistart search over the rows: the least KL(w ‖ base) with θ(w) = target.

Many starts descend roughly, on a weighted subsample if the rows are many. The best few are finished
on all the rows, by Newton's method on the dual where the model has one.
"""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats
from svengine.models.base import Model
from svengine.solvers.local.descent import ROUGH, Optima, descend, joined, reach_from
from svengine.solvers.local.dual import Dual, dual_of
from svengine.solvers.local.majorise import majorise_minimise
from svengine.solvers.local.newton import WITNESS, Newton
from svengine.solvers.problem import Goal, Rows, same_goal
from svengine.solvers.search.starts import RowStarts
from svengine.solvers.search.subsample import Finalists, Subsample, subsample
from svengine.solvers.solution import IMPOSSIBLE, NOT_FOUND, Solution, best, is_at, side_of
from svengine.solvers.tilt import tilt_to_mean
from svengine.solvers.weights import SAME_OPTIMUM, leaders, log_ratio_of, weights_at

_THOROUGH_ROWS = 3_000  # of the subsample, once the rounds have shown that the search is hard
_FINEST_ROWS = 25_000  # of the one that sifts the finalists; it has at most a tenth of the rows
_ROUND_VALUES = 40_000  # starts × rows in one further round
_ROUND_STARTS = (20, 300)  # the fewest and the most
_MAX_ROUNDS = 24  # bounds the time spent where the best optimum stays a rare find
_ENOUGH_FINDS = 6  # of the best optimum, before the search trusts that it has seen the best
_NEAR_BEST = 0.02  # optima this close are all finished; a subsample's noise splits one as widely
_CONTENDING = 0.2  # on a subsample or at one budget, one this far behind may be the best elsewhere
_ELITE = 0.5  # further starts vary the optima within this share of the best
_UNANIMOUS, _MAJORITY = 0.75, 0.6  # shares of the starts that end at the best, or near it
# A better optimum at a KL below this would keep two thirds of the rows, and be hard to miss. On few
# rows the bound is lower, √rows over the second figure.
_MILD_KL, _MILD_ROOT = 0.4, 80
_STRONG_KL = 1.3  # beyond it only a quarter of the rows stay, and optima abound
_ROWS_LEFT = 300  # in effect; among fewer, some subset fits the threshold by chance
_ROUNDS_PER_KL = 10  # squared, once the best has been found often enough


def reach(model: Model, target: float) -> Solution:
    """The least-KL weights on the rows under which the estimate is `target`."""
    if is_at(model, target):
        return Solution.of(model.base, model.base)
    if model.is_linear:
        estimate, influence = model.at_base
        weights = tilt_to_mean(model.base, influence, target - estimate)
        return IMPOSSIBLE if weights is None else Solution.of(weights, model.base)
    found, side = NOT_FOUND, side_of(model, target)
    if model.has_no_influence:
        return found
    finalists = explore(subsample(model), side, target=side * target)
    if dual := dual_of(model):
        found, settled = _by_newton(dual, finalists, same_goal(1, side, side * target))
        if settled:
            return found
    starts = finalists.on_all_rows()
    if model.slow:
        starts = np.vstack([majorise_minimise(model, target), starts])
    found = best(found, reach_from(model, starts, target))
    if found.weights is None and finalists.subsample.rows is not None:
        # A subsample only proposes. That its starts lead nowhere dismisses nothing.
        return reach_from(model, RowStarts(model, side).opening(), target)
    return found


def reach_from_witness(model: Model, weights: Floats, target: float) -> Solution:
    """The optimum near some weights that give `target`, and at worst those."""
    start = log_ratio_of(weights, model.base)
    return best(Solution.of(weights, model.base), reach_from(model, start[None], target))


def _by_newton(dual: Dual, finalists: Finalists, goal: Goal) -> tuple[Solution, bool]:
    """The best solution, and whether descent is unlikely to do better."""
    newton, base = Newton(dual), dual.model.base
    ends = [end for start in finalists.in_dual(dual) if (end := newton.solve(start, goal))]
    end = newton.solve(min(ends, key=lambda end: end.value).point, goal, WITNESS) if ends else None
    if end is None:
        return NOT_FOUND, False
    settled = len(ends) == len(finalists.slopes) and end.value < _STRONG_KL
    return Solution.of(weights_at(dual.log_ratio(end.point), base), base, newton.passes), settled


def explore(
    opening: Subsample, side: float, target: float | None = None, budget: float | None = None
) -> Finalists:
    """The most promising starts for one goal."""
    model, search = opening.whole, _Screening(opening, side, target, budget)
    # A handful of rows has few optima to find, and a fit that iterates affords fewer rounds.
    most = min(1 if model.slow else _MAX_ROUNDS // model.passes, len(model.base) // 2)
    while search.rounds < min(search.rounds_needed(), most):
        if search.rounds == 2 and search.subsample is opening and opening.rows is not None:
            search = _Screening(subsample(model, _THOROUGH_ROWS), side, target, budget)
        search.run_round()
    finalists, finer = search.finalists(), min(len(model.base) // 10, _FINEST_ROWS)
    large = (budget or search.found.value.min()) > _MILD_KL
    if large and len(finalists.slopes) > 1 and finer > _THOROUGH_ROWS:
        # A large shift leaves few of a subsample's rows, whose noise gives it optima of its own.
        sifted = _Screening(subsample(model, finer), side, target, budget, earlier=finalists)
        if np.isfinite(sifted.found.value).any():
            return sifted.finalists()
    return finalists


@dataclass
class _Screening:
    """Rough optima on one subsample, from the opening starts and then from rounds of fresh ones."""

    subsample: Subsample
    side: float
    target: float | None
    budget: float | None
    earlier: Finalists | None = None  # a coarser subsample's, in place of the opening starts
    rounds: int = 0

    def __post_init__(self) -> None:
        model = self.subsample.model
        self.rows, self.starts = Rows(model), RowStarts(model, self.side)
        kept = slice(None) if self.subsample.rows is None else self.subsample.rows
        first = self.earlier.on_all_rows()[:, kept] if self.earlier else self.starts.opening()
        self.found = self._descend(first)
        self.opened = len(self.found.value)
        self.same = SAME_OPTIMUM if self.subsample.rows is None else _NEAR_BEST

    def run_round(self) -> None:
        count = self.rows.affordable(_ROUND_VALUES, *_ROUND_STARTS)
        elite = self.found.log_ratio[leaders(self.found.value, self._sizes, _ELITE)]
        self.found = joined(self.found, self._descend(self.starts.further(count, elite)))
        self.rounds += 1

    def rounds_needed(self) -> int:
        """More for a larger shift and for fewer rows, and most while the best is a rare find."""
        values, first = self.found.value, int(np.argmin(self.found.value))
        if np.isinf(values[first]):
            return _MAX_ROUNDS
        behind = (values - values[first]) / (abs(self._sizes[first]) + 1e-300)
        finds = np.count_nonzero(behind <= self.same)
        kl, rows = self.budget or values[first], len(self.subsample.whole.base)
        if finds >= _UNANIMOUS * len(values) and kl < min(_MILD_KL, np.sqrt(rows) / _MILD_ROOT):
            return int(self.subsample.rows is not None and self.subsample.whole.has_remote_rows)
        if self.budget is not None:  # a curve's budgets also pass their optima to each other
            return 1
        # On many rows, if most opening starts ended at or near the best, one round confirms it.
        agreed = np.mean(behind[: self.opened] <= _NEAR_BEST) >= _MAJORITY
        if agreed and kl < _STRONG_KL and rows * np.exp(-kl) > _ROWS_LEFT:
            return 1
        return _MAX_ROUNDS if finds < _ENOUGH_FINDS else 1 + int(_ROUNDS_PER_KL * kl**2)

    def finalists(self) -> Finalists:
        margin = _NEAR_BEST if self.subsample.rows is None and self.budget is None else _CONTENDING
        chosen = leaders(self.found.value, self._sizes, margin, self.same / 4)
        if np.isinf(self.found.value[chosen[0]]):
            return Finalists(self.subsample, np.zeros(self.rows.base.shape), np.zeros(1))
        slopes = -self.side * self.found.multiplier[chosen]
        return Finalists(self.subsample, self.found.log_ratio[chosen], slopes)

    @property
    def _sizes(self) -> Floats:
        """What differences between values are measured against: the KL, or the distance moved."""
        origin = 0.0 if self.budget is None else self.side * self.subsample.model.at_base.estimate
        return self.found.value - origin

    def _descend(self, starts: Floats) -> Optima:
        moved = None if self.target is None else self.target + self.side * self.subsample.offset
        goal = same_goal(len(starts), self.side, moved, self.budget)
        return descend(self.rows, starts, np.zeros(len(starts), dtype=np.intp), goal, ROUGH)
