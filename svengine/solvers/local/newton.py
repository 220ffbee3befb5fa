"""Newton's method on a regression's dual, which finishes on many rows what a subsample began.

It solves ∂F/∂λ = 0, which makes β the fit under the weights; ∂F/∂β = μ × contrast; and the goal.
A Hessian costs four gradients, so it is reused for as long as the steps converge quickly. A step
is accepted if the next one is shorter: Deuflhard's (2004) natural monotonicity test.
"""

from typing import NamedTuple

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.solvers.local.descent import CURVE, Optima, descend
from svengine.solvers.local.dual import Dual
from svengine.solvers.problem import Goal, Rows

# On a point's squared error, as a share of the KL. Its value is right to about the same share.
NEAR, WITNESS = 2e-5, 1e-16
# On the equations' squared residual, as a share of the KL. Along a level valley the steps stay
# long, but a curve's point has then under 1% of its way to gain, and elsewhere under 0.01%.
_LEVEL = 3e-4
_SEARCH_STEPS = 60  # from a subsample's optimum
_CURVE_STEPS = 40  # from a neighbour on a curve; a solve that needs more is cheaper by descent
_QUICK = 0.3  # a step that leaves less than this share of the error needs no new Hessian
_SHORTEST = 0.01  # share of a step; if none longer helps, there is no optimum nearby
_DAMPINGS = (0.0, *3.0 ** np.arange(-4, 5))  # tried in turn, as in Levenberg and Marquardt's method
_DUAL_RIDGE = 1e-6  # lets a nuisance column lose all its weight
_RIDGED_INFLATION = 1e3  # nearer to collapse, the ridge would hide an error in the term itself
_OVERFLOWING = 1e9  # an entry of the Jacobian, whose others are of order 1
_TEMPERING, _TEMPERINGS = 0.8, 20  # so λ may shrink to a hundredth
_HARMLESS_OVERSHOOT = 0.1  # in KL; Newton's steps mend as much


class Optimum(NamedTuple):
    point: Floats
    value: float  # the KL for a target, and side × estimate for a budget


class _Visit(NamedTuple):
    point: Floats
    kl: float
    gradient: Floats
    residual: Floats  # of the 2p + 1 equations


class _Factor(NamedTuple):
    inverse: Floats  # of the equations' Jacobian, less `damping` on its diagonal
    damping: Floats  # holds β back where the KL is not convex in it


