"""Ending the process from any thread, at any moment, with one line and an exit code.

A `KeyboardInterrupt` cannot do that: libraries swallow it, or turn it into errors of their own.
Nothing is lost by not unwinding, since all that we write also has to survive `kill -9`.
"""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from multiprocessing import resource_tracker
from typing import TypeVar

DONE, UNITS_FAILED, BAD_INPUT, GATE_TRIPPED, INTERRUPTED = 0, 1, 2, 3, 130
CLEAN_UP_SECONDS = 8  # ample to record a run and stop a server; a step that takes longer hangs
GARBAGE_THRESHOLD = 20_000  # at the default of 700, collecting takes a sixth of the imports' time

T = TypeVar("T")

clean_ups: list[Callable[[], object]] = []  # called when the process stops, the last one first
runs_until_interrupted = threading.Event()  # set by a command whose normal end is Ctrl-C
_stopping = threading.Event()
_one_at_a_time = threading.RLock()


def stop(line: str, code: int) -> None:
    """Print the line, clean up, and end this process and its workers."""
    with _one_at_a_time:
        if _stopping.is_set():  # a second Ctrl-C
            return
        _stopping.set()
        exit_within(CLEAN_UP_SECONDS, code)
        with suppress(OSError):
            if line:
                # On a terminal, leave the progress bar's line and show the cursor that it hid.
                os.write(2, (("\n\x1b[?25h" if os.isatty(2) else "") + line + "\n").encode())
        for stream in (1, 2):  # the other threads will now meet errors that are no news
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        _clean_up()
        os._exit(code)


def finish() -> None:
    """The normal end. It is too late for Ctrl-C, which would cost the exit code."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _clean_up()
    gc.freeze()  # or Python spends half a second collecting what the exit frees anyway


def _clean_up() -> None:
    for clean_up in [*reversed(clean_ups), kill_workers]:
        with suppress(Exception):
            clean_up()


def halt_if_stopping() -> None:
    """For a thread that is about to store something that the clean-up may have spoilt."""
    with _one_at_a_time:
        pass


@contextmanager
def on_stop(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` if the process is stopped inside the block."""
    clean_up = partial(copy_context().run, clean_up)  # whichever thread calls it
    clean_ups.append(clean_up)
    try:
        yield
    finally:
        halt_if_stopping()
        clean_ups.remove(clean_up)


def stop_on_signals() -> None:
    """From now on, Ctrl-C and SIGTERM end the process."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupt())


def interrupt() -> None:
    if runs_until_interrupted.is_set():
        stop("", DONE)
    else:
        stop("Interrupted. The next run reuses the batches that finished.", INTERRUPTED)


def exit_within(seconds: float, code: int) -> None:
    """End the process by then, whatever it is waiting for."""
    deadline = threading.Timer(seconds, os._exit, [code])
    deadline.daemon = True
    with suppress(RuntimeError):  # Python is exiting, under an earlier deadline
        deadline.start()


def kill_workers() -> None:
    for process in multiprocessing.active_children():
        process.kill()


def in_background(function: Callable[[], T]) -> Future[T]:
    """Call it in a thread that never delays the exit, and that keeps the caller's context.

    A terminal sends Ctrl-C to every process of the command. Those that this thread starts do not
    see it, so that they print no traceback of their own.
    """
    future: Future[T] = Future()

    def call() -> None:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # now, since starting it unblocks the signal
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    return future


def exit_after(wait: Callable[[], object]) -> None:
    """End this process as soon as `wait` returns, as when its parent has died."""

    def watch() -> None:
        wait()
        stop("", INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def follow_parent() -> None:
    """End this worker with its parent, even one that is killed outright."""
    if parent := multiprocessing.parent_process():
        exit_after(parent.join)


def start_worker() -> None:
    """Here, so that it runs before the heavy imports, which collecting garbage would slow."""
    follow_parent()
    gc.set_threshold(GARBAGE_THRESHOLD)
    atexit.register(gc.freeze)  # as in `finish`
