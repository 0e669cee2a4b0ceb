"""Putting the next entry into a table's log, and making sure that it continues that log."""

import contextlib
from typing import Protocol

from tailrace.base.failpoints import failpoint
from tailrace.base.timers import Deadline
from tailrace.delta.log.folder import LogFolder, commit_name
from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import CommitConflict, DamagedData, StorageError
from tailrace.storage.base import Storage

CHECK_SECONDS = 60.0
"""On object storage, a writer that commits more often than this looks only so often whether its log is still there."""


class CommitUnknown(StorageError):
    kind = "commit_unknown"
    remedy = "Look at the table's rows before you run the statement again. A mirror finds out by itself."


class Notices(Protocol):
    """Where a table's writers and cleaners tell other processes what they do. See `warehouse.commit_notices`."""

    def claim(self, version: int) -> None:
        """Say that this version is about to be written."""

    def record(self, snapshot: Snapshot) -> int | None:
        """Say that this version was written. Return the start that a clean-up has announced, or None if unknown."""

    def announce_start(self, version: int) -> None:
        """Say that the commits before this version are about to be deleted."""


class EntryWriter:
    """Put-if-absent keeps out a rival, but it also succeeds in two places where no entry belongs.

    - A clean-up has deleted the entry of that version, as for a writer that was paused for a long time. A clean-up
      records the log's new start before it deletes anything, so the start is checked after each put. On object storage
      the answer comes from the catalog, with the commit's notice.
    - The log was lost, or put back from a backup. So the writer checks that an earlier entry is still there. It takes
      one from before its last check, as the later ones may have been put after the loss.
    """

    def __init__(self, table: Storage, folder: LogFolder, notices: Notices | None) -> None:
        self._location = table.location
        self._folder = folder
        self._storage = folder.storage
        self._notices = notices
        self._checked: int | None = None
        """The last version that was written when the log was known to be whole."""
        self._next_check = Deadline(0)
        self.last_written: Snapshot | None = None

    @property
    def has_unchecked(self) -> bool:
        return self.last_written is not None and self.last_written.version != self._checked

    @property
    def is_check_due(self) -> bool:
        return self._next_check.has_passed or not self._storage.is_remote

    def put(self, snapshot: Snapshot, entry: bytes) -> None:
        """Write the entry that leads to this snapshot if no other writer has, or raise CommitConflict."""
        version = snapshot.version
        name = commit_name(version)
        lost = CommitConflict(f"Another writer committed version {version} of {self._location} first.")
        checks = self.is_check_due
        earlier = version - 1 if self._checked is None else min(self._checked, version - 1)
        if version and checks and not self._is_stored(earlier):
            if version <= self._folder.versions().start:
                raise lost
            self._require_cleaned_up(earlier)
        if self._notices:
            self._notices.claim(version)
        with contextlib.suppress(FileNotFoundError):
            # A request that was sent again after a lost answer finds its own first attempt.
            if not self._storage.put_if_absent(name, entry) and self._storage.get(name) != entry:
                raise lost
            failpoint("log-entry-unchecked")
            if self._continues_log(snapshot):
                self._storage.remember(name, entry)
                self.last_written = snapshot
                if checks:
                    self._note_checked(version)
                return
            self._storage.delete(name)
        # It may also have been a true commit, if this process was paused right after the put.
        raise CommitUnknown(f"The log of {self._location} was cleaned up past version {version} while it was written.")

    def check(self) -> None:
        """Make the check that the last commits went without. A table that has gone idle has no commit to make it."""
        written = self.last_written
        if written and self._checked is not None:
            if not self._is_stored(self._checked):
                self._require_cleaned_up(self._checked)
            self._note_checked(written.version)

    def move_start(self, version: int) -> None:
        """Record the log's new start. Call it before deleting commits."""
        if self._notices:
            self._notices.announce_start(version)
        self._folder.move_start(version)

    def _continues_log(self, snapshot: Snapshot) -> bool:
        announced = self._notices.record(snapshot) if self._notices else None
        if self._storage.is_remote and announced is not None and snapshot.version >= announced:
            return True
        return snapshot.version >= self._folder.start()

    def _is_stored(self, version: int) -> bool:
        try:
            self._storage.get(commit_name(version))
        except FileNotFoundError:
            return False
        return True

    def _require_cleaned_up(self, missing: int) -> None:
        if missing >= self._folder.start():
            raise DamagedData(f"{self._storage.location}/{commit_name(missing)} is missing.")

    def _note_checked(self, version: int) -> None:
        self._checked = version
        self._next_check = Deadline(CHECK_SECONDS)
