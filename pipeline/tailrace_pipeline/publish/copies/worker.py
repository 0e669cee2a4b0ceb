"""Keeping the copies of one Postgres sink current over one connection, for the holder of the sink's lease."""

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence

from tailrace.base import metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.failpoints import failpoint
from tailrace.base.thread_pools import STORAGE_THREADS, for_each
from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.sink_progress import Fault
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import TailraceError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.commit_watcher import CommitWatcher
from tailrace_pipeline.publish.copies.preflight import open_session, require_fit, require_no_loop
from tailrace_pipeline.publish.read_schedule import TURN_COMMITS, ReadSchedule, SinkTable
from tailrace_pipeline.publish.sink_loop import SinkLoop
from tailrace_pipeline.publish.sink_tables import BLOCKED_SECONDS
from tailrace_pipeline.publish.subscription import Assignment
from tailrace_pipeline.runtime.health import ComponentState, report
from tailrace_sinks.feed.postgres.copier import Copier, Stopped
from tailrace_sinks.feed.postgres.failures import TableBusy, TableRefused, ValueRefused
from tailrace_sinks.feed.postgres.names import Moves, moves_for
from tailrace_sinks.feed.postgres.records import Name, Records, records_table
from tailrace_sinks.feed.postgres.session import Session
from tailrace_sinks.feed.postgres.target import Target
from tailrace_sinks.feed.sink import SinkUnreachable

logger = logging.getLogger(__name__)

TURN_SECONDS = 1.0
RETRY_SECONDS = 5.0
REVIEW_SECONDS = 10.0
"""How often the records are compared with the target, which finds an idle copy that was dropped or restored."""
SETTLING_SECONDS = 2.0
"""How long a name must stay lost before its copy is renamed or dropped, as a swap of tables takes several steps."""
_DISCOVERY_SECONDS = 1.0
_MAX_OPEN_LOADS = 3
_PAUSE_RATIO = 10
"""A blocked table waits at least this many times as long as its failed attempt took, which may be a whole load."""


