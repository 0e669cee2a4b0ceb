"""The settings of the format. They are Debezium's own, with `_` for each dot."""

from typing import Literal, NamedTuple

from tailrace.config.values import Section

DecimalMode = Literal["precise", "string", "double"]
TimeMode = Literal["adaptive", "adaptive_time_microseconds", "microseconds", "connect", "isostring", "sql"]
IntervalMode = Literal["numeric", "string"]
BinaryMode = Literal["bytes", "base64", "base64-url-safe", "hex"]
UnsignedMode = Literal["precise", "long"]


class Modes(NamedTuple):
    decimal: DecimalMode
    time: TimeMode
    interval: IntervalMode
    binary: BinaryMode
    unsigned: UnsignedMode


class DebeziumOptions(Section):
    schemas_enable: bool = True
    key_schemas_enable: bool | None = None
    decimal_handling_mode: DecimalMode | None = None
    time_precision_mode: TimeMode | None = None
    interval_handling_mode: IntervalMode | None = None
    binary_handling_mode: BinaryMode = "bytes"
    bigint_unsigned_handling_mode: UnsignedMode = "precise"
    """Debezium's default is "long", which turns the upper half of the range into negative numbers."""

    @property
    def has_key_schemas(self) -> bool:
        return self.schemas_enable if self.key_schemas_enable is None else self.key_schemas_enable

    @property
    def modes(self) -> Modes:
        """With schemas, the defaults are Debezium's.

        Without them, nothing says what a count or a string of bytes means. So decimals, times and intervals are then
        text, in the forms that Flink reads by default.
        """
        return Modes(
            self.decimal_handling_mode or ("precise" if self.schemas_enable else "string"),
            self.time_precision_mode or ("adaptive" if self.schemas_enable else "sql"),
            self.interval_handling_mode or ("numeric" if self.schemas_enable else "string"),
            self.binary_handling_mode,
            self.bigint_unsigned_handling_mode,
        )
