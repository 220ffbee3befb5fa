import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import gmean

import svengine as sv
from svengine.forecast import Profile, backtest_pool, forecast_pool
from svengine.forecast.constants import FITTED

EFFECT = sv.OLS("y ~ t")


def sites(effects, rows=400, seed=0):
    random, t = np.random.default_rng(seed), np.arange(rows) % 2
    return {
        at: pd.DataFrame({"t": t, "y": effect * t + random.normal(size=rows)})
        for at, effect in enumerate(effects)
    }


def test_the_posterior_is_that_of_a_simulation_from_the_prior():
    estimates, errors = np.array([0.3, 0.9, 0.5]), np.array([0.1, 0.2, 0.15])
    c, random = FITTED["published"], np.random.default_rng(0)
    tau2 = c.site * gmean(errors**2) * np.exp(c.tail * random.normal(size=1_000_000))
    mean = random.uniform(-4, 5, size=len(tau2))
    variances = errors[:, None] ** 2 + tau2
    likelihood = np.exp(-((estimates[:, None] - mean) ** 2 / variances).sum(0) / 2)
    likelihood /= np.sqrt(variances.prod(0))
    new = random.normal(mean, np.sqrt(tau2))
    made = sv.meta_analysis(estimates, errors, threshold=0.2).forecast
    shares = np.quantile(new, [0.5, 0.025, 0.975], weights=likelihood, method="inverted_cdf")
    assert [made.estimate, made.low, made.high] == pytest.approx(shares, abs=0.02)
    assert made.p_holds == pytest.approx(np.average(new > 0.2, weights=likelihood), abs=0.005)


def test_two_studies_give_a_usable_range_that_their_spread_updates():
    agreeing, differing = (sv.across_studies(sites(e), EFFECT) for e in ([0.5, 0.5], [0.0, 1.5]))
    narrow, wide = agreeing.forecast, differing.forecast
    assert narrow.high - narrow.low < 0.5 * (
        agreeing.pooled.pi_wide_high - agreeing.pooled.pi_wide_low
    )
    assert wide.high - wide.low > 2 * (narrow.high - narrow.low) and wide.low < 0 < 1.5 < wide.high
    assert narrow.replication(50).low < narrow.low
    assert agreeing.pooled.forecast == narrow


def test_studies_of_different_families_give_one_forecast_in_any_order():
    small = Profile("effect", 0.3, 0.2, 4.0, 2.0)
    large = Profile("coefficient", 0.2, 0.02, 4.0, 2.0, is_regression=True)
    one, other = forecast_pool([small, large]), forecast_pool([large, small])
    assert one.family == other.family == "coefficient" and one.basis == other.basis
    assert (one.low, one.high) == pytest.approx((other.low, other.high))


def test_many_studies_outweigh_the_prior_and_the_backtest_covers():
    random = np.random.default_rng(0)
    estimates = random.normal(5, np.hypot(2, 0.1), 1_000)
    pooled = sv.meta_analysis(estimates, np.full(1_000, 0.1))
    assert [pooled.forecast.low, pooled.forecast.high] == pytest.approx(
        [pooled.pi_low, pooled.pi_high], abs=0.15
    )
    assert pooled.forecast_tested == 1_000 and 935 <= pooled.forecast_covered <= 965


def test_the_backtest_never_sees_the_study_that_it_forecasts():
    profiles = [Profile("published", each, 0.1) for each in (1.0, 1.1, 0.9, 1.05, 9.0)]
    assert backtest_pool(profiles) == [True] * 4 + [False]
    assert forecast_pool(profiles).high > 9  # though the forecast from all five reaches it


def test_published_estimates_have_no_units_offset_or_rows():
    estimates, errors = np.array([0.3, 0.9, 0.5]), np.array([0.1, 0.2, 0.15])
    plain = sv.meta_analysis(estimates, errors).forecast
    moved = sv.meta_analysis(1e6 * estimates + 1e9, 1e6 * errors, threshold=1e9).forecast
    assert (moved.low - 1e9, moved.p_holds) == pytest.approx((1e6 * plain.low, plain.p_holds))
    with pytest.raises(sv.NotEstimableError, match="how many rows"):
        plain.replication(100)


def test_pooled_shares_stay_shares_and_summaries_keep_the_forecast():
    frames = {at: pd.DataFrame({"y": 1 * (np.arange(300) < at)}) for at in (3, 9, 40)}
    across = sv.across_studies(frames, sv.Mean("y"), threshold=0.2, expect="below")
    assert 0 < across.forecast.low < across.forecast.high < 1 and across.pooled.pi_low == 0
    summaries = {
        at: sv.summarise_study(sv.audit(rows, sv.Mean("y"), threshold=0.2, curves=False))
        for at, rows in frames.items()
    }
    again = sv.combine_studies(json.loads(json.dumps(summaries)), threshold=0.2, expect="below")
    assert again.forecast == across.forecast


def test_the_forest_plot_ends_with_the_forecast():
    figure = Figure()
    sv.across_studies(sites([0.2, 0.5]), EFFECT).plot(figure.subplots())
    labels = [each.get_text() for each in figure.axes[0].get_yticklabels()]
    assert sorted(labels) == ["0", "1", "A new study", "Pooled"]


