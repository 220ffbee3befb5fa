"""A forecast as users read it: a range, and the chance that a finding holds."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import pandas as pd

from svengine.display import Displayed, format_chance, format_estimate
from svengine.display.notation import Notation
from svengine.errors import ArgumentError, NotEstimableError
from svengine.forecast.limits import UNLIMITED
from svengine.forecast.mixture import Mixture
from svengine.forecast.profile import Profile, Shift

RANGE_LEVEL = 0.95
_MOST_VARIANCE = 2.0  # of a replication on a logit or log scale: as if half an event were added


@dataclass(frozen=True, repr=False)
class Forecast(Displayed):
    """The value in another population: one that differs as regions, years and sites do.

    Attributes:
        estimate: The point forecast, on the scale of the study's own estimate. It is the median,
            but for a transfer, where it stays nearer the source's value.
        low, high: A 95% range for the true value there.
        p_holds: The chance that it lies on `side` of `threshold`.
        side: "above" or "below": the side that `expect` asks for, or else the estimate's own.
        family: Whose constants it uses: "coefficient", "effect", "mean", "loss", "auc" or
            "published".
        basis: What it rests on, in words.

    >>> import numpy as np, svengine as sv
    >>> x = np.linspace(0, 1, 400)
    >>> df = pd.DataFrame({"x": x, "y": x + np.sin(999 * x)})
    >>> forecast = sv.audit(df, sv.OLS("y ~ x"), curves=False).forecast
    >>> forecast.side, forecast.p_holds > forecast.replication(50).p_holds
    ('above', True)
    """

    estimate: float
    low: float
    high: float
    p_holds: float
    threshold: float
    side: str
    family: str
    basis: str
    # What the model read; of several studies, the most precise, with the limits that they share.
    profile: Profile
    # The whole distribution, on the scale of the profile's limits. None if nothing is known.
    mixture: Mixture | None = field(default=None, compare=False)
    shown_as: str = "number"  # as in `Quantity`
    shift: Shift | None = None

    def replication(self, n: float) -> "Forecast":
        """The forecast of the estimate that a study of `n` rows there, of like design, would get.

        That adds the study's sampling variance, se² × the rows behind se / `n`.
        """
        if not isinstance(n, Real) or isinstance(n, bool) or not n >= 1:
            raise ArgumentError(f"n is a study's number of rows, at least 1, not {n!r}.")
        if self.mixture is None:
            return self
        if math.isnan(self.mixture.row_variances.sum()):
            raise NotEstimableError(
                "Published estimates do not say how many rows lie behind them, so the error of a "
                "study of n rows is unknown. Pool the studies' tables with across_studies."
            )
        # On the logit or log scale, the variance of a tiny study would grow without bound.
        is_linked = self.profile.limits != UNLIMITED
        spare = is_linked * self.mixture.row_variances.min() / _MOST_VARIANCE
        return self.read_from(self.mixture.observed_in(n + spare), n)

    def read_from(self, mixture: Mixture, rows: float = math.inf) -> "Forecast":
        """With the range and the chance of this distribution, for an estimate from so many rows."""
        limits, shares = self.profile.limits, ((1 - RANGE_LEVEL) / 2, (1 + RANGE_LEVEL) / 2)
        low, high = (limits.unlink(float(mixture.quantile(share))) for share in shares)
        if math.isfinite(limits.width):  # a share within half a row of a limit is at that limit
            half_row = limits.width / (2 * rows)
            low = limits.low if low - limits.low < half_row else low
            high = limits.high if limits.high - high < half_row else high
        below = min(float(mixture.below(limits.link(self.threshold))), 1.0)
        least, most = self.profile.least, self.profile.most
        low, high = (min(max(end, least), most) for end in (low, high))
        # What lies past a cut counts as just inside it, or as on it if the quantity can be there.
        on_cut = self.profile.can_be_least and self.threshold == least and self.side == "above"
        if not (least < self.threshold < most or on_cut):
            below = float(self.threshold >= most)
        p_holds = below if self.side == "below" else 1 - below
        estimate = min(max(self.estimate, low), high)
        return replace(
            self, estimate=estimate, low=low, high=high, p_holds=p_holds, mixture=mixture
        )

    def to_columns(self) -> dict[str, Any]:
        """The stored figures, by their names in the warehouse."""
        return {
            "p_holds": self.p_holds,
            "forecast_estimate": self.estimate,
            "forecast_low": self.low,
            "forecast_high": self.high,
            "forecast_side": self.side,
            "forecast_basis": self.basis,
        }

    @property
    def summary(self) -> str:
        """The range and the chance on one line."""
        figures = self.estimate, self.low, self.high
        reach, say = format_estimate(*figures), Notation()
        if self.shown_as in ("ratio", "date"):  # few can read a logarithm, or days since 1970
            say = Notation(self.shown_as)
            reach += f", or as a {self.shown_as} {say.estimate(*figures)}"
        if not self.profile.low < self.threshold < self.profile.high:  # as a loss against 0
            return reach
        side = f"{self.side} {say.exact(self.threshold)}"
        return f"{reach}; chance of being {side}: {format_chance(self.p_holds)}"

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        return f"Forecast: {self.summary}", {"basis": self.basis}, None


def read_forecast(
    mixture: Mixture, estimate: float, threshold: float, side: str, basis: str, study: Profile
) -> Forecast:
    """From a distribution on the unbounded scale of the study's limits."""
    low, high = study.limits
    unread = Forecast(estimate, low, high, 0.5, float(threshold), side, study.family, basis, study)
    return unread.read_from(mixture)


def check_claim(threshold: float, expect: str | None) -> None:
    """Refuse a threshold or a side for which no chance can be given."""
    if not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise ArgumentError(f"`threshold` must be a finite number, not {threshold!r}.")
    if expect not in (None, "above", "below"):
        raise ArgumentError(f"expect is 'above' or 'below', not {expect!r}.")


def side_to_hold(estimate: float, threshold: float, expect: str | None) -> str:
    """The side of the threshold that was asked for, or else the estimate's own."""
    return expect or ("above" if estimate >= threshold else "below")
