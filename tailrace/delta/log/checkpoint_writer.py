"""Writing checkpoints, at a cost to commits that does not grow with the table's tombstones.

A checkpoint holds a version's whole state, so that readers need not replay the log from its start. Delta requires it to
include a tombstone for every file that was removed within the retention, as other engines' VACUUM goes by them. A table
that commits every few seconds gathers millions, and writing those in every tenth commit would stall the mirror.

So every tenth commit writes a checkpoint only while the tombstones are few. Otherwise it writes a summary, which is a
checkpoint without them that only Tailrace opens. Upkeep then writes the full checkpoint in the background, and the
larger the last one was, the less often it does. A checkpoint's tombstones are those of the one before, plus those of
the commits since, less those that have expired or whose file a RESTORE has brought back.
"""

import bisect
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.base.failpoints import failpoint
from tailrace.delta.log import checkpoints, tombstones
from tailrace.delta.log.folder import CHECKPOINT_INTERVAL, Pointer, checkpoint_name, summary_name
from tailrace.delta.log.retention_properties import tombstone_seconds
from tailrace.delta.log.snapshot import ERASED_APPLICATION, Snapshot
from tailrace.delta.log.tombstones import Removals
from tailrace.errors import DamagedData, NotFound

if TYPE_CHECKING:
    from tailrace.delta.log.log import Commit, Log

FEW_TOMBSTONES = 1000
_NO_CHECKPOINT = Pointer(0, 0)
_FEW_COMMITS = 5 * CHECKPOINT_INTERVAL
_ACTIONS_PER_COMMIT = 2000
"""Upkeep waits one commit for each so many actions of the last checkpoint, which bounds the cost per commit."""


class CheckpointWriter:
    def __init__(self, log: "Log") -> None:
        self._log = log
        self._folder = log.folder
        self._removes: dict[int, Removals] = {}
        """The removals of this object's commits since its last checkpoint, so that those need not be read back."""
        self._left_to_upkeep: Snapshot | None = None

    @property
    def is_behind(self) -> bool:
        """Whether a commit through this object has left a checkpoint to upkeep that is now due."""
        return self._left_to_upkeep is not None

    def after_commit(self, commit: "Commit", snapshot: Snapshot) -> None:
        version = snapshot.version
        recent = {it: known for it, known in self._removes.items() if version - CHECKPOINT_INTERVAL < it < version}
        self._removes = recent | {version: _removals_of(commit)}
        if not version or version % CHECKPOINT_INTERVAL:
            return
        pointer = self._folder.pointer() or _NO_CHECKPOINT
        is_cheap = pointer.size - len(snapshot.files) - len(snapshot.applications) <= FEW_TOMBSTONES
        if is_cheap and version - pointer.version <= _FEW_COMMITS:
            try:
                if self.write(snapshot, max_commits=_FEW_COMMITS, pointer=pointer):
                    return
            except (DamagedData, NotFound):  # An earlier file of the log is at fault, which upkeep will report.
                pass
        self.write_summary(snapshot)
        self._folder.point_to_summary(version)
        if version - pointer.version >= _FEW_COMMITS and _is_due(pointer, version):
            self._left_to_upkeep = snapshot

    def catch_up(self, latest: Snapshot, check_cancelled: Callable[[], None], max_commits: float) -> None:
        """Write the checkpoint that commits have left to upkeep, if it is due and needs at most `max_commits` read."""
        left = self._left_to_upkeep
        self._left_to_upkeep = None
        version = latest.version - latest.version % CHECKPOINT_INTERVAL
        if version < latest.applications.get(ERASED_APPLICATION, 0):  # It could bring back erased statistics.
            return
        if _is_due(self._folder.pointer() or _NO_CHECKPOINT, version):
            snapshot = left if left and left.version == version else self._log.snapshot(version)
            self.write(snapshot, check_cancelled, max_commits)

    def write(
        self,
        snapshot: Snapshot,
        check_cancelled: Callable[[], None] = lambda: None,
        max_commits: float = float("inf"),
        retained_seconds: float | None = None,
        pointer: Pointer | None = None,
    ) -> bool:
        """Return False if it would have to read over `max_commits`. `retained_seconds` overrides the table's own.

        `pointer` is what `_last_checkpoint` holds, if the caller has just read it.
        """
        since = (time.time() - (retained_seconds or tombstone_seconds(snapshot.metadata))) * 1000
        earlier, versions = self._sources(snapshot, since, pointer or self._folder.pointer())
        if len(versions) > max_commits:
            return False
        commits = self._removals_in(versions, check_cancelled)
        try:
            content, size = checkpoints.encode(snapshot, tombstones.unexpired(commits, earlier, since))
        except (OSError, pa.ArrowInvalid) as error:  # The last checkpoint is read only as its tombstones are needed.
            raise DamagedData(
                f"The last checkpoint in {self._folder.storage.location} is damaged: {error}.",
                "Delete that checkpoint. Upkeep then makes a new one from the commits.",
            ) from error
        self._log.put_signed(checkpoint_name(snapshot.version), content)
        failpoint("delta-checkpoint")
        self._folder.point_to(Pointer(snapshot.version, size), pointer)
        return True

    def write_summary(self, snapshot: Snapshot) -> None:
        self._log.put_signed(summary_name(snapshot.version), checkpoints.encode(snapshot, None)[0])

    def _removals_in(self, versions: range, check_cancelled: Callable[[], None]) -> Iterator[Removals]:
        for version in reversed(versions):
            check_cancelled()
            yield self._removes.get(version) or _removals_of(self._log.commit(version))

    def _sources(self, snapshot: Snapshot, since: float, pointer: Pointer | None) -> tuple[Iterable[pa.Array], range]:
        """Return the tombstones of an earlier checkpoint, and the versions whose commits hold the others."""
        stop = snapshot.version + 1
        if snapshot.timestamp < since:
            return [], range(0)
        if pointer is _NO_CHECKPOINT:  # A clean-up would have left one, so the log begins at 0.
            return [], range(stop)
        if pointer and pointer.version < stop and (found := self._tombstones_at(pointer.version)) is not None:
            return found, range(pointer.version + 1, stop)
        start = self._folder.start()
        versions = range(start, stop)
        if expired := bisect.bisect_left(versions, since, key=lambda version: self._log.commit(version).timestamp):
            return [], versions[expired:]
        return (self._tombstones_at(start) if start else None) or [], versions

    def _tombstones_at(self, version: int) -> Iterable[pa.Array] | None:
        """Return None if the checkpoint is missing or damaged, or lacks some, as those of release 0.1.0 do."""
        try:
            return self._log.read_signed(checkpoint_name(version), checkpoints.all_tombstones)
        except (FileNotFoundError, DamagedData):
            return None


def _removals_of(commit: "Commit") -> Removals:
    may_restore = commit.is_foreign or commit.info.get("operation") == "RESTORE"
    return Removals(commit.bodies("remove"), commit.bodies("add") if may_restore else [])


def _is_due(last: Pointer, version: int) -> bool:
    return version - last.version >= max(CHECKPOINT_INTERVAL, last.size / _ACTIONS_PER_COMMIT)
