"""Printing the values of a key, so that a source can be asked for their rows."""

import pyarrow as pa
import pyarrow.compute as pc


def printed(values: pa.Array) -> list[str] | list[bytes] | None:
    """Return text that both MySQL and Postgres read as these values, or the bytes of a binary column.

    Timestamps are in UTC. Return None for a type whose text might not find the row again.
    """
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return list(values.to_pylist())
    if pa.types.is_decimal(kind):
        return [f"{value:f}" for value in values.to_pylist()]
    if pa.types.is_boolean(kind):
        values = values.cast(pa.int8())
    elif pa.types.is_timestamp(kind):
        values = values.cast(pa.timestamp(kind.unit))
    elif not (pa.types.is_integer(kind) or pa.types.is_date(kind)):
        return None
    return list(pc.cast(values, pa.string()).to_pylist())
