"""Files that a library loads into memory, from where DuckDB then selects."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from warehouse.memory import require_room, room_for_columns
from warehouse.sources.locations.files import Files
from warehouse.sources.readers.scan import Loaded, Remarks, Scan, Wanted, mixed_types
from warehouse.sources.readers.statistical import read_statistical
from warehouse.sources.readers.text.cells import BadValue, Notation
from warehouse.sources.readers.text.delimited import read_delimited
from warehouse.sources.readers.text.excel import read_excel
from warehouse.sources.readers.text.values import parse_column
from warehouse.sources.source import Source
from warehouse.sql import Connection

_READERS = {
    "CSV": read_delimited,
    "Excel": read_excel,
    "Stata": read_statistical,
    "SPSS": read_statistical,
}
# How many times larger a file is once unpacked.
_UNPACKED = {
    **dict.fromkeys([".gz", ".bz2", ".zst", ".zsav"], 3),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".ods"], 10),
}


def scan_loaded(connection: Connection, files: Files, wanted: Wanted) -> Scan:
    """Stack the files, matching their columns by name."""
    size = files.nbytes * _UNPACKED.get(files.paths[0].suffix.lower(), 1)
    require_room(wanted.source.path, size, room_for_columns(), "Convert it to parquet.")
    loaded = {path: _READERS[files.format](path, wanted) for path in files.paths}
    _add_partitions(loaded, files.root, wanted.source)
    remarks = Remarks.merged([each.remarks for each in loaded.values()])
    names = list(dict.fromkeys(name for each in loaded.values() for name in each.columns))
    columns = {name: _stacked(name, loaded, remarks.problems) for name in names}
    if len(loaded) > 1 and remarks.problems and files.format in ("CSV", "Excel"):
        for name, column in _typed_together(files, wanted, [*remarks.problems]).items():
            columns[name] = column
            del remarks.problems[name]
    return scan_table(connection, names, columns, remarks)


def scan_table(
    connection: Connection, names: list[str], columns: dict[str, pa.ChunkedArray], remarks: Remarks
) -> Scan:
    """Select from columns in memory. Those that were not read are there, but empty."""
    empty = pa.nulls(max(map(len, columns.values()), default=0))
    arrays = {f"c{at}": columns.get(name, empty) for at, name in enumerate(names)}
    connection.register("loaded", pa.table(arrays))
    return Scan("loaded", names, remarks, len(empty))


def gathered(batches: pa.RecordBatchReader, source: Source) -> pa.Table:
    """All of a stream, unless it outgrows the memory."""
    room, nbytes, kept = room_for_columns(), 0, []
    for batch in batches:
        nbytes += batch.nbytes
        require_room(source.path, nbytes, room, "Use fewer columns, or a `query` for fewer rows.")
        kept.append(batch)
    return pa.Table.from_batches(kept, batches.schema)


def _typed_together(files: Files, wanted: Wanted, names: list[str]) -> dict[str, pa.ChunkedArray]:
    """Those of these columns that all the files settle, as 31/01/2024 in one does 01/02/2024."""
    source = wanted.source
    as_text = Wanted(source.model_copy(update={"text": [*source.text, *names]}), wanted.names)
    loaded = {path: _READERS[files.format](path, as_text) for path in files.paths}
    problems = Remarks.merged([each.remarks for each in loaded.values()]).problems
    notation, typed = Notation(source.decimal, True, tuple(source.missing)), {}
    for name in names:
        text = _stacked(name, loaded, problems)
        with suppress(BadValue):
            if name not in problems and text.type == pa.string():
                typed[name] = parse_column(text, notation)
    return {name: column for name, column in typed.items() if column.type != pa.string()}


def _add_partitions(loaded: dict[Path, Loaded], root: Path, source: Source) -> None:
    """Subfolders such as site=oslo become columns, as they do for parquet."""
    folders = [
        dict(part.split("=", 1) for part in path.parts[len(root.parts) : -1] if "=" in part)
        for path in loaded
    ]
    notation = Notation(".", False, (*source.missing, "__HIVE_DEFAULT_PARTITION__"))
    for name in dict.fromkeys(name for each in folders for name in each):
        values = pa.array([unquote(each.get(name, "")) for each in folders])
        with suppress(BadValue):  # such names stay text
            values = parse_column(values, notation, source.keeps_text(name))
        for each, value in zip(loaded.values(), values, strict=True):
            each.columns.setdefault(name, pa.repeat(value, each.size))


def _stacked(name: str, loaded: dict[Path, Loaded], problems: dict[str, str]) -> pa.ChunkedArray:
    pieces = {
        path: pa.table({"value": each.columns.get(name, pa.nulls(each.size))})
        for path, each in loaded.items()
    }
    types = {piece["value"].type for piece in pieces.values()} - {pa.null()}
    if len(types) > 1 and all(map(pa.types.is_temporal, types)):  # some have times, or a zone
        moments = pa.schema({"value": pa.timestamp("us")})
        pieces = {path: piece.cast(moments) for path, piece in pieces.items()}
    try:
        return pa.concat_tables(pieces.values(), promote_options="permissive")["value"]
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        examples = {str(piece["value"].type): path for path, piece in pieces.items()}
        examples.pop("null", None)
        problems.setdefault(name, mixed_types(name, examples))
        return pa.concat_tables(
            piece.cast(pa.schema({"value": pa.string()})) for piece in pieces.values()
        )["value"]
