"""What a direction's cells hide from a confidence band, and how the band allows for it.

A shift can also move weight within a bin, or between levels that were pooled, which the cells'
shares cannot express. Ignoring that would make such a direction look more stable than it is. So
the band has a larger budget for a smooth trend, and finer cells wherever the rows show more.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from svengine.arrays import TINY, Floats, Ints, by_group, crossed, regrouped, sums_by
from svengine.data.binning import MIN_CELL_ROWS, rare_levels
from svengine.data.directions import Cells
from svengine.data.tables import as_numbers
from svengine.inference.cell_sums import Scores

# The best of all the places to cut a tail seldom reaches this z score by chance.
_CLEAR_TAIL = 4.2
_FAR_BIN = 0.5  # standard deviations from the estimate; a short bin this far out shows a trend
_SHORTEST_TAIL = 2  # rows; one alone cannot be told from an outlier
_TREND_TAIL = 0.3  # of an end bin; two parts cut there keep the most of a normal tail's variance
# The share of the chance variation between bins that the band discounts. `s_adjusted` discounts it
# all; a bound keeps most, since that share is itself unsure. At a half, `stable` is wrong in 5%.
_DISCOUNTED_NOISE = 0.4
_ENOUGH_BINS = 9  # fewer measure that share too roughly, so less of it is discounted
_LEVELS_DIFFER, _VALUES_DIFFER = 0.1, 0.001  # the tests' levels; see `_split_levels`
_APART = 1.5  # standard errors from its cell, within which a level stays with the cell
_LOADED = 2.0  # a bin with this many times its rows' share of the weight is too wide to trust
_MOST_STEPS = 3  # of their spread, either way, by which the levels of a cell are grouped
_WEIGHTY_LEVEL = 0.02  # a pooled level with this share of the rows could carry a flip unnoticed
_TINY_SAMPLE = 60  # rows at which the budget doubles; from 500 rows on, it grows by under 2%
_ROUNDING = 1e-12


def budget_factor(cells: Cells, signal: float) -> float:
    """The KL that a shift of the variable needs, for each unit that a shift of its bins needs.

    Bins hide real variation: under a shift of one standard deviation, K quantile bins of a normal
    variable hide about 1/K of a linear trend's variance. They also add chance variation, which the
    search takes for real. `signal` is the real share of the variance between them. Sampling weights
    that load a few of the bins leave fewer that count. A small sample also hides the population's
    extremes, whatever its cells.
    """
    seen = 1 / (1 + (_TINY_SAMPLE / cells.counts.sum()) ** 2)
    if not cells.bins:
        return seen
    if cells.nested:  # what passes for noise among a bin's few clusters may be the trend itself
        signal = 1.0
    evenness = min((cells.counts**2).sum() / cells.counts.sum() ** 2 / (cells.shares**2).sum(), 1.0)
    bins = max(cells.bins * evenness, 2)
    discount = _DISCOUNTED_NOISE * min(bins / _ENOUGH_BINS, 1.0)
    return seen * (1 - signal / bins) / (1 - discount * (1 - signal))


class Finer(NamedTuple):
    cells: Cells
    parents: Ints  # the cell that each came from
    values_differ: bool  # whether repeated values that share a bin clearly do


def finer_cells(scores: Scores, cells: Cells) -> Finer:
    """The cells, split where their rows differ."""
    sample, codes, values_differ = scores.sample, cells.codes, False
    if cells.unpooled is not None:
        codes = _split_levels(scores, codes, cells.unpooled)
        rows = np.bincount(cells.unpooled, sample.counts)
        apart = (rows >= max(_WEIGHTY_LEVEL * sample.n, _SHORTEST_TAIL)) & rare_levels(rows)
        if apart.any():
            codes = crossed(codes, (np.cumsum(apart) * apart)[cells.unpooled])
    elif cells.column is not None and cells.ordered > 1 and not cells.nested:
        values = as_numbers(cells.column())
        codes = with_tails = _split_tails(scores, cells, values)
        if (levels := _repeated_values(cells, values)) is not None:
            codes = _split_levels(scores, with_tails, levels, cells.bins)
        values_differ = codes is not with_tails
    if codes is cells.codes:
        return Finer(cells, np.arange(len(cells.shares)), False)
    codes = codes.astype(np.min_scalar_type(count := int(codes.max()) + 1))
    kept, rows = regrouped(cells.codes, codes)
    split, (shares, counts), parents = codes[rows], np.zeros((2, count)), np.arange(count)
    shares[kept], counts[kept], parents[split] = (
        cells.shares[kept],
        cells.counts[kept],
        cells.codes[rows],
    )
    shares += sums_by(split, sample.base[rows], count)
    counts += np.bincount(split, None if sample.counts is None else sample.counts[rows], count)
    finer = replace(cells, codes=codes, shares=shares, counts=counts)
    if sample.clusters is not None and cells.of_cluster is not None:
        finer = replace(finer, of_cluster=by_group(sample.clusters, codes))
    return Finer(finer, parents, values_differ)


def _repeated_values(cells: Cells, values: Floats) -> Ints | None:
    """A code for each value, if they are like levels: days, hours or the numbers of sites."""
    middle = cells.ordered // 2  # one bin shows a continuous variable, without coding it all
    within = np.sort(values.take(np.flatnonzero(cells.codes == middle)))
    if (1 + np.count_nonzero(np.diff(within))) * MIN_CELL_ROWS > cells.counts[middle]:
        return None
    levels, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
    return levels if len(distinct) * MIN_CELL_ROWS <= cells.counts.sum() else None


def _split_levels(scores: Scores, codes: Ints, levels: Ints, bins: int = 0) -> Ints:
    """Group each cell's levels by their effects, if an analysis of variance finds that they differ.

    Pooled levels have no reason to agree, so weak evidence parts them. Neighbouring values in one
    of so many `bins` need strong evidence, of more than the trend that the budget allows for.
    """
    sample, (pulls, mass) = scores.sample, scores.scores_and_mass()
    copies, mass = 1.0 if sample.counts is None else sample.counts, np.abs(mass) + TINY
    cell_mass, cell = sums_by(codes, mass), by_group(levels, codes)
    means = sums_by(codes, pulls) / cell_mass
    pulls = pulls - mass * means[codes]
    totals, squares, expected, mass = (
        sums_by(levels, each)
        for each in (pulls, pulls**2 / copies, mass * sample.base / copies, mass)
    )
    variances = expected * (sums_by(cell, squares) / (sums_by(cell, expected) + TINY))[cell]
    if bins:
        own = _own_variance(totals, squares, np.bincount(levels, sample.counts).astype(float))
        variances = np.maximum(variances, own)
    tested = variances > _ROUNDING * variances.max()
    freedom = tested.sum() - len(np.unique(cell[tested]))
    z = np.where(tested, totals / np.sqrt(variances + TINY), 0.0)
    if freedom == 0 or chdtrc(freedom, z @ z) > (_VALUES_DIFFER if bins else _LEVELS_DIFFER):
        return codes
    effects = totals / mass * tested
    hidden = totals @ effects
    if bins and hidden * (1 - freedom / (z @ z)) <= cell_mass @ means**2 / bins:
        return codes
    steps = (effects / np.sqrt(hidden / mass.sum())).round().clip(-_MOST_STEPS, _MOST_STEPS)
    return crossed(cell, steps.astype(int) * (np.abs(z) > _APART) + _MOST_STEPS)[levels]


def _split_tails(scores: Scores, cells: Cells, values: Floats) -> Ints:
    """Give a cell of their own to an end bin's outermost rows, if they clearly differ from it.

    A trend is taken to go on within the bin if the bin clearly differs from the estimate, or if
    sampling weights load it, since a few heavy rows could not show one.
    """
    codes, count = cells.codes, len(cells.shares)
    for end, inwards in ((0, 1), (cells.ordered - 1, -1)):
        rows = np.flatnonzero(cells.codes == end)
        rows = rows[np.argsort(inwards * values[rows])]
        if tail := _tail_length(scores, rows, values[rows]):
            codes = codes.astype(np.min_scalar_type(count + 1))
            codes[rows[:tail]], count = count, count + 1
    return codes


def _tail_length(scores: Scores, rows: Ints, values: Floats) -> int:
    """How many of a bin's first rows differ most from the rest; 0 if none clearly do.

    It is the cumulative-sum test for a change point, with each row counted by its information.
    """
    counts = np.ones(len(rows)) if scores.sample.counts is None else scores.sample.counts[rows]
    pulls, mass = scores.scores_and_mass(rows)
    mass, total = np.abs(mass) / (np.abs(mass).sum() + TINY), pulls.sum()
    pulls -= mass * total
    spread = (pulls**2 / counts).sum()
    passed, part = np.cumsum(counts)[:-1], np.cumsum(mass)[:-1].clip(0, 1)
    sums = np.cumsum(pulls)[:-1]
    own = _own_variance(sums, np.cumsum(pulls**2 / counts)[:-1], passed)
    z = np.abs(sums) / np.sqrt(np.maximum(spread * part, own) * (1 - part) + TINY)
    allowed = (values[1:] != values[:-1]) & (passed >= _SHORTEST_TAIL)
    allowed &= passed <= counts.sum() / 2
    z *= allowed
    # As a t statistic, whose variance is net of the step: else a short bin could never show one.
    if z.size and z.max() ** 2 > _CLEAR_TAIL**2 * (1 - z.max() ** 2 / counts.sum()):
        return int(z.argmax()) + 1
    weight = np.cumsum(scores.sample.base[rows])
    cuts = np.flatnonzero(allowed)
    loaded = weight[-1] > _LOADED * counts.sum() / scores.sample.n
    trending = total**2 > min(_CLEAR_TAIL**2, _FAR_BIN**2 * counts.sum()) * spread
    if not (cuts.size and (loaded or trending)):
        return 0
    return int(cuts[np.abs(weight[cuts] / weight[-1] - _TREND_TAIL).argmin()]) + 1


def _own_variance(sums: Floats, squares: Floats, rows: Floats) -> Floats:
    """Of each group's sum, by its own rows: one outlier must not pass for a group that differs."""
    return np.where(rows > 1, (rows * squares - sums**2) / np.maximum(rows - 1, 1), squares)
