"""Comparing a table with rows read from its source, while the source goes on changing.

The rows were read at some point between two watermarks. The log's changes between the watermarks are applied to those
rows, and the table is committed up to the high watermark. Both then stand at the same position, so whatever a MERGE of
the two would change is a true difference.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.stream.messages import DELETE, INSERT, IncrementalStart, RowChanges, SnapshotStart, Truncate
from tailrace.stream.positions import Position
from tailrace.warehouse.signals import VerifyResult
from tailrace_sinks.mirror.merge.applier import IfRowMissing, MergeApplier
from tailrace_sinks.mirror.merge.net_changes import partial_key_changes
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer
from tailrace_sinks.mirror.merge.spill import Spilled, SpillFile
from tailrace_sinks.mirror.snapshot.incremental import delete_unseen
from tailrace_sinks.mirror.table_writer import TableWriter
from tailrace_sinks.mirror.verify.dry_run import DryRunMerge


class Comparison:
    def __init__(self, table: TableWriter, start: SnapshotStart | IncrementalStart) -> None:
        self.name = table.name
        self.table = table
        table.must_check_files = True
        self._key = start.table.key
        schema = start.table.schema
        self.rows = PendingChanges(schema, self._key)
        self.later = PendingChanges(schema, self._key)
        # A blocking snapshot says which transactions it holds. A chunk holds all that came before it in the stream, so
        # every change that comes after it is applied.
        self._is_whole = isinstance(start, SnapshotStart)
        self._already_applied = start.position if self._is_whole else Position()
        self.high_watermark: Position | None = None
        """Set once all of `rows` have arrived. They can be compared when the stream has passed this position."""
        self.is_read = False
        self._passed_over: list[pa.RecordBatch] = []
        self._dry_run = DryRunMerge(self._key)
        self._seen_file = SpillFile()
        self._seen: list[Spilled] = []
        if not self._key:
            self.rows.empty_table()

    def add(self, event: RowChanges | Truncate) -> None:
        if isinstance(event, RowChanges) and self._key:
            self._note_seen(event.rows)
            if event.are_upserts:  # A `where` may have judged these by a lookup that came after the high watermark.
                self.pass_over(event.rows.filter(self._already_applied.covers_each(event.origin, event.transactions)))
        if self.rows.buffer or self._is_whole:
            self.later.add(event, self._already_applied)

    def pass_over(self, rows: pa.RecordBatch) -> None:
        """Leave out rows for which it is unknown whether they were read before a change, such as a cascade.

        It needs a key.
        """
        self._note_seen(rows)
        self._passed_over += [rows] if self.rows.buffer or self._is_whole else []

    def add_rows(self, rows: pa.RecordBatch) -> None:
        self.rows.add_rows(rows)
        if self._key:
            self._note_seen(rows)

    def compare(self) -> None:
        """Compare the rows that have arrived. The table must have committed all of the stream so far."""
        if expected := self._overlaid():
            for rows in self._passed_over:
                expected.append(BufferedImages(rows, np.full(len(rows), DELETE, np.uint8), {}))
            self._dry_run.counts_deletes = not self._key
            with self.table.locked():
                MergeApplier(
                    expected, self.table.index(), self._dry_run, IfRowMissing.SKIP if self._key else None, exact=False
                ).run()
        self._forget_rows()

    def verify_result(self) -> VerifyResult:
        self.compare()
        if self._key:
            self._dry_run.counts_deletes = True
            with self.table.locked():
                delete_unseen(self.table.index(), self._key, self._seen_keys(), self._dry_run)
        self._dry_run.verify_result.rows = self.table.snapshot.row_count
        return self._dry_run.verify_result

    def abandon(self) -> None:
        self.rows.clear()
        self.later.clear()
        self._seen_file.close()

    def _forget_rows(self) -> None:
        self.rows.clear()
        self.later.clear()
        self.high_watermark = None
        self._passed_over = []

    def _overlaid(self) -> RowBuffer | None:
        expected = self.rows.buffer
        later = self.later.buffer
        if not (expected and later):
            return expected
        if later.replaces_table:
            self.rows.empty_table()
            expected.close()
            expected = self.rows.buffer
            assert expected
        elif later.replaces_part:
            self.rows.empty_part(later.replaces_part)
            expected.close()
            expected = self.rows.buffer
            assert expected
            expected.replaces_part = None  # The rows may be only one chunk of that part.
        for rows, operations, unchanged, _ in later.pieces():
            # If an update changed a row's key and left values out, the row's expected values are unknown. So it is not
            # compared. Nor is a row that a `where` has looked up, perhaps after the high watermark.
            unknown = partial_key_changes(rows, operations, unchanged, self._key)
            for mask in unchanged.values():
                unknown |= mask & (operations == INSERT)
            expected.append(BufferedImages(rows, np.where(unknown, np.uint8(DELETE), operations), unchanged))
            if later.has_spilled:
                expected.spill()
        return expected

    def _note_seen(self, rows: pa.RecordBatch) -> None:
        if len(rows):
            self._seen.append(self._seen_file.write(rows.select(self._key)))

    def _seen_keys(self) -> Iterator[pa.RecordBatch]:
        return map(self._seen_file.read, self._seen)
