"""Vacuum and log clean-up: what goes, what stays, and who is told what."""

import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

import tailrace
from tailrace.base import failpoints
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.delta.cdf.cursor import FeedCursor, FeedPosition
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.entry_writer import CommitUnknown
from tailrace.delta.log.log import Log
from tailrace.delta.log.retention import WriteOutlivedRetention, first_in_feed, first_retained_version
from tailrace.delta.maintenance.vacuum import Vacuum, paths_of
from tailrace.delta.write.commit_lock import commit_lock_of
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, DamagedData, NotFound, SqlError, TailraceError
from tailrace.storage.local import LocalStorage
from tailrace.stream.messages import DELETE, INSERT
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tests.sinks.mirror.simulation import Crash
from tests.tailrace.upkeep.rig import BRIEF, aged, insert, make_round, nothing, operations, started

SINK = '[sinks.audit]\ntype = "file"\npath = "out"\ntables = ["shop.*"]\n'
IDS = "SELECT id FROM shop.t ORDER BY id"


def stored(table):
    return {file.path for file in table.storage.walk() if not file.path.startswith(("_delta_log", "_tailrace"))}


def settle(rig):
    for _ in range(3):
        time.sleep(0.05)  # Commits in a row can be stamped a little ahead of the clock.
        make_round(rig.warehouse)


def test_only_the_latest_version_is_left_and_everyone_goes_on_from_it(tmp_path):
    model, rig = started(tmp_path, BRIEF, encryption=False)
    first_checkpoint = rig.progress.checkpoint()
    cursor = FeedCursor(rig.delta, 2)
    insert(model, rig, *range(27))
    last = model.batch((DELETE, {"id": 0}))
    rig.commit(last)
    settle(rig)
    table = rig.delta
    horizon = first_retained_version(rig.delta.log.snapshot())
    # What follows the writer's own last commit stays, so that it can go on.
    assert (table.log.versions(), operations(table)) == (range(30, 32), ["OPTIMIZE", "VACUUM"])
    assert min(table.storage.list("_delta_log")) == f"{30:020}.checkpoint.parquet"
    assert stored(table) == set(paths_of(table.log.snapshot().files.values()))
    assert rig.sql("DESCRIBE HISTORY shop.t")["version"].to_pylist() == [31, 30]
    gone = "FROM shop.t VERSION AS OF 5", "FROM shop.t VERSION AS OF 25", "FROM table_changes('shop.t', 0)"
    for statement in (*gone, "RESTORE shop.t TO VERSION 5", "RESTORE shop.t TO VERSION 25"):
        with pytest.raises(TailraceError, match=f"version {horizon} or later"):
            rig.sql(statement)
    with pytest.raises(NotFound, match=f"change feed from version {first_in_feed(table.log)}"):
        cursor.advance()
    latest = model.batch((INSERT, {"id": 50}))
    rig.commit(latest)
    rig.progress.save_checkpoint(first_checkpoint)
    rig.restart()
    rig.commit(last)
    rig.commit(latest)
    expected = [(id_,) for id_ in (*range(1, 27), 50)]
    outside = QueryBuilder().register("t", DeltaTable(table.storage.location))
    assert rig.rows(IDS) == expected
    assert pa.table(outside.execute(IDS.replace("shop.", "")).read_all()).to_pylist() == rig.sql(IDS).to_pylist()


def test_defaults_keep_everything_and_an_idle_table_gets_no_commits(tmp_path, monkeypatch):
    model, rig = started(tmp_path)
    insert(model, rig, *range(15))
    make_round(rig.warehouse)
    assert "OPTIMIZE" not in operations(rig.delta)
    insert(model, rig, 15)
    make_round(rig.warehouse)
    assert (operations(rig.delta)[18:], len(rig.delta.log.snapshot().files)) == (["OPTIMIZE"], 1)
    rig.assert_holds(model.rows)
    table = rig.delta
    with monkeypatch.context() as patch:
        patch.setattr(MaintenancePass, "_maintain_all", lambda *_: pytest.fail("nothing is due"))
        make_round(rig.warehouse)
    now = time.time()
    for day in range(1, 60):
        monkeypatch.setattr(time, "time", lambda day=day: now + day * 86400 + 60)
        make_round(rig.warehouse)
    assert (operations(table)[-2:], table.log.versions()) == (["OPTIMIZE", "VACUUM"], range(18, 20))


def test_a_sink_holds_back_files_and_log(tmp_path):
    model, rig = started(tmp_path, BRIEF + SINK)
    insert(model, rig, *range(32))
    settle(rig)
    rig.assert_holds(model.rows)
    entry = rig.warehouse.catalog.find_table("shop", "t")
    SinkProgress(rig.warehouse.catalog, "audit").enrol({entry.id: FeedPosition(20)})
    settle(rig)
    assert rig.delta.log.versions().start == 19
    assert rig.rows("SELECT min(id), count(*) FROM table_changes('shop.t', 20)") == [(18, 14)]


