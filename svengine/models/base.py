"""What the solvers need from an estimand: its value and its gradient under any weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import cached_property

import numpy as np

from svengine.arrays import Floats, Ints, members_of, padded, sums_by
from svengine.errors import NotEstimableError
from svengine.models.parts import (
    CellModel,
    Evaluation,
    Fit,
    Grouping,
    OrderStatistic,
    OwnFits,
)

# Weights that leave under a millionth of the information about a term have collapsed: they
# satisfy its equations only because the term is no longer identified.
MAX_INFLATION = 1e6
_REMOTE_LEVERAGE = 0.01  # with as much, and five times the mean, one row can carry an optimum
_ROUGHEST = 1e-4  # a Newton decrement after which the Hessian is right to about 1%
_ROUGH_ERRORS = 0.03  # the same in standard errors, which binds above 100,000 rows
_ROUNDING = 1e-12
_BASE_TRACE = 1e-3  # of the weight, left on all rows so that every coefficient stays identified


class Equations(ABC):
    """A regression as the equations Σ w·x·score(x·β) = 0, which hold under the weights that fit β.

    β is measured from the base fit, in units that leave scores and curvatures of order 1.
    """

    design: Floats  # (p, n), whitened
    contrast: Floats  # of length 1
    unit: float  # the estimate is the base one plus unit × contrast·β
    variance: float  # cᵀH⁻¹c at base, for the contrast c and H = Σ w·curvature·x·xᵀ

    @abstractmethod
    def derivatives(self, rows: slice, predictor: Floats) -> tuple[Floats, Floats | float]:
        """These rows' scores where x·β is `predictor`, and their curvatures, which are −score′."""

    @abstractmethod
    def third_derivative(self, rows: slice, predictor: Floats) -> Floats | float:
        """Of the loss: the slope of the curvature."""

    @abstractmethod
    def refit(self, part: "Model", weights: Floats) -> tuple[Floats, Floats]:
        """β and H⁻¹c under `weights`, on the model itself or on a part of it from `on_rows`."""


