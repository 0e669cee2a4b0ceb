"""Compaction and vacuum between, and in the middle of, a binlog table's commits."""

import random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from prometheus_client import REGISTRY

from tailrace.base import failpoints
from tailrace.delta.log.actions import DataFile, Metadata, Protocol
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.compaction_policy import due_groups
from tailrace.index import segments
from tailrace.index.key_store import KeyStore
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE, ChangeBatch
from testbed.compare import bag, rows_of
from tests.sinks.mirror.model import SCHEMA, Model, after, rows_as_bag
from tests.tailrace.upkeep.rig import insert, make_round, operations, prepared_compaction, started

KEYS = [("id",), ("id", "code"), ()]
LAYOUTS = ["", "deletion_vectors = false", '[sources.shop.table.t]\npartition_by = ["flag"]']


def once_at(monkeypatch, point, action):
    """As another process would: the writer's turn does not keep out its own thread."""

    def observe(name):
        if name == point:
            failpoints.observer = None
            action()

    monkeypatch.setattr(failpoints, "observer", observe)


def spy_on(monkeypatch, method):
    calls = []
    original = getattr(KeyStore, method)
    monkeypatch.setattr(KeyStore, method, lambda store, *what: (calls.append(what), original(store, *what))[1])
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(0, 1)
def test_the_table_equals_its_model_however_they_interleave(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_GONE_ROWS_ALWAYS_ALLOWED", 0)
    model = Model(seed, KEYS[seed % 3], whole_before=seed % 2 == 0)
    layout = LAYOUTS[seed // 2]
    model, rig = started(tmp_path, "small_files = 3", model, layout, encryption=seed in (1, 4))
    table = rig.delta
    prepared = []
    for _ in range(30):
        roll = model.random.random()
        if roll < 0.35:
            prepared.append(prepared_compaction(table))
        elif roll < 0.45:
            make_round(rig.warehouse)
        elif roll < 0.65 and prepared:
            prepared.pop(0)()
        elif roll < 0.9 and prepared:
            once_at(monkeypatch, "all-files", prepared.pop())
        if model.random.random() < 0.1:
            model.transaction(truncates=0)
            rig.send(*model.snapshot())
        else:
            rig.commit(ChangeBatch(model.transaction(), after(model.last)))
        assert rig.state.state is State.STREAMING
    assert "OPTIMIZE" in operations(table)
    rig.assert_holds(model.rows)
    if seed not in (1, 4):
        query = QueryBuilder().register("t", DeltaTable(table.storage.location))
        found = pa.table(query.execute("SELECT * FROM t").read_all())
        assert bag(rows_of(found.select(SCHEMA.names))) == rows_as_bag(model.rows)


def test_the_index_follows_a_compaction_and_reads_none_of_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_GONE_ROWS_ALWAYS_ALLOWED", 0)
    model, rig = started(tmp_path)
    insert(model, rig, *range(6))
    commit = prepared_compaction(rig.delta)
    rig.commit(model.batch((DELETE, {"id": 0}), (DELETE, {"id": 3})))
    (compacted,) = commit().data.files
    read = spy_on(monkeypatch, "_read_keys")
    rebuilt = spy_on(monkeypatch, "__init__")
    rig.commit(model.batch((DELETE, {"id": 4}), (DELETE, {"id": 1}), (INSERT, {"id": 3})))
    assert rig.rows("SELECT id FROM shop.t ORDER BY id") == [(2,), (3,), (5,)]
    assert (compacted.stored_rows, compacted.live_rows) == (6, 4)
    assert (rebuilt, read) == ([], [])


@pytest.mark.parametrize("is_during_the_commit", [False, True])
def test_optimize_and_vacuum_by_hand_cost_the_writer_no_restart(tmp_path, monkeypatch, is_during_the_commit):
    model, rig = started(tmp_path)
    insert(model, rig, *range(4))
    rebuilt = spy_on(monkeypatch, "__init__")

    def by_hand():
        rig.sql("OPTIMIZE shop.t; VACUUM shop.t RETAIN 0 HOURS")

    once_at(monkeypatch, "all-files", by_hand) if is_during_the_commit else by_hand()
    rig.commit(model.batch((DELETE, {"id": 1}), (DELETE, {"id": 3})))
    assert (operations(rig.delta)[-3:], rebuilt) == (["OPTIMIZE", "VACUUM", "MERGE"], [])
    assert rig.rows("SELECT id FROM shop.t ORDER BY id") == [(0,), (2,)]
    # The lost attempt has left nothing behind.
    assert len([file for file in rig.delta.storage.walk() if not file.path.startswith("_")]) == 2


def test_a_reread_outlasts_upkeep_that_comes_while_it_reads(tmp_path):
    model, rig = started(tmp_path)
    insert(model, rig, *range(4))
    model.rows.pop()
    start, *rest = model.snapshot()
    rig.send(start)
    rig.sql("OPTIMIZE shop.t; VACUUM shop.t RETAIN 0 HOURS")
    rig.send(*rest)
    assert rig.rows(f"SELECT _change_type, id FROM table_changes('shop.t', {rig.last_commit().version})") == [
        ("delete", 3)
    ]
    assert rig.state.state is State.STREAMING


def test_commits_feed_the_counters(tmp_path):
    def counts():
        labels = [{"source": "shop", "table": "t", "operation": name} for name in ("insert", "update", "delete")]
        found = [REGISTRY.get_sample_value("tailrace_rows_total", each) for each in labels]
        found.append(REGISTRY.get_sample_value("tailrace_commits_total", {"outcome": "committed"}))
        return [*found, REGISTRY.get_sample_value("tailrace_commit_duration_seconds_count", {"source": "shop"})]

    model, rig = started(tmp_path)
    insert(model, rig, 1, 2)
    before = counts()
    update = [(UPDATE_BEFORE, {"id": 2}), (UPDATE, {"id": 2, "code": "a"})]
    rig.commit(
        model.batch((DELETE, {"id": 1}), *update, *((INSERT, {"id": id_}) for id_ in (3, 4, 5)), (DELETE, {"id": 5}))
    )
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 1, 1, 1, 1]


def test_tiers_bound_both_the_files_and_what_is_rewritten():
    def file(rows):
        tags = {"tailrace.full": "true"} if rows * 100 > 8 * 2**20 else {}
        return DataFile(str(chance.random()), {}, rows * 100, 0, f'{{"numRecords":{rows}}}', tags)

    chance = random.Random(0)
    files = []
    loaded = 0
    rewritten = 0
    for _ in range(3000):
        files.append(file(chance.choice([1, 10, 300])))
        loaded += files[-1].size
        snapshot = Snapshot(0, 0, Protocol(1, 4), Metadata("", ""), {it.path: it for it in files}, {}, {})
        for group in due_groups(snapshot, 16, 0):
            files = [*(it for it in files if it not in group), file(sum(it.stored_rows for it in group))]
            rewritten += files[-1].size
        assert len(files) < 25
    assert 1 < rewritten / loaded < 6
