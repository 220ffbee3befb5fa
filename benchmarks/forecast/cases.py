"""Run the engine on every population, and pair each source with the populations it forecasts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

import svengine as sv
from benchmarks.forecast.tables import Collection
from svengine.forecast import Profile, forecast_from, profile_of
from svengine.problem import Problem, prepare

TRANSFERS = 30  # drawn from each collection's pairs, for each kind of analysis
MANY_VALUES = 100
TRANSFERRED = ("least squares", "logistic", "mean", "share", "loss", "AUC", "effect")
ALSO_WITHOUT_DIRECTIONS = ("mean", "loss", "AUC")


class Analysis(NamedTuple):
    kind: str
    name: str  # its term, or its loss
    estimand: sv.Estimand
    populations: dict[str, pd.DataFrame]
    sources: list[str]


def analyses(collection: Collection) -> Iterator[Analysis]:
    """What an analyst might estimate in each of a collection's populations."""
    tables, covariates = collection.populations, collection.covariates
    names, right = list(tables), " + ".join(covariates)
    if collection.randomised:
        if "treated" not in tables[names[0]]:  # each person saw both conditions
            yield Analysis("effect", "", sv.Mean("y"), tables, names)
            return
        yield Analysis("effect", "", sv.OLS("y ~ treated"), tables, names)
        yield Analysis(
            "adjusted effect", "", sv.OLS(f"y ~ treated + {right}", "treated"), tables, names
        )
        return
    outcomes = pd.concat(tables.values())["y"]
    binary = outcomes.nunique() == 2
    cut = outcomes.min() if binary else outcomes.median()
    tables = {name: rows.assign(high=1.0 * (rows["y"] > cut)) for name, rows in tables.items()}
    for term in covariates:
        yield Analysis("least squares", term, sv.OLS(f"y ~ {right}", term), tables, names)
        yield Analysis("logistic", term, sv.GLM(f"high ~ {right}", term), tables, names)
        yield Analysis("correlation", term, sv.Correlation("y", term), tables, names)
        yield Analysis("simple regression", term, sv.OLS(f"y ~ {term}"), tables, names)
    yield Analysis("intercept", "", sv.OLS(f"y ~ {right}", "Intercept"), tables, names)
    yield Analysis("mean", "", sv.Mean("y"), tables, names)
    if not binary:
        yield Analysis("share", "", sv.Mean("high"), tables, names)
    if outcomes.nunique() > MANY_VALUES:  # amid ties, sampling error alone has no width to compare
        yield Analysis("median", "", sv.Quantile("y"), tables, names)
        yield Analysis("0.9 quantile", "", sv.Quantile("y", 0.9), tables, names)
    for source in names:
        scored = _scored_by_model_of(source, tables, covariates, "y")
        for loss in ("log", "squared", "zero_one") if binary else ("squared", "absolute"):
            yield Analysis("loss", f"{loss} {source}", sv.Risk("y", "fit", loss), scored, [source])
        if tables[source]["high"].iloc[::2].nunique() == 2:
            ranked = scored if binary else _scored_by_model_of(source, tables, covariates, "high")
            yield Analysis("AUC", source, sv.AUC("high", "fit"), ranked, [source])


def _scored_by_model_of(
    source: str, tables: dict[str, pd.DataFrame], covariates: list[str], outcome: str
) -> dict[str, pd.DataFrame]:
    """A model is trained on half of the source, and scored on the other half of every table."""
    train = tables[source].iloc[::2]
    centre, spread = train[covariates].mean(), train[covariates].std()
    binary = train[outcome].nunique() == 2
    model = LogisticRegression() if binary else LinearRegression()
    model.fit(((train[covariates] - centre) / spread).to_numpy(), train[outcome])

    def predict(rows: pd.DataFrame) -> Any:
        x = ((rows[covariates] - centre) / spread).to_numpy()
        return model.predict_proba(x)[:, 1].clip(1e-6, 1 - 1e-6) if binary else model.predict(x)

    return {name: rows.iloc[1::2].assign(fit=predict) for name, rows in tables.items()}


def pairs_of(collection: Collection) -> pd.DataFrame:
    """A row for each source and target. Some are drawn again, with the target's covariates."""
    rows, by_kind = [], {}
    for analysis in analyses(collection):
        problems = _problems(analysis)
        for source in filter(problems.__contains__, analysis.sources):
            read = _profiles(problems[source], analysis, collection.covariates)
            if analysis.kind not in by_kind:
                _check_against_audit(read[analysis.kind], analysis, source, collection.covariates)
            for (kind, profile), target in product(read.items(), filter(source.__ne__, problems)):
                rows.append(_pair(kind, analysis, source, problems, target, profile))
                by_kind.setdefault(kind, []).append((rows[-1], analysis, problems[source], target))
    random = np.random.default_rng(crc32(collection.name.encode()))
    for kind in filter(by_kind.__contains__, TRANSFERRED):
        for count, at in enumerate(random.permutation(len(by_kind[kind]))[:TRANSFERS]):
            drawn = by_kind[kind][at]
            rows += _transferred(*drawn, collection.covariates, "covariates")
            if count % 2 == 0:  # a target may publish only one figure
                one = [str(random.choice(collection.covariates))]
                rows += _transferred(*drawn, one, "one covariate")
    return pd.DataFrame(rows).assign(
        collection=collection.name, table=collection.table, part=collection.part
    )


