import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import svengine as sv
from svengine.forecast import Profile, forecast_from
from svengine.forecast.constants import FITTED
from svengine.forecast.profile import profile_of
from svengine.problem import prepare


def table(n=2_000, seed=0, modifier=0.0):
    random = np.random.default_rng(seed)
    x, z, noise, unrelated = random.normal(size=(4, n))
    t = random.integers(2, size=n)
    y = (0.3 + modifier * z) * x + 0.3 * t + noise
    return pd.DataFrame({"x": x, "z": z, "t": t, "y": y, "unrelated": unrelated, "fit": 0.3 * x})


def forecast(frame, estimand, directions=None, **options):
    return sv.audit(frame, estimand, directions, curves=False, **options).forecast


def figures(each):
    return np.array([each.estimate, each.low, each.high])


def width(each):
    return each.high - each.low


SLOPE = sv.OLS("y ~ x + z", "x")
FAMILIES = sorted({*FITTED} - {"regression"})


def test_the_figures_are_those_of_the_documented_model():
    """Drawn at random from the equations of docs/forecast.md."""
    c, random = FITTED["regression"], np.random.default_rng(0)
    estimate, error, unit, subgroups, misfit, rows = 0.2, 0.05, 1.5, 0.03, 0.004, 900
    profile = Profile("coefficient", estimate, error, error**2 * rows, unit, subgroups)
    profile = replace(profile, is_regression=True, misfit=misfit)
    v = c.floor * unit**2 + c.size * unit * estimate + c.square * estimate**2
    v += c.subgroups * subgroups + c.misfit * misfit * unit**2
    centre = estimate * (1 - 0.1 / (1 + estimate**2 / (5 * (error**2 + v))))
    k = np.exp(c.tail * random.normal(size=1_000_000))
    for n in (np.inf, 300):
        sampling = error**2 * (1 + rows / n)
        draws = random.normal(centre, np.sqrt(sampling + k * (v + c.site * sampling)))
        made = forecast_from(profile, threshold=0.1).replication(n)
        assert figures(made) == pytest.approx(np.quantile(draws, [0.5, 0.025, 0.975]), abs=0.002)
        assert made.p_holds == pytest.approx((draws > 0.1).mean(), abs=0.002)


def test_the_variance_between_subgroups_is_that_of_the_population():
    # The influence of the slope is x·(modifier·z·x + noise), so its mean given z is modifier·z.
    # Five bins keep 90% of a normal variable's variance.
    made = forecast(table(40_000, modifier=0.5), SLOPE)
    assert made.profile.subgroups == pytest.approx(0.9 * 0.5**2, rel=0.1)
    assert width(made) > 2 * width(forecast(table(40_000), SLOPE))


def test_the_misfit_is_that_of_the_population():
    frame = table(40_000)
    assert forecast(frame, SLOPE).profile.misfit < 1e-4
    # A product of normal variables has a correlation of 3/π with that of their ranks.
    product = forecast(frame.eval("y = y + 0.06 * x * z"), SLOPE).profile.misfit
    assert product == pytest.approx((0.06 * 3 / np.pi) ** 2, rel=0.3)
    # Twenty bins keep 89% of a square's variance. A slope's information is the square itself.
    bent = frame.assign(y=frame.y + 0.1 * (frame.x**2 + frame.z**2))
    share = 0.89 * 0.02 / 1.04
    expected = 100 * share**2 + 0.1 * share * 0.89
    assert forecast(bent, SLOPE).profile.misfit == pytest.approx(expected, rel=0.3)
    assert width(forecast(bent, SLOPE)) > 2 * width(forecast(frame, SLOPE))


def test_an_adjusted_comparison_is_an_effect_only_if_its_arms_are_alike():
    frame, adjusted = table(500), sv.OLS("y ~ t + x + z", "t")
    assert forecast(frame, adjusted).family == "effect"
    assert forecast(frame.assign(z=frame.z + frame.t), adjusted).family == "coefficient"


def test_a_chance_imbalance_counts_once_however_many_covariates_share_it():
    frame = table(400).assign(t=np.arange(400) % 2)
    imbalanced = frame.z.to_numpy()[:200].repeat(2) + 0.3 * frame.t  # p is about 0.1 in five bins
    copies = {f"z{at}": imbalanced + 0.01 * table(400, at + 1).z for at in range(8)}
    adjusted = sv.OLS(f"y ~ t + {' + '.join(copies)}", "t")
    assert forecast(frame.assign(**copies), adjusted, []).family == "effect"


