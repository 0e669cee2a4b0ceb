"""The first sync of 2,000 small tables, a sync with nothing to do, and a daemon that is idle."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Cost, measure
from benchmarks.scale.object_storage import s3_product
from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import COMMAND, Process, Product

TABLES = 2000
_ROWS = 20
_IDLE_SECONDS = 30
_SETTLING_SECONDS = 5


def run(size: float) -> Iterator[Figure]:
    tables = max(round(TABLES * size), 20)
    for kind, title in TITLES.items():
        with quick_server(kind) as server:
            with _filled(server.database(), tables // 10) as (_, product):
                tenth = _sync(product)
                tenth_again = _sync(product)
            with _filled(server.database(), tables) as (database, product):
                first = _sync(product)
                again = _sync(product)
                _require_mirrored(product, database, tables)
                label = f"{title}, {tables:,} small tables"
                yield Figure(
                    f"{label}: first sync, s", first.wall_seconds, most=120 * tables / TABLES if size >= 1 else None
                )
                yield Figure(f"{label}: first sync, CPU s", first.cpu_seconds)
                yield Figure(f"{label}: first sync, peak MiB", first.peak_bytes / 2**20)
                yield Figure(f"{label}: CPU to a tenth of them", first.cpu_seconds / tenth.cpu_seconds, most=12)
                yield Figure(f"{label}: a sync with nothing to do, CPU s", again.cpu_seconds)
                yield Figure(
                    f"{label}: that CPU to a tenth of them", again.cpu_seconds / tenth_again.cpu_seconds, most=12
                )
                yield Figure(f"{label}: an idle daemon, % of a core", _idle_share(product) * 100, most=2)


def on_s3(size: float) -> Iterator[Figure]:
    tables = max(round(TABLES * size), 20)
    with quick_server("postgres") as server, server.database() as database, s3_product(database) as product:
        fill(database, tables)
        label = f"Postgres, {tables:,} small tables, on S3"
        for work in ("first sync", "a sync with nothing to do"):
            yield Figure(f"{label}: {work}, s", _sync(product).wall_seconds)
            yield Figure(f"{label}: {work}, requests for each table", len(product.relay.take()) / tables)
        yield Figure(f"{label}: requests at once", product.relay.most_at_once, least=min(tables, 16))
        _require_mirrored(product, database, tables)


def fill(database: Database, tables: int, rows: int = _ROWS) -> None:
    values = ", ".join(f"({number}, 'name {number}', {number})" for number in range(rows))
    columns = "id BIGINT PRIMARY KEY, name VARCHAR(40), amount NUMERIC(12, 2)"
    pairs = ((f"CREATE TABLE t{n} ({columns})", f"INSERT INTO t{n} VALUES {values}") for n in range(tables))
    database.execute(*(statement for pair in pairs for statement in pair))


@contextlib.contextmanager
def _filled(made: contextlib.AbstractContextManager[Database], tables: int) -> Iterator[tuple[Database, Product]]:
    with made as database, tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        fill(database, tables)
        yield database, Product(Path(folder), database)


def _sync(product: Product) -> Cost:
    return measure(product.home, COMMAND, "sync")


def _require_mirrored(product: Product, database: Database, tables: int) -> None:
    if list(product.states().values()) != ["streaming"] * tables:
        raise AssertionError("not every table is streaming")
    for number in range(0, tables, max(tables // 20, 1)):
        copy = product.rows(f"FROM shop.t{number} ORDER BY id")
        rows = database.execute(f"SELECT * FROM t{number} ORDER BY id")
        if [list(map(str, row)) for row in copy] != [list(map(str, row)) for row in rows]:
            raise AssertionError(f"the copy of t{number} differs from the source")


def _idle_share(product: Product) -> float:
    with product.background("run") as daemon:
        while product.attempt("status", "--check").returncode:
            if daemon.poll() is not None:
                raise RuntimeError(f"the daemon ended with exit code {daemon.returncode}")
        product.run("sync")  # Waits for the daemon to catch up.
        time.sleep(_SETTLING_SECONDS)
        before = _cpu_seconds(daemon)
        time.sleep(_IDLE_SECONDS)
        used = _cpu_seconds(daemon) - before
        daemon.send_signal(signal.SIGTERM)
        daemon.wait()
    return used / _IDLE_SECONDS


def _cpu_seconds(process: Process) -> float:
    """Of a running process, on Linux."""
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
