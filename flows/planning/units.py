"""Planning the units: one estimand term on one study each."""

from collections.abc import Iterator, Mapping, Sequence

from flows.planning.guardrails import missing_arms, other_arms
from flows.planning.jobs import Entry, Problem, Role, Stage, Subject, content_key
from flows.planning.result_cache import ResultCache
from flows.planning.solving import UnitJob, audit_seconds, solve_memory
from flows.planning.terms import Outline, Terms, outline
from flows.scanning.catalog import Catalog, Coding, Levels, Scanned, Slice
from flows.scanning.columns import (
    Direction,
    carried,
    columns_of,
    direction_columns,
    estimand_columns,
    required_columns,
    unique,
)
from flows.spec import LearnedSpec, Spec
from svengine.errors import AbsentLevelError, NotEstimableError, SvengineError, did_you_mean
from warehouse.sources import COUNT

MAX_UNITS = 200_000  # more come from a split by an identifier, and would run for hours


def plan_units(spec: Spec, catalog: Catalog, cache: ResultCache) -> Stage:
    """An entry for each unit, and a job for those of each study that the cache lacks."""
    stage = Stage()
    for settings in spec.estimands:
        own = catalog.of(spec, settings)
        slices, earlier = own.slices(), cache.baselines[settings.name]
        found = outline(settings, slices, settings.terms, catalog, earlier)
        mistakes = []
        if own.studies and not own.unreadable:  # an unreadable study may have what is missed
            mistakes = [*_unknown_columns(found, list(own.studies.values())), *found.mistakes]
        count = sum(len(terms.wanted) for terms in found.terms.values())
        if len(stage.entries) + count > MAX_UNITS:
            mistakes.append(
                f"its {count:,} units take the audit past the limit of {MAX_UNITS:,}. "
                "List fewer terms, or split by a column with fewer values."
            )
        stage.mistakes += [f"estimands {settings.name!r}: {each}" for each in mistakes]
        if mistakes:
            continue
        planner = _Planner(stage, spec, found, cache)
        for name, reason in own.unreadable.items():
            planner.fail(name, reason)
        for study in own.studies.values():
            planner.add_study(study)
        if planner.is_guardrail:
            stage.problems += missing_arms(found, planner.added, earlier)
        stage.lists["run_rare_levels"] += found.rare_levels
        stage.lists["run_baselines"] += _baselines(found, earlier, bool(own.unreadable))
    return stage


def _baselines(
    found: Outline, earlier: Mapping[str | None, Mapping[str, str]], some_unread: bool
) -> Iterator[dict[str, object]]:
    """Those to keep. An absent study's are stored again, so that pruning never loses them."""
    for study in dict.fromkeys([*found.baselines, *earlier]):
        old, new = earlier.get(study, {}), found.baselines.get(study, {})
        # The study that the shared baseline comes from may be back tomorrow.
        levels = {**new, **old} if study is None and some_unread else {**old, **new}
        for column, level in levels.items():
            yield {
                "estimand": found.spec.name,
                "study": study,
                "column_name": column,
                "level": level,
                "by_name": column in found.by_name,
            }


def _unknown_columns(found: Outline, studies: Sequence[Scanned]) -> Iterator[str]:
    available = unique(name for study in studies for name in study.available)
    for name in estimand_columns(found.spec):
        if name not in available:
            where = repr(studies[0].source.name) if len(studies) == 1 else "any of its studies"
            yield f"there is no column {name!r} in {where}. {did_you_mean(name, available)}"


