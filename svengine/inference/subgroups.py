"""Subgroup analysis: the estimand fitted to each cell of a direction alone.

A cell's effect and robust error are those that the estimand would have on a table of that cell's
rows. The test of interaction asks whether these effects differ by more than their errors allow.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtri, stdtr

from svengine.arrays import TINY, Bools, Floats, Ints, by_group, crossed, sums_by, sums_by_pair
from svengine.data.directions import Cells
from svengine.models.base import Model
from svengine.models.parts import OwnFits, Split
from svengine.problem import Problem

UNIDENTIFIED = "Not identified in this cell: the term does not vary, or its baseline is absent."
SEPARATION = "No finite estimate in this cell: the outcome is predicted perfectly (separation)."
TOO_FEW = "No error: the cell has too few {unit}s."
ONE_UNIT = "No error: the effect rests on a single {unit} in this cell."
NO_SPREAD = "No error: the outcome does not vary enough in this cell."

_FITTED_EXACTLY = 1e-7  # a residual this small beside its cell's typical one is rounding error
_SLIGHT = 1e-4  # a unit with this share of the weight in a coefficient adds no noise to speak of
_NO_ERROR = 1e-9  # and so is an error this small beside the whole's typical influence
_CENTRING_STEPS = 5  # of the search for the common effect; the statistic is flat around it


class CellFits(NamedTuple):
    """One entry for each cell. Where an effect or an error is NaN, `note` says why."""

    effect: Floats
    effect_se: Floats
    note: list[str]
    p_interaction: float  # NaN if fewer than two cells have an error


class _Units(NamedTuple):
    """The independent units within the cells: rows, or the parts of clusters in one cell."""

    of_row: Ints | None  # None when they are the rows
    cell: Ints
    copies: Floats | None  # how many observations each stands for, under frequency weights
    cluster: Ints | None

    def total(self, values: Floats) -> Floats:
        return values if self.of_row is None else sums_by(self.of_row, values)

    def per_copy(self, values: Floats) -> Floats:
        return values if self.copies is None else values / self.copies


def fit_cells(problem: Problem, cells: Cells) -> CellFits:
    """Fit each cell alone, and test whether the effects differ.

    Parameters
    ----------
    problem : the estimand, bound to its rows.
    cells : the direction. Errors honour clusters, unless the direction is the cluster variable.

    With G independent units, n observations and k parameters in a cell, and a unit's summed
    weighted influence s, the variance is G/(G − 1) × (n − 1)/(n − k) × Σ s² (MacKinnon and White
    1985; Cameron and Miller 2015).
    """
    model, count = problem.model, len(cells.shares)
    units = _units(problem, cells)
    with np.errstate(all="ignore"):  # a cell that is not identified ends as NaN
        fits = model.fit_each(cells)
        scores = units.total(model.base * fits.influence)
        squares = units.per_copy(scores**2)
        spread = sums_by(units.cell, squares, count)
        n, (k, nested) = cells.counts, _parameters(problem, cells, fits, units)
        size = n if units.of_row is None else np.bincount(units.cell, minlength=count)
        factor = size / (size - 1) * (n - 1) / (n - k) if model.small_sample_factor else 1.0
        error = np.sqrt(factor * spread) / cells.shares
        spare = n - k - nested
        cautious, freedom = _cautious(model, cells, fits, units, squares)
        cautious *= np.maximum(factor, (spare + k) / np.maximum(spare, 1))
        cautious, freedom = np.sqrt(cautious) / cells.shares, np.minimum(freedom, spare)

    unit, missing = "row" if units.of_row is None else "cluster", np.isnan(fits.estimate)
    reasons = {
        SEPARATION: missing & fits.separated,
        UNIDENTIFIED: missing,
        TOO_FEW.format(unit=unit): (size < 2) | (spare <= 0),
        NO_SPREAD: ~(error > _NO_ERROR * (model.scale + np.ptp(model.at_base.influence))),
    }
    usable = ~np.any(list(reasons.values()), axis=0)
    idle = _idle(model, cells, fits, units, np.abs(scores), usable)
    lone = _rest_on_one_unit(model, cells, units, idle)
    reasons[ONE_UNIT.format(unit=unit)], usable = lone, usable & ~lone

    correlation = _correlation(units, scores, usable)
    return CellFits(
        fits.estimate,
        np.where(usable, error, np.nan),
        np.select(list(reasons.values()), list(reasons), "").tolist(),
        _p_interaction(fits.estimate[usable], cautious[usable], freedom[usable], correlation),
    )


def _units(problem: Problem, cells: Cells) -> _Units:
    sample = problem.sample
    if sample.clusters is None or cells.are_clusters:
        return _Units(None, cells.codes.astype(np.intp), sample.counts, None)
    of_row = crossed(sample.clusters, cells.codes)
    return _Units(of_row, by_group(of_row, cells.codes), None, by_group(of_row, sample.clusters))


def _cautious(
    model: Model, cells: Cells, fits: OwnFits, units: _Units, squares: Floats
) -> tuple[Floats, Floats]:
    """The sum of squared scores that the test uses, and its degrees of freedom.

    A unit with much of the leverage pulls the fit towards itself, so its score is scaled up, as in
    HC3. A variance that rests on a few large scores or leverages has few degrees (Satterthwaite).
    """
    count = len(cells.shares)
    unevenness = np.zeros(count)
    if fits.exposure is not None:
        leverage = units.total(model.base * fits.exposure**2)
        leverage *= (1 / sums_by(units.cell, leverage, count)).take(units.cell)
        one = units.per_copy(leverage)
        unevenness = sums_by(units.cell, leverage * one, count)
        squares = squares / np.maximum(1 - one, _FITTED_EXACTLY) ** 2
    spread = sums_by(units.cell, squares, count)
    fourth = sums_by(units.cell, units.per_copy(squares**2), count)
    return spread, 1 / np.fmax(unevenness, fourth / spread**2) - 1


def _parameters(
    problem: Problem, cells: Cells, fits: OwnFits, units: _Units
) -> tuple[Floats, Floats]:
    """How many each cell's error allows for, and how many more are nested in the clusters."""
    model, count = problem.model, len(cells.shares)
    nested = np.zeros(count)
    if model.large_sample and units.of_row is None:
        return nested, nested
    coefficients = len(model.features) - 1 if model.absorbed else model.parameters
    parameters = np.zeros(count) + np.maximum(coefficients - fits.aliased, 0)
    parameters += len(model.absorbed) > 0  # the constant
    for levels in model.absorbed:
        within = crossed(levels, cells.codes)
        used = np.bincount(by_group(within, cells.codes), minlength=count) - 1
        if units.of_row is not None:
            straddling = by_group(within, units.of_row)[within] != units.of_row
            within_clusters = used * (sums_by(cells.codes, straddling * 1.0, count) == 0)
            used, nested = used - within_clusters, nested + within_clusters
        parameters += used
    return parameters, nested


