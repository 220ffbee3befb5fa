"""A cheap stand-in for the confidence bound, on which the band's searches propose their shares."""

from collections.abc import Sequence

import numpy as np

from svengine.arrays import TINY, Floats, Ints, padded
from svengine.inference.band.bound import Bound
from svengine.models.parts import Evaluation
from svengine.solvers.problem import Landscape

_NO_SHARE = 1e-12  # keeps a cell of no weight out of a divisor


class Surrogate(Landscape):
    """Bounds as cheap functions of the shares, each exact at one refit, its anchor.

    The estimate is the landscape's, plus a correction. That is linear near the anchor, and levels
    off as a cell leaves its share there. The squared margin is a constant plus
    Σ (q × a cell's own margin)² / (Σ q × its information)².
    """

    def __init__(self, cells: Landscape, direction: Ints, anchors: Sequence[Bound]) -> None:
        """`direction` is the one of `cells` that each anchor belongs to."""
        self.cells, self.model, self.width = cells, cells.model, cells.width
        self.direction, self.base = direction, cells.base[direction]
        shares, self.side, estimate, margin, slopes, cell_margins, information = (
            padded(part, self.base.shape[1]) if np.ndim(part[0]) else np.array(part)
            for part in zip(*anchors, strict=True)
        )
        cheap = cells.evaluate(shares, self.direction, None)
        self.shares, self.offset = shares + _NO_SHARE, np.nan_to_num(estimate - cheap.estimate)
        self.correction = np.nan_to_num(slopes - cheap.influence)
        self.information = information / (np.vecdot(shares, information)[:, None] + TINY)
        own = np.vecdot(shares**2, cell_margins**2) + TINY
        self.squares = cell_margins**2 * np.minimum(margin**2 / own, 1.0)[:, None]
        self.constant = np.maximum(margin**2 - own, TINY)

    def evaluate(self, weights: Floats, group: Ints, state: Floats | None) -> Evaluation:
        cheap = self.cells.evaluate(weights, self.direction[group], state)
        anchor = self.shares[group]
        fading = 2 * anchor / (anchor + weights)
        correction = self.correction[group] * fading
        estimate = cheap.estimate + self.offset[group] + np.vecdot(correction, weights - anchor)
        correction *= fading
        influence = cheap.influence + correction - np.vecdot(weights, correction)[:, None]
        margin, slopes = self.margins(weights, group)
        side = self.side[group]
        return Evaluation(estimate - side * margin, influence - side[:, None] * slopes, cheap.state)

    def margins(self, weights: Floats, group: Ints) -> tuple[Floats, Floats]:
        """The margins, and their slopes in the shares."""
        information = self.information[group]
        total = np.vecdot(weights, information)[:, None]
        pulls = weights * self.squares[group] / total**2
        own = np.vecdot(weights, pulls)[:, None]
        margin = np.sqrt(own + self.constant[group, None])
        return margin[:, 0], (pulls - own * information / total) / margin
