"""The Postgres sink's first load beside a plain COPY, and its changes beside what the server can do by itself."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import HEADER, Cost, Result, measure
from benchmarks.sources import Truth, quick_server, url_of
from benchmarks.targets import Figure
from benchmarks.workload import Workload
from testbed.copies.compare import writer_url
from testbed.databases import Database
from testbed.product import COMMAND, Product
from testbed.servers.postgres import Postgres

_ROWS = 2_000_000
_VERSIONS = 5
_CHANGES_PER_VERSION = 100_000
_CHANGES_A_SECOND = 30_000
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = 'keyed'::regclass AND attnum > 0 ORDER BY attnum"
_TARGET_FLAGS = ("--shared-buffers=1GB", "--max-wal-size=8GB")
"""Unlike the source, the target waits for its disk."""


def run(size: float) -> Iterator[Figure]:
    rows = round(_ROWS * size)
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder,
        quick_server("postgres") as source_server,
        source_server.database() as source,
        Postgres("16", *_TARGET_FLAGS) as target_server,
        target_server.database() as target,
    ):
        home = Path(folder)
        sink = f'[sinks.copy]\ntype = "postgres"\ntables = ["shop.*"]\nurl = "{writer_url(target)}?sslmode=disable"\n'
        workload = Workload(source, rows)

        def mirror() -> Product:
            product = Product(home, url=url_of(source))
            product.run("sync")
            return product

        def publish(label: str, count: int) -> Result:
            """The config has only the sink meanwhile. A second run, with nothing to do, gives the start-up."""
            Product(home, extra=sink)
            target.execute("CHECKPOINT")
            cost, *idle = (measure(home, COMMAND, "sync") for _ in range(3))
            return Result(label, count, [cost]).without(idle)

        first_version = mirror().rows("DESCRIBE HISTORY shop.orders")[0][0]
        load = publish("The sink's first load", rows)
        keyless, keyed = _plain_copies(target, home, rows)
        for _ in range(_VERSIONS):
            workload.write_backlog(round(_CHANGES_PER_VERSION * size))
            product = mirror()
        feed = f"FROM table_changes('shop.orders', {first_version + 1}) WHERE _change_type <> 'update_preimage'"
        count = _stage(target, product, feed, home)
        changes = publish("The sink's changes", count)
        by_itself = Result("The same changes, from a table in the server", count, [_apply_staged(target)])
        for name in ("shop.orders", "keyed"):
            Truth(target).require_equal(product.table("orders"), name)
    print("", HEADER, *(it.row() for it in (load, keyed, keyless, changes, by_itself)), sep="\n", flush=True)
    yield Figure("Postgres sink, first load: rate to a plain COPY into the same table", load.rate / keyed.rate, 0.5)
    yield Figure("Postgres sink, first load: rate to a plain COPY with no key", load.rate / keyless.rate)
    yield Figure("Postgres sink: changes a second", changes.rate, min(_CHANGES_A_SECOND, by_itself.rate))
    yield Figure("Postgres sink: changes a second that the server applies by itself", by_itself.rate)


def _psql(target: Database, home: Path, command: str) -> Cost:
    target.execute("CHECKPOINT")
    return measure(home, str(target.server.bin / "psql"), "-X", url_of(target), "-c", command)


def _plain_copies(target: Database, home: Path, rows: int) -> list[Result]:
    """Load the same rows with psql from a file, into a table without a key and into one like the sink's."""
    _psql(target, home, r"\copy shop.orders TO 'rows.tsv'")
    target.execute("CREATE TABLE keyless (LIKE shop.orders); CREATE TABLE keyed (LIKE shop.orders INCLUDING INDEXES)")
    return [
        Result(f"A plain COPY, {name}", rows, [_psql(target, home, rf"\copy {name} FROM 'rows.tsv'")])
        for name in ("keyless", "keyed")
    ]


def _stage(target: Database, product: Product, feed: str, home: Path) -> int:
    """Put the change feed into a table of the server, and return the number of changes."""
    product.sql(f"COPY (SELECT * EXCLUDE (_commit_timestamp) {feed}) TO '{home / 'feed.csv'}'")
    target.execute("CREATE TABLE feed (LIKE keyed, change text, version bigint)")
    _psql(target, home, r"\copy feed FROM 'feed.csv' (FORMAT csv, HEADER)")
    return int(target.execute("ANALYZE", "SELECT count(*) FROM feed")[0][0])


def _apply_staged(target: Database) -> Cost:
    """One MERGE for each version, with nothing to send or to parse."""
    columns = [name for (name,) in target.execute(_COLUMNS)]
    names = ", ".join(columns)
    values = ", ".join(f"feed.{name}" for name in columns)
    merges = [
        f"MERGE INTO keyed USING (SELECT * FROM feed WHERE version = {version}) feed ON keyed.id = feed.id"
        f" WHEN MATCHED AND change = 'delete' THEN DELETE WHEN MATCHED THEN UPDATE SET ({names}) = ({values})"
        f" WHEN NOT MATCHED THEN INSERT VALUES ({values})"
        for (version,) in target.execute("CHECKPOINT", "SELECT DISTINCT version FROM feed ORDER BY 1")
    ]
    started = time.monotonic()
    target.execute(*merges)
    return Cost(time.monotonic() - started, 0, 0)
