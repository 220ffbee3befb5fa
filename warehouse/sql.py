"""DuckDB connections, and quoting that keeps users' text out of the SQL around it."""

import os
from functools import cache
from pathlib import Path

import duckdb

Connection = duckdb.DuckDBPyConnection


def connect() -> Connection:
    """A private in-memory database to attach files to.

    Attaching, unlike connecting to a path, never shares a cached handle with other code in this
    process, which would go on showing a file that has since been replaced.
    """
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,  # it trusts a file's time stamp
            "temp_directory": "",  # the default spills rows into the working folder
        }
    )
    return _configured(connection)


def borrow() -> Connection:
    """A connection for work that attaches and sets nothing. It opens some ten times faster."""
    return _configured(_standing_database(os.getpid()).cursor())


@cache
def _standing_database(process: int) -> Connection:
    return connect()


def _configured(connection: Connection) -> Connection:
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def attach(connection: Connection, path: Path, alias: str, options: str = "READ_ONLY") -> None:
    """Attach a DuckDB file and make it the one that unqualified names refer to."""
    connection.execute(f"ATTACH {literal(path)} AS {identifier(alias)} (TYPE duckdb, {options})")
    connection.execute(f"USE {identifier(alias)}")


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def is_locked(error: Exception) -> bool:
    """Whether another process has the file open in a way that excludes us."""
    return isinstance(error, duckdb.IOException) and "Could not set lock" in str(error)


def brief(error: Exception) -> str:
    """An error's message on one line, without DuckDB's echo of the statement."""
    return " ".join(str(error).split("\n\nLINE ")[0].split())
