"""Pools and transfers in the flow."""

import numpy as np
import pandas as pd
import pytest

import svengine as sv
from reports.site import build_report
from tests.flows.helpers import SITES_SPEC, read, trial, write_spec
from tests.flows.planning.helpers import audit

EFFECT = sv.OLS("y ~ treat + age", "treat")


def test_a_split_study_is_never_pooled_with_its_own_parts(tmp_path):
    more = """
[[studies]]
name = "other"
path = "other.parquet"

[[estimates]]
estimand = "effect"
path = "published.csv"
rename = { se = "std_error" }
"""
    (tmp_path / "published.csv").write_text("study,estimate,se\nearly,0.4,0.2\nvague,0.9,\n")
    write_spec(tmp_path, SITES_SPEC + more, trial=trial(), other=trial(seed=1))
    audit(tmp_path)
    members = read(tmp_path, "FROM meta_studies").fillna({"parent": ""})
    assert members.groupby("parent").study.agg(set).to_dict() == {
        "": {"trial", "other", "early", "vague"},
        "trial": {"trial/1", "trial/2", "trial/3"},
    }
    assert list(members.study[members.left_out.notna()]) == ["vague"]
    wholes = read(tmp_path, "FROM rankings WHERE parent IS NULL")
    expected = sv.meta_analysis([*wholes.estimate, 0.4], [*wholes.std_error, 0.2])
    [pool] = read(tmp_path, "FROM meta_analyses WHERE parent IS NULL").itertuples()
    assert (pool.k, pool.estimate) == (3, pytest.approx(expected.estimate))

    write_spec(tmp_path, SITES_SPEC + "pool = false")
    audit(tmp_path)
    assert read(tmp_path, "FROM meta_analyses").empty


def test_attributes_of_parts_explain_their_effects(tmp_path):
    rows = trial(sites=8, rows=200, effect=0).assign(size=lambda rows: rows.site * 1.0)
    rows["y"] += 0.5 * rows["size"] * rows.treat
    spec = SITES_SPEC.replace('split_by = "site"', 'split_by = "site"\npart_attributes = ["size"]')
    write_spec(tmp_path, spec, trial=rows)
    audit(tmp_path)
    slopes = read(tmp_path, "FROM meta_moderators").set_index("moderator").coefficient
    assert slopes["size"] == pytest.approx(0.5, abs=0.07)

    write_spec(tmp_path, spec.replace('["size"]', '["age"]'))
    audit(tmp_path)
    [failure] = read(tmp_path, "FROM failures").itertuples()
    assert (failure.study, "'age'" in failure.reason) == ("pooled", True)
    assert len(read(tmp_path, "FROM rankings")) == 9


TARGETS = {
    "part": 'target = "trial/2"\nmatch = "all"\nexport_weights = true',
    "table": 'target = { path = "new.parquet" }\nmatch = ["age", "sex"]',
    "figures": 'match = "all"\ntarget = { means.age = 43, shares.sex = {f=0.6, m=0.4}, n = 500 }',
    "guided": 'target = { path = "new.parquet" }',
    "risk": 'target = "trial/3"\nmethod = "risk"',
    "outside": 'target = { means = { age = 400 } }\nmatch = "all"',
    "vanished": 'target = "trial/9"',
}


def test_transfers_agree_with_python_fail_alone_and_are_reused(tmp_path):
    rows = trial()
    new = trial(sites=1, seed=2)[["age", "sex"]].assign(age=lambda rows: rows.age + 3)
    tables = "".join(
        f'[[transfers]]\nname = "{name}"\nestimand = "effect"\nsource = "trial/1"\n{target}\n'
        for name, target in TARGETS.items()
    )
    write_spec(tmp_path, f'{SITES_SPEC}directions = ["age", "sex"]\n{tables}', trial=rows, new=new)
    audit(tmp_path)

    source, variables = rows[rows.site == 1], ["age", "sex"]
    figures = {"age": 43, "sex": {"f": 0.6, "m": 0.4}}
    expected = {
        "part": sv.transfer(source, rows[rows.site == 2], EFFECT, variables),
        "table": sv.transfer(source, new, EFFECT, variables),
        "figures": sv.transfer(source, figures, EFFECT, "all", target_n=500),
        "guided": sv.transfer(source, new, EFFECT, variables=variables),
    }
    stored = read(tmp_path, "FROM transfers").set_index("name")
    for name, transfer in expected.items():
        assert stored.estimate[name] == pytest.approx(transfer.estimate), name
        assert stored.ci_low[name] == pytest.approx(transfer.ci_low), name
        assert stored.pi_low[name] < stored.ci_low[name]
    risk = sv.risk_transfer(source, rows[rows.site == 3], "y ~ treat + age")
    assert stored.loss["risk"] == pytest.approx(risk.loss)
    reasons = read(tmp_path, "FROM failures").set_index("study").reason
    assert set(reasons.index) == {"transfer outside", "transfer vanished"}
    assert "age" in reasons["transfer outside"]
    [file] = (tmp_path / "svengine-out" / "weights").iterdir()
    weights = pd.read_parquet(file).weight_transfer
    assert list(weights) == pytest.approx(list(expected["part"].weights))

    new.assign(age=new.age - 1).to_parquet(tmp_path / "new.parquet")
    audit(tmp_path)
    keys = read(tmp_path, "FROM transfers").set_index("name").key
    assert {name for name in keys.index if keys[name] != stored.key[name]} == {"table", "guided"}


def test_parts_without_events_count_towards_a_pooled_share(tmp_path):
    rows = trial(sites=9, rows=50).iloc[:403]
    rows["y"] = rows.index.isin([3, 70, 90, 120]).astype(int)
    mean = '[[estimands]]\nname = "share"\nkind = "mean"\ncolumn = "y"\nthreshold = 0.05\n'
    write_spec(tmp_path, SITES_SPEC.partition("[[estimands]]")[0] + mean, trial=rows)
    audit(tmp_path)
    [pool] = read(tmp_path, "FROM meta_analyses").itertuples()
    assert (pool.k, pool.estimate) == (9, pytest.approx(4 / 403, rel=0.05))
    report = build_report(tmp_path / "svengine-out")
    pages = (each.read_text() for each in report.parent.rglob("*.html"))
    [page] = (each for each in pages if "not shown: 6 studies without an interval" in each)
    assert "trial/9" not in page  # it would tell its three rows' own outcome


@pytest.mark.parametrize("kind", ["ols", "glm"])
def test_parts_with_an_arm_without_events_count_towards_a_pooled_contrast(tmp_path, kind):
    number = np.arange(4_000)
    rows = pd.DataFrame({"site": number // 200, "arm": 1 * (number % 5 == 0)})
    rows["y"] = 1 * (np.random.default_rng(0).random(4_000) < 0.01)
    effect = f'[[estimands]]\nname = "effect"\nkind = "{kind}"\nformula = "y ~ arm"\n'
    write_spec(tmp_path, SITES_SPEC.partition("[[estimands]]")[0] + effect, trial=rows)
    audit(tmp_path)
    [pool] = read(tmp_path, "FROM meta_analyses").itertuples()
    estimand = {"ols": sv.OLS, "glm": sv.GLM}[kind]("y ~ arm")
    whole = sv.s_value(rows, estimand)
    assert pool.k == (20 if kind == "ols" else rows.groupby("site")["y"].any().sum())
    assert pool.estimate == pytest.approx(whole.estimate, abs=0.4 * whole.std_error)
    assert build_report(tmp_path / "svengine-out").exists()
