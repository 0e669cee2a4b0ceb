"""Catching up on the same changes several times, without writing them again."""

import shutil
from collections.abc import Callable

from benchmarks.measure import Cost, Result, measure
from testbed.databases import Database
from testbed.product import COMMAND, Product


class Backlog:
    """A warehouse that is behind its source by the same changes, as often as it is asked to catch up."""

    def __init__(self, product: Product, database: Database, changes: int, write: Callable[[], None]) -> None:
        """The database needs a server of its own. `write` makes the changes."""
        self._product = product
        self._database = database
        self._saved = product.home.with_suffix(".saved")
        self.first = self._sync()
        self._sync()  # It passes the log that the first one wrote itself.
        shutil.copytree(product.home, self._saved)
        self._slot = None
        if database.kind == "postgres":
            ((self._slot,),) = database.execute("SELECT slot_name FROM pg_replication_slots")
            database.execute(f"SELECT pg_copy_logical_replication_slot('{self._slot}', 'saved')")
        write()
        if database.kind == "postgres":
            database.execute("CHECKPOINT")  # It flushes the commits that did not wait for that.
        self._changes = changes
        self._costs: list[Cost] = []
        self._idle: list[Cost] = []

    def catch_up(self) -> None:
        shutil.rmtree(self._product.home)
        shutil.copytree(self._saved, self._product.home)
        if self._slot:
            self._database.execute(
                f"SELECT pg_drop_replication_slot('{self._slot}')",
                f"SELECT pg_copy_logical_replication_slot('saved', '{self._slot}')",
            )
        self._costs.append(self._sync())
        self._idle.append(self._sync())

    def result(self, label: str) -> Result:
        return Result(label, self._changes, self._costs).without(self._idle)

    def _sync(self) -> Cost:
        return measure(self._product.home, COMMAND, "sync")
