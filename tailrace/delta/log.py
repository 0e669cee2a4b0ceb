"""The `_delta_log` folder: numbered commits, of which the next is claimed by put-if-absent."""

import bisect
import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tailrace.delta import checkpoints
from tailrace.delta.actions import Action, Body
from tailrace.delta.features import require_readable
from tailrace.delta.snapshot import Replay, Snapshot
from tailrace.errors import CommitConflict, DamagedData, NotFound
from tailrace.failpoints import failpoint
from tailrace.storage import Storage

CHECKPOINT_INTERVAL = 10
_FOLDER = "_delta_log"
_COMMIT_NAME = re.compile(r"(\d{20})\.json")
_CHECKPOINT_NAME = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)


@dataclass(frozen=True)
class Commit:
    version: int
    timestamp: int
    """In milliseconds."""
    actions: Sequence[Action]

    def bodies(self, kind: str) -> list[Body]:
        return [body for name, body in self.actions if name == kind]

    @property
    def info(self) -> Body:
        """Empty for a commit that has no `commitInfo`."""
        return next(iter(self.bodies("commitInfo")), {})


class Log:
    def __init__(self, table: Storage) -> None:
        self._storage, self._location = table.child(_FOLDER), table.location

    def versions(self) -> range:
        """The versions whose commits are still there."""
        return self._versions(self._storage.list(""))

    def commit(self, version: int) -> Commit:
        commit = self.find_commit(version)
        if commit is None:
            raise self._no_such_version(version, self.versions())
        return commit

    def find_commit(self, version: int) -> Commit | None:
        name = _commit_name(version)
        try:
            lines = self._storage.get(name).splitlines()
        except FileNotFoundError:
            return None
        with self._understanding(name):
            actions = [action for line in lines if line.strip() for action in json.loads(line).items()]
            if not actions:
                raise ValueError("it is empty")
            info = dict(actions).get("commitInfo") or {}
            timestamp = info.get("inCommitTimestamp") or info.get("timestamp")
            return Commit(version, int(timestamp or self._storage.modified_at(name) * 1000), actions)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """The state at a version; by default, the latest."""
        names = self._storage.list("")
        versions = self._versions(names)
        version = versions[-1] if version is None else version
        start, parts = _checkpoint_for(version, names)
        if version not in versions or start + 1 < versions[0]:
            raise self._no_such_version(version, versions)
        replay = Replay()
        for name in parts:
            with self._understanding(name):
                replay.apply(checkpoints.decode(self._storage.get(name)))
        return self._replayed(replay, [self.commit(number) for number in range(min(start + 1, version), version + 1)])

    def advance(self, snapshot: Snapshot, commit: Commit) -> Snapshot:
        return self._replayed(Replay(snapshot), [commit])

    def refresh(self, snapshot: Snapshot) -> Snapshot:
        """Catch up with other writers, without listing the folder."""
        while commit := self.find_commit(snapshot.version + 1):
            snapshot = self.advance(snapshot, commit)
        return snapshot

    def version_at(self, moment: datetime) -> int:
        """The last version committed at or before a moment, which is UTC if it has no zone."""
        versions = self.versions()
        earlier = bisect.bisect_right(versions, _in_milliseconds(moment), key=lambda v: self.commit(v).timestamp)
        if not earlier:
            first = _EPOCH + self.commit(versions[0]).timestamp * _MILLISECOND
            raise NotFound(
                f"The table at {self._location} has no version as old as {moment}.", f"Use {first} or later."
            )
        return versions[earlier - 1]

    def version_since(self, moment: datetime) -> int:
        """The first version committed at or after a moment; the one to come, if there is none yet."""
        versions = self.versions()
        earlier = bisect.bisect_left(versions, _in_milliseconds(moment), key=lambda v: self.commit(v).timestamp)
        return versions[0] + earlier

    def append(self, previous: Snapshot | None, timestamp: int, actions: Sequence[Action]) -> Snapshot:
        """Commit the version after `previous`, or raise CommitConflict if another writer already has."""
        commit = Commit(previous.version + 1 if previous else 0, timestamp, actions)
        snapshot = self._replayed(Replay(previous), [commit])
        lines = (json.dumps({kind: body}, separators=(",", ":")) + "\n" for kind, body in actions)
        name, entry = _commit_name(commit.version), "".join(lines).encode()
        # A request that was sent again after a lost answer loses to itself.
        if not self._storage.put_if_absent(name, entry) and self._storage.get(name) != entry:
            raise CommitConflict(f"Another writer committed version {commit.version} of {self._location} first.")
        failpoint("log-entry")
        if commit.version and commit.version % CHECKPOINT_INTERVAL == 0:
            content, size = checkpoints.encode(snapshot)
            self._storage.put(f"{commit.version:020}.checkpoint.parquet", content)
            failpoint("delta-checkpoint")
            self._storage.put("_last_checkpoint", json.dumps({"version": commit.version, "size": size}).encode())
        return snapshot

    def _replayed(self, replay: Replay, commits: Sequence[Commit]) -> Snapshot:
        for commit in commits:
            with self._understanding(_commit_name(commit.version)):
                replay.apply(commit.actions)
        with self._understanding(_commit_name(commit.version)):
            snapshot = replay.snapshot(commit.version, commit.timestamp)
        require_readable(snapshot.protocol, snapshot.metadata, self._location)
        return snapshot

    def _versions(self, names: Sequence[str]) -> range:
        numbers = [int(match[1]) for match in map(_COMMIT_NAME.fullmatch, names) if match]
        if not numbers:
            raise NotFound(f"There is no Delta table at {self._location}.", "Check the name or path.")
        # A listing can miss a commit made while it ran, so a gap is damage only when that version is read.
        return range(numbers[0], numbers[-1] + 1)

    def _no_such_version(self, version: int, versions: range) -> NotFound | DamagedData:
        if version in versions and self.find_commit(version) is None:
            return DamagedData(f"{self._storage.location}/{_commit_name(version)} is missing.")
        return NotFound(
            f"The table at {self._location} cannot be read at version {version}.",
            f"Its log holds versions {versions[0]} to {versions[-1]}.",
        )

    @contextlib.contextmanager
    def _understanding(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError, OSError, pa.ArrowException) as error:
            raise DamagedData(f"{self._storage.location}/{name} is damaged: {error}.") from error


def _commit_name(version: int) -> str:
    return f"{version:020}.json"


def _checkpoint_for(version: int, names: Sequence[str]) -> tuple[int, list[str]]:
    """The version and files of the latest complete checkpoint up to `version`; -1 and none if there is none."""
    found: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for match in map(_CHECKPOINT_NAME.fullmatch, names):
        if match and int(match[1]) <= version:
            found[int(match[1]), int(match[2] or 1)].append(match[0])
    return max(((number, parts) for (number, count), parts in found.items() if len(parts) == count), default=(-1, []))


def _in_milliseconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / _MILLISECOND
