"""Turning a source into its one ordered stream: snapshots where they are needed, and the log between them."""

import contextlib
import logging
import threading
from collections.abc import Callable

from connectors.source import LogReader, Source
from pipeline.survey import Survey
from pipeline.transport import Transport
from tailrace.changes import Blocked, ChangeBatch, Inventory, Message, Resume, SnapshotEnd, SnapshotStart
from tailrace.errors import PositionLost
from tailrace.positions import Position
from tailrace.progress import SourceProgress

logger = logging.getLogger(__name__)

_LONGEST_READ_SECONDS = 0.5


class Capture:
    def __init__(
        self,
        source: Source,
        transport: Transport,
        progress: SourceProgress,
        commit_interval: float,
        stop: threading.Event,
        watch: Callable[[Message], None],
    ) -> None:
        self._source, self._transport, self._progress = source, transport, progress
        self._stop, self._watch = stop, watch
        self._read_seconds = min(commit_interval / 2, _LONGEST_READ_SECONDS)
        self._state = transport.stream_state()
        self._survey = Survey(source, self._state, progress)
        self._reader: LogReader | None = None
        self._inventory: Inventory | None = None
        self._blocked: dict[str, Blocked] = {}
        self._goal: Position | None = None

    def run(self, only_catch_up: bool) -> None:
        """Until stopped, or with `only_catch_up` until all that the source has committed by now is durable."""
        try:
            self._join_stream()
            if only_catch_up:
                self._goal, self._survey.reads_each_table_once = self._source.head(), True
            self._progress.save_fault(None)
            self._follow()
            self._flush()
            if self._has_reached_goal():
                logger.info("%s: caught up", self._progress.source)
        finally:
            self._close_reader()

    def _join_stream(self) -> None:
        if problems := self._source.check():
            raise problems[0]
        if self._state.identity is not None:
            try:
                self._source.verify_stream(self._state.identity, self._state.position)
                return
            except PositionLost as lost:
                logger.warning("%s Every table will be re-read.", lost.cause)
                for name in self._state.tables:
                    self._state.needs_reread(name, lost.cause)
        self._send(self._source.start_stream())
        # Nothing of the old stream may be acknowledged to the new one.
        self._flush()

    def _follow(self) -> None:
        between_transactions = True
        while not self._stop.is_set():
            if between_transactions and self._survey.is_due():
                self._bring_tables_in()
            elif between_transactions and self._reader and self._has_reached_goal():
                # A commit can find that its table needs a re-read.
                self._flush()
                self._survey.take_requests()
                if not self._survey.has_work():
                    return
            else:
                self._reader = self._reader or self._source.tail(self._state.position, self._state.following())
                message = self._reader.read(0 if self._has_reached_goal() else self._read_seconds)
                self._pass_on(message)
                self._acknowledge()
                between_transactions = not isinstance(message, ChangeBatch) or message.position is not None

    def _has_reached_goal(self) -> bool:
        return self._goal is not None and self._state.position.includes(self._goal)

    def _bring_tables_in(self) -> None:
        found = self._survey.look()
        if found.inventory != self._inventory:
            self._inventory, self._blocked = found.inventory, {}
            self._send(found.inventory)
        for blocked in found.blocked:
            self._block(blocked)
        if not (found.to_read or found.usable_changed):
            return
        self._close_reader()
        refused = {blocked.table: blocked for blocked in self._source.follow(found.usable)}
        for blocked in refused.values():
            self._survey.note_refusal(blocked.table)
            self._block(blocked)
        if to_read := [table for table in found.to_read if table.name not in refused]:
            with contextlib.closing(self._source.snapshot(to_read)) as messages:
                for message in messages:
                    if self._stop.is_set():
                        return
                    self._pass_on(message)

    def _pass_on(self, message: Message) -> None:
        match message:
            case Blocked():
                self._survey.note_refusal(message.table)
                self._block(message)
                return
            case SnapshotStart(table):
                self._blocked.pop(table.name, None)
                message = SnapshotStart(table, message.estimated_rows, self._survey.note_start(table.name))
            case Resume(table):
                self._blocked.pop(table.name, None)
            case SnapshotEnd():
                self._survey.note_end(message.table)
                if self._goal is not None and message.ceiling != message.position:
                    self._goal |= message.ceiling
        self._send(message)

    def _block(self, blocked: Blocked) -> None:
        if self._blocked.get(blocked.table) != blocked:
            self._blocked[blocked.table] = blocked
            self._send(blocked)

    def _send(self, message: Message) -> None:
        while not self._transport.offer(message):
            self._acknowledge()
        self._state.observe(message)
        self._watch(message)

    def _flush(self) -> None:
        while not self._transport.flush():
            self._acknowledge()
        self._acknowledge()

    def _acknowledge(self) -> None:
        if self._reader and (position := self._transport.durable_position()):
            self._reader.acknowledge(position)

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()
