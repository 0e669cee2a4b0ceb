"""Blocking snapshots, which are exact: they show tables as they were at one offset of the log.

Each table is read with COPY, in a transaction that `exact_snapshot` begins once every open write transaction has ended.
The low and high watermark are thus the same, so a table needs no key.

A snapshot does not hide a later TRUNCATE or rewrite. So each table is locked first, and then compared with the live
catalog. One that has changed is read again under a new snapshot.
"""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from typing import Final

from tailrace.stream.messages import Blocked, SnapshotEnd, SnapshotMessage, SnapshotStart, SourceTable
from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.failures import (
    FIX_THE_VALUE,
    UNCONVERTIBLE,
    UNDEFINED_TABLE,
    UNPRINTABLE,
    SourceBusy,
    StatementFailed,
    quoted,
)
from tailrace_connectors.postgres.client.login import Login
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.copytext import take_rows
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.publication import Publication, lock_briefly
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import TableNotCapturable, array_columns, define, only_one, source_table
from tailrace_connectors.postgres.server import exact_snapshot, wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.snapshot.row_filter import row_filter
from tailrace_connectors.source import BATCH_BYTES

WAIT_SECONDS = 10
_ATTEMPTS: Final = 5


class _ChangedSinceSnapshot(Exception):
    """The table changed after the snapshot was taken, in a way that the snapshot does not hide."""


def read_tables(
    login: Login, names: Names, tables: Sequence[SourceTable], *, others_wait: bool
) -> Generator[SnapshotMessage]:
    """Read the tables. If `others_wait`, block them rather than hold up the other tables for an open transaction."""
    attempts = Counter[str]()
    while tables:
        unread = []
        with Session(login) as frozen, Session(login) as live:
            try:
                snapshot = _Snapshot(names, frozen, live, [table.name for table in tables], others_wait=others_wait)
            except exact_snapshot.MustWait as wait:
                remedy = f"{wait.remedy} The daemon tries again every minute."
                yield from (Blocked(table.name, wait.cause, remedy) for table in tables)
                return
            for place, table in enumerate(tables):
                try:
                    yield from snapshot.read(table)
                except _ChangedSinceSnapshot:
                    attempts[table.name] += 1
                    unread.append(table)
                except TableNotCapturable as problem:
                    yield problem.blocking(table.name)
                except StatementFailed as failure:
                    yield unreadable(table.name, failure)
                if frozen.is_copying:  # Only hanging up stops a COPY.
                    unread += tables[place + 1 :]
                    break
                snapshot.unlock()
        if unstable := [table for table, count in attempts.items() if count == _ATTEMPTS]:
            raise SourceBusy(f"{quoted(unstable[0])} was altered or truncated each time that its snapshot began.")
        tables = unread


class _Snapshot:
    def __init__(
        self, names: Names, frozen: Session, live: Session, tables: Sequence[str], *, others_wait: bool
    ) -> None:
        self._session = frozen
        self._now = SourceCatalog(live, names)
        self._publication = Publication(live, names)
        work = f"The snapshot of {tables[0]}" + (" and other tables" if tables[1:] else "")
        self._position = wal.position(
            exact_snapshot.begin(frozen, names.slot, work, WAIT_SECONDS if others_wait else None)
        )
        self._read_at = wal.clock(frozen)
        self._then = SourceCatalog(frozen, names).look_up(tables)
        frozen.rows("SAVEPOINT unlocked")

    def unlock(self) -> None:
        """Release the lock of a table that has been read, and recover from a failed statement."""
        self._session.rows("ROLLBACK TO unlocked")

    def read(self, wanted: SourceTable) -> Iterator[SnapshotMessage]:
        root = self._lock(wanted.name)
        printed_arrays = Definition.of(wanted).printed_arrays
        lists = [name for name in array_columns(root) if name not in printed_arrays]
        rows = f"{root.sql_rows} WHERE {row_filter(self._session, root)}"
        definition = define(root, printed_arrays)
        if irregular := irregular_array_columns(self._session, rows, lists):
            definition = define(root, [*printed_arrays, *irregular])
        table = source_table(wanted.name, root, definition)
        is_full = Definition.of(table).full_identity
        yield SnapshotStart(
            table, root.estimated_rows, position=self._position, logs_old_rows=is_full, read_at=self._read_at
        )

        columns = ", ".join(map(quoted, table.schema.names))
        stream = CopyStream(self._session, f"COPY (SELECT {columns} FROM {rows}) TO STDOUT")
        while not stream.ended:
            stream.fill(BATCH_BYTES)
            if stream.messages.sizes:
                yield take_rows(stream.messages, table).message
        yield SnapshotEnd(table.name, self._position, self._position)

    def _lock(self, name: str) -> Relation:
        """Lock the table, and check that no TRUNCATE or rewrite came first. Those empty it even for older snapshots."""
        root = only_one(name, self._then[name])
        try:
            lock_briefly(self._session, root, root.sql_lock)
        except StatementFailed as failure:
            if failure.sqlstate in UNDEFINED_TABLE:
                raise _ChangedSinceSnapshot from None
            define(root)  # Names a missing grant better than the server does.
            raise
        if not self._now.has_same_version(root):
            current = self._now.read([root.oid]).get(root.oid)
            if current is None or current.sql_name != root.sql_name or define(current) != define(root):
                raise _ChangedSinceSnapshot
        if any(leaf.membership is None for leaf in root.leaves):
            self.unlock()
            self._publication.add(self._now.read([root.oid]).get(root.oid, root))
            raise _ChangedSinceSnapshot
        return root


def irregular_array_columns(session: Session, source: str, lists: Sequence[str]) -> list[str]:
    """Return the columns that hold an array with several dimensions, or with a lower bound other than 1."""
    if not lists:
        return []
    tests = (f"bool_or(array_ndims({name}) > 1 OR array_lower({name}, 1) <> 1)" for name in map(quoted, lists))
    found = session.rows(f"SELECT {', '.join(tests)} FROM {source}", may_take_long=True)[0]
    return [name for name, irregular in zip(lists, found, strict=True) if irregular]


def unreadable(table: str, failure: StatementFailed) -> Blocked:
    if failure.sqlstate in UNCONVERTIBLE:
        return Blocked(table, f"{quoted(table)} holds text that Postgres cannot convert to UTF-8.", FIX_THE_VALUE)
    if failure.sqlstate.startswith(UNPRINTABLE):
        cause = f"{quoted(table)} holds a value that Postgres cannot print, such as a bytea of over 512 MB."
        return Blocked(table, f"{cause} {failure.cause}", FIX_THE_VALUE)
    return Blocked(table, f"The table cannot be read. {failure.cause}", failure.remedy)
