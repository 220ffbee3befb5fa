"""CSV and TSV files, split into cells of text."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from warehouse.errors import SourceError
from warehouse.sources.account import BLANK
from warehouse.sources.readers.scan import Loaded, Wanted
from warehouse.sources.readers.text.cells import Notation
from warehouse.sources.readers.text.grid import Block, Grid, read_grid
from warehouse.sources.readers.text.margins import HEAD_ROWS, Line, find_header
from warehouse.sources.readers.text.numbers import has_decimal_commas

# A comma comes last, since commas in the other kinds of file are often decimal marks.
_DELIMITERS = "\t;|,"
# What Excel saves. A guess among more would often take a few accents for another alphabet.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK_BYTES = 1 << 20  # no row may be much longer. Arrow reads dozens of blocks ahead.
_WIDEST = 400  # cells that a regular expression can count


def read_delimited(path: Path, wanted: Wanted) -> Loaded:
    source = wanted.source
    if source.delimiter is not None and len(source.delimiter.encode()) != 1:
        raise SourceError(f'{path}: `delimiter` must be one character, such as ";" or "\\t".')
    encoding = source.encoding or _encoding_of(path)
    start = _start_of(path, encoding)
    try:
        delimiter = source.delimiter or max(_DELIMITERS, key=lambda each: _fit(start, each))
        head = _head(start, delimiter)
    except csv.Error as error:
        raise SourceError(f"Cannot read {path}. Is a quote left open? Details: {error}") from error
    index = find_header(head, path, wanted)
    header = Line(index + 1, [cell.strip() for cell in head[index]])
    lines = _Lines(path, encoding, delimiter, header, _width(head[index + 1 :], len(header.cells)))
    point_is_usual = delimiter == "," or (delimiter != ";" and not has_decimal_commas(head))
    notation = Notation(source.decimal, delimiter != ",", tuple(source.missing), point_is_usual)
    grid = Grid(path, header, lines, [notation] * len(header.cells), lines.misfits, delimiter)
    loaded = read_grid(grid, wanted)
    loaded.remarks.set_aside[BLANK] += lines.blanks
    return loaded


class _Lines:
    """The lines below the header, block by block. Those of another width are kept apart."""

    def __init__(self, path: Path, encoding: str, delimiter: str, header: Line, width: int) -> None:
        self._path, self._encoding, self._delimiter = path, encoding, delimiter
        self._header, self._width = header, width
        self._skipped: list[int] = []
        self.misfits: list[Line] = []
        self.blanks = 0

    def __iter__(self) -> Iterator[Block]:
        named, first = len(self._header.cells), 1
        self._skipped, self.blanks = [], 0
        self.misfits.clear()
        with self._open() as reader:
            for block in reader:
                skipped = self._skipped = [number for number in self._skipped if number >= first]
                numbers = np.arange(first, first + len(block) + len(skipped), dtype=np.uint32)
                numbers = numbers[~np.isin(numbers, skipped)][: len(block)]
                first = int(numbers.max(initial=first - 1)) + 1
                above = int(np.searchsorted(numbers, self._header.number, side="right"))
                cells, numbers = block[above:].columns, numbers[above:]
                self._check(cells, numbers)
                yield cells[:named], numbers

    def _open(self) -> pyarrow.csv.CSVStreamingReader:
        names = [str(index) for index in range(self._width)]
        return pyarrow.csv.open_csv(
            str(self._path),
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=False,  # or rows have no numbers
                block_size=_BLOCK_BYTES,
                encoding=self._encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=self._keep_apart,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )

    def _keep_apart(self, row: pyarrow.csv.InvalidRow) -> str:
        self._skipped.append(row.number)
        if row.number <= self._header.number:
            pass
        elif row.text.strip(self._delimiter + " \t\x1a"):
            cells = _head(row.text[: csv.field_size_limit()], self._delimiter)[0]
            self.misfits.append(Line(row.number, [cell.strip() for cell in cells]))
        else:
            self.blanks += 1
        return "skip"

    def _check(self, cells: list[pa.Array], numbers: np.ndarray) -> None:
        for at, column in enumerate(cells):
            if (index := _open_quote_in(column, self._delimiter, at, self._width)) >= 0:
                raise SourceError(
                    f"{self._path}, row {numbers[index]}: a quote is left open, so the rows after "
                    "it are read as one cell."
                )
            if at >= len(self._header.cells):
                filled = pc.not_equal(pc.utf8_trim_whitespace(column), "")
                if (index := pc.index(filled, True).as_py()) >= 0:
                    raise SourceError(
                        f"{self._path}, row {numbers[index]}: the header has no name for its cell "
                        f"{at + 1}. Name every column, and quote text that holds the delimiter."
                    )


def _encoding_of(path: Path) -> str:
    with pa.input_stream(path) as stream:  # unpacks .gz. ASCII tells nothing, and is not held.
        data = b"".join(block for block in _blocks(stream) if not block.isascii())
    # The library's own ranking takes one short UTF-8 file in a hundred for Windows-1252.
    found = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=99)
    return min((match.encoding for match in found), key=_ENCODINGS.index, default="UTF-8")


def _blocks(stream: pa.NativeFile) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def _start_of(path: Path, encoding: str) -> str:
    """The first lines. The rest is decoded only to name the line of any byte that is wrong."""
    start, lines = "", 0
    try:
        "".encode(encoding)  # refuses codecs that are not for text
        with pa.input_stream(path) as stream:
            for text in codecs.iterdecode(_blocks(stream), encoding):
                start = start or text
                lines += text.count("\n")
    except LookupError as error:
        raise SourceError(f"{path}: `encoding` {encoding!r} is not known.") from error
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object.count(b"\n", 0, error.start)
        raise SourceError(
            f"{path}, line {lines + 1}: the text is not {encoding}. Name the file's `encoding`."
        ) from error
    if start[:20].count("\0") > 3:
        raise SourceError(f'{path} is not plain text. If it is UTF-16, set `encoding` to "utf-16".')
    return start.removeprefix("\ufeff")


def _head(text: str, delimiter: str) -> list[list[str]]:
    return list(islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), HEAD_ROWS))


def _fit(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into one and the same number of cells."""
    rows = _head(text, delimiter) if delimiter in text else []
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values(), default=0 if delimiter == "," else -1)


def _width(rows: list[list[str]], named: int) -> int:
    """The header's, or more if rows usually end in delimiters that it lacks."""
    widths = Counter(named if "".join(row[named:]).strip() else len(row) for row in rows if row)
    return max(named, max(widths, key=widths.__getitem__, default=0))


def _open_quote_in(column: pa.Array, delimiter: str, at: int, width: int) -> int:
    """The first cell that holds a row, since a stray quote made one cell up to the next. Or -1."""
    if b"\n" not in (text := bytes(column.buffers()[2] or b"")) and b"\r" not in text:
        return -1
    mark = f"\\x{ord(delimiter):02x}"
    cell = rf"[^\r\n{mark}]*"
    more = rf"({mark}([^ \r\n{mark}]{cell})?)"  # in prose, a space would follow the delimiter
    pattern = rf"[\r\n]{cell}{more}{{{min(width - 1, _WIDEST)}}}[\r\n{mark * (width > _WIDEST)}]"
    if 2 < width < _WIDEST:  # besides a whole row, the end of one with the start of the next
        pattern += rf"|^{cell}{more}{{{width - 1 - at}}}[\r\n]+{cell}{more}{{{at}}}$"
    return pc.index(pc.match_substring_regex(column, pattern), True).as_py()
