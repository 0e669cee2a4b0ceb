"""Reading some shards of a merged table, to store or to compare their rows."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Final

from tailrace.base.timers import Deadline
from tailrace.config.sources import SourceConfig
from tailrace.stream.messages import (
    Blocked,
    SnapshotEnd,
    SnapshotMessage,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.shards import MergedTable, Shard, ShardState
from tailrace_connectors.exclusion.source import ExcludingSource
from tailrace_connectors.merging.cascades import EarlyActions
from tailrace_connectors.merging.revision import Revision
from tailrace_connectors.merging.rows import fits, merged_snapshot
from tailrace_connectors.source import BATCH_BYTES, CHUNK_BYTES, PassedOver

_GROUP_SECONDS: Final = 10.0
"""The log waits while small shards are read."""
_REST_SECONDS: Final = 10.0
_REST_PER_SECOND_READ: Final = 5


class SmallShards:
    """Reads small shards side by side, and remembers which ones need a snapshot of their own."""

    def __init__(self, source: ExcludingSource, config: SourceConfig) -> None:
        self._source = source
        self._rate = config.snapshot_rows_per_second
        self._rows = min(config.snapshot_chunk_rows, self._rate or config.snapshot_chunk_rows)
        self._connections = 1 if self._rate else config.snapshot_connections
        self.passed_over: set[str] = set()

    def read(self, tables: Sequence[SourceTable], seconds: float = _GROUP_SECONDS) -> list[WholeTable]:
        """Return as many as fit in a chunk. The log's reader must be closed."""
        wholes: list[WholeTable] = []
        size = 0
        rows = 0
        deadline = Deadline(seconds)
        while tables := [table for table in tables if table.name not in self.passed_over]:
            with contextlib.closing(self._source.small_tables(tables, self._rows, self._connections)) as found:
                for whole in found:
                    if isinstance(whole, PassedOver):
                        self.passed_over.add(whole.table)
                        continue
                    wholes.append(whole)
                    size += whole.size
                    rows += sum(len(part.rows) for part in whole.rows)
                    if size >= CHUNK_BYTES or (self._rate and rows >= self._rate) or deadline.has_passed:
                        return wholes
            done = {whole.end.table for whole in wholes}
            tables = [table for table in tables if table.name not in done]
        return wholes


class Rests:
    """Spares the source a shard that needs one re-read after another, as the scheduler does for a table."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._until: dict[str, Deadline] = {}

    def note_read(self, shards: Sequence[Shard], seconds: float) -> None:
        names = {shard.table.name for shard in shards}
        rest = Deadline(max(_REST_SECONDS, seconds * _REST_PER_SECOND_READ))
        self._until |= dict.fromkeys(names & self._read, rest)
        self._read |= names

    def end(self, name: str) -> None:
        self._until.pop(name, None)

    def due(self, merged: MergedTable) -> list[Shard]:
        stale = merged.having(ShardState.STALE)
        return [it for it in stale if not (rest := self._until.get(it.table.name)) or rest.has_passed]


class ShardRead:
    """One read of some of the given shards: a group of small ones, or else as many as come before the log is read.

    Each shard is exact at a position of its own, so the log's reader must pass on only the changes after that.
    """

    def __init__(self, merged: MergedTable, shards: Sequence[Shard], *, at_one_position: bool = False) -> None:
        self.merged = merged
        self.started_at = time.monotonic()
        self._tables = [shard.table for shard in shards]
        self._at_one_position = at_one_position
        self.begun: dict[str, tuple[Shard, Position]] = {}
        """The shards as they were read, each with its low watermark."""
        self.ends: dict[str, SnapshotEnd] = {}
        self.misfits: list[SourceTable] = []
        """Shards that have changed since they were discovered, so that the table cannot take their rows."""
        self.refused: list[Blocked] = []
        self.spoiled: set[str] = set()
        """Shards that the log has since changed in a way that cannot be applied over their rows."""
        self.actions = EarlyActions()

    @property
    def complete(self) -> list[Shard]:
        exact = (name for name, end in self.ends.items() if not self.actions.spoil(name, end.high_watermark))
        return [self.begun[name][0] for name in exact if name not in self.spoiled]

    def end(self, low: Position) -> SnapshotEnd:
        marks = {mark for end in self.ends.values() for mark in (end.position, end.high_watermark)}
        return SnapshotEnd(self.merged.table.name, low, Position.of(it for mark in (low, *marks) for it in mark.spans))

    def rows(
        self, source: ExcludingSource, small: SmallShards, has_read_log: Callable[[], bool]
    ) -> Generator[SnapshotRows]:
        """The log's reader must be closed at first. It may be read between the messages."""
        if wholes := small.read(self._tables) if self._tables[1:] else ():
            # All these shards must have begun before the log is read.
            yield from joined(self.merged, list(self._taken(_messages_of(wholes))))
            return
        with contextlib.closing(source.snapshot(self._tables)) as messages:
            for shard, rows in self._taken(_until(messages, has_read_log)):
                yield from merged_snapshot(self.merged, [(shard, rows)])
        small.passed_over -= self.ends.keys()

    def _taken(self, messages: Iterable[SnapshotMessage]) -> Iterator[tuple[Shard, SnapshotRows]]:
        for message in messages:
            match message:
                case SnapshotStart(table, position=position):
                    shard = self.merged.shards[table.name].described(table)
                    first = next(iter(self.begun.values()), (shard, position))
                    if self._at_one_position and first[1] != position:
                        return
                    if not (shard.shape == self.merged.shards[table.name].shape or fits(self.merged, shard.shape)):
                        self.misfits.append(table)
                        return
                    self.begun[table.name] = shard, position
                case SnapshotRows(name) if name in self.begun:
                    shard = self.begun[name][0]
                    if any(map(message.adjusted.get, shard.table.key)):
                        self._refuse(_adjusted_key(name))
                    else:
                        yield shard, message
                case SnapshotEnd(name) if name in self.begun:
                    self.ends[name] = message
                case Blocked():
                    self._refuse(message)

    def _refuse(self, blocked: Blocked) -> None:
        self.refused.append(blocked)
        self.begun.pop(blocked.table, None)


