"""Appending rows with the columns and types that they came with, as one commit or none."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa

from tailrace.base import casts
from tailrace.base.conversions import keeps_values
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.schema import partitions
from tailrace.delta.schema.types import physical_name
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, SqlError
from tailrace.sql.engine.context import Context
from tailrace.sql.managed import columns
from tailrace.sql.managed.concurrency import always
from tailrace.sql.managed.reports import CastFailures, LoadReport
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName

LOADED_FILE_PREFIX = "tailrace.file."
"""Starts the id of the `txn` action that records a loaded file. The version 0 takes the record back."""


class ColumnsChanged(CommitConflict):
    """The rows of a load were made for columns that the table no longer has, so they must be made again."""

    kind = "commit_conflict"


class Load:
    """One append to a table. Use it in a `with` block, which deletes its files unless it was committed."""

    def __init__(self, target: Target, partition_by: Sequence[str] = ()) -> None:
        """`partition_by` is for a new table that takes its columns from this load."""
        self.target = target
        self._partition_by = partition_by
        self._overwrites = False
        self._begin()

    @classmethod
    def into(cls, context: Context, name: TableName) -> Self:
        return cls(Target.find(context, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transaction.discard()

    @property
    def snapshot(self) -> Snapshot:
        """The table as the load found it."""
        return self.target.snapshot

    @property
    def metadata(self) -> Metadata:
        return self._transaction.metadata

    def add(self, rows: pa.Table) -> None:
        """Add rows, matching columns by name in any letter case. Even no rows give an empty table its columns."""
        spellings = Counter(name.lower() for name in rows.column_names)
        if twice := [name for name in rows.column_names if spellings[name.lower()] > 1]:
            raise SqlError(f"The rows have more than one column {twice[0]}.", "Give each column a name of its own.")
        if self._defines_columns:
            self._define(rows)
        stored = {}
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            physical = self._physical_name(self.metadata, name)
            self._names.setdefault(physical, name)
            if (kept := self._as_stored(name, values)) is not None:
                stored[physical] = kept
        self._transaction.data.write_stored(pa.table(self._padded(stored, len(rows))))

    def replace_table(self) -> None:
        """Remove the table's rows in the same commit. This counts as reading all of them."""
        for file in self.snapshot.files.values():
            self._transaction.remove(file)
        self._overwrites = True

    def restart(self) -> None:
        """Forget the rows added so far."""
        self._transaction.discard()
        self._begin()
        if self._overwrites:
            self.replace_table()

    def commit(
        self,
        operation: str,
        description: str,
        parameters: Mapping[str, object] | None = None,
        applications: Mapping[str, int] | None = None,
        recheck: Callable[[Snapshot], None] | None = None,
        *,
        has_read: bool = False,
    ) -> LoadReport:
        """`description` and `parameters` are stored in clear, and `applications` as `txn` actions.

        When another writer came first, `recheck` gets the table as it now is, and raises to give the load up.
        With `has_read`, the rows came from the table itself, so any commit but a blind append or upkeep is a
        CommitConflict.
        """
        target = self.target
        has_read = has_read or self._overwrites

        def attempt() -> int | None:
            if target.snapshot is not self._transaction.snapshot:
                if recheck:
                    recheck(target.snapshot)
                self._rebase()
            transaction = self._transaction
            transaction.finish_files()
            changes_rows = transaction.data.files or transaction.removed
            if not (changes_rows or applications or target.is_being_defined or self._adds_columns):
                return None
            write = transaction.as_write(operation, description, overwrites=self._overwrites, **(parameters or {}))
            target.commit(transaction, write, applications, has_read=has_read)
            return target.snapshot.version

        if not has_read:
            return self._report(target.replanning(attempt, unless=(ColumnsChanged,)))
        # `applications` hold only for the version that they were read from.
        return self._report(attempt() if applications else target.rebasing(self._transaction, attempt, always))

    @property
    def _adds_columns(self) -> bool:
        return self._defines_columns and bool(self.metadata.schema.names)

    def _begin(self) -> None:
        self._base = self.target.metadata
        self._transaction = Transaction(self.target.table, self.target.snapshot, self._base)
        self._defines_columns = not self._base.schema.names
        self._names: dict[str, str] = {}
        """What the load calls each column, by physical name."""
        self._untyped: set[str] = set()
        """New columns that have had only NULLs without a type."""
        self._cast_failures: dict[str, CastFailures] = {}

    def _define(self, rows: pa.Table) -> None:
        """A column's type is one that holds what every part of the load has in it."""
        metadata = self.metadata
        new = []
        for name, values in zip(rows.column_names, rows.columns, strict=True):
            came_as = values.type
            kind = casts.storable(values).type
            column = columns.column_named(metadata, name)
            if column is None and name.lower() not in columns.RESERVED_NAMES:
                new.append(columns.Column(name, kind))
                self._untyped |= {name} if pa.types.is_null(came_as) else set()
            elif column is not None and not pa.types.is_null(came_as) and column.name not in metadata.partition_columns:
                kind = kind if column.name in self._untyped else _common_type(column.type, kind)
                metadata = columns.with_column_retyped(metadata, name, kind, has_files=False)
                self._untyped.discard(column.name)
        if new:
            metadata = self.target.with_first_columns(metadata, new)
        if self._partition_by and not metadata.partition_columns:
            names = tuple(columns.find_column(metadata, name).name for name in self._partition_by)
            partitions.check_columns(metadata.schema, names)
            metadata = replace(metadata, partition_columns=names)
        if metadata is not self.metadata:
            self._transaction.rebase(self._transaction.snapshot, metadata)

    def _as_stored(self, name: str, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Convert values to the column's type where no reader could tell, which spares other engines a conversion."""
        column = columns.column_named(self.metadata, name)
        if values.null_count == len(values):
            return None if column is None or column.name in self._untyped else casts.converted(values, column.type)
        values = casts.storable(values)
        if column is None or values.type == column.type:
            return values
        is_partition = column.name in self.metadata.partition_columns
        if is_partition or (pa.types.is_integer(values.type) and pa.types.is_integer(column.type)):
            if (fitted := casts.converted(values, column.type)).null_count == values.null_count:
                return fitted
            if is_partition:
                raise SqlError(
                    f"A value of {name} does not convert to that column's type, and so cannot name a partition.",
                    "Correct the value, or load into a table that is not partitioned by this column.",
                )
        self._cast_failures.setdefault(column.name, CastFailures(column.name)).note(values, column.type)
        return values

    def _padded(self, stored: dict[str, pa.ChunkedArray], size: int) -> dict[str, pa.ChunkedArray]:
        """Add the partition columns, and at least one other column for the file to hold."""
        metadata = self.metadata
        blanks = {physical_name(column): column.type for column in metadata.stored_schema}
        needed = [metadata.physical_names[name] for name in metadata.partition_columns]
        if stored.keys() <= set(needed):
            needed += [name for name in blanks if name not in needed][:1]
        return stored | {name: pa.nulls(size, blanks[name]) for name in needed if name not in stored}

    def _rebase(self) -> None:
        """If the columns changed meanwhile, the rows are read back and stored again under the names now due."""
        earlier = self._transaction
        names = self._names
        metadata = self.target.metadata
        if replace(metadata, name=self._base.name, description=self._base.description) == self._base:
            earlier.rebase(
                self.target.snapshot, replace(self.metadata, name=metadata.name, description=metadata.description)
            )
            return
        self._begin()
        try:
            for file in earlier.data.files:
                for rows in earlier.stored_reader.live_rows(file):
                    kept = [name for name in rows.column_names if name in names]
                    self.add(rows.select(kept).rename_columns([names[name] for name in kept]))
        finally:
            earlier.discard()

    def _report(self, version: int | None) -> LoadReport:
        known = {physical: name for name, physical in self.metadata.physical_names.items()}
        hidden = [name for physical, name in self._names.items() if physical not in known]
        missing = [name for physical, name in known.items() if self._names and physical not in self._names]
        failures = [found for found in self._cast_failures.values() if found.count]
        return LoadReport(self._transaction.data.row_count, version, hidden, missing, failures)

    @staticmethod
    def _physical_name(metadata: Metadata, name: str) -> str:
        column = columns.column_named(metadata, name)
        return columns.hidden_name(metadata, name) if column is None else physical_name(column)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if keeps_values(other, one) or keeps_values(one, other):
        return one if keeps_values(other, one) else other
    with contextlib.suppress(pa.ArrowException):
        schemas = [pa.schema({"value": kind}) for kind in (one, other)]
        return casts.storable_type(pa.unify_schemas(schemas, promote_options="permissive").types[0])
    return pa.string()
