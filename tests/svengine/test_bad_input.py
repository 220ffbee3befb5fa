"""Awkward input gives the right answer, or an error that names the cause."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import svengine as sv
from tests.svengine.helpers import simulated

DF = simulated()
SLOPE = sv.OLS("y ~ x")
FIRST = DF.index == 0


@pytest.mark.parametrize(
    ("columns", "estimand", "options", "message"),
    [
        ({"y": 2.0}, SLOPE, {}, "'y' is constant"),
        ({"x": 0.1}, SLOPE, {}, "'x' does not vary"),
        ({"x": np.nan}, SLOPE, {}, "Every value is missing in 'x'"),
        ({"x": DF.x.mask(FIRST, np.inf)}, SLOPE, {}, "'x' is infinite"),
        ({"y": DF.y.mask(FIRST, -np.inf)}, sv.Mean("y"), {}, "'y' is infinite"),
        ({}, sv.OLS("y ~ log(events)"), {}, r"'log\(events\)' is infinite"),
        ({}, sv.Mean("g"), {}, "'g' must hold numbers"),
        ({}, sv.OLS("g ~ x"), {}, "'g' must hold numbers"),
        ({}, sv.Mean("cots"), {}, "Did you mean 'cost'"),
        ({}, sv.OLS("y ~ x + cost", "cots"), {}, "Did you mean 'cost'"),
        ({}, sv.OLS("y ~ x + z"), {}, "which term"),
        ({}, sv.OLS("y ~ x + z", "x * z"), {}, "not a term"),
        ({"v": DF.x + 2 * DF.z}, sv.OLS("y ~ x + z + v + e", "z"), {}, "'x', 'z', 'v' are aliased"),
        ({"v": DF.g == "a"}, sv.OLS("y ~ x + v | g", "v"), {}, "'v' does not vary"),
        ({"yes": DF.x > 0}, sv.GLM("yes ~ x + z", "x"), {}, "separation"),
        ({"yes": DF.yes * DF.arm}, sv.GLM("yes ~ x + arm", "arm"), {}, "separation.*'arm'"),
        ({}, sv.GLM("y ~ x", family="poisson"), {}, "must be 0 or more"),
        ({}, sv.IV("y ~ [x + e ~ z]", "x"), {}, "needs an instrument"),
        ({}, sv.Ratio("y", "cost", "g"), {}, "'g' must have two values"),
        ({"w": DF.w.mask(FIRST)}, SLOPE, {"weights": "w"}, "'w' is missing"),
        ({"w": DF.w.mask(FIRST, -1)}, SLOPE, {"weights": "w"}, "'w' is negative"),
        ({"w": 0}, SLOPE, {"weights": "w"}, "Every weight in 'w' is zero"),
        ({}, SLOPE, {"weights": "w", "weight_kind": "frequency"}, "not a whole number"),
        ({"site": DF.site.mask(FIRST)}, SLOPE, {"cluster": "site"}, "'site' is missing"),
        ({"id": DF.index.astype(str)}, SLOPE, {"along": "id"}, "'id'.*identifier"),
        ({}, SLOPE, {"along": "e", "bins": 1}, "bins"),
        ({}, SLOPE, {"threshold": np.nan}, "threshold"),
        (
            {},
            sv.Custom(["y"], function=lambda w, d: w @ d.y, gradient=lambda w, d: 2 * d.y),
            {},
            "gradient",
        ),
    ],
)
def test_errors_name_the_cause(columns, estimand, options, message):
    with pytest.raises(sv.SvengineError, match=message):
        sv.s_value(DF.assign(**columns), estimand, **options)


def test_too_few_rows():
    for rows in (0, 2, 3):
        with pytest.raises(sv.NotEstimableError, match="Too few rows"):
            sv.s_value(DF.head(rows), sv.OLS("y ~ x + z", "x"))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ __import__('pathlib').Path('{0}').touch()",
        "y ~ {{open('{0}', 'w')}}",
        "y ~ np.save('{0}', x)",
        "y ~ I(x.to_csv('{0}'))",
        "y ~ C(g, open('{0}', 'w'))",
        "y ~ I([open('{0}', 'w') for _ in x])",
        "y ~ I(x + 9 ** 9 ** 9)",
        "y ~ poly(x, 100000)",
        "y ~ x | I(count > 2)",
    ],
)
def test_formulas_run_no_code(formula, tmp_path):
    with pytest.raises(sv.ArgumentError):
        sv.s_value(DF, sv.OLS(formula.format(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("columns", "formula"),
    [
        ({"v": 2 * DF.z, "c": 7.0}, "y ~ x + z + v + c"),  # aliased nuisance columns
        ({"unused": np.nan}, "y ~ x + z"),
        ({"x": DF.x.astype("Float64"), "z": DF.z.astype(object)}, "y ~ x + z"),
    ],
)
def test_harmless_oddities_change_nothing(columns, formula):
    result = sv.s_value(DF.assign(**columns), sv.OLS(formula, "x"))
    clean = sv.s_value(DF, sv.OLS("y ~ x + z", "x"))
    assert (result.kl, result.std_error) == approx((clean.kl, clean.std_error), rel=1e-6)


def test_separation_in_a_nuisance_term_leaves_the_others_estimable():
    df = DF.assign(rare=DF.index < 15, yes=DF.yes.where(DF.index >= 15, 0))
    result = sv.s_value(df, sv.GLM("yes ~ x + rare", "x"))
    assert result.estimate == approx(sv.s_value(df[~df.rare], sv.GLM("yes ~ x")).estimate)


def test_missing_values_and_zero_weights_drop_only_their_rows():
    df = DF.assign(x=DF.x.mask(FIRST), w=(DF.index != 1) * 1.0).set_index("cost")
    audit = sv.audit(df, SLOPE, weights="w", curves=False)
    assert (audit.rows_dropped, audit.kl) == (2, approx(sv.s_value(DF[2:], SLOPE).kl))
    assert audit.results["overall"].weights.index.equals(df.index[2:])


@pytest.mark.parametrize("along", [None, "e", "arm"])
@pytest.mark.parametrize("estimand", [sv.Mean("y"), sv.OLS("y ~ arm"), sv.Quantile("count")])
def test_an_estimate_at_the_threshold_has_s_one(estimand, along):
    estimate = sv.s_value(DF, estimand).estimate
    result = sv.s_value(DF, estimand, along, threshold=estimate)
    assert (result.s, result.ci_high) == approx((1, 1))
    assert result.weights.to_numpy() == approx(1 / len(DF))


def test_an_exact_fit_cannot_flip():
    audit = sv.audit(DF.assign(y=2 * DF.x + 1), SLOPE)
    assert (audit.estimate, audit.s) == (approx(2), 0)


def test_an_identifier_among_the_directions_rules_out_stable():
    audit = sv.audit(DF.assign(id=DF.index.astype(str)), sv.Mean("w"), ["e", "id"])
    assert audit.verdict == "undetermined" and "identifier" in audit.results["id"].note


def test_a_second_learned_direction_is_refused_and_not_dropped():
    with pytest.raises(sv.ArgumentError, match="one learned direction"):
        sv.audit(DF, SLOPE, [sv.Learned(["e"]), sv.Learned(["z"])])


def test_a_baseline_never_moves():
    df = DF.assign(g=pd.Categorical(DF.g, list("cbad")))
    audits = sv.audit_terms(df[df.g != "c"], sv.OLS("y ~ x + g"), ["x", "g[T.b]", "g[T.d]"])
    assert isinstance(audits["x"], sv.Audit)
    assert all(isinstance(audits[term], sv.AbsentLevelError) for term in ("g[T.b]", "g[T.d]"))


def test_many_levels_are_refused_as_columns_but_absorbed_in_little_memory():
    df = simulated(50_000).assign(site=lambda d: d.index % 3_000)
    with pytest.raises(sv.TooLargeError, match=r"y ~ x \| site"):
        sv.s_value(df, sv.OLS("y ~ x + C(site)", "x"))
    tracemalloc.start()
    result = sv.s_value(df, sv.OLS("y ~ x | site"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "solved" and peak < 100e6


def test_importing_the_engine_loads_no_pipeline():
    code = "import sys, svengine; print(*{'prefect', 'duckdb', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize("kl", ["text", [0.1, -1], [[0.1]], [np.nan], {"a": 1}])
def test_budgets_must_be_numbers(kl):
    with pytest.raises(sv.ArgumentError, match="kl must be"):
        sv.shift_curve(DF, SLOPE, kl=kl)


def test_bytes_that_are_not_text_are_named():
    with pytest.raises(sv.DataError, match="'raw' holds bytes"):
        sv.s_value(DF.assign(raw=b"\xff"), SLOPE, "raw")


@pytest.mark.parametrize("along", [None, "e"])
def test_a_budget_lost_in_rounding_moves_nothing(along):
    curve = sv.shift_curve(DF, SLOPE, along, kl=[1e-30, 1e-18, 1e-14, 0.01])
    alone = sv.shift_curve(DF, SLOPE, along, kl=[0, 0, 0, 0.01])
    assert curve.to_numpy() == approx(alone.to_numpy(), abs=1e-4)


def test_a_column_named_like_the_constant_is_refused_unless_it_stands_for_it():
    df = DF.assign(Intercept=1.0)
    with pytest.raises(sv.ArgumentError, match="constant's name"):
        sv.s_value(df, sv.OLS("y ~ x + Intercept", "x"))
    own = sv.s_value(df, sv.OLS("y ~ 0 + Intercept + x", "x"))
    assert own.kl == approx(sv.s_value(DF, SLOPE).kl)
