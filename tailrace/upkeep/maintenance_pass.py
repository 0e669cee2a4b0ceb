"""A maintenance pass, in which each table of the warehouse gets the upkeep that is due. One process at a time makes
one.

The pass opens only the tables that the schedule shows as due, or that have a new version. For each it writes a missing
checkpoint, repairs what an earlier release wrote, compacts, vacuums, and records when the table is next due. A sweep is
a vacuum that also lists the folder to find orphans. Erasure is rewriting a file to get rid of its deleted rows. Metrics
and logs still use the word "round" for a pass. Everywhere else, a round is a group of commits.
"""

import math
import sys
import threading
import time
from collections.abc import Container
from dataclasses import replace
from functools import partial

from tailrace.base.thread_pools import for_each
from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.delta.log import commit_times
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.folder import commit_name
from tailrace.delta.log.retention import RESTORE_APPLICATION
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.compaction_policy import ERASURE_SECONDS
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck
from tailrace.ownership.leases import erasure_lease, upkeep_lease
from tailrace.upkeep import histories, repairs, tasks
from tailrace.upkeep.idle_sweep import after_listing
from tailrace.upkeep.policy import Policy
from tailrace.upkeep.schedule import LastRun, Schedule
from tailrace.warehouse.commit_notices import ABANDONED_SECONDS, Notice
from tailrace.warehouse.warehouse import Warehouse

_VACUUMS_PER_RETENTION = 7
_MAX_VACUUM_PAUSE_SECONDS = 2 * 3600
"""These bound how long files outlive their retention."""
_RETRY_INTERVALS = 10
_REMOTE_THREADS = 8
"""A vacuum reads each expired commit, so on object storage one table at a time would fall behind the writers."""
_NEVER = sys.float_info.max
"""JSON has no infinity."""
_WAREHOUSE = "warehouse"
"""The schedule's key for the files that belong to no table."""


