"""Studies that appear by themselves, and never change each other's results."""

import os

import duckdb
import numpy as np
import pandas as pd
import pytest

from flows.planning.check import check_spec
from flows.scanning.reading import read_catalog
from flows.spec import load_spec
from reports.site import build_report
from tests.flows.helpers import read, write_spec
from tests.flows.planning.helpers import audit, estimates, experiment
from warehouse.results.prune import prune

FLEET = """
name = "fleet"

[[studies]]
name = "tests"
path = "{path}"
{division}

[[estimands]]
name = "effect"
kind = "ols"
formula = "y ~ arm"
terms = ["arm"]
directions = ["os"]
curves = false
pool = {pool}
"""
DIVISIONS = {
    "file": 'each = "file"',
    "value": 'each = { column = "id" }',
    "split": 'split_by = "id"',
}


def night(folder, division, pool, **experiments):
    tables = {f"t_{name}": rows.assign(id=f"t_{name}") for name, rows in experiments.items()}
    spec = FLEET.format(path="t_*.parquet", division=DIVISIONS[division], pool=str(pool).lower())
    write_spec(folder, spec, **tables)
    return audit(folder)


@pytest.mark.parametrize("division", ["file", "value"])
def test_unrelated_studies_have_their_own_arms_and_no_whole(tmp_path, division):
    one, two = experiment(banner=1, control=0, popup=2), experiment(1, old=3, older=1)
    summary = night(tmp_path, division, False, one=one, two=two)
    assert estimates(summary) == {
        ("tests/t_one", "arm[T.banner]"): 1,
        ("tests/t_one", "arm[T.popup]"): 2,
        ("tests/t_two", "arm[T.older]"): -2,
    }
    assert {(row["parent"], row["part"]) for row in summary.ranking} == {
        (None, "t_one"),
        (None, "t_two"),
    }
    assert summary.skipped == summary.pools == []

    # A new arm that sorts first joins one study, and leaves its baseline where it was.
    summary = night(tmp_path, division, False, two=pd.concat([two, experiment(2, fresh=7)]))
    assert estimates(summary)["tests/t_two", "arm[T.fresh]"] == 4
    assert [(row["change"], row["term"]) for row in summary.changes] == [("new", "arm[T.fresh]")]
    assert (summary.run["units_computed"], summary.run["units_reused"]) == (2, 2)


@pytest.mark.parametrize("division", DIVISIONS)
def test_a_new_study_never_moves_the_baseline_that_pooled_studies_share(tmp_path, division):
    before = night(tmp_path, division, True, one=experiment(old=0, young=1))
    new = {"two": experiment(1, banner=5, old=0), "three": experiment(2, control=0, young=1)}
    after = night(tmp_path, division, True, **new)
    keys = [
        [row["key"] for row in summary.ranking if row["part"] == "t_one"]
        for summary in (before, after)
    ]
    assert keys[0] == keys[1] != []
    assert estimates(after)["tests/t_two", "arm[T.banner]"] == 5


def test_a_first_run_takes_a_baseline_that_most_studies_have(tmp_path):
    usual = {name: experiment(seed, old=0, young=1) for seed, name in enumerate(["a", "b"])}
    summary = night(tmp_path, "file", True, odd=experiment(banner=5, old=0), **usual)
    assert sorted(estimates(summary).values()) == [1, 1, 5]
    assert [(pool["term"], pool["k"]) for pool in summary.pools] == [("arm[T.young]", 2)]


def test_odd_studies_change_no_others_terms(tmp_path):
    usual = experiment(**{"control": 0, "(0, 5]": 1, "v[2] a:b": 2})
    numbered = experiment(a=0, b=3).assign(arm=lambda rows: (rows.arm == "b") * 1)
    summary = night(tmp_path, "file", True, a=numbered, c=usual)
    assert estimates(summary) == {
        ("tests/t_a", "arm"): 3,
        ("tests/t_c", "arm[T.(0, 5]]"): 1,
        ("tests/t_c", "arm[T.v[2] a:b]"): 2,
    }


def test_a_study_with_one_arm_is_skipped_rather_than_audited_for_its_intercept(tmp_path):
    spec = FLEET.format(path="a.parquet", division="", pool="false").replace("terms =", "#")
    write_spec(tmp_path, spec, a=experiment(control=5))
    summary = audit(tmp_path)
    assert (summary.ranking, len(summary.skipped)) == ([], 1)


