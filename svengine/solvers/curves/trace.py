"""Shift curves by multistart and continuation: the least and greatest estimate in each KL budget.

Each side of each curve is a track. A global search at a few budgets finds its branches, which are
then followed through the other budgets.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints, mean_square, padded
from svengine.models.base import Model
from svengine.solvers.curves.branches import (
    SAME_BUDGET,
    adopt_cell,
    adopt_mix,
    find_branches,
    mixes,
)
from svengine.solvers.curves.convex import SIDES, trace_linear, trace_quantile
from svengine.solvers.curves.tracks import (
    KNOTS,
    Guide,
    Solver,
    Track,
    as_start,
    extend,
    follow,
    knot_positions,
    refine,
)
from svengine.solvers.local.bracketing import improved
from svengine.solvers.local.descent import CURVE, KNOT, ROUGH, Optima, Precision, descend
from svengine.solvers.local.dual import dual_of
from svengine.solvers.local.newton import Newton
from svengine.solvers.problem import CellShares, Goal, Landscape, Rows
from svengine.solvers.search.overall import explore
from svengine.solvers.search.subsample import SUBSAMPLE_ABOVE, subsample
from svengine.solvers.solution import Solution, side_of
from svengine.solvers.weights import log_ratio_of, shrunk_to

_ADOPTIONS = 3  # the most branches that a grid adds to one track
_SEARCHED_ROWS = 2_500  # rows × budgets that get a global search; fewer rows change branch oftener


class Traced(NamedTuple):
    """A shift curve, and the least shift to the target that is known after tracing it."""

    bounds: Floats  # (2, J): the lower and the upper curve
    solution: Solution


def trace_rows(model: Model, budgets: Floats, solution: Solution, target: float) -> Traced:
    """The curves over all reweightings, at increasing positive budgets.

    `solution` is the least shift known to reach `target`, where the curve has to cross it.
    """
    if model.order_statistic:
        return Traced(trace_quantile(model.order_statistic, None, budgets), solution)
    estimate, influence = model.at_base
    if model.is_linear:
        return Traced(trace_linear(model.base, estimate + influence, budgets), solution)
    rows, opening = Rows(model), subsample(model)
    # On few rows, a batch of descents is as quick as one Newton solve after another.
    many = len(model.base) > SUBSAMPLE_ABOVE
    dual = dual_of(model) if many else None
    solver = Solver(Newton(dual).descend, 1) if dual else _descent(rows, KNOT if many else CURVE)
    pair = _tracks(rows, 0, budgets, solution, target)
    spread = np.sqrt(mean_square(model.base, influence))
    for track in pair:
        if dual and track.witness:
            track.witness = dual.point_of(track.witness[0]), solution.kl
        for kl in budgets[_searched(model, len(budgets))]:
            finalists = explore(opening, track.side, budget=kl)
            starts = finalists.in_dual(dual) if dual else as_start(finalists.on_all_rows())
            track.branches += [(start, kl) for start in starts]
        if many:  # one track at a time, since each solution may take as much memory as a column
            slope = -track.side * np.sqrt(2 * budgets[0]) / spread
            first = dual.point(model, model.base, slope) if dual else as_start(slope * influence)
            track.forks = model.has_remote_rows
            line = track.origin - spread * np.sqrt(2 * budgets)
            refine(solver, [track], [Guide(line, {0: first})])
            solution = _reconciled(track, rows, solution, target, dual.log_ratio if dual else None)
            track.points.clear()
            track.branches.clear()
    if many:
        return Traced(_bounds(pair), solution)
    follow(solver, pair)
    return _traced(pair, rows, solution, target)


def trace_cells(
    cells: CellShares,
    budgets: Sequence[Floats],
    solutions: Sequence[Solution],
    target: float,
    own_effects: Sequence[Floats],
) -> list[Traced]:
    """The same along each direction, given the estimate in each of its cells alone."""
    model, groups = cells.model, range(len(budgets))
    if ordered := model.order_statistic:
        bounds = [trace_quantile(ordered, cells.directions[g].codes, budgets[g]) for g in groups]
        return list(map(Traced, bounds, solutions))
    if model.is_linear:
        return list(map(Traced, map(trace_linear, cells.base, cells.effects, budgets), solutions))

    def new_tracks() -> list[Track]:
        return [t for g in groups for t in _tracks(cells, g, budgets[g], solutions[g], target)]

    tracks = new_tracks()
    for knot in (-1, 1) if min(map(len, budgets)) >= KNOTS else (-1,):
        find_branches(cells.screen, tracks, knot)
    solver = _descent(cells.screen, CURVE if cells.screen is cells else ROUGH)
    follow(solver, tracks)
    _check_on_grid(cells.screen, tracks, solver)
    if cells.screen is not cells:
        guides = [Guide(np.minimum(t.heights, t.origin), t.points, t.branches) for t in tracks]
        refine(_descent(cells.rough, KNOT), tracks := new_tracks(), guides)
    missed = [each for each in tracks if adopt_cell(each, cells, own_effects[each.group])]
    extend(_descent(cells.rough, KNOT), missed)
    return [_traced(tracks[2 * g : 2 * g + 2], cells, solutions[g], target) for g in groups]


def _descent(landscape: Landscape, precision: Precision = CURVE) -> Solver:
    def solve(starts: Floats, group: Ints, goal: Goal) -> Optima:
        if isinstance(landscape, CellShares) and goal.budget is not None:
            starts = shrunk_to(starts, landscape.base[group], goal.budget)
        return descend(landscape, starts, group, goal, precision)

    return Solver(solve, landscape.batch_size)


def _tracks(
    landscape: Landscape, group: int, budgets: Floats, solution: Solution, target: float
) -> list[Track]:
    """The s-value's own optimum is a branch too, so the curve meets the threshold at its KL."""
    model, base = landscape.model, landscape.base[group]
    estimate = model.at_base.estimate
    pair = [Track(group, side, side * estimate, budgets, abs(estimate - target)) for side in SIDES]
    if solution.weights is not None and solution.kl > 0:
        weights = np.pad(solution.weights, (0, len(base) - len(solution.weights)))
        start = as_start(log_ratio_of(weights, base))
        pair[side_of(model, target) < 0].witness = start, solution.kl
    return pair


