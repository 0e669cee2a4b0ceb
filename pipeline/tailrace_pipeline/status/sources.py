"""The state of a source and of each of its tables. `status`, the metrics and the console all take it from here."""

from collections.abc import Mapping
from typing import NamedTuple

from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.pauses import Pause, PauseKind
from tailrace.catalog.source_progress import SnapshotProgress, SourceCheckpoint, SourceProgress
from tailrace.ownership.leases import role_lease, source_lease
from tailrace.stream.lifecycle import (
    BlockedByError,
    InBlockingSnapshot,
    InIncrementalSnapshot,
    Pending,
    Phase,
    State,
    Status,
    Streaming,
    effective_status,
)
from tailrace.warehouse.signals import Signals
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.roles import Role
from tailrace_pipeline.runtime.storage_fault import UNRECORDED_FAULT, cannot_write

HOW_TO_START = "`tailrace run` keeps it current, and `tailrace sync` catches up once."


class TableReport(NamedTuple):
    status: Status
    complete_at: float | None
    """The source's time up to which the table is complete."""
    snapshot: SnapshotProgress | None


class SourceStatus:
    """The source's present state, from the catalog and the leases. It opens no table, so it is cheap enough to poll."""

    def __init__(self, warehouse: Warehouse, source: str) -> None:
        progress = SourceProgress(warehouse.catalog, source)
        # Read the checkpoint first. A table's stop is saved before the checkpoint passes it, so a stopped table then
        # never looks fresher than it is.
        self.checkpoint = progress.checkpoint()
        self._stored = progress.statuses()
        self._snapshots = progress.snapshots()
        self._source_pause = _status_of(progress.pauses.on(PauseKind.SOURCE, source))
        self._table_pauses = progress.pauses.on_tables(source)
        self._resyncing = Signals(warehouse, source).tables_to_resync()
        self.entries = warehouse.tables_of_source(source)
        self.own = self._source_pause or self._of_work(warehouse, progress)

    def tables(self, found_in_logs: Mapping[str, Phase] | None = None) -> dict[str, TableReport]:
        """Report on each table. `found_in_logs` has phases that the Delta logs show, and the catalog does not yet."""
        return {name: self._of_table(name, (found_in_logs or {}).get(name)) for name in sorted(self._stored)}

    def _of_work(self, warehouse: Warehouse, progress: SourceProgress) -> Status:
        missing = _missing_process(warehouse, progress.source)
        # A capture that waits has got past whatever last stopped it.
        if not missing and (wait := progress.wait()) and not progress.processor_fault():
            return Status(State.PENDING, wait.reason, wait.remedy)
        fault = progress.fault() or (UNRECORDED_FAULT if cannot_write(warehouse, progress.source) else None)
        if fault and not (missing and fault.is_retried):
            return Status(State.RETRYING if fault.is_passing else State.BLOCKED, fault.reason, fault.remedy)
        is_new = self.checkpoint is None and not self._stored
        if missing:
            return Status(State.NOT_RUNNING, "It has not been synced yet." if is_new else missing, HOW_TO_START)
        return Status(State.PENDING, "It has not been synced yet.") if is_new else Status(State.STREAMING)

    def _of_table(self, name: str, found: Phase | None) -> TableReport:
        stored = self._stored[name]
        phase = stored.phase
        if found and (isinstance(phase, Streaming | Pending) or isinstance(found, BlockedByError)):
            phase = found
        status = effective_status(
            phase,
            source=State.STREAMING if self.own.state is State.PENDING else self.own.state,
            pause=_status_of(self._table_pauses.get(name)) or self._source_pause,
            is_resync_asked=name in self._resyncing,
            is_ahead=is_ahead(self.entries.get(name), self.checkpoint),
        )
        is_read = isinstance(phase, InBlockingSnapshot | InIncrementalSnapshot)
        return TableReport(status, stored.fresh_as_of(self.checkpoint), self._snapshots.get(name) if is_read else None)


def _status_of(pause: Pause | None) -> Status | None:
    return Status(State.PAUSED, pause.reason, pause.remedy) if pause else None


def is_ahead(entry: TableEntry | None, checkpoint: SourceCheckpoint | None) -> bool:
    """Whether the table has yet to join the source's consistent point, at which queries read its tables."""
    return bool(entry and checkpoint and checkpoint.point and entry.id not in checkpoint.point.versions)


def _missing_process(warehouse: Warehouse, source: str) -> str | None:
    """Return a sentence that says which process the source lacks, or None if it lacks none."""
    if not source_lease(warehouse.catalog, source).is_held():
        return "No process is mirroring it."
    absent = [
        role for role in (Role.CAPTURE, Role.PROCESS) if not role_lease(warehouse.catalog, source, role).is_held()
    ]
    # Without Kafka, one process does both jobs and takes neither lease.
    return Phrase("No process has the %(role)s role for it.", role=absent[0]) if len(absent) == 1 else None
