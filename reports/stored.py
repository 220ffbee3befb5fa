"""What the pages need from the warehouse, redacted. Each table is read once, not for each page."""

from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from reports.redaction import RESTS_ON_FEW, RareLevel, Redactor, withhold
from svengine.data.binning import MIN_CELL_ROWS
from svengine.display import Notation
from svengine.display.headline import FEWEST_SHOWN
from svengine.errors import ArgumentError, did_you_mean
from svengine.results import OVERALL
from warehouse.errors import WarehouseError
from warehouse.sql import Connection

# A named tuple with the columns of its query. Templates read these much faster than dicts.
Row = Any
ByKey = defaultdict[str, list[Row]]

TREND_RUNS = 10  # as many points as a sparkline has room for

_WANTED = "key IN (FROM wanted_keys)"

# Runs stored before estimands declared their notation have only a kind.
_RANKINGS = f"""
    SELECT * REPLACE (coalesce(shown_as, if(kind = 'quantile', 'rounded', NULL)) AS shown_as),
        {RESTS_ON_FEW} AS withheld
    FROM all_runs.rankings WHERE run_id = $1
"""
# A unit's worst direction is a finding only if it passes the noise test.
_UNITS = f"""
    WITH units AS MATERIALIZED (
        SELECT *, row_number() OVER () AS position FROM ({_RANKINGS})
    ), findings AS (
        SELECT key,
            max(along) FILTER (significant AND along = worst_direction) AS finding,
            max(s_adjusted) FILTER (significant AND along = worst_direction) AS finding_s,
            list(along ORDER BY ordinal) FILTER (movable AND along <> '{OVERALL}') AS movable
        FROM store.s_values JOIN (SELECT DISTINCT key, worst_direction FROM units) USING (key)
        GROUP BY key
    )
    FROM units LEFT JOIN findings USING (key)
    JOIN (SELECT key, stated_shift FROM store.units) USING (key) ORDER BY position
"""
_TRENDS = f"""
    SELECT study, estimand, term, list(estimate ORDER BY run_id) AS estimates
    FROM store.run_units JOIN store.units USING (key)
    WHERE isfinite(estimate) AND NOT {RESTS_ON_FEW} AND run_id IN (
        SELECT run_id FROM store.runs WHERE audit = $1 AND run_id <= $2
        ORDER BY run_id DESC LIMIT {TREND_RUNS}
    )
    GROUP BY ALL
"""
_EVER_WITHHELD = f"""
    SELECT DISTINCT study, estimand, term FROM store.run_units JOIN store.units USING (key)
    WHERE {RESTS_ON_FEW} AND run_id IN (SELECT run_id FROM store.runs WHERE audit = $1)
"""
_CURVES = f"""
    SELECT key, along, list(kl ORDER BY kl) AS kl,
        list(COLUMNS('lower|upper') ORDER BY kl)
    FROM store.curves WHERE {_WANTED} AND isfinite(kl + lower + upper) GROUP BY ALL
"""
_KNOWN = f"""
    SELECT spec FROM store.runs WHERE run_id = $1
    UNION SELECT unnest([study, term]) FROM store.run_units WHERE run_id = $1
    UNION SELECT unnest([study, term]) FROM store.run_problems WHERE run_id = $1
    UNION SELECT DISTINCT contrast FROM store.run_units JOIN store.units USING (key)
    WHERE run_id = $1
    UNION SELECT along FROM store.s_values JOIN store.run_units USING (key) WHERE run_id = $1
    UNION SELECT cell FROM store.cells JOIN store.run_units USING (key)
    WHERE run_id = $1 AND n >= {MIN_CELL_ROWS} AND NOT regexp_matches(cell, ' to |, ')
"""
# A level that has left the data since an earlier run can still be named among the changes.
# Runs without headlines have no list of rare levels, so there a level needs a cell to vouch for it.
_RARE_LEVELS = rf"""
    WITH units AS (FROM store.run_units JOIN store.units USING (key) WHERE run_id = $1),
    cells AS (FROM store.cells SEMI JOIN (FROM units WHERE headline IS NULL) USING (key)),
    named AS (
        SELECT DISTINCT unnest(regexp_extract_all(term, '\[T\.([^\]]*)\]', 1)) AS level, term
        FROM units WHERE headline IS NULL
    )
    SELECT level, estimand, column_name, rows
    FROM store.run_rare_levels JOIN store.runs USING (run_id)
    WHERE audit = $2 AND (run_id = $1 OR run_id < $1 AND NOT EXISTS (
        FROM units WHERE contains(term, level || ']') OR contains(contrast, level)
    ))
    UNION SELECT level, NULL, NULL, NULL FROM named JOIN (SELECT DISTINCT along FROM cells)
        ON contains(term, along || '[T.' || level || ']')
    WHERE level NOT IN (SELECT cell FROM cells WHERE n >= {MIN_CELL_ROWS})
"""
_WORDS = ("noun", "label", "outcome", "scale", "shown_as", "shown_scale", "expect")
_ESTIMATES = (
    "estimate",
    "estimate_low",
    "estimate_high",
    "forecast_estimate",
    "forecast_low",
    "forecast_high",
)


