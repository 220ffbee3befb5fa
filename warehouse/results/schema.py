"""The warehouse's version, and the migrations that raise it."""

from pathlib import Path

from warehouse.errors import WarehouseError
from warehouse.sql import Connection, identifier

# In order: a warehouse at version N has had the first N applied.
MIGRATIONS = sorted(Path(__file__).parent.glob("migrations/*.sql"))
_APPLIED = """
CREATE SCHEMA IF NOT EXISTS store;
CREATE TABLE IF NOT EXISTS store.migrations (version INTEGER, name VARCHAR, applied_at TIMESTAMP)
"""
# Which runs a view in `main` shows. A run that could read nothing leaves the last results standing.
_LATEST = "WHERE run_id IN (FROM store.latest)"
_LATEST_WITH_RESULTS = "WHERE run_id IN (SELECT shown_run_id FROM all_runs.runs WHERE is_latest)"
_RUNS_SHOWN = {"runs": "", "history": "", "failures": _LATEST, "changes": _LATEST}


def checked_version(connection: Connection, path: Path) -> int:
    """The version of the attached warehouse. Refuses one that this program must not touch."""
    tables = connection.execute(
        "SELECT schema_name, table_name FROM duckdb_tables() "
        "WHERE database_name = current_database()"
    ).fetchall()
    if not tables:
        return 0
    if ("store", "migrations") not in tables:
        raise WarehouseError(
            f"{path} is a database, but not an svengine warehouse. Choose another output folder."
        )
    [(version,)] = connection.execute(
        "SELECT coalesce(max(version), 0) FROM store.migrations"
    ).fetchall()
    if version > len(MIGRATIONS):
        raise WarehouseError(
            f"{path} was written by a newer svengine: its schema is version {version}, and this "
            f"one knows up to {len(MIGRATIONS)}. Upgrade svengine, or choose another output folder."
        )
    return version


def migrate(connection: Connection, path: Path) -> None:
    """Apply what is missing. Each migration commits together with its row in `migrations`."""
    applied = checked_version(connection, path)
    for version, migration in enumerate(MIGRATIONS[applied:], start=applied + 1):
        connection.begin()
        connection.execute(_APPLIED)
        connection.execute(migration.read_text(encoding="utf-8"))
        connection.execute(
            "INSERT INTO store.migrations VALUES (?, ?, now())", [version, migration.name]
        )
        if version == len(MIGRATIONS):
            _make_views(connection)
        connection.commit()


def view_names(connection: Connection) -> list[str]:
    """The public views: those with a twin over all runs, which users' own views lack."""
    names = connection.execute(
        "SELECT view_name FROM duckdb_views() "
        "WHERE database_name = current_database() AND schema_name = 'all_runs' ORDER BY ALL"
    ).fetchall()
    return [name for (name,) in names]


def _make_views(connection: Connection) -> None:
    connection.execute(Path(__file__).with_name("views.sql").read_text(encoding="utf-8"))
    for name in view_names(connection):
        view, runs = identifier(name), _RUNS_SHOWN.get(name, _LATEST_WITH_RESULTS)
        connection.execute(f"CREATE OR REPLACE VIEW {view} AS FROM all_runs.{view} {runs}")
