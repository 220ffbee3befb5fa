"""Parquet and DuckDB files, which DuckDB scans in place, reading only the columns it needs."""

import glob

import duckdb
import pyarrow.parquet

from svengine.errors import did_you_mean
from warehouse.errors import SourceError
from warehouse.readers.scan import Scan
from warehouse.source import Files, Source
from warehouse.sql import Connection, attach, identifier, literal

_TABLES = """
    SELECT table_schema, table_name, table_type = 'VIEW' FROM information_schema.tables
    WHERE table_catalog = current_database() ORDER BY ALL
"""


def scan_parquet(files: Files) -> Scan:
    paths = ", ".join(literal(glob.escape(str(path))) for path in files.paths)
    hive = any("=" in str(path.parent.relative_to(files.root)) for path in files.paths)
    # Without union_by_name, later files are cast to the first one's types: 1.6 becomes 2.
    return Scan(
        f"read_parquet([{paths}], union_by_name = true, hive_partitioning = {hive})",
        pyarrow.parquet.read_schema(files.paths[0]).names,
    )


def scan_duckdb(connection: Connection, source: Source, files: Files) -> Scan:
    if len(files.paths) > 1:
        raise SourceError(f"{source.path} matches several DuckDB files. Give each its own study.")
    if source.table and source.query:
        raise SourceError(f"{source.path}: give `table` or `query`, not both.")
    # Views in the file may refer to it by its usual name, which is its stem.
    stem = files.paths[0].stem
    reserved = stem.lower() in ("main", "memory", "system", "temp")
    attach(connection, files.paths[0], f"{stem}_db" if reserved else stem)

    if source.query:
        statements = connection.extract_statements(source.query)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            raise SourceError(f"{source.path}: `query` must be one SELECT statement.")
        return _repeatable(connection, f"query({literal(source.query)})")
    table, is_view = _choose_table(connection, source)
    return _repeatable(connection, table) if is_view else Scan(table)


def _choose_table(connection: Connection, source: Source) -> tuple[str, bool]:
    tables = {}
    for schema, name, is_view in connection.execute(_TABLES).fetchall():
        label = name if schema == "main" else f"{schema}.{name}"
        tables[label] = f"{identifier(schema)}.{identifier(name)}", is_view
    if not tables:
        raise SourceError(f"{source.path} holds no table.")
    if source.table is None:
        if len(tables) == 1:
            return next(iter(tables.values()))
        raise SourceError(f"{source.path} needs `table` or `query`. {did_you_mean('', tables)}")
    for label, table in tables.items():
        if source.table.lower() in (label.lower(), f"main.{label.lower()}"):
            return table
    raise SourceError(
        f"{source.path} has no table {source.table!r}. {did_you_mean(source.table, tables)}"
    )


def _repeatable(connection: Connection, rows: str) -> Scan:
    """Joins and groups come in no fixed order, and parallel sums vary in their last digits."""
    connection.execute("SET threads = 1")
    return Scan(f"(FROM {rows} ORDER BY ALL)", computed=True)
