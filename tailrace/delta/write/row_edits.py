"""Counting the rows that one commit changes, and labelling them for the change feed."""

import time
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tailrace.delta.files.encodings import large_columns
from tailrace.delta.log.actions import DataFile
from tailrace.delta.schema.types import with_change_type
from tailrace.delta.write.transaction import Transaction


class RowEdits:
    """What a mirror's MERGE and a user's UPDATE, DELETE or MERGE have in common. Each adds its way to find rows.

    Delta reads a commit's feed from its change files if it has any, and otherwise from the files that it adds and
    removes. So a commit that only inserts rows or removes whole files needs no change file, and gets none. The price is
    an order: single rows are updated and deleted first. One that came later would start a change file that lacks the
    earlier inserts, and so it is refused.
    """

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.inserted = 0
        self.updated = 0
        self.deleted = 0
        self._started = time.monotonic()

    @property
    def is_empty(self) -> bool:
        return not (self.inserted or self.updated or self.deleted)

    def remove_files(self, files: Iterable[DataFile]) -> bool:
        """Delete all rows of these files. Return False, and do nothing, if the commit has a change file already."""
        if self.transaction.changes.row_count:
            return False
        for file in files:
            self.transaction.remove(file)
            self.deleted += file.live_rows
        return True

    def insert(self, rows: pa.Table) -> None:
        self.transaction.insert(rows)
        if self.transaction.changes.row_count:
            self._record_inserts(with_change_type(rows, "insert"))
        self.inserted += len(rows)

    def _record_inserts(self, images: pa.Table) -> None:
        self.transaction.changes.write(images)

    def _count_updates(self, before: pa.Table, after: pa.Table) -> list[pa.Table]:
        """Return the images for the change file.

        Rows with large values get their two images side by side, so that both fall into one row group, whose dictionary
        holds an unchanged value once.
        """
        self._require_complete_feed(before)
        self.updated += len(after)
        images = [with_change_type(before, "update_preimage"), with_change_type(after, "update_postimage")]
        if before.schema != after.schema or not large_columns(both := pa.concat_tables(images)):
            return images
        return [both.take(np.arange(2 * len(after)).reshape(2, -1).T.ravel())]

    def _count_deletes(self, before: pa.Table) -> pa.Table:
        """Return the images for the change file."""
        self._require_complete_feed(before)
        self.deleted += len(before)
        return with_change_type(before, "delete")

    def _require_complete_feed(self, rows: pa.Table) -> None:
        if len(rows) and not self.is_empty and not self.transaction.changes.row_count:
            raise RuntimeError("Rows must be updated and deleted before any is inserted or a file is removed.")

    def _finish_files(self) -> dict[str, int]:
        """Return the times that the commit's metrics report."""
        scanned = time.monotonic()
        self.transaction.finish_files()
        ended = time.monotonic()
        spans = {"execution": ended - self._started, "scan": scanned - self._started, "rewrite": ended - scanned}
        return {f"{name}TimeMs": round(seconds * 1000) for name, seconds in spans.items()}

    def _merge_metrics(self, source_rows: int) -> dict[str, int]:
        transaction = self.transaction
        return {
            "numSourceRows": source_rows,
            "numOutputRows": transaction.data.row_count,
            "numTargetRowsInserted": self.inserted,
            "numTargetRowsUpdated": self.updated,
            "numTargetRowsDeleted": self.deleted,
            "numTargetRowsCopied": transaction.copied_rows,
            "numTargetFilesAdded": len(transaction.data.files),
            "numTargetFilesRemoved": len(transaction.removed) - len(transaction.masked),
            "numTargetDeletionVectorsAdded": len(transaction.masked),
            "numTargetChangeFilesAdded": len(transaction.changes.files),
        }
