"""The query for the rows that have given keys."""

import pyarrow as pa

from tailrace_connectors.decoding.key_texts import printed
from tailrace_connectors.mysql.client.session import quoted


def having_keys(keys: pa.RecordBatch) -> str | None:
    """Return the condition, or None if a value of the key cannot be spelled."""
    columns = []
    for name, values in zip(keys.schema.names, keys.columns, strict=True):
        if (texts := printed(values)) is None:
            return None
        columns.append([f"{quoted(name)} = {_literal(text, values.type)}" for text in texts])
    return " OR ".join(" AND ".join(parts) for parts in zip(*columns, strict=True))


def _literal(text: str | bytes, kind: pa.DataType) -> str:
    if isinstance(text, bytes):
        return f"_binary X'{text.hex()}'"
    if pa.types.is_string(kind):
        return f"_utf8mb4 X'{text.encode().hex()}'"
    return f"'{text}'" if pa.types.is_temporal(kind) else text
