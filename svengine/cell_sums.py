"""Sums of the influence over cells, from which their effects and variances follow.

A cell's mean influence is its information times the distance of its own effect from the estimate.
A cell with few treated rows, or a small denominator, has little information, so its effect lies
much further out than its mean influence shows.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from svengine.arrays import Floats, sums_by
from svengine.cells import Cells
from svengine.partition import MIN_CELL_ROWS
from svengine.sample import Sample

# A cell that happens to miss the rare large values looks far more precise than it is. So its
# variance is pulled up towards the pooled one, with the weight of this many rows × the kurtosis.
_PRIOR_ROWS = 10
_TINY = 1e-300


class Scores:
    """The rows' terms that every direction sums."""

    def __init__(
        self,
        sample: Sample,
        influence: Floats,
        information: Floats | None,
        used: Floats | None = None,
        least_variance: float = 0.0,
    ) -> None:
        """`used` is the part of each row to count; `least_variance` a floor on the pooled one."""
        self.sample, weights, counts = sample, sample.base, sample.counts
        if used is not None:
            weights = used * weights / (weights @ used)
            counts = np.maximum(used if counts is None else used * counts, _TINY)
            influence = influence - weights @ influence
        self.scores = weights * influence
        self.mass = weights if information is None else weights * information
        self._each = weights if counts is None else weights / counts  # one observation's weight
        self._influence, self._information = influence, information

        squares = self._each * self.scores * influence
        self.pooled_variance = max(squares.sum() / (self._each @ self.mass), least_variance)
        relative = influence**2 / (self.scores @ influence or 1.0)
        self.kurtosis = float(weights @ relative**2)
        if least_variance:
            self.kurtosis = max(self.kurtosis, 1 / least_variance)

    @cached_property
    def terms(self) -> list[Floats]:
        """Per row: score², score × mass, mass², the score's cube, and its expected square."""
        one_score = self._each * self._influence
        one_mass = self._each if self._information is None else self._each * self._information
        squares = one_score * self.scores
        expected = self._each * self.mass
        return [squares, one_score * self.mass, one_mass * self.mass, squares * one_score, expected]


class CellSums:
    def __init__(self, rows: Scores, cells: Cells) -> None:
        sample, codes, size = rows.sample, cells.codes.astype(np.intp), len(cells.shares)
        information = np.abs(sums_by(codes, rows.mass, size))
        self.informed = information > 1e-9 * cells.shares
        self.information = information * self.informed
        per_mass = 1 / np.where(self.informed, self.information, np.inf)
        self._per_mass = per_mass
        self.means = sums_by(codes, rows.scores, size) * per_mass
        squares, mixed, masses, cubes, expected = (sums_by(codes, t, size) for t in rows.terms)
        self._products = [squares, mixed, masses]
        # Of each cell's mean. It is taken around the estimate, which changes it little.
        self.skewness = np.clip(cubes / (squares**1.5 + _TINY), -1, 1)
        self.rows = self.units = np.maximum(self.information**2 / (masses + _TINY), 1.0)
        self._pooled = rows.pooled_variance * np.abs(expected) * per_mass**2
        prior = _PRIOR_ROWS * rows.kurtosis
        pull = prior / (prior + cells.counts)
        self.doubt = pull * np.maximum(self._pooled - squares * per_mass**2, 0.0)

        # Along the clusters themselves each cell is one cluster, so only its rows can vouch for it.
        if sample.clusters is not None and not cells.are_clusters:
            shape = (sample.independent_units, size)
            score, mass = (
                sparse.csr_array((each, (sample.clusters, codes)), shape)
                for each in (rows.scores, rows.mass)
            )
            pairs = ((score, score), (score, mass), (mass, mass))
            self._products = [(left.T @ right).toarray() for left, right in pairs]
            self.units = self.information**2 / (self._products[2].diagonal() + _TINY)

    def around(self, centre: float) -> Floats:
        """The means' covariance if each were truly `centre`, raised where a tail may be missed."""
        return _plus_diagonal(
            self._covariance(np.full(len(self.means), centre)), self.doubt + _TINY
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


def diagonal(covariance: Floats) -> Floats:
    return covariance if covariance.ndim == 1 else np.maximum(covariance.diagonal(), 0.0)


def _plus_diagonal(covariance: Floats, extra: Floats) -> Floats:
    return covariance + (extra if covariance.ndim == 1 else np.diag(extra))
