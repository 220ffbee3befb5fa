"""What the user can mend. Every message names its cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class SvengineError(Exception):
    """Base of every error that svengine raises on purpose."""


class ArgumentError(SvengineError, ValueError):
    """An argument or formula is wrong, whatever the data."""


class DataError(SvengineError, ValueError):
    """The data hold values that cannot be used, such as infinities or negative weights."""


class ColumnError(DataError):
    """A named column is not in the data."""


class NotEstimableError(DataError):
    """These rows cannot estimate the term: too few, a constant outcome, aliasing, separation."""

    summary: dict[str, object] | None = None  # what a pool may still use of these rows


class NoEventsError(NotEstimableError):
    """The outcome does not vary, or has too few events for a finite estimate."""


class AbsentLevelError(NotEstimableError):
    """The term's level, or the baseline that it is compared with, is not in these rows."""


class NamedLevelError(AbsentLevelError):
    """The absent level is one that the caller named, as a control or an event, perhaps wrongly."""


class TooLargeError(DataError):
    """The job is past a stated limit."""


class SolverError(SvengineError):
    """A solver found no answer that passes its own check."""


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """The end of an error message: the nearest known name, or else the first few."""
    names = [str(each) for each in known]
    by_lower_case = {each.lower(): each for each in names}
    near = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if near:
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    shown = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return f"Choose from: {shown}."
