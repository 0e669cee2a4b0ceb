"""Deleting the files that no retained version needs."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from tailrace.base.failpoints import failpoint
from tailrace.delta.files import deletion_vectors
from tailrace.delta.log import folder as log_folder
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.commit_info import OPTIMIZE, REORG, VACUUM, Operation
from tailrace.delta.log.file_paths import is_absolute
from tailrace.delta.log.log import Commit, Log
from tailrace.delta.log.retention import ORPHANS_APPLICATION, REPLACEMENTS, RESTORE_APPLICATION, first_retained_version
from tailrace.delta.log.snapshot import (
    ERASED_APPLICATION,
    FIRST_RETAINED_APPLICATION,
    STAND_IN_APPLICATION,
    STAND_IN_SINCE_APPLICATION,
    Snapshot,
)
from tailrace.delta.maintenance.protocol_upkeep import update_protocol
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck, between_commits
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import NotFound
from tailrace.storage.base import StoredFile

NOT_DATA = (f"{log_folder.FOLDER}/", "_tailrace/")
_BATCH_FILES = 200
_CLOCKS_DIFFER_SECONDS = 15 * 60
_LATE_MILLISECONDS = 22 * 3600 * 1000
"""A file that was rewritten so long after it lost rows cannot wait out a retention of its own."""


class Vacuum:
    """Finds the files that can go, in its constructor, and deletes them in `run`.

    1. It chooses `first_retained`, the earliest version that must stay readable. That is the version which was current
       one retention ago, or an earlier one if a sink or the consistent point still needs it.
    2. It finds the files that only earlier versions need. Usually it reads just the commits that have expired since the
       last run, and takes the files that they removed. A sweep lists the folder instead, which also finds orphans:
       files of a commit that a crash cut short. A young orphan stays, as it may belong to a commit in the making.
    3. It commits `first_retained` to the log, having left out any file that a commit has named in the meantime.
    4. It deletes the files, and drops any feature that only they needed.

    The commit comes before the deletions, so the log decides every race. A RESTORE or a slow write that commits first
    is seen in step 3. One that commits later sees the VACUUM, and refuses to use files that may be gone.
    """

    def __init__(
        self,
        table: DeltaTable,
        snapshot: Snapshot,
        retained_seconds: float,
        first_needed: int | None,
        orphan_seconds: float | None,
        check_cancelled: CancelCheck,
    ) -> None:
        """`first_needed` is the first version whose changes a sink has yet to publish, or queries have yet to see.

        With `orphan_seconds`, the folder is listed, and files of that age go even if the log does not know them.
        Without, only the commits that have expired since the last time are read.
        """
        self._table = table
        self._snapshot = snapshot
        self._retained_seconds = retained_seconds
        self._check_cancelled = check_cancelled
        now = time.time()
        log = table.log
        self._start = log.versions().start
        earliest = max(first_retained_version(snapshot), self._start)
        by_time = (
            min(version_at(log, now - retained_seconds), snapshot.version) if retained_seconds else snapshot.version
        )
        self._stand_in: dict[str, int] = {}
        if by_time >= earliest and (stand_in := _stand_in_for(log, by_time, snapshot.version, check_cancelled)):
            since = log.commit(by_time).timestamp
            if snapshot.applications.get(STAND_IN_APPLICATION) == by_time:
                since = snapshot.applications[STAND_IN_SINCE_APPLICATION]
            by_time = stand_in
            self._stand_in = {STAND_IN_APPLICATION: stand_in, STAND_IN_SINCE_APPLICATION: since}
        self.first_retained = max(by_time if first_needed is None else min(by_time, first_needed - 1), earliest)
        self.is_held_back = self.first_retained < by_time
        self.files: list[StoredFile] = []
        self._debris: list[StoredFile] = []
        """What crashes have left beside the log. No commit could come to need it."""
        self._orphans: set[str] = set()
        self._settled_at = now - max(retained_seconds, orphan_seconds or 0)
        if orphan_seconds is not None:
            self._find_by_listing()
        elif self.first_retained > earliest:
            self._find_expired(earliest)

    def run(self, user: str | None, require_listed: Callable[[], None]) -> None:
        """Commit, and then delete the files. `require_listed` raises if the table has been dropped."""
        if self.files:
            require_listed()
            between_commits(
                self._table, self._snapshot, partial(self._commit, user), self._check_cancelled, self._catch_up
            )
        for paths in batches_of([file.path for file in (*self.files, *self._debris)], self._check_cancelled):
            has_replacements = ERASED_APPLICATION in self._snapshot.applications
            self._table.storage.delete_all([*paths, *(REPLACEMENTS + path for path in paths if has_replacements)])
            failpoint("vacuum-file")
        update_protocol(self._table, self._snapshot, self._check_cancelled)

    def _catch_up(self, latest: Snapshot) -> None:
        commits = self._commits(range(self._snapshot.version + 1, latest.version + 1))
        needed = {path for commit in commits for path in _paths_of_commit(commit)}
        self._snapshot = latest
        self.files = [file for file in self.files if file.path not in needed]

    def _commit(self, user: str | None, latest: Snapshot) -> None:
        """Record what is about to be deleted. This is step 3 above."""
        self._catch_up(latest)
        if not self.files:
            return
        metrics = {"numFilesToDelete": len(self.files), "sizeOfDataToDelete": sum(file.size for file in self.files)}
        parameters = {"specifiedRetentionMillis": round(self._retained_seconds * 1000)}
        marks = {FIRST_RETAINED_APPLICATION: max(self.first_retained, first_retained_version(latest))} | self._stand_in
        if any(file.path in self._orphans for file in self.files):
            swept = latest.applications.get(ORPHANS_APPLICATION, 0)
            marks[ORPHANS_APPLICATION] = max(round(self._settled_at * 1000), swept + 1)
        description = f"Vacuumed the versions before {marks[FIRST_RETAINED_APPLICATION]}"
        operation = Operation(VACUUM, parameters, metrics, description, user)
        self._snapshot = Transaction(self._table, latest).commit(operation, marks)
        failpoint("vacuum-commit")

    def _find_expired(self, earliest: int) -> None:
        """Take the files that the newly expired commits removed, unless a RESTORE has brought them back."""
        expired: dict[str, int] = {}
        for commit in self._commits(range(earliest + 1, self.first_retained + 1)):
            for file in map(DataFile.from_body, (*commit.bodies("remove"), *commit.bodies("cdc"))):
                expired |= dict.fromkeys(paths_of([file]), file.deletion_vector.size if file.deletion_vector else 0)
                expired[file.path] = file.size
        needed = self._needed_paths()
        self.files = [
            StoredFile(path, size, 0) for path, size in expired.items() if not (path in needed or is_absolute(path))
        ]

    def _find_by_listing(self) -> None:
        """Take the stored files that no retained version needs, whether the log has ever named them or not."""
        needed = self._needed_paths()
        stored = self._table.storage.walk()
        self._debris = list(filter(self._is_debris, stored))
        stored = [
            file if file.is_draft else file._replace(path=file.path.removeprefix(REPLACEMENTS)) for file in stored
        ]
        unneeded = [file for file in stored if not (file.path in needed or file.path.startswith(NOT_DATA))]
        unknown = {file.path for file in unneeded}
        oldest = min((file.modified_at for file in unneeded), default=0) - _CLOCKS_DIFFER_SECONDS
        for commit in self._commits(range(self.first_retained, self._start - 1, -1)):
            if not unknown or commit.timestamp / 1000 < oldest:
                break
            unknown.difference_update(_paths_of_commit(commit))
        # A young file that the log does not know may belong to a commit in the making, such as a first snapshot.
        self._orphans = {
            file.path for file in unneeded if file.path in unknown and file.modified_at <= self._settled_at
        }
        # This comes last, so that a sweep reads all retained commits only if it has found a true orphan.
        for commit in self._commits(range(self.first_retained + 1, self._snapshot.version + 1)):
            if not self._orphans:
                break
            self._orphans.difference_update(_paths_of_commit(commit))
        self.files = [file for file in unneeded if file.path not in unknown or file.path in self._orphans]

    def _is_debris(self, file: StoredFile) -> bool:
        folder, _, name = file.path.partition("/")
        if folder == log_folder.FOLDER and (version := log_folder.version_of(name)) is not None:
            return version < self._start
        return file.path.startswith(NOT_DATA) and file.is_draft and file.modified_at <= self._settled_at

    def _needed_paths(self) -> set[str]:
        """Later versions can need an older file only through a RESTORE, so the commits after the last are not read."""
        restored = self._snapshot.applications.get(RESTORE_APPLICATION, 0)
        return paths_needed(self._table.log, self.first_retained, restored, self._check_cancelled)

    def _commits(self, versions: range) -> Iterator[Commit]:
        for version in versions:
            self._check_cancelled()
            yield self._table.log.commit(version)


def _stand_in_for(log: Log, expiring: int, latest: int, check_cancelled: CancelCheck) -> int | None:
    """Return a later version that can take the place of the one that is expiring, if any.

    A deleted row must leave storage within a day after its retention. A row that a deletion vector masks stays in its
    file until a compaction rewrites that. If the compaction came late, the old file would wait out a second retention.
    But a compaction changes no row, so its version can answer for the times before it, and the old file can go now.
    """
    last = None
    for version in range(expiring + 1, latest + 1):
        check_cancelled()
        if (commit := log.commit(version)).info.get("operation") not in (OPTIMIZE, REORG, VACUUM):
            break
        if any(body.get("deletionVector") for body in commit.bodies("remove")):
            last = commit
    return last.version if last and last.timestamp - _changed_at(log, expiring) > _LATE_MILLISECONDS else None


def _changed_at(log: Log, version: int) -> int:
    """Return the time of the last commit up to this version that was not upkeep."""
    start = log.versions().start
    while (commit := log.commit(version)).is_upkeep and version > start:
        version -= 1
    return commit.timestamp


def paths_needed(log: Log, first: int, last: int, check_cancelled: CancelCheck = lambda: None) -> set[str]:
    """Return the paths that it takes to read these versions, and the changes of all but the first."""
    paths = set(paths_of(log.snapshot(first).files.values()))
    for version in range(first + 1, last + 1):
        check_cancelled()
        paths.update(_paths_of_commit(log.commit(version)))
    return paths


def paths_of(files: Iterable[DataFile]) -> Iterator[str]:
    """Yield the paths of the files and of their deletion vectors."""
    for file in files:
        yield file.path
        if file.deletion_vector and file.deletion_vector.storage_type != "i":
            yield deletion_vectors.path_of(file.deletion_vector)


def version_at(log: Log, when: float) -> int:
    """Return the version that was current at a time in seconds, or the earliest if there was none yet."""
    try:
        return log.version_at(datetime.fromtimestamp(max(when, 0), UTC))
    except NotFound:
        return log.versions().start


def batches_of(paths: Sequence[str], check_cancelled: CancelCheck) -> Iterator[Sequence[str]]:
    for start in range(0, len(paths), _BATCH_FILES):
        yield paths[start : start + _BATCH_FILES]
        check_cancelled()


def _paths_of_commit(commit: Commit) -> Iterator[str]:
    return paths_of(DataFile.from_body(body) for kind, body in commit.actions if kind in ("add", "remove", "cdc"))
