"""Keys of any shape as one or two machine words, and whether rows are the same, bit for bit.

The cache stores these words, so a change to how they are made needs a new version of `formats.CACHE`.
"""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.kernels import FLAGS, KEYS, LONGS, READ_ONLY_BYTES, called_with, kernel, lean_kernel
from tailrace.base.packed_rows import bytes_of

Keys = NDArray[np.uint64]
"""One row of words for each key."""

_secrets: dict[str, bytes] = {}


def secret(preferred: bytes | None = None) -> bytes:
    """Return the 32 bytes that key this process's hashes, so that nobody can choose keys that collide.

    The first call decides. A stored hash is valid only in a process that has the same secret.
    """
    return _secrets.get("hashes") or _secrets.setdefault("hashes", preferred or os.urandom(32))


def keys_of(rows: pa.Table | pa.RecordBatch, key: Sequence[str]) -> Keys:
    """Fingerprint each row's key. A single integer is its own; any other key, or a keyless row, gets a 128-bit hash."""
    columns = [_contiguous(rows[name]) for name in key or rows.schema.names]
    if width_of(rows.schema, key) == 2:
        return _hashes(columns)
    # Rows that were deleted when the column became the key may hold NULL, which would turn them all into floats.
    numbers = columns[0].cast(pa.int64()).fill_null(-(2**63)) if columns[0].null_count else columns[0]
    words: NDArray[np.int64] = numbers.to_numpy().astype(np.int64)
    return words.view(np.uint64).reshape(-1, 1)


def width_of(schema: pa.Schema, key: Sequence[str]) -> int:
    return 1 if len(key) == 1 and pa.types.is_integer(schema.field(key[0]).type) else 2


def same_rows(left: pa.Table, right: pa.Table) -> NDArray[np.bool_]:
    """NULL equals NULL and NaN equals NaN here, while 0.0 differs from -0.0."""
    same = np.ones(len(left), np.bool_)
    # Cheap columns first: they usually settle it.
    for number in sorted(range(left.num_columns), key=lambda number: left[number].nbytes):
        if not same.any():
            break
        same &= _same_values(left[number], right[number])
    return same


def _same_values(left: pa.ChunkedArray, right: pa.ChunkedArray) -> NDArray[np.bool_]:
    if pa.types.is_nested(left.type):
        return np.asarray((_hashes([_contiguous(left)]) == _hashes([_contiguous(right)])).all(axis=1))
    if pa.types.is_floating(left.type):
        bits = pa.int64() if left.type == pa.float64() else pa.int32()
        left = _contiguous(left).view(bits)
        right = _contiguous(right).view(bits)
    same = pc.coalesce(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))
    return np.asarray(same)


def _contiguous(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _hashes(columns: Sequence[pa.Array]) -> Keys:
    states = np.tile(np.frombuffer(secret(), np.uint64), (len(columns[0]), 1))
    for column in columns:
        data, bounds = _bytes_of(column)
        _absorb(states, data, bounds, column.is_valid().to_numpy(zero_copy_only=False, writable=True))
    return _squeeze(states)


def _bytes_of(column: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The column's bytes, and where in them each value starts and ends."""
    if not pa.types.is_list(column.type):
        return bytes_of(column)
    bounds = column.offsets.to_numpy().astype(np.int64)
    items = _hashes([column.values[bounds[0] : bounds[-1]]])
    return bytes_of(pa.array(items.ravel()))[0], (bounds - bounds[0]) * 16


_State = tuple[np.uint64, np.uint64, np.uint64, np.uint64]


@lean_kernel
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@lean_kernel
def _mixed(state: _State, word: np.uint64) -> _State:
    """Take in one word with one SipHash round. No library hashes a whole Arrow column with a key."""
    a, b, c, d = state
    d ^= word
    a += b
    c += d
    b = _rotated(b, 13) ^ a
    d = _rotated(d, 16) ^ c
    a = _rotated(a, 32) + d
    c += b
    b = _rotated(b, 17) ^ c
    d = _rotated(d, 21) ^ a
    return a ^ word, b, _rotated(c, 32), d


@called_with(KEYS, READ_ONLY_BYTES, LONGS, FLAGS)
@lean_kernel
def _absorb(states: Keys, data: NDArray[np.uint8], bounds: NDArray[np.int64], present: NDArray[np.bool_]) -> None:
    for row in range(len(states)):
        start = bounds[row]
        end = bounds[row + 1] if present[row] else bounds[row]
        # The length comes first, so that ("ab", "c") differs from ("a", "bc"), and NULL from "".
        state = states[row, 0], states[row, 1], states[row, 2], states[row, 3]
        state = _mixed(state, np.uint64(end - start + present[row]))
        for word_start in range(start, end, 8):
            word = np.uint64(0)
            for at in range(word_start, min(word_start + 8, end)):
                word = word << np.uint64(8) | np.uint64(data[at])
            state = _mixed(state, word)
        states[row, 0], states[row, 1], states[row, 2], states[row, 3] = state


@called_with(KEYS)
@kernel
def _squeeze(states: Keys) -> Keys:
    hashes = np.empty((len(states), 2), np.uint64)
    for row in range(len(states)):
        state = states[row, 0], states[row, 1], states[row, 2] ^ np.uint64(0xEE), states[row, 3]
        for half in range(2):
            for _ in range(3):
                state = _mixed(state, np.uint64(half))
            hashes[row, half] = state[0] ^ state[1] ^ state[2] ^ state[3]
    return hashes
