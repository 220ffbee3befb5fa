"""How an estimate, and a regression's residuals, vary between the subgroups of one study."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from svengine.arrays import TINY, Floats, Ints, blocks, mean_square, sums_by
from svengine.data.directions import Cells, make_cells
from svengine.data.sample import Sample
from svengine.errors import TooLargeError
from svengine.estimands import Estimand
from svengine.forecast.variables import Variable, distinct, once_each
from svengine.problem import Problem

# A variable's ordered cells merge into so many, for H and for a curve. Finer ones add more noise.
GROUPS, CURVE_GROUPS = 5, 20
HALF_TRUSTED_ROWS = 100  # curvature counts half at so many, since a small study's is mostly luck
MOST_VARIABLES = 4  # their sum counts up to so many times the strongest, so copies do not pile up
DRAWN_ROWS = 20_000  # on average; so many tell the forecast nearly as much as all do
_SEED = 874_120_563  # not one that users choose, or the draw would follow a simulated column
_ROUNDING = 1e-18  # of a variance; along a trial's arm the cells agree exactly, with no noise
_BALANCE_LEVEL = 0.01  # of the test that two arms differ in their covariates
# The weight of each part of a misfit, and the most that counts: few regressions showed more.
_MISFIT_WEIGHTS = np.array([100, 0.1, 1])
_MOST_MISFIT = np.array([0.02**2, 0.2, 0.005])


class Explained(NamedTuple):
    """For each of several variables."""

    shares: Floats  # its groups' share of the scores' variance, less that of noise
    noises: Floats  # the share that noise gives, for each degree of freedom
    df: Floats


class Subgroups:
    """A study's rows, grouped by each direction and by each of the estimand's covariates.

    The covariates always count, so that naming few directions cannot narrow a forecast.
    """

    def __init__(
        self, problem: Problem, estimand: Estimand, along: Iterable[Cells | str], draw: bool
    ) -> None:
        """With `draw`, only a seeded draw of the rows is looked at, which their order changes."""
        self.problem, sample = problem, problem.sample
        self.rows: Ints | slice = slice(None)
        self.chances: Floats | float = 1.0
        self.weights = sample.base
        if draw:
            self.rows, self.chances = _draw_rows(problem)
            self.weights = sample.base[self.rows] / self.chances
            self.weights /= self.weights.sum()
            counts = None if sample.counts is None else sample.counts[self.rows]
            frame = sample.frame.take(sample.positions[self.rows])
            sample = Sample(frame, None, self.weights, counts)
        wanted: dict[str, Cells | str] = {str(name): name for name in estimand.covariates}
        wanted |= {each.name if isinstance(each, Cells) else str(each): each for each in along}
        self.variables: dict[str, Variable] = {}
        for name, each in wanted.items():
            if isinstance(each, Cells):
                self._add(name, each, each.codes[self.rows])
                continue
            with suppress(TooLargeError):
                cells = make_cells(sample, each, None, estimand.categorical)
                self._add(name, cells, cells.codes)
        self.variables = distinct(self.variables, self.weights)
        named = map(str, estimand.covariates)
        self.covariates = {name: self.variables[name] for name in named if name in self.variables}
        self.variance = mean_square(problem.sample.base, problem.influence)
        # The sampling variance of a standardised mean, which honours weights and clusters.
        self.noise = problem.sample.variance(problem.influence) / (self.variance or 1.0)

    def heterogeneity(self) -> float:
        """The variance of the influence's mean between groups, summed over the variables."""
        scores = self._scores(self.problem.influence)
        shares = self._explained(scores, once_each(self.variables.values()), GROUPS).shares
        total = min(shares.sum(), MOST_VARIABLES * shares.max(initial=0.0))
        return max(float(total), 0.0) * self.variance

    def misfit(self) -> float | None:
        """How far the residuals still depend on the covariates. None but for a regression.

        A regression that misses much is an average over its covariates, and moves with their mix.
        """
        model, covariates = self.problem.model, once_each(self.covariates.values())
        if not covariates or (residuals := model.residuals) is None:
            return None
        scores = self._scores(residuals)
        curves, noises, _ = self._explained(scores, covariates, CURVE_GROUPS)
        curves = np.maximum(curves, 0.0)
        typical = np.sqrt(curves).mean() ** 2 / (1 + HALF_TRUSTED_ROWS * self.noise)
        # A row's information about a slope is set by the term's own variable, so picks that out.
        information = model.information
        assert information is not None
        is_own = self._explained(self._scores(information), covariates, CURVE_GROUPS).shares
        own = curves @ np.maximum(is_own, 0.0)
        numbers = [(each.as_number(), each.codes) for each in covariates]
        products = np.zeros((len(numbers), len(numbers)))
        for rows in blocks(len(scores), len(numbers)):
            part = np.array([of_cell.take(codes[rows]) for of_cell, codes in numbers])
            products += (part * scores[rows]) @ part.T
        # A product is shared within clusters no more than either of its factors is.
        pairs = (products**2 - np.minimum.outer(noises, noises))[np.triu_indices(len(numbers), 1)]
        pair = np.median(pairs) if pairs.size else 0.0
        parts = np.array([typical**2, own, pair])
        return float(_MISFIT_WEIGHTS @ np.clip(parts, 0.0, _MOST_MISFIT))

    def are_arms_alike(self) -> bool:
        """Whether two groups are compared that differ in no covariate, as in a randomised trial."""
        if (arms := self.problem.arms) is None:
            return False
        own = self.covariates.get(str(arms.column))
        others = [each for each in once_each(self.covariates.values()) if each is not own]
        shares, noises, df = self._explained(self._scores(1.0 * (arms.codes == 1)), others, GROUPS)
        # Bonferroni's rule keeps its level however the covariates are correlated.
        p_values = chdtrc(df, np.maximum(shares / (noises + TINY) + df, 0.0))[df > 0]
        return bool((p_values * len(p_values) > _BALANCE_LEVEL).all())

    def _add(self, name: str, cells: Cells, codes: Ints) -> None:
        if not cells.untestable:
            whole = len(codes) == len(cells.codes)
            shares = cells.shares if whole else sums_by(codes, self.weights, len(cells.shares))
            self.variables[name] = Variable(codes, shares, cells.ordered)

    def _scores(self, values: Floats) -> Floats:
        """The standardised values times the weights."""
        values = values[self.rows] - self.weights @ values[self.rows]
        return np.asarray(self.weights * values / (np.sqrt(self.weights @ values**2) or 1.0))

    def _explained(self, scores: Floats, variables: Iterable[Variable], most: int) -> Explained:
        """What each variable explains of the scores, in at most so many ordered groups."""
        clusters, found = self.problem.sample.clusters, []
        noise = self.noise + float(scores @ (scores * (1 - self.chances)))
        for variable in variables:
            groups = variable.merged(most)
            sums = sums_by(groups, sums_by(variable.codes, scores, len(groups)))
            shares = sums_by(groups, variable.shares)
            between, df = np.sum(sums**2 / (shares + TINY)), np.count_nonzero(shares) - 1
            if clusters is not None and df:
                # Noise is large along a variable that a cluster's rows share, and else small.
                totals = csr_array((scores, (clusters[self.rows], groups[variable.codes])))
                within = totals.data**2 @ (1 / shares[totals.indices])
                noise = max((within - np.sum(totals.sum(axis=1) ** 2)) / df, _ROUNDING)
            found.append((between - df * noise if between > _ROUNDING else 0.0, noise, df))
        return Explained(*np.array(found).reshape(-1, 3).T)


def _draw_rows(problem: Problem) -> tuple[Ints, Floats]:
    """Rows, and each one's chance of being drawn. Influential ones, as of rare events, are kept."""
    sample = problem.sample
    sizes = 1 + np.abs(problem.influence) / (problem.model.scale or 1.0)
    chances = sample.base * sizes * (DRAWN_ROWS / 2)
    rows = np.flatnonzero(np.random.default_rng(_SEED).random(sample.size) < chances)
    return rows, np.minimum(chances[rows], 1.0)
