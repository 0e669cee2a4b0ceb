"""Opening a read view of some tables, and tying it to two positions in the binlog.

The rows reflect every transaction of the low watermark, and none outside the high watermark. The log between the two is
applied over them as upserts, which takes a key. There are three ways to get the watermarks:

- An InnoDB table with a key, under GTIDs, needs no lock. The head is read before its read view opens, and again after.
- An InnoDB table without a key, on MariaDB, needs none either, as that server tells exactly where a read view stands.
- Any other table is locked while the head is read and the view opens, so that both watermarks are the same. If its
  engine has no read views, it stays locked to the end.
"""

from collections.abc import Sequence

from tailrace.stream.positions import Position
from tailrace_connectors.mysql.client.session import Session, StatementFailed, quoted
from tailrace_connectors.mysql.mariadb import commit_visibility as mariadb
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.catalog_cache import statement_counts
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.server import commit_visibility, positions
from tailrace_connectors.mysql.snapshot.locking import COMMIT_WAIT_SECONDS, TABLE_CHANGED, await_commits


class ReadViews:
    def __init__(self, control: Session, names: list[str]) -> None:
        """Locks are taken on `control`, since starting a transaction would release them."""
        self._control = control
        self.catalog = SourceCatalog(control)
        self._counts = statement_counts(control)
        self._head = positions.head(control)
        await_commits(control)
        self.listed = {table.name: table for table in self.catalog.tables(names)}
        """The catalog is read once for all tables. `_counts` and `_head` are from just before that."""
        self.sizes = self.catalog.sizes(list(self.listed)) if self.listed else {}

    def open(self, reading: Session, tables: Sequence[Table]) -> tuple[Position, Position]:
        """Start a transaction on `reading`, and return its low and high watermark. A failure leaves no lock.

        The tables must be in the order of their names, and all get their watermarks in the same way. One that
        needs a lock must come alone.
        """
        try:
            return self._open(reading, tables)
        except StatementFailed:
            self.release(reading)
            raise

    def release(self, reading: Session) -> None:
        reading.rows("ROLLBACK")
        self._control.rows("UNLOCK TABLES")

    def _open(self, reading: Session, tables: Sequence[Table]) -> tuple[Position, Position]:
        control = self._control
        first = tables[0]
        if first.needs_lock(control):
            control.rows(f"LOCK TABLES {control.quoted_table(first.name)} READ")
            position = self._open_view(reading, tables)
            high_watermark = position
            if first.has_read_views:
                control.rows("UNLOCK TABLES")
        elif first.keys:
            position = self._open_view(reading, tables)
            high_watermark = commit_visibility.high_watermark(control, COMMIT_WAIT_SECONDS)
        else:
            position = self._open_exact_view(reading, tables)
            high_watermark = position
        if not self._is_quiet(high_watermark) and self.catalog.tables([it.name for it in tables]) != list(tables):
            raise StatementFailed(TABLE_CHANGED, "a table changed meanwhile")
        return position, high_watermark

    def _is_quiet(self, high_watermark: Position) -> bool:
        """Whether the server has logged nothing and begun no DDL since the catalog was read."""
        if not self._control.has_gtids:
            return False  # An offset can cover DDL that the catalog does not show yet.
        return high_watermark == self._head and statement_counts(self._control) == self._counts

    def _open_view(self, reading: Session, tables: Sequence[Table]) -> Position:
        """Open a read view, and return transactions that it is sure to see."""
        position = positions.head(self._control)
        if self._control.is_mariadb:
            await_commits(self._control)  # MariaDB's head runs ahead of InnoDB.
        reading.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        # Keeps DDL out until the transaction ends, and fails if a table was rebuilt since it began.
        probes = [f"{select_from(reading, table, ['1'])} LIMIT 1" for table in tables]
        reading.rows(" UNION ALL ".join(f"({probe})" for probe in probes) if probes[1:] else probes[0])
        return position

    def _open_exact_view(self, reading: Session, tables: Sequence[Table]) -> Position:
        """Open a view and return exactly what it sees. MariaDB may count in an XA COMMIT that does not show yet."""
        xa_commits = mariadb.xa_commits(self._control)
        low_watermark = self._open_view(reading, tables)
        is_settled = mariadb.xa_commits(self._control) == xa_commits
        if not (position := is_settled and mariadb.snapshot_position(reading, low_watermark)):
            raise StatementFailed(TABLE_CHANGED, "the view's position is in doubt")
        return position


def select_from(session: Session, table: Table, columns: Sequence[str], partitions: Sequence[str] = ()) -> str:
    """Build the SELECT of a table's rows, or of those in some of its partitions.

    On MariaDB, one without a read view must jump the queue of writers that our lock holds up.
    """
    priority = "HIGH_PRIORITY " if session.is_mariadb and not table.has_read_views else ""
    among = f" PARTITION ({', '.join(map(quoted, partitions))})" if partitions else ""
    no_index = " USE INDEX ()" if table.recomputed_columns() else ""
    return f"SELECT {priority}{', '.join(columns)} FROM {session.quoted_table(table.name)}{among}{no_index}"
