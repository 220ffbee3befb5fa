"""The confidence band, and the verdicts, intervals and tolerances that rest on it."""

import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import expit

import svengine as sv
from benchmarks.calibration import boundary, hidden
from svengine.data.directions import make_cells
from svengine.inference.analysis import Analysis
from svengine.inference.band.bound import Bound
from svengine.inference.band.search import _cross, _Search
from svengine.problem import prepare
from svengine.solvers.weights import kl_divergence
from tests.svengine.helpers import simulated

MEAN = sv.Mean("y")


def unequal_risks():
    counts = {(0, 0): (15, 809), (0, 1): (15, 772), (1, 0): (117, 213), (1, 1): (52, 206)}
    rows = [(*key, i < events) for key, (events, n) in counts.items() for i in range(n)]
    return pd.DataFrame(rows, columns=["risk", "t", "y"]).astype(int)


@pytest.mark.parametrize("curves", [True, False])
def test_a_log_odds_ratio_that_bends_is_not_stable(curves):
    audit = sv.audit(unequal_risks(), sv.GLM("y ~ t"), ["risk"], curves)
    along = audit.results["risk"]
    assert audit.verdict == "undetermined" and along.ci_high > 0.804
    assert along.cells.effect[0] == approx(np.log(15 / 757 * 794 / 15))
    assert along.cells.effect_se[0] == approx(np.sqrt(2 / 15 + 1 / 757 + 1 / 794), rel=1e-3)


def plain_bound(df, formula, shares, fit):
    """The estimate less 1.645 robust errors under fixed cell shares, by statsmodels."""
    weights = np.take(shares, df.g) / df.groupby("g").g.transform("size")
    result = fit(formula, df, weights)
    return result.params["t"] - 1.645 * result.bse["t"]


def least_squares(formula, df, weights):
    return smf.wls(formula, df, weights=weights).fit(cov_type="HC0")


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t + C(g)"])
def test_the_band_matches_a_grid_search_over_three_cells_with_uneven_arms(formula):
    random = np.random.default_rng(1)
    g = random.integers(3, size=900)
    t = (random.random(900) < np.take([0.15, 0.5, 0.5], g)) * 1.0
    df = pd.DataFrame(
        {"g": g, "t": t, "y": t * np.take([0.6, 0.5, 1], g) + random.normal(size=900)}
    )
    base = np.bincount(g) / 900
    grid = [np.array([a, b, 14 - a - b]) + 0.02 for a, b in itertools.product(range(15), repeat=2)]
    grid = [each / each.sum() for each in grid if each.min() > 0]
    bounds = np.array([plain_bound(df, formula, each, least_squares) for each in grid])
    costs = np.array([stats.entropy(each, base) for each in grid])
    budgets = [0.15, 0.5, 1.2]
    curve = sv.shift_curve(df, sv.OLS(formula, "t"), "g", budgets)
    searched = np.array([bounds[costs <= budget].min() for budget in budgets])
    assert (curve.band_lower <= searched + 1e-3).all()
    assert (curve.band_lower >= searched - 0.3 * (curve.lower - searched) - 0.02).all()


ESTIMANDS = [MEAN, sv.OLS("y ~ arm + x", "arm"), sv.GLM("yes ~ x"), sv.Quantile("y", 0.7)]


@given(st.integers(0, 1_000), st.sampled_from(ESTIMANDS), st.sampled_from([None, "site"]))
def test_the_band_holds_its_curve_and_meets_the_threshold_at_the_tolerance(seed, estimand, cluster):
    df = simulated(600).sample(600, replace=True, random_state=seed)
    audit = sv.audit(df, estimand, ["e", "g"], cluster=cluster)
    bare = sv.audit(df, estimand, ["e", "g"], curves=False, cluster=cluster)
    assert (bare.verdict, bare.tolerance) == (audit.verdict, audit.tolerance)
    assert audit.tolerance == min(audit.results[along].tolerance for along in "eg")
    for along in "eg":
        result, curve = audit.results[along], audit.curves.query("along == @along")
        assert (curve.band_lower <= curve.lower).all() and (curve.upper <= curve.band_upper).all()
        assert curve.band_lower.is_monotonic_decreasing and curve.band_upper.is_monotonic_increasing
        assert result.ci_high == approx(np.exp(-(result.tolerance**2) / 2))
        assert result.ci_low <= result.s_adjusted <= result.s <= result.ci_high
        clear = (curve.band_lower > 0) | (curve.band_upper < 0)
        radius = np.sqrt(2 * curve.kl)
        assert not clear[radius >= result.tolerance].any()
        assert clear[radius < 0.75 * result.tolerance].all()


def test_the_band_starts_as_the_estimates_own_one_sided_bounds():
    df = simulated(5_000)
    start = sv.shift_curve(df, MEAN, "e").iloc[0]
    half = 1.645 * df.y.sem()
    assert (start.lower - start.band_lower, start.band_upper - start.upper) == approx(
        (half, half), rel=0.03
    )


def test_frequency_weights_give_the_band_of_repeated_rows():
    df = simulated(500).assign(copies=lambda d: 1 + d.index % 3)
    repeated = sv.s_value(df.loc[df.index.repeat(df.copies)], MEAN, "e")
    weighted = sv.s_value(df, MEAN, "e", weights="copies", weight_kind="frequency")
    assert weighted.tolerance == approx(repeated.tolerance) and weighted.tolerance > 0


