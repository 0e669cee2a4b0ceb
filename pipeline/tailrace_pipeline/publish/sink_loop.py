"""What the workers of all sinks share: passes until stopped or caught up, pauses, retries and the stored fault."""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from tailrace.base import metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.retries import retrying
from tailrace.base.timers import Deadline
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.sink_progress import Fault, SinkProgress
from tailrace.config.sources import SourceConfig
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.erasure.copies import erasure_counts
from tailrace.errors import KafkaFenced, RestartNeeded, Retry, StorageError, TailraceError
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.sink_tables import BLOCKED_SECONDS
from tailrace_pipeline.runtime.health import ComponentState, report
from tailrace_pipeline.runtime.pause_watcher import PauseWatcher
from tailrace_sinks.feed.sink import SinkUnreachable

logger = logging.getLogger(__name__)

CATCH_UP_TIMEOUT = 30.0
"""For how many seconds a catch-up retries transient failures while nothing is delivered."""
_FIRST_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 15.0
_BUSY_POLL_SECONDS = 0.05
_IDLE_POLL_SECONDS = 0.25


def tables_behind(goals: Mapping[str, int], positions: Mapping[str, FeedPosition | None]) -> list[str]:
    """Return the ids of the tables that are short of their goals. That includes any whose snapshot is unfinished."""
    return [id_ for id_, goal in goals.items() if not (at := positions.get(id_)) or at.in_snapshot or at.version < goal]


class SinkLoop(ABC):
    def __init__(self, warehouse: Warehouse, name: str, stop: CancelScope, goals: Mapping[str, int] | None) -> None:
        """With `goals`, the worker ends once those tables have reached those versions, or cannot reach them."""
        self._warehouse = warehouse
        self._name = name
        self._stop = stop
        self._goals = goals
        self._progress = SinkProgress(warehouse.catalog, name)
        self._progress.clear_faults()
        self._pause_watcher = PauseWatcher(warehouse.catalog, PauseKind.SINK, name)
        self._fault: Fault | None = None
        self._least_pause = 0.0
        """The least number of seconds to wait after the last failure."""
        self._moved_at = time.monotonic()
        self._erasures = erasure_counts(warehouse)
        self._sources = warehouse.config.sources

    @abstractmethod
    def _advance(self) -> bool:
        """Make one pass of the loop. Return whether there was anything to deliver."""

    @abstractmethod
    def _close_sink(self) -> None:
        """Release the destination, if it is open. The next pass opens it again."""

    @abstractmethod
    def _has_caught_up(self, goals: Mapping[str, int]) -> bool: ...

    def run(self) -> None:
        retry = retrying(
            self._is_retried, first_pause=_FIRST_PAUSE_SECONDS, max_pause=_MAX_PAUSE_SECONDS, on_retry=self._report
        ).copy(sleep=self._sleep)
        try:
            while not self._stop.is_set():
                had_work = retry(self._attempt)
                if self._goals is not None and (self._pause_watcher.is_paused() or self._has_caught_up(self._goals)):
                    return
                if not had_work:
                    self._stop.wait(min(max(self._idle_seconds / 20, _BUSY_POLL_SECONDS), _IDLE_POLL_SECONDS))
        finally:
            self._close_sink()

    def _notices_erasure(self) -> bool:
        """Whether rows were erased since the last call. The caller must then forget all the rows that it has read."""
        earlier = self._erasures
        self._erasures = erasure_counts(self._warehouse)
        if self._erasures != earlier:
            self._warehouse.storage.forget_all()
        return self._erasures != earlier

    def _notices_new_lists(self) -> bool:
        """The same for a reloaded config that hashes or excludes other columns, whose values must not go out."""
        earlier = self._sources
        self._sources = self._warehouse.config.sources
        return self._sources is not earlier and _lists_in(self._sources) != _lists_in(earlier)

    @property
    def _idle_seconds(self) -> float:
        return time.monotonic() - self._moved_at

    def _attempt(self) -> bool:
        try:
            return not self._stop.is_set() and not self._pause_watcher.must_wait() and self._advance()
        except TailraceError as error:
            self._close_sink()
            if isinstance(error, KafkaFenced) and self._warehouse.catalog.database.can_lose_locks:
                # An earlier publisher may have fenced us before it noticed that its lease was lost. We hold the lease,
                # so try again.
                error = SinkUnreachable(error.cause, "None is needed if this passes: two publishers overlapped.")
            self._note_failure(error)
            raise error

    def _note_failure(self, error: TailraceError) -> None:
        """Store the error for `status`. Log it too, unless it repeats the last one or ends this worker."""
        fault = Fault.of(error)
        asked = error.least_pause if isinstance(error, SinkUnreachable) else 0
        self._least_pause = BLOCKED_SECONDS if fault.blocks else asked
        # Once we are fenced, only the other publisher may write the sink's state.
        if fault == self._fault or isinstance(error, KafkaFenced):
            return
        with contextlib.suppress(StorageError):
            self._progress.save_fault(fault)
            self._fault = fault
        if not self._is_retried(error):
            return
        if fault.blocks:
            logger.error("sink %s is blocked: %s\nTrying again every %g s.", self._name, error, BLOCKED_SECONDS)
        else:
            logger.warning("sink %s: %s\nTrying again.", self._name, error)

    def _is_retried(self, error: BaseException) -> bool:
        if not isinstance(error, TailraceError) or isinstance(error, KafkaFenced | RestartNeeded):
            return False
        has_time = self._idle_seconds + self._least_pause < CATCH_UP_TIMEOUT
        return self._goals is None or (error.retry is Retry.BACKOFF and has_time)

    def _report(self, error: BaseException) -> None:
        if isinstance(error, TailraceError):
            metrics.count_error(error)
            report(ComponentState.FAILING, error)

    def _sleep(self, seconds: float) -> None:
        """Wait between attempts. A destination may ask for an hour, so report an operator's pause meanwhile."""
        deadline = Deadline(max(seconds, self._least_pause))
        while not (deadline.has_passed or self._stop.wait(min(deadline.remaining, 1.0))):
            if self._pause_watcher.is_paused():
                report(ComponentState.PAUSED)

    def _note_recovery(self) -> None:
        if self._fault:
            self._progress.save_fault(None)
            self._fault = None
            logger.info("sink %s: works again", self._name)

    def _require_unstuck(self, behind: Sequence[str], faults: Mapping[str, Fault]) -> None:
        """Once only failing tables are behind their goals, raise the error of the first."""
        is_stuck = bool(behind) and all(id_ in faults for id_ in behind)
        if is_stuck and (self._idle_seconds > CATCH_UP_TIMEOUT or all(faults[id_].blocks for id_ in behind)):
            raise faults[behind[0]].error()


def _lists_in(sources: Mapping[str, SourceConfig]) -> set[object]:
    sections = ((source, name, it) for source, config in sources.items() for name, it in config.table.items())
    return {(source, name, it.exclude_columns, it.hash_columns) for source, name, it in sections if it.withheld_columns}
