"""Maximum likelihood by Newton's method with step halving, under many weight vectors at once."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from svengine.arrays import Bools, Floats, Ints, blocks
from svengine.models.glm.families import Family
from svengine.models.gram import solve_each
from svengine.models.table import Table, gram_of

_NEWTON_STEPS = 100  # separation takes about 40 to show
_MAX_HALVINGS = 40  # after which a step is lost in rounding
# On the Newton decrement, twice the loss still to gain (Boyd and Vandenberghe 2004, §9.5). The last
# step is taken, and squares it.
_EXHAUSTED = 1e-15  # low enough to expose separation
REFITTED = 1e-10  # leaves the coefficients right to about as many digits
_OWN_FIT = 1e-13  # after which the Hessian is right to six digits
_STEADY = 0.05  # the most by which such a fall may differ from 1/e
_MOST_AT_ONCE = 12  # steps, which leave the other coefficients near enough to recover in two
_SAFE_STEP = 0.5  # below this change in any linear predictor, a Newton step cannot overshoot


class LikelihoodFit(NamedTuple):
    """The maximum of the likelihood under each of B weight vectors."""

    coefficients: Floats  # (B, r)
    hessians: Floats  # (B, r, r), divided by the likelihood's `curvature`
    converged: Bools


class Objective(ABC):
    """A batch of convex losses. Each method takes some members, and one row of values for each."""

    @abstractmethod
    def slopes(self, members: Ints, at: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood's gradient and negated Hessian, scaled to be of order 1."""

    @abstractmethod
    def loss(self, members: Ints, at: Floats) -> Floats: ...

    @abstractmethod
    def longest(self, members: Ints, step: Floats) -> Floats:
        """The greatest change that the step makes to a linear predictor, or a safe bound."""


@np.errstate(over="ignore", invalid="ignore")
def maximise(objective: Objective, start: Floats, tolerance: float) -> LikelihoodFit:
    """From each row of `start`."""
    members, rank = start.shape
    identities = np.tile(np.eye(rank), (members, 1, 1))
    result = LikelihoodFit(start.copy(), identities, np.zeros(members, dtype=bool))
    active, last = np.arange(members), np.full(members, np.inf)
    for _ in range(_NEWTON_STEPS):
        coefficients = result.coefficients[active]
        gradient, hessians = objective.slopes(active, coefficients)
        step = solve_each(hessians, gradient[..., None])[..., 0]
        decrement = np.vecdot(step, gradient)
        done = np.abs(decrement) < tolerance
        going = ~done & np.isfinite(decrement)
        # Towards a separated level, each step leaves 1/e of the decrement. Take several at once.
        running = going & (np.abs(decrement / last[active] * np.e - 1) < _STEADY)
        step[running] *= np.fmin(1 + np.log(decrement[running, None] / tolerance), _MOST_AT_ONCE)
        last[active] = np.where(running, np.inf, decrement)
        if going.any():
            step[going] = _shortened(objective, active[going], coefficients[going], step[going])
        result.coefficients[active] += step
        result.hessians[active[done]], result.converged[active[done]] = hessians[done], True
        if not (active := active[going]).size:
            break
    return result


def _shortened(objective: Objective, members: Ints, at: Floats, step: Floats) -> Floats:
    """Halve each long step until it lowers the loss."""
    risky = np.flatnonzero(objective.longest(members, step) > _SAFE_STEP)
    if not risky.size:
        return step
    before = objective.loss(members[risky], at[risky])
    for _ in range(_MAX_HALVINGS):
        after = objective.loss(members[risky], at[risky] + step[risky])
        worse = ~(after <= before + 1e-14 * np.abs(before))
        if not worse.any():
            break
        risky, before = risky[worse], before[worse]
        step[risky] /= 2
    return step


