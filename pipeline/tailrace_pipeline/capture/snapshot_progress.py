"""Noting in the catalog how far each snapshot or re-read has got, for `status` and the metrics."""

import time

from tailrace.catalog.source_progress import SnapshotProgress, SourceProgress
from tailrace.stream.messages import (
    ChunkEnd,
    IncrementalStart,
    Message,
    SmallTables,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
)

_SAVE_SECONDS = 1.0
_QUICK_ROWS = 10_000


class SnapshotMeter:
    """Counts each snapshot's rows, and saves the count now and then.

    A small table that is read quickly is never saved.
    """

    def __init__(self, progress: SourceProgress) -> None:
        self._progress = progress
        self._saved = progress.snapshots()
        self._counts = dict(self._saved)
        self._saved_at = time.monotonic()
        self._blocking: str | None = None

    def watch(self, message: Message) -> None:
        match message:
            case SnapshotStart(table) | IncrementalStart(table):
                self._blocking = table.name if isinstance(message, SnapshotStart) else None
                self._counts[table.name] = SnapshotProgress(0, message.estimated_rows or None)
                self._saved_at = time.monotonic()
                if table.name in self._saved or not self._blocking or (message.estimated_rows or 0) > _QUICK_ROWS:
                    self._save(table.name)
            case SmallTables(tables):
                for whole in tables:
                    self.watch(whole.start)
                    for rows in whole.rows:
                        self.watch(rows)
                    self.watch(whole.end)
            case SnapshotRows(name):
                read, estimated = self._counts.get(name, SnapshotProgress(0, None))
                self._counts[name] = SnapshotProgress(read + len(message.rows), estimated)
                # An incremental snapshot resumes at a chunk's end after a restart, so its count is saved only there.
                if name == self._blocking:
                    self._save_if_due(name)
            case ChunkEnd(name, cursor) if cursor is not None:
                self._save_if_due(name)
            case ChunkEnd(name) | SnapshotEnd(name) if name in self._saved:
                self._save(name)

    def _save_if_due(self, name: str) -> None:
        is_first = name in self._saved and not self._saved[name].rows_read
        if name in self._counts and (is_first or time.monotonic() - self._saved_at >= _SAVE_SECONDS):
            self._save(name)

    def _save(self, name: str) -> None:
        self._saved[name] = self._counts[name]
        self._saved_at = time.monotonic()
        self._progress.save_snapshot(name, self._saved[name])
