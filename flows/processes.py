"""What each of our processes does to itself. Light, since it runs before the heavy imports."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from multiprocessing import forkserver
from multiprocessing.context import BaseContext


def prepare_environment() -> None:
    """Settings that libraries read once, on import, and that child processes inherit."""
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # Arrow's own allocator holds on to what a large read has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Logs still reach the Prefect API. The terminal gets our own summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    _collect_garbage_rarely()
    atexit.register(gc.freeze)  # or exiting spends a second on one last search for garbage


def import_pipeline() -> None:
    """Imports make no garbage, so searching what they make is a tenth of their time wasted."""
    if "flows.audit_flow" not in sys.modules:
        gc.disable()
        import_module("flows.audit_flow")
        gc.freeze()
        gc.enable()


@cache
def use_one_blas_thread() -> None:
    """For a process that we did not start. Once only, since limiting per task races."""
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)


def exit_after(wait: Callable[[], object]) -> None:
    """End this process as soon as `wait` returns."""

    def watch() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def follow_parent() -> None:
    """End this process with its parent, even one that is killed outright."""
    if parent := multiprocessing.parent_process():
        exit_after(parent.join)


def core_count() -> int:
    """The cores that this process may use, where the system can say."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_context() -> BaseContext:
    """Workers are forked from one process that has done the imports, which this call starts."""
    if sys.platform != "linux":  # elsewhere forking is unsafe or absent
        return multiprocessing.get_context("spawn")
    forkserver.set_forkserver_preload(["flows.preload"])
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"  # keeps a `flows` in the current folder from hiding ours
    forkserver.ensure_running()
    os.environ["PYTHONSAFEPATH"] = before  # empty counts as unset
    return multiprocessing.get_context("forkserver")


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its workers
    follow_parent()
    _collect_garbage_rarely()


def _collect_garbage_rarely() -> None:
    """Results are millions of small objects without cycles, which are slow to search for any."""
    gc.set_threshold(20_000, 20, 50)
