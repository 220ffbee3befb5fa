"""Every kind of estimand works from a spec, through check, pooling and transfer."""

import numpy as np
import pandas as pd
import pytest

import svengine as sv
from flows.planning.check import check_spec
from flows.spec import SpecError
from tests.flows.helpers import last_counts, parse_spec, read, trial, write_spec
from tests.flows.planning.helpers import audit

STUDIES = """
name = "kinds"
studies = [{ name = "one", path = "one.parquet" }, { name = "two", path = "two.parquet" }]
"""
OWN_CODE = """
import pandas, statsmodels.formula.api as smf

fit = smf.ols("y ~ treat", pandas.DataFrame({"y": [1, 2, 4, 6], "treat": [0, 0, 1, 1]})).fit()

def equations(theta, data):
    return data[["y"]].to_numpy() - theta
"""
TIMES = {"time": "days", "event": "status", "event_value": "died"}
KINDS = {
    "mean": {"column": "y"},
    "ols": {"formula": "y ~ treat | stratum"},
    "glm": {"formula": "high ~ arm", "family": "binomial"},
    "iv": {"formula": "y ~ [dose ~ treat]"},
    "ate": {"outcome": "y", "treatment": "arm", "covariates": ["age"], "learner": "linear"},
    "ratio": {"numerator": "y", "denominator": "age", "arm": "treat", "control": 1},
    "correlation": {"x": "dose", "y": "y"},
    "quantile": {"column": "y", "q": 0.75},
    "risk": {"outcome": "y", "prediction": "dose"},
    "coverage": {"outcome": "y", "lower": "dose", "upper": "age"},
    "auc": {"label": "high", "score": "dose"},
    "cox": {"formula": "arm", **TIMES},
    "survival": {"at": 1, "arm": "arm", **TIMES},
    "rmst": {"horizon": 1.5, "arm": "arm", "control": "drug", **TIMES},
    "lift": {"outcome": "dose", "arm": "arm", "covariates": ["age"], "planned_split": 0.5},
    "fitted": {"result": "own:fit"},
    "custom": {"columns": ["y"], "equations": "own:equations", "start": [0]},
}
DESIGN = {"cluster": "psu", "strata": "stratum"}


def study(seed):
    rows, rng = trial(sites=1, rows=240, seed=seed), np.random.default_rng(seed + 10)
    return rows.assign(
        high=(rows.y > 1).astype(int),
        dose=rows.treat + rows.age / 50,
        arm=pd.Categorical.from_codes(rows.treat, ["placebo", "drug"]),
        days=rng.exponential(1 + rows.treat),
        status=rng.choice(["died", "died", "alive"], len(rows)),
        stratum=rows.index % 4,
        psu=rows.index // 4 % 12,
    )


def table(kind, **keys):
    lines = (f"{key} = {value!r}" for key, value in (KINDS[kind] | keys).items())
    return f'[[estimands]]\nname = "{kind}"\nkind = "{kind}"\ncurves = false\n' + "\n".join(lines)


def test_every_kind_agrees_with_python(tmp_path):
    assert KINDS.keys() == sv.estimands.KINDS.keys()
    one, two = study(1), study(2)
    (tmp_path / "own.py").write_text(OWN_CODE)
    tables = "".join(
        f"{table(kind, threshold=0.3, directions=['sex'], **DESIGN)}\n"
        f'[[transfers]]\nestimand = "{kind}"\nsource = "one"\ntarget = "two"\nmatch = "all"\n'
        for kind in KINDS
    )
    assert check_spec(write_spec(tmp_path, STUDIES + tables, one=one, two=two)).problems == []
    summary = audit(tmp_path)
    assert {row["reason"] for row in summary.failures + summary.skipped} == set()
    units = read(tmp_path, "FROM rankings WHERE study = 'one'").set_index("estimand")
    transfers = read(tmp_path, "FROM transfers").set_index("estimand")
    pools = read(tmp_path, "FROM meta_analyses").set_index("estimand")
    for kind, keys in KINDS.items():
        same = {"custom": sv.Mean("y"), "fitted": sv.OLS("y ~ treat")}
        estimand = same.get(kind) or sv.estimands.KINDS[kind](**keys)
        expected = sv.s_value(one, estimand, threshold=0.3, **DESIGN)
        for name in ("estimate", "std_error", "s"):
            assert units[name][kind] == pytest.approx(getattr(expected, name), rel=1e-4), kind
        moved = sv.transfer(one, two, estimand, ["sex"], **DESIGN)
        assert transfers.estimate[kind] == pytest.approx(moved.estimate, rel=1e-5), kind
        assert pools.k[kind] == 2
        assert pools.scale[kind] == transfers.scale[kind] == units.scale[kind]
    assert (units.contrast["glm"], units.contrast["ratio"]) == ("drug − placebo", "0 − 1")
    assert pd.isna(units.rows_to_drop["ate"]) and units.rows_to_drop.notna().any()

    (tmp_path / "own.py").write_text(OWN_CODE.replace("- theta", "- theta + 1"))
    audit(tmp_path)
    assert last_counts(tmp_path) == (4, 2 * len(KINDS) - 4, 0)


def test_a_ratios_threshold_is_given_as_a_ratio(tmp_path):
    with pytest.raises(SpecError, match="ratio_threshold = 1"):
        parse_spec(STUDIES + table("cox", threshold=1), tmp_path)
    with pytest.raises(SpecError, match="ratio_threshold is for a log ratio"):
        parse_spec(STUDIES + table("ols", ratio_threshold=2), tmp_path)
    write_spec(tmp_path, STUDIES + table("glm", ratio_threshold=1.25), one=study(1), two=study(2))
    summary = audit(tmp_path)
    thresholds = [row["threshold"] for row in summary.ranking + summary.pools]
    assert thresholds == pytest.approx([np.log(1.25)] * 3)


def test_a_pool_leaves_out_a_study_whose_error_cannot_be_estimated(tmp_path):
    rows = trial(sites=4)
    rows.loc[rows.site == 2, "treat"] = [1] + [0] * 119
    spec = 'name = "a"\nstudies = [{ name = "t", path = "t.parquet", split_by = "site" }]\n'
    write_spec(tmp_path, spec + table("ols", formula="y ~ treat"), t=rows)
    [pool] = audit(tmp_path).pools
    left_out = read(tmp_path, "FROM meta_studies WHERE left_out IS NOT NULL")
    assert (pool["k"], list(left_out.study)) == (3, ["t/2"])