def test_the_arms_of_a_cluster_randomised_trial_are_alike():
    frame = table(1_000).assign(school=np.arange(1_000) // 50)
    shared = frame.iloc[frame.school].reset_index()
    frame = frame.assign(t=shared.t, z=frame.z + 2 * shared.z)
    assert forecast(frame, sv.OLS("y ~ t + z", "t"), [], cluster="school").family == "effect"


def test_what_a_cluster_shares_by_chance_is_no_misfit():
    frame = table(6_000).assign(school=np.arange(6_000) // 100)
    shared = frame.iloc[frame.school].reset_index()
    frame = frame.assign(z=shared.z, y=frame.y + shared.unrelated)
    assert forecast(frame, SLOPE, cluster="school").profile.misfit < 0.01
    assert forecast(frame, SLOPE).profile.misfit > 0.04


def test_the_misfit_of_a_balanced_design_does_not_depend_on_how_its_levels_are_named():
    frame = table(400).assign(z=np.arange(400) % 2).eval("y = y + 0.5 * x * z")
    named = forecast(frame.assign(z=frame.z.map({0: "b", 1: "a"})), SLOPE)
    assert figures(named) == pytest.approx(figures(forecast(frame, SLOPE)))


def test_the_rows_drawn_from_a_large_study_keep_its_rare_events():
    problem = prepare(table(60_000).eval("y = unrelated + 0.5 * z > 3.4"), sv.Mean("y"))
    drawn, whole = (profile_of(problem, sv.Mean("y"), ["z"], draw) for draw in (True, False))
    assert drawn != whole and drawn.subgroups == pytest.approx(whole.subgroups, rel=0.05)


def test_a_large_audit_is_the_same_shuffled_or_counted():
    rows, estimand = table(60_000)[["x", "z", "y"]].round(), sv.OLS("y ~ x + z", "x")
    counted = rows.value_counts().reset_index()
    expected = forecast(counted, estimand, weights="count", weight_kind="frequency")
    for frame in (rows, rows[::-1]):
        assert width(forecast(frame, estimand)) == pytest.approx(width(expected), rel=1e-9)


def test_an_intercept_far_from_the_rows_moves_less_than_its_influence():
    frame, intercept = table(20_000), sv.OLS("y ~ x", "Intercept")
    near, far = (forecast(frame.assign(x=frame.x + at), intercept) for at in (0, 20))
    assert near.profile.unit == pytest.approx(1, rel=0.05)
    assert 2 * width(near) < width(far) < 7 * width(near)


@pytest.mark.parametrize(
    ("estimand", "contrast"),
    [
        (SLOPE, True),
        (sv.OLS("y ~ t"), True),
        (sv.OLS("y ~ x", "Intercept"), False),
        (sv.Mean("y"), False),
        (sv.Quantile("y", 0.8), False),
    ],
)
def test_units_and_offsets_change_nothing(estimand, contrast):
    frame, offset = table(500, modifier=0.3), 0 if contrast else 1e4
    before = forecast(frame, estimand, ["z"], threshold=0.1)
    moved = frame.assign(y=1e3 * frame.y + 1e4, z=7 * frame.z - 3)
    after = forecast(moved, estimand, ["z"], threshold=100 + offset)
    assert figures(after) == pytest.approx(1e3 * figures(before) + offset, rel=1e-6)
    assert after.p_holds == pytest.approx(before.p_holds)


def test_a_two_valued_column_is_a_share_however_it_is_coded():
    frame = table(400).assign(y=lambda rows: 1 * (rows.y > 2))
    share = forecast(frame, sv.Mean("y"), ["x"], threshold=0.02)
    recoded = forecast(frame.assign(y=2 - frame.y), sv.Mean("y"), ["x"], threshold=1.98)
    assert 0 < share.low < share.estimate < share.high < 1
    assert figures(recoded) == pytest.approx(2 - figures(share)[[0, 2, 1]])
    assert recoded.p_holds == pytest.approx(share.p_holds)
    assert share.replication(10).low == 0  # ten rows may well hold no event


@pytest.mark.parametrize(
    ("estimand", "threshold", "limits"),
    [
        (sv.Risk("wild", "fit"), 5.0, (0, np.inf)),
        (sv.Correlation("x", "twin"), 0.0, (-1, 1)),
        (sv.Coverage("y", "floor", "ceiling"), 0.9, (0, 1)),  # every row is covered
    ],
)
def test_the_range_stays_within_what_the_quantity_can_be(estimand, threshold, limits):
    frame = table(30).eval("twin = x + 0.1 * z").assign(floor=-9, ceiling=9)
    made = forecast(frame.assign(wild=np.exp(2 * frame.y)), estimand, [], threshold=threshold)
    for each in (made, made.replication(5)):
        assert limits[0] <= each.low < each.high <= limits[1] and 0 < each.p_holds < 1


def test_a_level_of_prices_is_never_forecast_below_zero():
    frame = table(300).eval("price = exp(2 * y)")
    for estimand in (sv.Mean("price"), sv.Quantile("price", 0.9), sv.Risk("y", "y")):
        made = forecast(frame, estimand, threshold=1)
        assert made.low == made.replication(20).low == 0 < made.high
    assert forecast(frame.eval("price = price - 1"), sv.Mean("price"), threshold=1).low < 0


def test_a_small_replication_of_a_rare_event_sees_few():
    cells = pd.DataFrame({"y": [0, 1], "n": [999_000, 1_000]})
    made = forecast(cells, sv.Mean("y"), weights="n", weight_kind="frequency", threshold=0.01)
    assert made.replication(30).low == 0 and 1 / 30 < made.replication(30).high < 0.25


def test_a_quantile_in_a_thin_tail_stays_above_the_bulk():
    frame = table(5_000).eval("delay = exp(z) - 1")
    assert forecast(frame, sv.Quantile("delay", 0.9), threshold=5).low > frame.delay.median() - 0.5


def test_a_median_amid_ties_can_still_move():
    frame = pd.DataFrame({"rating": np.repeat([1, 2, 3, 4, 5], [1000, 2000, 3000, 2500, 1500])})
    made = forecast(frame, sv.Quantile("rating"), threshold=2.5)
    assert made.low < 2.5 and 0.5 < made.p_holds < 0.95


@given(st.floats(-3, 3), st.floats(0.01, 2), st.floats(0, 1), st.sampled_from(FAMILIES))
def test_a_replication_widens_as_it_shrinks(estimate, error, subgroups, family):
    made = forecast_from(Profile(family, estimate, error, 100 * error**2, 1.0, subgroups))
    small, middling, large = (made.replication(n) for n in (30, 3_000, 1e12))
    assert width(small) > width(middling) > width(made)
    assert small.p_holds + 1e-12 >= 0.5 and small.p_holds <= made.p_holds + 1e-12
    assert figures(large) == pytest.approx(figures(made), abs=1e-6)


@pytest.mark.parametrize("n", [0, -5, np.nan, "100", None, True])
def test_a_replication_needs_a_size(n):
    with pytest.raises(sv.ArgumentError, match="number of rows"):
        forecast_from(Profile("mean", 1.0, 0.1, 1.0, 1.0)).replication(n)


def test_the_chance_agrees_with_the_range_and_follows_expect():
    frame = table(500)
    made = forecast(frame, SLOPE)
    assert forecast(frame, SLOPE, threshold=made.low).p_holds == pytest.approx(0.975)
    wrong = forecast(frame, SLOPE, expect="below")
    assert (wrong.side, wrong.p_holds) == ("below", pytest.approx(1 - made.p_holds))
    assert figures(wrong) == pytest.approx(figures(made))


def test_ten_million_rows_leave_the_uncertainty_about_other_populations():
    frame = table(20_000).assign(many=500)
    huge = forecast(frame, SLOPE, weights="many", weight_kind="frequency")
    assert 0.4 < width(huge) / width(forecast(frame, SLOPE)) < 1.2


def test_rare_events_and_uneven_arms_do_not_inflate_the_range():
    def trial(risk, treated):
        cells = pd.DataFrame({"t": [0, 0, 1, 1], "y": [0, 1, 0, 1]})
        odds = risk / (1 - risk) * np.array([1, 1, 2, 2])
        shares = np.where(cells.y, odds, 1) / (1 + odds) * np.where(cells.t, treated, 1 - treated)
        cells["n"] = np.round(1e8 * shares)
        return width(forecast(cells, sv.GLM("y ~ t"), weights="n", weight_kind="frequency"))

    assert trial(0.001, 0.5) < 1.5 * trial(0.3, 0.5) and trial(0.3, 0.01) < 1.5 * trial(0.3, 0.5)


def test_noise_few_directions_and_copies_leave_it_much_the_same():
    frame = table(modifier=0.3)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(len(frame), 10))).add_prefix("n")
    plain = forecast(frame, SLOPE)
    assert forecast(frame, SLOPE, []) == plain
    assert width(forecast(frame.join(noise), SLOPE, [*noise])) == pytest.approx(width(plain), 0.15)
    level = [forecast(frame.join(noise), sv.Mean("y"), d, threshold=1) for d in ([], [*noise])]
    assert width(level[1]) == pytest.approx(width(level[0]), rel=0.05)
    copies = {f"z{at}": frame.z for at in range(12)}
    assert width(forecast(frame.assign(**copies), SLOPE, [*copies])) < 2 * width(plain)


