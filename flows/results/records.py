"""A finished run as the rows that the warehouse stores."""

import platform
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import svengine as sv
from flows.planning.jobs import Problem, Stage, digest
from flows.planning.result_cache import ResultCache
from flows.results.ranking import RANKED_BY, rank_units
from flows.scanning.catalog import Catalog, Slice
from flows.spec import Spec
from svengine.errors import NamedLevelError
from warehouse.results.store import store_run

_LIBRARIES = ("numpy", "scipy", "pandas", "formulaic", "scikit-learn", "duckdb", "prefect")
Row = dict[str, Any]


def store(
    spec: Spec, started_at: datetime, catalog: Catalog, stages: dict[str, Stage], cache: ResultCache
) -> int:
    """Store the run and give its id. `stages` has the units, the pools and the transfers."""
    done = {
        name: [entry for entry in stage.entries if entry.key not in cache.troubles]
        for name, stage in stages.items()
    }
    results = {
        each.result_key: each.tables | {"cache": [{"cache_key": entry.key}]}
        for entries in done.values()
        for entry in entries
        if (each := cache.fresh.get(entry.key))
    }
    units = cache.units((each.key for each in done["units"]), ["verdict", *RANKED_BY])
    shown = [
        e for e in done["units"] if e.role != "unlisted" or units[e.key]["verdict"] == "violated"
    ]
    done["units"] = rank_units(shown, units)
    problems = [problem for stage in stages.values() for problem in _problems(stage, cache)]
    failed = sum(problem.kind == "failure" for problem in problems)
    computed = sum(entry.key in cache.claimed for entry in shown)
    run = {
        "audit": spec.name,
        "started_at": started_at,
        "finished_at": datetime.now(UTC),
        "status": _status(catalog, any(done.values()), failed > 0),
        "units_computed": computed,
        "units_reused": len(shown) - computed,
        "units_failed": failed,
        "spec": spec.text,
        "versions": _versions(),
    }
    lists = {
        f"run_{name}": [entry.row | {"key": cache.result_key(entry.key)} for entry in entries]
        for name, entries in done.items()
    }
    lists["run_problems"] = [each._asdict() | each.subject._asdict() for each in problems]
    lists["run_studies"] = list(_studies(catalog))
    lists["run_passed_over"] = [
        {"study": name, "reason": reason, "rows": rows}
        for name, study in catalog.studies.items()
        for reason, rows in study.rows.about.account.set_aside.items()
    ]
    for name in ("run_units", "run_problems", "run_studies"):
        for row in lists[name]:
            row["part"] = spec.locate(str(row["study"]))[1]
    for stage in stages.values():
        lists |= {name: lists.get(name, []) + rows for name, rows in stage.lists.items()}
    run_id = store_run(cache.warehouse, run, lists, results)
    cache.clear_spool()
    return run_id


def _status(catalog: Catalog, has_results: bool, has_failures: bool) -> str:
    if has_failures and not catalog.studies and not has_results:
        return "failed"
    return "completed_with_failures" if has_failures else "completed"


def _problems(stage: Stage, cache: ResultCache) -> Iterator[Problem]:
    yield from stage.problems
    wanted = [entry for entry in stage.entries if entry.role != "unlisted"]
    audited = {e.subject._replace(term=None) for e in wanted if e.key not in cache.troubles}
    with_results = {subject.estimand for subject in audited}
    for entry in wanted:
        if not (trouble := cache.troubles.get(entry.key)):
            continue
        # A level that every study lacks is mistyped, and must not end in a green run of nothing.
        is_typo = (
            isinstance(trouble, NamedLevelError) and entry.subject.estimand not in with_results
        )
        if is_typo or not isinstance(trouble, entry.excuses):
            yield Problem(entry.subject, str(trouble), "failure", entry.guardrail)
            continue
        # A guardrail on every arm does not miss one that only other studies have.
        is_missed = entry.role == "listed" or entry.subject._replace(term=None) not in audited
        yield Problem(entry.subject, str(trouble), "skipped", entry.guardrail and is_missed)


def _studies(catalog: Catalog) -> Iterator[Row]:
    for study in catalog.studies.values():
        account = study.rows.about.account
        for each in (Slice(study, part) for part in study.sizes):
            yield {
                "study": each.name,
                "parent": each.parent,
                "source": str(study.source.path),
                "fingerprint": digest(study.fingerprints[each.part]),
                "n": each.size,
                "rows_in_file": account.rows_in_file if each.part is None else None,
                "notes": list(dict.fromkeys(account.notes.values())) if each.part is None else [],
            }


def _versions() -> dict[str, str]:
    ours = {"svengine": sv.__version__, "method": str(sv.METHOD_VERSION)}
    return ours | {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
