"""Choosing the logical type of a column. docs/guides/debezium-format.md has the table of types."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tailrace.base.json_rows import content_of, texts
from tailrace_sinks.feed.debezium import extensions, geometry, numbers, times
from tailrace_sinks.feed.debezium.declared_types import Declared
from tailrace_sinks.feed.debezium.encoded import DoesNotFit, Encoded, cut_up, offsets_of, schema_of, struct_of
from tailrace_sinks.feed.debezium.options import BinaryMode, Modes

_PLAIN = {
    pa.bool_(): "boolean",
    pa.int8(): "int8",
    pa.int16(): "int16",
    pa.int32(): "int32",
    pa.int64(): "int64",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
}
_NAMED_TEXTS = {
    "json": "Json",
    "xml": "Xml",
    "uuid": "Uuid",
    "tsvector": "Tsvector",
    "ltree": "Ltree",
    "enum": "Enum",
    "set": "EnumSet",
}


def encode(column: pa.Array, declared: Declared, modes: Modes) -> Encoded:
    """Convert the column to its declared type, or go by the table's own type if a value does not fit that.

    Old values may not fit after the source has changed a column's type, as from text to a time. Each event has its own
    schema, so such values still arrive whole.
    """
    kind = column.type
    if types.is_nested(kind):
        return _nested(column, declared, modes)
    with contextlib.suppress(DoesNotFit):
        if encoded := (_printed if types.is_string(kind) else _declared)(column, declared, modes):
            return encoded
    if types.is_decimal(kind):
        return numbers.decimals(column, modes.decimal)
    if types.is_date(kind):
        return times.dates(column, modes.time)
    if types.is_timestamp(kind):
        return times.timestamps(column, modes.time, 6)
    if types.is_binary(kind):
        return _binary(column, modes.binary)
    return Encoded(schema_of(_PLAIN[kind]), column)


def _printed(column: pa.Array, declared: Declared, modes: Modes) -> Encoded | None:
    """Convert the types that a table stores as the text that their source prints."""
    match declared.name:
        case "decimal":
            return numbers.printed_decimals(column, modes.decimal, declared.size, declared.scale)
        case "money":
            return numbers.money(column, modes.decimal)
        case "bit":
            return numbers.printed_bits(column, declared.size)
        case "time":
            return times.times(column, modes.time, _digits(declared))
        case "timetz":
            return times.zoned_times(column)
        case "interval":
            return times.intervals(column, modes.interval)
        case "point":
            return geometry.printed_points(column)
        case "geometry" | "geography":
            return geometry.postgis_shapes(column, is_geography=declared.name == "geography")
        case "hstore":
            return extensions.hstores(column)
        case "vector" | "halfvec":
            return extensions.vectors(column, "double" if declared.name == "vector" else "float")
        case name if name in _NAMED_TEXTS:
            return Encoded(schema_of("string", f"io.debezium.data.{_NAMED_TEXTS[name]}"), column)
    return None


def _declared(column: pa.Array, declared: Declared, modes: Modes) -> Encoded | None:
    kind = column.type
    match declared.name:
        case "timestamp" if types.is_timestamp(kind):
            return times.timestamps(column, modes.time, _digits(declared))
        case "year" if types.is_integer(kind):
            return Encoded(schema_of("int32", "io.debezium.time.Year"), column)
        case "double" if types.is_floating(kind):
            return Encoded(schema_of("double"), column.cast(pa.float64()))
        case "bit" if declared.size and (types.is_integer(kind) or types.is_decimal(kind)):
            return numbers.bits_of_numbers(column, declared.size)
        case "bigint unsigned" if types.is_decimal(kind) and modes.unsigned == "long":
            return numbers.wrapped_around(column)
        case "point" if types.is_binary(kind):
            return geometry.mysql_points(column)
        case "geometry" if types.is_binary(kind):
            return geometry.mysql_shapes(column)
    return None


def _digits(declared: Declared) -> int:
    return 6 if declared.size is None else declared.size


def _binary(column: pa.Array, mode: BinaryMode) -> Encoded:
    if mode == "hex":
        digits = np.frombuffer(content_of(column).to_pybytes().hex().encode(), np.uint8)
        column = cut_up(digits, np.diff(offsets_of(column)) * 2, column).view(pa.string())
    elif mode == "base64-url-safe":
        column = pc.replace_substring(pc.replace_substring(texts(column), "+", "-"), "/", "_")
    return Encoded(schema_of("bytes" if mode == "bytes" else "string"), column)


def _nested(column: pa.Array, declared: Declared, modes: Modes) -> Encoded:
    kind = column.type
    mask = column.is_null()
    if types.is_struct(kind):
        names = [field.name for field in kind.fields]
        members = [encode(member, Declared(), modes) for member in column.flatten()]
        schema = struct_of({name: member.schema for name, member in zip(names, members, strict=True)})
        return Encoded(schema, pa.StructArray.from_arrays([member.values for member in members], names, mask=mask))
    # A slice shares all the items of its parent, and only its own should be worked on.
    bounds = offsets_of(column)
    items = column.values[bounds[0] : bounds[-1]]
    offsets = pa.array(bounds - bounds[0])
    if types.is_map(kind):
        keys, values = items.flatten()
        inner = encode(values, Declared(), modes)
        # The keys become text, as Flink reads no other.
        schema = {"type": "map", "keys": schema_of("string", optional=False), "values": inner.schema, "optional": True}
        return Encoded(schema, pa.MapArray.from_arrays(offsets, keys, inner.values, mask=mask))
    inner = encode(items, declared, modes)
    lists = pa.ListArray.from_arrays(offsets, inner.values, mask=mask)
    if declared.name == "vector" and types.is_float32(items.type):  # MySQL's VECTOR is stored as an array.
        return Encoded(extensions.vector_schema("float"), lists)
    return Encoded({"type": "array", "items": inner.schema, "optional": True}, lists)
