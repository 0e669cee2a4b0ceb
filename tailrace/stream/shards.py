"""A merged table, and the tables of the source that fill it, which are called its shards.

The stream knows only the merged table. Its shards are stored in its `definition`, so they are committed and replayed
with it, and those that must be read are its stale part.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Final, NamedTuple, Self

import msgspec
import pyarrow as pa

from tailrace.delta.schema.types import from_schema_string, to_schema_string
from tailrace.stream.conditions import Among, Condition, Term, all_of, any_of
from tailrace.stream.hidden_columns import whole_definition
from tailrace.stream.messages import Partitioning, SourceTable

DATABASE_COLUMN: Final = "_database"
TABLE_COLUMN: Final = "_table"
"""Only a table that merges tables of several names has this one."""
_START: Final = '{"shards":'


class ShardState(StrEnum):
    STREAMING = "streaming"
    STALE = "stale"
    """It waits to be read."""
    BLOCKED = "blocked"
    """Its rows stay as they are, until a person acts."""
    KEPT = "kept"
    """The source has dropped it, and `on_drop` keeps its rows."""


class Shape(NamedTuple):
    """A shard's columns and key. Most shards of a table share theirs."""

    columns: str
    key: tuple[str, ...]

    @classmethod
    def of(cls, table: SourceTable) -> Self:
        return cls(_as_text(table.schema), table.key)

    @property
    def schema(self) -> pa.Schema:
        return _as_schema(self.columns)


class Shard(NamedTuple):
    table: SourceTable
    """As the connector describes it."""
    labels: tuple[str, str]
    """The values of `_database` and `_table` in its rows."""
    shape: Shape
    state: ShardState

    def described(self, table: SourceTable) -> "Shard":
        return self._replace(table=msgspec.structs.replace(table, stale=None), shape=Shape.of(table))


class _Stored(msgspec.Struct, array_like=True):
    shapes: list[Shape]
    shards: list[tuple[str, tuple[str, str], int, ShardState, str]]
    """The name, the labels, the number of the shape, the state and the definition."""


class MergedTable(NamedTuple):
    table: SourceTable
    label_columns: tuple[str, ...]
    shards: Mapping[str, Shard]
    """By their names in the connector."""

    @classmethod
    def of(cls, table: SourceTable) -> Self:
        document = json.loads(whole_definition(table.definition))
        stored = _unpacked(document["shards"])
        bounds = table.partitioning.bounds if table.partitioning else "{}"
        partitions = msgspec.json.decode(bounds, type=dict[str, Partitioning])
        shards = {}
        for name, labels, number, state, definition in stored.shards:
            shape = stored.shapes[number]
            own = SourceTable(name, shape.schema, shape.key, definition, partitioning=partitions.get(name))
            shards[name] = Shard(own, labels, shape, state)
        return cls(table, tuple(document["labels"]), shards)

    def having(self, *states: ShardState) -> list[Shard]:
        return [shard for shard in self.shards.values() if shard.state in states]

    def named(self, shard: str | None) -> list[Shard]:
        """Return the shards of a database, or the one that is called DATABASE.TABLE. None stands for all."""
        return [it for it in self.shards.values() if shard in (None, it.labels[0], ".".join(it.labels))]

    def rows_of(self, shards: Iterable[Shard]) -> Condition:
        """Return the condition that picks the rows of these shards."""
        labels = sorted(shard.labels for shard in shards)
        if TABLE_COLUMN not in self.label_columns:
            return Among(Term(DATABASE_COLUMN), tuple(database for database, _ in labels))
        tables = defaultdict(list)
        for database, table in labels:
            tables[database].append(table)
        databases = defaultdict(list)
        for database, names in tables.items():
            databases[tuple(names)].append(database)
        return any_of(
            all_of([Among(Term(DATABASE_COLUMN), tuple(alike)), Among(Term(TABLE_COLUMN), names)])
            for names, alike in databases.items()
        )


def is_merged(table: SourceTable) -> bool:
    return is_merged_definition(table.definition)


def is_merged_definition(definition: str) -> bool:
    return whole_definition(definition).startswith(_START)


def definitions_in(packed: str) -> set[str]:
    """Return the connector's definitions of the shards, given the entry `shards` of a merged table's definition."""
    return {definition for *_, definition in _unpacked(packed).shards}


def _unpacked(packed: str) -> _Stored:
    return msgspec.json.decode(zlib.decompress(base64.b64decode(packed)), type=_Stored)


def stored_form(label_columns: Iterable[str], shards: Iterable[Shard]) -> tuple[str, Partitioning | None]:
    """Return the merged table's `definition`, and its `partitioning`, which holds the bounds of all its shards."""
    shapes: dict[Shape, int] = {}
    rows = []
    partitions = {}
    for table, labels, shape, state in shards:
        rows.append((table.name, labels, shapes.setdefault(shape, len(shapes)), state, table.definition))
        if table.partitioning:
            partitions[table.name] = table.partitioning
    packed = base64.b64encode(zlib.compress(msgspec.json.encode(_Stored(list(shapes), rows)))).decode()
    document = {"shards": packed, "labels": list(label_columns)}
    partitioning = Partitioning((), msgspec.json.encode(partitions).decode()) if partitions else None
    return json.dumps(document, separators=(",", ":")), partitioning


_as_text = lru_cache(maxsize=4096)(to_schema_string)
_as_schema = lru_cache(maxsize=4096)(from_schema_string)
