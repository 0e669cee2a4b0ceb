"""The `_delta_log` folder: numbered commits, of which the next is claimed by put-if-absent."""

import bisect
import contextlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import pyarrow as pa

from tailrace.base.failpoints import failpoint
from tailrace.crypto import table_encryption
from tailrace.crypto.keys import Key
from tailrace.delta.log import checkpoints, file_paths, masked_feed
from tailrace.delta.log.action_schemas import checked
from tailrace.delta.log.actions import Action, Body
from tailrace.delta.log.checkpoint_writer import CheckpointWriter
from tailrace.delta.log.commit_info import CHANGE_PROTOCOL, COMMENT, ENGINE, ERASE, OPTIMIZE, REORG, VACUUM
from tailrace.delta.log.entry_writer import EntryWriter, Notices
from tailrace.delta.log.features import IN_COMMIT_TIMESTAMPS_PROPERTY, require_readable
from tailrace.delta.log.folder import (
    CHECKPOINT_INTERVAL,
    Checkpoint,
    LogFolder,
    checkpoint_name,
    commit_name,
    summary_name,
)
from tailrace.delta.log.signatures import Signer
from tailrace.delta.log.snapshot import (
    FIRST_RETAINED_APPLICATION,
    STAND_IN_APPLICATION,
    STAND_IN_SINCE_APPLICATION,
    Replay,
    Snapshot,
)
from tailrace.errors import CommitConflict, DamagedData, NotFound, StorageError
from tailrace.storage.base import Storage

logger = logging.getLogger(__name__)

Parsed = TypeVar("Parsed")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Commit:
    version: int
    timestamp: int
    """The commit's time in milliseconds."""
    actions: Sequence[Action]

    def bodies(self, kind: str) -> list[Body]:
        return [body for name, body in self.actions if name == kind]

    @property
    def info(self) -> Body:
        """The commit's `commitInfo`, which is empty if it has none."""
        return next(iter(self.bodies("commitInfo")), {})

    @property
    def is_foreign(self) -> bool:
        return not str(self.info.get("engineInfo")).startswith(ENGINE)

    @property
    def is_upkeep(self) -> bool:
        """Whether it leaves rows and columns as they were, so that a mirror can go on after it."""
        return self.info.get("operation") in (OPTIMIZE, VACUUM, REORG, ERASE, COMMENT, CHANGE_PROTOCOL)


