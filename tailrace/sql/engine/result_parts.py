"""A stream of small batches as tables of bounded size."""

from collections.abc import Iterator

import pyarrow as pa


def in_parts(rows: pa.RecordBatchReader, part_bytes: int = 16 * 2**20) -> Iterator[pa.Table]:
    """There is at least one part, which may be empty."""
    batches: list[pa.RecordBatch] = []
    size = 0
    for batch in rows:
        if size >= part_bytes:
            yield pa.Table.from_batches(batches)
            batches = []
            size = 0
        batches.append(batch)
        size += batch.nbytes
    yield pa.Table.from_batches(batches, rows.schema)
