"""Projected gradient descent on the log weights, from many starts at once.

It minimises KL(w ‖ base) subject to θ(w) = target, or θ(w) subject to KL ≤ budget. A point is
u = log(w / base), and at a solution u is a multiple of the influence φ. So each step has two parts,
orthogonal under w. The normal step goes along −φ, as far as the constraint asks. The tangent step
removes the residual of u on φ, which costs KL and buys nothing; its size follows Barzilai and
Borwein (1988). With size 1 this is the plain iteration of refitting and tilting.

A member stops when
1. its residual is small and its constraint is met, or
2. no reweighting could close the gap, to first order, or
3. its trust region has shrunk to nothing, or its steps have run out.
"""

from typing import Any, NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints
from svengine.models.base import Model
from svengine.solvers.problem import Goal, Landscape, Rows, same_goal
from svengine.solvers.solution import Solution, side_of
from svengine.solvers.weights import FLOOR, leaders, weights_at

_MAX_RISE = 2.0  # of a log ratio in one step: the gradient is a poor guide to rows that gain much
_MAX_NORMAL = 1.0  # the longest normal step, in standard deviations
_SIZES = (1e-3, 30.0)  # of a tangent step; beyond these, the secant is only noise
_SHRINK, _GROW = 0.3, 2.5  # of the trust region, after a rejected and an accepted step
_LEAST_TRUST = 1e-7  # a step this short changes less than a refit's own error
# So near the target, in standard deviations and as a share of the way, the multiplier prices the
# rest. At an edge each step closes only a share of the gap, so both have to be small.
_NEAR_STEP, _NEAR_SHARE = 0.05, 0.02
# A member is stuck if the most that it could gain is under these shares of the gap and of the way
# that it has come, or is nothing beside the gap. Curvature seldom adds more.
_STUCK_GAP, _STUCK_MOVED, _NOTHING = 0.25, 0.1, 1e-6
_CLOSING = 0.8  # near the goal, a normal step only has to leave this share of the gap
_TIED = 0.01  # rough optima within this share of the best may be the best, so all are finished


class Precision(NamedTuple):
    """When a descent stops."""

    residual: float  # its squared length, twice the KL that it wastes, as a share of the KL
    miss: float  # distance from the goal, as a share of the way
    steps: int
    first_size: float = 1.0


ROUGH = Precision(3e-4, 3e-3, 40, first_size=0.7)  # a full first step would forget the start
CURVE = Precision(5e-5, 4e-3, 60)  # a curve's point, to about five digits
KNOT = Precision(2e-3, 1e-2, 40)  # the same to about four, where refits are dear
EXACT = Precision(1e-6, 1e-9, 400)  # a witness
_LANDING = Precision(np.inf, 1e-9, 40)  # normal steps only, for a witness that has not settled


class Optima(NamedTuple):
    """Where each start ended."""

    log_ratio: Floats  # (B, m)
    # For a target: the KL of reaching it, infinite if out of reach. For a budget: the height.
    value: Floats
    height: Floats  # side × estimate
    multiplier: Floats  # KL spent per unit that the estimate falls


class _Batch(NamedTuple):
    """The members that are still moving. Each field has one entry or row per member."""

    log_ratio: Floats
    influence: Floats
    residual: Floats  # the part of log_ratio that is not along the influence
    state: Floats
    kl: Floats
    height: Floats
    spread: Floats  # standard deviation of the influence
    along: Floats  # length of log_ratio along −influence
    square: Floats  # squared length of `residual`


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
    return joined(*parts)


def finish(landscape: Landscape, starts: Floats, group: Ints, goal: Goal) -> Optima:
    """Descend exactly to a target. Whatever has a finite value afterwards is meant to be on it."""
    assert goal.target is not None
    ends = descend(landscape, starts, group, goal, EXACT)
    gap = np.abs(goal.side * landscape.model.at_base.estimate - goal.target)
    allowed = 10 * EXACT.miss * gap + 1e-13 * (np.abs(ends.height) + landscape.model.scale)
    off = np.isfinite(ends.value) & (np.abs(ends.height - goal.target) > allowed)
    if off.any():
        landed = descend(landscape, ends.log_ratio[off], group[off], goal.select(off), _LANDING)
        for field, values in zip(ends, landed, strict=True):
            field[off] = values
    return ends


