"""The catalog: which databases and tables the warehouse has."""

import contextlib
import difflib
import logging
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, TypeVar

import sqlalchemy as sa

from tailrace.base.phrases import Phrase
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.base.thread_pools import for_each
from tailrace.catalog.change_counters import TABLE_LIST, count_change
from tailrace.catalog.database import CatalogDatabase
from tailrace.catalog.schema.accounts import TABLE_GRANTS
from tailrace.catalog.schema.contents import DATABASES, TABLES, VIEWS
from tailrace.catalog.schema.notices import COMMIT_NOTICES
from tailrace.catalog.schema.pipelines import HELD_VERSIONS
from tailrace.catalog.schema.sinks import SINK_TABLES
from tailrace.catalog.table_manifest import write_table_manifest
from tailrace.config.qualified_names import qualified
from tailrace.errors import NotFound, SqlError, StorageError
from tailrace.storage.base import Storage

logger = logging.getLogger(__name__)


class _HasName(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def full_name(self) -> str: ...


_Named = TypeVar("_Named", bound=_HasName)


class NameTaken(SqlError):
    kind = "name_taken"


class TableKind(StrEnum):
    BINLOG = "binlog"
    MANAGED = "managed"


@stored_as("id", "database", "name", "kind", "folder", "dropped_at", "source")
@dataclass(frozen=True)
class TableEntry:
    id: str
    database: str
    name: str
    kind: str
    folder: str
    """The table's folder, relative to the warehouse. It holds part of the id, so that it can outlive the name."""
    dropped_at: float | None = None
    source: str | None = None
    """Set only if the table's source follows many databases, and so does not give this one its name."""

    @classmethod
    def new(cls, database: str, name: str, kind: TableKind, source: str | None = None) -> "TableEntry":
        id_ = uuid.uuid4().hex
        parent, stem = (re.sub(r"[^A-Za-z0-9]+", "_", part).strip("_")[:60] or "x" for part in (database, name))
        return cls(id_, database, name, kind, f"{parent}/{stem}-{id_[:12]}", source=source)

    @property
    def may_be_renamed(self) -> bool:
        """Whether the table may have had another name. Its folder keeps the letters and digits of the first one."""
        may_be_moved = self.source is not None and not self.folder.startswith(f"{self.database}/")
        return may_be_moved or not self.folder.endswith(f"/{self.name}-{self.id[:12]}")

    @property
    def source_name(self) -> str:
        """The source of a binlog table."""
        return self.source or self.database

    @property
    def stream_name(self) -> str:
        """The name by which that source's stream, states and signals know the table."""
        return qualified(self.database, self.name) if self.source else self.name

    @property
    def full_name(self) -> str:
        return f"{self.database}.{self.name}"


class Catalog:
    def __init__(self, database: CatalogDatabase, storage: Storage) -> None:
        self.database = database
        self.storage = storage

    def close(self) -> None:
        self.database.close()

    def transaction(self) -> contextlib.AbstractContextManager[sa.Connection]:
        """Open a transaction. From its first write on, no other transaction writes."""
        return self.database.transaction()

    def databases(self) -> list[str]:
        with self.transaction() as connection:
            return sorted(connection.scalars(sa.select(DATABASES.c.name)))

    def tables(self, database: str | None = None, *, dropped: bool = False) -> list[TableEntry]:
        """List the tables of one database, given by its exact name, or of all.

        With `dropped`, list the dropped ones.
        """
        query = sa.select(TABLES).where(TABLES.c.dropped_at.is_not(None) if dropped else TABLES.c.dropped_at.is_(None))
        with self.transaction() as connection:
            found = connection.execute(query if database is None else query.where(TABLES.c.database == database))
            # Sort here, because the database server's order depends on its locale.
            return sorted(
                (from_stored(TableEntry, row._mapping) for row in found),
                key=lambda it: (it.database, it.name, it.dropped_at),
            )

    def tables_marked(self, source: str) -> list[TableEntry]:
        """List the tables that have this `source`, except dropped ones."""
        with self.transaction() as connection:
            found = connection.execute(TABLES.select().filter_by(source=source, dropped_at=None))
            return sorted((from_stored(TableEntry, row._mapping) for row in found), key=lambda it: it.full_name)

    def find_database(self, name: str) -> str:
        return resolve_name(name, self.databases(), "database", "SHOW DATABASES")

    def find_table(self, database: str | None, name: str) -> TableEntry:
        """Without a database, the name must belong to only one table of the warehouse."""
        if database is not None and (entry := self.table_named(database, name)):
            return entry
        entries = self.tables(None if database is None else self.find_database(database))
        return resolve_table(name, entries)

    def table_named(self, database: str, name: str) -> TableEntry | None:
        """Return the table of exactly these names, unless it is dropped."""
        with self.transaction() as connection:
            row = connection.execute(TABLES.select().filter_by(database=database, name=name, dropped_at=None)).first()
        return from_stored(TableEntry, row._mapping) if row else None

    def database_births(self) -> dict[str, float]:
        with self.transaction() as connection:
            return {row.name: row.created_at for row in connection.execute(DATABASES.select())}

    def ensure_database(self, name: str) -> None:
        with self.transaction() as connection:
            _ensure_database(connection, name)

    def remove_database(self, name: str) -> bool:
        """Remove the database, unless it has a view, or a table that is not dropped."""
        has_table = sa.exists().where(TABLES.c.database == name, TABLES.c.dropped_at.is_(None))
        is_used = has_table | sa.exists().where(VIEWS.c.database == name)
        with self.transaction() as connection:
            return bool(connection.execute(DATABASES.delete().where(DATABASES.c.name == name, ~is_used)).rowcount)

    def add_table(self, entry: TableEntry) -> None:
        """Add a table. Of callers that race with the same name, all but one get NameTaken."""
        self.add_tables([entry])

    def add_tables(self, entries: Sequence[TableEntry]) -> None:
        """Add all the tables in one transaction, or raise NameTaken and add none."""
        with self.transaction() as connection:
            try:
                connection.execute(TABLES.insert(), [to_stored(entry) for entry in entries])
            except sa.exc.IntegrityError:
                names = " or ".join(entry.full_name for entry in entries)
                raise NameTaken(f"There is already a table {names}.", "Choose another name.") from None
            # A view must not hold up a source, so a binlog table takes the name and hides the view.
            for entry in (entry for entry in entries if entry.kind == TableKind.MANAGED):
                for name in connection.scalars(sa.select(VIEWS.c.name).filter_by(database=entry.database)).all():
                    if name.casefold() == entry.name.casefold():
                        raise NameTaken(f"There is already a view {entry.database}.{name}.", "Choose another name.")
            count_change(connection, TABLE_LIST)
            for_each(lambda entry: write_table_manifest(self.storage.child(entry.folder), to_stored(entry)), entries)

    def swap_table(self, old: TableEntry, new: TableEntry) -> bool:
        """Change nothing if the entry is no longer `old`, or if the new name is taken."""
        try:
            return self._write(new, TABLES.update().filter_by(**to_stored(old)))
        except NameTaken:
            return False

    def remove_table(self, entry: TableEntry) -> None:
        with self.transaction() as connection:
            connection.execute(SINK_TABLES.delete().filter_by(table_id=entry.id))
            connection.execute(HELD_VERSIONS.delete().filter_by(table_id=entry.id))
            connection.execute(COMMIT_NOTICES.delete().filter_by(table_id=entry.id))
            connection.execute(TABLE_GRANTS.delete().filter_by(table_id=entry.id))
            connection.execute(TABLES.delete().filter_by(id=entry.id))
            count_change(connection, TABLE_LIST)

    def update_table(self, entry: TableEntry) -> None:
        self._write(entry, TABLES.update().filter_by(id=entry.id))

    def _write(self, entry: TableEntry, statement: sa.Update) -> bool:
        """Change an entry, and the table's manifest with it. Return False if no entry matched.

        A manifest may miss a drop, but never an undrop: a recovery must not hand a table in use to the purge.
        """
        with self.transaction() as connection:
            try:
                if connection.execute(statement.values(to_stored(entry))).rowcount == 0:
                    return False
            except sa.exc.IntegrityError:
                raise NameTaken(f"There is already a table {entry.full_name}.", "Choose another name.") from None
            count_change(connection, TABLE_LIST)
            if entry.dropped_at is None:
                write_table_manifest(self.storage.child(entry.folder), to_stored(entry))
                return True
        try:
            with self.database.transaction(exclusive=True) as connection:
                if connection.execute(TABLES.select().filter_by(**to_stored(entry))).first():
                    write_table_manifest(self.storage.child(entry.folder), to_stored(entry))
        except StorageError as error:
            logger.warning("%s is dropped, but a recovered catalog would list it again: %s", entry.full_name, error)
        return True


def all_tables(connection: sa.Connection) -> list[TableEntry]:
    return [from_stored(TableEntry, row._mapping) for row in connection.execute(TABLES.select())]


def insert_recovered(connection: sa.Connection, entry: TableEntry) -> None:
    if entry.dropped_at is None:
        _ensure_database(connection, entry.database)
    connection.execute(TABLES.insert().values(to_stored(entry)))
    count_change(connection, TABLE_LIST)


def _ensure_database(connection: sa.Connection, name: str) -> None:
    absent = sa.select(sa.literal(name), sa.literal(time.time())).where(~sa.exists().where(DATABASES.c.name == name))
    connection.execute(DATABASES.insert().from_select(["name", "created_at"], absent))


def resolve_table(name: str, entries: Sequence[_Named], noun: str = "table") -> _Named:
    spelling = resolve_name(name, sorted({entry.name for entry in entries}), noun, f"SHOW {noun.upper()}S")
    found = [entry for entry in entries if entry.name == spelling]
    if len(found) > 1:
        choices = " or ".join(entry.full_name for entry in found)
        raise NotFound(f"Several databases have a {noun} {name}.", f"Write {choices}.")
    return found[0]


def resolve_name(name: str, existing: Sequence[str], noun: str, listing: str) -> str:
    """Find a name by its exact spelling, or else the only one that differs in letter case alone."""
    alike = [name] if name in existing else [other for other in existing if other.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise NotFound(f"The {noun} {name} could be {' or '.join(alike)}.", "Use the exact spelling.")
    folded = {other.casefold(): other for other in existing}
    near = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    cause = Phrase("There is no %(noun)s %(name)s.", noun=Phrase(noun), name=name)
    if near:
        raise NotFound(cause, Phrase("Did you mean %(name)s?", name=near[0]))
    raise NotFound(cause, Phrase("%(statement)s lists them.", statement=listing))
