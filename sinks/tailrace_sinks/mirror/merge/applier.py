"""Applying a buffer's net changes to a MERGE, a slice at a time, so that memory does not grow with a transaction."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base.fingerprints import keys_of, same_rows
from tailrace.delta.files.reader import Reader
from tailrace.delta.files.row_sizes import Sizes
from tailrace.delta.log.actions import DataFile
from tailrace.delta.write.merge import Places
from tailrace.index.key_index import KeyIndex
from tailrace.index.key_map import NONE, Ids
from tailrace.index.segments import RowIds
from tailrace.stream.messages import UPDATE
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged, reduce, reduce_upserts
from tailrace_sinks.mirror.merge.parts import inside, stored_inside
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer
from tailrace_sinks.mirror.merge.stored_rows import FetchedRows

SLICE_BYTES = 16 * 2**20
WINDOW_ROWS = 2**20
_NO_ROWS = np.empty(0, np.int64)


class RowTarget(Protocol):
    """Where changed rows go: a `Merge`, or the dry run that `verify` uses in its place."""

    def update(self, places: Places, before: pa.Table, after: pa.Table) -> None: ...

    def delete(self, places: Places, before: pa.Table) -> None: ...

    def remove_files(self, files: Iterable[DataFile]) -> bool: ...

    def insert(self, rows: pa.Table) -> None: ...


class IfRowMissing(Enum):
    """What an upsert does if the log left a value out, and the table never had the row."""

    NULL = auto()
    SKIP = auto()
    """Leave the row out, because a later chunk will bring it whole."""
    ENTER = auto()
    """Like SKIP, but for a table with a `where`, in which any other update of a missing row is the row's arrival."""


