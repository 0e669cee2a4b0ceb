"""Incremental snapshots: a keyed table is read in chunks, each in a short transaction of its own, as in DBLog.

A chunk must not be older than the stream, or it would undo changes that were already applied. So it first waits until
all that the binlog has sent is visible. It then takes the table's metadata lock, checks that the definition is still
the expected one, and reads the rows after its cursor. The server's position afterwards is its high watermark. Nothing
is written to the source. A chunk that cannot be read just now is empty, and is asked for again.
"""

import contextlib
from collections.abc import Callable, Iterator

import pyarrow as pa

from tailrace.stream.messages import Blocked, ChunkEnd, ChunkMessage, IncrementalStart, SourceTable
from tailrace_connectors.mysql.client.session import YEAR_SECONDS, Ignoring, Session, StatementFailed, quoted
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.rows.resultset import stream_cells
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.server import commit_visibility, positions
from tailrace_connectors.mysql.snapshot.keyset import Keyset
from tailrace_connectors.mysql.snapshot.locking import (
    COMMIT_WAIT_SECONDS,
    LOCK_WAIT_SECONDS,
    WORTH_RETRYING,
    await_commits,
    readable_table,
    refusal,
    retry_on_lock_timeout,
)
from tailrace_connectors.mysql.snapshot.lookup import having_keys
from tailrace_connectors.mysql.snapshot.ranges import RangeReader
from tailrace_connectors.mysql.snapshot.selection import Selection
from tailrace_connectors.readers import Readers, range_limits
from tailrace_connectors.source import CHUNK_BYTES

SILENCE_SECONDS = 120
ABANDONED_SECONDS = 120
"""After this long the server ends a chunk's transaction, so that a reader that was cut off does not keep DDL out."""
_QUIET_TIMEOUT = 0.25
_MYSQL_PROBE = "SELECT /*+ MAX_EXECUTION_TIME(5000) */"
_MARIADB_PROBE = "SET STATEMENT max_statement_time = 5 FOR SELECT"
_PROBE_TIMED_OUT = (3024, 1969)
# A cursor can hold any date that a table can, and an invisible index still keeps its order.
_SETTINGS = (
    f"SET lock_wait_timeout = {LOCK_WAIT_SECONDS}, net_write_timeout = {ABANDONED_SECONDS},"
    " sql_mode = 'ALLOW_INVALID_DATES', "
)
_MYSQL_SETTINGS = "range_optimizer_max_mem_size = 0, optimizer_switch = 'default,use_invisible_indexes=on'"
_MARIADB_SETTINGS = "optimizer_switch = 'default', in_predicate_conversion_threshold = 0"


