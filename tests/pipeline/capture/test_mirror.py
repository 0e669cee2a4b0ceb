"""The main job, from a real database to the tables."""

import random
import signal
import time

import pytest

from testbed.compare import assert_equals_source
from testbed.orders import CANARY, Orders
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.capture.history import FAST, assert_never_reread, descriptions

EVERY_SERVER = ["mysql", "mysql-8.0-offsets", "postgres", "postgres-15", "postgres-18"]


@pytest.mark.parametrize("database", EVERY_SERVER, indirect=True)
@pytest.mark.sample("mysql", "postgres")
def test_a_snapshot_under_writes_and_the_log_after_it(database, sync, tmp_path):
    product = Product(tmp_path, database)
    orders = Orders(database, rows=20000)
    with orders.flowing():
        for _ in range(3):
            sync(product)
            time.sleep(0.3)
    sync(product)
    product.assert_mirrors(database)
    assert_never_reread(product)
    commits = len(descriptions(product))
    sync(product)
    assert len(descriptions(product)) == commits
    stored = [file for file in (tmp_path / "warehouse").rglob("*") if file.is_file()]
    assert [file.name for file in stored if CANARY.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("database", ["mysql", "mysql-8.0-offsets", "postgres"], indirect=True)
@pytest.mark.long
def test_kill_9_loses_and_repeats_nothing(database, sync, tmp_path):
    product = Product(tmp_path, database, source_options=FAST)
    orders = Orders(database)
    delays = random.Random(1)
    sync(product)

    def has_committed_since(count):
        assert len(descriptions(product)) > count, product.log.read_text()

    with orders.flowing():
        for _ in range(4):
            count = len(descriptions(product))
            with product.background("run"):
                eventually(lambda count=count: has_committed_since(count), seconds=120)
                time.sleep(delays.uniform(0, 1))
    sync(product)
    product.assert_mirrors(database)
    assert_never_reread(product)


@pytest.mark.sample("mysql")
def test_the_daemon_outlives_a_source_crash_takes_in_new_tables_and_stops_cleanly(database, tmp_path):
    product = Product(tmp_path, database, source_options=FAST)
    orders = Orders(database)
    with product.background("run") as daemon:
        eventually(lambda: product.assert_mirrors(database), seconds=120)
        with orders.flowing():
            time.sleep(1)
            database.server.crash()
            database.server.start()
            time.sleep(1)
        product.run("sync")
        product.assert_mirrors(database)
        assert "Another process" in product.refusal("teardown", "shop")
        database.execute("CREATE TABLE later (id INT PRIMARY KEY)", "INSERT INTO later VALUES (1)")
        assert_never_reread(product)
        database.execute("ALTER TABLE orders ADD COLUMN added INT DEFAULT 7")
        product.run("sync")
        product.assert_mirrors(database)
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait(timeout=60) == 0


def test_a_transaction_larger_than_memory_allows_is_one_commit(database, sync, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace_sinks.mirror.commit_timer.COMMIT_BYTES", 2**20)
    product = Product(tmp_path, database, source_options='commit_interval = "1ms"')
    Orders(database, rows=3000)
    sync(product)
    database.execute("BEGIN", *(f"UPDATE orders SET note = CONCAT(REPEAT('{c}', 1500), id)" for c in "abc"), "COMMIT")
    sync(product)
    assert len(descriptions(product)) == 3
    assert product.rows("SELECT count(*) FROM table_changes('shop.orders', 2)") == [(6000,)]
    product.assert_mirrors(database)


def test_a_lost_position_heals_with_only_the_true_changes(database, sync, tmp_path):
    product = Product(tmp_path, database)
    Orders(database)
    sync(product)
    database.execute("DELETE FROM orders WHERE id <= 5")
    if database.kind == "mysql":
        newest = database.execute("FLUSH BINARY LOGS", "SHOW BINARY LOGS")[-1][0]

        def purge():
            assert (
                database.execute("FLUSH BINARY LOGS", f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")[0][0]
                == newest
            )

        eventually(purge)
    database.release()
    sync(product)
    product.assert_mirrors(database)
    assert product.rows("SELECT count(*) FROM table_changes('shop.orders', 2)") == [(5,)]
    assert descriptions(product)[0].startswith("Re-read")


@pytest.mark.sample("postgres")
def test_another_database_behind_the_url_never_touches_the_tables(database, sync, tmp_path):
    Orders(database)
    sync(Product(tmp_path, database))
    with database.server.database() as other:
        Orders(other, rows=1)
        product = Product(tmp_path, other)
        assert "teardown" in product.refusal("check")
        assert "teardown" in product.refusal("sync")
        assert product.status()[0]["state"] == "blocked"
        assert_equals_source(product.table("orders"), database, "orders")
        product.run("teardown", "shop")
        sync(product)
        product.assert_mirrors(other)


def test_a_table_dropped_at_the_source_keeps_its_last_rows(database, sync, tmp_path):
    product = Product(tmp_path, database, source_options='on_drop = "keep"')
    database.execute("CREATE TABLE gone (id INT PRIMARY KEY)", "CREATE TABLE stays (id INT PRIMARY KEY)")
    sync(product)
    database.execute("INSERT INTO gone VALUES (1)", "DROP TABLE gone")
    sync(product)
    assert product.states() == {"stays": "streaming"}
    assert product.rows("SELECT * FROM shop.gone") == [(1,)]
    assert "no database in the config" in product.refusal("resync", "gone")


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_change_that_the_log_never_showed_is_mended_when_it_comes_to_light(database, sync, tmp_path):
    product = Product(tmp_path, database)
    Orders(database, rows=10)
    sync(product)
    database.execute("SET sql_log_bin = 0", "INSERT INTO orders (id, customer) VALUES (100, 1), (101, 1)")
    database.execute("DELETE FROM orders WHERE id = 100")
    sync(product)
    product.assert_mirrors(database)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_keyless_postgres_table_joins_once_it_is_fixed_and_teardown_leaves_nothing(database, sync, tmp_path):
    product = Product(tmp_path, database)
    Orders(database, rows=1)
    database.execute("CREATE TABLE visits (page TEXT)", "INSERT INTO visits VALUES ('/'), ('/')")
    assert "REPLICA IDENTITY FULL" in product.refusal("check")
    assert product.refusal("sync").count("REPLICA IDENTITY FULL") == 1
    database.execute("UPDATE visits SET page = '/home'", "ALTER TABLE visits REPLICA IDENTITY FULL")
    sync(product)
    database.execute("DELETE FROM visits WHERE ctid = (SELECT min(ctid) FROM visits)")
    sync(product)
    product.assert_mirrors(database)
    ours = (
        "SELECT 1 FROM pg_replication_slots WHERE database = current_database() UNION ALL SELECT 1 FROM pg_publication"
    )
    assert len(database.execute(ours)) == 2
    product.run("teardown", "shop")
    assert database.execute(ours) == []


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_an_open_transaction_holds_up_a_new_keyless_table_but_not_the_others(database, sync, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace_connectors.postgres.snapshot.blocking.WAIT_SECONDS", 1)
    product = Product(tmp_path, database)
    orders = Orders(database)
    sync(product)
    database.execute("CREATE TABLE later (id INT)", "ALTER TABLE later REPLICA IDENTITY FULL")
    with database.connect() as forgotten, forgotten.transaction():
        forgotten.execute("INSERT INTO orders (id, customer) VALUES (-1, 1)")
        orders.write(10)
        with pytest.raises(AssertionError):
            sync(product)
        assert f"server process {forgotten.info.backend_pid}" in product.status()[1]["reason"]
        assert_equals_source(product.table("orders"), database, "orders")
    sync(product)
    product.assert_mirrors(database)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_slot_that_was_left_behind_is_pointed_out(database, sync, tmp_path):
    product = Product(tmp_path, database)
    Orders(database, rows=1)
    sync(product)
    ((slot,),) = database.execute("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
    product.config.write_text(product.config.read_text().replace("sources.shop", "sources.store"))
    assert "teardown shop" in product.status()[-1]["remedy"]
    assert f"pg_drop_replication_slot('{slot}')" in product.attempt("check").stderr.decode()
    (tmp_path / "warehouse").rename(tmp_path / "moved")
    assert "no warehouse" in product.refusal("teardown", "store")
    assert b"no warehouse" in product.run("status")
    assert not (tmp_path / "warehouse").exists()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.long
def test_a_stop_does_not_wait_for_ever_and_a_second_daemon_takes_over(database, tmp_path):
    product = Product(tmp_path, database, source_options=FAST)
    Orders(database, rows=5)

    def has_logged(words):
        assert words in product.log.read_text()

    with database.connect() as forgotten, forgotten.transaction():
        forgotten.execute("DELETE FROM orders WHERE id = 1")
        with product.background("run") as first:
            eventually(lambda: has_logged("Making the slot"))
            first.terminate()
            assert first.wait(timeout=60) == 0
    with product.background("run") as first:
        eventually(lambda: product.assert_mirrors(database))
        with product.background("run"):
            eventually(lambda: has_logged("standing by"))
            first.kill()
            database.execute("DELETE FROM orders WHERE id = 2")
            eventually(lambda: product.assert_mirrors(database))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_locked_new_table_holds_up_no_other(database, sync, tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace_connectors.postgres.schema.publication.LOCK_WAIT_SECONDS", 0.2)
    product = Product(tmp_path, database)
    orders = Orders(database, rows=10)
    sync(product)
    database.execute("CREATE TABLE later (id INT PRIMARY KEY)")
    orders.write(10)
    with database.connect() as vacuum, vacuum.transaction():
        vacuum.execute("LOCK later IN SHARE UPDATE EXCLUSIVE MODE")
        with pytest.raises(AssertionError, match="locked"):
            sync(product)
        assert_equals_source(product.table("orders"), database, "orders")
    sync(product)
    product.assert_mirrors(database)
