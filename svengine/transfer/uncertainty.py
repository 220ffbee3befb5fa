"""The interval of a transferred estimate."""

import numpy as np
from scipy.special import stdtrit

from svengine.arrays import Floats, blocks
from svengine.data.sample import Sample
from svengine.models.parts import Fit
from svengine.problem import Problem
from svengine.solvers.tilt import covariance, inverse_root
from svengine.solvers.weights import effective_size
from svengine.transfer.arms import effective_rows, effective_units, kept_of_arms
from svengine.transfer.features import Features
from svengine.transfer.matching import Matching

UNSURE_ROWS = 30  # so few effective rows can have small residuals by luck
_MAX_LEVERAGE = 0.9  # keeps the correction of one residual finite


def uncertainty(
    problem: Problem,
    features: Features,
    matching: Matching,
    fit: Fit,
    target: Sample | float,
    bias2: float,
) -> tuple[float, float, float]:
    """The standard error and the 95% interval.

    `target` is its rows, or the size of the sample behind its figures (infinite if exact).
    """
    variance, df = problem.std_error**2, problem.degrees_of_freedom
    if np.isfinite(matching.slack).any():
        variance, df = _variance(problem, features, matching, fit.influence, target)
    std_error = float(np.sqrt(variance + bias2))
    margin = float(stdtrit(df, 0.975)) * std_error
    return std_error, *problem.model.interval_around(fit.estimate, matching.weights, margin)


def _variance(
    problem: Problem,
    features: Features,
    matching: Matching,
    influence: Floats,
    target: Sample | float,
) -> tuple[float, float]:
    """The sampling variance and its degrees of freedom.

    Estimated weights act like a regression adjustment: the source's noise counts where the
    matched moments do not explain the influence, and the target's noise where they do.
    """
    sample, weights, share = problem.sample, matching.weights, matching.share
    used = np.isfinite(matching.slack)
    rows = features.matrix if used.all() else features.matrix[used]
    means = rows @ weights
    spread = covariance(rows, weights, means)
    root = inverse_root(spread + np.diag(matching.slack[used]))
    slopes = root.T @ (root @ (rows @ (weights * influence)))
    explained = slopes @ rows

    residuals = influence - explained + slopes @ means
    ess = effective_size(weights, sample.counts)
    # Residuals are too small by their leverage, as in the HC3 variance of a regression.
    leverage = weights / (1 if sample.counts is None else sample.counts)
    for block in blocks(sample.size, len(rows)):
        leverage[block] *= np.square(root @ (rows[:, block] - means[:, None])).sum(axis=0)
    residuals /= 1 - np.minimum(leverage, _MAX_LEVERAGE)
    if problem.arms and (kept := kept_of_arms(problem, weights)) is not None:
        residuals /= np.append(np.minimum(kept, 1), 1)[problem.arms.codes]
    # The part of the gap that stays open is measured from the source's own means.
    variance = sample.variance(residuals * weights / sample.base + (1 - share) * explained)
    variance *= problem.std_error**2 / (sample.variance(problem.influence) or 1.0)
    in_arms = effective_rows(problem, weights)
    if (unsure := in_arms < UNSURE_ROWS).any():
        # An arm's part of the variance grows as its effective rows fall.
        lost = (effective_rows(problem, sample.base) / in_arms)[unsure].max()
        variance = max(variance, problem.std_error**2 * (1 + (lost - 1) / len(in_arms)))

    if isinstance(target, Sample):
        on_gaps = np.zeros(len(used))
        on_gaps[used] = share * slopes
        variance += target.variance(features.target_scores(on_gaps, target.base))
    else:
        variance += share**2 * float(slopes @ spread @ slopes) / target
    thinnest = effective_units(problem, weights).min()
    return variance, max(min(problem.degrees_of_freedom, ess - len(root) - 1, thinnest - 1), 1)
