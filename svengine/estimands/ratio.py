"""A ratio of means, or its difference between two arms."""

from dataclasses import dataclass

import numpy as np

from svengine.data.arms import Level
from svengine.data.events import Events
from svengine.data.sample import Sample
from svengine.data.tables import require_variation
from svengine.errors import NotEstimableError
from svengine.estimands.base import OptionalArms
from svengine.models.base import Model
from svengine.models.ratio import ratio_model


@dataclass(frozen=True)
class Ratio(OptionalArms):
    """A ratio of means, θ = Σ wᵢ yᵢ / Σ wᵢ dᵢ, or with `arm` the treated arm's less the control's.

    Args:
        numerator, denominator: The columns y and d.
        arm: A column with two values.
        control: Its value in the control arm. By default that is the one plainly named so, such as
            "placebo", or else the earlier in sort or category order.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"orders": [1, 0, 3, 2], "visits": [2, 3, 5, 2]})
    >>> round(sv.s_value(rows, sv.Ratio("orders", "visits"), threshold=0.4).estimate, 6)
    0.5

    Reference: Deng, Knoblich and Lu (2018), "Applying the delta method in metric analytics".
    """

    numerator: str
    denominator: str
    arm: str | None = None
    control: Level | None = None
    kind = term = "ratio"
    collapses = True

    @property
    def noun(self) -> str:
        return "difference in ratios" if self.arm else "ratio"

    @property
    def outcomes(self) -> tuple[str, ...]:
        return (self.numerator, self.denominator)

    @property
    def description(self) -> str:
        ratio = f"{self.numerator} per {self.denominator}"
        if self.arm:
            return f"Difference in {ratio} between the arms of {self.arm}"
        return f"Ratio of {ratio}"

    def possible(self, sample: Sample) -> tuple[float, float]:
        top, bottom = map(sample.numbers, self.outcomes)
        if self.arm or min(top.min(), bottom.min()) < 0:
            return -np.inf, np.inf
        # Successes among trials: they can reach their denominator, and never pass it.
        is_share = (top <= bottom).all() and (top == bottom)[bottom > 0].any()
        return 0.0, 1.0 if is_share else np.inf

    def events(self, sample: Sample) -> Events:
        top, bottom = map(sample.numbers, self.outcomes)
        return Events(top, self.arms(sample), bottom)

    def bind(self, sample: Sample) -> Model:
        top = require_variation(sample.numbers(self.numerator), f"Column {self.numerator!r}")
        bottom, base = sample.numbers(self.denominator), sample.base
        arms = np.ones((1, sample.size))
        if compared := self.arms(sample):
            arms = np.array([compared.codes, 1.0 - compared.codes])
        if (np.abs(arms @ (base * bottom)) <= 1e-12 * (arms @ (base * np.abs(bottom)))).any():
            raise NotEstimableError(f"The denominator {self.denominator!r} averages zero.")
        return ratio_model(top, bottom, base, arms)
