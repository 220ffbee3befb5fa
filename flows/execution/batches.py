"""Calls packed into Prefect tasks. A task costs about 0.1 s, so most should work far longer."""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from threadpoolctl import threadpool_limits

from flows.errors import attempt
from warehouse.errors import TransientReadError

SHORTEST_SECONDS = 1.0  # of the last few batches, which is how long a worker may be left idle
LONGEST_SECONDS = 20.0  # bounds the work that a crash can lose
RETRY_SECONDS = [1.0, 3.0, 9.0]  # before each new attempt at a locked or half-written file


class Call(NamedTuple):
    """Work that can be done in any process. Its time and memory are rough guesses."""

    label: str
    function: Callable[[], Any]
    seconds: float
    memory: int = 0  # bytes at its peak
    isolated: bool = False  # it may crash, so it stays out of the command's own process

    def attempt(self) -> Any:
        """Its result, or the error that it raised."""
        use_one_blas_thread()
        return attempt(self.function)  # one call never costs the others


class Batch:
    """Numbered calls. Not a collection, which Prefect would search for futures."""

    def __init__(self, calls: dict[int, Call]) -> None:
        self.calls = calls
        self.results: dict[int, Any] = {}  # a retry goes on from these
        self.memory = max(call.memory for call in calls.values())
        first, *others = calls.values()
        self.label = first.label[:200] + (f" and {len(others)} more" if others else "")


def make_batches(calls: dict[int, Call], workers: int) -> list[Batch]:
    """Long calls first, and batches that shrink towards the end, so workers finish together."""
    left = sum(call.seconds for call in calls.values())
    batches: list[Batch] = []
    filling: dict[int, Call] = {}
    seconds = 0.0
    for number in sorted(calls, key=lambda each: -max(calls[each].seconds, SHORTEST_SECONDS)):
        filling[number] = calls[number]
        seconds += calls[number].seconds
        if seconds >= min(max(left / (2 * workers), SHORTEST_SECONDS), LONGEST_SECONDS):
            batches.append(Batch(filling))
            filling, seconds, left = {}, 0.0, left - seconds
    return [*batches, Batch(filling)] if filling else batches


@task(
    name="batch",
    task_run_name="{batch.label}",
    cache_policy=NO_CACHE,  # results are cached one by one, by their content, in the warehouse
    persist_result=False,
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
)
def run_batch(batch: Batch) -> bytes:
    """The pickled results, by number. A retry repeats only the reads that may yet succeed."""
    results = batch.results
    for number, call in batch.calls.items():
        if number not in results or may_pass(results[number]):
            results[number] = call.attempt()
    if task_run.run_count <= len(RETRY_SECONDS):
        for error in filter(may_pass, results.values()):
            raise error
    return pickle.dumps(results)  # or Prefect would search them, and unpickle them twice


def may_pass(result: object) -> bool:
    return isinstance(result, TransientReadError)


@cache
def use_one_blas_thread() -> None:
    """Two run far slower beside other workers. Once a process, since limiting per call races."""
    threadpool_limits(1)
