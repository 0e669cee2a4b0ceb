import contextlib
import itertools
import os
import random
import shutil
import time

import pytest

from tailrace.base import failpoints
from tailrace.base.cancellation import CancelScope
from tailrace_pipeline.publish.publisher import sink_problems
from tailrace_pipeline.publish.sink_worker import SinkWorker
from tailrace_sinks.feed.file import FileSink
from tailrace_sinks.feed.sink import SinkUnreachable
from testbed.servers.base import eventually
from tests.sinks.feed.rig import assert_replays, rows, section


class Killed(BaseException):
    pass


@pytest.fixture
def rig(make_rig):
    return make_rig(section("file", path="out"))


def consume(rig):
    """Take the finished files away, with their folders."""
    found = rig.file_events()
    shutil.rmtree(rig.home / "out/shop", ignore_errors=True)
    return found


@pytest.mark.slow
def test_exactly_once_when_stopped_after_any_durable_step(make_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(FileSink, "max_events", 4)
    fsync = os.fsync
    for fatal_step in itertools.count():
        rig = make_rig(section("file", path="out"), home=tmp_path / str(fatal_step))
        steps = itertools.count()
        tables = [rig.create(name) for name in "ab"]
        for table in tables:
            table.commit(insert=rows(range(3)))

        def counted(descriptor, fatal_step=fatal_step, steps=steps):
            fsync(descriptor)
            if next(steps) == fatal_step:
                raise Killed

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(os, "fsync", counted)
            rig.publish()
            break
        taken = consume(rig)
        tables[0].commit(delete=[0])
        rig.publish()
        assert_replays(taken + consume(rig), *tables)
        assert {path.name for path in (rig.home / "out").rglob("*") if path.is_file()} == {"journal", "lock"}
    assert fatal_step > 12


@pytest.mark.slow
def test_exactly_once_under_kill_9_while_a_consumer_takes_files(rig):
    chance = random.Random(2)
    taken = []
    table = rig.create(partition_by=("region",))
    bulk = rig.create("bulk")
    for _ in range(4):
        with rig.background("run", "--role", "publish") as daemon:
            table.commit(insert=rows([1000 + len(taken)]))
            eventually(rig.files)
            bulk.commit(insert=rows(range(len(bulk.rows), len(bulk.rows) + 20_000)))
            for _ in range(chance.randint(1, 4)):
                table.change_at_random(chance)
            assert daemon.poll() is None, rig.log.read_text()
        taken += consume(rig)
    rig.run("sync")
    assert_replays(taken + consume(rig), table, bulk)


def test_files_sort_in_commit_order(rig, monkeypatch):
    monkeypatch.setattr(FileSink, "max_events", 5)
    table = rig.create()
    for start in range(0, 144, 12):
        table.commit(insert=rows(range(start, start + 12)))
    rig.publish()
    assert len(rig.files()) >= 29
    assert [event["after"]["id"] for event in rig.file_events()] == list(range(144))


def test_odd_names_stay_inside_and_apart(rig):
    names = ["../../escape", "..", "/root", "a/b", "a_b", "A_B", "表", "桌", "x" * 400, "line\nbreak"]
    for name in names:
        rig.create(name).commit(insert=rows([1]))
    rig.publish()
    assert sorted(rig.home.rglob("*.jsonl")) == rig.files()
    assert {file.parent.parent for file in rig.files()} == {rig.home / "out/shop"}
    assert len({file.parent.name.lower() for file in rig.files()}) == len(names)
    assert {event["source"]["table"] for event in rig.file_events()} == set(names)


def test_the_files_of_another_sink_are_not_overwritten(rig, make_rig):
    table = rig.create()
    table.commit(insert=rows([1]))
    rig.publish()
    table.commit(insert=rows([2]))
    (error,) = make_rig(section("file", "renamed", path="out")).catch_up()
    assert "a path of its own" in error.remedy
    assert len(rig.file_events()) == 1


def test_a_folder_that_cannot_be_written_blocks_only_its_table(rig):
    stuck = rig.create("a")
    sound = rig.create("b")
    for table in (stuck, sound):
        table.commit(insert=rows([1]))
    obstacle = rig.home / "out" / stuck.entry.folder
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()
    (error,) = rig.catch_up()
    assert str(obstacle) in error.cause
    assert_replays(rig.file_events(), sound)
    obstacle.unlink()
    rig.publish()
    assert_replays(rig.file_events(), stuck, sound)


def test_a_path_that_is_no_folder(rig):
    (rig.home / "out").touch(exist_ok=False)
    rig.create().commit(insert=rows([1]))
    ((_, problem),) = sink_problems(rig.warehouse.config)
    (error,) = rig.catch_up()
    assert "is not a folder" in problem.cause
    assert rig.sink_status()["reason"] == error.cause == problem.cause


def worker_without_lease(rig):
    return SinkWorker(rig.warehouse, "out", CancelScope(), None)


def advance(worker):
    """Until it has found something to do. Its errors are the test's."""
    while not worker._advance():
        time.sleep(0.02)


def test_a_publisher_that_lost_its_lease_repeats_nothing(rig):
    table = rig.create()
    table.commit(insert=rows([1]))
    stale = worker_without_lease(rig)
    advance(stale)
    table.commit(insert=rows([2]))
    rig.publish()
    taken = consume(rig)
    with pytest.raises(SinkUnreachable, match="Another process has written"):
        advance(stale)
    assert_replays(taken + consume(rig), table)


def test_a_successor_leaves_a_delivery_under_way_alone(rig, monkeypatch):
    table = rig.create()
    refusals = []
    table.commit(insert=rows([1]))

    def take_over(name):
        if name == "file-sink-staged":
            with pytest.raises(SinkUnreachable, match="Another process is writing") as refusal:
                worker_without_lease(rig)._advance()
            refusals.append(refusal)

    monkeypatch.setattr(failpoints, "observer", take_over)
    advance(worker_without_lease(rig))
    assert refusals
    assert_replays(consume(rig), table)
