"""Reading scattered rows of a table: from its files, or from their copies in the row cache where that pays."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.index.cache import row_copy
from tailrace.index.cache.folder import CacheMiss
from tailrace.index.cache.row_copy import Fetched
from tailrace.index.cache.sealed import SealedFile
from tailrace.index.cache.table_cache import Entries
from tailrace.storage.read_ahead import read_ahead

_ROWS_PER_FETCH = 32
"""Fetching one row from a copy takes about as long as decoding so many rows of Parquet."""
_ROWS_PER_OPENING = 4096
"""Opening a file takes about as long as decoding so many of its rows."""


class OldRows:
    """A copy serves a few rows of a local file, and any rows of a remote one. It is valid for one set of columns."""

    def __init__(self, cached: Entries | None) -> None:
        self._cached = cached
        self._copies: dict[str, SealedFile] = {}
        self.unchecked: set[str] = set()
        """The paths of files that must be read themselves once, before their copies stand in for them again."""
        self._is_catching_up = False
        """Whether this commit changes so much of a local table that a file which it hardly touches gets no copy."""

    def follow(self, paths: Container[str]) -> None:
        """Move to a version that has these files."""
        self._copies = {path: copy for path, copy in self._copies.items() if path in paths}
        self._is_catching_up = False

    def expect(self, reader: Reader, changed_rows: int, *, are_logged: bool) -> None:
        """Go by a commit that updates or deletes so many rows, to decide whether new files get a copy."""
        if self._cached and changed_rows:
            is_local = not reader.table.storage.is_remote
            self._is_catching_up = is_local and not _is_sparse(reader.snapshot.row_count, changed_rows)
            self._cached.cache.keeps_rows = not (are_logged or self._is_catching_up)

    def take(
        self, reader: Reader, wanted: Sequence[tuple[DataFile, RowNumbers]], columns: Sequence[str] | None
    ) -> pa.Table:
        """Read rows in the order given. Each file's row numbers must be ascending."""
        is_remote = reader.table.storage.is_remote
        copied = [
            self._fetch(file, numbers) if is_remote or _is_sparse(file.stored_rows, len(numbers)) else None
            for file, numbers in wanted
        ]
        unchecked = [
            file for (file, _), part in zip(wanted, copied, strict=True) if part and file.path in self.unchecked
        ]
        for _ in read_ahead(reader.table.storage, map(reader.live_rows, unchecked)):
            pass  # A file that is lost or damaged raises.
        self.unchecked.difference_update(file.path for file, _ in wanted)
        fetched = [part for part in copied if part]
        found = [row_copy.unpacked(fetched, reader.schema).select(columns or reader.schema.names)] if fetched else []
        reads = (self._read(reader, *place, columns) for place, part in zip(wanted, copied, strict=True) if not part)
        found += read_ahead(reader.table.storage, reads)
        if len(fetched) in (0, len(wanted)):
            return pa.concat_tables(found)
        is_read = np.repeat([part is None for part in copied], [len(numbers) for _, numbers in wanted])
        return pa.concat_tables(found).take(np.argsort(np.argsort(is_read, kind="stable")))

    def _fetch(self, file: DataFile, numbers: RowNumbers) -> Fetched | None:
        if not (self._cached and (copy := self._copies.pop(file.path, None) or self._cached.copy(file))):
            return None
        try:
            fetched = row_copy.fetch(copy, numbers)
        except CacheMiss:
            return None
        self._copies[file.path] = copy
        return fetched

    def _read(
        self, reader: Reader, file: DataFile, numbers: RowNumbers, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        """Read from the file itself, and leave a copy if the next such read would use it."""
        cached = self._cached
        is_downloaded_again = reader.table.storage.is_remote and cached and cached.cache.keeps_rows
        wants_copy = is_downloaded_again or (_is_sparse(file.stored_rows, len(numbers)) and not self._is_catching_up)
        if cached and wants_copy and cached.has_room_for_copy(file):
            yield cached.read_and_keep_rows(reader, file).select(columns or reader.schema.names).take(numbers)
        else:
            yield from reader.rows_at(file, numbers, columns)


def _is_sparse(stored_rows: int, wanted_rows: int) -> bool:
    """Whether a copy gives so many of the rows sooner than Parquet does."""
    return wanted_rows * _ROWS_PER_FETCH <= stored_rows + _ROWS_PER_OPENING
