"""Turning a table's encryption or deletion vectors on or off, in one commit that changes no row."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from tailrace.base import liveness
from tailrace.crypto import table_encryption
from tailrace.delta.files.reader import Reader, StoredReader
from tailrace.delta.files.writer import FILE_BYTES, FileWriter
from tailrace.delta.log import commit_times, masked_feed
from tailrace.delta.log.actions import DataFile, Metadata, now_in_milliseconds
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.features import (
    DELETION_VECTORS,
    DELETION_VECTORS_PROPERTY,
    TYPE_WIDENING,
    WIDENING_PROPERTY,
    protocol_for,
    require_writable,
    without_features,
)
from tailrace.delta.log.retained_schemas import WIDENED_APPLICATION
from tailrace.delta.log.retention import first_retained_version, require_unswept
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.schema.types import physical_name, to_schema_string, widened_types, without_widenings
from tailrace.delta.table import DeltaTable
from tailrace.errors import CommitConflict, StorageError
from tailrace.storage.read_ahead import read_ahead


@dataclass(frozen=True)
class Choices:
    """How a table is to be stored. None leaves a choice as it is."""

    encryption: bool | None = None
    deletion_vectors: bool | None = None

    def unmet_by(self, snapshot: Snapshot) -> "Choices":
        """Return those of the choices that differ from the table."""
        is_encrypted = table_encryption.is_encrypted(snapshot.metadata.properties)
        is_on = snapshot.metadata.is_set(DELETION_VECTORS_PROPERTY)
        are_vectors_met = is_on if self.deletion_vectors else not (is_on or _has_vectors_to_drop(snapshot))
        return Choices(
            None if self.encryption == is_encrypted else self.encryption,
            None if are_vectors_met else self.deletion_vectors,
        )

    def __bool__(self) -> bool:
        return self.encryption is not None or self.deletion_vectors is not None

    def __str__(self) -> str:
        given = {"encryption": self.encryption, "deletion vectors": self.deletion_vectors}
        return " and ".join(f"{name} {'on' if it else 'off'}" for name, it in given.items() if it is not None)


class _Copy(NamedTuple):
    old: Sequence[DataFile]
    new: Sequence[DataFile]


class Conversion:
    """Rewrites the files that do not fit the choices, and commits them together with the new metadata and protocol.

    Until that commit the table is as it was, so an interruption leaves only orphans. The commit adds nothing to the
    feed. If another writer commits first, `commit` can be called again, and rewrites only what that writer touched.

    As with Delta's DROP FEATURE, a feature leaves the protocol only if no file of the new version needs it. Deletion
    vectors may have to stay for a while: see `masked_feed`.

    Use it in a `with` block, which deletes the files that were not committed.
    """

    def __init__(
        self,
        table: DeltaTable,
        choices: Choices,
        user: str | None = None,
        is_dropped: Callable[[Metadata, str], bool] = lambda *_: False,
    ) -> None:
        """`is_dropped` tells a managed table's dropped columns from its hidden ones, by their physical names."""
        self._table = table
        self._is_dropped = is_dropped
        self._choices = choices
        self._user = user
        self._copies: list[_Copy] = []
        self._copied_at: Snapshot | None = None
        """The version on which the oldest of the copies was begun."""
        self._started_at = now_in_milliseconds()

    def __enter__(self) -> "Conversion":
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(StorageError):
            self._keep_copies([])

    def commit(self, snapshot: Snapshot, amend: Callable[[Metadata], Metadata] = lambda it: it) -> Snapshot:
        """Commit the version after `snapshot`, unless that meets the choices. `amend` changes further metadata."""
        if not (choices := self._choices.unmet_by(snapshot)):
            return snapshot
        table = self._table
        require_writable(snapshot.protocol, snapshot.metadata, table.storage.location)
        if choices.encryption:
            table.ensure_key()
        dropped = _dropped_features(snapshot, choices)
        metadata = amend(_converted(snapshot, choices, dropped))
        rewrites_all = choices.encryption is not None or TYPE_WIDENING in dropped
        old = [it for it in snapshot.files.values() if rewrites_all or (it.deletion_vector and dropped)]
        new = self._copies_of(old, snapshot, metadata)
        needed_until = _vectors_needed_until(table, snapshot) if DELETION_VECTORS in dropped else 0
        dropped -= {DELETION_VECTORS} if needed_until else set()

        timestamp, metadata = commit_times.for_next_commit(table.log, snapshot, metadata, None)
        metrics = {"numRemovedFiles": len(old), "numAddedFiles": len(new)}
        operation = Operation("SET TBLPROPERTIES", {}, metrics, f"Turned {choices}", self._user)
        actions = [operation.action(timestamp, metadata, snapshot.version, is_blind_append=False)]
        protocol = protocol_for(metadata, new, without_features(snapshot.protocol, dropped))
        actions += [protocol.action()] if protocol != snapshot.protocol else []
        actions += [metadata.action(), *masked_feed.mark(needed_until)]
        if TYPE_WIDENING in dropped:
            actions += [("txn", {"appId": WIDENED_APPLICATION, "version": snapshot.version + 1})]
        actions += [file.remove(timestamp, data_change=False) for file in old]
        actions += [file.add(data_change=False) for file in new]
        copies = self._copies
        self._copies = []  # After any other error the log may name them.
        try:
            committed = table.log.append(snapshot, timestamp, actions)
        except CommitConflict:
            self._copies = copies
            raise
        if table.observer:
            table.observer.committed(committed)
        with contextlib.suppress(StorageError):  # Upkeep makes up for it, as after a crash.
            table.require_signatures(metadata)
        return committed

    def _copies_of(self, files: Sequence[DataFile], snapshot: Snapshot, metadata: Metadata) -> list[DataFile]:
        current = {(file.path, file.deletion_vector) for file in files}
        is_same_table = self._copied_at is not None and self._copied_at.metadata == snapshot.metadata
        self._keep_copies(
            [it for it in self._copies if is_same_table and current >= {(f.path, f.deletion_vector) for f in it.old}]
        )
        if not (self._copies and self._copied_at):
            self._copied_at = snapshot
        copied = {file.path for copy in self._copies for file in copy.old}
        is_dropped = partial(self._is_dropped, metadata)
        for batch in _batches_of(file for file in files if file.path not in copied):
            self._copies.append(_Copy(batch, _rewritten(self._table, batch, snapshot, metadata, is_dropped)))
        require_unswept(self._copied_at, snapshot, self._started_at)
        return [file for copy in self._copies for file in copy.new]

    def _keep_copies(self, kept: list[_Copy]) -> None:
        spare = {file.path for copy in self._copies for file in copy.new}
        self._copies = kept
        self._table.storage.delete_all(sorted(spare - {file.path for copy in kept for file in copy.new}))


