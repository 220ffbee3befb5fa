"""Sums of the influence over cells, from which their effects and variances follow.

A cell's mean influence is its information times the distance of its own effect from the estimate.
A cell with few treated rows, or a small denominator, has little information, so its effect lies
much further out than its mean influence shows.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from svengine.arrays import (
    TINY,
    Floats,
    Ints,
    blocks,
    mean_square,
    regrouped,
    summed,
    sums_by_pair,
    sums_of_rows_by,
)
from svengine.data.binning import MIN_CELL_ROWS
from svengine.data.directions import Cells
from svengine.data.sample import Sample

# A cell that happens to miss the rare large values looks far more precise than it is. So its
# variance is pulled up towards the pooled one, with the weight of this many rows × the kurtosis.
_PRIOR_ROWS = 10


class Scores:
    """The rows' terms that every direction sums."""

    def __init__(
        self,
        sample: Sample,
        influence: Floats,
        information: Floats | None,
        least_variance: float = 0.0,
        used: Floats | None = None,
    ) -> None:
        """`used` is the part of each row to count; `least_variance` a floor on the pooled one."""
        self.sample, weights, counts = sample, sample.base, sample.counts
        if used is not None:
            weights = used * weights / (weights @ used)
            counts = np.maximum(used if counts is None else used * counts, TINY)
            influence = influence - weights @ influence
        self._weights, self._influence, self._information = weights, influence, information
        self._each = weights if counts is None else weights / counts  # one observation's weight
        self.least_variance = least_variance
        variance = mean_square(weights, influence) or 1.0
        self.kurtosis = summed(
            lambda w, values: w @ (values**2 / variance) ** 2, weights, influence
        )
        if least_variance:
            self.kurtosis = max(self.kurtosis, 1 / least_variance)

    def on(self, used: Floats) -> "Scores":
        """The same terms on a part of each row."""
        return Scores(self.sample, self._influence, self._information, self.least_variance, used)

    def over(self, directions: Sequence[Cells]) -> list["CellSums"]:
        """One pass over the rows serves all the directions."""
        totals = [np.zeros((len(cells.shares), 6)) for cells in directions]
        for block in blocks(self.sample.size, 4) if directions else ():
            terms = self._terms(block)
            for cells, sums in zip(directions, totals, strict=True):
                sums += sums_of_rows_by(cells.codes[block], terms, len(sums))
        return [
            CellSums(self, cells, sums.T) for cells, sums in zip(directions, totals, strict=True)
        ]

    def over_finer(self, coarse: "CellSums", cells: Cells) -> "CellSums":
        """Over cells that were split from those of `coarse`. Only the split ones are summed."""
        kept, rows = regrouped(coarse.cells.codes, cells.codes)
        sums = sums_of_rows_by(cells.codes[rows], self._terms(rows), len(cells.shares)).T
        sums[:, kept] = coarse.sums[:, kept]
        return CellSums(self, cells, sums)

    def scores_and_mass(self, rows: slice | Ints = slice(None)) -> tuple[Floats, Floats]:
        """The rows' weighted influence and weighted information."""
        weights = self._weights[rows]
        mass = weights if self._information is None else weights * self._information[rows]
        return weights * self._influence[rows], mass

    def _terms(self, rows: slice | Ints) -> Floats:
        """(rows, 6): mass, score, score², score × mass, mass², and the score's expected square."""
        (scores, mass), each = self.scores_and_mass(rows), self._each[rows]
        one_score = each * self._influence[rows]
        one_mass = each if self._information is None else each * self._information[rows]
        terms = [mass, scores, one_score * scores, one_score * mass, one_mass * mass, each * mass]
        return np.stack(terms, axis=1)


class CellSums:
    """The first-order effects of one direction's cells, measured from the estimate."""

    def __init__(self, rows: Scores, cells: Cells, sums: Floats) -> None:
        self.cells, self.sums = cells, sums
        mass, scores, squares, mixed, masses, expected = sums
        sample, information = rows.sample, np.abs(mass)
        self.informed = information > 1e-9 * cells.shares
        self.information = information * self.informed
        per_mass = 1 / np.where(self.informed, self.information, np.inf)
        self._per_mass, self.per_information = per_mass, per_mass * cells.shares
        self.means = scores * per_mass
        self._products = [squares, mixed, masses]
        self.rows = self.units = np.maximum(self.information**2 / (masses + TINY), 1.0)
        pooled_variance = max(squares.sum() / expected.sum(), rows.least_variance)
        self._pooled = pooled_variance * np.abs(expected) * per_mass**2
        prior = _PRIOR_ROWS * rows.kurtosis
        pull = prior / (prior + cells.counts)
        self.missed_variance = pull * np.maximum(self._pooled - squares * per_mass**2, 0.0)

        # Along the clusters themselves each cell is one cluster, so only its rows can vouch for it.
        if sample.clusters is not None and not cells.are_clusters:
            self._products = _cluster_products(sample, cells, *rows.scores_and_mass())
            self.units = self.information**2 / (self._products[2].diagonal() + TINY)

    def around(self, centre: float) -> Floats:
        """The means' covariance if each were truly `centre`, raised where a tail may be missed."""
        return _plus_diagonal(
            self._covariance(np.full(len(self.means), centre)), self.missed_variance + TINY
        )

    def own_covariance(self) -> Floats:
        """Around each cell's own mean. A tiny cell borrows the pooled variance."""
        factor = np.sqrt(self.units / np.maximum(self.units - 1, 0.5))
        covariance = self._covariance(self.means)
        covariance *= factor**2 if covariance.ndim == 1 else np.outer(factor, factor)
        floor = np.where(self.rows < MIN_CELL_ROWS - 1e-6, self._pooled, 0.0)
        return _plus_diagonal(covariance, np.maximum(floor - diagonal(covariance), 0.0))

    def _covariance(self, centres: Floats) -> Floats:
        """(K, K) with clusters, else just the K variances."""
        squares, mixed, masses = self._products
        if squares.ndim == 1:
            around = squares - 2 * mixed * centres + masses * centres**2
            return np.maximum(around, 0.0) * self._per_mass**2
        mixed = mixed * centres
        around = squares - mixed - mixed.T + masses * np.outer(centres, centres)
        return around * np.outer(self._per_mass, self._per_mass)


def _cluster_products(sample: Sample, cells: Cells, scores: Floats, mass: Floats) -> list[Floats]:
    """Score², score × mass and mass² between cells (K, K), where a cluster's rows sum first."""
    assert sample.clusters is not None
    score_sums, mass_sums = (
        sums_by_pair(
            sample.clusters, cells.codes, each, (sample.independent_units, len(cells.shares))
        )
        for each in (scores, mass)
    )
    pairs = ((score_sums, score_sums), (score_sums, mass_sums), (mass_sums, mass_sums))
    products = [left.T @ right for left, right in pairs]
    return [each.toarray() if sparse.issparse(each) else each for each in products]


def skew_shift(skewness: Floats | float, z: Floats | float) -> Floats | float:
    """How many standard errors further out the truth may lie on a skewed mean's long side.

    A sample that misses the long tail is both too low and too sure of it (Johnson 1978).
    """
    return skewness * (2 * z**2 + 1) / 6


def diagonal(covariance: Floats) -> Floats:
    """The variances, from a covariance that is held whole or as its diagonal alone."""
    return covariance if covariance.ndim == 1 else np.maximum(covariance.diagonal(), 0.0)


def _plus_diagonal(covariance: Floats, extra: Floats) -> Floats:
    return covariance + (extra if covariance.ndim == 1 else np.diag(extra))
