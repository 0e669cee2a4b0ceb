"""When a table stops following the log, what it says, and how it comes back."""

import shutil

import pyarrow as pa
import pytest
from msgspec.structs import replace

from tailrace.errors import CommitConflict
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import (
    DELETE,
    INSERT,
    UPDATE,
    UPDATE_BEFORE,
    Blocked,
    CapturedTables,
    ChangeBatch,
    StreamStart,
    UnloggedChange,
)
from tailrace.stream.positions import TransactionId
from tailrace.stream.reasons import IS_NEW, RESYNC_ASKED
from tests.sinks.mirror.model import SCHEMA, MirrorRig, Model, after

ROWS = [{"id": 1, "code": "a"}, {"id": 2, "code": "b"}]


@pytest.fixture
def model():
    model = Model(0)
    model.rows = ROWS
    return model


@pytest.fixture
def rig(tmp_path, model):
    rig = MirrorRig(tmp_path)
    rig.send(*model.snapshot())
    return rig


def follows_log(rig):
    rig.restart()
    return [table.name for table in rig.mirror.stream_state().following()] == ["t"]


@pytest.mark.parametrize(
    "images",
    [[(DELETE, {"id": 7})], [(INSERT, {"id": 1})], [(INSERT, {"id": 7}), (INSERT, {"id": 7})]],
    ids=["missing", "present", "twice"],
)
def test_a_log_that_contradicts_the_table_asks_for_a_reread(rig, model, images):
    rig.commit(model.batch(*images))
    assert rig.state.state is State.PENDING
    assert rig.state.requested_at
    assert not follows_log(rig)
    rig.assert_holds(ROWS)


def test_an_unexplained_change_stops_the_table_until_it_is_reread(rig, model):
    rig.commit(
        model.batch((INSERT, {"id": 3})), ChangeBatch([UnloggedChange("t", TransactionId("log", 2), "DDL")], after(2))
    )
    assert (rig.state.state, rig.state.reason, rig.progress.checkpoint().position) == (State.PENDING, "DDL", after(2))
    assert not follows_log(rig)
    model.last = 2
    model.rows = ROWS[1:]
    rig.commit(*model.snapshot(), ChangeBatch([UnloggedChange("t", TransactionId("log", 2), "DDL")], after(2)))
    assert follows_log(rig)
    rig.assert_holds(ROWS[1:])


@pytest.mark.parametrize(
    "message",
    [Blocked("t", "why", "how"), CapturedTables(()), StreamStart("another", after(0))],
    ids=lambda m: type(m).__name__,
)
def test_a_table_that_left_the_stream_keeps_its_rows_and_takes_no_more(rig, model, message):
    rig.commit(message, model.batch((INSERT, {"id": 3})))
    assert not follows_log(rig)
    rig.assert_holds(ROWS)


def test_a_table_that_was_excluded_for_a_time_is_reread(rig, tmp_path):
    MirrorRig(tmp_path, 'exclude = ["t"]').commit(CapturedTables(()), ChangeBatch([], after(5)))
    assert rig.progress.statuses() == {}
    assert not follows_log(MirrorRig(tmp_path))


def test_a_snapshot_that_never_ended_leaves_nothing(rig, model):
    model.rows = [{"id": 9}]
    model.table = replace(model.table, schema=pa.schema({"id": pa.int32()}))
    rig.commit(*model.snapshot()[:-1])
    assert not follows_log(rig)
    rig.assert_holds(ROWS)


def test_keys_that_collide_block_the_table(rig, model):
    model.rows = [{"id": 1, "code": "a"}, {"id": 1, "code": "b"}]
    rig.send(*model.snapshot())
    assert rig.state.state is State.BLOCKED
    assert "same key (id)" in rig.state.reason


@pytest.mark.parametrize(
    ("options", "columns", "words"),
    [
        ('[sources.shop.table.t]\npartition_by = ["nope"]', ["id", "v"], "no column nope"),
        ("", ["id", "ID"], "letter case"),
        ("", ["id", "_change_type"], "change feed"),
    ],
)
def test_a_table_that_delta_cannot_hold_is_blocked(tmp_path, model, options, columns, words):
    model.table = replace(model.table, schema=pa.schema(dict.fromkeys(columns, pa.int64())))
    rig = MirrorRig(tmp_path, options)
    rig.commit(*model.snapshot())
    assert rig.state.state is State.BLOCKED
    assert words in rig.state.reason


