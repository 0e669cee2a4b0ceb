"""A column that is added with a default: the rows get its value in one commit, which the feed shows as updates."""

from collections import Counter

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.delta.files import writer
from tailrace.delta.write import alter
from tailrace.delta.write.transaction import Transaction
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, INSERT, ChangeBatch, ChunkEnd, IncrementalStart, SnapshotRows
from tailrace_pipeline.transport.kafka import codec
from tailrace_sinks.feed.batches import Operation, batches_of
from testbed.compare import assert_feed_replays, assert_same_rows, bag, rows_of
from tests.sinks.mirror.model import COLUMNS, MirrorRig, Model, after, altered, rows_as_bag

SAME = {name: name for name in COLUMNS}
PARTITIONED = '[sources.shop.table.t]\npartition_by = ["flag"]'


def used(home, key=("id",), options="", encryption=True):
    """A table of several files, some with deletion vectors."""
    model = Model(1, key)
    rig = MirrorRig(home, options, encryption)
    rig.send(*model.snapshot())
    for _ in range(4):
        events = [event for _ in range(4) for event in model.transaction(truncates=0)]
        rig.commit(ChangeBatch(events, after(model.last)))
    assert any(file.deletion_vector for file in rig.delta.log.snapshot().files.values())
    return model, rig


def add_state(model, value="new"):
    return altered(model, SAME | {"state": None}, defaults={"state": value}, state=pa.string())


@pytest.mark.parametrize(("key", "options"), [(("id",), ""), ((), ""), (("id",), PARTITIONED), ((), PARTITIONED)])
def test_the_feed_and_the_sinks_show_one_update_for_each_row(tmp_path, key, options):
    model, rig = used(tmp_path, key, options)
    version = rig.last_commit().version + 1
    earlier = [row | {"state": None} for row in model.rows]
    change = add_state(model, "a secret")
    rig.send(codec.decode(codec.encode(change), type(change)))
    assert (rig.last_commit().version, rig.last_commit().bodies("cdc")) == (version, [])
    rig.assert_holds(model.rows)
    kinds = rig.sql(f"SELECT _change_type FROM table_changes('shop.t', {version})")["_change_type"].to_pylist()
    assert Counter(kinds) == dict.fromkeys(["update_preimage", "update_postimage"], len(earlier))
    entry = rig.warehouse.catalog.find_table("shop", "t")
    batches = list(batches_of(entry, FeedCursor(rig.delta, version).advance(), 0))
    assert {(batch.operation, batch.key) for batch in batches} == {(Operation.UPDATE, key)}
    for side, rows in (("before", earlier), ("after", model.rows)):
        found = bag(row for batch in batches for row in rows_of(getattr(batch, side)))
        assert_same_rows(rows_as_bag(rows, model.table.schema), found, side)
    assert not any(b"a secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    rig.commit(model.batch((DELETE, model.rows.pop())))
    rig.assert_holds(model.rows)


@pytest.mark.parametrize("options", ["", PARTITIONED])
def test_another_reader_gets_the_rows_and_a_feed_that_replays(tmp_path, options):
    model, rig = used(tmp_path, options=options, encryption=False)
    rig.send(add_state(model))
    other = DeltaTable(rig.location("shop.t"))
    rows = pa.table(QueryBuilder().register("t", other).execute("SELECT * FROM t").read_all())
    assert_same_rows(rows_as_bag(model.rows, model.table.schema), bag(rows_of(rows)), "deltalake")
    assert_feed_replays(pa.table(other.load_cdf(starting_version=0).read_all()), rig.table("t"))


def test_every_type_has_a_default_and_the_feed_outlives_later_renames(tmp_path):
    model, rig = used(tmp_path)
    types = {f"new_{name}": kind for name, (kind, _) in COLUMNS.items()}
    defaults = {f"new_{name}": values[-2] for name, (_, values) in COLUMNS.items()} | {"new_code": None}
    columns = {"id": "id", "b": "body"} | dict.fromkeys(types)
    rig.send(altered(model, columns, defaults=defaults, id=pa.decimal128(20, 0), **types))
    rig.assert_holds(model.rows)
    rig.send(altered(model, {"id": "id", "new_flag": "new_day", "b": "new_tags", "new_day": "b"}))
    rig.assert_holds(model.rows)


def test_null_defaults_and_empty_tables_touch_no_file(tmp_path):
    model, rig = used(tmp_path)
    files = rig.delta.log.snapshot().files
    rig.send(add_state(model, None))
    assert rig.delta.log.snapshot().files == files
    model.rows = []
    rig.send(*model.snapshot(), altered(model, SAME | {"n": None}, defaults={"n": 1}, n=pa.int8()))
    rig.commit(model.batch((INSERT, {"id": 1})))
    rig.assert_holds([{"id": 1}])


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_crash_leaves_all_of_the_change_or_none(tmp_path, monkeypatch, is_committed):
    model, rig = used(tmp_path)
    version = rig.last_commit().version
    change = add_state(model)
    commit = Transaction.commit

    def crash(*arguments):
        if is_committed:
            commit(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", crash)
        with pytest.raises(KeyboardInterrupt):
            rig.send(change)
    rig.restart(may_have_zombie=True)
    rig.send(change)
    assert (rig.state.state, rig.last_commit().version) == (State.STREAMING, version + 1)
    rig.assert_holds(model.rows)


def test_a_large_default_is_copied_for_a_few_rows_at_a_time(tmp_path, monkeypatch):
    model, rig = used(tmp_path)
    monkeypatch.setattr(alter, "_DEFAULTS_BYTES", 250_000)
    monkeypatch.setattr(writer, "FILE_BYTES", 250_000)
    rig.send(add_state(model, "x" * 100_000))
    assert max(file.live_rows for file in rig.delta.log.snapshot().files.values()) == 2
    rig.assert_holds(model.rows)


def test_a_snapshot_that_starts_again_finds_the_default_in_the_rows_that_it_had_read(tmp_path):
    model = Model(0)
    model.rows = [{"id": 1}, {"id": 2}]
    rig = MirrorRig(tmp_path)
    chunk = SnapshotRows("t", pa.RecordBatch.from_pylist(model.rows[:1], model.table.schema))
    rig.commit(IncrementalStart(model.table, after(0)), chunk, ChunkEnd("t", "1", after(0)))
    rig.send(add_state(model))
    assert rig.state.state is State.PENDING
    rig.send(*model.snapshot())
    assert rig.rows(f"SELECT id, _change_type FROM table_changes('shop.t', {rig.last_commit().version})") == [
        (2, "insert")
    ]
    rig.assert_holds(model.rows)
