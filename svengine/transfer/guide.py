"""How firmly to match each variable, from the evidence that the estimate depends on it.

Matching a moment moves the estimate by about slope × gap, where the slope is that of the
influence function on the moment. Entropy balancing with a slack of 1 / r makes r / (1 + r) of that
move. The guide sets r, which it calls the odds, by how clearly the slope stands out from its
noise. docs/transfer.md gives the rule in words.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from svengine.arrays import Bools, Floats, Ints, blocks
from svengine.data.sample import Sample
from svengine.solvers.tilt import inverse_root

_VARIABLE_LEVEL = 0.05  # of each variable's test
_SQUARE_LEVEL = 0.001  # nobody asked for squares, so they need clearer evidence
_HINT_LEVEL = 0.2  # for the gaps left open, once the whole shift matters
_NEGLIGIBLE_ODDS = 0.05  # they would close under 5% of a gap


@dataclass(frozen=True)
class Dependence:
    """How an influence function varies with p centred moments."""

    spread: Floats  # (p, p) the moments' covariance
    pull: Floats  # (p,) their covariance with the influence function
    noise: Floats  # (p, p) the sampling covariance of `pull`
    n: float

    def wald(self, contrasts: Floats) -> tuple[float, int]:
        """The test that these (q, p) combinations of the moments have no pull."""
        root = inverse_root(contrasts @ self.noise @ contrasts.T)
        return float(np.square(root @ contrasts @ self.pull).sum()), len(root)

    def root(self, slack: Floats) -> Floats:
        """R such that RᵀR takes gaps to the multipliers that match them, to first order."""
        matched = np.isfinite(slack)
        penalty = np.diag(np.where(matched, slack, 0))
        return inverse_root(self.spread * np.outer(matched, matched) + penalty)

    def closing(self, gaps: Floats, counted: Bools) -> Floats:
        """The multipliers that close the `counted` gaps exactly, to first order."""
        root = self.root(np.where(counted, 0.0, np.inf))
        return root.T @ (root @ gaps)

    def change(self, gaps: Floats, counted: Bools) -> tuple[float, float]:
        """What closing them would do to the estimate, and the standard error of that."""
        multipliers = self.closing(gaps, counted)
        variance = multipliers @ self.noise @ multipliers
        return float(multipliers @ self.pull), float(np.sqrt(abs(variance)))


@dataclass(frozen=True)
class Guide:
    """Arrays by variable, but for `slack`, which is by moment."""

    p_values: Floats
    passed: Bools  # on its own evidence
    curved: Bools  # its spare square passed too
    explained: Floats  # variance of the influence function, less that expected from noise
    odds: Floats
    joint: bool  # all variables got odds, for what they do together
    slack: Floats  # infinite for a moment that is not to be matched

    @property
    def strength(self) -> Floats:
        return self.odds / (1 + self.odds)

    def joined(self, other: "Guide") -> "Guide":
        """For each variable, the firmer of the two pieces of advice."""
        return Guide(
            np.minimum(self.p_values, other.p_values),
            self.passed | other.passed,
            self.curved | other.curved,
            np.maximum(self.explained, other.explained),
            np.maximum(self.odds, other.odds),
            self.joint or other.joint,
            np.minimum(self.slack, other.slack),
        )


def measure_dependence(
    moments: Callable[[slice], Floats], count: int, influence: Floats, sample: Sample
) -> Dependence:
    """`moments` gives `count` centred moments on a block of rows, so that they need not be stored.

    The noise is taken around zero, as in a score test, so that a few rows cannot pass.
    """
    spread, noise = np.zeros((2, count, count))
    pull = np.zeros(count)
    by_cluster = np.zeros((count, 0 if sample.clusters is None else sample.independent_units))
    for rows in blocks(sample.size, count):
        block, base = moments(rows), sample.base[rows]
        scores = base * influence[rows]
        weighted = block * np.sqrt(base)  # a product with its own transpose takes half the work
        spread += np.dot(weighted, weighted.T)
        pull += np.dot(block, scores)
        if sample.clusters is None:
            copies = 1.0 if sample.counts is None else sample.counts[rows]
            scaled = block * (scores / np.sqrt(copies))
            noise += np.dot(scaled, scaled.T)
        else:
            for totals, values in zip(by_cluster, block * scores, strict=True):
                np.add.at(totals, sample.clusters[rows], values)
    return Dependence(spread, pull, noise + by_cluster @ by_cluster.T, sample.n)


def guide(
    evidence: Dependence, owners: Ints, spare: Bools, usable: Bools, gaps: Floats | None = None
) -> Guide:
    """`owners`, `spare` and `gaps` are by moment. Only variables that are `usable` get odds."""
    count, unit = len(usable), np.eye(len(owners))
    level = min(
        _VARIABLE_LEVEL, 1 / max(count, 1)
    )  # at most one false pick, however many there are
    whitened: list[Floats] = []  # for each variable, uncorrelated combinations of its moments
    p_values, signal, odds, square_odds, explained = np.zeros((5, count))
    for at in range(count):
        own = np.flatnonzero((owners == at) & ~spare)
        rows = inverse_root(evidence.spread[np.ix_(own, own)]) @ unit[own]
        whitened.append(rows)
        p_values[at], signal[at], odds[at] = _weigh(*evidence.wald(rows), level)
        explained[at] = np.square(rows @ evidence.pull).sum() - np.vdot(rows @ evidence.noise, rows)
        for square in np.flatnonzero((owners == at) & spare):
            beyond_mean = unit[square] - (rows @ evidence.spread[square]) @ rows
            p, _, square_odds[at] = _weigh(
                *evidence.wald(beyond_mean[None]), _SQUARE_LEVEL * level / _VARIABLE_LEVEL
            )
            if square_odds[at]:
                p_values[at] = min(p_values[at], p)
    passed, curved = usable & (odds > 0), usable & (square_odds > _NEGLIGIBLE_ODDS)
    odds += _borrowed(evidence, whitened, signal * passed, level / 10)
    odds = np.maximum(odds, square_odds * curved)
    odds[~usable | (odds < _NEGLIGIBLE_ODDS)] = 0.0

    # Shares sum to 1, so a variable's moments overlap; this keeps its strength as stated.
    ranks = np.array([len(rows) for rows in whitened])
    overlap = np.bincount(owners, ~spare, count) / np.maximum(ranks, 1)
    variances = evidence.spread.diagonal() * overlap[owners]

    def slack() -> Floats:
        by_moment = np.where(spare, (square_odds * curved)[owners], odds[owners])
        matched = (by_moment > 0) & (variances > 0)
        return np.divide(variances, by_moment, out=np.full(len(owners), np.inf), where=matched)

    joint = 0.0 if gaps is None else _joint(evidence, gaps, slack(), usable[owners] & ~spare)
    odds += joint * usable * (ranks > 0)
    return Guide(
        p_values, passed | curved, curved, np.maximum(explained, 0), odds, joint > 0, slack()
    )


def _joint(evidence: Dependence, gaps: Floats, slack: Floats, counted: Bools) -> float:
    """Odds for every variable, where the gaps left open matter together if not one by one.

    Once the whole shift is known to matter, a hint is enough: weak modifiers that are left out
    cost more in bias than idle variables cost in noise.
    """
    root = evidence.root(slack)
    left = gaps - evidence.spread @ (root.T @ (root @ gaps))
    whole, rest = (evidence.wald(evidence.closing(each, counted)[None]) for each in (gaps, left))
    p_rest, _, odds = _weigh(*rest, _VARIABLE_LEVEL)
    if p_rest < _HINT_LEVEL:
        odds = max(odds, _weigh(*whole, _VARIABLE_LEVEL)[2])
    return odds if odds > _NEGLIGIBLE_ODDS else 0.0


def _weigh(wald: float, df: int, level: float) -> tuple[float, float, float]:
    """The p-value, the total signal in units of noise, and the odds.

    The odds rise slowly from 0 at the critical value, because a variable that only just passes
    has usually been lucky, and then steeply, so that a clear modifier leaves no bias.
    """
    if df == 0:
        return 1.0, 0.0, 0.0
    return chdtrc(df, wald), wald - df, max(wald / chdtri(df, level) - 1, 0) ** 3


def _borrowed(evidence: Dependence, whitened: list[Floats], signal: Floats, level: float) -> Floats:
    """Odds that a variable gets from those it moves with, since it may be their cause.

    A variable with squared correlation ρ² to one that passed carries ρ² of its signal.
    The part of ρ² that chance reaches at `level` does not count.
    """
    odds = np.zeros(len(signal))
    for lender in np.flatnonzero(signal):
        lent = whitened[lender] @ evidence.spread
        for at, rows in enumerate(whitened):
            pairs = len(lent) * len(rows)
            if pairs and at != lender:
                by_chance = chdtri(pairs, level) / evidence.n
                shared = np.square(lent @ rows.T).sum() - by_chance
                odds[at] += max(shared, 0) * signal[lender] / pairs
    return odds
