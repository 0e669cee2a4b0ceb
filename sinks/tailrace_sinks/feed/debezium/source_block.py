"""The `source` of an event: all the fields of Debezium's connector for that database, and then Tailrace's own.

A field that Tailrace cannot know is NULL rather than absent, because transforms fail on a field that the schema lacks.
"""

import json
from functools import cache
from importlib.metadata import version

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import json_values
from tailrace.stream.shards import is_merged_definition
from tailrace_sinks.feed import json_events
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.debezium.encoded import Schema, joined, schema_of, struct_of

_TEXT = schema_of("string")
_LONG = schema_of("int64")
_REQUIRED_TEXT = schema_of("string", optional=False)
_SNAPSHOTS = "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"
_COMMON = {
    "version": _REQUIRED_TEXT,
    "connector": _REQUIRED_TEXT,
    "name": _REQUIRED_TEXT,
    "ts_ms": schema_of("int64", optional=False),
    "snapshot": {**schema_of("string", "io.debezium.data.Enum", allowed=_SNAPSHOTS), "default": "false"},
    "db": _REQUIRED_TEXT,
    "sequence": _TEXT,
    "ts_us": _LONG,
    "ts_ns": _LONG,
}
_BY_CONNECTOR = {
    "mysql": {"table": _TEXT, "server_id": _LONG, "gtid": _TEXT, "file": _TEXT, "pos": _LONG}
    | {"row": schema_of("int32"), "thread": _LONG, "query": _TEXT},
    "postgresql": {"schema": _TEXT, "table": _REQUIRED_TEXT, "txId": _LONG, "lsn": _LONG, "xmin": _LONG}
    | {"origin": _TEXT, "origin_lsn": _LONG},
    "tailrace": {"table": _REQUIRED_TEXT},
}
_OWN = {"position": _TEXT, "history_sequence": _LONG, "table_version": _LONG, "event_id": _REQUIRED_TEXT}
_VERSION = version("tailrace")


@cache
def source_schema(connector: str) -> Schema:
    fields = _COMMON | _BY_CONNECTOR[connector] | _OWN
    return struct_of(fields, optional=False, name=f"io.debezium.connector.{connector}.Source", version=1)


def source_json(batch: RowBatch, connector: str) -> list[str | pa.StringArray]:
    """Return the pieces of each event's `source`. A piece that all events share is a plain string."""
    table = batch.table
    known = {
        "version": _VERSION,
        "connector": connector,
        "name": table.source_name,
        "snapshot": "true" if batch.is_snapshot else "false",
        "db": table.database,
        "schema": _schema_of(batch),
        "table": table.name,
        "table_version": batch.version,
    }
    values: dict[str, str | pa.StringArray] = {name: json.dumps(it, ensure_ascii=False) for name, it in known.items()}
    if batch.entries:
        varying = _times_and_positions(batch, connector) | {"history_sequence": batch.entries.sequences}
        values |= {name: json_values(column) for name, column in varying.items()}
    else:
        shared = _times_and_positions(batch.head(1), connector)
        values |= {name: json.dumps(column[0].as_py()) for name, column in shared.items()}
    values["event_id"] = joined('"', json_events.ids(batch), '"')
    pieces: list[str | pa.StringArray] = []
    for field in source_schema(connector)["fields"]:
        pieces += [f'{"," if pieces else "{"}"{field["field"]}":', values.get(field["field"], "null")]
    return [*pieces, "}"]


def _schema_of(batch: RowBatch) -> str | None:
    table = batch.table
    if table.source:
        return table.database
    # A table outside `public` is named `schema__table`, but so may one inside it be.
    return None if "__" in table.name or is_merged_definition(batch.definition) else "public"


def _times_and_positions(batch: RowBatch, connector: str) -> dict[str, pa.Array]:
    # Consumers require a time, and the table's commit is the closest bound on one that was not recorded.
    micros = batch.source_times().fill_null(batch.timestamp * 1000)
    positions = batch.source_positions()
    fields = {"ts_ms": pc.divide(micros, 1000), "ts_us": micros, "ts_ns": pc.multiply(micros, 1000)}
    fields["position"] = positions
    if connector == "postgresql":
        high, low = pc.extract_regex(positions, "^(?P<high>[0-9A-F]+)/(?P<low>[0-9A-F]+)$").flatten()
        fields["lsn"] = joined("0x", high, pc.ascii_lpad(low, 8, "0")).cast(pa.int64())
    if connector == "mysql":
        file, offset = pc.extract_regex(positions, r"^(?P<file>.+\.\d+):(?P<offset>\d+)$").flatten()
        fields |= {"gtid": pc.if_else(file.is_null(), positions, None), "file": file, "pos": offset.cast(pa.int64())}
    return fields
