"""Finding the rows of a history that are still part of its table, with memory for their keys only."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys, keys_of
from tailrace.delta.files import statistics
from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.warehouse.history.layout import ADDING, CLOCK, OP, OWN_COLUMNS, SEQUENCE, microseconds, table_columns

_BATCH_ROWS = 2**21
_ROW_BITS = 32
_END = 2**63 - 1
Places = list[tuple[DataFile, RowNumbers]]


class _Images(NamedTuple):
    keys: Keys
    adds: NDArray[np.bool_]
    sequence: NDArray[np.int64]
    ids: NDArray[np.int64]
    """Each is the number of a file, and then of a row in it."""


class Tally:
    """Takes in row images that add or take away, and keeps the places of those that no other cancels.

    With `is_keyed`, only the last image of each key stays. Otherwise images with equal keys cancel one for one.
    """

    def __init__(self, *, is_keyed: bool) -> None:
        self._is_keyed = is_keyed
        self._files: list[DataFile] = []
        self._parts: list[_Images] = []
        self._kept = 0
        self._new = 0

    def begin_file(self, file: DataFile, lowest_to_come: int = 0) -> None:
        """`lowest_to_come` is a bound on the `sequence` of all images from here on."""
        self._files.append(file)
        if self._new > max(_BATCH_ROWS, self._kept):
            self._reduce(lowest_to_come)

    def add(self, numbers: RowNumbers, keys: Keys, adds: NDArray[np.bool_], sequence: NDArray[np.int64]) -> None:
        self._parts.append(_Images(keys, adds, sequence, (len(self._files) - 1 << _ROW_BITS) + numbers))
        self._new += len(numbers)

    def left(self, *, adding: bool) -> Places:
        """Return the places of the uncancelled images of one kind, in the order in which the files were begun."""
        if not self._parts:
            return []
        if self._new:
            self._reduce(_END)
        (images,) = self._parts
        ids = np.sort(images.ids[images.adds == adding])
        numbers, starts = np.unique(ids >> _ROW_BITS, return_index=True)
        rows = np.split(ids & (1 << _ROW_BITS) - 1, starts[1:])
        return [(self._files[number], own) for number, own in zip(numbers.tolist(), rows, strict=False)]

    def _reduce(self, lowest_to_come: int) -> None:
        images = _Images._make(map(np.concatenate, zip(*self._parts, strict=True)))
        self._parts = []
        # Sorted so, the images of a key are together. Without a key, those that add come after those that take away.
        order = np.lexsort((images.sequence, *(() if self._is_keyed else (images.adds,)), *images.keys.T))
        keys = images.keys[order]
        adds = images.adds[order]
        ends = np.flatnonzero(np.append((keys[1:] != keys[:-1]).any(axis=1), True))
        if self._is_keyed:
            # A deletion must stay for as long as an earlier image of its key may still come.
            kept = ends[adds[ends] | (images.sequence[order[ends]] >= lowest_to_come)]
        else:
            sizes = np.diff(ends, prepend=-1)
            surplus = np.repeat(np.add.reduceat(np.where(adds, 1, -1), ends - sizes + 1), sizes)
            from_end = np.repeat(ends, sizes) - np.arange(len(order))
            kept = np.flatnonzero((from_end < surplus) | (np.repeat(sizes, sizes) - from_end <= -surplus))
        self._parts = [_Images._make(column[order[kept]] for column in images)]
        self._kept = len(kept)
        self._new = 0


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


def bounds_of(reader: Reader, file: DataFile, own_column: str) -> statistics.Bounds:
    return statistics.bounds(file, {own_column: OWN_COLUMNS.field(own_column).type}, reader.key)[own_column]
