"""Updates and deletes of rows given by their ids, made on the rows as stored, so that hidden values stay with them."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from tailrace.delta.files.deletion_vectors import to_bitmap
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.log.commit_info import Operation, encrypt_parameter
from tailrace.delta.schema.types import UPDATE_NUMBER
from tailrace.delta.write.row_edits import RowEdits
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import SqlError
from tailrace.sql.engine.scans import ROW_BITS
from tailrace.sql.managed.concurrency import Overlap
from tailrace.sql.managed.plans import Expression
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.redaction import redact
from tailrace.sql.syntax.tokens import text_of


class Edit(RowEdits):
    """One statement's updates and deletes. Use it in a `with` block, which deletes its files unless it committed."""

    def __init__(self, target: Target) -> None:
        super().__init__(Transaction(target.table, target.snapshot, target.metadata))
        self._target = target
        self.files = list(target.snapshot.files.values())
        self._claimed = BitMap64()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transaction.discard()

    def __str__(self) -> str:
        done = {"inserted": self.inserted, "updated": self.updated, "deleted": self.deleted}
        parts = [f"{count:,} row{'s' * (count > 1)} {verb}" for verb, count in done.items() if count]
        return ", ".join(parts) or "No row changed"

    def claim(self, ids: RowNumbers) -> None:
        """Each row may be claimed once."""
        expected = len(self._claimed) + len(ids)
        self._claimed |= to_bitmap(ids)
        if len(self._claimed) < expected:
            raise SqlError(
                f"More than one source row matches one row of {self._target.entry.full_name}. Nothing was changed.",
                "Leave one source row for each, as with QUALIFY row_number() OVER (PARTITION BY key ORDER BY …) = 1.",
            )

    def update(self, ids: RowNumbers, values: pa.Table) -> None:
        """Update rows. `values` has the columns to set, in the table's types."""
        order = np.argsort(ids)
        values = values.take(order)
        physical = self.transaction.metadata.physical_names
        done = 0
        for before in self._taken(ids[order]):
            new = values.slice(done, len(before))
            columns = dict(zip(before.column_names, before.columns, strict=True))
            after = pa.table(columns | {physical[name]: new[name] for name in new.column_names})
            self.transaction.data.write_stored(after)
            numbers = pa.arange(self.updated, self.updated + len(before))
            for images in self._count_updates(_numbered(before, numbers), _numbered(after, numbers)):
                self.transaction.changes.write_stored(images)
            done += len(before)

    def delete(self, ids: RowNumbers) -> None:
        for before in self._taken(np.sort(ids)):
            self._record(self._count_deletes(before))

    def commit(self, name: str, parameters: Mapping[str, object], overlaps: Overlap, source_rows: int = 0) -> None:
        """Commit, unless no row changed. `parameters` may quote values, so they are encrypted like the table."""
        if self.is_empty:
            return
        parameters = {key: encrypt_parameter(value, self.transaction.reader.key) for key, value in parameters.items()}

        def attempt() -> None:
            times = self._finish_files()
            metrics = self._merge_metrics(source_rows) if name == "MERGE" else self._metrics(name)
            operation = Operation(name, parameters, metrics | times, str(self))
            self._target.commit(self.transaction, operation, has_read=True)

        self._target.rebasing(self.transaction, attempt, overlaps)

    def _taken(self, ids: RowNumbers) -> Iterator[pa.Table]:
        """Take the rows out of the table, and yield them in order. `ids` must be ascending."""
        reader = self.transaction.stored_reader
        for part in filter(len, np.split(ids, np.flatnonzero(np.diff(ids >> ROW_BITS)) + 1)):
            file = self.files[part[0] >> ROW_BITS]
            numbers = part & (2**ROW_BITS - 1)
            self.transaction.delete(file, numbers)
            yield from reader.rows_at(file, numbers)

    def _record_inserts(self, images: pa.Table) -> None:
        self._record(images.rename_columns(self.transaction.metadata.physical_names))

    def _record(self, images: pa.Table) -> None:
        self.transaction.changes.write_stored(_numbered(images, pa.nulls(len(images), pa.int64())))

    def _metrics(self, name: str) -> dict[str, int]:
        transaction = self.transaction
        return {
            **({"numUpdatedRows": self.updated} if name == "UPDATE" else {"numDeletedRows": self.deleted}),
            "numCopiedRows": transaction.copied_rows,
            "numAddedFiles": len(transaction.data.files),
            "numRemovedFiles": len(transaction.removed) - len(transaction.masked),
            "numDeletionVectorsAdded": len(transaction.masked),
            "numAddedChangeFiles": len(transaction.changes.files),
        }


def _numbered(rows: pa.Table, numbers: pa.Array) -> pa.Table:
    """A managed table has no key, so `numbers` pair each pre-image with its post-image."""
    return rows.append_column(UPDATE_NUMBER, numbers)


def predicate_of(expression: Expression) -> str:
    """Return the expression as the table's history shows it, without secrets."""
    return redact(text_of(expression).strip())
