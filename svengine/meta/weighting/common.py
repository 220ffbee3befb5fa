"""One variance for all the studies, as far as each one's own rows allow."""

from collections.abc import Iterable

import numpy as np
from scipy.special import chdtri

from svengine.arrays import Floats
from svengine.meta.summary import Summary

_RULED_OUT = 0.005  # the chance on each side of a variance's interval


def shared(variances: Floats, freedom: Floats, weights: Floats) -> Floats:
    """For each study, the value nearest to the common one that its own interval holds.

    A few events cannot tell a study's variance, so it takes the others'. Many can, and then a study
    on another scale, or with larger clusters, keeps its own. With no degrees of freedom it has no
    interval. The common value is the weighted mean of those that are not clearly above most.
    """
    known, df = freedom > 0, np.maximum(freedom, 1.0)
    low = np.where(known, variances * df / chdtri(df, _RULED_OUT), 0.0)
    high = np.where(known, variances * df / chdtri(df, 1 - _RULED_OUT), np.inf)
    usual = weights * (low <= np.median(high))
    common = np.average(variances, weights=usual if usual.any() else weights)
    return np.minimum(np.maximum(low, common), high)


def own_errors(summaries: Iterable[Summary]) -> tuple[Floats, Floats]:
    """The plain errors and their degrees of freedom; 0 for a study without an audit."""
    shapes = (each.get("error_shape") or {"error": 0.0, "freedom": 0.0} for each in summaries)
    errors, freedom = np.array([(each["error"], each["freedom"]) for each in shapes]).T
    return errors, freedom
