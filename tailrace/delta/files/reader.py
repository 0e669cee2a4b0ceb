"""Reading a table's files in the schema of one of its versions."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyroaring import BitMap64

from tailrace.base import casts
from tailrace.delta.files import deletion_vectors, parquet
from tailrace.delta.files.legacy_calendar import LegacyCalendar
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.features import EMPTY_PARTITION_VALUES, MAPPING_PROPERTY
from tailrace.delta.log.retention import replaced_file
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.schema import nested_values, partitions
from tailrace.delta.schema.masks import hashed_name
from tailrace.delta.schema.types import CHANGE_TYPE, ERASED, FIELD_ID, UPDATE_NUMBER, inner_fields
from tailrace.delta.table import DeltaTable
from tailrace.errors import UnsupportedTable
from tailrace.storage.read_ahead import read_ahead

RowNumbers = NDArray[np.int64]
_OF_CHANGE_FILES = {CHANGE_TYPE: pa.string(), UPDATE_NUMBER: pa.int64(), ERASED: pa.int64()}
_NO_ROWS = np.empty(0, np.int64)


class _RowGroup(NamedTuple):
    number: int
    start: int
    size: int
    named: RowNumbers
    """Those of the caller's row numbers that lie in it, counted from its start."""
    erased: RowNumbers = _NO_ROWS
    """The rows in it that an erasure has emptied, unless the caller asked for those."""

    @property
    def hidden(self) -> RowNumbers:
        return np.union1d(self.named, self.erased) if len(self.erased) else self.named


_GroupFilter = Callable[[_RowGroup, pq.RowGroupMetaData], bool]
_Columns = dict[str, pa.Array | pa.ChunkedArray]


