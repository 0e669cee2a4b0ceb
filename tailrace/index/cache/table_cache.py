"""One table's entries in the cache: how they are named, filled and removed.

An entry says what a data file holds, and a data file never changes. Its name is a digest of the table's id, the file,
and the columns that it covers. Which files and rows are in the table always comes from the Delta log. So an entry is
right for every version that has its file and columns, and no other version ever asks for it.
"""

import contextlib
import hashlib
import threading
import uuid
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from tailrace.base import fingerprints, formats
from tailrace.base.fingerprints import Keys, keys_of, width_of
from tailrace.base.timers import Deadline
from tailrace.crypto.keys import Key
from tailrace.crypto.table_encryption import file_suffix, has_changed
from tailrace.delta.files.reader import Reader
from tailrace.delta.files.writer import FILE_BYTES
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.schema import partitions
from tailrace.delta.table import DeltaTable
from tailrace.index.cache import row_copy, sealed
from tailrace.index.cache.folder import DRAFT, KEYS, ROWS, RUN, CacheFolder, CacheMiss, names_in
from tailrace.index.cache.sealed import Place, SealedFile

_UNCOMMITTED_SECONDS = 3600
"""The entries of a file that was written here are kept so long for its commit."""
_MAX_COPIED_BYTES = 2 * FILE_BYTES
"""A larger file holds a few huge rows, and a copy would not make them cheaper to read."""


def file_id(file: DataFile) -> str:
    return f"{_digest(file.path)}-{file.size}"


def remove_entries_of_gone_files(folder: CacheFolder, table_id: str, snapshot: Snapshot) -> None:
    """Unlike `TableCache.committed`, this is for any process, as it need not know what the table's writer uses."""
    live = set(map(file_id, snapshot.files.values()))
    path = folder.of_table(table_id)
    for name in names_in(path):
        if not name.endswith(RUN) and live.isdisjoint(name.split(".")):
            folder.remove(path / name)


class TableCache:
    """The `FileObserver` of a binlog table. It fills the cache as files are written, and clears it as they leave."""

    def __init__(self, folder: CacheFolder, table_id: str) -> None:
        self.folder = folder
        self._table_id = table_id
        self.path = folder.of_table(table_id)
        self.key: Sequence[str] | None = None
        """The table's key columns, once they are known."""
        self.keeps_rows = any(name.endswith(ROWS) for name in names_in(self.path))
        """Whether commits are likely to need old rows, so that new files are worth a copy."""
        self._uncommitted: dict[str, Deadline] = {}
        self._lock = threading.Lock()
        fingerprints.secret(preferred=folder.secret())

    @classmethod
    def of(cls, table: DeltaTable) -> Self | None:
        return table.observer if isinstance(table.observer, cls) else None

    def file_written(self, table: DeltaTable, metadata: Metadata, file: DataFile, stored: pa.Table) -> None:
        key = self.key  # A new writer may set another meanwhile.
        if key is None or has_schema_on_read(metadata) or not set(key) <= set(metadata.schema.names):
            return
        with self._lock:
            self._uncommitted[file_id(file)] = Deadline(_UNCOMMITTED_SECONDS)
        rows = _as_read(metadata, file, stored)
        entries = Entries(self, table, metadata, key)
        entries.keep_keys(file, keys_of(rows, key))
        if self.keeps_rows:
            entries.keep_rows(file, rows)

    def committed(self, snapshot: Snapshot) -> None:
        """Remove every entry that this version has no use for."""
        if not (names := names_in(self.path)):
            return
        self.folder.touch(self._table_id)
        live = set(map(file_id, snapshot.files.values()))
        with self._lock:
            self._uncommitted = {
                id_: deadline for id_, deadline in self._uncommitted.items() if not (id_ in live or deadline.has_passed)
            }
            wanted = live | self._uncommitted.keys()
        metadata = snapshot.metadata
        has_key = self.key is not None and set(self.key) <= set(metadata.schema.names)
        keys_prefix = _keys_prefix(metadata, self.key or ()) if has_key else None
        prefixes = {ROWS: _rows_prefix(metadata), KEYS: keys_prefix}
        needs_runs = not {f"{keys_prefix}.{id_}{KEYS}" for id_ in live}.issubset(names)
        for name in names:
            prefix, _, rest = name.partition(".")
            id_, dot, suffix = rest.partition(".")
            if dot + suffix == RUN:
                is_wanted = needs_runs and prefix == keys_prefix
            else:
                is_wanted = id_ in wanted and prefix == prefixes.get((dot + suffix).removesuffix(DRAFT))
            if not is_wanted:
                self.folder.remove(self.path / name)


