"""The calibration table's rows for every estimand, at the worst case for a wrong `stable`.

Each design is a large simulated population. Its threshold is the worst value within the cut-off's
KL, so the true s is at the cut-off, or above it where the cells run out first. Samples are drawn
from it with replacement, by cluster if it has clusters.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit, logit, ndtri

import svengine as sv

CUTOFF = 0.6
SIZES = (600, 6_000)  # on either side of each size at which a solver changes path
_POPULATION = 100_000
_CLUSTERS = 40  # in a sample
_LEVELS = {"two cells": 2, "six cells": 6, "continuous": 100}


@lru_cache(maxsize=8)
def population(trait: str, cells: str, cluster_rows: int) -> pd.DataFrame:
    """A column for every estimand, each with an effect that grows along the direction `e`."""
    random, n, levels = np.random.default_rng(0), _POPULATION, _LEVELS[cells]
    site = np.arange(n) // cluster_rows
    e = random.integers(levels, size=n)
    if trait == "unequal risks" and levels == 2:
        e = (random.random(n) < 0.2).astype(int)  # most patients are at low risk, and not helped
    u = ndtri((e + 0.5) / levels)

    def noise() -> np.ndarray:
        if trait == "heavy tails":
            return random.lognormal(size=n) - np.exp(0.5)
        return random.normal(size=n) + by_site(0.5)

    def by_site(spread: float) -> np.ndarray:
        return random.normal(size=site[-1] + 1)[site] * spread * (trait == "clusters")

    chance = expit(-2 + 1.5 * u) if trait == "uneven arms" else np.full(n, 0.5)
    t, x, z = (random.random(n) < chance) * 1.0, random.normal(size=n), random.normal(size=n)
    effect = 0.6 + 0.5 * u + by_site(0.2)
    risks = {"rare events": logit(0.04) + 0 * u, "unequal risks": -2 + 2.5 * u}
    risk = risks.get(trait, 0 * u - 0.5) + by_site(0.4)
    confounder, visits = noise(), 1 + random.poisson(np.exp(0.5 + 0.5 * u))
    dose = z * (1 + 0.3 * u.clip(-2, 2)) + 0.5 * confounder
    label = (random.random(n) < expit(risk + effect * t)) * 1.0
    error = random.lognormal(size=n) if trait == "heavy tails" else noise()
    end = random.exponential(np.exp(-risk - effect * t))
    follow_up = random.uniform(0.5, 3, size=n)
    table = {
        "e": e,
        "site": site,
        "period": np.arange(n) % 5,
        "t": t,
        "x": x,
        "z": z,
        "dose": dose,
        "chance": chance,
        "level": effect + noise(),
        "y": 5 + effect * t + 0.5 * x + noise(),
        "slope": effect * x + noise(),
        "response": effect * dose + confounder,
        "event": label,
        "count": random.poisson(np.exp(risk + 0.6 * effect * t)),
        "cost": random.gamma(1.5, np.exp(0.5 * effect * t + by_site(0.3))),
        "visits": visits,
        "sales": visits * (2 + effect * t + noise()),
        "error": error * np.exp(0.15 * u),
        "zero": 0.0,
        "low": -2.5 if trait == "rare events" else -1.5,
        "high": 2.5 if trait == "rare events" else 1.5,
        "score": (1 + 0.5 * u) * label + random.normal(size=n),
        "time": np.minimum(end, follow_up).round(2) + 0.01,
        "untied": np.minimum(end, follow_up),
        "died": (end < follow_up) * 1.0,
    }
    return pd.DataFrame(table)


class Design(NamedTuple):
    name: str
    estimand: sv.Estimand
    trait: str
    cells: str
    side: str = "lower"  # the curve that the threshold is on
    strata: bool = False  # whether the clusters are drawn in pairs, as in a national survey
    site_rows: int = 0  # if so few that sites, and not their rows, grow with the sample

    @property
    def label(self) -> str:
        return f"{self.name}: {self.trait}, {self.cells}"


def _moment(theta: np.ndarray, data: pd.DataFrame) -> np.ndarray:
    return data.cost.to_numpy() - np.exp(theta[0])


def designs() -> Iterator[Design]:
    trial = ("uneven arms", "clusters", "heavy tails")
    events = ("rare events", "unequal risks", "uneven arms", "clusters")
    level = ("clusters", "heavy tails")
    ate = sv.ATE("y", "t", ["x"], propensity="chance", learner="linear", folds=2)
    model = smf.ols("y ~ t + x", population("plain", "continuous", 1).iloc[:100]).fit()
    fitted = sv.Fitted(model, term="t").for_other_rows()
    estimands: list[tuple[str, sv.Estimand, tuple[str, ...], str]] = [
        ("Mean", sv.Mean("level"), level, "upper"),
        ("Mean of 0/1", sv.Mean("event"), ("rare events", "unequal risks"), "upper"),
        ("Quantile", sv.Quantile("level", 0.9), level, "upper"),
        ("OLS", sv.OLS("y ~ t + x", "t"), trial, "lower"),
        ("OLS of 0/1", sv.OLS("event ~ t"), ("rare events", "unequal risks"), "lower"),
        ("OLS, absorbed", sv.OLS("y ~ t | site"), ("clusters",), "lower"),
        ("OLS, two absorbed", sv.OLS("y ~ t | site + period"), ("clusters",), "lower"),
        ("OLS, centred", sv.OLS("y ~ t * center(x)", "t"), ("uneven arms",), "lower"),
        ("GLM, binomial", sv.GLM("event ~ t"), events, "lower"),
        ("GLM, Poisson", sv.GLM("count ~ t + x", "t", "poisson"), events, "lower"),
        ("GLM, gamma", sv.GLM("cost ~ t", "t", "gamma"), ("uneven arms", "clusters"), "lower"),
        ("IV", sv.IV("response ~ [dose ~ z]", "dose"), level, "lower"),
        ("ATE", ate, trial, "lower"),
        ("ATE on the treated", replace(ate, population="treated"), trial, "lower"),
        ("Lift", sv.Lift("y", "t", covariates=["x"]), trial, "lower"),
        ("Lift of 0/1", sv.Lift("event", "t"), ("rare events", "unequal risks"), "lower"),
        ("Lift of a ratio", sv.Lift("sales", "t", denominator="visits"), trial, "lower"),
        ("Ratio", sv.Ratio("sales", "visits"), level, "upper"),
        ("Ratio, two arms", sv.Ratio("sales", "visits", "t"), trial, "lower"),
        ("Correlation", sv.Correlation("x", "slope"), level, "lower"),
        ("Risk", sv.Risk("error", "zero"), level, "upper"),
        ("Coverage", sv.Coverage("error", "low", "high"), ("rare events", "clusters"), "lower"),
        ("Cox", sv.Cox("t + x", "t", time="time", event="died"), events, "lower"),
        ("Survival", sv.Survival("time", "died", 1), ("rare events", "clusters"), "lower"),
        ("Survival, two arms", sv.Survival("time", "died", 1, "t"), events, "upper"),
        ("RMST", sv.RMST("time", "died", 1), ("rare events", "clusters"), "lower"),
        ("RMST, two arms", sv.RMST("time", "died", 1, "t"), events, "upper"),
        ("AUC", sv.AUC("event", "score"), ("rare events", "unequal risks", "clusters"), "lower"),
        ("Fitted", fitted, ("uneven arms",), "lower"),
        ("Custom", sv.Custom(["cost"], equations=_moment, start=[0.0]), ("clusters",), "upper"),
    ]
    for name, estimand, traits, side in estimands:
        yield Design(name, estimand, "plain", "continuous", side)
        for trait in traits:
            yield Design(name, estimand, trait, "two cells", side)
    yield Design("GLM, binomial", sv.GLM("event ~ t"), "unequal risks", "six cells")
    yield Design("Mean, strata", sv.Mean("level"), "clusters", "two cells", "upper", strata=True)
    yield Design("OLS, strata", sv.OLS("y ~ t + x", "t"), "clusters", "two cells", strata=True)
    yield Design("Risk", sv.Risk("error", "zero"), "heavy tails", "continuous", "upper")
    untied = sv.Cox("t + x", "t", time="untied", event="died")
    yield Design("Cox, no ties", untied, "plain", "continuous")
    for rows, effects in ((2, "site"), (5, "site"), (5, "site + period")):
        name, panel = (
            f"OLS, {rows} rows a level of {effects}",
            sv.OLS(f"y ~ t + x | {effects}", "t"),
        )
        yield Design(name, panel, "plain", "continuous", site_rows=rows)
        yield Design(name, panel, "plain", "two cells", site_rows=rows)
        yield Design(name, panel, "clusters", "two cells", site_rows=rows)


def simulate(design: Design, n: int, samples: int) -> tuple[float, float, float]:
    """The true s, the share of samples called `stable`, and the share whose interval covers it."""
    rows = n // _CLUSTERS if design.trait == "clusters" or "|" in design.estimand.description else 1
    rows = design.site_rows or rows
    whole = population(design.trait, design.cells, rows).iloc[: _POPULATION // rows * rows]
    threshold, truth = _boundary(design, whole)
    options: dict[str, Any] = {"cluster": "site"} if design.trait == "clusters" else {}
    random, outcomes = np.random.default_rng([n, *design.label.encode()]), []
    while len(outcomes) < samples:
        drawn = random.integers(len(whole) // rows, size=(n // rows, 1)) * rows + np.arange(rows)
        df = whole.iloc[drawn.ravel()].assign(site=np.arange(drawn.size) // rows)
        if design.strata:
            df, options["strata"] = df.assign(pair=df.site // 2, site=df.site % 2), "pair"
        try:
            audit = sv.audit(df, design.estimand, ["e"], False, threshold, **options)
        except sv.NotEstimableError:  # such as no event in an arm
            continue
        along = audit.results["e"]
        outcomes.append((audit.verdict == "stable", along.ci_low <= truth <= along.ci_high))
    stable, covered = np.mean(outcomes, axis=0)
    return truth, float(stable), float(covered)


def _boundary(design: Design, whole: pd.DataFrame) -> tuple[float, float]:
    budgets = [0.0, -np.log(CUTOFF)]
    curve = sv.shift_curve(whole, design.estimand, "e", budgets, bins="levels")[design.side]
    threshold = curve[1] + 1e-4 * (curve[0] - curve[1])  # just within reach
    return threshold, sv.s_value(whole, design.estimand, "e", threshold, bins="levels").s


def print_table(samples: int, only: str = "") -> None:
    sizes = " | ".join(f"`stable`, n = {n:,} | covers" for n in SIZES)
    print(f"| Estimand and design | True s | {sizes} |\n| --- |{' ---: |' * (1 + 2 * len(SIZES))}")
    # Two standard errors of the simulation are allowed for.
    most, least = 0.05 + 2 * np.sqrt(0.0475 / samples), 0.9 - 2 * np.sqrt(0.09 / samples)
    for design in designs():
        if only in design.label:
            found = [simulate(design, n, samples) for n in SIZES]
            shown = " | ".join(f"{stable:.3f} | {covered:.3f}" for _, stable, covered in found)
            missed = any(stable > most or covered < least for _, stable, covered in found)
            print(
                f"| {design.label}{' **missed**' * missed} | {found[0][0]:.2f} | {shown} |",
                flush=True,
            )
