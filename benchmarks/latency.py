"""From a commit at the source until its rows can be read, in the table and from a Kafka sink. Also idle CPU."""

import contextlib
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow.compute as pc
from confluent_kafka import Consumer, TopicPartition

from benchmarks.sources import TITLES, Truth, quick_server, url_of
from benchmarks.targets import Figure
from benchmarks.workload import CHANGES_PER_TRANSACTION, Workload, Writer
from tailrace.config.file import load_config
from tailrace.delta.files.reader import Reader
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.warehouse import Warehouse
from testbed.databases import Database
from testbed.product import Product
from testbed.servers.kafka import Kafka

CHANGES_PER_SECOND = 5000
_WARM_UP_SECONDS = 5
_SECONDS = 30
_SETTLING_SECONDS = 3
_IDLE_SECONDS = 15
_POLL_SECONDS = 0.01
_TOPIC = "orders"
_INTERVAL = 'commit_interval = "250ms"'
Sighting = tuple[float, int]
"""A time, and the highest id so far. Each transaction inserts higher ids than all before it."""
Look = Callable[[], int]
"""Waits briefly, and gives the highest id among what has newly become readable, or -1."""


def run(rows: int) -> Iterator[Figure]:
    print(f"\n{CHANGES_PER_SECOND:,} changes a second into {rows:,} rows, with {_INTERVAL}\n")
    print("| Source commit to | Median ms | p99 ms | Most ms |\n|---|--:|--:|--:|", flush=True)
    for kind in TITLES:
        with (
            tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder,
            quick_server(kind) as server,
            server.database() as database,
            Kafka() as broker,
        ):
            yield from _figures(Path(folder), database, broker, rows)


def _figures(folder: Path, database: Database, broker: Kafka, rows: int) -> Iterator[Figure]:
    workload = Workload(database, rows)
    title = TITLES[database.kind]
    sink = f'type = "kafka"\ntables = ["shop.*"]\ntopic = "{_TOPIC}"\nbootstrap_servers = "{broker.address}"'
    options = {"url": url_of(database), "source_options": _INTERVAL}
    Product(folder, None, encryption=True, **options).run("sync")
    product = Product(folder, None, encryption=True, extra=f'[sinks.out]\n{sink}\nstart = "latest"', **options)
    product.run("sync")
    workload.write_backlog(CHANGES_PER_TRANSACTION)
    product.run("sync")  # Makes the topic.
    ended = threading.Event()
    with product.background("run") as daemon, _table(product) as table, _topic(broker) as topic:
        with ThreadPoolExecutor() as pool:
            watchers = {name: pool.submit(_watch, look, ended) for name, look in (("table", table), ("sink", topic))}
            try:
                commits = _write(workload)
                time.sleep(_SETTLING_SECONDS)
            finally:
                ended.set()
        process = psutil.Process(daemon.pid)
        process.cpu_percent()
        time.sleep(_IDLE_SECONDS)
        idle = process.cpu_percent()
    Truth(database).require_mirrored(product)
    for name, watcher in watchers.items():
        median, p99, most = np.percentile(_delays(commits, watcher.result()), [50, 99, 100]) * 1000
        print(f"| {title}: the {name} | {median:.0f} | {p99:.0f} | {most:.0f} |", flush=True)
        yield Figure(f"{title}, commit to the {name}, p99 in ms", p99, most=1000 if name == "table" else None)
    yield Figure(f"{title}, idle daemon with a Kafka sink, % of a core", idle, most=2)


def _write(workload: Workload) -> list[Sighting]:
    """Return the commits after the warm-up."""
    pace = CHANGES_PER_TRANSACTION / CHANGES_PER_SECOND
    commits = []
    with workload.database.connect() as connection:
        writer = Writer(connection, workload.database.kind)
        started = time.monotonic()
        for number in range(round((_WARM_UP_SECONDS + _SECONDS) / pace)):
            time.sleep(max(started + number * pace - time.monotonic(), 0))
            writer.run(workload.transactions())
            commits.append((time.monotonic(), workload.next_id - 1))
    if commits[-1][0] - started > _WARM_UP_SECONDS + _SECONDS + 1:
        raise RuntimeError("the source could not take the rate")
    return commits[round(_WARM_UP_SECONDS / pace) :]


def _watch(look: Look, ended: threading.Event) -> list[Sighting]:
    sightings = [(0.0, -1)]
    while not ended.is_set():
        if (highest := look()) > sightings[-1][1]:
            sightings.append((time.monotonic(), highest))
    return sightings


def _delays(commits: list[Sighting], sightings: list[Sighting]) -> list[float]:
    """A transaction's last insert may be deleted at once, so the one before it counts too."""
    times, ids = zip(*sightings, (np.inf, np.inf), strict=True)
    return [times[np.searchsorted(ids, highest - 1)] - committed_at for committed_at, highest in commits]


@contextlib.contextmanager
def _table(product: Product) -> Iterator[Look]:
    with Warehouse(load_config(product.config)) as warehouse:
        entry = warehouse.catalog.find_table("shop", "orders")
        table = warehouse.open_table(entry)
        snapshot = table.log.snapshot()

        def look() -> int:
            nonlocal snapshot
            time.sleep(_POLL_SECONDS)
            known = snapshot.files
            # A query sees a commit only once the source's consistent point names it.
            for version in range(snapshot.version, ConsistentReads(warehouse.catalog).version_in_point(entry) or 0):
                snapshot = table.log.advance(snapshot, table.log.commit(version + 1))
            reader = Reader(table, snapshot)
            files = (snapshot.files[path] for path in snapshot.files.keys() - known)
            highest = (pc.max(ids[0]).as_py() for file in files for ids in reader.live_rows(file, ["id"]))
            return max(highest, default=-1)

        yield look


@contextlib.contextmanager
def _topic(broker: Kafka) -> Iterator[Look]:
    def look() -> int:
        keys = (message.key() for message in consumer.consume(10_000, _POLL_SECONDS))
        return max((json.loads(key)["id"] for key in keys if key), default=-1)

    settings = {"bootstrap.servers": broker.address, "group.id": _TOPIC, "isolation.level": "read_committed"}
    with contextlib.closing(Consumer({**settings, "fetch.wait.max.ms": 10})) as consumer:
        partitions = consumer.list_topics(_TOPIC).topics[_TOPIC].partitions
        consumer.assign([TopicPartition(_TOPIC, number, 0) for number in partitions])
        yield look