def test_a_study_that_says_next_to_nothing_changes_next_to_nothing():
    two = sv.meta_analysis([0.3, 0.31], [0.005, 0.005]).forecast
    three = sv.meta_analysis([0.3, 0.31, 0.3], [0.005, 0.005, 100]).forecast
    assert (three.low, three.high) == pytest.approx((two.low, two.high), abs=1e-3)


@pytest.mark.parametrize(
    ("estimand", "coded"),
    [
        (sv.Mean("y"), lambda events: 1 * events),
        (sv.Mean("y"), lambda events: 1.0 - events),
        (sv.Mean("y", event="yes"), lambda events: np.where(events, "yes", "no")),
    ],
)
def test_sites_without_events_count_towards_a_rare_share(estimand, coded):
    events = np.random.default_rng(0).random((60, 50)) < 0.012
    studies = {at: pd.DataFrame({"y": coded(each)}) for at, each in enumerate(events)}
    share = sv.s_value(pd.concat(studies), estimand).estimate
    across = sv.across_studies(studies, estimand, threshold=0.5)
    assert across.pooled.k == 60 > 20 < (~events.any(axis=1)).sum()
    assert across.pooled.estimate == pytest.approx(share, abs=3e-4)
    assert across.forecast.estimate == pytest.approx(share, abs=0.002)


def test_a_constant_is_not_taken_for_a_share_beside_other_amounts():
    amounts = np.random.default_rng(0).poisson(3, (3, 50)) * np.array([[0], [1], [1]])
    studies = {at: pd.DataFrame({"y": each}) for at, each in enumerate(amounts)}
    assert list(sv.across_studies(studies, sv.Mean("y"), threshold=1).pooled.left_out) == [0]


def test_a_published_share_of_zero_leaves_the_range_above_it():
    events = np.random.default_rng(0).random((3, 400)) < [[0.1], [0.2], [0.3]]
    studies = {at: pd.DataFrame({"y": each}) for at, each in enumerate(events)}
    studies["published"] = {"estimate": 0.0, "std_error": 0.01}
    assert sv.across_studies(studies, sv.Mean("y"), threshold=0.1).forecast.low == 0


@pytest.mark.parametrize(
    ("estimand", "options"),
    [
        (sv.Mean("y"), {"cluster": "group"}),
        (sv.Mean("y"), {"weights": "weight"}),
        (sv.Survival("time", "y", at=5), {}),
    ],
)
def test_a_rare_share_pools_to_that_of_all_the_rows_under_any_design(estimand, options):
    random, rows = np.random.default_rng(0), np.arange(6_000)
    df = pd.DataFrame({"y": 1 * (random.random(6_000) < 0.005), "group": rows // 10})
    df = df.assign(weight=random.lognormal(0, 0.7, 6_000), time=10 - 9 * df["y"])
    whole = sv.s_value(df, estimand, threshold=0.5, **options)
    across = sv.across_studies(dict(list(df.groupby(rows // 200))), estimand, **options)
    assert across.pooled.k == 30
    assert across.pooled.estimate == pytest.approx(whole.estimate, abs=0.3 * whole.std_error)


@pytest.mark.parametrize("events", [1, 2, 4, 5])
def test_one_tiny_site_does_not_take_over_a_rare_share(events):
    counts = [(20, 10_000), (22, 10_000), (18, 10_000), (21, 10_000), (events, 20)]
    studies = {at: pd.DataFrame({"y": [1, 0], "n": [k, n - k]}) for at, (k, n) in enumerate(counts)}
    across = sv.across_studies(studies, sv.Mean("y"), weights="n", weight_kind="frequency")
    assert across.pooled.estimate == pytest.approx(0.002, rel=0.1)
    assert across.forecast.low < 0.002 < across.forecast.high < 0.5


@pytest.mark.parametrize("misses", [(0, 2, 3, 4, 3, 2), (0, 0, 0)])
@pytest.mark.parametrize("rows", [23, 200])
def test_a_fully_covered_site_is_no_surer_for_rounding(misses, rows):
    studies = {
        at: pd.DataFrame({"y": 2.0 * (np.arange(rows) < each), "low": -1.0, "high": 1.0})
        for at, each in enumerate(misses)
    }
    across = sv.across_studies(studies, sv.Coverage("y", "low", "high"), threshold=0.9)
    assert across.pooled.fixed_estimate == pytest.approx(1 - np.mean(misses) / rows)
    assert across.pooled.i2 < 50 and 0.3 < across.forecast.low < across.forecast.high <= 1


@pytest.mark.parametrize("events", [3, 10, 30])
def test_events_that_gather_in_one_site_count_in_full(events):
    studies = {at: pd.DataFrame({"y": np.arange(160) < events * (at == 0)}) for at in range(30)}
    pooled = sv.across_studies(studies, sv.Mean("y"), threshold=0.5).pooled
    assert pooled.estimate == pytest.approx(events / 4_800) and pooled.q_p < 0.001
    assert min(pooled.ci_low, pooled.pi_low, pooled.studies["loo_ci_low"].min()) == 0
