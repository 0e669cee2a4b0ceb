"""Running the comparisons that `verify` asks for, and answering signals."""

from tailrace.stream.messages import (
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    VerifyPart,
)
from tailrace.stream.positions import Position
from tailrace.stream.shards import is_merged
from tailrace.warehouse.signals import DISCOVERY, Signals, VerifyResult
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.verify.comparison import Comparison
from tailrace_sinks.mirror.verify.shard_comparison import ShardComparison


class VerifyHandler:
    """Runs comparisons. If anything disturbs one, it is abandoned, and its signal is answered without a result."""

    def __init__(self, tables: TableSet) -> None:
        self._set = tables
        self._signals = Signals(tables.warehouse, tables.source)
        self._verify_result: VerifyResult | None = None
        self._is_secret = False

    def take(self, message: VerifyPart) -> None:
        comparison = self._set.comparison
        match message.part:
            case SnapshotStart() as start if message.goes_on:
                if isinstance(comparison, ShardComparison):
                    comparison.go_on(start)
            case SnapshotStart(described) | IncrementalStart(described) as start:
                self._set.abandon_transient()
                self._verify_result = None
                table = self._set.applying(described.name)
                stored = table.source_table if table and not table.incremental else None
                if table and stored and (stored.schema, stored.key) == (described.schema, described.key):
                    self._set.begin_transient((ShardComparison if is_merged(stored) else Comparison)(table, start))
            case SnapshotRows() as part if comparison:
                with self._set.isolating_errors(part.table):
                    comparison.add_rows(part.rows)
            case SnapshotEnd() | ChunkEnd() as end if comparison:
                comparison.high_watermark = end.high_watermark
                if isinstance(comparison, ShardComparison) and message.shards:
                    comparison.shards = message.shards
            case IncrementalEnd() if comparison:
                comparison.is_read = True

    def can_compare(self, position: Position) -> bool:
        """Whether the stream has passed the high watermark of the rows that were read, or the table's end has come."""
        comparison = self._set.comparison
        if comparison is None or comparison.high_watermark is None:
            return bool(comparison and comparison.is_read)
        return position.includes(comparison.high_watermark)

    def compare(self, position: Position) -> None:
        """Compare the rows that were read with the table. Call this after a commit up to `position`."""
        if not (comparison := self._set.comparison):
            return
        table = comparison.table
        with self._set.isolating_errors(table.name):
            # The table is ahead of the stream only while Kafka repeats messages. It cannot be compared then.
            if not position.includes(table.position):
                self._set.abandon_transient(table.name)
            elif comparison.is_read:
                self._verify_result = comparison.verify_result()
                self._is_secret = table.table.key_for(table.snapshot.metadata) is not None
                self._set.abandon_transient(table.name)
            else:
                comparison.compare()

    def forget(self) -> None:
        """Forget the last result. Its ack will not come, and it must not be given as the answer to another signal."""
        self._verify_result = None

    def answer(self, signal: str) -> None:
        if self._signals.table_of(signal) == DISCOVERY:
            # This ack may come in the middle of a comparison, and must not end it.
            self._signals.answer(signal)
            return
        if comparison := self._set.comparison:
            self._set.abandon_transient(comparison.name)
        verify_result = self._verify_result
        self._verify_result = None
        self._signals.answer(signal, verify_result, encrypted=bool(verify_result) and self._is_secret)
