"""A column as an outcome: numbers, an event among two values, or a time to an event."""

import numpy as np
import pandas as pd

from svengine.arrays import Bools, Floats
from svengine.data.arms import Level, find_level, level_label
from svengine.data.sample import Sample
from svengine.data.tables import as_numbers, is_quantity, require_finite, require_variation
from svengine.errors import AbsentLevelError, DataError, NoEventsError


def as_outcome(column: pd.Series, event: Level | None) -> pd.Series:
    """The column itself, or with an `event`, whether each of its two values is that one."""
    if event is None and (is_quantity(column) or column.nunique() != 2):
        return column
    codes, found = pd.factorize(column, sort=True)
    if event is None:
        if np.asarray(found).dtype.kind in "biuf":
            return column
        raise DataError(
            f"Column {column.name!r} must hold numbers, or else name its event, as in "
            f"event={str(found[-1])!r}."
        )
    if len(found) > 2:
        raise DataError(f"With an event, {column.name!r} must have two values, not {len(found)}.")
    position = find_level(list(found), event, str(column.name), "event")
    return pd.Series((codes == position).astype(float), column.index, name=column.name)


def outcome_numbers(sample: Sample, column: str, event: Level | None) -> Floats:
    """An outcome on the rows used, as finite numbers."""
    values = as_numbers(as_outcome(sample.column(column), event))
    return require_finite(values, f"The outcome {column!r}")


def outcome_values(sample: Sample, column: str, event: Level | None) -> Floats:
    """The same, if they are not all alike."""
    return require_variation(outcome_numbers(sample, column, event), f"The outcome {column!r}")


def marked(sample: Sample, name: str, value: Level | None, argument: str) -> Bools:
    """The rows where a column has `value`; without one, where a column of 0 and 1 has 1."""
    column = sample.column(name)
    codes, levels = pd.factorize(column)
    if value is not None:
        try:
            return codes == find_level(list(levels), value, name, "value")
        except AbsentLevelError as error:
            raise NoEventsError(f"No events: {error}") from None
    numeric = is_quantity(column) or isinstance(column.dtype, pd.CategoricalDtype)
    if others := [each for each in levels if not (numeric and each in (0, 1))]:
        raise DataError(
            f"Column {name!r} must hold 0 and 1, but has {level_label(others[0])!r}. "
            f"Name the value that counts as 1 with {argument}."
        )
    return np.array([each == 1 for each in levels])[codes]


def follow_up(sample: Sample, time: str, event: str, value: Level | None) -> tuple[Floats, Bools]:
    """Each row's time, and whether it ended in the event."""
    if sample.column(time).dtype.kind == "M":
        raise DataError(f"Column {time!r} holds dates. Give the time since each row's start.")
    times, ended = sample.numbers(time), marked(sample, event, value, "event_value")
    if negative := np.count_nonzero(times < 0):
        raise DataError(f"The time {time!r} is negative in {negative} rows.")
    if not ended.any():
        raise NoEventsError(f"No events: {event!r} marks every row as censored.")
    return times, ended
