"""Catching up with two hashed columns and a filter, beside a plain warehouse that gets the same changes.

The filter keeps nine rows in ten, so that little is gained by having less to write. A rate leaves out the time of a
sync that has nothing to do.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.measure import HEADER, Result
from benchmarks.shaping.backlog import Backlog
from benchmarks.sources import TITLES, quick_server
from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.product import Product

_CHANGES = 2_000_000
_REPEATS = 7
"""A run from MySQL takes only seconds, and its time varies by half."""
_ROWS_IN_TRANSACTION = 100
_COLUMNS = "id BIGINT PRIMARY KEY, email VARCHAR(60), phone VARCHAR(20), region VARCHAR(9), amount DECIMAL(12, 2)"
_CONDITION = "region <> 'r0'"
_RULES = f"""[sources.shop.table.t]
hash_columns = ["email", "phone"]
where = "{_CONDITION}"
"""


def run(size: float) -> Iterator[Figure]:
    transactions = max(round(_CHANGES * size / _ROWS_IN_TRANSACTION), 20)
    for kind, title in TITLES.items():
        label = f"{title}, two hashed columns and a filter"
        plain, shaped = _catch_up(kind, transactions, (f"{title}, plain", label))
        print(HEADER, plain.row(), shaped.row(), sep="\n", flush=True)
        yield Figure(f"{label}: rate to the plain one", shaped.rate / plain.rate, least=0.5 if size >= 1 else None)
        yield Figure(f"{label}: CPU to the plain one's", shaped.cpu_seconds / plain.cpu_seconds)


def _catch_up(kind: str, transactions: int, labels: Sequence[str]) -> list[Result]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-bench-")))
        backlogs = []
        for name, rules, condition in ("plain", "", "true"), ("shaped", _RULES, _CONDITION):
            database = stack.enter_context(stack.enter_context(quick_server(kind)).database())
            database.execute(f"CREATE TABLE t ({_COLUMNS})", *map(_insert, range(transactions // 2)))
            product = Product(folder / name, database, extra=rules)
            write = partial(_write_backlog, database, transactions)
            backlogs.append(Backlog(product, database, transactions * _ROWS_IN_TRANSACTION, write))
            stack.callback(_require_equal, product, database, condition)
        for backlog in backlogs * _REPEATS:
            backlog.catch_up()
        return [backlog.result(label) for backlog, label in zip(backlogs, labels, strict=True)]


def _write_backlog(database: Database, transactions: int) -> None:
    """Half of it updates rows, and a fifth of those move them across regions. The rest inserts and deletes."""
    blocks = transactions // 2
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


def _require_equal(product: Product, database: Database, condition: str) -> None:
    totals = "SELECT count(*), sum(id), sum(amount), count(DISTINCT email) FROM"
    expected = database.execute(f"{totals} t WHERE {condition}")[0]
    if list(map(float, expected)) != list(map(float, product.rows(f"{totals} shop.t")[0])):
        raise AssertionError("the copy differs from the source")


def _insert(block: int) -> str:
    ids = range(block * _ROWS_IN_TRANSACTION, (block + 1) * _ROWS_IN_TRANSACTION)
    rows = (f"({n}, 'person-{n}@example.test', '+1 555 {n:07}', 'r{n % 10}', 0)" for n in ids)
    return f"INSERT INTO t VALUES {', '.join(rows)}"