@pytest.mark.parametrize(("n", "rare"), [(100_000, 100), (12_000, 12), (100_000, 5)])
def test_a_flip_in_a_far_tail_is_not_stable(n, rare):
    random = np.random.default_rng(0)
    e = np.sort(random.lognormal(size=n))
    y = 1 + random.normal(size=n) - (np.arange(n) >= n - rare) * 0.02 * n / rare
    # Its last rows need 50 times their weight, which is a tiny shift; the end bin's mean hides it.
    assert sv.audit(pd.DataFrame({"e": e, "y": y}), MEAN, ["e"], False).verdict != "stable"


def test_a_slope_that_is_positive_everywhere_is_not_fragile_along_its_own_variable():
    alarms = 0
    for seed in range(25):
        random = np.random.default_rng(seed)
        x = random.normal(size=1_500)
        df = pd.DataFrame({"x": x, "y": 0.4 * expit(3 * x) + random.normal(size=1_500)})
        alarms += sv.audit(df, sv.OLS("y ~ x"), curves=False).verdict == "fragile"
    assert alarms <= 2


def noisy(random, n):
    return pd.DataFrame({"e": random.normal(size=n), "y": 0.12 + random.normal(size=n)})


def test_the_rows_said_to_settle_a_verdict_do():
    random, settled = np.random.default_rng(0), []
    while len(settled) < 15:
        audit = sv.audit(noisy(random, 1_000), MEAN, ["e"], False)
        if audit.rows_needed:
            assert "too few rows" in audit.reason and f"{audit.rows_needed:,}" in audit.reason
            settled.append(sv.audit(noisy(random, audit.rows_needed), MEAN, ["e"], False).verdict)
    assert settled.count("stable") >= 9


def test_undetermined_gives_its_real_reason():
    random = np.random.default_rng(0)
    e = np.tile([0, 1], 10_000)
    df = pd.DataFrame(
        {"e": e, "y": e + random.normal(size=20_000), "id": np.arange(20_000).astype(str)}
    )
    # The cut-off's shift leaves 4.7% of the weight on the upper cell.
    edge = df.groupby("e").y.mean() @ [0.95, 0.05]
    close = sv.audit(df, MEAN, ["e"], False, threshold=edge, cutoff=0.62)
    assert close.verdict == "undetermined" and "close to the cut-off" in close.reason
    untestable = sv.audit(df, MEAN, ["id"], False, threshold=-5)
    assert untestable.verdict == "undetermined" and "cannot be tested" in untestable.reason
    assert untestable.tolerance == 0 and untestable.rows_needed is close.rows_needed is None


@pytest.mark.parametrize("design", list(boundary.designs())[::6], ids=lambda design: design.label)
def test_a_short_calibration_at_the_cut_off(design, monkeypatch):
    monkeypatch.setattr(boundary, "_POPULATION", 12_000)
    truth, stable, covered = boundary.simulate(design, 600, 24)
    assert truth >= 0.59 and stable <= 0.25 and covered >= 0.7


@pytest.mark.parametrize("label", ["a rare level, 1.5 sd apart", "an exponential trend"])
def test_a_hundred_rows_do_not_vouch_for_what_they_barely_sample(label):
    (design,) = (each for each in hidden.DESIGNS if each.label == label)
    assert hidden.share_stable(design, 100) <= 0.06


def test_the_secant_finishes_beside_the_target():
    """Its second point is just short of it, after a step too small to pass for progress."""
    base = np.array([0.5, 0.5])

    def at(shares, side):
        radius = np.sqrt(kl_divergence(shares, base))
        return Bound(shares, side, (1 - radius / 0.5) * (1 - 0.1 * radius), 1e-4, *np.zeros((3, 2)))

    bounds = SimpleNamespace(cells=SimpleNamespace(shares=base), at=at, at_base=partial(at, base))
    search = _Search(0, bounds, at(base, 1.0), [], target=0.0)
    _cross(search, np.array([0.0, 1.0]), kl=0.498**2, multiplier=0.5)
    assert search.value == approx(0.25, rel=1e-3)


@pytest.mark.parametrize("load", [3.0, 100.0, 1e4])
def test_a_short_panels_margin_is_that_of_its_noise_however_uneven_the_weights(load):
    random, n = np.random.default_rng(0), 20_000
    df = pd.DataFrame({"x": random.normal(size=n), "e": random.integers(10, size=n)})
    df = df.assign(person=np.arange(n) // 5, y=df.x + random.normal(size=n))
    problem = prepare(df, sv.OLS("y ~ x | person"))
    cells = make_cells(problem.sample, "e", "levels")
    shares = cells.shares * np.append(load, np.ones(9))
    shares /= shares.sum()
    bound = Analysis(problem, 0.0, [cells]).evidence[0].bounds.at(shares, 1.0)

    # The estimate is linear in y, whose noise has a variance of 1.
    w = pd.Series((shares / cells.shares)[cells.codes])
    net = df.x - (w * df.x).groupby(df.person).transform("sum") / w.groupby(df.person).transform(
        "sum"
    )
    error = np.linalg.norm(w * net) / (w @ net**2)
    assert 0.95 < bound.margin / (1.645 * error) < 1.25
