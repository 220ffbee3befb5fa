"""Measures of a weight vector."""

import numpy as np

from svengine.arrays import Floats


def kl_divergence(weights: Floats, base: Floats) -> float:
    ratio = np.maximum(weights / base, np.finfo(float).tiny)
    return max(float(weights @ np.log(ratio, out=ratio)), 0.0)


def effective_size(weights: Floats, counts: Floats | None = None) -> float:
    """Kish's effective number of observations."""
    return float(1 / (weights @ (weights if counts is None else weights / counts)))
