"""A table's row images that wait for a commit. Keys stay in memory; the rows themselves may be spilled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sinks.binlog.spill import Spilled, SpillFile
from tailrace.delta.reader import RowNumbers
from tailrace.delta.row_sizes import Sizes, row_sizes
from tailrace.index import parts
from tailrace.index.fingerprints import Keys, keys_of, width_of
from tailrace.index.key_map import Ids

Places = NDArray[np.int64] | int
"""Where rows stand in the stream, among those of other tables. A single place does for rows that no cascade splits."""


@dataclass
class _Piece:
    rows: pa.RecordBatch | Spilled
    row_bytes: Sizes | float
    """The average will do until it is spilled, as all that is in memory fits there."""
    operations: NDArray[np.uint8]
    unchanged: Mapping[str, NDArray[np.bool_]]
    sequence: Places


class Images(NamedTuple):
    """Rows as they were appended."""

    rows: pa.RecordBatch
    operations: NDArray[np.uint8]
    unchanged: Mapping[str, NDArray[np.bool_]]
    sequence: Places = 0


class RowBuffer:
    def __init__(self, schema: pa.Schema, key: Sequence[str]) -> None:
        self.key = key
        self.whole_before = True
        self.replaces_table = False
        """The table was emptied before the first of these rows."""
        self.count = self.bytes_in_memory = 0
        self._keys: Keys = np.empty((0, width_of(schema, key)), np.uint64)
        self._pieces: list[_Piece] = []
        self._starts: list[int] = []
        self._spill: SpillFile | None = None

    @property
    def keys(self) -> Keys:
        return self._keys[: self.count]

    @property
    def has_spilled(self) -> bool:
        return self._spill is not None

    def append(self, images: Images) -> None:
        rows = images.rows
        if not len(rows):
            return
        stop, size = self.count + len(rows), rows.get_total_buffer_size()
        if stop > len(self._keys):
            self._keys.resize((stop * 9 // 8, self._keys.shape[1]), refcheck=False)
        self._keys[self.count : stop] = keys_of(rows, self.key)
        self._pieces.append(_Piece(rows, size / len(rows), *images[1:]))
        self._starts.append(self.count)
        self.count, self.bytes_in_memory = stop, self.bytes_in_memory + size

    def cut_back_to(self, count: int) -> None:
        """Forget what was appended since there were this many rows."""
        while self.count > count:
            self.count, rows = self._starts.pop(), self._pieces.pop().rows
            self.bytes_in_memory -= 0 if isinstance(rows, Spilled) else rows.get_total_buffer_size()

    def spill(self) -> None:
        for piece in self._pieces:
            if not isinstance(piece.rows, Spilled):
                self._spill = self._spill or SpillFile()
                piece.row_bytes = row_sizes(pa.table(piece.rows))
                piece.rows = self._spill.write(piece.rows)
        self.bytes_in_memory = 0

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def operations(self) -> NDArray[np.uint8]:
        return np.concatenate([np.empty(0, np.uint8), *(piece.operations for piece in self._pieces)])

    def unchanged(self) -> dict[str, NDArray[np.bool_]]:
        masks: dict[str, NDArray[np.bool_]] = {}
        for start, piece in zip(self._starts, self._pieces, strict=True):
            for column, mask in piece.unchanged.items():
                if column not in masks:
                    masks[column] = np.zeros(self.count, np.bool_)
                masks[column][start : start + len(mask)] = mask
        return masks

    def pieces(self) -> Iterator[Images]:
        return (Images(self._rows_of(each), each.operations, each.unchanged, each.sequence) for each in self._pieces)

    def key_columns(self) -> Iterator[pa.RecordBatch]:
        return (self._rows_of(piece).select(self.key) for piece in self._pieces)

    def take(self, ids: Ids, columns: Sequence[str] | None = None) -> pa.Table:
        def read(part: int, numbers: RowNumbers) -> pa.Table:
            table = pa.table(self._rows_of(self._pieces[part]))
            return (table if columns is None else table.select(columns)).take(numbers)

        return parts.take(self._starts, ids, read)

    def row_bytes(self, ids: Ids) -> Sizes:
        def measure(part: int, numbers: RowNumbers) -> Sizes | float:
            sizes = self._pieces[part].row_bytes
            return sizes[numbers] if isinstance(sizes, np.ndarray) else sizes

        return parts.sizes(self._starts, ids, measure)

    def _rows_of(self, piece: _Piece) -> pa.RecordBatch:
        return self._spill.read(piece.rows) if isinstance(piece.rows, Spilled) and self._spill else piece.rows
