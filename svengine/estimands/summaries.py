"""The mean and the quantiles of one column."""

from dataclasses import dataclass

from svengine.data.arms import Level
from svengine.data.events import Events
from svengine.data.outcomes import outcome_numbers, outcome_values
from svengine.data.sample import Sample
from svengine.data.tables import require_variation
from svengine.errors import ArgumentError
from svengine.estimands.base import Estimand, time_unit
from svengine.models.base import LinearModel, Model
from svengine.models.quantile import QuantileModel
from svengine.quantity import ShownAs

_FEWEST_BEYOND = 4  # rows; with fewer, the 95% interval of a quantile runs past the last of them


@dataclass(frozen=True)
class Mean(Estimand):
    """The mean of a column:  θ = Σ wᵢ yᵢ.

    Args:
        column: Numbers, truth values, dates or durations.
        event: For a column with two values, the one whose share is wanted.

    >>> import pandas as pd, svengine as sv
    >>> result = sv.s_value(pd.DataFrame({"y": [-1, 1, 1, 1]}), sv.Mean("y"))
    >>> result.estimate, round(result.s, 3)
    (0.5, 0.866)

    Reference: Gupta and Rothenhäusler (2023), "The s-value: evaluating stability with respect to
    distributional shifts".
    """

    column: str
    event: Level | None = None
    kind = term = "mean"
    collapses = True
    borrows_family = False
    needs_threshold = True

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def description(self) -> str:
        if self.event is None:
            return f"Mean of {self.column}"
        return f"Share with {self.column} = {self.event}"

    @property
    def noun(self) -> str:
        return "mean" if self.event is None else "share"

    def shown_as(self, sample: Sample) -> ShownAs:
        return time_unit(sample, self.column)

    def bind(self, sample: Sample) -> Model:
        return LinearModel(outcome_values(sample, self.column, self.event), sample.base)

    def events(self, sample: Sample) -> Events:
        return Events(outcome_numbers(sample, self.column, self.event))


@dataclass(frozen=True)
class Quantile(Estimand):
    """The least value with a share `q` of the weight at or below it:  min {θ : Σ wᵢ 1(yᵢ ≤ θ) ≥ q}.

    Args:
        column: Numbers, dates or durations.
        q: The share, strictly between 0 and 1.

    >>> import pandas as pd, svengine as sv
    >>> sv.s_value(pd.DataFrame({"y": range(1, 101)}), sv.Quantile("y", 0.9), threshold=95).estimate
    90.0

    Reference, for its interval: Woodruff (1952), "Confidence intervals for medians and other
    position measures".
    """

    column: str
    q: float = 0.5
    kind = term = noun = "quantile"
    collapses = True
    needs_threshold = True

    def __post_init__(self) -> None:
        if not 0 < self.q < 1:
            raise ArgumentError(f"q must lie strictly between 0 and 1, not {self.q!r}.")

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    @property
    def description(self) -> str:
        return f"{self.q:g} quantile of {self.column}"

    @property
    def scale(self) -> str:
        return f"{self.q:g} quantile"

    def shown_as(self, sample: Sample) -> ShownAs:
        unit = time_unit(sample, self.column)
        return "rounded" if unit == "number" else unit

    def error_note(self, sample: Sample) -> str:
        if min(self.q, 1 - self.q) * sample.n >= _FEWEST_BEYOND:
            return ""
        return f"Under {_FEWEST_BEYOND} rows lie beyond the quantile, so its error is unknown."

    def bind(self, sample: Sample) -> Model:
        values = require_variation(sample.numbers(self.column), f"Column {self.column!r}")
        return QuantileModel(values, self.q, sample.base, sample.n)
