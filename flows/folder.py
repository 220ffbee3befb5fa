"""The output folder: its default name, its lock, and its scratch space."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

DEFAULT_OUT = Path("svengine-out")
WORK = ".work"


@contextmanager
def run_lock(out: Path) -> Iterator[None]:
    """One run at a time. The system drops the lock when its process dies."""
    (out / WORK).mkdir(parents=True, exist_ok=True, mode=0o700)
    lock = FileLock(out / WORK / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another run in {out} to finish.", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def row_folder(out: Path) -> Iterator[Path]:
    """Holds study rows for the workers during one run. Take the run lock first."""
    folder = out / WORK / "rows"
    shutil.rmtree(folder, ignore_errors=True)  # left by a run that was killed
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def whole_or_absent(file: Path) -> Iterator[Path]:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".draft")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
