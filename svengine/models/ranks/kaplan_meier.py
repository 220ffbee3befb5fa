"""A point on a weighted Kaplan–Meier curve or the area under it, in one arm or between two."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from svengine.arrays import TINY, Bools, Floats, Ints
from svengine.models.ranks.tallied import TalliedModel

_GONE = 1e-200  # less than any real weight or share, so it is only what TINY has left


def kaplan_meier_model(
    time: Floats, event: Bools, arms: Ints, base: Floats, horizon: float, area: bool
) -> TalliedModel:
    """The height at the horizon or the `area` up to it; with two arms, arm 1's less arm 0's."""
    ended = event & (time <= horizon)
    states, starts, times = np.empty(len(time), dtype=np.intp), [0], []
    for arm in range(arms.max() + 1):
        rows = np.flatnonzero(arms == arm)
        rows = rows[np.argsort(time[rows])]
        own, steps = time[rows], np.unique(time[rows[ended[rows]]])
        passed = 2 * np.searchsorted(steps, own, "right")
        states[rows] = starts[-1] + np.where(ended[rows], passed - 1, passed + (own >= horizon))
        times.append(np.concatenate([[0.0], steps.repeat(2), [horizon]]))
        starts.append(starts[-1] + len(times[-1]))
    curves = _Curves(np.concatenate(times), np.array(starts), horizon, area)
    return TalliedModel(curves, states, arms, base)


@dataclass(frozen=True)
class _Curves:
    """An arm's states run in time: censored before the first event time, the events at that time,
    censored before the next, and so on. Its last state is "followed to the horizon".
    """

    times: Floats  # of each state; for a censored one, of the events before it
    starts: Ints  # each arm's first state, which is even, and then the number of states
    horizon: float
    area: bool

    @property
    def is_share(self) -> bool:
        return len(self.starts) == 2 and not self.area

    def __call__(self, totals: Floats, states: Ints) -> tuple[Floats, Floats]:
        estimate, slopes = np.zeros(len(totals)), np.empty(totals.shape)
        edges = np.searchsorted(states, self.starts).tolist()
        for arm, (first, end) in enumerate(pairwise(edges)):
            if first == end:
                return np.full(len(totals), np.nan), np.zeros(totals.shape)
            reaches = bool(states[end - 1] == self.starts[arm + 1] - 1)
            value, slopes[:, first:end] = self._arm(
                totals[:, first:end], states[first:end], reaches
            )
            estimate = value - estimate
            slopes[:, :first] *= -1
        return estimate, slopes

    def _arm(self, totals: Floats, states: Ints, reaches: bool) -> tuple[Floats, Floats]:
        # The weight from each state on, and then none.
        remaining = np.zeros((len(totals), len(states) + 1))
        np.cumsum(totals[:, ::-1], axis=1, out=remaining[:, -2::-1])
        is_step = states & 1
        is_step[-1] *= not reaches
        steps = np.flatnonzero(is_step > 0)
        # TINY leaves the curve as it is where no one is at risk, and otherwise changes nothing.
        at_risk, surviving = (remaining.take(at, axis=1) + TINY for at in (steps, steps + 1))
        curve = np.ones((len(totals), len(steps) + 1))
        np.cumprod(surviving / at_risk, axis=1, out=curve[:, 1:])
        curve *= curve > _GONE
        to_come = value = curve[:, -1:]
        if self.area:
            areas = curve * np.diff(self.times[states[steps]], prepend=0.0, append=self.horizon)
            value, to_come = np.split(areas[:, ::-1].cumsum(axis=1)[:, ::-1], [1], axis=1)
        # A step multiplies all that is to come by surviving / at_risk. So a state's slope is the
        # sum over the steps that it survives, less its own step's loss.
        lost = to_come / np.where(at_risk > _GONE, at_risk, np.inf)
        slopes = np.zeros((len(totals), 2 * len(steps) + 1))  # before each step, and at it
        np.cumsum(
            to_come / np.where(surviving > _GONE, surviving, np.inf) - lost,
            axis=1,
            out=slopes[:, 2::2],
        )
        np.subtract(slopes[:, :-1:2], lost, out=slopes[:, 1::2])
        places = 2 * is_step.cumsum() - is_step
        # With no one left at the horizon, the curve is known there only if it has reached 0.
        known = (reaches & (totals[:, -1] > 0)) | (curve[:, -1] == 0)
        return np.where(known, value[:, 0], np.nan), slopes.take(places, axis=1)
