"""Reading the rows that have given keys."""

import pyarrow as pa

from tailrace.stream.messages import SourceTable
from tailrace_connectors.decoding.key_texts import printed
from tailrace_connectors.postgres.client.copystream import CopyStream
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.rows.copytext import take_rows
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import key_index
from tailrace_connectors.postgres.snapshot.keyset import Keyset
from tailrace_connectors.source import BATCH_BYTES


def read_by_key(
    session: Session, root: Relation, table: SourceTable, schema: pa.Schema, keys: pa.RecordBatch, size: int
) -> list[pa.RecordBatch] | None:
    """`table` describes `root` as it is now, and `schema` has the columns that are wanted."""
    index = key_index(root)
    if not index or list(table.schema)[: len(schema)] != list(schema):
        return None
    keyset = Keyset(session, root, index.oid)
    if set(keyset.columns) != set(keys.schema.names):
        return None
    columns = []
    for name in keyset.columns:
        if (texts := printed(keys[name])) is None:
            return None
        columns.append([f"\\x{text.hex()}" if isinstance(text, bytes) else text for text in texts])
    stream = CopyStream(session, f"COPY ({keyset.query_for(list(zip(*columns, strict=True)))}) TO STDOUT")
    parts: list[pa.RecordBatch] = []
    while not stream.ended and sum(part.nbytes for part in parts) <= size:
        stream.fill(BATCH_BYTES)
        if stream.messages.sizes:
            copied = take_rows(stream.messages, table, keyset.columns)
            if copied.irregular:
                return None
            parts.append(copied.message.rows.select(schema.names))
    return parts
