"""What pooling needs from one audit: aggregates that depend on no other study.

A summary holds the estimate, its standard error and `n`, and also
- "profile": what the forecast reads.
- "tally": the outcome's sums by arm, with the estimate's "error_shape" and a regression's "size".
- "directions": for each, its p-value and its bins. A bin has a label or a range, its `share` of
  the weight, its `pull` (the sum of weight × influence, in standard errors) and that pull's
  sampling variance, `noise`. A bin of missing values comes last. False and True are the ranges 0
  and 1, marked "truth_values".
- "moments": the covariates' means, and how the influence function depends on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from svengine.arrays import Floats, Ints, sums_by
from svengine.data.binning import bin_codes, quantile_bins, rare_levels
from svengine.data.events import Events
from svengine.data.sample import Sample
from svengine.data.tables import as_numbers, is_quantity
from svengine.errors import ArgumentError
from svengine.forecast import Profile
from svengine.problem import Problem
from svengine.results import Audit
from svengine.transfer.guide import measure_dependence
from svengine.transfer.targets.levels import levels_of, recode
from svengine.transfer.targets.numbers import fences
from svengine.transfer.targets.variables import observed_mean

Summary = dict[str, Any]
RARE = "(rare levels)"
# These limits keep a summary near 2 kB for each direction.
MAX_SUMMARY_MOMENTS = 100
_MAX_LEVELS = 64
_MAX_VALUES = 32  # a number with more is cut into ranges
_MAX_RANGES = 24
_MAX_MOMENT_LEVELS = 12
_DECIMALS = 6

# Up to this multiple, which about 7 degrees of freedom give, a study keeps the error that it
# reports, as it would in any other meta-analysis.
_UNSURE_ERROR = 1.25


def summarise_study(audit: Audit) -> Summary:
    """A small, JSON-ready record of an audit, for `combine_studies`.

    Args:
        audit: A fresh result of `sv.audit`; one that was pickled has left its rows behind.

    >>> import svengine as sv
    >>> audit = sv.audit(pd.DataFrame({"y": range(21)}), sv.Mean("y"), threshold=5)
    >>> round(sv.summarise_study(audit)["estimate"], 6)
    10.0

    Reference: Higgins, Thompson and Spiegelhalter (2009), "A re-evaluation of random-effects
    meta-analysis".
    """
    if (problem := getattr(audit, "problem", None)) is None:
        raise ArgumentError("summarise_study takes a fresh result of sv.audit.")
    sample = problem.sample
    # An error from a handful of rows is often small by luck, and would take over a pool.
    unsure = problem.safe_std_error > _UNSURE_ERROR * audit.std_error
    error = problem.safe_std_error if unsure else audit.std_error
    summary: Summary = {
        "estimate": _plain(audit.estimate),
        "std_error": _plain(error),
        "quantity": asdict(problem.quantity),
        "n": sample.effective_size,
    }
    events = problem.events and problem.events()
    if events is None and problem.model.is_linear and problem.model.values is not None:
        events = Events(problem.model.values)
    tally = events and events.tally(sample)
    if problem.error_note:
        why = problem.error_note.rstrip(".")
        summary |= {"std_error": None, "left_out": why[0].lower() + why[1:]}
        # A lift of −100% has no error of its own, but its counts tell.
        counts = tally and tally["link"] == "log" and min(tally["means"]) == 0
        return summary | {"tally": tally if counts else None}
    spread, skewness, freedom = sample.error_shape(problem.influence)
    summary |= {"profile": audit.forecast.profile.to_record(), "tally": tally}
    if tally:
        freedom = min(freedom, problem.degrees_of_freedom)
        shape = {
            "error": audit.std_error,
            "skewness": round(skewness, 4),
            "freedom": round(freedom),
        }
        summary |= {"error_shape": shape, "size": _regression_size(problem)}
    if not (summary["std_error"] and spread > 0):
        return summary
    influence = problem.influence * (audit.std_error / error / spread)
    directions = {}
    for along, columns in audit.direction_columns.items():
        result = audit.results[along]
        directions[along] = {
            "p": _plain(result.p_heterogeneity) if result.movable and result.testable else None,
            "bins": _bins(sample, columns, influence, summary["n"]),
        }
    single = [columns[0] for columns in audit.direction_columns.values() if len(columns) == 1]
    return summary | {
        "worst": audit.worst_direction,
        "directions": directions,
        "moments": _moments(problem, influence, single),
    }


def as_pooled(summary: Summary, profile: Profile, estimate: float, error: float) -> Summary:
    """A study's summary with other figures to pool, even if it was left out."""
    figures: Summary = {"estimate": float(estimate), "std_error": float(error)}
    profile = replace(profile, estimate=figures["estimate"], error=figures["std_error"])
    figures["profile"] = replace(profile, row_variance=error**2 * summary["n"]).to_record()
    return {key: value for key, value in summary.items() if key != "left_out"} | figures


def _regression_size(problem: Problem) -> float | None:
    """The residuals' variance over the estimate's, were they all alike: its design's worth."""
    model, base = problem.model, problem.sample.base
    if problem.quantity.shown_as == "ratio" or (residuals := model.residuals) is None:
        return None
    noise = base * residuals**2 * (1.0 if model.information is None else model.information)
    return _plain(problem.sample.effective_size * noise.sum() / (base @ problem.influence**2))


