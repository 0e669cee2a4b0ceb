"""The layout that the config asks of a source's table."""

from collections.abc import Mapping

import pyarrow as pa

from tailrace.config.sources import SourceConfig
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.layout import Layout
from tailrace.stream.messages import SourceTable
from tailrace.stream.source_metadata import SourceMetadata


def layout_for(config: SourceConfig, table: str, schema: pa.Schema) -> Layout:
    spellings = {column.casefold(): column for column in schema.names}
    columns = (spellings.get(column.casefold(), column) for column in config.options_of(table).partition_by)
    return Layout(schema, tuple(columns), config.deletion_vectors_of(table) is not False)


def layout_after(config: SourceConfig, table: SourceTable, earlier: Metadata, kept: Mapping[str, str]) -> Layout:
    """Return the table's new layout.

    While `partition_by` is unchanged, partition columns are followed through renames. Deletion vectors stay as they
    are, as `Conversions` changes those.
    """
    stored = SourceMetadata.of(earlier)
    renamed = {old: name for name, old in kept.items()}
    is_as_asked = stored and stored.partition_by == config.options_of(table.name).partition_by
    if is_as_asked and renamed.keys() >= set(earlier.partition_columns):
        columns = tuple(renamed[name] for name in earlier.partition_columns)
    else:
        columns = layout_for(config, table.name, table.schema).partition_columns
    return Layout(table.schema, columns, Layout.of(earlier).deletion_vectors)
