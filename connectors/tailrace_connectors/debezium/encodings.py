"""How a column's values are written in JSON, as a message's schema or the config says it."""

import re
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import pyarrow as pa

MAX_PRECISION: Final = 38
_PLAIN: Final = {
    "boolean": pa.bool_(),
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
}
_TYPES: Final = {
    **_PLAIN,
    **dict.fromkeys(("binary", "binary_hex", "mysql_geometry"), pa.binary()),
    **dict.fromkeys(("date", "date_text"), pa.date32()),
    **dict.fromkeys(("timestamp_ms", "timestamp_us", "timestamp_ns", "timestamp_text"), pa.timestamp("us")),
    **dict.fromkeys(("time_ms", "time_us", "time_ns", "time_text", "variable_decimal", "json"), pa.string()),
    "timestamptz": pa.timestamp("us", "UTC"),
}
_ARGUMENT_COUNTS: Final = dict.fromkeys(_TYPES, 0) | {"decimal": 2, "decimal_text": 2, "bits": 1, "mysql_bits": 1}
TYPE_FORMS: Final = [name + ("", "(n)", "(p,s)")[count] for name, count in _ARGUMENT_COUNTS.items()]

_BY_CONNECT_TYPE: Final = {
    "boolean": "boolean",
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    "float": "float",
    "double": "double",
    "string": "string",
    "bytes": "binary",
}
_BY_LOGICAL_NAME: Final = {
    "org.apache.kafka.connect.data.Date": "date",
    "org.apache.kafka.connect.data.Time": "time_ms",
    "org.apache.kafka.connect.data.Timestamp": "timestamp_ms",
    "io.debezium.data.VariableScaleDecimal": "variable_decimal",
    "io.debezium.time.Date": "date",
    "io.debezium.time.IsoDate": "date_text",
    "io.debezium.time.Time": "time_ms",
    "io.debezium.time.MicroTime": "time_us",
    "io.debezium.time.NanoTime": "time_ns",
    "io.debezium.time.IsoTime": "time_text",
    "io.debezium.time.Timestamp": "timestamp_ms",
    "io.debezium.time.MicroTimestamp": "timestamp_us",
    "io.debezium.time.NanoTimestamp": "timestamp_ns",
    "io.debezium.time.IsoTimestamp": "timestamp_text",
    "io.debezium.time.ZonedTimestamp": "timestamptz",
    "io.debezium.time.Year": "smallint",
}


class Encoding(NamedTuple):
    name: str
    arguments: tuple[int, ...] = ()
    is_array: bool = False

    @classmethod
    def parse(cls, text: str) -> "Encoding":
        """Parse the form that `str` gives, such as "decimal(12,2)[]". Raises ValueError."""
        match = re.fullmatch(r"(\w+)(?:\((\d+(?:,\d+)?)\))?(\[\])?", text.replace(" ", "").lower())
        arguments = tuple(map(int, match[2].split(","))) if match and match[2] else ()
        if not match or _ARGUMENT_COUNTS.get(match[1]) != len(arguments) or arguments[:1] == (0,):
            raise ValueError(f"{text} is not a type")
        return cls(match[1], arguments, bool(match[3]))

    def __str__(self) -> str:
        arguments = f"({','.join(map(str, self.arguments))})" if self.arguments else ""
        return self.name + arguments + "[]" * self.is_array

    @property
    def is_plain(self) -> bool:
        """Whether values mean what they look like, and so would be read alike without a schema."""
        return self.name in _PLAIN and not self.is_array

    @property
    def item(self) -> "Encoding":
        return self._replace(is_array=False)

    @property
    def kind(self) -> pa.DataType:
        if self.is_array:
            return pa.list_(self.item.kind)
        match self.name, self.arguments:
            case "decimal" | "decimal_text", (precision, scale) if max(precision, scale) <= MAX_PRECISION:
                return pa.decimal128(max(precision, scale), scale)
            case "mysql_bits", (length,):
                integers = (pa.int8(), pa.int16(), pa.int32(), pa.int64())
                return next((kind for kind in integers if length < kind.bit_width), pa.decimal128(20, 0))
        return _TYPES.get(self.name, pa.string())


def encodings_of(struct: Mapping[str, Any], *, is_mysql: bool) -> dict[str, Encoding]:
    """Return the encoding of each field of a Kafka Connect struct schema."""
    return {field["field"]: _encoding_of(field, is_mysql=is_mysql) for field in struct["fields"]}


def _encoding_of(field: Mapping[str, Any], *, is_mysql: bool) -> Encoding:
    name = field.get("name", "")
    parameters = field.get("parameters") or {}
    if name == "org.apache.kafka.connect.data.Decimal":
        precision = int(parameters.get("connect.decimal.precision", MAX_PRECISION))
        scale = int(parameters["scale"])
        return Encoding("decimal", (max(precision, 1), scale)) if scale >= 0 else Encoding("json")
    if name == "io.debezium.data.Bits":
        return Encoding("mysql_bits" if is_mysql else "bits", (max(int(parameters["length"]), 1),))
    if is_mysql and name.startswith("io.debezium.data.geometry."):
        return Encoding("mysql_geometry")
    if field["type"] == "array":
        item = _encoding_of(field["items"], is_mysql=is_mysql)
        return Encoding("json") if item.is_array else item._replace(is_array=True)
    return Encoding(_BY_LOGICAL_NAME.get(name) or _BY_CONNECT_TYPE.get(field["type"], "json"))
