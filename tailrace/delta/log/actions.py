"""The actions of Delta's log, as frozen values that convert to and from their JSON bodies."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote

import pyarrow as pa

from tailrace.delta.log import file_paths
from tailrace.delta.schema.masks import Mask
from tailrace.delta.schema.types import from_schema_string, physical_name, to_schema_string
from tailrace.errors import DamagedData

Body = dict[str, Any]
Action = tuple[str, Body]


def now_in_milliseconds() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True)
class Protocol:
    reader_version: int
    writer_version: int
    reader_features: frozenset[str] = frozenset()
    writer_features: frozenset[str] = frozenset()

    @classmethod
    def from_body(cls, body: Body) -> Self:
        features = (frozenset(body.get(side) or ()) for side in ("readerFeatures", "writerFeatures"))
        return cls(body["minReaderVersion"], body["minWriterVersion"], *features)

    def action(self) -> Action:
        body: Body = {"minReaderVersion": self.reader_version, "minWriterVersion": self.writer_version}
        if self.reader_version == 3:
            body["readerFeatures"] = sorted(self.reader_features)
        if self.writer_version == 7:
            body["writerFeatures"] = sorted(self.writer_features)
        return "protocol", body


@dataclass(frozen=True)
class Metadata:
    id: str
    schema_string: str
    partition_columns: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    name: str | None = None
    description: str | None = None
    created_at: int | None = None
    masks: Mapping[str, Mask] = field(default_factory=dict, compare=False)
    """By column name. Metadata that has any is only for reading."""

    @classmethod
    def from_body(cls, body: Body) -> Self:
        layout = tuple(body.get("partitionColumns") or ()), dict(body.get("configuration") or {})
        labels = body.get("name"), body.get("description"), body.get("createdTime")
        return cls(body["id"], body["schemaString"], *layout, *labels)

    def action(self) -> Action:
        return "metaData", {
            "id": self.id,
            "name": self.name,
            "description": self.description,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": self.schema_string,
            "partitionColumns": list(self.partition_columns),
            "configuration": dict(self.properties),
            "createdTime": self.created_at,
        }

    @cached_property
    def stored_schema(self) -> pa.Schema:
        """The columns with their Delta metadata, such as comments and physical names."""
        return from_schema_string(self.schema_string)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([column.remove_metadata() for column in self.stored_schema])

    @cached_property
    def physical_names(self) -> dict[str, str]:
        """What each column is called in files, statistics and partition values."""
        return {column.name: physical_name(column) for column in self.stored_schema}

    def with_masks(self, masks: Mapping[str, Mask]) -> Self:
        columns = [it.with_type(masks[it.name].shown_type) if it.name in masks else it for it in self.stored_schema]
        return replace(self, schema_string=to_schema_string(pa.schema(columns)), masks=masks)

    def is_set(self, flag: str) -> bool:
        return self.properties.get(flag, "").lower() == "true"


@dataclass(frozen=True)
class DeletionVector:
    storage_type: str
    path_or_inline: str
    offset: int | None
    size: int
    cardinality: int

    @classmethod
    def from_body(cls, body: Body) -> Self:
        place = body["storageType"], body["pathOrInlineDv"], body.get("offset")
        return cls(*place, body["sizeInBytes"], body["cardinality"])

    def body(self) -> Body:
        return {
            "storageType": self.storage_type,
            "pathOrInlineDv": self.path_or_inline,
            "offset": self.offset,
            "sizeInBytes": self.size,
            "cardinality": self.cardinality,
        }


@dataclass(frozen=True)
class DataFile:
    """What `add`, `remove` and `cdc` actions say of a file."""

    path: str
    """The path in storage. The log holds it as a URI."""
    partition_values: Mapping[str, str | None]
    size: int
    modified_at: int = 0
    stats: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    deletion_vector: DeletionVector | None = None

    @classmethod
    def from_body(cls, body: Body) -> Self:
        vector = body.get("deletionVector")
        return cls(
            file_paths.decoded(body["path"]),
            dict(body.get("partitionValues") or {}),
            body.get("size") or 0,
            body.get("modificationTime") or 0,
            body.get("stats"),
            dict(body.get("tags") or {}),
            DeletionVector.from_body(vector) if vector else None,
        )

    @cached_property
    def stored_rows(self) -> int:
        """The number of rows, deleted ones included. It is known for every file that Tailrace wrote."""
        try:
            count = json.loads(self.stats or "{}")["numRecords"]
        except (ValueError, TypeError, KeyError, RecursionError):
            count = None
        if not isinstance(count, int) or count < (self.deletion_vector.cardinality if self.deletion_vector else 0):
            raise DamagedData(f"The log has no valid row count for {self.path}.", "Restore the log from a backup.")
        return count

    @property
    def live_rows(self) -> int:
        return self.stored_rows - (self.deletion_vector.cardinality if self.deletion_vector else 0)

    def add(self, *, data_change: bool = True) -> Action:
        extra = {"modificationTime": self.modified_at, "stats": self.stats, "tags": dict(self.tags)}
        return "add", self._body(data_change=data_change) | extra

    def remove(self, timestamp: int, *, data_change: bool = True) -> Action:
        return "remove", self._body(data_change=data_change) | {
            "deletionTimestamp": timestamp,
            "extendedFileMetadata": True,
        }

    def cdc(self) -> Action:
        return "cdc", self._body(data_change=False)

    def _body(self, *, data_change: bool) -> Body:
        body = {
            "path": quote(self.path, safe="/="),
            "partitionValues": dict(self.partition_values),
            "size": self.size,
            "dataChange": data_change,
        }
        return body | ({"deletionVector": self.deletion_vector.body()} if self.deletion_vector else {})
