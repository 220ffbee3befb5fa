"""The confidence band around a directional shift curve, and the shift at which it meets a target.

The band's lower edge at a budget r is the least θ(q) − margin(q) over the cell shares q with
KL(q) ≤ r, and the upper edge mirrors it. The population's own worst q is among those searched, so
the edge is a 95% bound on the worst case, with no correction for the number of cells.

A margin takes a pass over the rows. So a cheap surrogate proposes the shares, and an exact refit
there gives the value. Where the two disagree, the surrogate is anchored at that refit and proposes
again, and a proposal is kept only if its own refit is worse.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from svengine.arrays import TINY, Floats, padded
from svengine.inference.band.bound import Bound, Bounds
from svengine.inference.band.probes import probe
from svengine.inference.band.surrogate import Surrogate
from svengine.solvers.local.descent import ROUGH, descend
from svengine.solvers.problem import Goal, Landscape
from svengine.solvers.weights import kl_divergence, log_ratio_of

_MOST_PROPOSALS = 4  # of one search; most need only one
_MOST_REFITS = 12  # along one ray, where the secant method mostly needs two
_AGREED = 0.1  # a surrogate off by this share of the margin has found nearly the same shares
_CLOSE = 0.02  # a step below this share of the radius, or gain below it of the margin, is the last
_LOADED_CELLS = 3  # searches start from the base shares, and from each of so many cells alone
_LOAD = 9.0  # the weight added to such a cell, which leaves the others a tenth
_PROBED_KL = 0.2  # a band that meets the target sooner rules out `stable` at any usual cut-off
_NEAR = 0.25  # margins from the target, within which a probe starts a search of its own
_TOUCHING = 0.06  # and within which it counts as there, since a peak beside it may reach
_DEEPEST = 10.0  # no log ratio lies further below the greatest, so that every term stays identified


class _Proposal(NamedTuple):
    log_ratio: Floats
    slopes: Floats  # of the landscape's estimate there
    value: float  # the KL that reaches a target, if any does; or the height within a budget
    height: float
    multiplier: float  # KL for each unit that the height falls


@dataclass
class _Search:
    """For the worst bound on one side: within `budget`, or at the least KL that gives `target`."""

    direction: int  # its position in the landscape
    bounds: Bounds
    anchor: Bound  # the best refit so far
    starts: list[Floats]  # log ratios to the base shares
    target: float | None = None  # a height
    budget: float | None = None
    value: float = np.inf  # the KL for a target, and the height for a budget

    @property
    def side(self) -> float:
        return self.anchor.side

    @property
    def base(self) -> Floats:
        return self.bounds.cells.shares

    def move_to(self, bound: Bound, value: float) -> None:
        self.anchor, self.value = bound, value
        self.starts = [log_ratio_of(bound.shares, self.base)]


class Band:
    """The bands along several directions, which share a cheap landscape."""

    def __init__(self, landscape: Landscape, bounds: Sequence[Bounds]) -> None:
        self.landscape, self.bounds = landscape, bounds

    def reach(
        self, target: float, side: float, hints: Sequence[Sequence[Floats]]
    ) -> list[tuple[float, Bound]]:
        """For each direction: the least KL at which the band meets `target`, and the bound there.

        `hints` are shares, such as an s-value's witness, at which it is known to be past it.
        """
        searches = [self._search(at, side, shares) for at, shares in enumerate(hints)]
        for search in searches:
            search.target = side * target
            search.value = 0.0 if search.anchor.height <= search.target else np.inf
        self._settle([each for each in searches if each.value > 0])
        # A surrogate anchored at the base shares may be blind to a part that bends away.
        blind = []
        for search, known in zip(searches, hints, strict=True):
            nearest = min(known, key=lambda each: kl_divergence(each, search.base), default=None)
            if nearest is not None and (kl := kl_divergence(nearest, search.base)) < search.value:
                search.value = kl
                _cross(search, log_ratio_of(nearest, search.base), kl)
                blind.append(search)
        self._settle(blind, first=False)
        self._probe([each for each in searches if each.value > _PROBED_KL], side * target)
        return [(each.value, each.anchor) for each in searches]

    def edges(self, budgets: Sequence[Floats], hints: Sequence[Sequence[Floats]]) -> list[Floats]:
        """For each direction, (2, J): the lower and upper edge at its positive `budgets`."""
        searches = [
            _Search(**vars(search) | {"budget": budget})
            for at, shares in enumerate(hints)
            for search in (self._search(at, side, shares) for side in (1.0, -1.0))
            for budget in budgets[at]
        ]
        self._settle(searches)
        values = np.array([each.side * each.value for each in searches])
        ends = np.cumsum([2 * len(each) for each in budgets])
        return [part.reshape(2, -1) for part in np.split(values, ends[:-1])]

    def _search(self, direction: int, side: float, hints: Sequence[Floats]) -> _Search:
        anchor = self.bounds[direction].at_base(side)
        base, promising = anchor.shares, anchor.cells_by_pull()[:_LOADED_CELLS]
        loaded = (np.arange(len(base)) == promising[:, None]) * np.log1p(_LOAD / base)
        starts = [np.zeros(len(base)), *loaded, *(log_ratio_of(each, base) for each in hints)]
        return _Search(direction, self.bounds[direction], anchor, starts)

    def _probe(self, searches: list[_Search], target: float) -> None:
        """Refit at smaller shifts, and search on from one that is past the target or near it."""
        if not searches:
            return
        directions = np.array([each.direction for each in searches])
        found, trials = [(each.anchor, each.value) for each in searches], []
        refits = probe(self.landscape, directions, [s.bounds for s in searches], found, target)
        for search, bounds in zip(searches, refits, strict=True):
            if trial := _from_probes(replace(search), bounds):
                trials.append((search, trial))
        self._settle([trial for _, trial in trials], first=False)
        for search, trial in trials:
            if trial.value < search.value:
                search.move_to(trial.anchor, trial.value)

    def _settle(self, searches: list[_Search], first: bool = True) -> None:
        for _ in range(_MOST_PROPOSALS):
            if searches:
                step = _open if first else _improve
                proposals = zip(searches, self._propose(searches), strict=True)
                searches = [search for search, each in proposals if step(search, each)]
                first = False

    def _propose(self, searches: list[_Search]) -> list[_Proposal]:
        """The best optimum of each search's surrogate, all in one batch."""
        group = np.repeat(np.arange(len(searches)), [len(each.starts) for each in searches])
        starts = [start for each in searches for start in each.starts]
        wanted = ([getattr(each, name) for each in searches] for name in Goal._fields)
        goal = Goal._make(None if each[0] is None else np.array(each)[group] for each in wanted)
        directions = np.array([each.direction for each in searches])
        surrogate = Surrogate(self.landscape, directions, [each.anchor for each in searches])
        ends = descend(surrogate, padded(starts, surrogate.base.shape[1]), group, goal, ROUGH)
        ranked = np.lexsort((ends.height, ends.value, group))
        best = ranked[np.searchsorted(group, np.arange(len(searches)))]
        shares = softmax(ends.log_ratio[best] + np.log(surrogate.base + TINY), axis=1)
        slopes = self.landscape.evaluate(shares, directions, None).influence
        return [
            _Proposal(ends.log_ratio[at, :size], own[:size], *(each[at] for each in ends[1:]))
            for size, at, own in zip((len(s.base) for s in searches), best, slopes, strict=True)
        ]


