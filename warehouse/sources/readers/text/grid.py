"""From blocks of text cells to a table: its rows of data, and the type of each column in use."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warehouse.errors import SourceError
from warehouse.memory import give_back_memory
from warehouse.sources.account import ABOVE_HEADER, BLANK, HEADER_AGAIN, TOTALS, UNITS
from warehouse.sources.readers.scan import SUBTOTAL, Loaded, Remarks, Wanted
from warehouse.sources.readers.text.cells import BadValue, Notation
from warehouse.sources.readers.text.margins import (
    HEAD_ROWS,
    MOST_REMARKS,
    Line,
    describes_columns,
    foot_of,
    is_summary,
)
from warehouse.sources.readers.text.pieces import NeedsText, Pieces
from warehouse.sources.readers.text.totals import Totals
from warehouse.sources.readers.text.values import parse_column

_MOST_DESCRIPTIONS = 2  # lines under the header, as Qualtrics writes

Block = tuple[list[pa.Array], np.ndarray]  # columns of text, and the numbers of their rows


@dataclass(frozen=True)
class Grid:
    """A file's cells, from its header down."""

    path: Path
    header: Line
    blocks: Iterable[Block]  # may be gone through twice
    notations: list[Notation]  # of each column
    # Lines with another number of cells, which the blocks leave out. Complete once those are read.
    misfits: list[Line] = field(default_factory=list)
    delimiter: str = ""

    def refusal(self, misfit: Line) -> SourceError:
        return SourceError(
            f"{self.path}, row {misfit.number}: expected {len(self.header.cells)} cells, but found "
            f"{len(misfit.cells)}: {self.delimiter.join(misfit.cells)[:80]!r}. Give every column a "
            "name (row names too) and every row a cell in each, quote text that holds the "
            "delimiter, or set `delimiter` or `header_row`."
        )


@dataclass
class _Body:
    """The lines under the header, less blank ones. Only at its ends are all their cells kept."""

    columns: dict[int, Pieces]  # those in use, by position
    numbers: np.ndarray
    head: list[Line]
    foot: list[Line]
    empty: set[int]  # columns with neither a name nor a value
    set_aside: Counter[str]


def read_grid(grid: Grid, wanted: Wanted) -> Loaded:
    """Set aside the rows that are not data, and give each used column its type."""
    try:
        return _read(grid, wanted, may_convert=True)
    except NeedsText:
        return _read(grid, wanted, may_convert=False)


def _read(grid: Grid, wanted: Wanted, may_convert: bool) -> Loaded:
    source = wanted.source
    if source.decimal not in (None, ".", ","):
        raise SourceError(f'{grid.path}: `decimal` must be "." or ",".')
    tidy = [" ".join(unicodedata.normalize("NFC", name).split()) for name in grid.header.cells]
    names = wanted.respelled([name or f"unnamed_{at + 1}" for at, name in enumerate(tidy)])
    used = {
        at: Pieces(grid.notations[at], may_convert and not source.keeps_text(name))
        for at, name in enumerate(names)
        if wanted(name)
    }
    body = _gather(grid, used)
    reasons, subtotals = _margins(grid, body)
    remarks = Remarks(set_aside=body.set_aside + Counter(reasons.values()))
    keep = ~np.isin(body.numbers, list(reasons))
    numbers = body.numbers[keep]

    columns = {
        name: pa.nulls(len(numbers)) for at, name in enumerate(names) if at not in body.empty
    }
    for at in body.columns.keys() - body.empty:
        name, text = names[at], body.columns.pop(at).column(keep)  # frees room for the next
        if names.count(name) > 1:
            remarks.problems[name] = (
                f"{grid.path}: {names.count(name)} columns are called {name!r}."
            )
            continue
        if tidy[at] not in (name, ""):
            remarks.notes[name] = f"The file spells {name!r} as {tidy[at]!r}."
        if text.type != pa.string():
            columns[name] = text
            continue
        try:
            columns[name] = parse_column(text, grid.notations[at], source.keeps_text(name))
        except BadValue as bad:
            columns[name] = pc.if_else(pc.equal(text, ""), None, text)  # it can still name parts
            remarks.problems[name] = (
                f"{grid.path}, row {numbers[bad.index]}, column {name!r}: "
                f"{text[bad.index].as_py()[:60]!r} {bad.reason}"
            )
        give_back_memory(len(numbers))
    if subtotals.any():
        places = np.full(len(numbers), None)
        places[subtotals] = [f"{grid.path}, row {number}" for number in numbers[subtotals]]
        columns[SUBTOTAL] = pa.array(places, pa.string())
    return Loaded(columns, len(numbers), remarks)


