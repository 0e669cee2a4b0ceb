"""How far back a table can still be read. VACUUM commits that version before it deletes anything."""

import contextlib

from tailrace.delta.log.file_paths import is_absolute
from tailrace.delta.log.log import Log, how_far_back
from tailrace.delta.log.snapshot import ERASED_APPLICATION, FIRST_RETAINED_APPLICATION, Snapshot
from tailrace.errors import DamagedData, StorageError
from tailrace.storage.base import Storage

ORPHANS_APPLICATION = "tailrace-orphans"
"""The id of a `txn` action, whose version is a time: VACUUM has deleted older files that the log did not know."""
RESTORE_APPLICATION = "tailrace-restore"
"""The id of a `txn` action with the version of the last RESTORE. No other commit brings back a file that had left."""
REPLACEMENTS = "_tailrace/replaced/"
"""This, followed by a file's path, is where the file's replacement lies once values have been erased from it."""
_CLOCKS_DIFFER_MILLISECONDS = 15 * 60 * 1000


class Vacuumed(DamagedData):
    """A file is missing because VACUUM has deleted it. The latest version does not need it."""

    kind = "vacuumed"


class WriteOutlivedRetention(StorageError):
    kind = "outlasted"
    remedy = "Nothing was committed. Try again; if it keeps happening, raise orphan_retention under [upkeep]."


def first_retained_version(snapshot: Snapshot) -> int:
    return snapshot.applications.get(FIRST_RETAINED_APPLICATION, 0)


def first_in_feed(log: Log) -> int:
    """The earliest version whose changes are sure to be there."""
    start = log.versions().start
    first_retained = 0
    with contextlib.suppress(DamagedData):  # A reader still gets the versions before the damage.
        first_retained = first_retained_version(log.snapshot())
    return max(start, first_retained + 1) if first_retained else start


def is_erased_between(earlier: Snapshot, latest: Snapshot) -> bool:
    return latest.applications.get(ERASED_APPLICATION) != earlier.applications.get(ERASED_APPLICATION)


def require_unswept(earlier: Snapshot, latest: Snapshot, started_at: int) -> None:
    """Refuse to commit files that VACUUM may have deleted as orphans while they were being written.

    The write began at `started_at`, on the snapshot `earlier`, and is about to be committed on `latest`.
    """
    swept = latest.applications.get(ORPHANS_APPLICATION, 0)
    if swept != earlier.applications.get(ORPHANS_APPLICATION, 0) and started_at < swept + _CLOCKS_DIFFER_MILLISECONDS:
        if is_erased_between(earlier, latest):
            raise WriteOutlivedRetention(
                f"An erasure from {latest.metadata.name} may have deleted the files of a write that was under way.",
                "Nothing was committed. Try again.",
            )
        raise WriteOutlivedRetention(
            f"A write to {latest.metadata.name} took so long that VACUUM may have deleted its files."
        )


def replaced_file(table: Storage, path: str) -> Vacuumed:
    return Vacuumed(f"An erasure has just replaced {table.location}/{path}.", "Try again.")


def missing_file(table: Storage, path: str) -> DamagedData:
    if is_absolute(path):
        return DamagedData(
            f"{path} is missing. The table at {table.location} shares it with another, as a shallow clone does.",
            "If that table was moved, move it back. If it was vacuumed, start the feed at a later version.",
        )
    if table.existing([REPLACEMENTS + path]):
        return replaced_file(table, path)
    cause = f"{table.location}/{path} is missing."
    log = Log(table)
    latest = log.snapshot() if log.folder.pointer() is not None or table.list("_delta_log") else None
    if latest is None or not (first_retained := first_retained_version(latest)) or path in latest.files:
        return DamagedData(cause)
    return Vacuumed(
        f"{cause} VACUUM has removed the files that only versions before {first_retained} need.",
        f"{how_far_back(max(first_retained, log.folder.start()))}"
        " If that is what you did, restore the file from a backup.",
    )
