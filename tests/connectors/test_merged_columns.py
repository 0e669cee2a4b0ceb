"""The type that holds the values of two shards."""

from decimal import Decimal
from itertools import product

import pyarrow as pa
import pytest

from tailrace_connectors.merging.union import holding_both

EXTREMES = {
    pa.int8(): -128,
    pa.int32(): -(2**31),
    pa.int64(): -(2**63),
    pa.decimal128(20, 0): Decimal(2**64 - 1),
    pa.decimal128(5, 4): Decimal("9.9999"),
    pa.decimal128(38, 30): Decimal("99999999." + "9" * 30),
    pa.float32(): 0.5,
    pa.float64(): 0.1,
    pa.string(): "text",
}


def test_the_common_type_keeps_every_value_of_both():
    common = {pair: holding_both(*pair) for pair in product(EXTREMES, repeat=2)}
    for (one, other), kind in common.items():
        assert kind == common[other, one]
        assert kind is None or pa.array([EXTREMES[one]], one).cast(kind)[0].as_py() == EXTREMES[one]


@pytest.mark.parametrize(
    ("one", "other", "common"),
    [
        (pa.int32(), pa.int64(), pa.int64()),
        (pa.int64(), pa.decimal128(5, 4), pa.decimal128(23, 4)),
        (pa.int32(), pa.float32(), pa.float64()),
        (pa.date32(), pa.timestamp("us"), pa.timestamp("us")),
        (pa.int64(), pa.float64(), None),
        (pa.int64(), pa.decimal128(38, 30), None),
        (pa.int32(), pa.string(), None),
    ],
)
def test_the_common_type_is_the_narrowest(one, other, common):
    assert holding_both(one, other) == common
