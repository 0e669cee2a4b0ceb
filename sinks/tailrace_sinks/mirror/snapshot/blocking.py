"""Committing a blocking snapshot, whether it is the table's first or a re-read."""

import contextlib
import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tailrace.delta.log.actions import Metadata
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import DamagedData, UnsupportedTable
from tailrace.index.key_index import KeyIndex
from tailrace.stream.conditions import Not
from tailrace.stream.messages import SnapshotEnd, SnapshotStart
from tailrace.stream.positions import Position
from tailrace.stream.source_metadata import as_applications, from_applications
from tailrace.stream.source_stamps import SourceStamp
from tailrace_sinks.mirror.merge.applier import MergeApplier, slices
from tailrace_sinks.mirror.merge.history.recorder import occasion
from tailrace_sinks.mirror.merge.net_changes import DuplicateKey, ReplicaDiverged
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer
from tailrace_sinks.mirror.schema.evolution import Evolution

logger = logging.getLogger(__name__)


class BlockingSnapshot:
    """A snapshot on its way in, which becomes one commit.

    If the table has rows that can be recognised, the new ones are buffered, and the commit holds only the difference.
    Otherwise they go straight to new data files, which replace the old ones.
    """

    def __init__(self, evolution: Evolution, start: SnapshotStart) -> None:
        self.name = start.table.name
        self.start = start
        self._evolution = evolution
        self._description = evolution.description(start.reason)
        self._tags = SourceStamp(start.read_at, is_snapshot=True).tags()
        described = start.table
        earlier = evolution.earlier
        self.later = PendingChanges(described.schema, described.key)
        """The table's changes that the log has brought during the snapshot."""
        # If the key has changed, the stored rows may not be unique under the new one. So they are compared as whole
        # rows.
        self.rows = PendingChanges(described.schema, described.key if earlier and earlier.key == described.key else ())
        self._transaction, self._merge = evolution.emptied(evolution.alter.metadata)
        if evolution.snapshot.files and evolution.keeps_rows:
            if start.keeps and earlier and earlier.key == described.key:
                self.rows.empty_part(Not(start.keeps))
            else:
                self.rows.empty_table()

    def add(self, rows: pa.RecordBatch) -> None:
        if self.rows.buffer:
            self.rows.add_rows(rows)
        else:
            self._merge.insert(pa.table(rows))

    def abandon(self) -> None:
        self._transaction.discard()
        self.rows.clear()
        self.later.clear()

    def commit(self, end: SnapshotEnd, stream: str, stopped_at: int, *, completes: bool) -> Merge:
        """Commit the snapshot, even if no row differs, because the table's position and source metadata are new.

        The last two arguments are those of the history's `Occasion`.
        """
        with occasion(self._evolution.table, stopped_at=stopped_at, completes=completes):
            return self._commit(end, stream)

    def _commit(self, end: SnapshotEnd, stream: str) -> Merge:
        evolution = self._evolution
        if not end.position.includes(from_applications(stream, evolution.snapshot.applications)):
            self.abandon()
            raise ReplicaDiverged("Kafka repeated a snapshot that the table had gone beyond")
        metadata = evolution.metadata(stream, Position() if end.high_watermark == end.position else end.high_watermark)
        applications = as_applications(stream, end.position)
        if self.rows.buffer:
            with contextlib.closing(self.rows.buffer) as buffer:
                try:
                    # Change the columns in a commit of their own, so that the next commit's feed shows only the values
                    # that changed.
                    if evolution.alter.rewrites_files or evolution.alter.summary():
                        with occasion(evolution.table, completes=False):
                            evolution.commit(metadata, stream, Position(), self._description)
                    evolution.retry_after_compaction(lambda: self._commit_difference(buffer, metadata, applications))
                    return self._merge
                except DamagedData as damage:
                    logger.warning("%s The table is rebuilt from the source.", damage.cause)
                    self._replace(buffer, metadata)
        evolution.retry_after_compaction(lambda: self._commit_replacement(metadata, applications))
        return self._merge

    def _commit_replacement(self, metadata: Metadata, applications: Mapping[str, int]) -> None:
        transaction = self._transaction
        snapshot = self._evolution.snapshot
        transaction.snapshot = snapshot
        transaction.metadata = metadata
        transaction.removed = list(snapshot.files.values())
        self._merge.commit(applications, self._description, self._tags)

    def _commit_difference(self, buffer: RowBuffer, metadata: Metadata, applications: Mapping[str, int]) -> None:
        evolution = self._evolution
        self._transaction = Transaction(evolution.table, evolution.snapshot, metadata)
        self._merge = Merge(self._transaction, buffer.key)
        with self._transaction.discarded_on_error():
            try:
                index = KeyIndex(self._transaction.reader, buffer.key)
                index.check_files()
                MergeApplier(buffer, index, self._merge, exact=False, reader=self._transaction.reader).run()
                self._transaction.finish_files()
            except DuplicateKey:
                raise UnsupportedTable(
                    f"Two rows of {self.name} have the same key ({', '.join(buffer.key)}) in the table's types.",
                    "Change the keys that do not fit their type, such as zero dates, or exclude the table.",
                ) from None
            self._merge.commit(applications, self._description, self._tags)

    def _replace(self, buffer: RowBuffer, metadata: Metadata) -> None:
        self._transaction, self._merge = self._evolution.emptied(metadata)
        ids = np.arange(buffer.count, dtype=np.int32)
        for part in slices(buffer.row_bytes(ids)):
            self._merge.insert(buffer.take(ids[part]))
