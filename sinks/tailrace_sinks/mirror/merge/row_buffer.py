"""A table's row images that wait for a commit. Once spilled, each takes about a byte of memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base.fingerprints import Keys, keys_of, width_of
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.files.row_sizes import Sizes, row_sizes
from tailrace.index import parts
from tailrace.index.key_map import NONE, Ids
from tailrace.stream.conditions import Condition
from tailrace_sinks.mirror.merge.spill import Spilled, SpillFile

GROUP_ROWS = 2**20
_SMALL_BYTES = 8 * 2**20
_MIXER = np.uint64(0x9E3779B97F4A7C15)
Ordinals = NDArray[np.int64] | int
"""The order of rows within the stream, across all tables. Rows that no cascade comes between share one number."""


@dataclass
class _Piece:
    rows: pa.RecordBatch | Spilled
    keys: Keys | Spilled
    row_bytes: Sizes | float
    """The size of each row, or one size for all. An average is enough until the piece is spilled to disk."""
    operations: NDArray[np.uint8]
    unchanged: Mapping[str, NDArray[np.bool_]]
    sequence: Ordinals | Spilled


class BufferedImages(NamedTuple):
    """Some row images, as one call appended them to the buffer."""

    rows: pa.RecordBatch
    operations: NDArray[np.uint8]
    unchanged: Mapping[str, NDArray[np.bool_]]
    sequence: Ordinals = 0

    def part(self, start: int, stop: int) -> "BufferedImages":
        unchanged = {name: mask[start:stop] for name, mask in self.unchanged.items()}
        sequence = self.sequence if isinstance(self.sequence, int) else self.sequence[start:stop]
        return BufferedImages(self.rows[start:stop], self.operations[start:stop], unchanged, sequence)


class RowBuffer:
    """Holds row images in the pieces in which they came. An image's id is its number in the order of arrival."""

    def __init__(self, schema: pa.Schema, key: Sequence[str]) -> None:
        self.schema = schema
        self.key = key
        self.whole_before = True
        self.replaces_table = False
        """The table was emptied before the first of these rows."""
        self.replaces_part: Condition | None = None
        """The stored rows that meet this condition were deleted before the first of these rows."""
        self.count = 0
        self.bytes_in_memory = 0
        self._no_keys: Keys = np.empty((0, width_of(schema, key)), np.uint64)
        self._pieces: list[_Piece] = []
        self._starts: list[int] = []
        self._spill: SpillFile | None = None
        self._joined: pa.Table | None = None

    @property
    def has_spilled(self) -> bool:
        return self._spill is not None

    def append(self, images: BufferedImages) -> None:
        rows = images.rows
        if not len(rows):
            return
        stop = self.count + len(rows)
        size = rows.get_total_buffer_size()
        self._pieces.append(_Piece(rows, keys_of(rows, self.key), size / len(rows), *images[1:]))
        self._starts.append(self.count)
        self._joined = None
        self.count = stop
        self.bytes_in_memory += size

    def cut_back_to(self, count: int) -> None:
        """Forget what was appended since there were this many rows."""
        self._joined = None
        while self.count > count:
            self.count = self._starts.pop()
            rows = self._pieces.pop().rows
            self.bytes_in_memory -= 0 if isinstance(rows, Spilled) else rows.get_total_buffer_size()

    def spill(self) -> None:
        for piece in self._pieces:
            if not isinstance(piece.rows, Spilled):
                self._spill = self._spill or SpillFile()
                sizes = row_sizes(pa.table(piece.rows))
                piece.row_bytes = float(sizes.max()) if sizes.max() <= 2 * sizes.mean() else sizes
                piece.keys = self._spill.write(pa.record_batch({"words": self._keys_of(piece).ravel()}))
                piece.rows = self._spill.write(piece.rows)
                if isinstance(piece.sequence, np.ndarray):
                    piece.sequence = self._spill.write(pa.record_batch({"ordinals": piece.sequence}))
                shared = {mask.tobytes(): mask for mask in piece.unchanged.values()}
                piece.unchanged = {column: shared[mask.tobytes()] for column, mask in piece.unchanged.items()}
        self.bytes_in_memory = 0
        self._joined = None

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def operations(self) -> NDArray[np.uint8]:
        return np.concatenate([np.empty(0, np.uint8), *(piece.operations for piece in self._pieces)])

    def sequence(self) -> NDArray[np.int64]:
        return self._sequence_of(self._pieces)

    def slices(self) -> Iterator[tuple[int, pa.Table, Keys, NDArray[np.int64]]]:
        """Yield all images in order, some megabytes at a time: the id of the first, their rows, keys and ordinals."""
        first = 0
        size = 0.0
        for stop, piece in enumerate(self._pieces, 1):
            size += float(np.broadcast_to(piece.row_bytes, len(piece.operations)).sum())
            if size >= _SMALL_BYTES or stop == len(self._pieces):
                pieces = self._pieces[first:stop]
                rows = pa.Table.from_batches(list(map(self._rows_of, pieces)))
                keys = np.concatenate(list(map(self._keys_of, pieces)))
                yield self._starts[first], rows, keys, self._sequence_of(pieces)
                first = stop
                size = 0

    def key_groups(self) -> Iterator[tuple[Ids, Keys]]:
        """Yield all ids with their keys, in groups of bounded size.

        Ids ascend in a group, and equal keys share a group.
        """
        count = -(-self.count // GROUP_ROWS)
        if count <= 1:
            yield (
                np.arange(self.count, dtype=np.int32),
                np.concatenate([self._no_keys, *map(self._keys_of, self._pieces)]),
            )
            return
        for group in range(count):
            ids = []
            keys = []
            for start, all_keys in zip(self._starts, map(self._keys_of, self._pieces), strict=True):
                own = np.flatnonzero(((all_keys[:, 0] >> 4) * _MIXER >> 40) % count == group)
                ids.append((start + own).astype(np.int32))
                keys.append(all_keys[own])
            yield np.concatenate(ids), np.concatenate(keys)

    def unchanged(self) -> dict[str, NDArray[np.bool_]]:
        """Return by column which images left the value out. Columns with equal masks share one array."""
        masks: dict[str, NDArray[np.bool_]] = {}
        for column in dict.fromkeys(column for piece in self._pieces for column in piece.unchanged):
            mask = np.zeros(self.count, np.bool_)
            for start, piece in zip(self._starts, self._pieces, strict=True):
                mask[start : start + len(piece.operations)] = piece.unchanged.get(column, False)
            masks[column] = next((other for other in masks.values() if np.array_equal(other, mask)), mask)
        return masks

    def pieces(self) -> Iterator[BufferedImages]:
        return (
            BufferedImages(self._rows_of(each), each.operations, each.unchanged, self._ordinals_of(each))
            for each in self._pieces
        )

    def key_columns(self) -> Iterator[pa.RecordBatch]:
        return (self._rows_of(piece).select(self.key) for piece in self._pieces)

    def take(self, ids: Ids, columns: Sequence[str] | None = None) -> pa.Table:
        def read(part: int, numbers: RowNumbers) -> pa.Table:
            rows = self._rows_of(self._pieces[part])
            rows = rows if columns is None else rows.select(columns)
            is_run = numbers[-1] - numbers[0] == len(numbers) - 1 and bool((np.diff(numbers) == 1).all())
            # A slice keeps its whole piece in memory, so copy the rows of a spilled piece instead.
            is_kept = not isinstance(self._pieces[part].rows, Spilled)
            return pa.Table.from_batches(
                [rows.slice(numbers[0], len(numbers)) if is_run and is_kept else rows.take(numbers)]
            )

        if not self._is_small:
            return parts.take(self._starts, ids, read)
        if self._joined is None:
            self._joined = pa.table(pa.concat_batches([self._rows_of(piece) for piece in self._pieces]))
        return (self._joined if columns is None else self._joined.select(columns)).take(ids)

    def row_bytes(self, ids: Ids) -> Sizes:
        def measure(part: int, numbers: RowNumbers) -> Sizes | float:
            sizes = self._pieces[part].row_bytes
            return sizes[numbers] if isinstance(sizes, np.ndarray) else sizes

        if self._is_small:
            return np.where(ids == NONE, np.float32(0), np.float32(self.bytes_in_memory / max(self.count, 1)))
        return parts.sizes(self._starts, ids, measure)

    @property
    def _is_small(self) -> bool:
        """Whether the buffer is so small that joining its pieces costs less than reading them one by one."""
        return not self._spill and self.bytes_in_memory <= _SMALL_BYTES

    def _keys_of(self, piece: _Piece) -> Keys:
        if not isinstance(piece.keys, Spilled):
            return piece.keys
        assert self._spill
        keys: Keys = self._spill.read(piece.keys)[0].to_numpy().reshape(-1, self._no_keys.shape[1])
        return keys

    def _rows_of(self, piece: _Piece) -> pa.RecordBatch:
        return self._spill.read(piece.rows) if isinstance(piece.rows, Spilled) and self._spill else piece.rows

    def _ordinals_of(self, piece: _Piece) -> Ordinals:
        if not isinstance(piece.sequence, Spilled):
            return piece.sequence
        assert self._spill
        ordinals: Ordinals = self._spill.read(piece.sequence)[0].to_numpy()
        return ordinals

    def _sequence_of(self, pieces: Sequence[_Piece]) -> NDArray[np.int64]:
        sequence = np.empty(sum(len(piece.operations) for piece in pieces), np.int64)
        start = 0
        for piece in pieces:
            sequence[start : start + len(piece.operations)] = self._ordinals_of(piece)
            start += len(piece.operations)
        return sequence
