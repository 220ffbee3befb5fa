"""The area under the ROC curve, as a weighted Mann–Whitney statistic."""

import numpy as np

from svengine.arrays import Bools, Floats, Ints, sums_by
from svengine.models.ranks.tallied import TalliedModel


def auc_model(scores: Floats, positive: Bools, base: Floats) -> TalliedModel:
    """The chance that a positive row outscores a negative one, with ties counted as half."""
    _, ranks, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    # Neighbouring scores that hold one class only need not be told apart.
    mix = sums_by(ranks, positive.astype(float)) / sizes
    ranks = np.append(0, np.cumsum((mix[1:] != mix[:-1]) | (mix[1:] % 1 > 0)))[ranks]
    return TalliedModel(_MannWhitney(), 2 * ranks + positive, positive.astype(np.intp), base)


class _MannWhitney:
    """A state is twice a score's rank, plus 1 for the positive class."""

    is_share = True

    def __call__(self, totals: Floats, states: Ints) -> tuple[Floats, Floats]:
        is_positive = (states & 1).astype(bool)
        classes = np.flatnonzero(~is_positive), np.flatnonzero(is_positive)
        if not all(each.size for each in classes):
            return np.full(len(totals), np.nan), np.zeros(totals.shape)
        weights = [totals.take(each, axis=1) for each in classes]
        sizes = [each.sum(axis=1, keepdims=True) for each in weights]
        # Each state's placement, as in DeLong's variance: the other class's share below it.
        tied = np.zeros(len(states), dtype=np.intp)
        tied[1:] = np.diff(states >> 1) == 0  # a negative state, then the positive one of its rank
        half, below = (np.roll(tied, -1), -tied), []
        for own, ties, other, size in zip(classes, half, weights[::-1], sizes[::-1], strict=True):
            running = np.zeros((len(totals), other.shape[1] + 1))
            np.cumsum(other, axis=1, out=running[:, 1:])
            passed = own - np.arange(len(own))
            sums = running.take(passed, axis=1) + running.take(passed + ties.take(own), axis=1)
            below.append(sums * (0.5 / size))
        auc = np.vecdot(weights[1], below[1])[:, None] / sizes[1]
        slopes = np.hstack([(1 - auc - below[0]) / sizes[0], (below[1] - auc) / sizes[1]])
        places = np.empty(len(states), dtype=np.intp)
        places[np.concatenate(classes)] = np.arange(len(states))
        return auc[:, 0], slopes.take(places, axis=1)