def test_weights_and_clusters_count_as_the_rows_they_stand_for():
    frame = table(600, modifier=0.4).round(0).clip(-2, 2)
    frame = frame.assign(times=np.arange(600) % 3 + 1, person=np.arange(600))
    repeated = frame.loc[frame.index.repeat(frame.times)]
    counted = forecast(frame, SLOPE, weights="times", weight_kind="frequency")
    assert figures(counted) == pytest.approx(figures(forecast(repeated, SLOPE)), rel=1e-3)
    sampled = forecast(frame, SLOPE, weights="times")
    clustered = forecast(repeated, SLOPE, cluster="person")
    assert figures(clustered) == pytest.approx(figures(sampled), abs=0.02)
    assert width(sampled) > width(counted)


def test_the_basis_names_the_family_and_any_borrowing():
    frame = table(300)
    assert "regression coefficients" in forecast(frame, SLOPE).basis
    assert "randomised effects" in forecast(frame, sv.OLS("y ~ t")).basis
    assert "model losses" in forecast(frame, sv.Risk("y", "fit"), threshold=2).basis
    assert "AUCs" in forecast(frame, sv.AUC("t", "y"), threshold=0.5).basis
    assert "borrows" not in forecast(frame, sv.Mean("y"), threshold=1).basis
    assert "borrows that of means" in forecast(frame, sv.Quantile("y"), threshold=1).basis


