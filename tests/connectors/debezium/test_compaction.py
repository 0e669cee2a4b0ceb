"""Real compaction removes a tombstone that the table has yet to read. The table is then rebuilt, or blocked."""

import json
import logging
import re
import time

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tailrace.config.kafka import KafkaCluster
from tailrace_connectors.debezium.compaction import GapCheck
from tailrace_connectors.debezium.topics import Topics
from testbed.servers.base import eventually
from tests.connectors.debezium.topics import PLACEHOLDER, Mirrored, Topic

EAGER = {"cleanup.policy": "compact", "delete.retention.ms": "0", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
FILLER = 99


@pytest.fixture(scope="module", autouse=True)
def busy_cleaner(broker):
    """By default it looks for work every 15 seconds."""
    entry = ConfigEntry("log.cleaner.backoff.ms", "100", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("broker", "1", incremental_configs=[entry])
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.incremental_alter_configs([resource])[resource].result()


def delete(topic, id_):
    topic.send("d", {"id": id_})
    topic.raw(json.dumps({"id": id_}), None)


def compact_away(broker, topic, id_, start=0):
    """Write on until the topic has no trace of the row."""
    topics = Topics(KafkaCluster.model_construct(bootstrap_servers=broker.address), "kafka")

    def attempt():
        topic.put(FILLER, "filler")
        assert {"id": id_} not in [json.loads(it.key()) for it in topics.read(topic.name, 0, range(start, 10**6))]

    topic.configure(EAGER)
    eventually(attempt)
    topics.close()


def version(product):
    return product.rows("DESCRIBE HISTORY shop.items")[0][0]


@pytest.mark.parametrize("product", ["local", "kafka"], indirect=True)
def test_a_table_that_missed_a_delete_is_rebuilt_from_its_topic(broker, topic, product):
    topic.grow(2)
    for id_ in (1, 2, 3):
        topic.put(id_, "old")
    topic.put(4, "elsewhere", partition=1)
    product.synced()
    before = version(product)
    delete(topic, 2)
    topic.put(3, "new")
    compact_away(broker, topic, 2)
    assert product.synced() == [(1, "old"), (3, "new"), (4, "elsewhere"), (FILLER, "filler")]
    feed = [row for row in product.changes("shop.items").to_pylist() if row["_commit_version"] > before]
    assert {row["id"] for row in feed} == {2, 3, FILLER}
    topic.put(5, "later")
    assert (5, "later") in product.synced()


def test_a_table_that_its_topic_cannot_rebuild_is_blocked(broker, tmp_path, topic, product):
    expired = Topic(broker, topic.prefix, "expired")
    for each in (topic, expired):
        each.put(1, "large")
        each.put(2, "a")
    topic.send("u", {"id": 1, "value": PLACEHOLDER})
    product.synced()
    expired.expire(before=1)
    for start, each in enumerate((topic, expired)):
        delete(each, 2)
        compact_away(broker, each, 2, start)
    problem = product.sync()
    assert "leave out unchanged TOAST values" in problem
    assert "its oldest messages have expired" in problem
    assert product.items() == [(1, "large"), (2, "a")]
    remedies = re.findall(r"add (.*) to `accept_gaps` under (\[.*\])", problem)
    product.configure("".join(f"{section}\naccept_gaps = [{ranges}]\n" for ranges, section in remedies))
    assert product.synced() == [(1, "large"), (2, "a"), (FILLER, "filler")]
    anew = Mirrored(tmp_path / "anew", broker, topic.prefix)
    anew.configure("[sources.shop.table.items]\naccept_missing_values = true")  # Compaction took the large value.
    assert anew.sync() == ""
    assert anew.rows("SELECT id FROM shop.expired") == [(FILLER,)]


def test_gaps_are_no_alarm_for_a_reader_that_keeps_up_with_an_idle_topic(topic, product, caplog):
    def in_transaction(id_, end):
        topic.producer.begin_transaction()
        value = json.dumps({"op": "c", "after": {"id": id_, "value": "a"}})
        topic.producer.produce(topic.name, value, json.dumps({"id": id_}), timestamp=int(time.time() - 7200) * 1000)
        topic.producer.flush()
        end()

    caplog.set_level(logging.INFO)
    topic.configure({"cleanup.policy": "compact", "delete.retention.ms": "3600000"})
    topic.use_transactions()
    in_transaction(1, topic.producer.commit_transaction)
    product.synced()
    in_transaction(2, topic.producer.abort_transaction)
    in_transaction(3, topic.producer.commit_transaction)
    eventually(lambda: (3, "a") in product.synced())
    settled = version(product)
    assert product.synced() == [(1, "a"), (3, "a")]
    assert version(product) == settled
    assert "caught up" in caplog.text
    assert "rebuilt" not in caplog.text


@pytest.mark.parametrize(("age", "is_rebuilt"), [(60, False), (7200, True)])
def test_a_position_without_a_time_goes_by_its_last_message(topic, product, caplog, monkeypatch, age, is_rebuilt):
    def in_transaction(id_, end):
        topic.producer.begin_transaction()
        value = json.dumps({"op": "c", "after": {"id": id_, "value": "a"}})
        topic.producer.produce(topic.name, value, json.dumps({"id": id_}), timestamp=int(time.time() - age) * 1000)
        topic.producer.flush()
        end()

    caplog.set_level(logging.INFO)
    topic.configure({"cleanup.policy": "compact", "delete.retention.ms": "3600000"})
    topic.use_transactions()
    in_transaction(1, topic.producer.commit_transaction)
    with monkeypatch.context() as released:
        released.setattr(GapCheck, "note_caught_up", lambda *_: None)
        eventually(lambda: (1, "a") in product.synced())
    in_transaction(2, topic.producer.abort_transaction)
    in_transaction(3, topic.producer.commit_transaction)
    eventually(lambda: (3, "a") in product.synced())
    assert ("rebuilt" in caplog.text) == is_rebuilt
