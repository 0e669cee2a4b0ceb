"""Deciding which tables must be read, and when, so that re-reads never keep the source busy."""

import math
import time
from dataclasses import dataclass

from connectors.source import Source
from tailrace.changes import Blocked, Inventory, SourceTable
from tailrace.progress import SourceProgress
from tailrace.stream_state import StreamState

SURVEY_SECONDS = 10.0
_REFUSAL_PAUSE_SECONDS = 60.0
_PAUSE_PER_SECOND_READ = 5
_NEW = "it is new"


@dataclass(frozen=True)
class Findings:
    inventory: Inventory
    blocked: list[Blocked]
    usable: list[SourceTable]
    usable_changed: bool
    to_read: list[SourceTable]


class Survey:
    def __init__(self, source: Source, state: StreamState, progress: SourceProgress) -> None:
        self._source, self._state, self._progress = source, state, progress
        self.reads_each_table_once = False
        """Enough to catch up: a snapshot holds all that was committed before it."""
        self._looked_at = self._started_at = -math.inf
        self._usable: set[str] | None = None
        self._paused_until: dict[str, float] = {}
        self._served_requests: dict[str, float] = {}

    def is_due(self) -> bool:
        return time.monotonic() - self._looked_at >= SURVEY_SECONDS or self.has_work()

    def has_work(self) -> bool:
        return any(map(self._should_read, self._usable or ()))

    def take_requests(self) -> None:
        for name, status in self._progress.statuses().items():
            if status.requested_at and status.requested_at != self._served_requests.get(name):
                self._served_requests[name] = status.requested_at
                self._state.needs_reread(name, status.reason)

    def look(self) -> Findings:
        self.take_requests()
        known = {name: known.table for name, known in self._state.tables.items()}
        found = self._source.discover(known)
        usable = [table for table in found if isinstance(table, SourceTable)]
        blocked = [table for table in found if isinstance(table, Blocked)]
        for table in usable:
            # Only when it can be read at once: until then the tables' side takes it to be following the log.
            if table != known.get(table.name) and not self._is_paused(table.name):
                self._state.needs_reread(table.name, "its definition changed at the source")
        names, before = {table.name for table in usable}, self._usable
        self._usable, self._looked_at = names, time.monotonic()
        inventory = Inventory(tuple(sorted(names | {table.table for table in blocked})))
        to_read = [table for table in usable if self._should_read(table.name)]
        return Findings(inventory, blocked, usable, names != before, to_read)

    def note_start(self, name: str) -> str:
        """Return why the table is read."""
        self._started_at = time.monotonic()
        known = self._state.tables.get(name)
        return (known.reread_reason if known else None) or _NEW

    def note_end(self, name: str) -> None:
        pause = max(SURVEY_SECONDS, (time.monotonic() - self._started_at) * _PAUSE_PER_SECOND_READ)
        self._pause(name, 0 if self._state.tables[name].reread_reason == _NEW else pause)

    def note_refusal(self, name: str) -> None:
        self._pause(name, _REFUSAL_PAUSE_SECONDS)

    def _pause(self, name: str, seconds: float) -> None:
        self._paused_until[name] = math.inf if self.reads_each_table_once else time.monotonic() + seconds

    def _should_read(self, name: str) -> bool:
        known = self._state.tables.get(name)
        follows_log = known is not None and known.reread_reason is None
        return not (follows_log or self._is_paused(name))

    def _is_paused(self, name: str) -> bool:
        return time.monotonic() < self._paused_until.get(name, -math.inf)