class CopyWorker(SinkLoop):
    """The tables take turns. The target's records say where each stands, and the catalog only gets a copy of that."""

    _session: Session
    _records: Records
    _target: Target

    def __init__(self, warehouse: Warehouse, name: str, stop: CancelScope, goals: Mapping[str, int] | None) -> None:
        super().__init__(warehouse, name, stop, goals)
        record = self._progress.read()
        if not record.enrolled:
            self._progress.enrol({})
        self._saved = record.positions
        self._faults = record.table_faults
        self._records_table = records_table(warehouse.id, name)
        self._watcher = CommitWatcher(warehouse)
        self._schedule = ReadSchedule(self._watcher, goals, self._faults)
        self._is_open = False
        self._tables: dict[str, SinkTable] = {}
        self._copiers: dict[str, Copier] = {}
        self._open_loads: set[str] = set()
        self._unfit: dict[str, tuple[int, float]] = {}
        """For a table that Postgres cannot hold: its version then, and from when on a later one is tried."""
        self._moves = Moves()
        self._discovered: int | None = None
        self._next_discovery = Deadline(0)
        self._next_drops = Deadline(0)
        self._next_review = Deadline(0)

    def _advance(self) -> bool:
        if not self._is_open:
            self._open_sink()
        elif self._next_review.has_passed:
            self._next_review = Deadline(REVIEW_SECONDS)
            if not self._records.are_current():
                self._read_records()
        self._schedule.wake_changed(self._tables)
        if self._discovered != self._watcher.table_list and self._next_discovery.has_passed:
            self._discover()
        self._drop_copies()
        has_moved = self._take_turns(self._due_tables())
        self._note_recovery()
        report(ComponentState.WORKING)
        return has_moved

    def _open_sink(self) -> None:
        self._session = open_session(self._warehouse, self._name)
        self._is_open = True
        self._records = Records(self._session, self._records_table)
        self._target = Target(self._session, self._records)
        require_fit(self._session, self._records_table)
        self._listed()
        self._read_records()

    def _close_sink(self) -> None:
        if self._is_open:
            self._is_open = False
            self._session.close()

    def _read_records(self) -> None:
        self._records.open()
        self._tables = {}
        self._discovered = None
        self._next_discovery = Deadline(0)
        self._next_review = Deadline(REVIEW_SECONDS)

    def _listed(self) -> tuple[dict[str, TableEntry], Moves]:
        """Return the selected tables by id, and what is to become of the copies whose names are gone."""
        tables = self._warehouse.catalog.tables()
        section = self._warehouse.config.sinks[self._name]
        wanted = {entry.id: entry for entry in tables if section.selects(entry.full_name)}
        require_no_loop(self._session, self._warehouse, self._records_table, tables, map(Name.of, wanted.values()))
        return wanted, moves_for(self._target.copies, tables, wanted)

    def _discover(self) -> None:
        wanted, moves = self._listed()
        has_lost = moves.renames.keys() - self._moves.renames.keys() or any(
            self._target.copies[name].table_id for name in moves.drops
        )
        if has_lost and self._goals is None:
            self._stop.wait(SETTLING_SECONDS)
            wanted, moves = self._listed()
        self._moves = moves
        owed = {id_: entry for id_, entry in wanted.items() if self._goals is None or id_ in self._goals}
        self._tables = {id_: table for id_, table in self._tables.items() if table.entry == owed.get(id_)}
        self._copiers = {id_: copier for id_, copier in self._copiers.items() if id_ in self._tables}
        self._open_loads &= self._tables.keys()
        self._schedule.active = {id_: table for id_, table in self._schedule.active.items() if id_ in self._tables}
        for id_ in self._faults.keys() - owed.keys():
            self._save_fault(id_, None)
        new = [SinkTable(Assignment(it), self._position_of(it)) for id_, it in owed.items() if id_ not in self._tables]
        for table in new:
            self._tables[table.entry.id] = table
            # On a local disk a look at the log costs little, and finds one that was put back from a backup.
            if not (self._warehouse.storage.is_remote and self._schedule.is_idle(table)):
                self._schedule.active[table.entry.id] = table
        self._save(new)
        self._discovered = self._watcher.table_list
        self._next_discovery = Deadline(_DISCOVERY_SECONDS)

    def _position_of(self, entry: TableEntry) -> FeedPosition:
        """A table that has no copy under its name awaits a load. That position makes upkeep keep the load's files."""
        awaited = FeedPosition(max(self._watcher.notice_of(entry.id).version, 0), in_snapshot=True)
        if former := self._moves.renames.get(entry.id):
            return (self._target.copies[former].position or awaited)._replace(in_snapshot=True)
        return self._target.position_of(entry) or awaited

    def _drop_copies(self) -> None:
        deadline = Deadline(TURN_SECONDS)
        drops = self._moves.drops
        while drops and self._next_drops.has_passed:
            name = drops.pop()
            try:
                self._target.drop(self._target.copies[name])
                self._moved_at = time.monotonic()
            except TableBusy:
                drops.insert(0, name)
                self._next_drops = Deadline(RETRY_SECONDS)
            except TableRefused as refusal:
                logger.warning("sink %s: %s is gone, but its copy stays: %s", self._name, name, refusal)
            if deadline.has_passed:
                return

    def _due_tables(self) -> list[SinkTable]:
        now = time.monotonic()
        for id_, (version, earliest) in list(self._unfit.items()):
            if id_ in self._tables and self._watcher.notice_of(id_).version > version:
                self._tables[id_].due_at = earliest
                del self._unfit[id_]
        due = (table for table in self._schedule.active.values() if table.due_at <= now)
        return [table for table in due if not self._awaits_room(table)]

    def _awaits_room(self, table: SinkTable) -> bool:
        """Each open load takes memory. So a table that one turn could not load waits, while others have theirs."""
        is_loading = table.position and table.position.passed and table.entry.id not in self._open_loads
        return bool(is_loading) and len(self._open_loads) >= _MAX_OPEN_LOADS

    def _take_turns(self, due: Sequence[SinkTable]) -> bool:
        if due and (self._notices_erasure() or self._notices_new_lists()):
            self._copiers = {}
        if self._warehouse.storage.is_remote and len(due) > 1:
            due = due[:STORAGE_THREADS]
            for_each(self._fetch_ahead, due)
        deadline = Deadline(TURN_SECONDS)
        served: list[SinkTable] = []
        for table in due:
            if self._stop.is_set() or (served and deadline.has_passed):
                break
            served.append(table)
            began = time.monotonic()
            try:
                self._take_turn(table)
            except Stopped:
                break
            except SinkUnreachable:
                raise
            except TailraceError as error:
                self._set_aside(table, error, time.monotonic() - began)
            table.position = self._position_of(table.entry)
        return self._save(served) or len(served) < len(due)

    def _fetch_ahead(self, table: SinkTable) -> None:
        """This runs for many tables at once, as one after another would wait for each round trip."""
        with contextlib.suppress(TailraceError):  # The table's turn reports it.
            if table.position and table.entry.id not in self._moves.renames:
                end = self._schedule.turn_end(table, self._stop_version(table))
                version = table.position.version
                self._copier_of(table.entry).fetch_ahead(int(end) if end <= version + TURN_COMMITS else version + 1)

    def _take_turn(self, table: SinkTable) -> None:
        id_ = table.entry.id
        active = self._schedule.active
        if former := self._moves.renames.get(id_):
            self._target.rename(self._target.copies[former], table.entry)
            del self._moves.renames[id_]
        stop_version = self._stop_version(table)
        is_paced = self._warehouse.storage.is_remote and table.position and not table.position.in_snapshot
        turn_end = self._schedule.turn_end(table, stop_version) if is_paced else stop_version
        copier = self._copier_of(table.entry)
        has_caught_up = copier.take_turn(turn_end, Deadline(TURN_SECONDS))
        table.position = self._position_of(table.entry)
        active[id_] = active.pop(id_)
        self._open_loads.discard(id_)
        if not table.position.in_snapshot:
            self._save_fault(id_, None)
        elif len(self._open_loads) < _MAX_OPEN_LOADS:
            self._open_loads.add(id_)
        else:
            copier.close_load()
        if has_caught_up and table.position.version >= stop_version:
            del active[id_]
        elif has_caught_up:
            self._schedule.rest(table, stop_version, turn_end)

    def _stop_version(self, table: SinkTable) -> float:
        return table.assignment.end if self._goals is None else self._goals[table.entry.id]

    def _copier_of(self, entry: TableEntry) -> Copier:
        if entry.id not in self._copiers:
            table = self._warehouse.open_table(entry)
            self._copiers[entry.id] = Copier(self._target, self._name, entry, table, self._stop)
        return self._copiers[entry.id]

    def _set_aside(self, table: SinkTable, error: TailraceError, turn_seconds: float) -> None:
        id_ = table.entry.id
        fault = Fault.of(error)
        copier = self._copiers.pop(id_, None)
        self._open_loads.discard(id_)
        now = time.monotonic()
        wasted = turn_seconds + (copier.load_seconds if copier else 0) if fault.blocks else 0
        earliest = now + max(RETRY_SECONDS, _PAUSE_RATIO * wasted)
        table.due_at = max(earliest, now + BLOCKED_SECONDS) if fault.blocks else earliest
        if isinstance(error, ValueRefused):
            self._unfit[id_] = self._watcher.notice_of(id_).version, earliest
        metrics.count_error(error)
        if fault != self._faults.get(id_):
            level = logging.ERROR if fault.blocks else logging.WARNING
            logger.log(level, "sink %s: cannot copy %s: %s", self._name, table.entry.full_name, error)
            self._save_fault(id_, fault)

    def _save(self, tables: Sequence[SinkTable]) -> bool:
        moved = {it.entry.id: it.position for it in tables if it.position != self._saved.get(it.entry.id)}
        if moved:
            failpoint("postgres-sink-commit")
            self._progress.save_positions(moved)
            self._saved.update(moved)
            self._moved_at = time.monotonic()
        return bool(moved)

    def _save_fault(self, table_id: str, fault: Fault | None) -> None:
        if fault:
            self._progress.save_table_fault(table_id, fault)
            self._faults[table_id] = fault
        elif table_id in self._faults:
            self._progress.save_table_fault(table_id, None)
            del self._faults[table_id]

    def _has_caught_up(self, goals: Mapping[str, int]) -> bool:
        behind = list(self._schedule.active)
        faults = dict(self._faults)
        for name in map(str, self._moves.drops):
            behind.append(name)
            faults[name] = Fault.of(TableBusy(f"Another session in Postgres keeps {name} from being dropped."))
        self._require_unstuck(behind, faults)
        return not behind
