"""Numerical continuation: one side of one curve, each budget started from its neighbours.

At each KL budget it minimises the height, side × estimate. `follow` solves every budget.
`refine` is for dear refits: it bisects the range of budgets, and interpolates wherever the last
exact solution was already predicted.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from svengine.arrays import Floats, Ints
from svengine.solvers.local.descent import Optima
from svengine.solvers.problem import Goal
from svengine.solvers.weights import SAME_OPTIMUM

KNOTS = 4  # budgets that are solved from every branch; between them, one branch mostly holds
# A prediction this close, as a share of the distance moved, ends the bisection. With the new
# point added, the spline is about ten times closer still.
_PREDICTED = 1e-3
_ROUGHER = 20  # the most by which that is eased, far out or on a curve that hardly moves
_REPAIRS = 5  # rounds; each mends at least one more of the budgets below the first knot
_FAITHFUL = 0.1  # the share of the distance moved by which a guide may be off
_RANKED = 0.03  # the same, for it to be trusted with the choice of branch
_ALIKE = 0.9  # the cosine between two solutions that lie on one branch


class Solver(NamedTuple):
    """A local solver. Its points are log ratios, or anything else that is 0 at the base weights."""

    solve: Callable[[Floats, Ints, Goal], Optima]
    batch_size: int


@dataclass
class Track:
    """The lower or the upper side of one curve, while it is being solved."""

    group: int
    side: float
    origin: float  # the height at the base weights
    budgets: Floats  # positive, increasing
    gap: float  # from the estimate to the threshold, which sets the scale that a curve is read on
    branches: list[tuple[Floats, float]] = field(default_factory=list)  # optima, each with its KL
    witness: tuple[Floats, float] | None = None  # the s-value's optimum, if it is on this side
    forks: bool = False  # whether starts have ended at different optima
    points: dict[int, Floats] = field(default_factory=dict)  # the best solution at some budgets

    def __post_init__(self) -> None:
        self.heights, self.radii = np.full(len(self.budgets), np.inf), np.sqrt(self.budgets)

    def scaled(self, point: Floats, kl: float, index: int | None = None) -> "Job":
        """A start at one budget, by default the nearest, from an optimum at `kl`."""
        index = int(np.argmin(np.abs(self.budgets - kl))) if index is None else index
        return self, index, point * math.sqrt(self.budgets[index] / kl)

    def from_solved(self, solved: int, index: int) -> "Job":
        return self.scaled(self.points[solved], self.budgets[solved], index)

    def between(self, points: dict[int, Floats], index: int) -> Floats:
        """A start from the cubic through the nearest `points`, each divided by its √KL."""
        nearest = sorted(points, key=lambda at: abs(at - index))[:KNOTS]
        radius, radii = self.radii[index], self.radii[nearest].tolist()
        weights = (
            math.prod((radius - other) / (own - other) for other in radii if other != own) / own
            for own in radii
        )
        terms = (
            float(radius * each) * points[at] for each, at in zip(weights, nearest, strict=True)
        )
        return sum(terms, next(terms))

    def knot_starts(self) -> Iterator["Job"]:
        for index in knot_positions(len(self.budgets)):
            # At the flip itself, the s-value's search has been more thorough than any here.
            if self.witness is None or not math.isclose(self.budgets[index], self.witness[1]):
                yield from (self.scaled(*branch, index) for branch in self.branches)
        if self.witness is not None:
            yield self.scaled(*self.witness)

    def other_starts(self) -> Iterator["Job"]:
        known = sorted(self.points)
        if not self.forks and len(known) == KNOTS:
            others = set(range(len(self.radii))) - set(known)
            yield from ((self, index, self.between(self.points, index)) for index in others)
            return
        for index in range(len(self.radii)):
            # The best branch may change between two knots, so try that of each.
            before, after = [k for k in known if k < index], [k for k in known if k > index]
            yield from (self.from_solved(knot, index) for knot in before[-1:] + after[:1])

    def repairs(self) -> Iterator["Job"]:
        """Where a budget did worse than a smaller one, go on from a solution within it.

        The base weights are within every budget.
        """
        best = np.minimum.accumulate(np.minimum(self.heights, self.origin))
        behind = self.heights > best + SAME_OPTIMUM * np.abs(best - self.origin)
        for index in np.flatnonzero(behind | np.isinf(self.heights)).tolist():
            if smaller := [knot for knot in self.points if knot < index]:
                yield self, index, self.points[min(smaller, key=self.heights.__getitem__)]
            elif self.points:
                yield self, index, 0 * self.points[min(self.points)]


Job = tuple[Track, int, Floats]  # a track, one of its budgets, and a start


class Guide(NamedTuple):
    """A cheap approximation of a track that is exact to first order."""

    heights: Floats
    points: dict[int, Floats]  # its solutions; at the least, that of the smallest budget
    rivals: Sequence[tuple[Floats, float]] = ()  # its other optima, each with its KL


def follow(solver: Solver, tracks: list[Track]) -> None:
    """Solve every budget: the knots from each branch, and the others from the knots."""
    for starts in (Track.knot_starts, Track.other_starts):
        _solve(solver, [job for track in tracks for job in starts(track)])
    for _ in range(_REPAIRS):  # a budget that is mended may show that the next is behind too
        before = [np.minimum(track.heights, track.origin) for track in tracks]
        _solve(solver, [job for track in tracks for job in track.repairs()])
        tracks = [t for t, was in zip(tracks, before, strict=True) if (t.heights < was).any()]


def extend(solver: Solver, tracks: list[Track]) -> None:
    """Follow each track's newest branch both ways from its own KL, while it is the best."""
    for step in (-1, 1):
        places = (
            (t, int(np.searchsorted(t.budgets, t.branches[-1][1])) - (step < 0)) for t in tracks
        )
        jobs = [(track, index, track.branches[-1][0]) for track, index in places]
        while jobs := [job for job in jobs if 0 <= job[1] < len(job[0].budgets)]:
            before = [track.heights[index] for track, index, _ in jobs]
            _solve(solver, jobs)
            jobs = [
                (track, index + step, track.points[index])
                for (track, index, _), height in zip(jobs, before, strict=True)
                if track.heights[index] < height
            ]


