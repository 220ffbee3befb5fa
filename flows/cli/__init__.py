"""The `svengine` command. Its door imports little, so that Ctrl-C is handled from the start."""

import atexit
import gc
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from flows.stopping import (
    BAD_INPUT,
    GARBAGE_THRESHOLD,
    clean_ups,
    exit_within,
    finish,
    stop,
    stop_on_signals,
)
from warehouse.atomic import discard_drafts

# Prefect sends the last of a run's history as Python exits, and would wait for a dead server.
LAST_HISTORY_SECONDS = 20


def main(arguments: list[str] | None = None) -> int:
    """Run a command and give its exit code. With no arguments given, this is the program."""

    def command() -> int:
        from flows.cli.commands import run_command

        return run_command(arguments)

    return as_program(command) if arguments is None else command()


def as_program(command: Callable[[], int]) -> int:
    """Give the whole process to a command: its signals, its environment and its exit."""
    stop_on_signals()
    # A stopped command leaves no `with` block, so what it may be writing is removed from here.
    os.environ["TMPDIR"] = tempfile.tempdir = scratch = tempfile.mkdtemp(prefix="svengine-")
    clean_ups.extend([lambda: shutil.rmtree(scratch), discard_drafts])
    prepare_environment()
    gc.set_threshold(GARBAGE_THRESHOLD)
    code = command()
    with suppress(OSError):
        sys.stdout.flush()
    exit_within(LAST_HISTORY_SECONDS, code)
    # At exit, since Prefect's threads need the server until then. After an error the run's own
    # thread may still be at work, under which Python cannot shut down safely.
    atexit.register(partial(stop, "", code) if code == BAD_INPUT else finish)
    return code


def prepare_environment() -> None:
    """Settings that libraries read once, on import, and that child processes inherit."""
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("DO_NOT_TRACK", "1")
    # Arrow's own allocator holds on to what a large read has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Logs still reach the Prefect API. The terminal gets our own summary.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.raiseExceptions = False  # else Prefect also prints each log that a lost API refuses
    # This helper of Python's frees the locks of workers that were killed, and need not say so.
    quiet = "ignore:::multiprocessing.resource_tracker"
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [os.getenv("PYTHONWARNINGS"), quiet]))
