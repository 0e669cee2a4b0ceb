"""Going through a table's commits as they are made, each with the schema before it and after it."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import pyarrow as pa

from tailrace.base.stored_names import stored_as
from tailrace.base.timers import Every
from tailrace.delta.files.reader import MarkingReader, Reader
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.file_paths import is_absolute
from tailrace.delta.log.log import Commit, Log
from tailrace.delta.log.retention import first_in_feed
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound

NamedStart = Literal["earliest", "snapshot", "latest"]
_GAP_CHECK_SECONDS = 60.0
_LATEST_SECONDS = 10.0
"""A cursor that lags learns within this time that a column has been hashed or excluded."""
_FETCHED_BYTES = 256 * 2**10


@stored_as("version", "passed", "stamp", "in_snapshot", "in_history")
class FeedPosition(NamedTuple):
    """Where a feed goes on: at this version, after the first `passed` of its changes."""

    version: int
    passed: int = 0
    stamp: int = 0
    """The time of the last commit that was read, or 0. It detects a restore from backup that reused version numbers."""
    in_snapshot: bool = False
    """Whether all the rows of this version take the place of its changes, as inserts."""
    in_history: bool = False
    """Whether `passed` counts the changes that the table's history has for this version, and not the net ones."""

    def is_foreign_to(self, log: Log) -> bool:
        """Whether the commit before this position is not the one that was read."""
        if not self.stamp:
            return False
        last_read = self.version if self.passed else self.version - 1
        commit = log.find_commit(last_read)
        return commit.timestamp != self.stamp if commit else last_read >= log.versions().stop


def named_start(given: object) -> NamedStart | None:
    return next((name for name in get_args(NamedStart) if name == given), None)


def starting_position(log: Log, start: NamedStart) -> FeedPosition:
    """Choose where a feed starts.

    Only one from version 0 replays to the table, so any other begins with a version's rows.
    """
    if start == "latest":
        return FeedPosition(log.versions().stop)
    if start == "earliest" and first_in_feed(log) == 0:
        return FeedPosition(0)
    return FeedPosition(log.versions()[-1], in_snapshot=True)


@dataclass(frozen=True)
class Step:
    commit: Commit
    before: Reader
    after: Reader
    is_snapshot: bool = False
    """Whether `snapshot_rows` take the place of the commit's changes."""

    def marking(self) -> "Step":
        """Return this step with the erased rows in their places, so that positions within it stay as they were."""
        before, after = (MarkingReader(reader.table, reader.snapshot) for reader in (self.before, self.after))
        return replace(self, before=before, after=after)

    def snapshot_rows(self, passed: int = 0) -> Iterator[pa.Table]:
        """All the version's rows after the first `passed`.

        Files go by path. Their order in the log depends on which checkpoint is read, and stored progress must not.
        """
        for _, file in sorted(self.after.snapshot.files.items()):
            if passed and file.stats and file.live_rows <= passed:
                passed -= file.live_rows
                continue
            for rows in self.after.live_rows(file):
                if passed < len(rows):
                    yield rows.slice(passed)
                passed = max(passed - len(rows), 0)


def feed_files(commit: Commit) -> Iterable[DataFile]:
    """Return the new files that hold the commit's change feed."""
    added = [body for body in commit.bodies("add") if body.get("dataChange")]
    return map(DataFile.from_body, commit.bodies("cdc") or added)


class FeedCursor:
    def __init__(self, table: DeltaTable, version: int, *, in_snapshot: bool = False) -> None:
        """`version` is the first to read, and need not exist yet.

        With `in_snapshot`, it yields all its rows as inserts.
        """
        self._table = table
        self.version = version
        self._in_snapshot = in_snapshot
        self._previous: Snapshot | None = None
        self._gap_check = Every(_GAP_CHECK_SECONDS)
        self._fetched: dict[int, Commit] = {}
        self._latest: Snapshot | None = None
        self._latest_check = Every(_LATEST_SECONDS)

    def fetch_ahead(self, stop_version: int, files_of: Callable[[Commit], Iterable[DataFile]] = feed_files) -> None:
        """Fetch the commits before that version and their small files, so that `advance` need not wait for storage."""
        log = self._table.log
        storage = self._table.storage
        room = _FETCHED_BYTES
        for version in range(self.version, stop_version):
            if not (commit := self._fetched.get(version) or log.find_commit(version)):
                return
            self._fetched[version] = commit
            if self._in_snapshot:
                return
            self._previous = self._before()
            for file in files_of(commit):
                room -= file.size
                if room < 0 or is_absolute(file.path):
                    return
                with contextlib.suppress(FileNotFoundError):  # Reading the commit reports it.
                    if storage.recall(file.path) is None:
                        storage.remember(file.path, storage.get(file.path))

    def advance(self) -> Step | None:
        """Return the next step, or None if its commit has yet to be made, which costs one failed look-up."""
        log = self._table.log
        commit = self._fetched.pop(self.version, None) or log.find_commit(self.version) or self._commit_unless_to_come()
        if commit is None:
            return None
        if self._in_snapshot:
            before = log.snapshot(self.version)
            after = before
        else:
            before = self._before()
            after = _without_files(log.advance(before, commit))
        latest = self._latest_after(after)
        old, new = (Reader(self._table, self._table.shown(side, latest)) for side in (before, after))
        step = Step(commit, old, new, self._in_snapshot)
        self._previous = _without_files(after)
        self._in_snapshot = False
        self.version += 1
        return step

    def _latest_after(self, reached: Snapshot) -> Snapshot:
        """Return the version that decides on the masks. A cursor that keeps up has it, and makes no request."""
        masking = self._table.masking
        if not (masking and masking.applies_to(reached.metadata)):
            return reached
        latest = reached if self._latest is None or self._latest.version < reached.version else self._latest
        is_recent = time.time() - reached.timestamp / 1000 < _LATEST_SECONDS
        if self._latest is None or (self._latest_check.is_due and not is_recent):
            latest = self._table.latest_for_masks(latest)
            self._latest_check.done()
        self._latest = _without_files(latest)
        return self._latest

    def _before(self) -> Snapshot:
        """Return the previous version, or this one if it is the first that the log still has."""
        if self._previous:
            return self._previous
        log = self._table.log
        try:
            return _without_files(log.snapshot(max(self.version - 1, 0)))
        except NotFound:
            if self.version != log.versions().start:
                raise
        return _without_files(log.snapshot(self.version))

    def _commit_unless_to_come(self) -> Commit | None:
        """Check now and then whether the log has later commits. A lost commit must be an error, not an endless wait."""
        if not self._gap_check.is_due:
            return None
        log = self._table.log
        commit = log.commit(self.version) if self.version < log.versions().stop else None
        self._gap_check.done()
        return commit


def _without_files(snapshot: Snapshot) -> Snapshot:
    """Drop the list of files. Each commit names those that its feed needs, so memory need not grow with the table."""
    return replace(snapshot, files={}, tombstones={}, applications={})
