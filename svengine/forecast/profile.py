"""The few numbers of one study that a forecast reads. They come from the influence function."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from svengine.arrays import Floats, mean_square
from svengine.data.directions import Cells
from svengine.data.tables import as_numbers
from svengine.estimands import Estimand
from svengine.forecast.limits import UNLIMITED, Limits
from svengine.forecast.subgroups import Subgroups
from svengine.problem import Problem

# A rare event or an uneven split inflates the influence's standard deviation, but not how far the
# truth moves. Its mean size is immune, and ordinary data have under twice that as their deviation.
MOST_DEVIATION = 2.0
_ROUNDING = 1e-12  # weights sum to 1 only so nearly, and so does a share of all the rows
EXTRAPOLATED = 0.25  # a slope moves about this much for each unit that a mean does


@dataclass(frozen=True)
class Profile:
    """One study's estimate and scales, in the estimate's units or their square."""

    family: str
    estimate: float
    error: float  # its standard error
    row_variance: float = math.nan  # error² × rows
    unit: float = 0.0  # the influence function's spread
    subgroups: float = 0.0  # its variance between cells, less the noise, summed over variables
    two_groups: bool = False  # whether the estimate compares two groups, and is no slope
    low: float = -math.inf  # the values that the quantity can take
    high: float = math.inf
    least: float = -math.inf  # where the range is cut, as at 0 for a mean of prices
    most: float = math.inf
    can_be_least: bool = False  # as a quantile of values that include 0 can
    variables: int = 0  # how many were looked along
    borrower: str = ""  # the estimand's noun, if the family is only its nearest one
    is_regression: bool = False  # on several covariates, so that its misfit is known
    misfit: float = 0.0  # how far its residuals still depend on them, as a share of their variance

    @property
    def calibration(self) -> str:
        """The name of its constants."""
        return "regression" if self.is_regression else self.family

    @property
    def limits(self) -> Limits:
        return Limits(self.low, self.high)

    def to_record(self) -> dict[str, Any]:
        """Ready for JSON: an absent limit is left out."""
        return {name: value for name, value in vars(self).items() if value not in UNLIMITED}

    def linked(self) -> "Profile":
        """The same on the unbounded scale of its limits, by the delta method."""
        slope = self.limits.slope(self.estimate)
        return replace(
            self,
            estimate=self.limits.link(self.estimate),
            error=slope * self.error,
            row_variance=slope**2 * self.row_variance,
            unit=slope * self.unit,
            subgroups=slope**2 * self.subgroups,
            low=-math.inf,
            high=math.inf,
        )


@dataclass(frozen=True)
class Shift:
    """What a target's covariates say."""

    distance: float  # the sum of their squared standardised gaps, less the sampling noise
    change: float  # in the estimate, to first order, if those gaps alone were closed
    change_error: float  # its standard error
    variables: int  # how many were compared
    relevant: int  # how many of those the estimand uses, or is seen to depend on

    def scaled(self, slope: float) -> "Shift":
        return replace(self, change=slope * self.change, change_error=slope * self.change_error)


def profile_of(
    problem: Problem, estimand: Estimand, along: Iterable[Cells | str] = (), draw: bool = False
) -> Profile:
    """Look `along` these directions and the estimand's covariates. The error has to be usable.

    With `draw`, look only at a seeded draw of the rows.
    """
    sample, quantity = problem.sample, problem.quantity
    unit, error = _unit(problem), problem.safe_std_error
    subgroups = Subgroups(problem, estimand, along, draw)
    family = quantity.family
    if family == "coefficient" and subgroups.are_arms_alike():
        family = "effect"
    adjusted = family == "coefficient" and len(estimand.covariates) > 1
    misfit = subgroups.misfit() if adjusted else None
    limits, cuts = _limits(problem, estimand), cuts_of(problem, estimand)
    quantile = problem.model.order_statistic
    profile = Profile(
        family=family,
        estimate=problem.estimate,
        error=error,
        row_variance=error**2 * sample.n,
        unit=unit,
        subgroups=min(subgroups.heterogeneity(), unit**2),
        two_groups=problem.arms is not None,
        low=limits.low,
        high=limits.high,
        least=cuts.low,
        most=cuts.high,
        can_be_least=quantile is not None and bool(quantile.values.min() == cuts.low),
        variables=len(subgroups.variables),
        borrower=quantity.noun if quantity.borrows_family else "",
        is_regression=misfit is not None,
        misfit=misfit or 0.0,
    )
    rounding = _ROUNDING * abs(profile.estimate)
    inside = limits.low + rounding < profile.estimate < limits.high - rounding
    return profile if inside else _off_limit(profile, problem)


