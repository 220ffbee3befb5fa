"""A table, view or query of a DuckDB file or a PostgreSQL server."""

import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import duckdb
import pyarrow as pa

from svengine.errors import did_you_mean
from warehouse.errors import SourceError
from warehouse.sources.levels import LevelOrder
from warehouse.sources.locations.credentials import from_extra
from warehouse.sources.locations.failures import unreadable
from warehouse.sources.locations.files import Files
from warehouse.sources.readers.loaded import gathered, scan_table
from warehouse.sources.readers.scan import Remarks, Scan, Wanted
from warehouse.sources.source import Source
from warehouse.sql import Connection, attach, identifier, literal

_DUCKDB_TABLES = """
    SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY ALL
"""
_POSTGRES_TABLES = """
    SELECT nspname::text, relname::text, pg_table_is_visible(c.oid)
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'v', 'm', 'p', 'f') AND nspname !~ '^(pg_|information_schema$)'
    ORDER BY 1, 2
"""
_POSTGRES_TYPE = """
    SELECT t.typcategory::text, coalesce(base.typname, t.typname)::text,
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
    FROM unnest({}) WITH ORDINALITY AS used (type, place) JOIN pg_type AS t ON t.oid = used.type
    LEFT JOIN pg_type AS base ON base.oid = t.typbasetype ORDER BY place
"""
# The same rows then come in the same order, as a worker that reads them again needs.
_POSTGRES_SETTINGS = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
    "SET LOCAL synchronize_seqscans = off",
    "SET LOCAL max_parallel_workers_per_gather = 0",
)
_CONNECT_SECONDS = 10  # a server that takes longer is down, and the read is retried


def scan_duckdb(connection: Connection, files: Files, source: Source) -> Scan:
    # Views in the file may refer to it by its usual name, which is its stem.
    stem = files.paths[0].stem
    reserved = stem.lower() in ("main", "memory", "system", "temp")
    attach(connection, files.paths[0], f"{stem}_db" if reserved else stem)
    if query := _query_of(source):
        statements = connection.extract_statements(query)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise SourceError(f"{source.path}: `query` must be one SELECT statement.")
        rows, is_computed = f"query({literal(query)})", True
    else:
        tables = connection.execute(_DUCKDB_TABLES).fetchall()
        schema, name, is_computed = _choose_table(source, {row: row[0] == "main" for row in tables})
        rows = f"{identifier(schema)}.{identifier(name)}"
    if not is_computed:
        return Scan(rows, is_table=True)
    # Joins and groups come in no fixed order, and parallel sums vary in their last digits.
    connection.execute("SET threads = 1")
    return Scan(f"(FROM {rows} ORDER BY ALL)", is_computed=True)


def scan_postgres(connection: Connection, wanted: Wanted, password: str | None) -> Scan:
    """The server sends only the columns in use."""
    source = wanted.source
    adbc = from_extra("adbc_driver_postgresql.dbapi", "postgres", source)
    try:
        with (
            adbc.connect(_address(str(source.path), password)) as server,
            server.cursor() as cursor,
        ):
            for setting in _POSTGRES_SETTINGS:
                cursor.execute(setting)
            return _fetch_postgres(connection, cursor, wanted)
    except adbc.Error as error:
        raise unreadable(source, error) from error


def _fetch_postgres(connection: Connection, cursor: Any, wanted: Wanted) -> Scan:
    source = wanted.source
    if query := _query_of(source):
        rows = "(" + re.sub(r";\s*(--.*\s*)?$", "", query) + "\n)"
    else:
        tables = cursor.execute(_POSTGRES_TABLES).fetchall()
        rows = ".".join(map(identifier, _choose_table(source, {row: row[2] for row in tables})[:2]))
    cursor.execute(f"SELECT * FROM {rows} AS rows LIMIT 0")
    names = cursor.fetch_arrow_table().column_names
    used = [name for name in names if wanted(name)] or names[:1]
    oids = ", ".join(f"pg_typeof(rows.{identifier(name)})::oid" for name in used)
    no_rows = f"(SELECT) AS one LEFT JOIN (SELECT * FROM {rows} AS rows LIMIT 0) AS rows ON true"
    cursor.execute(_POSTGRES_TYPE.format(f"(SELECT ARRAY[{oids}] FROM {no_rows})"))

    selected, decimals, remarks = [], [], Remarks()
    for name, (category, type, labels) in zip(used, cursor.fetchall(), strict=True):
        is_plain = category in "NBTA" or type.startswith(("date", "timestamp"))
        selected.append(
            identifier(name) + ("::numeric" if type == "money" else "" if is_plain else "::text")
        )
        if type in ("numeric", "money"):
            decimals.append(name)
        if labels:
            remarks.orders[name] = LevelOrder(labels, is_scale=True)
    cursor.execute(f"SELECT {', '.join(selected)} FROM {rows} AS rows")
    table = gathered(cursor.fetch_record_batch(), source)
    columns = dict(zip(used, table.columns, strict=True))
    columns |= {name: _from_digits(columns[name]) for name in decimals}
    return scan_table(connection, names, columns, remarks)


def _from_digits(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The driver gives decimals as text. Whole ones may be identifiers, which floats merge."""
    digits = pa.chunked_array(
        [getattr(each, "storage", each) for each in column.chunks], pa.string()
    )
    with suppress(pa.ArrowInvalid):
        return digits.cast(pa.decimal128(38, 0))
    return digits.cast(pa.float64())


def _address(url: str, password: str | None) -> str:
    added = [f"password={quote(password, safe='')}"] if password else []
    if "connect_timeout" not in url and "PGCONNECT_TIMEOUT" not in os.environ:
        added.append(f"connect_timeout={_CONNECT_SECONDS}")  # the default waits for ever
    return f"{url}{'&' if '?' in url else '?'}{'&'.join(added)}".removesuffix("?").removesuffix("&")


def _query_of(source: Source) -> str | None:
    if source.table and source.query:
        raise SourceError(f"{source.path}: give `table` or `query`, not both.")
    return source.query


def _choose_table(source: Source, tables: dict[tuple[Any, ...], bool]) -> tuple[Any, ...]:
    """Each table starts with its schema and name. Those marked True need no schema."""
    full = {f"{table[0]}.{table[1]}": table for table in tables}
    short = {table[1] if tables[table] else label: table for label, table in full.items()}
    if not tables:
        raise SourceError(f"{source.path} holds no table.")
    if source.table is None:
        if len(tables) == 1:
            return next(iter(tables))
        raise SourceError(f"{source.path} needs `table` or `query`. {did_you_mean('', short)}")
    exact = full | short
    any_case = {label.lower(): table for label, table in exact.items()}
    if table := exact.get(source.table) or any_case.get(source.table.lower()):
        return table
    raise SourceError(
        f"{source.path} has no table {source.table!r}. {did_you_mean(source.table, short)}"
    )
