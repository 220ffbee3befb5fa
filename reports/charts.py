"""The geometry of charts. Templates turn it into SVG, for a page or for a download.

Positions run from 0 to 100, rightwards and downwards.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from reports.scales import Scale, Tick, finite
from reports.stored import Row
from svengine.arrays import Floats
from svengine.data.binning import MIN_CELL_ROWS
from svengine.display import Notation

Z95 = 1.959964

_SHORTEST_CURVE = 3  # the first curve takes at least one part in so many of a shared axis
CURVE_BOX = (860, 560)  # twice the pixels of a download, so that whole numbers are fine enough


class ForestRow(NamedTuple):
    """A row of a forest plot. One without a value is a heading, or gives its reason as `text`."""

    label: str
    value: float | None = None
    low: float | None = None
    high: float | None = None
    text: str = ""
    size: str = ""  # its rows, or its weight
    style: str = "dot"  # or "diamond", "range" or "heading"


def forest_row(
    say: Notation, label: str, *numbers: float | None, size: str = "", style: str = "dot"
) -> ForestRow:
    """A row of a value and its interval's ends, which its text repeats."""
    value, low, high = numbers
    text = say.interval(low, high) if value is None else say.estimate(value, low, high)
    return ForestRow(label, value, low, high, text, size, style)


def with_interval(value: float | None, error: float | None) -> tuple[float | None, ...]:
    """A value, and the ends of its 95% interval if it has a standard error."""
    if value is None or error is None:
        return value, None, None
    return value, value - Z95 * error, value + Z95 * error


def strip(row: ForestRow, scale: Scale, lines: Markup, radius: float = 4) -> Markup:
    """A row's cell in a forest plot, over the vertical `lines` that all its rows share.

    It holds only numbers, and a page has many, so no template is spent on it.
    """
    marks, shapes = "", []
    if row.low is not None and row.high is not None:
        style = "wide-span" if row.style == "range" else "span"
        ends = f'x1="{scale(row.low)}%" x2="{scale(row.high)}%"'
        marks = f'<line class="{style}" {ends} y1="50%" y2="50%"/>'
        # An end that is off the scale gets an arrowhead.
        shapes += [(0.0, "M-3 0 5-5v10z")] * (row.low < scale.low)
        shapes += [(100.0, "M3 0-5-5v10z")] * (row.high > scale.high)
    if row.value is not None and scale.low <= row.value <= scale.high:
        if row.style == "diamond":
            shapes.append((scale(row.value), "M-7 0 0-7 7 0 0 7z"))
        else:
            marks += f'<circle class="dot" cx="{scale(row.value)}%" cy="50%" r="{radius}"/>'
    for x, path in shapes:
        marks += f'<svg x="{x}%" y="50%"><path class="dot" d="{path}"/></svg>'
    return Markup(
        f'<td class="plot"><svg class="strip" aria-hidden="true">{lines}{marks}</svg></td>'
    )


@dataclass(frozen=True)
class CurveChart:
    """One shift curve. Its outlines are paths in a box of `CURVE_BOX`."""

    result: Row
    reach: str  # of the estimates that a shift can give
    band: str  # of the confidence band around them, if there is one
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    threshold: float
    flip: float | None


def curve_charts(curves: Sequence[tuple[Row, Row]], unit: Row) -> list[CurveChart]:
    """A chart for each s-value and its curve, most urgent first, all on the same two axes.

    The size of a shift is √(2·kl), in standard deviations, on which curves are nearly straight.
    The axis stops before a shift could rest on under ten rows, and so give away their values.
    """
    ends = [_size(max(curve.kl)) for _, curve in curves]
    if not any(ends) or unit.n <= MIN_CELL_ROWS:
        return []
    findings = [end for (result, _), end in zip(curves, ends, strict=True) if result.significant]
    widest = max([min(max(ends), _SHORTEST_CURVE * next(filter(None, ends))), *findings])
    x = Scale(0, min(widest, _size(math.log(unit.n / MIN_CELL_ROWS))))
    lines = [_cut_off(_points(curve), x.high) for _, curve in curves]
    reached = [end(line[:, 1:3]) for line in lines for end in (np.min, np.max)]
    y = Scale.around([unit.threshold, *map(float, reached)], Notation(unit.shown_as))
    y = y.towards(v for line in lines for v in line[:, 3:].ravel().tolist())
    x_ticks, y_ticks = x.ticks(), _downwards(y)
    return [
        CurveChart(
            result,
            reach=_outline(line, 1, x, y),
            band=_outline(line, 3, x, y),
            x_ticks=x_ticks,
            y_ticks=y_ticks,
            threshold=round(100 - y(unit.threshold), 1),
            flip=x(_size(result.kl)) if _size(result.kl) <= x.high else None,
        )
        for (result, _), line in zip(curves, lines, strict=True)
    ]


