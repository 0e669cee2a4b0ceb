"""A daemon's memory on a table and on one ten times as large, and how soon the command starts."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.limits import python_start
from benchmarks.measure import HEADER, Cost, Result, measure, resident_bytes
from benchmarks.replicas import sync
from benchmarks.sources import Truth, quick_server, url_of
from benchmarks.targets import MAX_MIB, Figure
from benchmarks.workload import Workload
from testbed.product import COMMAND, Product
from testbed.servers.base import Server

_BURSTS = 20
_BURST_CHANGES = 10_000
_PAUSE_SECONDS = 1
_STARTS = 9


def run(rows: int) -> Iterator[Figure]:
    """On Postgres, whose old rows Tailrace must find for itself."""
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder, quick_server("postgres") as server:
        small, large = (_peak(Path(folder, str(size)), server, size) for size in (rows, 10 * rows))
        yield Figure(f"A daemon's peak memory at {rows:,} rows, MiB", small / 2**20)
        yield Figure(f"A daemon's peak memory at {10 * rows:,} rows, MiB", large / 2**20, most=MAX_MIB)
        yield Figure("Its growth, in bytes a row", (large - small) / (9 * rows), most=32)
        yield from _starts(Path(folder, "idle"), server, rows)


def _peak(folder: Path, server: Server, rows: int) -> int:
    with server.database() as database:
        workload = Workload(database, rows)
        product = Product(folder, url=url_of(database), source_options='commit_interval = "1s"')
        snapshot = sync(product)
        print(f"\nThe first snapshot of {rows:,} rows peaks at {snapshot.peak_bytes / 2**20:.0f} MiB", flush=True)
        with product.background("run") as daemon:
            for _ in range(_BURSTS):
                workload.write_backlog(_BURST_CHANGES)
                time.sleep(_PAUSE_SECONDS)
            product.run("sync")  # Waits for the daemon to catch up.
            peak = resident_bytes(daemon.pid, peak=True)
        Truth(database).require_mirrored(product)
    return peak


def _starts(folder: Path, server: Server, rows: int) -> Iterator[Figure]:
    def timed(label: str, start: Callable[[], Cost]) -> float:
        result = Result(label, 0, [start() for _ in range(1 + _STARTS)][1:])
        print(result.row(), flush=True)
        return result.wall_seconds

    print(f"\n{HEADER}")
    with server.database() as database:
        Workload(database, rows)
        product = Product(folder, url=url_of(database))
        bare = timed("Bare Python", python_start)
        helping = timed("`--help`", lambda: measure(folder, COMMAND, "--help"))
        imports = timed("Importing pyarrow and numba", lambda: python_start("import pyarrow, numba"))
        idle = timed("`sync` with nothing to do", lambda: sync(product))
    yield Figure("`tailrace --help`, time to bare Python's start", helping / bare, most=4)
    yield Figure("`sync` with nothing to do, time to importing pyarrow and numba", idle / imports, most=3)
