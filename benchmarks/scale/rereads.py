"""What a re-read costs an application that queries the same server, with its pauses and without them."""

import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import Product

_DOUBLINGS = 22
_CLIENTS = 2
_ALONE_SECONDS = 3


def run(size: float) -> Iterator[Figure]:
    for kind, title in TITLES.items():
        with quick_server(kind) as server, server.database() as database, tempfile.TemporaryDirectory() as folder:
            rows = _fill(database, round(2**_DOUBLINGS * size))
            Product(Path(folder), database).run("sync")
            with _Application(database, rows) as alone:
                time.sleep(_ALONE_SECONDS)
            yield from alone.figures(f"{title}, no re-read")
            for label, options in (("a re-read", ""), ("a re-read without pauses", "reread_pause_ratio = 0")):
                product = Product(Path(folder), database, source_options=options)
                started = time.monotonic()
                product.run("resync", "shop.t")
                yield Figure(f"{title}, {label} of an idle source, seconds", time.monotonic() - started)
                with _Application(database, rows) as beside:
                    product.run("resync", "shop.t")
                yield Figure(f"{title}, {label} of a busy source, seconds", beside.seconds)
                yield from beside.figures(f"{title}, beside {label}")


def _fill(database: Database, least: int) -> int:
    database.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(99))", "INSERT INTO t VALUES (0, 'a row of ordinary length')"
    )
    rows = 1
    while rows < least:
        database.execute(f"INSERT INTO t SELECT id + {rows}, v FROM t")
        rows *= 2
    return rows


class _Application:
    """Clients that sum short ranges of the table, one query after another."""

    def __init__(self, database: Database, rows: int) -> None:
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._query, args=[database, rows]) for _ in range(_CLIENTS)]
        self._latencies: list[float] = []
        self._started = time.monotonic()
        self.seconds = 0.0

    def __enter__(self) -> "_Application":
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.seconds = time.monotonic() - self._started

    def figures(self, label: str) -> Iterator[Figure]:
        yield Figure(f"{label}, queries a second", len(self._latencies) / self.seconds)
        yield Figure(f"{label}, 95th percentile of ms", statistics.quantiles(self._latencies, n=20)[-1] * 1000)

    def _query(self, database: Database, rows: int) -> None:
        with database.connect() as connection:
            cursor = connection.cursor()
            while not self._stop.is_set():
                first = random.randrange(rows)
                started = time.monotonic()
                cursor.execute(f"SELECT sum(length(v)) FROM t WHERE id BETWEEN {first} AND {first + 5000}")
                cursor.fetchall()
                self._latencies.append(time.monotonic() - started)
