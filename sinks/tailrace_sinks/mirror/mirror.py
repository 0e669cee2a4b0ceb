"""A source's binlog tables, fed by its stream. Both transports end here."""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from tailrace.base.failpoints import failpoint
from tailrace.base.thread_pools import STORAGE_THREADS, in_order
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.ownership.fencing import take_apply_token
from tailrace.stream.lifecycle import InIncrementalSnapshot
from tailrace.stream.messages import (
    Blocked,
    CapturedTables,
    ChangeBatch,
    ChunkEnd,
    IdentityChange,
    IncrementalEnd,
    IncrementalStart,
    Message,
    PartRead,
    RereadRequired,
    Resume,
    SchemaChange,
    SchemaWidening,
    SignalAck,
    SmallTables,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    StreamStart,
    VerifyPart,
)
from tailrace.stream.positions import Position
from tailrace.stream.state import KnownTable, StreamState
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.commit_timer import CommitTimer, is_full, spill_if_large
from tailrace_sinks.mirror.handlers.cascades import CascadeHandler
from tailrace_sinks.mirror.handlers.conversions import Conversions
from tailrace_sinks.mirror.handlers.history import HistorySwitch
from tailrace_sinks.mirror.handlers.parts import PartHandler
from tailrace_sinks.mirror.handlers.schema_changes import SchemaChangeHandler
from tailrace_sinks.mirror.handlers.snapshots import SnapshotHandler
from tailrace_sinks.mirror.handlers.verify import VerifyHandler
from tailrace_sinks.mirror.rounds import Rounds
from tailrace_sinks.mirror.side_by_side import Outcome, commit_side_by_side
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter
from tailrace_sinks.mirror.transactions import Transactions

_REDEFINES = StreamStart | SnapshotEnd | IncrementalStart | IncrementalEnd | Resume | SchemaChange | SchemaWidening
_COMMIT_BEFORE = _REDEFINES | SmallTables | IdentityChange | CapturedTables | RereadRequired | SnapshotStart | Blocked
"""The mirror commits before these messages, because they act on tables that must hold all earlier changes.

`Blocked` is among them because blocking a table discards its pending changes. A changelog-only table has no re-read
that could bring those back, and reading its log again would only end at the same error.
"""
_COMMIT_AFTER = _REDEFINES | SmallTables | IdentityChange | SignalAck
"""The checkpoint is saved directly after these. So after a crash, Kafka repeats at most this one message to a table."""


