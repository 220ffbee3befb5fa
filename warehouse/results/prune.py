"""Bounding the warehouse's history."""

from pathlib import Path

from svengine.errors import ArgumentError, did_you_mean
from warehouse.results.database import edit_warehouse, open_warehouse
from warehouse.results.store import USED_KEYS, tables_with

_OLD_RUNS = """
    SELECT run_id FROM store.runs WHERE audit = coalesce(?, audit)
    QUALIFY row_number() OVER (PARTITION BY audit ORDER BY run_id DESC) > ?
    EXCEPT SELECT shown_run_id FROM runs WHERE is_latest
"""


def prune(path: Path, keep: int, audit: str | None = None) -> int:
    """Keep the last `keep` runs of each audit, or of the one named, and the results they use.

    If none of those could read anything, the last run that could is kept too. Gives the number
    of runs removed.
    """
    if keep < 1:
        raise ArgumentError(f"At least one run must be kept, not {keep}.")
    with open_warehouse(path) as connection:
        audits = [name for (name,) in connection.sql("SELECT DISTINCT audit FROM runs").fetchall()]
    if audit is not None and audit not in audits:
        raise ArgumentError(f"{path} holds no audit {audit!r}. {did_you_mean(audit, audits)}")

    with edit_warehouse(path, compact=True) as connection:
        old = [run_id for (run_id,) in connection.execute(_OLD_RUNS, [audit, keep]).fetchall()]
        for table in tables_with(connection, "run_id"):
            connection.execute(f"DELETE FROM store.{table} WHERE run_id IN ?", [old])
        unused = f"WHERE key NOT IN (SELECT key FROM ({USED_KEYS}))"
        for table in tables_with(connection, "key"):
            connection.execute(f"DELETE FROM store.{table} {unused}")
    return len(old)
