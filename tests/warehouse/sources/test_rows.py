"""Every row of a file is either read or set aside with its reason, and only a few may be."""

import numpy as np
import pandas as pd
import pytest

from tests.warehouse.helpers import load, parquet
from warehouse.errors import SourceError
from warehouse.sources import share
from warehouse.sources.account import (
    ABOVE_HEADER,
    BLANK,
    FILTERED,
    HEADER_AGAIN,
    REMARKS,
    TOTALS,
    UNITS,
)

N = 1000
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "city": rng.choice(["Lyon", "New York", "Oslo"], N),
        "t": rng.integers(0, 2, N),
        "y": rng.normal(0.2, 1, N).round(3),
    }
)
HEADER, *ROWS = TABLE.to_csv(index=False).splitlines()
SUMS = f"{TABLE.t.sum()},{TABLE.y.sum():.3f}"
MEANS = f"{TABLE.t.mean():.3f},{TABLE.y.mean():.3f}"


def csv(*lines):
    return "\n".join(lines) + "\n"


FEET = {
    "sums with no label": ([f",{SUMS}"], {TOTALS: 1}),
    "a label with a count": ([f"Total (n=1000),{SUMS}"], {TOTALS: 1}),
    "a footer below": ([f"Total,{SUMS}", "", "Source: the registry"], {TOTALS: 1, REMARKS: 1}),
    "another language": ([f"Yhteensä,{SUMS}"], {TOTALS: 1}),
    "a label that is also a level": ([f"Oslo,{SUMS}"], {TOTALS: 1}),
    "means with no label": ([f",{MEANS}"], {TOTALS: 1}),
    "sums, means and more": ([f",{SUMS}", f"Moyenne,{MEANS}", "Écart,0.5,1.0"], {TOTALS: 3}),
    "a sum beside a mean": ([f"All,{TABLE.t.sum()},{TABLE.y.mean():.2f}"], {TOTALS: 1}),
    "a total that is out of date": (["Total,430,150.2"], {TOTALS: 1}),
    "a count of the rows": (["Rows exported,,1000"], {TOTALS: 1}),
    "medians": ([f"Median,{TABLE.t.median()},{TABLE.y.median():.3f}"], {TOTALS: 1}),
    "a spread above the means": ([f"SD,0.5,{TABLE.y.std():.2f}", f"Mean,{MEANS}"], {TOTALS: 2}),
    "the range": ([f"Min,0,{TABLE.y.min()}", f"Max,1,{TABLE.y.max()}"], {TOTALS: 2}),
    "an outdated total with no label": ([",430,150.2"], {TOTALS: 1}),
    "prose with commas": (["Source: registry, Lyon, France"], {REMARKS: 1}),
    "a closing fence": (["```"], {REMARKS: 1}),
}


@pytest.mark.parametrize(("foot", "set_aside"), FEET.values(), ids=FEET)
@pytest.mark.parametrize("columns", [["y"], ["city", "t", "y"]])
def test_the_foot_is_passed_over_and_counted(write, foot, set_aside, columns):
    study = load(write(csv(HEADER, *ROWS, *foot)), columns)
    assert study.frame().y.tolist() == TABLE.y.tolist()
    assert study.account.rows_in_file == N + len(foot)
    assert {k: v for k, v in study.account.set_aside.items() if k != BLANK} == set_aside


UNUSUAL = ["Total,1,0.512", "SD,0,-1.2", "Rio de Janeiro,1,0.7", "Oslo,1,250", "Max,1,0.7"]


@pytest.mark.parametrize("last", [*UNUSUAL, "Total Energies,,0.7", f"Oslo,,{TABLE.y.mean()}"])
@pytest.mark.parametrize("columns", [["y"], ["city", "t", "y"]])
def test_a_first_or_last_row_that_is_only_unusual_is_data(write, last, columns):
    assert load(write(csv(HEADER, *ROWS, last)), columns).rows() == N + 1
    assert load(write(csv(HEADER, last, *ROWS)), columns).rows() == N + 1


def test_the_end_of_a_column_that_counts_up_is_no_count(write):
    rows = [f"{score},{score % 7}" for score in range(100)]
    assert load(write(csv("score,pupils", *rows, "100,"))).rows() == 101


def test_a_share_below_zeros_and_ones_is_their_mean(write):
    assert load(write(csv(HEADER, *ROWS, f"Moyenne,{TABLE.t.mean():.1f},0.2")), ["t"]).rows() == N


def test_no_ordinary_last_row_is_taken_for_a_total(write):
    rng = np.random.default_rng(1)
    for size in rng.integers(4, 60, 150):
        columns = {"count": rng.poisson(1, size), "cost": (10 * rng.pareto(1, size)).round(1)}
        frame = pd.DataFrame({"id": [f"u{i}" for i in range(size)], **columns})
        assert load(write(frame.to_csv(index=False)), ["count", "cost"]).rows() == size


def test_a_total_under_the_header_is_passed_over_too(write):
    study = load(write(csv(HEADER, f"All cities,{SUMS}", *ROWS)))
    assert (study.rows(), study.account.set_aside) == (N, {TOTALS: 1})


HALVES = [f"Part,{h.t.sum()},{h.y.sum():.3f}" for h in (TABLE[:500], TABLE[500:])]
SUBTOTALS = {
    "below each group": ([*ROWS[:500], HALVES[0], *ROWS[500:], HALVES[1], f"All,{SUMS}"], 502),
    "above each group": ([HALVES[0], *ROWS[:500], HALVES[1], *ROWS[500:]], 503),
    "all at the foot": ([*ROWS, *HALVES], 1002),
    "a total sorted in": ([*ROWS[:40], f"Part,{SUMS}", *ROWS[40:]], 42),
}


