"""A ratio of two weighted means, or its difference between two arms."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats
from svengine.models.gram import GramModel, Solved, unless_collapsed
from svengine.models.table import Table


def ratio_model(top: Floats, bottom: Floats, base: Floats, arms: Floats) -> GramModel:
    """`arms` is one row of ones, or the indicators of the treated arm and of the control."""
    signs, totals = np.array([1.0, -1.0])[: len(arms)], arms @ (base * bottom)
    ratios = arms @ (base * top) / totals
    residuals = arms * (top - ratios[:, None] * bottom) / totals[:, None]
    values = np.vstack([residuals, arms * bottom / totals[:, None], np.ones(len(base))])
    sizes = np.sqrt(values**2 @ base)
    table = Table(values / np.where(sizes > 0, sizes, 1.0)[:, None], base)
    return GramModel(table, _Ratios(signs, float(signs @ ratios), sizes), len(signs))


@dataclass(frozen=True)
class _Ratios:
    """Columns: each arm's residual from its base ratio, each arm's denominator, then ones."""

    signs: Floats
    estimate: float
    sizes: Floats  # times these, the denominators have a base mean of 1

    def __call__(self, grams: Floats) -> Solved:
        residuals, totals = np.split((grams[:, -1] * self.sizes)[:, :-1], 2, axis=1)
        # A denominator that reaches zero is a pole, not a flip.
        totals = np.maximum(totals, 1e-12)
        changes = residuals / totals
        left, right = np.zeros((2, len(grams), 1, grams.shape[1]))
        left[:, 0, -1] = 1.0
        right[:, 0, :-1] = np.hstack([self.signs / totals, -self.signs * changes / totals])
        estimate = unless_collapsed(self.estimate + changes @ self.signs, 1 / totals.min(axis=1))
        return Solved(estimate, left, right * self.sizes)

    def information(self, values: Floats, solved: Solved) -> Floats:
        """The denominators. Of two arms the noisier counts more, since it gives way first."""
        arms = len(self.signs)
        return (self.sizes[:arms] ** 2 + 1e-300) * self.sizes[arms:-1] @ values[arms:-1]
