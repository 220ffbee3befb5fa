from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from warehouse.results.query import query
from warehouse.results.store import store_run
from warehouse.sources import Source, inspect, load_study

WHEN = datetime(2026, 3, 1, 2, 30, tzinfo=UTC)
HOSTILE = ["a'b\"; DROP TABLE runs;--", "../x", "<script>", "=1+1"]


def unit(estimate=1.0, verdict="stable", **more):
    """The result tables of one unit, whose interval is its estimate ± 0.5."""
    head = {
        "verdict": verdict,
        "estimate": estimate,
        "estimate_low": estimate - 0.5,
        "estimate_high": estimate + 0.5,
        "s": 0.9,
    }
    return {
        "units": [head | more],
        "s_values": {"along": ["overall", "z", "a"], "s": [0.9, 0.5, float("nan")]},
        "movers": {},
    }


def store(path, keys, results, audit="a", failures=(), **lists):
    """Store a run. `keys` maps each study to its unit's key, in ranking order."""
    units = [
        {"study": study, "estimand": "e", "term": "x", "key": key, "rank": rank}
        for rank, (study, key) in enumerate(keys.items(), start=1)
    ]
    problems = [{"kind": "failure", "study": s, "estimand": "e", "reason": "why"} for s in failures]
    run = {"audit": audit, "started_at": WHEN, "status": "completed", "versions": {"v": "1"}}
    return store_run(path, run, {"run_units": units, "run_problems": problems} | lists, results)


def rows(path, sql):
    return [tuple(row.values()) for row in query(path, sql).to_pylist()]


def load(path, columns=None, **options):
    source = Source(name="study", path=path, **options)
    return load_study(source, inspect(source) if columns is None else columns)


def values(frame):
    """A frame as plain lists, with None where a value is missing."""
    return {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path