class Likelihood:
    """A family on a whitened design."""

    def __init__(
        self, table: Table, outcome: Floats, family: Family, offset: Floats | None = None
    ) -> None:
        self.table, self.outcome, self.family, self.offset = table, outcome, family, offset
        base = table.base
        mean = float(base @ outcome)
        level = np.full(1, family.link(mean))
        # Hessians are measured against that of a constant fit, so that they are of order 1.
        self.curvature = float(family.derivatives(np.full(1, mean), level)[1][0])
        shift = 0.0 if offset is None else base @ offset
        self.constant_fit = table.values @ base * (level - shift)
        self.radius = float(np.sqrt(table.remoteness.max()))  # the length of the longest row

    def on_rows(self, rows: Ints, base: Floats) -> "Likelihood":
        """The likelihood of some of the rows, in the same units."""
        part = copy(self)
        part.table = self.table.on_rows(rows, base)
        part.outcome = self.outcome[rows]
        part.offset = None if self.offset is None else self.offset[rows]
        return part

    def in_single_precision(self) -> "Likelihood":
        """The same likelihood, over which a pass takes two thirds of the time."""
        part = copy(self)
        part.table = Table(self.table.values.astype(np.float32), self.table.base)
        part.outcome = self.outcome.astype(np.float32)
        part.offset = None if self.offset is None else self.offset.astype(np.float32)
        return part

    def predictor(self, coefficients: Floats, rows: slice | Ints = slice(None)) -> Floats:
        values = self.table.values[:, rows]
        predictor = coefficients.astype(values.dtype, copy=False) @ values
        return predictor if self.offset is None else predictor + self.offset[rows]

    @np.errstate(over="ignore", invalid="ignore")
    def derivatives(self, coefficients: Floats, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """These rows' scores and curvatures."""
        return self.family.derivatives(self.outcome[rows], self.predictor(coefficients, rows))

    def influence(self, fitted: LikelihoodFit, against: Floats) -> Floats:
        """Each row's score times its product with `against` (B, r)."""
        influence = np.empty((len(against), len(self.outcome)))
        against = against.astype(self.outcome.dtype)
        for rows in self.blocks(len(against)):
            scores = self.derivatives(fitted.coefficients, rows)[0]
            np.multiply(scores, against @ self.table.values[:, rows], out=influence[:, rows])
        return influence

    def fit(self, weights: Floats, start: Floats, tolerance: float = _EXHAUSTED) -> LikelihoodFit:
        """Maximise the likelihood under each row of `weights`, from each row of `start`."""
        return maximise(_OnRows(self, weights), start, tolerance)

    def fit_each(self, spans: list[slice], weights: Floats, start: Floats) -> LikelihoodFit:
        """Maximise the likelihood of each run of rows alone."""
        return maximise(_OnRuns(self, weights, spans), start, _OWN_FIT)

    def blocks(self, members: int) -> Iterator[slice]:
        return blocks(
            len(self.outcome), max(len(self.table.values), 2 * members) * self.outcome.itemsize // 8
        )


class _OnRows(Objective):
    def __init__(self, whole: Likelihood, weights: Floats) -> None:
        self.whole, self.weights = whole, weights.astype(whole.outcome.dtype, copy=False)

    def slopes(self, members: Ints, at: Floats) -> tuple[Floats, Floats]:
        whole, table = self.whole, self.whole.table
        gradient, hessians = np.zeros(at.shape), np.zeros((*at.shape, at.shape[1]))
        for rows in whole.blocks(len(members)):
            own, (scores, curvatures) = self.weights[members, rows], whole.derivatives(at, rows)
            gradient += (own * scores) @ table.values[:, rows].T
            hessians += table.gram(own * curvatures, rows)
        return gradient / whole.curvature, hessians / whole.curvature

    def loss(self, members: Ints, at: Floats) -> Floats:
        whole, total = self.whole, np.zeros(len(members))
        for rows in whole.blocks(len(members)):
            losses = whole.family.loss(whole.outcome[rows], whole.predictor(at, rows))
            total += np.vecdot(self.weights[members, rows], losses)
        return total

    def longest(self, members: Ints, step: Floats) -> Floats:
        table, bound = self.whole.table, np.linalg.norm(step, axis=1) * self.whole.radius
        if bound.max() <= _SAFE_STEP:
            return bound
        parts = (np.abs(step @ table.values[:, rows]) for rows in self.whole.blocks(len(step)))
        return np.max([each.max(axis=1) for each in parts], axis=0)


class _OnRuns(Objective):
    """Each member has a run of the rows to itself."""

    def __init__(self, whole: Likelihood, weights: Floats, spans: list[slice]) -> None:
        self.whole, self.weights, self.spans = whole, weights / whole.curvature, spans

    def slopes(self, members: Ints, at: Floats) -> tuple[Floats, Floats]:
        whole = self.whole
        gradient, hessians = np.empty(at.shape), np.empty((*at.shape, at.shape[1]))
        for place, rows in enumerate(self.spans[each] for each in members.tolist()):
            part, weights = whole.table.values[:, rows], self.weights[rows]
            predictor = whole.predictor(at[place], rows)
            scores, curvatures = whole.family.derivatives(whole.outcome[rows], predictor)
            gradient[place] = part @ (weights * scores)
            hessians[place] = gram_of(part, weights * curvatures)
        return gradient, hessians

    def loss(self, members: Ints, at: Floats) -> Floats:
        whole, runs = self.whole, [self.spans[each] for each in members.tolist()]
        return np.array(
            [
                self.weights[rows]
                @ whole.family.loss(whole.outcome[rows], whole.predictor(own, rows))
                for rows, own in zip(runs, at, strict=True)
            ]
        )

    def longest(self, members: Ints, step: Floats) -> Floats:
        bound = np.linalg.norm(step, axis=1) * self.whole.radius
        for place in np.flatnonzero(bound > _SAFE_STEP):
            part = self.whole.table.values[:, self.spans[members[place]]]
            bound[place] = np.abs(step[place] @ part).max(initial=0.0)
        return bound
