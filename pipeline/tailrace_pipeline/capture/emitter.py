"""The capture's end of a source's stream: the log's reader, the transport, and the state that the messages lead to."""

import contextlib
import time
from collections.abc import Callable, Generator, Sequence

from tailrace.base.cancellation import CancelScope
from tailrace.base.failpoints import failpoint
from tailrace.stream.messages import (
    Blocked,
    CapturedTables,
    ChangeBatch,
    IncrementalStart,
    Message,
    PartRead,
    RereadRequired,
    Resume,
    SchemaChange,
    SmallTables,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    VerifyPart,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause
from tailrace_connectors.source import LogReader, ReadsSideBySide, Source
from tailrace_pipeline.transport.base import Transport, has_only_rows

_REOPENS_LOG = StreamStart | CapturedTables | SchemaChange | SnapshotStart | SmallTables | IncrementalStart | Resume
"""The log's reader is reopened after these, because they change the tables or definitions that it was opened with."""


class StreamEmitter:
    """Every message leaves the capture through here. The log's reader is opened when it is needed."""

    def __init__(
        self, source: Source, transport: Transport, stop: CancelScope, watch: Callable[[Message], None]
    ) -> None:
        self.source = source
        self._side_by_side = source if isinstance(source, ReadsSideBySide) else None
        self.stop = stop
        self._transport = transport
        self._watch = watch
        self.state = transport.stream_state()
        self.state.restart()
        self.revision = 0
        """It rises whenever the state's tables may have changed, so that what is derived from them can be kept."""
        self._reader: LogReader | None = None
        self._blocked: dict[str, Blocked] = {}
        """The last `Blocked` that was sent for each table, so that the same one is not sent twice."""
        self._refused_at: dict[str, float] = {}
        self._busy_at = time.monotonic()

    @property
    def is_reading_log(self) -> bool:
        return self._reader is not None

    @property
    def idle_seconds(self) -> float:
        """Return for how long the stream has carried nothing but heartbeats."""
        return time.monotonic() - self._busy_at

    def has_passed(self, position: Position) -> bool:
        return self.state.position.includes(position)

    def send(self, message: Message) -> None:
        """Send a message that does not come from the log."""
        # A table that waits for a re-read stays with the open reader, which may still see it renamed. A paused one is
        # taken out.
        if isinstance(message, _REOPENS_LOG) or (isinstance(message, RereadRequired) and message.cause is Cause.PAUSE):
            self.close_log()
        match message:
            case SnapshotRows(_, rows) | VerifyPart(SnapshotRows(_, rows)) | PartRead(SnapshotRows(_, rows)):
                if not len(rows):  # A `where` has left none.
                    return
            case Blocked(name) if self._blocked.get(name) == message:
                return
            case Blocked(name):
                self._blocked[name] = message
            case SnapshotStart(table) | IncrementalStart(table) | Resume(table):
                self._blocked.pop(table.name, None)
            case SmallTables(tables):
                for whole in tables:
                    self._blocked.pop(whole.end.table, None)
            case CapturedTables():
                self._blocked.clear()
        self._emit(message)

    def refuse(self, blocked: Blocked) -> None:
        """Block a table that schema discovery had accepted. The scheduler then leaves it alone for a while."""
        self._refused_at[blocked.table] = time.monotonic()
        self.send(blocked)

    def take_refusals(self) -> dict[str, float]:
        """Return the tables that were refused since the last call, each with its time."""
        refusals = self._refused_at
        self._refused_at = {}
        return refusals

    def follow(self, tables: Sequence[SourceTable]) -> None:
        """Have the source's log carry exactly these tables."""
        self.close_log()
        for blocked in self.source.follow(tables):
            self.refuse(blocked)

    def open_snapshot(self, tables: Sequence[SourceTable]) -> contextlib.closing[Generator[SnapshotMessage]]:
        """Start a blocking snapshot at the source. The caller sends its messages."""
        self.close_log()
        self.release_connections()
        return contextlib.closing(self.source.snapshot(tables))

    def read_log(self, timeout: float) -> None:
        """Send on what has arrived from the log. This returns between two transactions, unless a stop cuts it short."""
        while not self.stop.is_set():
            message = self.open_log().read(timeout)
            if isinstance(message, Blocked):
                self.refuse(message)
            else:
                self._emit(message)
            self._acknowledge()
            is_inside_transaction = isinstance(message, ChangeBatch) and message.position is None
            # Keep reading after a schema change. Only the next batch moves the position past the DDL, and no other
            # message may come between the two.
            if not (is_inside_transaction or isinstance(message, SchemaChange)):
                return

    def open_log(self) -> LogReader:
        if self._reader is None:
            copied = {name: known.position for name, known in self.state.tables.items()}
            self._reader = self.source.tail(self.state.position, self.state.following(), copied)
        return self._reader

    def release_connections(self) -> None:
        """Close the further connections of a first snapshot, so that they keep no other from being made."""
        if self._side_by_side:
            self._side_by_side.release_connections()

    def close_log(self) -> None:
        reader = self._reader
        self._reader = None
        if reader:
            reader.close()

    def flush(self) -> None:
        while not self._transport.flush():
            self._acknowledge()
        self._acknowledge()

    def _emit(self, message: Message) -> None:
        while not self._transport.offer(message):
            self._acknowledge()
        if not isinstance(message, ChangeBatch) or message.events:
            self._busy_at = time.monotonic()
        self.state.observe(message)
        self.revision += not has_only_rows(message)
        self._watch(message)

    def _acknowledge(self) -> None:
        if self._reader and (position := self._transport.durable_position()):
            self._reader.acknowledge(position)
            failpoint("source-acknowledgement")
