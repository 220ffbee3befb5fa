"""What a solver is given: a landscape of weights to move in, and a goal.

The weights are those of a model's rows, or the shares of its cells along several directions.
Solvers move a batch of members at once. Each member belongs to one `group`, a direction, and
members come sorted by group. Directions with fewer cells than the widest are padded with cells of
no weight.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints, padded, room_beside, runs_of, sums_by
from svengine.models.base import Model
from svengine.models.parts import CellModel, Evaluation, Grouping

BATCH_VALUES = 400_000  # per array; larger batches fall out of the cache and gain nothing
QUICK_ROWS = 1_000  # up to these, thousands of refits on the rows take a fraction of a second


class Goal(NamedTuple):
    """Lower the height, side × estimate: to `target` at the least KL, or as far as `budget` allows.

    Each field has one entry for each member.
    """

    side: Floats
    target: Floats | None = None
    budget: Floats | None = None

    def select(self, members: Ints | Bools | slice) -> "Goal":
        return Goal._make(None if each is None else each[members] for each in self)


def same_goal(count: int, side: float, target: float | None, budget: float | None = None) -> Goal:
    """One goal for each of `count` members."""
    wanted = (None if each is None else np.full(count, each) for each in (target, budget))
    return Goal(np.full(count, side), *wanted)


class Landscape(ABC):
    """An estimate and its gradient as functions of m weights."""

    model: Model
    base: Floats  # (groups, m)
    width: int  # values that one member's evaluation holds per array

    @abstractmethod
    def evaluate(self, weights: Floats, group: Ints, state: Floats | None) -> Evaluation: ...

    def estimates(self, weights: Floats, group: Ints) -> Floats:
        """Under any number of weight vectors."""
        parts = (slice(at, at + self.batch_size) for at in range(0, len(group), self.batch_size))
        with np.errstate(all="ignore"):
            return np.concatenate(
                [self.evaluate(weights[p], group[p], None).estimate for p in parts]
            )

    @cached_property
    def refits(self) -> Ints:
        """How many evaluations the solvers have made for each group."""
        return np.zeros(len(self.base), dtype=np.intp)

    def base_of(self, group: Ints) -> Floats:
        return self.base if len(self.base) == 1 else self.base[group]

    def affordable(self, values: int, least: int, most: int) -> int:
        """How many starts to try, given a number of array values to spend on them."""
        return least if self.model.slow else min(max(values // self.width, least), most)

    @property
    def batch_size(self) -> int:
        return max(BATCH_VALUES // self.width, 1)


class Rows(Landscape):
    """Any row may gain or lose weight."""

    def __init__(self, model: Model) -> None:
        self.model, self.base = model, model.base[None]
        self.width = len(model.base) + len(model.features) ** 2

    def evaluate(self, weights: Floats, group: Ints, state: Floats | None) -> Evaluation:
        return self.model.evaluate(weights, state)


class CellShares(Landscape):
    """Only the cells' shares change. It refits on the rows unless the model has a quicker way."""

    def __init__(self, model: Model, directions: Sequence[Grouping]) -> None:
        self.model, self.directions = model, directions
        self.base = padded([each.shares for each in directions])
        self.per_share = np.divide(1, self.base, np.zeros(self.base.shape), where=self.base > 0)
        self.sums = self._cell_model()
        self.width = len(model.base) if self.sums is None else self.sums.width

    def _cell_model(self) -> CellModel | None:
        return self.model.over_cells(self.directions)

    @cached_property
    def screen(self) -> "CellShares":
        """Where to try many starts: here if refits are quick, and else on an approximation."""
        quick = self.sums is not None or len(self.model.base) <= QUICK_ROWS
        return self if quick else _Approximate(self.model, self.directions)

    @cached_property
    def rough(self) -> "CellShares":
        """The same landscape, with the model's `rough` refits."""
        landscape = copy(self)
        landscape.model, landscape.refits = self.model.rough, self.refits
        return landscape

    @cached_property
    def effects(self) -> Floats:
        """(groups, m): the estimate plus each cell's mean influence, under the base weights."""
        estimate, influence, _ = self.screen.evaluate(self.base, np.arange(len(self.base)), None)
        return estimate[:, None] + influence

    def evaluate(self, weights: Floats, group: Ints, state: Floats | None) -> Evaluation:
        per_share = self.per_share[group]
        refit = self._on_rows if self.sums is None else self.sums.evaluate
        estimate, slopes, state = refit(weights * per_share, group, state)
        return Evaluation(estimate, slopes * per_share, state)

    def _on_rows(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        base, codes = self.model.base, [each.codes for each in self.directions]
        if len(base) <= QUICK_ROWS:  # one call for all the directions saves Python's time
            spread = np.vstack([ratios[run].take(codes[at], axis=1) for at, run in runs_of(group)])
            return self._summed(self.model.evaluate(spread * base, state), group)
        parts = []
        for at, run in runs_of(group):
            own = ratios[run, : len(self.directions[at].shares)]
            refit = self.model.evaluate_along(codes[at], own, None if state is None else state[run])
            parts.append(self._summed(refit, group[run]))
        fields = zip(*parts, strict=True)
        return Evaluation(*(None if each[0] is None else np.concatenate(each) for each in fields))  # type: ignore[arg-type]

    def _summed(self, refit: Evaluation, group: Ints) -> Evaluation:
        pairs = zip(group, refit.influence * self.model.base, strict=True)
        cells = self.base.shape[1]
        slopes = [sums_by(self.directions[at].codes, scores, cells) for at, scores in pairs]
        return refit._replace(influence=np.array(slopes))


class _Approximate(CellShares):
    """The model's approximation, plus the linear term that makes it exact to first order."""

    def __init__(self, model: Model, directions: Sequence[Grouping]) -> None:
        super().__init__(model, directions)
        groups, (estimate, influence) = np.arange(len(directions)), model.at_base
        scores = model.base * influence
        sums = [sums_by(each.codes, scores, self.base.shape[1]) for each in directions]
        cheap = super().evaluate(self.base, groups, None)
        exact = estimate + np.array(sums) * self.per_share
        self.correction = np.nan_to_num(exact - cheap.estimate[:, None] - cheap.influence)

    def _cell_model(self) -> CellModel | None:
        return self.model.approximate_cells(self.directions)

    def evaluate(self, weights: Floats, group: Ints, state: Floats | None) -> Evaluation:
        estimate, influence, state = super().evaluate(weights, group, state)
        added = np.vecdot(weights, self.correction[group])
        return Evaluation(
            estimate + added, influence + self.correction[group] - added[:, None], state
        )


def direction_batches(model: Model, directions: Sequence[Grouping]) -> list[list[int]]:
    """The directions' positions, in batches of one kind whose Gram matrices fit in memory."""
    room = room_beside(model.features) / len(model.features) ** 2
    kinds: dict[Hashable, list[list[int]]] = {}
    for position, cells in sorted(enumerate(directions), key=lambda each: len(each[1].shares)):
        kind = model.kind_of(cells) if len(model.base) > QUICK_ROWS else None
        batches = kinds.setdefault(kind, [])
        if not batches or (len(batches[-1]) + 1) * len(cells.shares) > room:
            batches.append([])
        batches[-1].append(position)
    return [batch for batches in kinds.values() for batch in batches]