class ChunkReader:
    def __init__(self, connect: Callable[[], Session], control: Callable[[], Session]) -> None:
        self._connect = connect
        self._control = control
        self._reading: Session | None = None
        self.readers = Readers(self._connect_reader, lambda session: session.is_open)
        self._row_bytes: dict[str, float] = {}
        """By table, the mean size of a row in its last chunk."""

    def begin(self, known: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        if not known.key:
            return None
        await_commits(self._control())
        try:
            return retry_on_lock_timeout(known.name, lambda: self._begin(known, rows))
        except StatementFailed as error:
            return refusal(self._catalog(), known.name, error)

    def chunk(self, known: SourceTable, after: str | None, rows: int, connections: int = 1) -> list[ChunkMessage]:
        """Read a chunk whole before returning any of it, so that a slow consumer does not keep the transaction open."""
        try:
            return self._chunk(known, after, rows, connections) if self._log_is_visible(known.name) else []
        except StatementFailed as error:
            return [] if error.code in WORTH_RETRYING else [refusal(self._catalog(), known.name, error)]

    def rows_by_key(self, known: SourceTable, keys: pa.RecordBatch, size: int) -> list[pa.RecordBatch] | None:
        """As `FindsRows` says. It waits and locks as a chunk does."""
        if not (condition := having_keys(keys)):
            return None
        with contextlib.suppress(StatementFailed):
            if self._log_is_visible(known.name):
                with self._holding(known.name) as reading:
                    return self._rows_where(reading, known, condition, size)
        return None

    def close(self) -> None:
        self.readers.close()
        if self._reading:
            self._reading.close()

    def _rows_where(
        self, reading: Session, known: SourceTable, condition: str, size: int
    ) -> list[pa.RecordBatch] | None:
        catalog = self._catalog()
        if not (found := catalog.table(known.name)) or catalog.fault(found):
            return None
        described = found.for_snapshot(known)
        if list(described.schema)[: len(known.schema)] != list(known.schema):
            return None
        selection = Selection(found, described)
        query = f"SELECT {', '.join(selection.expressions)} FROM {reading.quoted_table(known.name)} WHERE {condition}"
        parts = []
        try:
            for cells in stream_cells(reading, query, len(selection.expressions), SILENCE_SECONDS):
                parts.append(selection.rows(cells).rows.select(known.schema.names))
                if sum(part.nbytes for part in parts) > size:
                    reading.close()  # Hanging up is the only way to stop an answer.
                    break
        except DECODING_ERRORS:
            raise reading.lost(f"the rows of {known.name} arrived damaged") from None
        return parts

    def _begin(self, known: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        catalog = self._catalog()
        if isinstance(checked := readable_table(catalog, known.name, catalog.table(known.name)), Blocked):
            return checked
        with self._holding(known.name) as reading:
            # No DDL on the table can commit between these two.
            position = positions.head(self._control())
            table = readable_table(catalog, known.name, catalog.table(known.name))
            if isinstance(table, Blocked):
                return table
            described = table.for_snapshot(known)
            if not Keyset.of(self._control(), table, described.key) or self._fits(reading, table, rows):
                return None
        size = catalog.sizes([table.name]).get(table.name)
        return IncrementalStart(described, position, size.rows if size else None, logs_old_rows=True)

    def _fits(self, reading: Session, table: Table, rows: int) -> bool:
        """Tell whether the table fits in one chunk. Statistics can be far off, so it counts. A slow count means no."""
        select = _MARIADB_PROBE if reading.is_mariadb else _MYSQL_PROBE
        source = reading.quoted_table(table.name)
        sizes = [
            f"SUM(LENGTH({quoted(column.name)}))" if column.arrow_type in (pa.string(), pa.binary()) else "8 * COUNT(*)"
            for column in table.columns
        ]
        with Ignoring(*_PROBE_TIMED_OUT):
            if not reading.rows(f"{select} 1 FROM {source} LIMIT 1 OFFSET {rows}"):
                (totals,) = reading.rows(f"{select} {', '.join(sizes)} FROM {source}")
                return sum(total or 0 for total in totals) <= CHUNK_BYTES
        return False

    def _log_is_visible(self, name: str) -> bool:
        """Wait until a new read sees all that the binlog holds of the table by now."""
        reading = self._session()
        if not commit_visibility.have_ended(reading, COMMIT_WAIT_SECONDS):
            return False
        if not (reading.has_gtids or commit_visibility.anonymous_have_ended(reading, _QUIET_TIMEOUT)):
            # Granted once the table's open writers have ended.
            reading.rows(f"LOCK TABLES {reading.quoted_table(name)} READ")
            reading.rows("UNLOCK TABLES")
        return True

    def _chunk(self, known: SourceTable, after: str | None, rows: int, connections: int) -> list[ChunkMessage]:
        others = self.readers.take(connections - 1)
        limits = range_limits(rows, CHUNK_BYTES, self._row_bytes.get(known.name), len(others) + 1)
        with self._holding(known.name) as reading:
            catalog = self._catalog()
            found = catalog.table(known.name)
            if not found or catalog.fault(found) or found.compared_with(known) != known:
                return []
            if not (keyset := Keyset.of(self._control(), found, known.key)):
                reason = "The table's key or engine changed during its snapshot, so that it cannot be read in chunks."
                return [Blocked(known.name, reason, "Run `tailrace resync` for it, which reads it whole.")]
            reader = RangeReader(Selection(found, known), keyset, *limits, SILENCE_SECONDS)
            try:
                parts, cursor = reader.read(reading, others, after)
            except DECODING_ERRORS:
                raise reading.lost(f"the rows of {known.name} arrived damaged") from None
        if parts:
            self._row_bytes[known.name] = sum(it.rows.nbytes for it in parts) / sum(len(it.rows) for it in parts)
        high_watermark = commit_visibility.high_watermark(self._control(), COMMIT_WAIT_SECONDS)
        return [*parts, ChunkEnd(known.name, cursor, high_watermark, self._control().now_in_microseconds())]

    @contextlib.contextmanager
    def _holding(self, name: str) -> Iterator[Session]:
        """Open a transaction that keeps DDL from the table. Its read view is taken by its first real read."""
        reading = self._session()
        try:
            reading.rows(f"SET wait_timeout = {ABANDONED_SECONDS}")
            reading.rows("START TRANSACTION READ ONLY")
            reading.rows(f"SELECT 1 FROM {reading.quoted_table(name)} LIMIT 0")
            yield reading
        except BaseException:
            reading.close()
            raise
        finally:
            if reading.is_open:
                reading.rows("ROLLBACK")
                reading.rows(f"SET wait_timeout = {YEAR_SECONDS}")

    def _session(self) -> Session:
        if not (self._reading and self._reading.is_open):
            self._reading = self._connect_reader()
        return self._reading

    def _connect_reader(self) -> Session:
        session = self._connect()
        session.rows(_SETTINGS + (_MARIADB_SETTINGS if session.is_mariadb else _MYSQL_SETTINGS))
        return session

    def _catalog(self) -> SourceCatalog:
        return SourceCatalog(self._control())
