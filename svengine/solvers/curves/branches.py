"""Where a curve along cells finds its branches: by a search, and from mixes that beat its track."""

from itertools import permutations

import numpy as np
from scipy.special import rel_entr

from svengine.arrays import Floats
from svengine.solvers.curves.tracks import Track, knot_positions
from svengine.solvers.local.descent import ROUGH, descend
from svengine.solvers.problem import CellShares, Goal
from svengine.solvers.search.starts import CellStarts
from svengine.solvers.weights import leaders, log_ratio_of

SAME_BUDGET = 1e-9  # relative; the default budgets hold the flip's own KL, up to rounding
_BRANCH_STARTS = 5  # a search for branches starts from each of so many promising cells alone
_BRANCHES = 3  # the most that one search hands on
_RIVAL = 0.5  # a branch that moves the estimate less than this share as far is dropped
_MISSED, _ROUNDING = 0.01, 1e-6  # a gain that shows a missed branch: of its way, and of the scale
_TRACE = 1e-3  # of the weight, left on the other cells so that a descent can bring them back
_FEW_CELLS = 6  # more get no grid; their curves seldom hang on one or two of them
_GRID_POINTS, _GRID_STEPS = 400, 20  # the most in a grid, and on the way to one of its ends
_SECOND_SHARES = np.array([0.05, 0.2, 0.45])  # of the lesser of two cells, at such an end


def find_branches(cells: CellShares, tracks: list[Track], knot: int) -> None:
    """Search from single cells at one knot of every track, and keep the distinct optima."""
    starts = [
        CellStarts(cells, track.group, track.side).opening(_BRANCH_STARTS) for track in tracks
    ]
    owner = np.repeat(np.arange(len(tracks)), [len(each) for each in starts])
    budgets = [track.budgets[knot_positions(len(track.budgets))[knot]] for track in tracks]
    group, side = np.array([(track.group, track.side) for track in tracks])[owner].T
    goal = Goal(side, None, np.array(budgets)[owner])
    ends = descend(cells, np.vstack(starts), group.astype(np.intp), goal, ROUGH)
    for index, (track, budget) in enumerate(zip(tracks, budgets, strict=True)):
        heights = ends.value[owner == index]
        best = leaders(heights, heights - track.origin, _RIVAL, most=_BRANCHES)
        track.branches += [(each, budget) for each in ends.log_ratio[owner == index][best]]


def mixes(shares: Floats) -> Floats:
    """A grid of a few cells' shares: on the way to one cell, to two, and to all but one."""
    count, alone = len(shares), np.eye(len(shares))
    if count > _FEW_CELLS:
        return alone[:0]
    ends = [alone]
    if count > 2:
        ends += [shares * (1 - alone) / (1 - shares[:, None])]
        ends += [a + _SECOND_SHARES[:, None] * (b - a) for a, b in permutations(alone, 2)]
    moves = np.vstack(ends) - shares
    angles = np.linspace(0, np.pi / 2, min(_GRID_POINTS // len(moves), _GRID_STEPS) + 1)[1:]
    steps = np.sin(angles) ** 2 * (1 - _TRACE**2)  # close together where the KL bends
    return (shares + steps[:, None, None] * moves).reshape(-1, count)


def adopt_mix(track: Track, cells: CellShares, shares: Floats, estimates: Floats) -> bool:
    """If one of these mixes goes further than the track for its KL, make it a branch."""
    base = cells.base[track.group]
    kls = rel_entr(shares, base).sum(axis=1)
    if (best := _furthest(track, cells, kls, estimates)) is not None:
        track.branches += [(log_ratio_of(shares[best], base), kls[best])]
    return best is not None


def adopt_cell(track: Track, cells: CellShares, own_effects: Floats) -> bool:
    """The same for each cell alone."""
    base = cells.base[track.group]
    kls = -np.log(base[: len(own_effects)])
    if (best := _furthest(track, cells, kls, own_effects)) is not None:
        start = (np.arange(len(base)) == best) * -np.log(_TRACE * base[best])
        track.branches += [(start, kls[best])]
    return best is not None


def _furthest(track: Track, cells: CellShares, kls: Floats, estimates: Floats) -> int | None:
    """The point that gains most on the track, if any gains. The track is lowered to it."""
    heights, within = track.side * estimates, track.budgets >= kls[:, None] * (1 - SAME_BUDGET)
    reached = np.minimum.accumulate(np.minimum(track.heights, track.origin))
    gains = np.nan_to_num(reached[within.argmax(axis=1)] - heights) * within.any(axis=1)
    best = int(gains.argmax())
    way = max(track.origin - heights[best], 0)
    if not gains[best] > _MISSED * way + _ROUNDING * cells.model.scale:
        return None
    track.heights[within[best]] = np.minimum(track.heights[within[best]], heights[best])
    return best
