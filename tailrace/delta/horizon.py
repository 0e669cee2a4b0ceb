"""How far back a table can still be read. VACUUM commits that version before it deletes anything."""

from collections.abc import Iterator

from tailrace.delta.actions import DataFile
from tailrace.delta.log import Log
from tailrace.delta.snapshot import Snapshot
from tailrace.errors import DamagedData
from tailrace.storage import Storage

HORIZON_APPLICATION = "tailrace-vacuum"
"""The id of a `txn` action, whose version is the horizon."""


def horizon_of(snapshot: Snapshot) -> int:
    return snapshot.applications.get(HORIZON_APPLICATION, 0)


def files_since(log: Log, horizon: int, snapshot: Snapshot) -> Iterator[DataFile]:
    """Those of every version from the horizon to the snapshot's, the latest first. Some come more than once."""
    yield from snapshot.files.values()
    if snapshot.version > horizon:
        for version in range(snapshot.version, horizon, -1):
            yield from map(DataFile.from_body, log.commit(version).bodies("add"))
        yield from log.snapshot(horizon).files.values()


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
