"""The global search over cell shares, for several directions in one batch."""

import numpy as np

from svengine.arrays import Floats
from svengine.models.base import LinearModel
from svengine.solvers.descent import EXACT, ROUGH, Goal, Optima, Precision, descend
from svengine.solvers.landscape import ExpandedCells, over_cells
from svengine.solvers.linear import lower_to_zero
from svengine.solvers.search import SAME_OPTIMUM, best_weights, is_at, leaders
from svengine.solvers.starts import CellStarts

_EXACT_SCREEN_ROWS = 1_000  # beyond these, a model that needs every row is screened approximately
_OPENING_VALUES = 20_000  # starts × values per start, for one direction
_FURTHER_VALUES = 30_000


def reach_along(cells: ExpandedCells, target: float) -> list[Floats | None]:
    """For each direction, the least-KL cell shares that give `target`, or None."""
    model, everything = cells.model, range(len(cells.base))
    side = 1.0 if model.at_base.estimate >= target else -1.0
    if is_at(model, target):
        return list(cells.base)
    if isinstance(model, LinearModel):
        tilt = lower_to_zero(cells.base, side * (cells.effects - target))
        return [w if np.isfinite(kl) else None for w, kl in zip(tilt.weights, tilt.kl, strict=True)]

    screen = screening(cells)
    sources = [cell_starts(screen, group, side) for group in everything]
    opening = [source.opening(max(_OPENING_VALUES // screen.width, 4)) for source in sources]
    found = run_each(screen, dict(enumerate(opening)), side, side * target, ROUGH)
    gap = side * (model.at_base.estimate - target)
    count = int(np.clip(_FURTHER_VALUES // screen.width, 10, 200))
    further = {
        g: sources[g].further(count) for g in everything if _unsure(found[g], gap, side * target)
    }
    for group, more in run_each(screen, further, side, side * target, ROUGH).items():
        found[group] = Optima(*map(np.concatenate, zip(found[group], more, strict=True)))

    finalists = {}
    for group, each in found.items():
        if np.isfinite(each.value).any():
            margin = 0.02 if screen is cells else 0.3
            finalists[group] = each.log_ratio[leaders(each.value, each.value, margin)]
        elif screen is not cells and np.nanmin(each.height) < side * target + gap / 2:
            finalists[group] = each.log_ratio[[np.nanargmin(each.height)]]
    ends = run_each(cells, finalists, side, side * target, EXACT)
    return [best_weights(ends[g], cells.base[g]) if g in ends else None for g in everything]


def screening(cells: ExpandedCells) -> ExpandedCells:
    """The landscape on which to try many starts."""
    model = cells.model
    cheap = model.approximation() if len(model.base) > _EXACT_SCREEN_ROWS else model
    return cells if cheap is model else over_cells(cheap, cells.codes)


def cell_starts(cells: ExpandedCells, group: int, side: float) -> CellStarts:
    return CellStarts(cells.base[group], -side * cells.effects[group])


def run_each(
    cells: ExpandedCells,
    starts: dict[int, Floats],
    side: float,
    target: float,
    precision: Precision,
) -> dict[int, Optima]:
    """Descend from every direction's starts at once."""
    if not starts:
        return {}
    sizes = [len(each) for each in starts.values()]
    group = np.repeat(list(starts), sizes)
    goal = Goal(np.full(len(group), side), np.full(len(group), target))
    ends = descend(cells, np.vstack(list(starts.values())), group, goal, precision)
    stops = np.cumsum(sizes)
    return {
        each: Optima(*(field[stop - size : stop] for field in ends))
        for each, size, stop in zip(starts, sizes, stops, strict=True)
    }


def _unsure(found: Optima, gap: float, target: float) -> bool:
    """Whether the starts disagree, or fall short by so little that others might not."""
    best = found.value.min()
    if np.isinf(best):
        return bool(np.nanmin(found.height) < target + gap / 2)
    return bool(np.mean(found.value <= best * (1 + SAME_OPTIMUM)) < 0.75)
