"""Parquet files, each encrypted under a key that depends on its path, so that one cannot stand in for another."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption

from tailrace.base import liveness
from tailrace.crypto.keys import Key
from tailrace.delta.files import encodings, nan_bounds
from tailrace.delta.log import file_paths
from tailrace.delta.log.retention import REPLACEMENTS, missing_file
from tailrace.delta.schema.types import CHANGE_TYPE
from tailrace.errors import DamagedData
from tailrace.storage.base import Storage
from tailrace.storage.ranged_file import RangedFile

ROW_GROUP_BYTES = 16 * 2**20
_FOOTER_BYTES = 2**16
"""Arrow reads this much of a file's end to find the footer."""
_SMALL_FILE_BYTES = 2**17
"""A remote file up to this size is fetched whole, which saves a round trip."""
_FETCH_BYTES = 16 * 2**20
"""The columns of further row groups are fetched together, until they come to this size."""


def encode(
    rows: pa.Table, path: str, key: Key | None, *, with_statistics: bool, indexed: Sequence[str] | None = None
) -> pa.Buffer:
    """`indexed` limits the statistics to these columns."""
    bounded = with_statistics and nan_bounds.columns_with_statistics(rows if indexed is None else rows.select(indexed))
    sink = pa.BufferOutputStream()
    # With two, both images of an update can share a dictionary.
    fewest_rows = 2 if CHANGE_TYPE in rows.column_names and rows.nbytes <= encodings.MAX_SHARED_BYTES else 1
    pq.write_table(
        rows,
        sink,
        row_group_size=max(fewest_rows, len(rows) * ROW_GROUP_BYTES // max(rows.nbytes, 1)),
        # Older engines lack the quick encodings, but cannot open an encrypted file anyway.
        **(encodings.quickest(rows) if key else encodings.portable(rows)),
        write_statistics=list(indexed) if indexed is not None and bounded is True else bounded,
        data_page_version="1.0",
        store_schema=False,
        store_decimal_as_integer=True,
        write_page_checksum=key is None,
        encryption_properties=encryption.create_encryption_properties(_file_key(key, path)) if key else None,
    )
    return sink.getvalue()


class OpenFile(pq.ParquetFile):  # type: ignore[misc]
    """A file that, if it is remote, fetches the exact ranges of the columns that are read."""

    def __init__(self, storage: Storage, path: str, key: Key | None, size: int) -> None:
        self.is_replacement = path.startswith(REPLACEMENTS)
        self._get_ranges = partial(storage.get_ranges, path)
        self._ranged = None
        if storage.is_remote and size > 0:
            fetch = partial(_fetch, storage, path)
            tail = fetch(0 if size <= _SMALL_FILE_BYTES else size - _FOOTER_BYTES, size)
            self._ranged = RangedFile(fetch, size, tail)
        self.handle = pa.PythonFile(self._ranged, mode="r") if self._ranged else storage.open(path)
        super().__init__(
            self.handle,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            decryption_properties=encryption.create_decryption_properties(_file_key(key, path)) if key else None,
        )

    def row_groups(self, groups: Sequence[int], leaves: Sequence[int]) -> Iterator[pa.Table]:
        """Read these leaf columns, one row group at a time."""
        fetched = 0
        for place, group in enumerate(groups):
            liveness.tick()
            if self._ranged and place == fetched:
                fetched += self._fetch_ahead(self._ranged, groups[place:], leaves)
            yield self.reader.read_row_group(group, column_indices=leaves, use_threads=False)

    def _fetch_ahead(self, ranged: RangedFile, groups: Sequence[int], leaves: Sequence[int]) -> int:
        """Fetch the columns of the first few of these row groups, and return how many groups that was."""
        ranges: list[tuple[int, int]] = []
        size = 0
        count = 0
        while count < len(groups) and size < _FETCH_BYTES:
            for chunk in map(self.metadata.row_group(groups[count]).column, leaves):
                start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
                end = min(start + chunk.total_compressed_size, ranged.tail_start)
                if 0 <= start < end:
                    ranges.append((start, end))
                    size += end - start
            count += 1
        if ranges:
            ranged.hold(zip((start for start, _ in ranges), self._get_ranges(ranges), strict=True))
        return count


@contextlib.contextmanager
def opened(storage: Storage, path: str, key: Key | None, size: int = 0) -> Iterator[OpenFile]:
    """Any failure to read inside the block is reported as damage to this file. Give its `size` if the log has it.

    If an erasure has replaced the file, the replacement is opened.
    """
    file_paths.require_reachable(storage, path)
    try:
        try:
            source = OpenFile(storage, path, key, size)
        except FileNotFoundError:
            source = OpenFile(storage, REPLACEMENTS + path, key, 0)
        with source.handle:
            yield source
    except FileNotFoundError as error:
        raise missing_file(storage, path) from error
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        raise DamagedData(f"{storage.location}/{path} is damaged or was replaced: {error}") from error


def _fetch(storage: Storage, path: str, start: int, end: int) -> pa.Buffer:
    (content,) = storage.get_ranges(path, [(start, end)])
    if len(content) != end - start:
        raise OSError("it is shorter than the log says")
    return content


def _file_key(key: Key, path: str) -> bytes:
    return key.derive(f"file {path}")
