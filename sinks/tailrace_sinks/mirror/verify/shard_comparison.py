"""Comparing a merged table with its source, a few shards at a time. The rows of other shards count for nothing."""

import numpy as np

from tailrace.base.fingerprints import keys_of
from tailrace.delta.files.reader import Reader
from tailrace.index.key_map import NONE
from tailrace.stream.conditions import NO_ROW, Condition, Not
from tailrace.stream.messages import IncrementalStart, SnapshotStart
from tailrace.warehouse.signals import VerifyResult
from tailrace_sinks.mirror.merge.applier import MergeApplier, delete_stored
from tailrace_sinks.mirror.merge.parts import stored_inside
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer
from tailrace_sinks.mirror.table_writer import TableWriter
from tailrace_sinks.mirror.verify.comparison import Comparison


class ShardComparison(Comparison):
    def __init__(self, table: TableWriter, start: SnapshotStart | IncrementalStart) -> None:
        super().__init__(table, start)
        self.shards: Condition = NO_ROW
        """The shards whose rows have arrived."""

    def go_on(self, start: SnapshotStart) -> None:
        """Begin on the next shards. The differences found so far stay."""
        self._forget_rows()
        self._seen = []
        self._already_applied = start.position

    def compare(self) -> None:
        table = self.table
        if self._key:
            super().compare()
        with table.locked():
            reader = Reader(table.table, table.snapshot)
            index = table.index()
            stored = stored_inside(reader, self.shards)
            self._dry_run.verify_result.rows += sum(len(numbers) for _, numbers in stored)
            self._dry_run.counts_deletes = True
            if self._key:
                found = [index.find(keys_of(rows, self._key), are_distinct=True) for rows in self._seen_keys()]
                seen = np.unique(np.concatenate([np.empty(0, np.int64), *found]))
                delete_stored(reader, stored, index.places(seen[seen != NONE]), self._dry_run)
            elif expected := self._overlaid():
                MergeApplier(expected, index, self._dry_run, exact=False, reader=reader).run()
        self._forget_rows()

    def verify_result(self) -> VerifyResult:
        return self._dry_run.verify_result

    def _overlaid(self) -> RowBuffer | None:
        if not self._key and not self.rows.buffer:
            self.rows.empty_table()
        if not super()._overlaid():
            return None
        self.rows.empty_part(Not(self.shards))
        expected = self.rows.buffer
        assert expected
        expected.replaces_table = False
        expected.replaces_part = None if self._key else self.shards
        return expected
