"""What the `source` of a net change says of its time and position at the source."""

import time

import pytest

from testbed.in_process import sync
from testbed.product import Product
from tests.connectors.test_log_order import now, timed
from tests.sinks.feed.rig import events_in, section

FILES = section("file", path="out")
ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, n INT)"


def take(product, folder="out"):
    """Sync, and take away the events that this has published."""
    sync(product)
    files = sorted((product.home / folder).rglob("*.jsonl"))
    events = events_in(files)
    for file in files:
        file.unlink()
    return events


def test_a_net_change_has_the_last_transaction_of_its_table_and_version(database, tmp_path):
    database.execute(ORDERS, ORDERS.replace("orders", "other"), "INSERT INTO orders VALUES (1, 0)")
    product = Product(tmp_path, database, source_options='commit_interval = "1h"', extra=FILES)
    started = now()
    (found,) = (event["source"] for event in take(product))
    assert (found["snapshot"], found["position"], started <= found["ts_us"] <= now()) == (True, None, True)

    database.execute("UPDATE orders SET n = 1")
    last = timed(database, "UPDATE orders SET n = 2")
    later = timed(database, "INSERT INTO other VALUES (1, 0)")
    time.sleep(0.002)
    started = now()
    *_, orders, other = take(product)
    for event, period in ((orders, last), (other, later)):
        source = event["source"]
        assert (source["ts_us"] in period, source["ts_ms"]) == (True, source["ts_us"] // 1000)
        assert (source["snapshot"], source["transaction"], source["sequence"]) == (False, None, None)
        assert source["ts_ms"] < started // 1000 <= event["ts_ms"]
    assert len({orders["source"]["position"], other["source"]["position"], None}) == 3


@pytest.mark.sample("mysql")
def test_chunks_and_what_a_reread_finds_are_marked_as_snapshots(database, tmp_path):
    database.execute(ORDERS, "INSERT INTO orders VALUES (1, 0), (2, 0), (3, 0), (4, 0)")
    product = Product(tmp_path, database, source_options="snapshot_chunk_rows = 2", extra=FILES)
    started = now()
    events = take(product)
    unlogged = "SET sql_log_bin = 0"
    if database.kind == "postgres":
        ((publication,),) = database.execute("SELECT pubname FROM pg_publication")
        unlogged = f"ALTER PUBLICATION {publication} DROP TABLE orders"
    database.execute(unlogged, "DELETE FROM orders WHERE id = 1", "UPDATE orders SET n = 1 WHERE id = 2")
    changed = now()
    product.run("resync", "shop.orders")
    events += take(product)
    assert [event["op"] for event in events] == list("ccccud")
    assert {(event["source"]["snapshot"], event["source"]["position"]) for event in events} == {(True, None)}
    assert all(started <= event["source"]["ts_us"] <= now() for event in events)
    assert all(event["source"]["ts_us"] >= changed for event in events[4:])


@pytest.mark.long
@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_cascades_and_statements_give_their_rows_a_time(database, tmp_path):
    child = "CREATE TABLE {0} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {1} (id) ON DELETE CASCADE)"
    database.execute(ORDERS, child.format("items", "orders"), child.format("notes", "items"))
    database.execute("INSERT INTO orders VALUES (1, 0), (2, 0)", "INSERT items VALUES (1)", "INSERT notes VALUES (1)")
    parts = "PARTITION a VALUES IN (1), PARTITION b VALUES IN (2)"
    database.execute(
        f"CREATE TABLE p (id INT PRIMARY KEY) PARTITION BY LIST (id) ({parts})", "INSERT p VALUES (1), (2)"
    )
    product = Product(tmp_path, database, extra=FILES)
    take(product)
    for statement, expected in {
        "DELETE FROM orders WHERE id = 1": [("items", "d"), ("notes", "d"), ("orders", "d")],
        "ALTER TABLE orders ADD m INT DEFAULT 5": [("orders", "u")],
        "ALTER TABLE p DROP PARTITION a": [("p", "d")],
        "TRUNCATE p": [("p", "d")],
    }.items():
        period = timed(database, statement)
        events = take(product)
        assert [(event["source"]["table"], event["op"]) for event in events] == expected
        ((micros, position),) = {(event["source"]["ts_us"], event["source"]["position"]) for event in events}
        assert micros in period
        assert position in database.execute(f"SELECT GTID_SUBTRACT('{position}', '')")[0]


def test_a_managed_table_is_its_own_source(tmp_path):
    product = Product(tmp_path, extra=FILES)
    product.sql("CREATE DATABASE shop; CREATE TABLE shop.t AS SELECT 1 AS id")
    (event,) = take(product)
    assert (event["source"]["ts_ms"], event["source"]["position"]) == (event["ts_ms"], None)
