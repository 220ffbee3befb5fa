"""A folder that is partitioned by the column of `each`."""

import os

import pandas as pd
import pytest

from flows.scanning.reading import read_catalog
from tests.flows.helpers import parse_spec

SPEC = """
name = "fleet"
studies = [{ name = "tests", path = "tests", each = { column = "id" }%s }]
estimands = [{ name = "y", kind = "mean", column = "y", threshold = 0, directions = ["day"] }]
"""


@pytest.fixture
def folder(tmp_path):
    rows = pd.DataFrame({"id": ["a b", "c", "d"] * 4, "day": [1, 2] * 6, "y": range(12)})
    rows.to_parquet(tmp_path / "tests", partition_cols=["id", "day"])
    return tmp_path


def sizes(catalog):
    return {rows.name: rows.size for rows in catalog.slices()}


def test_a_bad_file_fails_its_own_partition(folder):
    [file] = folder.glob("tests/id=c/day=1/*")
    file.write_bytes(b"PAR1")
    os.utime(file, (0, 0))
    catalog = read_catalog(parse_spec(SPEC % "", folder), None)
    assert sizes(catalog) == {"tests/a b": 4, "tests/d": 4}
    assert list(catalog.unreadable) == ["tests/c"] and file.name in catalog.unreadable["tests/c"]
    assert "day" in catalog.studies["tests/d"].columns


def test_where_can_use_the_column_that_the_folders_name(folder):
    catalog = read_catalog(parse_spec(SPEC % ", where = \"id <> 'c'\"", folder), None)
    assert (sizes(catalog), catalog.unreadable) == ({"tests/a b": 4, "tests/d": 4}, {})