class Log:
    """Reads a table's versions, and adds the next one.

    A version is one JSON file of actions, named by its number. The table's state at a version is the replay of all
    actions up to it, which starts from a checkpoint where there is one. No lock guards the log. Of several writers, the
    one whose put-if-absent creates the next file has committed, and the others start again from the new state.

    Listing a large log is slow on object storage. So this class first tries the names that it expects, and lists the
    folder only if they are not there. A clean-up may delete old files at any time, which is why readers check the log's
    start again after a miss.
    """

    def __init__(
        self, table: Storage, load_key: Callable[[], Key] | None = None, notices: Notices | None = None
    ) -> None:
        """`load_key` is called only for an encrypted table, whose log is signed."""
        self._signer = Signer(table, load_key)
        self.folder = LogFolder(table)
        self._storage = self.folder.storage
        self._location = table.location
        self.entries = EntryWriter(table, self.folder, notices)
        self.checkpoints = CheckpointWriter(self)

    def versions(self) -> range:
        """The versions whose commits are still there."""
        return self.folder.versions()

    def commit(self, version: int) -> Commit:
        commit = self.find_commit(version)
        if commit is None:
            raise self.no_such_version(version)
        return commit

    def find_commit(self, version: int) -> Commit | None:
        name = commit_name(version)
        try:
            lines = self._signer.verified(name, self._storage.recall(name) or self._storage.get(name)).splitlines()
        except FileNotFoundError:
            return None
        with self._reporting_damage(name):
            actions = checked(action for line in lines if line.strip() for action in json.loads(line).items())
            if not actions:
                raise ValueError("it is empty")
            info = dict(actions).get("commitInfo") or {}
            timestamp = info.get("inCommitTimestamp") or info.get("timestamp")
            return Commit(version, int(timestamp or self._storage.modified_at(name) * 1000), actions)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """Return the table's state at a version, by default the latest."""
        for candidate in self._likely_checkpoints(version):
            with contextlib.suppress(FileNotFoundError, NotFound):
                return self._loaded(*candidate)
        while True:
            versions, complete = self.folder.listed()
            wanted = versions[-1] if version is None else version
            checkpoint = max((it for it in complete if it.version <= wanted), default=Checkpoint())
            if wanted not in versions or checkpoint.version + 1 < versions[0]:
                raise self.no_such_version(wanted)
            try:
                return self._loaded(checkpoint, wanted)
            except (FileNotFoundError, NotFound) as error:
                if self.folder.start() <= versions[0]:  # Otherwise a clean-up came in between.
                    raise DamagedData(f"A file of {self._storage.location} is missing.") from error

    def advance(self, snapshot: Snapshot, commit: Commit) -> Snapshot:
        return self._verified(self._replayed(Replay(snapshot), [commit]))

    def refresh(self, snapshot: Snapshot) -> Snapshot:
        """Catch up with other writers, without listing the folder."""
        known = snapshot.version
        while commit := self.find_commit(snapshot.version + 1):
            snapshot = self.advance(snapshot, commit)
        return self.snapshot() if self.folder.start() > known else snapshot

    def presumed_latest(self) -> Snapshot | None:
        """Return the version that a writer may take for the latest without asking, if there is one.

        On object storage that is the last one written through this object. If it is wrong, the next commit conflicts.
        """
        return self.entries.last_written if self._storage.is_remote else None

    def version_at(self, when: datetime) -> int:
        """Return the last version that was committed at or before a time, which is UTC if it has no zone."""
        versions = self.versions()
        earlier = bisect.bisect_right(versions, _in_milliseconds(when), key=self._time_of)
        following = self.find_commit(versions[earlier]) if earlier < len(versions) else None
        if following and following.is_upkeep and (stand_in := self._stand_in_at(when)) >= following.version:
            return stand_in
        if not earlier:
            first = _EPOCH + self.commit(versions[0]).timestamp * _MILLISECOND
            raise NotFound(f"The table at {self._location} has no version as old as {when}.", f"Use {first} or later.")
        return versions[earlier - 1]

    def version_since(self, when: datetime) -> int:
        """Return the first version that was committed at or after a time, or else the next version to come."""
        versions = self.versions()
        earlier = bisect.bisect_left(versions, _in_milliseconds(when), key=self._time_of)
        if not earlier and versions.start and self._stand_in_at(when) < versions.start:
            first = _EPOCH + self.commit(versions.start).timestamp * _MILLISECOND
            if _in_milliseconds(when) < _in_milliseconds(first):
                raise NotFound(
                    f"The log of the table at {self._location} no longer reaches back to {when}.",
                    f"Use {first} or later.",
                )
        return versions[0] + earlier

    def append(self, previous: Snapshot | None, timestamp: int, actions: Sequence[Action]) -> Snapshot:
        """Commit the version after `previous`, and return the new snapshot.

        1. The actions are replayed in memory, so that a commit which no reader could open is never written.
        2. The entry is signed and written with put-if-absent. This is the commit point.
        3. A checkpoint is written if one is due. Its failure does not undo the commit.

        CommitConflict means that nothing was committed. After any StorageError the outcome is unknown, so the caller
        must keep its data files and read the log before it tries again.
        """
        version = previous.version + 1 if previous else 0
        actions = [*actions, *masked_feed.mark(masked_feed.needed_until(actions, version))]
        commit = Commit(version, timestamp, actions)
        snapshot = self._replayed(Replay(previous), [commit])
        if table_encryption.signed_since(snapshot.metadata.properties) is not None:
            self._signer.expect_key()
        lines = (json.dumps({kind: body}, separators=(",", ":")) + "\n" for kind, body in actions)
        with _counted():
            self.entries.put(snapshot, self._signer.signed(commit_name(commit.version), "".join(lines).encode()))
        if not snapshot.metadata.is_set(IN_COMMIT_TIMESTAMPS_PROPERTY):
            self.folder.set_file_time(commit.version, timestamp)
        failpoint("log-entry")
        try:
            self.checkpoints.after_commit(commit, snapshot)
        except StorageError as error:
            logger.warning("Version %s is committed, but has no checkpoint: %s", commit.version, error.cause)
        return snapshot

    def put_signed(self, name: str, content: bytes) -> None:
        """Write a file of the log's folder that is not a commit."""
        self._storage.put(name, self._signer.signed(name, content))

    def read_signed(self, name: str, parse: Callable[[bytes], Parsed]) -> Parsed:
        content = self._signer.verified(name, self._storage.get(name))
        with self._reporting_damage(name):
            return parse(content)

    def no_such_version(self, version: int) -> NotFound | DamagedData:
        versions = self.versions()
        if version in versions and self.find_commit(version) is None:
            return DamagedData(f"{self._storage.location}/{commit_name(version)} is missing.")
        cause = f"The table at {self._location} cannot be read at version {version}"
        if 0 <= version < self.folder.start():
            earliest = max(versions[0], self.snapshot().applications.get(FIRST_RETAINED_APPLICATION, 0))
            return NotFound(f"{cause}, which is past its retention.", how_far_back(earliest))
        return NotFound(f"{cause}.", f"Its log holds versions {versions[0]} to {versions[-1]}.")

    def _likely_checkpoints(self, version: int | None) -> Iterator[tuple[Checkpoint, int]]:
        """Yield the checkpoints that Tailrace may have written for a version, each with the version to replay up to."""
        tail = self.folder.tail() if version is None else range(version - version % CHECKPOINT_INTERVAL, version + 1)
        if not tail or (first := max(tail.start, self.folder.start())) not in tail:
            return
        if not first:
            yield Checkpoint(), tail[-1]
            return
        # Try the summary first, as a full checkpoint of the same version is large.
        for name in (summary_name(first), checkpoint_name(first)):
            yield Checkpoint(first, [name]), tail[-1]

    def _actions_in(self, checkpoint: str) -> list[Action]:
        return self.read_signed(checkpoint, lambda content: checked(checkpoints.decode(checkpoint, content)))

    def _loaded(self, checkpoint: Checkpoint, version: int) -> Snapshot:
        replay = Replay()
        for name in checkpoint.names:
            actions = self._actions_in(name)
            for sidecar in [body["path"] for kind, body in actions if kind == "sidecar"]:
                actions += self._actions_in(f"_sidecars/{file_paths.decoded(sidecar).rpartition('/')[2]}")
            with self._reporting_damage(name):
                replay.apply(actions)
        numbers = range(min(checkpoint.version + 1, version), version + 1)
        return self._verified(self._replayed(replay, [self.commit(number) for number in numbers]))

    def _verified(self, stored: Snapshot) -> Snapshot:
        if (version := table_encryption.signed_since(stored.metadata.properties)) is not None:
            self._signer.require_signed_since(version)
        return stored

    def _replayed(self, replay: Replay, commits: Sequence[Commit]) -> Snapshot:
        for commit in commits:
            with self._reporting_damage(commit_name(commit.version)):
                replay.apply(commit.actions)
        with self._reporting_damage(commit_name(commit.version)):
            snapshot = replay.snapshot(commit.version, commit.timestamp)
        require_readable(snapshot.protocol, self._location)
        table_encryption.require_files_alike(snapshot.metadata.properties, snapshot.files, self._location)
        return snapshot

    def _stand_in_at(self, when: datetime) -> int:
        """Return the version that stands in for the vacuumed one of that time, or -1. See `vacuum._stand_in_for`."""
        marks = self.snapshot().applications
        is_covered = marks.get(STAND_IN_SINCE_APPLICATION, math.inf) <= _in_milliseconds(when)
        return marks.get(STAND_IN_APPLICATION, -1) if is_covered else -1

    def _time_of(self, version: int) -> float:
        try:
            return self.commit(version).timestamp
        except NotFound:  # Cleaned up during the search.
            return -math.inf

    @contextlib.contextmanager
    def _reporting_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OSError, pa.ArrowException) as error:
            raise DamagedData(f"{self._storage.location}/{name} is damaged: {error}.") from error


def how_far_back(first_retained: int) -> str:
    return f"Read version {first_retained} or later, and the change feed from version {first_retained + 1}."


@contextlib.contextmanager
def _counted() -> Iterator[None]:
    from tailrace.base.metrics import COMMITS  # Readers need not load it.

    try:
        yield
    except CommitConflict:
        COMMITS.labels(outcome="conflict").inc()
        raise
    except StorageError:
        COMMITS.labels(outcome="unknown").inc()
        raise
    COMMITS.labels(outcome="committed").inc()


def _in_milliseconds(when: datetime) -> float:
    return (when.replace(tzinfo=when.tzinfo or UTC) - _EPOCH) / _MILLISECOND
