"""The parts of a key index. Each knows the keys of some data files, in memory or in a run, and which rows are live."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap64

from tailrace.base.fingerprints import Keys
from tailrace.delta.files.deletion_vectors import to_rows
from tailrace.delta.log.actions import DataFile
from tailrace.index.cache.folder import CacheMiss
from tailrace.index.cache.run import Items, Run, Span, merge_ranges, write_run
from tailrace.index.cache.sealed import Numbers, Place
from tailrace.index.cache.table_cache import file_id
from tailrace.index.key_map import NONE, KeyMap

RowIds = NDArray[np.int64]
_GATHERED_AT_ONCE = 2**18
_GONE_ROWS_ALWAYS_ALLOWED = 1000
"""The keys of files that left the table stay in memory until they are half as many as the others, plus this."""


@dataclass(eq=False)
class IndexedFile:
    file: DataFile
    first_id: int
    deleted: BitMap64
    is_gone: bool = False


@dataclass
class _Member:
    entry: IndexedFile
    start: int
    """The position of the file's first row in the segment."""
    deleted: BitMap64
    """The rows that the segment knows to be deleted."""

    @property
    def stop(self) -> int:
        return self.start + self.entry.file.stored_rows


class Segment(ABC):
    def __init__(self) -> None:
        self._members: list[_Member] = []
        self.has_duplicates = False
        """Whether it has come across two live rows with one key."""

    @property
    def entries(self) -> list[IndexedFile]:
        return [member.entry for member in self._members]

    @property
    def rows(self) -> int:
        """The stored rows of its files that are still in the table."""
        return sum(member.entry.file.stored_rows for member in self._members)

    def follow(self) -> None:
        """Take in what has become of its files."""
        for member in self._members:
            if member.entry.is_gone:
                self._clear(member)
            elif member.deleted is not member.entry.deleted:
                self._flip(member.start + to_rows(member.deleted ^ member.entry.deleted))
                member.deleted = member.entry.deleted
        self._members = [member for member in self._members if not member.entry.is_gone]

    def find(self, keys: Keys, *, are_distinct: bool) -> RowIds:
        """Return the id of a live row for each key, or NONE."""
        ids = self._find(keys, are_distinct=are_distinct).astype(np.int64, copy=False)
        if (is_found := ids != NONE).any():
            starts = np.array([member.start for member in self._members])
            shifts = np.array([member.entry.first_id for member in self._members]) - starts
            ids[is_found] += shifts[starts.searchsorted(ids[is_found], "right") - 1]
        return ids

    @abstractmethod
    def _find(self, keys: Keys, *, are_distinct: bool) -> NDArray[np.int32] | Numbers: ...

    @abstractmethod
    def _flip(self, positions: Numbers) -> None: ...

    @abstractmethod
    def _clear(self, member: _Member) -> None: ...


