"""A copy of the stored rows that a commit changes, for when both the table and its history need them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.delta.files.row_sizes import Sizes
from tailrace.index.segments import RowIds
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer

_SPILL_BYTES = 64 * 2**20


class FetchedRows:
    """It answers like the key index, but only for the rows that were added."""

    def __init__(self, schema: pa.Schema, key: Sequence[str], ascending: RowIds) -> None:
        self._ids = ascending
        self.buffer = RowBuffer(schema, key)
        """The rows in the order of their ids."""

    def add(self, rows: pa.Table) -> None:
        """Take in the next rows, in the order of their ids."""
        for batch in rows.combine_chunks().to_batches():
            self.buffer.append(BufferedImages(batch, np.zeros(len(batch), np.uint8), {}))
        if self.buffer.bytes_in_memory > _SPILL_BYTES:
            self.buffer.spill()

    def take(self, ids: RowIds, columns: Sequence[str] | None = None) -> pa.Table:
        return self.buffer.take(self._ids.searchsorted(ids).astype(np.int32), columns)

    def row_bytes(self, ids: RowIds) -> Sizes:
        return self.buffer.row_bytes(self._ids.searchsorted(ids).astype(np.int32))

    def close(self) -> None:
        self.buffer.close()
