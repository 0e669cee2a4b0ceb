"""1,000 tenants of 20 tables, merged. One table with as many rows gets the same transactions, for comparison.

A rate leaves out the time of a sync that has nothing to do, which is given by itself.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

import pymysql
from pymysql.constants.CLIENT import MULTI_STATEMENTS

from benchmarks.measure import Cost, measure
from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import MAX_MIB, Figure
from testbed.databases import Database
from testbed.product import COMMAND, Product
from testbed.shards.tenants import Tenants

TENANTS = 1000
TABLES = 20
_ROWS = 50
_CHANGES = 4_000_000
_ROWS_IN_TRANSACTION = 10
_STATEMENTS_AT_ONCE = 200
_COLUMNS = "id BIGINT PRIMARY KEY, customer BIGINT, status VARCHAR(20), amount DECIMAL(12, 2), note VARCHAR(80)"
_FLAGS = {
    "mysql": (
        "--innodb-file-per-table=OFF",
        "--innodb-flush-method=nosync",
        "--innodb-log-writer-threads=OFF",
        "--innodb-stats-persistent=OFF",
        "--skip-performance-schema",
        "--schema-definition-cache=2000",
        "--table-definition-cache=25000",
        "--table-open-cache-instances=1",
        "--table-open-cache=25000",
    ),
    "postgres": ("--synchronous-commit=off",),
}
"""With these, the tables are soon made and written."""


class Syncs(NamedTuple):
    first: Cost
    idle: Cost
    backlog: Cost

    @property
    def seconds(self) -> float:
        return self.backlog.wall_seconds - self.idle.wall_seconds

    @property
    def cpu_seconds(self) -> float:
        return self.backlog.cpu_seconds - self.idle.cpu_seconds


def run(kind: str, size: float) -> Iterator[Figure]:
    count = max(round(TENANTS * size), 2)
    changes = round(_CHANGES * size)
    with quick_server(kind, *_FLAGS[kind]) as server, tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        with server.database() as database:
            plain = one_table(database, Path(folder, "plain"), count * TABLES, changes)
        with server.database() as database:
            merged, commits = many_tenants(database, Path(folder, "merged"), count * TABLES, changes)
    label = f"{TITLES[kind]}, {count:,} tenants of {TABLES} tables"
    yield Figure(f"{label}: first sync, s", merged.first.wall_seconds)
    yield Figure(f"{label}: first sync, commits for each table", commits)
    yield Figure(f"{label}: a sync with nothing to do, s", merged.idle.wall_seconds)
    yield Figure(f"{label}: peak MiB", max(cost.peak_bytes for cost in merged) / 2**20, most=MAX_MIB)
    yield Figure(f"{label}: changes a second", changes / merged.seconds)
    yield Figure(f"{label}: rate to one table's", plain.seconds / merged.seconds, least=0.5 if size >= 1 else None)
    yield Figure(f"{label}: CPU to one table's", merged.cpu_seconds / plain.cpu_seconds)


def one_table(database: Database, home: Path, shards: int, changes: int) -> Syncs:
    names = ["t"] * shards
    database.execute(f"CREATE TABLE t ({_COLUMNS})")
    _write(database, (_insert("t", shard) for shard in range(shards)))
    product = Product(home, database)
    syncs = _syncs(product, database, names, changes)
    _require_changes(product, ["t"], shards, changes)
    return syncs


def many_tenants(database: Database, home: Path, shards: int, changes: int) -> tuple[Syncs, float]:
    """Also return how many commits the first snapshot of a table took."""
    tenants = Tenants(database)
    product = tenants.product(home)
    syncs = _syncs(product, database, make_shards(tenants, shards), changes)
    tables = [f"t{table}" for table in range(TABLES)]
    _require_changes(product, tables, shards, changes)
    histories = (product.sql(f"DESCRIBE HISTORY shop.{name}")["description"].to_pylist() for name in tables)
    return syncs, sum(text != "Changes from the source's log" for history in histories for text in history) / TABLES


def make_shards(tenants: Tenants, shards: int) -> list[str]:
    """Return their names in SQL."""
    for tenant in range(shards // TABLES):
        tenants.add(str(tenant))
    names = [tenants.spelled(str(shard // TABLES), f"@t{shard % TABLES}") for shard in range(shards)]
    _write(tenants.database, (f"CREATE TABLE {name} ({_COLUMNS})" for name in names))
    _write(tenants.database, map(_insert, names, range(shards)))
    return names


def write_backlog(database: Database, names: Sequence[str], changes: int) -> None:
    dice = Random(0)

    def update() -> str:
        shard = dice.randrange(len(names))
        low = shard * _ROWS + dice.randrange(_ROWS - _ROWS_IN_TRANSACTION)
        return f"UPDATE {names[shard]} SET amount = amount + 1 WHERE id >= {low} AND id < {low + _ROWS_IN_TRANSACTION}"

    _write(database, (update() for _ in range(changes // _ROWS_IN_TRANSACTION)))
    if database.kind == "postgres":
        database.execute("CHECKPOINT")  # It flushes the commits that did not wait for that.


def _write(database: Database, statements: Iterator[str]) -> None:
    """Run each statement as a transaction of its own, and many of them in one round trip."""
    batches = iter(lambda: list(islice(statements, _STATEMENTS_AT_ONCE)), [])
    if database.kind == "postgres":
        database.execute(*("".join(f"BEGIN; {statement}; COMMIT;" for statement in batch) for batch in batches))
        return
    login = {"host": "127.0.0.1", "port": database.server.port, "user": "root", "database": database.name}
    with pymysql.connect(**login, autocommit=True, ssl_disabled=True, client_flag=MULTI_STATEMENTS) as connection:
        for batch in batches:
            with connection.cursor() as cursor:  # Closing it reads all the results.
                cursor.execute(";".join(batch))


def _insert(table: str, shard: int) -> str:
    ids = range(shard * _ROWS, (shard + 1) * _ROWS)
    return f"INSERT INTO {table} VALUES " + ", ".join(f"({n}, {n % 977}, 'new', 0, 'a note on order {n}')" for n in ids)


def _syncs(product: Product, database: Database, names: Sequence[str], changes: int) -> Syncs:
    def sync() -> Cost:
        return measure(product.home, COMMAND, "sync")

    first = sync()
    sync()  # It passes the log that the first one wrote itself.
    idle = sync()
    write_backlog(database, names, changes)
    return Syncs(first, idle, sync())


def _require_changes(product: Product, tables: list[str], shards: int, changes: int) -> None:
    totals = [product.rows(f"SELECT count(*), sum(amount) FROM shop.{name}")[0] for name in tables]
    if tuple(map(sum, zip(*totals, strict=True))) != (shards * _ROWS, changes - changes % _ROWS_IN_TRANSACTION):
        raise AssertionError("the copy differs from the source")
