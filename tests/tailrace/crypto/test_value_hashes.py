import hmac
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.crypto.column_hmac import hex_digests
from tailrace.crypto.keys import Key
from tailrace.crypto.value_hashes import Hasher, canonical

HASHER = Hasher(lambda: Key(bytes(range(32))))


def test_the_kernel_agrees_with_the_standard_library():
    chance = random.Random(1)
    values = [chance.randbytes(length) for length in [*range(200), 5000]] + [None] * 20
    for _ in range(20):
        chance.shuffle(values)
        key = chance.randbytes(32)
        part = slice(chance.randrange(9), chance.randrange(len(values)))
        expected = [None if value is None else hmac.digest(key, value, "sha256").hex() for value in values[part]]
        found = hex_digests(key, pa.array(values)[part])
        found.validate(full=True)
        assert found.to_pylist() == expected
    assert len(hex_digests(key, pa.array([], pa.string()))) == 0


def test_the_key_is_derived_as_it_always_was():
    secret = hmac.digest(bytes(range(32)), b"column hashes\x01", "sha256")
    assert HASHER.hashes(pa.array(["a"])).to_pylist() == [hmac.digest(secret, b"a", "sha256").hex()]


@pytest.mark.parametrize(
    ("text", "value", "kinds"),
    [
        ("-70", -70, [pa.int8(), pa.int64(), pa.float32(), pa.float64(), pa.decimal128(20, 0), pa.decimal128(38, 30)]),
        ("0", 0, [pa.int16(), pa.decimal128(20, 10)]),
        ("0", -0.0, [pa.float64()]),
        ("10000000000000", 10**13, [pa.int64(), pa.float64()]),
        ("1", True, [pa.bool_()]),
        ("-1.5", Decimal("-1.5"), [pa.decimal128(2, 1), pa.decimal128(9, 4)]),
        ("0.00000001", Decimal("1e-8"), [pa.decimal128(8, 8), pa.decimal128(38, 38)]),
        ("-1.5", -1.5, [pa.float32(), pa.float64()]),
        ("0.1", 0.1, [pa.float64()]),
        ("0.10000000149011612", 0.1, [pa.float32()]),
        ("1.5e-7", 1.5e-7, [pa.float64()]),
        ("1e+300", 1e300, [pa.float64()]),
        ("nan", float("nan"), [pa.float32(), pa.float64()]),
        ("-inf", float("-inf"), [pa.float64()]),
        ("0001-02-03", date(1, 2, 3), [pa.date32()]),
        ("0001-02-03", datetime(1, 2, 3, tzinfo=UTC), [pa.timestamp("us"), pa.timestamp("us", "UTC")]),
        (
            "2026-05-01 10:03:00.000000",
            datetime(2026, 5, 1, 10, 3, tzinfo=UTC),
            [pa.timestamp("s"), pa.timestamp("us", "Asia/Tokyo")],
        ),
        ("Straße ", "Straße ", [pa.string()]),
    ],
)
def test_equal_values_have_one_text(text, value, kinds):
    for kind in kinds:
        assert canonical(pa.array([value, value, None], kind)[1:]).to_pylist() == [text, None], kind


def test_an_array_is_hashed_item_by_item():
    one, two = HASHER.hashes(pa.array(["1", "2"])).to_pylist()
    arrays = pa.array([[9], [1, None, 2], None, []])[1:]
    assert HASHER.hashes(arrays).to_pylist() == [[one, None, two], None, []]
