"""The change feed: each commit's cdc files if it has any, and otherwise its adds and removes."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import pyarrow as pa

from tailrace.delta.cdf import foreign_commits
from tailrace.delta.cdf.backfills import backfilled_rows, is_backfill
from tailrace.delta.files.deletion_vectors import to_rows
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.log import Commit
from tailrace.delta.schema.types import CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION, with_change_type
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound, UsageError

_STAMPS = pa.schema({COMMIT_VERSION: pa.int64(), COMMIT_TIMESTAMP: pa.timestamp("us", "UTC")})


class Feed:
    """The changes from `start` to `end`, both included, in the schema of the last. `end` is the latest by default."""

    def __init__(self, table: DeltaTable, start: int | datetime, end: int | datetime | None = None) -> None:
        log = table.log
        first = log.version_since(start) if isinstance(start, datetime) else start
        snapshot = log.snapshot(log.version_at(end) if isinstance(end, datetime) else end)
        existing = log.versions()
        # The version to come is allowed, so that a reader who is up to date gets no rows rather than an error.
        if 0 <= first < log.folder.start():
            raise log.no_such_version(first)
        if not existing.start <= first <= existing.stop:
            raise NotFound(
                f"The table at {table.storage.location} has no version {first}.",
                f"Its log holds versions {existing[0]} to {existing[-1]}.",
            )
        if isinstance(start, int) and isinstance(end, int) and start > end:
            raise UsageError(f"The feed cannot start at version {start} and end at {end}.", "Swap the two.")
        self.versions = range(first, snapshot.version + 1)
        latest = snapshot if snapshot.version == existing[-1] else table.latest_for_masks(snapshot)
        self._reader = Reader(table, table.shown(snapshot, latest))
        self.schema = pa.schema([*self._reader.schema, (CHANGE_TYPE, pa.string()), *_STAMPS])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        log = self._reader.table.log
        metadata: Metadata | None = None  # That of the current version. Only other engines' commits need it.
        for version in self.versions:
            commit = log.commit(version)
            for body in commit.bodies("metaData"):
                metadata = Metadata.from_body(body)
            if commit.is_foreign:
                metadata = metadata or log.snapshot(version).metadata
            for rows in changes_of(commit, self._reader, metadata=metadata):
                yield from stamped(rows, commit).to_batches()


def stamped(rows: pa.Table, commit: Commit) -> pa.Table:
    """Add the columns `_commit_version` and `_commit_timestamp`."""
    for field, value in zip(_STAMPS, (commit.version, commit.timestamp * 1000), strict=True):
        rows = rows.append_column(field, pa.repeat(pa.scalar(value, field.type), len(rows)))
    return rows


def changes_of(
    commit: Commit,
    reader: Reader,
    earlier: Reader | None = None,
    extra: Sequence[str] = (),
    metadata: Metadata | None = None,
) -> Iterator[pa.Table]:
    """One commit's rows in the reader's schema, each with its `_change_type`, and any `extra` columns of change files.

    `earlier` reads the files that it removes. `metadata` is that of the commit's version, if the reader's is not.
    """
    change_files = commit.bodies("cdc")
    if commit.is_foreign:
        if not change_files and foreign_commits.changed_no_row(commit):
            return
        _require_readable(commit, metadata or reader.snapshot.metadata, reader, earlier or reader)
    if change_files:
        for body in change_files:
            yield from reader.live_rows(DataFile.from_body(body), [*reader.schema.names, CHANGE_TYPE, *extra])
        return
    if is_backfill(commit):
        for before, after in backfilled_rows(commit, reader):
            yield with_change_type(before, "update_preimage")
            yield with_change_type(after, "update_postimage")
        return
    removed, added = (_changed_files(commit, kind) for kind in ("remove", "add"))
    if reader.snapshot.metadata.partition_columns and not all(file.partition_values for file in removed.values()):
        # A `remove` need not repeat what the `add` said of the file.
        known = reader.table.log.snapshot(commit.version - 1).files
        removed = {path: known.get(path, file) for path, file in removed.items()}
    sides = ("delete", earlier or reader, removed, added), ("insert", reader, added, removed)
    for change, side, files, counterparts in sides:
        for path, file in files.items():
            if path in counterparts:
                # The file stayed, and only its deletion vector changed.
                parts = side.rows_at(file, to_rows(side.deleted(counterparts[path]) - side.deleted(file)))
            else:
                parts = side.live_rows(file)
            for rows in parts:
                yield with_change_type(rows, change)


def _require_readable(commit: Commit, metadata: Metadata, reader: Reader, earlier: Reader) -> None:
    location = reader.table.storage.location
    removed, added = (_changed_files(commit, kind) for kind in ("remove", "add"))
    if added or commit.bodies("cdc"):
        foreign_commits.require_same_columns(commit.version, metadata, reader.snapshot.metadata, location)
    if removed and not commit.bodies("cdc"):
        before = reader.table.log.snapshot(commit.version - 1).metadata if commit.bodies("metaData") else metadata
        foreign_commits.require_same_columns(commit.version, before, earlier.snapshot.metadata, location)
        if added.keys() - removed.keys():
            foreign_commits.require_recorded(commit, metadata, location)


def _changed_files(commit: Commit, kind: str) -> dict[str, DataFile]:
    files = (DataFile.from_body(body) for body in commit.bodies(kind) if body.get("dataChange", True))
    return {file.path: file for file in files}
