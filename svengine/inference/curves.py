"""An analysis's shift curves as tables, with the confidence band around the directional ones.

Tracing a curve can find a flip that the search missed. The analysis then adopts it, so read the
s-values after the curves.
"""

import numpy as np
from scipy.interpolate import pchip_interpolate

from svengine.arrays import Floats
from svengine.data.directions import Cells
from svengine.inference.analysis import Analysis, landscapes
from svengine.inference.svalue import CURVE_COLUMNS, Columns
from svengine.problem import Problem
from svengine.solvers.curves.convex import trace_quantile
from svengine.solvers.curves.trace import trace_cells, trace_rows

_POINTS = 20  # of a default curve; enough to look smooth on a page
_FLIP_POINT = 15  # of those; a curve goes a little past its flip
_SHIFTS_WITHOUT_FLIP = (0.1, 2.0)  # the least and the greatest KL to which such a curve is drawn
_LEAST_BUDGET = 1e-15  # a KL below this is lost in rounding, and counts as 0
_KNOTS = 4  # budgets at which a band is solved; its width is smooth, and interpolated between them
_THIN_BAND_ROWS = 20_000  # with more, each knot is dear, and half as many draw the band as well
_NEARER = 0.999  # if a curve finds a flip at under this share of the KL, it is drawn again
_OUTWARDS = np.array([[-1.0], [1.0]])  # from the lower and the upper curve


def overall_curve(analysis: Analysis, budgets: Floats | None = None) -> Columns:
    """It has no band: among all the reweightings, some leave an error of any size."""
    problem, solution = analysis.problem, analysis.overall_solution
    wanted = _default_budgets(solution.kl, problem.sample.base) if budgets is None else budgets
    grid = _grid(wanted)
    curve = np.full((2, len(grid)), problem.estimate)
    if len(grid) > 1 and problem.influence.any():
        curve[:, 1:], found = trace_rows(problem.model, grid[1:], solution, analysis.threshold)
        analysis.overall_solution = found
        if budgets is None and found.kl < solution.kl * _NEARER:
            return overall_curve(analysis)
    return _table(wanted, curve)


def directional_curves(analysis: Analysis, budgets: Floats | None = None) -> list[Columns]:
    """Each direction's curve and band, at `budgets` or else at those that suit it."""
    problem, evidence = analysis.problem, analysis.evidence
    wanted = [
        _default_budgets(each.kl, each.cells.shares) if budgets is None else budgets
        for each in evidence
    ]
    grids = [_grid(each) for each in wanted]
    before, curves = [each.kl for each in evidence], _traced(analysis, grids)
    if budgets is None and any(e.kl < kl * _NEARER for e, kl in zip(evidence, before, strict=True)):
        return directional_curves(analysis)
    if analysis.smooth is problem:
        widths = _widths(analysis, grids, curves)
        bands = [curve + _OUTWARDS * width for curve, width in zip(curves, widths, strict=True)]
    else:
        bands = _quantile_bands(analysis, grids)
    for index, (kl, _) in analysis.band_reach.items():
        edge, outwards = bands[index][int(evidence[index].side < 0)], -evidence[index].side
        past = (grids[index] >= kl) & (outwards * edge < outwards * analysis.threshold)
        edge[past] = analysis.threshold
    # Shares within one budget are within every larger one.
    bands = [_OUTWARDS * np.maximum.accumulate(_OUTWARDS * band, axis=1) for band in bands]
    return [_table(*each) for each in zip(wanted, curves, bands, strict=True)]


def _traced(analysis: Analysis, grids: list[Floats]) -> list[Floats]:
    problem, evidence = analysis.problem, analysis.evidence
    curves = [np.full((2, len(grid)), problem.estimate) for grid in grids]
    moving = {
        i: each.cells for i, each in enumerate(evidence) if each.movable and len(grids[i]) > 1
    }
    for batch, cells in landscapes(problem.model, moving):
        solutions = [evidence[index].solution for index in batch]
        budgets = [grids[index][1:] for index in batch]
        own = [analysis.own_fits[index].effect for index in batch]
        traced = trace_cells(cells, budgets, solutions, analysis.threshold, own)
        for index, each in zip(batch, traced, strict=True):
            curves[index][:, 1:] = each.bounds
            if each.solution is not evidence[index].solution:
                analysis.adopt(index, each.solution)
    return curves


