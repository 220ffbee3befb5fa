"""Opening the warehouse.

The file is never changed in place. A writer changes a copy and renames it over the original, so a
reader never blocks it, and a crash or a full disk leaves the last good file as it was.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from filelock import FileLock

from warehouse.atomic import scratch_folder, sync
from warehouse.errors import WarehouseError
from warehouse.results import schema
from warehouse.sql import Connection, attach, brief, connect, identifier, is_locked

FILE_NAME = "warehouse.duckdb"

_ATTACHED_AS = "warehouse"
# Older DuckDB clients can open this version. A draft needs no log, since a crash discards it.
_WRITABLE = "STORAGE_VERSION 'v1.0.0', RECOVERY_MODE no_wal_writes"


@contextmanager
def open_warehouse(path: Path) -> Iterator[Connection]:
    """A read-only connection that sees the file as it was when opened."""
    if not path.is_file():
        raise WarehouseError(
            f"There is no warehouse at {path}. Run an audit first, or check --out."
        )
    with ExitStack() as stack:
        connection = stack.enter_context(connect())
        try:
            if not _attach_in_place(connection, path):
                copy = Path(stack.enter_context(TemporaryDirectory())) / FILE_NAME
                _attach_copy(connection, path, copy)
                connection.execute(f"CHECKPOINT; USE memory; DETACH {_ATTACHED_AS}")
                attach(connection, copy, _ATTACHED_AS)
        except (duckdb.Error, OSError) as error:
            raise WarehouseError(f"Cannot open the warehouse {path}: {brief(error)}") from error
        yield connection


@contextmanager
def edit_warehouse(path: Path, compact: bool = False) -> Iterator[Connection]:
    """One transaction on a copy, which takes the warehouse's place if the block succeeds.

    With `compact`, the result is written afresh, since DuckDB keeps the space of deleted rows.
    """
    path = path.resolve()  # write through a symbolic link, not over it
    scratch = path.with_name(f".{path.name}.writing")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")), scratch_folder(scratch):
            draft = scratch / FILE_NAME
            with connect() as connection:
                _attach_copy(connection, path, draft)
                connection.begin()
                yield connection
                connection.commit()
                if compact:
                    draft = scratch / "compact.duckdb"
                    attach(connection, draft, "compact", _WRITABLE)
                    connection.execute(f"COPY FROM DATABASE {identifier(_ATTACHED_AS)} TO compact")
                # Closing would also checkpoint, but would keep quiet about a full disk.
                connection.execute("CHECKPOINT")
            _publish(draft, path)
    except (duckdb.Error, OSError) as error:
        raise WarehouseError(
            f"Cannot write the warehouse {path}, which is left as it was: {brief(error)}"
        ) from error


def fetch_rows(
    connection: Connection, sql: str, params: Sequence[object] = ()
) -> list[dict[str, Any]]:
    cursor = connection.execute(sql, params)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def _attach_in_place(connection: Connection, path: Path) -> bool:
    """False if the file needs migrating, or is held by a notebook that opened it for writing."""
    try:
        attach(connection, path, _ATTACHED_AS)
    except duckdb.Error as error:
        if is_locked(error):
            return False
        raise
    if schema.checked_version(connection, path) == len(schema.MIGRATIONS):
        return True
    connection.execute(f"USE memory; DETACH {_ATTACHED_AS}")
    return False


def _attach_copy(connection: Connection, path: Path, copy: Path) -> None:
    """Attach a writable, fully migrated copy of the warehouse, or a new one if there is none."""
    if path.exists():
        shutil.copyfile(path, copy)
        if _log_of(path).exists():
            shutil.copyfile(_log_of(path), _log_of(copy))
    attach(connection, copy, _ATTACHED_AS, _WRITABLE)
    schema.migrate(connection, path)


def _log_of(path: Path) -> Path:
    """The write-ahead log: what another client has committed but not yet put in the file."""
    return path.with_name(path.name + ".wal")


def _publish(draft: Path, path: Path) -> None:
    if path.exists():
        shutil.copymode(path, draft)
    sync(draft)
    # The draft already holds what the log holds, and the log must not be replayed on top of it.
    _log_of(path).unlink(missing_ok=True)
    draft.replace(path)
    if os.name == "posix":
        sync(path.parent)
