"""Topics on three brokers that have Kafka's own defaults: one replica, and topics made for whoever asks."""

import contextlib

import pytest
from confluent_kafka.admin import ConfigResource

from tailrace.config.kafka import KafkaCluster
from tailrace.kafka.cluster import Cluster
from testbed.servers.kafka import Kafka
from tests.pipeline.transport.rig import KafkaRig, until
from tests.sinks.feed.topics import Topics

pytestmark = pytest.mark.parametrize("database", ["mysql"], indirect=True)
STOCK = {
    "auto.create.topics.enable": "true",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
}


@pytest.fixture
def brokers():
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Kafka(settings=STOCK))
        yield [first, *(stack.enter_context(Kafka(settings=STOCK | {"node.id": id_}, joins=first)) for id_ in "23")]


def durability(admin):
    """By topic: its replicas, and how many of them must have a write."""
    found = {}
    for name, topic in admin.list_topics(timeout=30).topics.items():
        if not name.startswith("__"):
            resource = ConfigResource("topic", name)
            settings = admin.describe_configs([resource])[resource].result()
            found[name] = len(topic.partitions[0].replicas), int(settings["min.insync.replicas"].value)
    return found


def test_every_topic_survives_the_loss_of_a_broker(tmp_path, database, orders, brokers):
    topics = Topics(brokers[0])
    rig = KafkaRig(tmp_path, database, brokers[0], extra=topics.sink())
    with rig.daemon("run"):
        rig.await_mirror()
        until(lambda: len(topics.events()) == 500)
        made = durability(rig.admin)
        assert list(made.values()) == [(3, 2)] * 4  # Stream, state, events and the sink's progress.

        for name in (rig.stream, topics.orders):
            rig.admin.delete_topics([name])[name].result()
        database.execute("DELETE FROM orders ORDER BY id LIMIT 1")
        until(lambda: len(topics.events()) == 1, seconds=120)
        assert durability(rig.admin) == made

        brokers[2].crash()
        database.execute("DELETE FROM orders ORDER BY id LIMIT 1")
        until(lambda: len(topics.events()) == 2, seconds=120)
        rig.await_mirror()

    Cluster(KafkaCluster(bootstrap_servers=topics.address)).ensure_topic("while-one-is-down", 1, {})
    Cluster(KafkaCluster(bootstrap_servers=topics.address, replication_factor=1)).ensure_topic("asked-for", 1, {})
    until(lambda: durability(rig.admin) == made | {"while-one-is-down": (3, 2), "asked-for": (1, 1)})