class Newton:
    """Solves from one start after another, and keeps its last Jacobian for the next."""

    def __init__(self, dual: Dual) -> None:
        self.dual, self.equations, self.width = dual, dual.equations, dual.width
        self.origin = dual.model.at_base.estimate
        self.passes = 0
        self._last: _Factor | None = None  # undamped; the next solve is likely to be near

    @np.errstate(all="ignore")  # a step that overflows is rejected as NaN
    def solve(
        self, start: Floats, goal: Goal, tolerance: float = NEAR, steps: int = _SEARCH_STEPS
    ) -> Optimum | None:
        """The local optimum near `start`, or None if the steps do not lead to one."""
        here = self._tempered(start, goal)
        factor, fresh, length = self._last, False, 1.0
        for _ in range(steps):
            if goal.budget is not None and here.residual @ here.residual <= _LEVEL * here.kl:
                return self._solution(here, np.zeros(len(start)), goal)
            if factor is None:
                factor, fresh = self._factor_at(here), True
            if factor is None:
                return None
            inverse, damping = factor
            step = -inverse @ here.residual
            if step @ step + here.residual @ here.residual <= tolerance * here.kl + 1e-28:
                return None if damping.any() else self._solution(here, step, goal)
            moved = length * step
            trial = self._visit(here.point + moved, goal)
            remaining = trial.residual - damping * moved
            if fresh:  # the step is judged as one towards the estimate that it aimed for
                remaining[-1] = (1 - length) * here.residual[-1]
            next_step = -inverse @ remaining
            left = np.sqrt(next_step @ next_step / (step @ step))
            if left < 1 - length / 4:
                here, fresh, length, factor = trial, False, min(2 * length, 1.0), None
                if left < _QUICK and not damping.any():
                    factor = _Factor(inverse, damping)
            elif not fresh:
                factor = None
            elif (length := length / 2) < _SHORTEST:
                return None
        return None

    @np.errstate(all="ignore")
    def descend(self, starts: Floats, group: Ints, goal: Goal) -> Optima:
        """From one point to the optimum within a budget, by descent where Newton's method fails."""
        start = starts[0].astype(float)
        if found := self.solve(start, goal, steps=_CURVE_STEPS):
            return Optima(found.point[None], *np.full((3, 1), found.value))
        log_ratio = self.dual.log_ratio(self._tempered(start, goal).point)
        ends = descend(Rows(self.dual.model), log_ratio[None], group, goal, CURVE)
        solved = np.isfinite(ends.value[0])
        return ends._replace(
            log_ratio=self.dual.point_of(ends.log_ratio[0])[None] if solved else starts
        )

    def _tempered(self, start: Floats, goal: Goal) -> _Visit:
        """Shorten λ while it overshoots by far, as when rows outside a subsample run away."""
        here, tilt = self._visit(start, goal), slice(self.width)
        for _ in range(_TEMPERINGS):
            if here.point[tilt] @ here.gradient[tilt] <= max(here.kl, _HARMLESS_OVERSHOOT):
                break
            shorter = here.point.copy()
            shorter[tilt] *= _TEMPERING
            here = self._visit(shorter, goal)
        return here

    def _visit(self, point: Floats, goal: Goal) -> _Visit:
        kl, gradient = self.dual.gradient(point)
        self.passes += 1
        contrast, price = self.equations.contrast, point[-1]
        if goal.budget is not None:
            off = (kl - goal.budget[0]) / price
        else:
            assert goal.target is not None
            off = (goal.side[0] * goal.target[0] - self.origin) / self.equations.unit
            off -= contrast @ point[self.width : -1]
        residual = np.append(gradient, off)
        residual[self.width : -1] -= price * contrast
        return _Visit(point, kl, gradient, residual)

    def _solution(self, here: _Visit, step: Floats, goal: Goal) -> Optimum | None:
        """None if the fit is near collapse, or the optimum is that of the other side."""
        equations, point = self.equations, here.point + step
        tilt, coefficients, price = point[: self.width], point[self.width : -1], point[-1]
        inflation = -(tilt @ equations.contrast) / price / equations.variance
        if not (0 < inflation < _RIDGED_INFLATION and goal.side[0] * price > 0):
            return None
        if goal.budget is None:
            return Optimum(point, float(here.kl + price * here.residual[-1]))
        unspent = 0.0 if step.any() else here.residual[-1]
        moved = equations.unit * float(equations.contrast @ coefficients + unspent)
        return Optimum(point, goal.side[0] * (self.origin + moved))

    def _factor_at(self, here: _Visit) -> _Factor | None:
        width = self.width
        jacobian = np.diag(np.repeat([_DUAL_RIDGE, -_DUAL_RIDGE, 0.0], [width, width, 1]))
        jacobian[:-1, :-1] += self.dual.hessian(here.point, here.kl, here.gradient)
        jacobian[-1, width:-1] = jacobian[width:-1, -1] = -self.equations.contrast
        if not np.abs(jacobian).max() < _OVERFLOWING:
            return None
        on_coefficients = np.repeat([0.0, 1.0, 0.0], [width, width, 1])
        for amount in _DAMPINGS:
            # At a least KL, the Jacobian has as many negative eigenvalues as β has entries.
            values = np.linalg.eigvalsh(jacobian - np.diag(amount * on_coefficients))
            if values[width - 1] < -_DUAL_RIDGE / 2 and values[width] > _DUAL_RIDGE / 2:
                damping = 2 * amount * on_coefficients  # just enough would leave a flat direction
                factor = _Factor(np.linalg.inv(jacobian - np.diag(damping)), damping)
                if not amount:
                    self._last = factor
                return factor
        return None
