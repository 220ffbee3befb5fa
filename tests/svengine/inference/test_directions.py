"""Cells, the noise tests, and the verdicts drawn from them."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from statsmodels.stats.multitest import multipletests

import svengine as sv
from benchmarks.calibration import cases as calibration
from svengine.inference.noise import benjamini_hochberg
from tests.svengine.helpers import simulated

MEAN = sv.Mean("y")


def test_witness_is_constant_within_cells_and_matches_their_shares():
    df = simulated(1_000)
    result = sv.s_value(df, MEAN, "e", threshold=0.3)
    by_cell = result.weights.groupby(pd.qcut(df.e, 10), observed=True)
    assert (by_cell.nunique() == 1).all()
    assert by_cell.sum().to_numpy() == approx(result.cells.shifted_share)
    assert df.y.groupby(pd.qcut(df.e, 10)).mean().to_numpy() == approx(result.cells.effect)


def test_ties_stay_together_and_missing_is_a_cell():
    df = simulated(1_000).assign(e=lambda d: d.e.clip(lower=0).where(d.index >= 50))
    result = sv.s_value(df, MEAN, "e")
    cells = result.cells.set_index("cell")
    assert (cells.n["0"], cells.n["(missing)"]) == ((df.e == 0).sum(), 50)
    assert result.estimate == approx(df.y.mean())


def test_small_levels_are_pooled_and_said_to_be():
    levels = ["a"] * 200 + ["b"] * 180 + [f"rare {i}" for i in range(20)]
    df = simulated().assign(g=levels)
    result = sv.s_value(df, MEAN, "g")
    assert result.cells.cell.tolist() == ["a", "b", "(other)"] and "20 levels" in result.note
    assert len(sv.s_value(df, MEAN, "g", bins="levels").cells) == 22


def test_a_one_row_level_cannot_carry_a_flip():
    df = simulated().assign(g=["a", "b"] * 199 + ["a", "c"])
    df.loc[399, "y"] = -30
    assert sv.s_value(df, MEAN, "g").status == "unreachable"


def test_ordered_levels_keep_their_order_and_merge_with_neighbours():
    order = ["low", "mid", "high", "top"]
    grades = pd.Categorical(np.repeat(order, [200, 100, 95, 5]), order, ordered=True)
    cells = sv.s_value(simulated().assign(g=grades), MEAN, "g").cells
    assert cells.cell.tolist() == ["low", "mid", "high and (other)"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d,
        lambda d: d.dt.date,
        lambda d: d.dt.date.astype("date32[pyarrow]"),
        lambda d: d.dt.tz_localize("UTC"),
    ],
)
def test_dates_are_binned_like_numbers(convert):
    df = simulated().assign(day=lambda d: d.e.rank())
    df["date"] = convert(pd.Timestamp("2024-01-01") + pd.to_timedelta(df.day, "D"))
    result = sv.s_value(df, MEAN, "date", threshold=0.4)
    assert result.kl == approx(sv.s_value(df, MEAN, "day", threshold=0.4).kl) and result.s > 0
    assert result.cells.cell[0] == "up to 2024-02-27"


def test_joint_and_learned_directions_find_an_interaction():
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 6_000))
    df = pd.DataFrame(
        {"a": a, "b": b, "y": np.where(a == b, 0.8, -0.4) + random.normal(size=6_000)}
    )
    assert sv.audit(df, MEAN, ["a", "b"], curves=False).verdict == "stable"
    for direction, name in ((["a", "b"], "a × b"), (sv.Learned(["a", "b"]), "all covariates")):
        audit = sv.audit(df, MEAN, ["a", direction], curves=False)
        assert (audit.verdict, audit.worst_direction) == ("fragile", name)


def test_overall_result_names_what_moves():
    df = simulated()
    result = sv.audit(df, MEAN, ["e", "w"], curves=False).results["overall"]
    top = result.movers.iloc[0]
    assert (top.variable, top.shifted_mean) == ("y", approx(0, abs=1e-9))
    moved = result.movers.set_index("variable").shifted_mean
    assert moved["e"] == approx(result.weights @ df.e) and not result.concentrated


def test_heterogeneity_test_agrees_with_analysis_of_variance():
    df = simulated(20_000)
    anova = stats.f_oneway(*(group for _, group in df.z.groupby(df.site))).pvalue
    assert sv.s_value(df, sv.Mean("z"), "site").p_heterogeneity == approx(anova, abs=0.05)


def test_benjamini_hochberg_matches_statsmodels():
    for p in np.random.default_rng(0).uniform(size=(50, 6)) ** 3:
        assert (benjamini_hochberg(p) == multipletests(p, method="fdr_bh")[0]).all()


def test_verdicts_in_order_of_rank():
    df = simulated(5_000).assign(high=lambda d: d.y + 5)
    audits = {
        "stable": sv.audit(df, sv.Mean("high"), ["e"]),
        "undetermined": sv.audit(df, MEAN, ["w"], threshold=df.y.mean() - 2.5 * df.y.sem()),
        "no_directions": sv.audit(df, sv.OLS("y ~ arm")),
        "fragile": sv.audit(df, sv.OLS("y ~ arm + e", "arm")),
        "not_significant": sv.audit(df, MEAN, ["e"], threshold=df.y.mean()),
        "violated": sv.audit(df, sv.Risk("y", "x"), ["e"], threshold=1.0),
    }
    assert [each.verdict for each in sorted(audits.values(), key=lambda a: a.rank_key)] == [*audits]
    assert [each.verdict for each in audits.values()] == [*audits]
    assert audits["stable"].reason.endswith("along e.")
    assert sv.audit(df, MEAN, ["e"], expect="below").verdict == "violated"


def test_a_single_treated_cluster_is_undetermined():
    df = simulated().assign(arm=lambda d: d.site == "site 3", y=lambda d: d.y + 9 * d.arm)
    audit = sv.audit(df, sv.OLS("y ~ arm"), ["e"], cluster="site")
    assert audit.verdict == "undetermined" and "single cluster" in audit.reason


def test_a_cluster_level_direction_with_few_clusters_rules_out_stable():
    df = simulated(4_000).assign(y=lambda d: d.y + 9, region=lambda d: d.site.str[-1])
    assert sv.audit(df, MEAN, ["region"], curves=False).verdict == "stable"
    audit = sv.audit(df, MEAN, ["region"], curves=False, cluster="site")
    assert audit.verdict == "undetermined" and not audit.results["region"].testable


def test_the_cluster_variable_itself_can_be_found_fragile():
    df = calibration.clustered_effect(np.random.default_rng(0), 0.8, 0.0, rows=300)
    assert sv.audit(df, sv.Mean("z"), ["site"], curves=False, cluster="site").verdict == "fragile"


CASES = [*calibration.false_alarms(), *calibration.power(), *calibration.wrong_stable()]


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if not any(slow in c.label for slow in ("100,000", "learned", "1,000"))],
    ids=lambda case: case.label,
)
def test_a_short_calibration(case):
    random = np.random.default_rng(0)
    rate = np.mean([case.trial(random) for _ in range(16)])
    assert case.least - 0.1 <= rate <= case.most + 0.1


def test_intervals_cover_and_the_adjustment_removes_the_bias():
    random, truth = np.random.default_rng(0), np.exp(-0.5)
    draws = (calibration.linear_effect(random, 2_000, truth) for _ in range(150))
    results = [sv.s_value(df, sv.Mean("z"), "e") for df in draws]
    assert np.mean([each.ci_low <= truth <= each.ci_high for each in results]) >= 0.88
    assert np.mean([each.ci_high for each in results]) < 0.8
    assert np.mean([each.s_adjusted for each in results]) == approx(truth, abs=0.06)


def test_a_cell_with_few_treated_rows_shows_its_own_effect():
    df = simulated(4_000).assign(arm=lambda d: d.arm * ((d.g == "a") | (d.index % 20 == 0)))
    means = df.groupby(["g", "arm"]).y.mean().unstack()
    cells = sv.s_value(df, sv.OLS("y ~ arm + g", "arm"), "g").cells
    assert cells.effect.to_numpy() == approx(means[1] - means[0])


@pytest.mark.parametrize("formula", ["y ~ arm | site", "y ~ arm + C(site)"])
def test_numbered_sites_are_levels_where_the_formula_says_so(formula):
    df = simulated(2_000).assign(site=lambda d: d.index % 50)
    assert len(sv.audit(df, sv.OLS(formula, "arm"), curves=False).results["site"].cells) == 50


def test_a_quantile_reaches_a_tied_threshold_from_either_side():
    ratings = pd.DataFrame({"y": np.repeat([1.0, 2.0], [55, 45])})
    rising = sv.s_value(ratings, sv.Quantile("y"), threshold=2)
    assert rising.kl == approx(stats.entropy([0.5, 0.5], [0.55, 0.45]))
    assert sv.s_value(-ratings, sv.Quantile("y"), threshold=-2).kl == approx(rising.kl)


def test_sixty_covered_rows_do_not_prove_99_percent():
    df = simulated(60).assign(low=-np.inf, high=np.inf)
    coverage = sv.Coverage("y", "low", "high")
    assert sv.audit(df, coverage, ["g"], threshold=0.99).verdict == "not_significant"
    assert (
        sv.audit(df.sample(6_000, replace=True), coverage, ["g"], threshold=0.9).verdict == "stable"
    )
    with pytest.raises(sv.ArgumentError, match="threshold"):
        sv.audit(df, coverage, ["g"])
