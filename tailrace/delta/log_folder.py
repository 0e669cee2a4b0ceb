"""The files of a table's log: finding its two ends without listing it, and cleaning up its beginning."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.errors import NotFound
from tailrace.formats import dump_document
from tailrace.storage import Storage

FOLDER = "_delta_log"
CHECKPOINT_INTERVAL = 10
_POINTER = "_last_checkpoint"
_STARTS_FOLDER = "_tailrace/log-start"
"""A file for each clean-up. The highest name counts, so a cleaner that was paused cannot set the start back."""
_STARTS_KEPT = 3
_PROBED_VERSIONS = 32
_COMMIT_NAME = re.compile(r"(\d{20})\.json")
_CHECKPOINT_NAME = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")


class Checkpoint(NamedTuple):
    version: int = -1
    names: Sequence[str] = ()


class LogFolder:
    def __init__(self, table: Storage) -> None:
        self._table, self.storage = table, table.child(FOLDER)

    def start(self) -> int:
        """Files of earlier versions are cleaned up or about to be, and count for nothing."""
        return max(map(int, filter(str.isdigit, self._table.list(_STARTS_FOLDER))), default=0)

    def move_start(self, version: int) -> None:
        """Comes before the deletions, so that whoever fills the place of a deleted commit finds out."""
        self._table.put(f"{_STARTS_FOLDER}/{version:020}", dump_document())
        for name in list(filter(str.isdigit, self._table.list(_STARTS_FOLDER)))[:-_STARTS_KEPT]:
            self._table.delete(f"{_STARTS_FOLDER}/{name}")

    def has(self, name: str) -> bool:
        return bool(self.storage.existing([name]))

    def point_to(self, version: int, size: int) -> None:
        self.storage.put(_POINTER, json.dumps({"version": version, "size": size}).encode())

    def pointer(self) -> int | None:
        """Only a hint: it may be missing, damaged or behind."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError, OverflowError):
            return int(json.loads(self.storage.get(_POINTER))["version"])
        return None

    def tail(self) -> range | None:
        """From a recent checkpoint to the latest version. None if only a listing can tell."""
        first = last = self.pointer()
        if first is None or last is None:
            return None
        while True:
            found = self.storage.existing([commit_name(last + step) for step in range(_PROBED_VERSIONS)])
            if not found or found[0] != commit_name(last):
                return None
            earlier, last = last, int(found[-1].removesuffix(".json"))
            # With room to spare, so that lost commits do not pass for the end.
            if last - earlier < _PROBED_VERSIONS // 2:
                return range(first, last + 1)

    def versions(self) -> range:
        tail, start = self.tail(), self.start()
        if tail and start <= tail.start and self.has(commit_name(start)):
            return range(start, tail.stop)
        return self.listed()[0]

    def listed(self) -> tuple[range, list[Checkpoint]]:
        """The versions, and the complete checkpoints in ascending order."""
        names, start = self.storage.list(""), self.start()
        numbers = [int(match[1]) for match in map(_COMMIT_NAME.fullmatch, names) if match and int(match[1]) >= start]
        if not numbers:
            raise NotFound(f"There is no Delta table at {self._table.location}.", "Check the name or path.")
        parts: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
        for match in filter(None, map(_CHECKPOINT_NAME.fullmatch, names)):
            parts[int(match[1]), int(match[2] or 1)].append(match[0])
        complete = (Checkpoint(version, own) for (version, count), own in parts.items() if len(own) == count)
        # A listing can miss a commit made while it ran, so a gap is damage only when that version is read.
        return range(numbers[0], numbers[-1] + 1), sorted(complete)


def commit_name(version: int) -> str:
    return f"{version:020}.json"


def checkpoint_name(version: int) -> str:
    return f"{version:020}.checkpoint.parquet"


def names_of(versions: range) -> Iterator[str]:
    """Of all that Tailrace writes for these versions."""
    for version in versions:
        yield commit_name(version)
        if version and version % CHECKPOINT_INTERVAL == 0:
            yield checkpoint_name(version)


def version_of(name: str) -> int | None:
    match = _COMMIT_NAME.fullmatch(name) or _CHECKPOINT_NAME.fullmatch(name)
    return int(match[1]) if match else None
