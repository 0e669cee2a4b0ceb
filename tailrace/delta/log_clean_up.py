"""Deleting the commits and checkpoints before one checkpoint, from which the log then starts."""

import time

from tailrace.delta.log import Log
from tailrace.delta.log_folder import CHECKPOINT_INTERVAL, checkpoint_name, names_of
from tailrace.delta.turns import Pulse
from tailrace.delta.vacuum import batches_of, version_at
from tailrace.failpoints import failpoint


def clean_up_log(log: Log, retained_seconds: float, horizon: int, pulse: Pulse) -> int:
    """Return how many versions went. The files that only versions before `horizon` need must be gone."""
    versions, folder = log.versions(), log.folder
    if _checkpoint_at(horizon) <= versions.start:
        return 0
    # An idle writer is still at its own last commit, and goes on from there.
    last_change = next((it for it in reversed(versions) if not log.commit(it).is_upkeep), versions.start)
    start = _checkpoint_at(min(horizon, last_change, version_at(log, time.time() - retained_seconds)))
    if start <= versions.start:
        return 0
    snapshot = log.snapshot(start)  # Also proves that the checkpoint can stand in for the commits.
    if not folder.has(checkpoint_name(start)) or (folder.pointer() or 0) < start:
        log.write_checkpoint(snapshot)
    folder.move_start(start)
    failpoint("log-start")
    for names in batches_of(list(names_of(range(versions.start, start))), pulse):
        folder.storage.delete_all(names)
        failpoint("log-clean-up")
    return start - versions.start


def _checkpoint_at(version: int) -> int:
    return version - version % CHECKPOINT_INTERVAL