def refine(solver: Solver, tracks: list[Track], guides: list[Guide]) -> None:
    """Solve the budgets at which a guide's error cannot be interpolated, and fill in the rest."""
    pairs = list(zip(tracks, guides, strict=True))
    _solve(solver, (job for pair in pairs for job in _opening(*pair)))
    _solve(solver, (job for pair in pairs for job in _rival_starts(*pair)))
    pairs = [(track, _if_faithful(track, guide)) for track, guide in pairs]
    spans = [[-1, *sorted({*track.points, len(track.radii) - 1})] for track in tracks]
    pending = [
        (*pair, *ends) for pair, at in zip(pairs, spans, strict=True) for ends in pairwise(at)
    ]
    while pending := [each for each in pending if each[3] - each[2] > 1]:
        expected = [_interpolated(track, guide) for track, guide, _, _ in pending]
        _solve(solver, (job for each in pending for job in _middle_starts(*each)))
        spans_left = []
        for (track, guide, low, high), heights in zip(pending, expected, strict=True):
            middle = (low + high) // 2
            error = abs(float(track.heights[middle]) - float(heights[middle]))  # NaN if both failed
            slight = max(track.gap / (track.origin - track.heights.min() + 1e-300), 1.0)
            # The standard error grows about as exp(KL), so the far end needs fewer digits.
            allowed = _PREDICTED * min(slight * np.exp(track.budgets[middle]), _ROUGHER)
            if not error <= allowed * (track.origin - heights[middle]):
                spans_left += [(track, guide, low, middle), (track, guide, middle, high)]
        pending = spans_left
    # A guide's best branch may not be the model's.
    _solve(solver, (job for track in tracks for job in track.repairs() if job[1] in track.points))
    for track, guide in pairs:
        # A spline overshoots where the curve levels off, so it is held to the next exact point.
        solved = np.flatnonzero(np.isfinite(track.heights))
        following = np.searchsorted(solved, np.arange(len(track.radii)))
        least = np.append(np.minimum.accumulate(track.heights[solved]), -np.inf)[following]
        between = np.maximum(_interpolated(track, guide), least)
        track.heights = np.where(np.isinf(track.heights), between, track.heights)


