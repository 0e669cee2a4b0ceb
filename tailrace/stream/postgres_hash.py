"""The hash by which Postgres puts a row into a partition, as a little-endian server computes it.

It is Bob Jenkins's lookup3 with a fixed seed. Postgres cannot change it, since partitions outlast upgrades.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
_Words = NDArray[np.uint32]
_State = tuple[_Words, _Words, _Words]

_SEED: Final = 0x7A5B22367996DCFD
_START: Final = 0x9E3779B9 + 3_923_095
_COMBINER: Final = np.uint64(0x49A0F4DD15E5A8E3)
_BLOCK_BYTES: Final = 12
_EPOCH_DAYS: Final = 10_957
"""Postgres counts from the year 2000."""
_DAY_MICROSECONDS: Final = 86_400 * 10**6


def row_hashes(columns: Sequence[pa.Array], uuids: Sequence[bool]) -> Hashes:
    """Hash rows of integers, dates, timestamps, text and UUIDs. A NULL leaves the row's hash as it is."""
    combined = np.zeros(len(columns[0]), np.uint64)
    for column, is_uuid in zip(columns, uuids, strict=True):
        present = np.asarray(column.is_valid())
        earlier = combined[present]
        combined[present] ^= _hashes(column.drop_null(), is_uuid=is_uuid) + _COMBINER + (earlier << 54) + (earlier >> 7)
    return combined


def _hashes(values: pa.Array, *, is_uuid: bool) -> Hashes:
    if is_uuid:
        digits = _joined(pc.replace_substring(values, "-", "")).tobytes().decode()
        return _of_bytes(np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, 16))
    if pa.types.is_string(values.type):
        hashes = np.empty(len(values), np.uint64)
        lengths = np.asarray(pc.binary_length(values))
        for length in np.unique(lengths).tolist():
            same = lengths == length
            hashes[same] = _of_bytes(_joined(values.filter(same)).reshape(int(same.sum()), length))
        return hashes
    if pa.types.is_date(values.type):
        numbers = np.asarray(values.cast(pa.int32())).astype(np.int64) - _EPOCH_DAYS
    else:
        epoch = _EPOCH_DAYS * _DAY_MICROSECONDS if pa.types.is_timestamp(values.type) else 0
        numbers = np.asarray(values.cast(pa.int64())) - epoch
    # The halves are folded so that a number has the same hash in every integer type.
    high = numbers >> 32
    folded = (numbers ^ np.where(numbers >= 0, high, ~high)).astype("<u4")
    return _of_bytes(folded.view(np.uint8).reshape(-1, 4))


def _joined(texts: pa.Array) -> NDArray[np.uint8]:
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "")[0]
    return np.frombuffer(whole.as_buffer(), np.uint8)


def _of_bytes(values: NDArray[np.uint8]) -> Hashes:
    """Hash values of equal length, one in each row."""
    count, length = values.shape
    start = np.full(count, (_START + length) % 2**32, np.uint32)
    a, b, c = _mix(start + np.uint32(_SEED >> 32), start + np.uint32(_SEED % 2**32), start)
    padded = np.zeros((count, length // _BLOCK_BYTES * _BLOCK_BYTES + _BLOCK_BYTES), np.uint8)
    padded[:, :length] = values
    words = padded.view("<u4").T
    for at in range(0, len(words) - 3, 3):
        a, b, c = _mix(a + words[at], b + words[at + 1], c + words[at + 2])
    # The last block leaves the lowest byte of its third word free.
    _, b, c = _final(a + words[-3], b + words[-2], c + (words[-1] << 8))
    hashes: Hashes = (b.astype(np.uint64) << np.uint64(32)) | c.astype(np.uint64)
    return hashes


def _mix(a: _Words, b: _Words, c: _Words) -> _State:
    for bits in (4, 6, 8, 16, 19, 4):
        a, b, c = b, c + b, (a - c) ^ _rotated(c, bits)
    return a, b, c


def _final(a: _Words, b: _Words, c: _Words) -> _State:
    for bits in (14, 11, 25, 16, 4, 14, 24):
        a, b, c = b, (c ^ b) - _rotated(b, bits), a
    return c, a, b


def _rotated(words: _Words, bits: int) -> _Words:
    return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))
