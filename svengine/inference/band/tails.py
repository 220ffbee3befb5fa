"""How heavy the tails of an influence function are."""

from functools import cached_property

import numpy as np

from svengine.arrays import Floats
from svengine.data.sample import ErrorShape, Sample
from svengine.problem import Problem

_HEAVIEST = 0.8  # at 1 the mean itself would be infinite
_FEWEST_ROWS = 100  # with fewer, under ten scores show the tail, so the heaviest is assumed


class Tails:
    """Of a problem's influence at the base weights. All the directions' bounds share them."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._indices: dict[float, float] = {}

    @cached_property
    def shape(self) -> ErrorShape:
        return self.problem.sample.error_shape(self.problem.influence)

    def index(self, side: float) -> float:
        """Of the lower tail for side 1, and of the upper for side −1. A share has neither."""
        problem = self.problem
        if side not in self._indices and not problem.model.is_share:
            self._indices[side] = tail_index(problem.sample, -side * problem.influence)
        return self._indices.get(side, 0.0)


def tail_index(sample: Sample, influence: Floats) -> float:
    """Hill's (1975) estimate of ξ, where the upper tail falls off like x^(−1/ξ).

    It uses the √n largest scores. A normal tail gives about 0.2; above 0.5, the variance of such a
    tail would be infinite.
    """
    if sample.n < _FEWEST_ROWS:
        return _HEAVIEST
    scores, copies = sample.by_unit(sample.base * influence)
    count = int(np.sqrt(sample.independent_units)) + 1
    top = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    top = top[np.argsort(-scores[top])]
    taken = (
        1 if isinstance(copies, float) else np.diff(copies[top].cumsum().clip(0, count), prepend=0)
    )
    largest = np.repeat(scores[top], np.asarray(taken, int))[::-1]
    if largest[0] <= 0:
        return _HEAVIEST
    return float(min(np.log(largest[1:] / largest[0]).mean(), _HEAVIEST))