def test_expiry_spares_the_files_that_a_retained_restore_brings_back(tmp_path):
    _, rig = started(tmp_path, BRIEF + SINK)
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id; TRUNCATE shop.m; INSERT INTO shop.m VALUES (2)")
    (version,) = rig.rows("SELECT min(_commit_version) FROM table_changes('shop.m', 0)")[0]
    (restored,) = rig.sql(f"RESTORE shop.m TO VERSION {version}")["version"].to_pylist()
    entry = rig.warehouse.catalog.find_table("shop", "m")
    SinkProgress(rig.warehouse.catalog, "audit").enrol({entry.id: FeedPosition(restored)})
    settle(rig)
    assert rig.rows("FROM shop.m") == [(1,)]


@pytest.mark.parametrize("is_paused_at_the_put", [False, True])
def test_a_stale_writer_cannot_commit_where_the_log_was_cleaned_up(tmp_path, monkeypatch, is_paused_at_the_put):
    model, rig = started(tmp_path, BRIEF)
    table = rig.delta
    put = LocalStorage.put_if_absent
    known = table.log.snapshot()

    def move_on():
        monkeypatch.setattr(LocalStorage, "put_if_absent", put)
        insert(model, rig, *range(12))
        settle(rig)

    if is_paused_at_the_put:
        monkeypatch.setattr(LocalStorage, "put_if_absent", lambda *arguments: move_on() or put(*arguments))
    else:
        move_on()
    with pytest.raises(CommitUnknown if is_paused_at_the_put else CommitConflict):
        Transaction(table, known).commit(Operation("WRITE"), {})
    assert (table.log.find_commit(known.version + 1), table.log.versions().start) == (None, 13)
    assert table.log.refresh(known) == table.log.snapshot()


def test_orphans_and_drafts_go_once_they_are_old(tmp_path):
    model, rig = started(tmp_path, BRIEF + 'orphan_retention = "1h"')
    insert(model, rig, 1)
    folder = Path(rig.delta.storage.location)
    names = "part-0.parquet", ".0.tmp", "_delta_log/.0.tmp", "_tailrace/.0.tmp"
    old = [aged(folder / name) for name in names]
    kept = [*(aged(folder / name.replace("0", "1"), days=0) for name in names), aged(folder / "_tailrace/notes")]
    rig.sql("VACUUM shop.t")
    assert [path for path in old + kept if path.exists()] == kept


def test_a_write_whose_files_were_taken_for_orphans_is_refused(tmp_path):
    model, rig = started(tmp_path, BRIEF + 'orphan_retention = "1ms"')
    table = rig.delta
    transaction = Transaction(table, table.log.snapshot())
    transaction.insert(pa.Table.from_pylist([{"id": 7}], model.table.schema))
    transaction.finish_files()
    settle(rig)
    assert stored(table) == set()
    transaction.rebase(table.log.snapshot(), transaction.metadata)
    with pytest.raises(WriteOutlivedRetention):
        transaction.commit(Operation("WRITE"), {})
    insert(model, rig, 1)
    assert rig.rows(IDS) == [(1,)]


def test_a_crash_at_any_step_leaves_a_sound_table_and_no_litter(tmp_path, monkeypatch):
    model, rig = started(tmp_path, BRIEF + 'orphan_retention = "1ms"\nsmall_files = 4')
    points = "compaction-files", "log-entry-unchecked", "vacuum-commit", "vacuum-file", "log-start", "log-clean-up"
    for number, point in enumerate(points):

        def crash(name, point=point):
            if name == point:
                raise Crash

        insert(model, rig, *range(10 * number, 10 * number + 10))
        with monkeypatch.context() as patch:
            patch.setattr(failpoints, "observer", crash)
            with pytest.raises(Crash):
                settle(rig)
        assert rig.delta.log.snapshot().row_count == len(model.rows)
    settle(rig)
    table = rig.delta
    assert rig.rows(IDS) == [(id_,) for id_ in range(60)]
    assert stored(table) == set(paths_of(table.log.snapshot().files.values()))
    assert int(min(table.storage.list("_delta_log"))[:20]) == table.log.versions().start >= 60


def test_opening_lists_no_log_yet_notices_a_lost_commit(tmp_path, monkeypatch):
    model, rig = started(tmp_path)
    insert(model, rig, *range(24))
    log = rig.delta.log
    listing = LocalStorage.list
    with monkeypatch.context() as patch:
        patch.setattr(LocalStorage, "list", lambda it, folder: listing(it, folder) if folder else pytest.fail("listed"))
        assert (log.versions(), log.snapshot().row_count, log.snapshot(13).row_count) == (range(26), 24, 12)
    for pointer in (b'{"version": 10}', b'{"version": 90}', b"damaged", b'{"version": 20}'):
        log.folder.storage.put("_last_checkpoint", pointer)
        assert log.snapshot().version == 25
    log.folder.storage.delete_all([f"{version:020}.json" for version in (22, 23, 24)])
    with pytest.raises(DamagedData, match=r"22\.json is missing"):
        log.snapshot()


