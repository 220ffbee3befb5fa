"""What pooling needs from one audit: aggregates that depend on no other study.

A summary holds the estimate, its standard error and `n`, and also
- "directions": for each, its p-value and its bins. A bin has a label or a range, its `share` of
  the weight, its `pull` (the sum of weight × influence, in standard errors) and that pull's
  sampling variance, `noise`. A bin of missing values comes last. False and True are the ranges 0
  and 1, marked "truth_values".
- "moments": the covariates' means, and how the influence function depends on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svengine.arrays import Floats, Ints, sums_by
from svengine.errors import ArgumentError
from svengine.problem import Problem
from svengine.results import Audit
from svengine.sample import Sample, as_numbers, is_quantity
from svengine.solvers.weights import effective_size
from svengine.transport.guide import measure_dependence
from svengine.transport.variables import fences, levels_of, observed_mean, recode

Summary = dict[str, Any]
RARE = "(rare levels)"
MAX_MOMENTS = 100

_MAX_LEVELS = 64
_MAX_VALUES = 32  # a number with more is cut into ranges
_MAX_RANGES = 24
_MAX_MOMENT_LEVELS = 12
_DECIMALS = 6


def summarise_study(audit: Audit) -> Summary:
    """A small, JSON-ready record of an audit, for `combine_studies`."""
    if (problem := getattr(audit, "problem", None)) is None:
        raise ArgumentError("summarise_study takes a fresh result of sv.audit.")
    sample = problem.sample
    summary: Summary = {
        "estimate": _plain(audit.estimate),
        "std_error": _plain(audit.std_error),
        "n": effective_size(sample.base, sample.counts),
    }
    spread = np.sqrt(sample.variance(problem.influence))
    if not (summary["std_error"] and spread > 0):
        return summary
    influence = problem.influence / spread
    directions = {}
    for along, columns in audit.direction_columns.items():
        result = audit.results[along]
        directions[along] = {
            "p": _plain(result.p_heterogeneity) if result.movable and result.testable else None,
            "bins": _bins(sample, columns, influence),
        }
    single = [columns[0] for columns in audit.direction_columns.values() if len(columns) == 1]
    return summary | {
        "worst": audit.worst_direction,
        "directions": directions,
        "moments": _moments(problem, influence, single),
    }


class Covariate(NamedTuple):
    levels: Sequence[str | None]  # [None] for a number
    means: Floats  # over the rows that have it
    centred: Callable[[slice], Floats]  # its moments on a block of rows; 0 where it is missing


def read_covariate(sample: Sample, name: str) -> Covariate | None:
    """A number with its strays capped, or the indicators of levels. None if it has no use."""
    column = sample.column(name)
    if is_quantity(column):
        values = _finite(column)
        if np.isnan(values).all():
            return None
        low, high = fences(values)
        capped = values.clip(low, high)
        least, most = np.nanmin(capped), np.nanmax(capped)
        mean = observed_mean(capped[None], sample.base).clip(least, most)  # exact for a constant
        return Covariate(
            [None], mean, lambda rows: _or_zero(values[None, rows].clip(low, high) - mean)
        )
    codes, levels = _common_levels(*levels_of(column), sample, _MAX_MOMENT_LEVELS)
    if levels in ([], [RARE]):
        return None
    shares = sums_by(codes + 1, sample.base)[1:]
    shares /= shares.sum()
    by_code = np.column_stack([np.eye(len(levels)) - shares[:, None], 0 * shares])
    compact = codes.astype(np.int8)
    return Covariate(levels, shares, lambda rows: by_code[:, compact[rows]])


def _or_zero(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0.0, values)


def cut_shares(cells: int) -> Floats:
    """Shares of the weight at which to cut. Cells are finest in the tails, where shifts show."""
    return np.sin(np.arange(1, cells) * (np.pi / 2 / cells)) ** 2


def _plain(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def _finite(column: pd.Series) -> Floats:
    values = as_numbers(column)
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def _bins(sample: Sample, columns: Sequence[str], influence: Floats) -> Summary | None:
    """None where bins cannot be compared between studies."""
    bins: Summary
    if len(columns) == 1 and is_quantity(sample.column(columns[0])):
        codes, low, high = _ranges(_finite(sample.column(columns[0])), sample)
        bins, count = {"low": low.tolist(), "high": high.tolist()}, len(low)
        if sample.column(columns[0]).dtype.kind == "b":
            bins["truth_values"] = True
    elif crossed := _crossed_levels(sample, columns):
        codes, levels = _common_levels(*crossed, sample, _MAX_LEVELS)
        bins, count = {"levels": levels}, len(levels)
    else:
        return None
    if count == 0:
        return None
    codes[codes < 0] = count
    scores = sample.base * influence
    squares = scores**2 if sample.counts is None else scores**2 / sample.counts
    shares = sums_by(codes, sample.base, count + 1)
    share_effect, pull_effect = _design_effects(sample, codes, shares, influence, "low" in bins)
    sums = {
        "share": shares,
        "pull": sums_by(codes, scores, count + 1),
        "noise": sums_by(codes, squares, count + 1) * pull_effect,
    }
    bins |= {name: values.round(_DECIMALS).tolist() for name, values in sums.items()}
    return bins | {"n": effective_size(sample.base, sample.counts) / share_effect}


def _ranges(values: Floats, sample: Sample) -> tuple[Ints, Floats, Floats]:
    """Each row's range, or −1, and the ranges' ends."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    ordered = values[order]
    if not len(order):
        return np.full(len(values), -1), ordered, ordered
    changes = ordered[1:] != ordered[:-1]
    if np.count_nonzero(changes) + 1 <= min(_MAX_VALUES, 2 * sample.n / 3):
        starts = np.append(0, np.flatnonzero(changes) + 1)
    else:
        starts = _range_starts(ordered, sample.base[order], sample.n)
    ends = np.append(starts[1:], len(order))
    codes = np.full(len(values), -1)
    codes[order] = np.repeat(np.arange(len(starts), dtype=np.int8), ends - starts)
    return codes, ordered[starts], ordered[ends - 1]


