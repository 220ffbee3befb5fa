import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from tests.flows.helpers import (
    GATED_STUDY,
    PATIENCE,
    SITES_SPEC,
    add_gated_learner,
    add_own_flows_package,
    environment,
    flow_runs,
    last_counts,
    results_of,
    run,
    run_without_prefect,
    started,
    task_states,
    trial,
    wait_for,
    write_spec,
)
from warehouse.sources.studies import fetch

pytest.importorskip("prefect_dask")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
EVERY_KIND_OF_READ = """
name = "far"
studies = [
    { name = "files", path = "part*.parquet", each = "file" },
    { name = "trial", path = "trial.parquet", split_by = "site", part_attributes = ["size"] },
]
estimands = [{ name = "effect", kind = "ols", formula = "y ~ treat + age", terms = ["treat"] }]
transfers = [{ estimand = "effect", source = "trial", target = { path = "part1.parquet" } }]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler's address, and its two workers by process id."""
    folder = tmp_path_factory.mktemp("cluster")
    add_own_flows_package(folder)
    file = folder / "scheduler.json"
    env = environment(folder, own_server=True)  # so they learn of the API only from the command
    with ExitStack() as stack:

        def dask(role, *options):
            arguments = (role, *LOOPBACK, "--scheduler-file", file, *options)
            return stack.enter_context(started(folder, "dask", *arguments, env=env, log=role))

        dask("scheduler", "--port", 0)
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        workers = [dask("worker", "--no-nanny", "--nthreads", 1) for _ in "ab"]
        yield address, {each.pid: each for each in workers}


def test_the_command_opens_no_study(tmp_path, cluster, monkeypatch):
    rows = trial(rows=60).eval("size = 10 * site")
    write_spec(tmp_path, EVERY_KIND_OF_READ, trial=rows, part1=trial(1), part2=trial(1, seed=1))
    run_without_prefect(tmp_path)
    local, opened, read_bytes = results_of(tmp_path), [], Path.read_bytes
    monkeypatch.setattr(fetch, "Wanted", lambda source, _: opened.append(source.path))
    monkeypatch.setattr(Path, "read_bytes", lambda file: opened.append(file) or read_bytes(file))
    run(tmp_path, "--dask", cluster[0], "--force")
    assert [file for file in opened if file.suffix == ".parquet"] == []
    assert last_counts(tmp_path) == (6, 0, 0)
    assert results_of(tmp_path) == local
    tasks = partial(task_states, flow_runs("far")[-1])
    wait_for(lambda: tasks().get("read files/part1 and 2 more") == "Completed")


def test_a_cluster_that_loses_a_worker_finishes_every_unit(tmp_path, cluster):
    address, workers = cluster
    add_gated_learner(tmp_path)
    write_spec(tmp_path, SITES_SPEC + GATED_STUDY, trial=trial(rows=60))
    with started(tmp_path, "svengine", "run", "audit.toml", "--dask", address) as process:
        busy = wait_for(lambda: next(tmp_path.glob("busy-*"), None) or process.poll())
        assert process.poll() is None, (tmp_path / "output.log").read_text()
        workers[int(busy.name.removeprefix("busy-"))].kill()
        (tmp_path / "open").touch()
        assert process.wait(PATIENCE) == 0, (tmp_path / "output.log").read_text()
    assert last_counts(tmp_path) == (5, 0, 0)
