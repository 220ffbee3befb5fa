"""Estimates that depend on the weights only through their totals in a list of ordered states."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from svengine.arrays import Floats, Ints, runs_of, sorted_by, sums_by
from svengine.models.base import MAX_INFLATION, Model
from svengine.models.gram import GramModel
from svengine.models.parts import CellModel, Evaluation, Grouping, OwnFits
from svengine.models.regression.least_squares import LeastSquares
from svengine.models.table import Table

_NO_INFLUENCE = 1e-9  # of the typical influence
_FEW_PAIRS = 1_000  # of a cell and a state. Up to these, thousands of exact refits are quick.


class Statistic(Protocol):
    @property
    def is_share(self) -> bool: ...

    def __call__(self, totals: Floats, states: Ints) -> tuple[Floats, Floats]:
        """From the weight (B, m) in m rising states: the estimates, and their slopes in those."""


class TalliedModel(Model):
    """The rows are sorted into states once, so a refit is one tally and a few cumulative sums."""

    parameters = 0
    small_sample_factor = False  # as in Greenwood's variance

    def __init__(self, statistic: Statistic, states: Ints, groups: Ints, base: Floats) -> None:
        """`groups` are the arms or classes, within which alone the weights are compared."""
        self.statistic, self.groups, self.base = statistic, groups, base
        self.states, self.places = np.unique(states, return_inverse=True)

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        totals = [sums_by(self.places, each, len(self.states)) for each in weights]
        estimate, slopes = self.on_states(np.array(totals))
        return Evaluation(estimate, slopes.take(self.places, axis=1))

    def on_states(self, totals: Floats) -> tuple[Floats, Floats]:
        """The estimates under these weights of the states, and their slopes in those."""
        with np.errstate(all="ignore"):
            estimate, slopes = self.statistic(totals, self.states)
            # Where weights collapse, the states that lost theirs gain unbounded influence.
            held = np.abs(slopes) @ self._base_totals <= MAX_INFLATION * self._base_size
        slopes[~held] = 0.0
        return np.where(held, estimate, np.nan), slopes

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        """It does not depend on the rows' number, so repeated rows and their counts go one way."""
        if len(self.states) > _FEW_PAIRS:
            return None
        cells = _TalliedCells(self, directions)
        return cells if max(map(np.count_nonzero, cells.tables)) <= _FEW_PAIRS else None

    def fit_each(self, cells: Grouping) -> OwnFits:
        order, spans = sorted_by(cells.codes.take(self._order), len(cells.shares))
        order = self._order.take(order)
        places, first = self.places.take(order), np.ones(len(order), dtype=bool)
        first[1:] = places[1:] != places[:-1]
        first[[span.start for span in spans]] = True
        starts = np.flatnonzero(first)  # of the runs of rows with one cell and one state
        totals, states = np.add.reduceat(self.base.take(order), starts), self.states[places[starts]]
        estimate, slopes = np.empty(len(spans)), np.empty(len(totals))
        edges = np.searchsorted(starts, [0, *(span.stop for span in spans)]).tolist()
        with np.errstate(all="ignore"):
            for cell, own in enumerate(slice(*ends) for ends in pairwise(edges)):
                shares = totals[None, own] / cells.shares[cell]
                (estimate[cell],), (slopes[own],) = self.statistic(shares, states[own])
        slopes[~np.isfinite(slopes)] = 0.0
        influence = np.empty(len(order))
        influence[order] = slopes.repeat(np.diff(starts, append=len(order)))
        # A row without influence can be needed only if no other row of its group has any.
        parts, exposure = self.groups + 2 * cells.codes.astype(np.intp), np.abs(influence)
        exposure += (sums_by(parts, exposure) <= _NO_INFLUENCE * self._base_size).take(parts)
        return OwnFits(estimate, influence, exposure=exposure)

    def on_rows(self, rows: Ints, base: Floats) -> Model:
        return TalliedModel(self.statistic, self.states[self.places[rows]], self.groups[rows], base)

    @property
    def is_share(self) -> bool:
        return self.statistic.is_share

    @cached_property
    def information(self) -> Floats | None:  # type: ignore[override]
        """Each group counts by its part of the variance, since the noisier gives way first."""
        if len(self._shares) == 1:
            return None
        variances = sums_by(self.groups, self.base * self.at_base.influence**2) + 1e-300
        return (variances / variances.sum() / self._shares)[self.groups]

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        if len(self._shares) == 1:
            return super().approximate_cells(directions)
        return self._within_groups.over_cells(directions)

    @cached_property
    def _within_groups(self) -> GramModel:
        """Linear in the weights within each group."""
        estimate, influence = self.at_base
        roots, unit = np.sqrt(self._shares), self.scale or 1.0
        members = (self.groups == np.arange(len(roots))[:, None]) / roots[:, None]
        values = np.vstack([members, influence * self._shares[self.groups] / unit])
        return GramModel(Table(values, self.base), LeastSquares(1 / roots, estimate, unit))

    @cached_property
    def _shares(self) -> Floats:
        return sums_by(self.groups, self.base)

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.places)

    @cached_property
    def _base_totals(self) -> Floats:
        return sums_by(self.places, self.base)

    @cached_property
    def _base_size(self) -> float:
        _, (slopes,) = self.statistic(self._base_totals[None], self.states)
        return float(np.abs(slopes) @ self._base_totals)


class _TalliedCells(CellModel):
    """From the weight that each cell has in each state."""

    def __init__(self, model: TalliedModel, directions: Sequence[Grouping]) -> None:
        cells, states = max(len(each.shares) for each in directions), len(model.states)
        self.model, self.width = model, cells + states
        self.tables = [
            sums_by(
                each.codes.astype(np.intp) * states + model.places, model.base, cells * states
            ).reshape(cells, states)
            for each in directions
        ]

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        runs = [(self.tables[at], run) for at, run in runs_of(group)]
        totals = np.vstack([ratios[run] @ table for table, run in runs])
        estimate, slopes = self.model.on_states(totals)
        return Evaluation(estimate, np.vstack([slopes[run] @ table.T for table, run in runs]))
