"""How each column of a Parquet file is encoded and compressed, as options for `write_table`."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.delta.schema.types import CHANGE_TYPE

_SAMPLE_ROWS = 1024
_SAMPLE_BYTES = 2**15
_WORTH_COMPRESSING = 0.85
_MAX_INTEGER_DECIMAL = 18
_LARGE_BYTES = 2**12
MAX_SHARED_BYTES = 2**28
"""Beyond this, images do not share a dictionary, as neither an Arrow array nor a Parquet page may reach 2 GiB."""


def portable(rows: pa.Table) -> dict[str, Any]:
    return {"compression": "snappy", **_dictionaries(rows)}


def quickest(rows: pa.Table) -> dict[str, Any]:
    """Store integers as deltas, which is smaller and quicker than compressing them, and use LZ4 where it helps."""
    options = {"compression": "lz4", **_dictionaries(rows)}
    if any(map(pa.types.is_nested, rows.schema.types)):  # Options for nested columns go by other names.
        return options
    integers = {field.name: "DELTA_BINARY_PACKED" for field in rows.schema if _is_stored_as_integer(field.type)}
    codecs = {name: "none" if name in integers or _is_noise(rows[name]) else "lz4" for name in rows.column_names}
    return options | {"compression": codecs, "column_encoding": integers}


def large_columns(rows: pa.Table) -> list[str]:
    """Return the columns of text or bytes that are made up mostly of large values."""
    if rows.nbytes > MAX_SHARED_BYTES:
        return []
    texts = (field.name for field in rows.schema if pa.types.is_string(field.type) or pa.types.is_binary(field.type))
    return [name for name in texts if _is_mostly_large(rows[name])]


def _is_mostly_large(column: pa.ChunkedArray) -> bool:
    lengths = pc.binary_length(column)
    if (pc.max(lengths).as_py() or 0) < _LARGE_BYTES:
        return False
    return bool(pc.sum(lengths.filter(pc.greater_equal(lengths, _LARGE_BYTES))).as_py() * 2 > column.nbytes)


def _dictionaries(rows: pa.Table) -> dict[str, Any]:
    """In a change file, a dictionary stores an unchanged large value once for both images of an update."""
    if CHANGE_TYPE not in rows.column_names or not (large := large_columns(rows)):
        return {"use_dictionary": _repetitive(rows)}
    return {"use_dictionary": [*large, *_repetitive(rows)], "dictionary_pagesize_limit": rows.nbytes}


def _repetitive(rows: pa.Table) -> list[str]:
    """Return the columns that are worth a dictionary. One that is built and given up is the slowest part of writing."""
    sample = rows.slice(0, _SAMPLE_ROWS)
    texts = (field.name for field in rows.schema if pa.types.is_string(field.type))
    return [name for name in texts if pc.count_distinct(sample[name]).as_py() * 4 <= len(sample)]


def _is_stored_as_integer(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.precision <= _MAX_INTEGER_DECIMAL)
    return bool(pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def _is_noise(column: pa.ChunkedArray) -> bool:
    """Whether the column hardly compresses, as hashes and tokens do. LZ4 takes longest over those."""
    if not (pa.types.is_string(column.type) or pa.types.is_binary(column.type)) or len(column) < _SAMPLE_ROWS:
        return False
    content = pa.concat_arrays(column.slice(len(column) // 2, _SAMPLE_ROWS).chunks).buffers()[2]
    sample = content[:_SAMPLE_BYTES] if content else b""
    return len(sample) > _SAMPLE_ROWS and len(pa.compress(sample, "lz4_raw")) > _WORTH_COMPRESSING * len(sample)
