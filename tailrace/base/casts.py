"""Converting values to another type. One that would be cut or rounded does not convert, and becomes NULL.

Only FLOAT and DOUBLE, which promise no more, take the nearest value.
"""

import contextlib
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.errors import UnsupportedTable

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_TEXT = pa.string()
_UNSIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}
_NUMBER = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"
_SQL_NAMES = {pa.float32(): "FLOAT", pa.float64(): "DOUBLE", pa.int8(): "TINYINT", pa.int16(): "SMALLINT"}
_SQL_NAMES |= {pa.int32(): "INT", pa.int64(): "BIGINT"}


def storable_type(kind: pa.DataType) -> pa.DataType:
    """The nearest type that Delta has; for times, intervals and the like that is a string."""
    types = pa.types
    if types.is_dictionary(kind):
        return storable_type(kind.value_type)
    if types.is_unsigned_integer(kind):
        return _UNSIGNED[kind.bit_width]
    if types.is_floating(kind):
        return kind if kind == pa.float64() else pa.float32()
    if types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_date(kind):
        return pa.date32()
    if _is_binary(kind):
        return pa.binary()
    if types.is_map(kind):
        return pa.map_(storable_type(kind.key_type), storable_type(kind.item_type))
    if _is_list(kind):
        return pa.list_(storable_type(kind.value_type))
    if types.is_struct(kind) and kind.num_fields:
        return pa.struct([(f.name or f"col{n}", storable_type(f.type)) for n, f in enumerate(kind.fields, 1)])
    return kind if types.is_signed_integer(kind) or types.is_boolean(kind) else _TEXT


def storable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert values to their `storable_type`, or to text if that type would lose something, such as nanoseconds."""
    kind = storable_type(values.type)
    result = converted(values, kind)
    return result if result.null_count == values.null_count and is_in_calendar(result) else converted(values, _TEXT)


def is_in_calendar(values: pa.ChunkedArray) -> bool:
    """False for dates and timestamps outside the years 1 to 9999, such as DuckDB's infinities."""
    if pa.types.is_temporal(values.type):
        try:
            pc.min_max(values).as_py()
        except (OverflowError, ValueError):
            return False
    return True