def _from_probes(search: _Search, bounds: list[Bound]) -> _Search | None:
    """Move to the least shift that is past the target, or else to a much smaller one near it."""
    assert search.target is not None
    kls = [kl_divergence(each.shares, search.base) for each in bounds]
    gaps = np.array([(each.height - search.target) / (each.margin + TINY) for each in bounds])
    if (gaps <= 0).any():
        bound = bounds[np.where(gaps <= 0, kls, np.inf).argmin()]
        _cross(search, log_ratio_of(bound.shares, search.base), bound=bound)
    elif (near := (gaps < _NEAR) & (2 * np.array(kls) < search.value)).any():
        at = int(np.where(near, gaps, np.inf).argmin())
        search.move_to(bounds[at], kls[at] if gaps[at] < _TOUCHING else search.value)
    else:
        return None
    return search


def _open(search: _Search, proposal: _Proposal) -> bool:
    """Refit at the first proposal, and say whether the surrogate was so far off as to ask again."""
    bound = _refit(search, proposal.log_ratio)
    off = bound.height - proposal.height
    if search.target is None:
        search.move_to(bound, np.fmin(proposal.value + off, np.inf))
        if np.isinf(search.value):
            search.value = bound.height
    elif np.isfinite(proposal.value) or bound.height <= search.target:
        _cross(search, proposal.log_ratio, bound=bound, multiplier=proposal.multiplier)
    else:  # out of reach, and in doubt only if the refit came much nearer than it was meant to
        search.move_to(bound, np.inf)
        return bool(-off > bound.height - search.target)
    # The value may agree by chance. A gradient at an angle a leaves up to a² of the way to gain.
    spread, error = (bound.shares @ s**2 for s in (bound.slopes, bound.slopes - proposal.slopes))
    gain = error * np.sqrt(2 * kl_divergence(bound.shares, search.base) / (spread + TINY))
    return bool(np.fmax(abs(off), gain) > _AGREED * bound.margin)


