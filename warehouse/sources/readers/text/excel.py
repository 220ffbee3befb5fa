"""Spreadsheets. Their cells are written out as text, and then read as a CSV file's are."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from svengine.errors import did_you_mean
from warehouse.errors import SourceError
from warehouse.sources.readers.scan import Loaded, Wanted
from warehouse.sources.readers.text.cells import Notation
from warehouse.sources.readers.text.grid import Grid, read_grid
from warehouse.sources.readers.text.margins import HEAD_ROWS, Line, find_header
from warehouse.sources.readers.text.numbers import decimal_mark_in, has_decimal_commas
from warehouse.sources.readers.text.sheet_xml import (
    Cell,
    Range,
    merged_in_ods,
    require_dense,
    require_no_gulf,
    survey,
)
from warehouse.sources.readers.text.values import UNSAVED


def read_excel(path: Path, wanted: Wanted) -> Loaded:
    source = wanted.source
    try:
        if _is_ods(path):
            require_no_gulf(path)
        with CalamineWorkbook.from_path(path) as workbook:
            sheet, unsaved = _choose_sheet(workbook, path, source.sheet)
            rows = sheet.to_python(skip_empty_area=False)
            _fill_merged(
                rows, merged_in_ods(path, sheet.name) if _is_ods(path) else sheet.merged_cell_ranges
            )
    except (CalamineError, BadZipFile) as error:
        raise SourceError(f"Cannot read {path} as a spreadsheet. Details: {error}") from error
    for row, column in unsaved:  # as a word, such a cell fails only what uses its column
        rows += [[""] * len(rows[0]) for _ in range(row + 1 - len(rows))]
        if column < len(rows[row]):
            rows[row][column] = UNSAVED
    head = [[_as_text(cell, ".") for cell in row] for row in rows[:HEAD_ROWS]]
    index = find_header(head, path, wanted)
    body = [[row[at] for row in rows[index + 1 :]] for at in range(len(head[index]))]
    usual = Notation(source.decimal, True, tuple(source.missing), not has_decimal_commas(head))
    notations = [_with_mark(usual, column) for column in body]
    cells = [
        pa.array([_as_text(cell, notation.decimal) for cell in column], pa.string())
        for column, notation in zip(body, notations, strict=True)
    ]
    numbers = np.arange(index + 2, len(rows) + 1, dtype=np.uint32)
    grid = Grid(path, Line(index + 1, head[index]), [(cells, numbers)], notations)
    return read_grid(grid, wanted)


def _with_mark(notation: Notation, column: list[Any]) -> Notation:
    """A fraction that the sheet holds as a number says nothing of the cells typed as text."""
    typed = [_as_text(cell, ".") for cell in column if not (isinstance(cell, float) and cell % 1)]
    mark = notation.decimal or decimal_mark_in(pa.array(typed, pa.string()), notation)
    return replace(notation, decimal=mark)


def _choose_sheet(
    workbook: CalamineWorkbook, path: Path, asked: str | None
) -> tuple[CalamineSheet, list[Cell]]:
    """The sheet, and its formulas that have no saved value."""
    if asked is not None and asked not in workbook.sheet_names:
        hint = did_you_mean(asked, workbook.sheet_names)
        raise SourceError(f"{path} has no sheet {asked!r}. {hint}")
    shown = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    unsaved = {name: survey(path, name) for name in ([asked] if asked else shown)}
    sheets = [
        workbook.get_sheet_by_name(name, load_merged_cells=not _is_ods(path)) for name in unsaved
    ]
    # An empty sheet, or one column of notes, is no rival to a table.
    sheets = [each for each in sheets if min(each.width, each.height) > 1] or [
        each for each in sheets if each.height > 1
    ]
    if not sheets:
        raise SourceError(f"{path} has no rows.")
    if len(sheets) > 1:
        hint = did_you_mean("", [each.name for each in sheets])
        raise SourceError(f"{path} has several sheets, so it needs `sheet`. {hint}")
    bottom, right = sheets[0].end or (0, 0)
    require_dense(path, bottom + 1, right + 1, lambda: _filled_cells(sheets[0]))
    return sheets[0], unsaved[sheets[0].name]


def _filled_cells(sheet: CalamineSheet) -> int:
    return sum(len(row) - row.count("") for row in sheet.iter_rows())


def _is_ods(path: Path) -> bool:
    return path.suffix.lower() == ".ods"


def _fill_merged(rows: list[list[Any]], ranges: list[Range]) -> None:
    """A cell merged down a column, such as a site's name, stands for each of its rows."""
    for (top, left), (bottom, right) in ranges:
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _as_text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", "," if decimal == "," else ".")
    return str(cell).strip()
