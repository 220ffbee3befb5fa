"""Shares that rest on few events, or on none, as a pool has to see them.

A study's own error shrinks with its share, so the studies with the fewest events would weigh most.
Leaving out those with none would push the pool the other way. So each is pooled, with an error
that leans on the share over all the studies.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from svengine.forecast import Profile
from svengine.forecast.profile import share_profile
from svengine.meta.summary import Summary

_FEW_EVENTS = 4.5  # or non-events; with fewer in some study, the studies' own errors mislead
_MANY_EVENTS = 20  # seen and expected, with which a study's own error still does not
_TINY_STUDY = 0.25  # of the mean size
_NONE = 1e-9  # a share this small is 0 but for rounding


def for_few_events(summaries: Mapping[Any, Summary]) -> dict[Any, Summary]:
    """New summaries for the studies that need them. None do unless some share has few events."""
    result: dict[Any, Summary] = {}
    profiles = {
        study: Profile(**each["profile"])
        for study, each in summaries.items()
        if "profile" in each and "left_out" not in each
    }
    if not profiles or any(p.limits != (0, 1) or p.family == "auc" for p in profiles.values()):
        return result
    known = {study: summaries[study] for study in profiles}
    known |= {study: each["unanimous"] for study, each in summaries.items() if "unanimous" in each}
    shares, rows, errors = np.array(
        [(each["estimate"], each["n"], each.get("std_error", 0.0)) for each in known.values()]
    ).T
    rarer = np.minimum(shares, 1 - shares)
    errors *= rarer > _NONE
    if not errors.any():
        return result
    # A few events cannot tell a study's design effect, so all the studies share one.
    sizes = rows / max(np.sum((rows * errors) ** 2) / (rows @ (shares * (1 - shares))), 1.0)
    if (sizes * rarer).min() > _FEW_EVENTS:
        return result

    overall = float(np.average(shares, weights=sizes))
    common = np.sqrt(overall * (1 - overall) / sizes)
    # One event in a tiny study lies many such errors out. It must not pass for a spread, which
    # would give that study the weight of any other.
    modest = np.minimum(np.abs(shares - overall) / len(shares) ** 0.5, errors)
    pooled = np.maximum(common, modest * (sizes < _TINY_STUDY * sizes.mean()))
    typical = replace(next(iter(profiles.values())), subgroups=0.0)
    for at, (study, summary) in enumerate(known.items()):
        profile, events = profiles.get(study, typical), sizes[at] * rarer[at]
        if events < _FEW_EVENTS:
            profile = _working(profile, shares[at], sizes[at], overall, rows[at])
        if min(events, sizes[at] * min(overall, 1 - overall)) < _MANY_EVENTS:
            result[study] = {**summary, "std_error": pooled[at], "profile": profile.to_record()}
    return result


def _working(profile: Profile, share: float, n: float, overall: float, rows: float) -> Profile:
    """On the logit scale, the likelihood's quadratic around the share drawn towards the overall.

    That is the working response of a logistic regression, which exists for a share of 0 too.
    """
    prior_rows = 1 / min(overall, 1 - overall)  # which hold one event
    near = (n * share + prior_rows * overall) / (n + prior_rows)
    near = min(max(near, share / 2), (1 + share) / 2)  # from further off, the quadratic overshoots
    variance = near * (1 - near)
    working = float(expit(logit(near) + (share - near) / variance))
    scale = working * (1 - working)
    return share_profile(profile, working, scale / math.sqrt(n * variance), rows)
