"""Upkeep as `run` and `sync` start it."""

import contextlib
import threading
import time

import pytest

import tailrace
from tailrace.base.cancellation import CancelScope
from tailrace.delta.maintenance.compaction import Compaction
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import ChangeBatch
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tailrace_pipeline.runtime.health import HealthRegistry
from tailrace_pipeline.tasks.upkeep import Upkeep, upkeep_after_sync
from testbed.compare import bag, rows_of
from tests.sinks.mirror.model import after, rows_as_bag
from tests.tailrace.deployments import deploy
from tests.tailrace.upkeep.rig import BRIEF, failed_tasks, insert, make_round, operations, started


@contextlib.contextmanager
def running(warehouse, health=None):
    with contextlib.closing(Upkeep(warehouse, CancelScope(), health)) as upkeep:
        upkeep.start(keeps_tables=True)
        yield


def repeat_until(step, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        step()


def test_every_task_runs_beside_a_busy_writer(tmp_path):
    model, rig = started(tmp_path, BRIEF.replace("1ms", "50ms") + 'orphan_retention = "1h"\nsmall_files = 3')
    table = rig.delta
    with running(rig.warehouse):
        repeat_until(
            lambda: rig.commit(ChangeBatch(model.transaction(truncates=0), after(model.last))),
            lambda: table.log.folder.start() >= 40,
        )
    assert rig.state.state is State.STREAMING
    assert bag(rows_of(rig.table("t"))) == rows_as_bag(model.rows)


def test_a_table_that_was_idle_is_vacuumed_again_once_it_changes(tmp_path):
    model, rig = started(tmp_path, BRIEF + 'orphan_retention = "1h"')
    for ids in (range(3), range(3, 6)):
        insert(model, rig, *ids)
        version = rig.delta.log.versions()[-1]
        for _ in range(3):
            make_round(rig.warehouse, beside_writers=True)
        assert rig.delta.log.folder.start() >= version


def test_a_failure_is_logged_and_stops_nothing(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("a row's value")

    model, rig = started(tmp_path, 'small_files = 2\ninterval = "50ms"')
    failures = failed_tasks()
    ids = iter(range(10**6))
    with running(rig.warehouse):
        with monkeypatch.context() as patch:
            patch.setattr(Compaction, "write", fail)
            repeat_until(lambda: insert(model, rig, next(ids)), lambda: failed_tasks() > failures)
        repeat_until(lambda: insert(model, rig, next(ids)), lambda: "OPTIMIZE" in operations(rig.delta))
    assert "Upkeep (compaction) of shop.t failed" in caplog.text
    assert "a row's value" not in caplog.text
    rig.assert_holds(model.rows)


@pytest.mark.parametrize("option", ["enabled = false", "compaction = false", ""])
def test_a_sync_compacts_nothing_when_told_not_to_or_stopped(tmp_path, monkeypatch, option):
    model, rig = started(tmp_path, f"small_files = 2\n{option}")
    insert(model, rig, 1, 2)
    stop = CancelScope()
    write = Compaction.write
    monkeypatch.setattr(Compaction, "write", lambda it: (write(it), stop.set(), pytest.fail("ran") if option else None))
    before = rig.delta.storage.walk()
    upkeep_after_sync(rig.warehouse, stop)
    assert (stop.is_set(), rig.delta.storage.walk()) == (not option, before)


def test_on_s3_with_a_shared_catalog(tmp_path, servers):
    deployment = deploy("s3-postgres", tmp_path, servers, extra=f'[upkeep]\n{BRIEF}orphan_retention = "2s"')
    with deployment.open() as warehouse, tailrace.connect(deployment.config) as connection:
        connection.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT)" + "; INSERT INTO d.t VALUES (1)" * 21)
        table = connection.open_table("d.t")
        table.storage.put("part-orphan.parquet", b"")
        assert table.log.versions() == table.log.folder.listed()[0] == range(22)
        repeat_until(
            lambda: make_round(warehouse), lambda: sum(it.startswith("part-") for it in table.storage.list("")) == 1
        )
        assert table.log.folder.tail().start == table.log.versions().start == 22
        assert connection.sql("INSERT INTO d.t VALUES (1); SELECT sum(id) FROM d.t")[0].to_pylist() == [22]


def test_a_hung_round_is_a_stall_but_a_long_one_and_the_time_between_are_not(tmp_path, monkeypatch):
    _, rig = started(tmp_path, 'interval = "1500ms"')
    health = HealthRegistry()
    hangs = threading.Event()
    freed = threading.Event()

    def maintain_all(maintenance, *_):
        for _ in range(150):
            maintenance._check_cancelled()
            time.sleep(0.01)
        hangs.set()
        freed.wait(120)
        return {}

    monkeypatch.setattr(MaintenancePass, "_maintain_all", maintain_all)
    with running(rig.warehouse, health):
        repeat_until(lambda: time.sleep(0.02), lambda: hangs.is_set() or health.stalled(1.0))
        assert hangs.is_set()
        repeat_until(lambda: time.sleep(0.02), lambda: health.stalled(1.0) == ["upkeep (round)"])
        freed.set()
