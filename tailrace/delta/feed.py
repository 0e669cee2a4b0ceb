"""The change feed: each commit's cdc files if it has any, and otherwise its adds and removes."""

from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa

from tailrace.delta.actions import DataFile
from tailrace.delta.deletion_vectors import to_rows
from tailrace.delta.log import Commit
from tailrace.delta.reader import Reader
from tailrace.delta.schema import CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound, UsageError

_TIMESTAMP = pa.timestamp("us", "UTC")


class Feed:
    """The changes from `start` to `end`, both included, in the schema of the last. `end` is the latest by default."""

    def __init__(self, table: DeltaTable, start: int | datetime, end: int | datetime | None = None) -> None:
        log = table.log
        first = log.version_since(start) if isinstance(start, datetime) else start
        snapshot = log.snapshot(log.version_at(end) if isinstance(end, datetime) else end)
        existing = log.versions()
        # The version to come is allowed, so that a reader who is up to date gets no rows rather than an error.
        if not existing.start <= first <= existing.stop:
            raise NotFound(
                f"The table at {table.storage.location} has no version {first}.",
                f"Its log holds versions {existing[0]} to {existing[-1]}.",
            )
        if isinstance(start, int) and isinstance(end, int) and start > end:
            raise UsageError(f"The feed cannot start at version {start} and end at {end}.", "Swap the two.")
        self.versions = range(first, snapshot.version + 1)
        self._reader = Reader(table, snapshot)
        feed_fields = {CHANGE_TYPE: pa.string(), COMMIT_VERSION: pa.int64(), COMMIT_TIMESTAMP: _TIMESTAMP}
        self.schema = pa.schema([*self._reader.schema, *pa.schema(feed_fields)])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for version in self.versions:
            commit = self._reader.table.log.commit(version)
            for rows in changes_of(commit, self._reader):
                stamps = pa.scalar(version, pa.int64()), pa.scalar(commit.timestamp * 1000, _TIMESTAMP)
                columns = [*rows.columns, *(pa.repeat(stamp, len(rows)) for stamp in stamps)]
                yield from pa.Table.from_arrays(columns, schema=self.schema).to_batches()


def changes_of(commit: Commit, reader: Reader) -> Iterator[pa.Table]:
    """One commit's rows in the reader's schema, each with its `_change_type`."""
    if change_files := commit.bodies("cdc"):
        for body in change_files:
            yield from reader.live_rows(DataFile.from_body(body), [*reader.schema.names, CHANGE_TYPE])
        return
    removed, added = (_changed_files(commit, kind) for kind in ("remove", "add"))
    for change, files, counterparts in (("delete", removed, added), ("insert", added, removed)):
        for path, file in files.items():
            if path in counterparts:
                # The file stayed, and only its deletion vector changed.
                parts = reader.rows_at(file, to_rows(reader.deleted(counterparts[path]) - reader.deleted(file)))
            else:
                parts = reader.live_rows(file)
            for rows in parts:
                yield rows.append_column(CHANGE_TYPE, pa.repeat(change, len(rows)))


def _changed_files(commit: Commit, kind: str) -> dict[str, DataFile]:
    files = (DataFile.from_body(body) for body in commit.bodies(kind) if body.get("dataChange", True))
    return {file.path: file for file in files}
