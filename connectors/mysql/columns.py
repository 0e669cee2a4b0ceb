"""A column as the catalog declares it, and its Arrow type."""

from dataclasses import dataclass

import pyarrow as pa

from connectors.mysql.session import quoted

UNSIGNED_64 = pa.decimal128(20, 0)
TEMPORAL_TYPES = {"date": pa.date32(), "datetime": pa.timestamp("us"), "timestamp": pa.timestamp("us", "UTC")}

_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_SIZES = ("tiny", "", "medium", "long")
_TEXTS = ("char", "varchar", *(f"{size}text" for size in _SIZES), "enum", "set", "json", "time")
_SHAPES = ("point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection")
_BINARIES = ("binary", "varbinary", *(f"{size}blob" for size in _SIZES), "geometry", *_SHAPES)
_PLAIN_TYPES = {
    "year": pa.int16(),
    "float": pa.float32(),
    "double": pa.float64(),
    **TEMPORAL_TYPES,
    **dict.fromkeys(_TEXTS, pa.string()),
    **dict.fromkeys(_BINARIES, pa.binary()),
}


def integer_type(bits: int, unsigned: bool) -> pa.DataType:
    fitting = (kind for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64()) if kind.bit_width >= bits + unsigned)
    return next(fitting, UNSIGNED_64)


def bit_type(bits: int) -> pa.DataType:
    return pa.bool_() if bits == 1 else integer_type(bits, unsigned=True)


def decimal_type(precision: int, scale: int) -> pa.DataType:
    return pa.decimal128(precision, scale) if precision <= 38 else pa.string()


@dataclass(frozen=True)
class Column:
    name: str
    base: str
    """The type's name alone, such as `int`."""
    declared: str
    """The whole type, such as `int(6) unsigned zerofill`."""
    precision: int
    scale: int
    charset: str | None

    @property
    def arrow_type(self) -> pa.DataType | None:
        """None for a type that this connector does not know."""
        if self.base in _INTEGER_BITS:
            return integer_type(_INTEGER_BITS[self.base], "unsigned" in self.declared)
        if self.base == "bit":
            return bit_type(self.precision)
        if self.base == "decimal":
            return decimal_type(self.precision, self.scale)
        return _PLAIN_TYPES.get(self.base)

    @property
    def zero_filled(self) -> bool:
        return self.base == "decimal" and "zerofill" in self.declared

    @property
    def selected(self) -> str:
        """An expression that prints the value in full. On its own, a FLOAT prints six digits and a BIT its bytes."""
        if self.base in ("float", "double"):
            return f"CAST({quoted(self.name)} AS DOUBLE)"
        return f"{quoted(self.name)} + 0" if self.base == "bit" else quoted(self.name)
