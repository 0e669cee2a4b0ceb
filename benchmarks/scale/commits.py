"""Many tables on S3: how stale they get while all of them change, and the requests of a commit and of an idle day."""

import contextlib
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.scale.object_storage import s3_product
from benchmarks.sources import Truth, quick_server
from benchmarks.targets import Figure
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from testbed.databases import Database
from testbed.product import Process
from testbed.relays.s3 import Traffic
from testbed.relays.warehouse import S3Product
from testbed.servers.base import eventually, free_port

_ROWS = 1000
_WARM_UP_SECONDS = 30
_BUSY_SECONDS = 120
"""Long enough for each table's checkpoints and compactions to count."""
_IDLE_SECONDS = 600
_SAMPLE_SECONDS = 0.2
_SINK = '[sinks.out]\ntype = "file"\npath = "out"\ntables = ["shop.*"]\nstart = "latest"\n'


def busy(size: float) -> Iterator[Figure]:
    for tables, most_seconds in ((50, 6), (500, 15)):
        yield from busy_tables(max(round(tables * size), 2), max(_BUSY_SECONDS * size, 20), most_seconds)


def idle(size: float) -> Iterator[Figure]:
    for tables in (50, 2000):
        yield from idle_tables(max(round(tables * size), 2), max(_IDLE_SECONDS * size, 20))


def busy_tables(count: int, seconds: float, most_stale: float) -> Iterator[Figure]:
    """Each table has a row updated every second. The daemon has the default settings."""
    with _synced(count, "") as (product, database), Warehouse(load_config(product.config)) as warehouse:
        progress = SourceProgress(warehouse.catalog, "shop")
        with product.background("run") as daemon, ThreadPoolExecutor(1) as thread:
            _await_start(product)
            writing = thread.submit(_keep_busy, database, count, _WARM_UP_SECONDS + seconds)
            time.sleep(_WARM_UP_SECONDS)
            product.relay.take()
            cpu_before = _cpu_seconds(daemon)
            staleness = []
            while not writing.done():
                # Queries see all tables at the checkpoint, so this is how stale the stalest one is.
                checkpoint = progress.checkpoint()
                assert checkpoint
                staleness.append(time.time() - (checkpoint.complete_at or 0))
                time.sleep(_SAMPLE_SECONDS)
            writing.result()
            traffic = product.relay.take()
            cpu_seconds = _cpu_seconds(daemon) - cpu_before
            product.relay.delay = 0
            product.run("sync")
        Truth(database).require_mirrored(product)
    # Only the apply side writes change files, one in each of its commits here.
    commits = sum(request.kind == "PUT" and "/_change_data/" in request.key for request in traffic.requests)
    _print_requests(f"{count} busy tables on S3, {commits:,} commits in {seconds:.0f} s", traffic)
    subject = f"{count} tables on S3, each changed every second"
    lookups = traffic.kinds["LIST"] + traffic.kinds["HEAD"]
    yield Figure(f"{subject}: the stalest, median s", statistics.median(staleness), most=most_stale)
    yield Figure(f"{subject}: requests for each commit, with upkeep", len(traffic) / commits, most=5)
    yield Figure(f"{subject}: LIST and HEAD for each commit, with upkeep", lookups / commits)
    yield Figure(f"{subject}: CPU for each commit, with upkeep, ms", cpu_seconds / commits * 1000)


def idle_tables(count: int, seconds: float) -> Iterator[Figure]:
    with _synced(count, _SINK) as (product, _), product.background("run") as daemon:
        _await_start(product)
        time.sleep(_WARM_UP_SECONDS)
        product.relay.take()
        cpu_before = _cpu_seconds(daemon)
        time.sleep(seconds)
        traffic = product.relay.take()
        cpu_seconds = _cpu_seconds(daemon) - cpu_before
    _print_requests(f"{count:,} idle tables on S3, for {seconds:.0f} s", traffic)
    subject = f"An idle daemon with a sink and metrics, {count:,} tables on S3"
    yield Figure(f"{subject}: requests a day", len(traffic) / seconds * 86400, most=5000)
    yield Figure(f"{subject}: % of a core", cpu_seconds / seconds * 100)


@contextlib.contextmanager
def _synced(count: int, sink: str) -> Iterator[tuple[S3Product, Database]]:
    monitoring = f'[monitoring]\nlisten = "127.0.0.1:{free_port()}"\n'
    with (
        quick_server("postgres") as server,
        server.database() as database,
        s3_product(database, extra=sink + monitoring) as product,
    ):
        for number in range(count):
            database.execute(
                f"CREATE TABLE t{number} (id int PRIMARY KEY, quantity int, note text);"
                f"INSERT INTO t{number} SELECT n, 0, md5(n::text) FROM generate_series(1, {_ROWS}) n"
            )
        delay = product.relay.delay
        product.relay.delay = 0
        product.run("sync")
        product.relay.delay = delay
        yield product, database


def _await_start(product: S3Product) -> None:
    """A `sync` beside the daemon would do the work itself if it came first."""
    eventually(lambda: all(row["state"] == "streaming" for row in product.status()), seconds=600)


def _keep_busy(database: Database, count: int, seconds: float) -> None:
    chooser = random.Random(1)
    started = time.monotonic()
    with database.connect() as connection:
        for second in range(round(seconds)):
            for first in range(0, count, 10):
                time.sleep(max(started + second + first / count - time.monotonic(), 0))
                numbers = range(first, min(first + 10, count))
                update = "UPDATE t{} SET quantity = quantity + 1 WHERE id = {}"
                connection.execute(";".join(update.format(number, chooser.randint(1, _ROWS)) for number in numbers))
    if time.monotonic() - started > seconds + 5:
        raise RuntimeError("the source could not take the rate")


def _cpu_seconds(daemon: Process) -> float:
    return float(sum(psutil.Process(daemon.pid).cpu_times()[:2]))


def _print_requests(title: str, traffic: Traffic) -> None:
    counts = Counter((request.kind, _file_kind(request.key)) for request in traffic.requests)
    print(f"\n{title}\n\n| Request | Of | Count |\n|---|---|--:|")
    print(*(f"| {kind} | {file} | {count:,} |" for (kind, file), count in counts.most_common()), sep="\n", flush=True)


def _file_kind(key: str) -> str:
    marks = {
        "_change_data/": "a change file",
        "/part-": "a data file",
        "deletion_vector": "deletion vectors",
        "checkpoint": "a checkpoint or its pointer",
        "summary": "a checkpoint or its pointer",
        "_delta_log/": "the log",
    }
    return next((kind for mark, kind in marks.items() if mark in key), "Tailrace's own files")
