"""Where each key's row lies in a table. It is only ever derived from the table itself."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from tailrace.base.fingerprints import Keys
from tailrace.delta.files.deletion_vectors import to_bitmap, to_rows
from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.files.row_sizes import Sizes, row_sizes
from tailrace.delta.files.writer import FILE_BYTES, largest_row_bytes
from tailrace.delta.log.actions import DataFile
from tailrace.index import parts
from tailrace.index.cache.table_cache import Entries, TableCache
from tailrace.index.key_map import NONE
from tailrace.index.key_store import KeyStore
from tailrace.index.old_rows import OldRows
from tailrace.index.segments import IndexedFile, RowIds

_SMALL_ROW_BYTES = 2**10
_MANY_ROWS = 2**21
_FIRST_ID = 2**40
"""Ids begin beyond 32 bits, so that code which cut them short would fail on any table, and not only on a huge one."""


class KeyIndex:
    """Finds the file and row number of each key, so that a MERGE need not read the table to find its rows.

    Every stored row has an id, and a file's rows have consecutive ones, deleted rows included. So an id gives the file
    and the row number by a search among the files' first ids. `KeyStore` finds the ids of keys.

    The index is never written to by a MERGE. After each commit, `follow` derives it from the new snapshot: it takes in
    the keys of the new files, and the deletion vectors that have changed. So it cannot disagree with the table, and a
    crash loses nothing. If the table has a cache, that spares reading the files, for keys and for old rows.

    Without key columns, a row's key is a hash of all its values, and equal rows are found one after another.
    """

    def __init__(self, reader: Reader, key: Sequence[str]) -> None:
        cache = TableCache.of(reader.table)
        cached = Entries(cache, reader.table, reader.snapshot.metadata, key) if cache else None
        self._old_rows = OldRows(cached)
        self._store = KeyStore(reader, key, cached)
        self._files: list[IndexedFile] = []
        self._next_id = _FIRST_ID
        self.follow(reader)

    @property
    def has_duplicates(self) -> bool:
        return self._store.has_duplicates

    def follow(self, reader: Reader) -> None:
        """Move to another version with the same columns."""
        files = reader.snapshot.files
        known = {entry.file.path: entry for entry in self._files}
        changed = [
            file
            for path, file in files.items()
            if path not in known or known[path].file.deletion_vector != file.deletion_vector
        ]
        for file, deleted in zip(changed, reader.all_deleted(changed), strict=True):
            if entry := known.get(file.path):
                entry.file = file
                entry.deleted = deleted
            else:
                self._files.append(IndexedFile(file, self._next_id, deleted))
                self._next_id += file.stored_rows
        for entry in self._files:
            entry.is_gone = entry.file.path not in files
        self._files = [entry for entry in self._files if not entry.is_gone]
        # The next commit builds on these, and need not read them again.
        reader.table.last_vectors = {vector: it.deleted for it in self._files if (vector := it.file.deletion_vector)}
        self._reader = reader
        self._knows_keys = False
        self._old_rows.follow(files)
        self._store.follow()
        self._store.place(reader, self._files)
        self._knows_keys = True

    def find(self, keys: Keys, *, are_distinct: bool = False) -> RowIds:
        """Return the id of each key's row, or NONE. A key that is asked for twice gets two different ids."""
        assert self._knows_keys
        return self._store.find(self._reader, self._files, keys, are_distinct=are_distinct)

    def spare_memory(self, changed_rows: int) -> None:
        """Forget the keys until the next `follow`, if a commit is so large that reading them again adds little."""
        if changed_rows > max(_MANY_ROWS, self._store.rows_in_memory // 2):
            self._store.forget_memory()
            self._knows_keys = False

    def check_files(self) -> None:
        """Read each file again when its rows are next needed. A re-read or `verify` must notice one that is lost."""
        self._old_rows.unchecked = set(self._reader.snapshot.files)

    def expect_old_rows(self, changed_rows: int, *, are_logged: bool) -> None:
        self._old_rows.expect(self._reader, changed_rows, are_logged=are_logged)

    def all_except(self, ids: RowIds) -> RowIds:
        return self._live_except(np.array_split(ids, len(ids) // _MANY_ROWS + 1))

    def unfound(self, batches: Iterable[Keys]) -> RowIds:
        """Return the ids of the live rows whose key is in none of the batches."""
        return self._live_except(found[found != NONE] for found in map(self.find, batches))

    def places(self, ids: RowIds) -> Iterator[tuple[DataFile, RowNumbers]]:
        return ((self._files[part].file, numbers) for part, numbers in parts.by_part(self._starts(), np.sort(ids)))

    def file_starts_among(self, ascending: RowIds) -> list[int]:
        places: list[int] = np.searchsorted(ascending, self._starts()).tolist()
        return places

    def take(self, ids: RowIds, columns: Sequence[str] | None = None) -> pa.Table:
        return parts.in_order_of(ids, lambda some: self._old_rows.take(self._reader, list(self.places(some)), columns))

    def row_bytes(self, ids: RowIds) -> Sizes:
        """Return an upper bound on each row's size. Rows are read only if their file's largest is too loose a bound."""

        def measure(part: int, numbers: RowNumbers) -> Sizes | float:
            file = self._files[part].file
            largest = largest_row_bytes(file)
            if largest <= _SMALL_ROW_BYTES or largest * len(numbers) <= FILE_BYTES:
                return largest
            return row_sizes(self._old_rows.take(self._reader, [(file, numbers)], None))

        return parts.sizes(self._starts(), ids, measure)

    def _starts(self) -> list[int]:
        return [entry.first_id for entry in self._files]

    def _live_except(self, batches: Iterable[RowIds]) -> RowIds:
        live = BitMap64()
        for entry in self._files:
            live.add_range(entry.first_id, entry.first_id + entry.file.stored_rows)
        for entry in self._files:
            live -= to_bitmap(entry.first_id + to_rows(entry.deleted))
        for ids in batches:
            live -= to_bitmap(np.sort(ids))
        return to_rows(live)
