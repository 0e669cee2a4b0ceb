"""The sink's record of each copy, in a table at the target. It commits with the rows, so it is the truth about them."""

import contextlib
import hashlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from tailrace.base import formats
from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace_sinks.feed.postgres.failures import UNDEFINED_TABLE, TableRefused
from tailrace_sinks.feed.postgres.session import Session, quoted
from tailrace_sinks.feed.postgres.shapes import MAX_NAME_BYTES, Column, Shape
from tailrace_sinks.feed.sink import SinkUnreachable

# A regclass follows a table that someone renames, and pg_dump writes it by name. So this holds for the very table that
# the sink made, also in a restored database, and for no other that has taken its name.
_IS_INTACT = """coalesce((
    SELECT relname = table_name AND nspname = schema_name
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = relation), false)"""
_END_EARLIER_PUBLISHER = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::int8 << 32 | objid::int8) = $1
    AND datname = current_database() AND usename = current_user
"""


class Name(NamedTuple):
    schema: str
    table: str

    @classmethod
    def of(cls, entry: TableEntry) -> Self:
        return cls(entry.database, entry.name)

    @property
    def sql(self) -> str:
        return quoted(*self)

    def __str__(self) -> str:
        return ".".join(self)


@dataclass(frozen=True)
class Copy:
    """A table that the sink has made."""

    name: Name
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    """It names the copy's indexes and its staging table."""
    table_id: str = ""
    """Of the warehouse's table that it follows. It is empty once that is gone."""
    shape: Shape = field(default_factory=Shape)
    position: FeedPosition | None = None
    """During a load, it is `in_snapshot`. Otherwise it lies between two versions."""
    is_staged: bool = False
    """Whether a load goes to a staging table, while readers still see the earlier rows."""
    revision: int = 0
    """A random number that each commit replaces."""

    @property
    def key_name(self) -> str:
        return f"tailrace_{self.id}_key"

    @property
    def row_index(self) -> str:
        return f"tailrace_{self.id}_rows"


def records_table(warehouse_id: str, sink: str) -> Name:
    """The schema is `_tailrace_SINK`. That can be known beforehand, so an administrator can make it."""
    schema = f"_tailrace_{sink}".encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return Name(schema, "copies_" + hashlib.sha256(f"{warehouse_id}/{sink}".encode()).hexdigest()[:15])


