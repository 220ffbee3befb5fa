"""Time calls side by side."""

from collections.abc import Callable
from time import process_time

Row = tuple[str, float, float | None]  # label, measured ratio, the most allowed


def ratio(ours: Callable[[], object], unit: Callable[[], object], seconds: float = 1.0) -> float:
    """Our best processor time over the unit's, taking turns so that both meet the same load."""
    best, spent, rounds = [float("inf")] * 2, 0.0, 0
    while rounds < 3 or (spent < seconds and rounds < 30):
        for index, call in enumerate((ours, unit)):
            start = process_time()
            call()
            best[index] = min(best[index], elapsed := process_time() - start)
            spent += elapsed
        rounds += 1
    return best[0] / best[1]
