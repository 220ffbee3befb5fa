"""What a search returns, and the check that every witness has to pass."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from svengine.arrays import Floats
from svengine.errors import SolverError
from svengine.models.base import Model
from svengine.models.parts import Evaluation
from svengine.solvers.weights import kl_divergence

_ESTIMATE_ROUNDING = 1e-13  # of an estimate, relative to its size and its influence
_WITNESS_MISS = 1e-7  # relative to the distance moved; a hundred times what the solvers aim for


@dataclass(frozen=True)
class Solution:
    """The least shift found that takes an estimate to a target."""

    reason: Literal["solved", "impossible", "not_found"]  # "impossible" means proved so
    weights: Floats | None = None  # the witness, on the rows or on one direction's cells
    kl: float = np.inf
    refits: int = 0  # exact evaluations of the model that the search took
    pole_kl: float = np.inf  # at which the estimate was seen to jump past the target, as IV's can

    @classmethod
    def of(cls, weights: Floats | None, base: Floats, refits: int = 0) -> "Solution":
        """Solved by `weights`, or not found if there are none. Padding is cut off."""
        if weights is None:
            return cls("not_found", refits=refits)
        weights = weights[: len(base)]
        return cls("solved", weights, kl_divergence(weights, base), refits)

    @property
    def proved(self) -> bool:
        """Whether no weights at all reach the target."""
        return self.reason == "impossible"


IMPOSSIBLE, NOT_FOUND = Solution("impossible"), Solution("not_found")


def best(*solutions: Solution) -> Solution:
    """The one with the least KL, or else the first, with the nearest pole that any has seen."""
    pole_kl = min(each.pole_kl for each in solutions)
    least = min(solutions, key=lambda each: each.kl)
    return least if least.pole_kl == pole_kl else replace(least, pole_kl=pole_kl)


def side_of(model: Model, target: float) -> float:
    """1 if the estimate has to fall to reach `target`, and −1 if it has to rise."""
    return 1.0 if model.at_base.estimate >= target else -1.0


def is_at(model: Model, target: float) -> bool:
    """Whether the estimate is on the target already, up to rounding."""
    return abs(model.at_base.estimate - target) <= _ESTIMATE_ROUNDING * (model.scale + abs(target))


def is_on(model: Model, estimate: float, target: float) -> bool:
    """Whether a refit is near enough to the target to be its witness."""
    gap = abs(model.at_base.estimate - target)
    allowed = _WITNESS_MISS * (gap + model.scale) + _ESTIMATE_ROUNDING * abs(target)
    return abs(estimate - target) <= allowed


def check_witness(model: Model, refitted: Evaluation, target: float) -> Floats:
    """The influence in a fresh fit, which must be identified and give the target."""
    if not is_on(model, refitted.estimate[0], target):
        miss = abs(refitted.estimate[0] - target)
        raise SolverError(f"The best weights found miss the threshold by {miss:.3g}.")
    return refitted.influence[0]
