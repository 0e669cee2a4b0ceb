"""What `status`, the metrics and the probes say of a daemon that is absent, refused or unable to write."""

import errno
import os
import shutil
import sqlite3
import subprocess
from unittest.mock import Mock

import pytest
import sqlalchemy as sa

from tailrace_pipeline.status.report import needs_attention, status_of, status_rows
from testbed.in_process import sync
from testbed.servers.base import eventually
from testbed.servers.programs import install
from tests.pipeline.service.probes import until
from tests.pipeline.service.shop import Shop, mysql_only, postgres_only


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("tailrace_pipeline.monitoring.exporter._CATALOG_SECONDS", 0.1)
    monkeypatch.setattr("tailrace_pipeline.monitoring.polling._PAUSE_PER_SECOND_POLLED", 1)
    monkeypatch.setattr("tailrace_pipeline.runtime.supervisor._MAX_PAUSE_SECONDS", 0.2)


def shown(shop):
    return {row["sink"] or row["table"] or row["source"]: row["state"] for row in status_rows(shop.warehouse)}


def await_states(shop, source, tables):
    """In `status` and in the metrics alike."""
    until(lambda: (shown(shop).get("shop", "streaming"), shown(shop)["a"]) == (source, tables))
    until(lambda: shop.port.values("source_state", state=source) == [1])
    until(lambda: shop.port.values("table_state", table="a", state=tables) == [1])


@postgres_only
def test_nothing_streams_without_a_process(shop):
    assert shown(shop) == dict.fromkeys(["shop", "a", "b", "audit"], "not running")
    assert "tailrace run" in shop.refusal("status", "--check")
    with shop.running():
        until(lambda: shown(shop) == dict.fromkeys(["a", "b", "audit"], "streaming"))
        assert not needs_attention(status_of(shop.warehouse.config))
    assert set(shown(shop).values()) == {"not running"}


@mysql_only
def test_a_daemon_outlives_the_refusals_of_a_source_that_it_has_followed(shop, database, monkeypatch):
    with database.connect() as connection:
        administrator = connection.cursor()
        administrator.execute(f"DROP DATABASE {database.name}")
        with shop.running():
            await_states(shop, "retrying", "retrying")
            shop.port.await_readiness(503, "capture shop: failing")
            assert database.name in shop.port.get("/readyz")[1]
            monkeypatch.setattr("tailrace_pipeline.tasks.refusals.LASTING_SECONDS", 0)
            await_states(shop, "blocked", "not running")
        assert shown(shop)["shop"] == "not running"
        with shop.running():
            shop.port.await_readiness(503, "capture shop: failing")
            administrator.execute(f"CREATE DATABASE {database.name}")
            database.execute("CREATE TABLE a (id INT PRIMARY KEY)", "INSERT INTO a VALUES (7)")
            eventually(lambda: shop.assert_mirrors(database))
            await_states(shop, "streaming", "streaming")


@postgres_only
@pytest.mark.parametrize("catalog_fails", [False, True])
@pytest.mark.sample("False-postgres")
def test_a_full_disk_shows_until_a_commit_succeeds(shop, database, monkeypatch, catalog_fails):
    """The disk may still have room for the catalog's small writes, which let each new attempt start."""
    is_full = False
    failures = []
    fsync = os.fsync

    def fsync_unless_full(descriptor):
        if is_full:
            failures.append(descriptor)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    def write_unless_full(_, statement, *__):
        if is_full and catalog_fails and getattr(statement, "is_dml", False):
            failures.append(statement)
            raise sa.exc.OperationalError("", None, sqlite3.OperationalError("database or disk is full"))

    monkeypatch.setattr(os, "fsync", fsync_unless_full)
    sa.event.listen(shop.warehouse.catalog.database._engine, "before_execute", write_unless_full)
    with shop.running():
        shop.port.await_readiness(200, "capture shop: working")
        is_full = True
        database.execute("INSERT INTO a VALUES (2)")
        await_states(shop, "retrying", "retrying")
        goal = len(failures) + 4
        while len(failures) < goal:
            assert shop.port.get("/readyz")[0] == 503
            assert shown(shop)["shop"] == "retrying"
        assert any(words in shop.row()["reason"] for words in ("No space", "disk is full"))
        is_full = False
        await_states(shop, "streaming", "streaming")
        shop.port.await_readiness(200, "capture shop: working")
        assert shop.ids("a") == [1, 2]


@postgres_only
def test_resync_rebuilds_a_lost_folder_beside_a_daemon_and_the_sink_goes_on(shop, database):
    shutil.rmtree(shop.location("shop.a"))
    assert "resync shop.a" in shop.row("a")["remedy"]
    with shop.running():
        until(lambda: shop.states()["a"] == "blocked")
        assert shop.verification().resync(["shop.a"]) == {"shop.a": None}
    database.execute("INSERT INTO a VALUES (2)")
    sync(shop)
    shop.assert_mirrors(database)
    assert shop.events() == 4
    assert "blocked" not in {row["state"] for row in status_rows(shop.warehouse)}


@postgres_only
def test_a_daemon_follows_a_database_that_is_dropped_and_restored(shop, database, tmp_path):
    programs = install("postgresql=16")
    dump = tmp_path / "dump.sql"
    subprocess.run([programs / "pg_dump", "--file", dump, database.url], check=True)
    database.execute("INSERT INTO a VALUES (2)")
    sync(shop)
    with database.server.database() as other:
        other.execute(f"DROP DATABASE {database.name} WITH (FORCE)", f"CREATE DATABASE {database.name}")
    with shop.running():
        await_states(shop, "retrying", "retrying")
        assert shop.ids("a") == [1, 2]
        subprocess.run([programs / "psql", "-q", "-v", "ON_ERROR_STOP=1", "--file", dump, database.url], check=True)
        eventually(lambda: shop.assert_mirrors(database))
    assert shop.ids("a") == [1]


@mysql_only
def test_a_daemon_outlives_offline_mode(tmp_path, database):
    """It spares administrators, so the daemon has a user of its own."""
    user = database.name
    database.execute(
        "CREATE TABLE a (id INT PRIMARY KEY)",
        f"CREATE USER {user}",
        f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
        f"GRANT SELECT ON {database.name}.* TO {user}",
    )
    shop = Shop(tmp_path, Mock(url=database.url.replace("root@", f"{user}@"), source_options=""))
    with shop.warehouse, shop.running():
        await_states(shop, "streaming", "streaming")
        try:
            database.execute("SET GLOBAL offline_mode = ON", "INSERT INTO a VALUES (1)")
            until(lambda: "offline" in (shop.row()["reason"] or ""))
            assert shown(shop)["shop"] == "retrying"
        finally:
            database.execute("SET GLOBAL offline_mode = OFF")
        eventually(lambda: shop.assert_mirrors(database))
