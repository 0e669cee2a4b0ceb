"""The workload of one source: transfers between accounts, a journal without a key, and DDL."""

import contextlib
import itertools
import random
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import psycopg
import pymysql

from tailrace.base.cancellation import CancelScope
from testbed.databases import Database
from testbed.servers.base import eventually

ACCOUNTS = 150
OPENING_BALANCE = 1000
TOTAL = ACCOUNTS * OPENING_BALANCE
CHUNK_ROWS = 60
"""So that `accounts` is read in chunks, and the other tables whole."""
CHANGES = ("add-column", "drop-column", "rename-column", "widen-column", "fill-column", "truncate", "create-or-drop")
_PAUSE_SECONDS = 0.08
_JOURNAL_ENTRIES = 200


class Change(NamedTuple):
    table: str
    kind: str


class Bank:
    def __init__(self, database: Database, seed: int) -> None:
        self.database = database
        self._random = random.Random(seed)
        self.transactions = 0
        self._numbers = itertools.count(ACCOUNTS + 1)
        self._committed: set[int] = set()
        self._rolled_back: set[int] = set()
        self._turn = threading.Lock()
        self._stop = CancelScope()
        self._extra_columns: list[str] = []
        self._wide_columns: set[str] = set()
        self._spare_table: str | None = None
        rows = ", ".join(f"({n}, {n}, {OPENING_BALANCE}, 0, 0)" for n in range(ACCOUNTS))
        database.execute(
            "CREATE TABLE accounts (id BIGINT PRIMARY KEY, owner INT, balance DECIMAL(14,2), marker INT,"
            " last_entry INT)",
            f"INSERT INTO accounts VALUES {rows}",
            "CREATE TABLE journal (entry BIGINT, note VARCHAR(40), marker INT)",
            *(["ALTER TABLE journal REPLICA IDENTITY FULL"] if database.kind == "postgres" else []),
        )
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        assert self._thread.is_alive(), "the workload itself stopped"
        with self._turn:
            yield

    def take_outcomes(self) -> tuple[set[int], set[int]]:
        """Return the transfers that were committed since the last call, and those rolled back. Pause the bank first.

        A transfer is in neither if its connection broke.
        """
        outcomes = self._committed, self._rolled_back
        self._committed = set()
        self._rolled_back = set()
        return outcomes

    def mark(self, marker: int) -> None:
        """Leave the number in every table."""
        spare = [f"UPDATE {self._spare_table} SET marker = {marker}"] if self._spare_table else []
        number = next(self._numbers)
        self.database.execute(
            "BEGIN",
            f"UPDATE accounts SET marker = {marker}, last_entry = {number} WHERE owner = 0",
            f"INSERT INTO journal VALUES ({number}, 'marker', {marker})",
            *spare,
            "COMMIT",
        )

    def change(self, kind: str) -> Change:
        """Run one of CHANGES, or another if the columns do not allow it."""
        columns = self._extra_columns
        name = f"extra_{next(self._numbers)}"
        if kind == "truncate":
            self._run("TRUNCATE TABLE journal")
            return Change("journal", kind)
        if kind == "create-or-drop":
            return self._create_or_drop(name)
        if len(columns) > 3 or (columns and kind == "drop-column"):
            kind = "drop-column"
            self._run(f"ALTER TABLE accounts DROP COLUMN {columns.pop(0)}")
        elif columns and kind == "rename-column":
            self._wide_columns |= {name} if columns[-1] in self._wide_columns else set()
            self._run(f"ALTER TABLE accounts RENAME COLUMN {columns.pop()} TO {name}")
            columns.append(name)
        elif columns and kind == "widen-column" and columns[-1] not in self._wide_columns:
            self._wide_columns.add(columns[-1])
            clause = "MODIFY {} BIGINT" if self.database.kind == "mysql" else "ALTER COLUMN {} TYPE BIGINT"
            self._run(f"ALTER TABLE accounts {clause.format(columns[-1])}")
        else:
            kind = kind if kind == "fill-column" else "add-column"
            self._run(f"ALTER TABLE accounts ADD COLUMN {name} INT" + (" DEFAULT 7" if kind == "fill-column" else ""))
            columns.append(name)
        return Change("accounts", kind)

    def _create_or_drop(self, name: str) -> Change:
        if dropped := self._spare_table:
            self._run(f"DROP TABLE {dropped}")
            self._spare_table = None
            return Change(dropped, "drop")
        self._run(f"CREATE TABLE {name} (id INT PRIMARY KEY, marker INT)", f"INSERT INTO {name} VALUES (1, 0)")
        self._spare_table = name
        return Change(name, "create")

    def _run(self, *statements: str) -> None:
        """Between two transactions of the workload, with which it could deadlock."""
        with self._turn:
            self.database.execute(*statements)

    def _keep_writing(self) -> None:
        while not self._stop.is_set():
            # The server may have crashed, or the transaction may name a column that has just gone.
            lost = psycopg.OperationalError, psycopg.errors.UndefinedColumn, pymysql.OperationalError
            with contextlib.suppress(*lost), eventually(self.database.connect, 300) as connection:
                while not self._stop.wait(_PAUSE_SECONDS):
                    with self._turn:
                        self._transact(connection.cursor())

    def _transact(self, cursor: Any) -> None:
        cursor.execute("BEGIN")
        numbers = [next(self._numbers) for _ in range(self._random.choice([1, 1, 1, 2, 3, 12]))]
        for number in numbers:
            for statement in self._transfer(number):
                cursor.execute(statement)
        rolls_back = self._random.random() < 0.05
        cursor.execute("ROLLBACK" if rolls_back else "COMMIT")
        (self._rolled_back if rolls_back else self._committed).update(numbers)
        self.transactions += 1

    def _transfer(self, number: int) -> Iterator[str]:
        payer, payee = self._random.sample(range(ACCOUNTS), 2)
        amount = self._random.randrange(1, 9999) / 100
        roll = self._random.random()
        extras = "".join(f", {column} = {number}" for column in self._extra_columns[-1:])
        yield f"UPDATE accounts SET balance = balance - {amount}, last_entry = {number}{extras} WHERE owner = {payer}"
        yield f"INSERT INTO journal VALUES ({number}, '{payer} → {payee}: {amount}', 0)"
        if roll < 0.1:
            yield f"UPDATE accounts SET id = {number} WHERE owner = {payee}"
        elif roll < 0.15:
            yield f"DELETE FROM journal WHERE entry < {number - _JOURNAL_ENTRIES}"
        yield f"UPDATE accounts SET balance = balance + {amount} WHERE owner = {payee}"