def _range_starts(ordered: Floats, weights: Floats, n: int) -> Ints:
    """Tied values go by the middle of their weight, so a common one gets a range of its own."""
    reached = np.cumsum(weights, out=weights)
    least = min(3 / n, 0.5)
    marks = reached[-1] * cut_shares(min(max(n // 6, 2), _MAX_RANGES)).clip(least, 1 - least)
    held = ordered[np.searchsorted(reached, marks)]
    left, right = np.searchsorted(ordered, held), np.searchsorted(ordered, held, "right")
    middles = (reached[left - 1] * (left > 0) + reached[right - 1]) / 2
    starts = np.union1d(0, np.where(middles <= marks, right, left))
    return starts[starts < len(ordered)]


def _crossed_levels(sample: Sample, columns: Sequence[str]) -> tuple[Ints, list[str]] | None:
    """None for a learned direction, or a cross with a continuous one, whose cells are local."""
    if not columns:
        return None
    codes, levels = levels_of(sample.column(columns[0]))
    for name in columns[1:]:
        more, names = levels_of(sample.column(name))
        if max(len(levels), len(names)) > min(_MAX_VALUES, sample.n / 3):
            return None
        codes = np.where((codes < 0) | (more < 0), -1, codes * len(names) + more)
        levels = [f"{first} × {second}" for first in levels for second in names]
    return codes, levels


def _common_levels(
    codes: Ints, levels: list[str], sample: Sample, most: int
) -> tuple[Ints, list[str]]:
    """Keeps the commonest levels that occur. Among many, one row is an identifier, not a level."""
    rows = np.bincount(codes + 1, sample.counts, len(levels) + 1)[1:]
    kept = rows > (1 if np.count_nonzero(rows) > min(most, sample.n / 2) else 0)
    kept[np.argsort(-rows, kind="stable")[most:]] = False
    names = [levels[at] for at in np.flatnonzero(kept)]
    codes = recode(codes, np.where(kept, kept.cumsum() - 1, len(names)))
    return codes, [*names, RARE] if rows[~kept].any() else names


def _design_effects(
    sample: Sample, codes: Ints, shares: Floats, influence: Floats, ordered: bool
) -> tuple[float, float]:
    """How much clusters inflate the variance of the shares and of the pulls, on a few splits."""
    if sample.clusters is None:
        return 1.0, 1.0
    if ordered:
        splits = [codes <= at for at in np.searchsorted(shares.cumsum(), [0.25, 0.5, 0.75])]
    else:
        splits = [codes == at for at in np.argsort(-shares)[:4]]
    contrasts = [split - sample.base @ split for split in splits]
    as_rows = replace(sample, clusters=None)

    def effect(scores: list[Floats]) -> float:
        unclustered = sum(map(as_rows.variance, scores))
        return max(sum(map(sample.variance, scores)) / unclustered, 1.0) if unclustered else 1.0

    return effect(contrasts), effect([each * influence for each in contrasts])


def _moments(problem: Problem, influence: Floats, columns: Sequence[str]) -> Summary | None:
    """Matrices are stored as their upper triangles. None if there are no moments, or too many."""
    sample = problem.sample
    found = {name: each for name in columns if (each := read_covariate(sample, name))}
    names = [(name, level) for name, each in found.items() for level in each.levels]
    if not 0 < len(names) <= MAX_MOMENTS:
        return None

    def block(rows: slice) -> Floats:
        return np.vstack([each.centred(rows) for each in found.values()])

    evidence = measure_dependence(block, len(names), influence, sample)
    upper = np.triu_indices(len(names))
    return {
        "names": [list(name) for name in names],
        "means": [mean for each in found.values() for mean in each.means.tolist()],
        "spread": evidence.spread[upper].tolist(),
        "pull": evidence.pull.tolist(),
        "noise": evidence.noise[upper].tolist(),
    }
