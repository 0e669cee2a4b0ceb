"""The hashes that `hash_columns` puts in the place of values.

What is hashed is a value's canonical text, which does not depend on the width of its type. Tables store these hashes,
so neither that text nor the way to the key may ever change. docs/guides/choosing-data.md describes the text.
"""

from collections.abc import Callable
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.crypto.keys import Key
from tailrace.errors import UnsupportedTable

_PURPOSE = "column hashes"


class Hasher:
    def __init__(self, load_key: Callable[[], Key]) -> None:
        """`load_key` gives the warehouse's message key, which no rotation changes. It is called on first use."""
        self._load_key = load_key

    @cached_property
    def key(self) -> Key:
        return self._load_key()

    @cached_property
    def _secret(self) -> bytes:
        return self.key.derive(_PURPOSE)

    def hashes(self, values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Return a column of `hashed_type`. NULL stays NULL, and an array's items are hashed one by one."""
        from tailrace.crypto.column_hmac import hex_digests  # Here, as it loads numba.

        if isinstance(values, pa.ChunkedArray):
            return pa.chunked_array(list(map(self.hashes, values.chunks)), hashed_type(values.type))
        if pa.types.is_list(values.type):
            values = pa.concat_arrays([values])  # Leaves out the items of rows that were sliced off.
            return pa.ListArray.from_arrays(values.offsets, self.hashes(values.values), mask=values.is_null())
        return hex_digests(self._secret, canonical(values))


def hashed_type(kind: pa.DataType) -> pa.DataType:
    return pa.list_(hashed_type(kind.value_type)) if pa.types.is_list(kind) else pa.string()


def canonical(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind in (pa.string(), pa.binary()):
        return values
    if pa.types.is_integer(kind) or pa.types.is_date32(kind) or pa.types.is_dictionary(kind):
        return values.cast(pa.string())
    if pa.types.is_boolean(kind):  # MySQL's BOOLEAN is a number.
        return values.cast(pa.int8()).cast(pa.string())
    if pa.types.is_decimal128(kind):
        return _decimal_text(values)
    if pa.types.is_floating(kind):
        doubles = values.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.floor(doubles), doubles), pc.less(pc.abs(doubles), 2.0**63))
        whole = pc.if_else(is_whole, doubles, None).cast(pa.int64())
        return pc.coalesce(whole.cast(pa.string()), doubles.cast(pa.string()))
    if pa.types.is_timestamp(kind):
        # A date that is widened becomes a timestamp at midnight.
        text = values.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        return pc.replace_substring(text, " 00:00:00.000000", "")
    raise UnsupportedTable(
        f"A value of the type {kind} cannot be hashed.", "Give it as text, as its table would have it."
    )


def _decimal_text(values: pa.Array) -> pa.Array:
    """Arrow would print zeros at the end, and small numbers with an exponent."""
    scale = values.type.scale
    units = values.view(pa.decimal128(38, 0))
    if not scale:
        return units.cast(pa.string())
    digits = pc.ascii_lpad(pc.abs(units).cast(pa.string()), scale + 1, "0")
    pointed = pc.binary_replace_slice(digits, -scale, -scale, ".")
    signs = pc.if_else(pc.less(pc.sign(units), 0), "-", "")
    return pc.binary_join_element_wise(signs, pc.ascii_rtrim(pc.ascii_rtrim(pointed, "0"), "."), "")
