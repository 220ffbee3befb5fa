"""The robust error's corrections for few rows, few clusters and thin arms.

A robust error treats every residual as a fresh error. Where a few units carry the estimate, the fit
bends towards them, so the error comes out too small and is itself unsure. The remedy follows Bell
and McCaffrey (2002): undo the bending, and take t's degrees of freedom from the design.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from svengine.arrays import TINY, Floats, Ints, is_constant_within, sums_by
from svengine.data.arms import Arms
from svengine.data.sample import Sample
from svengine.models.base import Model

# With this many equal units' worth of design, the usual interval covers over 93.5%.
ENOUGH_UNITS = 30
_MOST_LEFT_OUT = 12  # units left out in turn; any other has under a twelfth of the variance
_MOST_OUTLIERS, _ENOUGH_LEFT = 5, 10  # units set aside, and equal units' worth of those that stay
_NO_RESIDUAL = 1e-12  # of a row's noise; a row that is alone in its level keeps none
_ROUNDING = 1e-14  # an error this small beside the estimate is none
_MOST_LEVERAGE = 0.99  # beyond it a residual is rounding error, which must not be magnified


class Correction(NamedTuple):
    """What takes the place of the usual variance and degrees of freedom."""

    variance: float  # HC2 or CR2
    degrees_of_freedom: float
    pooled_variance: float  # if residuals spread alike in both arms; 0 without arms


def usual_factor(sample: Sample, model: Model) -> tuple[float, int]:
    """G/(G − 1) · (n − 1)/(n − p), and the usual degrees of freedom, for G units and n rows.

    As in pyfixest, absorbed effects that are nested in the clusters add nothing to p, and a row
    that is alone in its level counts nowhere. Strata carry their own factor.
    """
    n, units = sample.n, sample.independent_units
    parameters = 0 if model.large_sample and sample.clusters is None else model.parameters
    if model.absorbed:
        used = _not_singletons(model.absorbed, sample.counts)
        n -= int((~used).sum())
        units = n if sample.clusters is None else len(np.unique(sample.clusters[used]))
        for levels in model.absorbed:
            nested = sample.clusters is not None and is_constant_within(levels, sample.clusters)
            parameters -= levels.max() + 1 - (nested or np.count_nonzero(np.bincount(levels[used])))
    spare = max(n - parameters, 1)
    freedom = int(max(min(spare, units - 1, sample.design_degrees_of_freedom), 1))
    if sample.strata is not None or not model.small_sample_factor:
        return 1.0, freedom
    return units / max(units - 1, 1) * max(n - 1, 1) / spare, freedom


def left_by_effects(sample: Sample, levels: Ints, weights: Floats) -> Floats:
    """The share of each row's noise that stays in its residual once its level's mean is taken off.

    It is 1 − 2p + Σp² over the level, where p is an observation's share of the level's weight.
    """
    shares = weights / (sums_by(levels, weights) + TINY).take(levels)
    each = shares if sample.counts is None else shares / sample.counts
    return np.maximum(1 - 2 * each + sums_by(levels, shares * each).take(levels), _NO_RESIDUAL)


def single_unit(sample: Sample, model: Model, arms: Arms | None) -> str:
    """Why the estimate's error cannot be estimated, if it rests on one row or cluster; else ""."""
    unit = "row" if sample.clusters is None else "cluster"
    if arms is not None and (arms.units(sample) < 2).any():
        return (
            f"An arm of {arms.column} rests on a single {unit}, so the error cannot be estimated."
        )
    leverage = sample.base * model.remoteness
    if sample.clusters is not None:
        leverage = sums_by(sample.clusters, leverage)
    elif sample.counts is not None:
        leverage = np.where(sample.counts > 1, 0.0, leverage)
    # Such a unit has leverage 1, or at least a half within the groups of a fixed effect.
    if any(
        np.isnan(_without(sample, model, each)) for each in np.flatnonzero(leverage > 0.49).tolist()
    ):
        return f"The estimate rests on a single {unit}: without it there is none."
    return ""


