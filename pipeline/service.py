"""`sync` and `run`: the parts of the pipeline, put together."""

import contextlib
import logging
import threading
from collections.abc import Callable
from functools import partial

from pipeline.capture import Capture
from pipeline.lease import lease
from pipeline.local_transport import LocalTransport
from pipeline.roles import Role
from pipeline.sources import open_source
from pipeline.supervisor import Task, keep_trying, run_together
from sinks.binlog.mirror import Mirror
from tailrace.changes import Message
from tailrace.errors import StorageError, TailraceError
from tailrace.positions import Position
from tailrace.progress import SourceProgress, State
from tailrace.warehouse import Warehouse

logger = logging.getLogger(__name__)

_LEASE_POLL_SECONDS = 0.25


class Service:
    def __init__(self, warehouse: Warehouse, stop: threading.Event, watch: Callable[[str, Message], None]) -> None:
        """`watch` is shown each source's messages as they are sent."""
        self._warehouse, self._config, self._stop, self._watch = warehouse, warehouse.config, stop, watch
        if self._config.warehouse.encryption:
            warehouse.master_key()

    def sync(self) -> list[TailraceError]:
        """Catch up with every source. Return what stands in the way, having logged it."""
        errors = run_together({name: partial(self._sync, name) for name in self._config.sources}, self._stop)
        errors += run_together(self._sink_tasks(only_catch_up=True), self._stop)
        if self._stop.is_set():
            logger.error("Stopped before the sync was complete. Nothing is lost; run it again.")
            errors.append(TailraceError("The sync was stopped."))
        for source in self._config.sources:
            statuses = self._progress(source).statuses().values()
            errors += [TailraceError(s.reason, s.remedy) for s in statuses if s.state is State.BLOCKED]
        return errors

    def run(self, roles: frozenset[Role]) -> list[TailraceError]:
        """Until stopped, or until every source has met an error that needs a person."""
        tasks = self._sink_tasks(only_catch_up=False) if Role.PUBLISH in roles else {}
        if roles != {Role.PUBLISH}:
            tasks |= {name: partial(self._run, name) for name in self._config.sources}
        return run_together(tasks, self._stop)

    def _sink_tasks(self, only_catch_up: bool) -> dict[str, Task]:
        if not self._config.sinks:
            return {}
        from pipeline.publisher import sink_tasks

        tasks = sink_tasks(self._warehouse, self._stop, only_catch_up)
        # A sink may have the name of a source.
        return {f"sink {name.removeprefix('sink ')}": task for name, task in tasks.items()}

    def _progress(self, source: str) -> SourceProgress:
        return SourceProgress(self._warehouse.catalog, source)

    def _sync(self, name: str) -> None:
        goal = None
        while not self._stop.is_set():
            with lease(self._config, name) as acquired:
                if acquired:
                    self._mirror(name, only_catch_up=True)
                    return
            if goal is None:
                logger.info("%s: another process mirrors this source; waiting for it to catch up", name)
                with contextlib.closing(open_source(self._config, name, self._warehouse.id)) as source:
                    goal = source.head()
            if self._has_caught_up(name, goal):
                return
            self._stop.wait(_LEASE_POLL_SECONDS)

    def _has_caught_up(self, name: str, goal: Position) -> bool:
        progress = self._progress(name)
        if fault := progress.fault():
            raise fault
        checkpoint, statuses = progress.checkpoint(), progress.statuses()
        if not (checkpoint and checkpoint.position.includes(goal)):
            return False
        if any(status.state in (State.PENDING, State.SNAPSHOTTING) for status in statuses.values()):
            return False
        for table, status in statuses.items():
            if status.state is State.BLOCKED:
                logger.error("%s.%s is blocked: %s\nFix: %s", name, table, status.reason, status.remedy)
        return True

    def _run(self, name: str) -> None:
        announced = False
        while not self._stop.is_set():
            with lease(self._config, name) as acquired:
                if acquired:
                    keep_trying(name, partial(self._mirror, name, only_catch_up=False), self._stop)
                    return
            if not announced:
                logger.warning("%s: another process mirrors this source; standing by to take over", name)
            announced = True
            self._stop.wait(_LEASE_POLL_SECONDS)

    def _mirror(self, name: str, only_catch_up: bool) -> None:
        progress, interval = self._progress(name), self._config.sources[name].commit_interval
        try:
            with (
                contextlib.closing(open_source(self._config, name, self._warehouse.id)) as source,
                contextlib.closing(LocalTransport(Mirror(self._warehouse, name))) as transport,
            ):
                capture = Capture(source, transport, progress, interval, self._stop, partial(self._watch, name))
                capture.run(only_catch_up)
        except TailraceError as error:
            with contextlib.suppress(StorageError):
                progress.save_fault(error)
            raise
