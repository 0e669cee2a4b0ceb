"""Peak memory of `sync` for transactions that insert, update and delete every row of a large table."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.measure import HEADER, Result, measure
from benchmarks.workload import Workload
from testbed.product import COMMAND, Product
from testbed.servers.base import Server
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres

SERVERS: dict[str, Callable[[], Server]] = {
    "mysql": lambda: MySQL("8.4", "--sync-binlog=0", "--innodb-buffer-pool-size=4G", "--innodb-redo-log-capacity=4G"),
    "postgres": lambda: Postgres("16", "--fsync=off", "--shared-buffers=1GB", "--max-wal-size=8GB"),
}
MEMORY_TARGET = 2**30
_TOTALS = "SELECT count(*), sum(id), sum(quantity), sum(length(email)) FROM {}orders"


def run(kind: str, rows: int, folder: Path) -> list[Result]:
    results = []
    with SERVERS[kind]() as server, server.database() as database:
        workload = Workload(database, 1)
        product = Product(folder, database)

        def step(label: str, command: str, commits: int | None) -> None:
            before = len(product.sql("DESCRIBE HISTORY shop.orders"))
            results.append(Result(f"{kind}: {label}", rows, [measure(folder, COMMAND, *command.split())]))
            print(results[-1].row(), flush=True)
            if commits not in (None, len(product.sql("DESCRIBE HISTORY shop.orders")) - before):
                raise AssertionError(f"{label} did not make {commits} commits")
            totals = (product.rows(_TOTALS.format("shop.")), database.execute(_TOTALS.format("")))
            if len({tuple(int(total or 0) for total in found[0]) for found in totals}) > 1:
                raise AssertionError(f"after {label} the copy differs from the source")

        product.run("sync")
        database.execute("UPDATE orders SET quantity = 0")
        product.run("sync")  # Compiles the kernels.
        database.execute("BEGIN", *workload.loading(1, rows + 1), "COMMIT")
        step("one INSERT of all rows", "sync", 1)
        database.execute("UPDATE orders SET quantity = quantity + 1")
        step("one UPDATE of all rows", "sync", 1)
        step("`verify`", "verify", 0)
        step("`resync`", "resync orders", None)
        database.execute("DELETE FROM orders WHERE MOD(id, 1000) > 0")
        step("one DELETE of nearly all rows", "sync", 1)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SERVERS, action="append")
    parser.add_argument("--rows", type=int, default=10_000_000)
    given = parser.parse_args()
    print(HEADER, flush=True)
    peak = 0
    for kind in given.only or SERVERS:
        with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
            peak = max(peak, *(result.peak_bytes for result in run(kind, given.rows, Path(folder))))
    print(f"\nPeak memory: {peak / 2**20:.0f} MiB (target under {MEMORY_TARGET // 2**20})")
    sys.exit(peak >= MEMORY_TARGET)


if __name__ == "__main__":
    main()
