"""Peak memory of `tailrace run` while it mirrors 500 busy tables of one MySQL source."""

import argparse
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import tailrace
from benchmarks.measure import resident_bytes
from benchmarks.workload import Workload
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.stream.lifecycle import State
from tailrace.warehouse.warehouse import Warehouse
from testbed.databases import Database
from testbed.product import Process, Product
from testbed.servers.mysql import MySQL

TABLES = 500
ROWS = 2000
SECONDS = 300
MEMORY_TARGET = 1.5 * 2**30
_ROWS_PER_UPDATE = 20
_PASS_SECONDS = 2.0
_TOTALS = "SELECT count(*), sum(id), sum(quantity) FROM {}"


def run(tables: int = TABLES, rows: int = ROWS, seconds: int = SECONDS) -> bool:
    print(f"\n{tables} tables of {rows:,} rows, all written to for {seconds} s\n", flush=True)
    names = [f"orders_{number}" for number in range(tables)]
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder,
        MySQL("8.4", "--sync-binlog=0", "--innodb-flush-log-at-trx-commit=0") as server,
        server.database() as database,
    ):
        _fill(database, names, rows)
        # So that compaction starts within the run, however slow the machine.
        product = Product(Path(folder), database, extra="[upkeep]\nsmall_files = 4")
        with Warehouse(load_config(product.config)) as warehouse, product.background("run") as daemon:
            _await_snapshots(warehouse, daemon, tables)
            print(f"After the first snapshots: {resident_bytes(daemon.pid) / 2**20:.0f} MiB", flush=True)
            changes = _keep_busy(database, names, rows, seconds, daemon)
            product.run("sync")  # Waits for the daemon to catch up.
            peak = resident_bytes(daemon.pid, peak=True)
            stopped_at = time.monotonic()
            daemon.send_signal(signal.SIGTERM)
            print(f"SIGTERM: exit {daemon.wait()} after {time.monotonic() - stopped_at:.1f} s", flush=True)
        operations = _check(product, database, names)
    print(
        f"{changes:,} changes; commits: " + ", ".join(f"{count:,} {name}" for name, count in operations.most_common())
    )
    print(f"Peak memory: {peak / 2**20:.0f} MiB (target under {MEMORY_TARGET / 2**20:.0f})")
    return peak < MEMORY_TARGET


def _fill(database: Database, names: list[str], rows: int) -> None:
    Workload(database, rows)
    copies = ((f"CREATE TABLE {name} LIKE orders", f"INSERT INTO {name} SELECT * FROM orders") for name in names)
    database.execute("SET sql_log_bin = 0", *(statement for copy in copies for statement in copy), "DROP TABLE orders")


def _await_snapshots(warehouse: Warehouse, daemon: Process, tables: int) -> None:
    progress = SourceProgress(warehouse.catalog, "shop")
    while sum(status.state is State.STREAMING for status in progress.statuses().values()) < tables:
        if daemon.poll() is not None:
            raise RuntimeError(f"the daemon ended with exit code {daemon.returncode}")
        time.sleep(2)


def _keep_busy(database: Database, names: list[str], rows: int, seconds: int, daemon: Process) -> int:
    """Return the number of changes. Each table has some in every commit interval."""
    chooser = random.Random(1)
    started = time.monotonic()
    passes = 0
    quarters = 1
    with database.connect() as connection:
        cursor = connection.cursor()
        while (elapsed := time.monotonic() - started) < seconds:
            for name in names:
                ids = ", ".join(map(str, chooser.sample(range(rows), _ROWS_PER_UPDATE)))
                cursor.execute(f"UPDATE {name} SET quantity = quantity + 1 WHERE id IN ({ids})")
                cursor.execute(f"INSERT INTO {name} (id, quantity) VALUES ({rows + passes}, 1)")
            passes += 1
            if elapsed > quarters * seconds / 4:
                quarters += 1
                print(f"After {elapsed:.0f} s: {resident_bytes(daemon.pid) / 2**20:.0f} MiB", flush=True)
            time.sleep(max(started + elapsed + _PASS_SECONDS - time.monotonic(), 0))
    return passes * len(names) * (_ROWS_PER_UPDATE + 1)


def _check(product: Product, database: Database, names: list[str]) -> Counter[str]:
    """Return how many commits of each operation the tables have."""
    operations = Counter[str]()
    with tailrace.connect(product.config) as warehouse:
        for name in names:
            (copy,) = warehouse.sql(_TOTALS.format(f"shop.{name}")).to_pylist()
            if list(map(int, copy.values())) != list(map(int, database.execute(_TOTALS.format(name))[0])):
                raise AssertionError(f"the copy of {name} differs from the source")
            operations.update(warehouse.sql(f"DESCRIBE HISTORY shop.{name}")["operation"].to_pylist())
    return operations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=TABLES)
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--seconds", type=int, default=SECONDS)
    given = parser.parse_args()
    sys.exit(0 if run(given.tables, given.rows, given.seconds) else 1)


if __name__ == "__main__":
    main()
