"""Gathering rows into data files or change files of a good size."""

import contextlib
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context

import pyarrow as pa

from tailrace.base.failpoints import failpoint
from tailrace.crypto.table_encryption import file_suffix
from tailrace.delta.files import parquet, statistics
from tailrace.delta.files.row_sizes import row_sizes
from tailrace.delta.log.actions import DataFile, Metadata, now_in_milliseconds
from tailrace.delta.log.features import is_mapped
from tailrace.delta.log.stored_schemas import has_schema_on_read, tags_for
from tailrace.delta.schema import partitions
from tailrace.delta.schema.types import with_field_ids
from tailrace.delta.table import DeltaTable
from tailrace.errors import StorageError

FILE_BYTES = 32 * 2**20
"""It is measured in Arrow memory, which is what bounds the cost of writing a file and of rewriting it."""
_LARGEST_ROW_TAG = "tailrace.largestRowBytes"
_FULL_TAG = "tailrace.full"
_ENCODERS = ThreadPoolExecutor(2, "encoder")
_UPLOADERS = ThreadPoolExecutor(64, "uploader")
"""These only wait for storage, so there are enough for the files of all tables that commit at once."""


def largest_row_bytes(file: DataFile) -> float:
    """Return an upper bound on the memory that any row of the file takes."""
    return float(file.tags.get(_LARGEST_ROW_TAG, "inf"))


def is_full(file: DataFile) -> bool:
    """Whether the file is so large that compacting it with similar ones would gain nothing."""
    return _FULL_TAG in file.tags


class FileWriter:
    def __init__(
        self, table: DeltaTable, metadata: Metadata, *, change_files: bool = False, indexed: Sequence[str] | None = None
    ) -> None:
        """`indexed` has the physical names of the columns that get statistics, which are all by default."""
        self._indexed = indexed
        self._table = table
        self._storage = table.storage
        self._key = table.key_for(metadata)
        self.metadata = metadata
        self._change_files = change_files
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._writing: Future[None] | None = None
        self._uploads: list[Future[None]] = []
        self.files: list[DataFile] = []
        """The files that were written. The list is complete only after `wait`."""
        self.row_count = 0

    def write(self, rows: pa.Table) -> None:
        """Rows given in one call stay together, in one file for each partition."""
        if not len(rows):
            return
        names = list(self.metadata.physical_names.values())
        fields = [*map(pa.field, names, self.metadata.schema.types), *list(rows.schema)[len(names) :]]
        self.write_stored(pa.Table.from_arrays(rows.columns, schema=pa.schema(fields)))

    def write_stored(self, rows: pa.Table) -> None:
        """Write rows under their physical names, with their partition columns. A file holds only rows of one schema."""
        if not len(rows):
            return
        if self._waiting_bytes + (size := rows.nbytes) > FILE_BYTES:
            self.flush()
        self._waiting.append(rows)
        self._waiting_bytes += size
        self.row_count += len(rows)

    def flush(self) -> None:
        """Start to write the rows that wait. That goes on in the background, as encoding is a third of a commit."""
        self.wait()
        if self._waiting:
            # Run in the caller's context, so that each file that is written counts as the caller's progress.
            self._writing = _ENCODERS.submit(copy_context().run, self._write_files, self._waiting)
            self._waiting = []
            self._waiting_bytes = 0

    def wait(self) -> None:
        """Wait until the files that were flushed are durable. No upload is under way afterwards, even on an error."""
        if not (writing := self._writing):
            return
        self._writing = None
        wait([writing])
        steps = [writing, *self._uploads]
        self._uploads = []
        wait(steps)
        for step in steps:
            step.result()

    def discard(self) -> None:
        with contextlib.suppress(StorageError):
            self.wait()
        self._storage.delete_all([file.path for file in self.files])

    def _write_files(self, waiting: list[pa.Table]) -> None:
        partition_columns = [self.metadata.physical_names[name] for name in self.metadata.partition_columns]
        while waiting:
            names = waiting[0].column_names
            types = _types_of(waiting[0])
            rows = pa.concat_tables(part.select(names) for part in waiting if _types_of(part) == types)
            waiting = [part for part in waiting if _types_of(part) != types]
            for values, part in partitions.split(self._with_field_ids(rows), partition_columns):
                self.files.append(self._write_file(values, part))

    def _write_file(self, values: partitions.PartitionValues, rows: pa.Table) -> DataFile:
        folder = partitions.folder_of(values)
        stem = f"_change_data/{folder}cdc" if self._change_files else f"{folder}part"
        path = f"{stem}-{uuid.uuid4()}{file_suffix(self.metadata.properties)}"
        indexed = rows if self._indexed is None else rows.select(self._indexed)
        content = parquet.encode(rows, path, self._key, with_statistics=not self._change_files, indexed=self._indexed)
        self._uploads.append(_UPLOADERS.submit(copy_context().run, self._upload, path, content))
        if self._change_files:
            return DataFile(path, values, content.size)
        stats, tags = statistics.collect(indexed, path, self._key)
        # Rounded up, as the exact figure would tell a value's length.
        tags[_LARGEST_ROW_TAG] = str(1 << int(row_sizes(rows).max()).bit_length())
        if rows.nbytes >= FILE_BYTES / 2:
            tags[_FULL_TAG] = "true"
        if has_schema_on_read(self.metadata):
            tags |= tags_for(rows.schema)
        file = DataFile(path, values, content.size, now_in_milliseconds(), stats, tags)
        if observer := self._table.observer:
            observer.file_written(self._table, self.metadata, file, rows)
        return file

    def _upload(self, path: str, content: pa.Buffer) -> None:
        self._storage.put(path, content)
        self._storage.remember(path, content)
        failpoint("data-file")

    def _with_field_ids(self, rows: pa.Table) -> pa.Table:
        fields = with_field_ids(rows.schema, self.metadata.stored_schema if is_mapped(self.metadata) else ())
        return pa.Table.from_arrays(rows.columns, schema=pa.schema(fields))


def _types_of(rows: pa.Table) -> dict[str, pa.DataType]:
    return dict(zip(rows.column_names, rows.schema.types, strict=True))
