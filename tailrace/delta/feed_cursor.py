"""Going through a table's commits as they are made, each with the schema before it and after it."""

import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from tailrace.delta.log import Commit, Log
from tailrace.delta.reader import Reader
from tailrace.delta.snapshot import Snapshot
from tailrace.delta.table import DeltaTable

_GAP_CHECK_SECONDS = 60.0


class FeedPosition(NamedTuple):
    """What comes next: this version, without the first `passed` of its changes."""

    version: int
    passed: int = 0
    stamp: int = 0
    """The time of the last commit that was read, or 0. A table restored from a backup uses its versions again."""

    def is_foreign_to(self, log: Log) -> bool:
        """Whether the commit before this position is not the one that was read."""
        if not self.stamp:
            return False
        last_read = self.version if self.passed else self.version - 1
        commit = log.find_commit(last_read)
        return commit.timestamp != self.stamp if commit else last_read >= log.versions().stop


@dataclass(frozen=True)
class Step:
    commit: Commit
    before: Reader
    after: Reader


class FeedCursor:
    def __init__(self, table: DeltaTable, version: int) -> None:
        """`version` is the first to read, and need not exist yet."""
        self._table, self.version = table, version
        self._previous: Snapshot | None = None
        self._gap_check_at = -math.inf

    def advance(self) -> Step | None:
        """None if the next commit has yet to be made, which costs one failed look-up."""
        log = self._table.log
        commit = log.find_commit(self.version) or self._commit_unless_to_come()
        if commit is None:
            return None
        # At the log's start, a commit stands in for the one before it. Further back, this raises.
        before = self._previous or _without_files(log.snapshot(self.version - (self.version != log.versions().start)))
        after = _without_files(log.advance(before, commit))
        step = Step(commit, Reader(self._table, before), Reader(self._table, after))
        self._previous, self.version = after, self.version + 1
        return step

    def _commit_unless_to_come(self) -> Commit | None:
        """A commit that was lost must be an error, and not an endless wait."""
        if time.monotonic() < self._gap_check_at:
            return None
        log = self._table.log
        commit = log.commit(self.version) if self.version < log.versions().stop else None
        self._gap_check_at = time.monotonic() + _GAP_CHECK_SECONDS
        return commit


def _without_files(snapshot: Snapshot) -> Snapshot:
    """A commit names all the files of its feed, so a cursor's memory need not grow with the table."""
    return replace(snapshot, files={}, tombstones={}, applications={})
