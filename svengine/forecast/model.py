"""The forecast from one study, with or without a target's covariates.

An estimate that varies between its own subgroups also varies between populations:

    value elsewhere ~ N(centre, se² + k·v),    log k ~ N(0, tail²)
    v = site·se² + floor·unit² + size·unit·|θ| + square·θ² + subgroups·H + misfit·unit²·M

The functions also take profiles and shifts whose fields are arrays, which is how they are fitted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from svengine.arrays import Floats
from svengine.data.directions import Cells
from svengine.estimands import Estimand
from svengine.forecast import basis
from svengine.forecast.constants import FITTED, Constants
from svengine.forecast.mixture import Mixture
from svengine.forecast.profile import Profile, Shift, cuts_of, profile_of
from svengine.forecast.result import Forecast, read_forecast, side_to_hold
from svengine.problem import Problem

CONTRASTS = ("coefficient", "effect")  # the families in which 0 means no effect
# Estimates near their own noise are too large on average. A contrast loses up to this share,
MOST_SHRINKAGE = 0.1
SHRINKAGE_REACH = 5.0  # and half as much where θ² is this many times the forecast's variance.
# A target's point forecast follows only this share of the change that its covariates predict. More
# is better on average, but much worse than no change where something else offsets it.
CAUTIOUS_SHARE = 0.1
HALFWAY_DISTANCE = 5.0  # a target at this distance counts as halfway from near to far
CHANGE_BY_CHANCE = 2.0  # standard errors; a smaller predicted change is taken for noise
ENOUGH_COVARIATES = 5  # that matter; agreeing in fewer narrows a forecast only in part
# A transfer has no cells at hand, and binning more rows would take as long as all the rest.
MOST_BINNED_ROWS = 250_000

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)  # Gauss–Hermite, over log k
_WEIGHTS /= _WEIGHTS.sum()


def forecast_study(
    problem: Problem,
    estimand: Estimand,
    directions: Iterable[Cells | str],
    threshold: float,
    expect: str | None,
    shift: Shift | None = None,
) -> Forecast:
    """The forecast of a fitted estimand. Without a usable error it is one of ignorance."""
    if not problem.error_note:
        draw = shift is not None and problem.sample.size > MOST_BINNED_ROWS
        profile = profile_of(problem, estimand, directions, draw)
        made = forecast_from(profile, threshold, expect, shift)
        return replace(made, shown_as=problem.quantity.shown_as)
    limits, cuts = estimand.limits, cuts_of(problem, estimand)
    low, high = max(limits[0], cuts.low), min(limits[1], cuts.high)
    estimate, family = problem.estimate, problem.quantity.family
    unknown = Profile(family, estimate, np.inf, low=low, high=high)
    side = side_to_hold(estimate, threshold, expect)
    p_holds = 0.5 if low <= threshold <= high else float((threshold < low) == (side == "above"))
    return Forecast(estimate, low, high, p_holds, threshold, side, family, basis.NOTHING, unknown)


def forecast_from(
    profile: Profile,
    threshold: float = 0.0,
    expect: str | None = None,
    shift: Shift | None = None,
    fitted: Mapping[str, Constants] = FITTED,
) -> Forecast:
    """The forecast for another population, or with `shift` for that target."""
    constants, limits = fitted[profile.calibration], profile.limits
    linked_shift = None if shift is None else shift.scaled(limits.slope(profile.estimate))
    mixture = distribution(profile.linked(), constants, linked_shift)
    centre = mixture.means.item()
    if shift is not None:
        unmoved = distribution(profile.linked(), constants).means.item()
        centre = unmoved + CAUTIOUS_SHARE * (centre - unmoved)
        # Only a change that outweighs all else moves it further: a contrast's, or one that would
        # leave it on the unlikely side of the threshold.
        likely = float(np.clip(centre, mixture.quantile(0.25), mixture.quantile(0.75)))
        parted = min(centre, likely) < limits.link(threshold) < max(centre, likely)
        if profile.family in CONTRASTS or parted:
            centre = likely
    side = side_to_hold(profile.estimate, threshold, expect)
    said = basis.of_study(profile, constants, 0 if shift is None else shift.variables)
    forecast = read_forecast(mixture, limits.unlink(centre), threshold, side, said, profile)
    return replace(forecast, shift=shift)


def distribution(profile: Profile, constants: Constants, shift: Shift | None = None) -> Mixture:
    """Of the true value elsewhere, on the unbounded scale."""
    spread, noise = typical_variance(profile, constants), np.square(profile.error)
    centre = np.asarray(profile.estimate)
    if profile.family in CONTRASTS:
        reach = SHRINKAGE_REACH * (noise + spread)
        centre = centre * (1 - MOST_SHRINKAGE * _share(reach, centre**2))
    if shift is not None:
        far = _share(shift.distance, HALFWAY_DISTANCE)
        square, variance = np.square(shift.change), np.square(shift.change_error)
        noise_level = CHANGE_BY_CHANCE**2 * variance
        predicted = shift.change * _share(np.maximum(square - noise_level, 0.0), noise_level)
        # A straight line is followed less the further it is extended, and the rest may yet come.
        followed = predicted * (1 - far) * _share(square, constants.ridge * variance)
        near = constants.near ** np.minimum(shift.relevant / ENOUGH_COVARIATES, 1.0)
        centre = centre + followed
        spread = spread * (near * (1 - far) + constants.far * far)
        spread = spread + constants.change * (predicted - followed) ** 2
    k = np.exp(constants.tail * _NODES)
    return Mixture(
        _WEIGHTS,
        centre[..., None],
        noise[..., None] + np.multiply.outer(spread + constants.site * noise, k),
        # A small study is mostly one site, with quirks that its standard error does not show.
        np.multiply.outer(profile.row_variance, 1 + constants.site * k),
    )


def typical_variance(profile: Profile, constants: Constants) -> Floats:
    """v without its first term: the median variance between two large populations' values."""
    size, unit = np.abs(profile.estimate), profile.unit
    terms = (
        constants.floor * unit**2
        + constants.size * unit * size
        + constants.square * size**2
        + constants.subgroups * profile.subgroups
        + constants.misfit * profile.misfit * unit**2
    )
    return np.asarray(terms * np.where(profile.two_groups, constants.two_groups, 1.0))


def _share(part: Floats | float, rest: Floats | float) -> Floats:
    """part / (part + rest), and 0 where both are."""
    return np.asarray(part / np.where(part + rest > 0, part + rest, 1.0))
