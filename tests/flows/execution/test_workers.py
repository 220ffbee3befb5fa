"""Batches, memory, retries, and workers that die."""

import errno
import threading
import time
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prefect import flow
from prefect.task_runners import ThreadPoolTaskRunner

from flows.audit_flow import AuditRun
from flows.execution import runners
from flows.execution.batches import LONGEST_SECONDS, SHORTEST_SECONDS, Call, make_batches, run_batch
from flows.execution.workers import Workers
from flows.options import Options
from flows.scanning import catalog
from reports.site import build_report
from tests.flows.helpers import (
    SITES_SPEC,
    flow_runs,
    last_counts,
    on_shared_server,
    read,
    run,
    run_without_prefect,
    task_states,
    trial,
    wait_for,
    write_spec,
)
from warehouse.errors import TransientReadError


def in_flow(use):
    """What `use` makes of two workers, inside a flow run."""

    @flow(persist_result=False)
    def trial_flow():
        begun = Future()
        begun.set_result(copy_context())
        with Workers(2, None, begun) as workers:
            return use(workers)

    with on_shared_server():
        return trial_flow()


@given(st.lists(st.floats(0.001, 30), max_size=300), st.integers(1, 16))
def test_batches_hold_each_call_once_and_are_neither_tiny_nor_huge(costs, count):
    batches = make_batches({n: Call("", int, cost) for n, cost in enumerate(costs)}, count)
    assert sorted(number for batch in batches for number in batch.calls) == list(range(len(costs)))
    for batch in batches[:-1]:
        seconds = [each.seconds for each in batch.calls.values()]
        assert sum(seconds) >= SHORTEST_SECONDS
        assert sum(seconds[:-1]) < LONGEST_SECONDS


def test_as_much_runs_at_once_as_memory_holds_and_no_more():
    in_use, peaks, pair = [], [], threading.Barrier(2, timeout=60)

    def hold():
        in_use.append(40)
        pair.wait()
        time.sleep(0.2)  # time for a third to start, if it may
        peaks.append(sum(in_use))
        pair.wait()
        in_use.pop()

    def use(workers):
        workers.cluster = runners.Cluster(ThreadPoolTaskRunner(4), 4, 100, 100)
        return workers.map([Call("hold", hold, 30, memory=40)] * 4)

    assert in_flow(use) == [None] * 4
    assert peaks == [80] * 4


def test_short_calls_need_not_wait_for_the_flow_run():
    with Workers(2, None, Future()) as workers:
        assert workers.map([Call("", partial(pow, n, 2), 0.1) for n in range(3)]) == [0, 1, 4]


def test_a_study_too_large_is_refused_and_its_parts_run(tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "available_memory", lambda: 1_000_000)
    write_spec(tmp_path, SITES_SPEC, trial=trial(rows=3000))
    assert "split_by" in run(tmp_path, expect=1).stdout
    assert last_counts(tmp_path) == (3, 0, 1)


def test_a_read_that_fails_for_a_moment_is_retried(tmp_path, monkeypatch):
    errors, load_study = [TransientReadError("locked")] * 2, catalog.load_study

    def flaky(*arguments, **options):
        if errors:
            raise errors.pop()
        return load_study(*arguments, **options)

    monkeypatch.setattr(catalog, "load_study", flaky)
    monkeypatch.setattr(run_batch, "retry_delay_seconds", 0)
    write_spec(tmp_path, SITES_SPEC, trial=trial())
    run(tmp_path)
    assert not errors


@pytest.mark.parametrize("full_at", ["spool", "warehouse"])
def test_a_full_disk_leaves_the_last_run_whole(tmp_path, monkeypatch, full_at):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_spec(tmp_path, SITES_SPEC, trial=trial())
    run_without_prefect(tmp_path)
    build_report(tmp_path / "svengine-out")
    files = [tmp_path / "svengine-out" / name for name in ("warehouse.duckdb", "report/index.html")]
    before = [file.read_bytes() for file in files]
    write_spec(tmp_path, SITES_SPEC, trial=trial(seed=1))
    with monkeypatch.context() as patch:
        if full_at == "spool":
            patch.setattr(Path, "write_bytes", no_room)
        else:
            patch.setattr("flows.results.records.store_run", no_room)
        assert "No space left" in run(tmp_path, expect=2).stderr
    assert [file.read_bytes() for file in files] == before
    run_without_prefect(tmp_path)
    assert last_counts(tmp_path) == ((4, 0, 0) if full_at == "spool" else (0, 4, 0))


FATAL = """
import os
from sklearn.linear_model import LinearRegression

class Learner(LinearRegression):
    def fit(self, X, y, sample_weight=None):
        if y.mean() > 100:
            os._exit(9)
        return super().fit(X, y, sample_weight)
"""
FATAL_SPEC = """
name = "fatal"
studies = [{ name = "bad", path = "bad.parquet" }, { name = "good", path = "good.parquet" }]

[[estimands]]
name = "effect"
kind = "ate"
outcome = "y"
treatment = "treat"
covariates = ["age"]
propensity = 0.5
learner = "fatal:Learner"
curves = false
"""


def test_a_unit_that_kills_its_worker_fails_alone(tmp_path):
    (tmp_path / "fatal.py").write_text(FATAL)
    write_spec(tmp_path, FATAL_SPEC, bad=trial(effect=1000), good=trial())
    run(tmp_path, "--workers", 1, expect=1)
    [failure] = read(tmp_path, "FROM failures").itertuples()
    assert (failure.study, "worker died" in failure.reason) == ("bad", True)
    assert last_counts(tmp_path) == (1, 0, 1)
    wait_for(lambda: task_states(flow_runs("fatal")[-1]).get("effect on good") == "Completed")


def test_only_a_spec_with_a_prefect_secret_waits_for_the_server(tmp_path):
    def waits(credentials):
        source = f'path = "s3://bucket/trial.parquet"\ncredentials = {credentials}'
        spec = write_spec(tmp_path, SITES_SPEC.replace('path = "trial.parquet"', source))
        return AuditRun(Options(spec)).needs_secrets

    assert waits('{ prefect = "lake" }') and not waits('{ env = "LAKE" }')
