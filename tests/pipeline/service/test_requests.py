"""What a warehouse on S3 costs in requests, and that the savings give up no safety."""

import contextlib
import time

import pytest

from tailrace.base import failpoints
from tailrace.base.cancellation import CancelScope
from tailrace.config.file import load_config
from tailrace.delta.log import entry_writer
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.entry_writer import CommitUnknown
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict
from tailrace.ownership.generation import GenerationRecord, StreamGeneration
from tailrace.storage import clouds
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE, StreamStart
from tailrace.upkeep.compactor import Compactor
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.operations.recovery import recover
from tailrace_pipeline.publish import commit_watcher, read_schedule
from tailrace_pipeline.publish.publisher import sink_tasks
from tailrace_pipeline.publish.sink_worker import SinkWorker
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.status.report import status_rows
from tailrace_sinks.mirror.mirror import Mirror
from testbed.relays.s3 import Failure, S3Relay
from testbed.relays.warehouse import S3Product
from testbed.servers.base import eventually
from tests.pipeline.publish.recorder import registered_recorder
from tests.sinks.mirror.model import MirrorRig, Model, after
from tests.sinks.mirror.simulation import Crash
from tests.tailrace.deployments import empty_catalog
from tests.tailrace.upkeep.rig import BRIEF, DAY, HOUR, Clock, insert, make_round, nothing

SOURCE = '[sources.shop]\nurl = "mysql://nobody@127.0.0.1:1/none"\ncommit_interval = "1h"\n'
SINK = '[sinks.out]\ntype = "recorder"\ntables = ["shop.*"]\n'


class Rig(MirrorRig):
    """A mirrored table `t` on S3."""

    def __init__(self, home, servers, relay, extra):
        product = S3Product(home, None, servers("s3").bucket(), relay, empty_catalog(servers), extra=SOURCE + extra)
        vars(self).update(vars(product))
        self.restart()
        self.model = Model(0, whole_before=True)
        self.model.rows = [{"id": id_, "code": "0"} for id_ in range(100, 130)]
        self.send(StreamStart("identity", after(0)), *self.model.snapshot())

    def update(self):
        """Change the row that has waited longest."""
        old = self.model.rows.pop(0)
        self.model.rows.append(old | {"code": old["code"] + "+"})
        self.commit(self.model.batch((UPDATE_BEFORE, old), (UPDATE, self.model.rows[-1])))

    def elsewhere(self):
        """The warehouse as another process has it."""
        return Warehouse(load_config(self.config))


@pytest.fixture
def recorder(monkeypatch):
    return registered_recorder(monkeypatch)


@pytest.fixture
def make_rig(tmp_path, servers, recorder):
    with S3Relay(servers("s3").port) as relay, contextlib.ExitStack() as stack:

        def make(extra=""):
            rig = Rig(tmp_path, servers, relay, extra)
            stack.callback(lambda: rig.warehouse.close())
            return rig

        yield make


def publisher(warehouse):
    """Calling the result makes a few passes of the sink's loop."""
    worker = SinkWorker(warehouse, "out", CancelScope(), None)
    return lambda: [worker._attempt() for _ in range(3)]


def published_ids(recorder):
    return [id_ for batch in recorder.batches for id_ in batch.rows["id"].to_pylist()]


def crash_at(monkeypatch, point):
    def observe(name):
        if name == point:
            failpoints.observer = None
            raise Crash

    monkeypatch.setattr(failpoints, "observer", observe)
    return pytest.raises(Crash)


def test_a_steady_commit_is_four_puts_and_under_five_requests_with_upkeep_and_a_sink(make_rig, recorder):
    rig = make_rig(SINK)
    publish = publisher(rig.warehouse)
    compactor = Compactor(rig.warehouse, nothing)
    counts = []
    with compactor.listening():
        for _ in range(42):
            rig.relay.take()
            rig.update()
            compactor.compact_next(0)
            publish()
            counts.append(rig.relay.take().kinds)
    steady = counts[2:]
    assert sum(kinds == {"PUT": 4} for kinds in steady) >= 30
    assert {kind for kinds in steady for kind in kinds} == {"PUT", "GET"}
    assert sum(kinds.total() for kinds in steady) < 5 * len(steady)
    assert "OPTIMIZE" in rig.sql("DESCRIBE HISTORY shop.t")["operation"].to_pylist()
    assert sum(len(batch) for batch in recorder.batches) == 30 + 42
    rig.assert_holds(rig.model.rows)


def test_the_files_of_a_commit_go_up_at_once(make_rig):
    rig = make_rig()
    rig.update()
    rig.relay.delay = 0.5
    rig.update()
    assert rig.relay.most_at_once == 3


