"""What the estimands with a formula have in common."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from svengine.arrays import Floats
from svengine.data.arms import Arms, Level
from svengine.data.events import Events
from svengine.data.formulas.design import INTERCEPT, Design, build_design
from svengine.data.formulas.parsing import Formula, parse_formula
from svengine.data.formulas.terms import (
    absent_baseline,
    auditable_terms,
    basis_error,
    comparison,
    default_term,
    is_level,
    names_control,
)
from svengine.data.outcomes import outcome_numbers
from svengine.data.sample import Sample
from svengine.data.tables import require_variation
from svengine.errors import ArgumentError, NotEstimableError
from svengine.estimands.base import BoundTerm, Estimand
from svengine.estimands.regression.recentring import Recentring
from svengine.models.base import Model
from svengine.quantity import Quantity


@dataclass(frozen=True)
class Regression(Estimand):
    """A term of a model with a formula. A subclass gives `scale` and `fit_design`."""

    formula: str
    term: str | None = None
    absorbs: ClassVar[bool] = False  # whether it takes effects after "|"
    has_terms = True
    noun = "effect"
    forecast_family = "coefficient"
    borrows_family = False

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise ArgumentError(f"A formula is text such as 'y ~ x', not {self.formula!r}.")
        if not (self.term is None or isinstance(self.term, str)):
            raise ArgumentError(f"A term is text such as 'x' or 'a - b', not {self.term!r}.")
        for part in self.parts:
            if part.absorbed and not self.absorbs:
                first = part.absorbed_columns[0]
                raise ArgumentError(f"Only OLS absorbs '| {first}'; add C({first}) instead.")

    @property
    def parts(self) -> tuple[Formula, ...]:
        """The parsed formula, followed by any others that the fit needs."""
        return (parse_formula(self.formula),)

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.parts[0].outcome_columns

    @property
    def columns(self) -> tuple[str, ...]:
        named = (name for part in self.parts for name in part.columns)
        return tuple(dict.fromkeys([*self.outcomes, *named]))

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(name for name in self.parts[0].covariates if name not in self.outcomes)

    @property
    def categorical(self) -> tuple[str, ...]:
        absorbed = [name for part in self.parts for name in part.absorbed_columns]
        wrapped = [name for part in self.parts for name in part.categorical]
        return tuple(dict.fromkeys(wrapped + absorbed))

    @property
    def description(self) -> str:
        return f"{type(self).__name__}: {self.formula}"

    def terms(self, sample: Sample) -> list[str]:
        return auditable_terms(self.design(sample, absent_levels=True))

    def for_term(self, term: str) -> Self:
        return replace(self, term=term)

    def design(self, sample: Sample, **options: Any) -> Design:
        return build_design(self.parts[0].text, sample, **options)

    def bind(self, sample: Sample) -> Model:
        return self.bind_terms(sample)[1](self.term).model

    def bind_terms(self, sample: Sample) -> tuple[list[str], Callable[[str | None], BoundTerm]]:
        design = self.design(sample)
        require_variation(design.outcome, f"The outcome {design.outcome_name!r}")
        usual = self._binder(design, sample)

        def bind_term(term: str | None) -> BoundTerm:
            term = default_term(design) if term is None else term
            if names_control(design, term):  # so it asks for the first sorted level as baseline
                return self._binder(self.design(sample, sorted_levels=True), sample)(term)
            return usual(term)

        return auditable_terms(design), bind_term

    def _binder(self, design: Design, sample: Sample) -> Callable[[str], BoundTerm]:
        fitted = self.fit_design(design, sample)
        recentring = Recentring(design, sample.base, linear=not self.log_ratio)
        # A fitted transform learns from the rows, and a first stage may hold one of its own.
        learns = design.fitted_transforms() or design.fitted_transforms(outcome=True)
        weights_remove = self.collapses and not learns and len(self.parts) == 1

        def bind_term(term: str) -> BoundTerm:
            try:
                if error := basis_error(design, term):
                    raise error
                model = recentring.bind(term, fitted)
            except NotEstimableError as error:
                raise absent_baseline(design, term) or error from None
            arms, contrast = comparison(design, term)
            quantity = self._term_quantity(sample, design, term, contrast)
            is_switch = bool(contrast) or (arms is not None and arms.labels == ("0", "1"))
            if not is_switch and quantity.is_contrast and term in design.names:  # a slope
                shown = quantity.shown_scale if self.log_ratio else "change"
                quantity = replace(quantity, shown_scale=f"{shown} per unit")
            elif quantity.scale == "difference in means" and len({*design.variables} - {()}) > 1:
                quantity = replace(quantity, shown_scale="adjusted difference in means")
            events = self._events(design, sample, arms, contrast)
            return BoundTerm(model, quantity, arms, "", events, weights_remove)

        return bind_term

    def events(self, sample: Sample) -> Events | None:
        design = self.design(sample)
        term = self.term or default_term(design)
        return self._events(design, sample, *comparison(design, term))()

    def _events(
        self, design: Design, sample: Sample, arms: Arms | None, contrast: str
    ) -> Callable[[], Events | None]:
        """For later, without holding the design, or a copy of an outcome that is a column."""
        name, event = design.outcome_name, design.event
        outcome = None if name in sample.frame else design.outcome
        plain = arms if contrast and all(len(each) < 2 for each in design.variables) else None

        def events() -> Events | None:
            values = outcome_numbers(sample, name, event) if outcome is None else outcome
            return self.events_of(sample, values, plain)

        return events

    def events_of(self, sample: Sample, outcome: Floats, arms: Arms | None) -> Events | None:
        """`arms` are given if the term is the whole of a contrast between them."""
        return None

    @property
    def level_scale(self) -> str:
        """The scale of the intercept, which compares nothing."""
        return "mean"

    def _term_quantity(self, sample: Sample, design: Design, term: str, contrast: str) -> Quantity:
        outcome = design.outcome_name
        quantity = replace(self.quantity(sample, None), outcome=outcome, contrast=contrast)
        if not is_level(design, term):
            return replace(quantity, label=f"effect of {term} on {outcome}")
        scale = self.level_scale
        return replace(
            quantity,
            noun="intercept" if term == INTERCEPT else "level",
            label=f"intercept of {outcome}" if term == INTERCEPT else f"{outcome} at {term}",
            scale=scale,
            shown_scale=scale.removeprefix("log "),
            family="mean",
            borrows_family=True,
        )

    @abstractmethod
    def fit_design(self, design: Design, sample: Sample) -> Callable[[str], Model]:
        """Fit once, and return a function from a term to its model."""


@dataclass(frozen=True)
class MeanRegression(Regression):
    """A regression of the outcome's mean, which for a named `event` is that event's chance."""

    event: Level | None = field(default=None, kw_only=True)

    def design(self, sample: Sample, **options: Any) -> Design:
        return super().design(sample, event=self.event, **options)


def require_spare_rows(sample: Sample, parameters: int) -> None:
    if sample.n <= parameters:
        raise NotEstimableError(f"Too few rows: {sample.n} for {parameters} coefficients.")
