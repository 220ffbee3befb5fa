"""The Python API, in fits: our time over that of one statsmodels fit on the same frame."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import svengine as sv
from benchmarks.optimum import real
from benchmarks.timing import Row, ratio

JOBS = {
    "s_value": sv.s_value,
    "audit, no curves": partial(sv.audit, curves=False),
    "audit with curves": sv.audit,
}
ALLOWED = {1_000: (3, 6, 25), 100_000: (1, 4, 15), 1_000_000: (1, 3, 12)}


def generate(
    rows: int, columns: int = 10, slope: float = 0.3, tails: float = np.inf
) -> pd.DataFrame:
    """Correlated covariates. The slope of x0 varies with x1. `tails` are degrees of freedom."""
    random = np.random.default_rng(rows + columns)
    draws = random.standard_t(min(tails, 1e9), size=(rows, columns + 2))
    table = pd.DataFrame(draws[:, 2:] + 0.5 * draws[:, :1]).add_prefix("x")
    return table.assign(
        y=0.2 * table.sum(axis=1) + (slope - 0.2 + 0.2 * table.x1) * table.x0 + draws[:, 1]
    )


def on_all(table: pd.DataFrame, outcome: str = "y") -> str:
    return f"{outcome} ~ " + " + ".join(table.filter(regex=r"^x\d").columns)


def one_fit(table: pd.DataFrame, formula: str) -> partial:
    return partial(lambda: smf.ols(formula, table).fit(cov_type="HC1"))


def least_squares(
    label: str,
    table: pd.DataFrame,
    formula: str = "",
    term: str = "x0",
    allowed: tuple = (None,) * 3,
) -> Iterator[Row]:
    formula = formula or on_all(table)
    for (name, job), most in zip(JOBS.items(), allowed, strict=False):
        ours = partial(job, table, sv.OLS(formula, term))
        yield f"OLS {name}, {label}", ratio(ours, one_fit(table, formula)), most


def shapes(rows: int) -> Iterator[Row]:
    yield from least_squares(f"{rows:,} heavy-tailed rows", generate(rows, tails=4))
    yield from least_squares(f"{rows:,} rows, slope 1 (s = 0.7)", generate(rows, slope=1))
    yield from least_squares(f"{rows:,} rows, slope 3 (s = 0.3)", generate(rows, slope=3))
    yield from least_squares("1,000 rows, slope 3 (s = 0.3)", generate(1_000, slope=3))
    wide = generate(rows // 5, 200)
    yield from least_squares(f"{len(wide):,} rows × 200", wide, allowed=(None,))
    directions = list(wide.columns[:10])
    ours = partial(sv.audit, wide, sv.OLS(on_all(wide), "x0"), directions, curves=False)
    yield "OLS audit of the same, 10 directions", ratio(ours, one_fit(wide, on_all(wide))), None


def real_data() -> Iterator[Row]:
    boston = "medv ~ crim + zn + indus + nox + rm + age + dis + tax + ptratio + lstat"
    yield from least_squares("Boston, 506 rows", real("MASS/Boston"), boston, "rm")
    wages = "np.log(wage) ~ education + experience + ethnicity + smsa + region + parttime"
    yield from least_squares("CPS 1988, 28,155 rows", real("AER/CPS1988"), wages, "education")
    flights = real("nycflights13/flights").dropna().sample(100_000, random_state=0)
    delays = (
        "arr_delay ~ distance + month + day + dep_time + sched_dep_time + dep_delay + arr_time"
        " + sched_arr_time + air_time + minute"
    )
    yield from least_squares("New York flights, 100,000 rows", flights, delays, "month")
    prices = "price ~ carat + depth + table + x + y + z"
    yield from least_squares("diamonds, 53,940 rows", real("ggplot2/diamonds"), prices, "carat")


def estimands(rows: int) -> Iterator[Row]:
    table = generate(rows)
    number, covariates = np.arange(rows), list(table.columns[:10])
    table = table.assign(
        high=(table.y > 0).astype(int),
        positive=np.exp(table.y / 4),
        arm=number % 2,
        dose=number % 2 + table.x2,
        site=pd.Categorical(number % 1_000),
        person=number // 5,
        low=-2.0,
    )
    plain, unit = sv.OLS(on_all(table), "x0"), one_fit(table, on_all(table))
    logit = partial(lambda: smf.logit(on_all(table, "high"), table).fit(disp=0))
    ours = partial(sv.s_value, table, sv.GLM(on_all(table, "high"), "x0"))
    yield (
        f"logistic s_value, {rows:,} rows, in logit fits",
        ratio(ours, logit),
        3 if rows >= 10**5 else None,
    )
    cases = {
        "Mean": (sv.Mean("y"), {}),
        "Quantile": (sv.Quantile("y"), {"threshold": 0.3}),
        "Ratio": (sv.Ratio("y", "positive"), {}),
        "Correlation": (sv.Correlation("x0", "y"), {}),
        "Risk": (sv.Risk("y", "x0"), {"threshold": 6.0}),
        "Coverage": (sv.Coverage("y", "low", "positive"), {"threshold": 0.5}),
        "IV": (sv.IV("y ~ x1 + [dose ~ arm]", "dose"), {"threshold": -0.1}),
        "GLM, logistic": (sv.GLM(on_all(table, "high"), "x0"), {}),
        "GLM, gamma": (sv.GLM(on_all(table, "positive"), "x0", "gamma"), {}),
        "ATE": (sv.ATE("y", "arm", covariates), {"threshold": -0.1}),
        "Custom": (sv.Custom(["y"], function=lambda w, d: w @ d.y, gradient=lambda w, d: d.y), {}),
        "OLS, 1,000 absorbed levels": (sv.OLS(f"{plain.formula} | site", "x0"), {}),
        "OLS, an absorbed level for each 5 rows": (sv.OLS(f"{plain.formula} | person", "x0"), {}),
        "OLS, weights and 1,000 clusters": (plain, {"weights": "positive", "cluster": "site"}),
        "OLS along 1,000 levels": (plain, {"directions": ["site"]}),
        "OLS along a joint direction": (plain, {"directions": [["x1", "x2"]]}),
        "OLS along a learned direction": (plain, {"directions": [sv.Learned()]}),
    }
    for name, (estimand, options) in cases.items():
        for curves in (False, True):
            ours = partial(
                sv.audit, table, estimand, curves=curves, **{"directions": covariates} | options
            )
            label = f"{name}: audit {'with' if curves else 'without'} curves, {rows:,} rows"
            yield label, ratio(ours, unit, seconds=0.3), None


def growth(rows: int) -> Iterator[Row]:
    small, large = generate(rows // 10), generate(rows)
    estimand = sv.OLS(on_all(small), "x0")
    jobs = (partial(sv.audit, table, estimand, curves=False) for table in (large, small))
    yield f"audit of {rows:,} rows / of {rows // 10:,}", ratio(*jobs), 12
    tracemalloc.start()
    sv.audit(small, estimand)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield (
        f"peak memory of an audit with curves / columns used, {len(small):,} rows",
        peak / small.size / 8,
        4,
    )


def measure(quick: bool) -> Iterator[Row]:
    for rows in list(ALLOWED)[: 2 if quick else 3]:
        yield from least_squares(f"{rows:,} rows", generate(rows), allowed=ALLOWED[rows])
    yield from real_data()
    yield from shapes(20_000 if quick else 100_000)
    yield from estimands(20_000 if quick else 100_000)
    yield from growth(1_000_000 if quick else 10_000_000)
