"""Blocking snapshots: each table is read in one transaction, and tied to two positions in the binlog.

The rows reflect every transaction of the low watermark, and none outside the high watermark. The log between the two is
applied over them as upserts, which takes a key. There are three ways to get the watermarks:

- An InnoDB table with a key, under GTIDs, needs no lock. The head is read before its read view opens, and again after.
- An InnoDB table without a key, on MariaDB, needs none either, as that server tells exactly where a read view stands.
- Any other table is locked while the head is read and the view opens, so that both watermarks are the same. If its
  engine has no read views, it stays locked to the end.
"""

from collections.abc import Callable, Generator, Iterator, Sequence

from tailrace.stream.messages import Blocked, SnapshotEnd, SnapshotMessage, SnapshotStart, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session, StatementFailed, quoted
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.mariadb import commit_visibility as mariadb
from tailrace_connectors.mysql.rows import resultset
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.catalog_cache import statement_counts
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.server import commit_visibility, positions
from tailrace_connectors.mysql.snapshot.locking import (
    COMMIT_WAIT_SECONDS,
    LOCK_WAIT_SECONDS,
    TABLE_CHANGED,
    await_commits,
    readable_table,
    refusal,
    retry_on_lock_timeout,
)
from tailrace_connectors.mysql.snapshot.selection import Selection


def read_tables(
    connect: Callable[[], Session], tables: Sequence[SourceTable], on_start: Callable[[SourceTable], object]
) -> Generator[SnapshotMessage]:
    with connect() as control, connect() as reading:
        snapshots = _Snapshots(control, reading, [table.name for table in tables])
        for table in tables:
            on_start(table)
            yield from snapshots.read(table)


def read_stale_part(connect: Callable[[], Session], table: SourceTable) -> Generator[SnapshotMessage]:
    with connect() as control, connect() as reading:
        yield from _Snapshots(control, reading, [table.name], part_of=table).read(table)


class _Snapshots:
    def __init__(
        self, control: Session, reading: Session, names: list[str], part_of: SourceTable | None = None
    ) -> None:
        """Locks are taken on `control`, since starting a transaction would release them.

        With `part_of`, only that table's stale partitions are read, and only if the table is still just as described.
        """
        self._part_of = part_of
        self._control = control
        self._reading = reading
        self._catalog = SourceCatalog(control)
        self._counts = statement_counts(control)
        self._head = positions.head(control)
        await_commits(control)
        self._listed = {table.name: table for table in self._catalog.tables(names)}
        """The catalog is read once for all tables. `_counts` and `_head` are from just before that."""
        self._estimates = self._catalog.estimated_rows(list(self._listed)) if self._listed else {}
        for session in (control, reading):
            session.rows(f"SET lock_wait_timeout = {LOCK_WAIT_SECONDS}")

    def read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        try:
            yield from self._read(known)
        except StatementFailed as error:
            yield refusal(self._catalog, known.name, error)
        except DECODING_ERRORS:
            raise self._reading.lost(f"the rows of {known.name} arrived damaged") from None
        self._release()

    def _read(self, known: SourceTable) -> Iterator[SnapshotMessage]:
        await_commits(self._control)
        opened = retry_on_lock_timeout(known.name, lambda: self._open(known.name))
        if not isinstance(opened, tuple):
            yield from [opened] if opened else []
            return
        table, position, high_watermark = opened
        described = self._part_of or table.for_snapshot(known)
        yield SnapshotStart(described, self._estimates.get(table.name), position=position, logs_old_rows=True)
        selection = Selection(table, described)
        query = self._select(table, ", ".join(selection.expressions))
        query += " USE INDEX ()" if table.recomputed_columns() else ""
        parts = resultset.stream_cells(self._reading, query, len(selection.expressions), resultset.SILENCE_SECONDS)
        yield from map(selection.rows, parts)
        self._release()
        yield SnapshotEnd(table.name, position, high_watermark)

    def _open(self, name: str) -> tuple[Table, Position, Position] | Blocked | None:
        """Start the transaction, and return the table with its low and high watermark."""
        table = readable_table(self._catalog, name, self._listed.pop(name, None) or self._catalog.table(name))
        if isinstance(table, Blocked):
            return table
        if self._part_of and table.compared_with(self._part_of) != self._part_of:
            return None
        try:
            return table, *self._start(table)
        except StatementFailed:
            self._release()
            raise

    def _start(self, table: Table) -> tuple[Position, Position]:
        if table.needs_lock(self._control):
            self._control.rows(f"LOCK TABLES {self._control.quoted_table(table.name)} READ")
            position = self._open_view(table)
            high_watermark = position
            if table.has_read_views:
                self._control.rows("UNLOCK TABLES")
        elif table.keys:
            position = self._open_view(table)
            high_watermark = commit_visibility.high_watermark(self._control, COMMIT_WAIT_SECONDS)
        else:
            position = self._open_exact_view(table)
            high_watermark = position
        if not self._is_quiet(high_watermark) and self._catalog.table(table.name) != table:
            raise StatementFailed(TABLE_CHANGED, "the table changed meanwhile")
        return position, high_watermark

    def _is_quiet(self, high_watermark: Position) -> bool:
        """Whether the server has logged nothing and begun no DDL since the catalog was read."""
        if not self._control.has_gtids:
            return False  # An offset can cover DDL that the catalog does not show yet.
        return high_watermark == self._head and statement_counts(self._control) == self._counts

    def _open_view(self, table: Table) -> Position:
        """Open a read view, and return transactions that it is sure to see."""
        position = positions.head(self._control)
        if self._control.is_mariadb:
            await_commits(self._control)  # MariaDB's head runs ahead of InnoDB.
        self._reading.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        # Keeps DDL out until the transaction ends, and fails if the table was rebuilt since it began.
        self._reading.rows(f"{self._select(table, '1')} LIMIT 1")
        return position

    def _open_exact_view(self, table: Table) -> Position:
        """Open a view and return exactly what it sees. MariaDB may count in an XA COMMIT that does not show yet."""
        xa_commits = mariadb.xa_commits(self._control)
        low_watermark = self._open_view(table)
        is_settled = mariadb.xa_commits(self._control) == xa_commits
        if not (position := is_settled and mariadb.snapshot_position(self._reading, low_watermark)):
            raise StatementFailed(TABLE_CHANGED, "the view's position is in doubt")
        return position

    def _release(self) -> None:
        self._reading.rows("ROLLBACK")
        self._control.rows("UNLOCK TABLES")

    def _select(self, table: Table, columns: str) -> str:
        """Build the SELECT.

        On MariaDB, one without a read view must jump the queue of writers that our lock holds up.
        """
        priority = "HIGH_PRIORITY " if self._reading.is_mariadb and not table.has_read_views else ""
        stale = self._part_of.stale if self._part_of else None
        partitions = f" PARTITION ({', '.join(map(quoted, stale.partitions))})" if stale else ""
        return f"SELECT {priority}{columns} FROM {self._control.quoted_table(table.name)}{partitions}"
