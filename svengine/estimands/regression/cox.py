"""A log hazard ratio from Cox's proportional hazards model."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from svengine.arrays import Floats
from svengine.data.arms import Arms, Level
from svengine.data.events import Events
from svengine.data.formulas.design import INTERCEPT, Design
from svengine.data.formulas.parsing import Formula, parse_formula
from svengine.data.formulas.terms import term_contrast
from svengine.data.outcomes import follow_up
from svengine.data.sample import Sample
from svengine.errors import ArgumentError, NoEventsError
from svengine.estimands.regression.base import Regression, require_spare_rows
from svengine.models.base import Model
from svengine.models.ranks.cox import CoxModel, PartialLikelihood
from svengine.models.regression.basis import whiten
from svengine.quantity import Quantity

_MONOTONE = 1e8  # times the variance that the term has where every event tells about it


@dataclass(frozen=True)
class Cox(Regression):
    """A coefficient of the model  hazard(t | x) = baseline(t) × exp(x·β): a log hazard ratio.

    Ties follow Efron, and errors are robust. Sampling weights and shifts enter as case weights,
    as in lifelines and R's coxph. Frequency weights count as repeated rows, in ties too.

    Args:
        formula: The predictors alone, as in "treat + age".
        term: The coefficient, or a sum of multiples of them; needed if there are several.
        time: The column of times to the event or to censoring.
        event: The column that is 1 for an event and 0 for censoring.
        event_value: The value of `event` that marks an event, if it is not 1. All others censor.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"days": [1, 2, 3, 4], "died": 1, "treat": [0, 1, 0, 1]})
    >>> round(sv.s_value(rows, sv.Cox("treat", time="days", event="died")).estimate, 3)
    -0.941

    Reference: Therneau and Grambsch (2000), "Modeling Survival Data: Extending the Cox Model".
    """

    _: KW_ONLY
    time: str
    event: str
    event_value: Level | None = None
    kind = "cox"
    cost = 20.0
    scale = "log hazard ratio"
    noun = "hazard ratio"
    log_ratio = True
    borrows_family = True

    def __post_init__(self) -> None:
        if isinstance(self.formula, str) and "~" in self.formula:
            raise ArgumentError(
                f"Cox takes the predictors alone, as in 'treat + age', not {self.formula!r}. "
                "Its outcome is given by time and event."
            )
        super().__post_init__()
        if outcomes := set(self.outcomes) & set(self.parts[0].covariates):
            raise ArgumentError(f"The predictors may not include the outcome {min(outcomes)!r}.")

    @property
    def parts(self) -> tuple[Formula, ...]:
        return (parse_formula(f"`{self.time}` ~ {self.formula}"),)

    @property
    def outcomes(self) -> tuple[str, ...]:
        return (self.time, self.event)

    @property
    def description(self) -> str:
        return f"Cox model of {self.event} over {self.time}: {self.formula}"

    def _term_quantity(self, sample: Sample, design: Design, term: str, contrast: str) -> Quantity:
        quantity = super()._term_quantity(sample, design, term, contrast)
        label = f"effect of {term} on the hazard of {self.event}"
        return replace(quantity, label=label, outcome=self.event)

    def events_of(self, sample: Sample, outcome: Floats, arms: Arms | None) -> Events | None:
        times, ended = follow_up(sample, self.time, self.event, self.event_value)
        return None if arms is None else Events(ended.astype(float), arms, times, "log")

    def fit_design(self, design: Design, sample: Sample) -> Callable[[str], Model]:
        if design.names[0] != INTERCEPT or len(design.names) == 1:
            raise ArgumentError(
                f"{self.formula!r} needs a predictor, and no '0' or '- 1': the baseline hazard "
                "takes the constant's place."
            )
        times, ended = follow_up(sample, self.time, self.event, self.event_value)
        basis, values = whiten(design.stacked(), sample.base, design.names)
        require_spare_rows(sample, basis.rank)
        copies = np.ones(sample.size) if sample.counts is None else sample.counts
        likelihood = PartialLikelihood(values.T.copy(), times, ended, copies, sample.base)
        start = np.zeros((1, basis.rank - 1))

        def bind_term(term: str) -> Model:
            named = term_contrast(design, term)
            if named[0]:
                raise ArgumentError("A Cox model has no intercept to audit.")
            contrast = basis.contrast(named, term)[1:]
            with np.errstate(all="ignore"):
                coefficients, (variance,), _ = likelihood.fit(sample.base[None], start, contrast)
            if not 0 < variance * (sample.base @ ended) < _MONOTONE * (contrast @ contrast):
                raise NoEventsError(
                    f"The term {term!r} has no finite estimate, because the likelihood is "
                    "monotone: a predictor puts every event first, or a group has no events."
                )
            start[:] = coefficients  # the terms share one fit
            return CoxModel(likelihood, contrast, coefficients[0], float(variance))

        return bind_term
