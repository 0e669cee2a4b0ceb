"""A table's part of the log that waits for a commit, and which of it is whole transactions."""

import numpy as np
import pyarrow as pa

from sinks.binlog.net_changes import Drift
from sinks.binlog.row_buffer import RowBuffer
from tailrace.changes import INSERT, RowChanges, Truncate
from tailrace.positions import Position, Transaction


class PendingChanges:
    def __init__(self, schema: pa.Schema, key: tuple[str, ...]) -> None:
        self._schema, self._key = schema, key
        self.buffer: RowBuffer | None = None
        self.last_transaction: Transaction | None = None
        self._whole: tuple[RowBuffer | None, int] = None, 0

    @property
    def bytes_in_memory(self) -> int:
        return self.buffer.bytes_in_memory if self.buffer else 0

    def add(self, event: RowChanges | Truncate, had: Position) -> None:
        """Transactions that the table `had` already are passed over, which makes a replay harmless."""
        if isinstance(event, Truncate):
            if not had.covers(event.transaction):
                self.empty_table()
                self.last_transaction = event.transaction
            return
        new = ~had.covers_each(event.origin, event.transactions)
        if not new.any():
            return
        buffer = self._buffer_for(event.rows)
        buffer.whole_before &= event.whole_before
        unchanged = {column: mask[new] for column, mask in event.unchanged.items()}
        buffer.append(event.rows if new.all() else event.rows.filter(new), event.operations[new], unchanged)
        self.last_transaction = Transaction(event.origin, int(event.transactions[-1]))

    def add_rows(self, rows: pa.RecordBatch) -> None:
        """Rows that were read from the source's table."""
        self._buffer_for(rows).append(rows, np.full(len(rows), INSERT, np.uint8), {})

    def empty_table(self) -> None:
        self.buffer = RowBuffer(self._schema, self._key)
        self.buffer.replaces_table = True

    def mark_whole(self) -> None:
        """Note that no transaction is half way in."""
        self._whole = self.buffer, self.buffer.count if self.buffer else 0

    def drop_unfinished(self) -> None:
        self.buffer, count = self._whole
        if self.buffer:
            self.buffer.cut_back_to(count)

    def spill(self) -> None:
        if self.buffer:
            self.buffer.spill()

    def clear(self) -> None:
        if self.buffer:
            self.buffer.close()
        self.buffer, self.last_transaction, self._whole = None, None, (None, 0)

    def _buffer_for(self, rows: pa.RecordBatch) -> RowBuffer:
        if rows.schema != self._schema:
            raise Drift("the log's columns differ from the table's")
        self.buffer = self.buffer or RowBuffer(self._schema, self._key)
        return self.buffer
