"""How far back a table can still be read. VACUUM commits that version before it deletes anything."""

from tailrace.delta.log import Log
from tailrace.delta.snapshot import Snapshot
from tailrace.errors import DamagedData
from tailrace.storage import Storage

HORIZON_APPLICATION = "tailrace-vacuum"
"""The id of a `txn` action, whose version is the horizon."""


def horizon_of(snapshot: Snapshot) -> int:
    return snapshot.applications.get(HORIZON_APPLICATION, 0)


def missing_file(table: Storage, path: str) -> DamagedData:
    cause = f"{table.location}/{path} is missing."
    latest = Log(table).snapshot() if table.list("_delta_log") else None
    if latest is None or not (horizon := horizon_of(latest)) or path in latest.files:
        return DamagedData(cause)
    return DamagedData(
        f"{cause} VACUUM has removed the files that only versions before {horizon} need.",
        f"Read version {horizon} or later, and the change feed from version {horizon + 1}."
        " If that is what you did, restore the file from a backup.",
    )
