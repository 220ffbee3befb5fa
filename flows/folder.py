"""The output folder: its default name, its lock, and its scratch space."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

DEFAULT_OUT = Path("svengine-out")
WORK = ".work"
WEIGHTS = "weights"  # a parquet file for each result that exports them, named by its key


def private_folder(folder: Path) -> Path:
    """Make it if need be, and close it to other users even if it was there before."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


@contextmanager
def run_lock(out: Path) -> Iterator[None]:
    """One run at a time. The system drops the lock when its process dies."""
    lock = FileLock(private_folder(out / WORK) / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run in {out} to finish.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
