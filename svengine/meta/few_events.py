"""Shares that rest on few events, or on none, as a pool has to see them.

A study's own error shrinks with its share, so the studies with the fewest events would weigh most.
Leaving out those with none would push the pool the other way. So each is pooled, with an error
that leans on the share over all the studies.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scipy.special import expit, logit

from svengine.forecast import Profile
from svengine.forecast.profile import share_profile
from svengine.meta.summary import Summary

_FEW_EVENTS = 4.5  # or non-events; from five on, a share's own error is a fair guide


def with_few_events(summaries: Mapping[Any, Summary]) -> dict[Any, Summary]:
    """The same summaries, unless they are of shares and some have few events."""
    result = dict(summaries)
    profiles = {
        study: Profile(**each["profile"])
        for study, each in summaries.items()
        if "profile" in each and "left_out" not in each
    }
    if not profiles or any(p.limits != (0, 1) or p.family == "auc" for p in profiles.values()):
        return result
    # Each study's share and its effective rows.
    seen = {
        study: (summaries[study]["estimate"], each.estimate * (1 - each.estimate) / each.error**2)
        for study, each in profiles.items()
    }
    seen |= {study: each["unanimous"] for study, each in summaries.items() if "unanimous" in each}
    overall = sum(share * n for share, n in seen.values()) / sum(n for _, n in seen.values())
    typical = replace(next(iter(profiles.values())), subgroups=0.0)
    for study, (share, n) in seen.items():
        if n * min(share, 1 - share) < _FEW_EVENTS and 0 < overall < 1:
            own = summaries[study] if study in profiles else {"estimate": share}
            profile = _working(profiles.get(study, typical), share, n, overall, own.get("n", n))
            error = math.sqrt(overall * (1 - overall) / n)
            result[study] = {**own, "std_error": error, "profile": profile.to_record()}
    return result


def _working(profile: Profile, share: float, n: float, overall: float, rows: float) -> Profile:
    """On the logit scale, the likelihood's quadratic around the share drawn towards the overall.

    That is the working response of a logistic regression, which exists for a share of 0 too.
    """
    prior_rows = 1 / min(overall, 1 - overall)  # which hold one event
    near = (n * share + prior_rows * overall) / (n + prior_rows)
    variance = near * (1 - near)
    working = float(expit(logit(near) + (share - near) / variance))
    scale = working * (1 - working)
    return share_profile(profile, working, scale / math.sqrt(n * variance), rows)
