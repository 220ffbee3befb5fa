import pickle
import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import svengine as sv
from svengine.problem import prepare
from tests.svengine.helpers import simulated

SLOPE = sv.OLS("y ~ arm + x", term="arm")
CASES = [
    (SLOPE, 0.0),
    (sv.OLS("y ~ arm + bs(x, df=4) | site", term="arm"), 0.0),
    (sv.GLM("yes ~ arm + x", term="arm"), 0.0),
    (sv.IV("y ~ e + [x ~ z]", term="x"), 0.0),
    (sv.ATE("y", "arm", ["x", "e"], learner="linear"), 0.0),
    (sv.Ratio("events", "cost", "arm"), 0.3),
    (sv.Correlation("x", "y"), 0.2),
    (sv.Mean("y"), 0.0),
    (sv.Quantile("events", 0.5), 2.0),
    (sv.Risk("y", "x"), 1.0),
    (sv.Cox("arm + x", "arm", time="cost", event="yes"), 0.2),
    (sv.RMST("cost", "yes", 2.0, "arm"), 0.1),
    (sv.AUC("yes", "x"), 0.6),
]


def audited(rows, estimand=SLOPE, **options):
    return sv.audit(rows, estimand, [], curves=False, **options)


@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "site"}], ids=str)
@pytest.mark.parametrize(("estimand", "threshold"), CASES, ids=lambda case: type(case).__name__)
def test_a_fresh_fit_without_the_rows_reaches_the_threshold(estimand, threshold, options):
    rows = simulated().rename(index="id {}".format).assign(site=np.arange(400) % 130)
    rows.loc["id 3", ["y", "x"]] = np.nan
    result = audited(rows, estimand, threshold=threshold, **options)
    rest = prepare(rows.drop(result.rows_to_drop), estimand, **options)
    assert (rest.estimate - threshold) * (result.estimate - threshold) <= 0
    assert len(result.rows_to_drop) == result.rows_to_drop_count < 300
    if options:
        assert result.clusters_to_drop == 130 - rest.sample.independent_units


def test_a_mean_loses_exactly_its_largest_rows():
    rows = simulated(5000)
    sums = np.sort(rows.y).cumsum()
    assert audited(rows, sv.Mean("y")).rows_to_drop_count == np.count_nonzero(sums > 0)


@pytest.mark.parametrize("seed", range(6))
def test_no_smaller_set_exists_on_a_small_table(seed):
    rows = simulated(14, seed)
    result = audited(rows, sv.OLS("y ~ x"))
    for gone in combinations(rows.index, min((result.rows_to_drop_count or 14) - 1, 3)):
        rest = rows[["x", "y"]].to_numpy()[~rows.index.isin(gone)]
        assert np.cov(rest.T)[0, 1] * result.estimate > 0


def test_it_needs_no_more_than_the_plain_ranking_by_influence():
    rows = simulated(3000)
    fit = smf.ols("y ~ arm + x", rows).fit()
    ranked = rows.index[np.argsort(-(fit.model.pinv_wexog[1] * fit.resid).to_numpy())]
    fewer = audited(rows).rows_to_drop_count - 1
    assert smf.ols("y ~ arm + x", rows.drop(ranked[:fewer])).fit().params["arm"] > 0


def test_frequency_weights_count_observations():
    rows = simulated().groupby(["yes", "arm", "g"], as_index=False).size()
    effect, repeated = sv.GLM("yes ~ arm"), rows.loc[rows.index.repeat(rows["size"])]
    counted = audited(rows, effect, weights="size", weight_kind="frequency")
    assert counted.rows_to_drop_count == audited(repeated, effect).rows_to_drop_count > 0
    rows["size"] -= counted.rows_to_drop.value_counts().reindex(rows.index, fill_value=0)
    assert prepare(rows, effect, "size", None, "frequency").estimate <= 1e-9


@pytest.mark.parametrize("cluster", [None, "person"])
def test_rows_that_share_a_label_go_together(cluster):
    rows = pd.concat([simulated(300, seed) for seed in (1, 2)]).assign(person=np.arange(600) // 2)
    labels = audited(rows, cluster=cluster).rows_to_drop
    assert prepare(rows.drop(labels), SLOPE).estimate <= 0
    assert len(rows) - len(rows.drop(labels)) == len(labels)


@pytest.mark.parametrize("seed", range(6))
def test_statsmodels_agrees_where_a_removal_may_empty_a_level(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.standard_t(2, 30), "arm": [*"aaabbbb", *"c" * 23]})
    rows["y"] = (rows.arm == "b") + rng.normal(size=30)
    result = audited(rows, sv.OLS("y ~ arm + x", term="arm[T.b]"))
    rest = rows.drop(result.rows_to_drop)
    assert {"a", "b"} <= set(rest.arm)
    estimate = smf.ols("y ~ arm + x", rest).fit().params["arm[T.b]"]
    assert estimate == pytest.approx(result.removal.estimate)
    assert estimate * result.estimate <= 0


def test_an_effect_that_rests_on_four_events_goes_with_them():
    rows = pd.DataFrame({"arm": [0, 1] * 100, "y": [0, 1] * 4 + [0] * 192})
    assert sorted(audited(rows, sv.OLS("y ~ arm")).rows_to_drop) == [1, 3, 5, 7]


def test_a_wide_regression_needs_no_second_copy_of_its_design():
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(40)]
    rows = pd.DataFrame(rng.normal(size=(50_000, 40)), columns=names)
    rows["y"] = 0.05 * rows.x0 + rng.normal(size=len(rows))
    result = audited(rows, sv.OLS(f"y ~ {' + '.join(names)}", term="x0"))
    tracemalloc.start()
    count, (_, peak) = result.rows_to_drop_count, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count
    assert peak < rows.memory_usage().sum() / 2


def test_a_collapse_is_no_flip_and_neither_is_the_impossible():
    rows = pd.DataFrame({"x": [8] * 10 + [19], "y": [*np.linspace(5, 9, 10), 12.5]})
    assert audited(rows, sv.OLS("y ~ x")).rows_to_drop is None
    assert audited(rows, sv.Mean("y")).rows_to_drop_count is None


def test_a_pickled_audit_keeps_the_answer_but_not_the_rows():
    result = audited(simulated(20_000))
    sent = pickle.loads(pickle.dumps(result))
    assert sent.rows_to_drop.equals(result.rows_to_drop) and sent.problem is None


def test_each_of_several_terms_has_its_own_rows():
    rows = simulated()
    for term, result in sv.audit_terms(rows, sv.OLS("y ~ arm + x"), None, [], False).items():
        assert smf.ols("y ~ arm + x", rows.drop(result.rows_to_drop)).fit().params[term] <= 0
