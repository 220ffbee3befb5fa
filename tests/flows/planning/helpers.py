"""Planning, solving and storing a run with plain calls, which is far quicker than the command."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd

from flows.errors import attempt
from flows.planning.pools import plan_pools
from flows.planning.result_cache import ResultCache
from flows.planning.transfers import plan_transfers
from flows.planning.units import plan_units
from flows.results import records
from flows.results.summary import read_summary
from flows.scanning.reading import read_catalog
from flows.spec import load_spec


def audit(folder):
    """The summary of a new run of the folder's audit.toml."""
    spec, out = load_spec(folder / "audit.toml"), folder / "svengine-out"
    cache, catalog = ResultCache(out, spec.name, out / "spool"), read_catalog(spec, None)

    def solved(stage):
        assert not stage.mistakes, stage.mistakes
        for job in stage.jobs:
            found = attempt(job.run)
            cache.record(found if isinstance(found, dict) else dict.fromkeys(job.keys, found))
        return stage

    units = solved(plan_units(spec, catalog, cache))
    pools = solved(plan_pools(spec, catalog, units.entries, cache))
    transfers = solved(plan_transfers(spec, catalog, pools.entries, cache))
    stages = {"units": units, "pools": pools, "transfers": transfers}
    return read_summary(out, records.store(spec, datetime.now(UTC), catalog, stages, cache), out)


def experiment(seed=0, rows=200, noise=1.0, **means):
    """So many rows in each arm, with exactly these means."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(0, noise, (len(means), rows))
    y = errors - errors.mean(1, keepdims=True) + np.array(list(means.values()))[:, None]
    arm = np.repeat(list(means), rows)
    return pd.DataFrame({"arm": arm, "os": rng.choice(["ios", "web"], len(arm)), "y": y.ravel()})


def estimates(summary):
    return {(row["study"], row["term"]): round(row["estimate"], 6) for row in summary.ranking}
