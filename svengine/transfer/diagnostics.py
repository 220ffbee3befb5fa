"""How far the influence function is from anything that the matched moments can express.

If it is within ε of a linear function of them, all the way from source to target, the transfer's
error is at most 2ε. Only the source is at hand, so these are diagnostics and not bounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linprog

from svengine.arrays import Bools, Floats, sums_by
from svengine.data.binning import bin_codes
from svengine.errors import SolverError
from svengine.solvers.tilt import covariance, inverse_root
from svengine.transfer.targets.numbers import quantile_cells


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Each costs a linear programme, so it is solved when first asked for."""

    matrix: Floats  # (p, n) centred moments of every candidate variable
    matched: Bools  # (p,)
    base: Floats
    influence: Floats

    @cached_property
    def marginal(self) -> float:
        """2ε for any shift."""
        return 2 * least_maximum_error(self.matrix[self.matched], self.influence, self.base)

    @cached_property
    def conditional(self) -> float:
        """2ε for a shift in the candidate variables alone."""
        expected = _expected_influence(self.matrix, self.influence, self.base)
        return 2 * least_maximum_error(self.matrix[self.matched], expected, self.base)


def least_maximum_error(rows: Floats, values: Floats, base: Floats) -> float:
    """The least, over linear functions of the centred `rows`, of the largest error in `values`.

    Only a few rows bind, so solve on those with the largest errors and add any that object.
    """
    errors = values - _projection(rows, values, base)
    if np.ptp(errors) <= 1e-10 * np.abs(values).max() or not len(rows):
        return float(np.ptp(errors) / 2)
    scale = np.abs(errors).max()
    values = errors = errors / scale
    batch = min(8 * (len(rows) + 4), len(values))
    active = np.zeros(len(values), dtype=bool)
    while True:
        active[np.argpartition(np.where(active, 0, np.abs(errors)), -batch)[-batch:]] = True
        design = np.vstack([np.ones(active.sum()), rows[:, active]]).T
        margin = -np.ones((len(design), 1))
        solved = linprog(
            np.append(np.zeros(design.shape[1]), 1),
            A_ub=np.block([[design, margin], [-design, margin]]),
            b_ub=np.concatenate([values[active], -values[active]]),
            bounds=(None, None),
        )
        if not solved.success:
            raise SolverError(f"The error diagnostic was not solved: {solved.message}")
        errors = values - solved.x[0] - solved.x[1:-1] @ rows
        if np.abs(errors[~active]).max(initial=0) <= solved.fun + 1e-6:
            return float(scale * max(solved.fun, 0))


def _projection(rows: Floats, values: Floats, base: Floats) -> Floats:
    root = inverse_root(covariance(rows, base, np.zeros(len(rows))))
    return (root @ (rows @ (base * values))) @ root @ rows


def _expected_influence(matrix: Floats, influence: Floats, base: Floats) -> Floats:
    """An additive fit: linear in the moments, plus the steps in each that exceed noise."""
    residuals = influence - _projection(matrix, influence, base)
    for row in matrix:
        cells = bin_codes(row, quantile_cells(row)[0]).astype(np.intp)
        scores = base * residuals
        totals, noise = sums_by(cells, scores), sums_by(cells, scores**2)
        wald = np.sum(totals[noise > 0] ** 2 / noise[noise > 0])
        if wald > (df := len(totals) - 1) > 0:
            steps = totals / np.maximum(sums_by(cells, base), 1e-300)
            residuals = residuals - ((1 - df / wald) * steps)[cells]
    return influence - residuals
