"""Writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

DRAFT_PREFIX = ".draft"  # a killed process leaves such a file behind
_open_drafts: set[Path] = set()


@contextmanager
def atomic_write(file: Path, private: bool = False) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `file` if the block succeeds.

    Args:
        file: Where the result goes. Its folder is made if need be.
        private: Only the owner may read it, from its first byte.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     with atomic_write(Path(folder, "note.txt")) as draft:
    ...         _ = draft.write_text("whole")
    ...     os.listdir(folder)
    ['note.txt']
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{DRAFT_PREFIX}{uuid4().int}")
    _open_drafts.add(draft)
    try:
        if private:
            draft.touch(mode=0o600)
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
        _open_drafts.discard(draft)


def discard_drafts() -> None:
    """For a process that is about to end without leaving its `with` blocks."""
    for draft in list(_open_drafts):
        draft.unlink(missing_ok=True)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """An empty folder for its owner alone, while the block lasts. Hold a lock on its name."""
    shutil.rmtree(folder, ignore_errors=True)  # left by a process that was killed
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
