"""One commit in the making: rows to add, rows to take away, and the change files that explain them."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap64

from tailrace.base.failpoints import failpoint
from tailrace.crypto import table_encryption
from tailrace.delta.files import deletion_vectors, statistics
from tailrace.delta.files.reader import Reader, RowNumbers, StoredReader
from tailrace.delta.files.writer import FileWriter
from tailrace.delta.log import commit_times
from tailrace.delta.log.actions import DataFile, Metadata, Protocol, now_in_milliseconds
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.features import (
    DELETION_VECTORS_PROPERTY,
    EMPTY_PARTITION_VALUES,
    protocol_for,
    require_writable,
)
from tailrace.delta.log.retention import first_retained_version, require_unswept
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read, keeping_schema_on_read
from tailrace.delta.table import DeltaTable
from tailrace.errors import CommitConflict

logger = logging.getLogger(__name__)


class Transaction:
    """Files are written as rows come in, and become part of the table only with `commit`."""

    def __init__(self, table: DeltaTable, snapshot: Snapshot, metadata: Metadata | None = None) -> None:
        """Rows are given and read in the schema of `metadata`, which replaces the snapshot's."""
        self.table = table
        self._first_snapshot = snapshot
        self._started_at = now_in_milliseconds()
        self.data = FileWriter(table, snapshot.metadata)
        self.changes = FileWriter(table, snapshot.metadata, change_files=True)
        self.rebase(snapshot, metadata or snapshot.metadata)
        self.removed: list[DataFile] = []
        self.masked: list[DataFile] = []
        """Files that stay, with a new deletion vector."""
        self.copied_rows = 0
        self.timestamp: int | None = None
        """Set it to give several tables' commits one time, in milliseconds. By default it is the time of the commit."""
        self._changes_data = True
        self._may_be_committed = False
        self._deletions: dict[str, BitMap64] = {}

    def rebase(self, snapshot: Snapshot, metadata: Metadata) -> None:
        """Follow another snapshot, or take other metadata. What was written so far must hold for both.

        The table keeps its encryption whatever `metadata` says, as only `maintenance.conversion` may change that.
        """
        require_writable(snapshot.protocol, snapshot.metadata, self.table.storage.location)
        metadata = keeping_schema_on_read(metadata, snapshot.metadata)
        if (
            properties := table_encryption.kept(metadata.properties, snapshot.metadata.properties)
        ) != metadata.properties:
            metadata = replace(metadata, properties=properties)
        self.snapshot = snapshot
        self.metadata = metadata
        self.data.metadata = metadata
        self.changes.metadata = metadata
        self.reader = Reader(self.table, replace(snapshot, metadata=metadata))

    @property
    def stored_reader(self) -> StoredReader:
        return StoredReader(self.table, self.reader.snapshot)

    def insert(self, rows: pa.Table) -> None:
        self.data.write(rows)

    def delete(self, file: DataFile, numbers: RowNumbers) -> None:
        self._deletions.setdefault(file.path, BitMap64()).update(deletion_vectors.to_bitmap(numbers))

    def remove(self, file: DataFile) -> None:
        self.removed.append(file)

    def rewrite(self, files: Iterable[DataFile] | None = None) -> None:
        """Store the rows of these files, or of all, afresh. The commit then changes no data, and has no feed."""
        self._changes_data = False
        for file in self.snapshot.files.values() if files is None else files:
            self.removed.append(file)
            self._copy(file, self.reader.deleted(file))

    def finish_files(self) -> None:
        """Carry out the deletions, by deletion vectors or by rewriting, and make every file durable."""
        bitmaps = {}
        for path, newly_deleted in self._deletions.items():
            file = self.snapshot.files[path]
            self.removed.append(file)
            if len(newly_deleted) == file.live_rows:
                continue
            deleted = newly_deleted | self.reader.deleted(file)
            if self.metadata.is_set(DELETION_VECTORS_PROPERTY):
                bitmaps[path] = deleted
                continue
            self._copy(file, deleted)
        self._deletions = {}
        # Start these first, so that they are encoded and uploaded while the vectors are written.
        self.data.flush()
        self.changes.flush()
        if bitmaps:
            vectors = deletion_vectors.write(self.table.storage, bitmaps)
            kept = {file.deletion_vector for path, file in self.snapshot.files.items() if path not in bitmaps}
            earlier = {vector: bitmap for vector, bitmap in self.table.last_vectors.items() if vector in kept}
            self.table.last_vectors = earlier | {vector: bitmaps[path] for path, vector in vectors.items()}
            for path, vector in vectors.items():
                file = self.snapshot.files[path]
                self.masked.append(replace(file, deletion_vector=vector, stats=statistics.loosened(file.stats)))
        self.data.wait()
        self.changes.wait()
        failpoint("all-files")

    def commit(self, operation: Operation, applications: Mapping[str, int], *, has_read: bool = False) -> Snapshot:
        """Make every file durable, and then add the entry that names them to the log.

        `applications` become `txn` actions, which hold a mirror's position. `has_read` says that the new rows depend on
        those of the table. See `Log.append` for the outcomes.
        """
        self.finish_files()
        if self.data.files or self.changes.files or self.masked:
            require_unswept(self._first_snapshot, self.snapshot, self._started_at)
        is_first = self.snapshot.version < 0
        if is_first:
            timestamp = self.timestamp or now_in_milliseconds()
            metadata = commit_times.for_first_commit(self.metadata, has_rows=bool(self.data.files))
        else:
            timestamp, metadata = commit_times.for_next_commit(
                self.table.log, self.snapshot, self.metadata, self.timestamp
            )
        is_blind = not (self.removed or has_read)
        actions = [
            operation.action(timestamp, metadata, None if is_first else self.snapshot.version, is_blind_append=is_blind)
        ]
        protocol = self._protocol(metadata)
        actions += [protocol.action()] if is_first or protocol != self.snapshot.protocol else []
        actions += [metadata.action()] if is_first or metadata != self.snapshot.metadata else []
        actions += [("txn", {"appId": name, "version": version}) for name, version in applications.items()]
        actions += [file.remove(timestamp, data_change=self._changes_data) for file in self.removed]
        actions += [file.add(data_change=self._changes_data) for file in (*self.masked, *self.data.files)]
        actions += [file.cdc() for file in self.changes.files]
        self._may_be_committed = True
        try:
            if recorder := self.table.recorder:
                committed = recorder.commit(self.table, self.snapshot, timestamp, actions)
            else:
                committed = self.table.log.append(self.snapshot, timestamp, actions)
        except CommitConflict:
            self._may_be_committed = False
            raise
        if observer := self.table.observer:
            observer.committed(committed)
        return committed

    def as_write(self, name: str, description: str, *, overwrites: bool, **parameters: object) -> Operation:
        """Describe the finished files as Spark describes a WRITE."""
        shape = {"mode": "Overwrite" if overwrites else "Append", "partitionBy": list(self.metadata.partition_columns)}
        metrics = {"numFiles": len(self.data.files), "numOutputRows": self.data.row_count}
        metrics["numOutputBytes"] = sum(file.size for file in self.data.files)
        return Operation(name, shape | parameters, metrics, description)

    def discard(self) -> None:
        """Delete the files written so far, unless the log may name them: a commit that timed out may have succeeded."""
        if self._may_be_committed:
            return
        self.discard_vectors()
        self.data.discard()
        self.changes.discard()

    def discard_vectors(self) -> None:
        for path in {deletion_vectors.path_of(file.deletion_vector) for file in self.masked if file.deletion_vector}:
            self.table.storage.delete(path)

    @contextlib.contextmanager
    def discarded_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.discard()
            raise

    def _copy(self, file: DataFile, skipped: BitMap64) -> None:
        """Write a file's rows again: as they are stored if it has schema on read, or else in `metadata`'s layout."""
        as_stored = has_schema_on_read(self.metadata)
        reader, write = (self.stored_reader, self.data.write_stored) if as_stored else (self.reader, self.data.write)
        for rows in reader.rows_except(file, deletion_vectors.to_rows(skipped)):
            write(rows)
            self.copied_rows += len(rows)

    def _protocol(self, metadata: Metadata) -> Protocol:
        snapshot = self.snapshot
        earlier: Iterable[DataFile] = ()
        if metadata.schema.types != snapshot.metadata.schema.types:
            earlier = self.table.retained_schemas.since(first_retained_version(snapshot), snapshot)
        protocol = protocol_for(
            metadata, self.data.files, snapshot.protocol if snapshot.version >= 0 else None, earlier
        )
        if EMPTY_PARTITION_VALUES in protocol.reader_features - self.snapshot.protocol.reader_features:
            logger.warning(
                "%s has an empty string as a partition value, which other Delta readers would take for NULL."
                " They will refuse this table from now on.",
                self.metadata.name,
            )
        return protocol
