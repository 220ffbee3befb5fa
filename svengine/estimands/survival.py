"""Survival to a time, and the restricted mean survival time, from Kaplan–Meier curves."""

import math
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import ClassVar

import numpy as np

from svengine.data.arms import Level
from svengine.data.events import Events
from svengine.data.outcomes import follow_up
from svengine.data.sample import Sample
from svengine.errors import ArgumentError, NoEventsError, NotEstimableError
from svengine.estimands.base import OptionalArms, time_unit
from svengine.models.base import Model
from svengine.models.ranks.kaplan_meier import kaplan_meier_model
from svengine.quantity import ShownAs


class _KaplanMeier(OptionalArms):
    """What a point on the curve and the area under it have in common."""

    area: ClassVar[bool]
    until: ClassVar[str]  # the argument that holds the horizon
    time: str
    event: str
    event_value: Level | None

    def __post_init__(self) -> None:
        horizon = getattr(self, self.until)
        if isinstance(horizon, timedelta):  # as durations in the data do, it counts in days
            horizon = horizon / timedelta(days=1)
            object.__setattr__(self, self.until, horizon)
        if not (isinstance(horizon, Real) and 0 < float(horizon) < math.inf):
            raise ArgumentError(f"{self.until} must be a time above 0, not {horizon!r}.")
        super().__post_init__()

    @property
    def outcomes(self) -> tuple[str, ...]:
        return (self.time, self.event)

    def bind(self, sample: Sample) -> Model:
        times, ended = follow_up(sample, self.time, self.event, self.event_value)
        horizon, arms = float(getattr(self, self.until)), self.arms(sample)
        groups = np.zeros(sample.size, dtype=np.intp) if arms is None else arms.codes
        for code, label in enumerate(arms.labels if arms else [""]):
            own = groups == code
            last = times[own].max()
            # An arm whose curve has reached 0 is known from then on.
            if horizon > last and not ended[own & (times == last)].all():
                raise NotEstimableError(
                    f"The horizon, {self.until} = {horizon:g}, is past the last follow-up"
                    f"{f' in the arm {label!r}' if arms else ''}, at {self.time!r} = '{last:g}'."
                )
        if horizon > times.max():
            raise NoEventsError(
                f"The horizon, {self.until} = {horizon:g}, is past the last follow-up, at "
                f"{self.time!r} = '{times.max():g}', where the curve reaches 0."
            )
        if not (ended & (times < horizon if self.area else times <= horizon)).any():
            raise NoEventsError(f"No events before the horizon, {self.until} = {horizon:g}.")
        return kaplan_meier_model(times, ended, groups, sample.base, horizon, self.area)

    def events(self, sample: Sample) -> Events:
        """Each row's survival, among those whose fate at the horizon is known."""
        horizon, times = float(getattr(self, self.until)), sample.numbers(self.time)
        try:
            ended = follow_up(sample, self.time, self.event, self.event_value)[1]
        except NoEventsError:
            ended = np.zeros(sample.size, dtype=bool)
        ended = ended & (times <= horizon)
        known = (ended | (times >= horizon)).astype(float)
        survived = np.minimum(times, horizon) if self.area else ~ended
        return Events(known * survived, self.arms(sample), known)

    @property
    def most(self) -> float:
        """The value for a group without events."""
        return getattr(self, self.until) if self.area else 1.0

    @property
    def limits(self) -> tuple[float, float]:
        """A difference moves as one of two shares does, and is only cut at what is possible."""
        return (-np.inf, np.inf) if self.arm else (0.0, self.most)

    def possible(self, sample: Sample) -> tuple[float, float]:
        return -self.most, self.most

    def _titled(self, what: str) -> str:
        if self.arm:
            return f"Difference in {what} between the arms of {self.arm}"
        return what[0].upper() + what[1:]


@dataclass(frozen=True)
class Survival(_KaplanMeier):
    """The chance of being free of the event at a time, or its difference between two arms.

        S(at) = Π over event times t ≤ at of (1 − the events' weight at t / the weight at risk)

    Without weights or clusters, the standard error is Greenwood's.

    Args:
        time: The column of times to the event or to censoring. Durations count in days.
        event: The column that is 1 for an event and 0 for censoring.
        at: The time, which must lie within the follow-up.
        arm: A column with two values. The estimate is then the other arm's less the control's.
        control: By default the arm that is plainly named so, else the earlier.
        event_value: The value of `event` that marks an event, if it is not 1. All others censor.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"days": [1, 2, 3, 4, 5], "died": [1, 0, 1, 0, 1]})
    >>> round(sv.s_value(rows, sv.Survival("days", "died", at=3), threshold=0.5).estimate, 4)
    0.5333

    Reference: Kaplan and Meier (1958), "Nonparametric estimation from incomplete observations".
    """

    time: str
    event: str
    at: float
    arm: str | None = None
    control: Level | None = None
    event_value: Level | None = None
    kind = term = "survival"
    collapses = True
    area, until = False, "at"

    @property
    def description(self) -> str:
        return self._titled(f"survival to {self.time} = {self.at:g}")

    @property
    def noun(self) -> str:
        return "difference in survival" if self.arm else "survival"

    @property
    def scale(self) -> str:
        return "difference in survival probability" if self.arm else "survival probability"


@dataclass(frozen=True)
class RMST(_KaplanMeier):
    """The mean time free of the event up to a horizon, or its difference between two arms.

        RMST = ∫ S(t) dt from 0 to the horizon, for the Kaplan–Meier curve S

    Args:
        horizon: The time up to which to count, which must lie within the follow-up.
        time, event, arm, control, event_value: As in `Survival`.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"days": [1, 2, 3, 4, 5], "died": [1, 0, 1, 0, 1]})
    >>> round(sv.s_value(rows, sv.RMST("days", "died", horizon=3), threshold=2).estimate, 4)
    2.6

    Reference: Royston and Parmar (2013), "Restricted mean survival time: an alternative to the
    hazard ratio for the design and analysis of randomized trials with a time-to-event outcome".
    """

    time: str
    event: str
    horizon: float
    arm: str | None = None
    control: Level | None = None
    event_value: Level | None = None
    kind = term = "rmst"
    collapses = True
    area, until = True, "horizon"

    @property
    def description(self) -> str:
        return self._titled(f"mean survival time up to {self.time} = {self.horizon:g}")

    @property
    def noun(self) -> str:
        return "difference in mean survival time" if self.arm else "mean survival time"

    @property
    def scale(self) -> str:
        return f"{'difference in ' if self.arm else ''}restricted mean survival time"

    def shown_as(self, sample: Sample) -> ShownAs:
        return time_unit(sample, self.time)
