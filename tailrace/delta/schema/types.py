"""Between Arrow schemas and Delta's JSON schemas, column mapping included."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from tailrace.errors import UnsupportedTable

FEED_COLUMNS = "_change_type", "_commit_version", "_commit_timestamp"
CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP = FEED_COLUMNS
UPDATE_NUMBER = "_tailrace_update"
"""A column of a keyless table's change files. It has the same number for the two images of an updated row."""
ERASED = "tailrace erased row"
"""A column of a file's replacement. In an erased row it has a number, which all images of one key share."""
FIELD_ID = b"PARQUET:field_id"
_COLUMN_ID = "delta.columnMapping.id"
_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_TYPE_CHANGES = "delta.typeChanges"
_FIRST_TYPE = "tailrace.firstType"
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")

_MAX_NESTING = 32
_PRIMITIVES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_PRIMITIVE_NAMES = {kind: name for name, kind in _PRIMITIVES.items()}


def with_change_type(rows: pa.Table, change: str) -> pa.Table:
    return rows.append_column(CHANGE_TYPE, pa.repeat(change, len(rows)))


def from_schema_string(text: str) -> pa.Schema:
    """Parse a Delta schema into Arrow's. Raises ValueError."""
    try:
        return pa.schema(from_delta_type(json.loads(text)).fields)
    except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError("its schema is not valid") from error


def to_schema_string(schema: pa.Schema) -> str:
    if deep := [column.name for column in schema if nesting_of(column.type) > _MAX_NESTING]:
        raise UnsupportedTable(
            f"The column {deep[0]} is nested more than {_MAX_NESTING} levels deep.", "Keep such values as JSON text."
        )
    return json.dumps(to_delta_type(pa.struct(schema)), separators=(",", ":"))


def nesting_of(kind: pa.DataType) -> int:
    """How many arrays, maps and structs lie around its innermost value."""
    depth = 0
    level = [kind]
    while level := [inner for outer in level for inner in _inner_types(outer)]:
        depth += 1
    return depth


def arrow_depth(kind: pa.DataType) -> int:
    """The same as `nesting_of`, but as Arrow counts: a map is two levels, a list and the struct of its entries."""
    return max((arrow_depth(kind.field(number).type) + 1 for number in range(kind.num_fields)), default=0)


def _inner_types(kind: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(number).type for number in range(kind.num_fields)]


def inner_fields(kind: pa.DataType) -> list[pa.Field]:
    """The fields of the outermost structs in a type, which may be the type itself or lie in its arrays and maps."""
    if pa.types.is_struct(kind):
        return list(kind.fields)
    return [field for inner in _inner_types(kind) for field in inner_fields(inner)]


def with_inner_fields(kind: pa.DataType, fields: Iterator[pa.Field]) -> pa.DataType:
    """Return the type with these fields in place of its `inner_fields`."""
    if pa.types.is_struct(kind):
        return pa.struct([next(fields) for _ in kind.fields])
    if pa.types.is_map(kind):
        return pa.map_(with_inner_fields(kind.key_type, fields), with_inner_fields(kind.item_type, fields))
    return pa.list_(with_inner_fields(kind.value_type, fields)) if pa.types.is_list(kind) else kind


def with_field_ids(fields: Iterable[pa.Field], columns: Iterable[pa.Field]) -> list[pa.Field]:
    """Give a file's fields, at any depth, the ids of the table's columns that have their physical names."""
    by_name = {physical_name(column): column for column in columns}
    result = []
    for field in fields:
        column = by_name.get(field.name)
        if column is None or column_id(column) is None:
            result.append(pa.field(field.name, field.type))
            continue
        kind = field.type
        if inside := inner_fields(kind):
            kind = with_inner_fields(kind, iter(with_field_ids(inside, inner_fields(column.type))))
        result.append(pa.field(field.name, kind, metadata={FIELD_ID: str(column_id(column))}))
    return result


def column_attribute(column: pa.Field, name: str) -> Any:
    """An entry of the column's Delta metadata, or None. Arrow holds each as JSON."""
    return json.loads((column.metadata or {}).get(name.encode(), "null"))


def physical_name(column: pa.Field) -> str:
    return str(column_attribute(column, _PHYSICAL_NAME) or column.name)


def column_id(column: pa.Field) -> int | None:
    number = column_attribute(column, _COLUMN_ID)
    return None if number is None else int(number)


def needs_mapping(schema: pa.Schema) -> bool:
    return any(_NEEDS_MAPPING.search(name) for name in schema.names)


