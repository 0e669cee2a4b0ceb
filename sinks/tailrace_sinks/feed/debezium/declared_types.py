"""The types that a table's columns have at the source, where those say more than the table's own.

A table stores a UUID, a time or a JSON document alike as text. Only the definition that its connector stored with it
tells them apart. That is a stored format, so the tables of every release have it, but each connector has its own.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tailrace.stream.filter_marks import unmarked_definition
from tailrace.stream.hidden_columns import hashed_by, whole_definition
from tailrace.stream.shards import definitions_in

# The built-in types of Postgres and their arrays have fixed OIDs.
_POSTGRES_OIDS = {
    "json": (114, 199, 3802, 3807),
    "xml": (142, 143),
    "point": (600, 1017),
    "money": (790, 791),
    "time": (1083, 1183),
    "timestamp": (1114, 1115, 1184, 1185),
    "interval": (1186, 1187),
    "timetz": (1266, 1270),
    "bit": (1560, 1561, 1562, 1563),
    "decimal": (1700, 1231),
    "uuid": (2950, 2951),
    "tsvector": (3614, 3643),
}
_POSTGRES_NAMES = {oid: name for name, oids in _POSTGRES_OIDS.items() for oid in oids}
_MYSQL_SHAPES = ("linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection")
_DIGITS_OF_UNITS = {"ms": 3, "us": 6}


class Declared(NamedTuple):
    """The type of a column, or of the items of an array."""

    name: str = ""
    size: int | None = None
    """The digits of a decimal or of a second's fraction, or the number of bits."""
    scale: int | None = None


class DeclaredTable(NamedTuple):
    connector: str
    """As Debezium names it. It is `tailrace` for a table that mirrors neither MySQL nor Postgres."""
    columns: Mapping[str, Declared]


@lru_cache(maxsize=1024)
def declared_in(definition: str) -> DeclaredTable:
    """Read a `SourceTable.definition`. A managed table has none. A hashed column is plain text."""
    connector, columns = _declared_in(definition)
    return DeclaredTable(connector, {name: it for name, it in columns.items() if name not in hashed_by(definition)})


def _declared_in(definition: str) -> DeclaredTable:
    stored = json.loads(unmarked_definition(whole_definition(definition))) if definition.startswith("{") else {}
    if "shards" in stored:
        return _of_shards(list(map(_declared_in, definitions_in(stored["shards"]))))
    if "fields" in stored:
        return DeclaredTable("mysql", {field["name"]: _of_mysql(field["type"]) for field in stored["fields"]})
    if "layouts" in stored:
        return DeclaredTable("postgresql", _of_postgres(stored))
    return DeclaredTable("tailrace", {name: _of_topic(text) for name, text in stored.get("encodings", {}).items()})


def _of_shards(shards: Sequence[DeclaredTable]) -> DeclaredTable:
    """A column of a merged table goes by its type in the warehouse, unless all shards declare it alike."""
    declared = defaultdict(set)
    for shard in shards:
        for name, column in shard.columns.items():
            declared[name].add(column)
    alike = {name: columns.pop() for name, columns in declared.items() if len(columns) == 1}
    return DeclaredTable(shards[0].connector if shards else "tailrace", alike)


def _of_mysql(stored: Mapping[str, Any]) -> Declared:
    base = stored["base"]
    size = stored.get("size", 0)
    if base in ("datetime", "timestamp"):
        return Declared("timestamp", size)
    if base == "time":
        return Declared("time", 6)  # It can be too long for milliseconds in 32 bits.
    if base == "bigint" and stored.get("unsigned"):
        return Declared("bigint unsigned")
    if base == "float" and size:
        return Declared("double")
    return Declared("geometry" if base in _MYSQL_SHAPES else base, size, stored.get("scale", 0))


def _of_postgres(stored: Mapping[str, Any]) -> dict[str, Declared]:
    fields = (field for layout in stored["layouts"] for field in layout)
    modifiers = {names[-1]: modifier for _, names, _, modifier, _, _, dropped_by, *_ in fields if dropped_by is None}
    types = {name: (oid, "", modifiers.get(name, -1)) for _, name, oid, *_ in stored["columns"]}
    if item_types := stored.get("item_types"):
        types |= {name: (oid, family, modifier) for name, oid, family, modifier in item_types}
    else:
        # Release 0.1.0 stored none, and a key's schema must not change once they are there. Only enums and composite
        # types have a version, and keys are not made of the latter.
        versioned = (name for _, name, _, version, *_ in stored["columns"] if version and name in stored["key"])
        types |= dict.fromkeys(versioned, (0, "enum", -1))
    return {
        name: _with_modifier(_POSTGRES_NAMES.get(oid, family), modifier)
        for name, (oid, family, modifier) in types.items()
        if name not in stored["printed_arrays"]
    }


def _with_modifier(name: str, modifier: int) -> Declared:
    if modifier < 0:
        return Declared(name)
    if name != "decimal":
        return Declared(name, modifier)
    # After a 4-byte header's worth: 16 bits of precision, then a signed scale in 11 bits.
    scale = (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
    return Declared(name, max(((modifier - 4) >> 16) - scale, 0) + max(scale, 0), max(scale, 0))


def _of_topic(encoding: str) -> Declared:
    """Read the type of a column that came from Debezium itself, such as `time_ms` or `decimal(50,2)[]`."""
    name, _, arguments = encoding.rstrip("[])").partition("(")
    numbers = [int(number) for number in arguments.split(",") if number]
    family, _, unit = name.partition("_")
    if family in ("time", "timestamp"):
        return Declared(family, _DIGITS_OF_UNITS.get(unit))
    names = {"variable_decimal": "decimal", "decimal_text": "decimal", "mysql_geometry": "geometry"}
    return Declared("bit" if name.endswith("bits") else names.get(name, name), *numbers)
