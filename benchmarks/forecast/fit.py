"""Fit each family's constants, through the engine's own `distribution`."""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, ndtr

from svengine.forecast import Profile, Shift
from svengine.forecast.constants import Constants
from svengine.forecast.limits import UNLIMITED, Limits
from svengine.forecast.model import distribution
from svengine.forecast.result import RANGE_LEVEL

# The kinds of analysis that each family learns from.
KINDS = {
    "regression": ("least squares", "logistic"),
    "coefficient": ("least squares", "simple regression"),
    "effect": ("effect",),
    "mean": ("mean", "share", "mean, no directions"),
    "loss": ("loss", "loss, no directions"),
    "auc": ("AUC", "AUC, no directions"),
    "published": ("least squares", "logistic", "effect", "mean", "loss"),
}
KIND_WEIGHTS = {"logistic": 0.25}  # it mostly repeats least squares on the same rows
# Where each search starts. Only the constants in FREE move. Experiments are too few to fit many,
# so they start from the coefficients' result.
_START = Constants(0, 1.6, 0.33, 0.01, subgroups=0.03, near=0.4, far=2, ridge=4, change=0.2)
_SLOPE = _START._replace(tail=1.15, floor=0.0002, size=0.0048, two_groups=0.6)
STARTS = {
    "regression": _SLOPE._replace(misfit=0.5, ridge=9),
    "coefficient": _SLOPE._replace(subgroups=0.1),
    "mean": _START._replace(pooled=0.33),  # its aim is higher, which fellow studies make needless
    "loss": _START,
    "auc": _START,
    "published": Constants(0, 2, 1),
}
FREE = {
    "regression": ("misfit",),  # fitting more of them scored worse on the tables left out
    "coefficient": ("tail", "floor", "size", "subgroups", "two_groups"),
    "effect": ("floor", "square"),
    "mean": ("tail", "floor", "subgroups"),
    "loss": ("tail", "floor"),
    "auc": ("tail", "floor", "subgroups"),
    "published": ("tail", "site"),
}
# With a target's covariates all four are free, but for these families.
FREE_WITH_TARGET = {"effect": ("far",), "regression": ("near", "far", "change")}
# Like covariates are some sign of a like population, and no proof: they at most halve the range.
# Unlike ones never narrow it. It has to reach the whole of the change that they predict, and its
# centre has to follow an overwhelming one, of which the collections hold too few to learn from.
BOUNDS = {"near": (0.25, 1.0), "far": (1.0, 10.0), "ridge": (1.0, 16.0), "change": (0.15, 10.0)}
BOUNDS["tail"] = (0.5, 3.0)
BOUNDS["floor"] = (1e-4, 1.0)  # no population here is large enough to show a smaller one
PAIRS = 400  # drawn from each collection and kind
# A family of levels misses in a few collections, and there nearly always. So the coverage that it
# will have on new ones is less sure, and it aims a little higher.
AIMS = {"regression": 0.937, "mean": 0.96, "loss": 0.955}
COVERAGE_WEIGHT = 400.0  # on the squared gap from the aim, so that a point of it costs 4% of score
MISS_COST = 2 / (1 - RANGE_LEVEL)
_REACH = 3.0  # in logs, from the start; a first step any longer overflows
SMOOTHING = 0.06  # of the edge of a range, in half-widths, so that the loss has a gradient


def fit_constants(pairs: pd.DataFrame) -> dict[str, Constants]:
    """Collections weigh equally, and reserved ones not at all. Results keep two digits."""
    fitted, pairs = {}, pairs[pairs["part"] != "reserved"]
    for family, kinds in KINDS.items():
        chosen = pairs[pairs["kind"].isin(kinds)]
        if family != "published":
            chosen = chosen[[family in (p.family, p.calibration) for p in chosen["profile"]]]
        alone, targeted = chosen[chosen["given"] == "nothing"], chosen[chosen["given"] != "nothing"]
        start = STARTS.get(family) or fitted["coefficient"]._replace(
            size=0, square=0.1, two_groups=1.0, ridge=1.0
        )
        constants = start._replace(collections=alone["collection"].nunique())
        constants = _search(alone, family, constants, FREE[family])
        if family != "published":
            free = FREE_WITH_TARGET.get(family, ("near", "far", "ridge", "change"))
            constants = _search(targeted, family, constants, free)
        fitted[family] = constants
    return fitted


def as_published(pair: tuple) -> Profile:
    """The source as a table of results would give it, with its rows known only to the scoring."""
    error = pair.naive_error
    return Profile("published", pair.naive, error, row_variance=error**2 * pair.naive_rows)