def _improve(search: _Search, proposal: _Proposal) -> bool:
    """Try a later proposal, and else half of the way to it. Says whether one was better."""
    anchor, reached = search.anchor, search.target is not None and np.isfinite(search.value)
    if reached:
        gain = (search.value - proposal.value) / (abs(proposal.multiplier) + 1e-300)
    else:
        gain = anchor.height - proposal.height
    least = _CLOSE * anchor.margin
    if search.target is not None and not reached:
        least = max(least, (anchor.height - search.target) / 4)
    if not gain > least:
        return False
    kl = search.value if reached else search.budget
    for log_ratio in (proposal.log_ratio, (proposal.log_ratio + search.starts[0]) / 2):
        bound = _refit(search, log_ratio, kl)
        if search.target is not None and bound.height < search.target:
            before = search.value
            _cross(search, log_ratio, bound=bound)
            return bool(search.value < before * (1 - _CLOSE / 10))
        if not reached and bound.height < anchor.height:
            search.move_to(bound, bound.height if search.target is None else np.inf)
            return True
    return False


def _cross(
    search: _Search,
    log_ratio: Floats,
    kl: float | None = None,
    bound: Bound | None = None,
    multiplier: float = np.nan,
) -> None:
    """Find where the ray of multiples of `log_ratio` meets the target, by the secant method.

    It starts from `bound`, or from a refit at `kl`. It works on the radius, √kl, in which the bound
    is nearly straight, and bisects where a step would leave the bracket.
    """
    assert search.target is not None
    bound = bound or _refit(search, log_ratio, kl)
    end = np.sqrt(-np.log(search.base[np.argmax(log_ratio)]))
    inside, outside = 0.0, np.inf
    last_radius, last_gap = 0.0, search.bounds.at_base(search.side).height - search.target
    for _ in range(_MOST_REFITS):
        radius = np.sqrt(kl_divergence(bound.shares, search.base))
        gap = bound.height - search.target
        stalled = gap > 0 and not radius > inside * (1 + _CLOSE / 2) and np.isinf(outside)
        inside, outside = (radius, outside) if gap > 0 else (inside, radius)
        step = gap * (radius - last_radius) / (last_gap - gap or np.nan)
        if multiplier > 0:  # the surrogate knows the slope better than a chord from the base does
            step, multiplier = gap * multiplier / (2 * radius), np.nan
        if abs(step) <= _CLOSE * radius and abs(gap) <= _AGREED * bound.margin:
            outside = min(radius + step, outside)
            break
        if stalled and not 0 < step <= _CLOSE * radius:
            break  # the ray has ended short of the target
        if outside - inside <= _CLOSE * inside:
            break
        last_radius, last_gap, radius = radius, gap, radius + step
        if not inside < radius < outside:
            radius = (inside + outside) / 2
        bound = _refit(search, log_ratio, min(radius, end) ** 2)
    if outside**2 <= search.value:
        search.move_to(bound, outside**2)


def _refit(search: _Search, log_ratio: Floats, kl: float | None = None) -> Bound:
    """The exact bound at these log ratios, or at the multiple of them that has this KL."""
    base, direction = search.base, log_ratio - log_ratio.max()

    def shares_at(multiple: float) -> Floats:
        shares = base * np.exp(np.maximum(multiple * direction, -_DEEPEST + np.log(base.min())))
        return shares / shares.sum()

    def excess(log_multiple: float, kl: float) -> float:
        return kl_divergence(shares_at(np.exp(log_multiple)), base) - kl

    multiple = 1.0
    if kl is not None:
        within = excess(-_DEEPEST, kl) < 0 < excess(_DEEPEST, kl)
        root = brentq(excess, -_DEEPEST, _DEEPEST, (kl,), xtol=1e-4) if within else _DEEPEST
        multiple = np.exp(root)
    shares = shares_at(multiple)
    for _ in range(_MOST_REFITS):
        bound = search.bounds.at(shares, search.side)
        if np.isfinite(bound.height):
            return bound
        shares = shares + (base - shares) * 10 * np.min(shares / base).clip(1e-6, 0.05)  # collapse
    return search.bounds.at_base(search.side)
