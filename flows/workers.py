"""Where batches run: in processes on this machine, or on a Dask cluster."""

import multiprocessing
import os
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any

from prefect.client.orchestration import get_client
from prefect.context import SettingsContext, get_settings_context
from prefect.futures import PrefectFuture
from prefect.settings import get_current_settings
from prefect.task_runners import ProcessPoolTaskRunner

import svengine as sv
from flows.batches import Batch, solve_batch
from flows.errors import RunError, describe
from flows.jobs import Outcome
from flows.processes import become_worker
from warehouse.memory import available_memory

IDLE_WORKER_BYTES = 250 * 2**20
WAIT_FOR_DASK_SECONDS = 60


class Workers(ABC):
    count: int
    memory: int  # bytes that all running batches may take together
    largest: int  # bytes that one batch may take

    @abstractmethod
    def submit(self, batch: Batch) -> PrefectFuture[Outcome]: ...

    @abstractmethod
    def close(self, abandon: bool = False) -> None:
        """With `abandon`, running batches are not waited for."""

    @abstractmethod
    def recover(self) -> None:
        """Get ready for more work after a worker has died."""

    @abstractmethod
    def check(self) -> None:
        """Called while nothing finishes. Raises if nothing ever will."""


class LocalWorkers(Workers):
    """Processes that start with the first batch, and never outlive this one."""

    def __init__(self, count: int | None) -> None:
        self.largest = available_memory()
        affordable = max(1, self.largest // (2 * IDLE_WORKER_BYTES))
        self.count = min(count or _cores(), affordable)
        self.memory = self.largest - self.count * IDLE_WORKER_BYTES
        self._runner: ProcessPoolTaskRunner | None = None
        self._stack = ExitStack()
        self._not_ours = set(multiprocessing.active_children())

    def submit(self, batch: Batch) -> PrefectFuture[Outcome]:
        if self._runner is None:
            runner = ProcessPoolTaskRunner(self.count, initializer=become_worker)
            self._runner = self._stack.enter_context(runner)
        return self._runner.submit(solve_batch, {"batch": batch})

    def close(self, abandon: bool = False) -> None:
        if abandon:
            for process in set(multiprocessing.active_children()) - self._not_ours:
                process.kill()
        self._stack.close()
        self._runner = None

    def recover(self) -> None:
        self.close(abandon=True)  # one death breaks the whole pool

    def check(self) -> None:
        """A local worker's death is reported through its batch."""


class DaskWorkers(Workers):
    def __init__(self, address: str) -> None:
        try:
            from prefect_dask import DaskTaskRunner
        except ImportError as error:
            raise RunError("--dask needs the extra: install 'svengine[dask]'.") from error
        self.address = address
        self._stack = ExitStack()
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": 15})
        self._runner = self._stack.enter_context(runner)
        try:
            self.check()
            self._check_installation()
        except BaseException:
            self.close()
            raise
        workers = self._runner.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [each["memory_limit"] or available_memory() for each in workers]
        self.count = sum(each["nthreads"] for each in workers)
        self.memory, self.largest = sum(limits), max(limits)

    def submit(self, batch: Batch) -> PrefectFuture[Outcome]:
        return self._runner.submit(solve_batch, {"batch": batch})

    def close(self, abandon: bool = False) -> None:
        self._stack.close()  # the scheduler drops the work of a client that has left

    def recover(self) -> None:
        self.check()

    def check(self) -> None:
        try:
            self._runner.client.wait_for_workers(1, timeout=WAIT_FOR_DASK_SECONDS)
        except Exception as error:
            raise RunError(
                f"No Dask worker can be reached through {self.address}. {describe(error)}"
            ) from error

    def _check_installation(self) -> None:
        try:
            answers = self._runner.client.run(_probe, get_current_settings())
        except Exception as error:
            raise RunError(
                "The Dask workers cannot import svengine. Install it for them and the scheduler, "
                "and start them as `dask worker`, which a `flows` package in their folder does "
                f"not disturb. {describe(error)}"
            ) from error
        for worker, (version, reaches_prefect) in answers.items():
            if version != _version():
                raise RunError(
                    f"The Dask worker {worker} has svengine {version}, not {_version()}."
                )
            if not reaches_prefect:
                raise RunError(
                    f"The Dask worker {worker} cannot reach the Prefect API at "
                    f"{get_current_settings().api.url}. Set PREFECT_API_URL to one that it can."
                )


def _probe(settings: Any) -> tuple[str, bool]:
    context = SettingsContext(profile=get_settings_context().profile, settings=settings)
    with context, get_client(sync_client=True) as client:
        return _version(), client.api_healthcheck() is None


def _version() -> str:
    return f"{sv.__version__} (method {sv.METHOD_VERSION})"


def _cores() -> int:
    """The cores that this process may use, where the system can say."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
