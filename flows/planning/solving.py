"""What a worker does for a unit: call the engine, and turn its result into the warehouse's rows."""

from collections.abc import Mapping
from copy import copy
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pandas as pd

import svengine as sv
from flows.errors import attempt
from flows.planning.jobs import Job, Outcomes, Result, as_json
from flows.scanning.catalog import Selection
from flows.scanning.columns import carried
from flows.spec import EstimandSpec, LearnedSpec
from flows.spec.estimands import Direction
from svengine.errors import NotEstimableError, SvengineError
from svengine.estimands import Estimand
from warehouse.results.store import as_columns

_LEARNER_SECONDS = 0.3  # to fit one learned direction
# Stored under the names that they have on an `Audit`.
_AUDIT_FIELDS = (
    *("verdict", "reason", "estimate", "std_error", "estimate_low", "estimate_high", "threshold"),
    *("expect", "cutoff", "n", "rows_dropped", "s", "kl", "worst_direction", "rank_key"),
    *("tolerance", "rows_needed", "error_note", "headline", "next_step"),
)


@dataclass(kw_only=True)
class UnitJob(Job):
    """Some terms of one estimand on one study, which share a fit."""

    spec: EstimandSpec
    rows: Selection
    is_whole: bool
    terms: list[str]  # in the order of `keys`
    directions: list[Direction] | None
    design: dict[str, Any]  # the columns of clusters and strata
    notes: list[str]

    def run(self) -> Outcomes:
        frame, estimand = self.rows.frame(), self.spec.build()
        directions = None if self.directions is None else [*map(_for_engine, self.directions)]
        terms, options = self.terms if estimand.has_terms else None, self.spec.audit_options()
        try:
            audits = sv.audit_terms(frame, estimand, terms, directions, **self.design, **options)
        except NotEstimableError as error:
            audits = {term: copy(error) for term in self.terms}
        design = self.design | {name: options[name] for name in ("weights", "weight_kind")}
        for term, audit in audits.items():
            if isinstance(audit, NotEstimableError) and self.spec.pool:
                summarise = partial(sv.summarise_failure, **design)
                summary = attempt(summarise, audit, frame, estimand.for_term(term))
                audit.summary = summary if isinstance(summary, dict) else None
        # Some of a result is worked out only now, and may fail alone.
        return {
            key: attempt(self._result, audits[term], estimand, frame)
            for key, term in zip(self.keys, self.terms, strict=True)
        }

    def _result(
        self, audit: sv.Audit | SvengineError, estimand: Estimand, frame: pd.DataFrame
    ) -> Result:
        if isinstance(audit, SvengineError):
            raise audit
        unit = {name: getattr(audit, name) for name in _AUDIT_FIELDS} | {
            "kind": estimand.kind,
            "description": estimand.description,
            "notes": [*audit.notes, *self.notes],
            "rows_to_drop": None,
            "clusters_to_drop": None,
            "stated_shift": audit.stated_shift and asdict(audit.stated_shift),
            # As text it travels to the warehouse far faster than as thousands of numbers.
            "summary": as_json(sv.summarise_study(audit)).decode(),
        }
        unit |= asdict(audit.quantity) | audit.forecast.to_columns()
        # Each removal is checked by a fresh fit, and training learners again costs a whole audit.
        if not (isinstance(estimand, sv.ATE) and estimand.covariates):
            unit["rows_to_drop"] = audit.rows_to_drop_count
            unit["clusters_to_drop"] = audit.clusters_to_drop
        dropped = [
            {"column_name": each.column, "reason": each.reason, "rows": each.rows}
            for each in audit.dropped
        ]
        tables = {"units": as_columns([unit]), "dropped": as_columns(dropped), **audit.to_columns()}
        return Result(tables, weights_table(frame, audit.results, self.spec.export_weights))


def audit_seconds(spec: EstimandSpec, cost: float, rows: int, directions: int, terms: int) -> float:
    """A rough guess. Like the one at memory, it sizes batches and never changes a result."""
    solves = (1 + directions) * (0.003 + rows * 2e-7) * (2.5 if spec.curves else 1)
    learners = sum(isinstance(each, LearnedSpec) for each in spec.directions or ())
    return (solves * cost + learners * _LEARNER_SECONDS) * (1 + (terms - 1) / 3)


def solve_memory(rows: int, columns: int, width: int) -> int:
    """The frame, a few copies of a design that is `width` columns wide, and its cross-products."""
    working = max(3 * width + 8, width + 20)  # however narrow, a solver holds 20 numbers a row
    return 8 * (rows * (columns + working) + 64 * width**2)


def weights_table(
    frame: pd.DataFrame, results: Mapping[str, Any], export: bool | list[str]
) -> pd.DataFrame | None:
    """The results' weights, if they are to be exported: a row for each of the study's, in order."""
    if not export:
        return None
    weights = {f"weight_{name}": r.weights for name, r in results.items() if r.weights is not None}
    return frame[carried(export)].assign(**{"row": range(1, len(frame) + 1), **weights})


def _for_engine(direction: Direction) -> Any:
    return sv.Learned(tuple(direction.learned)) if isinstance(direction, LearnedSpec) else direction
