"""Finding the rows of a history that are still part of its table, with memory for their keys only."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys, keys_of
from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.warehouse.history.layout import ADDING, CLOCK, OP, SEQUENCE, microseconds, table_columns
from tailrace.warehouse.history.reading import bounds_of

_BATCH_ROWS = 2**21
_GROUP_BITS = 5
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_ROW_BITS = 32
_END = 2**63 - 1
Places = list[tuple[DataFile, RowNumbers]]


class _Images(NamedTuple):
    keys: Keys
    adds: NDArray[np.bool_]
    ids: NDArray[np.int64]
    """Each is the number of a file, and then of a row in it."""
    sequence: NDArray[np.int64] | None

    def take(self, places: NDArray[np.int64]) -> "_Images":
        sequence = None if self.sequence is None else self.sequence[places]
        return _Images(self.keys[places], self.adds[places], self.ids[places], sequence)


class Tally:
    """Takes in row images that add or take away, and keeps the places of those that no other cancels.

    With `is_keyed`, only the last image of each key stays. Otherwise images with equal keys cancel one for one.
    Sorting takes several times the memory of what is sorted, so the keys are spread over groups that are sorted apart.
    """

    def __init__(self, *, is_keyed: bool) -> None:
        self._is_keyed = is_keyed
        self._files: list[DataFile] = []
        self._groups: list[list[_Images]] = [[] for _ in range(2**_GROUP_BITS)]
        self._kept = 0
        self._new = 0

    def begin_file(self, file: DataFile, lowest_to_come: int = 0) -> None:
        """`lowest_to_come` is a bound on the `sequence` of all images from here on."""
        self._files.append(file)
        if self._new > max(_BATCH_ROWS, self._kept // 2):
            self._reduce(lowest_to_come)

    def add(
        self, numbers: RowNumbers, keys: Keys, adds: NDArray[np.bool_], sequence: NDArray[np.int64] | None = None
    ) -> None:
        """Leave `sequence` out for all images if their order does not matter."""
        images = _Images(keys, adds, (len(self._files) - 1 << _ROW_BITS) + numbers, sequence)
        groups = keys[:, 0] * _MIXER >> 64 - _GROUP_BITS
        for number, group in enumerate(self._groups):
            if len(own := np.flatnonzero(groups == number)):
                group.append(images.take(own))
        self._new += len(numbers)

    def left(self, *, adding: bool) -> Places:
        """Return the places of the uncancelled images of one kind, in the order in which the files were begun."""
        if self._new:
            self._reduce(_END)
        found = (images.ids[images.adds == adding] for group in self._groups for images in group)
        ids = np.concatenate([np.empty(0, np.int64), *found])
        ids.sort()
        starts = ids.searchsorted(np.arange(1, len(self._files)) << _ROW_BITS)
        ids &= (1 << _ROW_BITS) - 1
        return [(file, rows) for file, rows in zip(self._files, np.split(ids, starts), strict=False) if len(rows)]

    def _reduce(self, lowest_to_come: int) -> None:
        self._kept = 0
        self._new = 0
        for group in filter(None, self._groups):
            columns = zip(*group, strict=True)
            joined = _Images._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)
            kept = self._uncancelled(joined, lowest_to_come)
            group[:] = [joined.take(kept)] if len(kept) else []
            self._kept += len(kept)

    def _uncancelled(self, images: _Images, lowest_to_come: int) -> NDArray[np.int64]:
        # Sorted so, the images of a key are together. Without a key, those that add come after those that take away.
        criteria = images.sequence, None if self._is_keyed else images.adds, *images.keys.T
        order = np.lexsort([column for column in criteria if column is not None])
        keys = images.keys[order]
        adds = images.adds[order]
        ends = np.flatnonzero(np.append((keys[1:] != keys[:-1]).any(axis=1), True))
        if self._is_keyed:
            assert images.sequence is not None
            # A deletion must stay for as long as an earlier image of its key may still come.
            kept = ends[adds[ends] | (images.sequence[order[ends]] >= lowest_to_come)]
        else:
            sizes = np.diff(ends, prepend=-1)
            surplus = np.repeat(np.add.reduceat(np.where(adds, 1, -1), ends - sizes + 1), sizes)
            from_end = np.repeat(ends, sizes) - np.arange(len(order))
            kept = np.flatnonzero((from_end < surplus) | (np.repeat(sizes, sizes) - from_end <= -surplus))
        return np.asarray(order[kept])


def live_places(reader: Reader, key: Sequence[str], files: Sequence[DataFile], until: int = _END) -> Places:
    """Replay these files of a history up to a `_tailrace_clock`, and return where the remaining rows lie."""
    identity = list(key) or table_columns(reader.snapshot.metadata)
    tally = Tally(is_keyed=bool(key))
    firsts = {file.path: bounds_of(reader, file, SEQUENCE).lowest or 0 for file in files}
    for file in sorted(files, key=lambda file: firsts[file.path]):
        tally.begin_file(file, firsts[file.path])
        for numbers, group in reader.numbered_rows(file, [OP, SEQUENCE, CLOCK, *identity]):
            is_due = microseconds(group[CLOCK]) <= until
            if len(rows := group if is_due.all() else group.filter(is_due)):
                adds = np.asarray(pc.is_in(rows[OP], pa.array(ADDING)))
                tally.add(numbers[is_due], keys_of(rows.select(identity), key), adds, rows[SEQUENCE].to_numpy())
    return tally.left(adding=True)


def rows_at(reader: Reader, places: Places, columns: Sequence[str]) -> Iterator[pa.Table]:
    for file, numbers in places:
        yield from reader.rows_at(file, numbers, columns)
