"""The layout that the config asks of a source's table."""

import pyarrow as pa

from tailrace.delta.layout import Layout
from tailrace.source_config import SourceConfig


def layout_for(config: SourceConfig, table: str, schema: pa.Schema) -> Layout:
    spellings = {column.casefold(): column for column in schema.names}
    columns = (spellings.get(column.casefold(), column) for column in config.options_of(table).partition_by)
    return Layout(schema, tuple(columns), config.deletion_vectors)
