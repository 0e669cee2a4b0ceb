"""The converters, against Python's own arithmetic and at the edges of each type."""

import base64
import json
import random
from datetime import UTC, datetime
from decimal import Decimal, localcontext

import pyarrow as pa
import pytest

from tailrace.base.json_rows import json_values
from tailrace_connectors.debezium.encodings import Encoding
from tailrace_connectors.debezium.table_schema import Column, TableSchema
from tailrace_sinks.feed.debezium.columns import encode
from tailrace_sinks.feed.debezium.declared_types import Declared, declared_in
from tailrace_sinks.feed.debezium.options import DebeziumOptions


def written(values, kind="string", declared=(), **options):
    """Return the short name of the logical type, and the values. The column is a slice, and ends with a NULL."""
    column = pa.array([values[0], *values, None], kind)[1:]
    schema, converted = encode(column, Declared(*declared), DebeziumOptions(**options).modes)
    *found, null = map(json.loads, json_values(converted).to_pylist())
    assert null is None
    assert encode(column[:0], Declared(*declared), DebeziumOptions(**options).modes).values.to_pylist() == []
    return schema.get("name", schema["type"]).rpartition(".")[2], found


def as_java_writes(number):
    size = next(size for size in range(1, 10_000) if -(2 ** (8 * size - 1)) <= number < 2 ** (8 * size - 1))
    return base64.b64encode(number.to_bytes(size, signed=True)).decode()


def some_integers(digits):
    chance = random.Random(digits)
    edges = [sign * 2**bits + step for bits in range(digits * 3) for step in (-1, 0) for sign in (1, -1)]
    return edges + [chance.randrange(1 - 10**size, 10**size) for size in range(1, digits + 1) for _ in range(5)]


def scaled(number, scale):
    with localcontext(prec=10_000):
        return Decimal(number).scaleb(-scale)


def test_decimals():
    numbers = some_integers(38)
    values = [scaled(number, 7) for number in numbers]
    kind = pa.decimal128(38, 7)
    assert written(values, kind) == ("Decimal", list(map(as_java_writes, numbers)))
    assert written(values, kind, decimal_handling_mode="double") == ("double", list(map(float, values)))
    assert written(values, kind, schemas_enable=False) == ("string", [f"{value:f}" for value in values])


def test_decimals_that_are_stored_as_text():
    numbers = [*some_integers(90), -(10**5000) - 1]
    texts = [f"{scaled(number, 3):f}" for number in numbers]
    assert written(texts, declared=("decimal", 6000, 3)) == ("Decimal", list(map(as_java_writes, numbers)))
    free = {"100": (0, 100), "100.00": (0, 100), "-0.0120": (3, -12), "0.0": (0, 0)}
    expected = [{"scale": scale, "value": as_java_writes(number)} for scale, number in free.values()]
    assert written([*free, "NaN"], declared=["decimal"]) == ("VariableScaleDecimal", [*expected, None])