class Mirror:
    """Applies a stream's messages in order. After any error, make a new one: it starts again from what is durable.

    `may_have_zombie` says that an earlier writer of this source may only be suspended, rather than gone, as behind
    Kafka. Its commits may have taken a table past the checkpoint, and it may still try to make more.
    """

    def __init__(self, warehouse: Warehouse, source: str, *, may_have_zombie: bool = False) -> None:
        self._progress = take_apply_token(warehouse.catalog, source)
        self.checkpoint = self._progress.checkpoint()
        """The last checkpoint that was saved."""
        self._reached = self.checkpoint
        """The checkpoint that the next commit will save. None before the stream's start."""
        tables = TableSet(warehouse, self._progress, may_have_zombie=may_have_zombie)
        self._set = tables
        self._cascades = CascadeHandler(tables)
        self._schema_changes = SchemaChangeHandler(tables)
        self._verify = VerifyHandler(tables)
        self._snapshots = SnapshotHandler(tables, self._cascades)
        self._parts = PartHandler(tables, self._cascades)
        self._transactions = Transactions(tables, self._cascades, self._snapshots)
        self._conversions = Conversions(tables)
        self._histories = HistorySwitch(tables)
        self._timer = CommitTimer()
        self._unchecked: dict[str, TableWriter] = {}
        """The tables that have committed since their log was last checked for a loss."""
        # The stream may hold tables that this process's config does not select yet, or any more.
        in_stream = tables.states.names()
        for name in in_stream:  # Retry blocked tables, because a restart often follows their repair.
            tables.states.retry_if_blocked(name)
        names = [name for name in tables.registry.names() if name in in_stream or tables.config.selects(name)]
        tables.continue_all(names, self.checkpoint)
        self._rounds = Rounds(tables, self.checkpoint)
        # Catalog format 1 has no consistent point.
        if self.checkpoint and (self.checkpoint.point is None or self._histories.due()):
            self.commit()

    @property
    def is_between_transactions(self) -> bool:
        """Whether no source transaction is partly applied. A chunk of a snapshot counts as a transaction."""
        return not self._transactions.is_open

    def stream_state(self) -> StreamState:
        """Return the state from which a capture must go on in order to continue these tables."""
        if self.checkpoint is None:
            return StreamState()
        state = StreamState(self.checkpoint.identity, self.checkpoint.position)
        for name, table in self._set.tables.items():
            phase = self._set.states.phase_of(name)
            if isinstance(phase, InIncrementalSnapshot) and table.incremental:
                phase = InIncrementalSnapshot(phase.reason, table.incremental.progress)
            if table.source_table:
                state.tables[name] = KnownTable(table.source_table, table.position, phase)
        state.restart()
        return state

    def apply(self, message: Message, cursor: Any = None) -> None:
        """Take in a message, and commit if it is time. `cursor` is where the transport would go on after it."""
        ends_part = isinstance(message, PartRead) and isinstance(message.message, SnapshotEnd)
        if ends_part or isinstance(message, _COMMIT_BEFORE):
            self.roll_back()  # If a transaction or a chunk is still open, the capture has given it up.
            self.commit()
        if isinstance(message, StreamStart):
            self._start_stream(message)
        elif self._reached:
            self._dispatch(message, self._reached)
        spill_if_large(self._set.transient_changes())
        if self._transactions.is_open:
            waiting = self._transactions.waiting()
            for pending in waiting if is_full(waiting) else ():
                pending.spill()
        elif self._reached:
            self._reached = replace(self._reached, cursor=cursor)
            position = self._reached.position
            if self._verify.can_compare(position):
                self.commit()
                self._verify.compare(position)
            elif ends_part or isinstance(message, _COMMIT_AFTER) or self._is_commit_due(position):
                self.commit()

    def commit(self) -> None:
        """Make all that was applied durable. A transaction that is open must first end, or be rolled back.

        1. Foreign-key actions become rows.
        2. The tables commit side by side, but children before their parents, under one timestamp.
        3. The checkpoint is saved. It speaks for all of them, and shows their new versions to queries.
        """
        if self._transactions.is_open:
            raise AssertionError("a commit would cut a source transaction in two")
        if self._reached is None:
            return
        self._conversions.run_due()
        with self._timer.timing_commit():
            position = self._reached.position
            if self._transactions.waiting():
                self._progress.require_token()
            timestamp = self._rounds.next_timestamp()
            stages = self._cascades.resolve_all()
            ordered = {name for stage in stages for name in stage}
            for stage in (*stages, sorted(self._set.unsettled - ordered)):
                self._commit_tables(stage, position, timestamp)
            self._histories.run_due(self._reached, timestamp)
            self._check_logs()
            self._transactions.note_committed()
            versions, point = self._rounds.conclude(position, timestamp)
            self._reached = self._set.sequencer.end_round(replace(self._reached, versions=versions, point=point))
            if self._reached != self.checkpoint:
                is_idle = self.checkpoint and (versions, point) == (self.checkpoint.versions, self.checkpoint.point)
                (self._progress.save_position if is_idle else self._progress.save_checkpoint)(self._reached)
                failpoint("source-checkpoint")
                self.checkpoint = self._reached

    def roll_back(self) -> None:
        """Forget the open transaction, if there is one. The stream must not go on with it."""
        self._transactions.roll_back()

    def drop_unfinished(self) -> None:
        """Forget a transaction, blocking snapshot or comparison whose end will not come."""
        self._set.abandon_transient()
        self._verify.forget()
        self.roll_back()

    def _commit_tables(self, names: Iterable[str], position: Position, timestamp: int) -> None:
        def commit(table: TableWriter) -> None:
            table.commit(position, timestamp)
            failpoint("table-commit")

        def conclude(table: TableWriter, outcome: Outcome) -> None:
            with self._set.isolating_errors(table.name):
                outcome()
                self._snapshots.save_progress(table)
                if table.table.log.entries.has_unchecked:
                    self._unchecked[table.name] = table

        changed = []
        for table in filter(None, map(self._set.applying, names)):
            if table.may_write:
                changed.append(table)
            else:
                conclude(table, partial(commit, table))
        commit_side_by_side(changed, commit, conclude)

    def _check_logs(self) -> None:
        """Find a lost log even if its table has gone idle."""
        current = [table for name, table in self._unchecked.items() if self._set.applying(name) is table]
        due = [table for table in current if table.table.log.entries.is_check_due]
        for table, outcome in in_order(lambda table: table.table.log.entries.check(), due, STORAGE_THREADS):
            with self._set.isolating_errors(table.name):
                outcome.result()
        self._unchecked = {table.name: table for table in current if table.table.log.entries.has_unchecked}

    def _dispatch(self, message: Message, reached: SourceCheckpoint) -> None:
        match message:
            case ChangeBatch(_, position, timestamp):
                self._transactions.take_batch(message, reached.position)
                if position is not None:
                    complete_at = timestamp or reached.complete_at
                    self._set.sequencer.complete_at = complete_at
                    self._reached = replace(reached, position=reached.position | position, complete_at=complete_at)
            case SnapshotStart():
                self._snapshots.start_blocking(message, reached)
            case SnapshotRows():
                self._transactions.take_snapshot_rows(message, reached.position)
            case SnapshotEnd():
                self._snapshots.end_blocking(message, reached)
                failpoint("snapshot-end")
            case SmallTables():
                self._transactions.count_small_tables(message)
                self._snapshots.take_small_tables(message, reached)
                failpoint("snapshot-end")
            case IncrementalStart():
                self._snapshots.start_incremental(message, reached)
            case ChunkEnd():
                self._snapshots.end_chunk(message)
                self._transactions.end()
            case IncrementalEnd():
                self._snapshots.end_incremental(message, reached)
                failpoint("incremental-snapshot-end")
            case IdentityChange(identity):
                self._reached = replace(reached, identity=identity)
            case CapturedTables():
                self._schema_changes.take_captured_tables(message)
            case SchemaChange():
                self._schema_changes.alter(message, reached)
                self._rounds.note_schema_change(message.position)
                failpoint("schema-change")
            case SchemaWidening(table):
                self._schema_changes.widen(table, reached)
            case Resume():
                self._resume(message, reached)
            case RereadRequired(name) | Blocked(name):
                self._set.interrupt(name, message)
            case PartRead():
                self._parts.take(message, reached)
            case VerifyPart():
                self._verify.take(message)
            case SignalAck(signal):
                self._verify.answer(signal)

    def _start_stream(self, start: StreamStart) -> None:
        with self._set.states.saving_together():
            for name in self._set.tables:
                self._set.interrupt(name, start)
        self._set.abandon_transient()
        self._reached = SourceCheckpoint(uuid.uuid4().hex, start.identity, start.position)

    def _resume(self, resume: Resume, reached: SourceCheckpoint) -> None:
        name = resume.table.name
        with self._set.isolating_errors(name):
            self._schema_changes.prepare_resume(resume, reached.stream)
            # The checkpoint vouches for every streaming table. So move it back to this table's position before the
            # table streams.
            self._reached = replace(reached, position=resume.rewind(reached.position))
            self.commit()
            self._set.states.advance(name, resume)
            self._set.continue_from(name, self.checkpoint)

    def _is_commit_due(self, position: Position) -> bool:
        waiting = self._transactions.waiting()
        if is_full(waiting):
            return True
        tables = self._set.unsettled_writers()
        watermarks = [it.incremental.progress.high_watermark for it in tables if it.incremental]
        is_due = self._timer.is_due(self._set.config.commit_interval, waiting, awaits_chunks=bool(watermarks))
        # Wait until the log has passed each chunk's high watermark. Until then it may set rows back to older values,
        # which the change feed would show as changes.
        return is_due and all(map(position.includes, watermarks))
