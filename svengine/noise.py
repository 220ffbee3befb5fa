"""Tell a direction's signal from its noise.

Cell effects differ by chance, and the solver exploits that: a column of pure noise looks fragile
at any sample size. So each direction is tested, and the noise in it is measured.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, gammaln

from svengine.arrays import Bools, Floats, sums_by
from svengine.cells import Cells
from svengine.partition import MIN_CELL_ROWS
from svengine.problem import Problem

# A cell that happens to miss the rare large values looks far more precise than it is. So its
# variance is pulled up towards the pooled one, with the weight of this many rows × the kurtosis.
_PRIOR_ROWS = 10


@dataclass(frozen=True)
class Evidence:
    shares: Floats
    rows: Floats  # effective observations in each cell
    effects: Floats  # the estimate plus each cell's mean influence
    covariance: Floats  # of the effects: (K, K) with clusters, else the K variances
    wald: float  # do the cells differ? On the chi-squared scale, with `df`
    df: int
    p_beyond: float  # does any cell lie beyond the threshold?
    all_clear: bool  # every cell's one-sided 95% bound is on the estimate's side
    testable: bool

    @property
    def variances(self) -> Floats:
        return _diagonal(self.covariance)

    @property
    def p_heterogeneity(self) -> float:
        return float(chdtrc(self.df, self.wald)) if self.testable and self.df else np.nan

    @property
    def p_noise(self) -> float:
        return float(np.maximum(self.p_heterogeneity, self.p_beyond))

    @property
    def deviations(self) -> Floats:
        return self.effects - self.shares @ self.effects

    @property
    def noise_share(self) -> float:
        """The share of the variance between cells that sampling error explains."""
        shares, covariance = self.shares, self.covariance
        common = shares @ covariance @ shares if covariance.ndim == 2 else shares**2 @ covariance
        between = shares @ self.deviations**2
        return float((shares @ self.variances - common) / between) if between > 0 else np.inf


def weigh_cells(
    problem: Problem, cells: Cells, threshold: float = 0.0, rows: Bools | None = None
) -> Evidence:
    """The evidence in a direction's cells, from `rows` alone if they are given."""
    gap = problem.estimate - threshold
    sums = _CellSums(problem, cells, rows)
    means, zero = sums.means, np.zeros(len(cells.shares))
    # Score form: each variance is taken around the value under test, not the cell's own mean.
    wald, df = _heterogeneity(means, sums.guarded(sums.covariance(zero)))
    at_threshold = _diagonal(sums.guarded(sums.covariance(zero - gap)))
    own = sums.unbiased(sums.covariance(means))
    margins = (means + gap) * (1 if gap >= 0 else -1)
    beyond = margins < 0
    return Evidence(
        cells.shares,
        sums.rows,
        problem.estimate + means,
        own,
        wald,
        df,
        _gail_simon(float(np.sum(margins[beyond] ** 2 / at_threshold[beyond])), len(means)),
        all_clear=bool((margins > 1.645 * np.sqrt(_diagonal(sums.guarded(own)))).all()),
        testable=not cells.untestable and bool(sums.shares.all()),
    )