def test_properties_come_before_patterns_and_patterns_before_the_section(tmp_path):
    _, rig = started(tmp_path, 'small_files = 2\n[upkeep.tables."shop.brief_*"]\nretention = "1ms"')
    week = "TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 1 week')"
    options = {
        "plain": "",
        "brief_a": "",
        "brief_b": week,
        "brief_c": "TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'false')",
    }
    with tailrace.connect(rig.config) as connection:
        for name, option in options.items():
            connection.sql(f"CREATE TABLE shop.{name} (id INT) {option}" + f"; INSERT INTO shop.{name} VALUES (1)" * 2)
        settle(rig)
        last = [operations(connection.open_table(f"shop.{name}"))[-1] for name in options]
        assert last == ["OPTIMIZE", "VACUUM", "OPTIMIZE", "WRITE"]
        with pytest.raises(SqlError, match="such as 'interval 7 days'"):
            connection.sql("ALTER TABLE shop.plain SET TBLPROPERTIES ('delta.logRetentionDuration' = 'soon')")
        connection.sql("ALTER TABLE shop.brief_b UNSET TBLPROPERTIES ('delta.deletedFileRetentionDuration')")
        settle(rig)
        assert operations(connection.open_table("shop.brief_b"))[-1] == "VACUUM"


def test_heavy_deletion_vectors_are_rewritten_once_the_file_has_settled(tmp_path, monkeypatch):
    _, rig = started(tmp_path)
    rig.sql("CREATE TABLE shop.m AS FROM range(4000) r(id); DELETE FROM shop.m WHERE id % 3 = 0")
    table = rig.warehouse.open_table(rig.warehouse.catalog.find_table("shop", "m"))
    MaintenancePass(rig.warehouse, nothing, beside_writers=True).run()
    assert operations(table)[-1] == "DELETE"
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 700)
    make_round(rig.warehouse, beside_writers=True)
    assert [(file.stored_rows, file.deletion_vector) for file in table.log.snapshot().files.values()] == [(2666, None)]


def test_a_restore_keeps_the_retention_of_now(tmp_path):
    _, rig = started(tmp_path)
    rig.sql("CREATE TABLE shop.m (id INT) TBLPROPERTIES ('delta.logRetentionDuration' = 'interval 1 hour')")
    now = {"delta.deletedFileRetentionDuration": "interval 90 days", "delta.enableExpiredLogCleanup": "false"}
    for key, value in (now | {"team": "sales"}).items():
        rig.sql(f"ALTER TABLE shop.m SET TBLPROPERTIES ('{key}' = '{value}')")
    rig.sql("ALTER TABLE shop.m UNSET TBLPROPERTIES ('delta.logRetentionDuration'); RESTORE shop.m TO VERSION 0")
    properties = (
        rig.warehouse.open_table(rig.warehouse.catalog.find_table("shop", "m")).log.snapshot().metadata.properties
    )
    assert {key: properties[key] for key in (*now, "team", "delta.logRetentionDuration") if key in properties} == now


def vacuum_with_retained_commits(tmp_path):
    """Of a managed table, which has had ten commits since the vacuum found its files."""
    _, rig = started(tmp_path)
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id; TRUNCATE shop.m")
    table = rig.warehouse.open_table(rig.warehouse.catalog.find_table("shop", "m"))
    vacuum = Vacuum(table, table.log.snapshot(), 0, None, None, nothing)
    rig.sql("; ".join(["INSERT INTO shop.m VALUES (2)"] * 10))
    return rig, table, vacuum


def on_reading_commits(monkeypatch, table, observe):
    monkeypatch.setattr(table.log, "commit", lambda version: observe(version) or Log.commit(table.log, version))


def test_a_vacuum_catches_up_before_it_takes_the_writers_turn(tmp_path, monkeypatch):
    _, table, vacuum = vacuum_with_retained_commits(tmp_path)
    turn = commit_lock_of(table)
    was_free = []

    def try_turn():
        was_free.append(turn.acquire(blocking=False))
        if was_free[-1]:
            turn.release()

    def as_the_writer(_):
        writer = threading.Thread(target=try_turn)
        writer.start()
        writer.join()

    on_reading_commits(monkeypatch, table, as_the_writer)
    vacuum.run(None, nothing)
    assert set(was_free) == {True}
    assert operations(table)[-1] == "VACUUM"


def test_a_vacuum_that_loses_reads_only_the_new_commits_again(tmp_path, monkeypatch):
    rig, table, vacuum = vacuum_with_retained_commits(tmp_path)
    retained = table.log.versions()[-1]
    read = []
    reads_by_attempt = []
    rivals = [
        "INSERT INTO shop.m VALUES (3); TRUNCATE shop.m",
        "ALTER TABLE shop.m ALTER id TYPE STRING; TRUNCATE shop.m",
    ]

    def append(*arguments):
        reads_by_attempt.append(read.count(retained))
        if rivals:
            rig.sql(rivals.pop(0))
        return Log.append(table.log, *arguments)

    on_reading_commits(monkeypatch, table, read.append)
    monkeypatch.setattr(table.log, "append", append)
    vacuum.run(None, nothing)
    assert reads_by_attempt == [reads_by_attempt[0]] * 3
    assert operations(table)[-1] == "VACUUM"
    # Only the feed still holds the integers.
    assert "tailraceSchemaOnRead" in table.log.snapshot().protocol.reader_features