def _has_vectors_to_drop(snapshot: Snapshot) -> bool:
    """If only the change feed still needs the feature, it is left to upkeep."""
    if DELETION_VECTORS not in snapshot.protocol.reader_features:
        return False
    return not masked_feed.is_retained(snapshot) or any(file.deletion_vector for file in snapshot.files.values())


def _dropped_features(snapshot: Snapshot, choices: Choices) -> frozenset[str]:
    """Type widening goes too when a table is made fit for other readers, as few of them know it."""
    dropped = {DELETION_VECTORS} if choices.deletion_vectors is False else set()
    was_open = not table_encryption.is_encrypted(snapshot.metadata.properties)
    if choices.encryption is False or (dropped and was_open and not choices.encryption):
        dropped.add(TYPE_WIDENING)
    return snapshot.protocol.reader_features & dropped


def _vectors_needed_until(table: DeltaTable, snapshot: Snapshot) -> int:
    """Return the version for `masked_feed.mark`, or 0 if no retained feed needs them. Release 0.1.0 left no marks."""
    if masked_feed.is_retained(snapshot):
        return snapshot.applications[masked_feed.MASKED_FEED_APPLICATION]
    first_retained = first_retained_version(snapshot)
    for version in reversed(commit_times.versions_without(table.log, snapshot)):
        if version < first_retained or not (commit := table.log.find_commit(version)):
            break
        liveness.tick()
        if (until := masked_feed.needed_until(commit.actions, version)) > first_retained:
            return until
    return 0


def _converted(snapshot: Snapshot, choices: Choices, dropped: frozenset[str]) -> Metadata:
    metadata = snapshot.metadata
    properties = dict(metadata.properties)
    if choices.encryption is not None:
        properties = table_encryption.changed(properties, snapshot.version + 1, encrypted=choices.encryption)
    if choices.deletion_vectors is not None:
        properties[DELETION_VECTORS_PROPERTY] = str(choices.deletion_vectors).lower()
    if TYPE_WIDENING in dropped:
        properties.pop(WIDENING_PROPERTY, None)
        schema = pa.schema(map(without_widenings, metadata.stored_schema))
        metadata = replace(metadata, schema_string=to_schema_string(schema))
    return replace(metadata, properties=properties)


def _batches_of(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """Keep the order in which the files were written, so that the bounds of ascending keys stay narrow."""
    batch: list[DataFile] = []
    size = 0
    for file in sorted(files, key=lambda file: file.modified_at):
        batch.append(file)
        size += file.size
        if size >= FILE_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _rewritten(
    table: DeltaTable,
    files: Sequence[DataFile],
    snapshot: Snapshot,
    metadata: Metadata,
    is_dropped: Callable[[str], bool],
) -> list[DataFile]:
    as_stored = has_schema_on_read(snapshot.metadata)
    reader = (StoredReader if as_stored else Reader)(table, snapshot)
    writer = FileWriter(table, metadata)
    try:
        for rows in read_ahead(table.storage, map(reader.live_rows, files)):
            if as_stored:
                writer.write_stored(_widened(_without_dropped(rows, metadata, is_dropped), snapshot.metadata, metadata))
            else:
                writer.write(rows)
        writer.flush()
        writer.wait()
    except BaseException:
        writer.discard()
        raise
    return writer.files


def _without_dropped(stored: pa.Table, metadata: Metadata, is_dropped: Callable[[str], bool]) -> pa.Table:
    """Whoever drops a column and then opens the table does not mean to publish that column."""
    kept = stored.drop_columns(list(filter(is_dropped, stored.column_names)))
    if kept.num_columns > len(metadata.partition_columns):
        return kept
    # A Parquet file without columns would have no rows.
    column = next(it for it in metadata.schema if it.name not in metadata.partition_columns)
    return kept.append_column(metadata.physical_names[column.name], pa.nulls(len(stored), column.type))


def _widened(stored: pa.Table, before: Metadata, after: Metadata) -> pa.Table:
    """Carry out the widenings that the new metadata no longer records. Other values stay as they were loaded."""
    for earlier, column in zip(before.stored_schema, after.stored_schema, strict=True):
        name = physical_name(column)
        if name in stored.column_names and not widened_types(column) and stored[name].type in widened_types(earlier):
            stored = stored.set_column(stored.column_names.index(name), name, stored[name].cast(column.type))
    return stored
