"""Reading text as numbers: decimal marks, grouped thousands, signs, and codes that are none."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import match_substring_regex as matches

from warehouse.sources.readers.text.cells import Notation, count, is_mostly, refuse
from warehouse.sources.readers.text.dates import DATE_LOOK

_SPACES = " '’\u00a0\u202f\u2009"  # as in 1 234 and 1'234
_NUMERIC_LOOK = rf"^[(<>~≤≥]?[-+−–$€£¥ ]*[.,]?\d[\d.,{_SPACES}]*([eE][-+]?\d+)?[ %$€£¥)-]*$"
_CODE = r"^(0\d+|\d{19,})$"  # postcodes and identifiers, which arithmetic would spoil
_GRADE = r"^\d\d?(\+| or more|[A-Da-d])$"  # beside 0, 1 and 2, these make a column a category
_MOST_GRADES = 12
SAMPLE_ROWS = 1000  # that show what a column mostly holds
IN_DOUBT = "?"  # as a decimal mark


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(rf"[-+−]?[.,]?\d[\d.,{_SPACES}]*([eE][-+]?\d+)?", cell.strip()))


def as_floats(values: pa.Array, notation: Notation) -> np.ndarray:
    """The cells that are beyond doubt numbers, and NaN for the rest."""
    if notation.decimal == "," or (numbers := _cast(values)) is None:
        values = _signed(values)
        mark = notation.decimal or decimal_mark_in(values, notation)
        if mark == IN_DOUBT:
            values, mark = pc.if_else(_ambiguous(values, notation), None, values), "."
        numbers = _plain(pc.if_else(matches(values, _number(mark)), values, None), mark)
    floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(floats), floats, np.nan)


def decimal_mark_in(values: pa.Array, notation: Notation) -> str:
    """The decimal mark that a column's own values show, or IN_DOUBT for such as 1,234."""
    point, comma = (matches(values, _number(mark)) for mark in ".,")
    if lead := count(pc.and_not(point, comma)) - count(pc.and_not(comma, point)):
        return "." if lead > 0 else ","
    doubtful = pc.unique(values.filter(_ambiguous(values, notation))).to_pylist()
    if not doubtful:
        return "."
    # Beside 12 and 830, a fraction would be written 1,2 and not 1,200.
    whole = pc.unique(values.filter(matches(values, r"^[1-9]\d{0,2}$"))).to_pylist()
    has_whole = len(whole) >= 3 and any(len(each) > 1 for each in whole)
    # Fractions of three digits are seldom whole. But 999 may stand for a gap.
    hundreds = pc.unique(values.filter(matches(values, r"^[1-8]\d{2,5}$")))
    if len(hundreds) and len({*whole, *hundreds.to_pylist()}) > 2 and "," in doubtful[0]:
        return "."
    for each in doubtful:
        if (has_whole and each.endswith("0")) or each[:-4] + each[-3:] in notation.missing:
            return "." if each[-4] == "," else ","
    is_usual = notation.point_is_usual and all("." in each for each in doubtful)
    return "." if is_usual else IN_DOUBT


def has_decimal_commas(rows: list[list[str]]) -> bool:
    """Such cells decide nothing for another column, but they put its 1.234 in doubt."""
    cells = "\n".join(cell.strip() for row in rows for cell in row)
    return bool(re.search(r"^[-+]?[\d.]+,(\d\d?|\d{4,})$", cells, re.MULTILINE))


def stray_word_in(levels: pa.Array, rows: np.ndarray) -> str | None:
    """In a column stored as text, a word that is all that keeps it from being numbers."""
    is_word = pc.invert(matches(levels, _number(".")))
    words = levels.filter(is_word)
    numbers = len(levels) - len(words)
    if not 1 <= len(words) <= 3 or numbers < 3:
        return None
    # "1", "2", "3", "4+" are levels of a category, unless the word is rare.
    is_rare = rows[is_word.to_numpy(zero_copy_only=False)].sum() <= rows.sum() / 50
    return words[0].as_py() if numbers >= 20 or is_rare else None


