"""What a model takes and returns, and its form over cells."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

from svengine.arrays import Bools, Floats, Ints


class Evaluation(NamedTuple):
    """A model under each of B weight vectors, as `Model.evaluate` returns it.

    >>> import numpy as np
    >>> from svengine import LinearModel
    >>> LinearModel(np.array([1.0, 3.0]), np.full(2, 0.5)).evaluate(np.array([[0.75, 0.25]]))
    Evaluation(estimate=array([1.5]), influence=array([[-0.5,  1.5]]), state=None)
    """

    estimate: Floats  # (B,), NaN where the weights leave it unidentified
    influence: Floats  # (B, n): derivative in each weight, centred under those weights
    state: Floats | None = None  # (B, k): a warm start for nearby weights


class Fit(NamedTuple):
    """A model under one vector of weights."""

    estimate: float
    influence: Floats  # (n,)


class Grouping(Protocol):
    """A direction: each row's cell, and each cell's share of the base weights and observations."""

    @property
    def codes(self) -> Ints: ...
    @property
    def shares(self) -> Floats: ...
    @property
    def counts(self) -> Floats: ...


class Split(NamedTuple):
    """A plain `Grouping`."""

    codes: Ints
    shares: Floats
    counts: Floats


class OwnFits(NamedTuple):
    """A model fitted to each of K cells alone."""

    estimate: Floats  # (K,), NaN where the cell does not identify it
    influence: Floats  # (n,): of each row on its own cell's estimate
    aliased: Ints | int = 0  # (K,): how many of the model's parameters drop out in the cell
    exposure: Floats | None = None  # (n,): the influence per unit of residual, in a regression
    separated: Bools | bool = False  # (K,): whether the estimate is missing for being infinite


class CellModel(ABC):
    """A model as a function of the cells' weights along several directions, without the rows."""

    width: int  # values that one evaluation holds per array

    @abstractmethod
    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        """Refit with the cells of direction `group[b]` multiplied by `ratios[b]`.

        The influence, (B, cells), is the derivative in those ratios.
        """

    def excludes(self, group: int, target: float) -> bool:
        """Whether it is proved that no ratios along this direction give `target`."""
        return False


class OrderStatistic(NamedTuple):
    """The least value with a share `q` of the weight at or below it."""

    values: Floats
    base: Floats
    order: Ints  # of the values
    q: Floats | float  # may be one for each side and budget of a curve
