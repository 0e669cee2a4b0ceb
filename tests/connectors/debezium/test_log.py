"""What a topic can hold, and what its table must be afterwards."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from tailrace_connectors.debezium import ordering
from testbed.servers.base import eventually
from tests.connectors.debezium.topics import PLACEHOLDER, Mirrored, Topic

INT = {"type": "int32"}
LONG = {"type": "int64"}
TEXT = {"type": "string"}
OLD_KEY = {"__debezium.oldkey": "{}"}
NEW_KEY = {"__debezium.newkey": "{}"}


def decimal(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def test_repeats_and_a_lost_start_come_to_the_right_rows(topic, product):
    topic.put(1, "expired")
    topic.put(2, "expired")
    topic.expire(before=2)
    for _ in range(2):
        topic.send("d", {"id": 1})
        topic.raw('{"id": 1}', None)
        topic.send("u", {"id": 2, "value": "a"})
        topic.send("r", {"id": 3, "value": "b"})
        assert product.synced() == [(2, "a"), (3, "b")]
    assert product.changes("shop.items")["_change_type"].to_pylist() == ["insert"] * 2
    topic.raw('{"id": 2}', None)  # Compaction has left only the tombstone.
    assert product.synced() == [(3, "b")]


def test_only_committed_messages_count(topic, product):
    topic.use_transactions()
    for id_, end in enumerate([topic.producer.commit_transaction, topic.producer.abort_transaction]):
        topic.producer.begin_transaction()
        topic.put(id_, "a")
        end()
    topic.producer.begin_transaction()
    topic.put(2, "open")
    assert product.synced() == [(0, "a")]
    topic.producer.commit_transaction()
    eventually(lambda: (2, "open") in product.synced())


@pytest.mark.parametrize("product", ["local", "kafka"], indirect=True)
def test_a_truncate_finds_its_place_among_partitions(topic, product):
    topic.grow(3)
    topic.put(1, "before", partition=1, at=10)
    for id_ in range(100, 140):
        topic.put(id_, "after, but delivered first", partition=1, at=id_)
    survivors = product.synced()[1:]
    topic.send("t", partition=0, at=50)
    assert product.synced() == survivors
    topic.put(2, "before, but delivered last", partition=2, at=20)
    topic.send("t", partition=2, at=30)
    topic.put(3, "after", partition=2, at=60)
    assert product.synced() == [(3, "after"), *survivors]
    topic.put(4, "before", partition=2, at=200)
    topic.send("t", partition=1, at=210)
    topic.put(5, "after", partition=0, at=220)
    assert product.synced() == [(5, "after")]


def test_a_key_keeps_its_order_when_partitions_are_added(topic, product):
    topic.put(1, "a")
    product.synced()
    topic.grow(2)
    for value, partition in (("b", 1), ("c", 0), ("d", 1)):
        topic.put(1, value, partition=partition)
    assert product.synced() == [(1, "d")]


def test_a_partition_that_runs_ahead_waits_without_loss(topic, product, monkeypatch):
    monkeypatch.setattr(ordering, "_WAITING_BYTES", 1000)
    topic.grow(2)
    for partition in range(2):
        for id_ in range(12_000):
            topic.put(id_, "xy"[partition] * 500, partition=partition, flush=id_ % 1000 == 999)
    assert product.sync() == ""
    assert product.rows("SELECT left(value, 1), count(*) FROM shop.items GROUP BY 1") == [("y", 12_000)]


def test_unchanged_values_survive_key_changes_and_repeats(topic, product, caplog):
    topic.grow(2)
    topic.send("c", {"id": 1, "count": 0, "value": "long"})
    product.synced()
    for _ in range(2):
        topic.send("u", {"id": 1, "count": 1, "value": PLACEHOLDER})
        moved_at = topic.clock + 1
        topic.send("c", {"id": 2, "count": 1, "value": PLACEHOLDER}, partition=1, at=moved_at, headers=OLD_KEY)
        topic.send("d", {"id": 1}, at=moved_at, headers=NEW_KEY)
        topic.raw('{"id": 1}', None)
        assert product.synced() == [(2, 1, "long")]
    assert "is NULL" not in caplog.text
    topic.send("u", {"id": 3, "count": 1, "value": PLACEHOLDER})
    topic.send("d", {"id": 2}, headers=NEW_KEY)  # Its other half never comes.
    assert "leave out value as unchanged in 1 rows" in product.sync()
    assert product.items() == [(2, 1, "long")]
    product.configure("[sources.shop.table.items]\naccept_missing_values = true")
    assert product.synced() == [(3, 1, None)]
    assert "value is NULL in 1 rows" in caplog.text


def test_columns_come_widen_and_go_without_losing_rows(topic, product):
    product.config.write_text(product.config.read_text().replace("[warehouse]", "[warehouse]\nencryption = false"))
    topic.fields = {"id": INT, "price": decimal(4, 1), "gone": TEXT}
    topic.send("c", {"id": 1, "price": "Dw==", "gone": "kept"})
    topic.send("c", {"id": 9, "price": None, "gone": None})
    product.synced()
    topic.fields = {"id": LONG, "price": decimal(6, 2), "new": TEXT}
    topic.send("c", {"id": 2**40, "price": "Dw==", "new": "a"})
    topic.fields = {"id": INT, "price": decimal(4, 1), "gone": TEXT}
    topic.send("d", {"id": 9})
    rows = [(id_, str(price), *rest) for id_, price, *rest in product.synced()]
    assert rows == [(1, "1.50", "kept", None), (2**40, "0.15", None, "a")]
    assert product.table("items").schema.types == [pa.int64(), pa.decimal128(6, 2), pa.string(), pa.string()]
    other_reader = QueryBuilder().register("t", DeltaTable(product.location("shop.items")))
    found = pa.table(other_reader.execute("SELECT * FROM t ORDER BY id").read_all())
    assert [tuple(row.values()) for row in found.to_pylist()] == product.items()


def test_inference_never_changes_a_value(topic, product):
    def send(id_, **values):
        members = "".join(f',"{name}":{value}' for name, value in values.items())
        topic.raw(json.dumps({"id": id_}), f'{{"op":"c","after":{{"id":{id_}{members}}}}}')

    send(1, odd=2**53 + 1, big=1, late="null", never="null", long="0.5", real="0.5", coded='"Dw=="')
    assert product.synced() == [(1, 2**53 + 1, 1, None, None, 0.5, 0.5, "Dw==")]
    send(2, odd="0.5", big=10**30, late="true", never="null", long="0.12345678901234567891", real='"Infinity"')
    assert product.synced() == [
        (1, str(2**53 + 1), 1, None, None, "0.5", 0.5, "Dw=="),
        (2, "0.5", 10**30, True, None, "0.12345678901234567891", float("inf"), None),
    ]


def test_a_new_partition_by_keeps_rows_that_the_topic_has_lost(topic, product):
    topic.put(1, "a")
    topic.put(2, "b")
    rows = product.synced()
    topic.expire(before=2)
    product.configure('[sources.shop.table.items]\npartition_by = ["value"]')
    assert product.synced() == rows
    assert len(list(product.location("shop.items").glob("value=*"))) == 2


def test_topics_are_chosen_by_prefix_or_by_name(tmp_path, broker, topic):
    outside = Topic(broker, table="named")
    for each in (topic, Topic(broker, topic.prefix, "audit.log"), Topic(broker, topic.prefix, "secret"), outside):
        each.put(1, "a")
    late = Topic(broker, topic.prefix, "late")
    product = Mirrored(tmp_path, broker, topic.prefix, f'topics = ["{outside.name}"]\nexclude = ["secret"]')
    product.synced()
    assert sorted(product.sql("SHOW TABLES IN shop")["name"].to_pylist()) == ["audit__log", "items", "named"]
    late.put(1, "first")
    product.synced()
    assert product.rows("SELECT * FROM shop.late") == [(1, "first")]
