"""DROP TABLE, UNDROP TABLE and ALTER TABLE … RENAME TO."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import TableEntry, TableKind, resolve_name
from tailrace.errors import DamagedData, NotFound, SqlError
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.syntax.names import TableName, read_table_name, spelled
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind
from tailrace.warehouse import table_moves


@dataclass(frozen=True)
class DropTable:
    name: TableName
    if_exists: bool
    purge: bool

    def run(self, context: Context) -> pa.Table:
        warehouse = context.warehouse
        if not context.is_owner and (self.name.database or context.database):
            context.find_database(self.name.database, Access.WRITE)  # IF EXISTS excuses no lack of rights.
        try:
            entry = context.find_table(self.name, Access.WRITE)
        except NotFound:
            if any(entry.name.casefold() == self.name.table.casefold() for entry in self._namesakes(context)):
                raise  # The name is ambiguous.
            if self.purge and (dropped := _dropped_as(context, self.name)):
                cause = f"{dropped[-1].full_name} is already dropped."
                remedy = f"To purge it now, run DROP TABLE WITH ID '{dropped[-1].id}' PURGE."
                if self.if_exists:
                    return confirmation(f"{cause} Its files are still kept. {remedy}")
                raise NotFound(cause, remedy) from None
            if self.if_exists:
                return confirmation(Phrase("There is no table %(name)s.", name=self.name.table))
            raise
        context.require(entry.database, Access.WRITE)  # A grant on the table is not enough.
        if warehouse.mirrors(entry):
            raise SqlError(
                f"{entry.full_name} is a binlog table: it mirrors its source, and the next sync would bring it back.",
                f"Drop it at the source, or first add it to `exclude` under [sources.{entry.source_name}].",
            )
        if self.purge:
            return _purge(context, entry)
        until = datetime.fromtimestamp(table_moves.purge_time(warehouse, table_moves.drop(warehouse, entry)), UTC)
        return confirmation(f"Dropped {entry.full_name}. UNDROP TABLE brings it back until {until:%Y-%m-%d %H:%M} UTC.")

    def _namesakes(self, context: Context) -> list[TableEntry]:
        return _within(context, self.name, context.tables())


@dataclass(frozen=True)
class PurgeDropped:
    id: str

    def run(self, context: Context) -> pa.Table:
        entry = _find_dropped(context, self.id)
        context.require(entry.database, Access.WRITE)
        return _purge(context, entry)


@dataclass(frozen=True)
class UndropTable:
    which: TableName | str
    """The dropped table's name or id."""
    new_name: TableName | None

    def run(self, context: Context) -> pa.Table:
        entry = _find_dropped(context, self.which)
        context.require(entry.database, Access.WRITE)
        _require_no_listed_column(context, entry)
        wanted = self.new_name or TableName(None, entry.name)
        if wanted.database is None and entry.database not in context.databases():
            raise NotFound(
                f"The database {entry.database} was dropped too.",
                f"Run CREATE DATABASE {spelled(entry.database)} first, or add AS other_database.name.",
            )
        remedy = f"Rename that table, or run UNDROP TABLE WITH ID '{entry.id}' AS another_name."
        moved = _move(context, entry, wanted, remedy)
        kind = ", as a managed table" if entry.kind == TableKind.BINLOG else ""
        return confirmation(f"Brought back {moved.full_name}{kind}.")


@dataclass(frozen=True)
class RenameTable:
    name: TableName
    new_name: TableName

    def run(self, context: Context) -> pa.Table:
        entry = context.find_table(self.name, Access.WRITE)
        context.require(entry.database, Access.WRITE)  # A grant on the table is not enough.
        if entry.kind == TableKind.BINLOG:
            raise SqlError(
                f"{entry.full_name} is a binlog table, which has the name that its source gives it.",
                "Rename it at the source, or copy it with CREATE TABLE … AS SELECT.",
            )
        moved = _move(context, entry, self.new_name, "Choose another name, or drop that table first.")
        return confirmation(f"Renamed {entry.full_name} to {moved.full_name}.")


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("DROP", "TABLE"):
        if cursor.accept("WITH", "ID"):
            id_ = _read_id(cursor)
            cursor.expect("PURGE")
            return PurgeDropped(id_)
        if_exists = cursor.accept("IF", "EXISTS")
        return DropTable(read_table_name(cursor), if_exists, cursor.accept("PURGE"))
    if cursor.accept("UNDROP"):
        cursor.expect("TABLE")
        which = _read_id(cursor) if cursor.accept("WITH", "ID") else read_table_name(cursor)
        is_renamed = cursor.accept("AS") or cursor.accept("RENAME", "TO")
        return UndropTable(which, read_table_name(cursor) if is_renamed else None)
    return None


def _read_id(cursor: TokenCursor) -> str:
    return cursor.take("a table's id in single quotes", TokenKind.STRING)


def _require_no_listed_column(context: Context, entry: TableEntry) -> None:
    """No mirror would hash or exclude the column of a managed table."""
    table = context.warehouse.open_table(entry)
    try:
        latest = table.log.snapshot()
    except (DamagedData, NotFound):  # It shows nothing.
        return
    if masked := table.shown(latest, latest).metadata.masks:
        raise SqlError(
            f"{entry.full_name} was dropped before its column {min(masked)} was hashed or excluded.",
            f"Take the column out of the config's list first, or run DROP TABLE WITH ID '{entry.id}' PURGE.",
        )


def _purge(context: Context, entry: TableEntry) -> pa.Table:
    table_moves.purge(context.warehouse, entry)
    return confirmation(f"Purged {entry.full_name}: its files and key are gone.")


def _move(context: Context, entry: TableEntry, name: TableName, remedy_for_clash: str) -> TableEntry:
    database = context.find_database(name.database or entry.database, Access.WRITE)
    if not name.table:
        raise SqlError("A table's name cannot be empty.", "Choose another name.")
    for other in context.relations(database):
        if other.id != entry.id and other.name.casefold() == name.table.casefold():
            if not isinstance(other, TableEntry):
                raise SqlError(f"There is already a view {other.full_name}.", "Choose another name for the table.")
            raise SqlError(Phrase("The table %(name)s exists already.", name=other.full_name), remedy_for_clash)
    return table_moves.move(context.warehouse, entry, database, name.table, context.user)


def _find_dropped(context: Context, which: TableName | str) -> TableEntry:
    """Find a dropped table by its id or name. Of several with one name, it is the one that was dropped last."""
    if isinstance(which, str):
        for entry in context.tables(dropped=True):
            if entry.id == which:
                return entry
        raise NotFound(f"There is no dropped table with the id {which}.", "SHOW TABLES DROPPED lists them.")
    names = sorted({entry.name for entry in _within(context, which, context.tables(dropped=True))})
    spelling = resolve_name(which.table, names, "dropped table", "SHOW TABLES DROPPED")
    found = [entry for entry in _dropped_as(context, which) if entry.name == spelling]
    if len(choices := sorted({entry.full_name for entry in found})) > 1:
        raise NotFound(f"Several databases have a dropped table {which.table}.", f"Write {' or '.join(choices)}.")
    return found[-1]


def _dropped_as(context: Context, name: TableName) -> list[TableEntry]:
    dropped = _within(context, name, context.tables(dropped=True))
    return [entry for entry in dropped if entry.name.casefold() == name.table.casefold()]


def _within(context: Context, name: TableName, entries: list[TableEntry]) -> list[TableEntry]:
    """Keep the tables in the name's database, which need not exist any more."""
    database = name.database or context.database
    return [entry for entry in entries if database is None or entry.database.casefold() == database.casefold()]
