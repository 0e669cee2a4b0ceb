"""The apply side of an incremental snapshot.

Chunks and the log's changes are both committed as upserts. Upserts do not remove the rows that were deleted at the
source before the snapshot began. So a re-read notes every key that a chunk or the log shows, and deletes all other rows
at its end. That last step is called the sweep.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace.base.fingerprints import keys_of, width_of
from tailrace.delta.files import parquet
from tailrace.delta.files.deletion_vectors import to_rows
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import Metadata
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.merge import Merge
from tailrace.index.key_index import KeyIndex
from tailrace.index.key_map import NONE, KeyMap
from tailrace.stream.lifecycle import IncrementalProgress
from tailrace.stream.messages import SnapshotRows
from tailrace.stream.positions import Position
from tailrace_sinks.mirror.merge.applier import RowTarget, slices
from tailrace_sinks.mirror.merge.net_changes import AdjustedKey, ReplicaDiverged
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer

_SEEN_FOLDER = "_tailrace/scan"
_CURSOR_PURPOSE = "scan cursor"
_PART_BYTES = 16 * 2**20


class IncrementalSnapshot:
    def __init__(
        self,
        table: DeltaTable,
        metadata: Metadata,
        key: tuple[str, ...],
        progress: IncrementalProgress,
        description: str,
    ) -> None:
        self._storage = table.storage
        self._secret = table.key_for(metadata)
        self._key = key
        self.progress = progress
        self.description = description
        self.saved = progress
        self.read_at = 0
        """When the latest chunk was read, as `ChunkEnd` says. It is 0 if none has come since the process started."""
        self.sweeps = False
        """Set if the table had rows before, and so needs a sweep.

        The seen keys then go to files, which outlast a crash.
        """
        self._id = uuid.uuid4().hex
        self._parts = list[str]()

    @classmethod
    def restored(cls, table: DeltaTable, metadata: Metadata, key: tuple[str, ...], saved: Mapping[str, Any]) -> Self:
        cursor = saved["cursor"]
        secret = table.key_for(metadata)
        cursor = secret.decrypt_text(cursor, _CURSOR_PURPOSE).decode() if cursor and secret else cursor
        progress = IncrementalProgress(cursor, saved["is_read"], Position.from_json(saved["ceiling"]))
        snapshot = cls(table, metadata, key, progress, saved["description"])
        snapshot.sweeps = saved["sweeps"]
        snapshot._id = saved["id"]
        snapshot._parts = [name for name in table.storage.list(_SEEN_FOLDER) if name.startswith(snapshot._id)]
        # If a file of seen keys is lost, the sweep would delete rows that the source still has.
        if len(snapshot._parts) < saved["parts"]:
            raise ReplicaDiverged("the notes of its unfinished re-read are gone")
        return snapshot

    def to_json(self) -> dict[str, Any]:
        progress = self.progress
        secret = self._secret
        cursor = (
            secret.encrypt_to_text(progress.cursor.encode(), _CURSOR_PURPOSE)
            if progress.cursor and secret
            else progress.cursor
        )
        own = {"id": self._id, "description": self.description, "sweeps": self.sweeps, "parts": len(self._parts)}
        return own | {
            "cursor": cursor,
            "is_read": progress.is_read,
            "ceiling": progress.high_watermark.to_json(),
        }

    def require_distinct_keys(self, chunk: SnapshotRows) -> None:
        """Raise an error if a key was adjusted to fit its type.

        It may equal another, whose row an upsert would replace.
        """
        if any(map(chunk.adjusted.get, self._key)):
            raise AdjustedKey

    def note_seen(self, buffer: RowBuffer) -> None:
        """Store the buffer's keys as seen. Call this before the commit, because a replay skips committed rows."""
        for keys in _joined(buffer.key_columns()) if self.sweeps else ():
            name = f"{self._id}-{uuid.uuid4().hex}.parquet"
            path = f"{_SEEN_FOLDER}/{name}"
            self._storage.put(path, parquet.encode(keys, path, self._secret, with_statistics=False))
            self._parts.append(name)

    def sweep(self, index: KeyIndex, merge: Merge) -> None:
        delete_unseen(index, self._key, self._seen(), merge)

    def _seen(self) -> Iterator[pa.Table]:
        for name in self._parts:
            with parquet.opened(self._storage, f"{_SEEN_FOLDER}/{name}", self._secret) as file:
                yield file.read(use_threads=False)


def delete_seen_keys(table: DeltaTable) -> None:
    for name in table.storage.list(_SEEN_FOLDER):
        table.storage.delete(f"{_SEEN_FOLDER}/{name}")


def delete_unseen(
    index: KeyIndex, key: tuple[str, ...], seen: Iterable[pa.Table | pa.RecordBatch], target: RowTarget
) -> None:
    unseen = index.unfound(keys_of(rows, key) for rows in seen)
    for part in slices(index.row_bytes(unseen)):
        target.delete(index.places(unseen[part]), index.take(unseen[part]))


def delete_unkeyed(reader: Reader, key: tuple[str, ...], merge: Merge) -> None:
    """Delete the rows whose key is NULL or a duplicate, as can happen under a new key. Upserts could not find them."""
    taken = KeyMap(width_of(reader.schema, key))
    for file in reader.snapshot.files.values():
        keys = pa.concat_tables([reader.schema.empty_table().select(key), *reader.live_rows(file, key)])
        unfit = np.logical_or.reduce([np.asarray(column.is_null()) for column in keys.columns])
        if not unfit.all():
            unfit[~unfit] = taken.append(keys_of(keys.drop_null(), key)) != NONE
        if unfit.any():
            numbers = np.setdiff1d(np.arange(file.stored_rows), to_rows(reader.deleted(file)))[unfit]
            merge.delete([(file, numbers)], pa.concat_tables(reader.rows_at(file, numbers)))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _PART_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting = []
            size = 0
    if waiting:
        yield pa.Table.from_batches(waiting)
