"""Odds ratios, rate ratios and lifts between two arms, from the arms' counts.

Each study enters as the working response of a generalised linear mixed model (Breslow and Clayton,
1993), with an intercept for each study and a random log ratio. Its error then depends on the two
arms' events together, and not on how chance split them. It exists for an arm without events, and
with many events it is the study's own estimate.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import logit

from svengine.arrays import Floats
from svengine.forecast import Profile
from svengine.meta.pooling.reml import RandomEffects
from svengine.meta.summary import Summary, as_pooled
from svengine.meta.weighting.common import own_errors, shared

_MOST_DISAGREEMENT = 0.5  # the offsets' variance between studies, over that of a crude ratio
_ROUNDING = 1e-18  # of a squared mean; a smaller variance is none
_MOST_STEPS = 100
_LONGEST_STEP = 1.0  # of a log ratio
_SETTLED = 1e-5  # standard errors


def by_counts(summaries: Mapping[Any, Summary], is_lift: bool) -> dict[Any, Summary]:
    """For the studies that have events. None unless two do, and one of those has an audit."""
    studies = {study: each for study, each in summaries.items() if _tells(each, is_lift)}
    audited = np.array(["left_out" not in each for each in studies.values()], dtype=bool)
    if len(studies) < 2 or not audited.any():
        return {}
    counts = _Counts([each["tally"] for each in studies.values()])
    own = np.array([each["estimate"] for each in studies.values() if "left_out" not in each])
    errors, freedom = own_errors(studies.values())
    if is_lift:
        own, errors[audited] = np.log1p(own), errors[audited] / (1 + own)

    # Covariates, clusters and follow-up part a study's own figures from its crude ones.
    crude, crude_variances = counts.crude(audited)
    offsets, effects, weights = np.zeros((3, len(studies)))
    offsets[audited], effects[audited] = crude - own, errors[audited] ** 2 / crude_variances
    expected = counts.around(np.full(len(studies), np.median(crude)))[1]
    weights[audited] = crude_variances / expected[audited] ** 2
    design = shared(effects, np.minimum(freedom, counts.freedom), weights)
    # A study without an audit takes the others' offset, if they agree on it.
    weights = audited / expected
    offsets[~audited] = typical_offset = np.average(offsets, weights=weights)
    disagreement = weights @ (offsets - typical_offset) ** 2
    if disagreement > _MOST_DISAGREEMENT * audited.sum() and not audited.all():
        return by_counts(
            {s: each for s, each in studies.items() if "left_out" not in each}, is_lift
        )
    unknown, weights = ~audited * disagreement / weights.sum(), weights[audited]

    ratios = np.full(len(studies), np.average(own, weights=weights))
    ratios[audited] = own
    for _ in range(_MOST_STEPS):
        residuals, variances = counts.around(ratios + offsets)
        working, variances, last = ratios + residuals, variances * design + unknown, ratios
        fit = RandomEffects(working, variances)
        predicted = fit.mean + (working - fit.mean) * fit.tau2 / (fit.tau2 + variances)
        if np.max(np.abs(predicted - ratios) / np.sqrt(variances)) < _SETTLED:
            break
        ratios = ratios + (0.7 * (predicted - ratios)).clip(-_LONGEST_STEP, _LONGEST_STEP)
    errors = np.sqrt(variances)
    if is_lift:  # an error that grew with its own lift would favour the low ones
        slope = np.exp(fit.mean)
        working, errors = np.expm1(last) + slope * residuals, slope * errors

    profiles = {s: Profile(**each["profile"]) for s, each in studies.items() if "profile" in each}
    typical = min(profiles.values(), key=lambda each: each.error)
    return {
        study: as_pooled(summary, profiles.get(study, typical), working[at], errors[at])
        for at, (study, summary) in enumerate(studies.items())
    }


def _tells(summary: Summary, is_lift: bool) -> bool:
    """Whether its counts say anything about the ratio, and agree with its audit if it has one."""
    tally = summary["tally"]
    low, high = sorted(tally["means"])
    most = 1 if tally["link"] == "logit" else np.inf
    if "left_out" in summary:
        return bool(0 <= low < most and high > 0)
    is_finite = not is_lift or summary["estimate"] > -1
    return bool(
        low > 0 and high < most and max(tally["variances"]) > _ROUNDING * high**2 and is_finite
    )


class _Counts:
    """Each array is (2, studies), with the control first."""

    def __init__(self, tallies: list[Summary]) -> None:
        self.is_logit = tallies[0]["link"] == "logit"
        self.sizes, self.means, self.variances = (
            np.array([each[key] for each in tallies]).T for key in ("sizes", "means", "variances")
        )
        self.totals = (self.sizes * self.means).sum(axis=0)
        seen, expected = (
            (self.sizes * each).sum(axis=0) for each in (self.variances, self._spread(self.means))
        )
        # A share's variance is less than a count's, by much where events are common.
        is_share = np.array([each["binary"] and not self.is_logit for each in tallies])
        lesser = np.maximum(1 - is_share * self.totals / self.sizes.sum(axis=0), _ROUNDING)
        expected *= lesser
        varies = seen > _ROUNDING * (self.sizes * self.means**2).sum(axis=0)
        own = np.divide(seen, expected, out=np.ones(len(tallies)), where=varies)
        self.freedom = varies * np.array([each["freedom"] for each in tallies])
        self.dispersion = lesser * shared(own, self.freedom, expected * varies)

    def crude(self, chosen: np.ndarray) -> tuple[Floats, Floats]:
        """These studies' log ratios of their arms' means or odds, and the variances of those."""
        means = self.means[:, chosen]
        linked = logit(means) if self.is_logit else np.log(means)
        variances = (self.variances / self.sizes)[:, chosen] / self._spread(means) ** 2
        return linked[1] - linked[0], variances.sum(axis=0)

    def around(self, log_ratios: Floats) -> tuple[Floats, Floats]:
        """How far each study's counts lie from these ratios, to first order, and the variance."""
        factors = np.array([np.ones(len(log_ratios)), np.exp(log_ratios)])
        scaled = (self.sizes * factors).sum(axis=0)
        if self.is_logit:  # the control's odds that give the study its events solve a quadratic
            square = (self.sizes.sum(axis=0) - self.totals) * factors[1]
            linear = scaled - self.totals * (1 + factors[1])
            root = np.sqrt(linear**2 + 4 * square * self.totals)
            odds = factors * 2 * self.totals / (linear + root)
            fitted = odds / (1 + odds)
        else:
            fitted = factors * self.totals / scaled
        spread = self._spread(fitted)
        residuals = (self.means - fitted) / spread
        return residuals[1] - residuals[0], self.dispersion * (1 / (self.sizes * spread)).sum(0)

    def _spread(self, means: Floats) -> Floats:
        return means * (1 - means) if self.is_logit else means
