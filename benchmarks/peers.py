"""Transfer and meta-analysis, timed beside other packages or one statsmodels fit."""

from collections.abc import Callable
from functools import partial

import empirical_calibration
import numpy as np
import pandas as pd
import pymare
import statsmodels.formula.api as smf

import svengine as sv
from benchmarks.timing import Row, ratio


def measure(quick: bool) -> list[Row]:
    """For each feature: a label, our time over the other's, and the most that is allowed."""
    return [
        *_against_empirical_calibration(100_000 if quick else 1_000_000),
        *(_against_pymare(studies) for studies in (20, 1_000)),
        *(line for rows in (1_000, 20_000 if quick else 100_000) for line in _transfers(rows)),
        *_across_studies(100 if quick else 1_000),
    ]


def _table(rows: int, columns: int, shift: float = 0.0, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(shift, size=(rows, columns))).add_prefix("x")
    return table.assign(y=1 + table["x0"] * (1 + table["x1"]) + random.normal(size=rows))


def _regression(table: pd.DataFrame) -> tuple[str, Callable[[], object]]:
    """The formula on all columns, and one fit of it."""
    formula = "y ~ " + " + ".join(table.columns.drop("y"))
    return formula, lambda: smf.ols(formula, table).fit(cov_type="HC1")


def _against_empirical_calibration(rows: int) -> list[Row]:
    source, target = _table(rows, 20), _table(rows, 20, 0.1, seed=1).drop(columns="y")
    arrays = source[target.columns].to_numpy(), target.to_numpy()
    entropy = empirical_calibration.Objective.ENTROPY
    theirs = partial(empirical_calibration.calibrate, *arrays, objective=entropy)
    ours = partial(sv.transfer, source, target, sv.Mean("y"), "all")
    label = f"transfer, match all, {rows:,} × 20, over empirical_calibration"
    return [
        (label, ratio(ours, theirs, seconds=6), 1 / 3 if rows >= 10**6 else None),
        ("the same with both error diagnostics", ratio(lambda: ours().to_columns(), theirs), None),
    ]


def _against_pymare(studies: int) -> Row:
    random = np.random.default_rng(0)
    errors = random.uniform(0.1, 0.5, studies)
    estimates = random.normal(0.3, np.hypot(errors, 0.3))
    ours = partial(sv.meta_analysis, estimates, errors)
    theirs = partial(pymare.meta_regression, estimates, errors**2, method="REML")
    return f"meta_analysis, {studies:,} studies, over PyMARE", ratio(ours, theirs), 0.5


def _transfers(rows: int) -> list[Row]:
    source, target = _table(rows, 10), _table(rows, 10, 0.2, seed=1)
    formula, one_fit = _regression(source)
    slope = sv.OLS(formula, term="x0")
    jobs: dict[str, Callable[[], object]] = {
        "transfer, guided": lambda: sv.transfer(source, target, slope),
        "transfer, match all": lambda: sv.transfer(source, target, slope, "all"),
        "transfer, cell shares": lambda: sv.transfer(source, target, slope, "all", moments="cells"),
        "worth_collecting": lambda: sv.worth_collecting(source, slope),
        "risk_transfer": lambda: sv.risk_transfer(source, target[:50], formula),
    }
    return [
        (f"{name}, {rows:,} rows, in fits", ratio(job, one_fit), None) for name, job in jobs.items()
    ]


def _across_studies(studies: int) -> list[Row]:
    """Twenty summaries are reused in turn, since making one is timed on its own."""
    tables = [_table(1_000, 10, shift=seed / 50, seed=seed) for seed in range(20)]
    formula, one_fit = _regression(tables[0])
    audits = [sv.audit(table, sv.OLS(formula, term="x0"), curves=False) for table in tables]
    summaries = [sv.summarise_study(audit) for audit in audits]

    def combining(count: int) -> Callable[[], object]:
        chosen = {at: summaries[at % len(summaries)] for at in range(count)}
        return lambda: sv.combine_studies(chosen).to_columns()

    some, many = combining(studies), combining(10 * studies)
    summarising = partial(sv.summarise_study, audits[0])
    return [
        ("summarise_study, 1,000 rows, in fits", ratio(summarising, one_fit), None),
        (
            f"combine_studies, {studies:,} studies, in fits a study",
            ratio(some, one_fit) / studies,
            None,
        ),
        ("combine_studies, growth at ten times the studies", ratio(many, some), 12.0),
    ]
