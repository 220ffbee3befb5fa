"""Predict each study from the others, by each way of transferring, and compare."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from svengine.arrays import Bools
from svengine.meta.pooling.between import t_margin
from svengine.meta.predictor import METHODS, Collection, Predictor, fit_predictors
from svengine.meta.summary import Summary
from svengine.results import Columns

MIN_STUDIES = 3  # one to hold out, and two to pool
_MAX_FOLDS = 25  # with more studies, they are left out in groups, to keep the cost linear
_CONFIDENCE = 0.9  # one-sided, that a fuller method has the smaller error
_WORTHWHILE = 0.1  # least share of the squared error that a fuller method must save


class Backtest:
    """How each way of transferring did on held-out studies, and the one to trust."""

    def __init__(self, summaries: Mapping[Any, Summary]) -> None:
        folds = np.arange(min(len(summaries), _MAX_FOLDS))
        self.studies = list(summaries)
        self.collection = Collection(list(summaries.values()), len(folds))
        self.predictors = fit_predictors(self.collection, folds >= 0)  # on every study
        # For each method and study: the prediction, and the margins of the two intervals.
        self._held = {method: np.empty((3, len(summaries))) for method in METHODS}
        for fold in folds:
            for method, predictor in fit_predictors(self.collection, folds != fold).items():
                self._predict(self.collection.folds == fold, method, predictor)

    @cached_property
    def trusted_method(self) -> str:
        """The simplest method, unless a fuller one beats it clearly and by a worthwhile amount."""
        held, estimates = self._held, self.collection.estimates
        squares = {method: (each[0] - estimates) ** 2 for method, each in held.items()}
        trusted = METHODS[0]
        for method in METHODS[1:]:
            gains = squares[trusted] - squares[method]
            relative = gains / held[METHODS[0]][2] ** 2  # so that one noisy study does not decide
            error = relative.std(ddof=1) / np.sqrt(len(gains))
            clear = relative.mean() > stdtrit(len(gains) - 1, _CONFIDENCE) * error
            if clear and gains.sum() > _WORTHWHILE * squares[trusted].sum():
                trusted = method
        return trusted

    @property
    def scores(self) -> Columns:
        """A row for each method: its errors, and the coverage and width of its intervals."""
        predicted, plain, wide = np.stack(list(self._held.values()), axis=1)
        errors = np.abs(predicted - self.collection.estimates)
        return {
            "method": list(METHODS),
            "k": [len(self.studies)] * len(METHODS),
            "rmse": np.sqrt(np.mean(errors**2, axis=1)).tolist(),
            "mae": errors.mean(axis=1).tolist(),
            "coverage": np.mean(errors <= plain, axis=1).tolist(),
            "median_width": np.median(2 * plain, axis=1).tolist(),
            "pi_coverage": np.mean(errors <= wide, axis=1).tolist(),
            "pi_median_width": np.median(2 * wide, axis=1).tolist(),
            "tau2": [float(self.predictors[method].pooled.tau2) for method in METHODS],
        }

    @property
    def predictions(self) -> Columns:
        """A row for each method and held-out study."""
        predicted, plain, wide = np.hstack(list(self._held.values()))
        return {
            "study": self.studies * len(METHODS),
            "method": [method for method in METHODS for _ in self.studies],
            "estimate": self.collection.estimates.tolist() * len(METHODS),
            "predicted": predicted.tolist(),
            "ci_low": (predicted - plain).tolist(),
            "ci_high": (predicted + plain).tolist(),
            "pi_low": (predicted - wide).tolist(),
            "pi_high": (predicted + wide).tolist(),
        }

    def _predict(self, out: Bools, method: str, predictor: Predictor) -> None:
        """Both intervals are for a held-out study's estimate, so they include its sampling error.

        The first ignores variation between studies.
        """
        pooled = predictor.pooled
        predicted, slope_variance = predictor.predict(self.collection.means[out])
        sampling = self.collection.variances[out] * predictor.kept + slope_variance
        plain = t_margin(sampling + 1 / pooled.scan.precision[0], np.inf)
        # Only the between-study part is poorly known, so only it takes the t quantile.
        wide = np.hypot(t_margin(sampling, np.inf), t_margin(predictor.variance, pooled.df))
        self._held[method][:, out] = predicted, plain, wide
