"""Buffering the stream's rows for the next commit, and knowing where its transactions end."""

import logging
from collections.abc import Mapping

from tailrace.base.log_fields import TableName
from tailrace.base.metrics import ADJUSTED_VALUES
from tailrace.stream.lifecycle import MissedChanges
from tailrace.stream.messages import (
    Cascade,
    ChangeBatch,
    RowChanges,
    SmallTables,
    SnapshotRows,
    Truncate,
    UnloggedChange,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Reason
from tailrace.stream.source_commits import SourceCommits
from tailrace_sinks.mirror.handlers.cascades import CascadeHandler
from tailrace_sinks.mirror.handlers.parts import PartHandler
from tailrace_sinks.mirror.handlers.snapshots import SnapshotHandler
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.merge.stamps import Stamps
from tailrace_sinks.mirror.table_set import TableSet

logger = logging.getLogger(__name__)


class Transactions:
    """Buffers rows, and tracks whether a source transaction is open.

    A large transaction comes in several batches, and only a whole one may be committed. A chunk counts as a
    transaction.
    """

    def __init__(self, tables: TableSet, cascades: CascadeHandler, snapshots: SnapshotHandler) -> None:
        self._set = tables
        self._cascades = cascades
        self._snapshots = snapshots
        self._parts = PartHandler(tables, cascades)
        self._is_open = False
        self._touched: set[str] = set()
        self._warned: set[tuple[str, str]] = set()

    @property
    def is_open(self) -> bool:
        return self._is_open

    def waiting(self) -> list[PendingChanges]:
        """Return the buffers of the tables that have had changes since the last commit."""
        return [self._set.tables[name].pending for name in self._touched]

    def take_batch(self, batch: ChangeBatch, position: Position) -> None:
        """Buffer the batch's events. `position` is where the stream stood before the batch."""
        sequencer = self._set.sequencer
        events = batch.events
        stamps = None
        ordinal = 0
        if sequencer.is_needed:
            events, stamps = sequencer.number(batch, self._most_rows)
        else:
            ordered = (event.sequence for event in events if isinstance(event, RowChanges | Cascade))
            ordinal = sequencer.reserve(1 + max((int(it[-1]) for it in ordered if it is not None), default=0))
        for event, given in zip(events, batch.events, strict=True):
            with self._set.isolating_errors(event.table):
                if isinstance(event, UnloggedChange):
                    self._take_unlogged(event, position, batch.commits)
                elif isinstance(event, Cascade):
                    if self._set.applying(event.table):
                        self._touched.add(event.table)
                    self._cascades.take(event, ordinal, stamps)
                else:
                    self._take_change(event, ordinal, stamps if self._set.keeps_history(event.table) else None)
                if not isinstance(given, UnloggedChange):
                    self._note_latest(given, batch.commits)
        self._is_open = True
        if batch.position is not None:
            self.end()

    def take_snapshot_rows(self, rows: SnapshotRows, position: Position) -> None:
        self._count_adjusted(rows.table, rows.adjusted)
        if self._snapshots.add(rows, position):
            self._touched.add(rows.table)
            self._is_open = True

    def count_small_tables(self, message: SmallTables) -> None:
        for rows in (part for whole in message.tables for part in whole.rows):
            self._count_adjusted(rows.table, rows.adjusted)

    def end(self) -> None:
        self._is_open = False
        for pending in self._logged():
            pending.mark_whole()

    def roll_back(self) -> None:
        if self._is_open:
            self._set.abandon_transient()
            for pending in self._logged():
                pending.drop_unfinished()
        self._is_open = False

    def note_committed(self) -> None:
        self._touched.clear()

    def _logged(self) -> list[PendingChanges]:
        return [*self.waiting(), *(part.later for part in self._set.parts.values())]

    def _most_rows(self, name: str) -> int:
        table = self._set.applying(name)
        if not (table and table.recorder.is_on):
            return 0
        return table.snapshot.row_count + (table.pending.buffer.count if table.pending.buffer else 0)

    def _take_change(self, event: RowChanges | Truncate, ordinal: int, stamps: Stamps | None) -> None:
        name = event.table
        if isinstance(event, RowChanges):
            self._count_adjusted(name, event.adjusted)
        if table := self._set.applying(name):
            comparison = self._set.comparison
            self._touched.add(name)
            if isinstance(event, Truncate):
                self._set.give_up_onward(name, table.pending.actions)
            table.add(self._parts.divert(table, event, ordinal), ordinal, stamps)
            if comparison and comparison.table is table:
                comparison.add(event)
        elif follower := self._set.follower(name):
            follower.pending.add(event, follower.position, ordinal, stamps)
        elif (stopped := self._set.tables.get(name)) and stopped.may_free_a_key(event):
            self._set.states.retry_if_blocked(name)

    def _note_latest(self, event: RowChanges | Truncate | Cascade, commits: SourceCommits | None) -> None:
        onward = (link.child for link in event.onward) if isinstance(event, Cascade) else ()
        for name in {event.table, *onward}:
            if follower := self._set.follower(name):
                follower.pending.latest = follower.pending.latest.after(event, commits)

    def _take_unlogged(self, event: UnloggedChange, position: Position, commits: SourceCommits | None) -> None:
        name = event.table
        follower = self._set.follower(name)
        if follower is None or follower.position.covers(event.transaction):
            return
        table = self._set.applying(name)
        self._set.states.advance(name, MissedChanges(Reason(event.reason)))
        if table:
            # Commit the earlier changes before the table stops, because they may be the last of a table that is being
            # dropped.
            is_cut = table.pending.last_transaction == event.transaction
            if is_cut:
                table.pending.drop_unfinished()
            if not (table.incremental or any(pending.actions for pending in self.waiting())):
                table.commit(position)
                if table.recorder.is_on and not is_cut:
                    self._note_followed(event, commits)
            self._set.stop(name)

    def _note_followed(self, event: UnloggedChange, commits: SourceCommits | None) -> None:
        """The table has all changes before the transaction that stops it, so its history is complete up to there."""
        times = commits.times[commits.numbers == event.transaction.number].tolist() if commits else []
        if (moment := (event.committed_at or min(times, default=0)) - 1) > self._set.states.stopped_at(event.table):
            self._set.states.note_complete(event.table, moment / 1e6)

    def _count_adjusted(self, table: str, counts: Mapping[str, int]) -> None:
        for column, count in counts.items():
            if count and (table, column) not in self._warned:
                self._warned.add((table, column))
                message = "%s: %s has values that do not fit its type, and are clamped or NULL"
                logger.warning(message, TableName(self._set.source, table), column)
            ADJUSTED_VALUES.labels(source=self._set.source, table=table).inc(count)
