"""Following a standby, which can write nothing, and whose primary may be idle."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace_connectors.postgres.server import standby as replay
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres
from tests.connectors.postgres.clusters import site_on

LOG_RUNNING = "SELECT pg_log_standby_snapshot()"
SLOTS = "SELECT 1 FROM pg_replication_slots WHERE slot_type = 'logical'"


@pytest.fixture
def site(request, tmp_path, servers):
    with site_on(getattr(request, "param", "16"), tmp_path) as made:
        made.point_at(made.cluster.standby)
        yield made


@pytest.fixture
def started(site):
    """The primary has logged its running transactions only until the slot was made."""
    made = f"{SLOTS} AND confirmed_flush_lsn IS NOT NULL"
    with site.product.background("sync") as process:
        eventually(lambda: site.cluster.standby.execute(made) or not site.database.execute(LOG_RUNNING))
        assert process.wait(60) == 0, site.product.log.read_text()
    return site


def sync(site):
    site.cluster.catch_up()
    site.sync()


@pytest.mark.long
def test_an_idle_primary_is_awaited_once_and_is_never_read(site):
    cluster = site.cluster
    product = site.product
    scans = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables"
    before = site.database.execute(scans)
    # The background writer would log the running transactions within 15 seconds of the last write.
    ((writer,),) = site.database.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'background writer'")
    cluster.catch_up()
    with frozen(writer):
        with product.background("sync") as process:
            eventually(lambda: "pg_log_standby_snapshot()" in site.source_status()["remedy"])
            assert site.source_status()["state"] == "pending"
            assert "wait for the primary to log its running transactions" in product.log.read_text()
            site.database.execute(LOG_RUNNING)
            assert process.wait(60) == 0
        site.write(1)
        site.database.execute("CREATE TABLE late (id int PRIMARY KEY)", "INSERT INTO late VALUES (1)")
        sync(site)
        product.run("verify")
    assert site.database.execute(scans) == before
    assert not site.database.execute(SLOTS)
    assert " reader" not in (cluster.primary.home / "server.log").read_text()
    assert not site.rereads()
    site.assert_mirrors()
    assert all(row["lag_seconds"] < 60 for row in product.status() if row["table"])


@contextlib.contextmanager
def frozen(process):
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


@pytest.mark.sample("18")
@pytest.mark.parametrize("site", ["16", "18"], indirect=True)
def test_snapshots_schema_changes_and_the_standbys_promotion_under_traffic(site):
    cluster = site.cluster
    product = site.product
    with contextlib.ExitStack() as stack:
        with site.traffic():
            stack.enter_context(product.background("run"))
            eventually(lambda: site.database.execute(LOG_RUNNING) and set(product.states().values()) == {"streaming"})
            site.database.execute("ALTER TABLE t ADD extra int", "UPDATE t SET extra = id WHERE id = 1")
            product.run("verify")
            cluster.fail_over()
            eventually(lambda: "Following a failover to timeline 2" in product.log.read_text())
        site.await_mirror()
    assert not site.rereads()
    if cluster.bin.parent.name.endswith("18"):
        eventually(lambda: site.database.execute(f"{SLOTS} AND failover"))


@pytest.mark.long
def test_a_standby_that_follows_another_to_a_new_timeline(started):
    site = started
    cluster = site.cluster
    with Postgres("16", standby_of=cluster.primary) as successor, site.product.background("run"):
        site.write(1)
        site.await_mirror()
        successor.catch_up_with(cluster.primary)
        cluster.primary.process.send_signal(signal.SIGINT)
        cluster.primary.process.wait()
        successor.promote()
        cluster.primary = successor
        cluster.standby.replicate(successor)
        site.write(2)
        site.await_mirror()
        assert "Following a failover to timeline 2" in site.product.log.read_text()
        assert not site.rereads()


@pytest.mark.long
def test_small_tables_and_ranges_are_read_side_by_side_from_the_standby(started):
    site = started
    scans = "SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables"
    for name, rows in (("one", 3), ("two", 4), ("large", 500)):
        site.database.execute(
            f"CREATE TABLE {name} (id int PRIMARY KEY)", f"INSERT INTO {name} SELECT generate_series(1, {rows})"
        )
    before = site.database.execute(scans)
    sync(site)
    assert site.database.execute(scans) == before
    site.product.assert_mirrors(site.database)


def test_a_lagging_standby_is_not_taken_for_fresh(started):
    site = started
    standby = site.cluster.standby
    site.write(1)
    site.cluster.catch_up()
    standby.execute("SELECT pg_wal_replay_pause()")
    eventually(lambda: standby.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    time.sleep(1.1)
    site.write(2)
    written_at = time.time()
    eventually(lambda: standby.execute("SELECT pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()")[0][0])
    site.sync()
    assert site.product.rows("SELECT v FROM shop.notes") == [(1,)]
    assert all(row["lag_seconds"] >= time.time() - written_at - 0.5 for row in site.product.status() if row["table"])
    standby.execute("SELECT pg_wal_replay_resume()")
    sync(site)
    site.assert_mirrors()


@pytest.mark.long
def test_a_slot_that_the_primarys_vacuum_invalidates_is_made_again(started):
    site = started
    standby = site.cluster.standby
    standby.configure(hot_standby_feedback="off")
    assert "ALTER SYSTEM SET hot_standby_feedback = on;" in site.product.attempt("check").stderr.decode()
    eventually(lambda: site.database.execute("SELECT 1 FROM pg_replication_slots WHERE catalog_xmin IS NULL"))
    with site.product.background("run"):
        site.write(1)
        site.await_mirror()
        site.database.execute("CREATE TABLE gone ()", "DROP TABLE gone", "VACUUM pg_class")
        eventually(lambda: "invalidated" in site.product.log.read_text())
        standby.configure(hot_standby_feedback="on")
        site.write(2)
        eventually(lambda: site.database.execute(LOG_RUNNING) and site.assert_mirrors(feeds=False))
    assert "invalidated" in str(site.rereads()["t"])


@pytest.mark.long
def test_a_snapshot_that_conflicts_with_recovery_is_taken_again(started):
    site = started
    site.cluster.standby.configure(max_standby_streaming_delay="0")
    site.database.execute("INSERT INTO notes SELECT generate_series(1, 3000)")
    site.point_at(site.cluster.standby, options="snapshot_rows_per_second = 500")
    locked = "SELECT 1 FROM pg_locks WHERE relation = 'notes'::regclass AND mode = 'AccessShareLock'"
    with site.product.background("run"), site.product.background("resync", "shop.notes"):
        eventually(lambda: site.on(site.cluster.standby).execute(locked))
        site.database.execute("BEGIN", "LOCK notes", "DELETE FROM notes WHERE v > 3", "COMMIT")
        eventually(lambda: "conflict with recovery" in (site.cluster.standby.home / "server.log").read_text())
        site.write(1)
        site.await_mirror()
        assert "Traceback" not in site.product.log.read_text()


@pytest.mark.long
@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_a_newly_published_table_waits_for_its_earlier_writers(started, key):
    site = started
    site.database.execute(
        "DROP PUBLICATION theirs",
        "CREATE PUBLICATION theirs FOR TABLE t, notes",
        f"CREATE TABLE late (id int {key})",
        "INSERT INTO late SELECT generate_series(1, 50)",
    )
    site.product.run("teardown", "shop")
    with site.product.background("run"), site.database.connect() as writer:
        eventually(lambda: site.database.execute(LOG_RUNNING) and site.product.states()["t"] == "streaming")
        site.database.execute("ALTER TABLE late REPLICA IDENTITY FULL")
        ((xid,),) = writer.execute("BEGIN").connection.execute("INSERT INTO late VALUES (0) RETURNING xmin::text")
        site.database.execute("ALTER PUBLICATION theirs ADD TABLE late")
        eventually(lambda: f"on the primary, which has the ID {xid}" in site.source_status()["reason"])
        writer.execute("COMMIT")
        site.await_mirror()


@pytest.mark.long
def test_a_standby_that_never_rests_is_read_through_a_temporary_slot(started, monkeypatch):
    site = started
    monkeypatch.setattr(replay, "begin_if_still", lambda _: None)
    site.database.execute("CREATE TABLE late (id int PRIMARY KEY)", "INSERT INTO late VALUES (1)")
    with ThreadPoolExecutor() as threads:
        syncing = threads.submit(sync, site)
        eventually(lambda: site.cluster.standby.execute(f"{SLOTS} AND temporary"))
        eventually(lambda: site.database.execute(LOG_RUNNING) and syncing.done())
        syncing.result()
    site.assert_mirrors()


@pytest.mark.long
def test_the_urls_target_picks_the_host_and_the_slot_keeps_it_there(started):
    site = started
    cluster = site.cluster
    for target in ("prefer-standby", "standby", "read-only", "any"):
        site.point_at(cluster.primary, cluster.standby, query=f"?target_session_attrs={target}")
        site.write(1)
        sync(site)
    assert not site.database.execute(SLOTS)
    assert not site.rereads()
    site.point_at(cluster.standby, cluster.primary, query="?target_session_attrs=read-write")
    site.sync()
    site.assert_mirrors()
    assert site.database.execute(SLOTS)
    site.point_at(cluster.standby, query="?target_session_attrs=primary")
    assert "does not fit the url's target_session_attrs" in site.product.refusal("check")
    site.point_at(cluster.standby, cluster.primary, query="?target_session_attrs=best")
    assert "unknown target_session_attrs `best`" in site.product.refusal("check")
    site.point_at(cluster.standby, cluster.primary)
    site.product.run("teardown", "shop")
    assert not site.database.execute(SLOTS)
    assert not cluster.standby.execute(SLOTS)


@pytest.mark.long
@pytest.mark.parametrize(
    ("site", "problem"), [("15", "from Postgres 16 on"), ("16", "`publication`")], indirect=["site"]
)
def test_a_standby_must_be_recent_and_have_a_publication(site, problem):
    config = site.product.config
    config.write_text(config.read_text().replace('publication = "theirs"', ""))
    assert problem in site.product.refusal("check")
