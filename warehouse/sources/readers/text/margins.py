"""The lines at a table's head and foot that are not its rows: titles, units, totals and remarks.

Only a few lines there may be passed over, and only for being unlike the rows of the table.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from warehouse.errors import SourceError
from warehouse.sources.account import REMARKS, TOTALS
from warehouse.sources.readers.scan import Wanted
from warehouse.sources.readers.text.dates import is_date
from warehouse.sources.readers.text.numbers import is_number
from warehouse.sources.readers.text.totals import Totals
from warehouse.sources.readers.text.values import is_missing

HEAD_ROWS = 200  # in which the header is sought, and which show what the table's rows are like
MOST_REMARKS = 20  # lines at either end. More may be another table, or rows that were misread.

# A row is a summary if its numbers would match the columns' sums or means by chance less than once
# in this many tables. It takes less where the row also looks unlike the others.
_BEYOND_CHANCE, _UNLIKELY = 1e-4, 0.02
# A label is no proof, since a firm may be called Total. It tells of a sum that is out of date.
_SUMMARY = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|mean|median|average)\b", re.I)
_BARE = re.compile(_SUMMARY.pattern + r"\W*(\(.*\))?", re.I)  # unlike "Total hip replacement"
_STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    "median": np.nanmedian,
    "min(imum)?": np.nanmin,
    "max(imum)?": np.nanmax,
    r"sd|std|st\w*\W*dev\w*": partial(np.nanstd, ddof=1),
}
# These are summaries only below a total. Elsewhere, SD may be South Dakota and Max a name.
_SPREAD = re.compile(
    r"(n|count|s[de]m?|std|st\w*\W*(dev|err)\w*\.?|variance|(min|max)(imum)?):?", re.I
)
_LABELLED = 1000  # the wordiness of "Source: the registry" or "# a comment"


class Line(NamedTuple):
    number: int  # as the user's editor or spreadsheet shows it
    cells: list[str]  # trimmed


def find_header(head: list[list[str]], path: Path, wanted: Wanted) -> int:
    """The index of the row that names the columns: the first that is not a title or a remark."""
    header_row = wanted.source.header_row
    if header_row is not None:
        if not 1 <= header_row <= len(head) or not head[header_row - 1]:
            raise SourceError(
                f"{path}: `header_row` {header_row} is empty, or past row {len(head)}."
            )
        return header_row - 1
    rows = {i: filled for i, row in enumerate(head) if (filled := [*filter(str.strip, row)])}
    if not rows:
        raise SourceError(f"{path} is empty.")
    width = sorted(map(len, rows.values()))[len(rows) // 2]
    full = [index for index, filled in rows.items() if _may_be_header(head[index], filled, width)]
    header, *below = full or rows
    while below:  # a row of group headings, or "Exported on,Monday", is not it yet
        leaves_gaps = len(rows[below[0]]) > len(rows[header]) + (not head[header][0].strip())
        if not leaves_gaps or any(map(is_number, rows[below[0]])):
            break
        header = below.pop(0)
    # Nameless or numbered columns beside those that the spec names must not hide their header.
    asked = {*(wanted.names or ()), *wanted.source.rename}
    for at in reversed([*rows][: MOST_REMARKS + 1]):
        named = [cell for cell in rows[at] if cell.strip() in asked and _kind(cell) == "word"]
        if at <= header and len(named) > (at not in full):
            return at
    years = [cell for cell in head[header] if re.fullmatch(r"(1[89]|20)\d\d", cell.strip())]
    are_names = len(years) > 1 and years == sorted(set(years))  # as in a table of years by country
    kinds = ["word" if are_names and cell in years else _kind(cell) for cell in head[header]]
    like_a_row = bool(below) and kinds == [*map(_kind, head[below[0]])] and {*kinds} - {"word", ""}
    if like_a_row or kinds.count("number") > len(rows[header]) / 2:
        raise SourceError(
            f"{path}, row {header + 1}: expected the columns' names, but found numbers or dates. "
            "Add a header, or set `header_row` or `delimiter`."
        )
    if [*rows].index(header) > MOST_REMARKS:
        raise SourceError(
            f"{path}, row {header + 1}: this looks like the header, but too many lines stand above "
            "it to be a title. Set `header_row`."
        )
    return header


def _may_be_header(row: list[str], filled: list[str], width: int) -> bool:
    is_comment = filled[0].startswith("#") and all(cell[0] == " " for cell in filled[1:])
    is_remark = is_comment or (filled[0].endswith(":") and not filled[-1].endswith(":"))
    names_all_but_the_index = not row[0].strip() and len(row) == width == len(filled) + 1
    return not is_remark and (len(filled) > width / 2 or names_all_but_the_index)


def describes_columns(line: Line, rows: Sequence[Line]) -> bool:
    """Whether a line under the header is a rule, or gives units, types or a survey's questions."""
    if all(re.fullmatch(r"[-+=–—:]*", cell) for cell in line.cells):
        return True
    filled = {at: cell for at, cell in enumerate(line.cells) if not is_missing(cell)}
    if not filled or len(line.cells) != _width(rows) or {*map(_kind, filled.values())} != {"word"}:
        return False
    over_numbers = [at for at in filled if "word" not in _kinds(rows, at)]
    if all(at in over_numbers or cell[0] in "([" for at, cell in filled.items()):
        return True
    return len(over_numbers) > 1 and len(filled) == len(line.cells) and not _has_level(line, rows)


