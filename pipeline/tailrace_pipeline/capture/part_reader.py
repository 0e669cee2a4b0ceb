"""Reading the stale part of a table, while the rest of it and all other tables keep streaming."""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from tailrace.base.timers import Deadline
from tailrace.config.sources import SourceConfig
from tailrace.stream.evaluation import Undecidable, meets
from tailrace.stream.lifecycle import Streaming
from tailrace.stream.messages import (
    Blocked,
    PartRead,
    RereadRequired,
    SchemaChange,
    SnapshotEnd,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.shards import is_merged
from tailrace.stream.state import KnownTable
from tailrace_connectors.merging.source import MergingSource
from tailrace_connectors.source import Partitioned, Source
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.pacing import LoadPauses

_SLICE_SECONDS: Final = 1.0
"""For how long rows are read before the log is, and for how long at most the log is then read."""
_RETRY_SECONDS: Final = 1.0
_SHORT_READ_SECONDS: Final = 0.02


def stale_tables(tables: Iterable[KnownTable], source: Source) -> list[KnownTable]:
    """Return the tables whose stale part is due. During an incremental snapshot, it waits for the end."""
    stale = (known for known in tables if known.table.stale and type(known.phase) is Streaming)
    if isinstance(source, MergingSource):
        return [known for known in stale if source.has_due_shards(known.table)]
    return [known for known in stale if not is_merged(known.table)]


@dataclass
class _Read:
    known: KnownTable
    """The table as it was when the read began. Any change to it cancels the read."""
    snapshot: Generator[SnapshotMessage]
    messages: Iterator[SnapshotMessage]
    end: SnapshotEnd | None = None


class PartReader:
    """Reads one part at a time, in one transaction at the source. Each call of `go_on` takes only a slice of time."""

    def __init__(self, stream: StreamEmitter, config: SourceConfig) -> None:
        self._stream = stream
        self._rate = config.snapshot_rows_per_second
        self._pauses = LoadPauses(stream.source, config, stream.state)
        self._read: _Read | None = None
        self._next_rows_at = 0.0
        self._failed_at: dict[str, float] = {}
        self._noticed: dict[str, tuple[KnownTable, Position]] = {}
        """By name, each table with a stale part, and the end of the source's log when it was first seen like that."""

    def go_on(self) -> bool:
        """Take the next step. Return False if a part cannot be read just now, as when its table has changed again."""
        stream = self._stream
        if not self._read and time.monotonic() >= self._pauses.ends_at:
            self._read = self._begin()
        read = self._read
        if read and read.end and stream.has_passed(read.end.position | read.end.high_watermark):
            self._finish(read, read.end)
        elif read and not read.end and not self._is_held_back():
            if not self._send_slice(read):
                self._failed_at[read.known.table.name] = time.monotonic()
                self.close()
                return False
            self._catch_up()
        else:
            stream.read_log(_SHORT_READ_SECONDS)
        return True

    def drop_if_cancelled(self) -> None:
        """End the source's transaction if the table has changed. Call this before each step of the capture."""
        if self._read and self._stream.state.tables.get(self._read.known.table.name) is not self._read.known:
            self.close()

    def close(self) -> None:
        read = self._read
        self._read = None
        if read:
            read.snapshot.close()

    def _begin(self) -> _Read | None:
        """A part may be found stale while the stream is behind. The log's older changes within its bounds then belong
        to the partitions that were there before, so the stream must pass them before the read begins."""
        stream = self._stream
        stale = {known.table.name: known for known in stale_tables(stream.state.tables.values(), stream.source)}
        self._noticed = {name: seen for name, seen in self._noticed.items() if stale.get(name) is seen[0]}
        if new := [name for name in stale if name not in self._noticed]:
            head = stream.source.head()
            self._noticed |= {name: (stale[name], head) for name in new}
        for name, (known, head) in self._noticed.items():
            has_rested = time.monotonic() >= self._failed_at.get(name, 0) + _RETRY_SECONDS
            if has_rested and stream.has_passed(known.position | head):
                assert isinstance(stream.source, Partitioned)
                snapshot = stream.source.snapshot_part(known.table)
                return _Read(known, snapshot, self._pauses.timing(snapshot))
        return None

    def _is_held_back(self) -> bool:
        return time.monotonic() < self._next_rows_at

    def _send_slice(self, read: _Read) -> bool:
        """Return False if the snapshot has failed."""
        deadline = Deadline(_SLICE_SECONDS)
        for message in read.messages:
            match message:
                case Blocked():
                    self._stream.refuse(message)
                    break
                case SnapshotEnd():
                    read.end = message
                    read.snapshot.close()
                    self._pauses.begin_if_busy()
                    return True
                case SnapshotStart():
                    # The log's reader may have met a new partition before it knew the partition's table.
                    self._stream.close_log()
                    self._stream.send(PartRead(message))
                case SnapshotRows(name, _) if doubt := _why_misplaced(message, read.known.table):
                    self._stream.send(RereadRequired(name, doubt))
                    break
                case SnapshotRows(_, rows):
                    self._stream.send(PartRead(message))
                    self._next_rows_at = time.monotonic() + len(rows) / self._rate if self._rate else 0
                    if deadline.has_passed or self._is_held_back() or self._stream.stop.is_set():
                        return True
        return False

    def _catch_up(self) -> None:
        stream = self._stream
        head = stream.source.head()
        deadline = Deadline(_SLICE_SECONDS)
        while not (stream.has_passed(head) or deadline.has_passed or stream.stop.is_set()):
            stream.read_log(_SHORT_READ_SECONDS)

    def _finish(self, read: _Read, end: SnapshotEnd) -> None:
        stream = self._stream
        table = read.known.table
        if isinstance(stream.source, MergingSource):
            shards, change = stream.source.end_part()
        else:
            shards = None
            same = {name: name for name in table.schema.names}
            change = SchemaChange(table, replace(table, stale=None), same, keeps_columns=True)
        stream.send(PartRead(end, shards))
        if change:
            stream.send(change)
        else:
            self._failed_at[table.name] = time.monotonic()
        self.close()


def _why_misplaced(message: SnapshotRows, table: SourceTable) -> str | None:
    """The capture checks this itself, so that the part is still stale when the re-read of the table begins."""
    assert table.stale
    try:
        is_inside = meets(message.rows, table.stale.rows).all()
    except Undecidable as doubt:
        return f"one of its partitions changed, and {doubt}"
    return None if is_inside else "one of its partitions holds a row that lies outside its bounds"
