"""The forecast from several studies, whose spread updates what one study alone suggests.

True values are N(μ, τ²) over studies, with a flat prior on μ. Two populations differ with variance
2τ², so the one-study model is the prior: τ² = k·(v/2), with log k ~ N(0, tail²). The posterior of
τ² is taken on a grid, and gives a mixture of normal distributions for a new study's true value.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from svengine.arrays import Floats
from svengine.forecast import basis
from svengine.forecast.constants import FITTED, Constants
from svengine.forecast.limits import UNLIMITED, Limits
from svengine.forecast.mixture import Mixture
from svengine.forecast.model import typical_variance
from svengine.forecast.profile import Profile
from svengine.forecast.result import RANGE_LEVEL, Forecast, read_forecast, side_to_hold

_GRID_POINTS = 200  # several to each standard deviation of the prior
_PRIOR_REACH = 5.0  # the grid spans so many of the prior's standard deviations on each side,
_DATA_REACH = 100.0  # and up to so many times the variance of the estimates


def forecast_pool(
    profiles: Sequence[Profile],
    threshold: float = 0.0,
    expect: str | None = None,
    fitted: Mapping[str, Constants] = FITTED,
) -> Forecast:
    """The forecast for a new study's true value, from at least two."""
    pool = _Pool(profiles, fitted)
    mixture = pool.new_study(pool.sums.sum(axis=1))
    centre = pool.limits.unlink(float(mixture.quantile(0.5)))
    side = side_to_hold(centre, threshold, expect)
    said = basis.resting_on(f"the spread of {len(profiles)} studies", pool.leader, pool.constants)
    least, most = shared_cuts(profiles)
    published = [each.estimate for each in profiles if each.family == "published"]
    shared = replace(
        pool.leader,
        **pool.limits._asdict(),
        least=least if all(each >= least for each in published) else -math.inf,
        most=most if all(each <= most for each in published) else math.inf,
        can_be_least=any(each.can_be_least for each in profiles),
    )
    return read_forecast(mixture, centre, threshold, side, said, shared)


def shared_cuts(profiles: Sequence[Profile]) -> Limits:
    """The values that the quantity can take, of which a published estimate says nothing."""
    audited = [each for each in profiles if each.family != "published"] or profiles
    least = min(max(each.least, each.low) for each in audited)
    return Limits(least, max(min(each.most, each.high) for each in audited))


def backtest_pool(profiles: Sequence[Profile]) -> list[bool]:
    """Whether each study's estimate lies in the range that the others forecast for it."""
    pool = _Pool(profiles, FITTED)
    totals, covered = pool.sums.sum(axis=1), []
    for at, (estimate, error) in enumerate(zip(pool.estimates, pool.errors, strict=True)):
        truth = pool.new_study(totals - pool.sums[:, at], without=at)
        below = replace(truth, variances=truth.variances + error**2).below(estimate)
        covered.append(bool(abs(below - 0.5) <= RANGE_LEVEL / 2))
    return covered


class _Pool:
    """Studies on one unbounded scale, with each one's terms of the likelihood at each τ²."""

    def __init__(self, profiles: Sequence[Profile], fitted: Mapping[str, Constants]) -> None:
        audited = [each for each in profiles if each.family != "published"]
        # Studies can differ in family, as when only a large one shows that two groups are unlike.
        self.leader = min(audited or profiles, key=lambda each: each.error)
        self.constants, self.limits = fitted[self.leader.calibration], _shared_limits(profiles)
        low, high = self.limits
        linked = [replace(each, low=low, high=high).linked() for each in profiles]
        self.estimates = np.array([each.estimate for each in linked])
        self.errors = np.array([each.error for each in linked])
        # Beside audited studies, a published one has no say in the prior, and no known rows.
        self._heard = np.array([each.family != "published" or not audited for each in linked])
        self._log_priors = np.log([_expected(each, fitted) for each in linked])
        # Nor has one that says little itself, or its large error would pass for a large spread.
        says = self._heard / (self.errors**2 + np.exp(self._log_priors[self._heard].mean()))
        self._says, row_variances = says, np.array([each.row_variance for each in linked])
        self.row_variance = np.average(row_variances[self._heard], weights=says[self._heard])

        reach = math.exp(_PRIOR_REACH * self.constants.tail)
        typical = self._prior(None)
        most = max(typical * reach, _DATA_REACH * float(self.estimates.var()))
        self.grid = np.geomspace(typical / reach, most, _GRID_POINTS)
        self.origin = float(np.median(self.estimates))  # keeps the squares below from cancelling
        precisions = 1 / (self.errors[:, None] ** 2 + self.grid)
        gaps = (self.estimates - self.origin)[:, None]
        self.sums = np.stack(
            [precisions, precisions * gaps, precisions * gaps**2 - np.log(precisions)]
        )

    def new_study(self, totals: Floats, without: int | None = None) -> Mixture:
        """From `sums` added up over the studies, which leave out study number `without`."""
        precision, pull, misfit = totals
        means = pull / precision
        log_likelihood = -(misfit - pull * means + np.log(precision)) / 2
        log_prior = -((np.log(self.grid / self._prior(without)) / self.constants.tail) ** 2) / 2
        weights = np.exp(log_likelihood + log_prior - np.max(log_likelihood + log_prior))
        variances = self.grid + 1 / precision
        return Mixture(weights / weights.sum(), self.origin + means, variances, self.row_variance)

    def _prior(self, without: int | None) -> float:
        """The geometric mean of the τ² that each study alone suggests."""
        says = self._says * (np.arange(len(self._says)) != without)
        return math.exp(np.average(self._log_priors, weights=says if says.any() else self._says))


def _expected(study: Profile, fitted: Mapping[str, Constants]) -> float:
    """The τ² that one study alone suggests."""
    constants = fitted[study.calibration]
    between_two = float(typical_variance(study, constants))
    return constants.pooled * between_two + constants.site * study.error**2


def _shared_limits(profiles: Sequence[Profile]) -> Limits:
    """Those on which the audited studies agree, if every estimate lies inside them."""
    found = {each.limits for each in profiles if each.family != "published"}
    limits = found.pop() if len(found) == 1 else UNLIMITED
    inside = all(limits.low < each.estimate < limits.high for each in profiles)
    return limits if inside else UNLIMITED
