"""A spec with nothing but published results."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.meta_analysis import effectsize_2proportions

import svengine as sv
from flows.planning.check import check_spec
from flows.spec import SpecError
from tests.flows.helpers import SITES_SPEC, parse_spec, read, write_spec
from tests.flows.planning.helpers import audit

TRIALS = pd.DataFrame(
    {
        "study": list("abcd"),
        "events_treated": [4, 6, 30, 62],
        "n_treated": [120, 300, 230, 1300],
        "events_control": [11, 29, 41, 148],
        "n_control": [140, 300, 220, 1280],
    }
)
MEANS = pd.DataFrame(
    {"study": list("abc"), "mean_treated": [5, 6, 7.5], "mean_control": 4.0}
    | {"sd_treated": 2.0, "sd_control": 3.0, "n_treated": 50, "n_control": 60}
)
SPEC = """
name = "review"
estimates = [
    { name = "odds", path = "trials.parquet" },
    { name = "risk", path = "trials.parquet", measure = "RR", ratio_threshold = 0.9 },
    { name = "means", path = "means.parquet", expect = "above" },
    { name = "bare", path = "trials.parquet", threshold = 1 },
    { estimand = "ready", path = "ready.parquet" },
]
"""


def test_counts_means_and_estimates_pool_without_a_formula(tmp_path):
    ready = pd.DataFrame({"study": [1, 2], "estimate": [1.0, 2.0], "std_error": [0.5, 0.5]})
    path = write_spec(tmp_path, SPEC, trials=TRIALS, means=MEANS, ready=ready)
    [problem] = check_spec(path).problems
    assert "ratio_threshold" in problem
    summary = audit(tmp_path)
    assert [row["estimand"] for row in summary.failures] == ["bare"]
    studies = read(tmp_path, "FROM meta_studies").set_index("estimand")
    counts = TRIALS.drop(columns="study").to_numpy().T
    for name, statistic in (("odds", "odds-ratio"), ("risk", "risk-ratio")):
        effects, variances = effectsize_2proportions(*counts, statistic=statistic)
        assert list(studies.estimate[name]) == pytest.approx(effects)
        assert list(studies.std_error[name]) == pytest.approx(np.sqrt(variances))
    assert list(studies.estimate["means"]) == [1, 2, 3.5]
    pools = {row["estimand"]: row for row in summary.pools}
    assert pools["ready"]["estimate"] == pytest.approx(1.5)
    assert pools["risk"]["threshold"] == pytest.approx(np.log(0.9))
    odds = np.exp(sv.meta_analysis(studies.estimate["odds"], studies.std_error["odds"]).estimate)
    assert f"odds, estimate: {odds:.2f} [" in "\n".join(summary.news(5))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "give the estimand"),
        ('estimand = "efect"', "Did you mean 'effect'"),
        ('estimand = "effect"\nthreshold = 2', "belongs to the estimand"),
        ('name = "own"\nmeasure = "odds"', "unknown measure"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, message):
    with pytest.raises(SpecError, match=message):
        parse_spec(f'{SITES_SPEC}[[estimates]]\npath = "a.csv"\n{keys}', tmp_path)
