"""The query over a source's rows, built up by `rename`, `derive` and `where`."""

import json
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, cast

import duckdb
from duckdb.sqltypes import DuckDBPyType

from svengine.errors import ColumnError, did_you_mean
from warehouse.errors import SourceError
from warehouse.sources.levels import MOST_SPELLINGS, LevelOrder, respelling_note, respellings
from warehouse.sources.readers.scan import SUBTOTAL, Remarks, Scan, mentions
from warehouse.sources.source import Kind, Source
from warehouse.sql import Connection, brief, identifier, literal

_ROW = "svengine row number"
_OTHER_NUMBERS = ("float", "double", "decimal", "boolean", "interval", "null", '"null"')
_CATEGORY = LevelOrder([], is_scale=False)


@dataclass(frozen=True)
class Column:
    sql: str
    type: DuckDBPyType
    stored_order: LevelOrder | None = None  # only of a category: the file's, or one under `text`

    @property
    def order(self) -> LevelOrder | None:
        if self.type.id == "enum":
            return LevelOrder(cast(list[str], dict(self.type.children)["values"]), is_scale=True)
        return self.stored_order

    @property
    def kind(self) -> Kind:
        name = self.type.id
        if self.order or name in ("varchar", "uuid", "time"):
            return "text"
        if name.endswith(("int", "integer")) or name in _OTHER_NUMBERS:
            return "number"
        return "date" if name.startswith(("date", "timestamp")) else "other"


@dataclass
class OpenSource:
    """A query over a source, built up step by step."""

    connection: Connection
    source: Source
    scan: Scan
    sql: str
    columns: dict[str, Column]
    remarks: Remarks  # the scan's, under the columns' new names
    order: str = ""
    respelled: set[str] = field(default_factory=set)


def no_such_column(source: Source, name: str, known: Collection[str], key: str = "") -> ColumnError:
    named_by = f", which `{key}` names" if key else ""
    return ColumnError(
        f"{source.path} has no column {name!r}{named_by}. {did_you_mean(name, known)}"
    )


def build_query(connection: Connection, source: Source, scan: Scan) -> OpenSource:
    opened = _renamed(connection, source, scan)
    for name in opened.columns:
        if mentions(source.sql, name):
            _respell(opened, name)
    for name, expression in source.derive.items():
        _derive(opened, name, expression)
    if source.where:
        _filter(opened, source.where)
    if subtotals := opened.columns.pop(SUBTOTAL, None):
        _refuse_subtotals(opened, subtotals.sql)
    named = {"split_by": [source.split_by] if source.split_by else [], "text": source.text}
    for key, names in named.items():
        for name in names:
            if name not in opened.columns and name not in source.rename:
                raise no_such_column(source, name, opened.columns, key)
    return opened


def _renamed(connection: Connection, source: Source, scan: Scan) -> OpenSource:
    relation = connection.sql(f"FROM {scan.sql}")
    in_file = scan.names + relation.columns[len(scan.names) :]
    for old in source.rename:
        if old not in in_file:
            raise no_such_column(source, old, in_file, "rename")
    names = [source.rename.get(name, name) for name in in_file]
    for new in source.rename.values():
        if names.count(new) > 1:
            raise SourceError(f"{source.path}: after `rename`, two columns are called {new!r}.")

    spellings = Counter(name.lower() for name in names)
    columns, selected = {}, []
    for at, (old, name, type) in enumerate(zip(in_file, names, relation.types, strict=True), 1):
        # SQL ignores case, so it must know neither `t` nor `T` where a file has both.
        alias = name if name and spellings[name.lower()] == 1 else f"{name} (rename me, {at})"
        value = _nan_as_null(f"#{at}", type, mentions(source.sql, name))
        if old in scan.ticks_a_day and type.id == "bigint":
            value, type = f"{value} / {scan.ticks_a_day[old]}", DuckDBPyType("DOUBLE")
        stored = scan.remarks.orders.get(old) or (_CATEGORY if source.keeps_text(old) else None)
        columns[name] = Column(identifier(alias), type, stored)
        selected.append(f"{value} AS {identifier(alias)}")

    order = ""
    if reorders(source):
        connection.execute("SET threads = 1")
        selected.append(f"row_number() OVER () AS {identifier(_ROW)}")
        order = f"ORDER BY {identifier(_ROW)}"
    problems, notes = (
        {source.rename.get(name, name): text for name, text in each.items()}
        for each in (scan.remarks.problems, scan.remarks.notes)
    )
    sql = f"SELECT {', '.join(selected)} FROM {scan.sql}"
    remarks = replace(scan.remarks, problems=problems, notes=notes)
    return OpenSource(connection, source, scan, sql, columns, remarks, order)