def reach_from(model: Model, starts: Floats, target: float) -> Solution:
    """The best optimum over the rows that `starts` lead to."""
    rows, group, side = Rows(model), np.zeros(len(starts), dtype=np.intp), side_of(model, target)
    goal = same_goal(len(starts), side, side * target)
    if len(starts) > 1:
        rough = descend(rows, starts, group, goal, ROUGH)
        best = leaders(rough.value, rough.value, _TIED)
        starts, group, goal = rough.log_ratio[best], group[best], goal.select(best)
    return best_of(finish(rows, starts, group, goal), rows, 0)


def best_of(ends: Optima, landscape: Landscape, group: int) -> Solution:
    """The best of one group's exact optima."""
    best, base = int(np.argmin(ends.value)), landscape.base[group]
    weights = None if np.isinf(ends.value[best]) else weights_at(ends.log_ratio[best], base)
    return Solution.of(weights, np.trim_zeros(base, "b"), int(landscape.refits[group]))


def joined(*parts: Optima) -> Optima:
    return parts[0] if len(parts) == 1 else Optima(*map(np.concatenate, zip(*parts, strict=True)))


def _descend(
    landscape: Landscape, starts: Floats, group: Ints, goal: Goal, precision: Precision
) -> Optima:
    count = len(starts)
    ends = Optima(np.empty(starts.shape), np.full(count, np.inf), np.empty(count), np.empty(count))
    move = np.maximum(starts - starts.max(axis=1, keepdims=True), 2 * FLOOR, dtype=float)
    now = _visit(landscape, move, group, goal.side, np.empty(0))[0]
    member, size, trust = np.arange(count), np.full(count, precision.first_size), np.ones(count)
    collapsed = np.zeros(count, dtype=bool)  # whether a step has, since the last full one

    for step in range(precision.steps + 1):
        normal, value, arrived = _review(now, goal, precision, landscape.model)
        done = arrived | np.isnan(now.height) | (trust < _LEAST_TRUST) | (step == precision.steps)
        if goal.budget is not None:  # any point within the budget counts, not only the last
            value = ends.value[member] = np.fmin(value, ends.value[member])
        else:  # short of the target and held back by collapse, which is no flip
            value[done & collapsed & ~arrived & (normal > 0)] = np.inf
        if done.any():
            reached = now.log_ratio, np.where(np.isnan(value), np.inf, value), now.height
            for field, values in zip(ends, (*reached, now.along / now.spread), strict=True):
                field[member[done]] = values[done]
            if done.all():
                break
            now, goal = _Batch(*(each[~done] for each in now)), goal.select(~done)
            own: tuple[Any, ...] = member, group, normal, size, trust, collapsed
            member, group, normal, size, trust, collapsed = (each[~done] for each in own)

        # With nothing left to save, normal steps alone close the gap at a quadratic rate.
        tangent = trust * size * (now.square > precision.residual * now.kl / 2)
        move = now.residual * -tangent[:, None]
        move -= now.influence * (trust * normal / now.spread * goal.side)[:, None]
        move += now.log_ratio
        if not move.max() <= _MAX_RISE:
            np.minimum(move, np.maximum(now.log_ratio, 0.0) + _MAX_RISE, out=move)
        np.maximum(move, FLOOR, out=move)
        trial, weights = _visit(landscape, move, group, goal.side, now.state)
        worse = ~_improves(now, trial, normal, tangent)
        collapsed = np.isnan(trial.height) | (collapsed & (worse | (trust < 1)))
        size = np.where(worse, size, _next_size(now, trial, weights, tangent, trust * normal, size))
        del weights  # on many rows, each such array counts
        trust = np.where(worse, trust * _SHRINK, np.minimum(trust * _GROW, 1.0))
        for tried, before in zip(trial, now, strict=True) if worse.any() else ():
            tried[worse] = before[worse]
        now = trial
    return ends


