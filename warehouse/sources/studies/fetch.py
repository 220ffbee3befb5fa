"""Pulling an open source's columns into memory, in the few types that the statistics need."""

from collections.abc import Iterable
from contextlib import suppress
from typing import cast

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warehouse.errors import EmptyError
from warehouse.memory import give_back_memory, require_room, room_for_columns
from warehouse.sources.account import FILTERED, Account
from warehouse.sources.levels import respelling_note
from warehouse.sources.opening import open_source
from warehouse.sources.query import Column, OpenSource
from warehouse.sources.readers.parquet import read_small_parquet
from warehouse.sources.readers.scan import Remarks, Wanted, mentions
from warehouse.sources.readers.text.numbers import stray_word_in
from warehouse.sources.readers.text.units import UNIT_REMEDY, quantity_in
from warehouse.sources.source import Kind, Source
from warehouse.sources.studies.collapse import COUNT, collapsed, is_worth_collapsing
from warehouse.sources.studies.columns import is_text, packed, respelled, rows_by_level
from warehouse.sources.studies.study import Study

_BATCH_ROWS = 65_536  # between two checks of the memory
_FLOAT_DIGITS = 15  # a float keeps so many
_SCAN_MEGABYTES = 32  # and one for each column
_REMEDY = "Narrow it with `where`, use fewer columns, or divide it into several studies."

_Rows = tuple[dict[str, list[pa.Array]], int]  # each column's batches, and the number of rows


def load_study(source: Source, columns: Iterable[str], collapse: bool = False) -> Study:
    """Read those of `columns` that the source has, and its `split_by` column.

    `collapse` allows a long source's identical rows to come once each. The study then has the
    column COUNT, which is to be used as a frequency weight.
    """
    wanted, room = dict.fromkeys([*columns, *filter(None, [source.split_by])]), room_for_columns()
    if small := read_small_parquet(Wanted(source, wanted), room):
        table, kinds, orders = small
        rows = _collect(source, table.to_batches(), table.column_names, room)
        return _finish(source, rows, kinds, Remarks(orders=orders), set())
    with open_source(source, wanted) as opened:
        used = {name: opened.columns[name] for name in wanted if name in opened.columns}
        rows = (collapse and _distinct_rows(opened, used, room)) or _all_rows(opened, used, room)
        if source.where:
            opened.remarks.set_aside[FILTERED] = _size(opened) - rows[1]
    opened.remarks.orders = {name: column.order for name, column in used.items() if column.order}
    kinds = {name: column.kind for name, column in opened.columns.items()}
    return _finish(source, rows, kinds, opened.remarks, opened.respelled)


def _distinct_rows(opened: OpenSource, columns: dict[str, Column], room: int) -> _Rows | None:
    used = list(columns.values())
    if opened.scan.is_computed or not is_worth_collapsing(opened, used, _size(opened)):
        return None
    opened.connection.execute(f"SET memory_limit = '{room}B'")
    try:
        sql = collapsed(opened, used, [*map(_converted, used)])
        batches = opened.connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        chunks, _ = _collect(opened.source, batches, [*columns, COUNT], room)
    except duckdb.OutOfMemoryException:  # later rows differ more than the first did
        return None
    finally:
        opened.connection.execute("RESET memory_limit")
    return chunks, sum(pc.sum(each).as_py() for each in chunks[COUNT])


def _all_rows(opened: OpenSource, columns: dict[str, Column], room: int) -> _Rows:
    names = list(columns)
    # Files and tables know their number of rows, so most sources need no scan to be refused.
    if not opened.scan.is_computed and 8 * _size(opened) * len(names) > room:
        needed = 8 * _count(opened, f"({opened.sql})") * len(names)
        require_room(opened.source.path, needed, room, _REMEDY)
    values = ", ".join(map(_converted, columns.values())) or "true"
    sql = f"SELECT {values} FROM ({opened.sql}) {opened.order}"

    def collect() -> _Rows:
        batches = opened.connection.sql(sql).to_arrow_reader(_BATCH_ROWS)
        return _collect(opened.source, batches, names, room)

    # DuckDB keeps all that it reads of a table, up to its limit. A sort needs the room.
    if opened.scan.is_table and not opened.order:
        opened.connection.execute(f"SET memory_limit = '{_SCAN_MEGABYTES + len(names)}MB'")
        with suppress(duckdb.Error, pa.ArrowException, OSError):  # long texts need more
            return collect()
        opened.connection.execute("RESET memory_limit")
    return collect()


def _size(opened: OpenSource) -> int:
    """The source's rows, before `where`."""
    return opened.scan.size or _count(opened, opened.scan.sql)


def _count(opened: OpenSource, rows: str) -> int:
    return opened.connection.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0]


