"""The ratio of two arms' metrics, each adjusted for covariates, as a rule on Gram matrices."""

from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.models.gram import GramModel, Solved, solve_each, unless_collapsed
from svengine.models.table import Table

_ARMS, _TOP, _BOTTOM, _COVARIATES = slice(2), 2, 3, slice(4, None)  # the table's columns
_LEAST_DIVISOR = 1e-12  # what is divided by less has collapsed, and ends as NaN


class LiftModel(GramModel):
    """A relative change between two arms."""

    rule: "_Lift"

    @property
    def customary_influence(self) -> Floats:
        """With x̄ and b taken as known, which is how CUPED's error is usually given."""
        return self.table.products(*replace(self.rule, exact=False)(self.table.base_gram)[1:])[0]

    def interval(self, half_width: float) -> tuple[float, float]:
        """Even on the log of the ratio, on which its distribution is nearer to normal."""
        ratio = 1 + self.at_base.estimate
        if ratio <= half_width:  # the treated arm's mean is not clear of zero
            return super().interval(half_width)
        low, high = ratio * np.exp(np.array([-half_width, half_width]) / ratio) - 1
        return float(low), float(high)


def lift_model(
    arm: Ints, top: Floats, bottom: Floats, covariates: Floats, base: Floats
) -> LiftModel:
    """`arm` is 0, 1, or −1 for a row that does not count. `covariates` (k, n) are whitened."""
    inside = arm >= 0
    values = np.vstack([arm == 0, arm == 1, top, bottom, covariates]) * inside
    means = values @ base
    sizes = np.sqrt(values**2 @ base)
    sizes[sizes == 0] = 1.0
    values /= sizes[:, None]
    control = (arm == 0) @ (base * top) / ((arm == 0) @ (base * bottom))
    at_base = np.array(
        [*means[_ARMS] / means[_ARMS].sum(), means[_BOTTOM] / means[_ARMS].sum(), control]
    )
    return LiftModel(Table(values, base), _Lift(sizes, at_base), 2 + len(covariates))


@dataclass(frozen=True)
class _Lift:
    """Columns: each arm's indicator, the metric y, its denominator d, then the covariates x.

    Each linear function of a row is held as its vector of coefficients on those columns.
    """

    sizes: Floats  # that the columns were divided by
    at_base: Floats  # the arms' shares, the mean of d, and the control's metric
    exact: bool = True  # whether the influence allows for x̄ and b being estimated

    def __call__(self, grams: Floats) -> Solved:
        grams = grams * np.outer(self.sizes, self.sizes)
        columns = np.eye(len(self.sizes))
        one, y, d = columns[_ARMS].sum(axis=0), columns[_TOP], columns[_BOTTOM]
        total = np.maximum(one @ grams @ one, _LEAST_DIVISOR)
        grams /= total[:, None, None]
        means = one @ grams
        shares = np.maximum(means[:, _ARMS], _LEAST_DIVISOR)
        arm_means = grams[:, _ARMS] / shares[..., None]

        # The slopes b of the linearised metric z on the centred covariates.
        size = np.maximum(means[:, [_BOTTOM]], _LEAST_DIVISOR)
        z = (y - means[:, [_TOP]] / size * d) / size
        x = columns[_COVARIATES] - means[:, _COVARIATES, None] * one
        gaps = arm_means @ x.mT  # (B, arm, k)
        against = x @ grams
        sides = np.concatenate([against @ z[..., None], gaps.mT], axis=2)
        solved = solve_each(against @ x.mT, sides).mT @ x
        explained, leverage = solved[:, 0], solved[:, 1:]  # b·x, and each arm's gap·Σ⁻¹x

        arm_sizes = np.maximum(arm_means[..., _BOTTOM], _LEAST_DIVISOR)
        raw, adjustments = arm_means[..., _TOP] / arm_sizes, np.matvec(arm_means, explained)
        control, treated = (raw - adjustments).T
        left_of_control = control / self.at_base[3]  # at zero there is a pole, not a flip
        control = np.where(left_of_control > _LEAST_DIVISOR, control, _LEAST_DIVISOR)
        slopes = np.column_stack([-treated / control**2, 1 / control])  # of the lift, in each arm

        # The influence: through each arm's own means, through x̄, and through b.
        own = (y - raw[..., None] * d) / arm_sizes[..., None]
        own += adjustments[..., None] * one - explained[:, None]
        pull = np.vecmat(slopes, leverage)
        moments = np.matvec(grams, pull)
        rescaled = z * moments[:, [_BOTTOM]] + np.vecdot(moments, z)[:, None] * (d - size * one)
        common = slopes.sum(axis=1, keepdims=True) * explained + rescaled / size
        left = np.concatenate([np.tile(columns[_ARMS], (len(grams), 1, 1)), pull[:, None]], axis=1)
        in_arms = (slopes / shares)[..., None] * own + self.exact * common[:, None]
        right = np.concatenate([in_arms, self.exact * (explained - z)[:, None]], axis=1)

        kept = shares / self.at_base[:2] * np.minimum(arm_sizes / self.at_base[2], 1.0)
        least = np.maximum(np.minimum(kept.min(axis=1), left_of_control), _LEAST_DIVISOR)
        estimate = unless_collapsed(treated / control - 1, 1 / least)
        return Solved(estimate, left * self.sizes / total[:, None, None], right * self.sizes)

    def information(self, values: Floats, solved: Solved) -> Floats:
        """A row's denominator, counting for more in the smaller arm."""
        return np.abs(values[_BOTTOM]) * (self.sizes[_ARMS] / self.at_base[:2] ** 2 @ values[_ARMS])