def _widths(analysis: Analysis, grids: list[Floats], curves: list[Floats]) -> list[Floats]:
    """How far each band lies outside its curve; NaN along a direction that cannot be tested."""
    evidence, widths = analysis.evidence, []
    for each, curve in zip(evidence, curves, strict=True):
        margins = [[each.bounds.at_base(side).margin] for side in (1.0, -1.0)]
        widths.append(np.full(curve.shape, np.nan if each.cells.untestable else margins))
    for batch, band in analysis.bands:
        knots = [_knots(len(grids[index]), analysis.sample.n) for index in batch]
        budgets = [
            grids[i][at] / evidence[i].budget_factor for i, at in zip(batch, knots, strict=True)
        ]
        edges = band.edges(budgets, [evidence[index].hints() for index in batch])
        for index, at, edge in zip(batch, knots, edges, strict=True):
            radii, curve, width = np.sqrt(grids[index]), curves[index], widths[index]
            solved = _OUTWARDS * (edge - curve[:, at])
            for row in (0, 1):
                known = {0.0: width[row, 0]} | dict(zip(radii[at], solved[row], strict=True))
                meets = np.sqrt(analysis.band_reach[index][0])
                if row == (evidence[index].side < 0) and 0 < meets < radii[-1]:
                    known[meets] = abs(np.interp(meets, radii, curve[row]) - analysis.target)
                at_radii, solved_widths = zip(*sorted(known.items()), strict=True)
                smooth = len(known) > 2 and np.isfinite(solved_widths).all()
                through = pchip_interpolate if smooth else lambda x, y, at: np.interp(at, x, y)
                width[row] = through(at_radii, solved_widths, radii).clip(0)
    return widths


def _quantile_bands(analysis: Analysis, grids: list[Floats]) -> list[Floats]:
    """Woodruff's method: the curves of the quantiles at the edges of a share's band."""
    problem, model = analysis.problem, analysis.problem.model
    ordered = model.order_statistic
    assert ordered is not None
    # The share above the estimate, or where ties leave few rows there, that at or above it.
    cuts = (problem.estimate, np.nextafter(problem.estimate, -np.inf))
    above = max((model.at_threshold(cut)[0] for cut in cuts), key=lambda each: each.scale)
    share = Analysis(Problem(problem.sample, above), above.at_base.estimate, analysis.directions)
    widths = _widths(share, grids, _traced(share, grids))

    def edges(cells: Cells, grid: Floats, width: Floats) -> Floats:
        moved = ordered._replace(q=ordered.q + _OUTWARDS * np.nan_to_num(width))
        return np.where(np.isnan(width), np.nan, trace_quantile(moved, cells.codes, grid))

    return list(map(edges, analysis.directions, grids, widths))


def _knots(budgets: int, rows: int) -> list[int]:
    """Evenly spread positions after the first, the last one included."""
    count = _KNOTS if rows <= _THIN_BAND_ROWS else _KNOTS // 2
    return sorted({-(-knot * (budgets - 1) // count) for knot in range(1, count + 1)} - {0})


def _default_budgets(kl: float, base: Floats) -> Floats:
    """Evenly spaced in √kl, on which curves are nearly straight, and with the flip among them."""
    steps = np.arange(_POINTS)
    if _LEAST_BUDGET * _POINTS**2 < kl < np.inf:
        return kl * (steps / _FLIP_POINT) ** 2
    return np.clip(-np.log(base.min()), *_SHIFTS_WITHOUT_FLIP) * (steps / steps[-1]) ** 2


def _grid(budgets: Floats) -> Floats:
    """0, and then the distinct positive budgets in order."""
    return np.append(0.0, np.unique(budgets[budgets > _LEAST_BUDGET]))


def _table(budgets: Floats, *edges: Floats) -> Columns:
    at = np.searchsorted(_grid(budgets), budgets, "right") - 1
    columns = [budgets.tolist(), *np.vstack(edges)[:, at].tolist()]
    return dict(zip(CURVE_COLUMNS, columns, strict=False))
