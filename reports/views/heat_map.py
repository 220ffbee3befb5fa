"""The heat map of estimands by direction. Only what passes the noise test gets a shade."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from reports import words
from reports.stored import Row, StoredRun
from reports.views.links import Links
from svengine.display import format_s
from svengine.results import OVERALL

MAX_ROWS = 120  # a longer map cannot be taken in at a glance
MAX_MAP_COLUMNS = 24  # nor can a wider one


class Cell(NamedTuple):
    style: str
    text: str


_NOISE = Cell("noise", "noise")
_UNTESTED = Cell("noise", "untested")
_NO_FLIP = Cell("noise", "no flip")


class HeatRow(NamedTuple):
    estimand: str
    label: str
    page: str
    cells: dict[str, Cell]


@dataclass
class HeatMap:
    """Estimands that share directions share a map."""

    rows: list[HeatRow] = field(default_factory=list)
    findings: Counter[str] = field(default_factory=Counter)  # by direction, those with none too

    @property
    def directions(self) -> list[str]:
        """Those with the most findings first, where a phone shows them without a swipe."""
        return [along for along, _ in self.findings.most_common(MAX_MAP_COLUMNS)]


def heat_maps(stored: StoredRun, links: Links) -> tuple[list[HeatMap], int]:
    """A row for each pool and each whole study's unit. Past the limit, findings come first.

    Also gives the number of rows that are left out.
    """
    wholes = [unit for unit in stored.units if unit.parent is None and not unit.withheld]
    pools = [pool for pool in stored.pools if stored.pool_directions[pool.key]]
    total = len(wholes) + len(pools)
    pools.sort(key=lambda p: not any(d.significant for d in stored.pool_directions[p.key]))
    pools = pools[: max(MAX_ROWS // 2, MAX_ROWS - len(wholes))]
    units = sorted(wholes, key=lambda unit: -(unit.finding_s or 0))[: MAX_ROWS - len(pools)]
    s_values = stored.by_key("s_values", (unit.key for unit in units))

    rows = [
        _unit_row(unit, s_values[unit.key], links)
        for unit in sorted(units, key=lambda unit: (unit.study, (unit.term or "").lower()))
    ] + [_pool_row(pool, stored.pool_directions[pool.key], links) for pool in pools]
    maps: list[HeatMap] = []
    for row in sorted(rows, key=lambda row: row.estimand):
        if row.cells:
            _place(row, maps)
    return maps, total - len(rows)


def _place(row: HeatRow, maps: list[HeatMap]) -> None:
    for heat_map in maps:
        shared = len(row.cells.keys() & heat_map.findings.keys())
        if heat_map.rows[-1].estimand == row.estimand or 2 * shared >= len(row.cells):
            break
    else:
        heat_map = HeatMap()
        maps.append(heat_map)
    heat_map.rows.append(row)
    heat_map.findings.update({a: int(cell.style != "noise") for a, cell in row.cells.items()})


def _unit_row(unit: Row, s_values: list[Row], links: Links) -> HeatRow:
    cells = {r.along: _unit_cell(r, unit) for r in s_values if r.along != OVERALL}
    return HeatRow(unit.estimand, f"{unit.study} · {unit.term}", links.unit(unit), cells)


def _unit_cell(result: Row, unit: Row) -> Cell:
    if result.movable and not result.testable:
        return _UNTESTED
    if not result.significant:
        return _NOISE if result.status == "solved" else _NO_FLIP
    fragile = unit.verdict == "fragile" and (result.s_adjusted or 0) >= (unit.cutoff or 0)
    return Cell("hot" if fragile else "warm", format_s(result.s_adjusted))


def _pool_row(pool: Row, directions: list[Row], links: Links) -> HeatRow:
    cells = {
        d.along: Cell("varies", "varies")
        if d.significant
        else (_UNTESTED if d.p_combined is None else _NOISE)
        for d in directions
    }
    label = f"{words.pool_label(pool.k, pool.parent)} · {pool.term}"
    return HeatRow(pool.estimand, label, links.pool(pool), cells)
