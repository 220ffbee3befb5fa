import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import rel_entr

import svengine as sv
from benchmarks.across_studies import EFFECT, trial
from benchmarks.pipeline_data import COVARIATES, hypotheses
from svengine.problem import prepare


def sites(count=12, rows=400, slope=0.0, spread=0.0, tau=0.0, seed=0):
    random = np.random.default_rng(seed)
    shifts = spread * np.linspace(-1, 1, count)
    return {
        f"site {at}": trial(random, rows, slope, shift, random.normal(1, tau))
        for at, shift in enumerate(shifts)
    }


def summaries(frames, directions=("x", "z"), estimand=EFFECT, **options):
    return {
        name: sv.summarise_study(sv.audit(frame, estimand, directions, curves=False, **options))
        for name, frame in frames.items()
    }


@pytest.fixture(scope="module")
def modified():
    """The effect is 1 + x, and the sites differ in x alone."""
    frames = sites(rows=1500, slope=1, spread=0.8)
    return frames, sv.across_studies(frames, EFFECT, ["x", "z"])


def test_a_summary_survives_json_and_does_not_grow_with_the_rows(modified):
    frames, across = modified
    stored = json.loads(json.dumps(summaries(frames), allow_nan=False))
    pd.testing.assert_frame_equal(sv.combine_studies(stored).directions, across.directions)
    large = summaries(sites(1, rows=30_000))
    assert len(json.dumps(large)) < 5_000


def test_a_modifier_too_weak_for_one_site_is_found_over_all():
    own = summaries(sites(20, rows=200, slope=0.2))
    assert np.mean([each["directions"]["x"]["p"] < 0.05 for each in own.values()]) < 0.3
    directions = sv.combine_studies(own).directions
    assert directions.significant.to_dict() == {"x": True, "z": False}
    assert directions.times_worst.sum() == 20


def test_a_modifier_whose_sign_differs_by_site_is_found_too():
    frames = sites(4, slope=0.8) | {
        f"other {name}": each for name, each in sites(4, slope=-0.8, seed=1).items()
    }
    assert sv.across_studies(frames, EFFECT, ["x"]).directions.significant["x"]


def test_site_effects_are_not_mistaken_for_a_modifier():
    frames = sites(spread=1)
    for frame in frames.values():
        frame["y"] += 2 * frame.treated * frame.x.mean()
    assert not sv.across_studies(frames, EFFECT, ["x"]).directions.significant["x"]


def test_kl_needed_is_that_of_the_true_flip(modified):
    frames, across = modified
    row = across.directions.loc["x"]
    variance = pd.concat(frames).x.var()
    assert row.kl_needed == pytest.approx(across.pooled.estimate**2 / (2 * variance), rel=0.2)
    assert row.ratio == pytest.approx((row.kl_needed / row.kl_observed_max) ** 0.5)
    assert row.largest_shift_study in ("site 0", "site 11")


@pytest.mark.parametrize("shift", [0.5, 1.0])
def test_a_known_shift_is_recovered_and_none_is_seen_elsewhere(shift):
    frames = sites(10, rows=3000)
    frames["site 3"]["x"] += shift
    directions = sv.across_studies(frames, EFFECT, ["x", "z"]).directions
    assert directions.kl_observed_max["x"] == pytest.approx(shift**2 / 2, rel=0.2)
    assert directions.largest_shift_study["x"] == "site 3"
    assert directions.kl_observed_max["z"] < 0.002


def test_small_or_clustered_sites_from_one_population_show_no_shift():
    small = sv.across_studies(sites(30, rows=50), EFFECT, ["x"])
    assert small.directions.kl_observed_max["x"] < 0.03
    copied = {
        name: pd.concat([frame.assign(person=frame.index)] * 5)
        for name, frame in sites(12, rows=150).items()
    }
    clustered = sv.across_studies(copied, EFFECT, ["x", "z"], cluster="person").directions
    assert clustered.kl_observed_max.max() < 0.02
    assert not clustered.significant.any()


