import os
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from svengine.errors import ColumnError, TooLargeError
from tests.warehouse.helpers import HOSTILE, load, parquet, values
from warehouse.errors import SourceError, TransientReadError
from warehouse.sources import Source, inspect, load_study


@pytest.fixture
def file(tmp_path):
    return parquet(tmp_path / "a.parquet", income=[1.0, np.nan, 3.0, 4.0], g=list("abab"))


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "sales.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(
            "CREATE TABLE orders AS SELECT i AS y, i % 3 AS k FROM range(6) AS t(i);"
            "CREATE SCHEMA mart; CREATE VIEW mart.big AS FROM sales.main.orders WHERE y > 3"
        )
    return path


def test_rename_then_derive_then_where(file):
    derive = {"double": "2 * y -- a remark", "y": "double + 1"}
    study = load(file, rename={"income": "y"}, derive=derive, where="y > 3")
    assert values(study.frame()) == {"y": [7, 9], "g": ["a", "b"], "double": [6, 8]}


def test_nan_is_missing_in_sql_too(file):
    study = load(file, derive={"rich": "income > 2", "ratio": "(income - 1) / (income - 1) > 0"})
    assert values(study.frame(["rich", "ratio"])) == {
        "rich": [0, None, 1, 1],
        "ratio": [None, None, 1, 1],
    }