def _problems(analysis: Analysis) -> dict[str, Problem]:
    problems = {}
    for name, rows in analysis.populations.items():
        with suppress(sv.SvengineError):  # as where a lab lacks a covariate
            problem = prepare(rows, analysis.estimand)
            if not problem.error_note and problem.std_error > 0:
                problems[name] = problem
    return problems


def _profiles(problem: Problem, analysis: Analysis, covariates: list[str]) -> dict[str, Profile]:
    """As an audit makes it, without solving for the s-values; and as it would with less to read."""
    kind, estimand = analysis.kind, analysis.estimand
    read = {kind: profile_of(problem, estimand, _directions(analysis, covariates))}
    if kind in ALSO_WITHOUT_DIRECTIONS:
        read[f"{kind}, no directions"] = profile_of(problem, estimand)
    if kind == "least squares":  # which stands in for models that have no residuals
        read[f"{kind}, no misfit"] = replace(read[kind], is_regression=False, misfit=0.0)
    return read


def _directions(analysis: Analysis, covariates: list[str]) -> list[str]:
    return [analysis.name] if analysis.kind == "simple regression" else covariates


def _check_against_audit(
    profile: Profile, analysis: Analysis, source: str, covariates: list[str]
) -> None:
    rows, directions = analysis.populations[source], _directions(analysis, covariates)
    audit = sv.audit(rows, analysis.estimand, directions, curves=False, threshold=0.001)
    ours, its = forecast_from(profile, threshold=0.001), audit.forecast
    if not np.allclose([ours.low, ours.high], [its.low, its.high], 0, 1e-6 * (its.high - its.low)):
        raise AssertionError(f"sv.audit reads {audit.forecast.profile}, and not {profile}.")


def _pair(
    kind: str,
    analysis: Analysis,
    source: str,
    problems: dict[str, Problem],
    target: str,
    profile: Profile,
) -> dict[str, Any]:
    here, there = problems[source], problems[target]
    return {
        "kind": kind,
        "name": analysis.name,
        "source": source,
        "given": "nothing",
        "profile": profile,
        "naive": here.estimate,
        "naive_error": here.std_error,
        "sigma": here.std_error * np.sqrt(here.sample.n),
        "naive_rows": here.sample.n,
        "estimate": there.estimate,
        "error": there.std_error,
        "rows": there.sample.n,
    }


def _transferred(
    row: dict[str, Any],
    analysis: Analysis,
    problem: Problem,
    target: str,
    covariates: list[str],
    given: str,
) -> list[dict[str, Any]]:
    here, there = analysis.populations[row["source"]], analysis.populations[target][covariates]
    try:
        moved = sv.transfer(here, there, analysis.estimand)
    except sv.SvengineError:
        return []
    if moved.forecast.shift is None:  # a lab that lacks the covariate
        return []
    extra = {
        "given": given,
        "profile": moved.forecast.profile,
        "shift": moved.forecast.shift,
        "reweighted": moved.estimate,
        "reweighted_error": moved.std_error,
    }
    return [row | extra | _predictive_bound(problem, there)]


def _predictive_bound(problem: Problem, target: pd.DataFrame) -> dict[str, float]:
    """Jin, Egami and Rothenhäusler (2024): the conditional shift is at most the covariate shift.

    Both are standardised: the first by the spread of the influence that the covariates leave, and
    the second is their root mean squared standardised gap. The centre is adjusted by regression.
    """
    here = np.ma.masked_invalid(np.column_stack([problem.sample.column(name) for name in target]))
    centre, spread = here.mean(axis=0), here.std(axis=0)
    gaps = (np.ma.masked_invalid(target.to_numpy(float)).mean(axis=0) - centre) / spread
    x, gaps = ((here - centre) / spread)[:, ~np.ma.getmaskarray(gaps)].filled(0), gaps.compressed()
    slopes = np.linalg.lstsq(x, problem.influence)[0]
    reach = np.sqrt(gaps @ gaps / max(len(gaps), 1)) * np.std(problem.influence - x @ slopes)
    return {"bound": problem.estimate + slopes @ gaps, "bound_reach": reach}