def read_runs(connection: Connection) -> list[Row]:
    """Every run of every audit, newest first."""
    return _rows(connection, "SELECT * EXCLUDE (spec, versions) FROM runs ORDER BY run_id DESC")


def choose_run(runs: list[Row], run_id: int | None) -> Row:
    if not runs:
        raise WarehouseError("The warehouse holds no finished run. Run an audit first.")
    for run in runs:
        if run_id in (None, run.run_id):
            return run
    known = [run.run_id for run in runs]
    raise ArgumentError(f"There is no run {run_id}. {did_you_mean('', known)}")


class StoredRun:
    """One run's results, each part read when it is first needed."""

    def __init__(self, connection: Connection, run: Row) -> None:
        self.connection, self.run = connection, run
        known = _rows(connection, _KNOWN, [run.run_id])
        rare = _rows(connection, _RARE_LEVELS, [run.run_id, run.audit])
        self.redactor = Redactor(filter(None, (k for (k,) in known)), map(RareLevel._make, rare))

    def view(self, name: str) -> list[Row]:
        """This run's rows of a public view."""
        rows = self._read(f"FROM all_runs.{name} WHERE run_id = $1", self.run.run_id)
        if name not in ("failures", "skipped", "changes"):
            return rows
        return [row._replace(reason=self.redactor.failure(row.reason or "")) for row in rows]

    def changes(self) -> list[Row]:
        """Without the estimates of a unit that is withheld, or ever was."""
        changes = self.view("changes")
        few = set(map(tuple, self._read(_EVER_WITHHELD, self.run.audit))) if changes else set()
        return [
            each._replace(estimate=None, estimate_before=None)
            if (each.study, each.estimand, each.term) in few or self.redactor.compares_few(each)
            else each
            for each in changes
        ]

    def by_key(self, table: str, keys: Iterable[str]) -> ByKey:
        """The rows that a stored table holds for each of these results. A curve is one row."""
        wanted = pa.table({"key": pa.array(list(keys), pa.string())})
        self.connection.register("wanted_keys", wanted)
        sql = f"FROM store.{table} WHERE {_WANTED} ORDER BY ordinal"
        rows = self._read(_CURVES if table == "curves" else sql) if wanted.num_rows else []
        return grouped(rows, lambda row: row.key)

    @cached_property
    def units(self) -> list[Row]:
        """The `rankings` view, with each unit's finding, its adjusted s, and what can move it."""
        units = self._read(_UNITS, self.run.run_id)
        return [withhold(u) if u.withheld or self.redactor.compares_few(u) else u for u in units]

    @cached_property
    def studies(self) -> list[Row]:
        return self.view("studies")

    @cached_property
    def problems(self) -> dict[str, list[Row]]:
        return {name: self.view(name) for name in ("failures", "skipped")}

    @cached_property
    def rows_set_aside(self) -> ByKey:
        """By study: the rows passed over in reading it, and those that each of its fits dropped."""
        return grouped(self.view("dropped_rows"), lambda row: row.study)

    @cached_property
    def pools(self) -> list[Row]:
        pools = self._named_like_units(self.view("meta_analyses"))
        return [each for each in pools if not self.redactor.compares_few(each)]

    @cached_property
    def pool_directions(self) -> ByKey:
        return self.by_key("pool_directions", (pool.key for pool in self.pools))

    @cached_property
    def transfers(self) -> list[Row]:
        return [
            each
            for each in self._named_like_units(self.view("transfers"))
            if min(each.n, each.n_target or FEWEST_SHOWN) >= FEWEST_SHOWN
            and not self.redactor.compares_few(each)
        ]

    def count_withheld(self) -> int:
        """Of the pools and transfers, which are left out whole."""
        stored = len(self.view("meta_analyses")) + len(self.view("transfers"))
        return stored - len(self.pools) - len(self.transfers)

    def trends(self) -> dict[tuple[str, str, str], list[float]]:
        """By study, estimand and term: the estimates of the last few runs, oldest first."""
        rows = self._read(_TRENDS, self.run.audit, self.run.run_id)
        return {(study, estimand, term): estimates for study, estimand, term, estimates in rows}

    def ranking_table(self) -> pa.Table:
        """In full precision, but for an estimate that is one row's own value."""
        sql = f"SELECT * EXCLUDE (key, withheld) FROM ({_RANKINGS}) LIMIT 0"
        schema = self.connection.sql(sql, params=[0]).to_arrow_table().schema
        rows = [unit._asdict() for unit in self.units]
        for row in (row for row in rows if row["shown_as"] == "rounded" and not row["withheld"]):
            margin = (row["estimate_high"] - row["estimate_low"]) / 2
            row |= {name: Notation("rounded").rounded(row[name], margin) for name in _ESTIMATES}
        return pa.Table.from_pylist(rows, schema)

    def _named_like_units(self, results: list[Row]) -> list[Row]:
        """Pools or transfers, with their units' words for the estimate where they have none."""
        units = {(unit.estimand, unit.term): unit for unit in reversed(self.units)}
        return [
            each._replace(**{name: getattr(each, name) or getattr(unit, name) for name in _WORDS})
            if (unit := units.get((each.estimand, each.term)))
            else each
            for each in results
        ]

    def _read(self, sql: str, *params: object) -> list[Row]:
        return _rows(self.connection, sql, params, self.redactor)


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> defaultdict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _rows(
    connection: Connection,
    sql: str,
    params: Sequence[object] = (),
    redactor: Redactor | None = None,
) -> list[Row]:
    cursor = connection.execute(sql, params)
    names = tuple(column[0] for column in cursor.description)
    columns: list[Sequence[Any]] = list(zip(*cursor.fetchall(), strict=True))
    if redactor and columns:
        by_name = dict(zip(names, columns, strict=True))
        scopes = [redactor] * len(columns[0])
        if {"estimand", "term"} <= by_name.keys():
            scopes = list(map(redactor.within, by_name["estimand"], by_name["term"]))
        text = cache(Redactor.text)
        for at, name in enumerate(names):
            if redactor.concerns(name):
                pairs = zip(scopes, columns[at], strict=True)
                columns[at] = [_redacted(v, partial(text, scope, name)) for scope, v in pairs]
    return list(map(_row_type(names)._make, zip(*columns, strict=True)))


def _redacted(value: Any, step: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_redacted(each, step) for each in value]
    return step(value) if isinstance(value, str) else value


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    def reduce(row: Row) -> tuple[Any, ...]:
        """For pickle, which cannot find this type by its name."""
        return _row, (columns, tuple(row))

    return type("Row", (namedtuple("Row", columns),), {"__slots__": (), "__reduce__": reduce})


def _row(columns: tuple[str, ...], values: tuple[Any, ...]) -> Row:
    return _row_type(columns)._make(values)
