"""A formula's functions that are fitted to the rows, made to honour the base weights.

Each one fills in the state that formulaic's own version would fit to unweighted rows, and then
calls that version. Frequency weights so give what repeated rows would.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import TreatmentContrasts
from formulaic.utils.stateful_transforms import stateful_transform

from svengine.arrays import Floats
from svengine.data.arms import level_label
from svengine.data.formulas.expressions import BARE_NUMPY
from svengine.errors import DataError, NamedLevelError, did_you_mean

_WEIGHTS_KEY = "_weights"  # in the context; they sum to the number of observations
FITTED_KEY = "fitted"  # in a transform's state, if the weights have a say in it


class Standardised(NamedTuple):
    """A column less its mean, or over its standard deviation, or both."""

    values: Floats
    centred: bool
    scaled: bool


class FittedBasis(NamedTuple):
    """A polynomial or spline whose columns depend on the distribution of its variable."""

    centred: bool
    remedy: str


def context(weights: Floats | None) -> dict[str, Any]:
    """The functions that replace formulaic's. Applying a fitted state needs no weights."""
    own = {"C": _categories, "center": _center, "scale": _scale, "standardize": _standardize}
    bases = {"poly": _poly, "bs": _b_spline, "cr": _natural_spline}
    return {name: getattr(np, name) for name in BARE_NUMPY} | own | bases | {_WEIGHTS_KEY: weights}


def _categories(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    coding = contrasts() if callable(contrasts) else contrasts  # C(g, Treatment), as in patsy
    if levels is not None:
        values = pd.Series(data)
        unlisted = values[~values.isin(levels)]
        if len(unlisted):  # formulaic would code these rows as the baseline
            raise DataError(
                f"levels={levels} leaves out {len(unlisted)} rows, such as those with "
                f"{str(unlisted.iloc[0])!r}. List every level, or drop those rows."
            )
    elif isinstance(coding, TreatmentContrasts) and coding != TreatmentContrasts():
        labels = pd.Categorical(data).categories.tolist()
        if coding.base not in labels:
            hint = did_you_mean(coding.base, map(level_label, labels))
            raise NamedLevelError(f"No row has the baseline {coding.base!r}. {hint}")
    return TRANSFORMS["C"](data, coding, levels=levels, **options)


@stateful_transform
def _scale(
    data: Any,
    center: Any = True,
    scale: Any = True,
    ddof: float = 1,
    _state: Any = None,
    _context: Any = None,
) -> Floats:
    values = np.asarray(data, dtype=float)
    if not _state:
        if values.ndim != 1:
            raise ValueError("center and scale take one column")
        weights = _context[_WEIGHTS_KEY]
        mean = np.average(values, weights=weights) if center is True else float(center)
        spread = np.sqrt(weights @ (values - mean) ** 2 / (weights.sum() - ddof))
        _state.update(center=mean, scale=spread if scale is True else float(scale or 1))
        if center is True or scale is True:
            standard = (values - mean) / _state["scale"]
            _state[FITTED_KEY] = Standardised(standard, center is True, scale is True)
    return (values - _state["center"]) / _state["scale"]


@stateful_transform
def _center(data: Any, _state: Any = None, _context: Any = None) -> Floats:
    return _scale(data, scale=False, _state=_state, _context=_context)


@stateful_transform
def _standardize(
    data: Any,
    center: Any = True,
    rescale: Any = True,
    ddof: float = 0,
    _state: Any = None,
    _context: Any = None,
) -> Floats:
    return _scale(data, center, rescale, ddof, _state=_state, _context=_context)


@stateful_transform
def _poly(
    data: Any, degree: int = 1, raw: bool = False, _state: Any = None, _context: Any = None
) -> Any:
    """Orthogonal polynomials, by their three-term recurrence."""
    if not raw and not _state:
        x, weights = np.asarray(data, dtype=float), _context[_WEIGHTS_KEY]
        alpha, norms = {}, {}
        earlier, last = np.zeros_like(x), np.ones_like(x)
        for k in range(degree + 1):
            norms[k] = weights @ last**2
            alpha[k] = weights @ (x * last**2) / norms[k]
            earlier, last = last, (x - alpha[k]) * last - norms[k] / norms.get(k - 1, 1) * earlier
        _state.update(alpha=alpha, norms2=norms)
        _state[FITTED_KEY] = FittedBasis(True, "Give raw=True, or write the powers as I(x ** 2).")
    return TRANSFORMS["poly"](data, degree, raw, _state=_state)


@stateful_transform
def _b_spline(
    data: Any, df: Any = None, *args: Any, _state: Any = None, _context: Any = None, **options: Any
) -> Any:
    if df and not _state:
        TRANSFORMS["bs"](data, df, *args, _state=_state, **options)
        x, knots = np.asarray(data, dtype=float), _state["knots"]
        ends = (args[1] if len(args) > 1 else options.get("degree", 3)) + 1
        if inner := len(knots) - 2 * ends:
            weights = _context[_WEIGHTS_KEY] * ((knots[0] <= x) & (x <= knots[-1]))
            knots[ends:-ends] = _quantiles(x, weights, np.arange(1, inner + 1) / (inner + 1))
            _state[FITTED_KEY] = FittedBasis(False, "Give knots=[...] in place of df.")
    return TRANSFORMS["bs"](data, df, *args, _state=_state, **options)


@stateful_transform
def _natural_spline(
    data: Any, *args: Any, _state: Any = None, _context: Any = None, **options: Any
) -> Any:
    """Its knots depend only on which values occur, so only its centring needs the weights."""
    if not _state:
        TRANSFORMS["cr"](data, *args, _state=_state, **options)
        if "center" in (*args, options.get("constraints")):
            free = TRANSFORMS["cr"](data, *args, _state=_state | {"constraints": None}, **options)
            means = np.average(list(free.values()), axis=1, weights=_context[_WEIGHTS_KEY])
            _state["constraints"] = means[None]
            _state[FITTED_KEY] = FittedBasis(True, "Use bs() with knots=[...] in its place.")
    return TRANSFORMS["cr"](data, *args, _state=_state, **options)


def _quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    """As NumPy interpolates them, were each value repeated as often as its weight says."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order]).round(6)
    ranks = shares * (reached[-1] - 1)
    positions = np.searchsorted(reached, np.floor(ranks) + np.array([[0], [1]]), side="right")
    below, above = values[order[np.minimum(positions, len(values) - 1)]]
    return below + ranks % 1 * (above - below)
