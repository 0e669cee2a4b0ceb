"""What is remembered of a table, to notice the changes that Postgres does not log."""

import hashlib
import json
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple, Self

from pydantic import BaseModel, field_validator

from tailrace.stream.messages import SourceTable


@lru_cache(maxsize=4096)
def _shared(value: Hashable) -> Hashable:
    """Return an equal value that is already in memory, since thousands of tables may have the same columns."""
    return value


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class Column(NamedTuple):
    number: int
    name: str
    base_type: int
    """The type's OID, with any domains resolved."""
    type_version: str
    expression: int | None
    """The OID of the expression that generates the column, if pgoutput leaves the column out."""


class ItemType(NamedTuple):
    """The type of a column's values under any domains and inside any array."""

    column: str
    oid: int
    family: str
    modifier: int


class Generated(NamedTuple):
    """A generated column that pgoutput leaves out."""

    name: str
    inputs: tuple[str, ...]
    query: str
    """Takes an array of printed values for each input, then their count; gives the column's values in order."""


class Field(NamedTuple):
    """A column that a leaf's rows in the log have, or have had since the table was last read."""

    number: int
    names: tuple[str, ...]
    """The names that the column was seen to have, the latest last.

    It is empty for a column that was added and dropped between two reads of the catalog.
    """
    types: tuple[int, ...]
    modifier: int
    in_identity: bool
    added_by: int = 0
    """A transaction that commits from this offset on came after the column was added."""
    dropped_by: int | None = None
    """A transaction that commits from this offset on came after the column was dropped."""
    dropped_in: int = 0
    """The ID of the transaction that dropped it."""
    has_default: bool = False
    """Whether rows from before the column was added show a default. That is a row value, so it is not stored here."""


Layout = tuple[Field, ...]


class RelationStorage(NamedTuple):
    file: int
    toast_table: int
    columns_version: str
    newest_column: int = 0
    """The highest ID of a transaction that changed a column's catalog row. It only serves to name a changed column."""


class Leaf(NamedTuple):
    """A plain table, or one partition."""

    oid: int
    full_identity: bool
    attachment: str
    membership: str | None
    last_number: int
    """The highest attribute number of its columns, dropped ones included."""
    layout: int
    storage: RelationStorage
    keyed_since: int = 0
    """A transaction that commits from this offset on is known to have been subject to the table's `key_constraint`."""


class Definition(BaseModel, frozen=True):
    """What is stored of a table, as JSON.

    Its own fields go by name, which tests/upgrades/ pins, and nested ones by position.
    """

    oid: int
    columns: tuple[Column, ...]
    generated: tuple[Generated, ...]
    printed_arrays: tuple[str, ...]
    """Array columns that are kept as strings, because they once held more than a plain list."""
    key: tuple[str, ...]
    key_order: str
    """The order of the key's index, by which an incremental snapshot's cursor goes."""
    full_identity: bool
    key_constraint: int | None
    """The OID of the primary key, if that is the key. Release 0.1.0 kept it only under REPLICA IDENTITY FULL.

    Under that identity, the log does not show that the key was dropped for a while.
    """
    leaves: tuple[Leaf, ...]
    carriers: tuple[Leaf, ...] = ()
    """The partitioned tables under whose OIDs and columns the log has the rows, with publish_via_partition_root."""
    layouts: tuple[Layout, ...]
    """Leaves share these by index, because a table may have thousands of partitions."""
    item_types: tuple[ItemType, ...] = ()
    """Sinks read these, to name the types of the columns for which `columns` and `layouts` do not say enough."""

    @field_validator("columns", "layouts", "item_types", "key", "key_order")
    @classmethod
    def _share(cls, value: Hashable) -> Hashable:
        return _shared(value)

    @classmethod
    def of(cls, table: SourceTable) -> Self:
        return cls.model_validate_json(table.definition)

    @property
    def logged_parts(self) -> tuple[Leaf, ...]:
        return self.leaves + self.carriers

    def numbers(self, names: Iterable[str]) -> list[int]:
        by_name = {column.name: column.number for column in self.columns}
        return [by_name[name] for name in names]

    def with_layouts(self, of_each_part: Iterable[Layout]) -> Self:
        layouts: dict[Layout, int] = {}
        parts = tuple(
            part._replace(layout=layouts.setdefault(layout, len(layouts)))
            for part, layout in zip(self.logged_parts, of_each_part, strict=True)
        )
        count = len(self.leaves)
        shared = _shared(tuple(layouts))
        return self.model_copy(update={"leaves": parts[:count], "carriers": parts[count:], "layouts": shared})

    def apart_from_storage(self) -> Self:
        leaves = tuple(leaf._replace(storage=RelationStorage(0, 0, "")) for leaf in self.leaves)
        return self.model_copy(update={"leaves": leaves})
