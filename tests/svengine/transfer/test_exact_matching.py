import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize
from scipy.special import rel_entr

import svengine as sv
from tests.svengine.transfer.helpers import population, target

MEAN = sv.Mean("y")


def moments(frame):
    return pd.get_dummies(frame[["x", "z", "g"]], dtype=float)


def test_weights_agree_with_a_general_solver_on_the_primal():
    source, other = population(60), target(80)
    source["w"], other["w"] = np.linspace(1, 3, 60), np.linspace(2, 1, 80)
    base = (source.w / source.w.sum()).to_numpy()
    rows, goal = moments(source).to_numpy().T, np.average(moments(other), 0, other.w)
    solved = minimize(
        lambda w: rel_entr(w, base).sum(),
        base,
        jac=lambda w: np.log(w / base) + 1,
        bounds=[(1e-9, 1)] * 60,
        constraints={"type": "eq", "fun": lambda w: rows @ w - goal},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    result = sv.transfer(source, other, MEAN, "all", weights="w")
    assert result.weights.to_numpy() == pytest.approx(solved.x, rel=1e-4)
    assert result.kl == pytest.approx(solved.fun)
    assert result.matched == ["x", "z", "g"]
    assert result.naive == pytest.approx(base @ source.y)


@given(st.integers(0, 10**6), st.integers(8, 40), st.floats(0, 1.5))
def test_matches_to_1e8_exactly_when_a_linear_programme_can(seed, rows, shift):
    random = np.random.default_rng(seed)
    source = pd.DataFrame(random.standard_t(3, (rows, 4)), columns=[*"abcy"])
    goal = pd.Series(shift * random.normal(size=3), [*"abc"])
    equations = np.vstack([source[goal.index].T, np.ones(rows)])
    if linprog(np.zeros(rows), A_eq=equations, b_eq=[*goal, 1]).success:
        weights = sv.transfer(source, goal, MEAN, "all").weights
        misses = (weights @ source[goal.index] - goal) / source[goal.index].std()
        assert misses.abs().max() < 1e-8
    else:
        with pytest.raises(sv.DataError, match=r"'[abc]'"):
            sv.transfer(source, goal, MEAN, "all")


def test_many_rows_are_matched_after_a_warm_start():
    source, other = population(90_000), target()
    weights = sv.transfer(source, other, MEAN, "all").weights
    assert (weights @ moments(source) - moments(other).mean()).abs().max() < 1e-8


@pytest.mark.parametrize("match", ["all", "guided"])
def test_units_offsets_and_column_types_change_nothing(match):
    def restated(frame):
        days = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.z, unit="D")
        return frame.assign(x=frame.x * 1e-9 + 1e-3, z=days, g=frame.g.astype("category"))

    plain = sv.transfer(population(), target(), MEAN, match)
    other = sv.transfer(restated(population()), restated(target()), MEAN, match)
    assert (other.estimate, other.std_error) == pytest.approx((plain.estimate, plain.std_error))


def test_the_estimate_is_a_weighted_refit():
    source = population()
    result = sv.transfer(source, target(), sv.OLS("y ~ treated + x", term="treated"), "all")
    refit = smf.wls("y ~ treated + x", source, weights=result.weights).fit()
    assert result.estimate == pytest.approx(refit.params["treated"])
    assert result.ess == pytest.approx(1 / (result.weights**2).sum())
    assert result.max_weight == result.weights.max()


@pytest.mark.parametrize(
    "estimand",
    [
        sv.GLM("high ~ treated + z", term="treated"),
        sv.IV("y ~ z + [dose ~ treated]", term="dose"),
        sv.ATE("y", "treated", ["x"], learner="linear", propensity=0.5),
        sv.Ratio("y", "size"),
        sv.Correlation("y", "dose"),
        sv.Quantile("y", 0.7),
        sv.Risk("y", "dose"),
        sv.Custom(["y"], equations=lambda theta, data: data[["y"]].to_numpy() - theta, start=[0.0]),
    ],
    ids=lambda estimand: type(estimand).__name__,
)
def test_every_estimand_lands_near_the_targets_own_value(estimand):
    def extended(frame):
        return frame.assign(
            high=(frame.y > 0) * 1, dose=frame.treated + frame.z / 4, size=4 + frame.z
        )

    source, other = extended(population(4000)), extended(population(40_000, 0.5, seed=2))
    truth = sv.transfer(other, other, estimand, ["x"]).naive
    result = sv.transfer(source, other[["x", "z"]], estimand)
    assert abs(result.estimate - truth) < 3 * result.std_error < 3 * abs(result.naive - truth)
    assert result.ci_low < result.estimate < result.ci_high


def test_second_moments_and_cell_shares():
    source, other = population(), target().assign(x=lambda frame: frame.x * 0.7)
    second = sv.transfer(source, other, MEAN, ["x"], moments="second").weights
    assert second @ source.x**2 == pytest.approx((other.x**2).mean())
    cells = sv.transfer(source, other, MEAN, ["x"], moments="cells")
    assert len(cells.balance) == cells.weights.round(12).nunique() == 10
    edge = source.x[np.isclose(cells.weights, cells.weights[source.x.idxmin()])].max()
    assert cells.weights[source.x <= edge].sum() == pytest.approx((other.x <= edge).mean())


