"""Reading a column of text as numbers, booleans, dates or categories, without guessing."""

import re
import unicodedata
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import match_substring_regex as matches

from warehouse.sources.readers.text.cells import BadValue, Notation, count, is_mostly, refuse
from warehouse.sources.readers.text.dates import DATE_LOOK, readings_of
from warehouse.sources.readers.text.numbers import (
    SAMPLE_ROWS,
    as_floats,
    as_numbers,
    as_plain,
    is_number,
)
from warehouse.sources.readers.text.units import UNIT_REMEDY, quantity_in

_MISSING = (
    *("NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),  # of a spreadsheet
    *("0000-00-00", "0000-00-00 00:00:00"),  # of MySQL
)
# In a column of words these may be answers, but among numbers they can only be gaps.
_MISSING_NUMBER = (
    *(".", "-", "–", "—", "None", "na", "n.a.", "N.A.", "NAN", "NaT"),
    *(f".{letter}" for letter in ascii_lowercase),  # of Stata
)

_MISSING_CODE = r"-?\d{1,15}(\.\d+)?"  # such as -99, which is matched by its value
UNSAVED = "=…"  # stands for a formula whose value a spreadsheet does not hold


def parse_column(text: pa.Array, notation: Notation, keep_text: bool = False) -> pa.Array:
    """The column in its natural type. Raises BadValue where that is in doubt."""
    text = _without(text, ("", *notation.missing))
    refuse(
        pc.equal(text, UNSAVED),
        "is a formula with no saved value. Open the file in a spreadsheet program and save it.",
    )
    if keep_text:
        return text
    if spelled := [word.lower() for word in notation.missing if word.lower() != word.upper()]:
        text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(spelled)), None, text)
    words = _without(text, _MISSING)
    values = _without(words, _MISSING_NUMBER)
    if words.null_count == len(words):
        return pa.nulls(len(words))
    for parse in (as_numbers, _as_booleans, _as_dates):
        if values.null_count < len(values) and (parsed := parse(values, notation)) is not None:
            return _without_codes(parsed, notation.missing)
    _check_na_is_missing(text, words)
    if (index := quantity_in(values, len(values))) >= 0:
        raise BadValue(index, f"is not a plain number: it has a unit. {UNIT_REMEDY}")
    if pc.all(pc.string_is_ascii(words)).as_py():  # spares two copies
        return words
    # Python composes the accents, since older versions of Arrow take them apart for "NFC".
    levels = pc.unique(words).drop_null()
    tidy = [
        unicodedata.normalize("NFC", each.replace("\u00a0", " ")) for each in levels.to_pylist()
    ]
    return pc.take(pa.array(tidy, words.type), pc.index_in(words, levels))


def plain_numbers(text: pa.Array, notation: Notation) -> pa.Array | None:
    """A piece of a column as numbers. If every piece gives some, `joined` gives the column."""
    words = [word for word in notation.missing if not re.fullmatch(_MISSING_CODE, word)]
    values = _without(text, ("", *words, *_MISSING, *_MISSING_NUMBER))
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.int64())
    numbers = as_plain(values, notation)
    if numbers is None or pa.types.is_integer(numbers.type):
        return numbers
    # They may be identifiers, made floats by a total below them.
    return None if pc.any(pc.greater(pc.abs(numbers), 2.0**53)).as_py() else numbers


def joined(pieces: list[pa.Array], notation: Notation) -> pa.ChunkedArray:
    type = pa.int64() if all(each.type == pa.int64() for each in pieces) else pa.float64()
    numbers = pa.chunked_array([each.cast(type, safe=False) for each in pieces])
    return _without_codes(numbers, notation.missing)


def is_missing(cell: str) -> bool:
    return not cell or cell in _MISSING or cell in _MISSING_NUMBER


def numbers_in(text: pa.Array, notation: Notation) -> np.ndarray | None:
    """The cells that are numbers, and NaN for the rest. None if it starts as a column of words."""
    if not any(is_number(cell.as_py()) for cell in text[:SAMPLE_ROWS]):
        return None
    return as_floats(_without(text, ("", *_MISSING)), notation)


def _as_booleans(values: pa.Array, notation: Notation) -> pa.Array | None:
    pattern = "(?i)^(true|false)$"
    if not is_mostly(values, pattern):
        return None
    refuse(
        pc.invert(matches(values, pattern)),
        "is neither true nor false, as the rest of the column is. Correct it, list it under "
        "`missing`, or list the column under `text`.",
    )
    return pc.equal(pc.utf8_lower(values), "true")


def _as_dates(values: pa.Array, notation: Notation) -> pa.Array | None:
    if not is_mostly(values, DATE_LOOK):
        return None
    readings, index = readings_of(values)
    if len(readings) == 1:
        return readings[0]
    # Left as text, such dates would be compared letter by letter.
    doubt = (
        "could have the day or the month first"
        if readings
        else "are not all written in full, and alike"
    )
    raise BadValue(
        index,
        f"is in a column of dates that {doubt}. List the column under `text`, and if it should be "
        "a date, `derive` one with strptime and a format such as %d/%m/%Y.",
    )


def _check_na_is_missing(text: pa.Array, words: pa.Array) -> None:
    """Among codes such as EU and US, NA may be North America or Namibia."""
    if text.null_count == words.null_count or count(pc.equal(words, "YES")):
        return
    if pc.all(matches(words, "^[A-Z]{2,5}$")).as_py():
        refuse(
            pc.equal(text, "NA"),
            "may be a code like the others, or a missing value. List it under `missing`, or list "
            "the column under `text`.",
        )


def _without(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    found = pc.is_in(text, pa.array(words, pa.string()))
    return pc.if_else(found, None, text) if count(found) else text


def _without_codes(values: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """A file may write the missing code -9999 as -9999.0 or -9,999."""
    plain = [re.sub(r",(?=\d{3}\b)", "", word).replace(",", ".") for word in missing]
    codes = [float(word) for word in plain if re.fullmatch(_MISSING_CODE, word)]
    if not codes or values.type not in (pa.int64(), pa.float64()):
        return values
    is_code = pc.is_in(values.cast(pa.float64(), safe=False), pa.array(codes))
    return pc.if_else(is_code, None, values)
