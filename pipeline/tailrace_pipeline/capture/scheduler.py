"""Deciding what the capture does next."""

import logging
import time
from collections import defaultdict
from collections.abc import Collection

from tailrace.base.log_fields import TableName
from tailrace.base.timers import Every
from tailrace.catalog.source_progress import SourceProgress, TableStatus
from tailrace.config.sources import SourceConfig
from tailrace.stream.lifecycle import InIncrementalSnapshot, Phase, State, Streaming, follows_log, reason_to_reread
from tailrace.stream.messages import Blocked, RereadRequired, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.reasons import IS_NEW, WAS_PAUSED, Cause, Reason
from tailrace.warehouse.signals import DISCOVERY, Signal, Signals
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.open_signals import OpenSignals
from tailrace_pipeline.capture.part_reader import stale_tables
from tailrace_pipeline.capture.schema_discovery import SchemaDiscovery
from tailrace_pipeline.capture.steps import Chunk, Discover, Finish, Flush, ReadPart, Snapshot, Step, Tail, Verify
from tailrace_pipeline.capture.table_schedule import TableSchedule
from tailrace_pipeline.capture.unsettled_tables import UnsettledTables
from tailrace_pipeline.runtime.run_mode import RunMode

logger = logging.getLogger(__name__)

MAX_TAIL_SECONDS = 0.5
_IDLE_SECONDS = 2.0
_POLL_SECONDS = 1.0
_MAX_SNAPSHOTS_TO_CATCH_UP = 5


