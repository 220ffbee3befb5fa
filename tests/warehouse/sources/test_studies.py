import os
import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svengine.errors import ColumnError
from tests.warehouse.helpers import HOSTILE, load, parquet, values
from warehouse.errors import SourceError
from warehouse.sources import share
from warehouse.sources.studies import fetch as fetching
from warehouse.sources.studies.study import gather_levels

ROWS = st.lists(
    st.tuples(
        st.sampled_from([*HOSTILE, None]),
        st.sampled_from([None, 0.5, -0.0, 3.0]),
        st.sampled_from([None, "", "a", "é"]),
    ),
    min_size=1,
    max_size=30,
)


@pytest.fixture
def file(tmp_path):
    return parquet(tmp_path / "a.parquet", site=[10, 9, 10, 9], y=[1, 2, 3, 4], g=list("mnnn"))


@given(ROWS)
def test_a_part_is_the_same_as_a_file_of_its_rows(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("parts")
    frame = pd.DataFrame(rows, columns=["site", "y", "g"])
    frame = frame.astype({"site": "string", "y": float, "g": "string"})
    frame.to_parquet(folder / "all.parquet", index=False)
    study = load(folder / "all.parquet", split_by="site", where="true")
    groups = dict(iter(frame.groupby(frame.site.fillna("(missing)"))))
    assert sorted(study.parts) == sorted(groups)
    for part, group in groups.items():
        group.to_parquet(folder / "one.parquet", index=False)
        alone = load(folder / "one.parquet", ["y", "g"])
        assert values(study.frame(["y", "g"], part)) == values(group[["y", "g"]])
        pd.testing.assert_frame_equal(study.frame(["y", "g"], part), alone.frame())
        assert study.fingerprint(["y", "g"], part) == alone.fingerprint(["g", "y"])


@pytest.mark.parametrize(
    ("column", "parts"),
    [
        ([10.0, 9.0, np.nan, 9.5], ["9", "9.5", "10", "(missing)"]),
        (["s10", "s9", "", "S1"], ["S1", "s9", "s10", "(missing)"]),
        ([date(2024, 2, 1), date(2024, 1, 1)], ["2024-01-01", "2024-02-01"]),
    ],
)
def test_parts_are_named_plainly_in_natural_order(tmp_path, column, parts):
    assert list(load(parquet(tmp_path / "a.parquet", site=column), split_by="site").parts) == parts


def test_appending_to_one_site_changes_only_its_fingerprint(file):
    def fingerprints():
        study = load(file, split_by="site")
        return [study.fingerprint(["y", "g"], part) for part in ("9", "10", None)]

    before = fingerprints()
    # The new row also turns the integers into floats, and brings a new first level.
    parquet(file, site=[10, 9, 10, 9, 10], y=[1, 2, 3, 4, 5.5], g=list("mnnna"))
    assert [old == new for old, new in zip(before, fingerprints(), strict=True)] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("where", [None, "true"])
def test_a_rewrite_of_the_same_size_and_time_is_noticed_in_its_columns_only(file, where):
    before, stat = load(file, where=where), file.stat()
    parquet(file, site=[10, 9, 10, 9], y=[1, 3, 2, 4], g=list("mnnn"))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert file.stat().st_size == stat.st_size
    after = load(file, where=where)
    assert after.fingerprint(["y"]) != before.fingerprint(["y"])
    assert after.fingerprint(["g", "site"]) == before.fingerprint(["g", "site"])


def test_fingerprints_tell_near_misses_apart(tmp_path):
    columns = [[0, 1], [None, 1], ["0", "1"], ["", "01"], [None, "01"], [2**60, 1], [2**60 + 1, 1]]
    found = {load(parquet(tmp_path / "a.parquet", x=x)).fingerprint(["x"]) for x in columns}
    assert len(found) == len(columns)


def test_every_study_gets_the_same_coding(tmp_path):
    one = load(parquet(tmp_path / "1.parquet", g=["c", "b"], k=[3, 2]))
    two = load(parquet(tmp_path / "2.parquet", g=["a", "c", None], k=[1.0, 3.0, None]))
    levels = gather_levels({name: each.levels(name) for name in "gk"} for each in (one, two))
    assert repr(levels) == "{'g': ['a', 'b', 'c'], 'k': [1, 2, 3]}"
    first, second = one.frame(levels=levels), two.frame(levels=levels)
    assert list(first.dtypes) == list(second.dtypes)
    assert (list(first.g.cat.codes), list(second.k.cat.codes)) == ([2, 1], [0, 2, -1])


def test_levels_never_turn_a_value_into_a_missing_one(file):
    frame = load(file).frame(["g", "y"], levels={"g": ["n"], "y": ["low", "high"]})
    assert values(frame) == {"g": list("mnnn"), "y": [1, 2, 3, 4]}


def test_require_names_the_file_and_a_near_match(file):
    with pytest.raises(ColumnError, match=r"a\.parquet has no column 'sit'. Did you mean 'site'"):
        load(file, ["y"]).require(["y", "sit"])


@pytest.mark.parametrize(("mapped", "scans"), [(True, 0), (False, 1)])
def test_a_worker_scans_at_most_once_for_all_parts(file, tmp_path, monkeypatch, mapped, scans):
    study = load(file, split_by="site")
    sent = pickle.dumps(share(study, tmp_path if mapped else None))
    calls, read = [], fetching.read_small_parquet
    monkeypatch.setattr(fetching, "read_small_parquet", lambda *a: calls.append(a) or read(*a))
    for part in (*study.parts, None):
        pd.testing.assert_frame_equal(pickle.loads(sent).frame(part=part), study.frame(part=part))
    assert len(calls) == scans


def test_a_worker_refuses_a_file_that_changed_since_planning(file):
    shared = share(load(file))
    parquet(file, site=[1], y=[1], g=["m"])
    with pytest.raises(SourceError, match="changed while the audit ran"):
        shared.frame()


def test_a_study_without_room_for_its_copy_is_read_from_its_source(file, tmp_path, monkeypatch):
    study, folder = load(file), tmp_path / "rows"
    folder.mkdir()
    first = share(study, folder)

    def fill_the_disk(stream, schema):
        stream.write(bytes(1 << 20))
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("pyarrow.ipc.new_stream", fill_the_disk)
        second = share(study, folder)
    assert second.copy is None
    assert list(folder.iterdir()) == [first.copy]
    for shared in (first, second, share(study, folder)):
        pd.testing.assert_frame_equal(shared.frame(), study.frame())
