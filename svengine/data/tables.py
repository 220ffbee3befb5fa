"""Columns out of the user's table: found by name, typed, and turned into numbers."""

from typing import Any, TypeAlias

import narwhals
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe, is_polars_lazyframe
from narwhals.typing import IntoFrame
from pandas.api import types

from svengine.arrays import Floats
from svengine.errors import ArgumentError, ColumnError, DataError, NoEventsError, did_you_mean

Table: TypeAlias = IntoFrame  # of pandas, Polars, Arrow or any other library that narwhals knows


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas frame as it is; a Polars or Arrow table as one, with rows labelled from 0."""
    if isinstance(table, pd.DataFrame):
        return table
    if not is_table(table):
        raise ArgumentError(
            "The data must be a pandas DataFrame, or a Polars or Arrow table, "
            f"not {type(table).__name__}."
        )
    foreign = narwhals.from_native(table).lazy().collect()
    frame = foreign.to_pandas()
    # Polars lists these levels as they first appear, which must not choose a baseline.
    for name, dtype in foreign.schema.items():
        if dtype == narwhals.Categorical and foreign.implementation.is_polars():
            levels = frame[name].cat.remove_unused_categories().cat.categories
            frame[name] = frame[name].astype(levels.dtype)
    return frame


def is_table(value: Any) -> bool:
    """Whether `as_frame` takes it."""
    return is_into_dataframe(value) or is_polars_lazyframe(value)


def read_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column, with a proper type in place of Python objects."""
    if not types.is_scalar(name):
        raise ArgumentError(f"Give a column's name, not a {type(name).__name__}.")
    if name not in frame.columns:
        raise ColumnError(f"There is no column {name!r}. {did_you_mean(name, frame.columns)}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise DataError(f"More than one column is named {name!r}.")
    return _typed(column) if column.dtype == object else column


def is_quantity(column: pd.Series) -> bool:
    """Whether the values are numbers, truth values, dates or durations, and not labels."""
    return column.dtype.kind in "biufmM"


def as_numbers(column: pd.Series) -> Floats:
    """Floats, NaN where missing. Dates count in days since 1970 and durations in days."""
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.dtype.kind in "biuf":
        column = column.astype(float)
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True)
        column = column.dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86_400
    if not is_quantity(column) and column.notna().any():
        present = column.dropna().astype(str)
        words = present[pd.to_numeric(present, errors="coerce").isna()]
        example = (words if len(words) else present).iloc[0]
        raise DataError(f"Column {column.name!r} must hold numbers, not text such as {example!r}.")
    return np.asarray(column.array, dtype=float) if column.dtype == float else _floats(column)


def require_finite(values: Floats, what: str) -> Floats:
    finite = np.isfinite(values)
    if not finite.all():
        count = finite.size - finite.sum()
        raise DataError(f"{what} is infinite or undefined in {count} of {finite.size} rows.")
    return values


def require_variation(values: Floats, what: str) -> Floats:
    if np.ptp(values) == 0:
        raise NoEventsError(f"{what} is constant in these rows.")
    return values


def _floats(column: pd.Series) -> Floats:
    return column.to_numpy(dtype=float, na_value=np.nan)


def _typed(column: pd.Series) -> pd.Series:
    """Give a column of Python objects the type of what it holds."""
    kind = types.infer_dtype(column, skipna=True)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
        return pd.Series(_floats(column), column.index, name=column.name)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column, utc=kind == "datetime")
    try:
        return column.astype("string")
    except UnicodeDecodeError:
        raise DataError(f"Column {column.name!r} holds bytes that are not text.") from None