def _idle(
    model: Model, cells: Cells, fits: OwnFits, units: _Units, scores: Floats, usable: Bools
) -> Ints:
    """The units that are fitted exactly, although they bear on the effect."""
    count = len(cells.shares)
    exposure = units.total(
        model.base if fits.exposure is None else model.base * np.abs(fits.exposure)
    )
    with np.errstate(all="ignore"):
        residuals = scores / exposure
    if np.fmin.reduce(residuals) > _FITTED_EXACTLY * np.fmax.reduce(residuals):
        return np.empty(0, dtype=np.intp)
    total = sums_by(units.cell, exposure, count)
    residual = np.divide(
        sums_by(units.cell, scores, count), total + TINY, -np.ones(count), where=usable
    )
    idle = np.flatnonzero(scores <= (_FITTED_EXACTLY * residual).take(units.cell) * exposure)
    least = _FITTED_EXACTLY / cells.counts
    if idle.size and model.residuals is not None:  # among millions, some residual is 0 by chance
        least = np.maximum(least, _SLIGHT)
    idle = idle[exposure[idle] > (least * total)[units.cell[idle]]]
    return idle if units.copies is None else idle[units.copies[idle] == 1]


def _rest_on_one_unit(model: Model, cells: Cells, units: _Units, idle: Ints) -> Bools:
    """The cells that have a unit without which the effect is not identified.

    Such a unit is fitted exactly, so its noise is missing from the error and it is among the
    `idle` ones, whose score is 0. Those are bisected, in all the cells at once.
    """
    count = len(cells.shares)

    def needed(dropped: Ints) -> Bools:
        """The cells whose effect is lost with these units."""
        affected = np.bincount(units.cell[dropped], minlength=count) > 0
        if not dropped.size:
            return affected
        is_dropped = np.zeros(len(units.cell), dtype=bool)
        is_dropped[dropped] = True
        rows = is_dropped if units.of_row is None else is_dropped[units.of_row]
        codes = cells.codes.astype(np.min_scalar_type(count))  # short codes sort quickly
        codes[rows] = count
        present = np.bincount(codes) > 0
        parts, codes = np.flatnonzero(present), (present.cumsum() - 1).astype(codes.dtype)[codes]
        counts = np.append(cells.counts, cells.counts.sum())[parts]
        with np.errstate(all="ignore"):
            refitted = model.fit_each(Split(codes, sums_by(codes, model.base), counts))
        return affected & ~np.isin(np.arange(count), parts[np.isfinite(refitted.estimate)])

    lone, pending = np.zeros(count, dtype=bool), [idle]
    while pending:
        suspects = pending.pop()
        suspects = suspects[~lone[units.cell[suspects]]]
        suspects = suspects[needed(suspects)[units.cell[suspects]]]
        single = np.bincount(units.cell[suspects], minlength=count) == 1
        lone |= single
        suspects = suspects[~single[units.cell[suspects]]]
        if suspects.size:
            suspects = suspects[np.argsort(units.cell[suspects], kind="stable")]
            pending += [suspects[::2], suspects[1::2]]
    return lone


