"""Taking snapshots of a source's tables, while the other tables keep streaming.

An incremental snapshot works as in DBLog. Each chunk is read in a short transaction, which sees all that the stream has
carried so far and nothing beyond the chunk's high watermark. The log between the two is applied over the chunk as
upserts, and the next chunk is read only once the stream has passed that watermark.

A blocking snapshot reads a table in one transaction. It takes turns with the log, and the apply side holds that table's
changes back until the snapshot's end.
"""

import contextlib
import logging
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tailrace.config.sources import SourceConfig
from tailrace.stream.lifecycle import InBlockingSnapshot
from tailrace.stream.messages import (
    Blocked,
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    Resume,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    VerifyPart,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import IS_NEW
from tailrace_connectors.source import ReadsSideBySide
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.pacing import LoadPauses
from tailrace_pipeline.capture.scheduler import Scheduler
from tailrace_pipeline.capture.small_tables import SLICE_SECONDS_PER_TABLE, SmallTableReader
from tailrace_pipeline.capture.steps import Chunk, Snapshot

logger = logging.getLogger(__name__)

_SLICE_SECONDS = 1.0
"""How long a blocking snapshot runs before the log is read, and for how long at most the log is then read."""
_SHORT_READ_SECONDS = 0.02


class Snapshotter:
    def __init__(self, stream: StreamEmitter, scheduler: Scheduler, config: SourceConfig) -> None:
        self._stream = stream
        self._source = stream.source
        self._scheduler = scheduler
        self._rate = config.snapshot_rows_per_second
        self._chunk_rows = min(config.snapshot_chunk_rows, self._rate or config.snapshot_chunk_rows)
        self._next_rows_at = 0.0
        """When the rate limit allows more rows to be read."""
        self._slice_ends_at = 0.0
        self._connections = 1 if self._rate else config.snapshot_connections
        self._small_tables = SmallTableReader(stream, scheduler, self._chunk_rows, self._connections, self._rate)
        self._pauses = LoadPauses(stream.source, config, stream.state)

    def start(self, step: Snapshot) -> None:
        """Start at most one incremental snapshot, and take a blocking one of the tables that need no chunks."""
        scheduler = self._scheduler
        is_free = step.may_start_incremental
        if not self._small_tables.read(scheduler.due(step.tables)):
            return
        blocking = []
        for table in scheduler.due(step.tables):  # Some may have been refused since the step was picked.
            if scheduler.is_large(table.name) and not is_free:
                continue
            start = self.plan(table) if scheduler.may_be_incremental(table.name) else None
            scheduler.note_plan(table.name, must_wait=isinstance(start, IncrementalStart) and not is_free)
            if start is None:
                blocking.append(table)
            elif isinstance(start, Blocked):
                self._stream.refuse(start)
            elif is_free:
                reason = scheduler.note_start(start.table.name, is_incremental=True)
                self._stream.send(replace(start, reason=reason.text, cause=reason.cause))
                is_free = False
        if blocking:
            self._take_blocking(blocking)
            self._pauses.begin_if_busy()
            if scheduler.due(blocking[1:]):
                self._sit_out_pause()
        scheduler.note_left_over(blocking[1:])

    def go_on(self, step: Chunk) -> bool:
        """Take an incremental snapshot a step further. Return False if its table cannot be read just now."""
        table = step.known.table
        progress = step.phase.progress
        if not self.await_log(step.known.position, progress.high_watermark):
            return True
        if not progress.is_read:
            connections = self._connections if self._scheduler.is_first(table.name) else 1
            return self.read_chunk(table, progress.cursor, connections=connections) is not None
        self._stream.send(IncrementalEnd(table.name))
        self._scheduler.note_end(table.name, step.phase.reason.cause)
        return True

    def plan(self, table: SourceTable) -> IncrementalStart | Blocked | None:
        """Return None if the table needs a blocking snapshot."""
        return self._source.begin_incremental_snapshot(table, self._chunk_rows)

    def await_log(self, *watermarks: Position) -> bool:
        """Return True if the stream has passed the watermarks and neither the rate limit nor a pause is in the way.

        Otherwise read the log.
        """
        is_allowed = time.monotonic() >= max(self._next_rows_at, self._pauses.ends_at)
        if all(map(self._stream.has_passed, watermarks)) and is_allowed:
            return True
        self._stream.read_log(_SHORT_READ_SECONDS)
        return False

    def read_chunk(
        self, table: SourceTable, cursor: str | None, *, connections: int = 1, for_verify: bool = False
    ) -> ChunkEnd | None:
        """Send the next chunk, and return its end.

        Return None if the table is locked, or its definition has changed.
        """
        if connections > 1 and isinstance(self._source, ReadsSideBySide):
            self._stream.open_log()  # The log gets its connections before the ranges take what is left.
            messages = self._source.split_chunk(table, cursor, self._chunk_rows, connections)
        else:
            messages = self._source.chunk(table, cursor, self._chunk_rows)
        with contextlib.closing(messages):
            for message in messages if for_verify else self._pauses.timing(messages):
                if isinstance(message, Blocked):
                    self._stream.refuse(message)
                    break
                self._stream.send(VerifyPart(message) if for_verify else message)
                if isinstance(message, ChunkEnd):
                    self._pauses.begin_if_busy()
                    self._stream.read_log(0)
                    return message
                self._pace(message)
        self._next_rows_at = time.monotonic() + _SLICE_SECONDS
        return None

    def read_whole_for_verify(self, table: SourceTable) -> SnapshotEnd | None:
        """Send the whole table for a comparison, and return the snapshot's end. Return None if it was cut short."""
        stream = self._stream
        with stream.open_snapshot([table]) as messages:
            self._slice_ends_at = time.monotonic() + _SLICE_SECONDS
            for message in messages:
                if isinstance(message, Blocked):  # The copy itself is sound, so it goes on streaming.
                    logger.warning("%s cannot be compared just now: %s", table.name, message.reason)
                is_cancelled = stream.stop.is_set() or self._scheduler.is_paused(table.name)
                if isinstance(message, Blocked | Resume) or is_cancelled:
                    break
                stream.send(VerifyPart(message))
                if isinstance(message, SnapshotEnd):
                    return message
                if isinstance(message, SnapshotRows):
                    self._yield_to_log(message)
        return None

    def send_for_verify(self, messages: Iterable[SnapshotRows]) -> bool:
        """Send rows for a comparison, in turns with the log. Return False if that was cut short."""
        self._slice_ends_at = time.monotonic() + _SLICE_SECONDS
        for rows in messages:
            if self._stream.stop.is_set() or self._scheduler.is_paused(rows.table):
                return False
            self._stream.send(VerifyPart(rows))
            self._yield_to_log(rows)
        return not self._stream.stop.is_set()

    def _take_blocking(self, tables: Sequence[SourceTable]) -> None:
        """Take a blocking snapshot of the first table, and of as many others as its transaction can serve.

        Once the log has been read in between, that transaction is older than the stream. The remaining tables then wait
        for another snapshot.
        """
        stream = self._stream
        scheduler = self._scheduler
        reason = IS_NEW
        has_read_log = False
        with stream.open_snapshot(tables) as messages:
            self._slice_ends_at = time.monotonic() + _SLICE_SECONDS + SLICE_SECONDS_PER_TABLE * (len(tables) - 1)
            for message in self._pauses.timing(messages):
                match message:
                    case Blocked():
                        stream.refuse(message)
                    case Resume(table):
                        reason = scheduler.note_start(table.name, is_incremental=False)
                        stream.send(message)
                        scheduler.note_end(table.name, reason.cause)
                    case SnapshotStart(table):
                        reason = scheduler.note_start(table.name, is_incremental=False)
                        stream.send(replace(message, reason=reason.text, cause=reason.cause))
                    case SnapshotRows(name):
                        stream.send(message)
                        has_read_log |= self._yield_to_log(message)
                        if not isinstance(stream.state.phase_of(name), InBlockingSnapshot):
                            return
                    case SnapshotEnd(name):
                        stream.send(message)
                        scheduler.note_end(name, reason.cause, message.position | message.high_watermark)
                is_between_tables = not isinstance(message, SnapshotStart | SnapshotRows)
                if stream.stop.is_set() or (is_between_tables and has_read_log):
                    return

    def _sit_out_pause(self) -> None:
        while time.monotonic() < self._pauses.ends_at and not self._stream.stop.is_set():
            self._stream.read_log(_SHORT_READ_SECONDS)

    def _yield_to_log(self, rows: SnapshotRows) -> bool:
        """Read the log if the snapshot's time slice is over, or the rate limit holds it up. Return whether it did."""
        self._pace(rows)
        stream = self._stream
        now = time.monotonic()
        if self._next_rows_at <= now < self._slice_ends_at:
            return False
        head = self._source.head()
        stream.read_log(0)
        while not stream.stop.is_set():
            self._scheduler.poll_pauses_if_due()
            if self._scheduler.is_paused(rows.table):
                self._next_rows_at = 0.0
            ends_at = self._next_rows_at if stream.has_passed(head) else max(self._next_rows_at, now + _SLICE_SECONDS)
            if time.monotonic() >= ends_at:
                break
            stream.read_log(_SHORT_READ_SECONDS)
        self._slice_ends_at = time.monotonic() + _SLICE_SECONDS
        return True

    def _pace(self, rows: SnapshotRows) -> None:
        if self._rate:
            earliest = time.monotonic() - _SLICE_SECONDS
            self._next_rows_at = max(self._next_rows_at, earliest) + (len(rows.rows) + rows.filtered_out) / self._rate
