"""One binlog table: buffers its part of the log, and commits it."""

import logging

from sinks.binlog.application import Application
from sinks.binlog.net_changes import Drift
from sinks.binlog.origin import Origin, as_applications, known_table
from sinks.binlog.row_buffer import RowBuffer
from tailrace.changes import RowChanges, Truncate
from tailrace.delta.layout import Layout
from tailrace.delta.merge import Merge
from tailrace.delta.table import DeltaTable
from tailrace.delta.transaction import Transaction
from tailrace.index.key_index import KeyIndex
from tailrace.positions import Position

logger = logging.getLogger(__name__)


class BinlogTable:
    def __init__(self, name: str, table: DeltaTable, shared: bool) -> None:
        self.name, self.table, self.snapshot = name, table, table.log.snapshot()
        self.origin = Origin.of(self.snapshot.metadata)
        known = known_table(name, self.snapshot)
        self.source_table = known.table if known else None
        """As of the last snapshot or redefinition."""
        self.position = known.position if known else Position()
        """Unless the table has its own log, this grows with the source's checkpoint when there is nothing to commit."""
        self._buffer: RowBuffer | None = None
        self._whole: tuple[RowBuffer | None, int] = None, 0
        self._index: KeyIndex | None = None
        # A paused writer could still commit the first half of changes that come to nothing for us, and nobody would
        # commit the second half. Taking the next version shuts it out.
        self._must_take_version = shared

    @property
    def has_own_log(self) -> bool:
        return bool(self.origin and self.origin.own_log)

    @property
    def bytes_in_memory(self) -> int:
        return self._buffer.bytes_in_memory if self._buffer else 0

    def add(self, event: RowChanges | Truncate) -> None:
        """Transactions that the table already has are passed over, which makes a replay harmless."""
        if isinstance(event, Truncate):
            if not self.position.covers(event.transaction):
                self._buffer = self._new_buffer()
                self._buffer.replaces_table = True
            return
        new = ~self.position.covers_each(event.origin, event.transactions)
        if not new.any():
            return
        if event.rows.schema != self.snapshot.metadata.schema:
            raise Drift("the log's columns differ from the table's")
        self._buffer = self._buffer or self._new_buffer()
        self._buffer.whole_before &= event.whole_before
        unchanged = {column: mask[new] for column, mask in event.unchanged.items()}
        self._buffer.append(event.rows if new.all() else event.rows.filter(new), event.operations[new], unchanged)

    def mark_whole(self) -> None:
        """Note that no transaction is half way in."""
        self._whole = self._buffer, self._buffer.count if self._buffer else 0

    def drop_unfinished(self) -> None:
        self._buffer, count = self._whole
        if self._buffer:
            self._buffer.cut_back_to(count)

    def drop_pending(self) -> None:
        if self._buffer:
            self._buffer.close()
        self._buffer, self._whole = None, (None, 0)

    def spill(self) -> None:
        if self._buffer:
            self._buffer.spill()

    def commit(self, position: Position, deletion_vectors: bool) -> None:
        """Commit all that was added, which is the log up to `position`, unless it comes to nothing."""
        position = self.source_table.own_part(position) if self.source_table else position
        # No re-read can make up for a position that only the checkpoint knew.
        must_record = self.has_own_log and not self.position.includes(position)
        if (self._buffer or must_record) and self.origin:
            merge = self._merged(self._buffer, self.origin, deletion_vectors)
            self.drop_pending()
            if not merge.is_empty or must_record or self._must_take_version:
                self._must_take_version = False
                applications = as_applications(self.origin.stream, self.position | position)
                self.snapshot = merge.commit(applications, "Changes from the source's log")
                logger.debug("%s: version %s: %s", self.snapshot.metadata.name, self.snapshot.version, merge)
        self.position |= position

    def _merged(self, buffer: RowBuffer | None, origin: Origin, deletion_vectors: bool) -> Merge:
        metadata = self.snapshot.metadata
        layout = Layout(metadata.schema, metadata.partition_columns, deletion_vectors)
        transaction = Transaction(self.table, self.snapshot, layout.applied_to(metadata, {}))
        merge = Merge(transaction, origin.key)
        if buffer is None:
            return merge
        if self._index is None:
            self._index = KeyIndex(transaction.reader, buffer.key)
        self._index.follow(transaction.reader)
        with transaction.discarded_on_error():
            application = Application(buffer, self._index, merge, origin.is_exact_at(self.position), self.has_own_log)
            application.run()
        for column, count in application.unknown_values().items():
            if count:
                message = "%s: %s is NULL in %s rows: the log left it out as unchanged, and the table never had it"
                logger.warning(message, metadata.name, column, count)
        return merge

    def _new_buffer(self) -> RowBuffer:
        return RowBuffer(self.snapshot.metadata.schema, self.origin.key if self.origin else ())
