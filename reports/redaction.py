"""What keeps the rows out of a report that is meant for sharing.

The warehouse and the terminal have every message in full. Each stored row passes through a
`Redactor` on its way to a page or a download. A message puts whatever it takes from the data in
quotes, and another library's words after "Details:". Numbers, terms and contrasts are also caught
without quotes. A result that rests on so few rows that its numbers are, in effect, those rows' own
values keeps its place and its verdict, and loses its numbers.
"""

import re
from collections.abc import Iterable
from copy import copy
from functools import cache
from typing import Any, NamedTuple

from svengine.display.headline import FEWEST_SHOWN, ONE_ROW_NOTES, SLOPE, too_few_in_words

HIDDEN = "…"

_QUOTATION = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.|(?<=\w)'(?=\w))*'|"(?:[^"\\]|\\.)*")""")
# The folders of a path that starts at the root, at home, at a drive or above the spec.
_FOLDERS = re.compile(
    r"""(?:(?<![^\s'"(=\[])(?:file://|~|\.\.|[A-Za-z]:|\\)?[/\\](?=[^\s/\\]))"""
    # A folder's name may hold spaces, but not what ends a path: a suffix, a colon or a quote.
    r"""(?:(?:(?!\.[a-z]+[.,;]? |[:'] | /)[^/\\\n"])*[/\\](?=[^\s'"]))+"""
)
_SERVER = re.compile(r"""\b(?!file)[a-z0-9+]+://(?:[^\s'"]*[/@](?=[^\s'"]))?""")
_FOREIGN_ERROR = re.compile(r"(^\w+|\b\w*(?:Error|Exception)): .*")
# A number with decimals or many digits, or one that something "is". Counts have commas.
_MEASUREMENT = re.compile(
    r"(?<![\w.,/-])-?(?:\d+\.\d+(?:e[+-]?\d+)?|\d{6,}|(?:(?<= is )|(?<= is -))\d+)(?!\w|[.,]\w)"
)
_COMPARED = re.compile(r"(?<=\[T\.)[^\]]*(?=\])")
_BRACKETED = re.compile(r"\[(T\.)?([^\]]*)\]")

_NAMES = {"term", "label", "contrast", "description", "moderator"}
_NAMES |= {"headline", "next_step", "change_summary"}
_MESSAGES = {"reason", "note", "notes", "effect_note", "error_note", "why", "left_out", "overlap"}
_PATHS = {"spec", "source"}
# For a row of `store.units`.
RESTS_ON_FEW = f"""coalesce(
    n < {FEWEST_SHOWN}
    OR regexp_matches(error_note, '{ONE_ROW_NOTES}') AND NOT contains(shown_scale, '{SLOPE}'),
    false
)"""
_SET_IN_THE_SPEC = ("threshold", "cutoff")


def without_folders(text: str) -> str:
    """Each path on this machine, and each address on a server, cut to its last name.

    >>> without_folders("Cannot read /home/ann lee/data/sales.csv: row 3 of sites/north.")
    'Cannot read sales.csv: row 3 of sites/north.'
    """
    return _FOLDERS.sub("", _SERVER.sub("", text))


class RareLevel(NamedTuple):
    """A level that too few rows share to be named. Where the rest is None, it is not known."""

    level: str
    estimand: str | None = None
    column: str | None = None
    rows: float | None = None

    def may_be_in(self, estimand: str, term: str) -> bool:
        """Since "1" can be a rare site in one term and a common arm in the next."""
        if self.column is None:
            return True
        return self.estimand == estimand and (self.column in term or "[" not in term)


