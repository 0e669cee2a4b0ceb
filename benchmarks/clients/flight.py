"""Ten million rows to an ADBC client through Flight SQL, beside `warehouse.stream` and Postgres's own driver."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc
from adbc_driver_manager.dbapi import Connection
from adbc_driver_postgresql import dbapi as postgres_driver

import tailrace
from benchmarks.targets import Figure
from testbed.clients.flight import connect
from testbed.product import Product
from testbed.servers.base import eventually, free_port
from testbed.servers.postgres import Postgres

_ROWS = 10_000_000
_REPEATS = 3
_PASSWORD = "a long bench phrase"
_ORDERS = """
SELECT n::BIGINT AS id, (n % 100003)::INT AS customer, (n % 99991 * 0.01)::DECIMAL(12, 2) AS amount,
  CASE n % 3 WHEN 0 THEN 'new' WHEN 1 THEN 'paid' ELSE 'shipped' END AS status, md5(n::VARCHAR) AS note,
  TIMESTAMP '2026-01-01' + n * INTERVAL '1 second' AS placed_at
FROM generate_series(1, {rows}) AS numbers(n)
"""
"""Both databases understand it."""


def run(size: float) -> Iterator[Figure]:
    rows = int(_ROWS * size)
    address = f"127.0.0.1:{free_port()}"
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        product = Product(Path(folder), extra=f'[flight]\nlisten = "{address}"')
        product.sql(f"CREATE DATABASE b; CREATE TABLE b.orders AS {_ORDERS.format(rows=rows)}")
        product.sql(f"CREATE USER analyst PASSWORD '{_PASSWORD}'; GRANT READ ON DATABASE b TO analyst")
        with tailrace.connect(product.config) as warehouse:
            local = _rate(partial(warehouse.stream, "SELECT * FROM b.orders"), rows)
        with (
            product.background("console", "--listen", f"127.0.0.1:{free_port()}") as console,
            eventually(partial(connect, f"grpc://{address}", "analyst", _PASSWORD)) as connection,
        ):
            flight = _adbc_rate(connection, "SELECT * FROM b.orders", rows)
            memory = psutil.Process(console.pid).memory_info().rss
    with Postgres("16") as server, server.database() as database:
        database.execute(f"CREATE TABLE orders AS {_ORDERS.format(rows=rows)}", "VACUUM (FREEZE) orders")
        with postgres_driver.connect(database.url) as connection:
            postgres = _adbc_rate(connection, "SELECT * FROM orders", rows)
    yield Figure("warehouse.stream, million rows a second", local / 1e6)
    yield Figure("Flight SQL to ADBC, million rows a second", flight / 1e6)
    yield Figure("Postgres to ADBC, million rows a second", postgres / 1e6)
    yield Figure("Flight SQL, rate to warehouse.stream", flight / local, 0.5)
    yield Figure("Flight SQL, rate to Postgres", flight / postgres)
    yield Figure("Flight SQL, MiB of the console's own process afterwards", memory / 2**20)


def _adbc_rate(connection: Connection, query: str, rows: int) -> float:
    with connection.cursor() as cursor:
        return _rate(lambda: cursor.execute(query).fetch_record_batch(), rows)


def _rate(read: Callable[[], pa.RecordBatchReader], rows: int) -> float:
    """Return the median of the rows a second, from sending the query to its last row. A first run warms up."""
    times = []
    for _ in range(1 + _REPEATS):
        started = time.perf_counter()
        total = sum(pc.sum(batch["id"]).as_py() for batch in read())
        times.append(time.perf_counter() - started)
        if total != rows * (rows + 1) // 2:
            raise RuntimeError("The client got other rows than the table has.")
    return rows / statistics.median(times[1:])
