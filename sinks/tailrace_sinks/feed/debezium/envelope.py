"""The events and their keys. docs/guides/debezium-format.md describes them, and consumers rely on their exact form."""

import json
from collections.abc import Callable, Mapping
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import json_rows
from tailrace_sinks.feed.batches import Operation, RowBatch
from tailrace_sinks.feed.debezium.columns import encode
from tailrace_sinks.feed.debezium.declared_types import Declared, declared_in
from tailrace_sinks.feed.debezium.encoded import Encoded, Schema, joined, schema_of, struct_of
from tailrace_sinks.feed.debezium.options import DebeziumOptions
from tailrace_sinks.feed.debezium.source_block import source_json, source_schema
from tailrace_sinks.feed.event_format import EventFormat

_OPS = {Operation.INSERT: "c", Operation.UPDATE: "u", Operation.DELETE: "d"}
_ORDER = schema_of("int64", optional=False)
_LAST_FIELDS = {
    "transaction": struct_of(
        {"id": schema_of("string", optional=False), "total_order": _ORDER, "data_collection_order": _ORDER},
        name="event.block",
        version=1,
    ),
    "op": schema_of("string", optional=False),
    **dict.fromkeys(("ts_ms", "ts_us", "ts_ns"), schema_of("int64")),
}

Piece: TypeAlias = str | pa.StringArray
"""A part of each event's JSON. It is a plain string if all events share it."""


class DebeziumFormat(EventFormat):
    def __init__(self, options: DebeziumOptions) -> None:
        self._options = options

    def events(self, batch: RowBatch) -> pa.StringArray:
        return batch.encoded(self._envelopes)

    def keys(self, batch: RowBatch) -> pa.StringArray:
        return batch.encoded(self._keys)

    def _envelopes(self, batch: RowBatch) -> pa.StringArray:
        # Both images share one schema, so they are converted together. A column that `before` lacks is NULL there.
        images = [rows for rows in (batch.after, batch.before) if rows is not None]
        columns = self._encoded(pa.concat_tables(images, promote_options="default"), batch)
        objects = _objects(columns)
        count = len(batch)
        connector = declared_in(batch.definition).connector
        op = "r" if batch.is_snapshot and batch.operation is Operation.INSERT else _OPS[batch.operation]
        time = batch.timestamp
        payload = [
            *('{"before":', "null" if batch.before is None else objects[-count:]),
            *(',"after":', "null" if batch.after is None else objects[:count]),
            *(',"source":', *source_json(batch, connector)),
            f',"transaction":null,"op":"{op}","ts_ms":{time},"ts_us":{time * 10**3},"ts_ns":{time * 10**6}}}',
        ]
        if not self._options.schemas_enable:
            return _assembled(payload)

        def envelope(fields: Mapping[str, Schema]) -> Schema:
            row = struct_of(fields, name=f"{batch.table.full_name}.Value")
            members = {"before": row, "after": row, "source": source_schema(connector), **_LAST_FIELDS}
            return struct_of(members, optional=False, name=f"{batch.table.full_name}.Envelope", version=2)

        return _with_schema(payload, envelope, columns, batch)

    def _keys(self, batch: RowBatch) -> pa.StringArray:
        columns = self._encoded(batch.rows.select(batch.key), batch)
        if not self._options.has_key_schemas:
            return _objects(columns)
        name = f"{batch.table.full_name}.Key"
        return _with_schema([_objects(columns)], lambda it: struct_of(it, optional=False, name=name), columns, batch)

    def _encoded(self, rows: pa.Table, batch: RowBatch) -> dict[str, Encoded]:
        declared = declared_in(batch.definition).columns
        modes = self._options.modes
        return {
            name: encode(column.combine_chunks(), declared.get(name, Declared()), modes)
            for name, column in zip(rows.column_names, rows.columns, strict=True)
        }


def _objects(columns: Mapping[str, Encoded]) -> pa.StringArray:
    return json_rows(pa.table({name: column.values for name, column in columns.items()}))


def _with_schema(
    payload: list[Piece],
    schema_around: Callable[[Mapping[str, Schema]], Schema],
    columns: Mapping[str, Encoded],
    batch: RowBatch,
) -> pa.StringArray:
    """Wrap each payload together with its schema.

    A key's columns are required, as sinks that create tables expect. But one may hold NULL, such as for MySQL's zero
    date, and `JsonConverter` would then stop at that event. So those events alone have optional ones. The others must
    not depend on their neighbours, because a key's schema is among the bytes that choose its partition.
    """

    def text(required: tuple[str, ...]) -> str:
        fields = {name: {**column.schema, "optional": name not in required} for name, column in columns.items()}
        return json.dumps(schema_around(fields), ensure_ascii=False, separators=(",", ":"))

    schema: Piece = text(batch.key)
    for name in batch.key:
        if (values := columns[name].values).null_count:
            schema = pc.if_else(values[: len(batch)].is_null(), text(()), schema)
    return _assembled(['{"schema":', schema, ',"payload":', *payload, "}"])


def _assembled(pieces: list[Piece]) -> pa.StringArray:
    """Arrow takes time for each piece of each row, so neighbouring strings are joined first."""
    merged = pieces[:1]
    for piece in pieces[1:]:
        if isinstance(piece, str) and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    return joined(*merged)
