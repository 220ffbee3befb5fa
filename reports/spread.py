"""How a caller lends its worker processes to a step that is otherwise done in one."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

# Like `map`. The function, the items and the results may have to be pickled.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
