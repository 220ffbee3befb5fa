import json
from datetime import datetime

import numpy as np
import pytest

from svengine.errors import ArgumentError
from tests.warehouse.helpers import HOSTILE, rows, store, unit
from warehouse.errors import WarehouseError
from warehouse.results.prune import prune
from warehouse.results.store import cached_keys, known_keys, stored_rows


def test_a_run_comes_back_through_the_views(warehouse):
    assert rows(warehouse, "SELECT audit, study, rank, estimate FROM rankings") == [
        ("a", "north", 1, 1.0),
        ("a", "south", 2, 2.0),
    ]
    assert rows(warehouse, "SELECT along, s FROM s_values WHERE study = 'south'") == [
        ("overall", 0.9),
        ("z", 0.5),
        ("a", None),
    ]
    assert rows(warehouse, "SELECT started_at, versions ->> 'v' FROM runs") == [
        (datetime(2026, 3, 1, 2, 30), "1")
    ]
    assert rows(warehouse, "FROM changes") == []


def test_reused_results_are_stored_once_and_never_replaced(warehouse):
    store(warehouse, {"north": "k1", "south": "k2", "twin": "k2"}, {"k1": unit(7.0)})
    assert rows(warehouse, "SELECT key, estimate FROM store.units ORDER BY key") == [
        ("k1", 1.0),
        ("k2", 2.0),
    ]
    assert rows(warehouse, "SELECT count(*) FROM store.s_values") == [(6,)]
    assert rows(warehouse, "SELECT count(*) FROM s_values") == [(9,)]


def test_lookups_for_reuse(warehouse, tmp_path):
    assert known_keys(warehouse) == {"k1", "k2"}
    [found] = stored_rows(warehouse, "units", ["k1", "other"])
    assert (found["key"], found["rank_key"]) == ("k1", [0, 0.1, 0.2])
    assert json.loads(found["summary"]) == {"shares": [0.25, 0.75]}
    along = [row["along"] for row in stored_rows(warehouse, "s_values", ["k2"])]
    assert along == ["overall", "z", "a"]
    assert known_keys(tmp_path / "none.duckdb") == set()


def test_a_cache_key_leads_to_the_result_computed_last(warehouse):
    for key in ("first", "second", "first"):
        store(warehouse, {"north": key}, {key: unit() | {"cache": [{"cache_key": "c"}]}})
        assert cached_keys(warehouse) == {"c": key}


def test_views_show_each_audits_latest_run_and_history_shows_all(warehouse):
    store(warehouse, {"west": "k1"}, {}, audit="b")
    store(warehouse, {"south": "k2"}, {})
    latest = rows(warehouse, "SELECT run_id, audit, study FROM rankings")
    assert latest == [(2, "b", "west"), (3, "a", "south")]
    assert rows(warehouse, "SELECT run_id FROM history") == [(1,), (1,), (2,), (3,)]
    assert rows(warehouse, "SELECT previous_run_id FROM runs") == [(None,), (None,), (1,)]
    assert rows(warehouse, "SELECT change, study FROM changes") == [("vanished", "north")]


def test_changes_lists_each_kind_once(warehouse):
    before = dict.fromkeys(["same", "drifts", "moves", "turns", "leaves", "breaks"], "k1")
    store(warehouse, before, {}, failures=["still broken"])
    after = {"same": "k1", "drifts": "d", "moves": "m", "turns": "t", "joins": "k1"}
    results = {"d": unit(1.4), "m": unit(0.4), "t": unit(9.0, "fragile")}
    store(warehouse, after, results, failures=["still broken", "breaks"])
    assert rows(warehouse, "SELECT change, study, estimate_before, estimate FROM changes") == [
        ("new_failure", "breaks", 1.0, None),
        ("verdict", "turns", 1.0, 9.0),
        ("moved", "moves", 1.0, 0.4),
        ("vanished", "leaves", 1.0, None),
        ("new", "joins", None, 1.0),
    ]


def test_transfers_and_pools_have_views(warehouse):
    results = {
        "t": {"transfers": [{"estimate": 3.0}], "balance": [{"variable": "age", "source": 30.0}]},
        "p": {"pools": [{"k": 2, "tau2": 0.5}], "pool_studies": {"study": ["south", "north"]}},
    }
    lists = {
        "run_transfers": [{"source": "north", "target": "south", "key": "t"}],
        "run_pools": [{"estimand": "e", "key": "p"}],
    }
    store(warehouse, {}, results, **lists)
    assert rows(warehouse, "SELECT target, estimate FROM transfers") == [("south", 3.0)]
    assert rows(warehouse, "SELECT source, source_value FROM balance") == [("north", 30.0)]
    assert rows(warehouse, "SELECT estimand, k, tau2 FROM meta_analyses") == [("e", 2, 0.5)]
    assert rows(warehouse, "SELECT study FROM meta_studies") == [("south",), ("north",)]


def test_hostile_names_and_paths_stay_text(tmp_path):
    path = tmp_path / 'it\'s [a] "folder"; *' / "warehouse.duckdb"
    store(path, dict.fromkeys(HOSTILE, "k"), {"k": unit()}, audit=HOSTILE[0])
    assert rows(path, "SELECT audit, study FROM rankings") == [(HOSTILE[0], s) for s in HOSTILE]


def test_a_run_that_refers_to_a_lost_result_is_not_stored(warehouse):
    before = warehouse.read_bytes()
    with pytest.raises(WarehouseError, match="no longer in"):
        store(warehouse, {"north": "gone", "south": "new"}, {"new": unit()})
    assert warehouse.read_bytes() == before


def test_prune_keeps_what_remaining_runs_use_and_frees_the_rest(warehouse):
    noise = np.random.default_rng(0).random(300_000).tolist()
    store(warehouse, {"north": "big"}, {"big": unit() | {"curves": {"kl": noise}}})
    store(warehouse, {"north": "k1"}, {}, audit="b")
    store(warehouse, {"north": "k3"}, {"k3": unit()})
    before = warehouse.stat().st_size
    assert prune(warehouse, keep=1) == 2
    assert warehouse.stat().st_size < before - 2_000_000
    assert known_keys(warehouse) == {"k1", "k3"}
    assert rows(warehouse, "SELECT run_id, key FROM rankings") == [(3, "k1"), (4, "k3")]
    assert store(warehouse, {"north": "k3"}, {}) == 5


def test_prune_refuses_to_keep_nothing_or_an_unknown_audit(warehouse):
    with pytest.raises(ArgumentError, match="At least one"):
        prune(warehouse, keep=0)
    with pytest.raises(ArgumentError, match="no audit 'A'"):
        prune(warehouse, keep=1, audit="A")
