"""What readers return."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa


@dataclass(frozen=True)
class Scan:
    """A source's own rows, as something to select from."""

    sql: str
    # The first columns' true names. DuckDB changes those that differ only in case.
    names: list[str] = field(default_factory=list)
    # Why a column cannot be used. Only what uses such a column fails.
    problems: dict[str, str] = field(default_factory=dict)
    computed: bool = False  # a query or a view, whose rows cannot be counted without running it


@dataclass(frozen=True)
class Loaded:
    """One file in memory. The columns that nothing uses are there, but empty."""

    columns: dict[str, pa.Array]
    size: int
    problems: dict[str, str] = field(default_factory=dict)


def mixed_types(column: str, examples: dict[str, Path]) -> str:
    found = ", ".join(f"{type} in {path}" for type, path in examples.items())
    return (
        f"Column {column!r} differs between files: it is {found}. Correct the files, or list the "
        "column under `text`."
    )