def test_windows_keep_the_order_of_rows(file):
    study = load(file, derive={"best": "max(income) OVER (PARTITION BY g)"})
    assert values(study.frame(["best"])) == {"best": [3, 4, 3, 4]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"where": "incme > 0"},
            ColumnError,
            "'incme', which `where` names. Did you mean 'income'",
        ),
        ({"derive": {"z": "incme"}}, ColumnError, "`derive.z`"),
        ({"rename": {"incme": "y"}}, ColumnError, "`rename`"),
        ({"split_by": "incme"}, ColumnError, "`split_by`"),
        ({"rename": {"g": "income"}}, SourceError, "two columns"),
        ({"derive": {"G": "1"}}, SourceError, "only in case"),
        ({"where": "income >"}, SourceError, "`where` is not a valid"),
        ({"where": "true); SELECT (1"}, SourceError, "`where` is not a valid"),
        ({"where": "income > 9"}, SourceError, "no row meets"),
        ({"derive": {"z": "g::int"}}, SourceError, "Could not convert"),
        ({"sheet": "one"}, SourceError, "applies to Excel"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(file, options, error, message):
    with pytest.raises(error, match=message) as caught:
        load_study(Source(name="study", path=file, **options), ["income", "z"])
    assert str(file) in str(caught.value)
    assert not isinstance(caught.value, TransientReadError)


def test_a_missing_file_suggests_its_neighbour(file):
    with pytest.raises(SourceError, match=r"Did you mean 'a\.parquet'"):
        load(file.with_name("aa.parquet"))


def test_a_glob_stacks_files_in_order_and_widens_types(tmp_path):
    folder = tmp_path / "it's [v2] *"
    parquet(folder / "part10.parquet", x=[1.6], extra=["e"])
    parquet(folder / "part9.parquet", x=[1])
    parquet(folder / "_temporary" / "part1.parquet", x=[99])
    (folder / "_SUCCESS").touch()
    (folder / "README.txt").touch()
    for path in (folder, folder / "part*.parquet"):
        assert values(load(path).frame()) == {"x": [1, 1.6], "extra": [None, "e"]}


def test_numbers_in_one_file_and_text_in_another_are_no_silent_category(tmp_path):
    parquet(tmp_path / "1.parquet", x=[1], y=[1])
    parquet(tmp_path / "2.parquet", x=["2"], y=[2])
    with pytest.raises(SourceError, match=r"'x' differs between files: it is text in .*2\.parquet"):
        load(tmp_path).frame()
    mended = load(tmp_path, text=["x"], derive={"x": "x::int"})
    assert values(mended.frame()) == {"x": [1, 2], "y": [1, 2]}


def test_a_name_with_glob_characters_means_that_file(tmp_path):
    parquet(tmp_path / "a1.parquet", x=[1])
    for name in ("a[1].parquet", "a?.parquet", "a*.parquet"):
        study = load(parquet(tmp_path / name, x=[2]), where="true")
        assert values(study.frame()) == {"x": [2]}


def test_a_partitioned_folder_gives_its_keys_as_columns(tmp_path):
    table = pa.table({"site": ["a/b c", "z", None], "year": [2020, 2021, 2021], "y": [1, 2, 3]})
    pq.write_to_dataset(table, tmp_path / "data", partition_cols=["site", "year"])
    study = load(tmp_path / "data", split_by="site")
    assert list(study.parts) == ["a/b c", "z", "(missing)"]
    assert values(study.frame(["y", "year"], "z")) == {"y": [2], "year": [2021]}


def test_a_folder_above_the_data_never_replaces_a_column(tmp_path):
    root = tmp_path / "y=5" / "data"
    parquet(root / "site=a" / "0.parquet", y=[1])
    with pytest.raises(SourceError, match="named like a partition of 'y'"):
        load(root)
    assert values(load(root / "site=a" / "0.parquet").frame()) == {"y": [1]}


def test_hostile_column_names_stay_text(tmp_path):
    names = [*HOSTILE, "re.74", "größe", "t", "T", "select"]
    path = parquet(tmp_path / "a.parquet", **{name: [i] for i, name in enumerate(names)})
    study = load(path, split_by=HOSTILE[0], derive={'q"; --': '"=1+1" + 1'})
    assert values(study.frame()) == {name: [i] for i, name in enumerate(names)} | {'q"; --': [4]}
    with pytest.raises(SourceError, match="differs only in case"):
        load(path, where="T > 0")
    assert load(path, rename={"T": "upper"}, where="upper = 7 AND t = 6").rows() == 1


def test_types_arrive_as_pandas_can_use_them(tmp_path):
    columns = {
        "price": [Decimal("1.50"), None],
        "flag": [True, None],
        "small": pa.array([127, 1], pa.int8()),
        "day": [date(2024, 1, 31), None],
        "moment": [datetime(2024, 1, 31, 12, tzinfo=UTC), None],
        "long": [2**60 + 1, None],
        "hash": pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
        "nothing": [None, None],
        "nested": [[1], [2]],
    }
    study = load(parquet(tmp_path / "a.parquet", **columns))
    frame = study.frame(columns.keys() - {"nested"})
    assert values(frame) == {
        "price": [1.5, None],
        "flag": [1, None],
        "small": [127, 1],
        "day": [datetime(2024, 1, 31), None],
        "moment": [datetime(2024, 1, 31, 12), None],
        "long": [2**60 + 1, None],
        "hash": [-1, -2],
        "nothing": [None, None],
    }
    assert (frame.price.dtype, frame.small.dtype) == (np.float64, np.int64)
    with pytest.raises(SourceError, match="'nested' holds neither"):
        study.frame()


def test_a_stray_word_in_stored_text_is_no_silent_category(tmp_path):
    path = parquet(tmp_path / "a.parquet", age=[*map(str, range(30)), "unknown"], y=range(31))
    with pytest.raises(SourceError, match=r"'age'.*'unknown'"):
        load(path).frame(["age"])
    assert load(path, text=["age"]).frame().age.nunique() == 31
    assert load(path, derive={"age": "try_cast(age AS DOUBLE)"}).frame().age.sum() == 435


def test_duckdb_tables_views_and_queries(database):
    before = database.read_bytes()
    assert load(database, table="Orders").rows() == 6
    assert values(load(database, table="mart.big").frame()) == {"y": [4, 5], "k": [1, 2]}
    grouped = load(database, query="SELECT k, sum(y) AS y FROM orders GROUP BY k; -- done")
    assert values(grouped.frame()) == {"k": [0, 1, 2], "y": [3, 5, 7]}
    with pytest.raises(SourceError, match="Did you mean 'orders'"):
        load(database, table="order")
    with pytest.raises(SourceError, match="needs `table` or `query`"):
        load(database)
    with pytest.raises(SourceError, match="one SELECT"):
        load(database, query="DROP TABLE orders")
    assert database.read_bytes() == before


def test_a_database_that_is_being_written_is_worth_another_try(database, notebook):
    with notebook(database, read_only=False), pytest.raises(TransientReadError):
        load(database, table="orders")
    assert load(database, table="orders").rows() == 6


def test_half_a_file_is_worth_another_try_only_while_it_is_fresh(file):
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(TransientReadError):
        load(file, ["income"])
    os.utime(file, (0, 0))
    with pytest.raises(SourceError, match=str(file)) as caught:
        load(file, ["income"])
    assert not isinstance(caught.value, TransientReadError)


def test_inspecting_and_unused_columns_compute_no_rows(file):
    source = Source(name="study", path=file, derive={"bad": "g::int"})
    assert inspect(source) == {"income": "number", "g": "text", "bad": "number"}
    assert load_study(source, ["income", "absent"]).columns == {"income": "number"}


def test_too_large_a_study_is_refused_with_its_size(tmp_path, database, monkeypatch):
    monkeypatch.setattr("warehouse.sources.studies.fetch.room_for_columns", lambda: 500_000)
    path = parquet(tmp_path / "a.parquet", x=np.arange(50_000), y=np.zeros(50_000))
    with pytest.raises(TooLargeError, match=r"0\.8 MB.*`where`"):
        load_study(Source(name="study", path=path), ["x", "y"])
    assert load_study(Source(name="study", path=path, where="x < 9"), ["x", "y"]).rows() == 9
    endless = Source(name="study", path=database, query="FROM range(1000000) AS t(x)")
    with pytest.raises(TooLargeError):
        load_study(endless, ["x"])


def test_a_table_with_long_texts_is_read_past_the_limit_of_a_plain_scan(tmp_path):
    with duckdb.connect(tmp_path / "a.duckdb") as connection:
        connection.execute(
            "CREATE TABLE t AS SELECT range AS id, repeat(md5(id::VARCHAR), 1000) AS document "
            "FROM range(2500)"
        )
    study = load(tmp_path / "a.duckdb", ["id", "size"], derive={"size": "length(upper(document))"})
    assert values(study.frame()) == {"id": list(range(2500)), "size": [32_000] * 2500}