def test_levels_are_shared_by_name_whichever_studies_have_them():
    frames = sites(3, rows=2000)
    shares = np.array([[0.5, 0.5, 0], [0.2, 0.4, 0.4], [0.1, 0.1, 0.8]])
    for frame, own in zip(frames.values(), shares, strict=True):
        frame["g"] = np.repeat([1, 2, 3], (own * 2000).astype(int))
    frames["site 1"]["g"] = frames["site 1"].g.astype(str)
    across = sv.across_studies(frames, EFFECT, ["g", ["g", "x"]])
    expected = rel_entr(shares, (shares.sum(0) - shares) / 2).sum(1)
    assert across.shifts.kl.to_numpy() == pytest.approx(expected, abs=0.003)
    ranges = pd.DataFrame(across.to_columns()["pool_ranges"]).set_index("level")
    assert ranges.loc["3", ["share_min", "share_max"]].tolist() == [0, 0.8]
    assert np.isnan(across.directions.kl_observed_max["g × x"])


def test_a_baseline_never_moves_and_a_covariate_may_be_absent():
    frames = sites(5)
    for frame in frames.values():
        frame["arm"] = np.where(frame.treated, "b", "a")
    frames["site 0"]["arm"] = pd.Categorical(frames["site 0"].arm, ["a", "b"])
    frames["site 1"]["arm"] = pd.Categorical(frames["site 1"].arm, ["b", "a"])
    frames["site 2"]["arm"] = np.where(frames["site 2"].treated, "b", "c")
    frames["site 3"] = frames["site 3"].drop(columns="z")
    frames["site 4"]["z"] = np.nan
    across = sv.across_studies(frames, sv.OLS("y ~ arm", term="arm[T.b]"), ["x", "z"])
    assert list(across.pooled.left_out) == ["site 2"]
    assert (across.pooled.studies.estimate.dropna() > 0.5).all()
    assert across.directions.k.to_dict() == {"x": 4, "z": 2}


def test_published_studies_join_the_pooling_only():
    frames = sites(2) | {"paper": {"estimate": 1.2, "std_error": 0.1}, "poster": {"estimate": 1}}
    across = sv.across_studies(frames, EFFECT, ["x"])
    assert (across.pooled.k, across.directions.k["x"], across.trusted_method) == (3, 2, None)
    assert across.to_columns()["pool_backtests"] == {}
    assert "Study poster is left out: its standard error is missing." in repr(across)


def test_backtest_trusts_transfer_only_where_covariates_explain_the_differences(modified):
    _, across = modified
    scores = across.backtest
    assert across.trusted_method == "guided"
    assert scores.rmse["guided"] < 0.25 * scores.rmse["naive"]
    assert scores.pi_median_width["guided"] < 0.25 * scores.pi_median_width["naive"]
    unexplained = sv.across_studies(sites(30, rows=200, spread=0.5, tau=0.5), EFFECT, ["x", "z"])
    assert unexplained.trusted_method == "naive"
    assert (
        unexplained.backtest.coverage["naive"]
        < 0.7
        < 0.9
        <= unexplained.backtest.pi_coverage["naive"]
    )


def test_backtest_predictions_use_only_the_other_studies(modified):
    frames, across = modified
    held = across.predictions.query("study == 'site 4'").set_index("method").predicted
    assert held["naive"] == pytest.approx(across.pooled.studies.loo_estimate[4])
    rest = [frame for name, frame in frames.items() if name != "site 4"]
    reweighted = [sv.transfer(each, frames["site 4"], EFFECT, ["x", "z"]).estimate for each in rest]
    assert held["all"] == pytest.approx(np.mean(reweighted), abs=0.05)
    tampered = summaries(frames)
    tampered["site 4"]["estimate"] += 100
    tampered["site 4"]["moments"]["pull"] = [50, 50]
    again = sv.combine_studies(tampered).predictions.query("study == 'site 4'").predicted
    assert again.to_numpy() == pytest.approx(held.to_numpy())