def _search(
    pairs: pd.DataFrame, family: str, constants: Constants, free: tuple[str, ...]
) -> Constants:
    keys = ["collection", "kind", "given"]
    pairs = pairs.sample(frac=1, random_state=0).groupby(keys).head(PAIRS)
    groups = pairs.groupby(keys).ngroup().to_numpy()
    within = 1 / np.bincount(groups)[groups]
    weights = within * pairs["kind"].map(KIND_WEIGHTS).fillna(1.0).to_numpy()
    profile, shift, observed = _stacked(pairs, family)
    rows, estimates = pairs["rows"].to_numpy(float)[:, None], pairs["estimate"].to_numpy()
    unlink = _unlinker([UNLIMITED if family == "published" else p.limits for p in pairs["profile"]])

    aim = AIMS.get(family, RANGE_LEVEL)
    aim = aim if shift is None else max(aim, RANGE_LEVEL)

    def loss(logs: np.ndarray) -> float:
        tried = constants._replace(**dict(zip(free, np.exp(logs), strict=True)))
        mixture = distribution(profile, tried, shift).observed_in(rows)
        centre = mixture.means[:, 0]
        reach = mixture.quantile((1 + RANGE_LEVEL) / 2) - centre
        coverage = (
            ndtr((1 - np.abs(observed - centre) / reach) / SMOOTHING) @ weights / weights.sum()
        )
        low, high = unlink(centre - reach), unlink(centre + reach)
        edge = SMOOTHING * np.minimum(unlink(centre) - low, high - unlink(centre))
        miss = edge * np.logaddexp(0, np.maximum(low - estimates, estimates - high) / edge)
        scores = (high - low + MISS_COST * miss) / pairs["sigma"].to_numpy()
        log_score = -np.average(np.log(mixture.density(observed) + 1e-300), weights=weights)
        return float(
            np.average(np.log(np.bincount(groups, within * scores))[groups], weights=weights)
            + log_score  # the interval score alone would leave the chances unfitted
            + COVERAGE_WEIGHT * (coverage - aim) ** 2
        )

    start = np.log([getattr(constants, name) for name in free])
    bounds = np.log([BOUNDS.get(name, (1e-6, 1e3)) for name in free])
    bounds = bounds.clip(start[:, None] - _REACH, start[:, None] + _REACH)
    found = minimize(loss, start, bounds=bounds, options={"eps": 1e-5, "ftol": 1e-7})
    if not np.isfinite(found.fun) or not found.nit:
        raise ArithmeticError(f"The search for {family}'s {free} failed: {found.message}")
    rounded = [float(f"{value:.2g}") for value in np.exp(found.x)]
    return constants._replace(**dict(zip(free, rounded, strict=True)))


def _stacked(pairs: pd.DataFrame, family: str) -> tuple[Profile, Shift | None, np.ndarray]:
    """One profile and one shift that hold arrays, and the targets' estimates on their scale."""
    profiles, shifts, observed = [], [], []
    for pair in pairs.itertuples():
        profile = as_published(pair) if family == "published" else pair.profile
        limits, estimate = profile.limits, pair.estimate
        if np.isfinite(limits.width):
            half_row = limits.width / (2 * pair.rows)
            estimate = np.clip(estimate, limits.low + half_row, limits.high - half_row)
        profiles.append(profile.linked())
        observed.append(limits.link(estimate))
        if pair.given != "nothing":
            shifts.append(pair.shift.scaled(limits.slope(profile.estimate)))
    shift = _columns(shifts) if shifts else None
    return replace(_columns(profiles), family=profiles[0].family), shift, np.array(observed)


def _unlinker(limits: list[Limits]) -> Callable[[np.ndarray], np.ndarray]:
    """`Limits.unlink` for many pairs at once. No quantity here has only an upper limit."""
    low, width = np.array([(each.low, each.width) for each in limits]).T
    one, two = np.isfinite(low) & np.isinf(width), np.isfinite(width)

    def unlink(linked: np.ndarray) -> np.ndarray:
        values = linked.copy()
        values[one] = low[one] + np.exp(linked[one].clip(max=50))
        values[two] = low[two] + width[two] * expit(linked[two])
        return values

    return unlink


def _columns(records: list) -> Profile | Shift:
    names = [each.name for each in fields(records[0])]
    return type(records[0])(
        *(np.array([getattr(each, name) for each in records]) for name in names)
    )
