"""`svengine run` on a very long experiment, against DuckDB's own GROUP BY over its columns.

python -m benchmarks.long_table [ROWS]

It is run three times, with `--force`: from nothing, so that its own Prefect server first builds its
database; again in that folder, as on any later night; and with a server already up. Memory is the
most that the command and all its processes hold together.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import psutil

from flows.deployment.server import Server

COMMAND = Path(sys.executable).parent / "svengine"
LEVELS = {"country": 20, "device": 4, "channel": 6, "plan": 3, "age_group": 5}
SPEC = f"""
name = "long"
[[studies]]
name = "long"
path = "long.parquet"
[[estimands]]
name = "conversion"
kind = "ols"
formula = "converted ~ arm"
directions = {list(LEVELS)}
"""


def generate(path: Path, rows: int) -> None:
    """The effect is 0.4 points, and differs by country."""
    directions = ", ".join(
        f"{[f'{name} {level}' for level in range(count)]}"
        f"[1 + (hash(i, '{name}') % {count})::INT] AS {name}"
        for name, count in LEVELS.items()
    )
    with duckdb.connect() as connection:
        connection.execute(f"""
            SET enable_progress_bar = false;
            COPY (
                SELECT {directions}, if(i % 2, 'new', 'control') AS arm,
                    (random() < 0.1 + i % 2 * if(country = 'country 0', -0.015, 0.005))::INT
                    AS converted
                FROM range({rows}) AS t(i)
            ) TO '{path}'
        """)


def processor_seconds() -> float:
    return sum(os.times()[:4])


def group_by(path: Path) -> tuple[float, float]:
    """Seconds by the clock, and of the processors."""
    start, used = time.perf_counter(), processor_seconds()
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.execute(f"SELECT *, count(*) FROM '{path}' GROUP BY ALL").fetchall()
    return time.perf_counter() - start, processor_seconds() - used


def run(spec: Path, **settings: str) -> tuple[float, float, float]:
    """The same two times, and its most bytes."""
    start, peak, used = time.perf_counter(), 0, {}
    arguments = [COMMAND, "run", spec, "--force"]
    with psutil.Popen(arguments, stdout=sys.stderr, env=os.environ | settings) as command:
        while command.poll() is None:
            held = 0
            with suppress(psutil.Error):
                for process in (command, *command.children(recursive=True)):
                    held += process.memory_info().rss
                    used[process.pid] = sum(process.cpu_times()[:2])
            peak = max(peak, held)
            time.sleep(0.1)
    if command.returncode:
        raise subprocess.SubprocessError("The run failed.")
    return time.perf_counter() - start, sum(used.values()), peak


if __name__ == "__main__":
    rows = int(float(sys.argv[1])) if sys.argv[1:] else 200_000_000
    with TemporaryDirectory() as scratch:
        spec = Path(scratch, "audit.toml")
        spec.write_text(SPEC)
        generate(spec.with_name("long.parquet"), rows)
        unit = group_by(spec.with_name("long.parquet"))
        runs = {"Its own server, first start": run(spec), "Its own server, later start": run(spec)}
        with ExitStack() as stack:
            server = Server(Path(scratch, "prefect"))
            stack.callback(server.stop)
            server.wait()
            runs["A server already up"] = run(
                spec,
                PREFECT_API_URL=f"{server.address}/api",
                PREFECT_API_AUTH_STRING=server.password,
            )
    print(f"| {rows:,} rows | Clock | Ratio (3) | Processors | Ratio | Memory (2 GB) |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    print(f"| DuckDB's `GROUP BY` | {unit[0]:.1f} s | | {unit[1]:.1f} s | | |")
    for label, (*ours, peak) in runs.items():
        times = (f"{a:.1f} s | {a / b:.2f}" for a, b in zip(ours, unit, strict=True))
        print(f"| {label} | {' | '.join(times)} | {peak / 1e9:.2f} GB |")
