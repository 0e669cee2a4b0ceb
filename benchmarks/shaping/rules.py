"""Catching up with two hashed columns and a filter, beside a plain warehouse that follows the same database.

The filter keeps nine rows in ten, so that little is gained by having less to write. A rate leaves out the time of a
sync that has nothing to do.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.measure import Cost, measure
from benchmarks.shaping.tenants import Syncs
from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import COMMAND, Product

_CHANGES = 2_000_000
_ROWS_IN_TRANSACTION = 100
_COLUMNS = "id BIGINT PRIMARY KEY, email VARCHAR(60), phone VARCHAR(20), region VARCHAR(9), amount DECIMAL(12, 2)"
_RULES = """[sources.shop.table.t]
hash_columns = ["email", "phone"]
where = "region <> 'r0'"
"""


def run(size: float) -> Iterator[Figure]:
    transactions = max(round(_CHANGES * size / _ROWS_IN_TRANSACTION), 20)
    changes = transactions * _ROWS_IN_TRANSACTION
    for kind, title in TITLES.items():
        with (
            quick_server(kind) as server,
            server.database() as database,
            tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder,
        ):
            plain, shaped = _catch_up(database, Path(folder), transactions)
        label = f"{title}, two hashed columns and a filter"
        yield Figure(f"{label}: changes a second", changes / shaped.seconds)
        yield Figure(
            f"{label}: rate to the plain one", plain.seconds / shaped.seconds, least=0.5 if size >= 1 else None
        )
        yield Figure(f"{label}: CPU to the plain one's", shaped.cpu_seconds / plain.cpu_seconds)


def _catch_up(database: Database, folder: Path, transactions: int) -> tuple[Syncs, Syncs]:
    """Half of the backlog updates rows, and a fifth of those move them across regions. The rest inserts and deletes."""
    blocks = transactions // 2
    database.execute(f"CREATE TABLE t ({_COLUMNS})", *map(_insert, range(blocks)))
    products = Product(folder / "plain", database), Product(folder / "shaped", database, extra=_RULES)

    def sync_both() -> list[Cost]:
        return [measure(product.home, COMMAND, "sync") for product in products]

    first = sync_both()
    sync_both()  # It passes the log that the first ones wrote themselves.
    idle = sync_both()
    dice = Random(1)

    def change(number: int) -> str:
        if number % 10 < 4:
            return _insert(blocks + number)
        low = dice.randrange(blocks) * _ROWS_IN_TRANSACTION
        rows = f"id >= {low} AND id < {low + _ROWS_IN_TRANSACTION}"
        if number % 10 == 4:
            low = (blocks + number - 1) * _ROWS_IN_TRANSACTION
            return f"DELETE FROM t WHERE id >= {low} AND id < {low + _ROWS_IN_TRANSACTION}"
        moved = f", region = CONCAT('r', (id + {dice.randrange(10)}) % 10)" if number % 10 == 5 else ""
        return f"UPDATE t SET amount = amount + 1{moved} WHERE {rows}"

    database.execute(*map(change, range(transactions)))
    plain, shaped = map(Syncs, first, idle, sync_both())
    totals = "SELECT count(*), sum(id), sum(amount), count(DISTINCT email) FROM"
    for product, condition in zip(products, ("true", "region <> 'r0'"), strict=True):
        expected = database.execute(f"{totals} t WHERE {condition}")[0]
        if list(map(float, expected)) != list(map(float, product.rows(f"{totals} shop.t")[0])):
            raise AssertionError("the copy differs from the source")
    return plain, shaped


def _insert(block: int) -> str:
    ids = range(block * _ROWS_IN_TRANSACTION, (block + 1) * _ROWS_IN_TRANSACTION)
    rows = (f"({n}, 'person-{n}@example.test', '+1 555 {n:07}', 'r{n % 10}', 0)" for n in ids)
    return f"INSERT INTO t VALUES {', '.join(rows)}"
