"""A coefficient of a logistic, Poisson or gamma regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Floats
from svengine.data.arms import Arms
from svengine.data.events import Events
from svengine.data.formulas.design import INTERCEPT, Design
from svengine.data.formulas.terms import term_contrast
from svengine.data.sample import Sample
from svengine.errors import ArgumentError, DataError, NoEventsError, did_you_mean
from svengine.estimands.regression.base import MeanRegression, require_spare_rows
from svengine.estimands.regression.ols import OLS
from svengine.models.base import Model
from svengine.models.glm.families import FAMILIES
from svengine.models.glm.likelihood import Likelihood
from svengine.models.glm.model import SEPARATED, GlmModel
from svengine.models.gram import solve_each
from svengine.models.regression.basis import Basis, whiten
from svengine.models.table import Table
from svengine.quantity import Quantity

_SCALES = {  # of a coefficient, and of the intercept
    "binomial": ("log odds ratio", "log odds"),
    "poisson": ("log rate ratio", "log rate"),
    "gamma": ("log ratio of means", "log mean"),
    "gaussian": ("difference in means", "mean"),
}


@dataclass(frozen=True)
class GLM(MeanRegression):
    """A coefficient of a generalised linear model, on the scale of its link g.

        Σ wᵢ xᵢ (yᵢ − μᵢ) / (V(μᵢ) g′(μᵢ)) = 0,    g(μᵢ) = xᵢ·β + offsetᵢ

    It is the log of a ratio. Give a threshold on the ratio's own scale as `ratio_threshold`.

    Args:
        formula: Such as "died ~ treat + age".
        term: A coefficient, or a sum of multiples of them such as "a - b"; needed if there are
            several.
        family: Sets the variance V and the link: logit for "binomial", and log for "poisson" and
            "gamma".
        offset: A column that is added to the linear predictor, such as the log of an exposure.
        event: The value that counts as 1, if the outcome is text with two values.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"t": [0] * 4 + [1] * 4, "died": [1, 1, 0, 0, 1, 0, 0, 0]})
    >>> result = sv.audit(rows, sv.GLM("died ~ t"))
    >>> result.scale, round(result.quantity.shown(result.estimate), 3)
    ('log odds ratio', 0.333)

    Reference: McCullagh and Nelder (1989), "Generalized Linear Models".
    """

    family: str = "binomial"
    offset: str | None = None
    kind = "glm"
    collapses = True
    cost = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.family not in FAMILIES:
            hint = did_you_mean(self.family, FAMILIES)
            raise ArgumentError(f"Unknown family {self.family!r}. {hint}")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(super().columns + ((self.offset,) if self.offset else ())))

    @property
    def description(self) -> str:
        return f"GLM ({self.family}): {self.formula}"

    @property
    def log_ratio(self) -> bool:
        return self.family != "gaussian"

    @property
    def scale(self) -> str:
        return _SCALES[self.family][0]

    @property
    def level_scale(self) -> str:
        return _SCALES[self.family][1]

    def quantity(self, sample: Sample, arms: Arms | None) -> Quantity:
        quantity, outcome = super().quantity(sample, arms), sample.column(self.outcomes[0])
        if self.family == "poisson" and not self.offset and outcome.isin([0, 1]).all():
            return replace(quantity, scale="log risk ratio", shown_scale="risk ratio")
        return quantity

    def events_of(self, sample: Sample, outcome: Floats, arms: Arms | None) -> Events | None:
        if self.family == "gaussian":
            return Events(outcome, arms)
        if arms is None or self.family == "gamma":  # whose error does not depend on the means
            return None
        if self.family == "binomial":
            return Events(outcome, arms, link="logit")
        exposure = np.exp(sample.numbers(self.offset)) if self.offset else None
        return Events(outcome, arms, exposure, "log")

    def fit_design(self, design: Design, sample: Sample) -> Callable[[str], Model]:
        if self.family == "gaussian":
            if self.offset:
                raise ArgumentError("With the gaussian family, take the offset off the outcome.")
            return OLS(self.formula).fit_design(design, sample)
        basis, likelihood = self.likelihood(design, sample)
        fitted = likelihood.fit(sample.base[None], likelihood.constant_fit[None])
        if not fitted.converged[0]:
            raise NoEventsError(f"The fit of {self.formula!r} does not converge; separation?")
        coefficients = fitted.coefficients[0]

        def bind_term(term: str) -> Model:
            contrast = basis.contrast(term_contrast(design, term), term)
            row = solve_each(fitted.hessians, contrast[None, :, None])[0, :, 0]
            if not 0 < row @ contrast < SEPARATED * (contrast @ contrast):
                raise NoEventsError(
                    f"The term {term!r} has no finite estimate, because of separation: the "
                    f"outcome is predicted perfectly by {_diverging(basis, row)}."
                )
            return GlmModel(likelihood, contrast, coefficients, float(row @ contrast))

        return bind_term

    def likelihood(self, design: Design, sample: Sample) -> tuple[Basis, Likelihood]:
        family = FAMILIES[self.family]
        outside = design.outcome[~family.allows(design.outcome)]
        if outside.size:
            raise DataError(
                f"A {self.family} outcome must be {family.support}, but "
                f"{design.formula.outcome_columns[0]!r} has values such as '{outside[0]:g}'."
            )
        basis, values = whiten(design.stacked(), sample.base, design.names)
        require_spare_rows(sample, basis.rank)
        table = Table(values, sample.base)
        offset = sample.numbers(self.offset) if self.offset else None
        return basis, Likelihood(table, design.outcome, family, offset)


def _diverging(basis: Basis, direction: Floats) -> str:
    """The columns that make up a direction in which the likelihood is flat."""
    sizes = np.abs(basis.rotation @ direction) * basis.lengths
    names = [name for name, size in zip(basis.names, sizes, strict=True) if size > sizes.max() / 20]
    return ", ".join(repr(name) for name in names if name != INTERCEPT) or "the intercept"
