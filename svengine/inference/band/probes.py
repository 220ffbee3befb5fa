"""Exact refits at moderate shifts, where a band's search may have seen only the surrogate.

A margin can peak part of the way to a cell, or where a cell is nearly gone. The surrogate has no
such peaks, so it may propose a distant point, or none, although the band meets the target nearby.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import rel_entr

from svengine.arrays import Floats, Ints, padded, runs_of
from svengine.inference.band.bound import Bound, Bounds
from svengine.inference.band.surrogate import Surrogate
from svengine.solvers.problem import Landscape

_FURTHEST_KL = 0.9  # a cut-off of 0.4; no verdict is likely to rest on a larger shift
_RADII = np.array([0.32, 0.58, 0.79, 1.0])  # as shares of the largest that is probed
_SHORT_OF_KNOWN = 0.9  # that is at most this share of the KL at which the band meets the target
_STEPS = np.sin(np.linspace(0, 1.56, 12)) ** 2  # of the way to a ray's end; close where KL bends
_CELLS = 3  # so many gain all the weight in turn, and so many lose theirs
_DOUBT = 2.0  # margins, by which the surrogate may be too high
_PROBES_BY_CELLS = 30  # refits × cells; the more cells, the less any one sways the margin


def probe(
    landscape: Landscape,
    directions: Ints,
    bounds: Sequence[Bounds],
    found: Sequence[tuple[Bound, float]],
    target: float,
) -> list[list[Bound]]:
    """For each direction, the refits that are likeliest to be past `target`.

    `found` is the worst bound so far, with the KL at which the band is known to meet the target.
    Only smaller shifts are tried.
    """
    side = found[0][0].side
    bases = [each.at_base(side) for each in bounds]
    points = [
        _on_rays(base, worst.shares, kl) for base, (worst, kl) in zip(bases, found, strict=True)
    ]
    group = np.repeat(np.arange(len(points)), [len(each) for each in points])
    surrogate = Surrogate(landscape, directions, bases)
    shares = padded([row for each in points for row in each], surrogate.base.shape[1])
    heights = side * surrogate.estimates(shares, group)
    margins = surrogate.margins(shares, group)[0]

    refits = []
    for at, run in runs_of(group):
        clearances = (heights[run] - target) / margins[run]
        chosen = _chosen(clearances, len(bases[at].shares), bool(landscape.model.absorbed))
        refits.append([bounds[at].at(each, side) for each in points[at][chosen]])
    return refits


def _chosen(clearances: Floats, cells: int, absorbed: bool) -> Ints:
    """The points to refit: the lowest of each ray, and then the others from the lowest up.

    With absorbed effects, a term's information can lie in the changes between two cells. It then
    goes with either of them, and the surrogate's margin may be many times too small.
    """
    on_rays = clearances.reshape(-1, len(_RADII))
    order = np.lexsort((clearances, (on_rays > on_rays.min(axis=1, keepdims=True)).ravel()))
    most = _PROBES_BY_CELLS // cells
    if not (absorbed and most > 1):
        order = order[clearances[order] < _DOUBT]
    return order[: max(most, 1)]


def _on_rays(base: Bound, worst: Floats, kl: float) -> Floats:
    """Shares on the way from the base to the worst so far, to a cell alone, or to its loss."""
    shares, order = base.shares, base.cells_by_pull()
    cells = np.arange(len(shares))
    ends = (cells == order[:_CELLS, None]) * 1.0
    if len(shares) > 2:
        ends = np.vstack([ends, worst, shares * (cells != order[-_CELLS:, None])])
    moves = ends / ends.sum(axis=1, keepdims=True) - shares
    kls = rel_entr(shares + _STEPS[:, None, None] * moves, shares).sum(axis=2).clip(0)
    furthest = min(_SHORT_OF_KNOWN * kl, _FURTHEST_KL)
    steps = [np.interp(_RADII * min(furthest, own[-1]) ** 0.5, own**0.5, _STEPS) for own in kls.T]
    return (shares + np.array(steps)[..., None] * moves[:, None]).reshape(-1, len(shares))