class Records:
    """Each write holds only if the record is still as this process knows it.

    So a publisher that is behind can repeat nothing, whether it has lost its lease or the answer to a commit.
    """

    def __init__(self, session: Session, table: Name) -> None:
        self._session = session
        self._table = table
        self._lock_number = int(table.table.rpartition("_")[2], 16)
        self._lock = f"SELECT pg_advisory_xact_lock({self._lock_number})"
        self.copies: dict[Name, Copy] = {}

    def staging_table(self, copy: Copy) -> Name:
        return Name(self._table.schema, f"load_{copy.id}")

    def ensure_schema(self, schema: str) -> None:
        # IF NOT EXISTS would need the right to make it even if an administrator already has.
        if not self._session.rows("SELECT 1 FROM pg_namespace WHERE nspname = $1", schema):
            self._session.run(f"CREATE SCHEMA {quoted(schema)}")

    def open(self) -> None:
        """Read the records, and forget each copy that someone has dropped or renamed."""
        session = self._session
        table = self._table.sql
        with session.transaction():
            self._take_over()
            self.ensure_schema(self._table.schema)
            session.run(
                f"CREATE TABLE IF NOT EXISTS {table} (id text PRIMARY KEY, schema_name text NOT NULL,"
                " table_name text NOT NULL, relation regclass, revision int8 NOT NULL, state text NOT NULL,"
                " UNIQUE (schema_name, table_name))"
            )
            for (id_,) in session.rows(f"DELETE FROM {table} WHERE NOT {_IS_INTACT} RETURNING id"):
                session.run(f"DROP TABLE IF EXISTS {self.staging_table(Copy(self._table, id_)).sql}")
            found = session.rows(
                f"SELECT id, schema_name, table_name, revision, state, to_regclass($1 || id) IS NOT NULL FROM {table}",
                f"{quoted(self._table.schema)}.load_",
            )
        self.copies = {copy.name: copy for copy in map(_parsed, found)}

    def are_current(self) -> bool:
        """Whether the target still has the copies as this process knows them."""
        try:
            with self._session.transaction():
                ((total,),) = self._session.rows(f"SELECT sum(revision) FROM {self._table.sql} WHERE {_IS_INTACT}")
        except TableRefused:  # Opening the records again repairs or explains it.
            return False
        return bool((total or 0) == sum(copy.revision for copy in self.copies.values()))

    @contextlib.contextmanager
    def changing(self, copy: Copy, subject: str) -> Iterator["Change"]:
        """Run a transaction that also stores what the block leaves in `Change.copy`. A new copy has no revision."""
        session = self._session
        table = self._table.sql
        change = Change(copy)
        with session.transaction(subject):
            self._claim(copy)
            yield change
            changed = change.copy and replace(change.copy, revision=1 + secrets.randbits(62))
            if changed:
                session.run(
                    f"UPDATE {table} SET (schema_name, table_name, relation, revision, state)"
                    " = ($2, $3, to_regclass($4), $5, $6) WHERE id = $1",
                    *(copy.id, *changed.name, changed.name.sql, changed.revision, _state_of(changed)),
                )
            else:
                session.run(f"DELETE FROM {table} WHERE id = $1", copy.id)
        self.copies.pop(copy.name, None)
        if changed:
            self.copies[changed.name] = changed

    def remove(self) -> bool:
        """Drop the records and the staging tables, and return whether there were any. The copies stay."""
        session = self._session
        schema = self._table.schema
        with session.transaction():
            self._take_over()
            if not session.rows("SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = ($1, $2)", *self._table):
                return False
            for (id_,) in session.rows(f"SELECT id FROM {self._table.sql}"):
                session.run(f"DROP TABLE IF EXISTS {self.staging_table(Copy(self._table, id_)).sql}")
            session.run(f"DROP TABLE {self._table.sql}")
        # The schema stays if an administrator has made it, or if another warehouse has a sink of this name.
        with contextlib.suppress(TableRefused), session.transaction():
            session.run(f"DROP SCHEMA {quoted(schema)}")
        return True

    def _take_over(self) -> None:
        """End an earlier publisher's transaction, which a frozen process would keep open, and wait for its outcome."""
        self._session.rows(_END_EARLIER_PUBLISHER, self._lock_number)
        self._session.run(self._lock)

    def _claim(self, copy: Copy) -> None:
        session = self._session
        table = self._table.sql
        try:
            if copy.revision:
                # Lock first, so that the table that is checked is the one that is written.
                tables = [copy.name, self.staging_table(copy)] if copy.is_staged else [copy.name]
                session.run(f"{self._lock}; LOCK {', '.join(it.sql for it in tables)} IN ROW EXCLUSIVE MODE")
                check = f"SELECT 1 FROM {table} WHERE id = $1 AND revision = $2 AND {_IS_INTACT}"
                is_ours = bool(session.rows(check, copy.id, copy.revision))
            else:
                session.run(self._lock)
                insert = f"INSERT INTO {table} VALUES ($1, $2, $3, NULL, 0, '') ON CONFLICT DO NOTHING"
                is_ours = bool(session.run(insert, copy.id, *copy.name))
        except TableRefused as refusal:
            if refusal.sqlstate not in UNDEFINED_TABLE:
                raise
            is_ours = False
        if not is_ours:
            raise SinkUnreachable(
                f"Someone else has changed the copy of {copy.name}, or the sink's record of it.",
                "None is needed if this passes: the sink goes on from what Postgres has now.",
            )


@dataclass
class Change:
    copy: Copy | None
    """The copy as the transaction leaves it, or None if it drops the copy."""


def _state_of(copy: Copy) -> str:
    shape = copy.shape
    return formats.POSTGRES_SINK_COPY.dump(
        table_id=copy.table_id, columns=shape.columns, key=shape.key, position=copy.position, is_staged=copy.is_staged
    ).decode()


def _parsed(row: Any) -> Copy:
    id_, schema, table, revision, text, has_staging_table = row
    name = Name(schema, table)
    state = formats.POSTGRES_SINK_COPY.load(text.encode(), f"The sink's record of {name}")
    shape = Shape(tuple(Column(*column) for column in state["columns"]), tuple(state["key"]))
    is_staged = state["is_staged"] and has_staging_table
    position = FeedPosition(*state["position"]) if state["position"] and is_staged == state["is_staged"] else None
    return Copy(name, id_, state["table_id"], shape, position, is_staged, revision)
