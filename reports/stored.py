"""What the pages need from the warehouse. Each table is read once, not once for each page."""

from collections import defaultdict, namedtuple
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from svengine.errors import ArgumentError, did_you_mean
from svengine.results import OVERALL
from warehouse.errors import WarehouseError
from warehouse.sql import Connection

# A named tuple with the columns of its query. Templates read these much faster than dicts.
Row = Any
ByKey = defaultdict[str, list[Row]]

TREND_RUNS = 10

_WANTED = "key IN (FROM wanted_keys)"

# A unit's worst direction is a finding only if it passes the noise test.
_UNITS = f"""
    WITH units AS MATERIALIZED (
        SELECT *, row_number() OVER () AS position FROM all_runs.rankings WHERE run_id = $1
    ), findings AS (
        SELECT key,
            max(along) FILTER (significant AND along = worst_direction) AS finding,
            max(s_adjusted) FILTER (significant AND along = worst_direction) AS finding_s,
            list(along ORDER BY ordinal) FILTER (movable AND along <> '{OVERALL}') AS movable
        FROM store.s_values JOIN (SELECT DISTINCT key, worst_direction FROM units) USING (key)
        GROUP BY key
    )
    SELECT * FROM units LEFT JOIN findings USING (key) ORDER BY position
"""
_TRENDS = f"""
    SELECT study, estimand, term, list(estimate ORDER BY run_id)
    FROM store.run_units JOIN store.units USING (key)
    WHERE isfinite(estimate) AND run_id IN (
        SELECT run_id FROM store.runs WHERE audit = $1 AND run_id <= $2
        ORDER BY run_id DESC LIMIT {TREND_RUNS}
    )
    GROUP BY ALL
"""
_CURVES = f"""
    SELECT key, along, list(kl) AS kl, list(lower) AS lower, list(upper) AS upper
    FROM store.curves WHERE {_WANTED} AND isfinite(kl + lower + upper) GROUP BY ALL
"""
# The cells of a direction that is noise are not shown, unless it is the worst there is.
_CELLS = f"""
    WITH shown AS (
        SELECT key, along FROM store.s_values JOIN store.units USING (key)
        WHERE {_WANTED} AND (significant OR along = worst_direction)
    )
    SELECT * FROM store.cells SEMI JOIN shown USING (key, along) ORDER BY ordinal
"""


def read_runs(connection: Connection) -> list[Row]:
    """Every run of every audit, newest first."""
    sql = "SELECT * EXCLUDE (spec, versions) FROM runs ORDER BY run_id DESC"
    return _rows(connection, sql)


def choose_run(runs: list[Row], run_id: int | None) -> Row:
    if not runs:
        raise WarehouseError("The warehouse holds no finished run. Run an audit first.")
    for run in runs:
        if run_id in (None, run.run_id):
            return run
    known = [run.run_id for run in runs]
    raise ArgumentError(f"There is no run {run_id}. {did_you_mean('', known)}")


@dataclass(frozen=True)
class UnitDetails:
    """The tables behind a batch of unit pages."""

    s_values: ByKey
    cells: ByKey
    movers: ByKey
    curves: ByKey


class StoredRun:
    """One run's results, each part read when it is first needed."""

    def __init__(self, connection: Connection, run: Row) -> None:
        self._connection = connection
        self.run = run

    def view(self, name: str) -> list[Row]:
        """This run's rows of a public view."""
        sql = f"FROM all_runs.{name} WHERE run_id = $1"
        return _rows(self._connection, sql, [self.run.run_id])

    def by_key(self, table: str, keys: Iterable[str]) -> ByKey:
        """The rows that a stored table holds for each of these results."""
        return self._grouped(f"FROM store.{table} WHERE {_WANTED} ORDER BY ordinal", keys)

    @cached_property
    def units(self) -> list[Row]:
        """The `rankings` view, with each unit's finding, its adjusted s, and what can move it."""
        return _rows(self._connection, _UNITS, [self.run.run_id])

    @cached_property
    def pools(self) -> list[Row]:
        return self.view("meta_analyses")

    @cached_property
    def pool_directions(self) -> ByKey:
        return self.by_key("pool_directions", (pool.key for pool in self.pools))

    @cached_property
    def transfers(self) -> list[Row]:
        return self.view("transfers")

    def trends(self) -> dict[tuple[str, str, str], list[float]]:
        """By study, estimand and term: the estimates of the last few runs, oldest first."""
        rows = self._connection.execute(_TRENDS, [self.run.audit, self.run.run_id]).fetchall()
        return {(study, estimand, term): estimates for study, estimand, term, estimates in rows}

    def unit_details(self, keys: Sequence[str]) -> UnitDetails:
        return UnitDetails(
            s_values=self.by_key("s_values", keys),
            cells=self._grouped(_CELLS, keys),
            movers=self.by_key("movers", keys),
            curves=self._grouped(_CURVES, keys),
        )

    def ranking_table(self) -> pa.Table:
        sql = "SELECT * EXCLUDE key FROM all_runs.rankings WHERE run_id = $1"
        return self._connection.sql(sql, params=[self.run.run_id]).to_arrow_table()

    def _grouped(self, sql: str, keys: Iterable[str]) -> ByKey:
        wanted = pa.table({"key": pa.array(list(keys), pa.string())})
        grouped: ByKey = defaultdict(list)
        if wanted.num_rows:
            self._connection.register("wanted_keys", wanted)
            for row in _rows(self._connection, sql):
                grouped[row.key].append(row)
        return grouped


def _rows(connection: Connection, sql: str, params: Sequence[object] = ()) -> list[Row]:
    cursor = connection.execute(sql, params)
    row_type = _row_type(tuple(column[0] for column in cursor.description))
    return list(map(row_type._make, cursor.fetchall()))


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    def reduce(row: Row) -> tuple[Any, ...]:
        """For pickle, which cannot find this type by its name."""
        return _row, (columns, tuple(row))

    return type("Row", (namedtuple("Row", columns),), {"__slots__": (), "__reduce__": reduce})


def _row(columns: tuple[str, ...], values: tuple[Any, ...]) -> Row:
    return _row_type(columns)._make(values)
