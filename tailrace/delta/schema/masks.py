"""Showing a stored column as hashes or as NULL. A mask is applied while reading, and is never stored."""

from collections.abc import Mapping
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


def hashed_name(physical_name: str) -> str:
    """Return the name under which a file has a column's hashes, once its clear values have been erased."""
    return f"tailrace hashes of {physical_name}"


def masked(stored: pa.Table, masks: Mapping[str, Mask]) -> pa.Table:
    """Apply masks to rows as a file has them. Both go by physical name. A column that reads as NULL is left out."""
    columns = dict(zip(stored.column_names, stored.columns, strict=True))
    for name, mask in masks.items():
        clear = columns.pop(name, None)
        if mask.hasher and hashed_name(name) in columns:
            columns[name] = columns[hashed_name(name)]
        elif mask.hasher and clear is not None:
            columns[name] = mask.shown(clear)
    return pa.table(columns)
