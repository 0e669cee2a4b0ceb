"""Showing a stored column as hashes or as NULL. A mask is applied while reading, and is never stored."""

from typing import NamedTuple

import pyarrow as pa

from tailrace.crypto.value_hashes import Hasher, hashed_type


class Mask(NamedTuple):
    stored_type: pa.DataType
    hasher: Hasher | None
    """Without one, every value reads as NULL."""

    @property
    def shown_type(self) -> pa.DataType:
        return hashed_type(self.stored_type) if self.hasher else self.stored_type

    def shown(self, values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        return self.hasher.hashes(values) if self.hasher else pa.nulls(len(values), self.stored_type)
