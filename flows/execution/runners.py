"""Prefect's task runners, for this machine and for Dask, and the room that each has."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from prefect.context import SettingsContext, get_settings_context
from prefect.settings import Settings, get_current_settings
from prefect.task_runners import ProcessPoolTaskRunner, TaskRunner

import svengine as sv
from flows.api import api_problem
from flows.errors import RunError, describe
from flows.stopping import start_worker
from warehouse.memory import available_memory

IDLE_WORKER_BYTES = 250 * 2**20  # Python, Prefect and the statistics, once imported
WAIT_FOR_DASK_SECONDS = 60  # time for a cluster to replace its last worker


class Cluster(NamedTuple):
    """Where batches run."""

    runner: TaskRunner[Any]  # not started: each start takes a duplicate
    slots: int  # batches that can run at once
    memory: int  # bytes that all running batches may take together
    largest: int  # bytes that one batch may take
    check: Callable[[Any], None] = lambda runner: None  # raises if no batch can ever finish


def local_cluster(workers: int | None) -> Cluster:
    """Processes that never outlive this one, and that take at most half the memory when idle."""
    memory = available_memory()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = max(1, min(workers or cores or 1, memory // (2 * IDLE_WORKER_BYTES)))
    relay = partial(_relay_with, get_settings_context())
    runner = ProcessPoolTaskRunner(count, [relay], initializer=start_worker)
    return Cluster(runner, count, memory - count * IDLE_WORKER_BYTES, memory)


def _relay_with(ours: SettingsContext) -> Any:
    """Called in the thread that relays the workers' history, which has the default settings.

    With those it would miss our server, and start another.
    """
    SettingsContext(profile=ours.profile, settings=ours.settings).__enter__()
    return lambda message_type, message_payload: (message_type, message_payload)


def dask_cluster(address: str) -> Cluster:
    """The workers of a Dask scheduler, once they have shown that they can do our work."""
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError as error:
        raise RunError("--dask needs the extra: from the clone, install '.[dask]'.") from error
    with DaskTaskRunner(address=address, client_kwargs={"timeout": 15}) as runner:
        _require_worker(runner)
        _check_installation(runner.client)
        workers = runner.client.scheduler_info(n_workers=-1)["workers"].values()
    limits = [each["memory_limit"] or available_memory() for each in workers]
    count = sum(each["nthreads"] for each in workers)
    return Cluster(runner, count, sum(limits), max(limits), _require_worker)


def _require_worker(runner: Any) -> None:
    try:
        runner.client.wait_for_workers(1, timeout=WAIT_FOR_DASK_SECONDS)
    except Exception as error:
        raise RunError(
            f"No Dask worker can be reached through {runner.address}. {describe(error)}"
        ) from error


def _check_installation(client: Any) -> None:
    try:
        answers = client.run(_probe, get_current_settings())
    except Exception as error:
        raise RunError(
            "The Dask workers cannot import svengine. Install it for them and the scheduler, "
            "and start them as `dask worker`, which a `flows` package in their folder does "
            f"not disturb. {describe(error)}"
        ) from error
    for worker, (version, problem) in answers.items():
        if version != _version():
            raise RunError(f"The Dask worker {worker} has svengine {version}, not {_version()}.")
        if problem:
            raise RunError(
                f"Dask worker {worker}: {problem} Set PREFECT_API_URL to one it can use."
            )


def _probe(settings: Settings) -> tuple[str, str | None]:
    with SettingsContext(profile=get_settings_context().profile, settings=settings):
        return _version(), api_problem()


def _version() -> str:
    return f"{sv.__version__} (method {sv.METHOD_VERSION})"
