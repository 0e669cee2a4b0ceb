"""First snapshots from a source that is 5 ms away, beside the last commit that read over one connection."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import measure
from benchmarks.shapes import ORDERS
from benchmarks.sources import TITLES, Truth, quick_server, url_of
from benchmarks.targets import Figure
from benchmarks.workload import Workload
from testbed.databases import Database
from testbed.product import COMMAND, Product
from testbed.relays.tcp import TcpRelay

ROUND_TRIP_SECONDS = 0.005
_EARLIER_COMMIT = "611205d"
_PACKAGE_FOLDERS = (".", "connectors", "sinks", "pipeline")
_ROWS = 3_000_000
_TABLES = 200
_ROWS_PER_TABLE = 5_000


def run(size: float) -> Iterator[Figure]:
    earlier = _earlier_command()
    tables = max(round(_TABLES * size), 2)
    loads = {"one large table": (round(_ROWS * size), 1), f"{tables} tables": (tables * _ROWS_PER_TABLE, tables)}
    for kind, title in TITLES.items():
        with quick_server(kind) as server, TcpRelay(server.port, ROUND_TRIP_SECONDS) as relay:
            with server.database() as database:  # This compiles the kernels, and shows what a start takes.
                Workload(database, 1)
                start_ups = [min(_seconds(database, relay, it) for _ in range(2)) for it in (earlier, [COMMAND])]
            for name, (rows, count) in loads.items():
                with server.database() as database:
                    Workload(database, rows, replace(ORDERS, tables=count))
                    rates = []
                    for label, command, start_up in zip(
                        ("before", "now"), (earlier, [COMMAND]), start_ups, strict=True
                    ):
                        relay.round_trips = 0
                        rates.append(rows / (_seconds(database, relay, command) - start_up))
                        yield Figure(f"{title} 5 ms away, {name}, {label}: rows a second", rates[-1])
                        yield Figure(f"{title} 5 ms away, {name}, {label}: round trips", relay.round_trips)
                    yield Figure(f"{title} 5 ms away, {name}: rate to before", rates[1] / rates[0], least=2)


def _seconds(database: Database, relay: TcpRelay, command: list[str]) -> float:
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        product = Product(Path(folder), url=relay.relayed(url_of(database)))
        # The earlier commit does not know this key.
        product.config.write_text(product.config.read_text().replace('cache_dir = "cache"\n', ""))
        seconds = measure(product.home, "env", f"XDG_CACHE_HOME={folder}", *command, "sync").wall_seconds
        if command == [COMMAND]:
            Truth(database).require_mirrored(product)
        database.release()
    return seconds


def _earlier_command() -> list[str]:
    """Unpack that commit into the virtual environment, once, so that its compiled kernels are kept between runs."""
    folder = Path(sys.prefix, f"tailrace-{_EARLIER_COMMIT}")
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", _EARLIER_COMMIT], cwd=Path(__file__).parents[2])
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return ["env", f"PYTHONPATH={':'.join(str(folder / name) for name in _PACKAGE_FOLDERS)}", COMMAND]