class Redactor:
    """`known` is what may stay: the spec, and the names of studies, terms and common levels."""

    def __init__(self, known: Iterable[str], rare_levels: Iterable[RareLevel]) -> None:
        self.rare_levels = list(rare_levels)
        self.aliases = {
            level: f"(rare level {number})"
            for number, level in enumerate(sorted({each.level for each in self.rare_levels}), 1)
        }
        self._known = without_folders(self.name("\n".join(known)))
        self._is_known = cache(self._occurs)
        self.within = cache(self._within)

    def _within(self, estimand: str | None, term: str | None) -> "Redactor":
        """The redactor for the rows of one term."""
        if estimand is None or not self.aliases:
            return self
        narrowed = copy(self)
        narrowed.rare_levels = [r for r in self.rare_levels if r.may_be_in(estimand, term or "")]
        narrowed.aliases = {each.level: self.aliases[each.level] for each in narrowed.rare_levels}
        return narrowed

    def concerns(self, column: str) -> bool:
        """Whether the text of a stored column may have to change."""
        return column in _MESSAGES | _PATHS or (column in _NAMES and bool(self.aliases))

    def text(self, column: str, text: str) -> str:
        """The text of such a column, as a page may show it."""
        if column in _PATHS:
            return without_folders(text)
        return self.message(text) if column in _MESSAGES else self.name(text)

    def name(self, text: str) -> str:
        """With an alias for each rare level in a term, as in g[T.x], or a contrast, as in x − y."""
        if text in self.aliases:
            return self.aliases[text]
        text = _BRACKETED.sub(lambda m: f"[{m[1] or ''}{self.aliases.get(m[2], m[2])}]", text)
        for level, alias in self.aliases.items():
            if level in text:
                word = re.escape(level)
                in_term = rf"(?<=\[T\.){word}(?=\])"  # the level may itself hold a bracket
                in_contrast = rf"(?<![^\s(]){word}(?= [−/] )|(?<= [−/] ){word}(?![.:]?[^\s);,.:])"
                text = re.sub(f"{in_term}|{in_contrast}", alias, text)
        return text

    def message(self, text: str) -> str:
        """Without folders, and without quoted text that is not known.

        >>> Redactor(["column = 'income'"], []).message("'income' holds text such as 'Ann, 52k'.")
        "'income' holds text such as '…'."
        """
        text = _QUOTATION.sub(self._quotation, without_folders(self.name(text)))
        return _COMPARED.sub(lambda m: m[0] if self._is_known(m[0]) else HIDDEN, text)

    def failure(self, text: str) -> str:
        """A message that may end in another library's words, which follow no convention."""
        ours = self.message(text).partition("\n")[0].partition("Details:")[0].rstrip()
        ours = _FOREIGN_ERROR.sub(r"\1. The `failures` view has the details.", ours)
        return _MEASUREMENT.sub(lambda m: m[0] if self._is_known(m[0]) else HIDDEN, ours)

    def compares_few(self, row: Any) -> bool:
        """Whether a redacted row's term or contrast names a level of hardly any rows."""
        names = f"{row.term} {getattr(row, 'contrast', '')}"
        return any(
            each.rows is not None and each.rows < FEWEST_SHOWN and self.aliases[each.level] in names
            for each in self.within(row.estimand, row.term).rare_levels
        )

    def _quotation(self, match: re.Match[str]) -> str:
        inside = match[0][1:-1]
        return match[0] if inside in ".,;" or self._is_known(inside) else f"'{HIDDEN}'"

    def _occurs(self, text: str) -> bool:
        whole = rf"(?<!\w){re.escape(text)}(?!\w)"
        return text in self._known and re.search(whole, self._known) is not None


def withhold(unit: Any) -> Any:
    """A row of `rankings` without its numbers."""
    numbers = [name for name, value in unit._asdict().items() if isinstance(value, float)]
    hidden = {*numbers, "rows_to_drop", "worst_direction", "finding", "stated_shift", "notes"}
    return unit._replace(
        **dict.fromkeys(hidden.intersection(unit._fields).difference(_SET_IN_THE_SPEC)),
        withheld=True,
        headline=too_few_in_words(unit),
        reason=unit.error_note or "",
    )