@pytest.mark.parametrize(
    ("options", "declared", "values", "name", "expected"),
    [
        (
            {"decimal_handling_mode": "string"},
            ["decimal"],
            ["-Infinity", "1.50"],
            "string",
            ["NEGATIVE_INFINITY", "1.50"],
        ),
        ({"decimal_handling_mode": "double"}, ["decimal"], ["NaN", "1.50"], "double", ["NaN", 1.5]),
        ({"decimal_handling_mode": "double"}, ["money"], ["-$1,000.50"], "double", [-1000.5]),
        ({}, ["time", 0], ["24:00:00"], "Time", [86_400_000]),
        ({}, ["time", 3], ["00:00:00.0005"], "MicroTime", [500]),
        ({}, ["time", 6], ["-00:00:00.5"], "MicroTime", [-500_000]),
        ({"time_precision_mode": "adaptive_time_microseconds"}, ["time", 0], ["00:00:01"], "MicroTime", [10**6]),
        ({"time_precision_mode": "connect"}, ["time"], ["00:00:01.0019"], "Time", [1001]),
        (
            {"time_precision_mode": "isostring"},
            ["time"],
            ["10:00:00", "00:00:00.50"],
            "IsoTime",
            ["10:00:00Z", "00:00:00.5Z"],
        ),
        ({}, ["timetz"], ["00:00:00+00:00:01"], "ZonedTime", ["23:59:59Z"]),
        (
            {},
            ["interval"],
            ["infinity", "-178000000 years", "1 mon"],
            "MicroDuration",
            [2**63 - 1, -(2**63), 2629800 * 10**6],
        ),
        ({"schemas_enable": False}, ["interval"], ["-infinity", "1 day"], "Interval", ["-infinity", "P0Y0M1DT0H0M0S"]),
        ({}, ["bit"], ["1" + "0" * 16, "0" * 9 + "1"], "Bits", ["AAAB", "AQ=="]),
        ({}, ["hstore"], ['"a"=>"\x01:"'], "Json", ['{"a":"\\u0001:"}']),
        ({}, ["vector"], ["[1,-2.5e-07]"], "DoubleVector", [[1, -2.5e-7]]),
        ({}, ["halfvec"], ["[0.5]"], "FloatVector", [[0.5]]),
        (
            {},
            ["geography"],
            ["0107000020E610000000000000"],
            "Geography",
            [{"wkb": "AQcAACDmEAAAAAAAAA==", "srid": 4326}],
        ),
    ],
)
def test_printed_values(options, declared, values, name, expected):
    assert written(values, declared=declared, **options) == (name, expected)


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        ({}, "MicroTimestamp", -1500),
        ({"time_precision_mode": "connect"}, "Timestamp", -2),
        ({"time_precision_mode": "isostring"}, "IsoTimestamp", "1969-12-31T23:59:59.9985Z"),
        ({"time_precision_mode": "sql"}, "string", "1969-12-31 23:59:59.998500"),
    ],
)
def test_a_timestamp_with_more_digits_than_were_declared(options, name, expected):
    moment = datetime(1969, 12, 31, 23, 59, 59, 998_500)
    assert written([moment], pa.timestamp("us"), ["timestamp", 3], **options) == (name, [expected])
    zoned = written([moment.replace(tzinfo=UTC)], pa.timestamp("us", "UTC"), ["timestamp", 0])
    assert zoned == ("ZonedTimestamp", ["1969-12-31T23:59:59.998500Z"])


@pytest.mark.parametrize(
    "declared", ["decimal", "money", "bit", "time", "timetz", "interval", "point", "geometry", "hstore", "vector"]
)
def test_old_values_that_do_not_fit_a_new_type_arrive_whole(declared):
    assert written(["soon"], declared=[declared]) == ("string", ["soon"])
    assert written([b"1"], pa.binary(), [declared]) == ("bytes", ["MQ=="])
    assert written([256], pa.int16(), [declared, 8]) == ("int16", [256])


@pytest.mark.parametrize("mode", ["connect", "isostring"])
def test_a_time_outside_a_day_does_not_wrap_around(mode):
    assert written(["25:00:00"], declared=["time"], time_precision_mode=mode) == ("string", ["25:00:00"])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("bytes", ("bytes", ["+/8=", ""])),
        ("base64-url-safe", ("string", ["-_8=", ""])),
        ("hex", ("string", ["fbff", ""])),
    ],
)
def test_binary_modes(mode, expected):
    assert written([b"\xfb\xff", b""], pa.binary(), binary_handling_mode=mode) == expected


def test_unsigned_integers_wrap_around_only_on_request():
    column = [Decimal(2**64 - 1)], pa.decimal128(20, 0), ["bigint unsigned"]
    assert written(*column) == ("Decimal", [as_java_writes(2**64 - 1)])
    assert written(*column, bigint_unsigned_handling_mode="long") == ("int64", [-1])


@pytest.mark.parametrize(
    ("encoding", "value", "name", "expected"),
    [
        ("time_ms", "00:00:01", "Time", 1000),
        ("timestamp_ms", datetime(1970, 1, 1, 0, 0, 1), "Timestamp", 1000),
        ("variable_decimal", "0.1", "VariableScaleDecimal", {"scale": 1, "value": "AQ=="}),
        ("decimal(50,1)[]", ["0.1"], "array", ["AQ=="]),
        ("mysql_bits(10)", 1, "Bits", "AQA="),
        ("bits(10)", "0000000001", "Bits", "AQ=="),
    ],
)
def test_a_table_from_debezium_keeps_its_types(encoding, value, name, expected):
    stated = Encoding.parse(encoding)
    table = TableSchema((), {"a": Column(stated.kind, stated)}).table("t", "prefix")
    assert written([value], stated.kind, declared_in(table.definition).columns["a"]) == (name, [expected])
