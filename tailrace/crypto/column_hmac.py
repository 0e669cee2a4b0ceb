"""HMAC-SHA256 of every value of a column. Libraries take one message a call, which is several times slower.

It works on `_LANES` values at once, with one in each lane of the processor's vectors. The names of SHA-256's variables
are those of FIPS 180-4.
"""

import math
from typing import Any, Final

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tailrace.base.intrinsics import copy_bytes
from tailrace.base.kernels import BYTES, LONGS, READ_ONLY_BYTES, called_with, kernel
from tailrace.base.packed_rows import bytes_of

DIGITS: Final = 64
_BLOCK_BYTES: Final = 64
_LANES: Final = 8
_PRIMES = [number for number in range(2, 312) if all(number % lower for lower in range(2, number))]
_INITIAL = np.array([int(math.sqrt(prime) % 1 * 2**32) for prime in _PRIMES[:8]], np.uint32)
_ROUND_CONSTANTS = [int(math.cbrt(prime) % 1 * 2**32) for prime in _PRIMES]
_HEX_PAIRS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
Bytes = NDArray[np.uint8]
Words = NDArray[np.uint32]
"""One row for each word of a state or block, and one column for each lane."""


def hex_digests(key: bytes, values: pa.Array) -> pa.Array:
    """Hash text or binary values, with a key of at most 64 bytes. NULL stays NULL."""
    digits = np.empty(len(values) * DIGITS, np.uint8)
    if len(values):
        _hash_all(np.frombuffer(key.ljust(_BLOCK_BYTES, b"\0"), np.uint8), *bytes_of(values), digits)
    validity = values.is_valid().buffers()[1] if values.null_count else None
    offsets = pa.array(np.arange(len(values) + 1) * DIGITS, pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.string(), len(values), [validity, offsets, pa.py_buffer(digits)])


@intrinsic  # type: ignore[untyped-decorator]
def _rounds(_: Any, states: Any, blocks: Any) -> Any:
    """SHA-256's compression function. Numba makes no vector code of a loop that has bounds checks."""
    vector = ir.VectorType(ir.IntType(32), _LANES)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(argument: int, count: int) -> list[Any]:
            data = context.make_array(signature.args[argument])(context, builder, values[argument]).data
            first = builder.bitcast(data, vector.as_pointer())
            return [builder.gep(first, [ir.IntType(32)(row)]) for row in range(count)]

        def constant(number: int) -> Any:
            return ir.Constant(vector, [number] * _LANES)

        def rotated(word: Any, bits: int) -> Any:
            return builder.or_(builder.lshr(word, constant(bits)), builder.shl(word, constant(32 - bits)))

        def sigma(word: Any, first: int, second: int, third: int, *, shifts: bool = False) -> Any:
            last = builder.lshr(word, constant(third)) if shifts else rotated(word, third)
            return builder.xor(builder.xor(rotated(word, first), rotated(word, second)), last)

        def total(first: Any, *others: Any) -> Any:
            return builder.add(first, total(*others)) if others else first

        w = [builder.load(row, align=4) for row in rows(1, 16)]
        before = [builder.load(row, align=4) for row in rows(0, 8)]
        state = before
        for t, k in enumerate(_ROUND_CONSTANTS):
            if t >= 16:
                spread = sigma(w[t - 15], 7, 18, 3, shifts=True), sigma(w[t - 2], 17, 19, 10, shifts=True)
                w.append(total(w[t - 16], w[t - 7], *spread))
            a, b, c, d, e, f, g, h = state
            choice = builder.xor(g, builder.and_(e, builder.xor(f, g)))
            majority = builder.or_(builder.and_(a, b), builder.and_(c, builder.or_(a, b)))
            t1 = total(sigma(e, 6, 11, 25), choice, h, constant(k), w[t])
            state = [total(t1, sigma(a, 2, 13, 22), majority), a, b, c, total(d, t1), e, f, g]
        for row, old, new in zip(rows(0, 8), before, state, strict=True):
            builder.store(builder.add(old, new), row, align=4)

    is_fit = states == blocks == types.uint32[:, ::1]
    return (types.none(states, blocks), generate) if is_fit else None


