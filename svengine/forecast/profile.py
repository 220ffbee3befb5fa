"""The few numbers of one study that a forecast reads. They come from the influence function."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svengine.arrays import Floats, mean_square, sums_by
from svengine.data.directions import Cells, make_cells
from svengine.data.tables import as_numbers
from svengine.errors import TooLargeError
from svengine.estimands import Estimand
from svengine.forecast.limits import UNLIMITED, Limits
from svengine.problem import Problem

GROUPS = 5  # a variable's ordered cells merge into so many: finer ones add more noise than signal
# A rare event or an uneven split inflates the influence's standard deviation, but not how far the
# truth moves. Its mean size is immune, and ordinary data have under twice that as their deviation.
MOST_DEVIATION = 2.0
MOST_VARIABLES = 4  # their sum counts up to so many times the strongest, so copies do not pile up


@dataclass(frozen=True)
class Profile:
    """One study's estimate and scales, all in the estimate's units or their square."""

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


def profile_of(problem: Problem, estimand: Estimand, directions: Iterable[Cells] = ()) -> Profile:
    """Look along `directions` and the estimand's covariates. The error has to be usable."""
    sample, quantity = problem.sample, problem.quantity
    cells = _with_covariates(problem, estimand, directions)
    unit, error = _unit(problem), problem.safe_std_error
    between = _between_cells(problem, cells)
    subgroups = min(between.sum(), MOST_VARIABLES * between.max(initial=0.0), unit**2)
    two_groups = problem.arms is not None
    # Two groups compared with nothing held fixed are how an experiment is analysed.
    bare = two_groups and quantity.family == "coefficient" and len(estimand.covariates) == 1
    limits, cuts = _limits(problem, estimand), _cuts(problem, estimand)
    quantile = problem.model.order_statistic
    cuts = cuts if cuts.low <= problem.estimate <= cuts.high else UNLIMITED
    profile = Profile(
        family="effect" if bare else quantity.family,
        estimate=problem.estimate,
        error=error,
        row_variance=error**2 * sample.n,
        unit=unit,
        subgroups=max(float(subgroups), 0.0),
        two_groups=two_groups,
        low=limits.low,
        high=limits.high,
        least=cuts.low,
        most=cuts.high,
        can_be_least=quantile is not None and bool(quantile.values.min() == cuts.low),
        variables=len(cells),
        borrower=quantity.noun if quantity.borrows_family else "",
    )
    return profile if limits.low < profile.estimate < limits.high else _off_limit(profile, problem)


def _with_covariates(
    problem: Problem, estimand: Estimand, directions: Iterable[Cells]
) -> list[Cells]:
    """So that naming few directions cannot narrow a forecast."""
    cells = {each.name: each for each in directions}
    for name in estimand.covariates:
        if str(name) not in cells:
            with suppress(TooLargeError):
                cells[str(name)] = make_cells(problem.sample, name, None, estimand.categorical)
    return [each for each in cells.values() if not each.untestable]


def _between_cells(problem: Problem, directions: list[Cells]) -> np.ndarray:
    """For each direction, Var(E[φ | cell]) less what sampling error alone would give."""
    scores = problem.sample.base * problem.influence
    noise, least = problem.sample.variance(problem.influence), (1e-9 * problem.model.scale) ** 2
    found = []
    for cells in directions:
        groups = _merged(cells)
        sums = sums_by(groups, sums_by(cells.codes, scores, len(groups)))
        between = float(np.sum(sums**2 / sums_by(groups, cells.shares)))
        if between > least:  # along a trial's arm the cells agree exactly, with no noise either
            found.append(between - (len(sums) - 1) * noise)
    return np.array(found)


def _merged(cells: Cells) -> np.ndarray:
    """The group of each cell. Only cells that run in order merge."""
    groups = np.arange(len(cells.shares))
    if cells.ordered <= GROUPS:
        return groups
    shares = cells.shares[: cells.ordered]
    middles = (np.cumsum(shares) - shares / 2) / shares.sum()
    groups[: cells.ordered] = GROUPS * middles + 1e-9
    return np.unique(groups, return_inverse=True)[1]


def _unit(problem: Problem) -> float:
    model, base = problem.model, problem.sample.base
    unit = min(math.sqrt(mean_square(base, problem.influence)), MOST_DEVIATION * model.scale)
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


def _cuts(problem: Problem, estimand: Estimand) -> Limits:
    """What the rows' values rule out: a negative mean price, or a rise of over 1 in a share."""
    values, quantity, sample = problem.model.values, problem.quantity, problem.sample
    if not quantity.is_contrast and values is not None and values.min() >= 0:
        return Limits(0.0)
    if problem.arms is None or quantity.scale != "difference in means":
        return Limits(estimand.least(sample))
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
    variance = width**2 * share * (1 - share)
    at_low = profile.estimate <= profile.low
    return replace(
        profile,
        estimate=profile.low + width * share if at_low else profile.high - width * share,
        error=math.sqrt(variance / units),
        row_variance=variance / units * problem.sample.n,
        unit=min(math.sqrt(variance), MOST_DEVIATION * 2 * variance / width),
    )
