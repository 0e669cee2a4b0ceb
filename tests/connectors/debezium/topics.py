"""Topics that the tests fill themselves, and a warehouse that reads them."""

import json
import uuid

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from tailrace.base.cancellation import CancelScope
from tailrace.config.file import load_config
from tailrace.config.kafka import KafkaCluster
from tailrace.kafka.cluster import Cluster
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.service import Service
from testbed.compare import assert_feed_replays
from testbed.product import Product
from testbed.servers.base import eventually

PLACEHOLDER = "__debezium_unavailable_value"


class Mirrored(Product):
    """Its source `shop` reads the topics under a prefix."""

    def __init__(self, home, broker, prefix, options="", through_kafka=False):
        super().__init__(home)
        own_cluster = f'bootstrap_servers = "{broker.address}"\n'
        shared = f'[kafka]\n{own_cluster}topic_prefix = "t{uuid.uuid4().hex}"\n' if through_kafka else ""
        source = f'[sources.shop]\ntype = "debezium"\ntopic_prefix = "{prefix}"\ncommit_interval = "200ms"\n'
        self._fixed = self.config.read_text() + shared + source + ("" if through_kafka else own_cluster)
        self.configure(options)

    def configure(self, options):
        self.config.write_text(self._fixed + options)

    def sync(self):
        """In this process, which is quicker than the command. Return what stood in its way."""
        with Warehouse(load_config(self.config)) as warehouse:
            return "\n".join(map(str, Service(warehouse, CancelScope(), lambda *_: None).sync()))

    def items(self):
        table = self.sql("SELECT * FROM shop.items ORDER BY id")
        assert_feed_replays(self.changes("shop.items"), table)
        return [tuple(row.values()) for row in table.to_pylist()]

    def synced(self):
        assert self.sync() == ""
        return self.items()


class Topic:
    """Each event is emitted later than the one before, unless `at` says when."""

    def __init__(self, broker, prefix=None, table="items", partitions=1):
        self.prefix = prefix or f"server.db_{uuid.uuid4().hex[:8]}"
        self.name = f"{self.prefix}.{table}"
        self.clock = 0
        self.fields = None
        self._cluster = Cluster(KafkaCluster(bootstrap_servers=broker.address))
        self._admin = AdminClient(self._cluster.settings({}))
        self.create(partitions)

    def create(self, partitions=1):
        eventually(lambda: self._admin.create_topics([NewTopic(self.name, partitions)])[self.name].result())
        self._await_partitions(partitions)

    def delete(self):
        self._admin.delete_topics([self.name])[self.name].result()

    def grow(self, partitions):
        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self._await_partitions(partitions)

    def expire(self, before, partition=0):
        self.producer.flush()
        for outcome in self._admin.delete_records([TopicPartition(self.name, partition, before)]).values():
            outcome.result()

    def configure(self, settings):
        entries = [ConfigEntry(*pair, incremental_operation=AlterConfigOpType.SET) for pair in settings.items()]
        resource = ConfigResource("topic", self.name, incremental_configs=entries)
        self._admin.incremental_alter_configs([resource])[resource].result()

    def use_transactions(self):
        self.producer = self._cluster.producer({"transactional.id": self.name})
        self.producer.init_transactions()

    def raw(self, key, value, partition=0, headers=None, flush=True):
        self.producer.produce(self.name, value, key, partition=partition, headers=headers)
        if flush:
            assert not self.producer.flush(60)

    def send(self, op, row=None, partition=0, at=None, key=("id",), headers=None, flush=True):
        self.clock += 10
        at = at or self.clock
        value = {"op": op, "before": row if op == "d" else None, "after": None if op == "d" else row}
        value |= {"source": {"connector": "postgresql", "lsn": at}, "ts_ms": 1_700_000_000_000 + at}
        if self.fields:
            struct = {"type": "struct", "fields": [{"field": name, **kind} for name, kind in self.fields.items()]}
            images = [{"field": "before", **struct}, {"field": "after", **struct}]
            value = {"schema": {"type": "struct", "fields": images}, "payload": value}
        named = json.dumps({name: row[name] for name in key}) if row and key else None
        self.raw(named, json.dumps(value, separators=(",", ":")), partition, headers, flush)

    def put(self, id_, value, **options):
        self.send("c", {"id": id_, "value": value}, **options)

    def _await_partitions(self, count):
        def attempt():
            found = self._admin.list_topics(timeout=10).topics[self.name].partitions
            assert [partition.leader >= 0 for partition in found.values()] == [True] * count

        eventually(attempt)
        self.producer = self._cluster.producer({"enable.idempotence": True})
