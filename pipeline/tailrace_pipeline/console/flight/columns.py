"""Columns as Flight SQL clients need them."""

import pyarrow as pa

from tailrace.sql.engine.describe import type_name

_PREFIX = "ARROW:FLIGHT:SQL:"


def readable(result: pa.RecordBatchReader) -> pa.RecordBatchReader:
    schema = for_clients(result.schema)
    if schema.types == result.schema.types:
        return pa.RecordBatchReader.from_batches(schema, result)
    return pa.RecordBatchReader.from_batches(schema, (batch.cast(schema) for batch in result))


def for_clients(schema: pa.Schema) -> pa.Schema:
    """Add what JDBC and ODBC read from a column's metadata, in place of our own."""
    fields = []
    for field in schema:
        kind = _decoded(field.type)
        facts: dict[str, object] = {"TYPE_NAME": type_name(kind)}
        if pa.types.is_decimal(kind):
            facts = {"TYPE_NAME": "DECIMAL", "PRECISION": kind.precision, "SCALE": kind.scale}
        metadata = {_PREFIX + name: str(value) for name, value in facts.items()}
        fields.append(pa.field(field.name, kind, field.nullable, metadata))
    return pa.schema(fields, schema.metadata)


def _decoded(kind: pa.DataType) -> pa.DataType:
    """An ENUM comes from DuckDB as a dictionary, of which the JDBC driver would show the indexes."""
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_map(kind):
        key, item = (field.with_type(_decoded(field.type)) for field in (kind.key_field, kind.item_field))
        return pa.map_(key, item)
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field.with_type(_decoded(kind.value_type)), getattr(kind, "list_size", -1))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_decoded(field.type)) for field in kind.fields])
    return kind
