"""One binlog table: buffers its part of the log, and commits it."""

import logging

from sinks.binlog.application import Application, Gaps
from sinks.binlog.net_changes import Drift
from sinks.binlog.origin import Origin, as_applications, known_table
from sinks.binlog.pending import PendingChanges
from sinks.binlog.row_buffer import RowBuffer
from sinks.binlog.scan import TableScan
from tailrace.changes import RowChanges, Truncate
from tailrace.delta import commit_info, compaction, vacuum
from tailrace.delta.layout import Layout
from tailrace.delta.merge import Merge
from tailrace.delta.reader import Reader
from tailrace.delta.table import DeltaTable
from tailrace.delta.transaction import Transaction
from tailrace.index.key_index import KeyIndex
from tailrace.pause import require_unpaused
from tailrace.positions import Position
from tailrace.positions import Transaction as SourceTransaction

logger = logging.getLogger(__name__)


class BinlogTable:
    def __init__(self, name: str, table: DeltaTable, shared: bool) -> None:
        self.name, self.table, self.snapshot = name, table, table.log.snapshot()
        self.origin = Origin.of(self.snapshot.metadata)
        known = known_table(name, self.snapshot)
        self.source_table = known.table if known else None
        """As of the last reading or alteration."""
        self.position = known.position if known else Position()
        """Unless the table has its own log, this grows with the source's checkpoint when there is nothing to commit."""
        self._key = self.origin.key if self.origin else ()
        self.pending = PendingChanges(self.snapshot.metadata.schema, self._key)
        self.scan: TableScan | None = None
        self._is_intake_closed = self._has_met_gap = self._has_met_action = False
        self._index: KeyIndex | None = None
        # A paused writer could still commit the first half of changes that come to nothing for us, and nobody would
        # commit the second half. Taking the next version shuts it out.
        self._must_take_version = shared

    @property
    def has_own_log(self) -> bool:
        return bool(self.origin and self.origin.own_log)

    @property
    def is_exact(self) -> bool:
        """Whether it holds just what the source did at its position, with no later row."""
        return self.scan is None and self.origin is not None and self.origin.is_exact_at(self.position)

    def catch_up(self) -> None:
        """Go on after OPTIMIZE, VACUUM and comments, which change no row. After any other commit, it must lose."""
        while commit := self.table.log.find_commit(self.snapshot.version + 1):
            snapshot = self.table.log.advance(self.snapshot, commit)
            require_unpaused(snapshot.metadata)
            if commit.info.get("operation") not in (compaction.OPERATION, vacuum.OPERATION, commit_info.COMMENT):
                return
            self.snapshot = snapshot

    def index(self) -> KeyIndex:
        reader = Reader(self.table, self.snapshot)
        self._index = self._index or KeyIndex(reader, self._key)
        self._index.follow(reader)
        return self._index

    def add(self, event: RowChanges | Truncate, place: int) -> None:
        self.pending.add(event, self.position, place)

    def may_be_ahead_of(self, transaction: SourceTransaction | None) -> bool:
        """Whether some of its rows may have been read after that transaction."""
        return bool(transaction and (self.scan or (self.origin and self.origin.ceiling.covers(transaction))))

    def close_intake(self) -> None:
        """Once the log's rows for a commit are all there, and before those of cascades join them."""
        pending = self.pending
        if self._is_intake_closed:
            return
        # The row may not have been read under its old key, or another row may have that key by now.
        if self.may_be_ahead_of(pending.first_move_with_gap):
            raise Drift("a key changed while it was read, and the log left out some of that row's values")
        self._has_met_gap |= self.may_be_ahead_of(pending.first_gap)
        self._has_met_action |= any(self.may_be_ahead_of(trigger.transaction) for trigger in pending.triggers)
        # A replayed action may take away a row that came to its parent later, which only a whole image brings back.
        if self._has_met_gap and self._has_met_action and not self.is_exact:
            raise Drift("it met both foreign-key actions and partial row images while it was read")
        if self.scan and pending.buffer:
            self.scan.note_seen(pending.buffer)
        self._is_intake_closed = True

    def commit(self, position: Position, deletion_vectors: bool) -> None:
        """Commit all that was added, which is the log up to `position`, unless it comes to nothing."""
        position = self.source_table.own_part(position) if self.source_table else position
        # No re-read can make up for a position that only the checkpoint knew.
        must_record = self.has_own_log and not self.position.includes(position)
        self.close_intake()
        self._is_intake_closed = False
        if (self.pending.buffer or must_record) and self.origin:
            transaction, merge = self._begin(deletion_vectors)
            if self.pending.buffer:
                with transaction.discarded_on_error():
                    self._apply(self.pending.buffer, merge)
            if not merge.is_empty or must_record or self._must_take_version:
                self._commit(merge, position)
        self.pending.clear()
        self.position |= position

    def sweep(self, deletion_vectors: bool) -> None:
        """End a scan: delete the rows that it did not come across."""
        if self.scan and self.scan.sweeps:
            transaction, merge = self._begin(deletion_vectors)
            with transaction.discarded_on_error():
                self.scan.sweep(self.index(), merge)
            if not merge.is_empty:
                self._commit(merge, self.position)

    def _begin(self, deletion_vectors: bool) -> tuple[Transaction, Merge]:
        self.catch_up()
        metadata = self.snapshot.metadata
        if deletion_vectors != Layout.of(metadata).deletion_vectors:
            metadata = Layout(metadata.schema, metadata.partition_columns, deletion_vectors).applied_to(metadata, {})
        transaction = Transaction(self.table, self.snapshot, metadata)
        return transaction, Merge(transaction, self._key)

    def _apply(self, buffer: RowBuffer, merge: Merge) -> None:
        gaps = Gaps.SKIP if self.scan else Gaps.NULL if self.has_own_log else None
        application = Application(buffer, self.index(), merge, self.is_exact, gaps)
        application.run()
        for column, count in application.unknown_values().items():
            if count:
                message = "%s: %s is NULL in %s rows: the log left it out as unchanged, and the table never had it"
                logger.warning(message, self.snapshot.metadata.name, column, count)

    def _commit(self, merge: Merge, position: Position) -> None:
        assert self.origin
        self._must_take_version = False
        description = self.scan.description if self.scan else "Changes from the source's log"
        self.snapshot = merge.commit(as_applications(self.origin.stream, self.position | position), description)
        logger.debug("%s: version %s: %s", self.snapshot.metadata.name, self.snapshot.version, merge)
