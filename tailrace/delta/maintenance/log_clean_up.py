"""Deleting the commits and checkpoints before one version, from whose checkpoint the log then starts."""

import math
import time
from dataclasses import replace

from tailrace.base.failpoints import failpoint
from tailrace.delta.files import statistics
from tailrace.delta.log import history_archive
from tailrace.delta.log.features import require_writable
from tailrace.delta.log.folder import CHECKPOINT_INTERVAL, names_of, summary_name
from tailrace.delta.log.log import Commit, Log
from tailrace.delta.log.retention import first_retained_version
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.vacuum import batches_of, version_at
from tailrace.delta.write.commit_lock import CancelCheck


def clean_up_log(
    log: Log, retention: float, log_retention: float, first_retained: int, check_cancelled: CancelCheck
) -> int:
    """Return how many versions went. The files that only versions before `first_retained` need must be gone.

    Statistics hold values of rows. So versions whose files VACUUM has deleted go after `retention` already, and only
    their history stays for `log_retention`.
    """
    if log_retention == math.inf:
        return 0
    now = time.time()
    versions = log.versions()
    latest = log.snapshot()
    require_writable(latest.protocol, latest.metadata, log.folder.storage.location)
    history_archive.delete_until(log, now - log_retention)
    vacuumed = min(first_retained_version(latest), version_at(log, now - retention))
    first_needed = min(first_retained, max(vacuumed, version_at(log, now - log_retention)))
    if first_needed <= versions.start:
        return 0
    start = _start_for(log, range(versions.start, first_needed), check_cancelled)
    if start > versions.start:
        history_archive.store(log, range(versions.start, start), now - log_retention, check_cancelled)
        # This also proves that the checkpoint can stand in for the commits.
        _write_checkpoint(log, _without_deleted_values(log.snapshot(start)), retention, check_cancelled)
        log.entries.move_start(start)
        failpoint("log-start")
        for names in batches_of(list(names_of(range(versions.start, start))), check_cancelled):
            log.folder.storage.delete_all(names)
            failpoint("log-clean-up")
    for version in range(start - start % CHECKPOINT_INTERVAL + CHECKPOINT_INTERVAL, first_needed, CHECKPOINT_INTERVAL):
        check_cancelled()
        snapshot = log.snapshot(version)
        if (cleared := _without_deleted_values(snapshot)) != snapshot:
            _write_checkpoint(log, cleared, retention, check_cancelled)
    return start - versions.start


def _start_for(log: Log, expired: range, check_cancelled: CancelCheck) -> int:
    """Return the log's new first version.

    Upkeep commits after the last change of rows stay, as an idle writer or reader of the feed resumes from that change.
    """
    if not log.commit(expired.stop).is_upkeep:
        return expired.stop
    for version in reversed(expired):
        check_cancelled()
        if not _may_stay(log.commit(version)):
            return version + 1
    return expired.start


def _may_stay(commit: Commit) -> bool:
    return commit.is_upkeep and not any(body.get("deletionVector") for body in commit.bodies("add"))


def _write_checkpoint(log: Log, snapshot: Snapshot, retention: float, check_cancelled: CancelCheck) -> None:
    log.checkpoints.write(snapshot, check_cancelled, retained_seconds=retention)
    if log.folder.has(summary_name(snapshot.version)):
        log.checkpoints.write_summary(snapshot)


def _without_deleted_values(snapshot: Snapshot) -> Snapshot:
    """Drop the statistics of files with deleted rows, as a file's bounds may be values of those rows."""
    files = {path: statistics.without_bounds(it) if it.deletion_vector else it for path, it in snapshot.files.items()}
    return replace(snapshot, files=files)
