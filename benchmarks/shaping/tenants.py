"""1,000 tenants of 20 tables, merged. One table with as many rows gets the same transactions, for comparison.

A rate leaves out the time of a sync that has nothing to do, which is given by itself.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import pymysql
from pymysql.constants.CLIENT import MULTI_STATEMENTS

from benchmarks.measure import HEADER
from benchmarks.shaping.backlog import Backlog
from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import MAX_MIB, Figure
from testbed.databases import Database
from testbed.product import Product
from testbed.shards.tenants import Tenants

TENANTS = 1000
TABLES = 20
_REPEATS = 3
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


def run(kind: str, size: float) -> Iterator[Figure]:
    count = max(round(TENANTS * size), 2)
    shards = count * TABLES
    changes = round(_CHANGES * size / _ROWS_IN_TRANSACTION) * _ROWS_IN_TRANSACTION
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-bench-")))
        # Each has a server of its own, so that neither reads the other's log.
        servers = [stack.enter_context(quick_server(kind, *_FLAGS[kind])) for _ in range(2)]
        single, shared = (stack.enter_context(server.database()) for server in servers)
        tenants = Tenants(shared)
        merging = tenants.product(folder / "merged")
        many = Backlog(merging, shared, changes, partial(write_backlog, shared, make_shards(tenants, shards), changes))
        mirroring = Product(folder / "plain", single)
        names = make_one_table(single, shards)
        one = Backlog(mirroring, single, changes, partial(write_backlog, single, names, changes))
        for _ in range(_REPEATS):
            one.catch_up()
            many.catch_up()
        _require_changes(mirroring, ["t"], shards, changes)
        _require_changes(merging, [f"t{table}" for table in range(TABLES)], shards, changes)
    label = f"{TITLES[kind]}, {count:,} tenants of {TABLES} tables"
    plain = one.result(f"{TITLES[kind]}, one table")
    merged = many.result(label)
    print(HEADER, plain.row(), merged.row(), sep="\n", flush=True)
    yield Figure(f"{label}: first sync, s", many.first.wall_seconds)
    yield Figure(f"{label}: first sync, CPU s", many.first.cpu_seconds)
    yield Figure(f"{label}: first sync, peak MiB", many.first.peak_bytes / 2**20, most=MAX_MIB)
    yield Figure(f"{label}: catching up, peak MiB", merged.peak_bytes / 2**20, most=MAX_MIB)
    yield Figure(f"{label}: rate to one table's", merged.rate / plain.rate, least=0.5 if size >= 1 else None)
    yield Figure(f"{label}: CPU to one table's", merged.cpu_seconds / plain.cpu_seconds)


def make_one_table(database: Database, shards: int) -> list[str]:
    """Give one table the rows of so many shards, and return its name for each of them."""
    names = ["t"] * shards
    database.execute(f"CREATE TABLE t ({_COLUMNS})")
    _write(database, map(_insert, names, range(shards)))
    return names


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


def _write(database: Database, statements: Iterator[str]) -> None:
    """Run each statement as a transaction of its own, and many of them in one round trip."""
    batches = iter(lambda: list(islice(statements, _STATEMENTS_AT_ONCE)), [])
    if database.kind == "postgres":
        database.execute(*("".join(f"BEGIN; {statement}; COMMIT;" for statement in batch) for batch in batches))
        return
    login: dict[str, Any] = {
        "host": "127.0.0.1",
        "port": database.server.port,
        "user": "root",
        "database": database.name,
    }
    with pymysql.connect(**login, autocommit=True, ssl_disabled=True, client_flag=MULTI_STATEMENTS) as connection:
        for batch in batches:
            with connection.cursor() as cursor:  # Closing it reads all the results.
                cursor.execute(";".join(batch))


def _insert(table: str, shard: int) -> str:
    ids = range(shard * _ROWS, (shard + 1) * _ROWS)
    return f"INSERT INTO {table} VALUES " + ", ".join(f"({n}, {n % 977}, 'new', 0, 'a note on order {n}')" for n in ids)


def _require_changes(product: Product, tables: list[str], shards: int, changes: int) -> None:
    totals = [product.rows(f"SELECT count(*), sum(amount) FROM shop.{name}")[0] for name in tables]
    if tuple(map(sum, zip(*totals, strict=True))) != (shards * _ROWS, changes):
        raise AssertionError("the copy differs from the source")
