"""A least-squares coefficient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from svengine.arrays import Floats, crossed
from svengine.data.arms import Arms
from svengine.data.events import Events
from svengine.data.formulas.design import Design
from svengine.data.formulas.terms import term_contrast
from svengine.data.sample import Sample
from svengine.errors import AbsentLevelError, NotEstimableError
from svengine.estimands.regression.base import MeanRegression, require_spare_rows
from svengine.models.absorbed.effects import demean
from svengine.models.absorbed.model import AbsorbedModel
from svengine.models.base import Model
from svengine.models.regression.basis import whiten
from svengine.models.regression.least_squares import (
    LeastSquares,
    LeastSquaresModel,
    fill_residual,
)
from svengine.models.table import Table


@dataclass(frozen=True)
class OLS(MeanRegression):
    """A least-squares coefficient:  Σ wᵢ xᵢ (yᵢ − xᵢ·β) = 0.

    Args:
        formula: Such as "y ~ x + C(g)". "y ~ x | unit + year" absorbs those fixed effects.
        term: A coefficient, or a sum of multiples of them such as "a - b"; needed if there are
            several.
        event: The value that counts as 1, if the outcome is text with two values.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"x": [0, 0, 1, 1], "y": [1, 3, 2, 6]})
    >>> round(sv.s_value(rows, sv.OLS("y ~ x")).estimate, 6)
    2.0

    Reference: Angrist and Pischke (2009), "Mostly Harmless Econometrics", chapters 3 and 8.
    """

    kind = "ols"
    collapses = True
    absorbs = True
    scale = "difference in means"

    def events_of(self, sample: Sample, outcome: Floats, arms: Arms | None) -> Events:
        return Events(outcome, arms)

    def fit_design(self, design: Design, sample: Sample) -> Callable[[str], Model]:
        values, base = design.stacked(spare_rows=1), sample.base
        outcome, sizes = design.outcome, None
        effects = [
            reduce(crossed, (pd.factorize(sample.column(name))[0] for name in effect))
            for effect in design.formula.absorbed
        ]
        if effects:
            sizes = np.array([base @ np.abs(column) for column in values[:-1]])
            values[-1] = outcome
            demean(values, effects, base)
            outcome = values[-1].copy()
        with _blaming_effects(design):
            basis, values = whiten(values, base, design.names, sizes)
        require_spare_rows(sample, basis.rank + sum(map(np.max, effects)) + bool(effects))
        table = Table(values, base)
        coefficients, scale = fill_residual(values, outcome, base)
        table.base_gram = np.eye(basis.rank + 1)[None]  # by construction, which saves a pass

        def bind_term(term: str) -> Model:
            with _blaming_effects(design):
                contrast = basis.contrast(term_contrast(design, term), term)
            estimate = float(contrast @ coefficients)
            if scale == 0 and abs(estimate) < 1e-12 * np.abs(contrast).sum() * np.ptp(outcome):
                estimate = 0.0  # an exact fit has no error beside which rounding would vanish
            rule = LeastSquares(contrast, estimate, scale)
            model = LeastSquaresModel(table, rule, basis.rank)
            return AbsorbedModel(model, effects) if effects else model

        return bind_term


@contextmanager
def _blaming_effects(design: Design) -> Iterator[None]:
    """A column that is constant or aliased may be so only because fixed effects absorb it."""
    try:
        yield
    except NotEstimableError as error:
        if not design.formula.absorbed or isinstance(error, AbsentLevelError):
            raise
        absorbing = " and ".join(design.formula.absorbed_columns)
        raise NotEstimableError(
            f"{error} That is net of the effects of {absorbing}, which may absorb it."
        ) from None