def test_idle_sinks_upkeep_and_status_make_no_request(make_rig):
    rig = make_rig(SINK)
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id")
    publisher(rig.warehouse)()
    last_runs = {}
    MaintenancePass(rig.warehouse, nothing, beside_writers=True).run(last_runs)
    with rig.elsewhere() as other:
        rig.relay.take()
        publisher(other)()
        MaintenancePass(other, nothing, beside_writers=True).run(last_runs)
        rows = status_rows(other)
    assert rig.relay.take().requests == []
    assert [(row["rows"], row["version"]) for row in rows if row["table"]] == [(30, 1)]
    assert rows[-1]["lag_versions"] == 0


def test_a_table_that_stays_idle_costs_upkeep_a_listing_a_week_and_still_loses_its_orphans(make_rig, monkeypatch):
    rig = make_rig()
    rig.update()
    clock = Clock(monkeypatch)
    last_runs = {}

    def requests_until(day):
        rig.relay.take()
        while clock.ahead < day * DAY:
            clock.ahead += 12 * HOUR
            MaintenancePass(rig.warehouse, nothing, beside_writers=True).run(last_runs)
        return [request for request in rig.relay.take().requests if "/shop/" in request.key]

    requests_until(3)
    rig.delta.storage.put("part-orphan.parquet", b"")
    assert len(requests_until(17)) < 250
    assert [request.kind for request in requests_until(36)] == ["LIST"] * 3
    assert len(requests_until(45)) < 60
    assert not rig.delta.storage.existing(["part-orphan.parquet"])
    assert [request.kind for request in requests_until(59)] == ["LIST"] * 2


@pytest.mark.parametrize("point", [None, "log-entry-unchecked"])
def test_a_commit_of_another_process_is_published_even_if_its_notice_is_lost(make_rig, recorder, monkeypatch, point):
    monkeypatch.setattr(read_schedule, "UNDER_WAY_SECONDS", 0.1)
    rig = make_rig(SINK)
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id")
    publish = publisher(rig.warehouse)
    publish()
    with crash_at(monkeypatch, point) if point else contextlib.nullcontext():
        rig.sql("INSERT INTO shop.m VALUES (2)")
    assert status_rows(rig.warehouse)[-1]["lag_versions"] == (0 if point else 1)
    eventually(lambda: publish() and 2 in published_ids(recorder), seconds=10)


def test_a_publisher_in_another_process_reads_its_tables_at_once_and_each_file_once(make_rig, recorder, monkeypatch):
    monkeypatch.setattr(read_schedule, "TURN_COMMITS", 2)
    rig = make_rig(SINK)
    rig.sql(";".join(f"CREATE TABLE shop.{name} AS SELECT 0 AS id" for name in "abc"))
    with rig.elsewhere() as other:
        publish = publisher(other)
        publish()
        recorder.batches.clear()
        rig.sql(";".join(f"INSERT INTO shop.{name} VALUES ({id_})" for name in "abc" for id_ in range(1, 6)))
        rig.relay.take()
        rig.relay.delay = 0.2
        publish()
    assert (rig.relay.take().kinds, rig.relay.most_at_once) == ({"GET": 2 * 15}, 3)
    assert sorted(published_ids(recorder)) == sorted([1, 2, 3, 4, 5] * 3)


@pytest.mark.parametrize("is_sync", [False, True])
def test_a_commit_that_the_catalog_never_heard_of_is_found_too(make_rig, recorder, monkeypatch, is_sync):
    rig = make_rig(SINK)
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id")
    publish = publisher(rig.warehouse)
    publish()
    with monkeypatch.context() as patch:
        patch.setattr(Warehouse, "open_table", lambda it, at: DeltaTable(it.storage.child(at.folder), it.master_key))
        rig.sql("INSERT INTO shop.m VALUES (2)")
    publish()
    assert 2 not in published_ids(recorder)
    if is_sync:
        sink_tasks(rig.warehouse, CancelScope(), RunMode.CATCH_UP)["out"]()
    else:
        monkeypatch.setattr(commit_watcher, "_REMOTE_PROBE_SECONDS", 0.01)
    eventually(lambda: publish() and 2 in published_ids(recorder), seconds=10)


@pytest.mark.parametrize("mend", ["restart", "recover"])
def test_a_catalog_that_was_set_back_hides_no_commit(make_rig, recorder, mend):
    rig = make_rig(SINK)
    publisher(rig.warehouse)()
    (entry,) = rig.warehouse.catalog.tables()
    backed_up = rig.warehouse.notices.read()[entry.id]
    insert(rig.model, rig, 7)
    rig.warehouse.notices.edit(entry.id, lambda _: backed_up)
    if mend == "restart":
        Mirror(rig.warehouse, "shop")
    else:
        recover(rig.warehouse.config)
    assert [(row["rows"], row["version"]) for row in status_rows(rig.warehouse) if row["table"]] == [(31, 2)]
    sink_tasks(rig.warehouse, CancelScope(), RunMode.CATCH_UP)["out"]()
    assert 7 in published_ids(recorder)