class _Planner:
    """Adds one estimand's units to a stage."""

    def __init__(self, stage: Stage, whole_spec: Spec, found: Outline, cache: ResultCache) -> None:
        self.stage, self.found, self.cache = stage, found, cache
        self.spec = spec = found.spec
        self.locate = whole_spec.locate
        self.split = {table.name for table in whole_spec.studies if table.split_by}
        self.added: list[Slice] = []
        self.required = required_columns(spec, found.estimand) + carried(spec.export_weights)
        self.coding = Coding.of(spec)
        self.settings = content_key(spec.identity(), spec.audit_options(), spec.export_weights)
        self.is_guardrail = bool(spec.expect or found.estimand.expect)
        # A term that another table lists for the same fit has not been overlooked.
        alike = (each for each in whole_spec.estimands if each.arguments == spec.arguments)
        self.listed = {term for each in alike for term in each.terms or ()}

    def fail(self, study: str, reason: str) -> None:
        """Term by term, if the other studies agree on them and this one would have had them too."""
        lists = {tuple(each.wanted) for each in self.found.terms.values() if not each.problem}
        table, part = self.locate(study)
        is_known = len(lists) == 1 and self.spec.pool and part is None
        terms: Sequence[str | None] = lists.pop() if is_known else [None]
        parent = table if part is not None and table in self.split else None
        subject = Subject(study, parent, self.spec.name, None)
        self.stage.problems += [
            Problem(subject._replace(term=term), reason, guardrail=self.is_guardrail)
            for term in terms
        ]

    def add_study(self, study: Scanned) -> None:
        present = [n for n in direction_columns(self.spec.directions) if n in study.available]
        try:
            Slice(study, None).require([*self.required, *present])
        except SvengineError as error:
            return self.fail(study.source.name, str(error))
        for rows in study.slices():
            terms = self.found.terms[rows.name]
            if terms.wanted:
                self._add_slice(rows, terms)
            elif rows.parent is not None:
                subject = Subject(rows.name, rows.parent, self.spec.name, None)
                self.stage.problems.append(
                    Problem(subject, str(terms.problem), "skipped", self._guards(rows))
                )
            else:
                self.fail(rows.name, str(terms.problem))
                if rows.part is None:  # and so do its parts
                    return

    def _add_slice(self, rows: Slice, terms: Terms) -> None:
        spec = self.spec
        directions, notes = self._directions(rows)
        columns = unique([*self.required, *direction_columns(directions)])
        if COUNT in rows.study.columns:
            spec = spec.model_copy(update={"weights": COUNT, "weight_kind": "frequency"})
            columns.append(COUNT)
        if rows.part is None:  # a part's result must not depend on how other parts are spelt
            read = rows.study.rows.about.account.notes
            notes += unique(read.get(name) for name in columns)
        levels = self._levels(rows, columns)
        design = {name: rows.shared_by_rows(getattr(spec, name)) for name in ("cluster", "strata")}
        job_key = content_key(
            self.settings, rows.fingerprint(columns), directions, notes, design, levels
        )
        guardrail = self._guards(rows)
        others = other_arms(self.found, rows) if guardrail else ()
        watched = [term for term in others if term not in self.listed]
        self.added.append(rows)
        # Files differ in their levels, and a split makes parts that nobody chose.
        excuses = (AbsentLevelError if rows.parent is None else NotEstimableError,)
        to_solve = {}
        for term in (*terms.wanted, *watched):
            key = content_key(job_key, term)
            subject = Subject(rows.name, rows.parent, spec.name, term)
            role: Role = (
                "unlisted" if term in watched else "listed" if term in self.listed else "implied"
            )
            meaning = self.found.relative_to(rows.name, term)
            self.stage.entries.append(
                Entry(subject, key, subject._asdict(), excuses, guardrail, role, meaning)
            )
            if self.cache.claim(key, with_weights=bool(spec.export_weights)):
                to_solve[key] = term
        if not to_solve:
            return
        count = len(self.found.estimand.covariates if directions is None else directions)
        job = UnitJob(
            label=f"{spec.name} on {rows.name}",
            keys=list(to_solve),
            terms=list(to_solve.values()),
            seconds=audit_seconds(spec, self.found.estimand.cost, rows.held, count, len(to_solve)),
            memory=solve_memory(rows.held, len(columns), terms.width),
            runs_user_code=bool(spec.references),
            spec=spec,
            rows=rows.select(columns, levels),
            is_whole=rows.parent is None,
            directions=directions,
            design={name: column for name, column in design.items() if column},
            notes=notes,
        )
        self.stage.jobs.append(job)

    def _guards(self, rows: Slice) -> bool:
        """A part may be too small to judge. But one that lacks a column must not pass unseen."""
        lacks_column = any((rows.part, name) in rows.study.empty for name in self.coding.required)
        return self.is_guardrail and (rows.parent is None or lacks_column)

    def _directions(self, rows: Slice) -> tuple[list[Direction] | None, list[str]]:
        """The directions that these rows have, and a note for each that they lack."""
        split = rows.study.source.split_by
        if self.spec.directions is None:
            if rows.part is not None or split is None or split in self.found.estimand.columns:
                return None, []
            if split in rows.study.unusable:
                return None, [f"{split!r} was not a direction. {rows.study.unusable[split]}"]
            return [*self.found.estimand.covariates, split], []
        kept: list[Direction] = []
        for direction in self.spec.directions:
            names = columns_of(direction)
            present = [name for name in names if name in rows.study.columns]
            if present == names:
                if rows.part is None or names != [split]:
                    kept.append(direction)
            elif present and isinstance(direction, LearnedSpec):
                kept.append(LearnedSpec(learned=present))
        absent = [n for n in direction_columns(self.spec.directions) if n not in rows.study.columns]
        return kept, [f"This study has no column {n!r}, so it was not a direction." for n in absent]

    def _levels(self, rows: Slice, columns: list[str]) -> Levels:
        """As a direction, the split column has a cell for each part, even if it holds numbers."""
        split = rows.study.source.split_by
        if rows.part is None and split in columns and split not in self.found.estimand.columns:
            return self.found.levels[rows.name] | rows.study.split_levels
        return self.found.levels[rows.name]
