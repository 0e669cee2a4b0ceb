"""Sweeping a table that has not changed with one listing, without opening it."""

import time
from dataclasses import replace

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.log.folder import FOLDER, commit_name
from tailrace.delta.maintenance.compaction_policy import ERASURE_SECONDS
from tailrace.delta.maintenance.vacuum import NOT_DATA
from tailrace.upkeep.schedule import LastRun
from tailrace.warehouse.history import layout
from tailrace.warehouse.warehouse import Warehouse

_CLOCKS_DIFFER_SECONDS = 15 * 60
_HISTORY = f"{layout.FOLDER}/"


def after_listing(warehouse: Warehouse, entry: TableEntry, last: LastRun) -> LastRun | None:
    """Return the table's run after such a sweep, or None if the table needs a full visit.

    A sweep deletes only files of a certain age, so it has work only if a file has reached that age since the last one.
    The next is due when the oldest of the younger files does, or one that is written right now would.
    """
    now = time.time()
    if now >= last.work_at or not last.swept_at or last.version is None:
        return None
    files = warehouse.storage.child(entry.folder).walk()
    entry_path = f"{FOLDER}/{commit_name(last.version)}"
    of_log = {file.path: file for file in files if file.path.startswith(f"{FOLDER}/")}
    if entry_path not in of_log or f"{FOLDER}/{commit_name(last.version + 1)}" in of_log:
        return None  # The log is lost, or another engine has committed.
    if any(file.modified_at > last.swept_at - _CLOCKS_DIFFER_SECONDS for file in of_log.values()):
        return None  # A vacuum or a clean-up may have been cut short since.
    may_be_orphans = (
        file for file in files if file.is_draft or not file.path.removeprefix(_HISTORY).startswith(NOT_DATA)
    )
    of_age_at = [file.modified_at + last.orphan_age for file in may_be_orphans]
    if any(last.swept_at - _CLOCKS_DIFFER_SECONDS < moment <= now for moment in of_age_at):
        return None
    next_at = min((moment for moment in of_age_at if moment > now), default=now + last.orphan_age)
    earliest = now + min(last.orphan_age, ERASURE_SECONDS)
    return replace(last, swept_at=now, due_at=min(last.work_at, max(next_at, earliest)))
