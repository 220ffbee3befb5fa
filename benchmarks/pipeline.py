"""`svengine run` against plain Python, against itself, and against the size of its input.

Runs are timed by the wall clock, from the installed command on two workers, with a Prefect server
already up, except for the demo, which starts its own.
`python -m benchmarks.pipeline [--quick]` prints these figures alone.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import svengine as sv
from flows.deployment.server import Server
from flows.folder import DEFAULT_OUT
from reports.site import build_report
from warehouse.results.database import FILE_NAME

Figure = tuple[str, float, float | None]  # label, measured ratio, most allowed

COMMAND = Path(sys.executable).parent / "svengine"
COVARIATES = [f"x{number}" for number in range(10)]
FORMULA = f"y ~ {' + '.join(COVARIATES)}"
ONE_TERM = f'kind = "ols"\nformula = "{FORMULA}"\nterms = ["x0"]\n'
NO_CURVES = "curves = false\n"
STUDY_ROWS = 1_000
TRANSFER = '[[transfers]]\nestimand = "e"\nsource = "s0"\ntarget = { path = "target.parquet" }\n'
FEATURES = {
    "curves": ONE_TERM,
    "weights and clusters": f'{ONE_TERM}{NO_CURVES}weights = "w"\ncluster = "site"',
    "joint and learned directions": f"{ONE_TERM}{NO_CURVES}"
    'directions = [["x1", "x2"], { learned = [] }]',
    "exported weights": f"{ONE_TERM}{NO_CURVES}export_weights = true",
    "guided transfer": ONE_TERM + NO_CURVES + TRANSFER,
    "risk transfer": f'{ONE_TERM}{NO_CURVES}{TRANSFER}method = "risk"',
}
KINDS = {
    "mean": 'column = "y"',
    "ols": 'formula = "y ~ x0 | site"',
    "glm": f'formula = "high ~ {" + ".join(COVARIATES)}"\nterms = ["x0"]',
    "iv": 'formula = "y ~ x1 + [dose ~ treat]"\nterms = ["dose"]',
    "ate": f'outcome = "y"\ntreatment = "treat"\ncovariates = {COVARIATES}',
    "ratio": 'numerator = "y"\ndenominator = "w"',
    "correlation": 'x = "x0"\ny = "y"',
    "quantile": 'column = "y"',
    "risk": 'outcome = "y"\nprediction = "x0"',
    "coverage": 'outcome = "y"\nlower = "low"\nupper = "w"',
}
THREE_COLUMNS = 'kind = "ols"\nformula = "y ~ x0 + x1"\nterms = ["x0"]\n'
# The estimand, the study's keys, its format, and the values used for each row of the file.
MEMORY_CASES = {
    "parquet": (ONE_TERM + NO_CURVES, "", "parquet", 11),
    "parquet, with curves": (ONE_TERM, "", "parquet", 11),
    "parquet, split 20 ways": (ONE_TERM + NO_CURVES, 'split_by = "site"', "parquet", 12),
    "parquet, half of them by `where`": (
        ONE_TERM + NO_CURVES,
        'where = "site < 10"',
        "parquet",
        5.5,
    ),
    "parquet, 5% of rows incomplete": (
        ONE_TERM.replace("y ~", "gappy ~") + NO_CURVES,
        "",
        "parquet",
        11,
    ),
    "DuckDB query": (
        ONE_TERM + NO_CURVES,
        "query = \"SELECT COLUMNS('^[xy]') FROM study\"",
        "duckdb",
        11,
    ),
    "DuckDB table": (ONE_TERM + NO_CURVES, "", "duckdb", 11),
    "CSV": (ONE_TERM + NO_CURVES, "", "csv", 11),
    "CSV, 3 of its 13 columns": (THREE_COLUMNS + NO_CURVES, "", "csv", 3),
}
# With the command's settings, without which Prefect would take longer to start than it does there.
EMPTY_FLOW = """
from flows.cli import prepare_environment
prepare_environment()
from prefect import flow
flow(name="empty", persist_result=False)(lambda: None)()
"""


@dataclass
class Run:
    seconds: float
    peak_bytes: float  # of the command's largest process
    processor_seconds: float  # of all its processes


class Bench:
    """Writes audits into a scratch folder and runs them."""

    def __init__(self, scratch: Path, server: Server) -> None:
        self.scratch = scratch
        self.environment = os.environ | {
            "PREFECT_API_URL": f"{server.address}/api",
            "PREFECT_API_AUTH_STRING": server.password,
        }

    def audit(
        self,
        tables: list[pd.DataFrame],
        estimand: str,
        study_keys: str = "",
        format: str = "parquet",
    ) -> Path:
        folder = self.scratch / f"audit-{time.monotonic_ns()}"
        folder.mkdir()
        text = 'name = "benchmark"\n'
        for number, table in enumerate(tables):
            WRITERS[format](table, folder / f"{number}.{format}")
            text += f'[[studies]]\nname = "s{number}"\npath = "{number}.{format}"\n{study_keys}\n'
        generate(200, seed=1).eval("x1 = x1 + 0.3").to_parquet(folder / "target.parquet")
        (folder / "audit.toml").write_text(f'{text}[[estimands]]\nname = "e"\n{estimand}')
        return folder / "audit.toml"

    def launch(self, *command: str | Path) -> Run:
        launcher = [sys.executable, "-P", Path(__file__).with_name("launcher.py")]
        done = subprocess.run(
            [*launcher, *command], env=self.environment, capture_output=True, text=True
        )
        if done.returncode:
            raise subprocess.SubprocessError(done.stderr)
        return Run(*map(float, done.stdout.split()))

    def run(self, spec: Path, workers: int = 2) -> Run:
        return self.launch(COMMAND, "run", spec, "--workers", str(workers))

    def run_on_schedule(self, spec: Path) -> None:
        """Until the first run has its report. It starts a server of its own."""
        command = [COMMAND, "schedule", spec, "--workers", "2", "--cron", "* * * * * */5"]
        environment = os.environ | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
        with subprocess.Popen(command, env=environment, stdout=DEVNULL, stderr=DEVNULL) as process:
            index = spec.parent / DEFAULT_OUT / "report" / "index.html"
            deadline = time.monotonic() + 180
            while process.poll() is None and not index.exists() and time.monotonic() < deadline:
                time.sleep(0.2)
            process.terminate()

    def once(self, tables: list[pd.DataFrame], estimand: str, *how: str) -> Run:
        spec = self.audit(tables, estimand, *how)
        run = self.run(spec)
        shutil.rmtree(spec.parent)  # some are gigabytes
        return run

    def prefect_start(self) -> float:
        """The least of three, so that no more is set aside than a run has surely paid."""
        return min(self.launch(sys.executable, "-c", EMPTY_FLOW).seconds for _ in range(3))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    duckdb.from_df(table).write_csv(str(path))


def write_duckdb(table: pd.DataFrame, path: Path) -> None:
    with duckdb.connect(path) as connection:
        connection.from_df(table).create("study")


WRITERS = {"parquet": pd.DataFrame.to_parquet, "csv": write_csv, "duckdb": write_duckdb}


def generate(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng([seed, rows])
    table = pd.DataFrame(rng.normal(size=(rows, len(COVARIATES))), columns=COVARIATES)
    return table.assign(
        y=0.3 * table.sum(axis=1) + 0.2 * table.x0 * table.x1 + rng.normal(size=rows)
    )


def plain_loop(tables: list[pd.DataFrame], curves: bool) -> float:
    start = time.perf_counter()
    with threadpool_limits(1):
        for table in tables:
            sv.audit(table, sv.OLS(FORMULA, "x0"), curves=curves)
    return time.perf_counter() - start


def render_afresh(spec: Path) -> float:
    out = spec.parent / DEFAULT_OUT
    shutil.rmtree(out / "report")
    start = time.perf_counter()
    build_report(out)
    return time.perf_counter() - start


def against_loop(
    bench: Bench, tables: list[pd.DataFrame], curves: bool, format: str, bounded: bool
) -> Generator[Figure, None, float]:
    """Returns the seconds of the first run."""
    label = f"{len(tables):,} {format} studies, {'with' if curves else 'no'} curves"
    spec = bench.audit(tables, ONE_TERM + ("" if curves else NO_CURVES), format=format)
    start = bench.prefect_start()
    first, again = bench.run(spec).seconds, bench.run(spec).seconds
    loop = plain_loop(tables, curves)
    aside = (first - start) / loop
    yield f"{label}: run / plain loop, Prefect's start aside", aside, 0.75 if bounded else None
    limit = 0.75 if bounded and curves else None
    yield f"{label}: run / plain loop, Prefect's start included", first / loop, limit
    yield f"{label}: unchanged rerun / first run", again / first, 0.15 if bounded else None
    yield f"{label}: rendering the report / run", render_afresh(spec) / first, 0.2
    return first


def demo(bench: Bench) -> Iterator[Figure]:
    """Against a server that is started, runs an empty flow and is stopped. The least of three."""
    users = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    users["PREFECT_HOME"] = str(bench.scratch / "no-profile")
    seconds = np.empty((3, 2, 2))  # by attempt, first or repeated, and demo or empty flow
    for attempt, state in np.ndindex(3, 2):
        folder = bench.scratch / f"demo-{attempt}"
        start = time.perf_counter()
        subprocess.run([COMMAND, "demo", folder], env=users, capture_output=True, check=True)
        middle = time.perf_counter()
        server = Server(folder / "bare-server")
        server.wait()
        Bench(folder, server).launch(sys.executable, "-c", EMPTY_FLOW)
        server.stop()
        seconds[attempt, state] = middle - start, time.perf_counter() - middle
    for state, (ours, bare) in zip(("first", "repeated"), seconds.min(axis=0), strict=True):
        yield f"demo, {state} / starting the server and running an empty flow", ours / bare, 1.25


def many_studies(bench: Bench, count: int, bounded: bool) -> Iterator[Figure]:
    """The limits are set for 1,000 studies: with few, starting Python outweighs the work."""
    tables = [generate(STUDY_ROWS, seed) for seed in range(count)]
    yield from against_loop(bench, tables, True, "parquet", bounded)
    first = yield from against_loop(bench, tables, False, "parquet", bounded)
    yield from against_loop(bench, tables, False, "csv", bounded)
    estimand = ONE_TERM + NO_CURVES
    # One worker is the command's own process, so the rest is the price of Prefect's task runner.
    two, one = (bench.run(bench.audit(tables, estimand), n).processor_seconds for n in (2, 1))
    yield f"{count:,} studies: processor time on two workers / on one", two / one, None
    tenth = bench.once(tables[: count // 10], estimand).seconds
    yield f"{count:,} studies / {count // 10:,} studies", first / tenth, 12
    together = pd.concat(table.assign(site=number) for number, table in enumerate(tables))
    split = bench.once([together], estimand, 'split_by = "site"').seconds
    yield f"one file split {count:,} ways, and its whole / as many files", split / first, None


def scheduled(bench: Bench, count: int) -> Iterator[Figure]:
    """Each run is timed by its own record in the warehouse, from its start to its storing."""
    tables, seconds = [generate(STUDY_ROWS, seed) for seed in range(count)], []
    for run in (bench.run_on_schedule, bench.run):
        run(spec := bench.audit(tables, ONE_TERM))
        with duckdb.connect(spec.parent / DEFAULT_OUT / FILE_NAME, read_only=True) as warehouse:
            first = "SELECT epoch(finished_at - started_at) FROM runs ORDER BY run_id"
            seconds.append(warehouse.sql(first).fetchall()[0][0])
    yield f"{count:,} studies: scheduled run / `svengine run`", seconds[0] / seconds[1], None


def many_rows(bench: Bench, rows: int) -> Iterator[Figure]:
    estimand = ONE_TERM + NO_CURVES
    table = generate(rows // 10)
    tenth = bench.once([table], estimand)
    every_term = bench.once([table], estimand.replace('terms = ["x0"]', ""))
    yield f"10 terms / one term, {rows // 10:,} rows", every_term.seconds / tenth.seconds, 4
    full = bench.once([generate(rows)], estimand)
    yield f"{rows:,} rows / {rows // 10:,} rows", full.seconds / tenth.seconds, 12


def memory(bench: Bench, rows: int) -> Iterator[Figure]:
    """Above a run on 100 rows, and in units of 8 bytes for each value that the audit uses."""
    idle = bench.once([generate(100)], ONE_TERM + NO_CURVES).peak_bytes
    table = generate(rows).assign(site=np.arange(rows) % 20)
    table["gappy"] = table.y.where(table.site > 0)
    for name, (estimand, study_keys, format, values_a_row) in MEMORY_CASES.items():
        peak = bench.once([table], estimand, study_keys, format).peak_bytes
        ratio = (peak - idle) / (8 * rows * values_a_row)
        yield f"peak memory / columns used, {rows:,} rows: {name}", ratio, 4


def features(bench: Bench, rows: int) -> Iterator[Figure]:
    number = np.arange(rows)
    table = generate(rows).assign(w=1 + number % 3, site=number % 101, treat=number % 2, low=-2)
    table = table.assign(high=(table.y > 0).astype(int), dose=table.treat + table.x2)
    plain = bench.once([table], ONE_TERM + NO_CURVES).seconds
    shared = f"threshold = 0.2\ndirections = {COVARIATES}\n{NO_CURVES}"
    kinds = {kind: f'kind = "{kind}"\n{shared}{arguments}' for kind, arguments in KINDS.items()}
    for name, estimand in (FEATURES | kinds).items():
        ratio = bench.once([table], estimand).seconds / plain
        yield f"run with {name} / run of one OLS term, {rows:,} rows", ratio, None


def measure(quick: bool) -> list[Figure]:
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        server = Server(Path(scratch) / "prefect")
        stack.callback(server.stop)
        server.wait()
        bench = Bench(Path(scratch), server)
        return [
            *demo(bench),
            *many_studies(bench, 100 if quick else 1_000, bounded=not quick),
            *scheduled(bench, 50 if quick else 300),
            *many_rows(bench, 1_000_000 if quick else 10_000_000),
            *memory(bench, 1_000_000 if quick else 10_000_000),
            *features(bench, 10_000 if quick else 100_000),
        ]


if __name__ == "__main__":
    for label, ratio, limit in measure("--quick" in sys.argv):
        print(f"{ratio:8.2f}  {'' if limit is None else f'≤ {limit}':8}{label}")
