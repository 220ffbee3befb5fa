import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.warehouse.helpers import store, unit

NOTEBOOK = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
print("open", flush=True)
for sql in sys.stdin:
    print(connection.execute(sql).fetchall(), flush=True)
"""


@pytest.fixture(scope="session")
def one_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("one_run") / "warehouse.duckdb"
    first = unit(1.0, rank_key=(0, 0.1, 0.2), summary={"shares": [0.25, 0.75]})
    store(path, {"north": "k1", "south": "k2"}, {"k1": first, "k2": unit(2.0)})
    return path


@pytest.fixture
def warehouse(one_run, tmp_path):
    """A warehouse with one run of the audit "a": north is k1, and south is k2."""
    return shutil.copyfile(one_run, tmp_path / one_run.name)


@pytest.fixture
def notebook():
    """Holds a DuckDB file open in another process, and gives a function to run SQL there."""

    @contextmanager
    def hold(path, read_only):
        command = [sys.executable, "-c", NOTEBOOK, str(path), str(read_only)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout.readline() == "open\n"

            def ask(sql):
                print(sql, file=process.stdin, flush=True)
                return process.stdout.readline().strip()

            ask.kill = process.kill
            yield ask

    return hold


@pytest.fixture
def write(tmp_path):
    def write(text, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
