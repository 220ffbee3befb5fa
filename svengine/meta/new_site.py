"""The effect in a site that has no outcomes yet, predicted from all the studies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from svengine.arrays import Floats
from svengine.data.sample import Sample, Sampling
from svengine.errors import ArgumentError, DataError
from svengine.meta.pooling.between import t_margin
from svengine.meta.predictor import Collection, Moment, Predictor
from svengine.meta.summary import read_covariate
from svengine.transfer.targets.candidates import read_figures, read_target
from svengine.transfer.targets.levels import place_shares, unseen_levels

_FAR_OUTSIDE = 3  # standard deviations past the most extreme study's mean


@dataclass(frozen=True)
class Prediction:
    """A new site's true effect, with its 95% prediction interval."""

    method: str
    estimate: float
    pi_low: float
    pi_high: float


def predict_site(
    collection: Collection, predictor: Predictor, method: str, target: Any
) -> Prediction:
    """Variables that the target lacks are taken to be as in the studies."""
    site = read_target(target, Sampling(), None)
    given: dict[Moment, float] = {}
    for name in dict.fromkeys(name for name, _ in collection.moments):
        if not isinstance(site, Sample):
            given |= _published(collection, predictor, name, site[name]) if name in site else {}
        elif name in site.frame.columns and (covariate := read_covariate(site, name)):
            moments = [(name, level) for level in covariate.levels]
            given |= zip(moments, covariate.means, strict=True)
    means = collection.place(given, given.values())
    if collection.moments and np.isnan(means).all():
        names = ", ".join(map(repr, dict.fromkeys(name for name, _ in collection.moments)))
        raise ArgumentError(f"The target has none of the studies' covariates: {names}.")
    _require_support(collection, predictor, given, means)
    [estimate], [slope_variance] = predictor.predict(means[None])
    sampling = predictor.explained / site.n if isinstance(site, Sample) else 0.0
    margin = t_margin(predictor.variance + slope_variance + sampling, predictor.pooled.df)
    return Prediction(method, float(estimate), float(estimate - margin), float(estimate + margin))


def _published(
    collection: Collection, predictor: Predictor, name: str, figures: Any
) -> dict[Moment, float]:
    given = read_figures(name, figures)
    if "mean" in given:
        return {(name, None): given["mean"]}
    ours = {
        level: share
        for (each, level), share in zip(collection.moments, predictor.centre, strict=True)
        if each == name and level is not None
    }
    if not ours:
        raise ArgumentError(f"{name!r} is a number in the studies, so give its mean.")
    shares, _, unseen = place_shares(given, list(ours), np.array([*ours.values()]))
    known = dict(zip(ours, shares * (1 - sum(unseen.values())), strict=True))
    return {(name, level): share for level, share in (known | unseen).items()}


def _require_support(
    collection: Collection, predictor: Predictor, given: dict[Moment, float], means: Floats
) -> None:
    """Slopes say nothing about a level, or a range of values, that no study has."""
    matched = {
        name for (name, _), slope in zip(collection.moments, predictor.slopes, strict=True) if slope
    }
    for name in matched:
        own = {level: share for (each, level), share in given.items() if each == name}
        unseen = {
            str(level): 1.0 if level is None else own[level]
            for level in own
            if (name, level) not in collection.moments
        }
        lacking, unsupported = unseen_levels(name, unseen)
        if unsupported:
            raise DataError(lacking)
    _, scales = collection.evidence(np.ones(collection.folds.max() + 1, dtype=bool))
    low, high = np.fmin.reduce(collection.means), np.fmax.reduce(collection.means)
    for at in np.flatnonzero(np.maximum(low - means, means - high) > _FAR_OUTSIDE * scales):
        if (name := collection.moments[at][0]) in matched:
            raise DataError(
                f"The target's mean of {name!r} is {means[at]:.6g}, far outside the studies' "
                f"means of {low[at]:.6g} to {high[at]:.6g}."
            )
