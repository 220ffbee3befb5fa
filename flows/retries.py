"""Reading again after an error that may pass, such as a locked or half-written file."""

import time
from collections.abc import Callable
from typing import TypeVar

from warehouse.errors import TransientReadError

DELAYS = (1.0, 3.0, 9.0)  # seconds before each new attempt
T = TypeVar("T")


def patiently(read: Callable[[], T]) -> T:
    for delay in DELAYS:
        try:
            return read()
        except TransientReadError:
            time.sleep(delay)
    return read()