def _collect(
    source: Source, batches: Iterable[pa.RecordBatch], names: list[str], room: int
) -> _Rows:
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    size = nbytes = 0
    for batch in batches:
        size += batch.num_rows
        for name, array in zip(names, batch.columns, strict=False):
            # A copy, or the whole batch would live until its last column has been packed.
            is_word = array.type == pa.string()
            chunks[name].append(
                pc.dictionary_encode(array) if is_word else pa.concat_arrays([array])
            )
            nbytes += chunks[name][-1].nbytes
        require_room(source.path, nbytes, room, _REMEDY)
    if size == 0:
        reason = f"no row meets `where`: {source.where}" if source.where else "it has no rows."
        raise EmptyError(f"{source.path}: {reason}")
    return chunks, size


def _finish(
    source: Source,
    rows: _Rows,
    kinds: dict[str, Kind],
    remarks: Remarks,
    respelled_in_sql: set[str],
) -> Study:
    """Give each column its levels, and see whether it can be used."""
    chunks, size = rows
    arrays: dict[str, pa.Array] = {}
    problems: dict[str, str] = {}
    counts = pa.concat_arrays(chunks.pop(COUNT)) if COUNT in chunks else None
    names = list(chunks)
    for name in sorted(names, key=lambda each: each != source.split_by):
        order = remarks.orders.get(name)
        array = packed(pa.chunked_array(chunks.pop(name)), order)
        problem = remarks.problems.get(name)
        if kinds[name] == "other":
            problem = (
                f"{source.path}: column {name!r} holds neither numbers, text nor dates. "
                "Make one of those from it with `derive`."
            )
        elif kinds[name] == "text" and not order and name not in source.derive:
            parts = arrays.get(source.split_by or "")
            array, changes = respelled(array, counts, name in respelled_in_sql, parts)
            if changes:
                remarks.notes[name] = respelling_note(name, changes)
            problem = problem or _numbers_as_text(source, name, array, rows_by_level(array, counts))
        kinds[name] = "text" if is_text(array) else kinds[name]
        arrays[name] = array
        problems |= {name: problem} if problem else {}
        give_back_memory(size)
    arrays = {name: arrays[name] for name in names}
    set_aside = {reason: n for reason, n in sorted(remarks.set_aside.items()) if n}
    # What was made of a column that `where` uses bears on every other.
    filters = [note for name, note in remarks.notes.items() if mentions(source.where or "", name)]
    notes = {
        name: note
        for name in arrays
        if (note := " ".join(dict.fromkeys(filter(None, [remarks.notes.get(name), *filters]))))
    }
    account = Account(size + sum(set_aside.values()), set_aside, notes)
    if counts is not None:
        arrays[COUNT], kinds[COUNT] = counts, "number"
    study = Study(source, size, kinds, problems, account, arrays)
    if source.split_by and not is_text(arrays[source.split_by]):  # any text can name a part
        study.require([source.split_by])
    return study


def _converted(column: Column) -> str:
    type, value = column.type.id, column.sql
    if column.kind == "text":
        if type in ("float", "double", "decimal") or type.startswith("timestamp"):
            plain = rf"regexp_replace({value}::VARCHAR, '\.0+$| 00:00:00$', '')"
            return f"nullif({plain}, 'nan')"  # as a CSV file would have it
        return f"{value}::VARCHAR"
    if column.kind != "number":
        return f"{value}::TIMESTAMP" if column.kind == "date" else "NULL::DOUBLE"
    if type == "interval":
        return f"epoch({value}) / 86400"
    if type == "ubigint":  # often a hash: wrap around rather than merge values as floats
        return f"({value} - ({value} >> 63)::HUGEINT * (1::HUGEINT << 64))::BIGINT"
    if type.endswith("hugeint"):
        return f"{value}::DECIMAL(38, 0)"
    if type == "decimal" and cast(int, dict(column.type.children)["precision"]) > _FLOAT_DIGITS:
        return value  # for `packed`, which sees all its values
    return f"{value}::{'DOUBLE' if type in ('float', 'double', 'decimal') else 'BIGINT'}"


def _numbers_as_text(
    source: Source, name: str, array: pa.DictionaryArray, rows: np.ndarray
) -> str | None:
    """Why text that is plainly meant as numbers must not pass for a category."""
    if (word := stray_word_in(array.dictionary, rows)) is not None:
        return (
            f"{source.path}: column {name!r} is stored as text, but holds numbers apart from "
            f"{word!r}. Make numbers of it with `derive` and TRY_CAST(... AS DOUBLE), or list it "
            "under `text` if it is a category."
        )
    if (index := quantity_in(array.dictionary, rows.sum())) >= 0:
        return (
            f"{source.path}: column {name!r} holds numbers with a unit, such as "
            f"{array.dictionary[index].as_py()!r}. {UNIT_REMEDY}"
        )
    return None
