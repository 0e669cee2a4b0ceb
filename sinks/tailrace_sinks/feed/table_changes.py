"""What a commit changed about a table besides its rows: the columns, the key or the name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import Step
from tailrace.delta.log.actions import Metadata
from tailrace_sinks.feed.batches import as_named_in
from tailrace_sinks.feed.images import key_of


class TableShape(NamedTuple):
    full_name: str
    """Such as `shop.orders`."""
    schema: pa.Schema
    key: tuple[str, ...]


@dataclass(frozen=True)
class TableChange:
    """One version may change several things. To replay it, drop columns first, then rename, retype and add them."""

    table: TableEntry
    """The table's catalog entry, with the name that it has from this version on."""
    version: int
    timestamp: int
    """When the version was committed, in milliseconds since 1970."""
    before: TableShape
    after: TableShape
    kept_columns: Mapping[str, str]
    """For each column that keeps its values, its new name by its old name."""

    @property
    def renames_table(self) -> bool:
        return self.before.full_name != self.after.full_name

    @property
    def added_columns(self) -> list[str]:
        return [name for name in self.after.schema.names if name not in self.kept_columns.values()]

    @property
    def dropped_columns(self) -> list[str]:
        return [name for name in self.before.schema.names if name not in self.kept_columns]

    @property
    def renamed_columns(self) -> dict[str, str]:
        """The new names by the old ones."""
        return {old: new for old, new in self.kept_columns.items() if old != new}

    @property
    def retyped_columns(self) -> dict[str, pa.DataType]:
        """The new types by the new names."""
        types = ((old, new, self.after.schema.field(new).type) for old, new in self.kept_columns.items())
        return {new: type_ for old, new, type_ in types if type_ != self.before.schema.field(old).type}


def change_in(table: TableEntry, step: Step) -> TableChange | None:
    """Compare the table before and after the commit.

    Columns are matched by their physical names in the Delta log. A rename keeps that name, while a column that is
    dropped and added again gets a new one, so neither can be taken for the other.
    """
    old = step.before.snapshot.metadata
    new = step.after.snapshot.metadata
    if old == new:
        return None
    new_names = {physical: name for name, physical in new.physical_names.items()}
    kept = {name: new_names[physical] for name, physical in old.physical_names.items() if physical in new_names}
    before = _shape(old, table)
    after = _shape(new, table)
    renamed = as_named_in(new, table)
    change = TableChange(renamed, step.commit.version, step.commit.timestamp, before, after, kept)
    return change if before != after or change.dropped_columns or change.renamed_columns else None


def _shape(metadata: Metadata, table: TableEntry) -> TableShape:
    return TableShape(metadata.name or table.full_name, metadata.schema, key_of(metadata))