class Entries:
    """A table's entries for one set of columns and one key. Nothing here fails because of the cache."""

    def __init__(self, cache: TableCache, table: DeltaTable, metadata: Metadata, key: Sequence[str]) -> None:
        self.cache = cache
        # The id of an unencrypted table is known only to those who can read its files anyway.
        self._secret = table.key_for(metadata) or Key(hashlib.sha256(metadata.id.encode()).digest())
        self._width = width_of(metadata.schema, key)
        self._keys_prefix = _keys_prefix(metadata, key)
        self._rows_prefix = _rows_prefix(metadata)
        self._copy_sizes: dict[str, int] = {}
        """The room that each copy which did not fit would take, so that its file is not read again in vain."""

    def keys(self, file: DataFile) -> Keys | None:
        try:
            return np.frombuffer(SealedFile(self._keys_place(file)).block(0), np.uint64).reshape(-1, self._width)
        except CacheMiss:
            return None

    def keep_keys(self, file: DataFile, keys: Keys) -> None:
        size = sealed.sealed_size(keys.nbytes, 1)
        with contextlib.suppress(CacheMiss), sealed.writing(self._keys_place(file), size) as writer:
            writer.append(keys)

    def remove_keys(self, file: DataFile) -> None:
        self._keys_place(file).remove()

    def runs(self) -> Iterator[Place]:
        names = names_in(self.cache.path)
        return (self._place(name) for name in names if name.startswith(self._keys_prefix) and name.endswith(RUN))

    def new_run(self) -> Place:
        return self._place(f"{self._keys_prefix}.{uuid.uuid4().hex}{RUN}")

    def copy(self, file: DataFile) -> SealedFile | None:
        try:
            return SealedFile(self._rows_place(file))
        except CacheMiss:
            return None

    def has_room_for_copy(self, file: DataFile) -> bool:
        size = self._copy_sizes.get(file.path, file.size)
        return size <= _MAX_COPIED_BYTES and self.cache.folder.has_room(ROWS, size)

    def keep_rows(self, file: DataFile, rows: pa.Table) -> None:
        self._copy_sizes[file.path] = row_copy.copy_size(rows)
        if self._copy_sizes[file.path] <= _MAX_COPIED_BYTES:
            with contextlib.suppress(CacheMiss):
                row_copy.write_copy(self._rows_place(file), rows)
                del self._copy_sizes[file.path]

    def read_and_keep_rows(self, reader: Reader, file: DataFile) -> pa.Table:
        rows = pa.concat_tables(reader.rows_except(file, np.empty(0, np.int64)))
        self.keep_rows(file, rows)
        return rows

    def _keys_place(self, file: DataFile) -> Place:
        return self._place(f"{self._keys_prefix}.{file_id(file)}{KEYS}")

    def _rows_place(self, file: DataFile) -> Place:
        return self._place(f"{self._rows_prefix}.{file_id(file)}{ROWS}")

    def _place(self, name: str) -> Place:
        return Place(self.cache.folder, self.cache.path / name, self._secret)


def _rows_prefix(metadata: Metadata) -> str:
    return _digest(f"{_table_of(metadata)} {metadata.schema_string}")


def _keys_prefix(metadata: Metadata, key: Sequence[str]) -> str:
    """A table's keys stay valid when its other columns change. Hashed keys are valid only with their secret."""
    columns = [(metadata.physical_names[name], str(metadata.schema.field(name).type)) for name in key]
    secret = fingerprints.secret().hex() if width_of(metadata.schema, key) == 2 else ""
    return _digest(f"{_table_of(metadata)} {columns or metadata.schema_string} {secret}")


def _table_of(metadata: Metadata) -> str:
    """A change of encryption changes the entries' secret, so all earlier ones must go."""
    kind = file_suffix(metadata.properties) if has_changed(metadata.properties) else ""
    return f"{formats.CACHE.version} {metadata.id}{kind}"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _as_read(metadata: Metadata, file: DataFile, stored: pa.Table) -> pa.Table:
    """Return a new file's rows as a `Reader` would give them: by their columns' names, with the partition values."""

    def column(physical: str, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
        if physical not in file.partition_values:
            return stored[physical]
        return pa.repeat(partitions.parse_value(file.partition_values[physical], kind, keep_empty=True), len(stored))

    columns = list(map(column, metadata.physical_names.values(), metadata.schema.types))
    return pa.Table.from_arrays(columns, schema=metadata.schema)