def as_plain(values: pa.Array, notation: Notation) -> pa.Array | None:
    """The numbers, if all are written as programs write them and none is in doubt."""
    if notation.decimal == "," or (plain := _cast(values)) is None or _has_codes(values):
        return None
    if notation.decimal or not notation.point_may_group or pa.types.is_integer(plain.type):
        return plain
    first = values[:SAMPLE_ROWS]  # mostly these settle it, which spares a slow look at all
    is_fraction = pc.and_not(pc.match_substring(first, "."), _ambiguous(first, notation))
    return plain if count(is_fraction) else None


def as_numbers(values: pa.Array, notation: Notation) -> pa.Array | None:
    if (plain := as_plain(values, notation)) is not None:
        return plain
    if not is_mostly(values, _NUMERIC_LOOK) or is_mostly(values, DATE_LOOK):
        return None
    if _has_codes(values) or _are_grades(values):
        return None

    values = _signed(values)
    if (decimal := notation.decimal or decimal_mark_in(values, notation)) == IN_DOUBT:
        refuse(
            _ambiguous(values, notation),
            'may be a fraction or a number of thousands. Set `decimal` to "." or ",".',
        )
        decimal = "."
    refuse(
        pc.invert(matches(values, _number(decimal))),
        f'is not a plain number with the decimal mark "{decimal}", in a column of numbers. Correct '
        "it, set `decimal`, list it under `missing`, or list a category's column under `text`.",
    )
    return _plain(values, decimal)


def _signed(values: pa.Array) -> pa.Array:
    """With plain digits and a plain minus, in place of −5, or an accountant's (5) or 5-."""
    is_wide = matches(values, "[０-９]")
    if count(is_wide):
        values = pc.if_else(is_wide, pc.utf8_normalize(values, "NFKC"), values)
    if not count(matches(values, "^[-−–].")):  # or brackets mean something else
        values = pc.replace_substring_regex(values, r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2")
    return pc.replace_substring_regex(values, "^[−–]", "-")


def _plain(values: pa.Array, decimal: str) -> pa.Array:
    digits = pc.replace_substring_regex(values, f"[{_grouping(decimal)}]|^\\+", "")
    return _cast(pc.replace_substring(digits, ",", "."))


def _ambiguous(values: pa.Array, notation: Notation) -> pa.Array:
    """Those whose mark may be decimal, or may group thousands."""
    return matches(values, rf"^[-+]?[1-9]\d{{0,2}}[,{'.' * notation.point_may_group}]\d{{3}}$")


def _number(decimal: str) -> str:
    """A pattern for a number with this decimal mark, with or without grouped thousands."""
    whole = r"\d+" + "".join(  # with one mark throughout, in threes or as in India
        rf"|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
        for group in (f"[{_SPACES}]", f"[{_grouping(decimal)[-1]}]")
    )
    return rf"^[-+]?((({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$"


def _grouping(decimal: str) -> str:
    return _SPACES + ("," if decimal == "." else ".")


def _cast(values: pa.Array) -> pa.Array | None:
    """Integers if all are whole, floats if all are numbers, or else None."""
    try:
        values[:100].cast(pa.float64())  # a cast that fails is slow, so let it fail early
        numbers = values.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    if pc.all(pc.equal(pc.floor(numbers), numbers)).as_py():
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    return numbers


def _has_codes(values: pa.Array) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(values)).as_py() and count(matches(values, _CODE)))


def _are_grades(values: pa.Array) -> bool:
    """Such as 0, 1, 2 and 3+, or the stages 1, 2A and 2B. A rare one may be a slip."""
    grades, small = (count(matches(values, each)) for each in (_GRADE, r"^\d\d?$"))
    is_all = grades + small == len(values) - values.null_count
    return is_all and grades > max(small / 50, 1) and len(pc.unique(values)) <= _MOST_GRADES
