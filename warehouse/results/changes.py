"""What changed in a run. Each unit is compared with its own last result, however old."""

from collections.abc import Iterator
from itertools import product
from operator import itemgetter
from typing import Any

from warehouse.results.database import fetch_rows
from warehouse.sql import Connection

Row = dict[str, Any]
ByUnit = dict[tuple[str, str, str | None], Row]
# In the order in which they are listed.
CHANGES = ("reversed", "new_failure", "verdict", "moved", "recovered", "vanished", "new")
_NO_MOVE = 1e-12  # relative; keeps an estimate from leaving an interval that has no width

_RESULTS = "FROM store.run_units JOIN store.units USING (key) WHERE run_id = $1"
_FAILURES = "FROM all_runs.failures WHERE run_id = ?"
_REMEMBER = f"""
    INSERT INTO store.last_results BY NAME
    SELECT $2 AS audit, run_id AS last_run, study, parent, part, estimand, term, verdict,
        estimate, estimate_low, estimate_high, s, contrast
    {_RESULTS}
"""
# Format 2 stored no contrast. Its baseline was the level that sorts first, whatever its name.
_WITH_SAME_ARMS = f"""
    SELECT now.* EXCLUDE summary, coalesce(
        before.contrast = now.contrast,
        estimand NOT IN (SELECT estimand FROM store.run_baselines WHERE run_id = $1 AND by_name)
    ) AS same_arms
    FROM ({_RESULTS}) AS now JOIN store.runs USING (run_id)
    LEFT JOIN store.last_results AS before USING (audit, study, estimand, term)
"""
_FORGET_REPLACED = """
    DELETE FROM store.last_results WHERE rowid IN (
        SELECT rowid FROM store.last_results
        QUALIFY last_run < max(last_run) OVER (PARTITION BY audit, study, estimand, term)
    )
"""


_unit_of = itemgetter("study", "estimand", "term")


def find_changes(connection: Connection, run_id: int) -> list[Row]:
    """The rows of `changes` for a run whose units and failures have just been inserted."""
    [run] = fetch_rows(connection, "FROM runs WHERE run_id = ?", [run_id])
    previous = run["previous_run_id"]
    changes = [] if previous is None else list(_changes(connection, run))
    connection.execute(_REMEMBER, [run_id, run["audit"]])
    connection.execute(_FORGET_REPLACED)
    changes.sort(key=lambda row: (CHANGES.index(row["change"]), *map(str, _unit_of(row))))
    return [row | {"previous_run_id": previous} for row in changes]


def _changes(connection: Connection, run: Row) -> Iterator[Row]:
    def by_unit(sql: str, value: object) -> ByUnit:
        return {_unit_of(row): row for row in fetch_rows(connection, sql, [value])}

    previous = run["previous_run_id"]
    now = by_unit(_WITH_SAME_ARMS, run["run_id"])
    last = by_unit("FROM store.last_results WHERE audit = ?", run["audit"])
    failing, failed = (by_unit(_FAILURES, each) for each in (run["run_id"], previous))
    for unit, result in now.items():
        before = last.get(unit)
        had_result = before is not None and before["last_run"] == previous
        # A study that first appears after its table had failed has not recovered from anything.
        failure = _failure_of(result, failed)
        did_fail = bool(failure and (before or failure["study"] in (unit[0], result["parent"])))
        if change := _change(before, result, had_result, did_fail):
            yield _row(change, before, result)
    # A study that cannot be read may fail with its terms or without them.
    told = {(study, estimand, None) for study, estimand, _ in failed}
    for unit, before in last.items():
        if unit not in now and before["last_run"] == previous:
            if failure := _failure_of(before, failing):
                told.add(_unit_of(failure))
                yield _row("new_failure", before, {"reason": failure["reason"]})
            else:
                yield _row("vanished", before, {})
    for unit, failure in failing.items():
        if unit not in told and not _failure_of(failure, failed):
            yield _row("new_failure", None, failure)


def _failure_of(result: Row, failures: ByUnit) -> Row | None:
    """The failure that stops this unit: its own, or that of the study that it comes from."""
    study, estimand, term = _unit_of(result)
    # The studies of an `each` table have no parent, but its name before their part.
    table = study.removesuffix(f"/{result['part']}")
    units = product((study, table), [estimand], (term, None))
    return next((failures[unit] for unit in units if unit in failures), None)


def _change(before: Row | None, now: Row, had_result: bool, failed: bool) -> str | None:
    """The first that applies. `had_result` and `failed` are about the audit's run before."""
    # Swapping the arms reverses nothing.
    if before and now["same_arms"] and _side(before, now) * _side(now, now) < 0:
        return "reversed"
    if failed and not had_result:
        return "recovered"
    if before and before["verdict"] != now["verdict"]:
        return "verdict"
    if before and _moved(before, now["estimate"]):
        return "moved"
    return None if had_result else "new"


def _side(result: Row, now: Row) -> int:
    """On which side of today's threshold all of its 95% interval lies, or 0."""
    low, high, threshold = result["estimate_low"], result["estimate_high"], now["threshold"]
    return 0 if None in (low, high, threshold) else (low > threshold) - (high < threshold)


def _moved(before: Row, estimate: float) -> bool:
    low, high = before["estimate_low"], before["estimate_high"]
    if None in (low, high):
        return False
    return max(low - estimate, estimate - high) > _NO_MOVE * abs(before["estimate"])


def _row(change: str, before: Row | None, now: Row) -> Row:
    """Storing it leaves out the fields that `changes` has no column for."""
    old = before or {}
    return (
        {name: old.get(name) for name in ("study", "parent", "part", "estimand", "term")}
        | {f"{name}_before": old.get(name) for name in ("verdict", "estimate", "s")}
        | now
        | {"change": change, "run_id_before": old.get("last_run")}
    )
