"""Taking values out of the files of earlier versions, without changing which files the log names.

The log cannot be rewritten in one step, and deletion vectors and sinks count a file's rows. So a file is replaced by
one with as many rows, which lies under REPLACEMENTS. An erased row is NULL in all of the table's columns there, and has
a mark in the column ERASED. The original is then deleted.

Tailrace's readers open the replacement if the original is missing, and leave out the marked rows. Other Delta readers
only find a file missing, as after a VACUUM, and fail. So no file of the latest version may be replaced: `purge`
rewrites those first, and `close_versions` keeps them from coming back.
"""

import contextlib
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base.failpoints import failpoint
from tailrace.delta.files import parquet
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.log.actions import Metadata, now_in_milliseconds
from tailrace.delta.log.commit_info import ERASE, Operation
from tailrace.delta.log.retention import ORPHANS_APPLICATION, REPLACEMENTS
from tailrace.delta.log.snapshot import ERASED_APPLICATION, ERASED_SINCE_APPLICATION, ERASED_UNTIL_APPLICATION, Snapshot
from tailrace.delta.maintenance.vacuum import batches_of
from tailrace.delta.schema.types import CHANGE_TYPE, ERASED, UPDATE_NUMBER
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import between_commits
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import DamagedData

CHANGE_LABELS = CHANGE_TYPE, UPDATE_NUMBER


class ErasedRows(NamedTuple):
    numbers: RowNumbers
    marks: NDArray[np.int64]


def close_versions(
    table: DeltaTable,
    known: Snapshot,
    first: int,
    description: str,
    user: str | None,
    last: int | None = None,
    *,
    sweeps: bool = False,
) -> Snapshot:
    """Commit that files of the versions from `first` to `last`, or up to `known`, are about to be replaced.

    After that no RESTORE brings them back, and no compaction that has read them commits. With `sweeps`, no write that
    is under way commits either, so the files that no commit names can be deleted.
    """

    def commit(latest: Snapshot) -> Snapshot:
        earlier = latest.applications
        marks = {
            ERASED_APPLICATION: latest.version + 1,
            ERASED_SINCE_APPLICATION: first,
            ERASED_UNTIL_APPLICATION: known.version - 1 if last is None else last,
        }
        if sweeps:
            marks[ORPHANS_APPLICATION] = max(now_in_milliseconds(), earlier.get(ORPHANS_APPLICATION, 0) + 1)
        return Transaction(table, latest).commit(Operation(ERASE, description=description, user=user), marks)

    return between_commits(table, known, commit, lambda: None)


def write_replacement(
    table: DeltaTable, metadata: Metadata, path: str, erased: ErasedRows, labels: Container[str]
) -> None:
    """Write the file's replacement. It can be repeated, and added to.

    An erased row keeps the `labels`, which say what kind of change it was.
    """
    key = table.key_of_file(metadata, path)
    with unless_vacuumed(table, path):
        with parquet.opened(table.storage, path, key) as source:
            rows = source.read(use_threads=False)
        marks = np.full(len(rows), -1)
        if ERASED in rows.column_names:
            marks[:] = rows[ERASED].fill_null(-1).to_numpy()
        marks[erased.numbers] = erased.marks
        kept = pa.array(np.arange(len(rows)), mask=marks >= 0)
        names = [name for name in rows.column_names if name != ERASED]
        columns = [rows[name] if name in labels else rows[name].take(kept) for name in names]
        fields = [rows.schema.field(name).with_nullable(nullable=True) for name in names]
        schema = pa.schema([*fields, (ERASED, pa.int64())])
        put_replacement(table, metadata, path, pa.table([*columns, pa.array(marks, mask=marks < 0)], schema=schema))


def put_replacement(table: DeltaTable, metadata: Metadata, path: str, rows: pa.Table) -> int:
    """Return its size."""
    content = parquet.encode(rows, REPLACEMENTS + path, table.key_of_file(metadata, path), with_statistics=False)
    table.storage.put(REPLACEMENTS + path, content)
    failpoint("data-file")
    return len(content)


def delete_originals(table: DeltaTable, paths: Sequence[str]) -> None:
    for batch in batches_of(paths, lambda: None):
        table.storage.delete_all(batch)
        failpoint("vacuum-file")


def stored_columns(table: DeltaTable, metadata: Metadata, path: str) -> list[str]:
    """Return the physical names of the file's columns. There are none if it has been vacuumed."""
    with unless_vacuumed(table, path), parquet.opened(table.storage, path, table.key_of_file(metadata, path)) as source:
        return list(source.schema_arrow.names)
    return []


@contextlib.contextmanager
def unless_vacuumed(table: DeltaTable, path: str) -> Iterator[None]:
    """End the block quietly if the file is no longer stored in either form."""
    try:
        yield
    except DamagedData:
        if table.storage.existing([path]) or table.storage.existing([REPLACEMENTS + path]):
            raise
