"""What tomorrow's partition and the drop of the oldest cost, in a Postgres table that has a thousand."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sources import quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import Product

_PARTITIONS = 1000
_ROWS_IN_EACH = 1000
_REPORT_SECONDS = 1.5
"""Postgres's statistics take about a second to show."""


def run(size: float) -> Iterator[Figure]:
    count = max(round(_PARTITIONS * size), 2)
    with quick_server("postgres") as server, server.database() as database, tempfile.TemporaryDirectory() as folder:
        database.execute(
            "CREATE TABLE t (id int, day int, v text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day)",
            *(_creation(day) for day in range(count)),
            f"INSERT INTO t SELECT n, n % {count}, md5(n::text) FROM generate_series(1, {count * _ROWS_IN_EACH}) n",
        )
        product = Product(Path(folder), database)
        product.run("sync")
        for label, statement in (
            ("No change", "SELECT"),
            ("A new partition", _creation(count)),
            ("A dropped partition", "DROP TABLE p0"),
        ):
            database.execute(statement)
            rows, busy = _source_work(database)
            started = time.monotonic()
            product.run("sync")
            yield Figure(f"{label} among {count:,}, seconds of sync", time.monotonic() - started)
            rows_after, busy_after = _source_work(database)
            yield Figure(f"{label} among {count:,}, rows read at the source", rows_after - rows, most=0)
            yield Figure(f"{label} among {count:,}, ms of queries at the source", busy_after - busy)
        product.assert_mirrors(database, feeds=False)


def _creation(day: int) -> str:
    return f"CREATE TABLE p{day} PARTITION OF t FOR VALUES FROM ({day}) TO ({day + 1})"


def _source_work(database: Database) -> tuple[int, float]:
    time.sleep(_REPORT_SECONDS)
    ((rows, busy),) = database.execute(
        "SELECT (SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_user_tables), active_time"
        " FROM pg_stat_database WHERE datname = current_database()"
    )
    return int(rows), float(busy)
