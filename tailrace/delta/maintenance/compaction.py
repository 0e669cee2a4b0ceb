"""Joining small files and leaving out deleted rows, in a commit that changes no data."""

import contextlib
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from tailrace.base.failpoints import failpoint
from tailrace.delta.files import deletion_vectors, statistics
from tailrace.delta.files.reader import Reader, RowNumbers, StoredReader
from tailrace.delta.files.writer import FILE_BYTES, FileWriter, is_full, largest_row_bytes
from tailrace.delta.log.actions import DataFile, now_in_milliseconds
from tailrace.delta.log.commit_info import OPTIMIZE, REORG, Operation
from tailrace.delta.log.features import DELETION_VECTORS_PROPERTY
from tailrace.delta.log.retention import is_erased_between, require_unswept
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import has_schema_on_read
from tailrace.delta.maintenance.compaction_policy import joinable
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck, between_commits
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, StorageError
from tailrace.storage.read_ahead import read_ahead

_SMALL_STORED_BYTES = 2**20
_MAX_DELETED_SHARE = 0.05


@dataclass(frozen=True)
class _Rewrite:
    """The files of one partition and one stored schema, before and after."""

    old: Sequence[DataFile]
    new: Sequence[DataFile]
    keeps_order: bool


class Compaction:
    """Rewrites groups of files while the table's writer goes on.

    A busy mirror deletes rows from the old files during the rewrite, so a compaction that gave up on every conflict
    would never finish. Instead it catches up. The new files hold the old files' live rows in the same order, so each
    row's new number follows from its old one. Just before the commit, the rows that were deleted in the meantime are
    masked in the new files by deletion vectors.

    A group is given up if that cannot be done: the columns have changed, a RESTORE has brought rows back, the order was
    not kept, or the table has no deletion vectors.
    """

    def __init__(
        self,
        table: DeltaTable,
        snapshot: Snapshot,
        groups: Iterable[Sequence[DataFile]],
        check_cancelled: CancelCheck,
        required: Container[str] = (),
        is_dropped: Callable[[str], bool] | None = None,
    ) -> None:
        """The files of a group have one partition and one stored schema.

        `required` paths are rewritten even if that makes the table no smaller. `is_dropped` makes it a REORG,
        which also leaves out the hidden columns of those physical names.
        """
        self._is_dropped = is_dropped
        self._required = required
        self._table = table
        self._snapshot = snapshot
        self._groups = groups
        self._check_cancelled = check_cancelled
        self._started_at = now_in_milliseconds()
        self._may_be_committed = False
        self._as_stored = has_schema_on_read(snapshot.metadata)
        self._reader = (StoredReader if self._as_stored else Reader)(table, snapshot)
        self._rewrites: list[_Rewrite] = []
        self.snapshot = snapshot
        """It becomes the new version once the compaction has committed."""
        self.is_overtaken = False
        """Whether other writers have made some of the compaction's work useless."""

    def run(self, user: str | None, require_listed: Callable[[], None]) -> Transaction | None:
        """Return what was committed, if anything. `require_listed` raises if the table has been dropped."""
        try:
            self.write()
            require_listed()
            return between_commits(
                self._table, self._snapshot, lambda latest: self._commit(latest, user), self._check_cancelled
            )
        except BaseException:
            if not self._may_be_committed:
                with contextlib.suppress(StorageError):
                    self._discard()
            raise

    def write(self) -> None:
        for files in self._groups:
            self._rewrite(files)
            failpoint("compaction-files")

    def _commit(self, latest: Snapshot, user: str | None) -> Transaction | None:
        if not is_erased_between(self._snapshot, latest):  # Otherwise all the new files are given up.
            require_unswept(self._snapshot, latest, self._started_at)
        if transaction := self._transaction_on(latest):
            operation = _operation_of(transaction, user, is_reorg=self._is_dropped is not None)
            self._may_be_committed = True
            try:
                self.snapshot = transaction.commit(operation, {})
            except CommitConflict:
                self._may_be_committed = False
                raise
        return transaction

    def _transaction_on(self, latest: Snapshot) -> Transaction | None:
        """Return the transaction that replaces the old files as they are in `latest`, or None if there is none."""
        transaction = Transaction(self._table, latest)
        masks: dict[str, BitMap64] = {}
        transaction.rewrite(())
        for rewrite in list(self._rewrites):
            gone = self._gone_since(rewrite, latest)
            if gone is None:
                self.is_overtaken = True
                self._give_up(rewrite)
                continue
            transaction.removed += [latest.files[file.path] for file in rewrite.old if file.path in latest.files]
            start = 0
            for file in rewrite.new:
                own = gone[(gone >= start) & (gone < start + file.stored_rows)] - start
                start += file.stored_rows
                if len(own) < file.stored_rows:
                    transaction.data.files.append(file)
                    masks |= {file.path: deletion_vectors.to_bitmap(own)} if len(own) else {}
        vectors = deletion_vectors.write(self._table.storage, masks) if masks else {}
        transaction.data.files = [
            replace(file, deletion_vector=vectors[file.path], stats=statistics.loosened(file.stats))
            if file.path in vectors
            else file
            for file in transaction.data.files
        ]
        return transaction if transaction.removed else None

    def _discard(self) -> None:
        for rewrite in list(self._rewrites):
            self._give_up(rewrite)

    def _rewrite(self, files: Sequence[DataFile]) -> None:
        writer = FileWriter(self._table, self._snapshot.metadata)
        schemas: list[pa.Schema] = []
        try:
            for rows in read_ahead(self._table.storage, map(self._reader.live_rows, files)):
                self._check_cancelled()
                if self._as_stored and self._is_dropped:
                    rows = self._without_dropped(rows, self._is_dropped)
                # Loads may bring the same columns in any order.
                alike = next((it for it in schemas if set(it) == set(rows.schema)), None)
                schemas += [rows.schema] if alike is None else []
                rows = rows if alike is None else rows.select(alike.names)
                (writer.write_stored if self._as_stored else writer.write)(rows)
            writer.flush()
            writer.wait()
        except BaseException:
            writer.discard()
            raise
        if len(writer.files) < len(files) or any(file.deletion_vector or file.path in self._required for file in files):
            self._rewrites.append(_Rewrite(files, writer.files, keeps_order=len(schemas) < 2))
        else:
            writer.discard()

    def _without_dropped(self, rows: pa.Table, is_dropped: Callable[[str], bool]) -> pa.Table:
        """A file needs one column besides the partition's, so it may get one that is all NULL."""
        metadata = self._snapshot.metadata
        kept = rows.drop_columns(list(filter(is_dropped, rows.column_names)))
        if kept.num_columns > len(metadata.partition_columns):
            return kept
        for column in metadata.schema:
            if column.name not in metadata.partition_columns:
                return kept.append_column(metadata.physical_names[column.name], pa.nulls(len(rows), column.type))
        return rows

    def _gone_since(self, rewrite: _Rewrite, latest: Snapshot) -> RowNumbers | None:
        """Return the rows that were deleted during the rewrite, or None if it must be given up.

        They are numbered through all the new files. A row's new number is its old one, less the rows before it in its
        file that were already deleted, plus the live rows of the earlier files.
        """
        was = self._snapshot.metadata
        now = latest.metadata
        if (was.schema_string, was.partition_columns) != (now.schema_string, now.partition_columns):
            return None
        # The new files may hold a row that was deleted and then erased in the meantime.
        if is_erased_between(self._snapshot, latest):
            return None
        if not any(file.path in latest.files for file in rewrite.old):
            return None
        gone = [np.empty(0, np.int64)]
        start = 0
        for file in rewrite.old:
            twin = latest.files.get(file.path)
            if twin is None:
                gone.append(np.arange(start, start + file.live_rows))
            elif twin.deletion_vector != file.deletion_vector:
                before = self._reader.deleted(file)
                if not before.issubset(after := self._reader.deleted(twin)):
                    return None
                numbers = deletion_vectors.to_rows(after - before)
                gone.append(start + numbers - np.searchsorted(deletion_vectors.to_rows(before), numbers))
            start += file.live_rows
        rows = np.concatenate(gone)
        return rows if not len(rows) or (rewrite.keeps_order and now.is_set(DELETION_VECTORS_PROPERTY)) else None

    def _give_up(self, rewrite: _Rewrite) -> None:
        self._rewrites.remove(rewrite)
        for file in rewrite.new:
            self._table.storage.delete(file.path)