def _size(kl: float | None) -> float:
    return math.inf if kl is None else math.sqrt(2 * max(kl, 0))


def _points(curve: Row) -> Floats:
    """Columns: the shift's size, the lower and upper curve, and the same of the band, if any."""
    band = [curve.band_lower, curve.band_upper]
    has_band = not any(None in side for side in band)
    return np.array([list(map(_size, curve.kl)), curve.lower, curve.upper, *band * has_band]).T


def _cut_off(points: Floats, end: float) -> Floats:
    """The line through these points, as far as x = `end`."""
    inside = points[points[:, 0] <= end]
    if len(inside) == len(points):
        return points
    last, beyond = inside[-1], points[len(inside)]
    part = (end - last[0]) / (beyond[0] - last[0])
    with np.errstate(invalid="ignore"):  # a band may be infinite
        between = (1 - part) * last + part * beyond
    return np.vstack([inside, np.where(np.isnan(between), last, between)])


def _outline(line: Floats, at: int, x: Scale, y: Scale) -> str:
    """Back along the upper side and out along the lower, which are column `at` and the next."""
    if at >= line.shape[1]:
        return ""
    around = np.vstack([line[::-1, [0, at + 1]], line[:, [0, at]]])
    placed = np.clip((around - (0, y.high)) / (x.high, y.low - y.high), 0, 1) * CURVE_BOX
    return "M" + " ".join(map(str, placed.round().astype(int).ravel().tolist()))


def _downwards(y: Scale) -> list[Tick]:
    return [(round(100 - position, 1), label) for position, label in y.ticks(stacked=True)]


@dataclass(frozen=True)
class Timeline:
    """The parts of a study that is split by a date."""

    parts: list[tuple[Row, float]]  # each with its x, in order
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    y: Scale


def timeline(parts: Sequence[Row]) -> Timeline | None:
    """None unless there are several parts, and each is named by a date or a month."""
    parts = [part for part in parts if not part.withheld]
    try:
        moments = [_moment(part.part or "") for part in parts]
    except ValueError:
        return None
    if len(parts) < 2:
        return None
    x, first = Scale.around(moments), parts[0]
    placed = sorted(zip(parts, map(x, moments), strict=True), key=lambda pair: pair[1])
    y = Scale.around([first.threshold, *(p.estimate for p in parts)], Notation(first.shown_as))
    y = y.towards(end for part in parts for end in (part.estimate_low, part.estimate_high))
    middle = min(placed, key=lambda pair: abs(pair[1] - 50))
    named = [placed[0], *[middle] * (abs(middle[1] - 50) < 10), placed[-1]]
    return Timeline(placed, [(at, part.part[:10]) for part, at in named], _downwards(y), y)


def _moment(text: str) -> float:
    if text[4:5] != "-":  # eight digits are as likely an identifier
        raise ValueError(text)
    moment = datetime.fromisoformat(f"{text}-01" if len(text) == len("2026-01") else text)
    return (moment.replace(tzinfo=None) - datetime.min).total_seconds()


def sparkline(estimates: Sequence[float], low: float | None, high: float | None) -> str:
    """A path of 54 by 16 pixels. It spans the latest interval, so that noise looks flat."""
    y = Scale.around([*estimates, low, high])
    step = 54 // (len(estimates) - 1)
    return "M" + " ".join(f"{i * step} {16 - y(v) * 0.16:.0f}" for i, v in enumerate(estimates))


def forest_scale(
    rows: Sequence[ForestRow], shown: Iterable[float | None], notation: Notation
) -> Scale:
    """Shows all of `shown`, and every estimate and interval end that is not far out.

    One wild study would otherwise squeeze all the others into a line.
    """
    ends = sorted(finite(end for row in rows for end in (row.low, row.high)))
    quarter = len(ends) // 4
    core = Scale.around([*ends[quarter : len(ends) - quarter], *shown], notation)
    return core.towards([*(row.value for row in rows), *ends])
