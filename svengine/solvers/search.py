"""The global search over rows: many starts run roughly, and the best few are finished."""

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.errors import SolverError
from svengine.models.base import LinearModel, Model
from svengine.models.functional import FunctionalModel
from svengine.solvers.descent import EXACT, ROUGH, Goal, Optima, Precision, descend
from svengine.solvers.landscape import Landscape, Rows
from svengine.solvers.linear import tilt_to_mean
from svengine.solvers.majorise import majorise_minimise
from svengine.solvers.sketch import Sketch, sketch
from svengine.solvers.starts import RowStarts

_SKETCH_ROWS = 1_000  # for the opening starts
_THOROUGH_ROWS = 3_000  # for the further ones
_ROUND_VALUES = 40_000  # starts × rows in one further round
_MAX_ROUNDS = 24
_ENOUGH_FINDS = 6  # of the best optimum, before the search trusts that it has seen the best
# A better optimum at a KL below this would keep two thirds of the rows, and be hard to miss.
_MILD_KL = 0.4
SAME_OPTIMUM = 2e-3  # rough values this close, relative to the best, are one optimum


def reach(model: Model, target: float) -> Floats | None:
    """The least-KL weights found under which the estimate is `target`, or None."""
    if isinstance(model, LinearModel):
        return tilt_to_mean(model.base, model.values, target)
    if is_at(model, target):
        return model.base
    if not model.at_base.influence.any():
        return None
    side = float(np.sign(model.at_base.estimate - target))
    rows = Rows(model)
    starts = explore(model, side, target=side * target)
    if isinstance(model, FunctionalModel):
        starts = np.vstack([majorise_minimise(model, target), starts])
    if len(starts) > 1:
        rough = run(rows, starts, side, ROUGH, target=side * target)
        starts = rough.log_ratio[leaders(rough.value, rough.value, margin=0.01)]
    ends = run(rows, starts, side, EXACT, target=side * target)
    return best_weights(ends, model.base)


def best_weights(ends: Optima, base: Floats) -> Floats | None:
    """The weights at the best of these exact optima, or None if all ran out of room."""
    best = int(np.argmin(ends.value))
    if np.isinf(ends.value[best]):
        return None
    weights = base * np.exp(ends.log_ratio[best])
    return weights / weights.sum()


def is_at(model: Model, target: float) -> bool:
    estimate, influence = model.at_base
    return bool(abs(estimate - target) <= 1e-13 * (model.base @ np.abs(influence) + abs(target)))


def check_witness(model: Model, weights: Floats, target: float) -> None:
    """A fresh fit under the weights must be identified, and give the target."""
    estimate, influence = model.at_base
    miss = abs(model.evaluate(weights[None]).estimate[0] - target)
    scale = abs(estimate - target) + model.base @ np.abs(influence)
    if not miss <= 1e-7 * scale + 1e-13 * abs(target):
        raise SolverError(f"The best weights found miss the threshold by {miss:.3g}.")


def run(
    landscape: Landscape,
    starts: Floats,
    side: float,
    precision: Precision,
    target: float | None = None,
    budget: float | None = None,
) -> Optima:
    """Descend from several starts to one goal."""
    goal = (None if each is None else np.full(len(starts), each) for each in (side, target, budget))
    group = np.zeros(len(starts), dtype=np.intp)
    return descend(landscape, starts, group, Goal(*goal), precision)  # type: ignore[arg-type]


def leaders(values: Floats, sizes: Floats, margin: float, most: int = 4) -> Ints:
    """The best member, then those at other optima within `margin` × its size of it."""
    order = np.argsort(values, kind="stable")
    if np.isinf(values[order[0]]):
        return order[:1]
    behind = (values[order] - values[order[0]]) / (abs(sizes[order[0]]) + 1e-300)
    close = behind <= margin
    distinct = np.diff(behind[close], prepend=-np.inf) > SAME_OPTIMUM / 4
    return order[close][distinct][:most]


def explore(
    model: Model, side: float, target: float | None = None, budget: float | None = None
) -> Floats:
    """The most promising starts for one goal, found on a sketch of the rows if they are many."""
    small = sketch(model, _SKETCH_ROWS)
    source = RowStarts(small.model, side)
    found = _screen(small, source.opening(), side, target, budget)
    if _rounds_needed(small, found, side, budget) > 0:
        if small.rows is not None:
            small = sketch(model, _THOROUGH_ROWS)
            source = RowStarts(small.model, side)
            found = _screen(small, source.opening(), side, target, budget)
        count = int(np.clip(_ROUND_VALUES // Rows(small.model).width, 20, 300))
        for done in range(1, _MAX_ROUNDS + 1):
            best = found.log_ratio[leaders(found.value, _sizes(small, found, side, budget), 0.5)]
            more = _screen(small, source.further(count, best), side, target, budget)
            found = Optima(*map(np.concatenate, zip(found, more, strict=True)))
            if done >= _rounds_needed(small, found, side, budget):
                break
    margin = 0.02 if small.rows is None else 0.3
    best = leaders(found.value, _sizes(small, found, side, budget), margin)
    if np.isinf(found.value[best[0]]):
        return np.zeros((1, len(model.base)))
    return small.lift(found.log_ratio[best], -side * found.multiplier[best])


def _screen(
    small: Sketch, starts: Floats, side: float, target: float | None, budget: float | None
) -> Optima:
    moved = None if target is None else target + side * small.offset
    return run(Rows(small.model), starts, side, ROUGH, moved, budget)


def _sizes(small: Sketch, found: Optima, side: float, budget: float | None) -> Floats:
    """What differences between values are measured against: the KL, or the distance moved."""
    return found.value if budget is None else found.value - side * small.model.at_base.estimate


def _rounds_needed(small: Sketch, found: Optima, side: float, budget: float | None) -> int:
    """Further rounds to run in all: more for a larger shift, most while the best is a rare find."""
    best = int(np.argmin(found.value))
    if np.isinf(found.value[best]):
        return _MAX_ROUNDS
    size = abs(_sizes(small, found, side, budget)[best])
    finds = np.count_nonzero(found.value <= found.value[best] + SAME_OPTIMUM * size)
    kl = found.value[best] if budget is None else budget
    if finds >= 0.75 * len(found.value) and kl < _MILD_KL:
        # The fewer the rows, the sooner a subset fits by chance, and the cheaper a round is.
        return int(budget is None and kl * 100 > np.sqrt(len(small.model.base)))
    if budget is not None:  # a curve has many budgets, which also pass their optima along
        return int(finds < 0.5 * len(found.value))
    return _MAX_ROUNDS if finds < _ENOUGH_FINDS else 1 + int(10 * kl**2)
