"""The frozen result of `transfer`."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import pandas as pd

from svengine.display import Displayed, format_estimate, format_interval, format_number
from svengine.results import Columns
from svengine.transport.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False, repr=False)
class Transfer(Displayed):
    """An estimate for the target population. Intervals are at 95%."""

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
    weights: pd.Series = field(repr=False)  # on the source rows used, summing to 1
    balance_columns: Columns = field(repr=False)
    diagnostics: Diagnostics = field(repr=False)
    pi_low: float = float("nan")  # allows for what else differs; see AcrossStudies.widen
    pi_high: float = float("nan")
    method: str = "moments"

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
        """The two tables as plain columns."""
        names = [each.name for each in fields(self) if each.repr]
        names += ["error_diagnostic", "conditional_error_diagnostic"]
        row = {name: [getattr(self, name)] for name in names} | {"notes": [list(self.notes)]}
        return {"transfers": row, "balance": self.balance_columns}

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        widened = pd.notna(self.pi_low)
        facts: dict[str, object] = {
            "estimate": format_estimate(self.estimate, self.ci_low, self.ci_high),
            "a new site": format_interval(self.pi_low, self.pi_high) if widened else None,
            "naive": self.naive,
            "reason": self.reason,
            "kl": self.kl,
            "ess": f"{format_number(self.ess)} of {self.n:,}",
            "notes": " ".join(self.notes) or None,
        }
        shown = ["variable", "moment", "before", "after", "strength", "p_value"]
        return f"Transfer (match: {self.match})", facts, self.balance[shown]