class MaintenancePass:
    def __init__(
        self, warehouse: Warehouse, check_cancelled: CancelCheck, seconds: float = math.inf, *, beside_writers: bool
    ) -> None:
        """With `beside_writers`, the pass leaves busy binlog tables to the `Compactor` of their writer's process.

        After so many `seconds`, only what cannot wait goes on: repairs and erasure.
        """
        self._warehouse = warehouse
        self._check_cancelled = check_cancelled
        self._beside_writers = beside_writers
        self._config = warehouse.config.upkeep
        self._deadline = Deadline(seconds)
        self._notices: dict[str, Notice] = {}
        self._current: dict[str, Notice] = {}
        """The notices that name their table's latest version."""
        self._compacting = threading.Lock()
        """One compaction at a time bounds the memory of a pass."""

    def run(self, last_runs: dict[str, LastRun] | None = None) -> None:
        """`last_runs` keeps the schedule between a daemon's passes, so that one with nothing due makes no request."""
        last_runs = {} if last_runs is None else last_runs
        with tasks.attempting("round", "the warehouse"):
            entries = self._warehouse.catalog.tables()
            self._notices = self._warehouse.notices.read()
            self._current = self._warehouse.notices.current(entries)
            if last_runs and not self._due_among(entries, last_runs):
                return
            last_runs |= Schedule(self._warehouse).last_runs  # Another process may have done the work.
            if not (due := self._due_among(entries, last_runs)):
                return
            with upkeep_lease(self._warehouse.catalog).try_lock() as acquired:
                if acquired:
                    last_runs |= self._maintain_all(due, {_WAREHOUSE, *(entry.id for entry in entries)})

    def _due_among(self, entries: list[TableEntry], last_runs: dict[str, LastRun]) -> list[TableEntry]:
        return [entry for entry in entries if self._is_due(entry, last_runs.get(entry.id, LastRun()))]

    def _is_due(self, entry: TableEntry, last: LastRun) -> bool:
        self._check_cancelled()
        now = time.time()
        if now >= last.due_at or (last.version is not None and last.repaired < 0):
            return True
        if last.version is None:
            return False
        notice = self._notices.get(entry.id, Notice())
        if notice.version < 0 or (notice.has_open_claim and now - notice.claimed_at > ABANDONED_SECONDS):
            return True  # The visit corrects the notice.
        # The writer beside the pass compacts its tables, but does not come back to one that has gone idle.
        look_again_at = (last.ran_at or 0) + min(ERASURE_SECONDS, last.retention)
        if self._beside_writers and entry.kind == TableKind.BINLOG and now < look_again_at:
            return False
        # A `sync` can afford to look for another engine's commit to a managed table, which leaves no notice.
        if entry.id in self._current and (self._beside_writers or entry.kind == TableKind.BINLOG):
            return self._current[entry.id].version != last.version
        return self._warehouse.open_table(entry).log.folder.has(commit_name(last.version + 1))

    def _maintain_all(self, due: list[TableEntry], listed: set[str]) -> dict[str, LastRun]:
        schedule = Schedule(self._warehouse)
        last_runs = {id_: last for id_, last in schedule.last_runs.items() if id_ in listed}
        schedule.last_runs = last_runs

        def visit(entry: TableEntry) -> None:
            self._check_cancelled()
            last = last_runs.get(entry.id, LastRun())
            if self._deadline.has_passed and time.time() < last.due_at:
                return
            is_unchanged = entry.id in self._current and self._current[entry.id].version == last.version
            with tasks.attempting("round", entry.full_name, counts_success=False):
                if is_unchanged and (swept := after_listing(self._warehouse, entry, last)):
                    last_runs[entry.id] = swept
                else:
                    self._maintain(entry, last_runs)

        ordered = sorted(due, key=lambda entry: last_runs.get(entry.id, LastRun()).due_at)
        try:
            for_each(visit, ordered, _REMOTE_THREADS if self._warehouse.storage.is_remote else 1)
            self._delete_drafts(last_runs)
        finally:
            schedule.save()
        return last_runs

    def _maintain(self, entry: TableEntry, last_runs: dict[str, LastRun]) -> None:
        now = time.time()
        last = last_runs.get(entry.id, LastRun())
        retry_at = now + _RETRY_INTERVALS * self._config.interval
        last_runs[entry.id] = replace(last, version=None, due_at=retry_at)
        table = self._warehouse.open_table(entry)
        snapshot = table.log.snapshot()
        self._warehouse.notices.of(entry.id).correct(self._notices.get(entry.id, Notice()), snapshot)
        is_busy = now - snapshot.timestamp / 1000 < self._config.interval
        table.require_signatures(snapshot.metadata)
        tasks.checkpoint(table, snapshot, self._check_cancelled)
        # A busy table's files are left to its writer below, so the pass must come back in case that has gone idle.
        due_at = now + ERASURE_SECONDS if is_busy else math.inf
        if last.repaired != (restored := snapshot.applications.get(RESTORE_APPLICATION, 0)):
            if repaired := self._repaired(entry, table, snapshot):
                snapshot = repaired
                last = replace(last, repaired=restored)
            else:
                due_at = retry_at
        lead = self._erasure_lead(last, now)
        last = replace(last, ran_at=now)
        compacts = not (self._beside_writers and entry.kind == TableKind.BINLOG and is_busy)
        history_at, history_changed_at = self._maintain_history(entry, table, snapshot, compacts=compacts)
        due_at = min(due_at, history_at)
        if compacts:
            compacted, compaction_at = self._compacted(entry, table, snapshot, lead)
            due_at = min(due_at, compaction_at)
            if compacted.version != snapshot.version:  # It may have replaced files that are overdue.
                snapshot = compacted
                last = replace(last, oldest_at=0.0)
        erasure_at = tasks.next_erasure(self._config, snapshot) - lead
        due_at = min(due_at, erasure_at if erasure_at > now else retry_at)
        vacuum_at, sweep_at = self._vacuum_and_sweep_times(entry, snapshot, last)
        if now >= min(vacuum_at, sweep_at):
            sweeps = now >= sweep_at
            # If it is cut short, only a listing finds the files that it leaves.
            last_runs[entry.id] = replace(last, version=None, due_at=retry_at, swept_at=0.0)
            oldest_at = tasks.vacuum(self._warehouse, entry, snapshot, self._check_cancelled, with_orphans=sweeps)
            if oldest_at is None:
                return
            last = replace(last, vacuumed_at=now, swept_at=now if sweeps else last.swept_at, oldest_at=oldest_at)
        vacuum_at, sweep_at = self._vacuum_and_sweep_times(entry, snapshot, last)
        policy = Policy.of(self._config, entry.full_name, snapshot.metadata.properties)
        # Once a vacuum has found every commit expired, and its history too, only a new commit gives it work.
        kept = max(policy.retention, policy.log_retention if policy.log_retention < math.inf else 0)
        changed_at = max(snapshot.timestamp / 1000, history_changed_at)
        is_spent = last.oldest_at >= last.vacuumed_at > changed_at + kept
        # Before that only history is left to expire, and a binlog table's has no condition that could quote a value.
        if entry.kind == TableKind.BINLOG and last.oldest_at >= last.vacuumed_at > changed_at + policy.retention:
            vacuum_at = max(vacuum_at, changed_at + kept)
        work_at = min(due_at, math.inf if is_spent else vacuum_at, _NEVER)
        last_runs[entry.id] = replace(
            last,
            version=snapshot.version if last.repaired >= 0 else None,
            due_at=min(work_at, sweep_at),
            work_at=work_at,
            orphan_age=max(policy.retention, self._config.orphan_retention),
            retention=policy.retention,
        )

    def _maintain_history(
        self, entry: TableEntry, table: DeltaTable, snapshot: Snapshot, *, compacts: bool
    ) -> tuple[float, float]:
        """Expire and compact the table's history. Return when that is next due, and when the history last changed."""
        config = self._warehouse.config
        with tasks.attempting("compaction", entry.full_name, counts_success=False):
            if not (history := histories.history_of(table, snapshot)):
                return math.inf, 0
            history.table.require_signatures(history.snapshot.metadata)
            tasks.checkpoint(history.table, history.snapshot, self._check_cancelled)
            if histories.expiry_time(config, entry, history) <= time.time():
                listed = partial(tasks.require_listed, self._warehouse, entry)
                with self._compacting:
                    history = histories.without_expired(
                        config, entry, history, tasks.USER, listed, self._check_cancelled
                    )
            latest = history.snapshot
            due_at = histories.expiry_time(config, entry, history)
            if compacts:
                latest, compaction_at = self._compacted(entry, history.table, latest, 0)
                due_at = min(due_at, compaction_at)
            return due_at, latest.timestamp / 1000
        return time.time() + _RETRY_INTERVALS * self._config.interval, time.time()

    def _erasure_lead(self, last: LastRun, now: float) -> float:
        """Return how many seconds early a `sync` must erase deleted rows, as nothing runs between two syncs.

        It assumes that syncs stay as far apart as the last two were. The rewrite and the vacuum may each wait for one.
        """
        if self._beside_writers or last.ran_at is None:
            return 0
        return max(2 * (now - last.ran_at - _MAX_VACUUM_PAUSE_SECONDS), 0)

    def _vacuum_and_sweep_times(self, entry: TableEntry, snapshot: Snapshot, last: LastRun) -> tuple[float, float]:
        retention = Policy.of(self._config, entry.full_name, snapshot.metadata.properties).retention
        born_at = (snapshot.metadata.created_at or 0) / 1000
        pause = min(retention / _VACUUMS_PER_RETENTION, _MAX_VACUUM_PAUSE_SECONDS)
        orphan_age = max(retention, self._config.orphan_retention)
        vacuum_at = max(last.vacuumed_at + pause, max(born_at, last.oldest_at) + retention)
        # Orphans hold rows too.
        return vacuum_at, max(last.swept_at + min(orphan_age, ERASURE_SECONDS), born_at + orphan_age)

    def _repaired(self, entry: TableEntry, table: DeltaTable, snapshot: Snapshot) -> Snapshot | None:
        """Return the version after the repairs, or None if some of them are left to do."""
        with tasks.attempting("repair", entry.full_name, counts_success=False):
            if not commit_times.versions_without(table.log, snapshot) and not table.log.versions().start:
                return snapshot  # No earlier release has written to it.
            repairs.set_file_times(table, snapshot, self._check_cancelled)
            paths = repairs.files_that_hide_nan(table, snapshot, self._check_cancelled)
            while groups := tasks.groups_of(snapshot, paths):
                if (done := self._compact(entry, table, snapshot, groups, paths)) is None:
                    return None
                snapshot = done
            return snapshot
        return None

    def _compacted(
        self, entry: TableEntry, table: DeltaTable, snapshot: Snapshot, lead: float
    ) -> tuple[Snapshot, float]:
        """Return the version after compaction, and when compaction is next due if no commit comes first."""
        # A daemon goes on to the other tables after a while, and comes back in the next pass.
        deadline = Deadline(min(self._deadline.remaining, max(self._config.interval, 10)))
        erased = tasks.due_for_erasure(self._config, snapshot, lead)
        while True:
            urgent = tasks.groups_of(snapshot, erased)
            if not (groups := urgent or tasks.due_for_compaction(self._config, snapshot)):
                break
            if deadline.has_passed and (self._beside_writers or not urgent):
                return snapshot, time.time()
            if (done := self._compact(entry, table, snapshot, groups)) is None:
                break
            snapshot = done
        wait = tasks.SETTLING_INTERVALS * self._config.interval
        return snapshot, time.time() + wait if tasks.due_for_compaction(self._config, snapshot, wait) else math.inf

    def _compact(
        self,
        entry: TableEntry,
        table: DeltaTable,
        snapshot: Snapshot,
        groups: list[list[DataFile]],
        required: Container[str] = (),
    ) -> Snapshot | None:
        if erasure_lease(self._warehouse.catalog, entry.folder).is_held():
            return None
        require_listed = partial(tasks.require_listed, self._warehouse, entry)
        with self._compacting:
            return tasks.compact(table, snapshot, groups, require_listed, self._check_cancelled, required)

    def _delete_drafts(self, last_runs: dict[str, LastRun]) -> None:
        now = time.time()
        storage = self._warehouse.storage
        settled_at = now - self._config.orphan_retention
        if last_runs.setdefault(_WAREHOUSE, LastRun(swept_at=now)).swept_at < settled_at:
            storage.delete_all(
                [it.path for it in storage.walk(OWN_FOLDER) if it.is_draft and it.modified_at < settled_at]
            )
            last_runs[_WAREHOUSE] = LastRun(swept_at=now)
