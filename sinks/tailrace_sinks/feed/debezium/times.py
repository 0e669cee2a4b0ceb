"""Dates, times, timestamps and intervals. `digits` is always the declared number of digits in a second's fraction."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.json_rows import texts
from tailrace_sinks.feed.debezium.encoded import (
    Encoded,
    integers_in,
    joined,
    nulls_as_in,
    parts_of,
    require,
    schema_of,
)
from tailrace_sinks.feed.debezium.options import IntervalMode, TimeMode

Micros = NDArray[np.int64]

_DEBEZIUM = "io.debezium.time."
_CONNECT = "org.apache.kafka.connect.data."
_SECOND = 10**6
_DAY = 86_400 * _SECOND
_MONTH = _DAY * 1461 // 48
"""Debezium takes a month for a twelfth of 365.25 days."""
_LONGEST = np.iinfo(np.int64)
_CLOCK = r"(?P<sign>[+-]?)(?P<hours>\d{1,10}):(?P<minutes>\d\d):(?P<seconds>\d\d)(?:\.(?P<fraction>\d{1,6}))?"
_OFFSET = r"(?P<side>[+-])(?P<zone_hours>\d\d)(?::(?P<zone_minutes>\d\d))?(?::(?P<zone_seconds>\d\d))?"
_INTERVAL = "".join(rf"(?:\+?(?P<{unit}>-?\d{{1,10}}) {unit}s? ?)?" for unit in ("year", "mon", "day"))


def dates(column: pa.Array, mode: TimeMode) -> Encoded:
    if mode == "sql":
        return Encoded(schema_of("string"), column)
    if mode == "isostring":
        return Encoded(schema_of("string", _DEBEZIUM + "IsoDate"), joined(texts(column), "Z"))
    name = (_CONNECT if mode == "connect" else _DEBEZIUM) + "Date"
    return Encoded(schema_of("int32", name), column.view(pa.int32()))


def timestamps(column: pa.Array, mode: TimeMode, digits: int) -> Encoded:
    if mode == "sql":
        return Encoded(schema_of("string"), pc.replace_substring(texts(column), "T", " "))
    micros = np.asarray(column.view(pa.int64()).fill_null(0))
    digits = _digits_needed(micros, digits)
    if column.type.tz:
        text = texts(column)
        if digits < 6:
            text = pc.binary_replace_slice(text, digits - 7 if digits else -8, -1, "")
        return Encoded(schema_of("string", _DEBEZIUM + "ZonedTimestamp"), text)
    if mode == "isostring":
        return Encoded(schema_of("string", _DEBEZIUM + "IsoTimestamp"), joined(_trimmed(texts(column)), "Z"))
    if mode == "connect" or (mode != "microseconds" and digits <= 3):
        name = (_CONNECT if mode == "connect" else _DEBEZIUM) + "Timestamp"
        return Encoded(schema_of("int64", name), nulls_as_in(column, micros // 1000))
    return Encoded(schema_of("int64", _DEBEZIUM + "MicroTimestamp"), column.view(pa.int64()))


def times(column: pa.Array, mode: TimeMode, digits: int) -> Encoded:
    """The table stores a time as text. MySQL's may be negative, or longer than a day."""
    if mode == "sql":
        return Encoded(schema_of("string"), column)
    micros = _micros(*parts_of(column, _CLOCK))
    if mode in ("connect", "isostring"):
        require(pa.array((micros >= 0) & (micros <= _DAY)))
    if mode == "isostring":
        return Encoded(schema_of("string", _DEBEZIUM + "IsoTime"), _in_utc(micros, column))
    if mode == "connect" or (mode == "adaptive" and _digits_needed(micros, digits) <= 3):
        name = (_CONNECT if mode == "connect" else _DEBEZIUM) + "Time"
        return Encoded(schema_of("int32", name), nulls_as_in(column, micros // 1000))
    return Encoded(schema_of("int64", _DEBEZIUM + "MicroTime"), nulls_as_in(column, micros))


def zoned_times(column: pa.Array) -> Encoded:
    parts = parts_of(column, _CLOCK + _OFFSET)
    micros = (_micros(*parts[:5]) - _micros(*parts[5:])) % _DAY
    return Encoded(schema_of("string", _DEBEZIUM + "ZonedTime"), _in_utc(micros, column))


def intervals(column: pa.Array, mode: IntervalMode) -> Encoded:
    """Convert intervals as Postgres prints them, such as `1 year -2 mons +3 days 04:05:06.7`."""
    is_infinite = pc.is_in(column, pa.array(["infinity", "-infinity"]))
    finite = pc.replace_substring(column, "infinity", "999999999 years")
    parts = parts_of(finite, f"{_INTERVAL}(?:{_CLOCK})?")
    years, months, days = map(integers_in, parts[:3])
    micros = _micros(*parts[3:])
    if mode == "string":
        return Encoded(
            schema_of("string", _DEBEZIUM + "Interval"),
            pc.if_else(is_infinite, column, _iso_intervals(years, months, days, micros, column)),
        )
    months = years * 12 + months
    roughly = months * float(_MONTH) + days * float(_DAY) + micros
    exactly = months * _MONTH + days * _DAY + micros
    clamped = np.select([roughly >= 2.0**63, roughly <= -(2.0**63)], [_LONGEST.max, _LONGEST.min], exactly)
    return Encoded(schema_of("int64", _DEBEZIUM + "MicroDuration"), nulls_as_in(column, clamped))


def _iso_intervals(years: Micros, months: Micros, days: Micros, micros: Micros, column: pa.Array) -> pa.Array:
    minutes, rest = np.divmod(np.abs(micros), 60 * _SECOND)
    signs = np.sign(micros)
    counts = (years, months, days, signs * (minutes // 60), signs * (minutes % 60))
    seconds = nulls_as_in(column, signs * rest).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 6))
    parts: list[pa.Array | str] = ["P"]
    for count, unit in zip(counts, ("Y", "M", "DT", "H", "M"), strict=True):
        parts += [pa.array(count).cast(pa.string()), unit]
    return joined(*parts, _trimmed(texts(seconds)), "S")


def _digits_needed(micros: Micros, declared: int) -> int:
    """Around a change of the column's precision, a value may have more digits than the table's definition says."""
    return declared if declared >= 6 or not (micros % 10 ** (6 - declared)).any() else 6


def _micros(
    sign: pa.Array, hours: pa.Array, minutes: pa.Array, seconds: pa.Array, fraction: pa.Array | None = None
) -> Micros:
    micros = ((integers_in(hours) * 60 + integers_in(minutes)) * 60 + integers_in(seconds)) * _SECOND
    if fraction is not None:
        micros += integers_in(pc.ascii_rpad(fraction, 6, "0"))
    return np.where(np.asarray(pc.equal(sign.fill_null(""), "-")), -micros, micros)


def _in_utc(micros: Micros, column: pa.Array) -> pa.Array:
    return joined(_trimmed(texts(nulls_as_in(column, micros % _DAY).view(pa.time64("us")))), "Z")


def _trimmed(with_fraction: pa.Array) -> pa.Array:
    return pc.ascii_rtrim(pc.ascii_rtrim(with_fraction, "0"), ".")
