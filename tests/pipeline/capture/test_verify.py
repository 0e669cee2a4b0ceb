"""`verify`, `resync` and snapshots in chunks, as commands against real databases."""

import pytest

from testbed.compare import assert_equals_source
from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.capture.history import FAST, assert_never_reread, descriptions
from tests.pipeline.transport.rig import CAPTURE, PROCESS, KafkaRig, until

CHUNKED = f"{FAST}\nsnapshot_chunk_rows = 300"
DRIFT = (
    "UPDATE orders SET status = 'unlogged' WHERE id = 1234",
    "DELETE FROM orders WHERE id = 7",
    "INSERT INTO orders (id, customer) VALUES (-1, 1)",
)


def assert_finds_and_repairs_drift(product, database):
    before = product.changes("shop.orders").num_rows
    done = product.attempt("verify", "shop.orders")
    assert (done.returncode, sorted(done.stdout.decode().splitlines())) == (
        1,
        [
            "  id=-1 is missing",
            "  id=1234 differs in status",
            "  id=7 is not in the source",
            "shop.orders: DIFFERS: 1 different, 1 missing, 1 extra",
        ],
    )
    assert b"repaired" in product.run("verify", "--repair")
    product.assert_mirrors(database)
    assert product.changes("shop.orders").num_rows == before + 4
    assert descriptions(product)[0] == "Re-read: `verify --repair` found a difference"


@pytest.mark.sample("mysql")
def test_verify_prints_the_keys_that_differ_and_repair_mends_only_those(database, sync, tmp_path, monkeypatch):
    product = Product(tmp_path, database, source_options=CHUNKED)
    Orders(database)
    sync(product)
    database.execute(*DRIFT)
    monkeypatch.setattr("tailrace_sinks.mirror.table_writer.TableWriter.add", lambda *_: None)
    sync(product)
    assert_finds_and_repairs_drift(product, database)
    assert "Did you mean orders" in product.refusal("verify", "order")


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.long
def test_verify_and_resync_go_through_kafka_and_its_daemons(database, broker, tmp_path):
    rig = KafkaRig(tmp_path, database, broker)
    rig.reconfigure(FAST, CHUNKED)
    orders = Orders(database)
    with rig.daemon(*CAPTURE), rig.daemon(*PROCESS):
        rig.await_mirror()
        database.execute("SET sql_log_bin = 0", *DRIFT)
        assert_finds_and_repairs_drift(rig, database)
        with orders.flowing():
            rig.run("resync", "orders")
            assert b"equal to the source" in rig.run("verify")
        rig.await_mirror()


@pytest.mark.long
def test_rows_in_flight_raise_no_alarm_beside_a_daemon(database, tmp_path):
    product = Product(tmp_path, database, source_options=CHUNKED)
    orders = Orders(database, rows=5000)
    database.execute("CREATE TABLE visits AS SELECT customer FROM orders")
    if database.kind == "postgres":
        database.execute("ALTER TABLE visits REPLICA IDENTITY FULL")
    with product.background("run"), orders.flowing():
        for _ in range(2):
            assert product.run("verify").decode().count("equal to the source") == 2
        assert_never_reread(product)
        assert product.run("resync", "orders") == b"shop.orders: re-read\n"
        assert "Re-read: `resync` asked for it" in descriptions(product)
        product.run("verify", "orders")


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_blocked_table_fails_verify_and_says_why(database, tmp_path):
    product = Product(tmp_path, database)
    database.execute("CREATE TABLE visits (page TEXT)", "CREATE TABLE fine (id INT PRIMARY KEY)")
    done = product.attempt("verify")
    assert done.returncode == 1
    assert b"shop.fine: equal to the source (0 rows)\nshop.visits: not compared" in done.stdout
    assert b"REPLICA IDENTITY FULL" in done.stdout


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["chunks", "whole"])
@pytest.mark.sample("mysql-chunks", "postgres-whole")
def test_a_slow_snapshot_lets_other_tables_stream_and_outlives_a_kill(database, key, sync, tmp_path, monkeypatch):
    product = Product(tmp_path, database, source_options=f"{FAST}\nsnapshot_rows_per_second = 20")
    database.execute("CREATE TABLE small (id INT PRIMARY KEY)")
    sync(product)
    database.execute(
        f"CREATE TABLE large (id INT {key})",
        *(["ALTER TABLE large REPLICA IDENTITY FULL"] if database.kind == "postgres" else []),
        "INSERT INTO large VALUES " + ", ".join(f"({number})" for number in range(20_000)),
    )

    def large():
        return next(row for row in product.status() if row["table"] == "large")

    with product.background("run"):
        until(lambda: [row["state"] for row in product.status() if row["table"] == "large"] == ["snapshotting"])
        database.execute("INSERT INTO small VALUES (1)", "DELETE FROM large WHERE id IN (0, 19999)")
        eventually(lambda: assert_equals_source(product.table("small"), database, "small"))
        until(lambda: not key or large()["rows"] > 20)
        assert large()["state"] == "snapshotting"
    read = large()["rows"]
    sent = []
    monkeypatch.setattr(
        "tailrace_pipeline.capture.snapshotter.Snapshotter._pace", lambda _, rows: sent.append(len(rows.rows))
    )
    sync(Product(tmp_path, database))
    product.assert_mirrors(database)
    # The last chunks may have been committed without their cursor.
    assert 19_998 - read <= sum(sent) <= 19_998 - (read > 100) * read // 2