@pytest.mark.parametrize(
    ("coding", "term", "value", "pooled"),
    [("Treatment('b')", "[T.a]", -2, 3), ("Sum", "[S.a]", -1, 2)],
)
def test_a_new_arm_elsewhere_leaves_a_formulas_own_coding_alone(
    tmp_path, coding, term, value, pooled
):
    spec = FLEET.format(path="*.parquet", division='each = "file"', pool="true")
    usual = {name: experiment(seed, a=0, b=2) for seed, name in enumerate(["one", "two"])}
    spec = spec.replace("~ arm", f"~ C(arm, {coding})")
    write_spec(tmp_path, spec, new=experiment(a=0, aa=7, b=2), **usual)
    summary, term = audit(tmp_path), f"C(arm, {coding}){term}"
    assert summary.failures == []
    assert estimates(summary)["tests/one", term] == value
    assert [(pool["term"], pool["k"]) for pool in summary.pools] == [(term, pooled)]


LIFT = """
name = "lifts"
studies = [{ name = "tests", path = "*.parquet", each = "file" }]
estimands = [{ name = "y", kind = "lift", outcome = "y", arm = "arm", covariates = ["pre"], %s }]
"""


def test_every_other_arm_is_a_term_of_a_lift(tmp_path):
    tables = {
        "plain": experiment(A=10, B=11).assign(pre=np.nan),
        "named": experiment(banner=12, control=10, popup=9).assign(pre=np.nan),
        "unclear": experiment(A=10, B=11, C=12).assign(pre=np.nan),
    }
    write_spec(tmp_path, LIFT % 'directions = ["os"], curves = false', **tables)
    summary = audit(tmp_path)
    assert estimates(summary) == {
        ("tests/plain", "arm[T.B]"): 0.1,
        ("tests/named", "arm[T.banner]"): 0.2,
        ("tests/named", "arm[T.popup]"): -0.1,
    }
    [failure] = summary.failures
    assert failure["study"] == "tests/unclear" and "which arm is the control" in failure["reason"]


def test_a_bad_file_fails_alone_by_name(tmp_path):
    rows = experiment(control=0, popup=1)
    night(tmp_path, "file", False, cut=rows, good=rows, renamed=rows)
    file = tmp_path / "t_cut.parquet"
    file.write_bytes(file.read_bytes()[:500])
    summary = night(tmp_path, "file", False, renamed=rows.rename(columns={"y": "z"}))
    assert [row["study"] for row in summary.ranking] == ["tests/t_good"]
    reasons = read(tmp_path, "FROM failures").set_index("part").reason
    assert "t_cut.parquet" in reasons["t_cut"] and "'y'" in reasons["t_renamed"]
    assert [row["change"] for row in summary.changes] == ["new_failure"] * 2


ODD = experiment(3, rows=300, control=0, popup=1)
ODD_FILES = {
    "text_for_numbers": ODD.assign(y=ODD.y.astype(str).where(ODD.index > 0, "timeout")),
    "codes_for_text": ODD.assign(arm=(ODD.arm == "popup") * 1),
    "other_spelling": ODD.assign(arm=ODD.arm.str.upper()),
    "other_order": ODD.assign(arm=pd.Categorical(ODD.arm, ["popup", "control"])),
    "infinite": ODD.assign(y=ODD.y.where(ODD.index > 0, np.inf)),
}


@pytest.mark.parametrize(
    ("division", "odd"), [*(("value", name) for name in ODD_FILES), ("split", "infinite")]
)
def test_an_odd_new_file_changes_no_other_result(tmp_path, division, odd):
    rows = experiment(rows=30, control=0, popup=1)
    before = night(tmp_path, division, False, one=rows, two=rows)
    after = night(tmp_path, division, False, odd=ODD_FILES[odd])
    kept = [
        {row["key"] for row in summary.ranking if row["part"] == "t_one"}
        for summary in (before, after)
    ]
    assert kept[0] == kept[1] != set()
    assert "t_one" not in {row["part"] for row in after.changes}


@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("odd", ["other_spelling", "other_order"])
def test_a_large_new_part_renames_no_term_and_moves_no_baseline(tmp_path, odd, pool):
    rows = experiment(rows=30, control=0, popup=1)
    before = estimates(night(tmp_path, "split", pool, one=rows, two=rows))
    after = night(tmp_path, "split", pool, odd=ODD_FILES[odd])
    assert before.items() < estimates(after).items()


