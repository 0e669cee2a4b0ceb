"""Sinks across what a real source does to its tables."""

import shutil

import pytest

from tailrace.config.file import load_config
from tailrace_pipeline.publish import sink_tables
from tailrace_pipeline.status.report import status_of
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually
from tests.pipeline.publish.recorder import registered_recorder
from tests.sinks.feed.rig import SinkRig, events_in, section
from tests.sinks.feed.topics import Topics

pytestmark = pytest.mark.parametrize("database", ["mysql"], indirect=True)

ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, n INT)"
FILES = section("file", path="out", tables=["shop.orders"])


def insert(id_, table="orders"):
    return f"INSERT INTO {table} VALUES ({id_}, 0)"


def published(product):
    return events_in(sorted((product.home / "out").rglob("*.jsonl")))


def summary(events):
    return [(event["source"]["table"], event["after"]["id"]) for event in events]


def mirror_only(product, sinks):
    text = product.config.read_text()
    product.config.write_text(text.replace(sinks, ""))
    sync(product)
    product.config.write_text(text)


def test_the_last_changes_of_a_dropped_table_are_published(database, tmp_path):
    database.execute(ORDERS, insert(1))
    product = Product(tmp_path, database, extra=FILES)
    sync(product)
    database.execute(insert(2), "DROP TABLE orders")
    mirror_only(product, FILES)
    assert status_of(load_config(product.config))["lag_versions"].drop_null().to_pylist() == [1]
    product.config.write_text(product.config.read_text() + section("file", "late", path="late"))
    sync(product)
    assert summary(published(product)) == [("orders", 1), ("orders", 2)]
    assert not list((tmp_path / "late").rglob("*.jsonl"))
    location = product.sql("SHOW TABLES DROPPED")["location"][0].as_py()
    assert len(product.changes(location)) == 2
    shutil.rmtree(location)
    sync(product)


@pytest.mark.parametrize("on_drop", ["drop", "keep"])
@pytest.mark.sample("drop-mysql")
def test_tables_that_have_one_name_in_turn_are_published_in_turn(database, broker, tmp_path, monkeypatch, on_drop):
    monkeypatch.setattr("tailrace_sinks.feed.kafka.KafkaSink.max_events", 1)
    topics = Topics(broker)
    sinks = FILES + topics.sink(name="topics", tables=["shop.orders"], partitions=1)
    product = Product(tmp_path, database, source_options=f'on_drop = "{on_drop}"', extra=sinks)
    sync(product)
    for first, ending in ((1, "RENAME TABLE orders TO z_old"), (3, "DROP TABLE orders"), (5, "DROP TABLE orders")):
        database.execute(ORDERS, insert(first), insert(first + 1))
        mirror_only(product, sinks)
        database.execute(ending)
        mirror_only(product, sinks)
    database.execute(ORDERS, insert(7), insert(99, "z_old"))
    for _ in range(2):
        sync(product)
    assert summary(topics.events()) == [("orders", id_) for id_ in range(1, 8)]
    assert sorted(event["id"] for event in published(product)) == sorted({event["id"] for event in topics.events()})


def test_events_bear_the_name_of_their_time_and_go_on_when_it_matches_again(database, tmp_path):
    database.execute(ORDERS, insert(1))
    product = Product(tmp_path, database, extra=section("file", path="out", tables=["shop.order*"]))
    sync(product)
    database.execute(insert(2), "RENAME TABLE orders TO orders2", insert(3, "orders2"))
    database.execute("RENAME TABLE orders2 TO sales", insert(4, "sales"))
    for _ in range(2):
        sync(product)
        assert summary(published(product)) == [("orders", 1), ("orders", 2), ("orders2", 3)]
    database.execute("RENAME TABLE sales TO orders", insert(5))
    sync(product)
    assert summary(published(product))[3:] == [("sales", 4), ("orders", 5)]


def test_a_running_sink_stops_at_a_name_that_it_does_not_take(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sink_tables, "_DISCOVERY_SECONDS", 3600)
    database.execute(ORDERS, ORDERS.replace("orders", "other"))
    sinks = section("file", path="out", tables=["shop.o*"])
    rig = SinkRig(tmp_path, f'[sources.shop]\nurl = "{database.url}"', sinks)
    mirror_only(rig, sinks)
    rig.start_publishing()
    try:
        database.execute(insert(1))
        mirror_only(rig, sinks)
        eventually(rig.file_events)
        database.execute("RENAME TABLE orders TO sales", insert(2, "sales"))
        mirror_only(rig, sinks)
        database.execute(insert(3, "other"))
        mirror_only(rig, sinks)
        eventually(lambda: ("other", 3) in summary(rig.file_events()))
    finally:
        rig.close()
    assert summary(rig.file_events()) == [("orders", 1), ("other", 3)]


@pytest.mark.parametrize("encryption", [True, False])
def test_a_change_of_columns_or_key_makes_no_event(database, tmp_path, monkeypatch, encryption):
    recorder = registered_recorder(monkeypatch)
    database.execute(ORDERS, insert(1))
    product = Product(tmp_path, database, encryption=encryption, extra=FILES + section("recorder", "told"))
    sync(product)
    database.execute(
        *("ALTER TABLE orders ADD note TEXT", "UPDATE orders SET note = 'a'"),
        *("ALTER TABLE orders RENAME COLUMN n TO m", "ALTER TABLE orders MODIFY m BIGINT", "UPDATE orders SET m = 5"),
        "ALTER TABLE orders DROP note",
    )
    sync(product)
    database.execute("ALTER TABLE orders DROP PRIMARY KEY, ADD PRIMARY KEY (m)")
    sync(product)
    database.execute("UPDATE orders SET id = 2", "INSERT INTO orders VALUES (2, 6)")
    sync(product)
    database.execute("ALTER TABLE orders RENAME COLUMN m TO k", "TRUNCATE orders")
    sync(product)
    assert [(event["before"], event["after"]) for event in published(product)] == [
        (None, {"id": 1, "n": 0}),
        ({"id": 1, "n": 0, "note": None}, {"id": 1, "n": 0, "note": "a"}),
        ({"id": 1, "m": 0, "note": "a"}, {"id": 1, "m": 5, "note": "a"}),
        ({"id": 1, "m": 5}, {"id": 2, "m": 5}),
        (None, {"id": 2, "m": 6}),
        ({"id": 2, "k": 5}, None),
        ({"id": 2, "k": 6}, None),
    ]
    assert [call.removeprefix("alter orders: ") for call in recorder.calls if call.startswith("alter")] == [
        "key id",
        "add note",
        "rename n to m",
        "retype m to int64",
        "drop note",
        "key m",
        "rename m to k, key k",
    ]
