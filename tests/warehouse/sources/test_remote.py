"""S3, Delta and PostgreSQL give a local file's rows, and never give away a secret."""

import socketserver
import threading
import traceback
from datetime import datetime
from uuid import uuid4

import boto3
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from moto import settings as moto_settings

from flows.errors import SpecError
from tests.flows.helpers import parse_spec
from tests.warehouse.helpers import HOSTILE, load, values
from warehouse.errors import SourceError, TransientReadError
from warehouse.sources import Source, each_file, share

rng = np.random.default_rng(0)
TRIAL = pd.DataFrame(
    {
        "y": np.where(rng.random(500) < 0.1, np.nan, rng.normal(size=500)),
        "arm": rng.choice(["control", "drüg"], 500),
        "age": rng.integers(20, 80, 500),
        "smoker": rng.random(500) < 0.3,
        "seen": pd.date_range("2024-01-01", periods=500, unit="us"),
    }
)


@pytest.fixture
def bucket(s3):
    return boto3.resource("s3", endpoint_url=s3).create_bucket(Bucket=uuid4().hex)


def to_delta(bucket, frame):
    url = f"s3://{bucket.name}/delta"
    write_deltalake(url, frame, mode="overwrite", storage_options={"aws_allow_http": "true"})
    return url


def test_one_study_is_the_same_wherever_it_lives_and_a_change_is_seen(tmp_path, bucket, postgres):
    def fingerprints(frame):
        frame.to_parquet(tmp_path / "a.parquet")
        write_deltalake(tmp_path / "delta", frame, mode="overwrite")
        bucket.upload_file(tmp_path / "a.parquet", "a [1].parquet")
        with postgres.connect() as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("trial", pa.Table.from_pandas(frame), mode="replace")
        keys = {"where": "y > -2", "derive": {"old": "age > 60"}}
        studies = [
            load(tmp_path / "a.parquet", **keys),
            load(tmp_path / "delta", **keys),
            load(f"s3://{bucket.name}/a [1].parquet", **keys),
            load(to_delta(bucket, frame), **keys),
            load(postgres.url, table="trial", **keys),
            load(postgres.url, query="SELECT * FROM trial; -- all", **keys),
        ]
        for study in studies:
            pd.testing.assert_frame_equal(share(study).frame(), studies[0].frame())
            assert study.account == studies[0].account
        return {study.fingerprint(study.columns) for study in studies}

    before, after = fingerprints(TRIAL), fingerprints(TRIAL.assign(age=TRIAL.age + 1))
    assert (len(before), len(after), len(before | after)) == (1, 1, 2)


def test_a_bucket_is_searched_like_a_folder(bucket):
    for key, y in {"t/site=a/0.parquet": 1, "t/site=b/0.parquet": 2, "t/_tmp/0.parquet": 9}.items():
        bucket.put_object(Key=key, Body=pd.DataFrame({"y": [y]}).to_parquet())
    url = f"s3://{bucket.name}/t"
    for path in (url, f"{url}/", f"{url}/**/*.parquet"):
        assert values(load(path).frame()) == {"y": [1, 2], "site": ["a", "b"]}
    bucket.put_object(Key="t/cut.parquet", Body=b"PAR1")
    with pytest.raises(SourceError, match=f"Cannot read {url}/cut.parquet"):
        load(url)
    sources = each_file(Source(name="s", path=url))
    assert [each.name for each in sources] == ["s/cut", "s/site=a/0", "s/site=b/0"]
    assert load(sources[2].path).frame().y.tolist() == [2]
    with pytest.raises(SourceError, match="Did you mean 't'"):
        load(f"{url}t")


def test_postgres_types_keep_what_they_say(postgres):
    name = HOSTILE[0].replace('"', '""')
    postgres.run(
        "CREATE SCHEMA mart",
        "CREATE TYPE dose AS ENUM ('none', 'low', 'high')",
        f"""CREATE TABLE mart."Visits" AS SELECT 1.25::numeric(9, 2) * k AS price,
            (1e17 + k)::numeric(38, 0) AS id, (ARRAY['high', 'none'])[k]::dose AS dose,
            'ab'::char(5) AS code, md5('a')::uuid AS uuid, interval '36 hours' AS wait,
            timestamptz '2024-01-31 12:00+02' AS moment, point(1, 2) AS spot, k AS "{name}"
        FROM generate_series(1, 2) AS k""",
    )
    study = load(postgres.url, table="mart.visits")
    assert values(study.frame(["price", "id", "code", "wait", "moment", HOSTILE[0]])) == {
        "price": [1.25, 2.5],
        "id": [10**17 + 1, 10**17 + 2],
        "code": ["ab"] * 2,
        "wait": [1.5] * 2,
        "moment": [datetime(2024, 1, 31, 10)] * 2,
        HOSTILE[0]: [1, 2],
    }
    assert (study.levels("dose"), study.columns["uuid"]) == (["none", "high"], "text")
    with pytest.raises(SourceError, match=r"Did you mean 'mart\.Visits'"):
        load(postgres.url, table="mart.visit")


