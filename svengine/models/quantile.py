"""A weighted quantile. It is not smooth, so it is solved through the share of rows below."""

import numpy as np

from svengine.arrays import Floats, members_of
from svengine.models.base import LinearModel, Model
from svengine.models.parts import Evaluation, Grouping, OrderStatistic, OwnFits


class QuantileModel(Model):
    """The least value with a share `q` of the weight at or below it, among `n` observations."""

    values: Floats

    def __init__(self, values: Floats, q: float, base: Floats, n: int) -> None:
        self.values, self.q, self.base = values, q, base
        self.order = np.argsort(values)
        self.order_statistic = OrderStatistic(values, base, self.order, q)
        # The quantile function's slope, over the range of shares that sampling error spans.
        reach = min(1.96 * np.sqrt(q * (1 - q) / n), q, 1 - q)
        low, high = self.quantiles(base, np.array([q - reach, q + reach]))
        while low == high and reach < 1:  # amid ties it is 0, and so would the error be
            reach *= 2
            low, high = self.quantiles(base, np.array([q - reach, q + reach]))
        self.slope = max((high - low) / (2 * reach), 1e-12 * np.ptp(values))

    def quantiles(self, weights: Floats, shares: Floats) -> Floats:
        """The least values with at least these shares of the weight at or below them."""
        positions = np.searchsorted(np.cumsum(weights[self.order]), shares - 1e-11)
        return self.values[self.order[np.minimum(positions, len(weights) - 1)]]

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        estimate = np.concatenate([self.quantiles(each, np.array([self.q])) for each in weights])
        # Every row is at or below the greatest value, so there the step up to it counts.
        below = (self.values <= estimate[:, None]) & (self.values < self.values[self.order[-1]])
        return Evaluation(estimate, (np.vecdot(weights, below)[:, None] - below) * self.slope)

    def fit_each(self, cells: Grouping) -> OwnFits:
        estimate, influence = np.empty(len(cells.shares)), np.empty(len(self.base))
        for cell, rows in enumerate(members_of(cells.codes, len(estimate))):
            base = self.base[rows] / cells.shares[cell]
            own = QuantileModel(self.values[rows], self.q, base, round(cells.counts[cell]))
            estimate[cell], influence[rows] = own.at_base
        return OwnFits(estimate, influence)

    def at_threshold(self, threshold: float) -> tuple[Model, float]:
        # From either side the quantile has only to reach the threshold, so ties with it count.
        rising = self.at_base.estimate < threshold
        past = self.values >= threshold if rising else self.values > threshold
        above = LinearModel(past.astype(float), self.base)
        if self.at_base.estimate == threshold:
            return above, above.at_base.estimate
        return above, 1 - self.q + rising * 1e-10

    def interval_around(
        self, estimate: float, weights: Floats, half_width: float
    ) -> tuple[float, float]:
        """Woodruff's interval: that of the share below, mapped through the quantile function."""
        reach = half_width / self.slope
        low, high = self.quantiles(weights, np.array([self.q - reach, self.q + reach]))
        return float(low), float(high)
