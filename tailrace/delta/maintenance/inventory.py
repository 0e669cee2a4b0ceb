"""All the files and metadata that a table's log names, in any of its versions."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from tailrace.base.thread_pools import STORAGE_THREADS, in_order
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.file_paths import is_absolute
from tailrace.delta.log.log import Commit
from tailrace.delta.log.retention import REPLACEMENTS
from tailrace.delta.maintenance.vacuum import NOT_DATA
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound


@dataclass
class NamedFile:
    file: DataFile
    """Without a deletion vector, so that all its rows are read."""
    first: int
    last: int
    """The first and the last version whose rows or changes need it. The last is right once it has left the table."""
    last_in_feed: int = -1


class Inventory:
    def __init__(self, table: DeltaTable, observe: Callable[[Commit], None] = lambda _: None) -> None:
        """`observe` is shown each commit once."""
        self.table = table
        self._observe = observe
        self._next_version = -1
        self.metadata: list[Metadata] = []
        """The table's metadata through time, oldest first."""
        self.named: dict[str, NamedFile] = {}
        self.originals: set[str] = set()
        self.replaced: set[str] = set()
        """These two have the paths of the stored data and change files, whether or not the log names them."""
        self.drafts: set[str] = set()
        self.refresh()

    @property
    def stored(self) -> set[str]:
        return self.originals | self.replaced

    def refresh(self) -> None:
        """Take in the new commits, and then list the folder. So a named file that is not listed is gone for good."""
        log = self.table.log
        while True:
            self.snapshot = log.snapshot()
            start = log.versions().start
            try:
                self._take_in_versions(start)
                break
            except NotFound:
                if log.versions().start == start:  # Otherwise a clean-up of the log came in between.
                    raise
        listed = self.table.storage.walk()
        self.drafts = {file.path for file in listed if file.is_draft}
        paths = [file.path for file in listed if file.path.endswith(".parquet")]
        self.originals = {path for path in paths if not path.startswith(NOT_DATA)}
        self.replaced = {path.removeprefix(REPLACEMENTS) for path in paths if path.startswith(REPLACEMENTS)}

    def _note(self, file: DataFile, first: int, last: int) -> NamedFile:
        named = self.named.setdefault(file.path, NamedFile(replace(file, deletion_vector=None), first, last))
        named.last = max(named.last, last)
        return named

    def is_gone(self, path: str) -> bool:
        """Whether the log names this file, and it has been vacuumed or replaced."""
        return path in self.named and path not in self.originals and not is_absolute(path)

    def _take_in_versions(self, start: int) -> None:
        log = self.table.log
        if self._next_version < start:
            first = log.snapshot(start)
            self.metadata.append(first.metadata)
            for file in first.files.values():
                self._note(file, start, start)
            self._next_version = start
        versions = range(self._next_version, self.snapshot.version + 1)
        threads = STORAGE_THREADS if self.table.storage.is_remote else 1
        with contextlib.closing(in_order(log.commit, versions, threads)) as commits:
            for version, commit in commits:
                self._take_in(commit.result())
                self._next_version = version + 1

    def _take_in(self, commit: Commit) -> None:
        version = commit.version
        has_change_files = bool(commit.bodies("cdc"))
        for kind, body in commit.actions:
            if kind == "metaData":
                self.metadata.append(Metadata.from_body(body))
            elif kind in ("add", "remove", "cdc"):
                is_in_feed = kind == "cdc" or (not has_change_files and body.get("dataChange", True))
                last = version - 1 if kind == "remove" and not is_in_feed else version
                named = self._note(DataFile.from_body(body), last, last)
                named.last_in_feed = version if is_in_feed else named.last_in_feed
        self._observe(commit)
