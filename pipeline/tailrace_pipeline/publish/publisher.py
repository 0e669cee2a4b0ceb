"""The publish role: one task for each sink, which one process at a time carries out."""

import logging
from collections.abc import Iterator, Mapping
from functools import partial

from tailrace.base.cancellation import CancelScope
from tailrace.catalog.catalog import TableKind
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.config.file import Config
from tailrace.config.values import unset_variable
from tailrace.errors import TailraceError
from tailrace.ownership.leases import sink_lease
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.sink_loop import CATCH_UP_TIMEOUT, SinkLoop, tables_behind
from tailrace_pipeline.publish.sink_worker import SinkWorker, sink_config
from tailrace_pipeline.publish.subscription import Subscription
from tailrace_pipeline.runtime.health import report_ownership
from tailrace_pipeline.runtime.other_process import OtherProcess
from tailrace_pipeline.runtime.pause_watcher import PauseWatcher
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.runtime.supervisor import Task, keep_trying
from tailrace_sinks.feed.sink import SinkContext

logger = logging.getLogger(__name__)

_LEASE_POLL_SECONDS = 0.25


def sink_tasks(warehouse: Warehouse, stop: CancelScope, mode: RunMode) -> dict[str, Task]:
    """Return a task for each sink, by name.

    In a catch-up, a task ends once it has published what existed at its start.
    """
    task = _catch_up if mode is RunMode.CATCH_UP else _keep_current
    return {name: partial(task, warehouse, name, stop) for name in warehouse.config.sinks}


def sink_problems(config: Config) -> Iterator[tuple[str, TailraceError]]:
    """Yield each sink's problems for `check`, without changing anything or sending an event."""
    for name, section in config.sinks.items():
        if variables := section.unset_variables():
            yield from ((f"sink {name}", unset_variable(variable)) for variable in variables)
            continue
        try:
            if section.keeps_copies:
                from tailrace_pipeline.publish.copies.preflight import check

                check(config, name)
            else:
                sink_config(config, name).check(SinkContext(name, "", config.kafka))
        except TailraceError as error:
            yield f"sink {name}", error


def _worker_class(config: Config, name: str) -> type[SinkLoop]:
    if not config.sinks[name].keeps_copies:
        return SinkWorker
    from tailrace_pipeline.publish.copies.worker import CopyWorker  # Here, as it loads psycopg.

    return CopyWorker


def _publish_if_free(warehouse: Warehouse, name: str, stop: CancelScope, goals: Mapping[str, int] | None) -> bool:
    with sink_lease(warehouse.catalog, name).try_hold(stop) as ended:
        report_ownership(is_owner=ended is not None)
        if ended:
            _worker_class(warehouse.config, name)(warehouse, name, ended, goals).run()
            SinkProgress(warehouse.catalog, name).back_up()
        return ended is not None


def _keep_current(warehouse: Warehouse, name: str, stop: CancelScope) -> None:
    def publish_or_stand_by() -> None:
        if _publish_if_free(warehouse, name, stop, None):
            return
        logger.warning("sink %s: another process publishes to it; standing by to take over", name)
        while not (stop.wait(_LEASE_POLL_SECONDS) or _publish_if_free(warehouse, name, stop, None)):
            pass

    keep_trying(f"sink {name}", publish_or_stand_by, stop)


def _catch_up(warehouse: Warehouse, name: str, stop: CancelScope) -> None:
    pause_watcher = PauseWatcher(warehouse.catalog, PauseKind.SINK, name)
    if pause_watcher.must_wait():
        return
    goals, unreadable = _goals(warehouse, name)
    if not goals and not unreadable:
        logger.warning("sink %s: no table matches %s", name, ", ".join(warehouse.config.sinks[name].tables))
    owner = OtherProcess(f"sink {name}", "publisher", warehouse.config.monitoring.stall_timeout, CATCH_UP_TIMEOUT)
    has_caught_up = partial(
        _has_caught_up, owner, SinkProgress(warehouse.catalog, name), Subscription(warehouse, name), goals
    )
    while not (stop.is_set() or _publish_if_free(warehouse, name, stop, goals) or has_caught_up()):
        if stop.wait(_LEASE_POLL_SECONDS) or pause_watcher.must_wait():
            break
    if unreadable:
        raise unreadable[0]


def _goals(warehouse: Warehouse, name: str) -> tuple[dict[str, int], list[TailraceError]]:
    """Return the version at which each table's catch-up stops, by table id, and the errors of unreadable tables."""
    goals = {}
    errors = []
    assignments = Subscription(warehouse, name).assignments(SinkProgress(warehouse.catalog, name).read().positions)
    # Another engine may have committed to a managed table, which leaves no notice.
    notices = warehouse.notices.current(it.entry for it in assignments if it.entry.kind == TableKind.BINLOG)
    for assignment in assignments:
        entry = assignment.entry
        try:
            notice = notices.get(entry.id)
            stop = notice.version + 1 if notice else warehouse.open_table(entry).log.versions().stop
            goals[entry.id] = int(min(assignment.end, stop))
        except TailraceError as error:
            errors.append(error)
    return goals, errors


def _has_caught_up(
    owner: OtherProcess, progress: SinkProgress, subscription: Subscription, goals: Mapping[str, int]
) -> bool:
    """Return whether the process that holds the sink's lease has reached the goals. Raise an error if it cannot."""
    record = progress.read()
    behind = tables_behind(goals, record.positions)
    if behind and record.enrolled:
        # The goals may include dropped tables that the other process has since decided to skip.
        assigned = {assignment.entry.id for assignment in subscription.assignments(record.positions)}
        behind = [id_ for id_ in behind if id_ in assigned]
    if not behind:
        return True
    faults = [fault for id_ in behind if (fault := record.fault or record.table_faults.get(id_))]
    error = faults[0].error() if len(faults) == len(behind) else None
    if error and all(fault.blocks for fault in faults):
        raise error
    owner.observe([record.positions.get(id_) for id_ in behind], error)
    return False
