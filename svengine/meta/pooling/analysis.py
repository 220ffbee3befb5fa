"""`meta_analysis`: pool estimates that come with standard errors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from svengine.display import Displayed, format_estimate, format_interval, format_s
from svengine.display.plots import ForestRow, fitted_rows, plot_forest
from svengine.errors import NotEstimableError
from svengine.forecast import Forecast, Profile, backtest_pool, forecast_pool
from svengine.forecast.limits import UNLIMITED, Limits
from svengine.forecast.result import check_claim
from svengine.meta.pooling.between import between_study_s, interval_at, s_interval, t_margin
from svengine.meta.pooling.leave_one_out import leave_one_out
from svengine.meta.pooling.moderators import meta_regression
from svengine.meta.pooling.reml import RandomEffects
from svengine.meta.pooling.studies import Moderators, Studies, read_studies
from svengine.quantity import Named, Quantity
from svengine.results import Columns

_FEW_STUDIES = 5  # with fewer, the interval for τ² usually spans orders of magnitude


@dataclass(frozen=True, eq=False, repr=False)
class MetaAnalysis(Named, Displayed):
    """A random-effects fit by REML with Knapp–Hartung. All intervals are at 95%."""

    k: int  # studies pooled
    estimate: float
    std_error: float
    ci_low: float
    ci_high: float
    fixed_estimate: float
    fixed_std_error: float
    tau2: float  # variance of the true effects between studies
    tau2_low: float
    tau2_high: float
    i2: float  # in percent
    q: float
    q_p: float
    pi_low: float  # prediction interval for a new study's true effect
    pi_high: float
    pi_wide_low: float  # the same, if τ² is as large as its interval allows
    pi_wide_high: float
    threshold: float
    s: float  # the s-value for a shift in the mix of studies
    s_low: float
    s_high: float
    notes: tuple[str, ...]
    inputs: Studies = field(repr=False)
    moderator_columns: Columns = field(repr=False)
    quantity: Quantity = field(repr=False)  # unknown for plain estimates
    expect: str | None = field(default=None, repr=False)
    # What the forecast knows of each audited study, by its position.
    profiles: Mapping[int, Profile] = field(default_factory=dict, repr=False)
    cuts: Limits = field(default=UNLIMITED, repr=False)  # which its intervals do not pass
    reported: Studies | None = field(default=None, repr=False)  # if `inputs` are not their own

    @cached_property
    def forecast(self) -> Forecast:
        """For a new study's true value. Unlike `pi_low` and `pi_high`, it suits two studies."""
        made = forecast_pool(self._pooled_profiles, self.threshold, self.expect)
        return replace(made, shown_as=self.quantity.shown_as)

    @property
    def forecast_tested(self) -> int:
        """How many studies the backtest forecasts, each from the others."""
        return self.k

    @cached_property
    def forecast_covered(self) -> int:
        """How many of their estimates lay in the range forecast for them."""
        return sum(backtest_pool(self._pooled_profiles))

    @cached_property
    def _pooled_profiles(self) -> list[Profile]:
        given = self.inputs
        return [
            self.profiles.get(at) or Profile("published", given.estimates[at], given.std_errors[at])
            for at in np.flatnonzero(given.usable).tolist()
        ]

    @property
    def left_out(self) -> dict[Any, str]:
        """The reason for each study that is not pooled."""
        return {self.inputs.names[at]: reason for at, reason in self.inputs.reasons.items()}

    @cached_property
    def studies(self) -> pd.DataFrame:
        """Each study's weight, and the pooled result without it."""
        return pd.DataFrame(self._study_columns())

    @cached_property
    def moderators(self) -> pd.DataFrame:
        """The coefficients of the meta-regression."""
        return pd.DataFrame(self.moderator_columns)

    def plot(self, ax: Any = None) -> Any:
        """A forest plot of the studies, the pooled estimate and the forecast, by matplotlib."""
        given = self.reported or self.inputs
        used = given.usable
        names = [str(name) for name, usable in zip(given.names, used, strict=True) if usable]
        rows = [
            *fitted_rows(names, given.estimates[used], given.std_errors[used]),
            ForestRow("Pooled", self.estimate, self.ci_low, self.ci_high, "D"),
            ForestRow("A new study", low=self.forecast.low, high=self.forecast.high, marker=""),
        ]
        return plot_forest(rows, self.threshold, self.quantity if self.scale else None, None, ax)

    def to_columns(self) -> dict[str, Columns]:
        """The tables as plain columns. A table without rows has no columns."""
        row = {each.name: [getattr(self, each.name)] for each in fields(self) if each.repr}
        backtest = {name: getattr(self, name) for name in ("forecast_covered", "forecast_tested")}
        row |= {name: [value] for name, value in (self.forecast.to_columns() | backtest).items()}
        return {
            "pools": row | self.name_columns() | {"notes": [list(self.notes)]},
            "pool_studies": self._study_columns(),
            "pool_moderators": self.moderator_columns,
        }

    def _summary(self) -> tuple[str, dict[str, object], pd.DataFrame | None]:
        facts: dict[str, object] = {
            "estimate": format_estimate(self.estimate, self.ci_low, self.ci_high),
            **self.name_facts(self.estimate, self.ci_low, self.ci_high),
            "forecast": self.forecast.summary,
            "its backtest": f"covered {self.forecast_covered} of {self.k} studies, each left out",
            "prediction interval": f"{format_interval(self.pi_low, self.pi_high)}, or "
            f"{format_interval(self.pi_wide_low, self.pi_wide_high)} at the upper end of tau2",
            "tau2": format_estimate(self.tau2, self.tau2_low, self.tau2_high),
            "i2": f"{self.i2:.0f}%",
            "s": f"{format_s(self.s_low)} to {format_s(self.s_high)} (point {format_s(self.s)})",
            "notes": " ".join(self.notes) or None,
        }
        return f"Random effects over {self.k} studies", facts, self.moderators

    def _study_columns(self) -> Columns:
        given, own = self.inputs, self.reported or self.inputs
        variances = given.std_errors[given.usable] ** 2
        weights = 1 / (variances + self.tau2)
        pooled = {"weight": weights / weights.sum()}
        pooled |= leave_one_out(given.estimates[given.usable], variances)
        pooled |= {name: pooled[name].clip(*self.cuts) for name in ("loo_ci_low", "loo_ci_high")}
        spread = np.full((len(pooled), len(given.names)), np.nan)
        spread[:, given.usable] = list(pooled.values())
        return {
            "study": list(given.names),
            "estimate": own.estimates.tolist(),
            "std_error": own.std_errors.tolist(),
            "left_out": [given.reasons.get(at) for at in range(len(given.names))],
            **dict(zip(pooled, spread.tolist(), strict=True)),
        }


