"""Refusing, before it is read, a study that will not fit in memory."""

from pathlib import Path

import psutil
import pyarrow as pa

from svengine.errors import TooLargeError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_WORKING_COPIES = 4  # an audit needs about this many times the memory of its columns


def available_memory() -> int:
    """Free bytes, or the container's limit if that is lower."""
    memory = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(memory, int(limit))
    return memory


def room_for_columns() -> int:
    """The most bytes that one study's columns may take."""
    return available_memory() // _WORKING_COPIES


def require_room(path: Path, needed: int, room: int, remedy: str) -> None:
    if needed > room:
        raise TooLargeError(
            f"{path} needs at least {needed / 1e6:,.1f} MB of memory to read, and there is room "
            f"for {room / 1e6:,.1f} MB. {remedy}"
        )


def give_back_memory(rows: int) -> None:
    """Arrow keeps what it has freed. Returning it takes time, so small tables do not bother."""
    if rows > 65_536:
        pa.default_memory_pool().release_unused()
