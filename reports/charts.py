"""The geometry of charts. Templates turn it into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reports.scales import Scale, Tick, finite, root_ticks
from reports.stored import Row


@dataclass(frozen=True)
class CurveChart:
    """One shift curve. Positions run from 0 to 100, rightwards and downwards."""

    band: str  # a path in tenths of a position, which keeps its numbers whole
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    threshold: float
    flip: float | None
    label_width: int  # of the longest y label, in characters


def curve_charts(
    curves: Sequence[tuple[Row, Row]], threshold: float
) -> list[tuple[Row, CurveChart]]:
    """A chart for each s-value and its curve, most urgent first, on one x axis.

    An estimate moves as the root of the budget, so that is the axis. It is long enough for every
    finding, and short enough for the first curve to take a fifth of it.
    """
    ends = [max(curve.kl) for _, curve in curves]
    if not any(ends):
        return []
    findings = [max(curve.kl) for result, curve in curves if result.significant]
    widest = max([min(max(ends), 25 * next(filter(None, ends))), *findings])
    ticks = root_ticks(widest)
    return [(r, _curve_chart(curve, threshold, r.kl, widest, ticks)) for r, curve in curves]


def _curve_chart(
    curve: Row, threshold: float, flip_kl: float | None, widest: float, x_ticks: list[Tick]
) -> CurveChart:
    xs = [math.sqrt(kl / widest) for kl in curve.kl]
    points = _cut_off(sorted(zip(xs, curve.lower, curve.upper, strict=True)))
    y = Scale.around([threshold, min(p[1] for p in points), max(p[2] for p in points)])
    stretch = 1000 / (y.high - y.low)
    lower = [f"{round(1000 * x)} {round((y.high - v) * stretch)}" for x, v, _ in points]
    upper = [f"{round(1000 * x)} {round((y.high - v) * stretch)}" for x, _, v in points]
    y_ticks = [(round(100 - position, 1), label) for position, label in y.ticks(stacked=True)]
    flip = math.inf if flip_kl is None else round(100 * math.sqrt(max(flip_kl, 0) / widest), 1)
    return CurveChart(
        band="M" + " ".join([*reversed(upper), *lower]),
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        threshold=round(100 - y(threshold), 1),
        flip=flip if flip <= 100 else None,
        label_width=max((len(label) for _, label in y_ticks), default=1),
    )


def _cut_off(points: list[tuple[float, ...]]) -> list[tuple[float, ...]]:
    """The line through these points, as far as x = 1."""
    inside = [point for point in points if point[0] <= 1]
    if len(inside) == len(points):
        return points
    last, beyond = inside[-1], points[len(inside)]
    part = (1 - last[0]) / (beyond[0] - last[0])
    return [*inside, tuple(a + part * (b - a) for a, b in zip(last, beyond, strict=True))]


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
    return core.towards([*estimates, *ends])