class MergeApplier:
    """Finds each net change's row in the key index, and gives the MERGE its deletes and updates, then its inserts.

    `exact` says that the table is just what the source held before these changes. The log's old images then stand in
    for the stored rows, and any disagreement about whether a row exists means that the copy has diverged.

    With `if_missing`, the changes are upserts. If the buffer replaces the table, every stored row that no image matches
    is deleted, which is how a re-read comes to commit only its difference. If it replaces a part, the same goes for the
    stored rows of that part, which are found through `reader`.
    """

    def __init__(
        self,
        buffer: RowBuffer,
        index: KeyIndex,
        merge: RowTarget,
        if_missing: IfRowMissing | None = None,
        *,
        exact: bool,
        reader: Reader | None = None,
    ) -> None:
        self._reader = reader
        self._buffer = buffer
        self._index = index
        self._stored: KeyIndex | FetchedRows = index
        """Where the stored rows are read from."""
        self._found: RowIds | None = None
        self._merge = merge
        self.if_missing = if_missing
        self._skips_missing = if_missing in (IfRowMissing.SKIP, IfRowMissing.ENTER)
        self._exact = exact and not (buffer.replaces_table or buffer.replaces_part or if_missing)
        if if_missing:
            self._net = reduce_upserts(buffer, lambda keys: index.find(keys) != NONE, _in_replaced_part(buffer))
        else:
            self._net = reduce(buffer)
        if self._skips_missing and self._net.value_sources:
            is_unknown = np.logical_or.reduce(list(self._unknown().values()))
            self._net = replace(self._net, remains=self._net.remains & ~is_unknown)

    @property
    def trusts_log(self) -> bool:
        """Reading the stored rows is the costly part. An exact table can use the log's old images instead."""
        return self._exact and self._buffer.whole_before

    def fetch_stored_rows(self) -> tuple[RowBuffer, Ids]:
        """Read the stored rows of the buffer's keys once. Return them, and their ids at the first image of each key."""
        found = self._stored_ids()
        self._found = found
        self._spare_memory()
        order = np.argsort(found).astype(np.int32)[np.count_nonzero(found == NONE) :]
        ascending = found[order]
        self._index.expect_old_rows(len(ascending), are_logged=False)
        fetched = FetchedRows(self._buffer.schema, self._buffer.key, ascending)
        for window in windows(len(ascending)):
            some = ascending[window]
            for part in slices(self._index.row_bytes(some), self._index.file_starts_among(some)):
                fetched.add(self._index.take(some[part]))
        self._stored = fetched
        ids = np.full(self._buffer.count, NONE, np.int32)
        ids[self._net.first[order]] = np.arange(len(order), dtype=np.int32)
        return fetched.buffer, ids

    def lacks_values(self) -> NDArray[np.bool_]:
        """Mark the images that are skipped because nothing has a value which they leave out."""
        lacks = np.zeros(self._buffer.count, np.bool_)
        left_out = self._left_out()
        for column, ids in self._net.value_sources.items() if self._skips_missing else ():
            lacks |= (ids >= 0) & left_out[column][np.maximum(ids, 0)]
        return lacks

    def close(self) -> None:
        if isinstance(self._stored, FetchedRows):
            self._stored.close()

    def run(self) -> None:
        net = self._net
        stored = self._stored_ids() if self._found is None else self._found
        self._spare_memory()
        unclaimed = self._index.all_except(stored[stored != NONE]) if self._buffer.replaces_table else stored[:0]
        if part_rows := self._buffer.replaces_part:
            assert self._reader
            claimed = self._index.places(stored[stored != NONE])
            delete_stored(self._reader, stored_inside(self._reader, part_rows), claimed, self._merge)
        elif not net.remains.any() and self._removed_whole_files(np.append(stored[stored != NONE], unclaimed)):
            return
        trusts_log = self.trusts_log
        if trusts_log or not self._buffer.whole_before:
            self._index.expect_old_rows(int(np.count_nonzero(stored != NONE)), are_logged=trusts_log)
        # Go through the rows in their stored order, so that each row group is read about once.
        order = None if trusts_log else np.argsort(stored).astype(np.int32)
        for window in windows(len(stored)):
            part = np.arange(window.start, window.stop) if order is None else order[window]
            part = part[stored[part] != NONE]
            after = np.where(net.remains[part], net.last[part], np.int32(NONE))
            self._change_stored_rows(stored[part], net.first[part] if trusts_log else None, after)
        for window in windows(len(unclaimed)):
            self._change_stored_rows(unclaimed[window], None, np.full(len(unclaimed[window]), NONE, np.int32))
        for window in windows(len(stored)):
            inserted = net.last[window][(stored[window] == NONE) & net.remains[window]]
            for some in slices(self.final_row_bytes(inserted)):
                self._merge.insert(self.final_rows(inserted[some]))

    def unknown_values(self) -> dict[str, int]:
        """Count by column the rows whose value the log left out, and that neither the buffer nor the table has."""
        return {column: int(unknown.sum()) for column, unknown in self._unknown().items()}

    def _unknown(self) -> dict[str, NDArray[np.bool_]]:
        net = self._net
        left_out = self._left_out()
        sources = {column: ids[net.last] for column, ids in net.value_sources.items()}
        return {name: net.remains & (ids >= 0) & left_out[name][np.maximum(ids, 0)] for name, ids in sources.items()}

    def _left_out(self) -> dict[str, NDArray[np.bool_]]:
        """By column, the images that have no value. An insert has one, even if a stored value goes before it."""
        masks = self._buffer.unchanged()
        is_update = self._buffer.operations() == UPDATE if masks else False
        return {column: mask & is_update for column, mask in masks.items()}

    def _spare_memory(self) -> None:
        """Once the stored rows are found, only values that the log left out still need the keys."""
        if not self._net.value_sources:
            self._index.spare_memory(len(self._net.last))

    def _stored_ids(self) -> RowIds:
        """Return the id of the stored row for each net change, or NONE if there is none."""
        net = self._net
        buffer = self._buffer
        # In a table without a key, an inserted row is always added, so it is not looked up.
        sought = np.zeros(buffer.count, np.bool_)
        sought[net.last if buffer.key or buffer.replaces_table else net.last[net.existed]] = True
        if not buffer.key and (replaced := _in_replaced_part(buffer)) is not None:
            sought[net.last] |= replaced[net.last]
        stored = np.full(len(net.last), NONE, np.int64)
        for ids, keys in buffer.key_groups():
            wanted = sought[ids]
            stored[np.searchsorted(net.last, ids[wanted])] = self._index.find(
                keys[wanted], are_distinct=bool(buffer.key)
            )
        if buffer.key and self._index.has_duplicates and not buffer.replaces_table:
            raise ReplicaDiverged("two stored rows have the same key")
        if self._exact and ((stored != NONE) != net.existed).any():
            raise ReplicaDiverged("the log changes a row that the table lacks, or inserts one that it has")
        return stored

    def _removed_whole_files(self, stored: RowIds) -> bool:
        places = list(self._index.places(stored))
        are_whole = all(len(numbers) == file.live_rows for file, numbers in places)
        return are_whole and self._merge.remove_files(file for file, _ in places)

    def _change_stored_rows(self, stored: RowIds, before: Ids | None, after: Ids) -> None:
        """Update or delete the stored rows.

        `after` is NONE for a row to delete, and `before` is None to read old values.
        """
        sizes = self._stored.row_bytes(stored) if before is None else self._buffer.row_bytes(before)
        stays = after != NONE
        sizes[stays] = np.maximum(sizes[stays], self.final_row_bytes(after[stays]))
        # End the slices at file boundaries. Two slices that share a file would both read one of its row groups.
        for part in slices(sizes, self._index.file_starts_among(stored) if before is None else ()):
            old_rows = self._stored.take(stored[part]) if before is None else self._buffer.take(before[part])
            goes = ~stays[part]
            if goes.any():
                self._merge.delete(self._index.places(stored[part][goes]), old_rows.filter(goes))
            if not goes.all():
                self._update(stored[part][~goes], _kept(old_rows, ~goes), self.final_rows(after[part][~goes]))

    def _update(self, stored: RowIds, old_rows: pa.Table, new_rows: pa.Table) -> None:
        differs = ~same_rows(old_rows, new_rows)
        self._merge.update(self._index.places(stored[differs]), _kept(old_rows, differs), _kept(new_rows, differs))

    def final_rows(self, ids: Ids) -> pa.Table:
        """Return the images with these ids, with the values that the log left out filled in."""
        rows = self._buffer.take(ids)
        for column, all_sources in self._net.value_sources.items():
            sources = all_sources[ids]
            chunks = rows[column].chunks
            places = np.arange(len(ids))
            in_buffer = (sources != ids) & (sources >= 0)
            in_table = sources < 0
            if in_buffer.any():
                places[in_buffer] = sum(map(len, chunks)) + np.arange(in_buffer.sum())
                chunks += self._buffer.take(sources[in_buffer], [column])[0].chunks
            if in_table.any():
                places[in_table] = sum(map(len, chunks)) + np.arange(in_table.sum())
                chunks += self._stored.take(self._donor_rows(sources[in_table]), [column])[0].chunks
            rows = rows.set_column(rows.column_names.index(column), column, pa.chunked_array(chunks).take(places))
        return rows

    def final_row_bytes(self, ids: Ids) -> Sizes:
        sizes = self._buffer.row_bytes(ids)
        stored_source = np.zeros_like(ids)
        for all_sources in self._net.value_sources.values():
            sources = all_sources[ids]
            sizes = np.maximum(sizes, self._buffer.row_bytes(np.maximum(sources, NONE)))
            stored_source = np.minimum(stored_source, sources)  # A row inherits from one stored row at most.
        in_table = stored_source < 0
        sizes[in_table] = np.maximum(sizes[in_table], self._stored.row_bytes(self._donor_rows(stored_source[in_table])))
        return sizes

    def _donor_rows(self, sources: Ids) -> RowIds:
        """Return the stored rows that have the values which these images left out."""
        key = self._buffer.key
        stored = _NO_ROWS
        if len(sources):  # Several images of one row may ask for it.
            stored = self._index.find(keys_of(self._buffer.take(~sources, key), key), are_distinct=True)
        if (stored == NONE).any():
            raise ReplicaDiverged("the log leaves out a value of a row that the table lacks")
        return stored


