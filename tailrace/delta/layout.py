"""The metadata that gives a table its columns, partitions and way of deleting."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.delta import partitions
from tailrace.delta.actions import Metadata
from tailrace.delta.features import CHANGE_FEED_PROPERTY, DELETION_VECTORS_PROPERTY, MAPPING_PROPERTY
from tailrace.delta.schema import check_column_names, needs_mapping, to_schema_string, with_mapping

_HIGHEST_COLUMN_ID = "delta.columnMapping.maxColumnId"


@dataclass(frozen=True)
class Layout:
    schema: pa.Schema
    partition_columns: tuple[str, ...] = ()
    deletion_vectors: bool = True

    def check(self) -> None:
        check_column_names(self.schema)
        partitions.check_columns(self.schema, self.partition_columns)

    def applied_to(self, metadata: Metadata, properties: Mapping[str, str]) -> Metadata:
        self.check()
        merged = {**metadata.properties, **properties, CHANGE_FEED_PROPERTY: "true"}
        merged.pop(DELETION_VECTORS_PROPERTY, None)
        if self.deletion_vectors:
            merged[DELETION_VECTORS_PROPERTY] = "true"
        schema = self.schema
        if MAPPING_PROPERTY in merged or needs_mapping(schema):
            schema, highest = with_mapping(schema, metadata.stored_schema, int(merged.get(_HIGHEST_COLUMN_ID, 0)))
            merged |= {MAPPING_PROPERTY: "name", _HIGHEST_COLUMN_ID: str(highest)}
        return replace(
            metadata,
            schema_string=to_schema_string(schema),
            partition_columns=self.partition_columns,
            properties=merged,
        )

    def keeps_files_of(self, metadata: Metadata) -> bool:
        """Whether files written under `metadata` still read right: columns may be added or moved, and no more."""
        kept = all(column in self.schema for column in metadata.schema)
        return kept and self.partition_columns == metadata.partition_columns