def _opening(track: Track, guide: Guide) -> Iterator[Job]:
    """Each branch at its own budget, and the guide's solution at the largest."""
    last = len(track.radii) - 1
    yield from (track.scaled(*each) for each in [*track.branches, track.witness] if each)
    if last in guide.points:
        yield track, last, guide.points[last]


def _rival_starts(track: Track, guide: Guide) -> Iterator[Job]:
    """A guide that is off at the last budget may also have ranked its branches wrongly."""
    last, height = len(track.radii) - 1, track.heights[-1]
    if last in guide.points and abs(height - guide.heights[-1]) > _RANKED * (track.origin - height):
        tried = np.exp(guide.points[last]) - 1
        for point, kl in guide.rivals:
            if kl == track.budgets[last] and _cosine(np.exp(point) - 1, tried) < _ALIKE:
                yield track, last, point


def _if_faithful(track: Track, guide: Guide) -> Guide:
    """A guide that is far off at the last budget would add bends, so only its tangent stays."""
    height, first = track.heights[-1], min(guide.points, default=0)
    if len(guide.points) < 2 or abs(height - guide.heights[-1]) <= _FAITHFUL * (
        track.origin - height
    ):
        return guide
    # Where the guide jumps to another branch, the model may too.
    path = [guide.points[at] for at in sorted(guide.points)]
    track.forks |= any(_cosine(*ends) < _ALIKE for ends in pairwise(path))
    slope = (guide.heights[first] - track.origin) / track.radii[first]
    return Guide(track.origin + slope * track.radii, {first: guide.points[first]})


def _middle_starts(track: Track, guide: Guide, low: int, high: int) -> Iterator[Job]:
    """One start on a smooth path. Where the track forks, one from each neighbour's branch."""
    middle = (low + high) // 2
    first = {at: guide.points[at] for at in sorted(guide.points)[:1] if low < 0}
    ends = first | {at: track.points[at] for at in (low, high) if at in track.points}
    starts = [track.scaled(point, track.budgets[at], middle)[2] for at, point in ends.items()]
    if middle in guide.points:
        own, rivals = guide.points[middle], starts[low < 0 :] if track.forks else []
        starts = [
            own,
            *(each for each in rivals if _cosine(np.expm1(each), np.expm1(own)) < _ALIKE),
        ]
    elif starts and not (track.forks and _cosine(starts[0], starts[-1]) < _ALIKE):
        starts = [track.between(ends if track.forks else first | track.points, middle)]
    return ((track, middle, start) for start in starts)


def _cosine(first: Floats, second: Floats) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-30))


def _interpolated(track: Track, guide: Guide) -> Floats:
    """The guide's heights, corrected by a spline through its errors for each unit of √KL."""
    known = np.flatnonzero(np.isfinite(track.heights))
    if not known.size:
        return np.full(len(track.radii), np.inf)
    errors = (track.heights - guide.heights)[known] / track.radii[known]
    spline = CubicSpline([0.0, *track.radii[known]], [0.0, *errors], extrapolate=False)
    return np.nan_to_num(guide.heights + track.radii * spline(track.radii), nan=np.inf)


def _solve(solver: Solver, jobs: Iterable[Job]) -> None:
    """Descend from each job's start, and keep the best solution for its track and budget."""
    jobs = iter(jobs)
    while batch := list(islice(jobs, solver.batch_size)):
        group, side, budget = np.array([(t.group, t.side, t.budgets[at]) for t, at, _ in batch]).T
        starts = np.array([start for _, _, start in batch])
        ends = solver.solve(starts, group.astype(np.intp), Goal(side, None, budget))
        for (track, index, _), height, point in zip(batch, ends.value, ends.log_ratio, strict=True):
            best = track.heights[index]
            if np.isfinite(best):
                track.forks |= abs(height - best) > SAME_OPTIMUM * abs(best - track.origin)
            if height < best:
                track.heights[index], track.points[index] = height, as_start(point)


def as_start(point: Floats) -> Floats:
    """A start needs few digits, and on many rows the starts are much of the memory."""
    return point.astype(np.float32)


def knot_positions(count: int) -> list[int]:
    """Evenly spread positions among `count` budgets, the last one included."""
    return sorted({math.ceil(knot * count / KNOTS) - 1 for knot in range(1, KNOTS + 1)})