def test_a_query_cannot_write(postgres):
    postgres.run("CREATE SEQUENCE counter")
    with pytest.raises(SourceError, match="read-only"):
        load(postgres.url, query="SELECT nextval('counter') AS y")


def failure(path, **keys):
    """The error, and all that a log would show of it."""
    with pytest.raises(SourceError) as caught:
        load(path, ["y"], **keys)
    return caught.value, "".join(traceback.format_exception(caught.value, limit=0))


def test_a_password_comes_from_where_the_spec_says(postgres, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "wrong-horse")
    monkeypatch.setenv("MINE", postgres.password)
    keys = {"query": "SELECT 1 AS y"}
    assert load(postgres.url, credentials={"env": "MINE"}, **keys).rows() == 1
    secrets = {"db": postgres.password}.get
    assert (
        load(postgres.url, credentials={"prefect": "db"}, load_secret=secrets, **keys).rows() == 1
    )
    error, log = failure(postgres.url, **keys)
    assert "password was refused" in log and "wrong-horse" not in log
    assert not isinstance(error, TransientReadError)
    assert "'UNSET' is not set" in failure(postgres.url, credentials={"env": "UNSET"}, **keys)[1]


def test_a_secret_that_the_server_echoes_is_hidden(postgres):
    _, log = failure(postgres.url, query=f"SELECT '{postgres.password}'::int AS y")
    assert "invalid input" in log and "s3cr" not in log


def test_a_dropped_connection_gives_no_part_of_the_rows(postgres):
    query = """SELECT CASE WHEN k < 200000 THEN k
        ELSE pg_terminate_backend(pg_backend_pid())::int END AS y
        FROM generate_series(1, 300000) AS k"""
    error, log = failure(postgres.url, query=query)
    assert isinstance(error, TransientReadError)
    assert "connection failed or was dropped" in log and "s3cr" not in log


def test_a_store_that_hangs_up_is_worth_another_try(s3):
    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            error, log = failure(
                "s3://bucket/a.parquet", endpoint=f"http://127.0.0.1:{server.server_address[1]}"
            )
        finally:
            server.shutdown()
    assert isinstance(error, TransientReadError) and "was dropped" in log


def test_wrong_keys_for_s3_are_named_but_not_shown(bucket, monkeypatch):
    url = to_delta(bucket, TRIAL)
    monkeypatch.setenv("MINE", "other-key-id:other-secret")
    assert load(url, credentials={"env": "MINE"}).rows() == 500
    monkeypatch.setattr(moto_settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)
    error, log = failure(url, credentials={"env": "MINE"})
    assert "keys were refused" in log and "other-" not in log
    assert not isinstance(error, TransientReadError)


@pytest.mark.parametrize(
    "keys",
    [
        'path = "postgresql://me:hunter2@db/x"',
        'path = "postgresql://me:hun/ter2hunter2@db/x"',
        'path = "postgresql://db/x?user=me&password=hunter2"',
        'path = "s3://key:hunter2@bucket/x"',
        'path = "postgresql://db/x"\ncredentials = "hunter2"',
        'path = "s3://bucket/x"\nendpoint = "https://key:hunter2@store"',
    ],
)
def test_a_password_typed_into_the_spec_is_refused_without_repeating_it(keys, tmp_path):
    estimand = '[[estimands]]\nname = "m"\nkind = "mean"\ncolumn = "y"\nthreshold = 0'
    with pytest.raises(SpecError, match="credentials") as caught:
        parse_spec(f'name = "a"\n[[studies]]\nname = "s"\n{keys}\n{estimand}', tmp_path)
    assert "hunter2" not in str(caught.value)