def test_upkeep_withdraws_the_claim_of_a_commit_that_was_never_made(make_rig, monkeypatch):
    rig = make_rig()
    make_round(rig.warehouse)
    (entry,) = rig.warehouse.catalog.tables()
    rig.warehouse.notices.of(entry.id).claim(2)
    assert rig.warehouse.notices.current([entry]) == {}
    Clock(monkeypatch).ahead = 2 * HOUR
    make_round(rig.warehouse, beside_writers=True)
    assert rig.warehouse.notices.current([entry])[entry.id].version == 1


def test_a_writer_that_makes_no_check_cannot_commit_where_the_log_was_cleaned_up(make_rig):
    rig = make_rig(f"[upkeep]\n{BRIEF}")
    rig.sql("CREATE TABLE shop.m AS SELECT 1 AS id")
    entry = rig.warehouse.catalog.find_table("shop", "m")
    stale = rig.warehouse.open_table(entry)
    known = Transaction(stale, stale.log.snapshot()).commit(Operation("WRITE"), {})
    rig.sql("INSERT INTO shop.m VALUES (2);" * 3 + "DELETE FROM shop.m WHERE id = 2")
    with rig.elsewhere() as other:
        eventually(lambda: make_round(other) or stale.log.folder.start() > known.version + 1)
    with pytest.raises(CommitUnknown):
        Transaction(stale, known).commit(Operation("WRITE"), {})
    assert stale.log.find_commit(known.version + 1) is None
    assert rig.warehouse.notices.read()[entry.id].version == stale.log.snapshot().version


@pytest.mark.parametrize("goes_idle", [False, True])
def test_a_log_that_is_lost_between_two_commits_blocks_its_table(make_rig, goes_idle):
    rig = make_rig()
    insert(rig.model, rig, 1)
    with rig.elsewhere() as other:
        other.storage.delete_folder(f"{other.catalog.tables()[0].folder}/_delta_log")
    insert(rig.model, rig, 2)
    rig.mirror._set.tables["t"].table.log.entries._next_check = entry_writer.Deadline(0)
    rig.commit() if goes_idle else insert(rig.model, rig, 3)
    assert (rig.state.state, "tailrace resync shop.t" in rig.state.remedy) == (State.BLOCKED, True)


def test_the_writer_learns_of_upkeep_a_restore_and_a_rival_from_its_put(make_rig):
    rig = make_rig()
    insert(rig.model, rig, 1, 2)
    rig.sql("OPTIMIZE shop.t; VACUUM shop.t RETAIN 0 HOURS")
    rig.commit(rig.model.batch((DELETE, rig.model.rows.pop())))
    assert rig.rows("SELECT count(*) FROM shop.t") == [(31,)]
    rival = rig.delta
    Transaction(rival, rival.log.snapshot()).commit(Operation("WRITE"), {})
    with pytest.raises(CommitConflict):
        rig.commit(rig.model.batch((INSERT, {"id": 3})))
    rig.mirror = Mirror(rig.warehouse, "shop")
    insert(rig.model, rig, 4)
    rig.sql(f"RESTORE shop.t TO VERSION {rival.log.snapshot().version - 1}")
    insert(rig.model, rig, 5)
    assert (rig.state.state, rig.rows("SELECT count(*) FROM shop.t")) == (State.PAUSED, [(31,)])


@pytest.mark.parametrize(("failure", "only"), [(Failure.BUSY, ""), (Failure.LOST_ANSWER, r"^PUT .*\d\.json")])
def test_a_commit_outlasts_a_burst_of_failures(make_rig, monkeypatch, failure, only):
    monkeypatch.setitem(clouds._RETRIES, "max_retries", 0)
    rig = make_rig()
    with contextlib.ExitStack() as burst:
        burst.enter_context(rig.relay.failing(failure, only))
        monkeypatch.setattr("tailrace.base.liveness.sleep", lambda _: (burst.close(), time.sleep(0.05)))
        rig.update()
    assert rig.last_commit().version == 2
    rig.assert_holds(rig.model.rows)


def test_a_stream_generation_is_polled_in_the_catalog(make_rig):
    rig = make_rig()
    watching, changing = (GenerationRecord(rig.warehouse.catalog, "shop") for _ in range(2))
    generation = StreamGeneration("id", "topic", "topic id", 0)
    assert watching.poll() is None
    changing.begin(generation)
    rig.relay.take()
    assert [watching.poll() for _ in range(20)] == [generation] * 20
    assert len(rig.relay.take()) < 5
    changing.end()
    assert watching.poll() is None
