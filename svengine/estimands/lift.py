"""An experiment's relative change against its control."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import bdtr

from svengine.arrays import Floats
from svengine.data.arms import Arms, Level, find_level, level_label, named_control
from svengine.data.directions import columns_named
from svengine.data.events import Events
from svengine.data.outcomes import outcome_numbers, outcome_values
from svengine.data.sample import Sample, Sampling, draw_sample
from svengine.data.tables import (
    as_frame,
    read_column,
)
from svengine.errors import ArgumentError, NoEventsError, NotEstimableError, did_you_mean
from svengine.estimands.base import BoundTerm, Estimand
from svengine.learners import feature_matrix
from svengine.models.base import Model
from svengine.models.lift import lift_model
from svengine.models.regression.basis import whiten
from svengine.quantity import ShownAs

_CLEAR_OF_ZERO = 3  # standard errors; nearer, a ratio's interval is lopsided and then unbounded
_MISMATCH = 0.001  # the p-value below which experimenters usually call a split broken


@dataclass(frozen=True)
class Lift(Estimand):
    """The relative change of a metric in one arm against the control: 0.05 is 5%.

        lift = m₁/m₀ − 1,    mₐ = ȳₐ/d̄ₐ − b·(x̄ₐ − x̄)

    Here d is the denominator, or 1. The last part is CUPED's adjustment for covariates x that were
    measured before the experiment: b is the metric's slope on them over both arms. Every mean, and
    b, is refitted under a shift. Rows of other arms are left out.

    Args:
        outcome: The metric, or its numerator.
        arm: The column of arms.
        control: The arm to compare with; by default the one that is plainly named so.
        treated: The arm to compare. Without it, each other arm is a term such as "variant[T.B]".
        denominator: For a ratio metric, such as orders per session.
        covariates: Columns for CUPED. A missing value gets an indicator, and drops no row.
        planned_split: Each arm's planned share, or the treated arm's share of the two. A split
            that chance cannot explain is then noted.
        event: The value that counts as 1, if the outcome is text with two values.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"variant": list("AABB") * 10, "revenue": [9, 11, 10, 12] * 10})
    >>> round(sv.s_value(rows, sv.Lift("revenue", arm="variant", control="A")).estimate, 6)
    0.1

    Reference: Deng, Xu, Kohavi and Walker (2013), "Improving the sensitivity of online controlled
    experiments by utilizing pre-experiment data".
    """

    outcome: str
    arm: str
    control: Level | None = None
    treated: Level | None = None
    denominator: str | None = None
    covariates: Sequence[str] = ()
    planned_split: Mapping[str, float] | float | None = None
    event: Level | None = None
    kind = noun = "lift"
    collapses = True
    scale = "relative change"
    forecast_family = "effect"
    borrows_family = False
    has_terms = True
    terms_share_rows = False

    def __post_init__(self) -> None:
        names = columns_named(self.covariates or ())
        term = None if self.treated is None else self._term(self.treated)
        vars(self).update(covariates=names, term=term)
        if set(names) & set(self.required):
            raise ArgumentError("The covariates may not include the metric or the arm.")
        if self.treated is not None and level_label(self.treated) == level_label(self.control):
            raise ArgumentError(f"control and treated are both {self.control!r}.")
        split = {} if self.planned_split is None else self.planned_split
        shares = split.values() if isinstance(split, Mapping) else [split, 1 - split]
        if not all(isinstance(share, int | float) and 0 < share < np.inf for share in shares):
            raise ArgumentError(
                f"planned_split needs a positive share for each arm, not {split!r}."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.required, *self.covariates]))

    @property
    def categorical(self) -> tuple[str, ...]:
        return (self.arm,)

    @property
    def description(self) -> str:
        metric = self.outcome if self.event is None else f"{self.outcome} = {self.event}"
        per = f" per {self.denominator}" if self.denominator else ""
        return f"Lift in {metric}{per} by {self.arm}"

    def shown_as(self, sample: Sample) -> ShownAs:
        return "percent"

    def possible(self, sample: Sample) -> tuple[float, float]:
        signed = outcome_values(sample, self.outcome, self.event).min() < 0
        return -np.inf if signed else -1.0, np.inf

    def draw(self, table: Any, sampling: Sampling) -> Sample:
        frame, excluded = as_frame(table), []
        if self.treated is not None:
            column = read_column(frame, self.arm)
            others = (self._arms(column).codes < 0) & column.notna().to_numpy()
            excluded = [(self.arm, "another arm", others)]
        return draw_sample(frame, self.required, *sampling, excluded=excluded)

    def terms(self, sample: Sample) -> list[str]:
        return self._terms_among(list(pd.Categorical(sample.column(self.arm)).categories))

    def for_term(self, term: str) -> Self:
        level = term.removeprefix(f"{self.arm}[T.").removesuffix("]")
        if self._term(level) != term:
            raise ArgumentError(f"A term of this lift reads {self._term('B')!r}, not {term!r}.")
        return replace(self, treated=level)

    def bind_terms(self, sample: Sample) -> tuple[list[str], Callable[[str | None], BoundTerm]]:
        def bind_term(term: str | None) -> BoundTerm:
            own = self if term is None else self.for_term(term)
            arms, events = own.arms(sample), partial(own.events, sample)
            return BoundTerm(own.bind(sample), own.quantity(sample, arms), arms, events=events)

        present = list(pd.factorize(sample.column(self.arm), sort=True)[1])
        return self._terms_among(present), bind_term

    def arms(self, sample: Sample) -> Arms:
        return self._arms(sample.column(self.arm))

    def events(self, sample: Sample) -> Events:
        top = outcome_numbers(sample, self.outcome, self.event)
        bottom = sample.numbers(self.denominator) if self.denominator else None
        # A cost that is recorded below 0 has the same lift as its size.
        return Events(-top if top.max() <= 0 else top, self.arms(sample), bottom, "log")

    def bind(self, sample: Sample) -> Model:
        arms, base = self.arms(sample), sample.base
        top = outcome_values(sample, self.outcome, self.event)
        bottom = sample.numbers(self.denominator) if self.denominator else np.ones(sample.size)
        sizes = arms.totals(base * bottom)
        if (sizes <= 1e-12 * arms.totals(base * np.abs(bottom))).any():
            raise NotEstimableError(f"The denominator {self.denominator!r} must average above 0.")
        control = arms.totals(base * top)[0] / sizes[0]
        residuals = (arms.codes == 0) * (top - control * bottom) / sizes[0]
        if abs(control) <= _CLEAR_OF_ZERO * np.sqrt(sample.variance(residuals)):
            raise NoEventsError(
                f"The control's mean of {self.outcome!r} is too near zero for a relative change: "
                f"within {_CLEAR_OF_ZERO} standard errors. Audit the difference, with ATE or Ratio."
            )
        model = lift_model(arms.codes, top, bottom, self._whitened_covariates(sample), base)
        model.note = self._mismatch(sample, arms)
        return model

    @property
    def required(self) -> tuple[str, ...]:
        return (self.outcome, self.arm, *([self.denominator] if self.denominator else []))

    def _term(self, level: Level) -> str:
        return f"{self.arm}[T.{level_label(level)}]"

    def _terms_among(self, levels: list[Any]) -> list[str]:
        if self.treated is not None:
            return [self._term(self.treated)]
        control = self._control(levels)
        return [self._term(level) for at, level in enumerate(levels) if at != control]

    def _control(self, levels: list[Any]) -> int:
        control = named_control(levels) if self.control is None else self.control
        if control is not None:
            return find_level(levels, control, self.arm, "control")
        if len(levels) > 2:
            raise ArgumentError(f"Say which arm is the control. {did_you_mean('', levels)}")
        return int(len(levels) == 2 and level_label(levels[0]) == level_label(self.treated))

    def _arms(self, column: pd.Series) -> Arms:
        codes, found = pd.factorize(column, sort=True)
        levels = list(found)
        control = self._control(levels)
        others = [at for at in range(len(levels)) if at != control]
        if self.treated is not None:
            others = [find_level(levels, self.treated, self.arm, "treated arm")]
        if len(others) > 1:
            hint = did_you_mean("", (levels[at] for at in others))
            raise ArgumentError(f"Say which arm is treated, or use audit_terms. {hint}")
        if others in ([], [control]):
            raise NotEstimableError(f"{self.arm!r} has no arm to compare with its control.")
        arm_of = np.full(len(levels) + 1, -1, dtype=np.int8)  # the last is for a missing arm
        arm_of[[control, *others]] = 0, 1
        labels = level_label(levels[control]), level_label(levels[others[0]])
        return Arms(self.arm, labels, arm_of[codes])

    def _whitened_covariates(self, sample: Sample) -> Floats:
        if not self.covariates:
            return np.empty((0, sample.size))
        values = np.vstack([np.ones(sample.size), feature_matrix(sample, self.covariates).T])
        return whiten(values, sample.base, [""] * len(values))[1][1:]

    def _mismatch(self, sample: Sample, arms: Arms) -> str:
        """A two-sided binomial test of the units that were assigned: clusters, or else rows."""
        planned = self.planned_split
        if planned is None:
            return ""
        if isinstance(planned, Mapping):
            shares = {level_label(level): share for level, share in planned.items()}
            if absent := [label for label in arms.labels if label not in shares]:
                return f"No split was planned for {absent[0]!r}, so it is not checked."
            planned = shares[arms.labels[1]] / sum(shares[label] for label in arms.labels)
        counts = arms.units(sample)
        if counts.sum() > sample.independent_units:  # clusters span the arms, so rows were assigned
            counts = arms.units(replace(sample, clusters=None))
        total = round(counts.sum())
        p = 2 * bdtr(counts, total, [1 - planned, planned]).min()
        if p >= _MISMATCH:
            return ""
        return (
            f"Sample-ratio mismatch: {arms.labels[1]!r} has {counts[1] / total:.1%} of the two "
            f"arms' {total:,} units, and {planned:.1%} was planned (p < {_MISMATCH}). Check the "
            "assignment and the logging before trusting the lift."
        )
