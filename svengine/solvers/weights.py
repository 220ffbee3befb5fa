"""Measures of a weight vector, and the choice among several."""

import numpy as np
from scipy.special import rel_entr

from svengine.arrays import TINY, Floats, Ints, summed

FLOOR = -40.0  # on log ratios: low enough to reach an edge, high enough to come back from
SAME_OPTIMUM = 2e-3  # rough values this close, relative to the best, are one optimum
_OVER_BUDGET = 1.05  # times the budget; descent brings a nearer start back within it
_WIDEST, _HALVINGS = 3.0, 9  # of a step in the log scale: down to a 400th, and to within 1%


def kl_divergence(weights: Floats, base: Floats) -> float:
    """KL(weights ‖ base) = Σ w log(w / base)."""

    def part(weights: Floats, base: Floats) -> float:
        return float(weights @ np.log(np.maximum(weights / base, np.finfo(float).tiny)))

    return max(float(summed(part, weights, base)), 0.0)


def weights_at(log_ratio: Floats, base: Floats) -> Floats:
    """Overwrites `log_ratio`."""
    weights = np.exp(log_ratio, out=log_ratio)
    weights *= base
    weights /= weights.sum()
    return weights


def log_ratio_of(weights: Floats, base: Floats) -> Floats:
    """0 where there is no base weight."""
    ratio = np.divide(weights, base, out=np.ones(len(base)), where=base > 0)
    return np.log(np.maximum(ratio, np.exp(FLOOR), out=ratio), out=ratio)


def effective_size(weights: Floats, counts: Floats | None = None) -> float:
    """Kish's effective number of observations."""
    return float(1 / (weights @ (weights if counts is None else weights / counts)))


def leaders(
    values: Floats, sizes: Floats, margin: float, same: float = SAME_OPTIMUM / 4, most: int = 4
) -> Ints:
    """The best member, then those at other optima within `margin` × its size of it."""
    order = np.argsort(values, kind="stable")
    if np.isinf(values[order[0]]):
        return order[:1]
    behind = (values[order] - values[order[0]]) / (abs(sizes[order[0]]) + 1e-300)
    close = behind <= margin
    return order[close][np.diff(behind[close], prepend=-np.inf) > same][:most]


def shrunk_to(log_ratios: Floats, base: Floats, budgets: Floats) -> Floats:
    """Scale down each row of `log_ratios` whose KL is well over its budget, by bisection.

    Once a cell has lost nearly all its weight, the KL no longer grows with the square of the scale.
    """

    def kl_at(rows: Ints, scales: Floats) -> Floats:
        scaled = log_ratios[rows] * scales[:, None]
        weights = base[rows] * np.exp(scaled - scaled.max(axis=1, keepdims=True)) + TINY
        return rel_entr(weights / weights.sum(axis=1, keepdims=True), base[rows] + TINY).sum(axis=1)

    scales = np.ones(len(budgets))
    over = np.flatnonzero(kl_at(np.arange(len(budgets)), scales) > _OVER_BUDGET * budgets)
    for halving in range(_HALVINGS * bool(over.size)):
        too_far = kl_at(over, scales[over]) > budgets[over]
        scales[over] *= np.exp(np.where(too_far, -_WIDEST, _WIDEST) / 2**halving)
    return log_ratios * scales[:, None]
