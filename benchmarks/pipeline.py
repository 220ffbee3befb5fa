"""`svengine run` against plain Python, against itself, and against the size of its input.

Runs are timed by the wall clock, from the installed command on two workers, with a Prefect server
already up. `python -m benchmarks.pipeline [--quick]` prints these figures alone.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits

import svengine as sv
from flows.folder import DEFAULT_OUT
from flows.server import own_server
from reports.site import build_report

Figure = tuple[str, float, float | None]  # label, measured ratio, most allowed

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


@dataclass
class Run:
    seconds: float
    peak_bytes: int  # of the command's largest process


class Bench:
    """Writes audits into a scratch folder and runs them."""

    def __init__(self, scratch: Path, api: str) -> None:
        self.scratch = scratch
        self.environment = os.environ | {"PREFECT_API_URL": api}

    def audit(self, tables: list[pd.DataFrame], estimand: str, study_keys: str = "") -> Path:
        folder = self.scratch / f"audit-{time.monotonic_ns()}"
        folder.mkdir()
        text = 'name = "benchmark"\n'
        for number, table in enumerate(tables):
            table.to_parquet(folder / f"{number}.parquet")
            text += f'[[studies]]\nname = "s{number}"\npath = "{number}.parquet"\n{study_keys}\n'
        generate(200, seed=1).eval("x1 = x1 + 0.3").to_parquet(folder / "target.parquet")
        (folder / "audit.toml").write_text(f'{text}[[estimands]]\nname = "e"\n{estimand}')
        return folder / "audit.toml"

    def run(self, spec: Path) -> Run:
        command = [Path(sys.executable).parent / "svengine", "run", spec, "--workers", "2"]
        log = spec.with_suffix(".log")
        start, peak = time.perf_counter(), 0
        with log.open("w") as output:
            process = psutil.Popen(command, env=self.environment, stdout=output, stderr=output)
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, *(each.memory_info().rss for each in family))
                    process.wait(0.1)
        if process.returncode:
            raise subprocess.SubprocessError(log.read_text())
        return Run(time.perf_counter() - start, peak)

    def once(self, tables: list[pd.DataFrame], estimand: str) -> Run:
        return self.run(self.audit(tables, estimand))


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


def many_studies(bench: Bench, count: int, bounded: bool) -> Iterator[Figure]:
    """The limits are set for 1,000 studies: with few, starting Python outweighs the work."""
    tables = [generate(STUDY_ROWS, seed) for seed in range(count)]
    for curves in (True, False):
        estimand = ONE_TERM + ("" if curves else NO_CURVES)
        label = f"{count:,} studies, {'with' if curves else 'no'} curves"
        spec = bench.audit(tables, estimand)
        first, again = bench.run(spec).seconds, bench.run(spec).seconds
        loop = plain_loop(tables, curves)
        yield f"{label}: run / plain loop", first / loop, 0.75 if bounded else None
        yield f"{label}: unchanged rerun / first run", again / first, 0.15 if bounded else None
        yield f"{label}: rendering the report / run", render_afresh(spec) / first, 0.2
    tenth = bench.once(tables[: count // 10], estimand).seconds
    yield f"{count:,} studies / {count // 10:,} studies", first / tenth, 12
    together = pd.concat(table.assign(site=number) for number, table in enumerate(tables))
    split = bench.run(bench.audit([together], estimand, 'split_by = "site"')).seconds
    yield f"one file split {count:,} ways, and its whole / as many files", split / first, None


def many_rows(bench: Bench, rows: int) -> Iterator[Figure]:
    estimand = ONE_TERM + NO_CURVES
    idle = bench.once([generate(100)], estimand)
    table = generate(rows // 10)
    tenth = bench.once([table], estimand)
    every_term = bench.once([table], estimand.replace('terms = ["x0"]', ""))
    yield f"10 terms / one term, {rows // 10:,} rows", every_term.seconds / tenth.seconds, 4
    full = bench.once([generate(rows)], estimand)
    yield f"{rows:,} rows / {rows // 10:,} rows", full.seconds / tenth.seconds, 12
    used = 8 * rows * len(table.columns)
    yield (
        f"peak memory / columns used, {rows:,} rows",
        (full.peak_bytes - idle.peak_bytes) / used,
        4,
    )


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
    with TemporaryDirectory() as scratch, own_server(Path(scratch) / "prefect") as address:
        bench = Bench(Path(scratch), f"{address}/api")
        return [
            *many_studies(bench, 100 if quick else 1_000, bounded=not quick),
            *many_rows(bench, 1_000_000 if quick else 10_000_000),
            *features(bench, 10_000 if quick else 100_000),
        ]


if __name__ == "__main__":
    for label, ratio, limit in measure("--quick" in sys.argv):
        print(f"{ratio:8.2f}  {'' if limit is None else f'≤ {limit}':8}{label}")
