"""The least and the greatest estimate within each of several KL budgets.

Each side of each curve is a track. A global search at its largest budget finds the branches. A
few knots are solved from every branch, and the other budgets start from the knots' solutions.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from svengine.arrays import Floats
from svengine.models.base import LinearModel, Model
from svengine.models.quantile import QuantileModel
from svengine.solvers.descent import CURVE, ROUGH, Goal, descend
from svengine.solvers.directional import cell_starts, screening
from svengine.solvers.dual import dual_of
from svengine.solvers.interpolation import through
from svengine.solvers.landscape import ExpandedCells, Landscape, Rows
from svengine.solvers.linear_curves import SIDES, trace_linear, trace_quantile
from svengine.solvers.march import March
from svengine.solvers.newton import Newton
from svengine.solvers.search import explore
from svengine.solvers.sketch import FEW_ROWS, Finalists
from svengine.solvers.weights import SAME_OPTIMUM, kl_divergence, leaders, log_ratio_of

_KNOTS = 4


@dataclass
class _Track:
    group: int
    side: float
    budgets: Floats  # positive, increasing
    branches: list[tuple[Floats, float]]  # a log ratio, and the KL at which it is an optimum
    witness: tuple[Floats, float] | None = None  # the s-value's optimum, if it is on this side
    forks: bool = False  # whether starts have ended at different optima
    values: Floats = field(init=False)  # side × estimate
    marched: Floats | float = np.inf  # the same by Newton's method
    knots: dict[int, Floats] = field(default_factory=dict)  # best log ratio at some budgets

    def __post_init__(self) -> None:
        self.values = np.full(len(self.budgets), np.inf)

    def knot_starts(self) -> Iterator[tuple[int, Floats]]:
        for index in _knots(len(self.budgets)):
            # At the flip itself, the s-value's search has been more thorough than any here.
            if self.witness is None or not math.isclose(self.budgets[index], self.witness[1]):
                for log_ratio, kl in self.branches:
                    yield index, log_ratio * np.sqrt(self.budgets[index] / kl)
        yield from self._witness_start()

    def other_starts(self) -> Iterator[tuple[int, Floats]]:
        knots = dict(self.knots)  # as they stand now, since solving adds to them
        radii, known = np.sqrt(self.budgets), sorted(knots)
        solved = {float(radii[knot]): knots[knot] for knot in known}
        solved[0.0] = _as_start(np.zeros(1))
        smooth = not self.forks and len(known) == _KNOTS
        for index, radius in enumerate(radii.tolist()):
            if smooth and index not in known:
                yield index, through(solved, radius)
            elif not smooth:
                # The best branch may change between two knots, so try that of each.
                before, after = [k for k in known if k < index], [k for k in known if k > index]
                for knot in before[-1:] + after[:1]:
                    yield index, knots[knot] * (radius / radii[knot])

    def repairs(self, origin: float) -> Iterator[tuple[int, Floats]]:
        """Where a budget did worse than a smaller one, go on from a solution within it."""
        knots, best = dict(self.knots), np.minimum.accumulate(self.values)
        behind = self.values > best + SAME_OPTIMUM * np.abs(best - self.side * origin)
        for index in np.flatnonzero(behind | np.isinf(self.values)).tolist():
            if smaller := [knot for knot in knots if knot < index]:
                yield index, knots[min(smaller, key=self.values.__getitem__)]

    def restart(self) -> Iterator[tuple[int, Floats]]:
        """Forget the values, and start each budget again from its solution."""
        self.values[:] = np.inf
        yield from self.knots.items()
        yield from self._witness_start()

    def _witness_start(self) -> Iterator[tuple[int, Floats]]:
        if self.witness is not None:
            log_ratio, kl = self.witness
            nearest = int(np.argmin(np.abs(self.budgets - kl)))
            yield nearest, log_ratio * np.sqrt(self.budgets[nearest] / kl)


def trace_rows(model: Model, budgets: Floats, witness: Floats | None) -> Floats:
    """(2, J): the lower and upper curve over all reweightings, at increasing positive budgets."""
    if isinstance(model, QuantileModel):
        return trace_quantile(model, None, budgets)
    if isinstance(model, LinearModel):
        return trace_linear(model.base, model.values, budgets)
    rows, tracks = Rows(model), [_Track(0, side, budgets, []) for side in SIDES]
    # The fewer the rows, the more often the best branch changes, and the less a search costs.
    searched = budgets[_knots(len(budgets))[::-1]][: int(np.clip(2_500 // len(model.base), 1, 4))]
    found = {side: {kl: explore(model, side, budget=kl) for kl in searched} for side in SIDES}
    unsettled = _march(model, tracks, found, witness)
    if unsettled:
        _add_witness(rows, tracks, witness)
    # On many rows, one track's knots are as much as memory should hold.
    for batch in [unsettled] if rows.batch_size > 8 else [[track] for track in unsettled]:
        for track in batch:
            for kl, finalists in found[track.side].items():
                track.branches += [(each, kl) for each in _as_start(finalists.on_all_rows())]
        _follow(rows, batch)
    return _curves(model, [np.minimum(track.values, track.marched) for track in tracks])


def _march(
    model: Model,
    tracks: list[_Track],
    found: dict[float, dict[float, Finalists]],
    witness: Floats | None,
) -> list[_Track]:
    """Trace by Newton's method what it can. Returns the tracks that it has not settled."""
    # On few rows, a batch of descents is as quick as one solve after another.
    if len(model.base) <= FEW_ROWS or (dual := dual_of(model)) is None:
        return tracks
    branches = [
        (point, kl)
        for side in SIDES
        for kl, each in found[side].items()
        for point in dual.points(each)
    ]
    if witness is not None and (kl := kl_divergence(witness, model.base)) > 1e-12:
        branches.append((dual.point_of(witness), kl))
    unsettled = []
    for track in tracks:
        march = March(Newton(dual), track.side, np.sqrt(track.budgets))
        # A point's price has the sign of its side.
        own = [(point, kl) for point, kl in branches if not track.side * point[-1] < 0]
        if not (march.from_base() and all(march.from_branch(*branch) for branch in own)):
            unsettled.append(track)
        track.marched = march.values
    return unsettled


