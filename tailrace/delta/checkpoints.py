"""Classic checkpoints: a version's whole state as one Parquet file, so that readers need not replay from the start."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.delta.actions import Action
from tailrace.delta.snapshot import Snapshot

_TEXT, _TEXTS, _LONG, _INT = pa.string(), pa.list_(pa.string()), pa.int64(), pa.int32()
_MAP = pa.map_(_TEXT, _TEXT)
_VECTOR = {"storageType": _TEXT, "pathOrInlineDv": _TEXT, "offset": _INT, "sizeInBytes": _INT, "cardinality": _LONG}
_FILE = {
    "path": _TEXT,
    "partitionValues": _MAP,
    "size": _LONG,
    "dataChange": pa.bool_(),
    "deletionVector": pa.struct(_VECTOR),
}
_ACTIONS = {
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "add": _FILE | {"modificationTime": _LONG, "stats": _TEXT, "tags": _MAP},
    "remove": _FILE | {"deletionTimestamp": _LONG, "extendedFileMetadata": pa.bool_()},
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _TEXTS,
        "configuration": _MAP,
        "createdTime": _LONG,
    },
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _TEXTS,
        "writerFeatures": _TEXTS,
    },
}
_SCHEMA = pa.schema({kind: pa.struct(fields) for kind, fields in _ACTIONS.items()})


def encode(snapshot: Snapshot) -> tuple[pa.Buffer, int]:
    """Return the file and the number of actions in it."""
    files = [file.add() for file in snapshot.files.values()]
    files += [("remove", body) for body in snapshot.tombstones.values()]
    actions = [snapshot.protocol.action(), snapshot.metadata.action()]
    actions += [("txn", {"appId": name, "version": version}) for name, version in snapshot.applications.items()]
    actions += [(kind, body | {"dataChange": False}) for kind, body in files]
    sink = pa.BufferOutputStream()
    rows = pa.Table.from_pylist([{kind: body} for kind, body in actions], _SCHEMA)
    pq.write_table(rows, sink, data_page_version="1.0", write_page_checksum=True)
    return sink.getvalue(), len(actions)


def decode(content: bytes) -> Iterator[Action]:
    rows = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)
    for kind in _ACTIONS.keys() & set(rows.column_names):
        for body in rows[kind].drop_null().to_pylist(maps_as_pydicts="strict"):
            yield kind, body
