"""An estimate as its reader expects it: a ratio as a ratio, a lift in percent, a date as a date."""

import math
from dataclasses import dataclass

from svengine.display.numbers import (
    MISSING,
    format_date,
    format_exact,
    format_number,
    format_to_precision,
)

_SUFFIXES = {"percent": "%", "days": " days"}
_NO_MARGIN = 1e-6  # of a value
LARGEST_LOG = 700.0  # beyond it, exp overflows


@dataclass(frozen=True)
class Notation:
    """Writes values that are on an estimand's own scale. `shown_as` is its `Quantity`'s.

    >>> Notation("ratio").estimate(-0.5, -0.8, -0.2)
    '0.61 [0.45, 0.82]'
    >>> Notation("percent").side(True, 0.05)
    'above 5%'
    """

    shown_as: str | None = None

    def shown(self, value: float) -> float:
        """The number that stands for a value."""
        if self.shown_as == "ratio":
            return math.inf if value > LARGEST_LOG else math.exp(value)
        return 100 * value if self.shown_as == "percent" else value

    def value(self, value: float | None, precision: float | None = None) -> str:
        """Rounded where `precision`, such as its standard error, has its second digit."""
        if value is None or math.isnan(value):
            return MISSING
        if self.shown_as == "date" and math.isfinite(value):
            return format_date(value if 0 < (precision or 1) < 0.1 else math.floor(value))
        if self.shown_as == "rounded":
            precision = _margin_of_row(value, precision)
            value = self.rounded(value, precision)
        if precision and self.shown_as == "ratio":
            # The margin of a logarithm is relative. A wide interval's ends keep two digits.
            precision = min(precision, 0.99) * _unit_of(self.shown(value))
        elif precision:
            precision = self.shown(precision)
        return format_to_precision(self.shown(value), precision) + self._suffix

    def rounded(self, value: float, precision: float | None) -> float:
        """Where the estimate is one row's own value, as a quantile is, no more than is shown."""
        if self.shown_as != "rounded" or not value or not math.isfinite(value):
            return value
        decimals = 1 - math.floor(math.log10(_margin_of_row(value, precision)))
        return round(value, decimals) or float(f"{value:.1g}")

    def within(self, value: float | None, low: float | None, high: float | None) -> str:
        """A value, with the digits that the width of an interval supports."""
        return self.value(value, None if low is None or high is None else (high - low) / 2)

    def from_to(self, low: float | None, high: float | None) -> str:
        """An interval in a sentence."""
        return f"{self.within(low, low, high)} to {self.within(high, low, high)}"

    def interval(self, low: float | None, high: float | None) -> str:
        """An interval in brackets."""
        if low is None or high is None or math.isnan(low) or math.isnan(high):
            return MISSING
        return f"[{self.within(low, low, high)}, {self.within(high, low, high)}]"

    def estimate(self, value: float | None, low: float | None, high: float | None) -> str:
        """An estimate followed by its interval, where it has one."""
        return f"{self.within(value, low, high)} {self.interval(low, high)}".removesuffix(
            f" {MISSING}"
        )

    def beside(self, value: float, precision: float | None, threshold: float) -> str:
        """A value with digits enough to show on which side of the threshold it lies."""
        if self.shown_as == "rounded" or not 0 < (precision or 0) < math.inf:
            precision = _margin_of_row(value, precision)
        distance = abs(value - threshold)
        return self.value(value, min(precision or math.inf, 9 * distance or math.inf))

    def exact(self, value: float | None) -> str:
        """A value that was set, such as a threshold."""
        if value is None:
            return MISSING
        if self.shown_as == "date":
            return format_date(value)
        text = format_exact(self.shown(value))
        if self.shown_as == "ratio" and len(text) > 8:  # it was set as a logarithm
            text = format_number(self.shown(value), 4)
        return text + self._suffix

    def side(self, above: bool, threshold: float) -> str:
        """One side of a threshold, as in "it stays positive"."""
        if self.shown_as == "date":
            return f"{'after' if above else 'before'} {self.exact(threshold)}"
        if self.shown(threshold) == 0:
            return "positive" if above else "negative"
        return f"{'above' if above else 'below'} {self.exact(threshold)}"

    def crossing(self, upwards: bool, threshold: float) -> str:
        """The verb for passing a threshold, as in "it can turn negative"."""
        verb = "rise" if upwards else "fall"
        verb = "come" if self.shown_as == "date" else verb
        return f"{verb if self.shown(threshold) else 'turn'} {self.side(upwards, threshold)}"

    @property
    def _suffix(self) -> str:
        return _SUFFIXES.get(self.shown_as or "", "")


# For values that are shown as they are.
format_interval, format_estimate = Notation().interval, Notation().estimate


def _margin_of_row(value: float, precision: float | None) -> float:
    """At the end of the data, or amid ties, a quantile has no margin. Then it gets three digits."""
    usable = precision is not None and _NO_MARGIN * abs(value) < precision < math.inf
    return precision if usable and precision else abs(value) / 10


def _unit_of(ratio: float) -> float:
    """What a ratio's digits are counted from: 0.61 and 1.22 have as many decimals."""
    return 1.0 if 0.1 <= ratio < 10 else ratio
