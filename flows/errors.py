"""What can stop a whole run. A unit that fails is stored as a failure instead."""

from collections.abc import Iterable

from svengine.errors import SvengineError


class SpecError(SvengineError):
    """The spec is wrong, by itself or for its data. The message has a line for each problem."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        super().__init__(problems if isinstance(problems, str) else "\n".join(problems))


class RunError(SvengineError):
    """Something that a run needs is not there: a server, a cluster, room on the disk."""


def describe(error: BaseException) -> str:
    """Our own errors explain themselves. Any other needs its type to be understood."""
    return str(error) if isinstance(error, SvengineError) else f"{type(error).__name__}: {error}"
