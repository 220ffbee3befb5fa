"""What can stop a whole run. A unit that fails is stored as a failure instead."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from svengine.errors import SvengineError

T = TypeVar("T")


class SpecError(SvengineError):
    """The spec is wrong, by itself or for its data. The message has a line for each problem."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        super().__init__(problems if isinstance(problems, str) else "\n".join(problems))


class RunError(SvengineError):
    """Something that a run needs is not there: a server, a cluster, room on the disk."""


def describe(error: BaseException) -> str:
    """Our own errors explain themselves. Any other needs its type to be understood."""
    return str(error) if isinstance(error, SvengineError) else f"{type(error).__name__}: {error}"


def attempt(function: Callable[..., T], *arguments: Any) -> T | SvengineError:
    """Its result, or the error that it raised, fit to be sent to another process."""
    try:
        return function(*arguments)
    except SvengineError as error:
        error.__cause__ = error.__context__ = error.__traceback__ = None  # they may hold rows
        return error
    except Exception as error:  # a library's own may not survive pickling
        return RunError(describe(error))
