"""Changing a table's columns or partitions in one commit that keeps every row.

The commit adds nothing to the feed, unless a new column is given values: see `tailrace.delta.cdf.backfills`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tailrace.base.conversions import delta_widens
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.commit_info import BACKFILLED_COLUMNS, Operation
from tailrace.delta.log.features import WIDENING_PROPERTY
from tailrace.delta.log.layout import Layout
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.schema.types import to_schema_string, with_widening
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.transaction import Transaction

_DEFAULTS_BYTES = 8 * 2**20
"""How much memory the copies of the defaults may take at a time."""


class Derived(NamedTuple):
    """A new column whose values are computed from those of a column that is dropped."""

    earlier_name: str
    compute: Callable[[pa.ChunkedArray], pa.ChunkedArray]
    is_key: bool


class Alter:
    def __init__(
        self,
        table: DeltaTable,
        snapshot: Snapshot,
        layout: Layout,
        kept: Mapping[str, str],
        defaults: pa.RecordBatch | None = None,
        derived: Mapping[str, Derived] = {},
    ) -> None:
        """`kept` has the earlier name of each column that keeps its values.

        Any other column is `derived`, or gets its value in the one row of `defaults`, or else NULL, in every row.
        """
        self._table = table
        self._snapshot = snapshot
        self._kept = kept
        self._derived = derived
        earlier = snapshot.metadata
        self.metadata = layout.applied_to(earlier, {}, kept)
        self.added = [name for name in layout.schema.names if name not in kept]
        self.dropped = [name for name in earlier.schema.names if name not in kept.values()]
        types = {name: earlier.schema.field(old).type for name, old in kept.items()}
        self._retyped = {name: kind for name, kind in types.items() if kind != layout.schema.field(name).type}
        given = [] if defaults is None else zip(defaults.schema.names, defaults.columns, strict=True)
        self._defaults: dict[str, pa.Array] = {name: value for name, value in given if not value.null_count}
        self.rewrites_files = bool(snapshot.files) and (
            bool(self._defaults or derived) or not self._keeps_files(layout)
        )
        if self._retyped and snapshot.files and not self.rewrites_files:
            self.metadata = self._with_widenings()

    def summary(self) -> str:
        renamed = [f"{old} to {name}" for name, old in self._kept.items() if old != name]
        replaced = {column.earlier_name for column in self._derived.values()}
        parts = {
            "added": [name for name in self.added if name not in self._derived],
            "dropped": [name for name in self.dropped if name not in replaced],
            "replaced": list(self._derived),
            "renamed": renamed,
            "retyped": list(self._retyped),
        }
        return "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)

    def commit(self, applications: Mapping[str, int], description: str, tags: Mapping[str, str] = {}) -> Snapshot:
        transaction = Transaction(self._table, self._snapshot, self.metadata)
        operation = Operation(self._operation(), description=description, tags=tags)
        if self.rewrites_files:
            with transaction.discarded_on_error():
                if self._defaults or self._derived:
                    operation = self._backfill(transaction, operation)
                else:
                    transaction.rewrite()
                transaction.finish_files()
        return transaction.commit(operation, applications)

    def _backfill(self, transaction: Transaction, operation: Operation) -> Operation:
        """Replace every file with one that has the new columns' values, and return the operation that says so."""
        step = max(1, _DEFAULTS_BYTES // max(1, sum(value.nbytes for value in self._defaults.values())))
        for file in self._snapshot.files.values():
            transaction.remove(file)
            for group in self._with_derived(transaction.reader, file):
                for start in range(0, len(group), step):
                    rows = group.slice(start, step)
                    for name, value in self._defaults.items():
                        rows = rows.set_column(rows.schema.get_field_index(name), name, pa.repeat(value[0], len(rows)))
                    transaction.insert(rows)
        columns = [self.metadata.physical_names[name] for name in (*self._defaults, *self._derived)]
        metrics = {"numUpdatedRows": transaction.data.row_count, "numRemovedFiles": len(transaction.removed)}
        # A row that gets another key is not updated. It is deleted and inserted.
        keeps_keys = not any(column.is_key for column in self._derived.values())
        return replace(operation, parameters={BACKFILLED_COLUMNS: columns} if keeps_keys else {}, metrics=metrics)

    def _with_derived(self, reader: Reader, file: DataFile) -> Iterator[pa.Table]:
        inputs = Reader(self._table, self._snapshot).live_rows(file, [it.earlier_name for it in self._derived.values()])
        for rows in reader.live_rows(file):
            earlier = next(inputs) if self._derived else rows
            for name, (earlier_name, compute, _) in self._derived.items():
                rows = rows.set_column(rows.schema.get_field_index(name), name, compute(earlier[earlier_name]))
            yield rows

    def _keeps_files(self, layout: Layout) -> bool:
        partitions = layout.partition_columns
        if tuple(map(self._kept.get, partitions)) != self._snapshot.metadata.partition_columns:
            return False
        # Few other readers know Delta's type widening, but Spark does, and no other opens an encrypted table.
        may_widen = self._table.key_for(self.metadata) is not None
        return all(
            may_widen and name not in partitions and delta_widens(kind, layout.schema.field(name).type)
            for name, kind in self._retyped.items()
        )

    def _with_widenings(self) -> Metadata:
        retyped = self._retyped
        metadata = self.metadata
        columns = [with_widening(c, retyped[c.name]) if c.name in retyped else c for c in metadata.stored_schema]
        properties = {**metadata.properties, WIDENING_PROPERTY: "true"}
        return replace(metadata, schema_string=to_schema_string(pa.schema(columns)), properties=properties)

    def _operation(self) -> str:
        applies = {
            "ADD COLUMNS": self.added,
            "DROP COLUMNS": self.dropped,
            "RENAME COLUMN": any(name != old for name, old in self._kept.items()),
            "CHANGE COLUMN": self.metadata.schema != self._snapshot.metadata.schema,
        }
        return next((name for name, does in applies.items() if does), "SET TBLPROPERTIES")