def _searched(model: Model, budgets: int) -> list[int]:
    """The positions of the budgets that get a global search, the largest first.

    Among many rows, the best branch changes only where remote ones take turns.
    """
    knots, rows = knot_positions(budgets)[::-1], len(model.base)
    if rows > SUBSAMPLE_ABOVE and model.has_remote_rows:
        return knots[::2]
    return knots[: max(_SEARCHED_ROWS // rows, 1)]


def _check_on_grid(cells: CellShares, tracks: list[Track], solver: Solver) -> None:
    """Along a few cells the best branch can change anywhere, and a grid is cheap."""
    grids = {}
    for group, direction in enumerate(cells.directions):
        if len(shares := mixes(direction.shares)):
            shares = padded(list(shares), cells.base.shape[1])
            grids[group] = shares, cells.estimates(shares, np.full(len(shares), group))
    tracks = [each for each in tracks if each.group in grids]
    for _ in range(_ADOPTIONS):
        tracks = [each for each in tracks if adopt_mix(each, cells, *grids[each.group])]
        extend(solver, tracks)


def _traced(pair: list[Track], landscape: Landscape, solution: Solution, target: float) -> Traced:
    for track in pair:
        solution = _reconciled(track, landscape, solution, target)
    return Traced(_bounds(pair), solution)


def _reconciled(
    track: Track,
    landscape: Landscape,
    solution: Solution,
    target: float,
    log_ratio_at: Callable[[Floats], Floats] | None = None,
) -> Solution:
    """Make a track cross the target at the solution's KL, and nowhere before it.

    An exact point that is past the target sooner improves the solution. Any that is then left was
    interpolated, or lies beyond a pole, and is dropped.
    """
    goal = track.side * target
    if not goal < track.origin:
        return solution

    def early() -> Bools:
        return (track.heights < goal) & (track.budgets < solution.kl * (1 - SAME_BUDGET))

    if solved := [at for at in np.flatnonzero(early()).tolist() if at in track.points]:
        point = track.points[solved[0]]
        past = log_ratio_at(point) if log_ratio_at else point
        solution = improved(solution, landscape, track.group, past, target)
    track.heights[early()] = np.inf
    within = track.budgets >= solution.kl
    track.heights[within] = np.minimum(track.heights[within], goal)
    return solution


def _bounds(pair: list[Track]) -> Floats:
    """Weights within one budget are within every larger one, which makes each curve monotone."""
    return np.array([t.side * np.minimum.accumulate(np.minimum(t.heights, t.origin)) for t in pair])
