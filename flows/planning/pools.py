"""Pools: one estimand term over the whole studies, or over the parts of one split study."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

import svengine as sv
from flows.errors import describe
from flows.planning.jobs import Entry, Job, Outcomes, Problem, Result, Stage, Subject, content_key
from flows.planning.published import claim_of, read_published, term_of
from flows.planning.result_cache import ResultCache
from flows.scanning.catalog import Catalog, Slice
from flows.spec import EstimatesSpec, Spec
from svengine.data.binning import MIN_CELL_ROWS
from svengine.errors import DataError, NotEstimableError

POOLED = "pooled"  # stands in the place of a study's name
Attributes = dict[str, dict[str, Any]]  # by study


@dataclass(kw_only=True)
class PoolJob(Job):
    summaries: dict[str, str | dict[str, Any]]  # an audited study's is JSON
    moderators: Attributes | None
    claim: dict[str, Any]

    def run(self) -> Outcomes:
        summaries = {
            study: from_json(each) if isinstance(each, str) else each
            for study, each in self.summaries.items()
        }
        across = sv.combine_studies(summaries, moderators=self.moderators, **self.claim)
        tables = across.to_columns()
        tables["pools"]["expect"] = [self.claim["expect"]]
        return {self.keys[0]: Result(tables)}


@dataclass
class Members:
    """The studies of one pool, by name."""

    units: dict[str, str] = field(default_factory=dict)  # the cache key of each audited study
    relative_to: dict[str, str] = field(default_factory=dict)
    published: dict[str, dict[str, Any]] = field(default_factory=dict)
    attributes: Attributes = field(default_factory=dict)
    claim: dict[str, Any] = field(default_factory=dict)  # of a pool that has no estimand
    problem: str | None = None


def plan_pools(
    spec: Spec, catalog: Catalog, units: Sequence[Entry], cache: ResultCache, with_jobs: bool = True
) -> Stage:
    """A whole study and its parts have different parents, so they never meet in a pool.

    Jobs can be made only once the units are solved.
    """
    stage = Stage()
    pools: dict[Subject, Members] = defaultdict(Members)
    attributes, problems = _study_attributes(spec, catalog)
    stage.lists["run_rare_levels"] += _rare_attributes(attributes, catalog)
    for unit in (each for each in units if each.role != "unlisted"):
        members, study = pools[unit.subject._replace(study=POOLED)], unit.subject.study
        if unit.key not in cache.troubles:
            members.units[study] = unit.key
            members.relative_to[study] = unit.relative_to
        elif isinstance(trouble := cache.troubles[unit.key], NotEstimableError) and trouble.summary:
            members.published[study] = trouble.summary
        else:
            continue
        members.attributes[study] = attributes[study]
        members.problem = members.problem or problems.get(study)
    for table in spec.estimates:
        try:
            _add_published(spec, catalog, table, pools)
        except Exception as error:
            subject = Subject(table.path.name, table.parent, table.pool_name, table.term)
            stage.problems.append(Problem(subject, describe(error)))
    estimands = {each.name: each for each in spec.estimands}
    for subject, members in pools.items():
        if settings := estimands.get(subject.estimand):
            # A study's counts can stand in for its audit only beside one that has an audit.
            count = len(members.units) + sum(
                "left_out" not in each or ("tally" in each and bool(members.units))
                for each in members.published.values()
            )
            if count < 2 or not settings.pool:
                continue
            members.claim = settings.claim()
            if (chosen := settings.moderators) is not None:
                members.attributes = {
                    study: {name: value for name, value in values.items() if name in chosen}
                    for study, values in members.attributes.items()
                }
        if members.problem:
            stage.problems.append(Problem(subject, members.problem))
        else:
            _add_pool(stage, subject, members, cache, with_jobs)
    return stage


def _add_pool(
    stage: Stage, subject: Subject, members: Members, cache: ResultCache, with_job: bool
) -> None:
    usual = Counter(members.relative_to.values()).most_common(1)
    for study in (name for name, each in members.relative_to.items() if each != usual[0][0]):
        members.published[study] = {
            "left_out": "it has other levels, so its term means another contrast"
        }
    results = [(study, cache.result_key(key)) for study, key in members.units.items()]
    key = content_key(results, members.published, members.attributes, members.claim)
    row = {"estimand": subject.estimand, "term": subject.term, "parent": subject.parent}
    # Published figures that are alone in a pool are there for nothing else.
    stage.entries.append(Entry(subject, key, row, (NotEstimableError,) if members.units else ()))
    if not (with_job and cache.claim(key)):
        return
    stored = cache.units(members.units.values(), ["summary"])
    summaries = {study: stored[unit]["summary"] for study, unit in members.units.items()}
    job = PoolJob(
        label=f"pool {subject.estimand}, {subject.term}",
        keys=[key],
        seconds=0.05 + 0.002 * len(summaries),
        memory=200_000 * len(summaries),
        summaries=summaries | members.published,
        moderators=members.attributes if any(members.attributes.values()) else None,
        claim=members.claim,
    )
    stage.jobs.append(job)


def _study_attributes(spec: Spec, catalog: Catalog) -> tuple[Attributes, dict[str, str]]:
    """By study and part: its attributes, and for some, why they could not be had."""
    attributes: Attributes = {}
    problems: dict[str, str] = {}
    tables = {table.name: table for table in spec.studies}
    for name, study in catalog.studies.items():
        table, slices = tables[spec.locate(name)[0]], list(study.slices())
        attributes |= {rows.name: {} if rows.parent else table.attributes for rows in slices}
        parts = [rows for rows in slices if rows.name != table.name]
        if not table.part_attributes:
            continue
        try:
            for part, own in catalog.near_rows(_of_parts, parts, table.part_attributes).items():
                attributes[part] = attributes[part] | own
        except Exception as error:
            problems |= {rows.name: describe(error) for rows in parts}
    return attributes, problems


def _rare_attributes(attributes: Attributes, catalog: Catalog) -> list[dict[str, Any]]:
    """The levels of attributes that few rows share, which a meta-regression could name."""
    rows: Counter[tuple[str, str]] = Counter()
    for each in (part for study in catalog.studies.values() for part in study.slices()):
        levels = (pair for pair in attributes[each.name].items() if isinstance(pair[1], str))
        rows.update(dict.fromkeys(levels, each.size))
    return [
        {"column_name": name, "level": level, "rows": n}
        for (name, level), n in rows.items()
        if n < MIN_CELL_ROWS
    ]


def _of_parts(parts: list[Slice], columns: list[str]) -> Attributes:
    return {part.name: dict(_constants(part, columns)) for part in parts}


def _constants(part: Slice, columns: list[str]) -> Iterator[tuple[str, Any]]:
    part.require(columns)
    frame = part.select(columns, {}).frame()
    for name in columns:
        values = frame[name].dropna().drop_duplicates().tolist()
        if len(values) > 1:
            raise DataError(
                f"{name!r} is in part_attributes, but has {len(values)} values in {part.name!r}."
            )
        if values:
            yield name, values[0]


def _add_published(
    spec: Spec, catalog: Catalog, table: EstimatesSpec, pools: dict[Subject, Members]
) -> None:
    settings = next((each for each in spec.estimands if each.name == table.pool_name), None)
    figures = catalog.near_rows(read_published, table, settings and settings.build().scale)
    audited = sorted({str(each.term) for each in pools if each.estimand == table.pool_name})
    claim = {} if settings else claim_of(table, figures)
    term = term_of(spec, table, settings, audited)
    members = pools[Subject(POOLED, table.parent, table.pool_name, term)]
    for name in figures.summaries.keys() & {*members.units, *members.published}:
        raise DataError(f"{table.path}: the study {name!r} would be pooled twice.")
    members.published |= figures.summaries
    members.attributes |= figures.attributes
    members.claim = members.claim or claim
