"""A round of the warehouse, in which each table gets the upkeep that is due. One process at a time makes one."""

import math
import time
from dataclasses import replace

from tailrace.catalog import TableEntry, TableKind
from tailrace.delta.log_folder import commit_name
from tailrace.delta.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.turns import Pulse
from tailrace.labels import OWN_FOLDER
from tailrace.upkeep import tasks
from tailrace.upkeep.agenda import Agenda, Visit
from tailrace.upkeep.policy import Policy
from tailrace.warehouse import Warehouse

_LOCK = "upkeep.round"
"""No source has a dot in its name."""
_VACUUMS_PER_RETENTION = 7
"""Bounds both how long files outlive their retention, and the commits that a table gets once it is idle."""
_RETRY_INTERVALS = 10
_WAREHOUSE = "warehouse"
"""In the agenda, the files that belong to no table."""


class Round:
    def __init__(self, warehouse: Warehouse, pulse: Pulse, beside_writers: bool, seconds: float = math.inf) -> None:
        """Writers that run meanwhile have their own tables compacted. No task is begun after so many `seconds`."""
        self._warehouse, self._pulse, self._beside_writers = warehouse, pulse, beside_writers
        self._config, self._deadline = warehouse.config.upkeep, time.monotonic() + seconds

    def run(self) -> None:
        with tasks.attempting("round", "the warehouse"):
            entries, visits = self._warehouse.catalog.tables(), Agenda(self._warehouse).visits
            if not (due := [entry for entry in entries if self._is_due(entry, visits.get(entry.id, Visit()))]):
                return
            with self._warehouse.catalog.database.lock(_LOCK, False, lambda: None) as acquired:
                if acquired:
                    self._visit_all(due, {_WAREHOUSE, *(entry.id for entry in entries)})

    def _is_due(self, entry: TableEntry, visit: Visit) -> bool:
        self._pulse()
        if time.time() >= visit.due_at:
            return True
        if visit.version is None or (self._beside_writers and entry.kind == TableKind.BINLOG):
            return False
        return self._warehouse.open_table(entry).log.folder.has(commit_name(visit.version + 1))

    def _visit_all(self, due: list[TableEntry], listed: set[str]) -> None:
        agenda = Agenda(self._warehouse)
        visits = agenda.visits = {id_: visit for id_, visit in agenda.visits.items() if id_ in listed}
        try:
            for entry in sorted(due, key=lambda entry: visits.get(entry.id, Visit()).due_at):
                self._pulse()
                if time.monotonic() > self._deadline:
                    return
                with tasks.attempting("round", entry.full_name, counts_success=False):
                    self._visit(entry, visits)
            self._delete_drafts(visits)
        finally:
            agenda.save()

    def _visit(self, entry: TableEntry, visits: dict[str, Visit]) -> None:
        now, last = time.time(), visits.get(entry.id, Visit())
        retry_at = now + _RETRY_INTERVALS * self._config.interval
        visits[entry.id] = replace(last, version=None, due_at=retry_at)
        table = self._warehouse.open_table(entry)
        snapshot = table.log.snapshot()
        is_busy = now - snapshot.timestamp / 1000 < self._config.interval
        due_at = math.inf
        if not (self._beside_writers and entry.kind == TableKind.BINLOG and is_busy):
            snapshot, due_at = self._compacted(entry, table, snapshot)
        retention = Policy.of(self._config, entry.full_name, snapshot.metadata.properties).retention
        born_at = (snapshot.metadata.created_at or 0) / 1000
        vacuum_every, sweep_every = retention / _VACUUMS_PER_RETENTION, max(retention, self._config.orphan_retention)

        def next_times(visit: Visit) -> tuple[float, float]:
            return max(visit.vacuumed_at + vacuum_every, born_at + retention), max(
                visit.swept_at, born_at
            ) + sweep_every

        if now >= min(next_times(last)):
            sweeps = now >= next_times(last)[1]
            # If it is cut short, only a listing finds the files that it leaves.
            visits[entry.id] = replace(visits[entry.id], swept_at=0.0)
            if not tasks.vacuum(self._warehouse, entry, snapshot, sweeps, self._pulse):
                return
            last = replace(last, vacuumed_at=now, swept_at=now if sweeps else last.swept_at)
        visits[entry.id] = replace(last, version=snapshot.version, due_at=min(due_at, *next_times(last)))

    def _compacted(self, entry: TableEntry, table: DeltaTable, snapshot: Snapshot) -> tuple[Snapshot, float]:
        """And when it is next due, if no commit comes first."""
        # A daemon gives the other tables their turn, and comes back in the next round.
        deadline = min(self._deadline, time.monotonic() + max(self._config.interval, 10))
        while groups := tasks.due_for_compaction(self._config, snapshot):
            if time.monotonic() > deadline:
                return snapshot, time.time()
            done = tasks.compact(
                table, snapshot, groups, lambda: tasks.require_listed(self._warehouse, entry), self._pulse
            )
            if done is None:
                break
            snapshot = done
        wait = tasks.SETTLING_INTERVALS * self._config.interval
        return snapshot, time.time() + wait if tasks.due_for_compaction(self._config, snapshot, wait) else math.inf

    def _delete_drafts(self, visits: dict[str, Visit]) -> None:
        now, storage = time.time(), self._warehouse.storage
        settled_at = now - self._config.orphan_retention
        if visits.setdefault(_WAREHOUSE, Visit(swept_at=now)).swept_at < settled_at:
            storage.delete_all(
                [it.path for it in storage.walk(OWN_FOLDER) if it.is_draft and it.modified_at < settled_at]
            )
            visits[_WAREHOUSE] = Visit(swept_at=now)