def _unit(problem: Problem) -> float:
    model, base = problem.model, problem.sample.base
    unit = min(math.sqrt(mean_square(base, problem.influence)), MOST_DEVIATION * model.scale)
    if not problem.quantity.is_contrast and (residuals := model.residuals) is not None:
        # An intercept is a mean, carried by the slopes to where the covariates are 0.
        return min(unit, math.hypot(math.sqrt(mean_square(base, residuals)), EXTRAPOLATED * unit))
    if model.order_statistic is None:
        return unit
    # A quantile's influence is steep in a thin tail, and erratic amid ties. Real shifts move it as
    # they move a normal median, or in step with its distance from the median.
    values, _, order, _ = model.order_statistic
    deviation = math.sqrt(mean_square(base, values - base @ values))
    distance = abs(problem.estimate - values[order[base[order].cumsum().searchsorted(0.5 - 1e-11)]])
    low, high = model.interval(model.scale / 2)
    secant = (high - low) / model.scale  # of the quantile function, over its slope at the estimate
    return min(unit * max(secant, 1.0), max(math.sqrt(math.pi / 2) * deviation, distance))


def _limits(problem: Problem, estimand: Estimand) -> Limits:
    """Those declared. The mean of a two-valued column is a share, however the two are coded."""
    limits, model = Limits(*estimand.limits), problem.model
    if limits != UNLIMITED or not model.is_linear or problem.quantity.is_contrast:
        return limits
    return _two_values(model.values)


def cuts_of(problem: Problem, estimand: Estimand) -> Limits:
    """What the rows' values rule out: a negative mean price, or a rise of over 1 in a share."""
    cuts = _ruled_out(problem, estimand)
    return cuts if cuts.low <= problem.estimate <= cuts.high else UNLIMITED


def _ruled_out(problem: Problem, estimand: Estimand) -> Limits:
    values, quantity, sample = problem.model.values, problem.quantity, problem.sample
    if not quantity.is_contrast and values is not None and values.min() >= 0:
        return Limits(0.0)
    if problem.arms is None or quantity.scale != "difference in means":
        return Limits(*estimand.possible(sample))
    if getattr(estimand, "event", None) is not None:
        return Limits(-1.0, 1.0)
    is_column = quantity.outcome in sample.frame
    width = _two_values(as_numbers(sample.column(quantity.outcome)) if is_column else None).width
    return Limits(-width, width)


def _two_values(values: Floats | None) -> Limits:
    """The two that they take; or no limits, if they take more or fewer."""
    if values is None:
        return UNLIMITED
    low, high = float(values.min()), float(values.max())
    are_two = low < high and ((values == low) | (values == high)).all()
    return Limits(low, high) if are_two else UNLIMITED


def _off_limit(profile: Profile, problem: Problem) -> Profile:
    """When every row agrees, take half a row to disagree, as Jeffreys' prior for a share does."""
    width, units = profile.limits.width, problem.sample.independent_units
    if math.isinf(width):  # as a loss that is 0 in every row, which has no logarithm
        return replace(profile, low=-math.inf, high=math.inf)
    share = 0.5 / (units + 1)
    low, high = profile.limits
    estimate = low + width * share if profile.estimate < (low + high) / 2 else high - width * share
    error = width * math.sqrt(share * (1 - share) / units)
    return share_profile(profile, estimate, error, problem.sample.n)


def share_profile(profile: Profile, estimate: float, error: float, rows: float) -> Profile:
    """The profile of a share, at another value between its limits."""
    variance = (estimate - profile.low) * (profile.high - estimate)
    unit = min(math.sqrt(variance), MOST_DEVIATION * 2 * variance / profile.limits.width)
    subgroups = profile.subgroups * (unit / (profile.unit or unit)) ** 2
    scales = replace(profile, unit=unit, subgroups=subgroups)
    return replace(scales, estimate=estimate, error=error, row_variance=error**2 * rows)
