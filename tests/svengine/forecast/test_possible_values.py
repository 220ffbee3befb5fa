"""A forecast stays within what the rows' values allow, and prints on a scale that can be read."""

import numpy as np
import pandas as pd
import pytest

import svengine as sv

random = np.random.default_rng(0)
arm, x = random.integers(2, size=600), random.normal(size=600)
ROWS = pd.DataFrame(
    {
        "arm": arm,
        "x": x,
        "cured": np.where(random.random(600) < 0.03, 1 - arm, arm),
        "cost": random.exponential(np.where(arm, 1, 10)),
        "spent": random.exponential(size=600) * (random.random(600) > 0.46),
        "faults": (np.arange(600) < 4).astype(int),
    }
)


def forecast(estimand, rows=ROWS, **options):
    return sv.audit(rows, estimand, ["x"], curves=False, **options).forecast


@pytest.mark.parametrize("estimand", [sv.ATE("cured", "arm"), sv.OLS("cured ~ arm")])
@pytest.mark.parametrize("unit", [1, 100])
def test_a_difference_in_shares_is_at_most_the_whole(estimand, unit):
    made = forecast(estimand, ROWS.assign(cured=ROWS["cured"] * unit))
    assert made.high == unit
    assert made.replication(1).low >= -unit
    assert 0.9 < made.p_holds < 1


def test_a_positive_metric_cannot_fall_by_more_than_all_of_it():
    lift = sv.Lift("cost", "arm")
    assert forecast(lift).low == -1
    assert forecast(lift, threshold=-1.1).p_holds == 1
    assert forecast(lift, ROWS.assign(cost=ROWS["cost"] - 0.5)).low < -1
    halves = {"a": ROWS[:300], "b": ROWS[300:]}
    assert sv.across_studies(halves, lift, ["x"]).forecast.low == -1


def test_a_rate_is_never_negative():
    made = forecast(sv.Ratio("faults", "cost"))
    assert (made.low, made.p_holds) == (0, 1)


def test_a_median_amid_zeros_may_well_not_stay_positive():
    median = sv.Quantile("spent", 0.5)
    made = forecast(median)
    assert made.estimate > made.low == 0
    assert 0.5 < made.p_holds < 0.9
    assert forecast(median, expect="below").p_holds == 0
    assert forecast(sv.Mean("spent")).p_holds == 1


def test_a_log_ratio_is_also_printed_as_a_ratio():
    odds = sv.GLM("cured ~ arm", family="binomial")
    halves = {"a": ROWS[:300], "b": ROWS[300:]}
    for result in (
        forecast(odds, ratio_threshold=1.2),
        sv.transfer(ROWS, ROWS[["x"]], odds, ratio_threshold=1.2),
        sv.across_studies(halves, odds, ["x"], ratio_threshold=1.2),
    ):
        assert "or as a ratio" in str(result)
        assert "chance of being above 1.2:" in str(result)


def test_a_slope_is_not_printed_as_a_difference_in_means():
    printed = str(sv.transfer(ROWS, ROWS[["arm"]], sv.OLS("cost ~ x")))
    assert "change per unit" in printed
    assert "difference in means" not in printed


def test_a_transferred_mean_is_not_put_on_the_side_that_its_chance_rules_against():
    random = np.random.default_rng(0)
    x = random.normal(size=20_000)
    source = pd.DataFrame({"x": x, "y": 1 - 2 * x + 0.5 * random.normal(size=20_000)})
    target = pd.DataFrame({"x": 1 + random.normal(size=5_000)})  # its mean of y is −1
    forecast = sv.transfer(source, target, sv.Mean("y")).forecast
    assert forecast.side == "above" and forecast.p_holds < 0.25 and forecast.estimate < 0


def test_successes_among_trials_stay_a_share():
    trials = np.arange(600) % 3 + 1
    rows = ROWS.assign(trials=trials, won=np.random.default_rng(0).binomial(trials, 0.9))
    assert forecast(sv.Ratio("won", "trials"), rows, threshold=0.5).high == 1


def test_without_an_error_a_quantile_of_costs_is_still_not_negative():
    made = forecast(sv.Quantile("cost", 0.999), threshold=-5)
    assert (made.low, made.high, made.p_holds) == (0, np.inf, 1)


def test_a_difference_in_survival_near_the_whole_is_forecast_as_one_in_shares():
    alive = np.arange(40) <= 20
    rows = pd.DataFrame(
        {"arm": 1 * (np.arange(40) < 20), "alive": 1 * alive, "time": 1 + 2 * alive}
    )
    survival = sv.Survival("time", "died", at=2, arm="arm")
    made, shares = (
        sv.audit(rows.assign(died=1 * ~alive), each, [], curves=False).forecast
        for each in (survival, sv.OLS("alive ~ arm"))
    )
    assert made.high == 1
    assert (made.low, made.p_holds) == pytest.approx((shares.low, shares.p_holds), abs=0.05)
