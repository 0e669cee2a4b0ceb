"""Deciding where a table's keys are kept: in memory while the process has room for them, and beyond that in runs."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tailrace.base.fingerprints import Keys, keys_of, width_of
from tailrace.delta.files.reader import Reader
from tailrace.errors import DamagedData
from tailrace.index.budget import Budget
from tailrace.index.cache.folder import RUN, CacheMiss
from tailrace.index.cache.run import Run, run_size
from tailrace.index.cache.table_cache import Entries, file_id
from tailrace.index.key_map import NONE
from tailrace.index.segments import IndexedFile, MemorySegment, RowIds, RunSegment, Segment, by_file_id
from tailrace.storage.read_ahead import read_ahead

Result = TypeVar("Result")
KEYS_IN_MEMORY = Budget(11_000_000)
"""That many fit a hash table of 2^24 slots, and take 200 to 300 MB."""
FEW_ROWS = 2**13
"""So many keys of each table stay in memory whatever the budget, as a run of fewer would cost more than it saves."""
RUN_ROWS = 2**21
"""A new run is sorted in memory, and has about this many keys. A table with runs keeps at most as many in memory."""
_MERGED_AT_ONCE = 8


class KeyStore:
    """Has each file's keys in exactly one segment, once `place` has run.

    A new file's keys go to the segment in memory. When that grows too large, its files are written out as runs. Eight
    runs of similar size are merged into one, up to a size at which a merge would hold up a commit for too long. A run
    that is lost is dropped, and its files are placed again as if they were new. Without a cache, all stay in memory.
    """

    def __init__(self, reader: Reader, key: Sequence[str], cached: Entries | None) -> None:
        self._key = key
        self._width = width_of(reader.schema, key)
        self._cached = cached
        self._memory = MemorySegment(self._width)
        self._runs: list[RunSegment] = []
        self._has_opened_runs = False
        self._fewest_to_write = FEW_ROWS
        self._has_duplicates = False

    @property
    def has_duplicates(self) -> bool:
        """Whether two live rows have one key. If either is in a run, this shows only once that key is looked up."""
        return self._has_duplicates or any(segment.has_duplicates for segment in self._segments)

    @property
    def rows_in_memory(self) -> int:
        return self._memory.rows

    def follow(self) -> None:
        for segment in self._segments:
            segment.follow()

    def forget_memory(self) -> None:
        self._has_duplicates |= self._memory.has_duplicates
        self._memory = MemorySegment(self._width)

    def place(self, reader: Reader, files: Sequence[IndexedFile]) -> None:
        """Give a segment to each file that has none. If reading one fails, the next call goes on from there."""
        if self._cached and not self._has_opened_runs:
            self._open_runs(self._cached, files)
        self._repair(reader, files)
        if cached := self._cached:
            self._despite_losses(reader, files, lambda: self._merge_runs(cached))

    def find(self, reader: Reader, files: Sequence[IndexedFile], keys: Keys, *, are_distinct: bool) -> RowIds:
        return self._despite_losses(reader, files, lambda: self._find(keys, are_distinct=are_distinct))

    @property
    def _segments(self) -> list[Segment]:
        return [self._memory, *reversed(self._runs)]

    def _find(self, keys: Keys, *, are_distinct: bool) -> RowIds:
        found = self._memory.find(keys, are_distinct=are_distinct)
        for run in reversed(self._runs):
            if are_distinct:  # Ask for all keys, to notice one that has a live row in two segments.
                ids = run.find(keys, are_distinct=True)
                self._has_duplicates |= bool(((ids != NONE) & (found != NONE)).any())
                found = np.maximum(found, ids)
            elif (is_open := found == NONE).any():
                found[is_open] = run.find(keys[is_open], are_distinct=False)
        return found

    def _despite_losses(self, reader: Reader, files: Sequence[IndexedFile], work: Callable[[], Result]) -> Result:
        """Repeat the work until it meets no lost run. A run shows its damage only when the damaged block is read."""
        earlier = set(self._runs)
        while True:
            with contextlib.suppress(CacheMiss):
                return work()
            if any(run.is_lost and run not in earlier for run in self._runs):
                # The cache loses runs as soon as they are written, so do without until the table has doubled.
                self._fewest_to_write = 2 * sum(entry.file.stored_rows for entry in files)
            self._repair(reader, files)

    def _repair(self, reader: Reader, files: Sequence[IndexedFile]) -> None:
        self._drop_runs([run for run in self._runs if run.is_lost or not run.entries])
        placed = {entry for segment in self._segments for entry in segment.entries}
        self._add(reader, [entry for entry in files if entry not in placed and entry.file.stored_rows])

    def _open_runs(self, cached: Entries, files: Sequence[IndexedFile]) -> None:
        runs = []
        for place in cached.runs():
            with contextlib.suppress(CacheMiss):
                runs.append(Run(place, self._width))
        unclaimed = by_file_id(files)
        # A crash during a merge leaves its inputs beside its result. The larger run takes the files first.
        for run in sorted(runs, key=lambda run: -sum(span.rows for span in run.spans if span.file_id in unclaimed)):
            self._runs.append(RunSegment(run, unclaimed))
            for entry in self._runs[-1].entries:
                del unclaimed[file_id(entry.file)]
        self._has_opened_runs = True

    def _drop_runs(self, runs: Sequence[RunSegment]) -> None:
        for run in runs:
            self._has_duplicates |= run.has_duplicates
            self._runs.remove(run)
            run.run.place.remove()

    def _add(self, reader: Reader, new: list[IndexedFile]) -> None:
        new_rows = sum(entry.file.stored_rows for entry in new)
        if new and self._cached and self._outgrows_memory(self._cached, self._memory.rows + new_rows):
            new = [*self._memory.entries, *new]
            self.forget_memory()
            for batch in _batches(self._keys_of(reader, new, keep=False)):
                self._write_run(self._cached, batch)
            return
        self._memory.reserve(new_rows)
        for entry, keys in self._keys_of(reader, new, keep=True):
            self._memory.add(entry, keys)

    def _outgrows_memory(self, cached: Entries, rows: int) -> bool:
        if rows <= FEW_ROWS:
            return False
        fits = not (self._runs and rows > RUN_ROWS) and KEYS_IN_MEMORY.claim(self._memory, rows)
        if fits or rows <= self._fewest_to_write:
            return False
        return cached.cache.folder.has_room(RUN, run_size(min(rows, RUN_ROWS), self._width, 1))

    def _write_run(self, cached: Entries, batch: Sequence[tuple[IndexedFile, Keys]]) -> None:
        try:
            self._runs.append(RunSegment.of_files(cached.new_run(), batch))
        except CacheMiss:
            for entry, keys in batch:
                self._memory.add(entry, keys)
            self._fewest_to_write = max(2 * self._memory.rows, FEW_ROWS)
            return
        for entry, _ in batch:
            cached.remove_keys(entry.file)

    def _merge_runs(self, cached: Entries) -> None:
        while due := self._due_for_merging():
            try:
                self._runs.append(RunSegment.merged(cached.new_run(), due, self._width))
            except CacheMiss:
                if any(run.is_lost for run in due):
                    raise
                return  # There is no room, and the runs serve as they are.
            self._drop_runs(due)

    def _due_for_merging(self) -> list[RunSegment]:
        tiers = defaultdict[int, list[RunSegment]](list)
        for run in self._runs:
            if run.is_sparse:
                return [run]
            if run.rows < 2 * RUN_ROWS:
                tiers[run.rows.bit_length() // 3].append(run)
        return next((runs[:_MERGED_AT_ONCE] for runs in tiers.values() if len(runs) >= _MERGED_AT_ONCE), [])

    def _keys_of(
        self, reader: Reader, entries: Sequence[IndexedFile], *, keep: bool
    ) -> Iterator[tuple[IndexedFile, Keys]]:
        """Yield each file's keys, from the cache or else from the file. With `keep`, the cache has them afterwards."""
        cached = self._cached

        def read(entry: IndexedFile) -> Iterator[tuple[IndexedFile, Keys]]:
            keys = cached.keys(entry.file) if cached else None
            if keys is None:
                keys = self._read_keys(reader, entry)
                if cached and keep:
                    cached.keep_keys(entry.file, keys)
            if len(keys) != entry.file.stored_rows:
                place = f"{reader.table.storage.location}/{entry.file.path}"
                raise DamagedData(f"{place} is damaged or was replaced: it has other rows than the log says.")
            yield entry, keys

        return read_ahead(reader.table.storage, map(read, entries))

    def _read_keys(self, reader: Reader, entry: IndexedFile) -> Keys:
        cached = self._cached
        file = entry.file
        # Where the rows will be needed too, download the file once for both.
        is_wanted_whole = cached and cached.cache.keeps_rows and reader.table.storage.is_remote
        if cached and is_wanted_whole and not cached.copy(file) and cached.has_room_for_copy(file):
            return keys_of(cached.read_and_keep_rows(reader, file), self._key)
        batches = reader.rows_except(file, np.empty(0, np.int64), self._key or None)
        return np.concatenate([np.empty((0, self._width), np.uint64), *(keys_of(rows, self._key) for rows in batches)])


def _batches(files: Iterator[tuple[IndexedFile, Keys]]) -> Iterator[list[tuple[IndexedFile, Keys]]]:
    batch = []
    rows = 0
    for entry, keys in files:
        batch.append((entry, keys))
        rows += len(keys)
        if rows >= RUN_ROWS:
            yield batch
            batch = []
            rows = 0
    if batch:
        yield batch
