"""A table's state at one version, and the replay of actions that leads to it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tailrace.delta.log.actions import Action, Body, DataFile, Metadata, Protocol

FIRST_RETAINED_APPLICATION = "tailrace-vacuum"
"""The id of a `txn` action that records the earliest version whose files VACUUM has left."""
STAND_IN_APPLICATION = "tailrace-stand-in"
"""This one records a version that has the same rows as earlier ones, whose files VACUUM has deleted early."""
STAND_IN_SINCE_APPLICATION = "tailrace-stand-in-since"
"""This one records the commit time of the first of those earlier versions."""
ERASED_APPLICATION = "tailrace-erased"
"""This one records the last commit after which files of earlier versions were replaced. See `replacements.py`."""
ERASED_SINCE_APPLICATION = "tailrace-erased-since"
ERASED_UNTIL_APPLICATION = "tailrace-erased-until"
"""These two record the first and the last version that had one of that commit's files."""
TOMBSTONES_KEPT = 10
"""How many tombstones a snapshot keeps. They are few because every commit copies them; checkpoints have all."""


@dataclass(frozen=True)
class Snapshot:
    version: int
    timestamp: int
    """The time of the version's commit, in milliseconds."""
    protocol: Protocol
    metadata: Metadata
    files: Mapping[str, DataFile]
    tombstones: Mapping[str, Body] = field(compare=False)
    """The `remove` action of the last few files that have left the table."""
    applications: Mapping[str, int]
    """The versions of `txn` actions, by application id."""

    @property
    def row_count(self) -> int:
        return sum(file.live_rows for file in self.files.values())


class Replay:
    def __init__(self, start: Snapshot | None = None) -> None:
        self.protocol = start.protocol if start else None
        self.metadata = start.metadata if start else None
        self.files = dict(start.files) if start else {}
        self.tombstones = dict(start.tombstones) if start else {}
        self.applications = dict(start.applications) if start else {}

    def apply(self, actions: Iterable[Action]) -> None:
        """Take in one commit or checkpoint, whose actions may come in any order."""
        for kind, body in actions:
            match kind:
                case "protocol":
                    self.protocol = Protocol.from_body(body)
                case "metaData":
                    self.metadata = Metadata.from_body(body)
                case "txn":
                    self.applications[body["appId"]] = body["version"]
                case "add":
                    file = DataFile.from_body(body)
                    self.files[file.path] = file
                    self.tombstones.pop(file.path, None)
                case "remove":
                    file = DataFile.from_body(body)
                    # With another deletion vector the same path is another logical file.
                    if self.files.get(file.path, file).deletion_vector == file.deletion_vector:
                        self.files.pop(file.path, None)
                        self.tombstones[file.path] = body

    def snapshot(self, version: int, timestamp: int) -> Snapshot:
        if self.protocol is None or self.metadata is None:
            raise ValueError("it has no protocol or metaData action")
        tombstones = dict(list(self.tombstones.items())[-TOMBSTONES_KEPT:])
        state = self.protocol, self.metadata, self.files, tombstones, self.applications
        return Snapshot(version, timestamp, *state)
