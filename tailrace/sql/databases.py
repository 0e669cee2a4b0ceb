"""CREATE, DROP and USE of a database."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.context import Access, Context, Statement, confirmation
from tailrace.sql.tokens import Cursor


@dataclass(frozen=True)
class Use:
    name: str

    def run(self, context: Context) -> pa.Table:
        context.database = context.find_database(self.name, Access.READ)
        return confirmation(f"Using database {context.database}.")


@dataclass(frozen=True)
class CreateDatabase:
    name: str
    if_not_exists: bool

    def run(self, context: Context) -> pa.Table:
        catalog = context.warehouse.catalog
        if taken := [name for name in catalog.databases() if name.casefold() == self.name.casefold()]:
            if self.if_not_exists:
                return confirmation(f"Database {taken[0]} exists already.")
            raise SqlError(f"Database {taken[0]} exists already.", "Choose another name, or add IF NOT EXISTS.")
        catalog.ensure_database(self.name)
        return confirmation(f"Created database {self.name}.")


def parse(cursor: Cursor) -> Statement | None:
    if cursor.accept("USE"):
        if len(cursor.tokens) > 2:
            cursor.accept("DATABASE")
        return Use(cursor.name("a database name"))
    if cursor.accept("CREATE", "DATABASE"):
        if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
        return CreateDatabase(cursor.name("a database name"), if_not_exists)
    return None
