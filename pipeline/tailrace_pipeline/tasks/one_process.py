"""What `sync` and `run` do for a source when no Kafka stands between it and its tables."""

from functools import partial

from tailrace.base.cancellation import CancelScope
from tailrace.base.retries import retrying
from tailrace.errors import CommitConflict
from tailrace.ownership.generation import GenerationRecord
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.runtime.standby import keep_trying_under_leases
from tailrace_pipeline.tasks.source_task import SourceTask
from tailrace_pipeline.transport.local import LocalTransport
from tailrace_sinks.mirror.mirror import Mirror

_MAX_SYNC_ATTEMPTS = 6
"""A commit can lose its race with another writer, such as OPTIMIZE."""


def sync(task: SourceTask, stop: CancelScope) -> None:
    retry = retrying(CommitConflict, attempts=_MAX_SYNC_ATTEMPTS)
    retry(task.catch_up, task.lease, partial(_mirror, task, RunMode.CATCH_UP), stop)


def run(task: SourceTask, stop: CancelScope) -> None:
    keep_trying_under_leases(task.name, [task.lease], partial(_mirror, task, RunMode.CONTINUOUS), stop)


def _mirror(task: SourceTask, mode: RunMode, stop: CancelScope) -> None:
    warehouse = task.warehouse

    def open_transport() -> LocalTransport:
        # The tables now move on without Kafka, so any messages left there from an earlier run no longer fit them.
        GenerationRecord(warehouse.catalog, task.name).end()
        task.progress.save_processor_fault(None)
        # If a lease can be lost, as with a Postgres catalog, its last holder may still be writing.
        return LocalTransport(Mirror(warehouse, task.name, may_have_zombie=warehouse.catalog.database.can_lose_locks))

    with task.saving_fault(mode, stop):
        task.capture(open_transport, mode, stop)