def meta_analysis(
    estimates: Iterable[float | None],
    std_errors: Iterable[float | None],
    *,
    studies: Iterable[Any] | None = None,
    moderators: Moderators | None = None,
    threshold: float = 0.0,
    expect: str | None = None,
) -> MetaAnalysis:
    """Pool one estimate per study, by REML with Knapp and Hartung's interval.

        estimateᵢ ~ N(μ, std_errorᵢ² + τ²),    s = exp(−(μ − threshold)² / 2τ²)

    Args:
        estimates, std_errors: One of each per study. Two Series or mappings pair up by study. A
            study without a positive standard error is left out.
        studies: Their names; by default the keys of a Series or mapping, else the positions.
        moderators: Study-level attributes for a meta-regression, a row for each study.
        threshold: The value that the between-study s-value asks μ to reach.
        expect: The side of it, "above" or "below", whose chance the forecast gives.

    >>> round(meta_analysis([0.31, 0.52, 0.12, 0.44], [0.10, 0.15, 0.08, 0.20]).estimate, 2)
    0.31

    Reference: the figures are those of R's metafor, `rma(method="REML", test="knha")`.
    """
    given = read_studies(estimates, std_errors, studies)
    if studies is not None and not isinstance(studies, Mapping):
        given.refuse_ambiguous(moderators)
    return pool_studies(given, moderators, threshold, expect)


