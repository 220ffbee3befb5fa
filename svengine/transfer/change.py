"""Split the change from source to target into the part due to each variable's mix, and the rest.

This is the Kitagawa–Oaxaca–Blinder decomposition, applied to the influence function so that it
serves every estimand. With b the slopes of the influence on all the moments together,

    a variable's part = b · (the target's moments of it − the source's)

Slopes change on the way to the target. So the stretch that the weights cover is measured by their
refit, and shared out by the mean of the slopes at its two ends. The slopes at the far end carry
the estimate over any gap that the weights leave open.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from svengine.arrays import Floats, sums_by
from svengine.data.sample import Sampling
from svengine.display import format_to_precision
from svengine.errors import NotEstimableError
from svengine.estimands import Estimand
from svengine.problem import Problem, prepare
from svengine.results import Columns
from svengine.solvers.tilt import covariance, inverse_root
from svengine.transfer.features import Features
from svengine.transfer.guide import measure_dependence
from svengine.transfer.reweighting import Reweighting

_Z = float(ndtri(0.975))


def has_outcomes(target: pd.DataFrame, estimand: Estimand) -> bool:
    return all(name in target and target[name].notna().any(axis=None) for name in estimand.columns)


def own_fit(
    target: pd.DataFrame, estimand: Estimand, sampling: Sampling, source: Problem
) -> Problem:
    """The target's own estimate, if it is of the same quantity and has a usable error."""
    own = prepare(target, estimand.for_other_rows(), *sampling)
    if own.error_note:
        raise NotEstimableError(own.error_note)
    ours, theirs = own.quantity, source.quantity
    if ours.label != theirs.label or ours.contrast != theirs.contrast:
        raise NotEstimableError("Its levels differ, so that the term compares other groups there.")
    return own


class _Slopes:
    """The regression of an influence function on the moments, under some weights."""

    def __init__(self, source: Problem, features: Features, weights: Floats, influence: Floats):
        self._sample = replace(source.sample, base=weights)
        self._matrix, self.means = features.matrix, features.matrix @ weights
        root = inverse_root(covariance(self._matrix, weights, self.means))
        self.inverse = root.T @ root  # of the moments' covariance
        scores = weights * influence
        self.slopes = self.inverse @ (self._matrix @ scores - self.means * scores.sum())
        self.residuals = influence - self.along(self.slopes)

    def along(self, multipliers: Floats) -> Floats:
        """A combination of the centred moments, on each row."""
        return multipliers @ self._matrix - multipliers @ self.means

    def covariance(self) -> Floats:
        """The slopes' robust sampling covariance."""
        noise = measure_dependence(self._centred, len(self.means), self.residuals, self._sample)
        return self.inverse @ noise.noise @ self.inverse

    def _centred(self, rows: slice) -> Floats:
        return self._matrix[:, rows] - self.means[:, None]


def explain_change(source: Problem, target: Problem, moved: Reweighting) -> tuple[Columns, str]:
    """The parts, and a sentence. `moved` takes the source towards the very rows of `target`."""
    features = moved.features.completed(target.sample.base)
    weights, fit = moved.matching.weights, moved.fit
    start = _Slopes(source, features, source.sample.base, source.influence)
    end = _Slopes(source, features, weights, fit.influence)
    # No line is extended to values that the source lacks, so their part stays in the rest.
    supported = features.supported
    left_open = (features.gaps - end.means) * supported[features.owners]

    def by_variable(values: Floats) -> Floats:
        return sums_by(features.owners, values, len(supported))

    parts = by_variable((start.slopes + end.slopes) / 2 * end.means)
    if parts.any():
        parts += (fit.estimate - source.estimate - parts.sum()) * abs(parts) / abs(parts).sum()
    parts = parts + by_variable(end.slopes * left_open)
    total, mix = target.estimate - source.estimate, float(parts.sum())

    # Each row's influence on the source's estimate at the target's mix.
    here = end.residuals * (1 + end.along(end.inverse @ left_open)) * weights / source.sample.base
    there = features.target_scores(end.slopes * supported[features.owners], target.sample.base)
    variances = [
        source.safe_std_error**2 + target.safe_std_error**2,
        _variance(source, here - source.influence) + _variance(target, there),
        *np.where(supported, _variances_of_parts(source, target, features, start, end), np.nan),
        _variance(source, here) + _variance(target, target.influence - there),
    ]
    changes = np.array([total, mix, *parts, total - mix])
    at_start, at_target = (
        _steps(each, each.estimate, each.sample.base) for each in (source, target)
    )
    at_end = _steps(source, fit.estimate, weights) if parts.any() else 0.0
    of_mix = (at_start + at_end) * parts.any()
    of_parts = of_mix * (parts / (abs(parts).sum() or 1.0)) ** 2
    steps = [at_start + at_target, of_mix, *of_parts, (at_end or at_start) + at_target]
    margins = _Z * np.sqrt(np.add(variances, steps))
    columns = {
        "part": ["total", "mix", *(str(each.name) for each in features.variables), "rest"],
        "kind": ["total", "mix", *["variable"] * len(parts), "rest"],
        "change": changes.tolist(),
        "low": (changes - margins).tolist(),
        "high": (changes + margins).tolist(),
    }
    return columns, _sentence(source, total, mix, float(margins[0]), bool(supported.all()))


def _variances_of_parts(
    source: Problem, target: Problem, features: Features, start: _Slopes, end: _Slopes
) -> list[float]:
    """A part is slopes × gaps. The slopes are estimated, and so is each side of a gap."""
    of_slopes = (start.covariance() + end.covariance()) / 2
    slopes, variances = (start.slopes + end.slopes) / 2, []
    for at in range(len(features.variables)):
        own = features.owners == at
        gaps = features.gaps[own]
        variances.append(
            gaps @ of_slopes[np.ix_(own, own)] @ gaps
            + _variance(source, start.slopes[own] @ features.matrix[own])
            + _variance(target, features.target_scores(slopes * own, target.sample.base))
        )
    return variances


def _steps(problem: Problem, estimate: float, weights: Floats) -> float:
    """The variance that the influence leaves out, where a quantile jumps between heaps of ties.

    It is read from how far the interval's ends lie from even ones, and is 0 for a smooth estimate.
    """
    margin = _Z * problem.std_error
    low, high = problem.model.interval_around(estimate, weights, margin)
    return ((abs(estimate - margin - low) + abs(estimate + margin - high)) / _Z) ** 2


def _variance(problem: Problem, influence: Floats) -> float:
    """With the allowance for few rows or clusters that the problem's own error has."""
    own = problem.sample.variance(problem.influence)
    return problem.sample.variance(influence) * (problem.safe_std_error**2 / own if own else 1.0)


def _sentence(source: Problem, total: float, mix: float, margin: float, overlaps: bool) -> str:
    quantity = source.quantity
    # A change in a log ratio is no ratio, so it is named by its scale.
    name = quantity.scale if quantity.shown_as == "ratio" else quantity.noun
    size, explained = (format_to_precision(each, margin) for each in (abs(total), mix))
    chance = "" if abs(total) > margin else ", which is within sampling error"
    where = "" if overlaps else ", as far as the source covers the target"
    moved = "rose" if total >= 0 else "fell"
    signed = f"+{explained}" if mix > 0 else explained
    return f"The {name} {moved} by {size}{chance}; the mix explains {signed}{where}."
