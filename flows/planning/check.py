"""`svengine check`: plan a run against the data, solve nothing, and name every problem."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from flows.errors import describe
from flows.folder import DEFAULT_OUT
from flows.planning.jobs import Problem, Stage, too_large
from flows.planning.pools import plan_pools
from flows.planning.result_cache import ResultCache
from flows.planning.solving import UnitJob
from flows.planning.transfers import plan_transfers
from flows.planning.units import plan_units
from flows.scanning.reading import read_catalog
from flows.spec import salvage_spec
from svengine.errors import AbsentLevelError, SvengineError
from svengine.problem import sample_for
from warehouse.memory import available_memory


@dataclass
class Findings:
    problems: list[str]
    notes: list[str]
    plan: str


def check_spec(path: Path) -> Findings:
    """Everything that is wrong with a spec, and what becomes of the rows of its studies."""
    spec, problems = salvage_spec(path)
    if problems:  # what refers to a faulty estimand has no problem of its own
        names = {estimand.name for estimand in spec.estimands}
        spec.transfers = [each for each in spec.transfers if each.estimand in names]
        spec.estimates = [each for each in spec.estimates if each.estimand in {None, *names}]
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Nothing is reused or stored, but the baselines are those that the next run will have.
        cache = ResultCache(path.parent / DEFAULT_OUT, spec.name, folder / "spool", force=True)
        catalog = read_catalog(spec, folder, unused_too=True)
        units = plan_units(spec, catalog, cache)
        stages = {
            "units": units,
            "pools": plan_pools(spec, catalog, units.entries, cache, with_jobs=False),
            "transfers": plan_transfers(spec, catalog, [], cache),
        }
        accounts = {name: study.rows.about.account for name, study in catalog.studies.items()}
        counts = {
            name: sum(entry.role != "unlisted" for entry in stage.entries)
            for name, stage in stages.items()
        }
        counts["rows"] = sum(each.rows_in_file for each in accounts.values())
        findings = Findings(problems, [], ", ".join(f"{what}: {n:,}" for what, n in counts.items()))
        for name, account in accounts.items():
            notes = [account.sentence() + "."] * bool(account.set_aside) + [*account.notes.values()]
            findings.notes += [f"{name}: {note}" for note in dict.fromkeys(notes)]
        if any(cache.baselines.values()):
            afresh = plan_units(spec, catalog, ResultCache(folder, spec.name, folder / "spool"))
            findings.notes += _kept_baselines(units, afresh)
        problems += [f"studies {name!r}: {reason}" for name, reason in catalog.unreadable.items()]
        reported = set(catalog.unreadable.values())
        found = (each for stage in stages.values() for each in stage.problems)
        failures = [
            each for each in found if each.kind == "failure" and each.reason not in reported
        ]
        problems += [*units.mistakes, *_by_reason(failures)]
        memory = available_memory()
        for job in units.jobs:
            if isinstance(job, UnitJob) and job.is_whole:
                _fit_once(job, memory, findings)
    findings.problems = list(dict.fromkeys(problems))
    return findings


def _kept_baselines(units: Stage, afresh: Stage) -> Iterator[str]:
    """A note wherever earlier runs decide a baseline, since another folder's results differ."""
    kept, fresh = (
        {
            (row["estimand"], row["study"], row["column_name"]): row["level"]
            for row in stage.lists["run_baselines"]
        }
        for stage in (units, afresh)
    )
    for (estimand, study, column), level in kept.items():
        if (other := fresh.get((estimand, study, column), level)) != level:
            yield (
                f"{estimand} on {study or 'all its studies'}: the baseline of {column!r} stays "
                f"{level!r}, as in earlier runs. A new output folder would take {other!r}."
            )


def _fit_once(job: UnitJob, memory: int, findings: Findings) -> None:
    """Add why a whole study will give no estimate, and which of its rows it cannot use."""
    spec, notes, problems = job.spec, list(job.notes), []
    try:
        if refusal := too_large(job, memory):
            raise refusal
        estimand, frame = spec.build(), job.rows.frame()
        sample = sample_for(
            frame, estimand, spec.weights, weight_kind=spec.weight_kind, **job.design
        )
        if sample.dropped:
            causes = (f"{each.rows:,} {each.reason} in {each.column!r}" for each in sample.dropped)
            notes.append(
                f"{sample.n:,} rows used, {sample.rows_dropped:,} dropped: {', '.join(causes)}."
            )
        _, bind_term = estimand.bind_terms(sample)
        for term in job.terms:
            try:
                bind_term(term)
            except AbsentLevelError as error:
                notes.append(f"{term} will be skipped. {error}")
            except SvengineError as error:
                problems.append(str(error))
    except Exception as error:
        problems.append(describe(error))
    findings.notes += [f"{job.label}: {note}" for note in notes]
    findings.problems += [f"{job.label}: {problem}" for problem in problems]


def _by_reason(failures: list[Problem]) -> list[str]:
    """One line for a cause, however many terms it stops."""
    estimands: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for subject, reason, *_ in failures:
        estimands[subject.study, reason][subject.estimand] = None
    return [f"{study} ({', '.join(names)}): {why}" for (study, why), names in estimands.items()]
