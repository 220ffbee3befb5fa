"""When a pool sets the studies' own errors aside.

Inverse-variance weights assume that a study's error says nothing about its estimate. With few
events or a skewed outcome it does: a study that sees fewer events by chance also seems surer. The
bias stays as studies are added, while the interval shrinks, so a large pool finds false effects.
Leaving out the studies that have too few events for an audit is a bias too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from svengine.meta.pooling.reml import RandomEffects
from svengine.meta.summary import Summary
from svengine.meta.weighting.by_counts import by_counts
from svengine.meta.weighting.by_size import BySize
from svengine.quantity import Quantity

NOTE = (
    "With few events, a skewed outcome or a ratio, a study's own error depends on its estimate and "
    "would bias the pool. So the weights come from the studies' sizes and counts."
)
_MOST_BIAS = 1 / 3  # standard errors; with as much, a 95% interval still covers 93.7%


def reweighted(summaries: Mapping[Any, Summary], quantity: Quantity) -> dict[Any, Summary]:
    """Summaries to pool in place of some of these. There are none unless it makes a difference."""
    tallied = {study: each for study, each in summaries.items() if each.get("tally")}
    audited = [each for each in tallied.values() if "left_out" not in each]
    if not audited:
        return {}
    link, arms = (audited[0]["tally"][key] for key in ("link", "arms"))
    tallied = {
        study: each
        for study, each in tallied.items()
        if each["tally"]["link"] == link
        and len(each["tally"]["arms"]) == len(arms)
        and ("left_out" not in each or each["tally"]["arms"] == arms)
    }
    if link != "identity":
        new = by_counts(tallied, is_lift=quantity.shown_as == "percent")
    else:
        by_size = BySize(tallied, quantity.is_contrast)
        if by_size.is_rare_share:  # its forecast needs the new summaries in any case
            return by_size.summaries()
        new = by_size.summaries() if by_size.is_suspect(_MOST_BIAS) else {}
    if not new:
        return {}
    before, after = _fit(summaries), _fit({**summaries, **new})
    if before is None or after is None:
        return new
    error = np.sqrt(min(before.variance, after.variance))
    return new if abs(after.mean - before.mean) > _MOST_BIAS * error else {}


def _fit(summaries: Mapping[Any, Summary]) -> RandomEffects | None:
    pairs = [(each.get("estimate"), each.get("std_error")) for each in summaries.values()]
    estimates, errors = np.array(pairs, dtype=float).T
    usable = np.isfinite(estimates + errors) & (errors > 0)
    usable &= ["left_out" not in each for each in summaries.values()]
    return RandomEffects(estimates[usable], errors[usable] ** 2) if usable.sum() > 1 else None
