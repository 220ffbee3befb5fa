"""Shift curves by exponential tilting: the least mean or quantile within each budget of KL.

These are convex problems, and need no search.
"""

import numpy as np

from svengine.arrays import Floats, Ints, sums_by
from svengine.models.parts import OrderStatistic
from svengine.solvers.problem import BATCH_VALUES
from svengine.solvers.tilt import lowest_within

SIDES = (1.0, -1.0)  # the lower curve minimises the estimate, and the upper its negative


def trace_linear(base: Floats, values: Floats, budgets: Floats) -> Floats:
    """(2, J): the least and the greatest mean of `values` within each budget."""
    step = max(BATCH_VALUES // len(base), 1)
    curves = np.empty((2, len(budgets)))
    for curve, side in zip(curves, SIDES, strict=True):
        for first in range(0, len(budgets), step):
            part = budgets[first : first + step]
            oriented = np.broadcast_to(side * values, (len(part), len(base)))
            curve[first : first + step] = lowest_within(base, oriented, part)
        curve[:] = side * np.minimum.accumulate(np.minimum(curve, side * (base @ values)))
    return curves


def trace_quantile(model: OrderStatistic, codes: Ints | None, budgets: Floats) -> Floats:
    """(2, J): the first value at which the share below can, or must, reach q, by bisection."""
    count, weights = len(model.order), model.base.take(model.order)
    if codes is None:
        below = np.cumsum(weights)
    else:  # sorted by cell and then by value, so that one search finds a row in every cell
        cell = codes.take(model.order)
        by_cell, shares = np.argsort(cell, kind="stable"), sums_by(cell, weights)
        keys, firsts = cell.take(by_cell) * np.intp(count) + by_cell, np.arange(len(shares)) * count
        below = np.append(0.0, np.cumsum(weights.take(by_cell)))
        before = below[np.searchsorted(keys, firsts)]

    sides, wanted = np.repeat(SIDES, len(budgets)), np.broadcast_to(model.q, (2, len(budgets)))
    wanted, budgets = wanted.ravel() - sides * 1e-9, np.tile(budgets, 2)

    def extreme_share(last: Ints) -> Floats:
        """The greatest (side 1) or least share of the weight on the sorted rows up to `last`."""
        if codes is None:
            share = below[last].clip(max=1 - 1e-16)
            base, values = np.column_stack([share, 1 - share]), np.tile([1.0, 0.0], (len(last), 1))
        else:
            sums = below[np.searchsorted(keys, firsts[:, None] + last, "right")].T - before
            base, values = shares, sums / shares
        return -sides * lowest_within(base, -sides[:, None] * values, budgets)

    low, high = np.zeros(len(budgets), np.intp), np.full(len(budgets), count - 1)
    while (low < high).any():
        middle = (low + high) // 2
        enough = extreme_share(middle) >= wanted
        low = np.where(enough, low, np.minimum(middle + 1, high))
        high = np.where(enough, middle, high)
    return model.values[model.order[low]].reshape(2, -1)
