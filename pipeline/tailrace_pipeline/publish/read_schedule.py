"""When a sink reads each of its tables. One that has been read to its end costs nothing until its next commit."""

import math
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.warehouse.commit_notices import UNDER_WAY_SECONDS
from tailrace_pipeline.publish.commit_watcher import CommitWatcher
from tailrace_pipeline.publish.feed_reader import FeedReader
from tailrace_pipeline.publish.subscription import Assignment, FormerNameRange

TURN_COMMITS = 16
_HELD_BACK_SECONDS = 0.25
"""How often to look at a table that has stopped at a goal, or waits for an earlier table of its name."""


@dataclass
class SinkTable:
    assignment: Assignment
    position: FeedPosition | None
    """The position after all that was put into deliveries."""
    reader: FeedReader | None = None
    due_at: float = -math.inf
    heard_at: float = field(default_factory=time.monotonic)
    """When its notice last changed."""
    is_refused: bool = False
    """Whether the destination has refused its next event."""

    @property
    def entry(self) -> TableEntry:
        return self.assignment.entry

    @property
    def former_name(self) -> FormerNameRange | None:
        """Return the table's unpublished versions under an earlier name, or None once they have been read."""
        former = self.assignment.former_name
        return former if former and (self.position or FeedPosition(0)).version < former.end else None


class ReadSchedule:
    def __init__(self, watcher: CommitWatcher, goals: Mapping[str, int] | None, faults: Container[str]) -> None:
        """`faults` holds the ids of the tables that are set aside. No commit brings their next try forward."""
        self._watcher = watcher
        self._goals = goals
        self._faults = faults
        self.active: dict[str, SinkTable] = {}
        """The tables that are not idle, by id, in the order in which they will be read."""

    def wake_changed(self, tables: Mapping[str, SinkTable]) -> None:
        watcher = self._watcher
        now = time.monotonic()
        for table in filter(None, map(tables.get, watcher.poll())):
            table.heard_at = now
            if not watcher.is_level(table.entry.id, table.position):
                self._wake(table, now)
            elif watcher.notice_of(table.entry.id).has_open_claim:
                self._wake(table, now + UNDER_WAY_SECONDS)
            elif self.is_idle(table):
                self.active.pop(table.entry.id, None)
        for table in filter(None, map(tables.get, watcher.due_for_probe(tables))):
            version = table.position.version if table.position else 0
            if version < table.assignment.end and watcher.may_have(table.entry, version):
                self._wake(table, now)

    def _wake(self, table: SinkTable, due_at: float) -> None:
        """Have the table read by then, unless it has been set aside."""
        id_ = table.entry.id
        if id_ not in self._faults:
            table.due_at = min(table.due_at, due_at) if id_ in self.active else due_at
            self.active[id_] = table

    def is_idle(self, table: SinkTable) -> bool:
        """Whether the table's notice says that there is nothing to read."""
        id_ = table.entry.id
        is_short = self._goals is not None and table.position and table.position.version < self._goals[id_]
        is_level = self._watcher.is_level(id_, table.position)
        is_awaited = id_ in self._faults or self._watcher.notice_of(id_).has_open_claim
        return is_level and not (is_short or table.former_name or is_awaited)

    def turn_end(self, table: SinkTable, stop_version: float) -> float:
        """Return the version before which the table's turn ends, on object storage.

        A turn takes only as many commits as are fetched ahead. It also ends with the commit that the notice names, as
        looking for another would nearly always be a wasted request.
        """
        version = table.position.version if table.position else 0
        noticed = self._watcher.notice_of(table.entry.id).version
        return min(stop_version, noticed + 1, version + TURN_COMMITS) if version <= noticed else stop_version

    def rest(self, table: SinkTable, stop_version: float, turn_end: float) -> None:
        """Decide when to look again at a table that has no more to read in this turn."""
        now = time.monotonic()
        version = table.position.version if table.position else 0
        notice = self._watcher.notice_of(table.entry.id)
        if turn_end <= version <= notice.version and version < stop_version:
            self.active[table.entry.id] = self.active.pop(table.entry.id)
        elif table.former_name or self._goals is not None or stop_version <= version < table.assignment.end:
            table.due_at = now + _HELD_BACK_SECONDS
        elif version <= max(notice.version, notice.claimed) and version < table.assignment.end:
            # Its writer may have crashed, before or after the commit. The pauses double, as that claim can stay open.
            table.due_at = now + max(now - table.heard_at, UNDER_WAY_SECONDS)
        elif not table.is_refused:
            self.active.pop(table.entry.id, None)
