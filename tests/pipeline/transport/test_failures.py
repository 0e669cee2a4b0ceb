"""Roles and the broker that die, pause or meet a rival in mid-stream."""

import contextlib
import json
import re
import signal
import sqlite3

import psutil
import pytest

from tailrace.warehouse.manifest import CATALOG_PATH
from testbed.orders import Orders
from tests.pipeline.transport.rig import CAPTURE, FAST, PROCESS, KafkaRig, await_log, until

mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)
PUBLISH = ("run", "--role", "publish")


def kill(daemon):
    assert daemon.poll() is None
    daemon.kill()
    daemon.wait()


def pause_outside_the_catalog(daemon, rig):
    """Paused with SQLite's write lock in hand, it would hold up every other process."""
    with contextlib.closing(sqlite3.connect(rig.home / "warehouse" / CATALOG_PATH, timeout=60)) as catalog:
        catalog.execute("BEGIN EXCLUSIVE")
        daemon.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(daemon.pid).status() == psutil.STATUS_STOPPED)


def assert_events_replay(records, rig):
    """Once each and in order: an event's `before` is the last `after` of its row."""
    state = {}
    for event in (json.loads(record.value()) for record in records):
        if event["before"]:
            assert state.pop(event["before"]["id"]) == event["before"]
        if event["after"]:
            assert state.setdefault(event["after"]["id"], event["after"]) is event["after"]
    expected = rig.rows("SELECT id, status, CAST(amount AS VARCHAR) FROM shop.orders ORDER BY id")
    assert [(key, row["status"], row["amount"]) for key, row in sorted(state.items())] == expected


@pytest.mark.long
def test_killing_each_role_and_the_broker_leaves_tables_and_events_exact(tmp_path, database, broker, orders):
    topic = f"events.{database.name}"
    sink = f'[sinks.out]\ntype = "kafka"\ntables = ["*.*"]\ntopic = "{topic}"'
    rig = KafkaRig(tmp_path, database, broker, extra=sink)
    rig.run("sync")
    with contextlib.ExitStack() as stack:
        daemons = {words: stack.enter_context(rig.daemon(*words)) for words in (CAPTURE, PROCESS, PUBLISH)}
        with orders.flowing():
            for words in daemons:
                rig.await_commit()
                kill(daemons[words])
                daemons[words] = stack.enter_context(rig.daemon(*words))
            rig.await_commit()
            broker.crash()
            broker.start()
            rig.await_commit()
        rig.run("sync")
        rig.assert_mirrors(database)
        assert_events_replay(rig.records(topic), rig)
        assert rig.rereads() == 0
        assert rig.group_offset() > 0
        for daemon in daemons.values():
            daemon.terminate()
        assert [daemon.wait(30) for daemon in daemons.values()] == [0, 0, 0]
        assert not any("Traceback" in daemon.log() for daemon in daemons.values())


@pytest.mark.sample("mysql")
def test_a_second_capture_fences_the_first(rig, database, orders):
    rig.run("sync")
    with rig.daemon("run") as first:
        with orders.flowing():
            rig.await_commit()
            with rig.daemon(*CAPTURE) as second:
                assert first.wait(60) == 1
                assert "A later capture of shop has fenced this one" in first.log()
                end = rig.end_offset()
                until(lambda: rig.end_offset() > end + 4)
                assert second.poll() is None
        rig.run("sync")
    rig.assert_mirrors(database)
    assert rig.rereads() == 0


@mysql_only
@pytest.mark.parametrize("unfinished", ["transaction", "snapshot"])
@pytest.mark.sample("transaction-mysql")
def test_fragments_of_a_killed_capture_never_reach_a_table(rig, database, unfinished):
    """Without a key, nothing would hide a row that came twice."""
    fill = "INSERT INTO notes SELECT a.id, RANDOM_BYTES(400) FROM orders a, orders b"
    database.execute("CREATE TABLE notes (n INT, body BLOB)")
    if unfinished == "transaction":
        rig.run("sync")
    else:
        rig.reconfigure(FAST, f'{FAST}\nexclude = ["notes"]')
        rig.run("sync")
        rig.reconfigure('exclude = ["notes"]', "")
    database.execute(fill)
    with rig.daemon(*CAPTURE) as capture:
        rig.await_record(size=2**19)
        kill(capture)
    committed = sum(len(record.value()) for record in rig.records(rig.stream))
    assert committed < 10**8, "the kill did not come in the middle"
    rig.run("sync")
    totals = "SELECT count(*), count(DISTINCT body), sum(n) FROM "
    assert rig.rows(totals + "shop.notes") == [(250_000, 250_000, 500 * sum(range(501)))]
    assert rig.rows("SELECT count(*), count(DISTINCT _commit_version) FROM table_changes('shop.notes', 0)") == [
        (250_000, 1)
    ]


@mysql_only
@pytest.mark.long
def test_sources_spread_and_leave_a_paused_or_killed_processor(tmp_path, database, servers, broker, orders):
    def share(daemon):
        return re.findall(r"Processing (.*)", daemon.log())[-1]

    with servers("mysql").database() as second:
        Orders(second, rows=10)
        rig = KafkaRig(tmp_path, database, broker, extra=f'[sources.more]\nurl = "{second.url}"')
        rig.run("sync")
        with rig.daemon(*CAPTURE), rig.daemon(*PROCESS) as one, rig.daemon(*PROCESS) as other:
            with orders.flowing():
                until(lambda: {share(one), share(other)} == {"shop", "more"})
                rig.await_commit()
                owner, heir = (one, other) if share(one) == "shop" else (other, one)
                pause_outside_the_catalog(owner, rig)
                until(lambda: share(heir) == "more, shop")
                rig.await_commit()
                owner.send_signal(signal.SIGCONT)
                until(lambda: {share(one), share(other)} == {"shop", "more"})
                rig.await_commit()
                owner, heir = (one, other) if share(one) == "shop" else (other, one)
                kill(owner)
                until(lambda: share(heir) == "more, shop")
                rig.await_commit()
            rig.await_mirror()
            assert rig.rereads() == 0


@mysql_only
@pytest.mark.long
def test_a_daemon_says_that_the_broker_is_dead_and_stops_cleanly(rig, broker, orders):
    with rig.daemon("run") as daemon:
        rig.await_mirror()
        broker.crash()
        try:
            orders.write(20)
            await_log(daemon, f"Kafka at {broker.address}")
            daemon.terminate()
            assert daemon.wait(30) == 0
        finally:
            broker.start()
    assert "Traceback" not in daemon.log()
    rig.run("sync")
    rig.assert_mirrors(rig.database)