def _gather(grid: Grid, used: dict[int, Pieces]) -> _Body:
    row_numbers = [np.zeros(0, np.uint32)]
    head: list[Line] = []
    foot: list[Line] = []
    empty = {at for at, name in enumerate(grid.header.cells) if not name}
    set_aside = Counter({ABOVE_HEADER: grid.header.number - 1})
    for cells, numbers in grid.blocks:
        if len(grid.misfits) > MOST_REMARKS:
            raise grid.refusal(grid.misfits[0])
        for reason, line in {BLANK: [""] * len(cells), HEADER_AGAIN: grid.header.cells}.items():
            if (found := _rows_like(line, cells)).any():
                set_aside[reason] += int(found.sum())
                cells, numbers = [column.filter(~found) for column in cells], numbers[~found]
        head += _lines(cells, numbers, slice(HEAD_ROWS - len(head)))
        foot = [*foot, *_lines(cells, numbers, slice(-MOST_REMARKS, None))][-MOST_REMARKS:]
        empty = {at for at in empty if _rows_like([""], [cells[at]]).all()}
        row_numbers.append(numbers)
        for at, pieces in used.items():
            pieces.append(pc.utf8_trim_whitespace(cells[at]))
    return _Body(used, np.concatenate(row_numbers), head, foot, empty, set_aside)


def _rows_like(line: list[str], cells: list[pa.Array]) -> np.ndarray:
    found = np.ones(len(cells[0]), bool)
    for cell, column in zip(line, cells, strict=True):
        if found.any():  # files that were joined may each bring their byte-order mark
            trimmed = pc.utf8_trim_whitespace(pc.utf8_ltrim(column, "\ufeff"))
            found &= pc.equal(trimmed, cell).to_numpy(zero_copy_only=False)
    return found


def _lines(cells: list[pa.Array], numbers: np.ndarray, rows: slice) -> list[Line]:
    columns = [pc.utf8_trim_whitespace(column[rows]).to_pylist() for column in cells]
    return [Line(n, row) for n, *row in zip(numbers[rows].tolist(), *columns, strict=True)]


@np.errstate(all="ignore")  # sums of huge numbers
def _margins(grid: Grid, body: _Body) -> tuple[dict[int, str], np.ndarray]:
    """Why each line at either end is passed over, by its number, and which others are subtotals."""
    reasons = {}
    head, foot = body.head, sorted([*body.foot, *grid.misfits])[-MOST_REMARKS:]
    below = [line for line in head[_MOST_DESCRIPTIONS:] if line not in foot]
    for line in sorted([*head, *grid.misfits])[: _MOST_DESCRIPTIONS if below else 1]:
        if not describes_columns(line, below or head[1:2]):
            break
        reasons[line.number] = UNITS
    head = [line for line in head if line.number not in reasons]
    columns = [pieces.floats() for pieces in body.columns.values()]
    totals = Totals([each for each in columns if each is not None], body.numbers)
    foot = [line for line in foot if line.number not in reasons]
    reasons |= foot_of(foot, head, totals)
    for misfit in grid.misfits:
        if misfit.number not in reasons:
            raise grid.refusal(misfit)

    rows = [line for line in head if line.number not in reasons]
    if len(rows) > 2:  # a total may also come first
        end = min(n for n in (*reasons, int(body.numbers[-1]) + 1) if n > rows[0].number)
        if is_summary(rows[0], rows[1:], totals, end):
            reasons[rows[0].number] = TOTALS
    return reasons, totals.subtotals(~np.isin(body.numbers, list(reasons)))