@pytest.mark.parametrize(("lines", "row"), SUBTOTALS.values(), ids=SUBTOTALS)
@pytest.mark.parametrize("columns", [["t"], ["t", "y"]])
def test_subtotals_are_refused_until_a_filter_removes_them(write, lines, row, columns):
    path = write(csv(HEADER, *lines))
    for where in (None, "t >= 0"):
        with pytest.raises(SourceError, match=f"row ({row}|2): this row is the sum"):
            load(path, columns, where=where)
    assert load(path, columns, where="city <> 'Part'").rows() == N


@pytest.mark.parametrize(
    "lines", [["Your city?,Treated?,Score", "{QID1},{QID2},{QID3}"], ["String,UInt8,Float64"]]
)
def test_questions_and_types_under_the_header_are_passed_over(write, lines):
    study = load(write(csv(HEADER, *lines, *ROWS)))
    assert (study.rows(), study.account.set_aside) == (N, {UNITS: len(lines)})


@pytest.mark.parametrize("names", [",", ",,", "1,2,3,4"])
def test_unused_columns_without_names_do_not_hide_the_header(write, names):
    rows = [
        f"{city},{['no', 'yes'][t]}" + ",x" * len(names.split(",")) for city, t, _ in TABLE.values
    ]
    assert load(write(csv(f"city,cured,{names}", *rows)), ["city", "cured"]).rows() == N


def test_an_unusable_column_that_sql_only_seems_to_name_changes_nothing(write):
    path = write(csv("y,abs,note", "1,x,no abs here", "-2,3,no abs here", "3,4,", "4,5,"))
    assert load(path, ["y"], where="note = 'no abs here' AND abs(y) > 1").rows() == 1


def test_a_rotated_log_is_not_passed_over(write, tmp_path):
    for name in ("log.csv", "log.csv.1"):
        write(csv(HEADER, *ROWS), name)
    with pytest.raises(SourceError, match=r"log\.csv\.1"):
        load(tmp_path)
    (tmp_path / "log.csv.1").unlink()
    TABLE.to_csv(tmp_path / "old.csv.bz2", index=False)
    assert load(tmp_path).rows() == 2 * N


def test_every_line_is_in_the_account(write):
    lines = ["Survey", "", HEADER, ",,(kg)", *ROWS[:9], " ", ",,", "\ufeff" + HEADER, *ROWS[9:]]
    study = load(write(csv(*lines, f",{SUMS}", "Made by: a script")), where="t = 1")
    assert study.rows() == TABLE.t.sum()
    assert study.account.rows_in_file == len(lines) + 1
    counts = {ABOVE_HEADER: 2, UNITS: 1, BLANK: 2, HEADER_AGAIN: 1, TOTALS: 1, REMARKS: 1}
    assert study.account.set_aside == counts | {FILTERED: N - TABLE.t.sum()}


def test_the_account_adds_up_over_files_and_filters(write, tmp_path):
    for name in ("1.csv", "2.csv"):
        write(csv("Survey", HEADER, *ROWS), name)
    assert load(tmp_path).account.sentence() == "2,002 rows: 2,000 read, 2 above the header"
    study = load(parquet(tmp_path / "a.parquet", x=[1, None, 3]), where="x > 1")
    assert share(study).about.account.sentence() == "3 rows: 1 read, 2 left out by `where`"


@pytest.mark.parametrize("start", [5, 300, 999])
@pytest.mark.parametrize("stamp", ["2024-01-01 10:{:02}:00", "Jan 5 10:{:02}:00"])
@pytest.mark.parametrize("change", ["{},1,0.5,new", "{},1"])
def test_a_log_that_gains_or_loses_a_column_is_refused_with_the_row(write, start, stamp, change):
    rows = [(change if i >= start else "{},0,0.25").format(stamp.format(i % 60)) for i in range(N)]
    with pytest.raises(SourceError, match=f"row {start + 2}: expected 3 cells"):
        load(write(csv("time,t,y", *rows)), ["t", "y"])


@pytest.mark.parametrize("odd", [[3, 7, 500], [N - 1]])
def test_identifiers_with_a_hash_are_no_comments(write, odd):
    rows = [f"#{i},{'Lyon, FR' if i in odd else 'Oslo'},1.5" for i in range(N)]
    with pytest.raises(SourceError, match=f"row {odd[0] + 2}: expected 3 cells"):
        load(write(csv("id,city,y", *rows)), ["y"])


def test_prose_over_several_lines_and_years_as_names_are_read(write):
    path = write(
        csv("note,2019,2020", '"Seen in\nLyon, Nice, Metz\nand Oslo",1.5,2.5', "none,3.5,4")
    )
    assert load(path).frame()["2020"].tolist() == [2.5, 4]


REFUSED = {
    "a comment among the rows": ([HEADER, *ROWS[:9], "# a pause", *ROWS[9:]], "row 11: expected"),
    "too many remarks": ([HEADER, *ROWS, *["Note: see above"] * 30], "row 1002: expected"),
    "a small table above": (["a,b", *["p,q"] * 30, "c,d,e,f,g", *["1,2,3,4,5"] * 99], "too many"),
    "no header over words": (ROWS[:1] + ["Oslo,a,b,1.5"] * 9, "found numbers"),
    "two stray quotes": ([HEADER, *ROWS[:3], '"Oslo,1,2', 'Oslo",1,3'], "row 5: a quote is left"),
    "a cell past the header": (["a,y", "p,1,", "q,2,", "Lyon, FR,3"], "row 4: the header has no"),
}


@pytest.mark.parametrize(("lines", "message"), REFUSED.values(), ids=REFUSED)
def test_rows_that_would_be_lost_are_refused(write, lines, message):
    with pytest.raises(SourceError, match=message):
        load(write(csv(*lines)), ["y"])
