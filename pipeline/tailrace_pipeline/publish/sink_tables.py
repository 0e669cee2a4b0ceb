"""The tables of one sink: finding them, reading them in turn, and setting aside those that cannot be published."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from tailrace.base.thread_pools import STORAGE_THREADS, for_each
from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.sink_progress import Fault, SinkProgress
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.erasure.owed_deletes import OwedDeletes, release_keys
from tailrace.errors import TailraceError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.commit_watcher import CommitWatcher
from tailrace_pipeline.publish.delivery import Delivery
from tailrace_pipeline.publish.feed_reader import FeedReader, ReadEnd
from tailrace_pipeline.publish.read_schedule import TURN_COMMITS, ReadSchedule, SinkTable
from tailrace_pipeline.publish.required_history import require_history
from tailrace_pipeline.publish.start_positions import awaits_snapshot, enrolment_positions, reading_position
from tailrace_pipeline.publish.subscription import FormerNameRange, Subscription
from tailrace_sinks.feed.sink import SinkRefused

logger = logging.getLogger(__name__)

BLOCKED_SECONDS = 60.0
"""How often a blocked sink or table is tried again, so that a repair takes effect without a restart."""
_DISCOVERY_SECONDS = 1.0
_GATHERING_SECONDS = 0.5
_MAX_OPEN_COMMITS = 3


class SinkTables:
    """Fills deliveries from the tables in rotation, so that no table's backlog starves another.

    A table has two positions. `SinkTable.position` is after what was gathered, and `saved` is after what was delivered.
    When the destination refuses a table, the first falls back to the second, and the table is retried apart from the
    others.
    """

    def __init__(self, warehouse: Warehouse, sink: str, goals: Mapping[str, int] | None) -> None:
        """With `goals`, only those tables are followed, each up to but not including that version."""
        self._warehouse = warehouse
        self._sink = sink
        self._goals = goals
        self._config = warehouse.config.sinks[sink]
        self._progress = SinkProgress(warehouse.catalog, sink)
        if not self._progress.read().enrolled:
            self._progress.enrol(enrolment_positions(warehouse, sink))
        record = self._progress.read()
        self.saved = record.positions
        self.faults = record.table_faults
        self._told_drops = record.told_drops
        self._untold_drops: dict[TableEntry, float] = {}
        """The dropped tables that the sink has not been told of, each with the version that it must reach first."""
        self._tables: dict[str, SinkTable] = {}
        self._watcher = CommitWatcher(warehouse)
        self._schedule = ReadSchedule(self._watcher, goals, self.faults)
        self._discovered: int | None = None
        """The watcher's `table_list` at the last discovery."""
        self._subscription = Subscription(warehouse, sink)
        self._next_discovery = Deadline(0)
        self._enrolling = threading.Lock()
        self._is_exact = False
        """Whether the destination reports its progress, so that it holds nothing beyond `saved`."""

    def __contains__(self, table_id: str) -> bool:
        return table_id in self._tables

    def gather(self, delivery: Delivery) -> None:
        """Fill an empty delivery. If this raises an error, the delivery is still valid."""
        self._schedule.wake_changed(self._tables)
        if self._discovered != self._watcher.table_list and self._next_discovery.has_passed:
            self._discover()
        deadline = Deadline(_GATHERING_SECONDS)
        refused = [
            table.former_name for table in self._schedule.active.values() if table.is_refused and table.former_name
        ]
        due = self._due_tables()
        for number, (table, stop_version) in enumerate(due):
            if self._warehouse.storage.is_remote and len(due) > 1 and number % STORAGE_THREADS == 0:
                for_each(lambda it: self._fetch_ahead(*it), due[number : number + STORAGE_THREADS])
                deadline = deadline if delivery.positions else Deadline(_GATHERING_SECONDS)
            try:
                _require_no_predecessor(table, refused)
                end = self._read(table, stop_version, delivery, deadline)
            except TailraceError as error:
                self._set_aside(table, error)
                continue
            self._save_fault(table.entry, None)
            if end is ReadEnd.DELIVERY_FULL:
                self._schedule.active[table.entry.id] = self._schedule.active.pop(table.entry.id)
                return

    def gather_retry(self, delivery: Delivery) -> None:
        """Fill an empty delivery from one refused table that is due.

        It goes alone, so a new refusal delays no other.
        """
        now = time.monotonic()
        if table := next((it for it in self._schedule.active.values() if it.is_refused and it.due_at <= now), None):
            try:
                self._read(table, self._stop_version(table, self._former_names()), delivery, Deadline(0))
            except TailraceError as error:
                self._set_aside(table, error)
            table.due_at = now + BLOCKED_SECONDS

    def confirm(self, positions: Mapping[str, FeedPosition]) -> None:
        """Save the positions after a delivery. A table that had been refused is read with the others again."""
        self._save(positions)
        for table in filter(None, map(self._tables.get, positions)):
            owed = table.reader.owed_deletes if table.reader else None
            if owed and owed.has_keys and self._sink not in release_keys(self._warehouse, table.entry):
                owed.forget_keys()
            if table.is_refused:
                table.is_refused = False
                table.due_at = -math.inf
                self._save_fault(table.entry, None)

    def refuse(self, table_ids: Iterable[str], error: TailraceError) -> None:
        """Set these tables aside, and forget what was gathered from them but not delivered."""
        for id_ in table_ids:
            table = self._tables[id_]
            table.position = self.saved[id_]
            table.is_refused = True
            self._set_aside(table, error)

    def adopt(self, delivered: Mapping[str, FeedPosition]) -> bool:
        """Take over the destination's positions where they are ahead of ours, and return whether any was.

        If so, the caller must discard the deliveries that it has gathered.
        """
        self._is_exact = bool(delivered)
        ahead = {id_: at for id_, at in delivered.items() if _is_ahead(at, self.saved.get(id_))}
        if ahead:
            self._save(ahead)
            self._tables = {}
            self._schedule.active = {}
            self._discover_soon()
        return bool(ahead)

    def due_drops(self) -> list[TableEntry]:
        """Return the dropped tables that the sink has read to their end, unless it has read none of their commits."""
        ends = self._untold_drops.items()
        return [entry for entry, end in ends if (at := self.saved.get(entry.id)) and at.stamp and at.version >= end]

    def confirm_drop(self, entry: TableEntry) -> None:
        self._progress.save_told_drop(entry)
        self._told_drops[entry.id] = entry.dropped_at or 0
        del self._untold_drops[entry]

    def _discover(self) -> None:
        found = self._subscription.by_table(self.saved)
        self._untold_drops = {
            entry: assignment.end if assignment else 0
            for entry, assignment in found.items()
            if (entry.dropped_at or 0) > self._told_drops.get(entry.id, 0) and self._config.selects(entry.full_name)
        }
        wanted = (it for it in found.values() if it and (self._goals is None or it.entry.id in self._goals))
        owed = {it.entry.id: it for it in wanted if (self.saved.get(it.entry.id) or FeedPosition(0)).version < it.end}
        self._tables = {id_: table for id_, table in self._tables.items() if table.assignment == owed.get(id_)}
        self._schedule.active = {id_: table for id_, table in self._schedule.active.items() if id_ in self._tables}
        for id_, assignment in owed.items():
            if id_ not in self._tables:
                table = SinkTable(assignment, self.saved.get(id_))
                self._tables[id_] = table
                # On a local disk a look at the log costs little, and finds one that was put back from a backup.
                if not (self._warehouse.storage.is_remote and self._schedule.is_idle(table)):
                    self._schedule.active[id_] = table
        self._discovered = self._watcher.table_list
        self._next_discovery = Deadline(_DISCOVERY_SECONDS)

    def _discover_soon(self) -> None:
        self._discovered = None
        self._next_discovery = Deadline(0)

    def _due_tables(self) -> list[tuple[SinkTable, float]]:
        """Return the tables to read now, each with the version at which it must stop."""
        now = time.monotonic()
        due = [table for table in self._schedule.active.values() if table.due_at <= now and not table.is_refused]
        # Tables alternate within large commits too, but only a few at a time, as each open commit takes memory.
        opened = [(table, table.reader) for table in due if table.reader and table.reader.holds_rows]
        if len(opened) >= _MAX_OPEN_COMMITS:
            return [(table, reader.position.version + 1) for table, reader in opened]
        former_names = self._former_names()
        return [(table, self._stop_version(table, former_names)) for table in due]

    def _former_names(self) -> list[FormerNameRange]:
        """Return the ranges that later tables of the same name must wait for.

        Those of an unreadable table are left out, because it may never go on.
        """
        tables = self._schedule.active.items()
        return [it.former_name for id_, it in tables if it.former_name and (it.is_refused or id_ not in self.faults)]

    def _stop_version(self, table: SinkTable, former_names: Sequence[FormerNameRange]) -> float:
        """Return the version before which the table must stop for now.

        Tables that had the same name one after another share a topic. So each waits until the earlier ones are
        published.
        """
        own = table.former_name
        stop = table.assignment.end
        if own and any(other.name == own.name and other.ended_at < own.ended_at for other in former_names):
            return 0
        if any(other.name == table.entry.full_name and other is not own for other in former_names):
            stop = own.end if own else 0
        if self._goals is None:
            return stop
        # A snapshot may be of a version that was committed after the goals were set.
        snapshot_end = table.position.version + 1 if table.position and table.position.in_snapshot else 0
        return min(stop, max(self._goals[table.entry.id], snapshot_end))

    def _fetch_ahead(self, table: SinkTable, stop_version: float) -> None:
        """This runs for many tables at once, as one after another would wait for each round trip."""
        with contextlib.suppress(TailraceError):  # Reading the table reports it.
            table.reader = table.reader or self._open_reader(table)
            version = table.reader.position.version
            end = self._schedule.turn_end(table, stop_version)
            table.reader.fetch_ahead(int(end) if end <= version + TURN_COMMITS else version + 1)

    def _read(self, table: SinkTable, stop_version: float, delivery: Delivery, deadline: Deadline) -> ReadEnd:
        reader = table.reader or self._open_reader(table)
        table.reader = reader
        limit = self._schedule.turn_end(table, stop_version) if self._warehouse.storage.is_remote else stop_version
        try:
            end = reader.read_into(delivery, limit, deadline)
        finally:
            if reader.position != table.position:
                table.position = reader.position
                delivery.positions[table.entry.id] = table.position
        if end is ReadEnd.RENAMED:
            self._discover_soon()
        elif end is ReadEnd.CAUGHT_UP:
            self._schedule.rest(table, stop_version, limit)
        return end

    def _open_reader(self, table: SinkTable) -> FeedReader:
        entry = table.entry
        delta = self._warehouse.open_table(entry)
        # A table that was not there at the sink's first run is published from its beginning.
        start = self._config.start if entry.id in self.saved else "earliest"
        position = reading_position(delta.log, table.position, start)
        if position != table.position:
            with self._enrolling:
                self._save({entry.id: position})
                table.position = position
                if position.in_snapshot:
                    # Back it up now. Otherwise a recovered catalog could start a second snapshot, and miss the deletes
                    # between the two.
                    self._progress.back_up()
        check = partial(require_history, self._warehouse, entry, delta) if self._config.publishes_history else None
        return FeedReader(entry, delta, position, self._is_outdated, check, OwedDeletes(delta, is_exact=self._is_exact))

    def _is_outdated(self, entry: TableEntry) -> bool:
        return not entry.dropped_at and entry not in self._warehouse.catalog.tables(entry.database)

    def _set_aside(self, table: SinkTable, error: TailraceError) -> None:
        fault = Fault.of(error)
        table.reader = None
        self._schedule.active[table.entry.id] = table
        table.due_at = time.monotonic() + (BLOCKED_SECONDS if fault.blocks else 1.0)
        if fault != self.faults.get(table.entry.id):
            logger.error("sink %s: cannot publish %s: %s", self._sink, table.entry.full_name, error)
            self._save_fault(table.entry, fault)

    def _save(self, positions: Mapping[str, FeedPosition]) -> None:
        self._progress.save_positions(positions)
        self.saved.update(positions)

    def _save_fault(self, entry: TableEntry, fault: Fault | None) -> None:
        if fault:
            self._progress.save_table_fault(entry.id, fault)
            self.faults[entry.id] = fault
        elif entry.id in self.faults:
            self._progress.save_table_fault(entry.id, None)
            del self.faults[entry.id]


def _require_no_predecessor(table: SinkTable, refused: Sequence[FormerNameRange]) -> None:
    """Raise an error if the table's events would overtake those of a refused table that had its name earlier."""
    own = table.former_name
    for other in refused:
        if other.name == (own.name if own else table.entry.full_name) and not (own and own.ended_at < other.ended_at):
            raise SinkRefused(
                f"The events of an earlier table named {other.name} come first, and are blocked.",
                "See that table's row in `tailrace status`.",
            )


def _is_ahead(delivered: FeedPosition, saved: FeedPosition | None) -> bool:
    """Whether the destination's position should replace the saved one.

    It also replaces a planned snapshot. A catalog from a backup may plan one for a table that was already published.
    """
    return saved is None or awaits_snapshot(saved) or delivered > saved