def delete_stored(reader: Reader, places: Places, spared: Places, target: RowTarget) -> None:
    """Delete the rows at these places, except the spared ones, a row group at a time."""
    kept = {file.path: numbers for file, numbers in spared}
    for file, found in places:
        numbers = np.setdiff1d(found, kept[file.path], assume_unique=True) if file.path in kept else found
        for rows in reader.rows_at(file, numbers) if len(numbers) else ():
            target.delete([(file, numbers[: len(rows)])], rows)
            numbers = numbers[len(rows) :]


def slices(row_bytes: Sizes, seams: Sequence[int] = ()) -> Iterator[slice]:
    """Cut rows into slices of about SLICE_BYTES. A slice ends early at one of the `seams`, if one lies within it."""
    totals = np.cumsum(row_bytes, dtype=np.float64)
    start = 0
    while start < len(totals):
        stop = max(int(totals.searchsorted(totals[start] - row_bytes[start] + SLICE_BYTES)), start + 1)
        if stop < len(totals):
            stop = max((seam for seam in seams if start < seam <= stop), default=stop)
        yield slice(start, stop)
        start = stop


def windows(count: int) -> Iterator[slice]:
    """Split the work into windows, because even the arrays of ids are too large for ten million rows at once."""
    return (slice(start, min(start + WINDOW_ROWS, count)) for start in range(0, count, WINDOW_ROWS))


def _in_replaced_part(buffer: RowBuffer) -> NDArray[np.bool_] | None:
    if not ((part := buffer.replaces_part) and buffer.count):
        return None
    return np.concatenate([inside(images.rows, part) for images in buffer.pieces()])


def _kept(rows: pa.Table, mask: NDArray[np.bool_]) -> pa.Table:
    return rows if mask.all() else rows.filter(mask)
