"""How much further an interval has to reach where the rows that carry it have few events.

An event adds both to a mean and to that mean's variance, so rows that saw too few by chance also
seem too sure. An estimate has two sides: the rows whose outcome raises it, such as a treated arm,
and those whose outcome lowers it. As in Newcombe's (1998) interval for two shares, each side takes
Wilson's bound towards more events, and the sides' reaches add in squares.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from svengine.arrays import Floats
from svengine.data.events import Events, usual_value
from svengine.data.sample import Sample
from svengine.models.base import Model

FEW_EVENTS = 20  # with fewer, the normal interval of a share or of an arm covers too seldom
Z95 = float(ndtri(0.975))
_ROUNDING = 1e-7  # of the largest slope; a row with less is on neither side


class _Side(NamedTuple):
    """The share of equal rows that has the same variance and skewness as a side's weighted sum."""

    rows: float
    share: float  # with an event, which is a departure from the usual value
    step: float  # the estimate's change if that share rose by 1
    variance: float  # of the weighted sum


def wilson(share: float, rows: float, critical: float = Z95) -> tuple[float, float]:
    """Wilson's score interval for a share."""
    pad = critical**2 / rows
    reach = np.sqrt(pad * share * (1 - share) + pad**2 / 4)
    return (share + pad / 2 - reach) / (1 + pad), (share + pad / 2 + reach) / (1 + pad)


def further_reach(
    sample: Sample, model: Model, events: Events, std_error: float, is_lift: bool, has_arms: bool
) -> Floats:
    """What to add to the squared margin, below the estimate and above it.

    Both are 0 unless half of the rows have one value, as for a share or for revenue.
    """
    further, weights, values = np.zeros(2), sample.base, events.values
    if events.exposure is not None:
        weights = weights * (events.exposure > 0)
    if events.arms:
        weights = weights * (events.arms.codes >= 0)
    if not weights.any() or usual_value(values, weights) is None:
        return further
    if (slopes := _slopes(model, events, weights, is_lift)) is None:
        return further
    least = _ROUNDING * np.abs(slopes).max()
    carrying = weights * (np.abs(slopes) > least)
    if not carrying.any() or (usual := usual_value(values, carrying)) is None:
        return further
    by_side = {sign: slopes * rows for sign in (-1, 1) if (rows := sign * slopes > least).any()}
    say = weights * _say(by_side.values(), sample.base)
    sides = {sign: _side(values, say, own, sample.counts, usual) for sign, own in by_side.items()}
    design_effect = _design_effect(std_error, sum(each.variance for each in sides.values()))
    for sign, side in sides.items():
        n, share = side.rows / design_effect, side.share
        # A lift falls ever more slowly as its control rises, so there the usual margin is enough.
        if n * share < FEW_EVENTS and not (is_lift and sign < 0 and side.step < 0):
            beyond = (wilson(share, n)[1] - share) ** 2 - Z95**2 * share * (1 - share) / n
            further[int(side.step > 0)] += side.step**2 * max(beyond, 0.0)
    is_slope = not has_arms and abs(slopes.sum()) < _ROUNDING * np.abs(slopes).sum()
    if is_slope and further.any():  # a few far rows are no arm, and need no rate of their own
        trend = _trend_variance(sample, model, values, carrying, slopes, std_error)
        further = further.clip(max=Z95**2 * max(trend - std_error**2, 0.0))
    return further


def _design_effect(std_error: float, independent: float) -> float:
    """The estimate's variance over what independent rows would give, and at least 1."""
    return max(std_error**2 / (independent or np.inf), 1)


def _trend_variance(
    sample: Sample, model: Model, values: Floats, weights: Floats, slopes: Floats, std_error: float
) -> float:
    """A slope's variance if every row had the same chance of an event, as in a test for trend."""
    copies = 1.0 if sample.counts is None else sample.counts
    independent = np.sum((sample.base * model.at_base.influence) ** 2 / copies)
    spread = np.cov(values, aweights=weights, ddof=0)
    return float(_design_effect(std_error, independent) * spread * np.sum(slopes**2 / copies))


def _slopes(model: Model, events: Events, weights: Floats, is_lift: bool) -> Floats | None:
    """The estimate's slope in each row's outcome, if the model or its arms tell it."""
    if (known := model.outcome_weights) is not None:
        return weights * known
    if (arms := events.arms) is None:
        return None
    exposed = arms.totals(weights if events.exposure is None else weights * events.exposure)
    if not (exposed > 0).all():
        return None
    by_arm = np.array([-1.0, 1.0]) / exposed
    if is_lift:
        control, treated = arms.totals(weights * events.values) / exposed
        by_arm *= np.array([treated / control, 1.0]) / control
    return weights * by_arm[arms.codes]


def _say(by_side: Iterable[Floats], base: Floats) -> Floats:
    """How far each row tells an event's size: fully, unless it hardly moves the estimate.

    Another subgroup's amounts can be on another scale, and count only if no other row has an event.
    """
    say = np.full(len(base), _ROUNDING**2)
    for slopes in by_side:
        squares = np.divide(slopes, base, out=np.zeros(len(base)), where=base > 0) ** 2
        say += np.minimum(squares / np.average(squares, weights=np.abs(slopes)), 1.0)
    return say


def _side(
    values: Floats, weights: Floats, slopes: Floats, counts: Floats | None, usual: float
) -> _Side:
    """A row counts by the square of its slope, as in the variance.

    So a thin cell without events shows, even beside a large one with many. An event's size comes
    from both sides, by `weights`, since this one may have seen none.
    """
    each = slopes if counts is None else slopes / counts
    own = slopes * each
    squares, cubes = own.sum(), own @ each
    own /= squares
    rows = squares / (cubes / squares) ** 2
    amounts = values - (usual if (mostly := usual_value(values, own)) is None else mostly)
    variance = squares * (own @ (amounts - own @ amounts) ** 2)
    amounts *= amounts * np.sign(weights @ amounts) > 0  # but for refunds and the like
    if not (total := weights @ amounts):
        return _Side(rows, 0.0, 0.0, variance)
    size = float(weights @ amounts**2 / total)
    share = min(float(own @ amounts) / size, 1.0)
    return _Side(rows, share, size * rows * cubes / squares, variance)
