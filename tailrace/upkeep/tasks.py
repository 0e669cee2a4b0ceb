"""The upkeep of one table, task by task. A task that fails is logged and counted, and stops nothing else."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Container, Iterator

from tailrace.base.metrics import UPKEEP_RUNS
from tailrace.catalog.catalog import TableEntry
from tailrace.config.upkeep import UpkeepConfig
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.features import require_writable
from tailrace.delta.log.log import Log
from tailrace.delta.log.snapshot import ERASED_APPLICATION, Snapshot
from tailrace.delta.maintenance.compaction import Compaction
from tailrace.delta.maintenance.compaction_policy import due_groups, erasure_times
from tailrace.delta.maintenance.log_clean_up import clean_up_log
from tailrace.delta.maintenance.vacuum import Vacuum
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck
from tailrace.erasure.owed_deletes import release_keys
from tailrace.errors import TailraceError
from tailrace.upkeep.histories import history_of, vacuum_of
from tailrace.upkeep.policy import Policy
from tailrace.warehouse.consumer_retention import first_needed_version, first_unpublished_versions
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

USER = "tailrace-upkeep"
SETTLING_INTERVALS = 10


class Stopped(BaseException):
    """Raised by a `CancelCheck`. It is no Exception, so that `attempting` lets it through."""


class Dropped(Exception):
    """The table was dropped during its upkeep, which ends without a failure."""


def due_for_compaction(config: UpkeepConfig, snapshot: Snapshot, within: float = 0) -> list[list[DataFile]]:
    """Return the groups of files to merge that are due now, or `within` so many seconds."""
    if not _policy_of(config, snapshot).compacts:
        return []
    settled_at = time.time() + within - SETTLING_INTERVALS * config.interval
    return due_groups(snapshot, config.small_files, settled_at, due_for_erasure(config, snapshot))


def due_for_erasure(config: UpkeepConfig, snapshot: Snapshot, within: float = 0) -> set[str]:
    """Return the files whose deleted rows must be erased now, or `within` so many seconds."""
    timestamp = time.time() + within
    return {path for path, due_at in _erasure_times(config, snapshot).items() if due_at <= timestamp}


def next_erasure(config: UpkeepConfig, snapshot: Snapshot) -> float:
    return min(_erasure_times(config, snapshot).values(), default=math.inf)


def groups_of(snapshot: Snapshot, paths: Container[str]) -> list[list[DataFile]]:
    """Group as many of these files as one commit takes, and no others."""
    return due_groups(snapshot, math.inf, -math.inf, paths)


def _erasure_times(config: UpkeepConfig, snapshot: Snapshot) -> dict[str, float]:
    policy = _policy_of(config, snapshot)
    return erasure_times(snapshot, policy.retention) if policy.compacts else {}


def _policy_of(config: UpkeepConfig, snapshot: Snapshot) -> Policy:
    return Policy.of(config, snapshot.metadata.name or "", snapshot.metadata.properties)


def compact(
    table: DeltaTable,
    snapshot: Snapshot,
    groups: list[list[DataFile]],
    require_listed: Callable[[], None],
    check_cancelled: CancelCheck,
    required: Container[str] = (),
) -> Snapshot | None:
    """Compact, and return the version that was committed, if any."""
    with attempting("compaction", snapshot.metadata.name or ""):
        compaction = Compaction(table, snapshot, groups, check_cancelled, required)
        if done := compaction.run(USER, require_listed):
            logger.debug(
                "%s: compacted %s files into %s", snapshot.metadata.name, len(done.removed), len(done.data.files)
            )
            return compaction.snapshot
    return None


def checkpoint(
    table: DeltaTable, snapshot: Snapshot, check_cancelled: CancelCheck, max_commits: float = math.inf
) -> None:
    with attempting("checkpoint", snapshot.metadata.name or "", counts_success=False):
        require_writable(snapshot.protocol, snapshot.metadata, table.storage.location)
        table.log.checkpoints.catch_up(snapshot, check_cancelled, max_commits)


def vacuum(
    warehouse: Warehouse, entry: TableEntry, snapshot: Snapshot, check_cancelled: CancelCheck, *, with_orphans: bool
) -> float | None:
    """Vacuum the table and its history, and then clean up their logs.

    If all that succeeds, return the time of the commit that will expire next.
    """
    config = warehouse.config.upkeep
    table = warehouse.open_table(entry)
    policy = Policy.of(config, entry.full_name, snapshot.metadata.properties)
    orphan_seconds = config.orphan_retention if with_orphans else None
    vacuumed: list[tuple[Log, int]] = []
    with attempting("vacuum", entry.full_name):
        unpublished = first_unpublished_versions(warehouse, entry, table.log)
        first_needed = first_needed_version(warehouse, entry, table.log, unpublished, policy.retention)
        found = Vacuum(table, snapshot, policy.retention, first_needed, orphan_seconds, check_cancelled)
        found.run(USER, lambda: require_listed(warehouse, entry))
        if ERASED_APPLICATION in snapshot.applications:
            release_keys(warehouse, entry)
        logger.debug("%s: vacuumed %s files", entry.full_name, len(found.files))
        if history := history_of(table, snapshot):
            spare = vacuum_of(
                history, table.log, found.first_retained, policy.retention, orphan_seconds, check_cancelled
            )
            spare.run(USER, lambda: require_listed(warehouse, entry))
            vacuumed.append((history.table.log, spare.first_retained))
        vacuumed.append((table.log, found.first_retained))
    if vacuumed:
        with attempting("log_clean_up", entry.full_name):
            return min(_cleaned_up(log, policy, first_retained, check_cancelled) for log, first_retained in vacuumed)
    return None


def _cleaned_up(log: Log, policy: Policy, first_retained: int, check_cancelled: CancelCheck) -> float:
    count = clean_up_log(log, policy.retention, policy.log_retention, first_retained, check_cancelled)
    logger.debug("Cleaned up %s versions of %s", count, log.folder.storage.location)
    following = log.find_commit(first_retained + 1)
    return following.timestamp / 1000 if following else time.time()


def require_listed(warehouse: Warehouse, entry: TableEntry) -> None:
    if all(other.id != entry.id for other in warehouse.catalog.tables(entry.database)):
        raise Dropped


@contextlib.contextmanager
def attempting(task: str, subject: str, *, counts_success: bool = True) -> Iterator[None]:
    try:
        yield
    except Dropped:
        return
    except Exception as error:
        UPKEEP_RUNS.labels(task=task, outcome="failed").inc()
        # Another library's message may quote a row.
        reason = error if isinstance(error, TailraceError) else f"{type(error).__name__}; --debug shows more."
        message = "Upkeep (%s) of %s failed, and will be tried again: %s"
        logger.warning(message, task, subject, reason, exc_info=logger.isEnabledFor(logging.DEBUG))
    else:
        UPKEEP_RUNS.labels(task=task, outcome="done").inc(counts_success)
