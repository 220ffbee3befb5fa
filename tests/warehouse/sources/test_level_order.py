"""A category's stored order decides its baseline, as it does when pandas reads the same file."""

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.warehouse.helpers import load
from warehouse.sources import share
from warehouse.sources.levels import merged_levels
from warehouse.sources.studies.study import gather_levels

DOSES = ["none", "low", "high"]
ROWS = ["high", None, "low", "none", "high"]


def doses(path, levels=DOSES, ordered=False, rows=ROWS):
    frame = pd.DataFrame({"dose": pd.Categorical(rows, levels, ordered), "site": 1})
    frame.to_parquet(path, row_group_size=2)
    return path


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("where", [None, "true"])
def test_a_pandas_category_comes_as_pandas_reads_it(tmp_path, ordered, where):
    path = doses(tmp_path / "a.parquet", ordered=ordered)
    study = load(path, where=where, split_by="site")
    levels = gather_levels([{"dose": study.levels("dose")}])
    for frame in (study.frame(), share(study, tmp_path).frame(part="1", levels=levels)):
        pd.testing.assert_series_equal(frame.dose, pd.read_parquet(path).dose)


def test_the_order_survives_renaming_and_stacking(tmp_path):
    doses(tmp_path / "1.parquet", DOSES[1:], rows=["high", "low"])
    doses(tmp_path / "2.parquet", DOSES[:2], rows=["low", "none"])
    assert load(tmp_path, rename={"dose": "arm"}).levels("arm") == DOSES


def test_an_order_that_nobody_chose_is_not_used(tmp_path):
    table = pa.table({"dose": pa.array(DOSES).dictionary_encode()})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert load(tmp_path / "a.parquet").levels("dose") == sorted(DOSES)


def test_enums_keep_their_order(tmp_path):
    enum = "dose::ENUM('none', 'low', 'high')"
    path = doses(tmp_path / "a.parquet", sorted(DOSES))
    assert load(path, derive={"dose": enum}).levels("dose") == DOSES
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute(f"CREATE TABLE t AS SELECT {enum} AS dose FROM '{path}'")
    assert load(tmp_path / "a.duckdb").levels("dose") == DOSES


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_value_labels_follow_their_codes(tmp_path, ending):
    write, path = getattr(pyreadstat, f"write_{ending}"), tmp_path / f"a.{ending}"
    labels = {"arm": {1: "treated", 0: "untreated"}}
    write(pd.DataFrame({"arm": [1, 0, 1]}), str(path), variable_value_labels=labels)
    assert load(path, labels=True).levels("arm") == ["untreated", "treated"]


def test_a_new_order_is_a_new_fingerprint(tmp_path):
    orders = [(DOSES, False), (DOSES, True), (["none", "high", "low"], True)]
    found = {load(doses(tmp_path / "a.parquet", *each)).fingerprint(["dose"]) for each in orders}
    assert len(found) == len(orders)


@given(st.permutations("abcde"), st.lists(st.sets(st.sampled_from("abcde"))))
def test_studies_that_lack_levels_do_not_disturb_the_order(order, subsets):
    listings = [[level for level in order if level in subset] for subset in subsets]
    assert merged_levels([*listings, order, sorted(order)]) == order