def test_an_added_column_rewrites_only_the_rows_that_have_a_value(rig, model):
    model.table = replace(model.table, schema=SCHEMA.insert(1, pa.field("new column", pa.int32())))
    model.rows = [ROWS[0], ROWS[1] | {"new column": 5}]
    rig.send(*model.snapshot())
    assert rig.rows("SELECT id FROM table_changes('shop.t', 2)") == [(2,), (2,)]
    rig.assert_holds(model.rows)


def test_a_column_that_is_dropped_and_added_again_starts_empty(rig, model):
    model.rows = [{"id": 1}, {"id": 2}]
    for schema in (SCHEMA.remove(1), SCHEMA):
        model.table = replace(model.table, schema=schema)
        rig.send(*model.snapshot())
    assert rig.rows("SELECT code FROM shop.t") == [(None,), (None,)]


def test_the_feed_prints_old_arrays_once_their_column_is_a_string(tmp_path, model):
    rig = MirrorRig(tmp_path)
    model.rows = [{"id": 1, "tags": ["a", "b c", None, 'q"', "null", ""]}, {"id": 2}]
    rig.send(*model.snapshot())
    model.rows = [{"id": 1, "tags": r'{a,"b c",NULL,"q\"","null",""}'}, {"id": 2}]
    model.table = replace(model.table, schema=SCHEMA.set(9, pa.field("tags", pa.string())))
    rig.send(*model.snapshot())
    rig.assert_holds(model.rows)


def test_new_partition_columns_cause_a_reread(rig, model, tmp_path):
    rig = MirrorRig(tmp_path, '[sources.shop.table.t]\npartition_by = ["code"]')
    assert rig.state.reason == "partition_by changed"
    rig.send(*model.snapshot())
    assert rig.delta.log.snapshot().metadata.partition_columns == ("code",)
    rig.assert_holds(ROWS)


def test_an_open_transaction_must_be_rolled_back_before_a_commit(rig, model):
    rig.send(model.batch((INSERT, {"id": 3})), replace(model.batch((INSERT, {"id": 4})), position=None))
    with pytest.raises(AssertionError, match="in two"):
        rig.mirror.commit()
    rig.mirror.roll_back()
    rig.mirror.commit()
    rig.assert_holds([*ROWS, {"id": 3}])


def test_a_replaced_writer_can_save_nothing(rig, model):
    stale = rig.mirror
    batch = model.batch((INSERT, {"id": 3}))
    stale.apply(batch)
    rig.restart(may_have_zombie=True)
    with pytest.raises(CommitConflict):
        stale.commit()
    rig.assert_holds(ROWS)


def test_a_writer_paused_past_its_last_check_loses_the_next_version(rig, model):
    changed = ROWS[0] | {"code": "x"}
    there, back = (
        model.batch((UPDATE_BEFORE, old), (UPDATE, new)) for old, new in [(ROWS[0], changed), (changed, ROWS[0])]
    )
    rig.send(there)
    paused = rig.mirror._set.tables["t"]
    rig.restart(may_have_zombie=True)
    rig.commit(there, back)
    with pytest.raises(CommitConflict):
        paused.commit(there.position)
    rig.assert_holds(ROWS)


def test_a_folder_that_was_put_back_from_a_backup_is_reread(rig, model, tmp_path):
    folder = rig.location("shop.t")
    shutil.copytree(folder, tmp_path / "backup")
    for number in (3, 4, 5):
        rig.commit(model.batch((INSERT, {"id": number})))
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "backup", folder)
    assert not follows_log(rig)
    rig.send(*model.snapshot())
    assert follows_log(rig)


@pytest.mark.parametrize("lost", ["", "_delta_log", "_tailrace"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_folder_blocks_its_table_until_a_resync_rebuilds_it(rig, model, lost, restarts):
    shutil.rmtree(rig.location("shop.t") / lost)
    if restarts:
        rig.restart()
    rig.commit(*model.snapshot(reason=IS_NEW))
    assert (rig.state.state, "tailrace resync shop.t" in rig.state.remedy) == (State.BLOCKED, True)
    rig.commit(*model.snapshot(reason=RESYNC_ASKED), model.batch((INSERT, {"id": 3})))
    assert follows_log(rig)
    rig.assert_holds([*ROWS, {"id": 3}])


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_reread_rebuilds_a_table_that_lost_a_file(rig, model, is_cached):
    next(rig.location("shop.t").glob("part-*")).unlink()
    if not is_cached:
        shutil.rmtree(rig.home / "cache")
        rig.restart()
    rig.commit(model.batch((DELETE, ROWS[0])))
    assert rig.state.state is (State.STREAMING if is_cached else State.BLOCKED)
    model.rows = ROWS[1:]
    rig.send(*model.snapshot())
    assert follows_log(rig)
    assert rig.rows("SELECT id, code FROM shop.t") == [(2, "b")]
