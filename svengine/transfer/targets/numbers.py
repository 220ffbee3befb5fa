"""A number's moments, against a target's rows or its published mean."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from svengine.arrays import Floats
from svengine.data.binning import bin_count, even_shares, quantile_bins
from svengine.data.sample import Sample
from svengine.data.tables import as_numbers
from svengine.display import format_share, range_labels
from svengine.errors import DataError
from svengine.transfer.targets.variables import Options, Variable, indicators, observed_mean

_SQUARE = "mean square about the source's mean"
_SOURCE_TAIL = 0.01  # a source says little about values further out than this share of its rows
_MAX_CELLS = 10  # each further cell costs effective rows, and removes little bias
_FENCE_ROWS = 20_000  # enough to place a 1% quantile
_MOSTLY_OUT_OF_RANGE = 0.9  # share of the target at which there is no overlap to speak of
_OFTEN_BEYOND = 0.1  # share of the target in the source's tails: five times the source's own
_ROWS_BEYOND_BY_CHANCE = 5  # so many rows' worth of a like population may exceed a small source
_WILD = 15  # times the distance between the fences, which is about 100 times the 10–90% range
_FEW_WILD = 0.05  # more than this share is no slip of the finger


def number_in_rows(name: str, source: Sample, target: Sample, options: Options) -> Variable:
    """A number that has values in both tables."""
    ours = _numbers_of(source.column(name), "source")
    theirs = _numbers_of(target.column(name), "target")
    variable = _quantity(name, ours, theirs, source, target, options)
    # A mistyped year of birth must not steer the weights.
    if options.guided and (tamed := _without_strays(ours, theirs)):
        variable = replace(_quantity(name, *tamed, source, target, options), uncapped=variable)
        ours, theirs = (
            np.where(np.isnan(capped), np.nan, given)
            for capped, given in zip(tamed, (ours, theirs), strict=True)
        )
    lacking = _mean_out_of_range(name, ours, observed_mean(theirs[None], target.base)[0])
    if not lacking:
        return replace(variable, outside=_poor_overlap(name, ours, theirs, source, target))
    outside = _share_beyond(theirs, target.base, np.nanmin(ours), np.nanmax(ours))
    return replace(variable, lacking=lacking, unsupported=outside > _MOSTLY_OUT_OF_RANGE)


def published_mean(name: str, source: Sample, given: Mapping[str, float]) -> Variable:
    """A number with a mean in the target, and perhaps a standard deviation."""
    values, mean = _numbers_of(source.column(name), "source"), float(given["mean"])
    moments, rows, goals = ["mean"], [values], [mean]
    if "sd" in given and _has_three_values(values):
        centre = observed_mean(values[None], source.base)[0]
        moments.append(_SQUARE)
        rows.append((values - centre) ** 2)
        goals.append(given["sd"] ** 2 + (mean - centre) ** 2)
    lacking = _mean_out_of_range(name, values, mean)
    low, high = _bulk(values, _SOURCE_TAIL)
    thin = f"Poor overlap: the target's mean of {name!r} is {mean:.6g}, in the source's far tail."
    return Variable(
        name,
        moments,
        np.array(rows),
        np.array(goals),
        lacking=lacking,
        unsupported=bool(lacking),
        outside="" if low <= mean <= high or lacking else thin,
    )


def fences(values: Floats) -> tuple[float, float]:
    """Limits so far out (9 standard deviations, if normal) that what lies beyond is a stray."""
    low, high = _bulk(values, 0.1)
    reach = 3 * (high - low) or np.inf
    return low - reach, high + reach


def quantile_cells(values: Floats, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The least and the greatest value in each cell."""
    return quantile_bins(values, even_shares(bin_count(len(values), _MAX_CELLS)), weights)


