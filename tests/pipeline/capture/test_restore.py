"""RESTORE, OPTIMIZE, VACUUM and UNDROP on binlog tables, against real databases."""

import pytest

from tailrace.sql.engine.context import message_of
from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.capture.history import FAST, assert_never_reread
from tests.pipeline.transport.rig import CAPTURE, PROCESS, KafkaRig

ROWS = "SELECT * FROM shop.orders ORDER BY id"


def version(product):
    return product.sql("DESCRIBE DETAIL shop.orders")["version"][0].as_py()


def states(product):
    return {row["table"]: row["state"] for row in product.status() if row["table"]}


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_restore_pauses_a_table_until_resync(database, sync, tmp_path, monkeypatch):
    product = Product(tmp_path, database)
    Orders(database, rows=50)
    database.execute("CREATE TABLE other (id INT PRIMARY KEY)")
    sync(product)
    rows = product.sql(ROWS)
    first = version(product)
    database.execute("ALTER TABLE orders ADD COLUMN more INT", "DELETE FROM orders WHERE id < 10")
    sync(product)
    assert "`tailrace resync shop.orders`" in message_of(product.sql(f"RESTORE orders TO VERSION {first}").schema)
    restored = version(product)
    database.execute("UPDATE orders SET more = 1", "ALTER TABLE orders ADD later INT", "INSERT INTO other VALUES (1)")
    monkeypatch.delattr("tailrace_pipeline.capture.scheduler.Scheduler.note_start")  # Any snapshot fails.
    for _ in range(2):
        sync(product)
    assert (product.sql(ROWS), version(product), product.rows("FROM other")) == (rows, restored, [(1,)])
    assert states(product) == {"orders": "paused", "other": "not running"}
    assert "resync" in product.refusal("verify", "--repair", "orders")
    product.run("resync", "orders")
    database.execute("DELETE FROM orders WHERE id = 20", "DROP TABLE other")
    sync(product)
    product.assert_mirrors(database)
    assert product.rows("UNDROP TABLE other; INSERT INTO other VALUES (2); FROM other ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_a_daemon_survives_maintenance_and_honours_a_restore(database, tmp_path):
    product = Product(tmp_path, database, source_options=FAST)
    orders = Orders(database, rows=500)
    with product.background("run"):
        eventually(lambda: product.assert_mirrors(database))
        with orders.flowing():
            for _ in range(3):
                eventually(lambda: assert_compacts(product))
        eventually(lambda: product.assert_mirrors(database, feeds=False))
        product.assert_mirrors(database)
        product.sql("OPTIMIZE orders; VACUUM orders RETAIN 0 HOURS")
        assert b"equal to the source" in product.run("verify")
        assert_never_reread(product)
        assert_pauses_and_resumes(product, database)


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
@pytest.mark.long
def test_a_restore_is_honoured_behind_kafka(database, broker, tmp_path):
    rig = KafkaRig(tmp_path, database, broker)
    Orders(database, rows=50)
    with rig.daemon(*CAPTURE), rig.daemon(*PROCESS):
        rig.await_mirror()
        assert_pauses_and_resumes(rig, database)


def assert_compacts(product):
    assert "Compacted" in message_of(product.sql("OPTIMIZE orders").schema)


def assert_pauses_and_resumes(product, database):
    rows = product.sql(ROWS)
    earlier = version(product)
    database.execute("UPDATE orders SET status = 'oops'")
    eventually(lambda: product.assert_mirrors(database, feeds=False))
    product.sql(f"RESTORE TABLE orders TO VERSION {earlier}")
    assert states(product) == {"orders": "paused"}
    database.execute("UPDATE orders SET status = 'later' WHERE id % 2 = 0")
    product.run("sync")
    assert product.sql(ROWS) == rows
    product.run("resync", "orders")
    database.execute("DELETE FROM orders WHERE id % 5 = 0")
    eventually(lambda: product.assert_mirrors(database, feeds=False))
    assert states(product) == {"orders": "streaming"}
