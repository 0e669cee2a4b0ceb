"""A deleted row is in no file a day after its retention has passed, under default settings."""

import os
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.base.cancellation import CancelScope
from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.delta.log.actions import DataFile, DeletionVector, Metadata, Protocol
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance import compaction_policy
from tailrace.errors import NotFound
from tailrace.stream.messages import DELETE, INSERT, ChangeBatch, Truncate
from tailrace.stream.positions import TransactionId
from tailrace_pipeline.tasks import upkeep
from tests.sinks.mirror.model import after
from tests.tailrace.upkeep.rig import DAY, HOUR, Clock, insert, make_round, operations, started

SECRET = 987_654_321_987


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def files_with(folder, value):
    def content(path):
        is_parquet = path.read_bytes().startswith(b"PAR1")
        return repr(pq.read_table(path).to_pylist()).encode() if is_parquet else path.read_bytes()

    return [path.name for path in Path(folder).rglob("*") if path.is_file() and str(value).encode() in content(path)]


def with_secret(tmp_path):
    """In one file with many other rows, whose highest value it is."""
    model, rig = started(tmp_path, "small_files = 12", encryption=False)
    insert(model, rig, SECRET, *range(11))
    make_round(rig.warehouse)
    assert operations(rig.delta)[-1] == "OPTIMIZE"
    return model, rig


def delete_secret(model, rig):
    model.rows.remove({"id": SECRET})
    rig.commit(model.batch((DELETE, {"id": SECRET})))


@pytest.mark.parametrize("is_busy", [False, True])
@pytest.mark.sample("True")
def test_a_mirror_and_a_managed_table_beside_a_daemon(tmp_path, clock, is_busy):
    model, rig = with_secret(tmp_path)
    rig.sql(f"CREATE TABLE shop.m AS SELECT id, if(id = 5, {SECRET}, id) AS v FROM range(100) r(id)")
    make_round(rig.warehouse, beside_writers=True)
    delete_secret(model, rig)
    rig.sql(f"UPDATE shop.m SET v = 0 WHERE v = {SECRET}")
    deleted = rig.delta.log.versions()[-1]
    for hour in range(2, 8 * 24 + 1, 2):
        clock.ahead = hour * HOUR
        make_round(rig.warehouse, beside_writers=True)
        if is_busy and hour % 16 == 0:
            insert(model, rig, hour)
        if hour == 7 * 24 - 2:
            assert rig.rows(f"SELECT max(id) FROM shop.t VERSION AS OF {deleted - 1}") == [(SECRET,)]
    assert files_with(rig.warehouse.storage.location, SECRET) == []
    assert rig.rows(f"SELECT count(*) FROM shop.m TIMESTAMP AS OF {clock.at(DAY + 60)}") == [(100,)]
    history = rig.sql("DESCRIBE HISTORY shop.t")
    assert history["version"].to_pylist() == list(reversed(range(rig.delta.log.versions().stop)))
    assert "UPDATE" in rig.sql("DESCRIBE HISTORY shop.m")["operation"].to_pylist()
    with pytest.raises(NotFound, match="no longer reaches back"):
        rig.sql(f"FROM table_changes('shop.t', {clock.at(0)})")
    if not is_busy:
        assert FeedCursor(rig.delta, deleted + 1).advance().commit.is_upkeep
    insert(model, rig, 1000)
    assert rig.rows("SELECT count(*) FROM shop.t") == [(len(model.rows),)]
    clock.ahead = 40 * DAY
    make_round(rig.warehouse)
    assert "UPDATE" not in rig.sql("DESCRIBE HISTORY shop.m")["operation"].to_pylist()


def test_one_late_sync_does_not_start_the_retention_anew(tmp_path, clock, monkeypatch):
    model, rig = with_secret(tmp_path)
    delete_secret(model, rig)
    deleted = rig.delta.log.versions()[-1]
    monkeypatch.setattr(upkeep, "_SYNC_SECONDS", 0)
    for clock.ahead in (0, 8 * DAY):
        upkeep.upkeep_after_sync(rig.warehouse, CancelScope())
    assert files_with(rig.warehouse.storage.location, SECRET) == []
    assert rig.rows(f"SELECT count(*) FROM shop.t TIMESTAMP AS OF {clock.at(3 * DAY)}") == [(11,)]
    assert rig.rows(f"FROM table_changes('shop.t', {clock.at(3 * DAY)})") == []
    assert rig.rows(f"FROM table_changes('shop.t', {deleted + 1})") == []


def test_daily_syncs_of_a_busy_table(tmp_path, clock):
    model, rig = started(tmp_path, encryption=False)
    make_round(rig.warehouse)
    clock.ahead = DAY
    rig.commit(model.batch((INSERT, {"id": SECRET}), (INSERT, {"id": 0})))
    rig.commit(model.batch((DELETE, {"id": SECRET})))
    for sync in range(9):
        # Each a little early, so that it just misses what is due then.
        clock.ahead = DAY + sync * (DAY - 1)
        insert(model, rig, sync + 1)
        make_round(rig.warehouse)
    assert files_with(rig.warehouse.storage.location, SECRET) == []


def test_the_files_of_a_commit_that_never_came_go_in_time(tmp_path, clock):
    _, rig = started(tmp_path, encryption=False)
    clock.ahead = 7 * DAY
    make_round(rig.warehouse)
    clock.ahead += HOUR
    orphan = Path(rig.delta.storage.location, "part-orphan.parquet")
    pq.write_table(pa.table({"id": [SECRET]}), orphan)
    os.utime(orphan, (time.time(),) * 2)
    for clock.ahead in range(7 * DAY, 15 * DAY + 1, 6 * HOUR):
        make_round(rig.warehouse)
        assert orphan.exists() or clock.ahead > 14 * DAY
    assert not orphan.exists()


def test_a_large_table_is_not_rewritten_more_often_for_a_short_retention():
    vector = DeletionVector("u", "", 1, 1, 1)
    for count, expected in ((2, HOUR), (100, compaction_policy.ERASURE_SECONDS)):
        files = {str(it): DataFile(str(it), {}, 2**24, 0, deletion_vector=vector) for it in range(count)}
        snapshot = Snapshot(0, 0, Protocol(1, 4), Metadata("", ""), files, {}, {})
        assert set(compaction_policy.erasure_times(snapshot, HOUR).values()) == {expected}


def test_a_whole_file_that_goes_right_after_upkeep(tmp_path, clock):
    model, rig = with_secret(tmp_path)
    model.last += 1
    rig.commit(ChangeBatch([Truncate("t", TransactionId("log", model.last))], after(model.last)))
    clock.ahead = 7 * DAY + 3 * HOUR
    make_round(rig.warehouse, beside_writers=True)
    assert files_with(rig.warehouse.storage.location, SECRET) == []
    model.rows = []
    insert(model, rig, 1)
    assert rig.rows("SELECT id FROM shop.t") == [(1,)]