def _respell(opened: OpenSource, name: str) -> None:
    """Merge a column's spellings before SQL sees it, or `smoker = 'yes'` would miss each Yes."""
    column = opened.columns[name]
    if column.type.id != "varchar" or column.order:
        return
    cells = f"SELECT {column.sql} AS cell FROM ({opened.sql}) WHERE cell IS NOT NULL"
    [(distinct,)] = opened.connection.sql(
        f"SELECT approx_count_distinct(cell) FROM ({cells})"
    ).fetchall()
    if distinct > MOST_SPELLINGS:
        return
    counts = opened.connection.sql(f"SELECT cell, count(*) FROM ({cells}) GROUP BY cell")
    if changes := respellings(dict(counts.fetchall())):
        cases = " ".join(f"WHEN {literal(old)} THEN {literal(new)}" for old, new in changes.items())
        value = f"(CASE {column.sql} {cases} ELSE {column.sql} END) COLLATE NOCASE"
        opened.sql = f"SELECT * REPLACE ({value} AS {column.sql}) FROM ({opened.sql})"
        opened.remarks.notes[name] = respelling_note(name, changes)
        opened.respelled.add(name)


def _derive(opened: OpenSource, name: str, expression: str) -> None:
    if twin := next((c for c in opened.columns if c != name and c.lower() == name.lower()), None):
        raise SourceError(
            f"{opened.source.path}: the derived column {name!r} differs from {twin!r} only in "
            "case, which SQL cannot tell apart. Choose another name."
        )
    problem = _problem_in(opened, expression)
    # An expression over an unusable column may not even bind. Only its users should fail.
    value = "NULL::DOUBLE" if problem else f"({expression}\n)"
    type = _type_of(opened, "NULL::DOUBLE" if problem else expression, f"derive.{name}")
    column = f"{_nan_as_null(value, type, True)} AS {identifier(name)}"
    selected = f"* REPLACE ({column})" if name in opened.columns else f"*, {column}"
    opened.sql = f"SELECT {selected} FROM ({opened.sql})"
    # For a column of the file, `text` has been applied before, so this can make numbers of it.
    is_category = name in opened.source.text and name not in opened.columns
    opened.columns[name] = Column(identifier(name), type, _CATEGORY if is_category else None)
    opened.respelled.discard(name)
    if notes := [note for each, note in opened.remarks.notes.items() if mentions(expression, each)]:
        opened.remarks.notes[name] = " ".join(dict.fromkeys(notes))
    opened.remarks.problems.pop(name, None)
    if problem:
        opened.remarks.problems[name] = problem


def _filter(opened: OpenSource, condition: str) -> None:
    if problem := _problem_in(opened, condition):
        raise SourceError(problem)
    _type_of(opened, condition, "where")
    opened.sql = f"FROM ({opened.sql}) WHERE ({condition}\n)"


def _refuse_subtotals(opened: OpenSource, place: str) -> None:
    left = f"SELECT {place} FROM ({opened.sql}) WHERE {place} IS NOT NULL LIMIT 1"
    for (first,) in opened.connection.sql(left).fetchall():
        raise SourceError(
            f"{first}: this row is the sum of other rows, which would count twice. Delete the "
            "totals and subtotals, or leave them out with `where`."
        )


def _type_of(opened: OpenSource, expression: str, key: str) -> DuckDBPyType:
    try:
        duckdb.SQLExpression(expression)  # refuses anything but one expression
        _refuse_log(opened, expression, key)
        return opened.connection.sql(f"SELECT ({expression}\n) FROM ({opened.sql})").types[0]
    except (duckdb.ProgrammingError, duckdb.DataError) as error:
        if unknown := re.search(r'Referenced column "(.+?)" not found', str(error)):
            if sum(name.lower() == unknown[1].lower() for name in opened.columns) > 1:
                raise SourceError(
                    f"{opened.source.path}: `{key}` cannot tell {unknown[1]!r} from a column that "
                    "differs only in case. Give one of them another name with `rename`."
                ) from error
            raise no_such_column(opened.source, unknown[1], opened.columns, key) from error
        raise SourceError(
            f"{opened.source.path}: `{key}` is not a valid SQL expression. Put 'single quotes' "
            f'around text and "double quotes" around unusual column names. Details: {brief(error)}'
        ) from error


def _refuse_log(opened: OpenSource, expression: str, key: str) -> None:
    def check(node: dict[str, Any]) -> dict[str, Any]:
        arguments = node.get("children") or node.get("arguments") or ()
        if str(node.get("function_name")).lower() == "log" and len(arguments) < 2:
            raise SourceError(
                f"{opened.source.path}: `{key}` uses log, which has base 10 in SQL but is natural "
                "in a formula. Write ln for the natural logarithm, or log10."
            )
        return node

    if "log" in expression.lower():
        parse = f"SELECT json_serialize_sql({literal(f'SELECT {expression}')})"
        json.loads(opened.connection.sql(parse).fetchall()[0][0], object_hook=check)


def _nan_as_null(value: str, type: DuckDBPyType, needed: bool) -> str:
    """To DuckDB, NaN is greater than any number, so `x > 0` would keep missing values."""
    return f"nullif({value}, 'NaN'::{type})" if needed and type.id in ("float", "double") else value


def _problem_in(opened: OpenSource, sql: str) -> str | None:
    return next((why for name, why in opened.remarks.problems.items() if mentions(sql, name)), None)


def reorders(source: Source) -> bool:
    """Windows and subqueries reorder rows, and their parallel sums vary in the last digits."""
    return bool(re.search(r"\b(over|select|from)\b", source.sql, re.IGNORECASE))