def test_published_figures_give_the_same_weights_as_their_table():
    source, other = population(), target()
    figures = {
        "x": {"mean": other.x.mean(), "sd": other.x.std(ddof=0)},
        "g": other.g.value_counts(normalize=True),
    }
    table = sv.transfer(source, other, MEAN, ["x", "g"], moments="second")
    published = sv.transfer(source, figures, MEAN, "all", target_n=len(other))
    exact = sv.transfer(source, figures, MEAN, "all")
    assert published.weights.to_numpy() == pytest.approx(table.weights.to_numpy())
    assert published.std_error == pytest.approx(table.std_error, rel=0.03)
    assert exact.std_error < 0.8 * published.std_error


def test_published_shares_may_be_partial_rounded_or_typed_as_text():
    source = population().assign(flag=lambda frame: frame.z > 0)
    figures = {"g": {"a": 0.2}, "treated": {"0": 0.33, "1": 0.66}, "flag": {"true": 0.7}}
    weights = sv.transfer(source, figures, MEAN, "all").weights
    shares = [weights @ (source.g == "a"), weights @ source.treated, weights @ source.flag]
    assert shares == pytest.approx([0.2, 2 / 3, 0.7])


def test_collinear_and_constant_moments_just_work():
    def padded(frame):
        return frame.assign(double=2 * frame.x, total=frame.x + frame.z, same=0.1)

    result = sv.transfer(padded(population()), padded(target()), MEAN, "all")
    plain = sv.transfer(population(), target(), MEAN, "all")
    assert (result.estimate, result.std_error) == pytest.approx((plain.estimate, plain.std_error))


def test_a_level_that_the_target_lacks_loses_its_weight():
    source = population()
    result = sv.transfer(source, target(shares=(0, 0.5, 0.5)), sv.OLS("y ~ x + g", "x"), "all")
    assert result.weights[source.g == "a"].sum() < 1e-8
    kept = source.g != "a"
    refit = smf.wls("y ~ x + g", source[kept], weights=result.weights[kept]).fit()
    assert result.estimate == pytest.approx(refit.params["x"], rel=1e-5)


def test_missing_values_are_matched_among_the_observed_and_keep_their_weight():
    source, other = population(), target()
    source.loc[::5, "x"], other.loc[::2, "x"], source.loc[::7, "y"] = np.nan, np.nan, np.nan
    result = sv.transfer(source, other.assign(z=np.nan), MEAN, "all")
    x = source.x[result.weights.index]
    assert np.average(x.dropna(), weights=result.weights[x.notna()]) == pytest.approx(
        other.x.mean()
    )
    assert result.weights[x.isna()].sum() == pytest.approx(x.isna().mean())
    assert result.balance["after"].abs().max() < 1e-8
    assert "'z' has no values in the target." in result.notes


@pytest.mark.parametrize("match", ["all", "guided"])
def test_frequency_weights_equal_repeated_rows(match):
    source, other = population(300).assign(k=np.tile([1, 2, 5], 100)), target(200).assign(k=3)
    counted = sv.transfer(source, other, MEAN, match, weights="k", weight_kind="frequency")
    repeated = [each.loc[each.index.repeat(each.k)].drop(columns="k") for each in (source, other)]
    expanded = sv.transfer(*repeated, MEAN, match)
    for name in ("estimate", "std_error", "ess", "max_weight", "n", "n_target"):
        assert getattr(counted, name) == pytest.approx(getattr(expanded, name), rel=1e-5)


@pytest.mark.parametrize(
    ("other", "match", "message"),
    [
        (target().assign(z=9.0), "all", "mean of 'z' is 9, outside"),
        (target().replace({"g": {"c": "d"}}), "all", "'g' has levels .* 'd'"),
        (target().assign(x=np.inf), "all", "'x' has infinite values in the target"),
        (target().assign(x="n/a"), "all", "'x' must hold numbers"),
        (target().assign(x=np.nan), ["x"], "'x' has no values in the target"),
        (target(), ["X"], "Did you mean 'x'"),
        (target().add_prefix("new_"), "guided", "no covariate in common"),
        (target().head(0), "guided", "In the target: Too few rows"),
        ({"z": 0.1, "x": 1, "twice": -1}, "all", r"moments of '(x|twice)' and '(x|twice)':"),
        ({"x": {"mean": 0, "sd": 9}}, "all", "moments of 'x'"),
        ({"gg": {"a": 1}}, "guided", "Did you mean 'g'"),
        ({"g": {"a": 40, "b": 60}}, "guided", "shares of 'g' must be fractions"),
        ({"g": 0.4}, "guided", "'g' is categorical"),
        ({"x": "0.4"}, "guided", "mean of 'x' must be a number"),
        ([1, 2], "guided", "must be a DataFrame"),
    ],
)
def test_failure_names_its_cause(other, match, message):
    with pytest.raises(sv.SvengineError, match=message):
        sv.transfer(population().assign(twice=lambda frame: 2 * frame.x), other, MEAN, match)


def test_weights_that_drop_an_arm_are_refused():
    with pytest.raises(sv.NotEstimableError, match="'treated' leaves the estimate unidentified"):
        sv.transfer(population(), {"treated": 0}, sv.OLS("y ~ treated"), "all")
