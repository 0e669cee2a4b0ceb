"""Tailrace's runs on a backlog, each into a warehouse of its own."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks.measure import Cost, Result, measure, resident_bytes
from benchmarks.sources import Truth
from testbed.product import COMMAND, Product
from testbed.servers.base import eventually
from testbed.servers.kafka import Kafka

_EVENT_COUNT = "SELECT count(*) FROM table_changes('shop.orders', 0) WHERE _change_type <> 'update_preimage'"


def sync(product: Product) -> Cost:
    return measure(product.home, COMMAND, "sync")


def sync_beside_processor(product: Product) -> Cost:
    """`sync` plays only the capture, and waits for a Faust processor that is up already. Both are counted."""

    def require_start() -> None:
        assert "applying" in product.log.read_text()

    product.log.write_text("")
    with product.background("run", "--role", "process") as daemon:
        eventually(require_start)
        processor = psutil.Process(daemon.pid)
        cpu_at_start = sum(processor.cpu_times()[:2])
        capture = sync(product)
        cpu_seconds = capture.cpu_seconds + sum(processor.cpu_times()[:2]) - cpu_at_start
        peak_bytes = capture.peak_bytes + resident_bytes(daemon.pid, peak=True)
        daemon.terminate()
        daemon.wait()
    return Cost(capture.wall_seconds, cpu_seconds, peak_bytes)


class Replicas:
    """All take their snapshot before the backlog is written."""

    def __init__(
        self,
        folder: Path,
        url: str,
        repeats: int,
        broker: Kafka | None = None,
        run: Callable[[Product], Cost] = sync,
        options: str = "",
    ) -> None:
        def product(label: str) -> Product:
            kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{label}"' if broker else ""
            return Product(folder / label, url=url, source_options=options, extra=kafka)

        self.products = [product(f"{folder.name}-{number}") for number in range(repeats)]
        self._run = run
        self._snapshots = [sync(product) for product in self.products]

    def take_first(self) -> Product:
        """For a warm-up, which compiles the kernels and fills the server's caches."""
        del self._snapshots[0]
        return self.products.pop(0)

    def snapshots(self, label: str, rows: int, truth: Truth) -> Result:
        return self._checked(Result(label, rows, self._snapshots), truth)

    def catch_up(self, label: str, changes: int, truth: Truth) -> Result:
        return self._checked(Result(label, changes, [self._run(product) for product in self.products]), truth)

    def publish(self, label: str, broker: Kafka) -> Result:
        """Each whole feed to a Kafka sink, with no source in the config."""
        for product in self.products:
            topic = product.home.name
            sink = f'type = "kafka"\ntables = ["shop.*"]\ntopic = "{topic}"\nbootstrap_servers = "{broker.address}"'
            Product(product.home, extra=f"[sinks.out]\n{sink}")
        costs = [sync(product) for product in self.products]
        counts = [it.rows(_EVENT_COUNT) for it in self.products]
        if counts != [[(_count_messages(broker, product.home.name),)] for product in self.products]:
            raise AssertionError("the Kafka sink's topic and the feed differ in length")
        return Result(label, counts[0][0][0], costs).without([sync(product) for product in self.products])

    def _checked(self, result: Result, truth: Truth) -> Result:
        for product in self.products:
            truth.require_mirrored(product)
        return result.without([self._run(product) for product in self.products])


def _count_messages(broker: Kafka, topic: str) -> int:
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": topic, "enable.partition.eof": True})
    with contextlib.closing(consumer):
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([TopicPartition(topic, number, 0) for number in partitions])
        count = 0
        unfinished = len(partitions)
        while unfinished:
            ends = [bool(message.error()) for message in consumer.consume(10_000, 1)]
            count = count + ends.count(False)
            unfinished = unfinished - ends.count(True)
    return count
