"""A guardrail passes only if it was audited and is clearly met."""

import re

import pandas as pd
import pytest

from tests.flows.helpers import write_spec
from tests.flows.planning.helpers import audit, estimates, experiment

GUARDRAIL = """
name = "latency"
studies = [{ name = "tests", path = "*.parquet", each = "file" }]

[[estimands]]
name = "slowdown"
kind = "ols"
formula = "y ~ arm"
terms = [%s]
directions = []
threshold = 10
expect = "below"
curves = false
"""
FINE = experiment(noise=20, control=100, new=101)
EXPERIMENTS = {
    "fine": FINE,
    "extra_arm": experiment(noise=20, control=100, new=101, other=100),
    "other_arm": experiment(noise=20, control=100, other=100),
    "slow_extra_arm": experiment(noise=20, control=100, new=101, other=200),
    "renamed": FINE.rename(columns={"y": "ms"}),
    "unlogged_arm": pd.concat([FINE, experiment(other=0).assign(y=None)]).astype({"y": float}),
    "vague": experiment(noise=60, control=100, new=115.8),
    "vague_but_low": experiment(noise=60, control=100, new=105),
    "no_baseline": experiment(noise=20, new=100, other=100),
}


@pytest.mark.parametrize(
    ("terms", "passing"),
    [('"arm[T.new]"', {"fine", "extra_arm"}), ('"arm"', {"fine", "extra_arm", "other_arm"})],
)
def test_the_fragile_gate_fails_safe(tmp_path, terms, passing):
    write_spec(tmp_path, GUARDRAIL % terms, **EXPERIMENTS)
    summary = audit(tmp_path)
    reason = summary.tripped("fragile")
    assert {name for name in EXPERIMENTS if f"tests/{name}," not in reason} == passing
    shown = {row["part"] for row in summary.ranking if row["term"] == "arm[T.other]"}
    assert "slow_extra_arm" in shown and ("extra_arm" in shown) == (terms == '"arm"')
    assert "tests/vague," in summary.tripped("not_significant")
    assert "tests/no_baseline," in summary.tripped("skipped")
    assert summary.tripped("reversed") is None
    alert = summary.message()  # which names them with no gate set, too
    assert {name for name in EXPERIMENTS if f"tests/{name}," not in alert} == passing
    assert summary.subject().startswith("svengine: latency: 1 violated, 1 failed, ")


OLS = 'kind = "ols"\nformula = "y ~ arm"\nterms = [%s]'
LIFT = 'kind = "lift"\noutcome = "y"\narm = "arm"\n'
KINDS = {
    "ols": OLS % '"arm"' + "\npool = false",
    "lift": LIFT,
    "ate": 'kind = "ate"\noutcome = "y"\ntreatment = "arm"',
}


def tripping(folder, keys, **experiments):
    write_spec(folder, GUARDRAIL.replace(OLS, keys), **experiments)
    reason = audit(folder).tripped("fragile") or ""
    return set(re.findall(r"tests/(\w+),", reason))


@pytest.mark.parametrize("kind", KINDS)
def test_an_experiment_without_its_control_trips_the_gate(tmp_path, kind):
    lacking = {
        "one_arm": experiment(new=200),
        "two_arms": experiment(new=200, other=200),
        "own_arms": experiment(popup=200, video=200),
    }
    own = {"named": experiment(placebo=100, x=101), "lettered": experiment(A=100, B=101)}
    assert tripping(tmp_path, KINDS[kind], fine=FINE, **own, **lacking) == set(lacking)


def coded(*means, first=0):
    rows = experiment(rows=30, **{f"_{at}": mean for at, mean in enumerate(means, first)})
    return rows.assign(arm=rows.arm.str[1:].astype(int))


@pytest.mark.parametrize("kind", KINDS)
def test_the_alphabet_alone_makes_no_control(tmp_path, kind):
    slow = {"named": experiment(rows=30, new=200, old=100), "coded": coded(200, 100, first=1)}
    fine = {"custom": experiment(rows=30, current=100, new=101), "flag": coded(100, 101)}
    assert tripping(tmp_path, KINDS[kind], named=slow["named"]) == {"named"}
    assert tripping(tmp_path, KINDS[kind], **slow, **fine) == set(slow)


@pytest.mark.parametrize(
    ("formula", "tripped"), [("arm", {"slow", "fine"}), ("C(arm)", {"slow"}), ("I(arm)", set())]
)
def test_a_slope_over_the_codes_of_arms_passes_only_if_it_is_asked_for(tmp_path, formula, tripped):
    keys = f'kind = "ols"\nformula = "y ~ {formula}"\npool = false'
    slow = coded(100, 130, 100)
    assert tripping(tmp_path, keys, slow=slow, fine=coded(100, 101, 100)) == tripped


def test_the_terminal_gives_no_figure_that_rests_on_an_unusable_error(tmp_path):
    write_spec(tmp_path, GUARDRAIL % '"arm"', one=FINE.head(201))
    [(*_, estimate, chance, tolerance, _)] = audit(tmp_path).top(1)
    assert "[" not in estimate and chance == tolerance == "–"


def test_fractions_are_no_codes(tmp_path):
    keys = 'kind = "ols"\nformula = "y ~ arm"'
    assert not tripping(tmp_path, keys, doses=coded(100, 101, 102).eval("arm = arm * 2.5"))