def pool_studies(
    given: Studies,
    moderators: Moderators | None,
    threshold: float,
    expect: str | None,
    cuts: Limits = UNLIMITED,
) -> MetaAnalysis:
    """`meta_analysis`, on studies that have been read."""
    check_claim(threshold, expect)
    values, variances = given.estimates[given.usable], given.std_errors[given.usable] ** 2
    notes = [f"Study {given.names[at]} is left out: {why}." for at, why in given.reasons.items()]
    if len(values) < 2:
        raise NotEstimableError(
            " ".join([f"Pooling needs two usable studies, and has {len(values)}.", *notes[:5]])
        )
    if len(notes) > 5:
        notes = [f"{len(notes)} studies are left out; the table of studies says why."]
    if len(values) < _FEW_STUDIES:
        notes.append(f"With {len(values)} studies, τ² and s are barely known: read the intervals.")
    results = _pool(values, variances, float(threshold))
    cuts = cuts if cuts.low <= round(results["estimate"], 12) <= cuts.high else UNLIMITED
    for end in (f"{name}_{side}" for name in ("ci", "pi", "pi_wide") for side in ("low", "high")):
        results[end] = min(max(results[end], cuts.low), cuts.high)
    if results["std_error"] < results["fixed_std_error"] / 2:
        notes.append(
            "The studies agree more closely than their errors allow for, which makes the "
            "Knapp–Hartung interval too narrow. Go by the fixed-effect error."
        )
    if (results["pi_wide_low"] < threshold < results["pi_wide_high"]) and not (
        results["pi_low"] <= threshold <= results["pi_high"]
    ):
        notes.append("Within the interval for τ², a new study could lie on either side.")
    table: Columns = {}
    if moderators is not None:
        attributes = given.attributes(moderators)[given.usable]
        table, remarks = meta_regression(values, variances, attributes)
        notes += remarks
    return MetaAnalysis(
        k=len(values),
        **results,
        notes=tuple(notes),
        inputs=given,
        quantity=Quantity(),
        moderator_columns=table,
        expect=expect,
        profiles={},
        cuts=cuts,
        reported=None,
    )


def _pool(estimates: np.ndarray, variances: np.ndarray, threshold: float) -> dict[str, float]:
    fit = RandomEffects(estimates, variances)
    mean, variance, scan = fit.mean, fit.variance, fit.scan
    margin, prediction_margin = t_margin(np.array([variance, variance + fit.tau2]), fit.df)
    tau2_low, tau2_high = fit.tau2_interval()
    wide_low, wide_high = interval_at(fit, tau2_high)
    s = between_study_s(mean - threshold, fit.tau2)
    s_low, s_high = s_interval(fit, threshold)
    precisions = 1 / variances
    pairs = precisions[1:] @ precisions.cumsum()[:-1]
    typical_variance = fit.df * scan.precision[0] / (2 * pairs)  # Higgins and Thompson's
    results = {
        "estimate": mean,
        "std_error": variance**0.5,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "fixed_estimate": fit.centre + scan.mean[0],
        "fixed_std_error": scan.precision[0] ** -0.5,
        "tau2": fit.tau2,
        "tau2_low": tau2_low,
        "tau2_high": tau2_high,
        "i2": 100 * fit.tau2 / (fit.tau2 + typical_variance),
        "q": scan.q[0],
        "q_p": chdtrc(fit.df, scan.q[0]),
        "pi_low": mean - prediction_margin,
        "pi_high": mean + prediction_margin,
        "pi_wide_low": min(wide_low, mean - prediction_margin),
        "pi_wide_high": max(wide_high, mean + prediction_margin),
        "threshold": threshold,
        "s": s,
        "s_low": min(s_low, s),
        "s_high": max(s_high, s),
    }
    return {name: float(value) for name, value in results.items()}
