"""No file that may hold a study's rows is passed over, and none counts twice."""

import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.warehouse.helpers import load, parquet, values
from warehouse.errors import SourceError
from warehouse.sources import Source, each_file, load_study


@pytest.fixture
def folder(tmp_path):
    for y, site in enumerate("ab"):
        parquet(tmp_path / "data" / f"site={site}" / "0.parquet", y=[y])
    return tmp_path / "data"


@pytest.fixture(params=["", "**/*.parquet", "*/*.parquet"])
def path(request, folder):
    return folder / request.param


def test_a_linked_folder_is_read_and_a_loop_ends(folder, path, tmp_path):
    (folder / "site=c").symlink_to(parquet(tmp_path / "far" / "0.parquet", y=[2]).parent)
    (folder / "site=a" / "up").symlink_to(folder)
    assert values(load(path).frame()) == {"y": [0, 1, 2], "site": ["a", "b", "c"]}


@pytest.mark.parametrize("link", ["site=c", "site=a/1.parquet"])
def test_a_dangling_link_is_refused_with_its_path(folder, path, link):
    (folder / link).symlink_to(folder / "gone")
    with pytest.raises(SourceError, match=f"{link} is a link that leads nowhere"):
        load(path)


def test_an_unreadable_partition_is_refused_with_its_path(path, monkeypatch):
    def iterdir(self, allowed=Path.iterdir):  # root could read it whatever its mode
        if self.name == "site=b":
            raise PermissionError(13, "Permission denied", str(self))
        return allowed(self)

    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(SourceError, match="site=b: permission was denied"):
        load(path)


def test_a_streaming_sink_has_only_the_files_in_its_log(folder, path):
    (log := folder / "_spark_metadata").mkdir()
    batches = {"9.compact": "site=a/0", "10": "site=b/part-1", ".11.tmp": "site=a/part-2"}
    for batch, file in batches.items():
        parquet(folder / f"{file}.parquet", y=[len(batch)])
        (log / batch).write_text(f'v1\n{{"path":"s3a://old/{file}.parquet","action":"add"}}')
    (folder / "site=b" / "0.parquet").rename(folder / "site=b" / "part-left.parquet")
    assert values(load(path).frame()) == {"y": [9, 2], "site": ["a", "b"]}
    assert values(load(folder / "site=b").frame()) == {"y": [2]}
    parquet(folder / "site=b" / "backfill.parquet", y=[7])
    assert values(load(folder.rename(folder.with_name("table=t"))).frame())["y"] == [9, 7, 2]


def test_a_link_to_a_partition_does_not_double_its_rows(folder, path):
    (folder / "site=latest").symlink_to(folder / "site=b")
    with pytest.raises(SourceError, match="would count twice"):
        load(path)


@pytest.mark.parametrize("name", ["1.parquet", "000000_0"])
def test_a_file_in_a_partition_that_cannot_be_read_is_named(folder, name):
    (folder / "site=b" / name).write_bytes(b"PAR1")
    with pytest.raises(SourceError, match=f"site=b/{name}"):
        load(folder)


@pytest.fixture
def delta(tmp_path):
    table = tmp_path / "lake" / "trial"
    for mode, y in [("error", [9, 9]), ("overwrite", [1, 2]), ("append", [3, 4])]:
        write_deltalake(table, pa.table({"y": y, "k": [5, 5]}), mode=mode, partition_by=["k"])
    return table


def test_a_delta_table_gives_its_current_rows(delta):
    assert values(load(delta).frame()) == {"y": [1, 2, 3, 4], "k": [5] * 4}
    DeltaTable(delta).delete("y = 4")
    assert sorted(load(delta.parent, where="y > 1").frame().y) == [2, 3]


def test_a_delta_table_with_deletion_vectors_is_read(tmp_path):
    settings = {"delta.enableDeletionVectors": "true"}
    write_deltalake(tmp_path, pa.table({"y": [3, 1, 2], "g": list("abc")}), configuration=settings)
    DeltaTable(tmp_path).delete("y = 2")
    assert values(load(tmp_path, ["y"]).frame()) == {"y": [1, 3]}


@pytest.mark.parametrize("inside", ["**/*.parquet", "k=5", "k=5/*.parquet"])
def test_a_delta_tables_files_are_not_read_as_plain_parquet(delta, inside):
    with pytest.raises(SourceError, match="is a Delta table"):
        load(delta / inside)


def test_without_its_library_a_delta_table_is_refused(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(SourceError, match="`delta` extra"):
        load(delta)


def test_an_iceberg_table_is_refused(tmp_path):
    parquet(tmp_path / "data" / "0.parquet", y=[1])
    (tmp_path / "metadata").mkdir()
    assert load(tmp_path).rows() == 1
    (tmp_path / "metadata" / "v1.metadata.json").touch()
    with pytest.raises(SourceError, match="Iceberg table"):
        load(tmp_path)


def test_each_file_is_a_study_that_fails_alone(delta, write):
    lake = delta.parent
    parquet(lake / "test 10.parquet", y=[1])
    parquet(lake / "old" / "test 10.parquet", y=[2])
    write("y,k\n3,1\n", "lake/test 9.csv")
    write("PAR1", "lake/cut.parquet")
    (lake / "gone.parquet").symlink_to(lake / "nowhere")
    found = {}
    for source in each_file(Source(name="ab", path=lake)):
        try:
            found[source.name] = load_study(source, ["y"]).frame().y.tolist()
        except SourceError as error:
            found[source.name] = source.path.name in str(error)
    assert found == {
        "ab/cut": True,
        "ab/gone": True,
        "ab/old/test 10": [2],
        "ab/test 9": [3],
        "ab/test 10": [1],
        "ab/trial": [1, 2, 3, 4],
    }
