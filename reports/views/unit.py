"""The page of one estimand term on one study."""

import json
import math
from itertools import pairwise
from typing import Any, NamedTuple

from reports import words
from reports.charts import ForestRow, curve_charts, forest_row, forest_scale, timeline
from reports.scales import Scale
from reports.stored import Row, StoredRun, grouped
from reports.views.links import Link, Links
from reports.views.subgroups import subgroups
from svengine.data.binning import MIN_CELL_ROWS
from svengine.display import Notation, StatedShift, format_share
from svengine.results import OVERALL

MAX_CURVES = 11  # of directions


class UnitPage(NamedTuple):
    """All that a unit's page needs to know of the run, so that any process can draw it."""

    name: str
    unit: Row
    related: list[Link]
    parts: list[Row]
    all_parts: int  # of its study, audited or not
    study: Row | None
    set_aside: list[Row]
    share_dropped: float
    pool: str | None  # the key of the pool whose studies show how far a share really varies


def plan_unit_page(unit: Row, stored: StoredRun, links: Links) -> UnitPage:
    own = {(None, None), (unit.estimand, None), (unit.estimand, unit.term)}
    return UnitPage(
        name=links.unit(unit),
        unit=unit,
        related=links.around_unit(unit),
        parts=links.parts(unit),
        all_parts=len(links.parts_of[unit.study]),
        study=links.studies.get(unit.study),
        set_aside=[r for r in stored.rows_set_aside[unit.study] if (r.estimand, r.term) in own],
        share_dropped=links.share_dropped(unit),
        pool=next((pool.key for pool in links.pools(unit)), None),
    )


def unit_page(page: UnitPage, ranges: list[Row], *details: list[Row]) -> dict[str, Any]:
    """`details` are the unit's own s-values, cells, movers and curves."""
    unit, say = page.unit, words.notation(page.unit)
    s_values, cells, movers, all_curves = details
    [overall] = (result for result in s_values if result.along == OVERALL)
    directions = sorted((r for r in s_values if r.along != OVERALL), key=_urgency)
    curves = {curve.along: curve for curve in all_curves if _moves(curve)}
    traced = [(r, curves[r.along]) for r in directions if r.along in curves and r.movable]
    groups = subgroups(unit, directions, grouped(cells, lambda c: c.along))
    interval = unit.estimate, unit.estimate_low, unit.estimate_high
    if unit.error_note:
        interval = unit.estimate, None, None
    forest_rows = [
        forest_row(say, "All rows", *interval, size=words.whole(unit.n), style="diamond")
    ]
    for group in groups:
        forest_rows.append(ForestRow(group.result.along, text=group.test, style="heading"))
        forest_rows += [row for _, row in group.rows]
    return page._asdict() | {
        "real_range": _real_range(unit, ranges),
        "timeline": timeline(page.parts),
        "happened": _parts_violated(page.parts, page.all_parts),
        "overall": overall,
        "directions": directions,
        "s_scale": Scale(0, 1),
        "subgroups": groups,
        "subgroups_left_out": sum(each.movable for each in directions) - len(groups),
        "forest_rows": forest_rows,
        "scale": forest_scale(forest_rows, [*interval, unit.threshold], say),
        "curves": curve_charts(traced[:MAX_CURVES], unit),
        "curves_left_out": len(traced[MAX_CURVES:]),
        "any_shift": curve_charts([(overall, curves[OVERALL])] if OVERALL in curves else [], unit),
        "movers": _movers(movers, unit, overall),
        "noted": [result for result in (overall, *directions) if result.note],
    }


def _parts_violated(parts: list[Row], all_parts: int) -> str:
    count = sum(part.verdict == "violated" for part in parts)
    among = words.counted(max(len(parts), all_parts), "part")
    return f"It is already clearly on the wrong side in {count:,} of its {among}." if count else ""


def _moves(curve: Row) -> bool:
    return not math.isclose(min(curve.lower), max(curve.upper), rel_tol=1e-12)


def _urgency(result: Row) -> tuple[bool, bool, float]:
    """Findings first, by their adjusted s. Then the rest, by how high s might be."""
    value = result.s_adjusted if result.significant else result.ci_high
    return not result.movable, not result.significant, -(value or 0)


def _movers(movers: list[Row], unit: Row, overall: Row) -> list[tuple[Row, Notation]]:
    """None where the shift rests on so few rows that their means would be their values."""
    if (overall.ess or 0) < MIN_CELL_ROWS:
        return []
    fewest = (MIN_CELL_ROWS - 0.5) / unit.n
    return [
        (each, Notation("percent" if " = " in each.variable else each.shown_as))
        for each in movers
        if " = " not in each.variable or each.mean > fewest
    ]


def _real_range(unit: Row, ranges: list[Row]) -> str:
    """How far the share that the headline names varies between real studies, if that is stored.

    Studies share a grid of cuts. Where the headline's is not among them, read between two.
    """
    if unit.stated_shift is None:
        return ""
    shift = StatedShift(**json.loads(unit.stated_shift))
    rows = [row for row in ranges if row.along == shift.along]
    grid = {
        row.cut if row.level is None else row.level: (
            (row.above_min, row.above_max) if shift.above_cut else (row.share_min, row.share_max)
        )
        for row in rows
    }
    about, ends = "", grid.get(shift.cut if shift.level is None else shift.level)
    for left, right in pairwise(sorted(row.cut for row in rows if row.cut is not None)):
        if shift.cut is not None and left < shift.cut < right:
            part = (shift.cut - left) / (right - left)
            pairs = zip(grid[left], grid[right], strict=True)
            about, ends = "about ", tuple(a + part * (b - a) for a, b in pairs)
    if ends is None or shift.condition not in words.headline(unit):
        return ""
    return (
        f"Among your studies, the share with {shift.condition} runs from "
        f"{about}{format_share(ends[0])} to {format_share(ends[1])}."
    )
