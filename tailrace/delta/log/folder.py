"""The files of a table's log: finding its two ends without listing it, and cleaning up its beginning."""

import contextlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.base import formats
from tailrace.errors import NotFound
from tailrace.storage.base import Storage
from tailrace.storage.local import LocalStorage

FOLDER = "_delta_log"
CHECKPOINT_INTERVAL = 10
_POINTER = "_last_checkpoint"
_SUMMARY_POINTER = "_tailrace_last_summary"
_STARTS_FOLDER = "_tailrace/log-start"
"""Each clean-up adds a file here. The highest name counts, so a paused cleaner cannot set the start back."""
_STARTS_KEPT = 3
_PROBED_VERSIONS = 32
_COMMIT_NAME = re.compile(r"(\d{20})\.json")
_CHECKPOINT_PART_NAME = re.compile(r"(\d{20})\.checkpoint\.\d{10}\.(\d{10})\.parquet")
_CHECKPOINT_NAME = re.compile(
    r"(\d{20})\.(?:checkpoint\.parquet|checkpoint\.[0-9a-fA-F-]{36}\.(?:json|parquet)|tailrace-summary)"
)


class Checkpoint(NamedTuple):
    version: int = -1
    names: Sequence[str] = ()


class Pointer(NamedTuple):
    version: int
    size: int
    """How many actions the checkpoint has."""


class LogFolder:
    def __init__(self, table: Storage) -> None:
        self._table = table
        self.storage = table.child(FOLDER)

    def start(self) -> int:
        """Return the log's first version. Files of earlier ones are ignored, as a clean-up is deleting them."""
        return max(map(int, filter(str.isdigit, self._table.list(_STARTS_FOLDER))), default=0)

    def move_start(self, version: int) -> None:
        """Record the log's new start.

        Call it before deleting commits, so that a writer who reuses a version finds out.
        """
        self._table.put(f"{_STARTS_FOLDER}/{version:020}", formats.LOG_START.dump())
        for name in list(filter(str.isdigit, self._table.list(_STARTS_FOLDER)))[:-_STARTS_KEPT]:
            self._table.delete(f"{_STARTS_FOLDER}/{name}")

    def has(self, name: str) -> bool:
        return bool(self.storage.existing([name]))

    def set_file_time(self, version: int, timestamp: int) -> None:
        """Spark takes this for the time of a commit with no in-commit timestamp. Only local storage can set it."""
        if isinstance(self.storage, LocalStorage):
            with contextlib.suppress(OSError):
                os.utime(f"{self.storage.location}/{commit_name(version)}", ns=(timestamp * 10**6,) * 2)

    def point_to(self, pointer: Pointer, last: Pointer | None = None) -> None:
        """Set `_last_checkpoint`, unless it names a later version, as it may when upkeep writes a checkpoint.

        `last` is what it holds, if the caller has just read it.
        """
        last = last or self.pointer()
        if not (last and last.version > pointer.version and self.has(checkpoint_name(last.version))):
            self.storage.put(_POINTER, json.dumps(pointer._asdict()).encode())

    def point_to_summary(self, version: int) -> None:
        self.storage.put(_SUMMARY_POINTER, json.dumps({"version": version}).encode())

    def pointer(self, name: str = _POINTER) -> Pointer | None:
        """Read a pointer file. It is only a hint, as it may be missing, damaged or behind."""
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError, OverflowError):
            found = json.loads(self.storage.get(name))
            return Pointer(int(found["version"]), int(found.get("size", 0)))
        return None

    def tail(self) -> range | None:
        """Return the versions from a recent checkpoint or summary to the latest, or None if only a listing can tell."""
        pointer = self.pointer()
        tail = self._tail_from(pointer.version, max_probes=1) if pointer else None
        if tail and len(tail) <= CHECKPOINT_INTERVAL:
            return tail
        pointers = [it.version for it in (pointer, self.pointer(_SUMMARY_POINTER)) if it]
        return self._tail_from(max(pointers), max_probes=sys.maxsize) if pointers else None

    def _tail_from(self, first: int, max_probes: int) -> range | None:
        last = first
        for _ in range(max_probes):
            found = self.storage.existing([commit_name(last + step) for step in range(_PROBED_VERSIONS)])
            if not found or found[0] != commit_name(last):
                return None
            earlier = last
            last = int(found[-1].removesuffix(".json"))
            # Look further than needed, so that lost commits do not pass for the end.
            if last - earlier < _PROBED_VERSIONS // 2:
                return range(first, last + 1)
        return None

    def versions(self) -> range:
        tail = self.tail()
        start = self.start()
        if tail and start <= tail.start and self.has(commit_name(start)):
            return range(start, tail.stop)
        return self.listed()[0]

    def listed(self) -> tuple[range, list[Checkpoint]]:
        """List the folder, and return the versions and the complete checkpoints in ascending order."""
        names = self.storage.list("")
        start = self.start()
        numbers = [int(match[1]) for match in map(_COMMIT_NAME.fullmatch, names) if match and int(match[1]) >= start]
        if not numbers:
            raise NotFound(f"There is no Delta table at {self._table.location}.", "Check the name or path.")
        parts: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
        for match in filter(None, map(_CHECKPOINT_PART_NAME.fullmatch, names)):
            parts[int(match[1]), int(match[2])].append(match[0])
        complete = [Checkpoint(version, own) for (version, count), own in parts.items() if len(own) == count]
        complete += [Checkpoint(int(it[1]), [it[0]]) for it in map(_CHECKPOINT_NAME.fullmatch, names) if it]
        # A listing can miss a commit made while it ran, so a gap is damage only when that version is read.
        return range(numbers[0], numbers[-1] + 1), sorted(complete)


def commit_name(version: int) -> str:
    return f"{version:020}.json"


def checkpoint_name(version: int) -> str:
    return f"{version:020}.checkpoint.parquet"


def summary_name(version: int) -> str:
    return f"{version:020}.tailrace-summary"


def names_of(versions: range) -> Iterator[str]:
    """Yield the names of all files that Tailrace may have written for these versions."""
    for version in versions:
        yield commit_name(version)
        if version and (version % CHECKPOINT_INTERVAL == 0 or version == versions.start):
            yield from (checkpoint_name(version), summary_name(version))


def version_of(name: str) -> int | None:
    match = _COMMIT_NAME.fullmatch(name) or _CHECKPOINT_NAME.fullmatch(name) or _CHECKPOINT_PART_NAME.fullmatch(name)
    return int(match[1]) if match else None
