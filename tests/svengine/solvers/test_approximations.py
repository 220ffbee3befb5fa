"""Above 1,000 rows an approximation proposes the shares. The answers must be those of the rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from pytest import approx
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import entropy
from statsmodels.genmod.families import Binomial

import svengine as sv
from benchmarks.optimum import real
from svengine.data.directions import make_cells
from svengine.inference.analysis import landscapes
from svengine.models.glm.families import FAMILIES
from svengine.problem import prepare
from svengine.solvers.local.descent import ROUGH, descend
from svengine.solvers.problem import CellShares, same_goal
from tests.svengine.helpers import weighted_coefficient


def study(rows, per_level=4):
    random, level = np.random.default_rng(3), np.arange(rows) // per_level
    a, c = random.normal(size=rows) + np.sin(level), random.normal(size=rows)
    t, k = random.integers(2, size=rows), random.choice(list("pqr"), rows, p=[0.6, 0.3, 0.1])
    eta = (0.5 + 0.2 * a) * t + 0.6 * a + 0.3 * c**2 + 0.5 * (k == "q")
    return pd.DataFrame({"a": a, "c": c, "t": t, "k": k, "level": level}).assign(
        y=eta + np.cos(level) + random.normal(size=rows),
        yes=(random.random(rows) < expit(eta - 1)) * 1,
        time=random.exponential(np.exp(-eta)),
        died=(random.random(rows) < 0.8) * 1,
    )


PANEL, LOGIT = sv.OLS("y ~ t + a + c | level", "t"), sv.GLM("yes ~ t + a + c + k", "t")
COX = sv.Cox("t + a + c + k", "t", time="time", event="died")


def landscape(df, estimand, along):
    problem = prepare(df, estimand)
    return CellShares(problem.model, [make_cells(problem.sample, along)])


def tilted(cells, spread, count=3):
    noise = np.random.default_rng(0).normal(size=(count, cells.base.shape[1]))
    shares = cells.base * np.exp(spread * noise)
    return shares / shares.sum(axis=1, keepdims=True), np.zeros(count, int), None


@pytest.mark.parametrize("estimand", [PANEL, LOGIT, COX], ids=lambda each: each.kind)
def test_each_is_exact_at_the_base_and_has_its_own_gradient(estimand):
    cells = landscape(study(2_000), estimand, "c")
    near, exact = (each.evaluate(*tilted(cells, 0.0, 1)) for each in (cells.screen, cells))
    assert near.estimate == approx(exact.estimate)
    assert near.influence == approx(exact.influence, abs=1e-6)
    shares, group, _ = tilted(cells, 1.0, 2)
    step = 1e-3 * (shares[1] - shares[0])
    ends = cells.screen.evaluate(shares[0] + np.array([step, -step]), group, None).estimate
    slopes = cells.screen.evaluate(shares, group, None).influence[0]
    assert (ends[0] - ends[1]) / 2 == approx(slopes @ step, rel=0.02)


def test_pairs_are_exact_for_two_rows_a_level():
    cells = landscape(study(2_000, per_level=2), PANEL, "c")
    near, exact = (each.evaluate(*tilted(cells, 2.0)) for each in (cells.screen, cells))
    assert near.estimate == approx(exact.estimate, abs=1e-5)


@pytest.mark.parametrize("estimand", [PANEL, COX], ids=lambda each: each.kind)
def test_the_band_reaches_as_far_as_a_search_on_the_rows(estimand, monkeypatch):
    df = study(1_200)
    proposed = sv.audit(df, estimand, ["a", "c"], curves=False)
    monkeypatch.setattr(CellShares, "screen", property(lambda cells: cells))
    for along, exact in sv.audit(df, estimand, ["a", "c"], curves=False).results.items():
        assert proposed.results[along].s == approx(exact.s, abs=1e-3)
        assert proposed.results[along].ci_high > exact.ci_high - 0.02


@pytest.mark.parametrize(("units", "years"), [(500, 6), (30, 110), (120, 110)])
def test_cohorts_of_a_staggered_treatment_move_the_years_effects(units, years):
    """The smaller effect becomes columns or, if it has many levels, the search is on the rows."""
    random, (unit, year) = np.random.default_rng(0), np.divmod(np.arange(units * years), years)
    cohort = random.choice(np.linspace(1, years + 1, 6).astype(int), units)[unit]
    df = pd.DataFrame({"unit": unit, "year": year, "cohort": cohort, "t": (year >= cohort) * 1})
    df["y"] = df.t * (0.5 + (year - cohort) / years) + random.normal(size=len(df))
    estimand = sv.OLS("y ~ t | unit + year")
    cells = landscape(df, estimand, "cohort")
    near, exact = (each.evaluate(*tilted(cells, 2.0)) for each in (cells.screen, cells))
    assert near.estimate == approx(exact.estimate, abs=1e-5)


def test_the_padding_of_a_direction_with_fewer_cells_stays_put():
    problem = prepare(study(1_200), PANEL)
    cells = CellShares(problem.model, [make_cells(problem.sample, each) for each in "kc"]).screen
    start, goal = np.zeros((1, cells.base.shape[1])), same_goal(1, 1.0, None, 2.0)
    (end,) = descend(cells, start, np.zeros(1, int), goal, ROUGH).log_ratio
    assert end[:3].any() and not end[3:].any()


def test_a_cox_flip_that_needs_the_other_coefficients_to_move():
    df = real("survival/flchain").query("futime > 0").dropna(subset="creatinine")
    df = df.assign(male=(df.sex == "M") * 1)[
        ["age", "male", "kappa", "creatinine", "futime", "death"]
    ]
    cox = sv.Cox("age + male + kappa + creatinine", "kappa", time="futime", event="death")
    result = sv.s_value(df, cox, "kappa")
    assert result.s > 0.49

    def refit(weights):
        rows = df.assign(w=np.maximum(weights * len(df), 1e-12))
        with pytest.warns(match="weights"):
            return CoxPHFitter().fit(rows, "futime", "death", weights_col="w").params_["kappa"]

    assert refit(result.weights) == approx(0, abs=1e-4)


@pytest.mark.parametrize("strength", [0, 30])
def test_cox_errors_do_not_depend_on_blocks_of_risk_sets(strength, monkeypatch):
    """Each level of k leaves its dummies aliased, which a block's mean has to keep so.

    A strong predictor changes the risk sets' means too quickly for blocks.
    """
    df = study(3_000)
    df["time"] *= np.exp(-strength * df.a)
    blocked = sv.s_value(df, COX, "k")
    monkeypatch.setattr("svengine.models.ranks.risk_sets._EXACT_SEGMENTS", np.inf)
    exact = sv.s_value(df, COX, "k")
    assert blocked.std_error == approx(exact.std_error, rel=1e-5)
    for column in ("effect", "effect_se"):
        assert blocked.cells[column].tolist() == approx(exact.cells[column].tolist(), rel=2e-5)


@pytest.mark.parametrize(("along", "spread"), [("c", 1.0), ("k", 1.0), ("k", 12.0)])
def test_a_rough_refit_is_within_a_hundredth_of_an_error(along, spread):
    """A wide spread along k leaves its dummies too little weight for single precision."""
    df = study(3_000)
    cells = landscape(df, LOGIT, along)
    shares, group, _ = tilted(cells, spread)
    assert cells.screen is not cells
    for each, estimate in zip(shares, cells.rough.evaluate(shares, group, None)[0], strict=True):
        weights = pd.Series((each / cells.base[0])[cells.directions[0].codes] / len(df))
        expected = weighted_coefficient(df, LOGIT.formula, "t", weights, "binomial")
        assert estimate == approx(expected, abs=1e-3)


def test_the_band_of_a_very_precise_glm_is_that_of_least_squares():
    """With so little noise, a gamma model is least squares on the logarithm."""
    df = study(1_200).eval("y = 3 + 0.3 * a + 1e-6 * y").eval("size = exp(y)")
    gamma = sv.s_value(df, sv.GLM("size ~ t + a", "t", "gamma"), "a")
    assert gamma.ci_high == approx(sv.s_value(df, sv.OLS("y ~ t + a", "t"), "a").ci_high, abs=0.01)


@pytest.mark.filterwarnings("error")
def test_a_predictor_far_below_zero_has_a_mean_of_zero_without_a_warning():
    scores, curvatures = FAMILIES["binomial"].derivatives(np.ones(1), np.full(1, -1e3))
    assert (scores[0], curvatures[0]) == (1, 0)


def test_a_curve_of_rough_refits_spends_its_whole_budget():
    mothers = real("AER/Fertility").assign(
        more=lambda df: (df.morekids == "yes") * 1, same=lambda df: (df.gender1 == df.gender2) * 1
    )
    formula, columns = "more ~ same + age + afam + hispanic", ["same", "age", "afam", "hispanic"]
    curves = sv.audit(mothers, sv.GLM(formula, "same"), ["other"]).curves
    curve = curves[curves.along == "other"].iloc[1:9]
    counts = (
        mothers.groupby(["more", *columns, "other"], observed=True).size().reset_index(name="n")
    )
    base = (mothers.other == "yes").mean()

    def estimate_at(kl):
        share = brentq(lambda q: entropy([q, 1 - q], [base, 1 - base]) - kl, base, 1)
        weights = counts.n * np.where(counts.other == "yes", share / base, (1 - share) / (1 - base))
        return smf.glm(formula, counts, family=Binomial(), var_weights=weights).fit().params["same"]

    expected = np.array([estimate_at(kl) for kl in curve.kl])
    assert curve.lower.to_numpy() == approx(expected, abs=1e-4)  # a hundredth of its error


def test_a_direction_without_a_quick_form_leaves_the_others_theirs():
    df = study(20_000, per_level=40).assign(cohort=lambda df: df.level % 7)
    df["fine"] = np.random.default_rng(0).integers(400, size=len(df)).astype(str)
    problem, names = prepare(df, PANEL), ["k", "fine", "cohort", "a"]
    directions = dict(enumerate(make_cells(problem.sample, name) for name in names))
    exact = {
        names[index]: cells.sums is not None
        for batch, cells in landscapes(problem.model, directions)
        for index in batch
    }
    assert exact == {"k": True, "fine": False, "cohort": True, "a": True}


def test_a_separated_level_leaves_each_cell_the_fit_of_its_other_rows():
    df = study(6_000).assign(part=lambda df: df.level % 3)
    df.loc[(df.k == "r") & (df.part < 2), "yes"] = 0
    cells = sv.s_value(df, LOGIT, "part").cells
    for part, effect, error in zip((0, 1), cells.effect, cells.effect_se, strict=False):
        rows = df[(df.part == part) & (df.k != "r")]
        fit = smf.logit("yes ~ t + a + c + k", rows).fit(disp=0, cov_type="HC0")
        assert (effect, error) == approx((fit.params["t"], fit.bse["t"]), rel=1e-3)
