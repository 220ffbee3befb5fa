"""95% intervals for the population's s-value."""

from functools import lru_cache

import numpy as np
from scipy.special import chdtri, ndtri

from svengine.arrays import Floats
from svengine.cells import Cells
from svengine.noise import Evidence
from svengine.problem import Problem
from svengine.solvers.linear import lower_to_zero

_DRAWS = 200
_TAIL = 4  # draws beyond each end: the fifth of 200 is the 2.5% point
_TAIL_SPLIT = np.array([0.0, 0.08, 0.35, 1.0])  # of an end bin, from the outside in


def overall_interval(problem: Problem, witness: Floats | None, kl: float) -> tuple[float, float]:
    """A t interval on the scale √(2·kl), on which the estimate is close to normal."""
    sample = problem.sample
    if witness is None:  # the rows that would allow a flip may just not have been drawn
        return 0.0, 1 - 0.025 ** (1 / sample.independent_units)
    radius = np.sqrt(2 * kl)
    if radius > 1e-6:
        # By the envelope theorem, a row's influence on kl is 1 − witness / base.
        error = np.sqrt(sample.variance(witness / sample.base - 1)) / radius
    else:
        error = problem.std_error / (np.sqrt(sample.base @ problem.influence**2) or 1.0)
    reach = problem.critical_value * error
    return float(np.exp(-((radius + reach) ** 2) / 2)), float(
        np.exp(-(max(radius - reach, 0) ** 2) / 2)
    )


def linear_kl(evidence: Evidence, threshold: float) -> float:
    """The KL of a flip if the estimate were the mean of the cell effects."""
    margins = evidence.effects - threshold
    side = np.sign(evidence.shares @ margins)
    return float(lower_to_zero(evidence.shares, side * margins[None]).kl[0])


def directional_interval(
    problem: Problem, cells: Cells, evidence: Evidence, threshold: float, kl: float
) -> tuple[float, float]:
    """Redraw the estimate and the noise-free cell effects, and solve again for each draw."""
    if not evidence.testable:
        return 0.0, 1.0
    # The few bins that clusters allow are too wide for their means to vouch for their tails.
    coarse = cells.binned and cells.clusters is not None
    if evidence.all_clear and np.isinf(kl) and not coarse:
        return 0.0, 0.0
    gap = abs(problem.estimate - threshold)
    side = 1.0 if problem.estimate >= threshold else -1.0
    df = problem.degrees_of_freedom
    if cells.clusters is not None and not cells.are_clusters:
        df = max(int(cells.clusters.sum()) - len(cells.clusters), 1)
    scales, errors, noise, jitter = _draws(len(cells.shares), min(df, 1000))
    gaps = np.maximum(gap + problem.std_error * errors, 0.0)
    observed = side * evidence.deviations
    signals = _redrawn_signals(evidence, observed, noise, jitter)
    if coarse:  # what passed for noise inside such bins may be the trend itself
        signals /= np.sqrt(np.clip(1 - evidence.noise_share, 0.5, 1.0))
    if cells.clusters is not None:  # the clusters are a sample too, and so is their spread
        signals *= scales[:, None]

    shares = evidence.shares
    fine_shares, fine = _with_finer_tails(cells, signals)
    # The sample's true KL shows how far the estimand is from linear.
    sample_linear = lower_to_zero(shares, gap + observed[None]).kl[0]
    if np.isinf(sample_linear) and np.isfinite(kl):
        with np.errstate(divide="ignore", invalid="ignore"):
            drawn = kl * (gaps / gap) ** 2 * (shares @ observed**2) / (signals**2 @ shares)
    else:
        drawn = lower_to_zero(fine_shares, gaps[:, None] + fine, tolerance=1e-6).kl
        if np.isfinite(kl) and sample_linear > 0 and kl > 0:
            drawn = drawn * (kl / sample_linear)
    s = np.sort(np.exp(-np.nan_to_num(drawn)))
    has_flip = np.isfinite(kl) and evidence.p_beyond < 0.05
    return float(s[_TAIL]) if has_flip else 0.0, float(s[-1 - _TAIL])


@lru_cache(maxsize=128)
def _draws(cells: int, df: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Seeded scales, errors of the estimate, and two sets for the cells; all stratified."""
    generator = np.random.default_rng(0)
    strata = (np.arange(_DRAWS) + 0.5) / _DRAWS
    columns = np.repeat(ndtri(strata)[:, None], 2 * cells + 1, axis=1)
    normal = generator.permuted(columns, axis=0)
    heavy = np.sqrt(df / chdtri(df, generator.permutation(strata)))
    errors = normal[:, : cells + 1] * heavy[:, None]
    return heavy, errors[:, 0], errors[:, 1:], normal[:, cells + 1 :]


def _redrawn_signals(evidence: Evidence, observed: Floats, noise: Floats, jitter: Floats) -> Floats:
    """True deviations of the cells that, with drawn noise, would vary as much as observed."""
    shares, covariance = evidence.shares, evidence.covariance
    if covariance.ndim == 1:
        noise, jitter = noise * np.sqrt(covariance), jitter * np.sqrt(covariance)
    else:
        values, vectors = np.linalg.eigh(covariance)
        root = (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T
        noise, jitter = noise @ root, jitter @ root
    noise -= (noise @ shares)[:, None]
    # The pattern is the observed one to the extent that it is signal, and is otherwise unknown.
    signal_share = max(1 - evidence.noise_share, 0.1)
    pattern = np.sqrt(signal_share) * observed + jitter - (jitter @ shares)[:, None]
    pattern /= np.sqrt(pattern**2 @ shares + 1e-300)[:, None]
    # Its size solves |size × pattern + noise|² = |observed|².
    overlap = (pattern * noise) @ shares
    room = overlap**2 + shares @ observed**2 - noise**2 @ shares
    return pattern * np.maximum(np.sqrt(np.maximum(room, 0.0)) - overlap, 0.0)[:, None]


def _with_finer_tails(cells: Cells, effects: Floats) -> tuple[Floats, Floats]:
    """Split the two end bins, and continue the trend into them.

    A bin hides the variation inside it, most of all in the tails, which would make every
    continuous direction look more stable than it is.
    """
    shares, last = cells.shares, cells.ordered - 1
    if not cells.binned or last < 1:
        return shares, effects
    total = shares[: last + 1].sum()
    parts = [(shares[1:last], effects[:, 1:last]), (shares[last + 1 :], effects[:, last + 1 :])]
    for end, inner in ((0, 1), (last, last - 1)):
        own, next_ = shares[end] / total, shares[inner] / total
        centre, neighbour = _normal_centres(np.array([0.0, own, min(own + next_, 1.0)]))
        offsets = (_normal_centres(own * _TAIL_SPLIT) - centre) / (centre - neighbour)
        if cells.low[end] == cells.high[end]:  # one value has no inside
            offsets[:] = 0.0
        trend = effects[:, [end]] - effects[:, [inner]]
        parts.append((shares[end] * np.diff(_TAIL_SPLIT), effects[:, [end]] + trend * offsets))
    return np.concatenate([each for each, _ in parts]), np.hstack([each for _, each in parts])


def _normal_centres(edges: Floats) -> Floats:
    """The mean of a standard normal between each pair of its quantiles."""
    density = np.exp(-(ndtri(edges) ** 2) / 2) / np.sqrt(2 * np.pi)
    return -np.diff(density) / np.diff(edges)
