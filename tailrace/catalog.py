"""The catalog's database: its tables, its format version, and which databases and tables the warehouse has."""

import contextlib
import difflib
import re
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tailrace.errors import NotFound, StorageError
from tailrace.formats import FORMAT_VERSION, require_known_format

_SCHEMA = sa.MetaData()
_FORMAT = sa.Table("catalog_format", _SCHEMA, sa.Column("version", sa.Integer, primary_key=True))
_DATABASES = sa.Table("databases", _SCHEMA, sa.Column("name", sa.Text, primary_key=True))
_TABLES = sa.Table(
    "tables",
    _SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("database", sa.Text, nullable=False),  # No foreign key: a dropped table outlives its database.
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("dropped_at", sa.Double),
    sa.Index("table_names", "database", "name", unique=True, sqlite_where=sa.text("dropped_at IS NULL")),
)
VOLUMES = sa.Table(
    "volumes",
    _SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("encrypted", sa.Boolean, nullable=False),
    sa.UniqueConstraint("database", "name"),
)
CHECKPOINTS = sa.Table(
    "source_checkpoints",
    _SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("stream", sa.Text, nullable=False),
    sa.Column("identity", sa.Text, nullable=False),
    sa.Column("position", sa.JSON, nullable=False),
    sa.Column("complete_at", sa.Double),
    sa.Column("cursor", sa.JSON),
    sa.Column("versions", sa.JSON, nullable=False),
)
STATES = sa.Table(
    "table_states",
    _SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("remedy", sa.Text, nullable=False),
    sa.Column("complete_at", sa.Double),
    sa.Column("requested_at", sa.Double),
    sa.Column("scan", sa.JSON),
)
ERRANDS = sa.Table(
    "errands",
    _SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("table_name", sa.Text, nullable=False),
    sa.Column("reread_reason", sa.Text),
    sa.Column("asked_at", sa.Double, nullable=False),
    sa.Column("answer", sa.Text),
)
OWNERS = sa.Table(
    "source_owners",
    _SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
)
SOURCE_FAULTS = sa.Table(
    "source_faults",
    _SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("remedy", sa.Text, nullable=False),
)
SINKS = sa.Table(
    "sinks",
    _SCHEMA,
    sa.Column("sink", sa.Text, primary_key=True),
    sa.Column("enrolled", sa.Boolean, nullable=False, default=False),
    sa.Column("fault", sa.JSON),
)
SINK_TABLES = sa.Table(
    "sink_tables",
    _SCHEMA,
    sa.Column("sink", sa.Text, primary_key=True),
    sa.Column("table_id", sa.Text, primary_key=True),
    sa.Column("version", sa.BigInteger),
    sa.Column("passed", sa.BigInteger),
    sa.Column("stamp", sa.BigInteger),
    sa.Column("fault", sa.JSON),
)
USERS = sa.Table(
    "users",
    _SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password_hash", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
)
GRANTS = sa.Table(
    "grants",
    _SCHEMA,
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("access", sa.Text, primary_key=True),
)


class TableKind(StrEnum):
    BINLOG = "binlog"
    MANAGED = "managed"