def with_mapping(column: pa.Field, number: int, physical: str | None) -> pa.Field:
    """Add column mapping. Without a `physical` name, the column gets one that no column has ever used."""
    return with_attributes(column, {_COLUMN_ID: number, _PHYSICAL_NAME: physical or f"col-{uuid.uuid4()}"})


def with_widening(column: pa.Field, earlier: pa.DataType) -> pa.Field:
    change = {"fromType": to_delta_type(earlier), "toType": to_delta_type(column.type)}
    return with_attributes(column, {_TYPE_CHANGES: [*(column_attribute(column, _TYPE_CHANGES) or ()), change]})


def widened_types(column: pa.Field) -> list[pa.DataType]:
    """The earlier types that Delta's type widening has every reader convert."""
    return [from_delta_type(change["fromType"]) for change in column_attribute(column, _TYPE_CHANGES) or ()]


def without_widenings(column: pa.Field) -> pa.Field:
    return with_attributes(column, {_TYPE_CHANGES: None})


def first_type(column: pa.Field) -> pa.DataType:
    """Return the type that the column had before any `with_other_type`."""
    kind = column_attribute(column, _FIRST_TYPE)
    return column.type if kind is None else from_delta_type(kind)


def with_other_type(column: pa.Field, kind: pa.DataType) -> pa.Field:
    """Change the column's type in a way that is no widening, and forget its earlier widenings."""
    return with_attributes(column, {_FIRST_TYPE: to_delta_type(first_type(column)), _TYPE_CHANGES: None}).with_type(
        kind
    )


def with_attributes(column: pa.Field, attributes: dict[str, Any]) -> pa.Field:
    """Set entries of the column's Delta metadata. A value of None removes one."""
    merged = (column.metadata or {}) | {name.encode(): json.dumps(value) for name, value in attributes.items()}
    return column.with_metadata({name: value for name, value in merged.items() if value != "null"})


def check_column_names(schema: pa.Schema) -> None:
    if not schema.names:
        raise UnsupportedTable("The table has no columns.", "Add one, or exclude the table.")
    spellings = Counter(name.lower() for name in (*schema.names, *FEED_COLUMNS))
    if clashing := [name for name in schema.names if spellings[name.lower()] > 1]:
        raise UnsupportedTable(
            f"Delta cannot store the columns {', '.join(clashing)}: names must differ in more than letter case,"
            f" and {', '.join(FEED_COLUMNS)} belong to the change feed.",
            "Rename the column, or exclude the table.",
        )


def from_delta_type(kind: Any) -> pa.DataType:
    match kind:
        case str() if kind in _PRIMITIVES:
            return _PRIMITIVES[kind]
        case str() if digits := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", kind):
            return pa.decimal128(int(digits[1]), int(digits[2]))
        case {"type": "array"}:
            return pa.list_(from_delta_type(kind["elementType"]))
        case {"type": "map"}:
            return pa.map_(from_delta_type(kind["keyType"]), from_delta_type(kind["valueType"]))
        case {"type": "struct"}:
            return pa.struct([_arrow_field(column) for column in kind["fields"]])
    raise UnsupportedTable(f"Tailrace cannot read the Delta type {kind}.", "Read this table with another engine.")


def _arrow_field(column: dict[str, Any]) -> pa.Field:
    metadata = {name: json.dumps(value) for name, value in (column.get("metadata") or {}).items()}
    return pa.field(column["name"], from_delta_type(column["type"]), metadata=metadata or None)


def to_delta_type(kind: pa.DataType) -> Any:
    if pa.types.is_decimal128(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_map(kind):
        key = to_delta_type(kind.key_type)
        value = to_delta_type(kind.item_type)
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if pa.types.is_list(kind):
        return {"type": "array", "elementType": to_delta_type(kind.value_type), "containsNull": True}
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": [_delta_field(column) for column in kind.fields]}
    if kind not in _PRIMITIVE_NAMES:
        raise UnsupportedTable(
            f"Tailrace cannot store the type {kind}.", "Cast it to a type such as VARCHAR, BIGINT, DOUBLE or TIMESTAMP."
        )
    return _PRIMITIVE_NAMES[kind]


def _delta_field(column: pa.Field) -> dict[str, Any]:
    metadata = {name.decode(): json.loads(value) for name, value in (column.metadata or {}).items() if name != FIELD_ID}
    return {"name": column.name, "type": to_delta_type(column.type), "nullable": True, "metadata": metadata}
