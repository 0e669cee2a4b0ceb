"""Reads whole tables, each in a transaction of its own, and ties the rows to positions in the binlog."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence

from pymysql.constants import ER

from connectors.mysql import binlog
from connectors.mysql.catalog import EXCLUDE, Catalog, Table
from connectors.mysql.preflight import DENIED
from connectors.mysql.resultset import stream_rows
from connectors.mysql.session import Session, StatementFailed, quoted
from tailrace.changes import Blocked, SnapshotEnd, SnapshotMessage, SnapshotRows, SnapshotStart, SourceTable
from tailrace.positions import Position

LOCK_WAIT_SECONDS = 1
"""Short, because the application's writes queue behind a lock that is waiting."""
PAUSES = (0.1, 0.5, 1, 2, 4, 8, 0)
"""Seconds after each attempt, in which those writes catch up."""

_TABLE_CHANGED = 1412
_WORTH_RETRYING = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, _TABLE_CHANGED)


def read_tables(
    connect: Callable[[], Session], gtids: bool, tables: Sequence[SourceTable]
) -> Generator[SnapshotMessage]:
    with connect() as control, connect() as reading:
        binlog.await_commits_in_flight(control)
        snapshots = _Snapshots(control, reading, gtids)
        for table in tables:
            yield from snapshots.read(table)


class _Snapshots:
    def __init__(self, control: Session, reading: Session, gtids: bool) -> None:
        """Locks are taken on `control`, since starting a transaction would release them."""
        self._control, self._reading, self._gtids = control, reading, gtids
        self._catalog = Catalog(control, gtids)
        for session in (control, reading):
            session.rows(f"SET lock_wait_timeout = {LOCK_WAIT_SECONDS}")

    def read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        try:
            yield from self._read(known)
        except StatementFailed as error:
            if error.code in DENIED:
                yield self._catalog.unreadable(known.name)
            else:
                # The server's own words may quote a row.
                reason = f"MySQL answered a read of the table with error {error.code}."
                yield Blocked(known.name, reason, f"SELECT from it for the full message and mend that, or {EXCLUDE}.")
        except (ValueError, IndexError, OverflowError):
            raise self._reading.lost(f"the rows of {known.name} arrived damaged") from None
        self._release()

    def _read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        opened = self._open_patiently(known.name)
        if isinstance(opened, Blocked):
            yield opened
            return
        table, position, ceiling = opened
        described = table.described(known)
        yield SnapshotStart(described, self._catalog.estimated_rows(table.name))
        query = f"SELECT {', '.join(column.selected for column in table.columns)} FROM {self._quoted(table.name)}"
        for rows, adjusted in stream_rows(self._reading, query, described.schema):
            yield SnapshotRows(table.name, rows, adjusted)
        self._release()
        yield SnapshotEnd(table.name, position, ceiling)

    def _open_patiently(self, name: str) -> tuple[Table, Position, Position] | Blocked:
        for pause in PAUSES:
            try:
                if opened := self._open(name):
                    return opened
            except StatementFailed as error:
                if error.code not in (*_WORTH_RETRYING, ER.NO_SUCH_TABLE):
                    raise
            self._release()
            time.sleep(pause)
        return Blocked(
            name,
            f"Other transactions kept the table locked through {len(PAUSES)} attempts to start its snapshot.",
            "End the long transaction or ALTER on it (see SHOW PROCESSLIST and XA RECOVER), and sync again.",
        )

    def _open(self, name: str) -> tuple[Table, Position, Position] | Blocked | None:
        """Start the transaction, and return what it sees. None if the table changed meanwhile."""
        found = self._catalog.tables(only=name)
        if not found:
            return Blocked(name, "The table is gone, or hidden from the user.", f"Restore it, or {EXCLUDE}.")
        table = found[0]
        if blocked := self._catalog.fault(table) or self._catalog.missing_grant(table):
            return blocked
        exact = table.needs_lock(self._gtids)
        if exact:
            self._control.rows(f"LOCK TABLES {self._quoted(name)} READ")
        position = binlog.head(self._control, self._gtids)
        self._reading.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        # Keeps DDL out until the transaction ends, and fails if the table was rebuilt since it began.
        self._reading.rows(f"SELECT 1 FROM {self._quoted(name)} LIMIT 1")
        ceiling = position if exact else binlog.gtid_ceiling(self._control)
        if exact and table.has_read_views:
            self._control.rows("UNLOCK TABLES")
        return (table, position, ceiling) if self._catalog.tables(only=name) == found else None

    def _release(self) -> None:
        self._reading.rows("ROLLBACK")
        self._control.rows("UNLOCK TABLES")

    def _quoted(self, name: str) -> str:
        return quoted(self._control.address.database, name)