def _visit(
    landscape: Landscape, log_ratio: Floats, group: Ints, side: Floats, state: Floats
) -> tuple[_Batch, Floats]:
    """The members at these log ratios, and their weights. An empty `state` is none."""
    weights, base = np.exp(log_ratio), landscape.base_of(group)
    weights *= base
    total = weights.sum(axis=1, keepdims=True)
    weights *= 1 / total
    log_ratio -= np.log(total)
    if len(landscape.base) > 1:  # a shorter group's padding would drift, and swamp its real cells
        log_ratio *= base > 0
    estimate, influence, warm = landscape.evaluate(weights, group, state if state.size else None)
    np.add.at(landscape.refits, group, 1)
    scratch = weights * log_ratio
    kl, square = scratch.sum(axis=1), np.vecdot(scratch, log_ratio)
    overlap = np.vecdot(scratch, influence)
    spread = np.sqrt(np.vecdot(np.multiply(weights, influence, out=scratch), influence)) + 1e-300
    overlap /= spread
    residual = np.multiply(influence, (-overlap / spread)[:, None], out=scratch)
    residual += log_ratio
    residual -= kl[:, None]
    square = np.maximum(square - kl**2 - overlap**2, 0.0)
    state = np.empty((len(kl), 0)) if warm is None else warm
    height, along = side * estimate, -side * overlap
    return _Batch(log_ratio, influence, residual, state, kl, height, spread, along, square), weights


def _review(
    now: _Batch, goal: Goal, precision: Precision, model: Model
) -> tuple[Floats, Floats, Bools]:
    """Each member's next normal step, its value if it stopped here, and whether it should."""
    # The most that the estimate could still fall if it were linear in the weights.
    gain = np.where(goal.side > 0, -now.influence.min(axis=1), now.influence.max(axis=1))
    moved = np.abs(goal.side * model.at_base.estimate - now.height)
    scale = np.abs(now.kl) + 1e-14
    stationary = now.square <= precision.residual * scale
    if goal.target is not None:
        gap = now.height - goal.target
        normal = gap / now.spread
        rounding = 1e-15 * np.abs(goal.target) + 1e-14 * model.scale
        hit = np.abs(gap) <= precision.miss * moved + rounding
        near = (np.abs(normal) < _NEAR_STEP) & (np.abs(gap) < _NEAR_SHARE * moved)
        rest = normal * now.along + normal**2 / 2
        value = np.where(near, now.kl + rest, np.where(hit, now.kl, np.inf))
        stuck = gain < np.clip(_STUCK_MOVED * moved, _NOTHING * gap, _STUCK_GAP * gap)
        value[stuck & ~hit] = np.inf
        arrived = (stationary & hit) | stuck
    else:
        assert goal.budget is not None
        spare = goal.budget - now.kl
        normal = np.sqrt(np.maximum(now.along**2 + 2 * spare + now.square, 0.0)) - now.along
        # A shift against the gradient is stationary too, but there the height is greatest.
        arrived = stationary & (np.abs(spare) <= precision.miss * scale) & (now.along > 0)
        # Close to the optimum, the multiplier corrects the value up to second order.
        to_come = np.minimum((spare + now.square / 2) * now.spread / now.along, gain)
        value = np.where(arrived, now.height - to_come, np.where(spare >= 0, now.height, np.inf))
        arrived |= (spare >= 0) & (gain <= precision.residual * moved)
    return np.clip(normal, -_MAX_NORMAL, _MAX_NORMAL), value, arrived


def _improves(now: _Batch, trial: _Batch, normal: Floats, tangent: Floats) -> Bools:
    """Compare an augmented Lagrangian: the KL, plus a price on the part of the normal step left."""
    left = normal + (trial.height - now.height) / now.spread
    change = trial.kl - now.kl + now.along * (left - normal) + left**2 - normal**2
    # The last steps change the KL by less than a refit's own error, so only the gap can judge.
    closing = (np.abs(left) < _CLOSING * np.abs(normal)) & (np.abs(normal) < _NEAR_STEP)
    return (change <= 1e-12 * np.abs(now.kl) + 1e-15) | (closing & (tangent == 0))


def _next_size(
    now: _Batch, trial: _Batch, weights: Floats, tangent: Floats, normal: Floats, size: Floats
) -> Floats:
    """The step that would have undone the observed change in the residual. Overwrites `weights`."""
    difference = now.residual - trial.residual
    weighted = np.multiply(weights, difference, out=weights)
    fall, change = np.vecdot(weighted, now.residual), np.vecdot(weighted, difference)
    secant = np.where(fall > 0, tangent * fall / change, _GROW * tangent)
    # After a long normal step, the change says more about that than about the curvature.
    informative = normal**2 < tangent**2 * now.square
    return np.where(informative, np.clip(secant, *_SIZES), np.minimum(size, 1.0))
