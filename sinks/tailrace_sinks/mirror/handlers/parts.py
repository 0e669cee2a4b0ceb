"""Keeping the log's changes away from a table's stale part, and applying the snapshot of that part."""

import logging

from tailrace.base.failpoints import failpoint
from tailrace.base.log_fields import TableName
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.stream.conditions import Condition
from tailrace.stream.messages import PartRead, RowChanges, SnapshotEnd, SnapshotRows, SnapshotStart, Truncate
from tailrace.stream.source_stamps import SourceStamp
from tailrace_sinks.mirror.handlers.cascades import CascadeHandler
from tailrace_sinks.mirror.merge import parts
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.snapshot.part import PartSnapshot
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter

logger = logging.getLogger(__name__)


class PartHandler:
    def __init__(self, tables: TableSet, cascades: CascadeHandler) -> None:
        self._set = tables
        self._cascades = cascades

    def divert(self, table: TableWriter, event: RowChanges | Truncate, ordinal: int) -> RowChanges | Truncate:
        """Return what is left of the event for the table. The rest goes to the stale part's snapshot, if one runs."""
        if not (stale := table.stale):
            return event
        snapshot = self._set.parts.get(table.name)
        if isinstance(event, Truncate):
            if snapshot:
                snapshot.later.add(event, snapshot.start.position)
            return event
        is_stale = parts.inside(event.rows, stale.rows)
        if snapshot:
            snapshot.later.add(parts.only(event, is_stale), snapshot.start.position, ordinal)
        return parts.only(event, ~is_stale)

    def take(self, read: PartRead, reached: SourceCheckpoint) -> None:
        """Apply the message. Before an end, the mirror has committed the stream up to `reached`."""
        position = reached.position
        message = read.message
        name = message.table.name if isinstance(message, SnapshotStart) else message.table
        if not (table := self._set.applying(name)):
            return
        with self._set.isolating_errors(name):
            match message:
                case SnapshotStart(described):
                    self._set.abandon_part(name)
                    # Kafka may repeat a snapshot that the table has gone beyond.
                    if table.stale and table.stale == described.stale and position.includes(table.position):
                        self._set.parts[name] = PartSnapshot(message, table.stale)
                case SnapshotRows() if name in self._set.parts:
                    self._set.parts[name].add(message)
                case SnapshotEnd() if table.stale:
                    self._end(table, message, read.shards, reached)

    def _end(self, table: TableWriter, end: SnapshotEnd, shards: Condition | None, reached: SourceCheckpoint) -> None:
        if not (snapshot := self._set.parts.get(table.name)):
            raise ReplicaDiverged("the processor was stopped while one of its partitions was read")
        # The part is brought up to the stream's position, so it may hold changes from after it was read.
        times = snapshot.start.read_at or 0, round((reached.complete_at or 0) * 1e6)
        table.pending = snapshot.overlaid(end, shards)
        table.note_found(SourceStamp(max(times) or None, is_snapshot=True))
        del self._set.parts[table.name]
        reason = snapshot.stale.reason
        self._cascades.resolve(table)
        table.commit_part(reached.position, f"Read of {'shards' if shards else 'partitions'}: {reason}")
        failpoint("snapshot-end")
        message = "%s: read shards: %s" if shards else "%s: up to date after %s"
        logger.info(message, TableName(self._set.source, table.name), reason)
