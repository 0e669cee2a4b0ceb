"""What `cache_dir` saves on Postgres, whose log has no old rows: downloads from S3, and a daemon's first CPU."""

import contextlib
import random
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx
import psutil

from benchmarks.scale.object_storage import s3_product
from benchmarks.sources import Truth, quick_server, url_of
from benchmarks.targets import Figure
from benchmarks.workload import Workload
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from testbed.product import Product
from testbed.relays.warehouse import S3Product
from testbed.servers.base import Server, eventually, free_port

_DOWNLOAD_ROWS = 1_000_000
_UPDATES = 100
_SYNCS = 3
_LARGE_ROWS = 5_000_000
_BURSTS = 8
_BURST_CHANGES = 10_000
_INTERVAL = 'commit_interval = "1s"'
_MOST_COLD = 1.02
"""Once, and what any start reads besides: the Delta log, deletion vectors and the headers of the answers."""


def run_downloads(size: float) -> Iterator[Figure]:
    rows = round(_DOWNLOAD_ROWS * size)
    draw = random.Random(1)
    with quick_server("postgres") as server, server.database() as database:
        workload = Workload(database, rows)
        with s3_product(database, source_options=_INTERVAL) as product:
            product.run("sync")
            shares = []
            for _ in range(_SYNCS):
                ids = ", ".join(map(str, draw.sample(range(rows), _UPDATES)))
                database.execute(f"UPDATE orders SET amount = amount + 1 WHERE id IN ({ids})")
                table_bytes = _table_bytes(product)
                product.run("sync")
                shares.append(product.relay.take().downloaded / table_bytes)
            yield Figure(f"`sync` of {_UPDATES} updates, % of the table downloaded", 100 * max(shares), most=2)
            shutil.rmtree(product.home / "cache")
            table_bytes = _table_bytes(product)
            with _running(product):
                _write_bursts(product, workload)
            times = product.relay.take().downloaded / table_bytes
            yield Figure("A daemon with no cache, times that it downloads the table", times, most=_MOST_COLD)
            Truth(database).require_mirrored(product)


def run_bursts(size: float) -> Iterator[Figure]:
    rows = round(_LARGE_ROWS * size)
    with quick_server("postgres") as server:
        small, large = (_burst_seconds(server, count) for count in (rows // 10, rows))
    title = f"A daemon's first {_BURSTS} bursts of {_BURST_CHANGES:,} changes"
    yield Figure(f"{title} on {rows // 10:,} rows, CPU s", small)
    yield Figure(f"The same on {rows:,} rows, CPU s", large)
    yield Figure("The larger table's CPU to the smaller's", large / small, most=2)


def _burst_seconds(server: Server, rows: int) -> float:
    """From when the daemon has started, so that its imports do not flatter the ratio."""
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder, server.database() as database:
        workload = Workload(database, rows)
        product = Product(Path(folder), url=url_of(database), source_options=_INTERVAL)
        product.run("sync")
        with _running(product) as daemon:
            before = sum(daemon.cpu_times()[:2])
            _write_bursts(product, workload)
            seconds: float = sum(daemon.cpu_times()[:2]) - before
        Truth(database).require_mirrored(product)
    return seconds


@contextlib.contextmanager
def _running(product: Product) -> Iterator[psutil.Process]:
    address = f"127.0.0.1:{free_port()}"
    product.config.write_text(f'{product.config.read_text()}\n[monitoring]\nlisten = "{address}"\n')
    with product.background("run", "--debug") as daemon:
        eventually(lambda: httpx.get(f"http://{address}/readyz", trust_env=False).is_success)
        yield psutil.Process(daemon.pid)


def _write_bursts(product: Product, workload: Workload) -> None:
    """Each burst is one transaction, and so one commit. The log tells of it, as a query would add to the downloads."""
    for number in range(1, _BURSTS + 1):
        workload.write_backlog(_BURST_CHANGES, one_transaction=True)
        eventually(partial(_require_commits, product, number))


def _require_commits(product: Product, count: int) -> None:
    assert product.log.read_text().count("rows inserted") >= count, product.log.read_text()[-2000:]


def _table_bytes(product: S3Product) -> int:
    """It leaves the relay's count empty."""
    with Warehouse(load_config(product.config)) as warehouse:
        snapshot = warehouse.open_table(warehouse.catalog.find_table("shop", "orders")).log.snapshot()
    product.relay.take()
    return sum(file.size for file in snapshot.files.values())
