"""Compacting the binlog tables that this process writes, as their commits make it due."""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial

from tailrace.base import liveness
from tailrace.base.timers import Deadline
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write import commit_lock
from tailrace.ownership.leases import erasure_lease
from tailrace.upkeep import tasks
from tailrace.warehouse.history.layout import FOLDER as HISTORY_FOLDER
from tailrace.warehouse.warehouse import Warehouse

_MAX_CHECKPOINTED_COMMITS = 10_000
"""A checkpoint that takes more is left to a maintenance pass, as small files would pile up meanwhile."""


class Compactor:
    """It is told of each commit with the writer's own snapshot, so it costs no request until there is work."""

    def __init__(self, warehouse: Warehouse, check_cancelled: commit_lock.CancelCheck) -> None:
        self._warehouse = warehouse
        self._check_cancelled = check_cancelled
        self._changed: dict[str, tuple[DeltaTable, Snapshot]] = {}
        """The tables that have changed, by location, in the order in which they are looked at."""
        self._retry_after: dict[str, Deadline] = {}
        """By location, the tables whose last compaction failed."""
        self._arrival = threading.Condition()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        commit_lock.listeners.append(self._note)
        try:
            yield
        finally:
            commit_lock.listeners.remove(self._note)
            with self._arrival:
                self._arrival.notify()  # Ends the wait of `compact_next`, which would hold up the exit.

    def compact_next(self, timeout: float) -> None:
        """Look at one table that has changed, if any does within so many seconds."""
        with self._arrival:
            if not self._changed:
                with liveness.waiting(timeout):
                    self._arrival.wait(timeout)
            if not self._changed:
                return
            location = next(iter(self._changed))
            table, snapshot = self._changed.pop(location)
        if location in self._retry_after and not self._retry_after[location].has_passed:
            return
        config = self._warehouse.config.upkeep
        self._retry_after[location] = Deadline(config.interval)  # This pause stands unless all goes well.
        with tasks.attempting("compaction", snapshot.metadata.name or "", counts_success=False):
            if table.log.checkpoints.is_behind:
                tasks.checkpoint(table, snapshot, self._check_cancelled, _MAX_CHECKPOINTED_COMMITS)
            # The writer may not have seen the last compaction yet.
            if tasks.due_for_compaction(config, snapshot):
                snapshot = table.log.presumed_latest() or table.log.refresh(snapshot)
            if (groups := tasks.due_for_compaction(config, snapshot)) and not self._is_being_erased(table):
                require_listed = partial(self._require_listed, table)
                done = tasks.compact(table, snapshot, groups, require_listed, self._check_cancelled)
                if done is None:
                    return
                self._note(table, done)
            del self._retry_after[location]

    def _note(self, table: DeltaTable, snapshot: Snapshot) -> None:
        if table.storage.location.startswith(f"{self._warehouse.storage.location}/"):
            with self._arrival:
                self._changed[table.storage.location] = table, snapshot
                self._arrival.notify()

    def _is_being_erased(self, table: DeltaTable) -> bool:
        path = table.storage.location.removeprefix(f"{self._warehouse.storage.location}/")
        return erasure_lease(self._warehouse.catalog, path.removesuffix(f"/{HISTORY_FOLDER}")).is_held()

    def _require_listed(self, table: DeltaTable) -> None:
        dropped = self._warehouse.catalog.tables(dropped=True)
        if any(f"/{entry.folder}/" in f"{table.storage.location}/" for entry in dropped):
            raise tasks.Dropped
