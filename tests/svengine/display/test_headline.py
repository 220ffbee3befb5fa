"""A headline's shift, applied to the rows as a reader would and refitted with statsmodels."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import svengine as sv
from tests.reports.by_hand import read_shift

N = 4000


def trial(seed, along, harm=-1.6):
    """A treatment that helps, but does harm in three tenths of the rows, told by `along`."""
    rng = np.random.default_rng(seed)
    u = rng.random(N)
    start = pd.Timestamp("2026-01-01")
    columns = {
        "number": np.exp(9 + 2 * u),
        "whole": np.floor(18 + 70 * u).astype(int),
        "flag": (u > 0.7).astype(int),
        "level": np.array(list("abcdefghij"))[(10 * u).astype(int)],
        "day": start + pd.to_timedelta(np.floor(200 * u), "D"),
        "moment": start + pd.to_timedelta(np.floor(3e5 * u), "s"),
        "middle": (u - 0.35) % 1,
        "missing": np.where(u > 0.7, np.nan, rng.random(N)),
    }
    rows = pd.DataFrame(
        {"v": columns[along], "t": rng.integers(2, size=N), "x": rng.normal(size=N)}
    )
    effect = np.where(u > 0.7, harm, 1.5)
    return rows.assign(
        y=rows.t * effect + rng.normal(size=N),
        gain=effect + rng.normal(size=N),
        event=(rng.random(N) < 1 / (1 + np.exp(-rows.t * effect))).astype(int),
        count=rng.poisson(np.exp(0.4 * rows.t * effect)),
        visits=rng.integers(1, 5, N),
        w=rng.uniform(0.5, 2, N),
        days=rng.exponential(np.exp(0.5 * rows.t * effect)),
        died=1,
        took=(rng.random(N) < 0.2 + 0.6 * rows.t).astype(int),
    )


def coefficient(formula, family=None):
    def refit(rows, weights):
        value = smf.glm(formula, rows, family=family, var_weights=weights).fit().params["t"]
        return value if family is None else np.exp(value)

    return refit


def described(rows, weights):
    return sm.stats.DescrStatsW(rows, weights=weights)


def wald_ratio(rows, weights):
    return coefficient("y ~ t")(rows, weights) / coefficient("took ~ t")(rows, weights)


def lift(rows, weights):
    return 100 * (coefficient("count ~ t", sm.families.Poisson())(rows, weights) - 1)


def hazard_ratio(rows, weights):
    lifelines = pytest.importorskip("lifelines")
    table = rows[["days", "died", "t"]].assign(w=weights)
    with warnings.catch_warnings(action="ignore"):  # about errors under weights, which go unused
        return lifelines.CoxPHFitter().fit(table, "days", "died", weights_col="w").hazard_ratios_.t


def ratios(rows, weights):
    sums = rows[["count", "visits"]].mul(weights, axis=0).groupby(rows.t).sum()
    return (sums["count"] / sums.visits).diff().iloc[1]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "along", ["number", "whole", "flag", "level", "day", "moment", "middle", "missing"]
)
def test_the_stated_shift_flips_it_along_every_kind_of_direction(along, seed):
    rows = trial(seed, along)
    audit = sv.audit(rows, sv.OLS("y ~ t + x", term="t"), directions=["v"], curves=False)
    assert "It can turn negative if" in audit.headline
    shift = read_shift(audit.headline, rows)
    assert -0.06 < coefficient("y ~ t + x")(rows, shift.weights) < 0


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("estimand", "refit"),
    [
        (sv.GLM("event ~ t"), coefficient("event ~ t", sm.families.Binomial())),
        (sv.GLM("count ~ t", family="poisson"), coefficient("count ~ t", sm.families.Poisson())),
        (sv.Mean("gain"), lambda rows, w: described(rows.gain, w).mean),
        (sv.Quantile("gain", 0.5), lambda rows, w: described(rows.gain, w).quantile(0.5).item()),
        (sv.Correlation("t", "y"), lambda rows, w: described(rows[["t", "y"]], w).corrcoef[0, 1]),
        (sv.Ratio("count", "visits", arm="t"), ratios),
        (sv.ATE("y", "t"), coefficient("y ~ t")),
        (sv.IV("y ~ [took ~ t]"), wald_ratio),
        (sv.Lift("count", arm="t", control=0, treated=1), lift),
        (sv.Cox("t", time="days", event="died"), hazard_ratio),
        (sv.Survival("days", "died", at=1, arm="t"), coefficient("I(1 * (days > 1)) ~ t")),
        (sv.RMST("days", "died", horizon=2, arm="t"), coefficient("days.clip(0, 2) ~ t")),
        (sv.AUC("t", "y"), lambda rows, w: roc_auc_score(rows.t, rows.y, sample_weight=w)),
    ],
)
def test_the_stated_shift_is_true_for_every_estimand(estimand, refit, weighted):
    rows = trial(3, "number")
    settings = {
        "threshold": 0.5 * isinstance(estimand, sv.AUC),
        "weights": "w" if weighted else None,
    }
    audit = sv.audit(rows, estimand, ["v"], curves=False, **settings)
    shift = read_shift(audit.headline, rows, rows.w if weighted else None)
    assert shift.is_true_of(refit(rows, shift.weights)), audit.headline
    assert ("weighted share" in audit.headline) == weighted


@pytest.mark.parametrize("seed", range(12))
def test_the_shift_of_a_small_plain_trial_is_true_of_its_difference_in_means(seed):
    rows = trial(seed, "flag")[:400]
    audit = sv.audit(rows, sv.ATE("y", "t"), ["v"], curves=False, threshold=-0.5)
    shift = read_shift(audit.headline, rows)
    assert shift.is_true_of(coefficient("y ~ t")(rows, shift.weights))


def test_a_finding_that_is_not_fragile_holds_all_the_way_to_the_share_stated():
    rows = trial(4, "level", harm=-0.1)
    audit = sv.audit(rows, sv.OLS("y ~ t"), directions=["v"], curves=False)
    assert audit.verdict != "fragile"
    shift = read_shift(audit.headline, rows)
    for part in (0.25, 0.5, 0.75, 1):
        assert shift.is_true_of(coefficient("y ~ t")(rows, 1 - part + part * shift.weights))


def test_crossed_columns_are_stated_together():
    rows = trial(5, "flag").assign(side=lambda rows: np.where(rows.x > 0, "p", "q"))
    rows["gain"] = np.where((rows.v == 1) & (rows.side == "p"), -3, 1) + rows.w - 1.25
    audit = sv.audit(rows, sv.Mean("gain"), directions=[["v", "side"]], curves=False)
    shift = read_shift(audit.headline, rows)
    assert shift.group == "v = 1 and side = p"
    assert shift.is_true_of(np.average(rows.gain, weights=shift.weights))


def test_opposite_subgroups_are_named_though_the_whole_is_not_significant():
    rows = trial(6, "flag").assign(sex=lambda rows: np.where(rows.index % 2, "women", "men"))
    rows["y"] = rows.t * np.where(rows.sex == "women", 0.8, -0.8) + rows.x
    audit = sv.audit(rows, sv.OLS("y ~ t"), directions=["sex", "v"], curves=False)
    women, men = (smf.ols("y ~ t", rows[rows.sex == s]).fit().params["t"] for s in ("women", "men"))
    assert audit.verdict == "not_significant"
    said = f"it is {women:.3f} for sex = women and −{-men:.3f} for sex = men."
    assert audit.headline.endswith(f"Subgroups clearly differ: {said}")
    assert "the subgroups of sex apart" in audit.next_step


def test_every_verdict_has_its_own_words_and_step():
    rows, mean = trial(7, "flag"), sv.Mean("gain")
    audits = [
        sv.audit(rows, mean, ["v"], curves=False),
        sv.audit(rows, mean, ["x"], curves=False),
        sv.audit(rows, mean, ["v"], curves=False, expect="below"),
        sv.audit(rows, mean, ["x"], curves=False, threshold=0.53),
        sv.audit(rows, mean, [], curves=False),
        sv.audit(rows[:200], mean, ["x"], curves=False, threshold=0.2),
    ]
    assert len({each.verdict for each in audits}) == len({each.next_step for each in audits}) == 6
    assert all(each.headline.startswith("The mean of gain is 0.") for each in audits)
    assert "already positive, which is the wrong side" in audits[2].headline
    assert "v = 0, the clearest case" in audits[2].next_step


def test_the_words_outlive_the_rows():
    rows = trial(8, "number")
    said = sv.audit(rows.copy(), sv.Mean("gain"), ["v"], curves=False).headline
    audit = sv.audit(rows, sv.Mean("gain"), ["v"], curves=False)
    rows["v"] = 0.0
    sent = pickle.dumps(audit)
    assert pickle.loads(sent).headline == said
    assert said in repr(audit)


def test_results_plot_as_the_report_does():
    audit = sv.audit(trial(9, "level"), sv.GLM("event ~ t"), directions=["v"])
    cells, forest = audit.results["v"].cells, audit.plot(Figure().subplots())
    labels = [label.get_text() for label in forest.get_yticklabels()]
    assert labels == ["All rows", "v (interaction p <0.001)", *cells.cell]
    assert [line.get_xdata()[0] for line in forest.lines[2:-1]] == list(cells.effect)
    assert forest.get_xlabel() == "odds ratio"
    assert "n = 4,000" in forest.get_title()
    for place, label in zip(forest.get_xticks(), forest.get_xticklabels(), strict=True):
        assert np.exp(place) == pytest.approx(float(label.get_text()))
    alone = audit.results["v"].plot(Figure().subplots())
    assert [label.get_text() for label in alone.get_yticklabels()] == labels[1:]
    curves = audit.curves.query("along == 'v'").plot(Figure().subplots())
    band = curves.collections[1].get_paths()[0].vertices[:, 1]
    assert band.min() == audit.curves.band_lower.min()


def test_the_title_names_the_column_and_says_when_it_is_adjusted():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": ["a", "b"] * 30, "x": rng.random(60), "y": rng.random(60)})
    coded = "C(arm, Treatment('b'))"
    audit = sv.audit(rows, sv.OLS(f"y ~ {coded} + x", term=f"{coded}[T.a]"), ["x"])
    assert audit.headline.startswith("The effect of arm on y (a − b; adjusted difference in means)")


def test_one_rows_value_is_not_stated_but_a_slope_that_one_row_decides_is():
    rows = pd.DataFrame({"x": [8.0] * 11 + [19.0], "job": ["clerk"] * 11 + ["pilot"]})
    rows["y"] = [*range(11), 60.0]
    assert "(change per unit) is 5" in sv.audit(rows, sv.OLS("y ~ x"), []).headline
    assert sv.audit(rows, sv.OLS("y ~ job"), []).headline.endswith("too few rows to be stated.")


def test_a_quantile_amid_ties_keeps_its_digits():
    wages = pd.DataFrame({"wage": np.repeat([100.0, 522.32, 900.0], [200, 600, 200])})
    audit = sv.audit(wages, sv.Quantile("wage"), curves=False, threshold=300)
    assert "is 522." in audit.headline
