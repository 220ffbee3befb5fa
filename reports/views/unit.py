"""The page of one estimand term on one study."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from reports import words
from reports.charts import curve_charts
from reports.scales import Scale
from reports.stored import Row, UnitDetails
from reports.views.headline import headline
from svengine.results import OVERALL

MAX_CURVES = 11  # of directions
MAX_SHIFTS = 4
MAX_CELLS = 80

_S_SCALE = Scale(0, 1)


class Shift(NamedTuple):
    """The cells of one direction, before and after the smallest shift that flips."""

    result: Row
    cells: list[Row]
    cells_left_out: int
    scale: Scale


def unit_page(unit: Row, details: UnitDetails, ranges: list[Row]) -> dict[str, Any]:
    s_values = details.s_values[unit.key]
    [overall] = (result for result in s_values if result.along == OVERALL)
    directions = sorted((r for r in s_values if r.along != OVERALL), key=_urgency)
    cells = defaultdict(list)
    for cell in details.cells[unit.key]:
        cells[cell.along].append(cell)

    curves = {curve.along: curve for curve in details.curves[unit.key] if _moves(curve)}
    traced = [(r, curves[r.along]) for r in directions if r.along in curves and r.movable]
    any_shift = [(overall, curves[OVERALL])] if OVERALL in curves else []
    shifted = [result for result in directions if result.movable and len(cells[result.along]) > 1]
    return {
        "unit": unit,
        "noun": words.noun(unit.kind),
        "headline": headline(unit, cells[unit.finding], ranges),
        "overall": overall,
        "directions": directions,
        "s_scale": _S_SCALE,
        "curves": curve_charts(any_shift, unit.threshold)
        + curve_charts(traced[:MAX_CURVES], unit.threshold),
        "curves_left_out": len(traced[MAX_CURVES:]),
        "shifts": [_shift(result, cells[result.along]) for result in shifted[:MAX_SHIFTS]],
        "shifts_left_out": len(shifted[MAX_SHIFTS:]),
        "movers": details.movers[unit.key],
        "noted": [result for result in (overall, *directions) if result.note],
    }


def _moves(curve: Row) -> bool:
    return not math.isclose(min(curve.lower), max(curve.upper), rel_tol=1e-12)


def _urgency(result: Row) -> tuple[bool, bool, float]:
    """Findings first, by their adjusted s. Then the rest, by how high s might be."""
    value = result.s_adjusted if result.significant else result.ci_high
    return not result.movable, not result.significant, -(value or 0)


def _shift(result: Row, cells: list[Row]) -> Shift:
    by_change = sorted(cells, key=lambda cell: -abs((cell.shifted_share or 0) - cell.share))
    shown = sorted(by_change[:MAX_CELLS], key=lambda cell: cell.ordinal)
    widest = max(max(cell.share, cell.shifted_share or 0) for cell in shown)
    return Shift(result, shown, len(cells) - len(shown), Scale(0, widest))
