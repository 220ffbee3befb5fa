"""An approximation may propose starts, but only an exact fit or a proof may dismiss a flip."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit, rel_entr

import svengine as sv
from benchmarks.links import s_values
from benchmarks.optimum import real
from svengine.models.base import LinearModel
from svengine.models.glm.model import GlmModel
from svengine.solvers.solution import NOT_FOUND
from tests.svengine.helpers import assert_witness, simulated, weighted_coefficient


def risk_groups():
    """The treatment helps only the fifth of the patients who are at high risk."""
    counts = {("low", 0): (15, 809), ("low", 1): (15, 772)}
    counts |= {("high", 0): (117, 213), ("high", 1): (52, 206)}
    rows = [(*key, int(i < events)) for key, (events, n) in counts.items() for i in range(n)]
    return pd.DataFrame(rows, columns=["risk", "t", "y"])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_log_odds_ratio_flips_where_the_risk_difference_does(family):
    audit = sv.audit(risk_groups(), sv.GLM("y ~ t", family=family), ["risk"])
    assert audit.results["risk"].s == approx(0.804, abs=5e-4) and audit.verdict != "stable"


def test_default_along_a_high_balance():
    df = real("ISLR/Default")
    df = df.assign(y=(df.default == "Yes") * 1, high=df.balance > 1500)
    assert sv.s_value(df, sv.GLM("y ~ student"), "high").s == approx(0.928, abs=5e-4)


@pytest.mark.parametrize("table", ["ISLR/Default", "carData/Arrests", "medicaldata/indo_rct"])
def test_three_links_agree_on_real_tables(table):
    assert np.ptp(s_values(table, 4).to_numpy(), axis=1).max() < 1e-5


def unequal_risks():
    """Each cell has the log odds ratio 1, which a mix of the two dilutes."""
    random = np.random.default_rng(0)
    high, t, x = random.uniform(size=6_000) < 0.05, np.arange(6_000) % 2, random.normal(size=6_000)
    y = random.uniform(size=6_000) < expit(-3 + 6 * high + t + 0.3 * x)
    return pd.DataFrame({"y": y * 1, "t": t, "x": x, "high": high})


@pytest.mark.parametrize("blind", [False, True])
def test_a_flip_inside_the_mixes_is_found_whatever_the_approximation(blind, monkeypatch):
    df, estimand, threshold = unequal_risks(), sv.GLM("y ~ t + x", "t"), 0.35
    if blind:
        monkeypatch.setattr(GlmModel, "approximate_cells", _mirrored)
    base = np.array([1 - df.high.mean(), df.high.mean()])

    def gap(share):
        weights = pd.Series((np.array([1 - share, share]) / base)[df.high * 1] / len(df))
        return weighted_coefficient(df, estimand.formula, "t", weights, "binomial") - threshold

    share = brentq(gap, base[1], 0.5, xtol=1e-7)
    result = sv.s_value(df, estimand, "high", threshold)
    assert min(result.cells.effect) > threshold
    assert result.kl == approx(rel_entr([1 - share, share], base).sum(), rel=1e-4)


def _mirrored(model, directions):
    """An approximation that points the wrong way, and hardly moves."""
    estimate, influence = model.at_base
    return LinearModel(estimate - 0.01 * influence, model.base).over_cells(directions)


@pytest.mark.parametrize("along", ["overall", "e"])
def test_a_flip_that_only_the_curve_finds_becomes_the_s_value(along, monkeypatch):
    df, estimand = simulated(), sv.OLS("y ~ x + z", "x")
    expected = sv.audit(df, estimand, ["e"], curves=False).results[along].kl
    monkeypatch.setattr("svengine.inference.analysis.reach", lambda *_: NOT_FOUND)
    monkeypatch.setattr("svengine.inference.analysis.reach_along", lambda *_: [NOT_FOUND])
    result = sv.audit(df, estimand, ["e"]).results[along]
    assert result.kl == approx(expected, rel=1e-4)
    assert_witness(result, lambda w: weighted_coefficient(df, estimand.formula, "x", w))


def test_a_proof_is_told_from_a_search_that_found_nothing():
    df = simulated(3_000)
    estimands = [sv.Mean("y"), sv.OLS("y ~ x"), sv.GLM("yes ~ x")]
    results = [sv.s_value(df, each, "g", threshold=-2.0) for each in estimands]
    assert [each.status for each in results] == ["unreachable"] * 3
    assert [each.proved for each in results] == [True, True, False]
    assert not sv.s_value(df, estimands[1], "e").proved


def test_iv_flips_in_the_sliver_beside_a_vanishing_first_stage():
    """The instrument works backwards in half of the rows, where it also moves y a little."""
    random = np.random.default_rng(0)
    defiers, z = random.integers(2, size=(2, 4_000))
    x = np.where(defiers, -0.3, 1.5) * z + 0.3 * random.normal(size=4_000)
    y = x + 0.05 * defiers * z + 0.1 * random.normal(size=4_000)
    df = pd.DataFrame({"defiers": defiers, "z": z, "x": x, "y": y})
    base = np.bincount(defiers) / len(df)

    def reduced_form(share):
        return np.cov(y, z, aweights=(np.array([1 - share, share]) / base)[defiers])[0, 1]

    share = brentq(reduced_form, 0.5, 1.0)
    audit = sv.audit(df, sv.IV("y ~ [x ~ z]", "x"), ["defiers"])
    assert audit.results["defiers"].kl == approx(rel_entr([1 - share, share], base).sum())
    assert audit.verdict != "stable"
    # Far from the threshold the sliver is too thin to hold a witness, but the pole is still there.
    assert sv.audit(df, sv.IV("y ~ [x ~ z]", "x"), ["defiers"], threshold=-1e6).verdict != "stable"
