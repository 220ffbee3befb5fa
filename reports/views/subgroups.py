"""A unit's subgroup forest plot: each cell's own fit, direction by direction."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from reports import words
from reports.charts import ForestRow, forest_row, with_interval
from reports.stored import Row
from svengine.data.binning import MIN_CELL_ROWS
from svengine.display import format_p, range_labels
from svengine.display.headline import clearly_differ

MAX_DIRECTIONS = 12  # keeps the forest plot to a few screens
MAX_LONG_DIRECTIONS = 4  # of those, with more than a few cells
MAX_LISTED_CELLS = 80  # of one direction; more than its quantile bins ever are
FEW_CELLS = 12  # more levels than this are listed by how much they matter
_DATE = re.compile(r"\d{4}-\d\d")


class Subgroups(NamedTuple):
    """The cells of one direction."""

    result: Row
    differ: bool
    test: str  # of interaction, in words
    rows: list[tuple[Row, ForestRow]]
    by_weight: bool  # whether they are listed by how much they matter
    too_small: int  # cells that are left out, since so few rows could be identified
    left_out: int


def subgroups(unit: Row, directions: list[Row], cells: dict[str, list[Row]]) -> list[Subgroups]:
    """Every direction with few cells, and those with many where they hold the news."""
    movable = [each for each in directions if each.movable and len(cells[each.along]) > 1]
    differing = {d.along for d in movable if clearly_differ(d.p_interaction, len(directions))}
    news = [d for d in movable if d.significant or d.along in {*differing, unit.worst_direction}]
    long = [each for each in news if len(cells[each.along]) > FEW_CELLS][:MAX_LONG_DIRECTIONS]
    shown = [
        d for d in dict.fromkeys(news + movable) if d in long or len(cells[d.along]) <= FEW_CELLS
    ]
    groups = (_of(unit, d, cells[d.along], d.along in differing) for d in shown[:MAX_DIRECTIONS])
    return [group for group in groups if group.rows]


def _of(unit: Row, result: Row, cells: list[Row], differ: bool) -> Subgroups:
    names = [cell.cell for cell in cells] if unit.headline else _names_of_old_cells(cells)
    named = [(c, name) for c, name in zip(cells, names, strict=True) if c.n >= MIN_CELL_ROWS]
    by_weight = len(named) > FEW_CELLS and not _in_order(cells)
    chosen = sorted(named, key=lambda pair: -_weight(pair[0], unit))[:MAX_LISTED_CELLS]
    if not by_weight:
        chosen.sort(key=lambda pair: pair[0].ordinal)
    test = "" if result.p_interaction is None else f"interaction p {format_p(result.p_interaction)}"
    rows = [(cell, _forest_row(cell, name, unit)) for cell, name in chosen]
    return Subgroups(
        result, differ, test, rows, by_weight, len(cells) - len(named), len(named) - len(rows)
    )


def _forest_row(cell: Row, name: str, unit: Row) -> ForestRow:
    say, size = words.notation(unit), words.whole(cell.n)
    reason = cell.effect_note or "It cannot be estimated in this subgroup."
    if cell.effect is None or "a single row" in reason:  # the latter would give that row away
        return ForestRow(name, text=reason, size=size)
    return forest_row(say, name, *with_interval(cell.effect, cell.effect_se), size=size)


def _weight(cell: Row, unit: Row) -> float:
    """How far the flip moves a cell's share, or else how far the cell pulls the estimate."""
    if cell.shifted_share is not None:
        return abs(cell.shifted_share - cell.share)
    return 0.0 if cell.effect is None else cell.share * abs(cell.effect - unit.estimate)


def _in_order(cells: list[Row]) -> bool:
    """Whether they are numbers or dates, as opposed to levels."""
    return 2 * sum(c.low is not None or bool(_DATE.search(c.cell)) for c in cells) > len(cells)


def _names_of_old_cells(cells: list[Row]) -> list[str]:
    """Runs without headlines named a cell by its extreme values, or by the levels pooled in it."""
    bounded = [cell for cell in cells if cell.low is not None]
    names = {}
    if bounded and all(a.high < b.low for a, b in pairwise(bounded)):
        low, high = np.array([(cell.low, cell.high) for cell in bounded]).T
        names = dict(zip(bounded, range_labels(low, high), strict=True))
    return [
        names.get(cell)
        or (f"group {at}" if " to " in cell.cell or ", " in cell.cell else cell.cell)
        for at, cell in enumerate(cells, 1)
    ]
