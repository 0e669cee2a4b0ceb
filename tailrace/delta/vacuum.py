"""Deleting the files that no retained version needs."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from tailrace.delta import deletion_vectors
from tailrace.delta.actions import DataFile
from tailrace.delta.commit_info import Operation
from tailrace.delta.horizon import HORIZON_APPLICATION, horizon_of
from tailrace.delta.log import Commit, Log
from tailrace.delta.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.transaction import Transaction
from tailrace.errors import NotFound
from tailrace.failpoints import failpoint
from tailrace.storage import StoredFile

OPERATION = "VACUUM"
_LONGEST_COMMIT_SECONDS = 7 * 24 * 3600
"""A file that the log does not know may belong to a commit in the making, such as a first snapshot that takes days."""
_NOT_DATA = ("_delta_log/", "_tailrace/")


class Vacuum:
    def __init__(self, table: DeltaTable, snapshot: Snapshot, retained_seconds: float, first_owed: int | None) -> None:
        """`first_owed` is the first version whose changes a sink has yet to publish."""
        self._table, self._snapshot, self._retained_seconds = table, snapshot, retained_seconds
        now, log = time.time(), table.log
        by_time = (
            min(_version_at(log, now - retained_seconds), snapshot.version) if retained_seconds else snapshot.version
        )
        self.horizon = by_time if first_owed is None else max(min(by_time, first_owed - 1), 0)
        self.is_held_back = self.horizon < by_time
        needed = paths_needed(log, self.horizon, snapshot.version)
        spare = [file for file in table.storage.walk() if not (file.path in needed or file.path.startswith(_NOT_DATA))]
        settled_at = now - max(retained_seconds, _LONGEST_COMMIT_SECONDS)
        young = {file.path for file in spare if file.modified_at > settled_at}
        for commit in map(log.commit, range(self.horizon, log.versions().start - 1, -1)):
            if not young or commit.timestamp / 1000 < settled_at:
                break
            young.difference_update(_paths_in(commit))
        self.files: list[StoredFile] = [file for file in spare if file.path not in young]

    def run(self, latest: Snapshot, user: str | None) -> None:
        """The commit comes first, so a RESTORE of these files is either seen here or refused. It may conflict."""
        for version in range(self._snapshot.version + 1, latest.version + 1):
            needed = set(_paths_in(self._table.log.commit(version)))
            self.files = [file for file in self.files if file.path not in needed]
        self._snapshot = latest
        if not self.files:
            return
        metrics = {"numFilesToDelete": len(self.files), "sizeOfDataToDelete": sum(file.size for file in self.files)}
        parameters = {"specifiedRetentionMillis": round(self._retained_seconds * 1000)}
        horizon = max(self.horizon, horizon_of(self._snapshot))
        operation = Operation(OPERATION, parameters, metrics, f"Vacuumed the versions before {horizon}", user)
        Transaction(self._table, self._snapshot).commit(operation, {HORIZON_APPLICATION: horizon})
        failpoint("vacuum-commit")
        for file in self.files:
            self._table.storage.delete(file.path)
            failpoint("vacuum-file")


def paths_needed(log: Log, first: int, last: int) -> set[str]:
    """To read these versions, and the changes of all but the first."""
    paths = set(paths_of(log.snapshot(first).files.values()))
    for version in range(first + 1, last + 1):
        paths.update(_paths_in(log.commit(version)))
    return paths


def paths_of(files: Iterable[DataFile]) -> Iterator[str]:
    """With those of their deletion vectors."""
    for file in files:
        yield file.path
        if file.deletion_vector and file.deletion_vector.storage_type != "i":
            yield deletion_vectors.path_of(file.deletion_vector)


def _paths_in(commit: Commit) -> Iterator[str]:
    return paths_of(DataFile.from_body(body) for kind, body in commit.actions if kind in ("add", "remove", "cdc"))


def _version_at(log: Log, moment: float) -> int:
    try:
        return log.version_at(datetime.fromtimestamp(max(moment, 0), UTC))
    except NotFound:
        return log.versions().start
