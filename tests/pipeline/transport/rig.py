"""A warehouse whose source goes through Kafka, and ways to look at its topics."""

import contextlib
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tailrace.config.file import load_config
from tailrace_pipeline.transport.kafka.preflight import problems
from testbed.product import Product
from testbed.servers.base import eventually

FAST = 'commit_interval = "200ms"'
CAPTURE = ("run", "--role", "capture")
PROCESS = ("run", "--role", "process")


class KafkaRig(Product):
    def __init__(self, home, database, broker, extra="", prefix=None, address=None):
        self.database = database
        self.broker = broker
        self.prefix = prefix or f"t{uuid.uuid4().hex[:8]}"
        self.stream = f"{self.prefix}.shop.stream"
        self.state = f"{self.prefix}.shop.state"
        self.settings = {"bootstrap.servers": broker.address, "log_level": 0}
        self.admin = AdminClient(self.settings)
        section = f'[kafka]\nbootstrap_servers = "{address or broker.address}"\ntopic_prefix = "{self.prefix}"\n'
        super().__init__(home, database, source_options=FAST, extra=section + extra)

    @contextlib.contextmanager
    def daemon(self, *words):
        """Like `background`, with a `log` of its own."""
        self.log = self.home / f"{uuid.uuid4().hex[:6]}.log"
        log = self.log
        with self.background(*words) as process:
            process.log = log.read_text
            try:
                yield process
            finally:
                print(*words, log.read_text(), sep="\n")

    def reconfigure(self, old, new):
        self.config.write_text(self.config.read_text().replace(old, new))

    def problems(self):
        return "\n".join(map(str, problems(load_config(self.config))))

    def await_mirror(self):
        eventually(lambda: self.assert_mirrors(self.database, feeds=False))
        self.assert_mirrors(self.database)

    def version(self, table="shop.orders"):
        return self.sql(f"DESCRIBE HISTORY {table}").num_rows

    def await_commit(self, table="shop.orders"):
        version = self.version(table)
        until(lambda: self.version(table) > version)

    def rereads(self):
        descriptions = self.sql("DESCRIBE HISTORY shop.orders")["description"].drop_null().to_pylist()
        return sum("Re-read" in text for text in descriptions)

    def records(self, topic):
        """The committed ones."""
        with contextlib.closing(self._consumer("reader")) as consumer:
            consumer.assign([TopicPartition(topic, 0, -2)])
            found = []
            while not (message := consumer.poll(60)).error():
                found.append(message)
            assert message.error().code() == KafkaError._PARTITION_EOF
            return found

    def await_record(self, size):
        """Return the moment that a committed record of this size is there."""
        with contextlib.closing(self._consumer("reader")) as consumer:
            consumer.assign([TopicPartition(self.stream, 0, -2)])
            while (message := consumer.poll(60)).error() or len(message) < size:
                pass

    def end_offset(self):
        with contextlib.closing(self._consumer("reader")) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(self.stream, 0), 30)[1]

    def group_offset(self):
        groups = self.admin.list_consumer_groups().result().valid
        (group,) = (each.group_id for each in groups if each.group_id.startswith(f"{self.prefix}.process."))
        with contextlib.closing(self._consumer(group)) as consumer:
            return consumer.committed([TopicPartition(self.stream, 0)], 30)[0].offset

    def produce(self, value, abort=False):
        """Write to the stream's topic as a stranger would, and return the offset."""
        offsets = []
        producer = Producer({**self.settings, "transactional.id": uuid.uuid4().hex})
        producer.init_transactions(30)
        producer.begin_transaction()
        producer.produce(self.stream, value, partition=0, on_delivery=lambda _, sent: offsets.append(sent.offset()))
        producer.flush(30)
        (producer.abort_transaction if abort else producer.commit_transaction)(30)
        return offsets[0]

    def _consumer(self, group):
        own = {"group.id": group, "enable.partition.eof": True, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return Consumer({**self.settings, **own})


def until(condition, seconds=60):
    def check():
        assert condition()

    eventually(check, seconds)


def await_log(daemon, text):
    until(lambda: text in daemon.log())
