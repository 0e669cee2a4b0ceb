"""One table's changes that wait for a commit. It also knows where the last whole transaction among them ends."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.stream.conditions import NO_ROW, Condition, any_of
from tailrace.stream.messages import INSERT, RowChanges, Truncate
from tailrace.stream.positions import Position, TransactionId
from tailrace_sinks.mirror.merge.foreign_key_action import ACTION_BYTES, ForeignKeyAction
from tailrace_sinks.mirror.merge.latest_change import LatestChange
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged, partial_key_changes
from tailrace_sinks.mirror.merge.parts import images_outside
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, Ordinals, RowBuffer
from tailrace_sinks.mirror.merge.stamps import Emptying, Stamps


class _Whole(NamedTuple):
    buffer: RowBuffer | None = None
    images: int = 0
    actions: int = 0
    emptyings: int = 0
    latest: LatestChange = LatestChange()


class PendingChanges:
    def __init__(self, schema: pa.Schema, key: tuple[str, ...]) -> None:
        self._schema = schema
        self._key = key
        self.buffer: RowBuffer | None = None
        self.last_transaction: TransactionId | None = None
        self.first_partial_image: TransactionId | None = None
        """The first transaction that left values out of an update."""
        self.first_partial_key_change: TransactionId | None = None
        """The first transaction that left values out of an update which also changed the row's key."""
        self.first_adjusted_key: TransactionId | None = None
        """The first transaction whose key may have been adjusted to fit its type, and so may equal another row's."""
        self.has_upserts = False
        self.actions: list[ForeignKeyAction] = []
        """Foreign-key actions whose rows have yet to be found."""
        self.is_checked = False
        """Set once all the logged rows are here and have been checked. After that, only cascades add rows."""
        self.latest = LatestChange()
        self.stamps: list[Stamps] = []
        """Those of each batch that has brought changes. There are some only if the table keeps a history."""
        self.emptyings: list[Emptying] = []
        """A history needs the rows before a TRUNCATE too. So there it leaves the buffer as it is, and waits here."""
        self._whole = _Whole()

    @property
    def bytes_in_memory(self) -> int:
        return (self.buffer.bytes_in_memory if self.buffer else 0) + len(self.actions) * ACTION_BYTES

    def add(
        self, event: RowChanges | Truncate, already_applied: Position, ordinal: int = 0, stamps: Stamps | None = None
    ) -> None:
        """Buffer the event's rows, except those of transactions that are `already_applied`.

        Skipping those is what makes it harmless to replay the log. `ordinal` is the number from which the event's batch
        counts its rows, which orders them against foreign-key actions. Pass `stamps` for a table with a history.
        """
        if isinstance(event, Truncate):
            if not already_applied.covers(event.transaction):
                if stamps:
                    self.note_stamps(stamps)
                    self.buffer = self.buffer or RowBuffer(self._schema, self._key)
                    self.emptyings.append(Emptying(event.sequence, event.part))
                elif event.part is None:
                    self.empty_table()
                else:
                    self.empty_part(event.part)
                self.last_transaction = event.transaction
            return
        new = ~already_applied.covers_each(event.origin, event.transactions)
        if not new.any():
            return
        buffer = self._buffer_for(event.rows)
        buffer.whole_before &= event.whole_before
        self.has_upserts |= event.are_upserts
        unchanged = {column: mask[new] for column, mask in event.unchanged.items()}
        rows = event.rows if new.all() else event.rows.filter(new)
        is_ordered = event.has_parents or stamps
        sequence = ordinal + event.sequence[new] if is_ordered and event.sequence is not None else ordinal
        if stamps:
            self.note_stamps(stamps)
        buffer.append(BufferedImages(rows, event.operations[new], unchanged, sequence))
        self.last_transaction = TransactionId(event.origin, int(event.transactions[-1]))
        if not self.first_adjusted_key and any(map(event.adjusted.get, self._key)):
            self.first_adjusted_key = TransactionId(event.origin, int(event.transactions[new][0]))
        if unchanged and not self.first_partial_key_change:
            numbers = event.transactions[new]
            partial = numbers[np.logical_or.reduce(list(unchanged.values()))]
            moves = numbers[partial_key_changes(rows, event.operations[new], unchanged, self._key)]
            if len(partial) and not self.first_partial_image:
                self.first_partial_image = TransactionId(event.origin, int(partial[0]))
            self.first_partial_key_change = TransactionId(event.origin, int(moves[0])) if len(moves) else None

    def add_rows(self, rows: pa.RecordBatch, ordinal: Ordinals = 0) -> None:
        """Buffer rows of a snapshot, as inserts."""
        self._buffer_for(rows).append(BufferedImages(rows, np.full(len(rows), INSERT, np.uint8), {}, ordinal))

    def note_stamps(self, stamps: Stamps) -> None:
        if not (self.stamps and self.stamps[-1] is stamps):
            self.stamps.append(stamps)

    def empty_table(self) -> None:
        self.buffer = RowBuffer(self._schema, self._key)
        self.buffer.replaces_table = True

    def empty_part(self, part: Condition) -> None:
        """Delete the rows that meet the condition, both stored and buffered. The old buffer stays for a rollback."""
        buffer = RowBuffer(self._schema, self._key)
        buffer.replaces_part = part
        if earlier := self.buffer:
            buffer.whole_before = earlier.whole_before
            buffer.replaces_table = earlier.replaces_table
            buffer.replaces_part = None if earlier.replaces_table else any_of([earlier.replaces_part or NO_ROW, part])
            for images in images_outside(earlier, part):
                buffer.append(images)
                if earlier.has_spilled:
                    buffer.spill()
        self.buffer = buffer

    def mark_whole(self) -> None:
        """Note that everything buffered so far belongs to whole transactions.

        `drop_unfinished` goes back to this point.
        """
        count = self.buffer.count if self.buffer else 0
        self._whole = _Whole(self.buffer, count, len(self.actions), len(self.emptyings), self.latest)

    def drop_unfinished(self) -> None:
        self.buffer, count, actions, emptyings, self.latest = self._whole
        del self.emptyings[emptyings:]
        del self.actions[actions:]
        if self.buffer:
            self.buffer.cut_back_to(count)

    def spill(self) -> None:
        if self.buffer:
            self.buffer.spill()

    def clear(self) -> None:
        if self.buffer:
            self.buffer.close()
        self.buffer = None
        self.actions = []
        self.is_checked = False
        self.latest = LatestChange()
        self.stamps = []
        self.emptyings = []
        self._whole = _Whole()
        self.last_transaction = None
        self.first_partial_image = None
        self.first_partial_key_change = None
        self.first_adjusted_key = None
        self.has_upserts = False

    def _buffer_for(self, rows: pa.RecordBatch) -> RowBuffer:
        if rows.schema != self._schema:
            raise ReplicaDiverged("the log's columns differ from the table's")
        self.buffer = self.buffer or RowBuffer(self._schema, self._key)
        return self.buffer
