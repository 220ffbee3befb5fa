"""Frozen results of `s_value` and `audit`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal

import pandas as pd

from svengine.display import Displayed, ShiftCurve, format_estimate, format_s
from svengine.problem import Problem

OVERALL = "overall"

Verdict = Literal[
    "stable", "undetermined", "no_directions", "fragile", "not_significant", "violated"
]
# From most to least stable.
VERDICTS: tuple[Verdict, ...] = (
    "stable",
    "undetermined",
    "no_directions",
    "fragile",
    "not_significant",
    "violated",
)

# A table as plain columns, which is much cheaper to build and to store than a DataFrame.
Columns = dict[str, list[Any]]


@dataclass(frozen=True, repr=False)
class SValue(Displayed):
    """The smallest shift, overall or along one direction, that reaches the threshold."""

    along: str  # "overall", a column, or columns joined by " × "
    estimate: float
    std_error: float
    threshold: float
    status: Literal["solved", "unreachable"]
    s: float
    kl: float  # infinite when unreachable
    s_adjusted: float  # estimate of the population's s; equals s overall
    ci_low: float  # 95% interval for s
    ci_high: float
    ess: float = float("nan")  # effective rows under the witness; NaN when unreachable
    p_noise: float = float("nan")  # NaN overall, and where the direction is not testable
    p_heterogeneity: float = float("nan")  # the "do the cells differ?" half of p_noise
    wald: float = float("nan")  # its statistic, on the chi-squared scale
    wald_df: int = 0
    movable: bool = True  # False when no shift along this direction changes the estimate
    testable: bool = True  # False when there are too few rows or clusters to tell signal from noise
    carrying_rows: int = 0  # overall: how few rows make up half of the move to the threshold
    concentrated: bool = False  # overall: that is a handful of rows
    note: str = ""
    cell_columns: Columns = field(default_factory=dict)
    mover_columns: Columns = field(default_factory=dict)
    witness: Callable[[], pd.Series] | None = field(default=None, compare=False)

    @cached_property
    def weights(self) -> pd.Series | None:
        """The witness: weights on the rows used, summing to 1. None when unreachable."""
        return None if self.witness is None else self.witness()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Along a direction: each cell's rows, effect, and share before and after the shift."""
        return pd.DataFrame(self.cell_columns)

    @cached_property
    def movers(self) -> pd.DataFrame:
        """Overall: the variables whose means the witness moves most."""
        return pd.DataFrame(self.mover_columns)

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        overall = self.along == OVERALL
        facts: dict[str, object] = {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "threshold": self.threshold,
            "s": self.s,
            "kl": self.kl,
            "s_adjusted": None if overall else self.s_adjusted,
            "95% interval": f"[{format_s(self.ci_low)}, {format_s(self.ci_high)}]",
            "p_noise": None if overall else self.p_noise,
            "half of the move": f"{self.carrying_rows} rows" if self.carrying_rows else None,
            "note": self.note or None,
        }
        if overall:
            return "Overall s-value", facts, self.movers
        shown = ["cell", "n", "effect", "share", "shifted_share"]
        return f"s-value along {self.along}", facts, self.cells[shown]


_NOT_IN_TABLE = {"estimate", "std_error", "threshold", "cell_columns", "mover_columns", "witness"}
_TABLE_FIELDS = [each.name for each in fields(SValue) if each.name not in _NOT_IN_TABLE]


@dataclass(frozen=True, repr=False)
class Audit(Displayed):
    """Every s-value of one estimand, and the verdict drawn from them."""

    verdict: Verdict
    reason: str  # one sentence that explains the verdict
    estimate: float
    std_error: float
    estimate_low: float  # 95% interval for the estimate
    estimate_high: float
    threshold: float
    expect: str | None
    n: int  # rows used, counting frequency weights
    rows_dropped: int
    worst_direction: str | None
    results: Mapping[str, SValue]  # "overall" first, then each direction
    significant: frozenset[str] = frozenset()  # directions that pass the noise test together
    cutoff: float = 0.6
    notes: tuple[str, ...] = ()
    curve_columns: Columns = field(default_factory=dict)
    # What pooling over studies reads, so that it needs no second fit.
    problem: Problem | None = field(default=None, compare=False)
    direction_columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def s(self) -> float:
        return self.results[OVERALL].s

    @property
    def kl(self) -> float:
        return self.results[OVERALL].kl

    @property
    def rank_key(self) -> tuple[int, float, float]:
        """Sorting by this puts the most stable audit first."""
        upper_ends = [r.ci_high for r in self.results.values() if r.along != OVERALL and r.movable]
        return (
            VERDICTS.index(self.verdict),
            max(upper_ends, default=0.0),
            self.results[OVERALL].ci_high,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy sent to another process leaves the fitted model, and its rows, behind."""
        return vars(self) | {"problem": None}

    def to_columns(self) -> dict[str, Columns]:
        """The four tables as plain columns. A table without rows has no columns."""
        results = self.results.values()
        return {
            "s_values": self._table_columns(),
            "cells": stacked(
                {"along": [r.along] * len(r.cell_columns["cell"]), **r.cell_columns}
                for r in results
                if r.cell_columns
            ),
            "movers": self.results[OVERALL].mover_columns,
            "curves": self.curve_columns,
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for "overall" and for each direction."""
        return pd.DataFrame(self._table_columns(), index=list(self.results))

    @cached_property
    def curves(self) -> ShiftCurve:
        """Columns along, kl, lower and upper."""
        curves = ShiftCurve(self.curve_columns, columns=["along", "kl", "lower", "upper"])
        curves.attrs.update(threshold=self.threshold, estimate=self.estimate)
        return curves

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        facts: dict[str, object] = {
            "estimate": format_estimate(self.estimate, self.estimate_low, self.estimate_high),
            "threshold": self.threshold,
            "n": self.n,
            "notes": self.notes or None,
        }
        shown = ["along", "s", "kl", "s_adjusted", "ci_low", "ci_high", "p_noise"]
        return f"{self.verdict}: {self.reason}", facts, self.table[shown]

    def _table_columns(self) -> Columns:
        table = {name: [getattr(r, name) for r in self.results.values()] for name in _TABLE_FIELDS}
        return table | {"significant": [along in self.significant for along in self.results]}


def stacked(tables: Iterable[Columns]) -> Columns:
    stacked: Columns = {}
    for table in tables:
        for name, values in table.items():
            stacked.setdefault(name, []).extend(values)
    return stacked