class Reader:
    """Yields one table for each row group, so memory does not grow with a file. `columns` are all by default.

    Erased rows are left out, unless ERASED is among the columns.
    """

    def __init__(self, table: DeltaTable, snapshot: Snapshot) -> None:
        self.table = table
        self.snapshot = snapshot
        self.schema = snapshot.metadata.schema
        self.key = table.key_for(snapshot.metadata)
        self._physical = snapshot.metadata.physical_names | {name: name for name in _OF_CHANGE_FILES}
        self._types = _OF_CHANGE_FILES | {column.name: column.type for column in self.schema}
        self._masks = snapshot.metadata.masks
        self._types |= {name: mask.stored_type for name, mask in self._masks.items()}
        self._has_schema_on_read = has_schema_on_read(snapshot.metadata)
        self._is_mapped_by_id = snapshot.metadata.properties.get(MAPPING_PROPERTY) == "id"

    def scan(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return read_ahead(self.table.storage, (self.live_rows(it, columns) for it in self.snapshot.files.values()))

    def deleted(self, file: DataFile) -> BitMap64:
        """Return the file's deleted rows. The bitmap may be shared, so the caller must not change it."""
        written = self.table.last_vectors.get(file.deletion_vector) if file.deletion_vector else None
        return written or deletion_vectors.read(self.table.storage, file.deletion_vector)

    def all_deleted(self, files: Sequence[DataFile]) -> list[BitMap64]:
        """The same as `deleted` for each file. Vectors that share a stored file take one request together."""
        known = self.table.last_vectors
        unknown = {file.deletion_vector for file in files if file.deletion_vector} - known.keys()
        found = {**known, **deletion_vectors.read_all(self.table.storage, unknown)}
        return [found[file.deletion_vector] if file.deletion_vector else BitMap64() for file in files]

    def live_rows(
        self,
        file: DataFile,
        columns: Sequence[str] | None = None,
        wanted: Callable[[pq.RowGroupMetaData], bool] = lambda _: True,
    ) -> Iterator[pa.Table]:
        """The rows that the file's deletion vector leaves, in the row groups that are `wanted`."""
        deleted = deletion_vectors.to_rows(self.deleted(file))
        for group, rows in self._read(file, deleted, columns, _unless_all_named(wanted)):
            yield _without(rows, group.hidden)

    def rows_except(
        self, file: DataFile, skipped: RowNumbers, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """Read all rows but those numbered in `skipped`, which must be ascending."""
        for group, rows in self._read(file, skipped, columns, _unless_all_named(lambda _: True)):
            if len(group.hidden) > len(group.named):  # The caller is a writer, and counts on every row.
                raise replaced_file(self.table.storage, file.path)
            yield _without(rows, group.named)

    def rows_at(self, file: DataFile, numbers: RowNumbers, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Read the rows with these numbers, which must be ascending."""
        for group, rows in self._read(file, numbers, columns, lambda group, _: len(group.named) > 0):
            yield rows.take(group.named[~np.isin(group.named, group.erased)] if len(group.erased) else group.named)

    def numbered_rows(
        self, file: DataFile, columns: Sequence[str], wanted: Callable[[pq.RowGroupMetaData], bool] = lambda _: True
    ) -> Iterator[tuple[RowNumbers, pa.Table]]:
        """The same as `live_rows`, with each row's number in the file."""
        deleted = deletion_vectors.to_rows(self.deleted(file))
        for group, rows in self._read(file, deleted, columns, _unless_all_named(wanted)):
            if len(group.hidden):
                live = np.delete(np.arange(group.size), group.hidden)
                yield live + group.start, rows.take(live) if columns else rows.slice(0, len(live))
            else:
                yield np.arange(group.start, group.start + group.size), rows

    def partition_value(self, file: DataFile, column: str) -> pa.Scalar | None:
        """Return the file's value of a partition column, or None if it is not partitioned by that column."""
        if self._physical[column] not in file.partition_values:
            return None
        keep_empty = EMPTY_PARTITION_VALUES in self.snapshot.protocol.reader_features
        return partitions.parse_value(
            file.partition_values[self._physical[column]], self._types[column], keep_empty=keep_empty
        )

    def _read(
        self, file: DataFile, numbers: RowNumbers, columns: Sequence[str] | None, is_wanted: _GroupFilter
    ) -> Iterator[tuple[_RowGroup, pa.Table]]:
        key = self.table.key_of_file(self.snapshot.metadata, file.path)
        with parquet.opened(self.table.storage, file.path, key, file.size) as source:
            groups = [it for it in _row_groups(source, numbers) if is_wanted(it, source.metadata.row_group(it.number))]
            needed = self._stored_names(source, file, columns) if groups else ()
            # Columns are asked for by number, because a dot in a name would be taken for a step into a struct.
            paths = enumerate(source.reader.column_paths)
            leaves = [number for number, path in paths if path[0] in needed or path[0] == ERASED]
            hides = source.is_replacement and ERASED not in (self.schema.names if columns is None else columns)
            for group, stored in zip(groups, source.row_groups([it.number for it in groups], leaves), strict=True):
                if hides:
                    group = group._replace(erased=np.flatnonzero(np.asarray(stored[ERASED].is_valid())))
                    stored = stored.drop_columns(ERASED)
                found = self._columns(source, stored, group.size, file, columns)
                yield group, pa.table(found) if found else pa.table({"": pa.nulls(group.size)}).select([])

    def _stored_names(self, source: pq.ParquetFile, file: DataFile, columns: Sequence[str] | None) -> Container[str]:
        names = self.schema.names if columns is None else columns
        hashes = (hashed_name(self._physical[name]) for name in self._masks if name in names)
        return {*self._names_in(source, file, names).values(), *hashes}

    def _columns(
        self, source: pq.ParquetFile, stored: pa.Table, size: int, file: DataFile, columns: Sequence[str] | None
    ) -> _Columns:
        names = self.schema.names if columns is None else columns
        held = dict(zip(stored.column_names, stored.columns, strict=True))
        found = {name: held.get(stored_name) for name, stored_name in self._names_in(source, file, names).items()}
        calendar = LegacyCalendar.of(file.path, source.metadata.metadata) if names else None
        read = {name: self._column(name, found.get(name), size, file, calendar) for name in names}
        for name in self._masks.keys() & read.keys():
            mask = self._masks[name]
            hashes = held.get(hashed_name(self._physical[name])) if mask.hasher else None
            read[name] = mask.shown(read[name]) if hashes is None else self._converted(hashes, mask.shown_type, None)
        return read

    def _names_in(self, source: pq.ParquetFile, file: DataFile, names: Sequence[str]) -> dict[str, str]:
        """Return the names under which the file may hold these columns."""
        physical = {name: self._physical[name] for name in names if self._physical[name] not in file.partition_values}
        if not self._is_mapped_by_id:
            return physical
        fields = list(source.schema_arrow)
        if not any(FIELD_ID in (field.metadata or {}) for field in fields):
            raise UnsupportedTable(
                f"The table at {self.table.storage.location} maps its columns by id, but {file.path} has no ids.",
                "Rewrite the file with the engine that made the table.",
            )
        columns = (column for column in self.snapshot.metadata.stored_schema if column.name in physical)
        places = {column.name: nested_values.by_id(fields, column) for column in columns}
        labels = {name: name for name in physical if name in _OF_CHANGE_FILES}
        return labels | {name: fields[place].name for name, place in places.items() if place is not None}

    def _converted(
        self, stored: pa.ChunkedArray, kind: pa.DataType, calendar: LegacyCalendar | None
    ) -> pa.ChunkedArray:
        if self._has_schema_on_read:
            return casts.converted(stored, kind)
        if pa.types.is_list(stored.type) and pa.types.is_string(kind):
            return pa.chunked_array([_array_literals(chunk) for chunk in stored.chunks], kind)
        if not (calendar or inner_fields(kind)):
            return stored.cast(kind)
        match = nested_values.by_id if self._is_mapped_by_id else nested_values.by_name
        convert = calendar.converted if calendar else pa.Array.cast
        return pa.chunked_array([nested_values.converted(it, kind, match, convert) for it in stored.chunks], kind)

    def _column(
        self, name: str, stored: pa.ChunkedArray | None, size: int, file: DataFile, calendar: LegacyCalendar | None
    ) -> pa.Array | pa.ChunkedArray:
        kind = self._types[name]
        try:
            if stored is not None:
                return self._converted(stored, kind, calendar)
            value = self.partition_value(file, name)
        except (ValueError, pa.ArrowNotImplementedError):
            # Arrow's own message would quote the value.
            raise UnsupportedTable(
                f"The column {name} changed its type to {kind}, and not all of its values in {file.path} fit that.",
                "Find the version N of that change in DESCRIBE HISTORY. Read the feed up to N - 1, the rows with"
                " VERSION AS OF N, and the feed again from N + 1.",
            ) from None
        return pa.nulls(size, kind) if value is None else pa.repeat(value, size)


class MarkingReader(Reader):
    """Leaves erased rows in their places, for readers that count rows. Its last column, ERASED, marks them."""

    def __init__(self, table: DeltaTable, snapshot: Snapshot) -> None:
        super().__init__(table, snapshot)
        self.schema = self.schema.append(pa.field(ERASED, pa.int64()))


class StoredReader(Reader):
    """Reads rows as their file holds them, for `FileWriter.write_stored`: unconverted, and with hidden columns.

    Columns go by physical names, and those that the file lacks are left out.
    """

    def _stored_names(self, source: pq.ParquetFile, file: DataFile, columns: Sequence[str] | None) -> Container[str]:
        return {path[0] for path in source.reader.column_paths} if columns is None else columns

    def _columns(
        self, source: pq.ParquetFile, stored: pa.Table, size: int, file: DataFile, columns: Sequence[str] | None
    ) -> _Columns:
        found = {name: casts.storable(stored[name]) for name in stored.column_names}
        for name in self.snapshot.metadata.partition_columns:
            if columns is None or self._physical[name] in columns:
                found[self._physical[name]] = self._column(name, found.get(self._physical[name]), size, file, None)
        return found


def _without(rows: pa.Table, numbers: RowNumbers) -> pa.Table:
    return rows.filter(np.isin(np.arange(len(rows)), numbers, invert=True)) if len(numbers) else rows


def _row_groups(source: pq.ParquetFile, numbers: RowNumbers) -> Iterator[_RowGroup]:
    start = 0
    for group in range(source.num_row_groups):
        size = source.metadata.row_group(group).num_rows
        first, last = np.searchsorted(numbers, (start, start + size))
        yield _RowGroup(group, start, size, numbers[first:last] - start)
        start += size


def _unless_all_named(wanted: Callable[[pq.RowGroupMetaData], bool]) -> _GroupFilter:
    return lambda group, metadata: len(group.named) < group.size and wanted(metadata)


def _array_literals(lists: pa.ListArray) -> pa.Array:
    """Lists as Postgres would accept them, for the feed of an array column that has since become a string."""
    items = pc.replace_substring_regex(lists.values.cast(pa.string()), r'(["\\])', r"\\\1")
    needs_quotes = pc.match_substring_regex(items, r'(?i)^(null)?$|[\s{},"\\]')
    items = pc.if_else(needs_quotes, pc.binary_join_element_wise('"', items, '"', ""), items).fill_null("NULL")
    joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null()), ",")
    return pc.binary_join_element_wise("{", joined, "}", "")
