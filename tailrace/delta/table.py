"""One Delta table: its log, its key and its data files."""

import contextlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol, Self

import pyarrow as pa
from pyroaring import BitMap64

from tailrace.base import formats
from tailrace.crypto import table_encryption
from tailrace.crypto.keys import Key, create_table_key, load_table_key, note_first_signed_version
from tailrace.crypto.table_encryption import ENCRYPTION_PROPERTY
from tailrace.crypto.value_hashes import Hasher
from tailrace.delta.log import commit_times
from tailrace.delta.log.actions import Action, DataFile, DeletionVector, Metadata, now_in_milliseconds
from tailrace.delta.log.column_changes import ColumnChanges
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.entry_writer import Notices
from tailrace.delta.log.features import protocol_for
from tailrace.delta.log.layout import Layout
from tailrace.delta.log.log import Log
from tailrace.delta.log.retained_schemas import RetainedSchemas
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.schema.types import to_schema_string
from tailrace.errors import DamagedData, NotFound, UnsupportedTable
from tailrace.storage.base import Storage


class FileObserver(Protocol):
    """Is told of what is written through a `DeltaTable`, on any thread."""

    def file_written(self, table: "DeltaTable", metadata: Metadata, file: DataFile, stored: pa.Table) -> None:
        """`stored` has the data file's own columns. The file may never be committed."""

    def committed(self, snapshot: Snapshot) -> None: ...


class CommitRecorder(Protocol):
    """Makes the commits of a `Transaction` in its place, and so can add to them. A table's history is kept this way."""

    def commit(self, table: "DeltaTable", earlier: Snapshot, timestamp: int, actions: Sequence[Action]) -> Snapshot:
        """Like `Log.append`."""


class Masking(Protocol):
    """Knows which of a table's stored values must no longer be shown."""

    @property
    def hasher(self) -> Hasher | None: ...

    def applies_to(self, metadata: Metadata) -> bool:
        """Whether a later version could mask any column of this one."""

    def shown(self, metadata: Metadata, latest: Metadata, between: Callable[[], Sequence[Metadata]]) -> Metadata:
        """Return a version's metadata with its masks. `between` gives the changes of the columns from then on."""


class DeltaTable:
    def __init__(self, storage: Storage, master_key: Callable[[], Key], notices: Notices | None = None) -> None:
        """`master_key` is called only for an encrypted table."""
        self.storage = storage
        self.log = Log(storage, lambda: self.key, notices)
        self._master_key = master_key
        self._loaded_key: Key | None = None
        self.retained_schemas = RetainedSchemas(self.log)
        self.column_changes = ColumnChanges(self.log)
        self.observer: FileObserver | None = None
        self.recorder: CommitRecorder | None = None
        self.masking: Masking | None = None
        self.mirrored_as = ("", "")
        """For the labels of metrics: the source that writes through this object, and its name for the table."""
        self.last_vectors: Mapping[DeletionVector, BitMap64] = {}
        """The deletion vectors that were last written or indexed through this object, for commits to build on."""

    @classmethod
    def create(
        cls,
        storage: Storage,
        master_key: Callable[[], Key],
        name: str,
        layout: Layout,
        properties: Mapping[str, str] | None = None,
        *,
        encrypted: bool,
    ) -> Self:
        timestamp = now_in_milliseconds()
        blank = Metadata(str(uuid.uuid4()), to_schema_string(pa.schema([])), name=name, created_at=timestamp)
        encryption = table_encryption.for_new_table(encrypted=encrypted)
        metadata = layout.applied_to(blank, {**(properties or {}), **encryption})
        metadata = commit_times.for_first_commit(metadata, has_rows=False)
        if encrypted:
            create_table_key(storage, master_key())
        operation = Operation("CREATE TABLE", {"partitionBy": list(layout.partition_columns)})
        table = cls(storage, master_key)
        info = operation.action(timestamp, metadata, read_version=None, is_blind_append=True)
        table.log.append(None, timestamp, [info, protocol_for(metadata, [], None).action(), metadata.action()])
        return table

    def shown(self, snapshot: Snapshot, latest: Snapshot) -> Snapshot:
        """Return the version as queries, feeds and sinks must read it."""
        if not self.masking:
            return snapshot
        between = partial(self.column_changes.between, snapshot, latest)
        metadata = self.masking.shown(snapshot.metadata, latest.metadata, between)
        return snapshot if metadata is snapshot.metadata else replace(snapshot, metadata=metadata)

    def latest_for_masks(self, known: Snapshot) -> Snapshot:
        """Return the version that decides on the masks. If the later ones are damaged, only the config can."""
        if self.masking and self.masking.applies_to(known.metadata):
            with contextlib.suppress(DamagedData, NotFound, UnsupportedTable):
                return self.log.snapshot() if self.log.find_commit(known.version + 1) else known
        return known

    @property
    def hasher(self) -> Hasher:
        assert self.masking
        assert self.masking.hasher, "only a table that its warehouse has opened can hash"
        return self.masking.hasher

    def key_for(self, metadata: Metadata) -> Key | None:
        """The table's key, if it is encrypted."""
        if ENCRYPTION_PROPERTY not in metadata.properties:
            return None
        formats.TABLE_ENCRYPTION.require_readable(
            metadata.properties[ENCRYPTION_PROPERTY], f"The encryption of {self.storage.location}"
        )
        return self.key

    def key_of_file(self, metadata: Metadata, path: str) -> Key | None:
        """The table's key, if this file of that version or an earlier one is encrypted."""
        return self.key if table_encryption.is_encrypted_file(metadata.properties, path) else None

    def ensure_key(self) -> None:
        """Give a key to a table that was made without one."""
        self._loaded_key = create_table_key(self.storage, self._master_key(), is_late=True)

    def require_signatures(self, metadata: Metadata) -> None:
        """Have the key that `ensure_key` made refuse unsigned log entries from the first encrypted version on."""
        if version := table_encryption.signed_since(metadata.properties):
            note_first_signed_version(self.storage, self.key, self._master_key(), version)

    @property
    def key(self) -> Key:
        """A table has one if it is or ever was encrypted."""
        # In Python 3.11 a `cached_property` has one lock for all instances, so tables would load their keys in turn.
        if self._loaded_key is None:
            self._loaded_key = load_table_key(self.storage, self._master_key())
        return self._loaded_key