@kernel
def _compress(states: Words, blocks: Words) -> None:
    if states.shape != (8, _LANES) or blocks.shape != (16, _LANES):
        raise IndexError("a state or block has the wrong shape")
    _rounds(states, blocks)


@kernel
def _after_key(key: Bytes, pad: int) -> Words:
    """Return the state after the block that holds the key."""
    states = np.empty((8, _LANES), np.uint32)
    blocks = np.zeros((16, _LANES), np.uint32)
    for lane in range(_LANES):
        for word in range(8):
            states[word, lane] = _INITIAL[word]
        for at in range(_BLOCK_BYTES):
            blocks[at // 4, lane] = blocks[at // 4, lane] << 8 | key[at] ^ pad
    _compress(states, blocks)
    return states


@called_with(READ_ONLY_BYTES, READ_ONLY_BYTES, LONGS, BYTES)
@kernel
def _hash_all(key: Bytes, data: Bytes, bounds: NDArray[np.int64], digits: Bytes) -> None:
    inner_start = _after_key(key, 0x36).reshape(-1).view(np.uint8)
    outer_start = _after_key(key, 0x5C).reshape(-1).view(np.uint8)
    states = np.empty((8, _LANES), np.uint32)
    state_bytes = states.reshape(-1).view(np.uint8)
    blocks = np.zeros((16, _LANES), np.uint32)
    outer_blocks = np.zeros((16, _LANES), np.uint32)
    for lane in range(_LANES):
        outer_blocks[8, lane] = 0x80000000
        outer_blocks[15, lane] = (_BLOCK_BYTES + 32) * 8
    zeros = np.zeros(_BLOCK_BYTES, np.uint8)
    block = np.empty(_BLOCK_BYTES, np.uint8)
    words = block.view(np.uint32)
    last_blocks = np.zeros(_LANES, np.int64)
    pairs = digits.view(np.uint16)
    for first in range(0, len(bounds) - 1, _LANES):
        lanes = min(_LANES, len(bounds) - 1 - first)
        most = 0
        for lane in range(lanes):
            # A value is followed by the byte 0x80, and its last block ends with its length in 8 bytes.
            last_blocks[lane] = (bounds[first + lane + 1] - bounds[first + lane] + 8) // _BLOCK_BYTES
            most = max(most, last_blocks[lane])
        copy_bytes(inner_start, 0, len(state_bytes), state_bytes, 0)
        for number in range(most + 1):
            for lane in range(lanes):
                if number > last_blocks[lane]:
                    continue
                start = bounds[first + lane] + number * _BLOCK_BYTES
                left = bounds[first + lane + 1] - start
                copy_bytes(zeros, 0, _BLOCK_BYTES, block, 0)
                if left > 0:
                    copy_bytes(data, start, min(left, _BLOCK_BYTES), block, 0)
                if 0 <= left < _BLOCK_BYTES:
                    block[left] = 0x80
                for word in range(16):
                    little = words[word]
                    blocks[word, lane] = little << 24 | (little & 0xFF00) << 8 | little >> 8 & 0xFF00 | little >> 24
                if number == last_blocks[lane]:
                    bits = (_BLOCK_BYTES + bounds[first + lane + 1] - bounds[first + lane]) * 8
                    blocks[14, lane] = bits >> 32
                    blocks[15, lane] = bits
            _compress(states, blocks)
            for lane in range(lanes):
                if number == last_blocks[lane]:
                    for word in range(8):
                        outer_blocks[word, lane] = states[word, lane]
        copy_bytes(outer_start, 0, len(state_bytes), state_bytes, 0)
        _compress(states, outer_blocks)
        for lane in range(lanes):
            for word in range(8):
                for place in range(4):
                    pairs[(first + lane) * 32 + word * 4 + place] = _HEX_PAIRS[
                        states[word, lane] >> 24 - 8 * place & 0xFF
                    ]