def _quantity(
    name: str, ours: Floats, theirs: Floats, source: Sample, target: Sample, options: Options
) -> Variable:
    def variable(moments: list[str], encode: Callable[[Floats], Floats]) -> Variable:
        encoded = encode(theirs)
        return Variable(name, moments, encode(ours), observed_mean(encoded, target.base), encoded)

    plain = options.moments == "means" and not options.guided
    if plain or not _has_three_values(ours):
        return variable(["mean"], lambda values: values[None])
    if options.moments == "cells":
        low, high = quantile_cells(ours, None if source.is_even else source.base)
        labels = range_labels(low, high, dates=source.column(name).dtype.kind == "M")
        names, edges = [f"share with {name} {label}" for label in labels], high[:-1]

        def in_cells(values: Floats) -> Floats:
            codes = np.where(np.isnan(values), -1, np.searchsorted(edges, values))
            return indicators(name, codes, len(names))

        return variable(names, in_cells)
    centre = observed_mean(ours[None], source.base)[0]
    both = variable(["mean", _SQUARE], lambda values: np.array([values, (values - centre) ** 2]))
    return replace(both, spare_square=options.moments == "means")


def _without_strays(ours: Floats, theirs: Floats) -> tuple[Floats, Floats] | None:
    """Both sides with their strays capped, or None if they have none."""
    low, high = fences(ours)
    if _share_beyond(theirs, np.ones(len(theirs)), low, high) > _FEW_WILD:
        # What is common in the target is no stray, however far from the source it lies.
        their_low, their_high = fences(theirs)
        low, high = min(low, their_low), max(high, their_high)
    if not any(((side < low) | (side > high)).any() for side in (ours, theirs)):
        return None
    return _tamed(ours, low, high), _tamed(theirs, low, high)


def _tamed(values: Floats, low: float, high: float) -> Floats:
    """Caps the strays. A few wild ones count as missing: even capped, they would draw weight."""
    capped = values.clip(low, high)
    wild = np.abs(values - capped) > _WILD * (high - low)
    if wild.sum() <= _FEW_WILD * np.isfinite(values).sum():
        capped[wild] = np.nan
    return capped


def _poor_overlap(name: str, ours: Floats, theirs: Floats, source: Sample, target: Sample) -> str:
    ends = _bulk(ours, _SOURCE_TAIL)
    beyond = _share_beyond(theirs, target.base, *ends)
    if beyond < _OFTEN_BEYOND + _ROWS_BEYOND_BY_CHANCE / source.n:
        return ""
    return (
        f"Poor overlap: {format_share(beyond)} of the target has values of {name!r} that only "
        f"{format_share(_share_beyond(ours, source.base, *ends))} of the source reaches."
    )


def _numbers_of(column: pd.Series, side: str) -> Floats:
    values = as_numbers(column)
    if np.isinf(values).any():
        raise DataError(f"Column {column.name!r} has infinite values in the {side}.")
    return values


def _bulk(values: Floats, tail: float) -> Floats:
    """The two values beyond each of which about this share of the rows lies."""
    present = values[~missing] if (missing := np.isnan(values)).any() else values
    some = np.sort(present[:: len(present) // _FENCE_ROWS + 1])
    return some[[at := int(tail * len(some)), -1 - at]]


def _share_beyond(values: Floats, weights: Floats, low: float, high: float) -> float:
    """Among the rows that have a value."""
    beyond, missing = (values < low) | (values > high), np.isnan(values)
    return float(weights[beyond].sum() / (weights.sum() - weights[missing].sum()))


def _has_three_values(values: Floats) -> bool:
    """With only two, the mean fixes every other moment."""
    return bool(((values > np.nanmin(values)) & (values < np.nanmax(values))).any())


def _mean_out_of_range(name: str, values: Floats, mean: float) -> str:
    """A sentence if the target's `mean` lies outside all the source's `values`; else nothing."""
    low, high = np.nanmin(values), np.nanmax(values)
    rounding = 1e-12 * max(abs(low), abs(high))
    if low - rounding <= mean <= high + rounding:
        return ""
    return (
        f"Poor overlap: the target's mean of {name!r} is {mean:.6g}, outside the source's range, "
        f"{'above' if mean > high else 'below'} every one of its rows."
    )
