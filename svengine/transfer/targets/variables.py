"""One variable's moments in the source, beside the values that the target gives them."""

from dataclasses import dataclass

import numpy as np

from svengine.arrays import Floats, Ints
from svengine.display import format_list
from svengine.errors import TooLargeError

MAX_MOMENTS = 1_000  # a step of the solver costs their square for each row
MAX_MOMENT_VALUES = 500_000_000  # 4 GB


@dataclass(frozen=True)
class Variable:
    """q moments. Rows where the variable is missing hold NaN."""

    name: str
    moments: list[str]
    values: Floats  # (q, n) on the source's rows
    goals: Floats  # (q,) the target's means of them
    target_values: Floats | None = None  # (q, m), unless the target is published figures
    spare_square: bool = False  # the last moment is a square, to be matched only on evidence
    lacking: str = ""  # what the target has and the source does not
    unsupported: bool = False  # that is a large part of the target
    unseen: float = 0.0  # the target's share in levels that the source lacks; `goals` leave it out
    outside: str = ""  # a part of the target lies beyond the source, though its mean does not
    uncapped: "Variable | None" = None  # the same moments as given, if strays were capped here


@dataclass(frozen=True)
class Options:
    moments: str  # "means", "second" or "cells"
    guided: bool


def observed_mean(values: Floats, weights: Floats) -> Floats:
    """The weighted means of (q, n) values, over the rows that have them."""
    means = values @ weights
    if np.isfinite(means).all():
        return means
    observed = ~np.isnan(values[0])
    return values[:, observed] @ weights[observed] / weights[observed].sum()


def indicators(name: str, codes: Ints, count: int) -> Floats:
    """(count, n): 1 in each row's own level."""
    if count > MAX_MOMENTS or count * len(codes) > MAX_MOMENT_VALUES:
        raise TooLargeError(
            f"{name!r} has {count:,} levels on {len(codes):,} rows; the limits are "
            f"{MAX_MOMENTS:,} moments and {MAX_MOMENT_VALUES:,} values. Group its levels, or "
            "leave it out."
        )
    values = (codes == np.arange(count)[:, None]).astype(float)
    values[:, codes < 0] = np.nan
    return values


def quoted(names: list[str]) -> str:
    return format_list([repr(name) for name in names], most=9)