def trace_cells(
    cells: ExpandedCells, budgets: Sequence[Floats], witnesses: Sequence[Floats | None]
) -> list[Floats]:
    """The same along each direction; `witnesses` are cell shares."""
    model, groups = cells.model, range(len(budgets))
    if isinstance(model, QuantileModel):
        return [trace_quantile(model, cells.codes[g], budgets[g]) for g in groups]
    if isinstance(model, LinearModel):
        return [trace_linear(cells.base[g], cells.effects[g], budgets[g]) for g in groups]
    tracks = [_Track(group, side, budgets[group], []) for group in groups for side in SIDES]
    screen = screening(cells)
    _find_branches(screen, tracks, knot=-1)
    if len(budgets[0]) >= _KNOTS:
        _find_branches(screen, tracks, knot=1)
    pairs = [tracks[2 * group : 2 * group + 2] for group in groups]
    for pair, witness in zip(pairs, witnesses, strict=True):
        _add_witness(cells, pair, witness)
    _follow(screen, tracks, keep=screen is not cells)
    if screen is not cells:  # each point is then finished on the model itself, from close by
        _solve(cells, ((t, *job) for t in tracks for job in t.restart()), keep=False)
    return [_curves(model, [track.values for track in pair]) for pair in pairs]


def _find_branches(cells: ExpandedCells, tracks: list[_Track], knot: int) -> None:
    """Search from single cells at one knot of every track, and keep the distinct optima."""
    starts = [cell_starts(cells, track.group, track.side).opening(5) for track in tracks]
    owner = np.repeat(np.arange(len(tracks)), [len(each) for each in starts])
    budgets = [track.budgets[_knots(len(track.budgets))[knot]] for track in tracks]
    group, side = np.array([(track.group, track.side) for track in tracks])[owner].T
    goal = Goal(side, None, np.array(budgets)[owner])
    ends = descend(cells, np.vstack(starts), group.astype(np.intp), goal, ROUGH)
    moved = ends.value - side * cells.model.at_base.estimate
    for index, (track, budget) in enumerate(zip(tracks, budgets, strict=True)):
        own = owner == index
        best = leaders(ends.value[own], moved[own], margin=0.5, most=3)
        track.branches += [(each, budget) for each in ends.log_ratio[own][best]]


def _add_witness(landscape: Landscape, pair: list[_Track], witness: Floats | None) -> None:
    """The s-value's own optimum is a branch too, so the curve meets the threshold at its KL."""
    if witness is None:
        return
    group = np.array([pair[0].group])
    base = landscape.base[group[0]]
    kl = kl_divergence(witness, base[: len(witness)])
    witness = np.pad(witness, (0, len(base) - len(witness)))
    reached = landscape.evaluate(witness[None], group, None).estimate[0]
    if kl > 0:
        track = pair[int(reached > landscape.model.at_base.estimate)]
        track.witness = _as_start(log_ratio_of(witness, base)), kl


def _follow(landscape: Landscape, tracks: list[_Track], keep: bool = False) -> None:
    """Solve every budget. With `keep`, the tracks hold on to all the solutions."""
    _solve(landscape, ((t, *job) for t in tracks for job in t.knot_starts()), keep=True)
    for track in tracks:
        track.branches.clear()
    _solve(landscape, ((t, *job) for t in tracks for job in t.other_starts()), keep)
    origin = landscape.model.at_base.estimate
    _solve(landscape, ((t, *job) for t in tracks for job in t.repairs(origin)), keep)
    for track in [] if keep else tracks:
        track.knots.clear()


def _solve(landscape: Landscape, jobs: Iterator[tuple[_Track, int, Floats]], keep: bool) -> None:
    """Descend from each job's start, and record the best value for its track and budget."""
    while batch := list(islice(jobs, landscape.batch_size)):
        _solve_batch(landscape, batch, keep)


def _solve_batch(landscape: Landscape, batch: list[tuple[_Track, int, Floats]], keep: bool) -> None:
    group, side, budget = np.array([(t.group, t.side, t.budgets[i]) for t, i, _ in batch]).T
    starts = np.array([start for _, _, start in batch])
    ends = descend(landscape, starts, group.astype(np.intp), Goal(side, None, budget), CURVE)
    origin = landscape.model.at_base.estimate
    for (track, index, _), value, log_ratio in zip(batch, ends.value, ends.log_ratio, strict=True):
        best = track.values[index]
        if np.isfinite(best):
            track.forks |= abs(value - best) > SAME_OPTIMUM * abs(best - track.side * origin)
        if value < best:
            track.values[index] = value
            if keep:
                track.knots[index] = _as_start(log_ratio)


def _curves(model: Model, values: Sequence[Floats]) -> Floats:
    """Weights within one budget are within every larger one, which makes each curve monotone."""
    sides = np.array(SIDES)[:, None]
    return sides * np.minimum.accumulate(np.minimum(values, sides * model.at_base.estimate), axis=1)


def _as_start(log_ratio: Floats) -> Floats:
    """A start needs few digits, and on many rows the starts are much of the memory."""
    return log_ratio.astype(np.float32)


def _knots(count: int) -> list[int]:
    """Evenly spread positions among `count` budgets, the last one included."""
    return sorted({math.ceil(knot * count / _KNOTS) - 1 for knot in range(1, _KNOTS + 1)})
