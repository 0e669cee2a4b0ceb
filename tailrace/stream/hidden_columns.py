"""Describing a table without its excluded columns, and with hashes in the place of its hashed ones. Both are hidden.

The names, types and places of those columns are not secret. They are kept in the table's `definition`, so that the
connector's own description can be restored.
"""

import json
from collections.abc import Collection, Mapping
from functools import lru_cache

import pyarrow as pa
from msgspec.structs import replace

from tailrace.crypto.value_hashes import hashed_type
from tailrace.delta.schema.types import from_schema_string, to_schema_string
from tailrace.stream.conditions import Unknown
from tailrace.stream.messages import SourceTable

Hidden = Mapping[str, bool]
"""The hidden columns. One maps to True if it is hidden only because it is a listed column under a new name."""

PARTITIONED_BY_EXCLUDED = "it is partitioned by an excluded column or a hashed one"
_START = '{"hidden_columns":'


def narrowed(whole: SourceTable, hidden: Hidden, hashed: Collection[str] = ()) -> SourceTable:
    """`hashed` are some of the `hidden` columns. The others are excluded."""
    marks = [(place, name, hidden[name]) for place, name in enumerate(whole.schema.names) if name in hidden]
    if not marks:
        return whole
    types = to_schema_string(pa.schema([column for column in whole.schema if column.name in hidden]))
    document = {"hidden_columns": marks, "types": types, "definition": whole.definition}
    if hashed:
        document["hashed"] = sorted(hashed)
    shown = (column for column in whole.schema if column.name not in hidden or column.name in hashed)
    schema = pa.schema([it.with_type(hashed_type(it.type)) if it.name in hashed else it for it in shown])
    return _without_bounds(replace(whole, schema=schema, definition=json.dumps(document, separators=(",", ":"))))


def _without_bounds(table: SourceTable) -> SourceTable:
    """Leave out the partitions' bounds if they are values of a hidden column."""
    partitioning = table.partitioning
    if partitioning is None or set(partitioning.columns) <= set(clear_columns(table)):
        return table
    stale = table.stale and replace(table.stale, rows=Unknown(PARTITIONED_BY_EXCLUDED))
    return replace(table, partitioning=replace(partitioning, bounds=""), stale=stale)


def revealed(table: SourceTable) -> SourceTable:
    """Return the table with its hidden columns, as its connector described it."""
    if not table.definition.startswith(_START):
        return table
    document = json.loads(table.definition)
    schema = pa.schema([column for column in table.schema if column.name not in document.get("hashed", ())])
    for (place, _, _), column in zip(document["hidden_columns"], from_schema_string(document["types"]), strict=True):
        schema = schema.insert(place, column)
    return replace(table, schema=schema, definition=document["definition"])


def whole_definition(definition: str) -> str:
    """Return the definition of `revealed`."""
    return json.loads(definition)["definition"] if definition.startswith(_START) else definition


def rules_in(table: SourceTable) -> str:
    """Return the definition without the connector's part. Tables with equal columns and rules are treated alike."""
    own = whole_definition(table.definition)
    return "" if own == table.definition else table.definition.replace(json.dumps(own), "")


def hidden_in(table: SourceTable) -> Hidden:
    if not table.definition.startswith(_START):
        return {}
    return {name: is_inherited for _, name, is_inherited in json.loads(table.definition)["hidden_columns"]}


def hashed_in(table: SourceTable) -> frozenset[str]:
    return hashed_by(table.definition)


def hashed_by(definition: str) -> frozenset[str]:
    return _hashed_by(definition) if definition.startswith(_START) else frozenset()


@lru_cache(maxsize=4096)
def _hashed_by(definition: str) -> frozenset[str]:
    return frozenset(json.loads(definition).get("hashed", ()))


def clear_columns(table: SourceTable) -> list[str]:
    hashed = hashed_in(table)
    return [name for name in table.schema.names if name not in hashed]
