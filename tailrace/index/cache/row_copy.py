"""A copy of a data file from which single rows are cheap to read.

The change feed needs each changed row's old values, and Postgres does not send them by default. Parquet yields a row
only with its whole row group, so scattered changes would have every commit decode the whole table.

A copy is cut into blocks of about 1 KiB with the same number of rows each. A row's number thus gives its block, and a
row costs one small read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.base.packed_rows import Numbers, pack, unpack
from tailrace.delta.files.reader import RowNumbers
from tailrace.index.cache import sealed
from tailrace.index.cache.sealed import Place, SealedFile

_BLOCK_BYTES = 1024
"""Decrypting this much takes about as long as the call to do so."""
_ROWS_BYTES = 2**20
"""So many bytes of rows are packed at a time, which keeps them in the processor's cache."""


class Fetched(NamedTuple):
    """Rows that are still packed. They are unpacked together with those of other files, which is quicker."""

    blocks: list[bytes]
    places: Numbers
    """Each row's place in `blocks`."""
    skips: Numbers
    """How many rows come before it in its block."""


def copy_size(rows: pa.Table) -> int:
    """Return about the most room that a copy takes. A value gains a byte, and a bit becomes one."""
    packed: int = rows.nbytes + 2 * len(rows) * rows.num_columns
    return sealed.sealed_size(packed, min(len(rows), 2 * packed // _BLOCK_BYTES + 1))


def write_copy(place: Place, rows: pa.Table) -> None:
    size = copy_size(rows)
    rows_per_block = max(_BLOCK_BYTES * len(rows) // size, 1)
    step = rows_per_block * (_ROWS_BYTES // _BLOCK_BYTES)
    with sealed.writing(place, size) as writer:
        writer.note = str(rows_per_block).encode()
        for start in range(0, len(rows), step):
            data, row_bounds = pack(rows.slice(start, step))
            writer.append(data, np.append(row_bounds[:-1:rows_per_block], len(data)))


def fetch(copy: SealedFile, numbers: RowNumbers) -> Fetched:
    blocks, skips = np.divmod(numbers, int(copy.note))
    distinct, places = np.unique(blocks, return_inverse=True)
    return Fetched(copy.blocks(distinct), places, skips)


def unpacked(parts: Sequence[Fetched], schema: pa.Schema) -> pa.Table:
    blocks: list[bytes] = []
    places = []
    for part in parts:
        places.append(len(blocks) + part.places)
        blocks += part.blocks
    starts = np.cumsum([0, *map(len, blocks)])[np.concatenate(places)]
    skips = np.concatenate([part.skips for part in parts])
    return unpack(np.frombuffer(b"".join(blocks), np.uint8), starts, skips, schema)