class Model(ABC):
    """An estimate as a function of the rows' weights, with its gradient.

    A model needs only `base` and `evaluate`. With those it gets s-values, curves, bands, cell fits
    and transfers. Every other member has a correct default, and is there to be made faster.

    The influence of row i is the derivative of the estimate towards that row,
    φᵢ(w) = d/dε θ((1 − ε)·w + ε·δᵢ), so that Σ wᵢ φᵢ = 0 (Hampel 1974).

    Examples
    --------
    A geometric mean:

    >>> class GeometricMean(Model):
    ...     def __init__(self, values, base):
    ...         self.logs, self.base = np.log(values), base
    ...
    ...     def evaluate(self, weights, state=None):
    ...         mean = (weights @ self.logs)[:, None]
    ...         return Evaluation(np.exp(mean[:, 0]), np.exp(mean) * (self.logs - mean))
    >>> round(GeometricMean([1.0, 4.0], np.full(2, 0.5)).at_base.estimate, 6)
    2.0
    """

    base: Floats  # (n,) base weights, summing to 1
    parameters: int = 1  # degrees of freedom that the standard error allows for
    large_sample: bool = False  # whether it allows for them only with clusters, as a GLM's does
    small_sample_factor: bool = True  # whether the error has such a factor at all
    absorbed: tuple[Ints, ...] = ()  # each row's level of each absorbed effect
    note: str = ""  # what a reader of the estimate should know
    passes: int = 1  # over the rows, in a typical evaluation
    tolerance: float | None = None  # the Newton decrement at which a refit stops, if it iterates
    is_linear: bool = False  # in the weights, so that first-order results are exact
    order_statistic: OrderStatistic | None = None  # if that is what the estimate is
    values: Floats | None = None  # if the estimate is their mean or one of their quantiles
    slow: bool = False  # each evaluation calls the user's code, so searches try fewer starts
    propensity: Floats | None = None  # each row's chance of treatment, if it is held fixed
    # The estimate's slope in each row's outcome, over the row's base weight, if it is known.
    outcome_weights: Floats | None = None
    by_hand: "Callable[[], Model] | None" = None  # a reader's way to refit it, if that differs

    @abstractmethod
    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        """Refit under each row of `weights` (B, n). Each sums to 1, and may hold zeros.

        `state` is that of an earlier evaluation at nearby weights, if the model returned one.
        """

    def evaluate_along(
        self, codes: Ints, ratios: Floats, state: Floats | None = None
    ) -> Evaluation:
        """Refit with each cell's base weights multiplied by its ratio: (cells,) or (B, cells)."""
        return self.evaluate(self.base * np.atleast_2d(ratios).take(codes, axis=1), state)

    def kind_of(self, cells: Grouping) -> Hashable:
        """Directions of one kind are solved together, so none loses its quick form to another."""
        return None

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        """An exact form whose cost does not grow with the rows, if there is one."""
        return None

    def approximate_cells(self, directions: Sequence[Grouping]) -> CellModel | None:
        """A quick form that is close to the model. It proposes shares, and decides nothing."""
        return _LinearCells(self, directions)

    def fit_each(self, cells: Grouping) -> OwnFits:
        """Fit each cell's rows alone. Override this to go through the rows only once."""
        estimate, influence = np.empty(len(cells.shares)), np.empty(len(self.base))
        for cell, rows in enumerate(members_of(cells.codes, len(estimate))):
            weights = np.zeros((1, len(self.base)))
            weights[0, rows] = self.base[rows] / cells.shares[cell]
            fitted = self.evaluate(weights)
            estimate[cell], influence[rows] = fitted.estimate[0], fitted.influence[0, rows]
        return OwnFits(estimate, influence)

    def fit(self, weights: Floats) -> Fit:
        """Refit under one vector of weights, which has to identify the estimate."""
        result = self.evaluate(weights[None])
        if not np.isfinite(result.estimate[0]):
            raise NotEstimableError("The estimate is not identified under these weights.")
        return Fit(float(result.estimate[0]), result.influence[0])

    @cached_property
    def at_base(self) -> Fit:
        return self.fit(self.base)

    @cached_property
    def scale(self) -> float:
        """The mean size of the influence, against which changes in the estimate are judged."""
        return self.even_scale if self.has_no_influence else self._mean_influence

    @property
    def even_scale(self) -> float:
        """The influence's size if every row had the average residual; 0 if that is unknown."""
        return 0.0

    @property
    def has_no_influence(self) -> bool:
        """Whether it is only rounding, as for the effect in a subgroup whose rows all agree."""
        return self._mean_influence <= _ROUNDING * self.even_scale

    @cached_property
    def _mean_influence(self) -> float:
        return float(self.base @ np.abs(self.at_base.influence))

    @property
    def customary_influence(self) -> Floats:
        """That behind the error which is usually reported, where it leaves something out."""
        return self.at_base.influence

    @property
    def information(self) -> Floats | None:
        """How much each row tells about the estimate, with a base mean of 1. None if all alike."""
        return None

    @property
    def residuals(self) -> Floats | None:
        """A regression's, in the units of its linear predictor; a GLM's are Pearson's."""
        return None

    @property
    def is_share(self) -> bool:
        """Whether the estimate is the mean of zeros and ones."""
        return False

    @property
    def features(self) -> Floats:
        """(k, n) coordinates of the rows, each of mean square 1, that show which stand out."""
        influence = self.at_base.influence
        return influence[None] / (np.sqrt(self.base @ influence**2) or 1.0)

    @cached_property
    def remoteness(self) -> Floats:
        """Each row's squared length in those coordinates; times its weight, its leverage."""
        return np.einsum("kn,kn->n", self.features, self.features)

    @cached_property
    def has_remote_rows(self) -> bool:
        """Whether some row is so remote that an optimum may pin the fit to it, or let it go."""
        leverage = self.base * self.remoteness
        return bool(leverage.max() > max(_REMOTE_LEVERAGE, 5 * leverage.mean()))

    @property
    def score_equations(self) -> Equations | None:
        """The estimating equations, if the model is a regression on one linear predictor."""
        return None

    def on_rows(self, rows: Ints, base: Floats) -> "Model | None":
        """The same model on a few rows, for cheap screening; None if it has no such form."""
        return None

    def extend(self, part: "Model", rows: Ints, weights: Floats) -> Floats:
        """Every row's influence under the fit that `part`, from `on_rows`, has with `weights`."""
        spread = _BASE_TRACE * self.base
        spread[rows] += weights
        return self.evaluate(spread[None] / spread.sum()).influence[0]

    def at_threshold(self, threshold: float) -> "tuple[Model, float]":
        """A smooth model and a value that it takes just when this one reaches `threshold`."""
        return self, threshold

    @cached_property
    def rough(self) -> "Model":
        """The same model, whose refits may stop within about a hundredth of a standard error."""
        if self.tolerance is None:
            return self
        # The last Newton step leaves an error of a third of the decrement, in standard deviations.
        model = copy(self)
        model.tolerance = float(min(_ROUGHEST, _ROUGH_ERRORS * np.linalg.norm(self.base)))
        return model

    def denominator(self) -> "Model | None":
        """A positive model that vanishes where this one has a pole, if it can have one."""
        return None

    def interval(self, half_width: float) -> tuple[float, float]:
        """The confidence interval that has this half-width to first order."""
        return self.interval_around(self.at_base.estimate, self.base, half_width)

    def interval_around(
        self, estimate: float, weights: Floats, half_width: float
    ) -> tuple[float, float]:
        """The same for the estimate under other weights."""
        return estimate - half_width, estimate + half_width


class LinearModel(Model):
    """A weighted mean of fixed values, θ(w) = Σ wᵢ zᵢ. Its s-values are convex problems.

    Parameters
    ----------
    values : the z, one for each row.
    base : the base weights, which sum to 1; an estimand passes `sample.base`.
    note : what a reader of the estimate should know.

    >>> LinearModel(np.array([1.0, 3.0]), np.array([0.25, 0.75])).at_base.estimate
    2.5
    """

    is_linear = True
    values: Floats

    def __init__(self, values: Floats, base: Floats, note: str = "") -> None:
        self.values, self.base, self.note = values, base, note

    def evaluate(self, weights: Floats, state: Floats | None = None) -> Evaluation:
        estimate = weights @ self.values
        return Evaluation(estimate, self.values - estimate[:, None])

    def over_cells(self, directions: Sequence[Grouping]) -> CellModel:
        return _LinearCells(self, directions)

    def fit_each(self, cells: Grouping) -> OwnFits:
        means = sums_by(cells.codes, self.base * self.values, len(cells.shares)) / cells.shares
        return OwnFits(means, self.values - means.take(cells.codes))

    @cached_property
    def is_share(self) -> bool:
        return bool(((self.values == 0) | (self.values == 1)).all())


class _LinearCells(CellModel):
    def __init__(self, model: Model, directions: Sequence[Grouping]) -> None:
        self.origin, scores = model.at_base.estimate, model.base * model.at_base.influence
        self.sums = padded([sums_by(each.codes, scores, len(each.shares)) for each in directions])
        self.shares = padded([each.shares for each in directions])
        self.width = self.sums.shape[1]

    def evaluate(self, ratios: Floats, group: Ints, state: Floats | None) -> Evaluation:
        sums = self.sums[group]
        moved = np.vecdot(ratios, sums)
        return Evaluation(self.origin + moved, sums - moved[:, None] * self.shares[group])
