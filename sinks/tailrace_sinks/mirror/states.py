"""The phase of each table of a source, as the apply side keeps it in the catalog."""

import contextlib
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tailrace.base import metrics
from tailrace.base.log_fields import TableName
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.source_progress import SourceProgress, TableStatus
from tailrace.stream.lifecycle import (
    BlockedByError,
    Event,
    InBlockingSnapshot,
    InIncrementalSnapshot,
    PausedByRestore,
    Pending,
    Phase,
    Preparing,
    Streaming,
    transition,
)
from tailrace.stream.messages import SnapshotStart
from tailrace.stream.reasons import Cause, Reason

logger = logging.getLogger(__name__)

_UNKNOWN = Pending(Reason("it was left out for a time"))
_APPLYING = Streaming | InIncrementalSnapshot


class TableStates:
    """Keeps each table's phase. A change is durable on return, so the checkpoint never passes an unrecorded stop.

    The phases here do not hold the progress of an incremental snapshot, which counts only once its chunks are
    committed. `IncrementalSnapshot` keeps that progress, and `save_incremental` stores it.
    """

    def __init__(self, progress: SourceProgress) -> None:
        self._progress = progress
        self._source = progress.source
        self._statuses = progress.statuses()
        self._phases = {name: status.phase for name, status in self._statuses.items()}
        self._unsaved: dict[str, TableStatus] | None = None
        self.unsettled: set[str] = set()
        """The tables that the next round must look at. See `Rounds`."""
        for name in self._statuses:
            metrics.REREADS.labels(self._source, name)

    def names(self) -> set[str]:
        return set(self._statuses)

    def phase_of(self, name: str) -> Phase:
        return self._phases.get(name, _UNKNOWN)

    def is_streaming(self, name: str) -> bool:
        return isinstance(self.phase_of(name), Streaming)

    def is_snapshotting(self, name: str) -> bool:
        return isinstance(self.phase_of(name), InBlockingSnapshot | InIncrementalSnapshot)

    def applies_log(self, name: str) -> bool:
        """Whether the table's changes are committed as they come. During a blocking snapshot they wait."""
        return isinstance(self.phase_of(name), _APPLYING)

    def stopped_at(self, name: str) -> int:
        """Return the source's time up to which the table last followed the log, in microseconds, or 0."""
        return round((self._complete_at(name) or 0) * 1e6)

    def saved_incremental(self, name: str) -> Mapping[str, Any] | None:
        return self._statuses[name].incremental if name in self._statuses else None

    @contextlib.contextmanager
    def saving_together(self) -> Iterator[None]:
        """Save the block's changes of phase in one transaction, at its end. Nothing in it may count on them."""
        unsaved: dict[str, TableStatus] = {}
        self._unsaved = unsaved
        try:
            yield
        finally:
            self._unsaved = None
        if unsaved:
            self._progress.save_statuses(unsaved)

    def advance(
        self, name: str, event: Event, *, request: bool = False, incremental: Mapping[str, Any] | None = None
    ) -> None:
        """Move the table to its next phase.

        `request` also asks the capture for a re-read, for when the capture cannot know that one is needed. With an
        `IncrementalStart`, pass the new snapshot's stored form as `incremental`.
        """
        earlier = self.phase_of(name)
        if (phase := transition(earlier, event)) is earlier:
            return
        self._report(name, phase)
        complete_at = self._complete_at(name)
        is_reread = isinstance(event, SnapshotStart | Preparing) and complete_at is not None
        metrics.REREADS.labels(self._source, name).inc(is_reread)
        self._phases[name] = phase
        self._save(name, TableStatus.of(phase, complete_at, time.time() if request else None, incremental))

    def save_incremental(self, name: str, document: Mapping[str, Any]) -> None:
        self._save(name, replace(self._statuses[name], incremental=document))

    def note_complete(self, name: str, timestamp: float | None) -> None:
        self._save(name, replace(self._statuses[name], complete_at=timestamp))

    def retry_if_blocked(self, name: str) -> None:
        """Ask the capture to read the table again, because what blocked it may be gone."""
        if isinstance(self.phase_of(name), BlockedByError):
            self._progress.save_status(name, replace(self._statuses[name], requested_at=time.time()))

    def rename(self, old: str, new: str) -> None:
        if status := self._statuses.get(old):
            self._phases[new] = self._phases[old]
            self._save(new, status)
            self.forget(old)

    def forget(self, name: str) -> None:
        self._progress.save_status(name, None)
        self.unsettled.add(name)
        self._statuses.pop(name, None)
        self._phases.pop(name, None)
        self._progress.save_snapshot(name, None)
        self._progress.pauses.lift(PauseKind.TABLE, f"{self._source}.{name}")
        metrics.forget_table(self._source, name)

    def _report(self, name: str, phase: Phase) -> None:
        match phase:
            case Pending(reason) if self.applies_log(name) and reason.cause is not Cause.PAUSE:
                logger.warning("%s will be re-read: %s", TableName(self._source, name), reason.text)
            case BlockedByError(error, remedy):
                kind = metrics.TABLE_BLOCKED
                logger.error(
                    "%s is blocked: %s\nFix: %s", TableName(self._source, name), error, remedy, extra={"kind": kind}
                )
                metrics.ERRORS.labels(kind).inc()
            case PausedByRestore(reason, remedy):
                logger.warning("%s: %s %s", TableName(self._source, name), reason.text, remedy)

    def _complete_at(self, name: str) -> float | None:
        checkpoint = self._progress.position_only() if self.is_streaming(name) else None
        return self._statuses[name].fresh_as_of(checkpoint) if name in self._statuses else None

    def _save(self, name: str, status: TableStatus) -> None:
        self._statuses[name] = status
        self.unsettled.add(name)
        if self._unsaved is None:
            self._progress.save_status(name, status)
        else:
            self._unsaved[name] = status
