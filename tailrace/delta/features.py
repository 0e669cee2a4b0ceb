"""Table features: declare only those a table needs, and refuse a table that needs one we lack."""

from collections.abc import Collection, Iterable
from itertools import chain

import pyarrow as pa

from tailrace.delta.actions import DataFile, Metadata, Protocol
from tailrace.delta.stored_schemas import has_schema_on_read, needs_own_conversion
from tailrace.errors import UnsupportedTable

CHANGE_FEED_PROPERTY = "delta.enableChangeDataFeed"
DELETION_VECTORS_PROPERTY = "delta.enableDeletionVectors"
MAPPING_PROPERTY = "delta.columnMapping.mode"
WIDENING_PROPERTY = "delta.enableTypeWidening"

EMPTY_PARTITION_VALUES = "tailraceEmptyPartitionValues"
"""Delta reads an empty partition value as NULL. Ours stay empty strings, so other readers must refuse."""
SCHEMA_ON_READ = "tailraceSchemaOnRead"
"""Declared while a file needs a conversion that Delta does not define, even one that only the feed still reads."""

_READER_FEATURES = frozenset(
    {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening", EMPTY_PARTITION_VALUES, SCHEMA_ON_READ}
)
_WRITER_FEATURES = _READER_FEATURES | {"changeDataFeed"}
_HARMLESS_TO_READERS = frozenset({"vacuumProtocolCheck"})


def protocol_for(
    metadata: Metadata, added: Collection[DataFile], current: Protocol | None, earlier: Iterable[DataFile] | None = None
) -> Protocol:
    """The least protocol that allows this metadata and these files. Of `current`, only conversions can go.

    `earlier` has all other files that the table or its feed still reads, if the need to convert them may have changed.
    """
    still_converts = earlier is None and current is not None and SCHEMA_ON_READ in current.reader_features
    needs = {
        "changeDataFeed": metadata.is_set(CHANGE_FEED_PROPERTY),
        "columnMapping": metadata.properties.get(MAPPING_PROPERTY) == "name",
        "deletionVectors": metadata.is_set(DELETION_VECTORS_PROPERTY),
        "timestampNtz": any(map(_holds_local_time, metadata.schema.types)),
        "typeWidening": metadata.is_set(WIDENING_PROPERTY),
        EMPTY_PARTITION_VALUES: any("" in file.partition_values.values() for file in added),
        SCHEMA_ON_READ: still_converts or needs_own_conversion(chain(added, earlier or ()), metadata),
    }
    features = frozenset(name for name, needed in needs.items() if needed)
    conversions = {SCHEMA_ON_READ, "typeWidening"} if has_schema_on_read(metadata) else set()
    features |= current.writer_features - conversions if current else frozenset()
    if features <= {"changeDataFeed", "columnMapping"}:
        return Protocol(2, 5) if "columnMapping" in features else Protocol(1, 4)
    return Protocol(3, 7, features & _READER_FEATURES, features)


def require_readable(protocol: Protocol, metadata: Metadata, location: str) -> None:
    lacking = set(protocol.reader_features - _READER_FEATURES - _HARMLESS_TO_READERS)
    if protocol.reader_version > 3:
        lacking.add(f"reader version {protocol.reader_version}")
    mapping = metadata.properties.get(MAPPING_PROPERTY, "none")
    # Our own fields of structs keep their names in files.
    renames_fields = metadata.schema_string.count('"struct"') > 1 and not has_schema_on_read(metadata)
    if mapping == "id" or (mapping == "name" and renames_fields):
        lacking.add("column mapping by id or inside structs")
    _refuse(lacking, "read", location)


def require_writable(protocol: Protocol, location: str) -> None:
    _refuse(protocol.writer_features - _WRITER_FEATURES, "write", location)


def _refuse(lacking: Iterable[str], verb: str, location: str) -> None:
    if names := ", ".join(sorted(lacking)):
        raise UnsupportedTable(
            f"Cannot {verb} the table at {location}: it needs {names}.",
            "Upgrade Tailrace, or use the engine that turned this on.",
        )


def _holds_local_time(kind: pa.DataType) -> bool:
    nested = (kind.field(number).type for number in range(kind.num_fields))
    return bool(kind == pa.timestamp("us")) or any(map(_holds_local_time, nested))
