"""What all readings of a column of text share: its notation, and how one of them is refused."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import match_substring_regex as matches


@dataclass(frozen=True)
class Notation:
    """How a column writes its values."""

    decimal: str | None  # None where its own values have to show it
    point_may_group: bool  # whether 1.234 could be a thousand and more
    missing: tuple[str, ...]
    point_is_usual: bool = False  # whether it is a fraction unless its column shows otherwise


class BadValue(Exception):
    def __init__(self, index: int, reason: str) -> None:
        self.index = index
        self.reason = reason


def count(flags: pa.Array) -> int:
    return pc.sum(flags).as_py() or 0


def is_mostly(values: pa.Array, pattern: str) -> bool:
    """Whether most rows match, or most of the distinct values do."""
    distinct, rows = pc.value_counts(values.drop_null()).flatten()
    found = matches(distinct, pattern)
    return count(found) > len(distinct) / 2 or count(rows.filter(found)) > count(rows) / 2


def refuse(wrong: pa.Array, reason: str) -> None:
    if (index := pc.index(wrong, True).as_py()) >= 0:
        raise BadValue(index, reason)
