"""CREATE, DROP and USE of a database."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.errors import CommitConflict, SqlError
from tailrace.imports.locations.volumes import drop_volumes, list_volumes
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.syntax.names import INFORMATION_SCHEMA, read_new_name
from tailrace.sql.syntax.tokens import TokenCursor
from tailrace.warehouse import table_moves


@dataclass(frozen=True)
class Use:
    name: str

    def run(self, context: Context) -> pa.Table:
        context.database = context.find_visible_database(self.name)
        return confirmation(Phrase("Using database %(name)s.", name=context.database))


@dataclass(frozen=True)
class CreateDatabase:
    name: str
    if_not_exists: bool

    def run(self, context: Context) -> pa.Table:
        context.require_owner("create databases")
        catalog = context.warehouse.catalog
        if taken := [name for name in catalog.databases() if name.casefold() == self.name.casefold()]:
            cause = Phrase("Database %(name)s exists already.", name=taken[0])
            if self.if_not_exists:
                return confirmation(cause)
            raise SqlError(cause, "Choose another name, or add IF NOT EXISTS.")
        if self.name.lower() == INFORMATION_SCHEMA:
            raise SqlError(f"{INFORMATION_SCHEMA} is built in.", "Choose another name.")
        catalog.ensure_database(self.name)
        return confirmation(Phrase("Created database %(name)s.", name=self.name))


@dataclass(frozen=True)
class DropDatabase:
    name: str
    if_exists: bool
    cascade: bool

    def run(self, context: Context) -> pa.Table:
        if self.if_exists and self.name.casefold() not in map(str.casefold, context.visible_databases()):
            return confirmation(Phrase("There is no database %(name)s.", name=self.name))
        warehouse = context.warehouse
        name = context.find_database(self.name, Access.ADMIN)
        if name in warehouse.config.sources and not warehouse.config.sources[name].keeps_databases:
            raise SqlError(
                f"Database {name} mirrors a source, and the next sync would bring it back.",
                f"Run `tailrace teardown {name}` and take [sources.{name}] out of the config first.",
            )
        tables = context.tables(name)
        if mirrored := next(filter(warehouse.mirrors, tables), None):
            raise SqlError(
                f"Database {name} mirrors a source, and the next sync would bring it back.",
                f'Drop it at the source, or first add "{name}.*" to `exclude` under [sources.{mirrored.source_name}].',
            )
        views = context.readable_views(name)
        if not self.cascade and (tables or views or list_volumes(warehouse.catalog, name)):
            raise SqlError(
                f"Database {name} is not empty.", "Drop its tables, views and volumes first, or add CASCADE."
            )
        for entry in tables:
            table_moves.drop(warehouse, entry)
        for view in views:
            context.views.remove(view)
        drop_volumes(warehouse, name)
        if not warehouse.catalog.remove_database(name):
            raise CommitConflict(f"Another statement has just changed database {name}.", "Try again.")
        if context.database == name:
            context.database = None
        kept = " Its tables are in SHOW TABLES DROPPED." if tables else ""
        return confirmation(f"Dropped database {name}.{kept}")


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("USE"):
        if len(cursor.tokens) > 2:
            cursor.accept("DATABASE")
        return Use(cursor.name("a database name"))
    if cursor.accept("CREATE", "DATABASE"):
        if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
        return CreateDatabase(read_new_name(cursor, "database"), if_not_exists)
    if cursor.accept("DROP", "DATABASE"):
        if_exists = cursor.accept("IF", "EXISTS")
        name = cursor.name("a database name")
        return DropDatabase(name, if_exists, cascade=not cursor.accept("RESTRICT") and cursor.accept("CASCADE"))
    return None
