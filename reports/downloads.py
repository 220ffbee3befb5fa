"""Pictures that download as one SVG each. They use no style sheet, so any editor opens them.

They are written here and not in templates, which spend most of their time on escaping numbers.
All text from a result goes through `_text`.
"""

import re
from collections.abc import Sequence
from html import escape

from markupsafe import Markup

from reports import words
from reports.charts import CurveChart, ForestRow
from reports.scales import Scale, Tick
from reports.stored import Row

_INK, _GREY, _FAINT, _BLUE, _WASH = "#1b2130", "#5a6273", "#c9cdd6", "#1f5bc4", "#dbe6fa"
_THRESHOLD = f"stroke='{_INK}' stroke-dasharray='4 3'"
_RIGHT, _MIDDLE, _BOLD = " text-anchor='end'", " text-anchor='middle'", " font-weight='bold'"
_NOT_IN_XML = re.compile(r"[\x00-\x1f]")  # which XML does not allow
_LONGEST_LABEL = 44  # letters
_LINK = Markup(
    '<a class="download" download="{}.svg" aria-label="Download {} as SVG" href="{}">'
    "Download SVG</a>"
)


def download(file: str, what: str, svg: str) -> Markup:
    """A picture inside its own link, so that it downloads with no script and no further file."""
    for sign in '%#"<>&':  # which an attribute or an address would misread
        svg = svg.replace(sign, f"%{ord(sign):02X}")
    return _LINK.format(file, what, Markup(f"data:image/svg+xml;charset=utf-8,{svg}"))


def forest_svg(
    heading: str, result: Row, size: str, rows: Sequence[ForestRow], scale: Scale, size_name: str
) -> str:
    """Labels, a plot 300 pixels wide, the estimates, and a column called `size_name`."""
    left = 36 + 7 * min(max(len(row.label) for row in rows), _LONGEST_LABEL)
    texts = (len(row.text) for row in rows if row.value is not None)
    numbers = left + 330 + 7 * max(texts, default=0)
    right, bottom = numbers + 68, 24 + 20 * len(rows)
    body = [
        _text(numbers, 14, "Estimate [95%]", _RIGHT + _BOLD),
        _text(right, 14, size_name, _RIGHT + _BOLD),
    ]
    if result.threshold is not None:
        x = left + 3 * scale(result.threshold)
        body.append(f"<path d='M{x:.1f} 20V{bottom}' {_THRESHOLD}/>")
    for at, row in enumerate(rows):
        drawn = _labels(row, numbers, right) + _marks(row, scale, left)
        body.append(f"<g transform='translate(0 {34 + 20 * at})'>{drawn}</g>")
    body.append(_x_axis(scale.ticks(), left, 300, bottom, words.axis_name(result)))
    return _sheet(right + 12, bottom + 48, words.caption(heading, result, size, right + 12), body)


def _labels(row: ForestRow, numbers: int, right: int) -> str:
    label = row.label
    if len(label) > _LONGEST_LABEL:
        label = label[: _LONGEST_LABEL - 1] + "…"
    if row.style == "heading":
        test = _text(right, 4, row.text, _RIGHT + " font-style='italic'")
        return _text(12, 4, label, _BOLD) + test
    is_reason = row.value is None and row.low is None
    return (
        _text(24 if row.style == "dot" else 12, 4, label)
        + _text(numbers, 4, row.text, _RIGHT + " font-size='10'" * is_reason)
        + _text(right, 4, row.size, _RIGHT)
    )