@pytest.mark.parametrize(
    ("ids", "left"), [(["t_0", "t_1", "t_2"], 2), ([7, 8, 9], 2), ([7, 8, 8], 0)]
)
def test_a_bad_file_fails_alone_only_where_each_value_has_a_file_to_itself(tmp_path, ids, left):
    spec = FLEET.format(path="t_*.parquet", division=DIVISIONS["value"], pool="false")
    rows = experiment(rows=30, control=0, popup=1)
    files = {f"t_{at}": rows.assign(id=value) for at, value in enumerate(ids)}
    write_spec(tmp_path, spec, **files)
    audit(tmp_path)
    (tmp_path / "t_0.parquet").write_bytes(b"PAR1")
    os.utime(tmp_path / "t_0.parquet", (0, 0))
    summary = audit(tmp_path)
    assert len(summary.ranking) == left and "t_0.parquet" in summary.failures[0]["reason"]
    assert {row["change"] for row in summary.changes} == {"new_failure"}
    assert summary.changes[0]["part"] == str(ids[0])

    write_spec(tmp_path, spec, **files, t_3=rows.assign(id=type(ids[0])(3)))
    changes = {row["part"]: row["change"] for row in audit(tmp_path).changes}
    assert (changes[str(ids[0])], changes["3"]) == ("recovered", "new")


@pytest.mark.parametrize(
    ("layout", "odd"),
    [
        ("{}.parquet", "codes_for_text"),
        ("{}.parquet", "cut"),
        ("id={}/0.parquet", "text_for_numbers"),
        ("id={}/0.parquet", "cut"),
    ],
)
def test_a_bad_file_of_a_split_table_costs_the_whole_and_its_own_part(tmp_path, layout, odd):
    def write(name, rows):
        (file := tmp_path / "data" / layout.format(name)).parent.mkdir(parents=True, exist_ok=True)
        (rows if "=" in layout else rows.assign(id=name)).assign(x=rows.index).to_parquet(file)
        return file

    other = '[[estimands]]\nname = "x"\nkind = "mean"\ncolumn = "x"\nthreshold = 0\ncurves = false'
    other += '\n[[transfers]]\nestimand = "effect"\nsource = "tests/a"\ntarget = "tests/b"'
    write_spec(
        tmp_path, FLEET.format(path="data", division=DIVISIONS["split"], pool="false") + other
    )
    for name in "abc":
        write(name, experiment(rows=30, control=0, popup=1))
    audit(tmp_path)
    file = write("c", ODD_FILES.get(odd, ODD))
    if odd == "cut":
        file.write_bytes(b"PAR1")
        os.utime(file, (0, 0))
    summary = audit(tmp_path)
    lost = {(row["study"], row["parent"], row["estimand"]) for row in summary.failures}
    hit = ["effect", "x"] if odd == "cut" else ["effect"]
    assert lost == {(*study, e) for study in [("tests", None), ("tests/c", "tests")] for e in hit}
    assert all(layout.format("c") in r["reason"] for r in summary.failures if r["parent"])
    assert [(r["part"], r["parent"]) for r in summary.ranking if r["estimand"] == "effect"] == [
        ("a", "tests"),
        ("b", "tests"),
    ]
    assert not {"a", "b"} & {row["part"] for row in summary.changes}
    assert build_report(tmp_path / "svengine-out").exists()


@pytest.mark.parametrize(("damage", "left"), [("a,1,timeout", {"b"}), ("a,1,2,3,4", set())])
def test_a_part_is_never_audited_without_some_of_its_rows(tmp_path, damage, left):
    spec = FLEET.format(path="*.csv", division=DIVISIONS["split"], pool="false")
    write_spec(tmp_path, spec.replace('["os"]', "[]"))
    rows = experiment(rows=30, control=0, popup=1).drop(columns="os")
    rows = rows.assign(arm=(rows.arm == "popup") * 1)
    for day, ids in enumerate([["a", "b"] * 30, ["a", "b"] * 30, "a"]):
        rows.assign(id=ids)[["id", "arm", "y"]].to_csv(tmp_path / f"{day}.csv", index=False)
    with (tmp_path / "2.csv").open("a") as file:
        file.write(f"{damage}\na,0,1\n")
    assert {row["part"] for row in audit(tmp_path).ranking} == left


def test_where_may_leave_out_a_value_that_has_a_file_to_itself(tmp_path):
    division = DIVISIONS["value"] + '\nwhere = "id > 0"'
    files = {f"t_{at}": experiment(rows=30, control=0, popup=1).assign(id=at) for at in range(3)}
    write_spec(tmp_path, FLEET.format(path="t_*.parquet", division=division, pool="false"), **files)
    summary = audit(tmp_path)
    assert ({row["part"] for row in summary.ranking}, summary.failures) == ({"1", "2"}, [])


def test_a_baseline_is_kept_only_once_it_has_been_used_and_until_a_term_names_it(tmp_path):
    night(tmp_path, "file", False, one=experiment(B=2))
    summary = night(tmp_path, "file", False, one=experiment(A=0, B=2), two=experiment(B=0, C=1))
    assert estimates(summary)["tests/t_one", "arm[T.B]"] == 2

    summary = night(tmp_path, "file", False, two=experiment(A=3, B=0, C=1))
    assert estimates(summary)["tests/t_two", "arm[T.A]"] == 3
    [note] = check_spec(spec := tmp_path / "audit.toml").notes
    assert "tests/t_two: the baseline of 'arm' stays 'B'" in note and "take 'A'" in note

    spec.write_text(spec.read_text().replace('["arm"]', '["arm[T.B]"]'))
    assert estimates(audit(tmp_path))["tests/t_two", "arm[T.B]"] == -3


