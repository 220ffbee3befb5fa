"""One run of an audit: read the studies, solve what is new, pool, transfer, store, report."""

import shutil
from concurrent.futures import Future
from contextvars import Context, copy_context
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from prefect import flow, task
from prefect.client.orchestration import get_client
from prefect.exceptions import TerminationSignal
from prefect.flow_engine import run_flow
from prefect.runtime import flow_run
from prefect.states import Cancelled, Pending, State
from rich.progress import Progress

from flows import stopping
from flows.alerts import announce, announce_error
from flows.api import api_problem
from flows.errors import SpecError
from flows.execution import steps
from flows.execution.workers import Workers
from flows.folder import WORK, run_lock
from flows.options import Options
from flows.planning.jobs import Stage, digest
from flows.planning.pools import plan_pools
from flows.planning.result_cache import ResultCache
from flows.planning.transfers import plan_transfers
from flows.planning.units import plan_units
from flows.results import records
from flows.results.summary import Summary, read_summary
from flows.results.terminal import progress_bar, say
from flows.scanning.catalog import Catalog
from flows.scanning.known_scans import KnownScans
from flows.scanning.reading import read_catalog
from flows.spec import Spec, salvage_spec
from reports.site import build_report
from warehouse.atomic import scratch_folder


class AuditRun:
    """The work has a thread of its own, so that it can begin before its Prefect flow run does."""

    summary: Summary  # once the flow has finished

    def __init__(self, options: Options, earlier: Spec | None = None) -> None:
        """An `earlier` version of the spec says whom to tell, should this one be too broken to."""
        self.options = options
        try:
            self.spec, self.mistakes = salvage_spec(options.spec)
        except SpecError as error:
            self.spec, self.mistakes = Spec(name=options.spec.stem), [str(error)]
        if earlier and self.mistakes and not self.spec.notify:
            self.spec = earlier
        self._flow: Future[Context] = Future()
        self._work: Future[Summary] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Prefect sends the flow, and so this, along with each task. No task needs it."""
        return {}

    @property
    def needs_secrets(self) -> bool:
        """Whether even reading has to wait for Prefect's server."""
        spec = self.spec
        tables = [*spec.studies, *spec.estimates, *(each.target for each in spec.transfers)]
        return any("prefect" in getattr(table, "credentials", ()) for table in tables)

    def start(self) -> Future[Summary]:
        self._work = self._work or stopping.in_background(self._compute)
        return self._work

    def as_flow(self, parent: UUID | None = None) -> Summary:
        """Finish the work in a flow run of its own, which may be a subflow of `parent`."""

        @flow(name="svengine-audit", retries=0, persist_result=False)
        def audit() -> State:
            return self.finish()

        with get_client(sync_client=True) as client:
            # To Prefect, a subflow is a flow run that a task of its parent stands for.
            link = parent and client.create_task_run(task(audit.fn), parent, str(uuid4())).id
            record = client.create_flow_run(
                audit, name=self.spec.name, state=Pending(), parent_task_run_id=link
            )
        state = run_flow(audit, record, return_type="state")
        if not hasattr(self, "summary"):
            state.result()  # type: ignore[union-attr]  # raises what stopped it
        return self.summary

    def finish(self) -> State:
        """The body of the flow. It gives the state in which the flow run ends."""
        self._flow.set_result(copy_context())
        try:
            with stopping.on_stop(partial(_cancel, flow_run.id)):
                try:
                    self.summary = self.start().result()
                except TerminationSignal:  # Prefect takes SIGTERM over while a flow runs
                    stopping.interrupt()
        except Exception as error:
            for warning in announce_error(self.spec, error):
                say(warning, stderr=True)
            raise
        return announce(self.spec, self.summary, self.options.fail_on)

    def _compute(self) -> Summary:
        if self.mistakes:
            raise SpecError(self.mistakes)
        options, out = self.options, self.options.out
        with (
            run_lock(out),
            scratch_folder(out / WORK / "rows") as folder,  # copies of the studies, for the workers
            stopping.on_stop(partial(shutil.rmtree, folder)),
            Workers(options.workers, options.dask, self._flow) as workers,
        ):
            started_at = datetime.now(UTC)
            spool = out / WORK / f"spool-{digest(self.spec.name)}"
            cache = ResultCache(out, self.spec.name, spool, options.force)
            catalog = self._read(folder, workers)
            with progress_bar() as progress:
                stages = self._solve(catalog, cache, workers, progress)
            run_id = workers.step(
                "store run", lambda: records.store(self.spec, started_at, catalog, stages, cache)
            )
            draw = partial(steps.draw, workers)
            report = workers.step("render report", lambda: build_report(out, run_id, draw))
            return read_summary(out, run_id, report)

    def _read(self, folder: Path, workers: Workers) -> Catalog:
        """With Dask this machine opens no study, not even to see whether its bytes have changed."""
        scans = self.options.out / WORK / f"scans-{digest(self.spec.name)}"
        return read_catalog(
            self.spec,
            folder=None if workers.remote else folder,
            known=None if workers.remote else KnownScans(scans, self.options.force),
            spread=partial(steps.read, workers),
            near_rows=partial(steps.near_rows, workers),
        )

    def _solve(
        self, catalog: Catalog, cache: ResultCache, workers: Workers, progress: Progress
    ) -> dict[str, Stage]:
        def solved(name: str, stage: Stage) -> Stage:
            if stage.mistakes:
                raise SpecError(stage.mistakes)
            total = len(stage.entries)
            reused = total - sum(len(job.keys) for job in stage.jobs)
            bar = progress.add_task(name, total=total, completed=reused, visible=total > 0)
            for outcomes in steps.solve(workers, stage.jobs):
                cache.record(outcomes)
                progress.advance(bar, len(outcomes))
            return stage

        units = solved("Units", plan_units(self.spec, catalog, cache))
        pools = solved("Pools", plan_pools(self.spec, catalog, units.entries, cache))
        transfers = solved("Transfers", plan_transfers(self.spec, catalog, pools.entries, cache))
        return {"units": units, "pools": pools, "transfers": transfers}


def _cancel(run_id: UUID) -> None:
    """Or the run would be shown as running for ever."""
    if not api_problem():
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run_id, Cancelled(message="Interrupted."), force=True)
