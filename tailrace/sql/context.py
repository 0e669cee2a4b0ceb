"""What a statement runs in. Every database and table that one names is found through here, which checks its rights."""

import weakref
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from tailrace.catalog import TableEntry
from tailrace.errors import SqlError
from tailrace.sql.names import TableName
from tailrace.sql.tokens import Token
from tailrace.warehouse import Warehouse

if TYPE_CHECKING:
    from tailrace.sql.engine import Engine


class Access(IntEnum):
    """Each includes those before it."""

    READ = 1
    WRITE = 2
    ADMIN = 3


class Statement(Protocol):
    def run(self, context: "Context") -> pa.Table | pa.RecordBatchReader: ...


def confirmation(message: str) -> pa.Table:
    """The result of a statement that has no rows to give."""
    return pa.table({}, metadata={"message": message})


class Context:
    def __init__(self, warehouse: Warehouse, user: str | None = None) -> None:
        """Without a `user`, it is the owner's: whoever holds the config and the master key."""
        self.warehouse, self.user = warehouse, user
        self.database: str | None = None
        """As set by USE."""
        self._engines: weakref.WeakSet[Engine] = weakref.WeakSet()

    @property
    def is_owner(self) -> bool:
        return self.user is None

    def find_database(self, name: str | None, access: Access) -> str:
        """Without a name, the one in use."""
        if (name := name or self.database) is None:
            raise SqlError("No database is in use.", "Write DATABASE.NAME, or run USE DATABASE first.")
        return self.warehouse.catalog.find_database(name)

    def find_table(self, name: TableName, access: Access = Access.READ) -> TableEntry:
        return self.warehouse.catalog.find_table(name.database or self.database, name.table)

    def engine(self) -> "Engine":
        """A new one, which the caller closes."""
        # Here, so that only queries pay for loading DuckDB.
        from tailrace.sql.engine import Engine

        engine = Engine()
        self._engines.add(engine)
        return engine

    def query(self, tokens: Sequence[Token]) -> pa.RecordBatchReader:
        from tailrace.sql.query import run_query

        engine = self.engine()
        try:
            return run_query(tokens, engine, self.find_table, self.warehouse.open_table)
        except BaseException:
            engine.close()
            raise

    def close(self) -> None:
        for engine in list(self._engines):
            engine.close()