@pytest.mark.parametrize(("third", "change"), [("banner", "moved"), ("video", "reversed")])
def test_an_upgrade_that_changes_the_baseline_reverses_nothing(tmp_path, third, change):
    night(tmp_path, "file", True, one=experiment(control=0, popup=-3, **{third: 1}))
    with duckdb.connect(tmp_path / "svengine-out" / "warehouse.duckdb") as warehouse:
        warehouse.execute("UPDATE store.last_results SET contrast = NULL")  # as from format 2
    summary = night(tmp_path, "file", True, one=experiment(control=0, popup=3, **{third: 1}))
    assert [row["change"] for row in summary.changes] == [change]


@pytest.mark.parametrize("pool", [True, False])
def test_a_baseline_outlasts_a_failed_night_and_pruning(tmp_path, pool):
    night(tmp_path, "file", pool, one=experiment(rows=30, B=0, C=1))
    night(tmp_path, "file", pool, one=experiment(B=0).head(0), two=experiment(rows=30, C=0, D=1))
    prune(tmp_path / "svengine-out" / "warehouse.duckdb", keep=1)
    summary = night(tmp_path, "file", pool, one=experiment(rows=30, A=5, B=0, C=1))
    assert estimates(summary)["tests/t_one", "arm[T.C]"] == 1


def test_a_new_study_that_cannot_be_compared_is_not_all_clear(tmp_path):
    night(tmp_path, "file", True, one=experiment(control=0, popup=3))
    summary = night(tmp_path, "file", True, two=experiment(A=0, B=3))
    assert summary.subject() == "svengine: fleet: 1 not audited"
    assert "tests/t_two, effect: No row has the baseline" in summary.message()


def test_only_the_rare_levels_that_a_term_shows_are_listed_for_the_pages(tmp_path):
    rows = pd.concat([experiment(control=0, popup=1), experiment(rows=9, astronaut=1)])
    rows.iloc[0, 1] = "one person's own system"
    spec = FLEET.format(path="a.parquet", division="", pool="true").replace("~ arm", "~ arm + os")
    write_spec(tmp_path, spec, a=rows)
    audit(tmp_path)
    assert list(read(tmp_path, "FROM store.run_rare_levels").level) == ["astronaut"]


@pytest.mark.parametrize("division", ["split", "value"])
@pytest.mark.parametrize("late", ["site28_late.parquet", "28/more.parquet", "2025/site28.parquet"])
def test_an_unreadable_file_fails_the_part_that_it_is_named_for(tmp_path, division, late):
    write_spec(tmp_path, FLEET.format(path="data", division=DIVISIONS[division], pool="false"))
    (file := tmp_path / "data" / late).parent.mkdir(parents=True)
    file.write_bytes(b"PAR1")
    os.utime(file, (0, 0))
    for site in (2, 28):
        experiment(control=0, popup=1).assign(id=site).to_parquet(
            tmp_path / "data" / f"site{site}.parquet"
        )
    catalog = read_catalog(load_spec(tmp_path / "audit.toml"), None)
    assert [rows.name for rows in catalog.slices()] == ["tests/2"]
    assert late in catalog.unreadable["tests/28"]


def test_a_part_without_the_baseline_that_a_formula_names_is_skipped(tmp_path):
    spec = FLEET.format(path="*.parquet", division=DIVISIONS["split"], pool="false")
    both, lacking = experiment(rows=30, old=0, new=1), experiment(rows=30, new=1, other=1)
    spec = spec.replace("y ~ arm", "y ~ C(arm, Treatment('old'))")
    write_spec(tmp_path, spec, a=both.assign(id="a"), b=lacking.assign(id="b"))
    summary = audit(tmp_path)
    assert not summary.failures
    assert "No row has the baseline 'old'" in summary.skipped[-1]["reason"]


def test_a_bad_file_that_would_rename_the_other_parts_fails_alone(tmp_path):
    spec = FLEET.format(path="*.parquet", division=DIVISIONS["split"], pool="true")
    rows = experiment(rows=30, control=0, popup=1)
    odd = rows.assign(id="x", y="timeout")  # beside its text, the other ids are "1.0" and "2.0"
    write_spec(tmp_path, spec, a=rows.assign(id=1.0), b=rows.assign(id=2.0), c=odd)
    assert {row["study"] for row in audit(tmp_path).ranking} == {"tests/1", "tests/2"}
