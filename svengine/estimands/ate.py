"""An average treatment effect, by cross-fitted augmented inverse-propensity weighting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.data.arms import Arms, Level, two_arms
from svengine.data.directions import columns_named
from svengine.data.events import Events
from svengine.data.outcomes import outcome_numbers, outcome_values
from svengine.data.sample import Sample
from svengine.errors import ArgumentError, DataError, NotEstimableError
from svengine.estimands.base import Estimand, time_unit
from svengine.estimands.keys import Learner
from svengine.learners import (
    as_observations,
    assign_folds,
    check_learner,
    feature_matrix,
    learn_and_predict,
    mean_by_row,
)
from svengine.models.base import LinearModel, Model
from svengine.models.ratio import ratio_model
from svengine.quantity import ShownAs

# Overlap is poor for a row whose odds of treatment are this many times above or below average.
_EXTREME_ODDS = 50
_MAX_EXTREME_SHARE = 0.25  # with more such rows, the effect is mostly extrapolated


@dataclass(frozen=True)
class ATE(Estimand):
    """The average effect of a two-valued treatment t on an outcome y.

        θ = Σ wᵢ [m₁ − m₀ + t(y − m₁)/e − (1 − t)(y − m₀)/(1 − e)]ᵢ
        on the treated:  θ = Σ wᵢ [(t − (1 − t)e/(1 − e))(y − m₀)]ᵢ / Σ wᵢ tᵢ

    The arms' means m and the propensity e are predicted from the covariates by models fitted to the
    other folds. They stay as they are while the rows are reweighted.

    Args:
        outcome, treatment: The columns y and t.
        covariates: Columns measured before the treatment, and the default directions.
        propensity: The known chance of treatment, as a number or a column; else it is estimated.
        learner, propensity_learner: scikit-learn models, or "blend", "linear", "forest" or
            "boosting". The defaults are "blend" and "linear".
        folds, seed: How the rows are split for cross-fitting.
        control: The treatment's value in the control arm. By default that is the one plainly named
            so, such as "placebo", or else the earlier in sort or category order.
        population: "all", or "treated" for the effect on the treated.
        event: The value that counts as 1, if the outcome is text with two values.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"rx": ["drug", "placebo"] * 10, "pain": [2, 5] * 10})
    >>> result = sv.audit(rows, sv.ATE("pain", "rx"))
    >>> round(result.estimate, 6), result.contrast
    (-3.0, 'drug − placebo')

    Reference: Chernozhukov and others (2018), "Double/debiased machine learning for treatment and
    structural parameters".
    """

    outcome: str
    treatment: str
    covariates: Sequence[str] = ()
    propensity: float | str | None = None
    learner: Learner = None
    propensity_learner: Learner = None
    folds: int = 5
    seed: int = 0
    control: Level | None = None
    population: str = "all"
    event: Level | None = None
    kind = term = "ate"
    noun = "effect"
    scale = "difference in means"
    forecast_family = "effect"
    cost = 10.0

    def __post_init__(self) -> None:
        names = columns_named(self.covariates)
        object.__setattr__(self, "covariates", names)
        if self.outcome in names or self.treatment in names:
            raise ArgumentError("The covariates may not include the outcome or the treatment.")
        if self.population not in ("all", "treated"):
            raise ArgumentError(f"population is 'all' or 'treated', not {self.population!r}.")
        if self.folds < 2:
            raise ArgumentError(f"folds must be at least 2, not {self.folds}.")
        if isinstance(self.propensity, int | float) and not 0 < self.propensity < 1:
            raise ArgumentError(f"The propensity must lie between 0 and 1, not {self.propensity}.")
        check_learner(self.learner)
        check_learner(self.propensity_learner)

    @property
    def columns(self) -> tuple[str, ...]:
        known = [self.propensity] if isinstance(self.propensity, str) else []
        return tuple(dict.fromkeys([self.outcome, self.treatment, *self.covariates, *known]))

    @property
    def categorical(self) -> tuple[str, ...]:
        return (self.treatment,)

    @property
    def description(self) -> str:
        outcome = self.outcome if self.event is None else f"{self.outcome} = {self.event}"
        among = " among the treated" if self.population == "treated" else ""
        return f"Average effect of {self.treatment} on {outcome}{among}"

    @property
    def borrows_family(self) -> bool:
        """An estimated propensity suggests that the treatment was not randomised."""
        return self.propensity is None and bool(self.covariates)

    def arms(self, sample: Sample) -> Arms:
        return two_arms(sample, self.treatment, self.control)

    def events(self, sample: Sample) -> Events:
        return Events(outcome_numbers(sample, self.outcome, self.event), self.arms(sample))

    def shown_as(self, sample: Sample) -> ShownAs:
        return time_unit(sample, self.outcome, difference=True)

    def bind(self, sample: Sample) -> Model:
        rows, observations = as_observations(sample)
        effects, chance, note = self._effects(observations)
        scores = mean_by_row(rows, effects)
        model: Model = LinearModel(scores, sample.base)
        treated, chance = self.arms(sample).codes.astype(float), mean_by_row(rows, chance)
        weights = treated / chance - (1 - treated) / (1 - chance)
        if self.population == "treated":
            model = ratio_model(scores, treated, sample.base, np.ones((1, sample.size)))
            weights *= chance / (sample.base @ treated)
        model.note, model.propensity, model.outcome_weights = note, chance, weights
        if not self.covariates and not isinstance(self.propensity, str):
            model.by_hand = partial(self._difference_in_means, sample)
        return model

    def _difference_in_means(self, sample: Sample) -> Model:
        """How a reader would refit a plain trial, which a stated shift has to satisfy too."""
        y, treated = outcome_values(sample, self.outcome, self.event), self.arms(sample).codes
        return ratio_model(y, np.ones(len(y)), sample.base, np.array([treated, 1.0 - treated]))

    def _effects(self, sample: Sample) -> tuple[Floats, Floats, str]:
        """Each row's doubly robust score and propensity, and a diagnosis of the overlap."""
        y = outcome_values(sample, self.outcome, self.event)
        treated, base = self.arms(sample).codes.astype(float), sample.base
        features = feature_matrix(sample, self.covariates)
        fold = assign_folds(sample, self.folds, self.seed, treated, *features.T, y)
        if any(len(np.unique(fold[treated == arm])) < 2 for arm in (0, 1)):
            raise NotEstimableError(f"Too few rows or clusters in an arm of {self.treatment!r}.")

        learner = "blend" if self.learner is None else self.learner
        control_mean = self._cross_fit(learner, (features, y, base), fold, treated == 0)
        chance, note = self._propensity(sample, (features, treated, base), fold)
        if self.population == "treated":
            odds = chance / (1 - chance)
            return (treated - (1 - treated) * odds) * (y - control_mean), chance, note
        treated_mean = self._cross_fit(learner, (features, y, base), fold, treated == 1)
        effects = (
            treated_mean
            - control_mean
            + treated * (y - treated_mean) / chance
            - (1 - treated) * (y - control_mean) / (1 - chance)
        )
        return effects, chance, note

    def _cross_fit(
        self,
        learner: Any,
        data: tuple[Floats, Floats, Floats],
        fold: Ints,
        usable: np.ndarray | None = None,
    ) -> Floats:
        """Predict each row from the other folds' usable rows; without `usable`, classify."""
        features, outcome, base = data
        predicted = np.empty(len(fold))
        for held_out in (fold == each for each in np.unique(fold)):
            rows = ~held_out if usable is None else ~held_out & usable
            if not self.covariates:
                predicted[held_out] = np.average(outcome[rows], weights=base[rows])
                continue
            train = (features[rows], outcome[rows], base[rows])
            predicted[held_out] = learn_and_predict(
                learner, train, features[held_out], self.seed, classify=usable is None
            )
        return predicted

    def _propensity(
        self, sample: Sample, data: tuple[Floats, Floats, Floats], fold: Ints
    ) -> tuple[Floats, str]:
        """Each row's chance of treatment, and a diagnosis of the overlap."""
        if isinstance(self.propensity, str):
            known = sample.numbers(self.propensity)
            if known.min() <= 0 or known.max() >= 1:
                raise DataError(f"No overlap: {self.propensity!r} must lie strictly in (0, 1).")
            return known, _overlap(known, 0.0)
        if self.propensity is not None:
            return np.full(sample.size, self.propensity), ""
        learner = "linear" if self.propensity_learner is None else self.propensity_learner
        estimated = self._cross_fit(learner, data, fold)
        share, weights = sample.base @ data[1], sample.base
        odds = share / (1 - share) * np.array([1 / _EXTREME_ODDS, _EXTREME_ODDS])
        low, high = odds / (1 + odds)
        if self.population == "treated":  # every treated row needs controls, but not the reverse
            low, high, weights = 0.0, max(high, 1 - 1 / _EXTREME_ODDS), weights * data[1] / share
        clipped = np.clip(estimated, low, high)
        extreme = float(weights @ (clipped != estimated))
        if extreme > _MAX_EXTREME_SHARE:
            raise NotEstimableError(
                f"Poor overlap: the covariates all but decide {self.treatment!r} for {extreme:.0%} "
                "of the rows. Keep only the rows that could be in either arm."
            )
        return clipped, _overlap(estimated, extreme)


def _overlap(chance: Floats, extreme: float) -> str:
    note = f"Overlap: propensities run from {chance.min():.3f} to {chance.max():.3f}."
    return note + (f" It is poor for {extreme:.1%} of rows, which were clipped." if extreme else "")
