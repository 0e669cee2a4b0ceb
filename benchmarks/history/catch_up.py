"""Catching up on one backlog with a history and without. Each history is then checked against its table."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import HEADER
from benchmarks.replicas import Replicas
from benchmarks.shapes import ONE_ROW, ORDERS, Shape
from benchmarks.sources import TITLES, Truth, quick_server, url_of
from benchmarks.targets import Figure
from benchmarks.workload import Workload
from testbed.databases import Database

ROWS = 1_000_000
CHANGES = 1_000_000
REPEATS = 3
_LOGGED = "SELECT count(*) FROM table_history('shop.orders') WHERE _op <> 'r'"
_REPLAYED = "FROM shop.orders FOR SYSTEM_TIME AS OF '9999-01-01'"


def run(size: float) -> Iterator[Figure]:
    print(f"\n{HEADER}", flush=True)
    for kind in TITLES:
        with quick_server(kind) as server:
            for shape in (ORDERS, ONE_ROW):
                with server.database() as database, tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
                    yield from _compare(database, shape, size, Path(folder))


def _compare(database: Database, shape: Shape, size: float, folder: Path) -> Iterator[Figure]:
    title = f"{TITLES[database.kind]}, {shape.title}"
    changes = int(CHANGES * size * shape.change_share)
    workload = Workload(database, int(ROWS * size), shape)
    database.execute("FLUSH BINARY LOGS" if database.kind == "mysql" else "VACUUM ANALYZE")
    plain = Replicas(folder / "plain", url_of(database), REPEATS)
    keeping = Replicas(folder / "history", url_of(database), 1 + REPEATS, options="history = true")
    warm_up = keeping.take_first()
    workload.write_backlog(changes)
    truth = Truth(database)
    warm_up.run("sync")
    without = plain.catch_up(f"{title}: without history", changes, truth)
    with_history = keeping.catch_up(f"{title}: with history", changes, truth)
    print(without.row(), with_history.row(), sep="\n", flush=True)
    for product in keeping.products:
        truth.require_equal(product.sql(_REPLAYED), "orders")
        if product.rows(_LOGGED) != [(changes,)]:
            raise AssertionError("a history does not have each change once")
    yield Figure(f"{title}: rate with history ÷ without", with_history.rate / without.rate, least=0.7)
    yield Figure(f"{title}: CPU time with history ÷ without", with_history.cpu_seconds / without.cpu_seconds)