class MemorySegment(Segment):
    """An update leaves its old position dead, and appends a new one with the same key."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._map = KeyMap(width)
        self._alive = np.zeros(0, np.bool_)

    def reserve(self, more_rows: int) -> None:
        self._map.reserve(self._map.count + more_rows)

    def add(self, entry: IndexedFile, keys: Keys) -> None:
        start = self._map.count
        earlier = self._map.append(keys)
        self._members.append(_Member(entry, start, entry.deleted))
        self._alive.resize(self._map.count, refcheck=False)
        self._alive[start:] = True
        self._alive[start + to_rows(entry.deleted)] = False
        self.has_duplicates |= bool((self._alive[start:] & self._alive[earlier] & (earlier != NONE)).any())

    def follow(self) -> None:
        super().follow()
        if self._map.count > self.rows * 3 // 2 + _GONE_ROWS_ALWAYS_ALLOWED:
            spans = [range(member.start, member.stop) for member in self._members]
            self._alive = np.concatenate([np.zeros(0, np.bool_), *(self._alive[it.start : it.stop] for it in spans)])
            self._map.keep_only(spans)
            for member, start in zip(self._members, accumulate(map(len, spans), initial=0), strict=False):
                member.start = start

    def _find(self, keys: Keys, *, are_distinct: bool) -> NDArray[np.int32]:
        return self._map.find(keys, self._alive, are_distinct=are_distinct)

    def _flip(self, positions: Numbers) -> None:
        self._alive[positions] ^= True

    def _clear(self, member: _Member) -> None:
        self._alive[member.start : member.stop] = False


class RunSegment(Segment):
    """It keeps one bit for each row. A run also has the keys of deleted rows, so it serves any version of its files."""

    def __init__(self, run: Run, entries: Mapping[str, IndexedFile]) -> None:
        """Take charge of those `entries`, given by their `file_id`, that the run covers."""
        super().__init__()
        self.run = run
        self.is_lost = False
        """Whether the run has turned out to be damaged or gone."""
        self._alive = np.zeros(_aligned(run.spans[-1].start + run.spans[-1].rows) // 8, np.uint8)
        for span in run.spans:
            if (entry := entries.get(span.file_id)) and entry.file.stored_rows == span.rows:
                self._members.append(_Member(entry, span.start, BitMap64()))
                self._alive[span.start // 8 : _aligned(span.start + span.rows) // 8] = 0xFF
        self.follow()

    @classmethod
    def of_files(cls, place: Place, files: Sequence[tuple[IndexedFile, Keys]]) -> Self:
        spans = _spans(entry for entry, _ in files)
        keys = np.concatenate([own for _, own in files])
        order = np.argsort(keys[:, 0])
        positions = np.concatenate([np.arange(span.start, span.start + span.rows, dtype=np.uint32) for span in spans])
        slices = np.array_split(order, len(order) // _GATHERED_AT_ONCE + 1)
        parts = (np.column_stack([keys.take(some, axis=0), positions[some]]) for some in slices)
        return cls(write_run(place, spans, keys.shape[1], parts), by_file_id(entry for entry, _ in files))

    @classmethod
    def merged(cls, place: Place, segments: Sequence["RunSegment"], width: int) -> Self:
        """Write one run of the segments' files that are still in the table, a range of keys at a time."""
        entries = [entry for segment in segments for entry in segment.entries]
        spans = _spans(entries)
        starts = {span.file_id: span.start for span in spans}

        def parts() -> Iterator[Items]:
            for low, high in merge_ranges([segment.run for segment in segments]):
                items = np.concatenate([segment._moved(low, high, starts) for segment in segments])
                # A stable sort makes use of the order that each run's items already have.
                yield items.take(np.argsort(items[:, 0], kind="stable"), axis=0)

        return cls(write_run(place, spans, width, parts()), by_file_id(entries))

    @property
    def is_sparse(self) -> bool:
        """Whether most of the run is of files that have left the table."""
        return 2 * self.rows < sum(span.rows for span in self.run.spans)

    def _moved(self, low: int, high: int | None, new_starts: Mapping[str, int]) -> Items:
        """Return the items of its files in a range of keys, with the positions that they have in another run."""
        try:
            items = self.run.between(low, high)
        except CacheMiss:
            self.is_lost = True
            raise
        own = {member.start for member in self._members}
        starts = np.array([span.start for span in self.run.spans])
        targets = np.array([new_starts[span.file_id] if span.start in own else NONE for span in self.run.spans])
        positions = items[:, -1].astype(np.int64)
        files = starts.searchsorted(positions, "right") - 1
        items[:, -1] = positions + (targets - starts)[files]
        return items if len(own) == len(starts) else items[targets[files] != NONE]

    def _find(self, keys: Keys, *, are_distinct: bool) -> Numbers:
        try:
            positions, has_duplicates = self.run.find(keys, self._alive, are_distinct=are_distinct)
        except CacheMiss:
            self.is_lost = True
            raise
        self.has_duplicates |= has_duplicates
        return positions

    def _flip(self, positions: Numbers) -> None:
        np.bitwise_xor.at(self._alive, positions >> 3, (1 << (positions & 7)).astype(np.uint8))

    def _clear(self, member: _Member) -> None:
        self._alive[member.start // 8 : _aligned(member.stop) // 8] = 0


def by_file_id(entries: Iterable[IndexedFile]) -> dict[str, IndexedFile]:
    return {file_id(entry.file): entry for entry in entries}


def _spans(entries: Iterable[IndexedFile]) -> list[Span]:
    spans = []
    start = 0
    for entry in entries:
        spans.append(Span(file_id(entry.file), start, entry.file.stored_rows))
        start = _aligned(start + entry.file.stored_rows)
    return spans


def _aligned(position: int) -> int:
    """Round up to a whole byte of bits, so that no two files share one."""
    return -(-position // 8) * 8
