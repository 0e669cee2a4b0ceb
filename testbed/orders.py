"""A seeded order workload: inserts, updates, key changes, deletes and rollbacks."""

import contextlib
import random
import threading
from collections.abc import Iterator

from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from testbed.databases import Database
from testbed.servers.base import eventually

CANARY = "canary-7f3a91c2"
"""In many rows, so that tests can look for values stored in clear."""
TIMESTAMP = {"mysql": "DATETIME(6)", "postgres": "TIMESTAMP"}


class Orders:
    def __init__(self, database: Database, rows: int = 2000, seed: int = 1) -> None:
        self._database = database
        self._random = random.Random(seed)
        self._last_id = 0
        database.execute(
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer INT NOT NULL, status VARCHAR(20),"
            f" amount DECIMAL(12,2), weight DOUBLE PRECISION, placed {TIMESTAMP[database.kind]}, due DATE, note TEXT)",
            "INSERT INTO orders VALUES " + ", ".join(self._new_row() for _ in range(rows)),
        )

    def write(self, transactions: int) -> None:
        statements = []
        for _ in range(transactions):
            body = [self._statement() for _ in range(self._random.randint(1, 4))]
            statements += ["BEGIN", *body, "ROLLBACK" if self._random.random() < 0.05 else "COMMIT"]
        self._database.execute(*statements)

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        """Keep writing in the background, through server restarts. It eases off when a test has to wait long."""
        stop = CancelScope()
        rush = Deadline(5)

        def keep_writing() -> None:
            while not stop.wait(0.25 if rush.has_passed else 0.05):
                eventually(lambda: self.write(20))

        thread = threading.Thread(target=keep_writing)
        thread.start()
        try:
            yield
        finally:
            alive = thread.is_alive()
            stop.set()
            thread.join()
        assert alive, "the workload itself stopped"

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _new_row(self) -> str:
        pick = self._random.randrange
        note = self._random.choice(["NULL", "''", f"'{CANARY} 订单 {pick(10**6)} 🚚'"])
        stamp = f"2026-{pick(1, 13):02}-{pick(1, 29):02} 10:{pick(60):02}:07.{pick(10**6):06}"
        amount = f"{pick(-999, 10**6)}.{pick(100):02}"
        return f"({self._new_id()}, {pick(500)}, 'new', {amount}, {pick(10**6) / 7}, '{stamp}', '{stamp[:10]}', {note})"

    def _statement(self) -> str:
        key = self._random.randint(1, self._last_id)
        roll = self._random.random()
        if roll < 0.25:
            return f"INSERT INTO orders VALUES {self._new_row()}"
        if roll < 0.80:
            return f"UPDATE orders SET status = 's{self._random.randrange(9)}', amount = amount + 1 WHERE id = {key}"
        if roll < 0.85:
            return f"UPDATE orders SET customer = customer + 1 WHERE id BETWEEN {key} AND {key + 20}"
        if roll < 0.90:
            return f"UPDATE orders SET id = {self._new_id()} WHERE id = {key}"
        return f"DELETE FROM orders WHERE id = {key}"
