"""In one process. test_roles.py pauses through Kafka."""

import pytest

from tailrace.config.file import load_config
from tailrace.errors import NotFound, UsageError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.operations.pausing import identify, pause, resume
from tailrace_pipeline.status.report import status_rows
from testbed.in_process import sync
from testbed.product import Product
from tests.pipeline.service.probes import until
from tests.pipeline.service.shop import Shop, mysql_only, postgres_only


@pytest.mark.sample("postgres")
def test_a_paused_table_holds_up_nothing_and_catches_up(shop, database):
    with shop.running():
        assert pause(shop.warehouse, "table", "SHOP.A", user="ops")
        assert not pause(shop.warehouse, "table", "shop.a")
        assert (shop.row("a")["state"], "by ops" in shop.row("a")["reason"]) == ("paused", True)
        until(lambda: shop.has_stopped("a"))
        version = shop.row("a")["version"]
        database.execute("INSERT INTO a VALUES (2)", "ALTER TABLE a ADD COLUMN n INT", "INSERT INTO b VALUES (2)")
        if database.kind == "postgres":
            ((written,),) = database.execute("SELECT pg_current_wal_lsn()::text")
            slot = f"pg_replication_slots WHERE database = '{database.name}'"
            passed = f"SELECT confirmed_flush_lsn >= '{written}' FROM {slot}"
            until(lambda: database.execute(passed) == [(True,)])
        sync(shop)
        assert shop.ids("b") == [1, 2]
        shop.port.await_readiness(200, "capture shop: working")
        until(lambda: shop.port.value("table_state", table="a", state="paused") == 1)
    sync(shop)
    assert "tailrace resume shop.a" in str(shop.verification().resync(["shop.a"])["shop.a"])
    paused, other = shop.verification().verify([], repair=True)
    assert ("was paused" in str(paused.result), other.is_good) == (True, True)
    with shop.running():
        shop.port.await_readiness(200, "capture shop: working")
        assert (shop.row("a")["version"], shop.ids("a")) == (version, [1])
        rereads = shop.port.value("rereads_total", source="shop", table="a")
        assert resume(shop.warehouse, "table", "shop.a")
        until(lambda: shop.row("a")["state"] == "streaming")
        assert shop.port.value("rereads_total", source="shop", table="a") == rereads + 1
    shop.assert_mirrors(database)
    assert shop.rereads("a")
    assert not shop.rereads("b")


def test_a_table_that_is_dropped_while_paused_stays_until_it_is_resumed(shop, database):
    pause(shop.warehouse, "table", "shop.a")
    database.execute("DROP TABLE a")
    sync(shop)
    assert shop.ids("a") == [1]
    resume(shop.warehouse, "table", "shop.a")
    sync(shop)
    shop.assert_mirrors(database)


@postgres_only
def test_a_paused_source_and_sink_go_on_from_where_they_stopped(shop, database):
    slot_is_active = f"SELECT active FROM pg_replication_slots WHERE database = '{database.name}'"
    with shop.running():
        until(lambda: database.execute(slot_is_active) == [(True,)])
        pause(shop.warehouse, "source", "shop")
        pause(shop.warehouse, "sink", "audit")
        shop.port.await_readiness(200, "capture shop: paused")
        shop.port.await_readiness(200, "publish audit: paused")
        until(lambda: database.execute(slot_is_active) == [(False,)])
        database.execute("INSERT INTO a VALUES (2)")
    sync(shop)
    assert {row["state"] for row in status_rows(shop.warehouse)} == {"paused"}
    assert "resume --kind source shop" in str(shop.verification().resync(["shop.a"])["shop.a"])
    with shop.running():
        until(lambda: shop.port.value("slot_retained_bytes") > 0)
        assert shop.ids("a") == [1]
        resume(shop.warehouse, "source", "shop")
        until(lambda: shop.row(sink="audit")["lag_versions"] == 1)
        sync(shop)
        assert (shop.ids("a"), shop.events()) == ([1, 2], 2)
        resume(shop.warehouse, "sink", "audit")
        until(lambda: shop.events() == 3)
    assert not shop.rereads("a")


@postgres_only
def test_a_lost_slot_is_seen_while_nothing_captures(shop, database):
    pause(shop.warehouse, "source", "shop")
    database.release()
    with shop.running():
        until(lambda: shop.port.value("slot_lost") == 1)
        losses = shop.port.value("errors_total", kind="position_lost")
        resume(shop.warehouse, "source", "shop")
        until(lambda: shop.port.value("errors_total", kind="position_lost") == losses + 1)


@mysql_only
def test_resume_ends_the_pause_of_a_restore(shop, database):
    version = shop.row("a")["version"]
    database.execute("INSERT INTO a VALUES (2)")
    sync(shop)
    shop.sql(f"RESTORE TABLE shop.a TO VERSION {version}")
    assert shop.row("a")["state"] == shop.states()["a"] == "paused"
    assert resume(shop.warehouse, "table", "shop.a")
    assert not resume(shop.warehouse, "table", "shop.a")
    assert shop.row("a")["state"] == "pending"
    sync(shop)
    assert shop.states()["a"] == "streaming"
    shop.assert_mirrors(database)


@mysql_only
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_snapshot_shows_its_progress_and_can_be_paused(tmp_path, database, key):
    rows = ", ".join(f"({number})" for number in range(20_000))
    database.execute(f"CREATE TABLE a (id INT {key})", f"INSERT INTO a VALUES {rows}", "ANALYZE TABLE a")
    shop = Shop(tmp_path, database, "snapshot_rows_per_second = 50")
    with shop.warehouse:
        with shop.running():
            until(lambda: shop.row("a")["rows_estimated"] > 10_000)
            until(lambda: 0 < shop.row("a")["rows_read"] <= 20_000)
            pause(shop.warehouse, "table", "shop.a")
            until(lambda: shop.has_stopped("a"))
        shop.config.write_text(shop.config.read_text().replace("snapshot_rows_per_second = 50", ""))
        resume(shop.warehouse, "table", "shop.a")
        sync(shop)
        assert (shop.row("a")["rows"], shop.row("a")["rows_read"]) == (20_000, None)


def test_names(tmp_path):
    sinks = "".join(f'[sinks.{name}]\ntype = "file"\npath = "{name}"\ntables = ["*"]\n' for name in ("shop", "audit"))
    product = Product(tmp_path, url="mysql://cdc@127.0.0.1:1/shop", extra=sinks)
    with Warehouse(load_config(product.config)) as warehouse:
        assert identify(warehouse, None, "Audit") == ("sink", "audit")
        for kind, name, error, words in [
            (None, "shop", UsageError, "both a source and a sink"),
            (None, "orders", NotFound, "no source or sink orders"),
            (None, "shop.orders", NotFound, "no mirrored table orders"),
            ("table", "orders", UsageError, "without its source"),
            ("sink", "audi", NotFound, "Did you mean audit"),
            ("user", "ops", UsageError, "cannot be paused"),
        ]:
            with pytest.raises(error, match=words):
                identify(warehouse, kind, name)
        assert "no source or sink nothing" in product.refusal("pause", "audit", "nothing")
        assert b"The source shop is paused." in product.run("pause", "--kind", "source", "shop")
        assert [row["state"] for row in status_rows(warehouse)] == ["paused", "not running", "not running"]
        assert product.run("resume", "--kind", "source", "shop") == b"The source shop is resumed.\n"