def test_each_study_takes_its_own_least_code_for_the_control(tmp_path):
    tripping(tmp_path, KINDS["ate"], a=coded(0, 5), b=coded(0, 5, first=1), c=coded(0, 5, first=1))
    assert set(estimates(audit(tmp_path)).values()) == {5}


@pytest.mark.parametrize(
    ("formula", "terms", "trips"),
    [
        ("arm + os", '"arm", "os[T.web]"', True),
        ("arm", '"arm[T.video]"', True),  # which leaves two that may be the control
        ("arm", '"arm[T.video]", "arm[T.popup]"', False),
        ("arm", '"arm[T.video] - arm[T.popup]"', False),
        ("0 + arm", '"arm"', False),
        ("C(arm, Treatment)", '"arm"', True),
        ("C(arm, Treatment('banner'))", '"arm"', False),
    ],
)
def test_terms_show_the_control_only_if_they_leave_one_arm(tmp_path, formula, terms, trips):
    keys = f'kind = "ols"\nformula = "y ~ {formula}"\nterms = [{terms}]'
    assert (
        bool(tripping(tmp_path, keys, one=experiment(rows=30, banner=0, popup=1, video=1))) == trips
    )


@pytest.mark.parametrize("control", ["control", "old"])
def test_a_control_that_is_not_the_baseline_trips_the_gate(tmp_path, control):
    slow = experiment(rows=30, banner=200, **{control: 100})
    slow["arm"] = pd.Categorical(slow.arm, ["banner", control])
    if control == "control":  # a file's own order puts it second
        slow["arm"] = slow.arm.cat.rename_categories({"banner": "popup"})
    fine = experiment(rows=30, video=101, **{control: 100})
    assert tripping(tmp_path, KINDS["ols"], slow=slow, fine=fine) == {"slow"}


def test_labels_that_are_no_arms_need_no_control(tmp_path):
    labels = pd.DataFrame({"y": ["cat", "dog"] * 30, "guess": ["cat", "dog", "dog"] * 20})
    keys = 'kind = "risk"\noutcome = "y"\nprediction = "guess"\nloss = "zero_one"'
    assert not tripping(tmp_path, keys, model=labels)


def test_a_control_that_has_gone_trips_the_gate_every_night(tmp_path):
    assert not tripping(tmp_path, KINDS["ols"], one=FINE)
    for _ in "ab":
        assert tripping(tmp_path, KINDS["ols"], one=experiment(new=200, other=200)) == {"one"}


def test_a_slow_arm_beside_a_lifts_treated_one_trips_the_gate(tmp_path):
    slow = experiment(control=100, new=101, other=2000)  # the threshold is a lift of 10
    fine = {"extra_arm": EXPERIMENTS["extra_arm"], "plain": FINE}
    assert tripping(tmp_path, LIFT + 'treated = "new"', slow=slow, **fine) == {"slow"}


def test_a_part_trips_the_gate_if_its_metric_is_missing_but_not_for_being_small(tmp_path):
    spec = (GUARDRAIL % '"arm"').replace('each = "file"', 'split_by = "id"')
    parts = {"fine": FINE, "one_arm": FINE.head(5), "renamed": EXPERIMENTS["renamed"]}
    write_spec(tmp_path, spec, **{name: rows.assign(id=name) for name, rows in parts.items()})
    summary = audit(tmp_path)
    assert {row["part"]: row["guardrail"] for row in summary.skipped} == {
        "one_arm": False,
        "renamed": True,
    }
    assert "tests/renamed" in summary.tripped("fragile")


def test_an_alert_says_whether_anything_is_wrong_and_what(tmp_path):
    write_spec(tmp_path, GUARDRAIL % '"arm"', one=FINE)
    summary = audit(tmp_path)
    assert summary.subject(["fragile"]) == "svengine: latency: all clear"
    assert not summary.has_problems(["fragile"]) and summary.causes(["fragile"]) == []

    slow = experiment(noise=20, control=100, new=200)
    write_spec(tmp_path, GUARDRAIL % '"arm"', one=slow, two=slow)
    summary = audit(tmp_path)
    assert summary.subject(["reversed"]).endswith(
        "2 violated, 1 reversed, --fail-on reversed tripped"
    )
    assert "Violated:" in summary.news(5, top=1) and "Violated:" not in summary.news(5, top=2)
    assert summary.causes() == [] != summary.causes(["violated"])
    headline = summary.ranking[0]["headline"]
    assert f"tests/two, slowdown, arm[T.new] (new): {headline}" in summary.message()
    assert "tests/one, slowdown, arm[T.new]: reversed, from 1.00 to 100" in summary.message()


@pytest.mark.parametrize(
    "keys",
    [
        KINDS["ate"] + '\ncontrol = "contrl"',
        KINDS["ols"].replace("~ arm", "~ C(arm, Treatment('contrl'))"),
        'kind = "mean"\ncolumn = "arm"\nevent = "contrl"',
    ],
)
def test_a_level_that_no_study_has_is_a_failure(tmp_path, keys):
    write_spec(tmp_path, GUARDRAIL.replace(OLS, keys), one=FINE)
    [failure] = audit(tmp_path).failures
    assert "Did you mean 'control'?" in failure["reason"]
