"""Committing a snapshot, whether it is the first or a re-read."""

import contextlib
import logging

import numpy as np
import pyarrow as pa

from sinks.binlog.application import Application, slices
from sinks.binlog.net_changes import DuplicateKey
from sinks.binlog.origin import Origin, as_applications
from sinks.binlog.row_buffer import RowBuffer
from tailrace.changes import INSERT, SnapshotEnd, SnapshotStart
from tailrace.delta.layout import Layout
from tailrace.delta.merge import Merge
from tailrace.delta.table import DeltaTable
from tailrace.delta.transaction import Transaction
from tailrace.errors import DamagedData, UnsupportedTable
from tailrace.index.key_index import KeyIndex
from tailrace.positions import Position

logger = logging.getLogger(__name__)


class Load:
    """A snapshot on its way in. It becomes one commit that holds only its difference from the table."""

    def __init__(self, table: DeltaTable, start: SnapshotStart, layout: Layout) -> None:
        self.name, self._start, self._layout = start.table.name, start, layout
        snapshot = table.log.snapshot()
        self._transaction = Transaction(table, snapshot, layout.applied_to(snapshot.metadata, {}))
        origin = Origin.of(snapshot.metadata)
        # The stored rows may not be unique under a new key, but they can always be compared whole.
        key = start.table.key if origin and origin.key == start.table.key else ()
        self._merge, self._buffer = Merge(self._transaction, key), None
        if snapshot.files and layout.keeps_files_of(snapshot.metadata):
            self._buffer = RowBuffer(layout.schema, key)
            self._buffer.replaces_table = True
        else:
            self._merge.remove_files(snapshot.files.values())

    @property
    def bytes_in_memory(self) -> int:
        return self._buffer.bytes_in_memory if self._buffer else 0

    def add(self, rows: pa.RecordBatch) -> None:
        if self._buffer:
            self._buffer.append(rows, np.full(len(rows), INSERT, np.uint8), {})
        else:
            self._merge.insert(pa.table(rows))

    def spill(self) -> None:
        if self._buffer:
            self._buffer.spill()

    def abandon(self) -> None:
        self._transaction.discard()

    def commit(self, end: SnapshotEnd, stream: str) -> Merge:
        """Commits even if no row differs, because the table's position and origin are new."""
        if self._buffer:
            with contextlib.closing(self._buffer) as buffer:
                try:
                    self._compare(buffer)
                except DamagedData as damage:
                    logger.warning("%s The table is rebuilt from the source.", damage.cause)
                    self._replace(buffer)
        transaction, described = self._transaction, self._start.table
        ceiling = Position() if end.ceiling == end.position else end.ceiling
        origin = Origin(stream, described.key, described.definition, ceiling)
        transaction.metadata = self._layout.applied_to(transaction.metadata, origin.properties())
        is_first = Origin.of(transaction.snapshot.metadata) is None
        description = "First snapshot" if is_first else f"Re-read: {self._start.reason}"
        self._merge.commit(as_applications(stream, end.position), description)
        return self._merge

    def _compare(self, buffer: RowBuffer) -> None:
        with self._transaction.discarded_on_error():
            try:
                Application(buffer, KeyIndex(self._transaction.reader, buffer.key), self._merge, exact=False).run()
                self._transaction.finish_files()
            except DuplicateKey:
                raise UnsupportedTable(
                    f"Two rows of {self.name} have the same key ({', '.join(buffer.key)}) in the table's types.",
                    "Change the keys that are zero dates or lie outside years 1 to 9999, or exclude the table.",
                ) from None

    def _replace(self, buffer: RowBuffer) -> None:
        """Reads none of the table's files."""
        failed = self._transaction
        self._transaction = Transaction(failed.table, failed.snapshot, failed.metadata)
        self._merge = Merge(self._transaction, buffer.key)
        self._merge.remove_files(failed.snapshot.files.values())
        ids = np.arange(buffer.count, dtype=np.int32)
        for part in slices(buffer.row_bytes(ids)):
            self._merge.insert(buffer.take(ids[part]))
