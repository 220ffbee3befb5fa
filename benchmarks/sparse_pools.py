"""How often a pool's interval covers the truth where events are few or the outcome is skewed.

python -m benchmarks.sparse_pools [DRAWS [WORDS]]

Each row is also pooled with the studies' own errors, as a plain meta-analysis would.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

import svengine as sv
from svengine.forecast import forecast_study
from svengine.problem import prepare


class Design(NamedTuple):
    """Sites of an experiment, whose sizes and base rates differ."""

    rate: float  # of events in the control arm
    rows: int
    treated: float = 0.2  # the share of rows
    log_ratio: float = 0.0
    spread: float = 0.0  # of the log ratio between sites
    sites: int = 30

    def draw(self, random: np.random.Generator) -> Iterator[tuple[pd.DataFrame, float, float]]:
        """Each site's rows, and its true chances of an event in the two arms."""
        for _ in range(self.sites):
            rows = int(self.rows * random.uniform(0.5, 1.5))
            control = expit(logit(self.rate) + 0.3 * random.normal())
            treated = control * np.exp(self.log_ratio + self.spread * random.normal())
            arm = 1 * (random.random(rows) < self.treated)
            chance = np.where(arm, min(treated, 0.99), control)
            time = random.exponential(1 / chance)
            event = 1 * (random.random(rows) < chance)
            columns = {"arm": arm, "y": event, "x": random.normal(size=rows), "visits": 2}
            columns |= {"revenue": event * random.lognormal(-0.5, 1, rows)}
            columns |= {"time": time.clip(max=1), "died": 1 * (time < 1)}
            yield pd.DataFrame(columns), control, min(treated, 0.99)


ESTIMANDS = {  # each with its true value in a site
    "difference in shares": (sv.OLS("y ~ arm + x", "arm"), lambda c, t: t - c),
    "difference in revenue": (sv.OLS("revenue ~ arm"), lambda c, t: t - c),
    "difference in ratios": (sv.Ratio("y", "visits", "arm"), lambda c, t: (t - c) / 2),
    "odds ratio": (sv.GLM("y ~ arm + x", "arm"), lambda c, t: logit(t) - logit(c)),
    "rate ratio": (sv.GLM("y ~ arm", family="poisson"), lambda c, t: np.log(t / c)),
    "hazard ratio": (sv.Cox("arm", time="time", event="died"), lambda c, t: np.log(t / c)),
    "lift in conversion": (sv.Lift("y", "arm", 0), lambda c, t: t / c - 1),
    "lift in revenue": (sv.Lift("revenue", "arm", 0), lambda c, t: t / c - 1),
}
DESIGNS = {
    "no effect, 1%": Design(0.01, 1_000),
    "no effect, 5%": Design(0.05, 1_000, treated=0.5),
    "double, 2%": Design(0.02, 1_000, log_ratio=0.7),
    "varied, 10%": Design(0.1, 1_000, log_ratio=0.3, spread=0.3, sites=10),
}


def summary(rows: pd.DataFrame, estimand: sv.Estimand) -> dict[str, Any]:
    """As `across_studies` makes it, but five times as fast, since a pool needs no s-values."""
    try:
        problem = prepare(rows, estimand)
    except sv.SvengineError as error:
        return sv.summarise_failure(error, rows, estimand)
    audit = SimpleNamespace(problem=problem, direction_columns={}, worst_direction=None)
    audit.estimate, audit.std_error = problem.estimate, problem.std_error
    audit.forecast = forecast_study(problem, estimand, [], 0.0, None)
    return sv.summarise_study(audit)


def coverage(name: str, design: Design, draws: int) -> str:
    """With the studies' own errors, and then ours. A draw without a pool counts in neither."""
    (estimand, true_value), random = ESTIMANDS[name], np.random.default_rng(0)
    many = design._replace(sites=3_000, rows=2).draw(random)
    truth = np.mean([true_value(control, treated) for _, control, treated in many])
    covered = []
    for _ in range(draws):
        found = [summary(rows, estimand) for rows, _, _ in design.draw(random)]
        plain = [{**each, "tally": None} for each in found]
        with suppress(sv.NotEstimableError):
            pools = [sv.combine_studies(dict(enumerate(each))).pooled for each in (plain, found)]
            covered.append([each.ci_low <= truth <= each.ci_high for each in pools])
    return "{:.0%} → {:.0%}".format(*np.mean(covered, axis=0)) if covered else "–"


def main(draws: int, only: str) -> None:
    print("| Estimand | " + " | ".join(DESIGNS) + " |\n| --- |" + " ---: |" * len(DESIGNS))
    for name in (name for name in ESTIMANDS if only in name):
        cells = (coverage(name, design, draws) for design in DESIGNS.values())
        print(f"| {name.capitalize()} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(int(sys.argv[1]) if sys.argv[1:] else 200, " ".join(sys.argv[2:]))