def test_audits_of_one_verdict_rank_by_the_chance_and_keep_it_when_pickled():
    weak, strong = (
        replace(sv.audit(table(n), SLOPE, curves=False), verdict="undetermined") for n in (150, 900)
    )
    assert weak.forecast.p_holds < strong.forecast.p_holds and strong.rank_key < weak.rank_key
    assert replace(weak, verdict="stable").rank_key < strong.rank_key
    copy = pickle.loads(pickle.dumps(strong))
    assert copy.forecast.replication(50) == strong.forecast.replication(50)


def test_an_estimate_that_one_row_decides_is_forecast_to_be_anything():
    made = forecast(table(50).assign(t=[1] + [0] * 49), sv.OLS("y ~ t"))
    assert (made.low, made.high, made.p_holds) == (-np.inf, np.inf, 0.5)
    assert made.replication(100) == made and "no usable standard error" in made.basis


@pytest.mark.parametrize(
    ("term", "as_category", "by_hand"),
    [
        ("x", "x + g", "x + b + c"),
        ("x", "x + g", "x + g + again"),
        ("x", "x + g", "x + not_b + c"),
        ("b", "g", "b + c"),
    ],
)
def test_dummies_and_copies_forecast_as_the_category_does(term, as_category, by_hand):
    random = np.random.default_rng(0)
    x, g = random.normal(size=3_000), random.choice(list("abc"), 3_000, p=[0.4, 0.35, 0.25])
    df = pd.DataFrame({"x": x, "g": g, "b": 1 * (g == "b"), "c": 1 * (g == "c"), "again": g})
    df["not_b"] = 2 - df["b"]
    df["y"] = x * (1 + df["b"]) + 0.15 * x**2 + 0.5 * df["b"] + random.normal(size=3_000)
    one, other = (
        sv.audit(df, sv.OLS(f"y ~ {right}", name), curves=False).forecast
        for right, name in ((as_category, term.replace("b", "g[T.b]")), (by_hand, term))
    )
    assert (one.low, one.high) == pytest.approx((other.low, other.high))
