"""The geometry of charts. Templates turn it into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reports.scales import Scale, Tick, finite, root_ticks
from reports.stored import Row


@dataclass(frozen=True)
class CurveChart:
    """One shift curve. Positions run from 0 to 100, rightwards and upwards."""

    band: str  # a path in tenths of a position, which keeps its numbers whole
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    threshold: float
    flip: float | None
    label_width: int  # of the longest y label, in characters


def curve_chart(curve: Row, threshold: float, flip_kl: float | None) -> CurveChart | None:
    """An estimate moves as the root of the budget, so that is the x axis. None for no curve."""
    widest = max(curve.kl)
    if widest <= 0:
        return None
    y = Scale.around([min(curve.lower), max(curve.upper), threshold])
    stretch = 1000 / (y.high - y.low)
    lower, upper = [], []
    for kl, least, greatest in sorted(zip(curve.kl, curve.lower, curve.upper, strict=True)):
        x = round(1000 * math.sqrt(kl / widest))
        lower.append(f"{x} {round((y.high - least) * stretch)}")
        upper.append(f"{x} {round((y.high - greatest) * stretch)}")
    y_ticks = y.ticks(stacked=True)
    in_view = flip_kl is not None and flip_kl <= widest * (1 + 1e-9)
    return CurveChart(
        band="M" + " ".join([*reversed(upper), *lower]),
        x_ticks=root_ticks(widest),
        y_ticks=y_ticks,
        threshold=y(threshold),
        flip=round(100 * math.sqrt(flip_kl / widest), 1) if flip_kl and in_view else None,
        label_width=max((len(label) for _, label in y_ticks), default=1),
    )


def sparkline(estimates: Sequence[float], low: float | None, high: float | None) -> str:
    """A path of 54 by 16 pixels. It spans the latest interval, so that noise looks flat."""
    y = Scale.around([*estimates, low, high])
    step = 54 // (len(estimates) - 1)
    return "M" + " ".join(f"{i * step} {16 - y(v) * 0.16:.0f}" for i, v in enumerate(estimates))


def forest_scale(estimates: list[float], ends: list[float], shown: list[float | None]) -> Scale:
    """Shows all of `shown`, and every estimate and interval end that is not far out.

    One wild study would otherwise squeeze all the others into a line.
    """
    ordered = sorted(finite(ends))
    quarter = len(ordered) // 4
    core = Scale.around([*ordered[quarter : len(ordered) - quarter], *shown])
    reach = 1.5 * (core.high - core.low)
    near = [v for v in finite([*estimates, *ends]) if core.low - reach <= v <= core.high + reach]
    return Scale.around([*near, *shown])