def whole_table(merged: MergedTable, read: Mapping[str, WholeTable]) -> WholeTable | None:
    """Return the first snapshot of a table, if all its shards were read, and in a way that one position describes."""
    shards = merged.having(ShardState.STALE)
    wholes = [read[shard.table.name] for shard in shards if shard.table.name in read]
    if not 0 < len(wholes) == len(shards):
        return None
    revision = Revision.of(merged)
    for whole in wholes:
        revision.describe(whole.start.table)
        revision.set_state(whole.end.table, ShardState.STREAMING)
    table = revision.conclude()
    lows = {whole.end.position for whole in wholes}
    low = next((it for it in lows if all(other.includes(it) for other in lows)), None)
    high = Position.of(it for mark in {*lows, *(whole.end.high_watermark for whole in wholes)} for it in mark.spans)
    has_adjusted_key = any(
        it.adjusted.get(key) for whole in wholes for it in whole.rows for key in whole.start.table.key
    )
    if not table or low is None or revision.misfits or has_adjusted_key or not (table.table.key or low == high):
        return None
    start = SnapshotStart(
        table.table,
        position=low,
        logs_old_rows=all(whole.start.logs_old_rows for whole in wholes),
        read_at=max(whole.start.read_at or 0 for whole in wholes) or None,
    )
    rows = joined(table, ((table.shards[part.table], part) for whole in wholes for part in whole.rows))
    return WholeTable(start, list(rows), SnapshotEnd(table.table.name, low, high))


def joined(merged: MergedTable, parts: Iterable[tuple[Shard, SnapshotRows]]) -> Iterator[SnapshotRows]:
    """Join the rows of small shards into messages of the usual size."""
    waiting = []
    size = 0
    for shard, part in parts:
        waiting.append((shard, part))
        size += part.rows.nbytes
        if size >= BATCH_BYTES:
            yield from merged_snapshot(merged, waiting)
            waiting = []
            size = 0
    yield from merged_snapshot(merged, waiting)


def _messages_of(wholes: Iterable[WholeTable]) -> Iterator[SnapshotMessage]:
    for whole in wholes:
        yield whole.start
        yield from whole.rows
        yield whole.end


def _until(messages: Iterable[SnapshotMessage], has_read_log: Callable[[], bool]) -> Iterator[SnapshotMessage]:
    """Once the log has been read, the snapshot's transaction is older than the stream, and can serve no other shard."""
    for message in messages:
        yield message
        if isinstance(message, SnapshotEnd | Blocked) and has_read_log():
            return


def _adjusted_key(name: str) -> Blocked:
    return Blocked(
        name,
        "Some of this shard's keys do not fit their type, so that two rows may have become one.",
        "Change the keys that do not fit their type, such as zero dates.",
    )