def correction(sample: Sample, model: Model, arms: Arms | None) -> Correction | None:
    """None where the design has enough units to need none.

    With u a unit's total influence and Δ the change in the estimate without it, the variance is
    Σ|uΔ|, which is HC2 for rows of a least-squares fit. With v the unit's expected share of the
    variance and h its leverage, the degrees of freedom are (Σv)² / Σ v²/(1 − h). A cluster's rows
    are taken to move together, which is the cautious case.
    """
    information = _information(sample, model, arms)
    expected, copies = sample.by_unit(sample.base * np.sqrt(information))
    expected = expected**2
    expected /= (copies * expected).sum()
    if (copies * expected) @ expected < 1 / ENOUGH_UNITS:
        return None

    estimate, influence = model.at_base
    scores = sample.by_unit(sample.base * influence)[0]
    left = 1 - np.minimum(_own_share(sample, information, arms), _MOST_LEVERAGE)
    changes = scores / left
    if model.at_threshold(estimate)[0] is model:  # a quantile's refits move in steps
        for unit in np.argsort(-expected)[:_MOST_LEFT_OUT]:
            change = estimate - _without(sample, model, unit)
            changes[unit] = changes[unit] if np.isnan(change) else change
    plain, variance = (copies * scores) @ scores, (copies * np.abs(scores)) @ np.abs(changes)
    is_rounding = plain <= (_ROUNDING * estimate) ** 2
    if variance > 0 and not is_rounding:  # other columns take their own share of the residuals
        left = np.minimum(left, max(plain / variance, 1 - _MOST_LEVERAGE))
    if sample.strata is not None:  # each stratum's factor already undoes its own mean
        fewest = max(sample.strata.sizes[sample.strata.of_unit].min(), 2)
        variance = sample.variance(influence) * max(variance / (plain + TINY) * (1 - 1 / fewest), 1)
    freedom = 1 / ((copies * expected) @ (expected / left))
    pooled = 0.0 if arms is None else _pooled_variance(sample, influence, information)
    return Correction(float(variance), max(float(freedom), 1.0), pooled)


def margin_past_outliers(sample: Sample, model: Model, arms: Arms | None) -> float | None:
    """A margin where a handful of units hold most of the information, and many share the rest.

    Student's t on the handful would ignore what the rest show. So this is the margin of the
    estimate without them, plus its distance from the estimate. Only the design picks the handful.
    It is a 99% margin, so that the lesser of it and the usual one still covers about 95%.
    """
    expected, copies = sample.by_unit(sample.base * np.sqrt(_information(sample, model, arms)))
    expected, copies = expected**2, np.broadcast_to(copies, expected.shape)
    for least in np.unique(expected)[::-1][:_MOST_OUTLIERS]:
        shares = np.where(kept := expected < least, expected, 0.0)
        shares /= copies @ shares + TINY
        units = 1 / (copies @ shares**2 or np.inf)
        if copies[~kept].sum() <= _MOST_OUTLIERS and units >= _ENOUGH_LEFT:
            break
    else:
        return None
    rest = sample.base * (kept if sample.clusters is None else kept[sample.clusters])
    rest /= rest.sum()
    (estimate,), (influence,), _ = model.evaluate(rest[None])
    scores = sample.by_unit(rest * influence)[0] / (1 - shares)  # as in HC3
    variance = usual_factor(sample, model)[0] * copies @ scores**2
    margin = abs(estimate - model.at_base.estimate) + stdtrit(units - 1, 0.995) * np.sqrt(variance)
    return float(margin) if np.isfinite(margin) else None


def _information(sample: Sample, model: Model, arms: Arms | None) -> Floats:
    """The square of each row's weight in the estimate, up to a factor."""
    if (information := model.information) is not None:
        information = np.abs(information)
        # Some models go by each arm's own variance, which is 0 where its few rows agree.
        if arms is None or arms.totals(sample.base * information).min() > _NO_RESIDUAL:
            return information
    if arms is None:
        return np.ones(sample.size)
    information = np.append(arms.totals(sample.base) ** -2.0, 0.0)[arms.codes]
    return information / (sample.base @ information)


def _own_share(sample: Sample, information: Floats, arms: Arms | None) -> Floats:
    """The least leverage that each unit has: its share of the information, or of its arm."""
    shares = [sample.base * information]
    if arms is not None:
        shares += [sample.base * (arms.codes == arm) for arm in (0, 1)]
    return np.max([sample.by_unit(each / each.sum())[0] for each in shares], axis=0)


def _pooled_variance(sample: Sample, influence: Floats, information: Floats) -> float:
    """Three rows of a 0/1 outcome often agree, and their own spread is then no guide at all."""
    evenly = sample.base / (information + np.median(information[information > 0]))
    residual = (evenly @ influence**2) / (evenly @ information)
    each = sample.base if sample.counts is None else sample.base / sample.counts
    return float(residual * (each * sample.base) @ information)


def _without(sample: Sample, model: Model, unit: int) -> float:
    """The estimate without one cluster or one observation; NaN if there is then none."""
    rest = sample.base.copy()
    if sample.clusters is not None:
        rest[sample.clusters == unit] = 0.0
    else:
        rest[unit] *= 0.0 if sample.counts is None else 1 - 1 / sample.counts[unit]
    return float(model.evaluate(rest[None] / rest.sum()).estimate[0])


def _not_singletons(effects: Sequence[Ints], counts: Floats | None) -> np.ndarray:
    """Rows that share each of their levels. Taking one away may leave another alone."""
    left = np.ones(len(effects[0])) if counts is None else counts.copy()
    while True:
        alone = np.any([sums_by(levels, left)[levels] == 1 for levels in effects], axis=0)
        if not (alone & (left > 0)).any():
            return left > 0
        left[alone] = 0.0
