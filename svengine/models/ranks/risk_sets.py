"""Sums over the risk sets of a Cox model, with Efron's correction for tied events.

Of d tied events, the l-th (from 0) is compared with a risk set that has lost l/d of each of them.
Each such comparison is a *draw*, and carries 1/d of the events' total weight. As in lifelines and
R's coxph, d counts observations whatever their weights, and a row of weight 0 is not counted.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from svengine.arrays import Bools, Floats, Ints, sums_by

# Frequency weights can tie millions of events. All but the last 40 draws of a tie are taken in
# blocks that grow by 5%, each at its two Gauss points, which is exact to about 1e-9.
_BLOCK_ENDS = np.unique(np.append(np.arange(40), np.floor(40 * 1.05 ** np.arange(600))))
# With more segments, the Hessian may be summed over blocks of them that grow by 5%. That costs a
# third, and is right to about four digits unless the risk sets' means change quickly.
_EXACT_SEGMENTS = 1_000
_NO_EVENTS = 1e-12  # of their weight; in a block with less, the sums are mostly rounding error


class RiskSets:
    """Rows are tallied in segments from the latest time back, so a risk set is a running sum.

    Tied events have a segment of their own, and a draw mixes the running sums before and after it.
    """

    def __init__(self, ranks: Ints, event: Bools, copies: Floats) -> None:
        """`ranks` number the distinct times from the latest. A row is `copies` observations."""
        self.event = event & (copies > 0)
        ties = sums_by(ranks, copies * self.event)
        step: Ints = (np.cumsum(ties > 0) - (ties > 0))[ranks]  # its latest event time at risk
        ties = ties[ties > 0]
        after = np.cumsum(1 + (ties > 1)) - 1
        before = after - (ties > 1)
        self.count = len(ties) + int(np.sum(ties > 1)) + 1  # the last is never at risk
        self.segments = np.append(before, self.count - 1)[step]
        self.segments[self.event] = after[step[self.event]]
        self.tied = after[ties > 1]

        tie, self.kept, self.part = _draws(ties)
        self.events_in = after[tie]  # for each draw, the segment of its events
        ends = np.column_stack([before[tie], self.events_in]).ravel()
        shares = np.column_stack([1 - self.kept, self.kept]).ravel()
        starts = np.arange(0, len(ends) + 1, 2)
        self._mixture = sparse.csr_array((shares, ends, starts), (len(tie), self.count))
        self._transposed = self._mixture.T
        self.are_many = self.count > _EXACT_SEGMENTS
        self._tally = sparse.csc_array((0, 0))

    def draw_weights(self, weights: Floats) -> Floats:
        """(B, n) -> (draws, B): the weight of the events that each draw stands for."""
        return self._by_segment(weights * self.event).T[self.events_in] * self.part[:, None]

    def over_risk_sets(self, values: Floats) -> Floats:
        """(B, n) -> (draws, B): for each draw, the sum over the rows at risk."""
        return self._mixture @ self._by_segment(values).cumsum(axis=1).T

    def squared_means(
        self, held: Floats, columns: Floats, hazards: Floats, at_risk: Floats
    ) -> Floats:
        """(B, q, q): Σ over the draws of their weight × m·mᵀ, for a risk set's mean m of `columns`.

        `held` are the rows' weights × risks, and `hazards` the draws' weights over `at_risk`.
        """
        totals = self._by_block(np.arange(self.count), held, columns)
        curvatures = hazards / at_risk
        # For a draw's sum m = (1 − k) a + k b, m² = (1 − k) a² + k b² − k (1 − k) (b − a)².
        overlaps = self.by_tie(curvatures * (self.kept * (1 - self.kept))[:, None]).T[self.tied]
        squares = _squares(totals.cumsum(axis=0), self._transposed @ curvatures)
        return squares - _squares(totals[self.tied], overlaps)

    def coarse_squared_means(
        self, held: Floats, columns: Floats, hazards: Floats, expected: Floats
    ) -> Floats:
        """The same where a block of draws shares their mean m, which can only make it smaller.

        `expected` is `held` × the cumulative hazard. The first column is ones.
        """
        blocks = self._coarse_blocks
        block, count = blocks[self.events_in], blocks[-1] + 1
        steps = np.array([sums_by(block, each, count) for each in hazards.T]).T[..., None]
        earlier = steps[::-1].cumsum(axis=0)[::-1] - steps
        totals = self._by_block(blocks, held, columns)
        # A block's draws meet its own rows for a part of its hazard, and later rows for all of it.
        sums = self._by_block(blocks, expected, columns) - earlier * totals
        sums += steps * (totals.cumsum(axis=0) - totals)
        return _squares(sums, (steps[..., 0] > 0) / np.maximum(sums[..., 0], _NO_EVENTS))

    def by_tie(self, values: Floats) -> Floats:
        """(draws, B) -> (B, segments): the sum over each tie's draws, at its events' segment."""
        return np.array([sums_by(self.events_in, row, self.count) for row in values.T])

    def over_time_at_risk(self, values: Floats) -> Floats:
        """(draws, B) -> (B, n): for each row, the sum over the draws at which it is at risk."""
        totals = (self._transposed @ values).T
        return totals[:, ::-1].cumsum(axis=1)[:, ::-1].take(self.segments, axis=1)

    def _by_segment(self, values: Floats) -> Floats:
        return np.array([sums_by(self.segments, row, self.count) for row in values])

    @cached_property
    def _coarse_blocks(self) -> Ints:
        return np.searchsorted(_BLOCK_ENDS, np.arange(self.count))

    def _by_block(self, blocks: Ints, weights: Floats, columns: Floats) -> Floats:
        """(B, n) and (n, q) -> (blocks, B, q): the weighted columns' sums, by segments' blocks."""
        (members, rows), count = weights.shape, blocks[-1] + 1
        if self._tally.shape != (shape := (count * members, rows)):
            places = (blocks[self.segments, None] * members + np.arange(members)).ravel()
            starts = np.arange(0, weights.size + 1, members)
            self._tally = sparse.csc_array((weights.ravel(), places, starts), shape)
        self._tally.data = weights.T.ravel()
        return (self._tally @ columns).reshape(count, members, -1)


def _squares(sums: Floats, weights: Floats) -> Floats:
    """(m, B, q) and (m, B) -> (B, q, q): the weighted sum of the outer products."""
    scaled = (sums * np.sqrt(weights)[..., None]).swapaxes(0, 1)
    return scaled.mT @ scaled


def _draws(ties: Floats) -> tuple[Ints, Floats, Floats]:
    """For each draw: its tie, the share of that still at risk, and its part of the tie's weight."""
    counts = np.searchsorted(_BLOCK_ENDS, ties)
    tie = np.repeat(np.arange(len(ties)), counts)
    block = np.arange(len(tie)) - np.repeat(counts.cumsum() - counts, counts)
    sizes = np.minimum(_BLOCK_ENDS[block + 1], ties[tie]) - _BLOCK_ENDS[block]
    left = _BLOCK_ENDS[block] + (sizes + 1) / 2  # events still at risk, in the block's middle
    wide, reach = sizes > 1, np.sqrt((sizes**2 - 1) / 12)
    sizes /= 1 + wide
    tie, left = np.append(tie, tie[wide]), np.append(left - reach, (left + reach)[wide])
    return tie, left / ties[tie], np.append(sizes, sizes[wide]) / ties[tie]
