"""The steps of a run as calls for the workers: reading studies, solving jobs, drawing pages."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from flows.execution.batches import Call
from flows.execution.workers import Workers
from flows.planning.jobs import Job, Outcomes, too_large
from flows.scanning.catalog import Request
from svengine.errors import SvengineError
from warehouse.errors import TransientReadError

# Rough guesses, which size batches and never change a result.
OPEN_SECONDS = 0.005  # for a small file, however small
BYTES_A_SECOND = 20e6  # at which one is parsed
LARGE_READ_SECONDS = 1.0  # enough for a batch of its own
PAGES_SECONDS = 1.5  # for one of the report's batches
T = TypeVar("T")


def solve(workers: Workers, jobs: Sequence[Job]) -> Iterator[Outcomes]:
    """The outcomes of each batch as it finishes. Every key of every job is in exactly one."""
    admitted = []
    for job in jobs:
        if refusal := too_large(job, workers.cluster.largest):
            yield dict.fromkeys(job.keys, refusal)
        else:
            admitted.append(job)
    calls = [
        Call(job.label, partial(_run, job), job.seconds, job.memory, job.runs_user_code)
        for job in admitted
    ]
    for results in workers.run(calls):
        yield {
            key: result if isinstance(result, SvengineError) else result[key]
            for number, result in results.items()
            for key in admitted[number].keys
        }


def _run(job: Job) -> Outcomes:
    outcomes = job.run()
    gc.collect(1)  # a formula leaves cycles behind, which hold on to its study's rows
    return outcomes


def read(workers: Workers, scan: Callable[[Request], T], requests: Sequence[Request]) -> list[Any]:
    """Each study's scan or error. Small files are read side by side, and others one a machine."""
    small, large = {}, {}
    for number, request in enumerate(requests):
        call = partial(Call, f"read {request.source.name}", partial(scan, request))
        if size := request.source.small_file_bytes():
            small[number] = call(OPEN_SECONDS + size / BYTES_A_SECOND)
        else:
            large[number] = call(LARGE_READ_SECONDS, workers.cluster.largest)
    results = [*workers.map([*small.values()]), *workers.map([*large.values()], here=True)]
    by_number = dict(zip([*small, *large], results, strict=True))
    return [by_number[number] for number in range(len(requests))]


def near_rows(workers: Workers, function: Callable[..., T], *arguments: Any) -> T:
    """Call a function that planning needs, on a machine that may hold a study's rows."""
    if not workers.remote:
        with suppress(TransientReadError):  # only then is a task, which retries, worth its time
            return function(*arguments)
    label = getattr(function, "__name__", "plan").strip("_").replace("_", " ")
    [result] = workers.map([Call(label, partial(function, *arguments), 0)], here=True)
    if isinstance(result, Exception):
        raise result
    return result


def draw(workers: Workers, step: Callable[[Any], T], batches: Sequence[Any]) -> list[T]:
    """Pages go into this machine's folder. Those that a worker could not draw are drawn here."""
    if workers.remote:
        return list(map(step, batches))
    calls = [Call("draw pages", partial(step, batch), PAGES_SECONDS) for batch in batches]
    results = zip(batches, workers.map(calls), strict=True)
    return [step(batch) if isinstance(each, Exception) else each for batch, each in results]
