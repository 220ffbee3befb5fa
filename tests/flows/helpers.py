"""Running svengine as a user does, against one Prefect server for the whole test process."""

import atexit
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import (
    ExitStack,
    closing,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from textwrap import dedent
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
import psutil

from flows.cli import main, prepare_environment

prepare_environment()
PATIENCE = 300  # seconds; only a test that fails waits this long, so it can suit a loaded machine
PROGRAMS = Path(sys.executable).parent

SITES_SPEC = """
name = "trial"

[[studies]]
name = "trial"
path = "trial.parquet"
split_by = "site"

[[estimands]]
name = "effect"
kind = "ols"
formula = "y ~ treat + age"
terms = ["treat"]
curves = false
"""


# A learner that stops at a gate, so that a test can act while a worker is sure to be busy.
GATED_LEARNER = """
import os, pathlib, time
from sklearn.linear_model import LinearRegression

class Learner(LinearRegression):
    def fit(self, X, y, sample_weight=None):
        folder = pathlib.Path(__file__).parent
        while not (folder / "open").exists():
            (folder / f"busy-{os.getpid()}").touch()
            time.sleep(0.05)
        return super().fit(X, y, sample_weight)
"""
GATED_ESTIMAND = """
kind = "ate"
outcome = "y"
treatment = "treat"
covariates = ["age"]
propensity = 0.5
learner = "gated:Learner"
curves = false
"""
GATED_SPEC = f"""
name = "gated"
studies = [{{ name = "trial", path = "trial.parquet" }}]

[[estimands]]
name = "effect"
{GATED_ESTIMAND}"""
# To follow SITES_SPEC.
GATED_STUDY = f"""
studies = ["trial"]

[[studies]]
name = "one site"
path = "trial.parquet"
where = "site = 1"

[[estimands]]
name = "gated"
studies = ["one site"]
{GATED_ESTIMAND}"""


def add_gated_learner(folder):
    (folder / "gated.py").write_text(GATED_LEARNER)


@cache
def _shared():
    """The server, which stops when the tests end, and a copy of its database while still empty."""
    from flows.deployment.server import Server

    server = Server(Path(tempfile.mkdtemp()), scheduling=True)
    atexit.register(shutil.rmtree, server.home, ignore_errors=True)
    atexit.register(server.stop)
    server.wait()
    with closing(sqlite3.connect(server.home / "prefect.db")) as database:
        database.execute("VACUUM INTO ?", [str(server.home / "empty.db")])
    return server, server.home / "empty.db"


def shared_server():
    """The settings that lead to it."""
    server, _ = _shared()
    return settings_for(server.address, server.password)


def skip_first_start(folder):
    """Give the audit's own server a database, since building one is half of its start."""
    home = folder / "svengine-out" / ".prefect"
    home.mkdir(parents=True)
    shutil.copy(_shared()[1], home / "prefect.db")


def settings_for(address, password):
    return {"PREFECT_API_URL": f"{address}/api", "PREFECT_API_AUTH_STRING": password}


def on_server(values):
    from prefect import settings

    return settings.temporary_settings({getattr(settings, n): v for n, v in values.items()})


def on_shared_server():
    return on_server(shared_server())


def flow_runs(name):
    """The shared server's flow runs of this name, oldest first."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    with on_shared_server(), get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(name={"any_": [name]}))
    return sorted(runs, key=lambda each: each.created)


@contextmanager
def mock_inbox():
    """An address on loopback, and the messages posted to it."""
    messages = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", messages
        server.shutdown()


def save_block(url):
    """Save a notification block on the current API, and give the spec's line that names it."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    fields = {"subject": "{{subject}}", "text": "{{body}}"}
    block = CustomWebhookNotificationBlock(name="team", url=url, json_data=fields)
    block.save("team", overwrite=True)
    return 'notify = "custom-webhook/team"\n'


def task_states(flow_run):
    """The state of each task that the shared server knows of, by name."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    with on_shared_server(), get_client(sync_client=True) as client:
        tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [flow_run.id]}))
    return {each.name: each.state_name for each in tasks}


def logs_of(flow_run):
    """What the shared server has of a flow run's log. It arrives a little after the run."""
    from prefect.client.orchestration import get_client
    from prefect.client.schemas.filters import LogFilter

    with on_shared_server(), get_client(sync_client=True) as client:
        logs = client.read_logs(LogFilter(flow_run_id={"any_": [flow_run.id]}))
    return "\n".join(each.message for each in logs)


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str


def svengine(*arguments):
    """Run a command in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with ExitStack() as stack:
        if arguments[0] in ("run", "demo", "schedule"):
            stack.enter_context(on_shared_server())
        with redirect_stdout(stdout), redirect_stderr(stderr):
            code = main([str(each) for each in arguments])
    return Result(code, stdout.getvalue(), stderr.getvalue())


def write_spec(folder, text, **tables):
    """Write audit.toml, and a parquet file for each table."""
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    (folder / "audit.toml").write_text(dedent(text), encoding="utf-8")
    return folder / "audit.toml"


def parse_spec(text, folder):
    from flows.spec import SpecError, loading

    spec, problems = loading.parse(text, folder)
    if problems:
        raise SpecError(problems)
    return spec


def run(folder, *options, expect=0):
    result = svengine("run", folder / "audit.toml", *options)
    assert result.code == expect, result.stdout + result.stderr
    return result


def run_without_prefect(folder, force=False):
    """All of a run but its flow and its pages, for a third of the time."""
    from flows import audit_flow
    from flows.options import Options

    with (
        patch.object(audit_flow.Workers, "step", lambda _, name, function: function()),
        patch.object(audit_flow, "build_report", lambda out, *_: out),
    ):
        work = audit_flow.AuditRun(Options(folder / "audit.toml", force=force)).start()
        assert work.result(PATIENCE).failures == []


def read(folder, sql):
    path = folder / "svengine-out" / "warehouse.duckdb"
    with duckdb.connect(path, read_only=True) as connection:
        return connection.sql(sql).df()


def last_counts(folder):
    """Units computed, reused and failed."""
    sql = "SELECT units_computed, units_reused, units_failed FROM runs ORDER BY run_id DESC"
    return tuple(read(folder, sql).iloc[0])


def results_of(folder):
    """Every public result of the latest run, in a form that two runs can be compared in."""
    views = ("rankings", "s_values", "shift_curves", "meta_analyses", "failures", "skipped")
    return {
        view: read(folder, f"SELECT * EXCLUDE run_id FROM {view} ORDER BY ALL").to_csv()
        for view in views
    }


def trial(sites=3, rows=120, seed=0, effect=1.0):
    rng = np.random.default_rng(seed)
    size = sites * rows
    table = pd.DataFrame(
        {
            "site": np.repeat(np.arange(1, sites + 1), rows),
            "treat": rng.integers(2, size=size),
            "age": rng.normal(40, 10, size).round(),
            "sex": rng.choice(["f", "m"], size),
        }
    )
    return table.assign(y=effect * table.treat + 0.02 * table.age + rng.normal(size=size))


def environment(folder, own_server=False):
    """For a child process: none of the developer's Prefect settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    kept["PREFECT_HOME"] = str(folder / "users-prefect-home")
    return kept if own_server else kept | shared_server()


def add_own_flows_package(folder):
    (folder / "flows").mkdir()
    (folder / "flows" / "__init__.py").write_text("raise SystemExit('the user\\'s own package')")


@contextmanager
def started(folder, program, *arguments, env=None, log="output.log"):
    """An installed program running in `folder`. It and its children end with the block."""
    with (folder / log).open("w") as output:
        process = subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)],
            cwd=folder,
            env=env or environment(folder),
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that a test can press Ctrl-C as a terminal does
        )
    try:
        yield process
    finally:
        for each in descendants(process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.kill()
        process.wait()


def descendants(process):
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(process.pid).children(recursive=True)
    return []


def all_ended(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_alive, processes))


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value
