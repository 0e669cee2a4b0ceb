"""Catching up on one backlog, by Tailrace and by its peers. Every copy is compared with the source afterwards."""

import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow as pa
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from benchmarks.measure import Cost, Result, measure
from benchmarks.workload import Workload
from testbed.kafka import Kafka
from testbed.product import COMMAND, Product
from testbed.servers import MySQL, Postgres, eventually

MYSQL, PYTHON_STACK = "MySQL catch-up", "python-mysql-replication + `deltalake` MERGE"
KAFKA_MODE, FAUST_MODE = "MySQL catch-up through Kafka", "MySQL catch-up through Kafka, capture and Faust apart"
POSTGRES, RECVLOGICAL = "Postgres catch-up", "`pg_recvlogical` to /dev/null"
_EVENT_COUNT = "SELECT count(*) FROM table_changes('shop.orders', 0) WHERE _change_type <> 'update_preimage'"


@dataclass(frozen=True)
class Plan:
    folder: Path
    rows: int
    changes: int
    repeats: int
    peers: bool
    kafka: bool
    one_transaction: bool


def _sync(product: Product) -> Cost:
    return measure(product.home, COMMAND, "sync")


def _sync_beside_processor(product: Product) -> Cost:
    """`sync` plays only the capture, and waits for a Faust processor that is up already. Both are counted."""

    def require_start() -> None:
        assert "applying" in product.log.read_text()

    with product.background("run", "--role", "process") as daemon:
        eventually(require_start)
        processor = psutil.Process(daemon.pid)
        cpu_at_start = sum(processor.cpu_times()[:2])
        capture = _sync(product)
        cpu_seconds = capture.cpu_seconds + sum(processor.cpu_times()[:2]) - cpu_at_start
        peak_kib = Path(f"/proc/{daemon.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Cost(capture.wall_seconds, cpu_seconds, capture.peak_bytes + int(peak_kib) * 1024)


class Replicas:
    """A warehouse for each repeat. All take their snapshot before the backlog is written."""

    def __init__(self, plan: Plan, workload: Workload, name: str, url: str, broker: Kafka | None = None) -> None:
        def product(label: str) -> Product:
            kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{label}"' if broker else ""
            return Product(plan.folder / label, url=url, extra=kafka)

        self._plan = plan
        self.products = [product(f"{name}-{number}") for number in range(plan.repeats)]
        _compile_kernels(product(f"{name}-warm-up"), workload)
        self._snapshots = [_sync(product) for product in self.products]

    def snapshots(self, label: str) -> Result:
        return Result(label, self._plan.rows, self._snapshots)

    def sync(self, label: str, items: int, expected: pa.Table, run: Callable[[Product], Cost] = _sync) -> Result:
        costs = [run(product) for product in self.products]
        for product in self.products:
            _require_equal(product.table("orders"), expected, label)
        return Result(label, items, costs)

    def publish(self, broker: Kafka) -> Result:
        """Each whole feed to a Kafka sink, with no source in the config."""
        ((events,),) = self.products[0].rows(_EVENT_COUNT)
        costs = []
        for topic, product in ((product.home.name, product) for product in self.products):
            sink = f'type = "kafka"\ntables = ["shop.*"]\ntopic = "{topic}"\nbootstrap_servers = "{broker.address}"'
            Product(product.home, extra=f"[sinks.out]\n{sink}")
            costs.append(_sync(product))
            if [(_count_messages(broker, topic),)] != product.rows(_EVENT_COUNT):
                raise AssertionError("the Kafka sink's topic and the feed differ in length")
        return Result("Kafka sink, in events", events, costs)


def mysql_runs(plan: Plan) -> Iterator[Result]:
    quick_writes = "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0", "--innodb-buffer-pool-size=2G"
    with MySQL("8.4", *quick_writes) as server, server.database() as database, contextlib.ExitStack() as stack:
        workload, url = Workload(database, plan.rows), f"{database.url}?ssl-mode=DISABLED"
        replicas = Replicas(plan, workload, "mysql", url)
        yield replicas.snapshots("MySQL first snapshot")
        if plan.kafka:
            broker = stack.enter_context(Kafka())
            through_kafka, through_faust = (Replicas(plan, workload, name, url, broker) for name in ("kafka", "faust"))
            replicas.products[0].run("sync")  # The peer starts from its rows, and the warm-up changed one.
        start, peer_table = replicas.products[0].table("orders"), str(plan.folder / "peer")
        log_file, log_offset, *_ = database.execute("SHOW BINARY LOG STATUS")[0]
        workload.write_backlog(plan.changes, plan.one_transaction)
        expected = workload.dump(start.schema)
        yield replicas.sync(MYSQL, plan.changes, expected)
        yield replicas.sync("MySQL `sync` with nothing to do", 0, expected)
        if plan.kafka:
            yield through_kafka.sync(KAFKA_MODE, plan.changes, expected)
            yield through_faust.sync(FAUST_MODE, plan.changes, expected, _sync_beside_processor)
            yield replicas.publish(broker)
        if plan.peers:
            write_deltalake(peer_table, start, configuration={"delta.enableChangeDataFeed": "true"})
            arguments = str(server.port), log_file, log_offset, peer_table
            cost = measure(Path(__file__).parents[1], sys.executable, "-m", "benchmarks.python_stack", *arguments)
            copy = QueryBuilder().register("t", DeltaTable(peer_table)).execute("SELECT * FROM t").read_all()
            _require_equal(pa.table(copy).cast(expected.schema), expected, PYTHON_STACK)
            yield Result(PYTHON_STACK, plan.changes, [cost])


def postgres_runs(plan: Plan) -> Iterator[Result]:
    quick_writes = "--fsync=off", "--shared-buffers=1GB", "--max-wal-size=8GB", "--max-replication-slots=50"
    with Postgres("16", *quick_writes) as server, server.database() as database:
        workload, url = Workload(database, plan.rows), f"{database.url}?sslmode=disable"
        database.execute("CREATE PUBLICATION peer FOR TABLE orders")
        replicas = Replicas(plan, workload, "postgres", url)
        yield replicas.snapshots("Postgres first snapshot")
        slots = [f"peer_{number}" for number in range(plan.repeats)]
        database.execute(*(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')" for slot in slots))
        workload.write_backlog(plan.changes, plan.one_transaction)
        ((end,),) = database.execute("SELECT pg_current_wal_lsn()::text")
        expected = workload.dump(replicas.products[0].sql("SELECT * FROM shop.orders LIMIT 0").schema)
        yield replicas.sync(POSTGRES, plan.changes, expected)
        if plan.peers:
            command = [str(server.bin / "pg_recvlogical"), "-d", url, "--start", f"--endpos={end}", "-f", os.devnull]
            command += ["--fsync-interval=0", "-o", "proto_version=1", "-o", "publication_names=peer"]
            yield Result(RECVLOGICAL, plan.changes, [measure(plan.folder, *command, "-S", slot) for slot in slots])


def _compile_kernels(product: Product, workload: Workload) -> None:
    product.run("sync")
    workload.database.execute("UPDATE orders SET quantity = quantity + 1 WHERE id = 1")
    product.run("sync")
    product.run("teardown", "shop")
    shutil.rmtree(product.home)


def _count_messages(broker: Kafka, topic: str) -> int:
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": topic, "enable.partition.eof": True})
    with contextlib.closing(consumer):
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([TopicPartition(topic, number, 0) for number in partitions])
        count, unfinished = 0, len(partitions)
        while unfinished:
            ends = [bool(message.error()) for message in consumer.consume(10_000, 1)]
            count, unfinished = count + ends.count(False), unfinished - ends.count(True)
    return count


def _require_equal(copy: pa.Table, expected: pa.Table, label: str) -> None:
    if not copy.sort_by("id").equals(expected):
        raise AssertionError(f"{label}: the copy differs from the source")
