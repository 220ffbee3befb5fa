"""Array types and the few array operations that every layer uses."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

_BLOCK_VALUES = 65_536  # 512 kB: a block and its weighted copy stay in the processor's cache


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices that walk over `rows` rows of `width` values each, in cache-sized steps."""
    step = max(_BLOCK_VALUES // max(width, 1), 512)
    return (slice(start, start + step) for start in range(0, rows, step))


def sums_by(codes: Ints, values: Floats, groups: int = 0) -> Floats:
    """The sum of `values` within each group."""
    return np.bincount(codes, values, groups).astype(np.float64, copy=False)