def benjamini_hochberg(p_values: Floats, level: float = 0.05) -> Bools:
    """Which tests pass, at this false discovery rate. NaN is no test."""
    p_values = np.asarray(p_values, dtype=float)
    ordered = np.sort(p_values[~np.isnan(p_values)])
    passing = ordered[ordered <= level * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return p_values <= (passing[-1] if len(passing) else -1.0)


class _CellSums:
    """Sums over each cell, from which its mean's variance around any centre follows."""

    def __init__(self, problem: Problem, cells: Cells, rows: Bools | None) -> None:
        sample, codes, size = problem.sample, cells.codes, len(cells.shares)
        weights, influence = sample.base, problem.influence
        if rows is not None:
            weights = rows * weights / (weights @ rows)
            influence = influence - weights @ influence
        scores = weights * influence
        each = weights if sample.counts is None else weights / sample.counts
        self.shares = cells.shares if rows is None else sums_by(codes, weights, size)
        self._per_share = 1 / np.where(self.shares > 0, self.shares, np.inf)
        self.means = sums_by(codes, scores, size) * self._per_share
        crossed = each * scores
        self._products = [
            sums_by(codes, term, size) for term in (crossed * influence, crossed, each * weights)
        ]
        self.rows = self.units = np.maximum(self.shares**2 / (self._products[2] + 1e-300), 1.0)
        self._row_variance = self._products[0].sum() / self._products[2].sum()
        self._prior_rows = _PRIOR_ROWS * problem.kurtosis
        self._own_row_variance = self._products[0] / (self._products[2] + 1e-300)

        # Along the clusters themselves each cell is one cluster, so only its rows can vouch for it.
        if sample.clusters is not None and not cells.are_clusters:
            shape = (sample.independent_units, size)
            score, mass = (
                sparse.csr_array((each, (sample.clusters, codes)), shape)
                for each in (scores, weights)
            )
            pairs = ((score, score), (score, mass), (mass, mass))
            self._products = [(left.T @ right).toarray() for left, right in pairs]
            self.units = self.shares**2 / (self._products[2].diagonal() + 1e-300)

    def covariance(self, centres: Floats) -> Floats:
        squares, mixed, masses = self._products
        if squares.ndim == 1:
            around = squares - 2 * mixed * centres + masses * centres**2
            return np.maximum(around, 0.0) * self._per_share**2
        mixed = mixed * centres
        around = squares - mixed - mixed.T + masses * np.outer(centres, centres)
        return around * np.outer(self._per_share, self._per_share)

    def guarded(self, covariance: Floats) -> Floats:
        """Raise the variance of cells that may have missed the tail of the influence."""
        shortfall = np.maximum(self._row_variance - self._own_row_variance, 0.0) / self.rows
        pull = self._prior_rows / (self._prior_rows + self.rows)
        return _plus_diagonal(covariance, shortfall * pull + 1e-300)

    def unbiased(self, covariance: Floats) -> Floats:
        """Allow for each cell's estimated mean. A tiny cell borrows the pooled variance."""
        factor = np.sqrt(self.units / np.maximum(self.units - 1, 0.5))
        scaled = covariance * (factor**2 if covariance.ndim == 1 else np.outer(factor, factor))
        floor = np.where(self.rows < MIN_CELL_ROWS - 1e-6, self._row_variance / self.rows, 0.0)
        return _plus_diagonal(scaled, np.maximum(floor - _diagonal(scaled), 0.0))


def _diagonal(covariance: Floats) -> Floats:
    return covariance if covariance.ndim == 1 else np.maximum(covariance.diagonal(), 0.0)


def _plus_diagonal(covariance: Floats, extra: Floats) -> Floats:
    return covariance + (extra if covariance.ndim == 1 else np.diag(extra))


def _heterogeneity(means: Floats, covariance: Floats) -> tuple[float, int]:
    """The squared standardised distance of the means from a constant, and its degrees of freedom.

    With clusters the means are correlated. Inverting their covariance would leave no power when
    the clusters are few, so the statistic's mean and variance are matched to a chi-squared instead.
    """
    precision = 1 / np.maximum(_diagonal(covariance), 1e-150)
    statistic = float(precision @ (means - precision @ means / precision.sum()) ** 2)
    if covariance.ndim == 1 or len(means) == 1:
        return statistic, len(means) - 1
    root = np.sqrt(precision)
    contrasts = np.eye(len(means)) - np.outer(root, root) / precision.sum()
    spread = contrasts @ (covariance * np.outer(root, root)) @ contrasts
    mean = spread.trace()
    if mean <= 1e-12:
        return 0.0, len(means) - 1
    df = max(round(mean**2 / np.sum(spread**2)), 1)
    return float(statistic * df / mean), df


def _gail_simon(statistic: float, cells: int) -> float:
    """Gail and Simon's (1985) test for effects of opposite sign: a mixture of chi-squareds."""
    if statistic <= 0 or cells < 2:
        return 1.0
    df = np.arange(1, cells)
    log_share = gammaln(cells) - gammaln(df + 1) - gammaln(cells - df) - (cells - 1) * np.log(2)
    return float(np.exp(log_share) @ chdtrc(df, statistic))
