"""What each of our processes does to itself. Light, since it runs before the heavy imports."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from functools import cache


def prepare_environment() -> None:
    """Settings that libraries read once, on import, and that child processes inherit."""
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # Logs still reach the Prefect API. The terminal gets our own summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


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


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the parent ends its workers
    follow_parent()
