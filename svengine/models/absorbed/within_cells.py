"""One absorbed effect as an exact function of the cells' weights, without the rows.

The within Gram matrix is the whole one, less each level's sums times its means. Both are linear in
the cells' ratios before that product is taken.
"""

from collections.abc import Sequence

import numpy as np

from svengine.arrays import TINY, Floats, Ints, runs_of
from svengine.models.gram import GramCells, GramModel
from svengine.models.parts import CellModel, Evaluation, Grouping


class WithinCells(CellModel):
    """Works from each cell's Gram matrix and its sums within each level."""

    def __init__(self, frozen: GramModel, levels: Ints, directions: Sequence[Grouping]) -> None:
        self.rule, self.frozen = frozen.rule, GramCells(frozen, directions)
        weighted, size = [frozen.base * each for each in [*frozen.features, 1.0]], levels.max() + 1
        self.shape = len(weighted), size
        self.sums = []  # (cells, (q + 1) × levels): of each column, and then of the weight
        for cells in directions:
            sums = np.zeros((len(cells.shares), len(weighted) * size))
            places = cells.codes * np.intp(sums.shape[1]) + levels
            for column, values in enumerate(weighted):
                np.add.at(sums.ravel()[column * size :], places, values)
            self.sums.append(sums)
        self.width = self.frozen.width + len(weighted) * size

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        runs = [(self.sums[at], run) for at, run in runs_of(group)]
        linear = np.empty((len(group), np.prod(self.shape)))
        for own, run in runs:
            np.matmul(ratios[run, : len(own)], own, out=linear[run])
        sums = linear.reshape(-1, *self.shape)
        means = sums[:, :-1] * (1 / (sums[:, -1:] + TINY))
        within = self.frozen.mixed(ratios, group) - means @ sums[:, :-1].mT
        estimate, left, right = self.rule(within)
        # (l·a − l·mean)(r·a − r·mean) is (l·a)(r·a), less terms that are linear in a and in 1.
        of_levels = np.concatenate([left, right], axis=1) @ means
        np.matmul(np.concatenate([right, left], axis=1).mT, of_levels, out=sums[:, :-1])
        sums[:, -1] = -of_levels[:, 0] * of_levels[:, 1]
        slopes = self.frozen.slopes(left, right, group)
        for own, run in runs:
            slopes[run, : len(own)] -= linear[run] @ own.T
        return Evaluation(estimate, slopes)
