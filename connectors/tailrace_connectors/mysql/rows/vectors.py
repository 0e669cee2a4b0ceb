"""VECTOR values, which the log and a query both give as little-endian floats of four bytes."""

import numpy as np
import pyarrow as pa

from tailrace_connectors.mysql.schema.column_types import VECTOR_TYPE


def as_vectors(stored: pa.Array) -> pa.Array:
    """Turn a binary array into lists of floats."""
    _, offsets, data = stored.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(stored) + 1, 4 * stored.offset)
    if (np.diff(bounds) % 4).any():
        raise ValueError("a vector is not made of whole floats")
    floats = np.frombuffer((data or b"")[bounds[0] : bounds[-1]], "<f4").copy()
    return pa.ListArray.from_arrays((bounds - bounds[0]) // 4, floats, VECTOR_TYPE, mask=stored.is_null())
