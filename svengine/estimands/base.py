"""An estimand names its columns, says what it is, and binds to rows as a model of the weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

from svengine.data.arms import Arms, Level, two_arms
from svengine.data.events import Events
from svengine.data.sample import Sample, Sampling, draw_sample
from svengine.errors import ArgumentError
from svengine.estimands.keys import SpecKey, keys_of
from svengine.models.base import Model
from svengine.quantity import Family, Quantity, ShownAs

# Every estimand that a spec can name, by its `kind`.
KINDS: dict[str, type["Estimand"]] = {}


class BoundTerm(NamedTuple):
    """One term of an estimand on a sample."""

    model: Model
    quantity: Quantity
    arms: Arms | None = None
    own_error_note: str = ""
    events: Callable[[], Events | None] | None = None
    weights_remove: bool = False  # whether weights of 0 give the very fit that the other rows do


class Estimand(ABC):
    """The base of all estimands. Subclass it as a frozen dataclass to add your own.

    A subclass must give `columns`, `description` and `bind`. The rest are declarations with
    defaults, which it may override with a plain value or a property. The spec, the reports and
    the forecast read them, and know nothing else about any estimand.

    >>> from dataclasses import dataclass
    >>> import pandas as pd, svengine as sv
    >>> @dataclass(frozen=True)
    ... class MeanSquare(sv.Estimand):
    ...     columns = ("y",)
    ...     description = "Mean square of y"
    ...     def bind(self, sample):
    ...         return sv.LinearModel(sample.numbers("y") ** 2, sample.base)
    >>> sv.s_value(pd.DataFrame({"y": [1, 1, 1, 3]}), MeanSquare(), threshold=2).estimate
    3.0

    docs/architecture.md adds one step by step.
    """

    kind: ClassVar[str] = ""  # its name in a spec
    cost: ClassVar[float] = 1.0  # about how many least-squares audits one of its own takes
    collapses: ClassVar[bool] = False  # whether identical rows may be read as one, with a count
    has_terms: ClassVar[bool] = False  # whether one fit gives several estimates to choose from
    terms_share_rows: ClassVar[bool] = True  # if not, each is drawn and fitted on its own
    expect: ClassVar[str | None] = None  # the side of the threshold that it has to stay on
    term: str | None = "estimate"

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """Every column that it reads, those of the outcome first."""

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The columns that together are its outcome, such as a time and an event."""
        return self.columns[:1]

    @property
    def required(self) -> tuple[str, ...]:
        """The columns without which a row is dropped."""
        return self.columns

    @property
    @abstractmethod
    def description(self) -> str:
        """A title, such as "Mean of income"."""

    @abstractmethod
    def bind(self, sample: Sample) -> Model:
        """Its value and its influence function on these rows, under any weights."""

    @property
    def noun(self) -> str:
        """What a sentence calls it."""
        return "estimate"

    @property
    def scale(self) -> str:
        """What its numbers measure. A log ratio's starts with "log "."""
        return self.noun

    @property
    def log_ratio(self) -> bool:
        """Whether it is the log of a ratio, which readers want to see as the ratio."""
        return False

    @property
    def forecast_family(self) -> Family:
        """Which estimates it moves like between populations."""
        return "mean"

    @property
    def borrows_family(self) -> bool:
        """Whether that family's constants were fitted on other estimands than this one."""
        return True

    @property
    def limits(self) -> tuple[float, float]:
        """The values that it can take."""
        return -math.inf, math.inf

    @property
    def needs_threshold(self) -> bool:
        """Whether a spec must give a threshold. A positive mean never reaches the default, 0."""
        return False

    @property
    def covariates(self) -> Sequence[str]:
        """Its default directions."""
        return ()

    @property
    def categorical(self) -> tuple[str, ...]:
        """Columns that it codes as categories even when they hold numbers."""
        return ()

    def draw(self, table: Any, sampling: Sampling) -> Sample:
        """The rows of a table that it can use."""
        return draw_sample(table, self.required, *sampling)

    def sampling(self, given: Sampling) -> Sampling:
        """The caller's weights and clusters, filled in with any that it brings along."""
        return given

    def for_other_rows(self) -> Self:
        """The same estimand for any study, if this one is tied to the rows of one."""
        return self

    def arms(self, sample: Sample) -> Arms | None:
        """The two groups that it compares, if it does."""
        return None

    def events(self, sample: Sample) -> Events | None:
        """The outcome behind a mean, or a contrast of two, for pools where events are few."""
        return None

    def possible(self, sample: Sample) -> tuple[float, float]:
        """The least and the most that it can be, given the kind of values in these rows."""
        return -math.inf, math.inf

    def error_note(self, sample: Sample) -> str:
        """Any reason of its own why these rows cannot estimate its error."""
        return ""

    def shown_as(self, sample: Sample) -> ShownAs:
        """How a reader wants its numbers: as they are, or as ratios, percentages or dates."""
        return "ratio" if self.log_ratio else "number"

    def quantity(self, sample: Sample, arms: Arms | None) -> Quantity:
        """Its declarations as they apply to these rows."""
        title = self.description
        return Quantity(
            noun=self.noun,
            label=title[0].lower() + title[1:] if title[1:2].islower() else title,
            outcome=str(self.outcomes[0]),
            contrast="" if arms is None else arms.contrast,
            scale=self.scale,
            shown_as=self.shown_as(sample),
            shown_scale=self.scale.removeprefix("log ") if self.log_ratio else self.scale,
            family=self.forecast_family,
            borrows_family=self.borrows_family,
        )

    def terms(self, sample: Sample) -> list[str]:
        """What can be audited, found without fitting."""
        return [str(self.term)]

    def for_term(self, term: str) -> Self:
        """The same estimand with one of its terms chosen."""
        return self

    def bind_terms(self, sample: Sample) -> tuple[list[str], Callable[[str | None], BoundTerm]]:
        """Its terms, and a function that binds any one. They share the work done here."""
        model, arms = self.bind(sample), self.arms(sample)
        quantity, note = self.quantity(sample, arms), self.error_note(sample)
        bound = BoundTerm(model, quantity, arms, note, partial(self.events, sample))
        return self.terms(sample), lambda term: bound

    def threshold_from(self, threshold: float = 0.0, ratio_threshold: float | None = None) -> float:
        """The threshold on the estimate's own scale, from either way of giving it."""
        if ratio_threshold is None:
            if self.log_ratio and isinstance(threshold, Real) and threshold == 1:
                raise ArgumentError(
                    f"threshold is a {self.scale} here, on which no effect is 0 and 1 is a ratio "
                    "of 2.72. Give a ratio as ratio_threshold, such as ratio_threshold = 1."
                )
            return threshold
        if not self.log_ratio:
            raise ArgumentError(
                f"ratio_threshold is for a log ratio, and this is a {self.scale}. Give threshold."
            )
        if threshold != 0:
            raise ArgumentError("Give threshold or ratio_threshold, not both.")
        if not (isinstance(ratio_threshold, Real) and 0 < ratio_threshold < math.inf):
            raise ArgumentError(f"ratio_threshold must be above 0, not {ratio_threshold!r}.")
        return math.log(ratio_threshold)

    @classmethod
    def spec_keys(cls) -> dict[str, SpecKey]:
        """Its arguments as a spec gives them."""
        return keys_of(cls)


class OptionalArms(Estimand):
    """A quantity of all the rows or, given a column `arm`, its difference between two arms.

    A subclass gives `outcomes` in place of `columns`, and has the fields `arm` and `control`, both
    None by default. Its `bind` gets the two groups, or None, from `arms`.
    """

    arm: str | None
    control: Level | None

    def __post_init__(self) -> None:
        if self.control is not None and not self.arm:
            raise ArgumentError("control is a value of the column `arm`, which is not given.")

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.outcomes, *self.categorical)

    @property
    def categorical(self) -> tuple[str, ...]:
        return (self.arm,) if self.arm else ()

    @property
    def forecast_family(self) -> Family:
        return "effect" if self.arm else "mean"

    @property
    def needs_threshold(self) -> bool:
        return not self.arm

    def arms(self, sample: Sample) -> Arms | None:
        return two_arms(sample, self.arm, self.control) if self.arm else None


def time_unit(sample: Sample, column: str, difference: bool = False) -> ShownAs:
    """How to show a level of this column, or a difference in it, if it holds times."""
    kind = sample.column(column).dtype.kind
    if kind == "M" and not difference:
        return "date"
    return "days" if kind in "mM" else "number"