class Scheduler:
    """Picks the capture's next step, and is told through its `note_` methods how the steps went.

    It polls the catalog for pauses, for signals, and for the re-reads that the apply side requests. Where one of those
    needs only a message, such as an ack, the scheduler sends that itself.
    """

    def __init__(
        self,
        stream: StreamEmitter,
        discovery: SchemaDiscovery,
        config: SourceConfig,
        progress: SourceProgress,
        signals: Signals,
        mode: RunMode,
    ) -> None:
        self._stream = stream
        self._state = stream.state
        self._discovery = discovery
        self._config = config
        self._progress = progress
        self._mode = mode
        self._signals = OpenSignals(stream, signals)
        self._tables = defaultdict[str, TableSchedule](lambda: TableSchedule(mode))
        self._with_status: Collection[str] = ()
        self._paused: set[str] = set()
        self._unsettled = UnsettledTables(stream, discovery)
        self._polls = Every(_POLL_SECONDS)
        self._pause_polls = Every(_POLL_SECONDS)
        self._last_step: Step | None = None
        self._verify: Verify | None = None
        self._goal: Position | None = None
        """When catching up, the source's position at the start."""
        self._high_watermark = Position()
        """The high watermark of all blocking snapshots so far. Their tables are exact once the stream has passed it."""
        self._asked_at: dict[str, Position] = {}
        """For each table with a history whose re-read was asked for, the end of the source's log at that time."""

    def begin(self) -> None:
        """Start on a stream that has just been joined."""
        self._goal = self._stream.source.head() if self._mode is RunMode.CATCH_UP else None
        self._high_watermark = Position()
        self._asked_at.clear()
        self._signals.note_new_stream()
        self._last_step = None

    def next_step(self) -> Step:
        self._last_step = self._due_snapshot() or self._other_work() or self._tail_or_finish()
        return self._last_step

    def poll(self) -> bool:
        """Read the requests of the apply side and of commands from the catalog.

        Return whether there is a new signal.
        """
        self._polls.done()
        self._poll_pauses()
        statuses = self._progress.waiting_statuses()
        for name in sorted({*statuses, *self._with_status}):
            table = self._table(name)
            status = statuses.get(name)
            table.status = status
            if status and status.requested_at and status.requested_at != table.served_request:
                table.served_request = status.requested_at
                self._take_request(name, status)
        self._with_status = statuses.keys()
        new = self._signals.poll()
        for signal in new:
            self._table(signal.table).note_signal()
        return bool(new)

    def poll_pauses_if_due(self) -> None:
        """Poll only the pauses. This is for the middle of a blocking snapshot, when no other request can be served."""
        if self._pause_polls.is_due:
            self._poll_pauses()

    def paused_tables(self) -> set[str]:
        return set(self._paused)

    def is_paused(self, name: str) -> bool:
        return self._table(name).is_paused

    def due(self, tables: Collection[SourceTable]) -> list[SourceTable]:
        """Return those of the tables that need a snapshot, and may have one now."""
        asked = self._signals.tables_to_reread()
        needing = (
            it for it in tables if self._is_behind(it.name) or (it.name in asked and not self._owes_history(it.name))
        )
        return [table for table in needing if not self._must_wait(table.name)]

    def is_first(self, name: str) -> bool:
        """Whether the table's next snapshot, or the one under way, is its first."""
        phase = self._stored_phase(name)
        is_new = not isinstance(phase, Streaming) and phase.reason.cause is Cause.NEW
        return is_new and name not in self._signals.tables_to_reread()

    def is_large(self, name: str) -> bool:
        return self._table(name).is_large

    def may_be_incremental(self, name: str) -> bool:
        reason = reason_to_reread(self._state.phase_of(name))
        return self._table(name).may_be_incremental(reason.cause if reason else None, time.monotonic())

    def note_plan(self, name: str, *, must_wait: bool) -> None:
        """Note whether the table must wait, because it needs an incremental snapshot while another is under way."""
        self._table(name).is_large = must_wait

    def note_left_over(self, tables: Collection[SourceTable]) -> None:
        """Note which of these tables are still due, because the blocking snapshot ended before it reached them."""
        waiting = {table.name for table in self.due(tables)}
        for name, table in self._tables.items():
            table.is_small = name in waiting

    def note_start(self, name: str, *, is_incremental: bool) -> Reason:
        """Note that the table's snapshot starts, and return the reason for it."""
        table = self._table(name)
        self._asked_at.pop(name, None)
        table.note_start(time.monotonic(), is_incremental=is_incremental)
        return self._signals.begin_rereads(name) or reason_to_reread(self._stored_phase(name)) or IS_NEW

    def note_end(self, name: str, cause: Cause, high_watermark: Position | None = None) -> None:
        table = self._table(name)
        table.note_end(cause, time.monotonic())
        if name in self._signals.tables_to_reread():
            table.end_delay()
        self._signals.end_rereads(name)
        self._high_watermark |= high_watermark or Position()

    def note_discovery(self) -> None:
        if not self._discovery.has_doubts:
            self._signals.note_discovery()

    def note_verify(self, signal: Signal, next_step: Verify | None) -> None:
        """Note how a `Verify` step went. `next_step` is None once the table has been read, or the attempt given up."""
        self._verify = next_step
        if next_step is None and not self._stream.stop.is_set():
            self._signals.ack(signal)

    def note_new_stream(self) -> None:
        """End every table's delay, because a new stream needs all tables read again."""
        for name in list(self._tables):
            self._table(name).end_delay()

    def _due_snapshot(self) -> Snapshot | None:
        if not isinstance(self._last_step, Discover):
            return None
        self.poll()
        is_free = self._next_chunk() is None
        tables = self._to_snapshot(may_start_incremental=is_free)
        return Snapshot(tables, may_start_incremental=is_free) if tables else None

    def _other_work(self) -> Step | None:
        """Return the most urgent step other than reading the log, if there is one."""
        discovery = self._discovery
        has_new_signal = (self._polls.is_due or isinstance(self._last_step, Flush)) and self.poll()
        chunk = self._next_chunk()
        is_asked = has_new_signal or (self._signals.discoveries() and not discovery.has_doubts)
        if is_asked or discovery.is_due() or self._to_snapshot(may_start_incremental=chunk is None):
            return Discover()
        self._signals.end_discoveries()
        self._signals.begin_rereads_of_shards()
        self._signals.end_rereads_of_shards()
        # Stale parts take turns with chunks, as either may take hours.
        stale = stale_tables(self._unsettled.known(), self._stream.source)
        if stale and not (chunk and isinstance(self._last_step, ReadPart)):
            return ReadPart()
        if chunk:
            return chunk
        self._verify = self._verify or self._new_verify()
        if self._verify is None and not discovery.has_doubts:
            self._decline_signals()
        return self._verify

    def _tail_or_finish(self) -> Step:
        stream = self._stream
        if isinstance(self._last_step, Flush):
            return Finish()
        if self._goal and stream.has_passed(self._goal | self._high_watermark) and not self._discovery.has_doubts:
            # The source is acknowledged through the log's reader, so that must be open.
            return Flush() if stream.is_reading_log else Tail(0)
        if stream.idle_seconds > _IDLE_SECONDS:
            return Tail(MAX_TAIL_SECONDS)
        # A commit waits for the end of a read, so reads are short while one may be due.
        return Tail(min(self._config.commit_interval / 2, MAX_TAIL_SECONDS))

    def _to_snapshot(self, *, may_start_incremental: bool) -> list[SourceTable]:
        if self._verify:  # A snapshot of any table would void the comparison.
            return []
        readable = self._discovery.readable
        names = dict.fromkeys([*self._unsettled.names(), *sorted(self._signals.tables_to_reread())])
        due = self.due([readable[name] for name in names if name in readable])
        return [table for table in due if may_start_incremental or not self._table(table.name).is_large]

    def _next_chunk(self) -> Chunk | None:
        for known in self._unsettled.known():
            if type(known.phase) is InIncrementalSnapshot:
                return Chunk(known, known.phase)
        return None

    def _new_verify(self) -> Verify | None:
        if self._goal and not self._stream.has_passed(self._goal):
            return None
        for signal in self._signals:
            is_ready = signal.table in self._discovery.readable and self._state.phase_of(signal.table) == Streaming()
            if signal.reread is None and is_ready:
                return Verify(signal, self._state.tables[signal.table])
        return None

    def _decline_signals(self) -> None:
        """Ack the signals whose table will not become ready, so that their commands do not wait for ever."""
        for signal in self._signals:
            name = signal.table
            if name == DISCOVERY:
                continue
            if name not in self._discovery.readable or (self._is_behind(name) and self._must_wait(name)):
                self._signals.ack(signal)

    def _poll_pauses(self) -> None:
        """Take newly paused tables out of the stream.

        They then need a re-read, which they get once they are resumed.
        """
        source = self._progress.source
        # A stop may have cut a transaction short, and no message may be sent in the middle of one.
        if self._stream.stop.is_set():
            return
        self._pause_polls.done()
        paused = self._progress.pauses.on_tables(source).keys()
        for name in paused ^ self._paused:
            table = self._table(name)
            table.is_paused = name in paused
            logger.info("%s is %s", TableName(source, name), "paused" if table.is_paused else "resumed")
            if not table.is_paused:
                table.note_resumed()
        self._paused = set(paused)
        for name in sorted(paused):
            if not self._is_behind(name):
                self._stream.send(RereadRequired(name, WAS_PAUSED.text, WAS_PAUSED.cause))

    def _take_request(self, name: str, status: TableStatus) -> None:
        table = self._table(name)
        is_catching_up = self._mode is RunMode.CATCH_UP
        if is_catching_up and table.snapshots >= _MAX_SNAPSHOTS_TO_CATCH_UP:
            error = f"It needed another re-read after each of {table.snapshots}: {status.reason}."
            self._stream.refuse(Blocked(name, error, "Sync again when that has passed, or use `tailrace run`."))
            return
        # Tell the apply side too. A snapshot that was already in the stream may have set the table streaming again.
        if not self._is_behind(name):
            self._stream.send(RereadRequired(name, status.reason, status.cause))
        if is_catching_up:  # Do not wait, because the last snapshot may itself be what failed.
            table.end_delay()

    def _table(self, name: str) -> TableSchedule:
        """Return the table's record, with every refusal so far taken into account."""
        for refused, at in self._stream.take_refusals().items():
            self._tables[refused].note_refusal(at)
        return self._tables[name]

    def _stored_phase(self, name: str) -> Phase:
        """Return the table's phase. Of a table that the stream does not know, only the apply side may know more."""
        status = self._table(name).status
        is_left_out = name not in self._state.tables and status and status.state is State.PENDING
        return status.phase if status and is_left_out else self._state.phase_of(name)

    def _is_behind(self, name: str) -> bool:
        return not follows_log(self._state.phase_of(name))

    def _owes_history(self, name: str) -> bool:
        """Whether the log has changes that the table's history would lose if a re-read skipped them."""
        if not self._config.keeps_history(name):
            return False
        if name not in self._asked_at:
            self._asked_at[name] = self._stream.source.head()
            self._high_watermark |= self._asked_at[name]
        return not self._stream.has_passed(self._asked_at[name])

    def _must_wait(self, name: str) -> bool:
        table = self._table(name)
        is_restored = table.status is not None and table.status.state is State.PAUSED
        awaits_resync = is_restored and not self._signals.asks_for_resync(name)
        return table.is_paused or awaits_resync or table.is_delayed(time.monotonic())
