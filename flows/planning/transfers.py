"""Transfers: an estimate, or a fitted model, carried from one study to a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import svengine as sv
from flows.errors import describe
from flows.planning.jobs import Entry, Job, Outcomes, Problem, Result, Stage, Subject, content_key
from flows.planning.result_cache import ResultCache
from flows.planning.solving import solve_memory, weights_table
from flows.planning.terms import outline
from flows.scanning.catalog import Catalog, Request, Selection, Slice, scan
from flows.scanning.columns import (
    candidate_columns,
    carried,
    named_variables,
    required_columns,
    transfer_columns,
    unique,
)
from flows.spec import DataTable, EstimandSpec, PublishedSpec, Spec, TransferSpec
from svengine.errors import DataError
from svengine.meta.pooling.between import site_interval


@dataclass(kw_only=True)
class TransferJob(Job):
    spec: EstimandSpec
    term: str | None
    source: Selection
    target: Selection | dict[str, Any]
    options: dict[str, Any]
    between: tuple[float, int] | None  # the variance between studies, and how many there are
    export_weights: bool | list[str]

    def run(self) -> Outcomes:
        source, estimand = self.source.frame(), self.spec.build()
        target = self.target.frame() if isinstance(self.target, Selection) else self.target
        result: Any
        if self.term is None:
            result = sv.risk_transfer(source, target, **self.options)
        else:
            result = sv.transfer(source, target, estimand.for_term(self.term), **self.options)
        tables = result.to_columns()
        if self.between:
            low, high = site_interval(result.estimate, result.std_error, *self.between)
            tables["transfers"] |= {"pi_low": [low], "pi_high": [high]}
        weights = weights_table(source, {"transfer": result}, self.export_weights)
        return {self.keys[0]: Result(tables, weights)}


def plan_transfers(
    spec: Spec, catalog: Catalog, pools: Sequence[Entry], cache: ResultCache
) -> Stage:
    stage = Stage()
    pooled = {pool.subject[1:]: pool.key for pool in pools if pool.key not in cache.troubles}
    for transfer in spec.transfers:
        try:
            _Planner(spec, transfer, catalog, cache).add_to(stage, pooled)
        except Exception as error:
            stage.problems.append(Problem(_subject(transfer, None), describe(error)))
    return stage


def _subject(transfer: TransferSpec, term: str | None) -> Subject:
    return Subject(f"transfer {transfer.name}", None, transfer.estimand, term)


class _Planner:
    """Adds one [[transfers]] table to a stage, as a job for each term."""

    def __init__(
        self, spec: Spec, transfer: TransferSpec, catalog: Catalog, cache: ResultCache
    ) -> None:
        self.transfer, self.cache = transfer, cache
        self.spec = spec.estimand(transfer.estimand)
        own = catalog.of(spec, self.spec)  # which has the parts that a bad column spares
        is_own = spec.locate(transfer.source)[0] in own.studies
        self.source = (own if is_own else catalog).find(transfer.source)
        self.target = _find_target(spec, transfer, catalog)
        fellows = own.slices() if self.spec.pool else []
        slices = {each.name: each for each in (*fellows, self.source)}
        earlier = cache.baselines[self.spec.name]
        named = transfer.terms or self.spec.terms
        self.found = outline(self.spec, list(slices.values()), named, catalog, earlier)
        self.levels = self.found.levels[self.source.name]

    def add_to(self, stage: Stage, pooled: dict[Any, str]) -> None:
        transfer, spec, found = self.transfer, self.spec, self.found
        source_columns, target_columns, options = self._inputs()
        own = found.terms[self.source.name]
        if problems := found.mistakes or ([] if own.wanted else [str(own.problem)]):
            raise DataError(" ".join(problems))
        target, target_content = self._target(target_columns)
        settings = content_key(
            spec.identity(),
            [self.source.fingerprint(source_columns), target_content],
            [self.levels, options, transfer.export_weights],
        )
        stage.lists["run_rare_levels"] += found.rare_levels
        size = self.source.size + (self.target.size if isinstance(self.target, Slice) else 0)
        terms: Sequence[str | None] = [None] if transfer.method == "risk" else own.wanted
        for term in terms:
            between = self._between(pooled.get((self.source.parent, spec.name, term)))
            key = content_key(settings, term, between)
            row = transfer.model_dump(include={"name", "estimand", "source"})
            row |= {"term": term, "target": transfer.target_name}
            stage.entries.append(Entry(_subject(transfer, term), key, row))
            if self.cache.claim(key, with_weights=bool(transfer.export_weights)):
                job = TransferJob(
                    label=f"transfer {transfer.name}",
                    keys=[key],
                    seconds=(0.03 + size * 2e-6) * (20 if transfer.method == "risk" else 1),
                    memory=solve_memory(size, len(source_columns), own.width),
                    runs_user_code=bool(spec.references),
                    spec=spec,
                    term=term,
                    source=self.source.select(source_columns, self.levels),
                    target=target,
                    options=options,
                    between=between,
                    export_weights=transfer.export_weights,
                )
                stage.jobs.append(job)

    def _inputs(self) -> tuple[list[str], list[str], dict[str, Any]]:
        """The source's columns, the target's, and the arguments of the engine's call."""
        transfer, spec, estimand = self.transfer, self.spec, self.found.estimand
        source_columns = required_columns(spec, estimand) + carried(transfer.export_weights)
        options: dict[str, Any] = {
            "weights": spec.weights,
            "target_weights": transfer.target_weights,
        }
        if transfer.method == "risk":
            target_columns = list(estimand.columns)
            family = getattr(estimand, "family", "gaussian")
            options |= spec.arguments | {"gamma": transfer.gamma, "family": family}
        else:
            target_columns = self._variables()
            source_columns += target_columns
            options |= transfer.model_dump(include={"match", "moments", "variables"})
            options |= {"weight_kind": spec.weight_kind, **spec.claim()}
            for name in ("cluster", "strata"):
                if column := self.source.shared_by_rows(getattr(spec, name)):
                    options[name] = column
            if isinstance(self.target, PublishedSpec):
                options["target_n"] = self.target.n
            elif spec.directions and not named_variables(transfer):
                options["variables"] = list(target_columns)
        if isinstance(self.target, Slice):
            there = self.target.study
            target_columns += [name for name in unique([spec.weights]) if name in there.available]
            if there.columns.keys() >= set(estimand.columns):  # then it has an estimate of its own
                own = required_columns(spec, estimand)
                target_columns += [name for name in own if name in there.columns]
        self.source.require(source_columns)
        return unique(source_columns), unique([*target_columns, transfer.target_weights]), options

    def _variables(self) -> list[str]:
        """A variable that the transfer names must be there. Any other is used if it is."""
        names = candidate_columns(self.transfer, self.spec, self.found.estimand)
        if named_variables(self.transfer) or isinstance(self.target, PublishedSpec):
            return list(names)
        sides = (self.source, self.target)
        split = {side.study.source.split_by for side in sides if side.part is not None}
        shared = [name for name in names if all(name in side.study.available for side in sides)]
        return [name for name in shared if name not in split]

    def _target(self, columns: list[str]) -> tuple[Selection | dict[str, Any], object]:
        """The target for the job, and its content for the key."""
        if isinstance(self.target, PublishedSpec):
            return self.target.figures(), self.target.figures()
        self.target.require(columns)
        return self.target.select(columns, self.levels), self.target.fingerprint(columns)

    def _between(self, pool: str | None) -> tuple[float, int] | None:
        """What this way of matching leaves unexplained between the source's fellow studies."""
        if pool is None:
            return None
        method = self.transfer.match if isinstance(self.transfer.match, str) else "naive"
        backtests, pools = (
            self.cache.rows(name, [pool])[pool] for name in ("pool_backtests", "pools")
        )
        for row in [each for each in backtests if each["method"] == method] + pools:
            if row["tau2"] is not None and row["tau2"] >= 0:
                return float(row["tau2"]), int(row["k"])
        return None


def _find_target(spec: Spec, transfer: TransferSpec, catalog: Catalog) -> Slice | PublishedSpec:
    target = transfer.target
    if isinstance(target, DataTable):
        source, columns = target.source(transfer.target_name), transfer_columns(spec, transfer)
        return Slice(catalog.near_rows(scan, Request(source, columns), catalog.folder), None)
    return catalog.find(target) if isinstance(target, str) else target