def _marks(row: ForestRow, scale: Scale, left: int) -> str:
    """The interval, with an arrowhead at an end that is off the scale, and the estimate."""
    line, shapes = "", []
    if row.low is not None and row.high is not None:
        width = "stroke-width='8' opacity='.45'" if row.style == "range" else "stroke-width='1.5'"
        start, end = left + 3 * scale(row.low), left + 3 * scale(row.high)
        line = f"<path d='M{start:.1f} 0H{end:.1f}' stroke='{_BLUE}' {width}/>"
        shapes += [f"M{left - 3} 0l8-4v8z"] * (row.low < scale.low)
        shapes += [f"M{left + 303} 0l-8-4v8z"] * (row.high > scale.high)
    if row.value is not None and scale.low <= row.value <= scale.high:
        shape = "m-7 0l7-7 7 7-7 7z" if row.style == "diamond" else "m-3-3h6v6h-6z"
        shapes.append(f"M{left + 3 * scale(row.value):.1f} 0{shape}")
    return line + "".join(f"<path d='{shape}' fill='{_BLUE}'/>" for shape in shapes)


def curve_axes(unit: Row, chart: CurveChart) -> str:
    """What the curves of one unit share. The plot is 430 by 280 pixels, from (100, 10)."""
    grid = "".join(
        f"<path d='M100 {10 + 2.8 * y:.1f}h430' stroke='{_FAINT}' stroke-width='.5'/>"
        + _text(94, round(14 + 2.8 * y, 1), label, _RIGHT)
        for y, label in chart.y_ticks
    )
    return (
        f"{grid}<path d='M100 {10 + 2.8 * chart.threshold:.1f}h430' {_THRESHOLD}/>"
        + _text(-150, 20, words.axis_name(unit), _MIDDLE + " transform='rotate(-90)'")
        + _x_axis(chart.x_ticks, 100, 430, 290, "Size of the shift, in standard deviations")
    )


def curve_svg(heading: str, unit: Row, chart: CurveChart, axes: str) -> str:
    band, flip, key = "", "", "Solid: what a shift can give. "
    if chart.band:
        band = f"<path d='{chart.band}' fill-opacity='.5' stroke-width='2' stroke-dasharray='4 4'/>"
        key += "Dotted: confidence band. "
    key += "Dashed: threshold."
    if chart.flip is not None:
        x, y = 100 + 4.3 * chart.flip, 10 + 2.8 * chart.threshold
        flip = f"<circle cx='{x:.1f}' cy='{y:.1f}' r='4.5' fill='#b01634'/>"
        key += " Dot: flip."
    body = [
        f"<g transform='translate(100 10) scale(.5)' fill='{_WASH}' stroke='{_BLUE}'>{band}",
        f"<path d='{chart.reach}' stroke-width='3.6'/></g>{axes}{flip}",
        _text(12, 358, key, f" font-size='11' fill='{_GREY}'"),
    ]
    return _sheet(560, 372, words.caption(heading, unit, f"n = {words.whole(unit.n)}", 560), body)


def _sheet(width: int, height: int, caption: list[str], body: list[str]) -> str:
    top = 14 + 18 * len(caption)
    lines = (_text(12, 22 + 18 * at, line, _BOLD * (at == 0)) for at, line in enumerate(caption))
    return (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height + top}' "
        f"viewBox='0 0 {width} {height + top}' font-family='Helvetica,Arial,sans-serif' "
        f"font-size='12' fill='{_INK}'><title>{_escaped(caption[0])}</title>"
        f"<rect width='100%' height='100%' fill='white'/>{''.join(lines)}"
        f"<g transform='translate(0 {top})'>{''.join(body)}</g></svg>"
    )


def _x_axis(ticks: list[Tick], left: int, width: int, y: int, name: str) -> str:
    placed = [(round(left + x * width / 100, 1), label) for x, label in ticks]
    marks = "".join(f"M{x} {y}v5" for x, _ in placed)
    labels = "".join(_text(x, y + 18, label) for x, label in placed)
    return (
        f"<path d='M{left} {y}h{width}{marks}' stroke='{_GREY}'/>"
        f"<g{_MIDDLE}>{labels}{_text(left + width / 2, y + 36, name)}</g>"
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f"<text x='{x}' y='{y}'{attributes}>{_escaped(text)}</text>"


def _escaped(text: str) -> str:
    return escape(text if text.isprintable() else _NOT_IN_XML.sub(" ", text), quote=False)