def test_units_change_nothing_but_the_scale():
    frames = sites(5, slope=1, spread=0.8)
    restated = {
        name: each.assign(y=each.y * 1e-9, x=each.x * 1e6 + 1e9) for name, each in frames.items()
    }
    plain, other = (sv.across_studies(each, EFFECT, ["x", "z"]) for each in (frames, restated))
    pd.testing.assert_frame_equal(plain.directions, other.directions, rtol=1e-3)
    assert (other.backtest.rmse * 1e9).tolist() == pytest.approx(
        plain.backtest.rmse.tolist(), rel=1e-4
    )


def test_a_new_site_gets_a_prediction_interval(modified):
    _, across = modified
    for target in ({"x": 0.5}, trial(np.random.default_rng(9), 3000, shift=0.5)[["x", "z"]]):
        prediction = across.predict(target)
        assert 1.3 < prediction.pi_low < 1.5 < prediction.pi_high < 1.7
    naive = across.predict({"x": 0.5}, "naive")
    assert (naive.pi_low, naive.pi_high) == pytest.approx(
        (across.pooled.pi_low, across.pooled.pi_high), abs=0.01
    )
    with pytest.raises(sv.DataError, match="mean of 'x' is 50, far outside"):
        across.predict({"x": 50})


def test_widening_a_transfer_covers_what_covariates_leave_unexplained():
    frames = sites(16, slope=0.5, spread=0.3, tau=0.6)
    across, names = sv.across_studies(frames, EFFECT, ["x"]), list(frames)
    plain, wide = [], []
    for source, target in zip(names, names[1:] + names[:1], strict=True):
        result = across.widen(sv.transfer(frames[source], frames[target][["x"]], EFFECT))
        truth = prepare(frames[target], EFFECT).estimate
        plain.append(result.ci_low < truth < result.ci_high)
        wide.append(result.pi_low < truth < result.pi_high)
    assert np.mean(plain) < 0.6 < 0.9 < np.mean(wide)


def test_pipeline_labs_pool_as_in_metafor_and_are_covered(shared):
    results = {
        number: sv.across_studies(labs, estimand, COVARIATES)
        for number, labs, estimand in hypotheses(shared / "data/pipeline")
    }
    fifth, sixth = results["5"].pooled, results["6"].pooled
    assert [fifth.estimate, fifth.ci_low, fifth.ci_high, fifth.tau2] == pytest.approx(
        [0.790, 0.486, 1.094, 0.089], abs=5e-4
    )
    assert [sixth.estimate, sixth.ci_low, sixth.ci_high] == pytest.approx(
        [-0.874, -0.949, -0.798], abs=5e-4
    )
    held = pd.concat(each.predictions for each in results.values()).query("method == 'guided'")
    assert held.estimate.between(held.pi_low, held.pi_high).mean() >= 0.9
    assert ((held.pi_high - held.pi_low) / (held.ci_high - held.ci_low)).median() <= 1.5


def test_truth_values_are_levels_even_where_a_study_holds_them_as_numbers():
    frames = {name: each.assign(high=each.x > 0) for name, each in sites(4).items()}
    frames["site 0"] = frames["site 0"].astype({"high": int})
    across = sv.across_studies(frames, EFFECT, ["high"])
    ranges = pd.DataFrame(across.to_columns()["pool_ranges"]).set_index("level")
    shares = [each.high.mean() for each in frames.values()]
    assert ranges.loc["True", ["share_min", "share_max"]].tolist() == pytest.approx(
        [min(shares), max(shares)]
    )
    assert across.directions.kl_observed_max["high"] < 0.01


def test_a_new_sites_unlisted_levels_share_the_remainder():
    frames = {
        name: each.assign(g=np.where(each.x > 0, "high", "low"))
        for name, each in sites(4, slope=1).items()
    }
    across = sv.across_studies(frames, EFFECT, ["g"])
    short, whole = (
        across.predict({"g": shares}, "all").estimate
        for shares in ({"high": 0.3}, {"high": 0.3, "low": 0.7})
    )
    assert short == pytest.approx(whole)