@dataclass(frozen=True)
class TableEntry:
    id: str
    database: str
    name: str
    kind: str
    folder: str
    """Relative to the warehouse. It holds part of the id, so that it can outlive the name."""
    dropped_at: float | None = None

    @classmethod
    def new(cls, database: str, name: str, kind: TableKind) -> "TableEntry":
        id_ = uuid.uuid4().hex
        parent, stem = (re.sub(r"[^A-Za-z0-9]+", "_", part).strip("_")[:60] or "x" for part in (database, name))
        return cls(id_, database, name, kind, f"{parent}/{stem}-{id_[:12]}")

    @property
    def may_be_renamed(self) -> bool:
        """Its folder keeps the letters and digits of its first name."""
        return not self.folder.endswith(f"/{self.name}-{self.id[:12]}")

    @property
    def full_name(self) -> str:
        return f"{self.database}.{self.name}"


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 60})
        sa.event.listen(self._engine, "connect", _configure)
        if not self._is_set_up():
            self._set_up()
        with self.transaction() as connection:
            require_known_format(connection.scalar(sa.select(_FORMAT.c.version)), f"The catalog {path}")

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise StorageError(f"Cannot use the catalog {self._path}: {error.orig}.") from error

    def databases(self) -> list[str]:
        with self.transaction() as connection:
            return sorted(connection.scalars(sa.select(_DATABASES.c.name)))

    def tables(self, database: str | None = None, dropped: bool = False) -> list[TableEntry]:
        """Of one database, given by its exact name, or of all. With `dropped`, those that have left the list."""
        query = sa.select(_TABLES).where(
            _TABLES.c.dropped_at.is_not(None) if dropped else _TABLES.c.dropped_at.is_(None)
        )
        query = query.order_by(_TABLES.c.database, _TABLES.c.name, _TABLES.c.dropped_at)
        with self.transaction() as connection:
            found = connection.execute(query if database is None else query.where(_TABLES.c.database == database))
            return [TableEntry(*row) for row in found]

    def find_database(self, name: str) -> str:
        return resolve_name(name, self.databases(), "database", "SHOW DATABASES")

    def find_table(self, database: str | None, name: str) -> TableEntry:
        """Without a database, the name must belong to only one table of the warehouse."""
        entries = self.tables(None if database is None else self.find_database(database))
        return resolve_table(name, entries)

    def ensure_database(self, name: str) -> None:
        absent = sa.select(sa.literal(name)).where(~sa.exists().where(_DATABASES.c.name == name))
        with self.transaction() as connection:
            connection.execute(_DATABASES.insert().from_select(["name"], absent))

    def remove_database(self, name: str) -> bool:
        """Unless it has a table that is not dropped."""
        is_used = sa.exists().where(_TABLES.c.database == name, _TABLES.c.dropped_at.is_(None))
        with self.transaction() as connection:
            return bool(connection.execute(_DATABASES.delete().where(_DATABASES.c.name == name, ~is_used)).rowcount)

    def add_table(self, entry: TableEntry) -> None:
        with self.transaction() as connection:
            connection.execute(_TABLES.insert().values(vars(entry)))

    def swap_table(self, old: TableEntry, new: TableEntry) -> bool:
        """Change nothing if the entry is no longer `old`, or if the new name is taken."""
        with self.transaction() as connection:
            try:
                return bool(connection.execute(_TABLES.update().filter_by(**vars(old)).values(vars(new))).rowcount)
            except sa.exc.IntegrityError:
                connection.rollback()
                return False

    def remove_table(self, entry: TableEntry) -> None:
        with self.transaction() as connection:
            connection.execute(SINK_TABLES.delete().filter_by(table_id=entry.id))
            connection.execute(_TABLES.delete().filter_by(id=entry.id))

    def update_table(self, entry: TableEntry) -> None:
        with self.transaction() as connection:
            connection.execute(_TABLES.update().filter_by(id=entry.id).values(vars(entry)))

    def _is_set_up(self) -> bool:
        with self.transaction() as connection:
            return sa.inspect(connection).has_table(_FORMAT.name)

    def _set_up(self) -> None:
        with self.transaction() as connection:
            # One transaction, taken at once: a crash or a racing process never leaves half a catalog.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            if not sa.inspect(connection).has_table(_FORMAT.name):
                _SCHEMA.create_all(connection)
                connection.execute(_FORMAT.insert().values(version=FORMAT_VERSION))


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # EXTRA also syncs the folder once the journal is deleted, which is the moment of commit.
    connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")


def resolve_table(name: str, entries: Sequence[TableEntry]) -> TableEntry:
    spelling = resolve_name(name, sorted({entry.name for entry in entries}), "table", "SHOW TABLES")
    found = [entry for entry in entries if entry.name == spelling]
    if len(found) > 1:
        choices = " or ".join(entry.full_name for entry in found)
        raise NotFound(f"Several databases have a table {name}.", f"Write {choices}.")
    return found[0]


def resolve_name(name: str, existing: Sequence[str], noun: str, listing: str) -> str:
    """The exact spelling, or else the only one that differs in letter case alone."""
    alike = [name] if name in existing else [other for other in existing if other.casefold() == name.casefold()]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise NotFound(f"The {noun} {name} could be {' or '.join(alike)}.", "Use the exact spelling.")
    folded = {other.casefold(): other for other in existing}
    near = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, n=1)]
    raise NotFound(f"There is no {noun} {name}.", f"Did you mean {near[0]}?" if near else f"{listing} lists them.")
