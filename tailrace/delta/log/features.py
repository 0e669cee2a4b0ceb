"""Table features: declare only those a table needs, and refuse a table that needs one we lack.

A feature stays declared, as earlier files may need it. Only a rewrite takes one back: see `maintenance.conversion`.
"""

from collections.abc import Collection, Iterable
from itertools import chain

import pyarrow as pa

from tailrace.crypto import table_encryption
from tailrace.delta.log.actions import DataFile, Metadata, Protocol
from tailrace.delta.log.stored_schemas import needs_own_conversion
from tailrace.errors import UnsupportedTable

CHANGE_FEED_PROPERTY = "delta.enableChangeDataFeed"
DELETION_VECTORS_PROPERTY = "delta.enableDeletionVectors"
IN_COMMIT_TIMESTAMPS_PROPERTY = "delta.enableInCommitTimestamps"
MAPPING_PROPERTY = "delta.columnMapping.mode"
WIDENING_PROPERTY = "delta.enableTypeWidening"

DELETION_VECTORS = "deletionVectors"
TYPE_WIDENING = "typeWidening"
SIGNED_LOG = "tailraceSignedLog"
"""Only writers must know it. It keeps other engines from committing unsigned entries, or files that are in clear."""
EMPTY_PARTITION_VALUES = "tailraceEmptyPartitionValues"
"""Delta reads an empty partition value as NULL. Ours stay empty strings, so other readers must refuse."""
SCHEMA_ON_READ = "tailraceSchemaOnRead"
"""Declared once a file needs a conversion that Delta does not define, even one that only the feed still reads."""

_READER_FEATURES = frozenset(
    {"columnMapping", DELETION_VECTORS, "timestampNtz", TYPE_WIDENING, EMPTY_PARTITION_VALUES, SCHEMA_ON_READ}
)
_ONLY_READ = frozenset({"v2Checkpoint", "vacuumProtocolCheck"})
_IMPLIED_SINCE = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
"""The features that writer versions below 7 imply, as those list none."""
_WRITER_FEATURES = (_READER_FEATURES | _IMPLIED_SINCE.keys() | {"inCommitTimestamp", SIGNED_LOG}) - {"identityColumns"}


def protocol_for(
    metadata: Metadata, added: Collection[DataFile], current: Protocol | None, earlier: Iterable[DataFile] = ()
) -> Protocol:
    """The least protocol that allows this metadata and these files, and all that `current` does.

    `earlier` has all other files that the table or its feed still reads, if the need to convert them may have changed.
    """
    kept = _features_of(current) if current else frozenset()
    needs = {
        "changeDataFeed": metadata.is_set(CHANGE_FEED_PROPERTY),
        "columnMapping": is_mapped(metadata),
        DELETION_VECTORS: metadata.is_set(DELETION_VECTORS_PROPERTY),
        "inCommitTimestamp": metadata.is_set(IN_COMMIT_TIMESTAMPS_PROPERTY),
        "timestampNtz": any(map(_holds_local_time, metadata.schema.types)),
        TYPE_WIDENING: metadata.is_set(WIDENING_PROPERTY),
        SIGNED_LOG: table_encryption.signed_since(metadata.properties) is not None,
        EMPTY_PARTITION_VALUES: any("" in file.partition_values.values() for file in added),
        SCHEMA_ON_READ: SCHEMA_ON_READ in kept or needs_own_conversion(chain(added, earlier), metadata),
    }
    features = kept | {name for name, needed in needs.items() if needed}
    if current and features == kept:
        return current
    return _least_protocol(features, current)


def without_features(protocol: Protocol, dropped: frozenset[str]) -> Protocol:
    return _least_protocol(_features_of(protocol) - dropped, protocol) if dropped else protocol


def reader_obstacles(protocol: Protocol, metadata: Metadata) -> list[str]:
    """Return what keeps out a reader that knows only plain Parquet and version 1 of Delta's protocol."""
    features = protocol.reader_features | ({"columnMapping"} if protocol.reader_version == 2 else set())
    return (["encryption"] if table_encryption.is_encrypted(metadata.properties) else []) + sorted(features)


def _least_protocol(features: frozenset[str], current: Protocol | None) -> Protocol:
    for_readers = features & _READER_FEATURES
    if not for_readers <= {"columnMapping"}:
        return Protocol(3, 7, for_readers, features)
    reader_version = 2 if for_readers else 1
    if features <= _IMPLIED_SINCE.keys() and not (current and current.writer_version == 7):
        return Protocol(reader_version, 5 if for_readers else 4)
    return Protocol(reader_version, 7, frozenset(), features)


def is_mapped(metadata: Metadata) -> bool:
    return metadata.properties.get(MAPPING_PROPERTY, "none") != "none"


def require_readable(protocol: Protocol, location: str) -> None:
    lacking = set(protocol.reader_features - _READER_FEATURES - _ONLY_READ)
    if protocol.reader_version > 3:
        lacking.add(f"reader version {protocol.reader_version}")
    _refuse(lacking, "read", location)


def require_writable(protocol: Protocol, metadata: Metadata, location: str) -> None:
    """Tailrace never turns on the rules that are refused here, but another engine may have."""
    in_use = {
        "appendOnly": metadata.is_set("delta.appendOnly"),
        "checkConstraints": any(name.startswith("delta.constraints.") for name in metadata.properties),
        "column mapping by id": metadata.properties.get(MAPPING_PROPERTY) == "id",
        "generatedColumns": '"delta.generationExpression":' in metadata.schema_string,
        "invariants": '"delta.invariants":' in metadata.schema_string,
        f"writer version {protocol.writer_version}": protocol.writer_version > 7,
    }
    lacking = _features_of(protocol) - _WRITER_FEATURES
    _refuse(lacking | {name for name, is_used in in_use.items() if is_used}, "write", location)


def _features_of(protocol: Protocol) -> frozenset[str]:
    if protocol.writer_version >= 7:
        return protocol.writer_features
    return frozenset(name for name, since in _IMPLIED_SINCE.items() if since <= protocol.writer_version)


def _refuse(lacking: Iterable[str], verb: str, location: str) -> None:
    if names := ", ".join(sorted(lacking)):
        raise UnsupportedTable(
            f"Cannot {verb} the table at {location}: it needs {names}.",
            "Upgrade Tailrace, or use the engine that turned this on.",
        )


def _holds_local_time(kind: pa.DataType) -> bool:
    nested = (kind.field(number).type for number in range(kind.num_fields))
    return bool(kind == pa.timestamp("us")) or any(map(_holds_local_time, nested))