def foot_of(foot: list[Line], head: list[Line], totals: Totals) -> dict[int, str]:
    """Why each of the last lines is passed over, by its number."""
    remarks = 0
    for line in reversed(foot):
        if not _is_remark(line, _above(line, head)):
            break
        remarks += 1
    reasons = {line.number: REMARKS for line in foot[len(foot) - remarks :]}
    for start, line in enumerate(foot[: len(foot) - remarks]):
        rows = _above(line, head)
        block = foot[start : len(foot) - remarks]
        if (
            len(block) <= len(rows)
            and is_summary(line, rows, totals, line.number)
            and all(
                is_summary(each, rows, totals, line.number) or _is_odd(each, rows)
                for each in block[1:]
            )
        ):
            return dict.fromkeys([each.number for each in block], TOTALS) | reasons
    return reasons


def is_summary(line: Line, rows: Sequence[Line], totals: Totals, end: int) -> bool:
    """Whether the line gives the sums or means of the rows before number `end`."""
    if (chance := totals.chance(line.number, end)) == 0:
        return True
    # A row of data may well hold the means, as one does whose gaps were filled with them.
    is_near = chance < _BEYOND_CHANCE or (chance < _UNLIKELY and _is_odd(line, rows))
    if is_near and (_new_labels(line, rows) or not _has_level(line, rows)):
        return True
    for at, cell in enumerate(line.cells[: _width(rows)]):
        if _SUMMARY.match(cell) and not any(_SUMMARY.match(row.cells[at]) for row in rows):
            has_gap = _BARE.fullmatch(cell) and _breaks_pattern(line, rows)
            if has_gap or chance < 1 or totals.is_outside(line.number, end):
                return True
        for name, statistic in _STATISTICS.items():
            is_label = re.fullmatch(rf"({name})\W*", cell, re.I) and (
                _SUMMARY.match(cell) or cell in _new_labels(line, rows)  # among names, Max is one
            )
            if is_label and totals.gives(statistic, line.number, end):
                return True
    return False


def _width(rows: Sequence[Line]) -> int:
    return len(rows[0].cells) if rows else 0


def _is_remark(line: Line, rows: Sequence[Line]) -> bool:
    """Whether it starts with a label or more words than its column has, and nothing else fits."""
    if not any(map(str.isalnum, "".join(line.cells))):  # a rule, or the fence of a code block
        return True
    width = _width(rows)
    (start, first), *others = [(at, cell) for at, cell in enumerate(line.cells) if cell]
    if start >= width or not (wordiness := _wordiness(first)):
        return False
    is_labelled = wordiness == _LABELLED
    is_wordier = wordiness > max(_wordiness(row.cells[start]) for row in rows)
    fits = any(
        _kind(cell) in _kinds(rows, at) - ({"word"} if is_labelled else set())
        for at, cell in others
        if at < width
    )
    if width == 1:  # no other cell can tell
        return is_labelled and is_wordier
    return (is_labelled or is_wordier) and not fits


def _is_odd(line: Line, rows: Sequence[Line]) -> bool:
    """Whether it breaks the rows' pattern, or has a label that is none of theirs."""
    if _breaks_pattern(line, rows) or _new_labels(line, rows):
        return True
    return any(
        _SPREAD.fullmatch(cell) and cell not in _levels(rows, at)
        for at, cell in enumerate(line.cells)
    )


def _new_labels(line: Line, rows: Sequence[Line]) -> list[str]:
    """Its words that are new to a column of few levels, or of no words."""
    return [
        cell
        for at, cell in enumerate(line.cells[: _width(rows)])
        if _kind(cell) == "word"
        and cell not in (levels := _levels(rows, at))
        and (len(levels) <= len(rows) / 4 or "word" not in _kinds(rows, at))
    ]


def _has_level(line: Line, rows: Sequence[Line]) -> bool:
    """Whether it has one of the words by which the rows differ."""
    return any(
        _kind(cell) == "word" and {cell} < _levels(rows, at)
        for at, cell in enumerate(line.cells[: _width(rows)])
    )


def _breaks_pattern(line: Line, rows: Sequence[Line]) -> bool:
    """Whether it has a gap, a word or a number where no row has one."""
    return len(line.cells) != _width(rows) or any(
        _kind(cell) not in _kinds(rows, at) for at, cell in enumerate(line.cells)
    )


def _above(line: Line, head: list[Line]) -> list[Line]:
    return [row for row in head if row.number < line.number]


def _levels(rows: Sequence[Line], at: int) -> set[str]:
    return {row.cells[at] for row in rows}


def _kinds(rows: Sequence[Line], at: int) -> set[str]:
    return {*map(_kind, _levels(rows, at))}


def _kind(cell: str) -> str:
    cell = cell.strip()
    if is_missing(cell):
        return ""
    return "date" if is_date(cell) else "number" if is_number(cell) else "word"


def _wordiness(cell: str) -> int:
    if not any(map(str.isalpha, cell)):
        return 0
    return _LABELLED if re.search(r"^#+ |[^\W\d]:( |$)", cell) else len(cell.split())
