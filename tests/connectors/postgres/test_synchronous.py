"""No commit waits for Tailrace, and none is released by it, whatever synchronous_standby_names says."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace_connectors.postgres.replication import connection
from testbed.servers.base import eventually
from testbed.servers.postgres import Postgres
from tests.connectors.postgres.mirror import confirmed

pytestmark = pytest.mark.slow

STATES = "SELECT sync_state FROM pg_stat_replication"
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def database():
    with Postgres("16", "--fsync=off", "--synchronous-commit=local") as server, server.database() as fresh:
        yield fresh


def set_standbys(database, names):
    database.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'", "SELECT pg_reload_conf()")
    eventually(lambda: (names,) in database.execute("SHOW synchronous_standby_names"))


def test_the_slot_advances_and_no_commit_is_released(database, account, mirrors, monkeypatch, caplog):
    monkeypatch.setattr(connection, "ADVANCE_SECONDS", 0)
    monkeypatch.setattr(connection, "_PAUSE_PER_SECOND_ADVANCING", 0)
    account.as_owner("CREATE TABLE t (id serial PRIMARY KEY)")
    mirror = mirrors(account.url())
    mirror.sync()

    def follow(reader):
        mirror.read(reader, mirror.source.head())
        position = mirror.position
        reader.acknowledge(position)
        mirror.take(reader.read(0))

        def require_confirmed():
            assert confirmed(mirror).includes(position)

        eventually(require_confirmed, seconds=10)

    def commit_waits_for_a_standby():
        database.execute("SET synchronous_commit = on", "INSERT INTO t DEFAULT VALUES")

    with contextlib.closing(mirror.tail()) as reader, ThreadPoolExecutor() as pool:
        for names in ("*", "ANY 1 (real, *)", 'FIRST 1 ("TailRace", real)', "tailrace_standby"):
            set_standbys(database, "")
            database.execute("INSERT INTO t DEFAULT VALUES")
            follow(reader)
            set_standbys(database, names)
            assert database.execute(STATES) == [("async",)]
            commit = pool.submit(commit_waits_for_a_standby)
            waiter = eventually(lambda: database.execute(WAITING)[0])
            try:
                follow(reader)
                assert database.execute(STATES) == [("async",)]
                assert database.execute(WAITING) == [waiter]
            finally:
                database.execute(f"SELECT pg_cancel_backend({waiter[0]})")
            commit.result()
            caplog.clear()
            assert mirror.source.check() == []
            assert ("ALTER SYSTEM SET synchronous_standby_names" in caplog.text) == (names != "tailrace_standby")

    # Publishing a table waits for no standby, and the last acknowledgement counts.
    set_standbys(database, "*")
    database.execute(f"ALTER ROLE {account.user} SET synchronous_commit = on")
    account.as_owner("CREATE TABLE late (id int PRIMARY KEY)", "INSERT INTO t DEFAULT VALUES")
    mirror.restart()
    mirror.sync()
    assert confirmed(mirror) == mirror.position
    mirror.assert_equal()
    assert mirror.snapshots == {"t": 1, "late": 1}
