"""Spreadsheets. Their cells are written out as text, and then read as a CSV file's are."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from svengine.errors import did_you_mean
from warehouse.errors import SourceError
from warehouse.readers.grid import HEAD_ROWS, Grid, find_header, read_grid
from warehouse.readers.scan import Loaded
from warehouse.source import Source


def read_excel(path: Path, source: Source, is_used: Callable[[str], bool]) -> Loaded:
    decimal = source.decimal or "."
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = workbook.get_sheet_by_name(_choose_sheet(workbook, path, source.sheet))
            rows = [
                [_as_text(cell, decimal) for cell in row]
                for row in sheet.to_python(skip_empty_area=False)
            ]
    except CalamineError as error:
        raise SourceError(f"Cannot read {path} as a spreadsheet: {error}") from error
    header = find_header(rows[:HEAD_ROWS], path, source.header_row)
    body = rows[header + 1 :]
    grid = Grid(
        path,
        names=rows[header],
        cells=[pa.array([row[i] for row in body], pa.string()) for i in range(len(rows[header]))],
        row_numbers=np.arange(len(body)) + header + 2,
        decimal=decimal,
    )
    return read_grid(grid, source, is_used)


def _choose_sheet(workbook: CalamineWorkbook, path: Path, asked: str | None) -> str:
    if asked is not None:
        if asked not in workbook.sheet_names:
            hint = did_you_mean(asked, workbook.sheet_names)
            raise SourceError(f"{path} has no sheet {asked!r}. {hint}")
        return asked
    shown = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(shown) > 1:
        shown = [name for name in shown if workbook.get_sheet_by_name(name).height > 1]
    if not shown:
        raise SourceError(f"{path} has no rows.")
    if len(shown) > 1:
        raise SourceError(
            f"{path} has several sheets, so it needs `sheet`. {did_you_mean('', shown)}"
        )
    return shown[0]


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)
