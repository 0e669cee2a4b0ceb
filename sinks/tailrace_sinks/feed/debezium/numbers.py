"""Decimals and strings of bits."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import content_of, texts
from tailrace_sinks.feed.debezium.encoded import Encoded, Schema, bytes_of, cut_up, require, schema_of, struct_of
from tailrace_sinks.feed.debezium.options import DecimalMode

_WIDEST = pa.decimal256(76, 0)
_NOT_FINITE = pa.array(["NaN", "Infinity", "-Infinity"])
_NOT_FINITE_NAMES = pa.array(["NAN", "POSITIVE_INFINITY", "NEGATIVE_INFINITY"])
_ANY_LENGTH = 2**31 - 1
_VARIABLE_SCALE = struct_of(
    {"scale": schema_of("int32", optional=False), "value": schema_of("bytes", optional=False)},
    name="io.debezium.data.VariableScaleDecimal",
    version=1,
    doc="Variable scaled decimal",
)


def decimals(column: pa.Array, mode: DecimalMode) -> Encoded:
    if mode == "precise":
        return Encoded(_decimal_schema(column.type.precision, column.type.scale), _unscaled_bytes(column))
    return _imprecise(texts(column), mode)


def printed_decimals(column: pa.Array, mode: DecimalMode, precision: int | None, scale: int | None) -> Encoded:
    """Convert the decimals that a table stores as text, because they have over 38 digits or no declared scale."""
    special = pc.index_in(column, _NOT_FINITE)
    finite = pc.if_else(special.is_valid(), None, column)
    require(pc.match_substring_regex(finite, r"^-?\d+(\.\d+)?$"))
    if mode == "string":
        unfilled = pc.replace_substring_regex(finite, r"^0+(\d)", r"\1")  # MySQL's ZEROFILL.
        column = pc.coalesce(_NOT_FINITE_NAMES.take(special), unfilled)
    if mode != "precise":
        return _imprecise(column, mode)
    if scale is None:  # Debezium drops the zeros at the end of such a number's fraction.
        finite = pc.if_else(pc.match_substring(finite, "."), pc.ascii_rtrim(finite, "0"), finite)
    point = pc.find_substring(pc.ascii_reverse(finite), ".")
    scales = pc.max_element_wise(point, pa.scalar(0, point.type), skip_nulls=False)
    unscaled = _bytes_of_digits(pc.replace_substring(finite, ".", ""))
    if scale is None:
        values = pa.StructArray.from_arrays([scales, unscaled], ["scale", "value"], mask=finite.is_null())
        return Encoded(_VARIABLE_SCALE, values)
    require(pc.equal(scales, scale))
    return Encoded(_decimal_schema(precision, scale), unscaled)


def money(column: pa.Array, mode: DecimalMode) -> Encoded:
    """Postgres prints it in the C locale, which has two digits after the point."""
    require(pc.match_substring_regex(column, r"^-?\$[\d,]+\.\d\d$"))
    return printed_decimals(pc.replace_substring_regex(column, "[$,]", ""), mode, None, 2)


def wrapped_around(column: pa.Array) -> Encoded:
    """Give unsigned integers of 64 bits as the signed ones that have the same bits."""
    require(pc.and_(pc.greater_equal(column, 0), pc.less(column, Decimal(2**64))))
    return Encoded(schema_of("int64"), column.cast(pa.uint64()).view(pa.int64()))


def bits_of_numbers(column: pa.Array, length: int) -> Encoded:
    """MySQL's BIT has a byte for every eight declared bits, the lowest first."""
    matrix = bytes_of(wrapped_around(column.cast(pa.decimal128(20, 0))).values.fill_null(0))
    width = (length + 7) // 8
    require(pa.array(~matrix[:, width:].any(axis=1)))
    values = cut_up(matrix[:, :width].ravel(), np.full(len(column), width), column)
    return Encoded(schema_of("bytes", "io.debezium.data.Bits", length=length), values)


def printed_bits(column: pa.Array, length: int | None) -> Encoded:
    """Postgres's bit strings go lowest bit first too, but end with the last byte that is not zero."""
    require(pc.match_substring_regex(column, "^[01]$" if length == 1 else "^[01]*$"))
    if length == 1:
        return Encoded(schema_of("boolean"), pc.equal(column, "1"))
    digits = pc.ascii_rtrim(pc.ascii_reverse(column.fill_null("")), "0")
    counts = np.asarray(pc.binary_length(digits), np.int64)
    padding = pa.array(["0" * count for count in range(8)]).take(-counts % 8)
    padded = np.frombuffer(content_of(pc.binary_join_element_wise(digits, padding, "")), np.uint8)
    values = cut_up(np.packbits(padded == ord("1"), bitorder="little"), (counts + 7) // 8, column)
    return Encoded(schema_of("bytes", "io.debezium.data.Bits", length=length or _ANY_LENGTH), values)


def _imprecise(printed: pa.Array, mode: DecimalMode) -> Encoded:
    # Arrow rounds a decimal to the nearest double only if it goes by way of text.
    return Encoded(schema_of(mode), printed if mode == "string" else printed.cast(pa.float64()))


def _decimal_schema(precision: int | None, scale: int) -> Schema:
    schema = schema_of("bytes", "org.apache.kafka.connect.data.Decimal", scale=scale)
    if precision:
        schema["parameters"]["connect.decimal.precision"] = str(precision)
    return schema


def _unscaled_bytes(column: pa.Array) -> pa.BinaryArray:
    """Return each decimal's digits as Java's `BigInteger` writes them: the shortest two's complement, highest first."""
    matrix = np.ascontiguousarray(bytes_of(column)[:, ::-1]).view(np.int8)
    width = matrix.shape[1]
    # A leading byte is needless if it only repeats the sign of the next one.
    is_needed = np.ones(matrix.shape, np.bool_)
    is_needed[:, :-1] = matrix[:, :-1] != matrix[:, 1:] >> 7
    starts = is_needed.argmax(axis=1)
    return cut_up(matrix[np.arange(width) >= starts[:, None]].view(np.uint8), width - starts, column)


def _bytes_of_digits(digits: pa.Array) -> pa.BinaryArray:
    is_long = pc.greater(pc.binary_length(digits), _WIDEST.precision).fill_null(fill_value=False)
    unscaled = _unscaled_bytes(pc.if_else(is_long, "0", digits).cast(_WIDEST))
    if not is_long.true_count:
        return unscaled
    # Arrow has no number that holds these. `int` alone would refuse a text of over 4,300 digits.
    numbers = [int(Decimal(text)) for text in digits.filter(is_long).to_pylist()]
    written = [number.to_bytes(max(number, ~number).bit_length() // 8 + 1, signed=True) for number in numbers]
    return pc.replace_with_mask(unscaled, is_long, pa.array(written, pa.binary()))
