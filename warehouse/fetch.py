"""Pulling an open source's columns into memory, in the few types that the statistics need."""

import pyarrow as pa
import pyarrow.compute as pc

from warehouse.columns import is_text, packed
from warehouse.memory import require_room, room_for_columns
from warehouse.readers.values import stray_word_in
from warehouse.sources import Column, OpenSource

_BATCH_ROWS = 250_000
_REMEDY = "Narrow it with `where`, use fewer columns, or divide it into several studies."


def fetch_columns(
    opened: OpenSource, names: list[str], max_bytes: int | None
) -> tuple[dict[str, pa.Array], int, dict[str, str]]:
    """The columns, the number of rows, and why any of the columns cannot be used."""
    room = room_for_columns() if max_bytes is None else max_bytes
    _refuse_early(opened, len(names), room)
    chunks, size = _read_batches(opened, names, room)
    if size == 0:
        return {}, 0, {}
    arrays = {name: packed(pa.chunked_array(chunks.pop(name))) for name in names}
    problems = {
        name: problem for name in names if (problem := _problem_with(opened, name, arrays[name]))
    }
    return arrays, size, problems


def _refuse_early(opened: OpenSource, width: int, room: int) -> None:
    """Files and tables know their number of rows, so most sources need no scan to be refused."""
    if opened.scan.computed:
        return
    for rows in (opened.scan.sql, f"({opened.sql})"):  # before `where`, and after it
        [(count,)] = opened.connection.execute(f"SELECT count(*) FROM {rows}").fetchall()
        needed = 8 * count * width
        if needed <= room:
            return
    require_room(opened.source.path, needed, room, _REMEDY)


def _read_batches(
    opened: OpenSource, names: list[str], room: int
) -> tuple[dict[str, list[pa.Array]], int]:
    sql = opened.select([_converted(opened.columns[name]) for name in names] or ["true"])
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    size = nbytes = 0
    for batch in opened.connection.sql(sql).to_arrow_reader(_BATCH_ROWS):
        size += batch.num_rows
        for name, array in zip(names, batch.columns, strict=False):
            chunks[name].append(pc.dictionary_encode(array) if array.type == pa.string() else array)
            nbytes += chunks[name][-1].nbytes
        require_room(opened.source.path, nbytes, room, _REMEDY)
    return chunks, size


def _converted(column: Column) -> str:
    type = column.type.id
    if column.kind == "number":
        if type == "ubigint":  # often a hash: wrap around rather than merge values as floats
            return f"({column.sql} - ({column.sql} >> 63)::HUGEINT * (1::HUGEINT << 64))::BIGINT"
        whole = type not in ("float", "double", "decimal", "hugeint", "uhugeint")
        return f"{column.sql}::{'BIGINT' if whole else 'DOUBLE'}"
    if column.kind == "other":
        return "NULL::DOUBLE"
    return f"{column.sql}::{'VARCHAR' if column.kind == 'text' else 'TIMESTAMP'}"


def _problem_with(opened: OpenSource, name: str, array: pa.Array) -> str | None:
    source, column = opened.source, opened.columns[name]
    if name in opened.problems:
        return opened.problems[name]
    if column.kind == "other":
        return (
            f"{source.path}: column {name!r} has the type {column.type}, which cannot be "
            "audited. Make a number or text of it with `derive`."
        )
    declared = {*source.derive, *(source.rename.get(each, each) for each in source.text)}
    if is_text(array) and name not in declared and (word := stray_word_in(array.dictionary)):
        return (
            f"{source.path}: column {name!r} is stored as text, but holds numbers apart from "
            f"{word!r}. Make numbers of it with `derive` and TRY_CAST(... AS DOUBLE), or list it "
            "under `text` if it is a category."
        )
    return None