class Covariate(NamedTuple):
    """One variable as moments: a number's mean, or the shares of a category's levels."""

    levels: Sequence[str | None]  # [None] for a number
    means: Floats  # over the rows that have it
    centred: Callable[[slice], Floats]  # its moments on a block of rows; 0 where it is missing


def read_covariate(sample: Sample, name: str) -> Covariate | None:
    """A number with its strays capped, or the indicators of levels. None if it has no use."""
    column = sample.column(name)
    if is_quantity(column):
        return _number_covariate(_finite(column), sample)
    codes, levels = _common_levels(*levels_of(column), sample, _MAX_MOMENT_LEVELS)
    if levels in ([], [RARE]):
        return None
    shares = sums_by(codes + 1, sample.base)[1:]
    shares /= shares.sum()
    by_code = np.column_stack([np.eye(len(levels)) - shares[:, None], 0 * shares])
    compact = codes.astype(np.int8)
    return Covariate(levels, shares, lambda rows: by_code[:, compact[rows]])


def _number_covariate(values: Floats, sample: Sample) -> Covariate | None:
    if np.isnan(values).all():
        return None
    low, high = fences(values)
    capped = values.clip(low, high)[None]
    # Kept within the values' range, a constant's mean is exact, and its gaps are 0.
    mean = observed_mean(capped, sample.base).clip(np.nanmin(capped), np.nanmax(capped))

    def centred(rows: slice) -> Floats:  # by block, so that no copy of the column is held
        gaps = values[None, rows].clip(low, high) - mean
        gaps[np.isnan(gaps)] = 0.0
        return gaps

    return Covariate([None], mean, centred)


def cut_shares(cells: int) -> Floats:
    """Shares of the weight at which to cut. Cells are finest in the tails, where shifts show."""
    return np.sin(np.arange(1, cells) * (np.pi / 2 / cells)) ** 2


def _plain(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None


def _finite(column: pd.Series) -> Floats:
    """An infinite value counts as missing."""
    values = as_numbers(column)
    return np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values


def _bins(sample: Sample, columns: Sequence[str], influence: Floats, n: float) -> Summary | None:
    """None where bins cannot be compared between studies. `n` is the effective size."""
    bins: Summary
    if len(columns) == 1 and is_quantity(column := sample.column(columns[0])):
        codes, low, high = _ranges(_finite(column), sample)
        bins, count = {"low": low.tolist(), "high": high.tolist()}, len(low)
        if column.dtype.kind == "b":
            bins["truth_values"] = True
    elif crossed := _crossed_levels(sample, columns):
        codes, levels = _common_levels(*crossed, sample, _MAX_LEVELS)
        bins, count = {"levels": levels}, len(levels)
    else:
        return None
    if count == 0:
        return None
    codes[codes < 0] = count
    shares = sums_by(codes, sample.base, count + 1)
    share_effect, pull_effect = _design_effects(sample, codes, shares, influence, "low" in bins)
    scores = sample.base * influence
    pulls = sums_by(codes, scores, count + 1)
    scores **= 2
    noise = sums_by(codes, scores if sample.counts is None else scores / sample.counts, count + 1)
    sums = np.array([shares, pulls, noise * pull_effect]).round(_DECIMALS).tolist()
    return bins | dict(zip(("share", "pull", "noise"), sums, strict=True)) | {"n": n / share_effect}


def _ranges(values: Floats, sample: Sample) -> tuple[Ints, Floats, Floats]:
    """Each row's range, and the ranges' ends. The end ranges hold at least three rows."""
    least = min(3 / sample.n, 0.5)
    shares = cut_shares(min(max(sample.n // 6, 2), _MAX_RANGES)).clip(least, 1 - least)
    weights = None if sample.is_even else sample.base
    low, high = quantile_bins(values, shares, weights, min(_MAX_VALUES, 2 * sample.n // 3))
    return bin_codes(values, low).astype(np.intp), low, high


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
    rows = np.bincount(codes + 1, sample.counts, len(levels) + 1)[1:].astype(float)
    many = np.count_nonzero(rows) > min(most, sample.n / 2)
    kept = ~rare_levels(rows, most, fewest=2 if many else 1)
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
    as_rows = replace(sample, clusters=None, strata=None)

    def effect(scores: list[Floats]) -> float:
        unclustered = sum(map(as_rows.variance, scores))
        return max(sum(map(sample.variance, scores)) / unclustered, 1.0) if unclustered else 1.0

    return effect(contrasts), effect([each * influence for each in contrasts])


def _moments(problem: Problem, influence: Floats, columns: Sequence[str]) -> Summary | None:
    """Matrices are stored as their upper triangles. None if there are no moments, or too many."""
    sample = problem.sample
    found = {name: each for name in columns if (each := read_covariate(sample, name))}
    names = [(name, level) for name, each in found.items() for level in each.levels]
    if not 0 < len(names) <= MAX_SUMMARY_MOMENTS:
        return None

    def block(rows: slice) -> Floats:
        return np.vstack([each.centred(rows) for each in found.values()])

    evidence = measure_dependence(block, len(names), influence, sample)
    upper = ~np.tri(len(names), k=-1, dtype=bool)
    return {
        "names": [list(name) for name in names],
        "means": [mean for each in found.values() for mean in each.means.tolist()],
        "spread": evidence.spread[upper].tolist(),
        "pull": evidence.pull.tolist(),
        "noise": evidence.noise[upper].tolist(),
    }
