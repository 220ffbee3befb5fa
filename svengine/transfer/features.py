"""All variables' moments as one matrix, in source standard deviations from the source's mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from svengine.arrays import Bools, Floats, Ints
from svengine.errors import TooLargeError
from svengine.solvers.tilt import Balanced, balance, covariance, inverse_root
from svengine.transfer.targets.variables import (
    MAX_MOMENT_VALUES,
    MAX_MOMENTS,
    Variable,
    observed_mean,
)


@dataclass(frozen=True)
class Features:
    """p moments on n rows. A missing value sits at 0, and so does a moment that is constant."""

    variables: Sequence[Variable]
    base: Floats  # (n,)
    matrix: Floats  # (p, n)
    owners: Ints  # (p,) the variable of each moment
    centres: Floats  # (p,) in the variables' own units
    scales: Floats
    gaps: Floats  # (p,) the means that would match the target
    observed: dict[int, Bools]  # the rows with a value, for variables that miss some

    @property
    def spare(self) -> Bools:
        """(p,): the squares that are to be matched only on evidence."""
        last = np.diff(self.owners, append=-1) != 0
        return last & np.array([each.spare_square for each in self.variables], bool)[self.owners]

    @property
    def supported(self) -> Bools:
        """By variable: whether the source covers enough of the target."""
        return np.array([not each.unsupported for each in self.variables], dtype=bool)

    def names(self, slack: Floats) -> list[str]:
        """The variables that have a moment with finite slack, and so are matched."""
        return [self.variables[at].name for at in np.unique(self.owners[np.isfinite(slack)])]

    def move_to(self, slack: Floats, share: float = 1.0) -> Balanced:
        """Close a share of the gaps. A moment with infinite slack is left alone.

        The weight on rows that miss a matched variable is held where it is. Otherwise the
        solver could meet a moment by hiding behind them.
        """
        used = np.isfinite(slack)
        rows = self.matrix if used.all() else self.matrix[used]
        held = [
            seen - self.base @ seen for at, seen in self.observed.items() if at in self.owners[used]
        ]
        if held:
            rows = np.vstack([rows, *(each / np.sqrt(self.base @ each**2) for each in held)])
        spare = (0, len(held))
        return balance(
            rows, self.base, np.pad(share * self.gaps[used], spare), np.pad(slack[used], spare)
        )

    def means(self, weights: Floats) -> Floats:
        """Each moment's mean over the rows that have it, in the variable's own units."""
        standardised = self.matrix @ weights
        for at, seen in self.observed.items():
            standardised[self.owners == at] /= weights @ seen or np.nan
        return self.centres + self.scales * standardised

    def completed(self, target_base: Floats) -> "Features":
        """With the values that the source misses predicted from the row's other moments.

        A regression on these has the slopes that it would have without values missing at random.
        The target's rows are completed by the same rule, and the gaps are then whole.
        """
        if not self.observed:
            return self
        theirs = np.full((len(self.gaps), len(target_base)), np.nan)
        for at, variable in enumerate(self.variables):
            if variable.target_values is not None:
                theirs[self.owners == at] = variable.target_values
        theirs = (theirs - self.centres[:, None]) / self.scales[:, None]
        absent, theirs = np.isnan(theirs), np.nan_to_num(theirs)
        matrix, gaps = self.matrix.copy(), self.gaps.copy()
        for at, seen in self.observed.items():
            own, weights = self.owners == at, self.base * seen / (self.base @ seen)
            spread = covariance(self.matrix, weights, means := self.matrix @ weights)
            root = inverse_root(spread[np.ix_(~own, ~own)])
            slopes = spread[np.ix_(own, ~own)] @ root.T @ root
            matrix[np.ix_(own, ~seen)] = slopes @ (self.matrix[~own][:, ~seen] - means[~own, None])
            missed = target_base * absent[own][0]
            gaps[own] *= (1 - missed.sum()) / (self.base @ seen)
            gaps[own] += slopes @ (theirs[~own] @ missed - means[~own] * missed.sum())
        means = matrix @ self.base
        matrix -= means[:, None]
        return replace(self, matrix=matrix, gaps=gaps - means, observed={})

    def target_scores(self, slopes: Floats, target_base: Floats) -> Floats:
        """The influence of each target row on slopes · gaps."""
        scores = np.zeros(len(target_base))
        for at, variable in enumerate(self.variables):
            own = self.owners == at
            if variable.target_values is None or not slopes[own].any():
                continue
            own_slopes = slopes[own] / self.scales[own]
            if at in self.observed:
                own_slopes *= self.base @ self.observed[at]
            score = np.dot(own_slopes, variable.target_values)
            score -= own_slopes @ variable.goals
            if (missing := np.isnan(score)).any():
                score = np.where(missing, 0.0, score / (target_base @ ~missing))
            scores += score
        return scores


def standardise(variables: Sequence[Variable], base: Floats) -> Features:
    """Centre and scale each moment under the base weights."""
    owners = np.array([at for at, each in enumerate(variables) for _ in each.moments], np.intp)
    if len(owners) > MAX_MOMENTS or len(owners) * len(base) > MAX_MOMENT_VALUES:
        raise TooLargeError(
            f"There are {len(owners):,} moments on {len(base):,} rows; the limits are "
            f"{MAX_MOMENTS:,} moments and {MAX_MOMENT_VALUES:,} values. Name fewer `variables`."
        )
    matrix = np.empty((len(owners), len(base)))
    centres, scales, gaps = np.zeros((3, len(owners)))
    observed = {}
    for at, variable in enumerate(variables):
        own = slice(*np.searchsorted(owners, [at, at + 1]))
        rows, share = matrix[own], 1.0
        rows[:] = variable.values
        centres[own] = observed_mean(rows, base)
        rows -= centres[own, None]
        if (missing := np.isnan(rows[0])).any():
            rows[:, missing], observed[at], share = 0.0, ~missing, base @ ~missing
        spread = np.sqrt(np.einsum("qn,qn,n->q", rows, rows, base) / share)
        varies = spread > 1e-13 * np.abs(centres[own])  # any less is rounding in the mean
        scales[own] = np.where(varies, spread, 1.0)
        rows *= (varies / scales[own])[:, None]
        gaps[own] = varies * share * (variable.goals - centres[own]) / scales[own]
    return Features(variables, base, matrix, owners, centres, scales, gaps, observed)
