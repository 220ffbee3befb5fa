"""The local solver: from many starts at once, the least KL that moves an estimate.

A point is u = log(w / base). At a solution u is a multiple of the influence φ, so each step has
two parts, orthogonal under w. One goes along −φ, as far as the goal asks. The other removes the
part of u that is not along φ, which costs KL and buys nothing; its length adapts to the curvature
by the Barzilai–Borwein rule. With length 1 this is the plain refit-and-tilt iteration.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from svengine.arrays import Bools, Floats, Ints
from svengine.solvers.landscape import Landscape

FLOOR = -40.0  # on u: low enough to reach a threshold on the edge, high enough to come back from
_MAX_RISE = 2.0  # per step, above base: a linear forecast is poor for rows that gain much weight
_MAX_STRIDE = 1.0  # along φ, in standard deviations


class Goal(NamedTuple):
    """Lower side × estimate: to `target` at the least KL, or else as far as `budget` allows."""

    side: Floats
    target: Floats | None = None
    budget: Floats | None = None

    def select(self, members: Ints | Bools | slice) -> "Goal":
        return Goal(*(None if each is None else each[members] for each in self))  # type: ignore[arg-type]


class Precision(NamedTuple):
    waste: float  # KL that a further step could still save, as a share of the KL
    miss: float  # distance from the goal, in the same terms
    steps: int


ROUGH = Precision(1e-4, 1e-3, 40)
CURVE = Precision(1e-5, 1e-3, 150)
EXACT = Precision(1e-8, 1e-10, 1500)


class Optima(NamedTuple):
    """Where each start ended."""

    log_ratio: Floats  # (B, m)
    # For a target: the KL of reaching it, infinite if out of reach. For a budget: side × estimate.
    value: Floats
    settled: Bools  # False if the steps ran out first
    multiplier: Floats  # KL spent per unit that the estimate falls


@dataclass
class _Batch:
    """The members that are still moving. Each field has one entry or row per member."""

    member: Ints
    log_ratio: Floats
    weights: Floats
    influence: Floats
    excess: Floats  # the part of log_ratio that is not along the influence
    state: Floats | None
    kl: Floats
    height: Floats  # side × estimate
    spread: Floats  # standard deviation of the influence
    along: Floats  # length of log_ratio along −influence
    waste: Floats  # squared length of `excess`

    def select(self, keep: Bools) -> Self:
        values = (getattr(self, each.name) for each in fields(self))
        return type(self)(*(None if value is None else value[keep] for value in values))

    def restore(self, members: Bools, earlier: Self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None:
                value[members] = getattr(earlier, each.name)[members]


def descend(
    landscape: Landscape, starts: Floats, group: Ints, goal: Goal, precision: Precision
) -> Optima:
    """Run each start to a local optimum. `starts` are log ratios, up to a constant."""
    size = landscape.batch_size
    with np.errstate(all="ignore"):  # members that collapse or overflow are rejected as NaN
        parts = [
            _descend(landscape, starts[part], group[part], goal.select(part), precision)
            for part in (slice(first, first + size) for first in range(0, len(starts), size))
        ]
    return parts[0] if len(parts) == 1 else Optima(*map(np.concatenate, zip(*parts, strict=True)))


def _descend(
    landscape: Landscape, starts: Floats, group: Ints, goal: Goal, precision: Precision
) -> Optima:
    count = len(starts)
    ends = Optima(
        np.empty(starts.shape), np.empty(count), np.empty(count, dtype=bool), np.empty(count)
    )
    opening = np.maximum(starts - starts.max(axis=1, keepdims=True), 2 * FLOOR)
    now = _visit(landscape, opening, np.arange(count), group, goal.side, None)
    pace, trust = np.full(count, 0.7), np.ones(count)

    for step in range(precision.steps + 1):
        stride, value, arrived = _review(now, goal, precision, landscape.base_of(group), step)
        settled = arrived | np.isnan(now.height) | (trust < 1e-7)
        done = settled | (step == precision.steps)
        if done.any():
            members = now.member[done]
            ends.log_ratio[members], ends.settled[members] = now.log_ratio[done], settled[done]
            ends.value[members] = np.where(np.isnan(value), np.inf, value)[done]
            ends.multiplier[members] = (now.along / now.spread)[done]
            if done.all():
                break
            going = ~done
            now, group, goal = now.select(going), group[going], goal.select(going)
            stride, pace, trust = stride[going], pace[going], trust[going]

        move = now.excess * (-trust * pace)[:, None]
        move -= now.influence * (trust * stride / now.spread * goal.side)[:, None]
        move += now.log_ratio
        ceiling = np.maximum(now.log_ratio, 0.0)
        ceiling += _MAX_RISE
        np.minimum(move, ceiling, out=move)
        trial = _visit(
            landscape, np.maximum(move, FLOOR, out=move), now.member, group, goal.side, now.state
        )
        worse = ~_improves(now, trial, stride)
        pace = np.where(worse, pace, _next_pace(now, trial, trust * pace, trust * stride, pace))
        trust = np.where(worse, trust * 0.3, np.minimum(trust * 2.5, 1.0))
        if worse.any():
            trial.restore(worse, now)
        now = trial
    return ends


def _visit(
    landscape: Landscape,
    log_ratio: Floats,
    member: Ints,
    group: Ints,
    side: Floats,
    state: Floats | None,
) -> _Batch:
    weights = np.exp(log_ratio)
    weights *= landscape.base_of(group)
    total = weights.sum(axis=1, keepdims=True)
    weights *= 1 / total
    log_ratio -= np.log(total)
    estimate, influence, state = landscape.evaluate(weights, group, state)
    kl = np.vecdot(weights, log_ratio)
    scratch = weights * influence
    spread = np.sqrt(np.vecdot(scratch, influence)) + 1e-300
    overlap = np.vecdot(scratch, log_ratio) / spread
    excess = influence * (-overlap / spread)[:, None]
    excess += log_ratio
    excess -= kl[:, None]
    waste = np.vecdot(np.multiply(weights, excess, out=scratch), excess)
    height, along = side * estimate, -side * overlap
    return _Batch(
        member, log_ratio, weights, influence, excess, state, kl, height, spread, along, waste
    )


def _review(
    now: _Batch, goal: Goal, precision: Precision, base: Floats, step: int
) -> tuple[Floats, Floats, Bools]:
    """Each member's next stride along −φ, its value if it stopped here, and whether it should."""
    # The most that the estimate could fall if it were linear in the weights.
    gain = np.maximum(-goal.side * now.influence.min(axis=1), -goal.side * now.influence.max(axis=1))
    scale = np.abs(now.kl) + 1e-14
    tidy = now.waste <= precision.waste * scale
    if goal.target is not None:
        gap = now.height - goal.target
        stride = gap / now.spread
        cost = stride * now.along + stride**2 / 2
        hit = np.abs(stride * now.along) + stride**2 <= precision.miss * scale
        on_edge = np.abs(gap) <= 1e-11 * np.abs(gain).clip(min=np.abs(now.influence[:, 0]))
        near = np.abs(stride) < 0.05
        value = np.where(on_edge, now.kl, np.where(near, now.kl + cost, np.inf))
        arrived = (tidy & hit) | (on_edge & (now.waste <= 1e-9)) | ((gain < gap / 4) & (step > 1))
    else:
        assert goal.budget is not None
        spare = goal.budget - now.kl
        room = now.along**2 + 2 * (spare + now.waste / 2)
        stride = np.sqrt(np.maximum(room, 0.0)) - now.along
        hit = np.abs(spare) <= precision.miss * scale
        # On the budget up to a small miss, the multiplier corrects the value to second order.
        corrected = now.height - spare * now.spread / now.along
        value = np.where(hit & tidy, corrected, np.where(spare >= 0, now.height, np.inf))
        flat = (spare >= 0) & (gain * now.along <= precision.waste * scale * 1e-3) & (gain == 0)
        arrived = (tidy & hit) | flat
    return np.clip(stride, -_MAX_STRIDE, _MAX_STRIDE), value, arrived


def _improves(now: _Batch, trial: _Batch, stride: Floats) -> Bools:
    """Compare the KL spent plus the KL that the rest of the stride is forecast to cost."""
    left = stride + (trial.height - now.height) / now.spread
    change = trial.kl - now.kl + now.along * (left - stride) + (left**2 - stride**2) / 2
    return change <= 1e-12 * np.abs(now.kl) + 1e-15


def _next_pace(now: _Batch, trial: _Batch, taken: Floats, stride: Floats, pace: Floats) -> Floats:
    """The step that would have undone the observed change in `excess`."""
    overlap = np.einsum("bm,bm,bm->b", trial.weights, trial.excess, now.excess)
    fall = now.waste - overlap
    change = now.waste - 2 * overlap + trial.waste
    secant = np.where(fall > 0, taken * fall / change, 2.5 * taken)
    # After a long stride, the change says more about the stride than about the curvature.
    informative = stride**2 < taken**2 * now.waste
    return np.where(informative, np.clip(secant, 0.01, 30.0), np.minimum(pace, 1.0))
