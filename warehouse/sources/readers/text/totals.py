"""Testing whether a row's numbers are the sums or means of the rows above it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A number this many times the largest of the others, and this near their sum, is that sum. The
# allowance is for sums of values that the file shows rounded.
_FAR, _NEAR = 2, 0.005
_ENOUGH = 5  # values other than zero, so that 1, 2, 3 is no sum
_TELLING = 1000  # in its last digit. Shorter numbers add up by chance, somewhere in a long file.
_TELLING_IF_APART = 30  # where the sums are also far larger than every other number
_STALE = 10  # times the largest of the others: so far out, about their sum is an outdated sum
_MANY = 20  # whole numbers, below which a fraction is no row's own value


class _Cell(NamedTuple):
    """A number that may sum up the others of its column."""

    value: float
    others: np.ndarray
    total: float
    size: int  # how many of the others are numbers


class Totals(NamedTuple):
    """The columns of numbers that an audit uses."""

    columns: list[np.ndarray]  # with NaN for all but numbers
    row_numbers: np.ndarray  # in the file, by which rows go here

    def chance(self, row: int, end: int) -> float:
        """How likely a row of data is to come as near to summing up the rows before `end`."""
        cells, chance = self._cells(row, end), 1.0
        if any(map(_is_sum, cells)):
            return 0.0
        for cell in cells:
            if (nearness := _nearness(cell)) is None:
                return 1.0
            chance *= nearness
        return chance

    def is_outside(self, row: int, end: int) -> bool:
        """Whether one of its numbers lies far beyond the others before `end`."""
        return any(_is_far(cell.value, cell.others) for cell in self._cells(row, end))

    def gives(self, statistic: Callable[[np.ndarray], float], row: int, end: int) -> bool:
        """Whether each of its numbers is that statistic of the others, as far as it is shown."""
        cells = self._cells(row, end)
        return bool(cells) and all(
            math.isclose(value, statistic(others), rel_tol=_NEAR, abs_tol=_last_digit(value) / 2)
            for value, others, *_ in cells
        )

    def subtotals(self, keep: np.ndarray) -> np.ndarray:
        """Which of the kept rows are beyond doubt sums of others among them."""
        found = np.zeros(np.count_nonzero(keep), bool)
        for column in self.columns:
            values = np.nan_to_num(column[keep], copy=False)
            found |= _closing_sums(values) | _closing_sums(values[::-1])[::-1] | _sums_apart(values)
        return found

    def _cells(self, row: int, end: int) -> list[_Cell]:
        """The row is at or after `end`, or else it is the first."""
        index, stop = (bisect_left(self.row_numbers, number) for number in (row, end))
        if row not in self.row_numbers[index : index + 1]:
            return []
        cells, is_first = [], index < stop
        for values in self.columns:
            value, others = values.item(index), values[(index + 1) * is_first : stop]
            known = others == others
            if value == value and (size := int(np.count_nonzero(known))) > 1:
                cells.append(_Cell(value, others, float(others.sum(where=known)), size))
        return cells


def _closing_sums(values: np.ndarray) -> np.ndarray:
    """The values that each sum up the run of those before them, if the first run shows it."""
    found, sums = np.zeros(len(values), bool), np.cumsum(values[:-1])
    first = next(
        (
            int(index) + 1
            for index in np.flatnonzero(np.abs(values[1:] / sums - 1) < 1e-7)
            if abs(sums[index]) >= _TELLING * _last_digit(sums[index])
            and _is_plainly_a_sum(sums[index] / 2, values[: index + 1])
        ),
        None,
    )
    if first is not None:
        found[first], total, run = True, 0.0, 0
        for index, value in enumerate(values[first + 1 :].tolist(), first + 1):
            found[index] = run > 1 and total != 0 and math.isclose(value, total, rel_tol=1e-7)
            total, run = (0.0, 0) if found[index] else (total + value, run + 1)
    return found


def _sums_apart(values: np.ndarray) -> np.ndarray:
    """The largest values, wherever they stand, if they add up to just what the rest do."""
    if len(values) > _ENOUGH and values.min() >= 0:
        rising = np.sort(values)
        sums = np.cumsum(rising)
        half = sums[-1] / 2
        last = int(np.searchsorted(sums, half * (1 - 1e-9)))  # of the rest
        if (
            math.isclose(sums[last], half)
            and half >= _TELLING_IF_APART * _last_digit(half)
            and _is_plainly_a_sum(rising[last + 1], rising[: last + 1])
        ):
            return values > rising[last]
    return np.zeros(len(values), bool)


def _is_sum(cell: _Cell) -> bool:
    value, others, total, _ = cell
    is_half = math.isclose(2 * value, total, rel_tol=1e-5)  # as a grand total is, below subtotals
    is_near = abs(value - total) <= _NEAR * abs(total)
    return (is_near or is_half) and _is_plainly_a_sum(total, others)


def _nearness(cell: _Cell) -> float | None:
    """How often a value of its column lies as near to the sum, mean or count. None if not near."""
    value, others, total, size = cell
    last_digit = _last_digit(value)
    rounding = 0.51 * last_digit
    allowances = [(total, rounding), (total / size, rounding)]
    if value == size and size - 1 not in others:  # or the column counts up from 0
        allowances.append((size, 0.0))
    if last_digit < 1:  # a sum of values that have more digits than the file shows
        allowances.append((total, rounding * math.sqrt(size)))
    for target, allowance in allowances:
        if abs(value - target) <= allowance:
            if _is_far(value, others):
                return 1 / size**2
            if value % 1 and size >= _MANY and not np.nansum(others % 1):
                return 0.0
            share = np.sum(np.abs(others - target) <= allowance) / size
            chance = share + max(allowance, rounding) / (np.nanstd(others) or rounding)
            return min(chance, 1.0 if share else 0.5)
    is_stale = total and 0.5 < value / total < 2 and abs(value) > _STALE * np.nanmax(abs(others))
    return 0.01 if is_stale else None


def _last_digit(value: float) -> float:
    """What a unit of its last digit is worth: 0.01 for 12.34, and 1 for any whole number."""
    digits, _, exponent = f"{abs(value):.10e}".partition("e")
    return min(10.0 ** (int(exponent) + 2 - len(digits.rstrip("0"))), 1.0)


def _is_far(value: float, others: np.ndarray) -> bool:
    return abs(value) > _FAR * np.nanmax(np.abs(others), initial=0)


def _is_plainly_a_sum(total: float, others: np.ndarray) -> bool:
    return _is_far(total, others) and int(np.count_nonzero(np.nan_to_num(others))) >= _ENOUGH
