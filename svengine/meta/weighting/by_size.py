"""Means and their differences, with the errors that the studies' sizes imply.

Such an estimate is unbiased, and so is an average of them whose weights ignore the outcome. For a
difference between arms these weights are Mantel and Haenszel's.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from svengine.forecast import Profile
from svengine.forecast.limits import UNLIMITED
from svengine.forecast.profile import share_profile
from svengine.meta.pooling.reml import RandomEffects
from svengine.meta.summary import Summary, as_pooled
from svengine.meta.weighting.common import own_errors, shared

_FEW_EVENTS = 4.5  # or non-events; with fewer in some study, the studies' own errors mislead
_TINY_STUDY = 0.25  # of the mean size
_BY_CHANCE = 1.5  # standard errors of the studies' mean skewness; one outlier gives about 1
_ROUNDING = 1e-9


class BySize:
    """The audited studies, and those whose rows all agree on a value that is common elsewhere."""

    def __init__(self, summaries: Mapping[Any, Summary], is_contrast: bool) -> None:
        audited = {study: each for study, each in summaries.items() if "left_out" not in each}
        self.profiles = {study: Profile(**each["profile"]) for study, each in audited.items()}
        limits = {each.limits for each in self.profiles.values()}
        self.limits = limits.pop() if len(limits) == 1 and not is_contrast else UNLIMITED
        self.is_sparse = np.mean([each["tally"]["sparse"] for each in audited.values()]) >= 0.5
        constants = {
            study: _constant(each["tally"], is_contrast)
            for study, each in summaries.items()
            if "left_out" in each and self.is_sparse
        }
        # A regression's covariates leave it a smaller size than its rows alone would have.
        kept = sum(_size(each) for each in audited.values())
        kept /= sum(_tallied_size(each["tally"]) for each in audited.values())
        self.studies = audited | {
            study: {**summaries[study], "estimate": value, "std_error": 0.0}
            for study, value in constants.items()
            if value in (0, *self.limits)
        }
        self.sizes = np.array([_size(each) for each in self.studies.values()])
        self.sizes[len(audited) :] *= kept
        self.estimates, self.is_contrast = self._column("estimate"), is_contrast
        self.tallies = [each["tally"] for each in self.studies.values()]
        errors, self.freedom = own_errors(self.studies.values())
        self.own_errors = errors * [_varies(each) for each in self.tallies]  # and not by rounding
        self.overall = float(np.average(self.estimates, weights=self.sizes))

    @property
    def is_rare_share(self) -> bool:
        """Whether the estimates lie between two limits, and some rest on few events or none."""
        return math.isfinite(self.limits.width) and bool(self._events.min() < _FEW_EVENTS)

    def is_suspect(self, most_bias: float) -> bool:
        """Whether the studies' own errors may bias the pool by more than so many errors."""
        if len(self.studies) < 2:
            return False
        if self.is_sparse:  # such an outcome's variance goes with its mean
            return True
        # An estimate's covariance with its own variance is its third moment.
        variances = self._errors**2
        weights = 1 / (variances + RandomEffects(self.estimates, variances).tau2)
        biases = (variances * weights) ** 1.5 * [
            each.get("error_shape", {}).get("skewness", 0.0) for each in self.studies.values()
        ]
        biases *= np.sqrt(weights / weights.sum())
        return bool(abs(biases.sum()) > max(most_bias, _BY_CHANCE * np.linalg.norm(biases)))

    def summaries(self) -> dict[Any, Summary]:
        typical = replace(min(self.profiles.values(), key=lambda each: each.error), subgroups=0.0)
        result, errors = {}, self._errors
        is_share = math.isfinite(self.limits.width) and self.own_errors.any()
        events = self._events if is_share else np.full(len(errors), np.inf)
        for at, (study, summary) in enumerate(self.studies.items()):
            profile = self.profiles.get(study, typical)
            result[study] = as_pooled(summary, profile, self.estimates[at], errors[at])
            if self.limits != UNLIMITED:  # on its logit or log scale, only few events mislead
                if events[at] < _FEW_EVENTS:
                    profile = self._working(profile, at, summary["n"])
                result[study]["profile"] = profile.to_record()
        return result

    def _column(self, key: str) -> np.ndarray:
        return np.array([each.get(key) or 0.0 for each in self.studies.values()])

    @cached_property
    def _variances(self) -> np.ndarray:
        """Each study's for a size of 1: its outcome's, times what its design makes of that."""
        varies = self.own_errors > 0
        # Over both arms, a variance does not depend on how chance split the events between them.
        outcome = np.array([np.average(t["variances"], weights=t["sizes"]) for t in self.tallies])
        by_arm = [
            np.divide(t["variances"], t["sizes"]).sum() * _tallied_size(t) for t in self.tallies
        ]
        own, crude = self.sizes * self.own_errors**2, np.where(varies, by_arm, 1.0)
        rows = varies * np.array([each["freedom"] for each in self.tallies])
        design = shared(own / crude, np.minimum(self.freedom, rows), self.sizes * crude * varies)
        # A level's own variance would tell on the level itself, and so bias the pool again.
        common = shared(outcome, rows * self.is_contrast, self.sizes)
        # Arms can differ in their variance, which matters where they differ in size.
        usual = self.sizes * (common <= np.median(common))
        arms = usual @ (crude * varies) / (usual @ outcome or np.inf)
        return design * common * (arms or 1.0)

    @property
    def _errors(self) -> np.ndarray:
        if not self.own_errors.any():
            return self._column("std_error")
        # One event in a tiny study lies many such errors out. It must not pass for a spread, which
        # would give that study the weight of any other.
        gaps = np.abs(self.estimates - self.overall) / len(self.sizes) ** 0.5
        modest = np.minimum(gaps, self.own_errors) * (self.sizes < _TINY_STUDY * self.sizes.mean())
        return np.maximum(np.sqrt(self._variances / self.sizes), modest)

    @property
    def _shares(self) -> np.ndarray:
        return ((self.estimates - self.limits.low) / self.limits.width).clip(0, 1)

    @property
    def _trials(self) -> np.ndarray:
        """How many independent rows of 0 or 1 would give each share its error."""
        binomial = np.average(self._shares * (1 - self._shares), weights=self.sizes)
        if not (binomial > 0 and self.own_errors.any()):
            return self.sizes
        design_effect = self._variances / (self.limits.width**2 * binomial)
        return self.sizes / design_effect

    @property
    def _events(self) -> np.ndarray:
        return self._trials * np.minimum(self._shares, 1 - self._shares)

    def _working(self, profile: Profile, at: int, rows: float) -> Profile:
        """On the logit scale, the likelihood's quadratic around the share drawn to the overall.

        That is the working response of a logistic regression, which exists for a share of 0 too.
        """
        low, width = self.limits.low, self.limits.width
        share, n, overall = self._shares[at], self._trials[at], (self.overall - low) / width
        prior_rows = 1 / min(overall, 1 - overall)  # which hold one event
        near = (n * share + prior_rows * overall) / (n + prior_rows)
        near = min(max(near, share / 2), (1 + share) / 2)  # further off, the quadratic overshoots
        variance = near * (1 - near)
        working = float(expit(logit(near) + (share - near) / variance))
        error = width * working * (1 - working) / math.sqrt(n * variance)
        return share_profile(profile, low + width * working, error, rows)


def _constant(tally: Summary, is_contrast: bool) -> float | None:
    """The estimate, if every row has the same outcome."""
    first, last = tally["means"][0], tally["means"][-1]
    if _varies(tally) or not math.isclose(first, last):
        return None
    return 0.0 if is_contrast else first


def _varies(tally: Summary) -> bool:
    return bool(max(tally["variances"]) > (_ROUNDING * tally["means"][0]) ** 2)


def _size(summary: Summary) -> float:
    return summary.get("size") or _tallied_size(summary["tally"])


def _tallied_size(tally: Summary) -> float:
    return 1 / sum(1 / each for each in tally["sizes"])
