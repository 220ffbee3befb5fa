"""The fewest rows, or clusters, that we can find whose removal brings an estimate to a threshold.

Units are ranked by their influence, as in Broderick, Giordano and Meager's approximate maximum
influence perturbation (R's zaminfluence), and ranked again as they are removed. An exact fit to the
rows that are left decides. The count is an upper bound: a smaller set may exist.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from svengine.arrays import Floats, Ints, sums_by
from svengine.data.sample import MIN_ROWS, Sample
from svengine.errors import DataError
from svengine.estimands import Estimand
from svengine.models.base import Model
from svengine.models.parts import Evaluation
from svengine.problem import Problem

_STRIDE = 0.7  # of the removals that the influence predicts, before it is computed again
_MOST_ROUNDS = 60  # a million removals take about 15
_MOST_RIVALS = 16  # units that are each tried by a refit, where one is removed at a time
_RIVAL_VALUES = 50_000  # rivals × rows, so that trying them costs about a millisecond
_MOST_FRESH_FITS = 5  # each aims further, by twice what the last one missed by
_GAP_ROUNDING = 1e-12  # of the estimate's scale


@dataclass(frozen=True, eq=False)
class Removal:
    """What to remove. Under frequency weights, `rows` counts observations."""

    rows: int
    clusters: int | None  # None without clusters
    estimate: float  # refitted on the rest
    positions: Ints  # in the table as given
    copies: Ints  # how many observations of each of those rows


@dataclass(frozen=True)
class RemovalSearch:
    """Searches when it is first asked, as it costs a few refits."""

    problem: Problem
    estimand: Estimand
    term: str | None  # None for the estimand's own
    threshold: float

    @cached_property
    def fewest(self) -> Removal | None:
        return self._among(self.problem.sample.clusters)

    @cached_property
    def labels(self) -> pd.Index | None:
        """Index labels, each once for every observation to remove."""
        sample, found = self.problem.sample, self.fewest
        if found is None:
            return None
        labels = sample.frame.index[found.positions]
        if not sample.index.is_unique and sample.index.isin(labels).sum() > len(labels):
            # Dropping a label drops every row that has it, so those have to go together.
            found = self._among(_joined_by_label(sample))
        return None if found is None else sample.frame.index[found.positions].repeat(found.copies)

    def _fitted(self, sample: Sample) -> Model:
        return self.estimand.bind_terms(sample)[1](self.term or self.estimand.term).model

    def _among(self, units: Ints | None) -> Removal | None:
        """`units` gives the rows that go together; None for single observations."""
        sample, whole = self.problem.sample, self.problem.model
        model, target = whole.at_threshold(self.threshold)
        side = 1.0 if self.problem.estimate >= self.threshold else -1.0
        counts = np.broadcast_to(1.0, sample.size) if sample.counts is None else sample.counts
        rounding = _GAP_ROUNDING * (whole.scale + abs(self.threshold))
        for _ in range(_MOST_FRESH_FITS):
            greedy = _Greedy(model, side, target, units, counts)
            if (left := greedy.search()) is None:
                return None
            remaining = left if units is None else counts * left[units]
            if self.problem.weights_remove:  # so a second copy of the design would add nothing
                return _described(sample, counts - remaining, greedy.refit(left).estimate[0])
            # Learners and fitted transforms stay fixed under weights, but not in a fresh fit.
            try:
                estimate = self._fitted(_thinned(sample, remaining / counts)).at_base.estimate
            except DataError:
                return None
            if side * (estimate - self.threshold) <= rounding:
                return _described(sample, counts - remaining, estimate)
            target = greedy.refit(left).estimate[0] - 2 * (estimate - self.threshold)
        return None


class _Greedy:
    """Works on `left`: how many of each unit's copies remain."""

    def __init__(
        self, model: Model, side: float, target: float, units: Ints | None, counts: Floats
    ) -> None:
        self.model, self.side, self.target, self.units = model, side, target, units
        self.copies = counts if units is None else np.ones(units.max() + 1)
        self.mass = self._by_unit(model.base) / self.copies  # of one copy
        self.rounding = _GAP_ROUNDING * (model.scale + abs(target))

    def search(self) -> Floats | None:
        left, longest = self.copies, np.inf
        fit = Evaluation(
            np.array([self.model.at_base.estimate]), self.model.at_base.influence[None]
        )
        if self._gap(fit)[0] <= 0:
            return left
        removable, plain = np.ones(len(left), dtype=bool), None
        for _ in range(_MOST_ROUNDS):
            order, needed = self._ranked(left, fit, removable)
            plain = order if plain is None else plain
            if not order.size:
                break
            step = int(max(min(_STRIDE * needed, longest), 1))
            if step == 1:
                order = self._best_single(left, order, fit)
            trial = _less(left, order, step)
            refitted = self.refit(trial, fit.state)
            (gap,) = self._gap(refitted)
            if gap <= 0:
                found = self._shortest(left, order, step, fit.state)
                return self._unless_beaten_by(plain, found, fit.state)
            if np.isnan(gap):  # the estimate needs some of these, and a collapse is no flip
                removable[order[0]], longest = step > 1, step // 2 or np.inf
            else:
                left, fit = trial, refitted
        return None

    def refit(self, left: Floats, state: Floats | None = None) -> Evaluation:
        """Under one set of remaining copies, or a batch of them."""
        weights = np.atleast_2d(left / self.copies)
        weights = weights if self.units is None else weights[:, self.units]
        weights *= self.model.base
        weights[~weights.any(axis=1)] = self.model.base
        weights /= weights.sum(axis=1, keepdims=True)
        start = None if state is None else state.repeat(len(weights), axis=0)
        with np.errstate(all="ignore"):
            fit = self.model.evaluate(weights, start)
        least = MIN_ROWS if self.units is None else 2  # for the rest to have an estimate
        enough = np.atleast_2d(left).sum(axis=1) >= least
        return fit._replace(estimate=np.where(enough, fit.estimate, np.nan))

    def _gap(self, fit: Evaluation) -> Floats:
        return self.side * (fit.estimate - self.target) - self.rounding

    def _by_unit(self, values: Floats) -> Floats:
        return values if self.units is None else sums_by(self.units, values)

    def _ranked(self, left: Floats, fit: Evaluation, removable: np.ndarray) -> tuple[Ints, float]:
        """The units whose removal helps, best first, and how many copies would close the gap.

        Removing copies with a total weight m and weighted influence t moves the estimate by about
        t / (the weight left − m). So each closes its own t + gap × m of gap × the weight left.
        """
        (gap,) = self._gap(fit)
        gains = self.side * self._by_unit(self.model.base * fit.influence[0]) / self.copies
        gains += gap * self.mass
        order = np.flatnonzero((gains > 0) & (left > 0) & removable)
        order = order[np.argsort(-gains[order])]
        copies, gains = left[order], gains[order]
        closed, taken = np.append(0, np.cumsum(gains * copies)), np.append(0, copies.cumsum())
        return order, float(np.interp(gap * (self.mass @ left), closed, taken))

    def _best_single(self, left: Floats, order: Ints, fit: Evaluation) -> Ints:
        """The influence understates what a remote unit does, so refits choose among the best."""
        count = min(_MOST_RIVALS, _RIVAL_VALUES // len(self.model.base), len(order))
        if count < 2 or self.model.slow:
            return order
        trials = np.tile(left, (count, 1))
        trials[np.arange(count), order[:count]] -= 1
        return order[np.argsort(self._gap(self.refit(trials, fit.state)), kind="stable")]

    def _shortest(self, left: Floats, order: Ints, most: int, state: Floats | None) -> Floats:
        """Bisect for the fewest copies in this order, given that `most` of them are enough."""

        def reaches(count: int) -> bool:
            return bool(self._gap(self.refit(_less(left, order, count), state))[0] <= 0)

        return _less(left, order, bisect_left(range(most), True, lo=1, key=reaches))

    def _unless_beaten_by(self, order: Ints, found: Floats, state: Floats | None) -> Floats:
        """Ranking again nearly always helps, but now and then the first ranking does better."""
        fewer = int(self.copies.sum() - found.sum()) - 1
        if fewer > 0 and self._gap(self.refit(_less(self.copies, order, fewer), state))[0] <= 0:
            return self._shortest(self.copies, order, fewer, state)
        return found


def _less(left: Floats, order: Ints, count: int) -> Floats:
    """Without the first `count` copies of the units in this order."""
    order = order[:count]
    less = left.copy()
    less[order] = (left[order].cumsum() - count).clip(0, left[order])
    return less


def _thinned(sample: Sample, kept: Floats) -> Sample:
    """With only this share of each row, for a fit that needs no standard error."""
    stays = kept > 0
    used = np.zeros(len(sample.frame), dtype=bool)
    used[sample.positions[stays]] = True
    base = (sample.base * kept)[stays]
    counts = None if sample.counts is None else (sample.counts * kept)[stays].round()
    clusters = None if sample.clusters is None else pd.factorize(sample.clusters[stays], True)[0]
    return Sample(sample.frame, used, base / base.sum(), counts, clusters, sample.cluster_name)


def _described(sample: Sample, removed: Floats, estimate: float) -> Removal:
    gone = removed > 0
    clusters = None if sample.clusters is None else len(np.unique(sample.clusters[gone]))
    copies = removed[gone].astype(np.intp)
    return Removal(int(copies.sum()), clusters, float(estimate), sample.positions[gone], copies)


def _joined_by_label(sample: Sample) -> Ints:
    """The groups of rows that are linked by sharing an index label or a cluster."""
    labels = pd.factorize(sample.index, use_na_sentinel=False)[0]
    if sample.clusters is None:
        return labels
    size, links = 2 * sample.size, (labels, sample.size + sample.clusters)
    graph = sparse.coo_array((np.ones(sample.size), links), (size, size))
    return pd.factorize(connected_components(graph, directed=False)[1][labels])[0]