def _correlation(units: _Units, scores: Floats, usable: Bools) -> Floats | None:
    """Between the usable cells' effects, if they share clusters."""
    if units.cluster is None or units.cluster.max() + 1 == len(units.cluster):
        return None
    shape = (int(units.cluster.max()) + 1, len(usable))
    table = sums_by_pair(units.cluster, units.cell, scores, shape)[:, np.flatnonzero(usable)]
    products = table.T @ table
    products = products.toarray() if sparse.issparse(products) else products
    return np.asarray(products / np.sqrt(np.outer(products.diagonal(), products.diagonal())))


def _p_interaction(
    effects: Floats, errors: Floats, freedom: Floats, correlation: Floats | None
) -> float:
    """Cochran's Q, with each cell's t statistic first turned into a normal score.

    As in Welch's (1951) test, an error with few degrees of freedom counts for less. With shared
    clusters, Q's mean and variance are matched to those of a chi-squared (Box 1954).
    """
    if len(effects) < 2:
        return np.nan
    freedom, precision = np.maximum(freedom, 1.0), errors**-2.0
    centre, least = float(np.median(effects)), np.inf
    for _ in range(_CENTRING_STEPS):
        t = np.abs(effects - centre) / errors + 1e-6
        z = ndtri(np.maximum(stdtr(freedom, -t), 1e-300))
        least, weights = min(least, float(z @ z)), precision * (z / t) ** 2
        centre = weights @ effects / weights.sum()
    if correlation is None:
        return float(chdtrc(len(effects) - 1, least))
    root = np.sqrt(precision / precision.sum())
    spread = correlation - np.outer(root, root @ correlation)
    spread -= np.outer(spread @ root, root)
    mean, square = spread.trace(), np.sum(spread**2)
    return float(chdtrc(mean**2 / square, least * mean / square)) if mean > 1e-9 else np.nan