def converted(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Convert values to `kind`, which must be a storable type. Those that do not fit become NULL."""
    if values.type == kind:
        return values.cast(kind)  # The items of a list may go by another name.
    return pa.chunked_array([_converted(values.combine_chunks(), kind)], kind)


def lost(values: pa.ChunkedArray | pa.Array, result: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Which of the values did not convert."""
    return pc.and_(values.is_valid(), result.is_null())


def leaves_out_fields(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether a struct in `old`, at any depth, has a field with no place in `new`."""
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        kinds = {field.name.lower(): field.type for field in new.fields}
        if not any(old.names):
            return old.num_fields > len(kinds) or any(map(leaves_out_fields, _field_types(old), kinds.values()))
        return any(f.name.lower() not in kinds or leaves_out_fields(f.type, kinds[f.name.lower()]) for f in old.fields)
    return any(map(leaves_out_fields, _field_types(old), _field_types(new)))


def _field_types(kind: pa.DataType) -> list[pa.DataType]:
    return [kind.field(number).type for number in range(kind.num_fields)]


def _converted(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        # Arrow cannot pick from string views, which polars gives.
        is_view = pa.types.is_string_view(values.type.value_type)
        values = (values.dictionary.cast(pa.large_string()) if is_view else values.dictionary).take(values.indices)
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if values.type == kind or _is_same_family(values.type, kind):
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(kind)
    if _is_text(values.type) and pa.types.is_nested(kind):
        return _converted(_computed(values, f"try(v::JSON::{_with_text_leaves(kind)})"), kind)
    if pa.types.is_map(kind) and pa.types.is_map(values.type):
        return _converted_map(values, kind)
    if pa.types.is_list(kind) and _is_list(values.type):
        return _converted_list(values, kind)
    if pa.types.is_struct(kind) and pa.types.is_struct(values.type):
        return _converted_struct(values, kind)
    if pa.types.is_decimal256(values.type) or pa.types.is_float16(values.type):  # DuckDB takes neither.
        return _converted(values.cast(_TEXT), kind)
    expression = _expression(values.type, kind)
    return pa.nulls(len(values), kind) if expression is None else _computed(values, expression).cast(kind)


def _is_same_family(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether Arrow's own cast between these types is either exact or refused."""
    families = pa.types.is_integer, pa.types.is_timestamp, pa.types.is_date, _is_text, _is_binary
    return any(is_member(old) and is_member(new) for is_member in families)


def _converted_list(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """A list converts as a whole or not at all."""
    items = values.flatten()
    lengths = pc.list_value_length(values).fill_null(0).cast(pa.int32())
    result = _converted(items, kind.value_type)
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    losses = pa.ListArray.from_arrays(offsets, lost(items, result))
    failed = pc.list_parent_indices(losses).filter(losses.values)
    is_null = pc.or_(values.is_null(), pc.is_in(pa.arange(0, len(values)), failed))
    return pa.ListArray.from_arrays(offsets, result, kind).take(pc.if_else(is_null, None, pa.arange(0, len(values))))


def _converted_map(values: pa.MapArray, kind: pa.MapType) -> pa.Array:
    entries = pa.ListArray.from_arrays(values.offsets, values.values)
    pair = pa.struct({values.type.key_field.name: kind.key_type, values.type.item_field.name: kind.item_type})
    pairs = _converted_list(entries, pa.list_(pair))
    is_null = pc.or_(values.is_null(), pairs.is_null())
    return pa.MapArray.from_arrays(pairs.offsets, *pairs.values.flatten(), kind, mask=is_null)


def _converted_struct(values: pa.StructArray, kind: pa.StructType) -> pa.Array:
    """Fields go by name, or by place if they have none. Those that `kind` lacks are left out."""
    names = values.type.names if any(values.type.names) else kind.names
    places = {name.lower(): place for place, name in enumerate(kind.names)}
    fields = [pa.nulls(len(values), field.type) for field in kind.fields]
    is_null = values.is_null()
    for name, field in zip(names, values.flatten(), strict=False):
        if (place := places.get(name.lower())) is not None:
            fields[place] = _converted(field, kind.field(place).type)
            is_null = pc.or_(is_null, lost(field, fields[place]))
    return pa.StructArray.from_arrays(fields, fields=kind.fields, mask=is_null)


def _expression(old: pa.DataType, new: pa.DataType) -> str | None:
    """Return DuckDB's expression to convert the column `v`. Its plain casts would round."""
    types = pa.types
    if new == _TEXT:
        return "to_json(v)::VARCHAR" if types.is_nested(old) else "try(decode(v))" if _is_binary(old) else "v::VARCHAR"
    if new == pa.binary():
        return "encode(v)" if _is_text(old) else None
    if types.is_temporal(new):
        return _timestamp(new) if _is_text(old) or types.is_date(old) or types.is_timestamp(old) else None
    is_number = types.is_integer(old) or types.is_floating(old) or types.is_decimal(old) or types.is_boolean(old)
    if types.is_nested(new) or not (is_number or _is_text(old)):
        return None
    if new == pa.bool_():
        return "CASE WHEN v::DOUBLE IN (0, 1) THEN v::BOOLEAN END" if is_number else "TRY_CAST(trim(v) AS BOOLEAN)"
    return _number(old, new)


def _timestamp(new: pa.DataType) -> str:
    timestamp = "TRY_CAST(v AS TIMESTAMPTZ)::TIMESTAMP"
    fits = f"{timestamp} BETWEEN '0001-01-01' AND '9999-12-31 23:59:59.999999'"
    fits += r" AND NOT regexp_matches(v::VARCHAR, '\.\d{6}\d*[1-9]')"
    if pa.types.is_date(new):
        return f"CASE WHEN {fits} AND {timestamp} = {timestamp}::DATE THEN {timestamp}::DATE END"
    return f"CASE WHEN {fits} THEN {timestamp} END"


def _number(old: pa.DataType, new: pa.DataType) -> str:
    is_decimal = pa.types.is_decimal(new)
    name = f"DECIMAL({new.precision},{new.scale})" if is_decimal else _SQL_NAMES[new]
    result = f"TRY_CAST(v AS {name})"
    is_plain = f"regexp_full_match(v, '{_NUMBER}')"
    if pa.types.is_floating(new):
        if not _is_text(old):
            return result
        is_special = r"regexp_full_match(v, '(?i)\s*[+-]?(inf|infinity|nan)\s*')"
        return f"CASE WHEN {is_special} OR ({is_plain} AND isfinite({result})) THEN {result} END"
    # The last bits of a double are noise, as in 0.1 + 0.2.
    noise = 0 if not is_decimal else 1e-7 if old == pa.float32() else 1e-15
    is_near = f"abs({result}::DOUBLE - TRY_CAST(v AS DOUBLE)) <= {noise} * abs(TRY_CAST(v AS DOUBLE))"
    if pa.types.is_floating(old):
        return f"CASE WHEN {is_near} THEN {result} END"
    has_room = rf"NOT regexp_matches(v::VARCHAR, '\.\d{{{new.scale if is_decimal else 0}}}\d*[1-9]')"
    if _is_text(old):
        return f"CASE WHEN {is_plain} AND if(contains(lower(v), 'e'), {is_near}, {has_room}) THEN {result} END"
    return f"CASE WHEN {has_room} THEN {result} END" if pa.types.is_decimal(old) else result


def _with_text_leaves(kind: pa.DataType) -> str:
    if pa.types.is_map(kind):
        return f"MAP(VARCHAR, {_with_text_leaves(kind.item_type)})"
    if pa.types.is_list(kind):
        return f"{_with_text_leaves(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        fields = ('"' + field.name.replace('"', '""') + '" ' + _with_text_leaves(field.type) for field in kind.fields)
        return f"STRUCT({', '.join(fields)})"
    return "VARCHAR"


def _computed(values: pa.Array, expression: str) -> pa.Array:
    import duckdb

    # Even TRY_CAST fails on some values at the ends of a range. `try` makes those NULL, but goes row by row.
    for attempt in (expression, f"try({expression})"):
        try:
            with _calculator().cursor() as cursor:
                rows = cursor.from_arrow(pa.table({"v": values})).project(attempt).to_arrow_table()
            return rows.column(0).combine_chunks()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            kind = type(error).__name__  # Its message would quote a value.
    raise UnsupportedTable(f"Cannot convert values of the type {values.type}: {kind}.", "Cast them in a query first.")


@cache
def _calculator() -> "DuckDBPyConnection":
    # Here, so that only tables with something to convert pay for loading DuckDB.
    import duckdb

    database = duckdb.connect(config={"threads": 1, "temp_directory": "", "autoinstall_known_extensions": False})
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database


def _is_text(kind: pa.DataType) -> bool:
    return kind in (_TEXT, pa.large_string(), pa.string_view())


def _is_binary(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
