"""An estimand bound to its rows, with its estimate and robust standard error."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from svengine.arrays import Floats, Ints, is_constant_within
from svengine.data.arms import Arms
from svengine.data.events import Events
from svengine.data.sample import Sample, Sampling
from svengine.errors import ArgumentError
from svengine.estimands import Estimand
from svengine.few_events import FEW_EVENTS, Z95, further_reach, wilson
from svengine.models.base import Model
from svengine.quantity import Quantity
from svengine.small_sample import (
    ENOUGH_UNITS,
    Correction,
    correction,
    left_by_effects,
    margin_past_outliers,
    single_unit,
    usual_factor,
)

_LOPSIDED = 1.5  # times the usual margin, which one side has with under about five events
_NO_RESIDUAL = 1e-14  # an error this small beside the estimate is rounding
_FEWEST_FOR_VERDICT = 5  # clusters less strata; with fewer, no variance between them is a guide
_LEVERAGED = 3  # degrees of freedom; with fewer, an interval is over 1.6 times the usual width
_FEWEST_FOR_POOL = 10  # degrees of freedom; with fewer, ±1.96 errors cover under 92%


@dataclass(frozen=True)
class Problem:
    """One term of an estimand on a sample: what every solver, test and transfer starts from."""

    sample: Sample
    model: Model
    quantity: Quantity = field(default_factory=Quantity)
    arms: Arms | None = None
    own_error_note: str = ""  # the estimand's
    events: Callable[[], Events | None] | None = None
    weights_remove: bool = False

    @property
    def estimate(self) -> float:
        return self.model.at_base.estimate

    @property
    def influence(self) -> Floats:
        return self.model.at_base.influence

    @cached_property
    def std_error(self) -> float:
        """Heteroskedasticity-robust, or cluster-robust, with the usual small-sample factor."""
        return self._error(self.model.customary_influence)

    @cached_property
    def error_note(self) -> str:
        """Why the standard error cannot be estimated, and so must not be used; else ""."""
        if note := self.own_error_note or single_unit(self.sample, self.model, self.arms):
            return note
        if self._has_no_residual and not self.model.is_share:
            return "The rows leave no residual, so the error cannot be estimated."
        return ""

    @property
    def no_verdict_note(self) -> str:
        """Why these rows can support no verdict, whatever they show; else ""."""
        sample = self.sample
        few = sample.clusters is not None and sample.design_degrees_of_freedom < _FEWEST_FOR_VERDICT
        if self.error_note or not few:
            return self.error_note
        advice = " If their codes repeat within strata, give strata." * (sample.strata is None)
        clusters = f"{sample.independent_units} clusters of {sample.cluster_name}"
        return f"The error rests on only {clusters}, too few for a verdict.{advice}"

    @cached_property
    def corrected_error(self) -> float:
        """`std_error`, raised for what the customary formula leaves out."""
        corrected = 0.0 if self._correction is None else np.sqrt(self._correction.variance)
        return max(self.std_error, self._error(self.influence), float(corrected))

    @property
    def safe_std_error(self) -> float:
        """An error for pooling: `std_error`, unless ±1.96 of that would cover too seldom."""
        is_lopsided = self._further_reach.max() > (_LOPSIDED**2 - 1) * (Z95 * self.std_error) ** 2
        is_sure = self.degrees_of_freedom >= _FEWEST_FOR_POOL and not self._has_no_residual
        if is_sure and not is_lopsided:
            return self.std_error
        low, high = self.interval()
        return float(max(high - self.estimate, self.estimate - low) / Z95)

    @property
    def degrees_of_freedom(self) -> float:
        """The usual ones, or Bell and McCaffrey's where a few units carry the estimate."""
        few = self._correction
        return self._usual[1] if few is None else min(self._usual[1], few.degrees_of_freedom)

    @property
    def leverage_note(self) -> str:
        """Why the interval is far wider than the number of rows suggests, if it is; else ""."""
        if not self._is_leveraged:
            return ""
        units = "rows" if self.sample.clusters is None else "clusters"
        return f"A few {units} hold most of the information, which makes the interval very wide."

    @cached_property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        margin = stdtrit(self.degrees_of_freedom, 0.975) * self.corrected_error
        past = self._is_leveraged and margin_past_outliers(self.sample, self.model, self.arms)
        if past:
            margin = np.clip(past, stdtrit(self._usual[1], 0.975) * self.corrected_error, margin)
        pooled = 0.0 if self._correction is None else self._correction.pooled_variance
        if pooled and self._is_lift and self._further_reach.any():
            pooled = 0.0  # it would give the treated arm the control's part, which the ratio scales
        return float(max(margin, stdtrit(self._usual[1], 0.975) * np.sqrt(pooled)))

    @property
    def critical_value(self) -> float:
        """How many times `std_error` that is."""
        if not self._has_no_residual:
            return self.margin / self.std_error
        return float(stdtrit(self.degrees_of_freedom, 0.975))

    def interval(self) -> tuple[float, float]:
        """The estimate's 95% interval."""
        low, high = self.model.interval(self.margin)
        if self._further_reach.any():
            down, up = np.sqrt((Z95 * self.corrected_error) ** 2 + self._further_reach)
            low = min(low, self.estimate - down) if self._further_reach[0] else low
            return float(low), float(
                max(high, self.estimate + up) if self._further_reach[1] else high
            )
        if not self.model.is_share:
            return low, high
        # Near 0 or 1 the error shrinks, to nothing if every row agrees. Wilson's interval holds.
        share, units = float(np.clip(self.estimate, 0, 1)), self.sample.independent_units
        varies = 1e-9 < share < 1 - 1e-9 and not self._has_no_residual
        n = share * (1 - share) / self.std_error**2 if varies else units
        if n * min(share, 1 - share) < FEW_EVENTS:
            least, most = wilson(share, n, self.critical_value)
            low, high = min(low, least), max(high, most)
        return float(max(low, 0.0)), float(min(high, 1.0))

    def residual_growth(self, ratios: Floats) -> Floats | None:
        """The factor that undoes a residual's shrinking, when the weights are `ratios` × the base.

        Uneven weights bend an absorbed effect towards its heavy rows, which hides their noise. The
        usual small-sample factor allows only for the base weights. None if there is no such effect.
        """
        if self._short_levels is None:
            return None
        levels, at_base = self._short_levels
        return np.sqrt(at_base / left_by_effects(self.sample, levels, self.sample.base * ratios))

    @cached_property
    def _short_levels(self) -> tuple[Ints, Floats] | None:
        """The effect with the most levels, unless clusters hold them whole and so lose nothing."""
        sample, levels = self.sample, max(self.model.absorbed, key=np.max, default=None)
        if levels is None or (
            sample.clusters is not None and is_constant_within(levels, sample.clusters)
        ):
            return None
        return levels, left_by_effects(sample, levels, sample.base)

    @cached_property
    def _further_reach(self) -> Floats:
        """What few events add to the squared margin, below the estimate and above."""
        is_logged = self.quantity.shown_as == "ratio"  # and so needs none
        if is_logged or self.model.is_share or not (events := self.events and self.events()):
            return np.zeros(2)
        has_arms = self.arms is not None
        return further_reach(
            self.sample, self.model, events, self.std_error, self._is_lift, has_arms
        )

    @property
    def _is_lift(self) -> bool:
        return self.quantity.shown_as == "percent"

    @property
    def _has_no_residual(self) -> bool:
        return self.model.has_no_influence or self.std_error <= _NO_RESIDUAL * abs(self.estimate)

    @property
    def _is_leveraged(self) -> bool:
        return self.degrees_of_freedom < _LEVERAGED and self._usual[1] >= ENOUGH_UNITS

    def _error(self, influence: Floats) -> float:
        return float(np.sqrt(self._usual[0] * self.sample.variance(influence)))

    @cached_property
    def _usual(self) -> tuple[float, int]:
        return usual_factor(self.sample, self.model)

    @cached_property
    def _correction(self) -> Correction | None:
        return correction(self.sample, self.model, self.arms)


def sample_for(frame: Any, estimand: Estimand, *design: Any, **named: Any) -> Sample:
    """The rows of a table that the estimand can use. The other arguments are a `Sampling`'s."""
    if not isinstance(estimand, Estimand):
        raise ArgumentError(f"Expected an estimand such as sv.Mean('y'), not {estimand!r}.")
    return estimand.draw(frame, Sampling(*design, **named))


def prepare(frame: Any, estimand: Estimand, *design: Any, **named: Any) -> Problem:
    """Fit the estimand to those rows."""
    sample = sample_for(frame, estimand, *design, **named)
    return Problem(sample, *estimand.bind_terms(sample)[1](estimand.term))
