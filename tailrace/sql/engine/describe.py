"""The results of SHOW and DESCRIBE. They come from the catalog and the log, so they do without the key."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from tailrace.catalog.catalog import TableEntry
from tailrace.crypto.keys import Key
from tailrace.crypto.table_encryption import is_encrypted
from tailrace.delta.log.commit_info import decrypt_parameter, is_encrypted_parameter
from tailrace.delta.log.features import reader_obstacles
from tailrace.delta.log.history_archive import Entry, entries_before
from tailrace.delta.log.log import Log
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData, MasterKeyError, NotFound, TailraceError
from tailrace.sql.syntax.names import spelled

_TEXT = pa.string()
_COUNT = pa.int64()
_TIMESTAMP = pa.timestamp("us", "UTC")
_TEXTS = pa.list_(_TEXT)
_MAPPING = pa.map_(_TEXT, _TEXT)
_STATE = {"rows": _COUNT, "bytes": _COUNT, "files": _COUNT, "version": _COUNT, "last_modified": _TIMESTAMP}
_LISTED = {"kind": _TEXT, "database": _TEXT, **_STATE, "error": _TEXT}
_TABLES = pa.schema({"name": _TEXT, **_LISTED})
_FATE = {"dropped_at": _TIMESTAMP, "purged_at": _TIMESTAMP, "time_left": _TEXT}
_DROPPED = pa.schema({"name": _TEXT, "id": _TEXT, **_FATE, "location": _TEXT, **_LISTED})
_DETAIL = pa.schema(
    {
        **dict.fromkeys(("name", "kind", "database", "id", "location", "description"), _TEXT),
        "partition_columns": _TEXTS,
        **_STATE,
        "created_at": _TIMESTAMP,
        "encrypted": pa.bool_(),
        "properties": _MAPPING,
        "min_reader_version": _COUNT,
        "min_writer_version": _COUNT,
        "table_features": _TEXTS,
        "reader_obstacles": _TEXTS,
    }
)
_HISTORY = pa.schema(
    {
        "version": _COUNT,
        "timestamp": _TIMESTAMP,
        **dict.fromkeys(("operation", "user", "description"), _TEXT),
        "bytes": _COUNT,
        "parameters": _MAPPING,
        "metrics": _MAPPING,
    }
)
_TYPE_NAMES = {
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INT",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.string(): "STRING",
    pa.binary(): "BINARY",
    pa.date32(): "DATE",
    pa.timestamp("us"): "TIMESTAMP",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
    # Only views and the results of queries have these.
    pa.time64("us"): "TIME",
    pa.month_day_nano_interval(): "INTERVAL",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
}


def databases(names: Sequence[str]) -> pa.Table:
    return pa.table({"name": pa.array(names, _TEXT)})


def tables(found: Iterable[tuple[TableEntry, DeltaTable]]) -> pa.Table:
    return pa.Table.from_pylist([_listed(entry, table) for entry, table in found], _TABLES)


def dropped_tables(
    found: Iterable[tuple[TableEntry, DeltaTable]], purge_time: Callable[[TableEntry], float]
) -> pa.Table:
    rows = []
    for entry, table in found:
        times = {"dropped_at": int((entry.dropped_at or 0) * 1e6), "purged_at": int(purge_time(entry) * 1e6)}
        rows.append(_listed(entry, table) | times | {"time_left": _in_words(purge_time(entry) - time.time())})
    return pa.Table.from_pylist(rows, _DROPPED)


def detail(entry: TableEntry, table: DeltaTable) -> pa.Table:
    snapshot = table.log.snapshot()
    metadata = snapshot.metadata
    protocol = snapshot.protocol
    row = {
        "description": metadata.description,
        "partition_columns": metadata.partition_columns,
        "created_at": metadata.created_at and metadata.created_at * 1000,
        "encrypted": is_encrypted(metadata.properties),
        "properties": _as_texts(metadata.properties),
        "min_reader_version": protocol.reader_version,
        "min_writer_version": protocol.writer_version,
        "table_features": sorted(protocol.reader_features | protocol.writer_features),
        "reader_obstacles": reader_obstacles(protocol, metadata),
    }
    return pa.Table.from_pylist([_identity(entry, table) | state_of(snapshot) | row], _DETAIL)


def history(table: DeltaTable, limit: int | None, newest: int | None = None) -> pa.Table:
    """Return the table's history from its Delta log, and from the archive before the log's start."""

    @cache
    def key() -> Key | None:
        with contextlib.suppress(MasterKeyError):
            return table.key
        return None

    entries = itertools.islice(_history_entries(table.log, newest), None if limit is None else min(limit, sys.maxsize))
    return pa.Table.from_pylist([_history_row(entry, key) for entry in entries], _HISTORY)


def _history_entries(log: Log, newest: int | None) -> Iterator[Entry]:
    existing = log.versions()
    version = existing[-1] if newest is None else min(newest, existing[-1])
    with contextlib.suppress(NotFound):  # A clean-up has come in between.
        while version in existing:
            yield Entry.of(log.commit(version))
            version -= 1
    yield from entries_before(log, version + 1)


def _listed(entry: TableEntry, table: DeltaTable) -> dict[str, Any]:
    try:
        return _identity(entry, table) | state_of(table.log.snapshot())
    except TailraceError as error:
        return _identity(entry, table) | {"error": error.cause}


def _in_words(seconds: float) -> str:
    hours, minutes = divmod(max(int(seconds), 0) // 60, 60)
    return f"{hours // 24}d {hours % 24}h" if hours >= 24 else f"{hours}h {minutes}m"


def _identity(entry: TableEntry, table: DeltaTable) -> dict[str, Any]:
    location = table.storage.location
    return {"name": entry.name, "kind": entry.kind, "database": entry.database, "id": entry.id, "location": location}


def state_of(snapshot: Snapshot) -> dict[str, Any]:
    try:
        rows = snapshot.row_count
    except DamagedData:  # Another engine added a file without statistics.
        rows = None
    return {
        "rows": rows,
        "bytes": sum(file.size for file in snapshot.files.values()),
        "files": len(snapshot.files),
        "version": snapshot.version,
        "last_modified": snapshot.timestamp * 1000,
    }


def _history_row(commit: Entry, key: Callable[[], Key | None]) -> dict[str, Any]:
    parameters = _as_texts(commit.info.get("operationParameters") or {})
    for name, value in parameters.items():
        if is_encrypted_parameter(value):
            parameters[name] = decrypt_parameter(value, found) if (found := key()) else "(encrypted)"
    return {
        "version": commit.version,
        "timestamp": commit.timestamp * 1000,
        "operation": commit.info.get("operation"),
        "user": commit.info.get("userName"),
        "description": commit.info.get("userMetadata") or ("Created the table" if commit.version == 0 else None),
        "bytes": commit.added_bytes,
        "parameters": parameters,
        "metrics": _as_texts(commit.info.get("operationMetrics") or {}),
    }


def _as_texts(mapping: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in mapping.items()}


def type_name(kind: pa.DataType) -> str:
    """Return the type's name as a cast in a query would spell it."""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if pa.types.is_dictionary(kind):
        return type_name(kind.value_type)
    if pa.types.is_list(kind):
        return f"{type_name(kind.value_type)}[]"
    if pa.types.is_map(kind):
        return f"MAP({type_name(kind.key_type)}, {type_name(kind.item_type)})"
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{spelled(field.name)} {type_name(field.type)}' for field in kind.fields)})"
    return _TYPE_NAMES.get(kind) or str(kind).partition("<")[0].upper()  # Only a query's result has others.