def _operation_of(transaction: Transaction, user: str | None, *, is_reorg: bool) -> Operation:
    removed = transaction.removed
    added = transaction.data.files
    metrics = {
        "numRemovedFiles": len(removed),
        "numRemovedBytes": sum(file.size for file in removed),
        "numAddedFiles": len(added),
        "numAddedBytes": sum(file.size for file in added),
        "numDeletionVectorsRemoved": sum(file.deletion_vector is not None for file in removed),
    }
    files = f"{len(removed)} {'file' if len(removed) == 1 else 'files'}"
    if is_reorg:
        return Operation(REORG, {"predicate": [], "applyPurge": True}, metrics, f"Purged {files}", user)
    return Operation(OPTIMIZE, {"predicate": [], "zOrderBy": []}, metrics, f"Compacted {files} into {len(added)}", user)


def all_groups(snapshot: Snapshot) -> list[list[DataFile]]:
    """Return all files that a rewrite would improve, whatever it costs. OPTIMIZE uses this."""
    groups = joinable(file for file in snapshot.files.values() if _is_small(file) or _is_sparse(file))
    return [files for files in groups if len(files) > 1 or files[0].deletion_vector]


def _is_small(file: DataFile) -> bool:
    """Whether a file is small. The writer fills files by their rows' memory, of which the log has only a bound."""
    if is_full(file):
        return False
    return file.size < _SMALL_STORED_BYTES or file.live_rows * largest_row_bytes(file) < FILE_BYTES / 2


def _is_sparse(file: DataFile) -> bool:
    return file.live_rows < (1 - _MAX_DELETED_SHARE) * file.stored_rows
