"""The frozen results of `transfer` and `risk_transfer`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import pandas as pd

from svengine.data.formulas.design import Design
from svengine.data.tables import as_frame, as_numbers, read_column
from svengine.display import Displayed, format_estimate, format_interval, format_number
from svengine.estimands import GLM
from svengine.forecast import Forecast
from svengine.models.glm.families import FAMILIES
from svengine.quantity import Named, Quantity
from svengine.results import Columns
from svengine.transfer.diagnostics import Diagnostics

_MOST_PRINTED = 12  # parts of a change; of more, only the totals are


@dataclass(frozen=True, eq=False, repr=False)
class Transfer(Named, Displayed):
    """A forecast for the target, and its value if only the covariates differed. Ranges are 95%."""

    forecast: Forecast = field(repr=False)
    match: str  # "guided", "all" or "columns"
    matched: list[str]  # the variables that the weights follow, fully or in part
    reason: str  # what was chosen, and why
    estimate: float
    std_error: float
    ci_low: float  # assumes that the populations differ only in the candidate variables
    ci_high: float
    naive: float  # the source's own estimate
    naive_std_error: float
    kl: float
    ess: float
    max_weight: float  # the largest share of the weight on one observation
    n: int
    n_target: int | None
    notes: tuple[str, ...]
    overlap: str  # where the source cannot speak for the target, or ""; also the first note
    quantity: Quantity = field(repr=False)
    arm_ess: Mapping[str, float] = field(repr=False)  # by arm, if the estimate compares two
    weights: pd.Series = field(repr=False)  # on the source rows used, summing to 1
    balance_columns: Columns = field(repr=False)
    diagnostics: Diagnostics = field(repr=False)
    target_estimate: float | None  # its own, if it has outcomes
    target_std_error: float | None
    change_summary: str | None  # `change`, in a sentence
    change_columns: Columns = field(repr=False)
    pi_low: float = float("nan")  # allows for what else differs; see AcrossStudies.widen
    pi_high: float = float("nan")
    method: str = "moments"

    @cached_property
    def change(self) -> pd.DataFrame | None:
        """From the source's estimate to the target's own: total, mix, each variable, and rest."""
        return pd.DataFrame(self.change_columns) if self.change_columns else None

    @property
    def least_arm_ess(self) -> float:
        """The effective rows of the thinner arm; NaN if the estimate compares no arms."""
        return min(self.arm_ess.values(), default=float("nan"))

    @property
    def error_diagnostic(self) -> float:
        """The error that any shift could leave, judged at the source only. Not a bound."""
        return self.diagnostics.marginal

    @property
    def conditional_error_diagnostic(self) -> float:
        """The same, for a shift in the candidate variables alone."""
        return self.diagnostics.conditional

    @cached_property
    def balance(self) -> pd.DataFrame:
        """Each moment in the source, the target and the weighted source."""
        return pd.DataFrame(self.balance_columns)

    def to_columns(self) -> dict[str, Columns]:
        """The tables as plain columns. A table without rows has no columns."""
        row = _row(self, "error_diagnostic", "conditional_error_diagnostic", "least_arm_ess")
        row |= {name: [value] for name, value in self.forecast.to_columns().items()}
        return {
            "transfers": row | self.name_columns() | {"threshold": [self.forecast.threshold]},
            "balance": self.balance_columns,
            "transfer_changes": self.change_columns,
        }

    def _change_facts(self) -> dict[str, object]:
        if self.target_estimate is None or self.target_std_error is None:
            return {}
        own, reach = self.target_estimate, 1.96 * self.target_std_error
        rows = zip(*self.change_columns.values(), strict=True)
        parts = [f"{part} {format_estimate(*figures)}" for part, _, *figures in rows]
        return {
            "the target's own": format_estimate(own, own - reach, own + reach),
            "change": self.change_summary,
            "its parts": parts if len(parts) <= _MOST_PRINTED else [*parts[:2], parts[-1]],
        }

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        widened = pd.notna(self.pi_low)
        facts: dict[str, object] = {
            "overlap": self.overlap or None,
            "forecast": self.forecast.summary,
            **self._change_facts(),
            "if only these covariates differed": format_estimate(
                self.estimate, self.ci_low, self.ci_high
            ),
            **self.name_facts(self.estimate, self.ci_low, self.ci_high),
            "a new site": format_interval(self.pi_low, self.pi_high) if widened else None,
            "naive": self.naive,
            "reason": self.reason,
            "kl": self.kl,
            "ess": f"{format_number(self.ess)} of {self.n:,}",
            "ess by arm": [f"{arm} {rows:.0f}" for arm, rows in self.arm_ess.items()] or None,
            "basis": self.forecast.basis,
            "notes": " ".join(self.notes[bool(self.overlap) :]) or None,
        }
        shown = ["variable", "moment", "before", "after", "strength", "p_value"]
        return f"Transfer (match: {self.match})", facts, self.balance[shown]


@dataclass(frozen=True, eq=False, repr=False)
class RiskTransfer(Displayed):
    """A predictive model adapted to a target. Losses are mean squared errors or deviances."""

    reason: str
    gamma: float  # the loss allowed on the labelled target rows
    loss: float  # cross-validated on them
    naive_loss: float  # of the unweighted model on them
    kl: float
    ess: float
    max_weight: float
    n: int
    n_target: int
    notes: tuple[str, ...]
    coefficients: pd.Series = field(repr=False)
    naive_coefficients: pd.Series = field(repr=False)
    weights: pd.Series = field(repr=False)  # on the source rows used, summing to 1
    path: pd.DataFrame = field(repr=False)  # gamma, kl and cv_loss of each candidate
    estimand: GLM = field(repr=False)
    design: Design = field(repr=False)
    method: str = "risk"

    def predict(self, frame: pd.DataFrame, naive: bool = False) -> pd.Series:
        """The expected outcome of each row; NaN where a predictor is missing."""
        frame, offset = as_frame(frame), self.estimand.offset
        complete = np.ones(len(frame), dtype=bool)
        for name in [*self.design.formula.covariates, *filter(None, [offset])]:
            complete &= read_column(frame, name).notna().to_numpy()
        coefficients = self.naive_coefficients if naive else self.coefficients
        predictor = np.full(len(frame), np.nan)
        if complete.any():
            predictor[complete] = self.design.matrix_for(frame[complete]) @ coefficients.to_numpy()
        if offset:
            predictor += as_numbers(read_column(frame, offset))
        return pd.Series(FAMILIES[self.estimand.family].mean(predictor), frame.index)

    def to_columns(self) -> dict[str, Columns]:
        """The same tables as a moment transfer has, but with no rows of balance."""
        return {"transfers": _row(self), "balance": {}}

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        facts = {
            name: getattr(self, name) for name in ("reason", "loss", "naive_loss", "kl", "ess")
        }
        table = pd.DataFrame({"adapted": self.coefficients, "naive": self.naive_coefficients})
        return "Risk-constrained transfer", facts | {"notes": " ".join(self.notes) or None}, table


def _row(result: Transfer | RiskTransfer, *properties: str) -> Columns:
    names = [*(each.name for each in fields(result) if each.repr), *properties]
    return {name: [getattr(result, name)] for name in names} | {"notes": [list(result.notes)]}
