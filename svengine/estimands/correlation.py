"""Pearson's correlation."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats
from svengine.data.events import Events, usual_value
from svengine.data.sample import Sample
from svengine.data.tables import require_variation
from svengine.estimands.base import Estimand
from svengine.models.base import Model
from svengine.models.gram import GramModel, Solved, unless_collapsed
from svengine.models.table import Table


@dataclass(frozen=True)
class Correlation(Estimand):
    """Pearson's correlation:  θ = cov(x, y) / (sd(x) sd(y)), with every moment under the weights.

    Args:
        x, y: The two columns.

    >>> import pandas as pd, svengine as sv
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [1, 3, 2, 4]})
    >>> round(sv.s_value(rows, sv.Correlation("x", "y")).estimate, 6)
    0.8

    Reference, for its influence function: Devlin, Gnanadesikan and Kettenring (1975), "Robust
    estimation and outlier detection with correlation coefficients".
    """

    x: str
    y: str
    kind = term = noun = "correlation"
    collapses = True
    forecast_family = "coefficient"
    limits = (-1.0, 1.0)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.x, self.y)

    @property
    def description(self) -> str:
        return f"Correlation of {self.x} and {self.y}"

    def events(self, sample: Sample) -> Events | None:
        at = self._sparse(sample)
        return None if at is None else Events(sample.numbers(self.columns[at]), pools=False)

    def bind(self, sample: Sample) -> Model:
        values, spreads = np.ones((3, sample.size)), []
        for row, name in zip(values[1:], self.columns, strict=True):
            row[:] = require_variation(sample.numbers(name), f"Column {name!r}")
            row -= sample.base @ row
            spreads.append(np.sqrt(sample.base @ row**2))
            row /= spreads[-1]
        model = GramModel(Table(values, sample.base), _Pearson(), parameters=2)
        if (at := self._sparse(sample)) is not None:
            r = model.at_base.estimate  # an event adds to the spread too, which counts near ±1
            model.outcome_weights = values[2 - at] * (1 - r**2) / spreads[at]
        return model

    def _sparse(self, sample: Sample) -> int | None:
        """Which column serves as the outcome: of those that mostly have one value, the rarer."""
        shares = {}
        for at, values in enumerate(map(sample.numbers, self.columns)):
            if (usual := usual_value(values, sample.base)) is not None:
                shares[at] = sample.base @ (values == usual)
        return max(shares, key=lambda at: (round(shares[at], 9), self.columns[at]), default=None)


class _Pearson:
    """Columns: ones, x and y. In standard units a row's influence is xy − r(x² + y²)/2."""

    def __call__(self, grams: Floats) -> Solved:
        means = grams[:, 0, 1:]
        covariance = grams[:, 1:, 1:] - means[:, :, None] * means[:, None, :]
        variances = np.maximum(np.diagonal(covariance, axis1=1, axis2=2), 1e-12)
        spreads = np.sqrt(variances)
        r = covariance[:, 0, 1] / spreads.prod(axis=1)
        standardised = np.zeros((len(grams), 2, 3))
        standardised[:, :, 0] = -means / spreads
        standardised[:, [0, 1], [1, 2]] = 1 / spreads
        partner = (standardised[:, ::-1] - r[:, None, None] * standardised) / 2
        return Solved(unless_collapsed(r, 1 / variances.min(axis=1)), standardised, partner)

    def information(self, values: Floats, solved: Solved) -> Floats:
        return values[1] ** 2 + values[2] ** 2
