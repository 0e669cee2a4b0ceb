"""A column's type in one form, whether the catalog or a statement spells it."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from tailrace.base.stored_names import stored_as
from tailrace_connectors.mysql.schema.tokens import GROUP, STRING, NotUnderstood, Tokens

UNSIGNED_64 = pa.decimal128(20, 0)
VECTOR_TYPE = pa.list_(pa.float32())
TEMPORAL_TYPES = {"date": pa.date32(), "datetime": pa.timestamp("us"), "timestamp": pa.timestamp("us", "UTC")}

INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1, "longtext": 2**32 - 1}
CHARACTERS = ("char", "varchar", *TEXT_BYTES)
LABELLED = ("enum", "set")
ADDRESSES = ("uuid", "inet4", "inet6")
"""Only MariaDB has these types."""

_SHAPES = ("point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geomcollection")
_PLAIN_TYPES = {
    "year": pa.int16(),
    "float": pa.float32(),
    "double": pa.float64(),
    "vector": VECTOR_TYPE,
    **TEMPORAL_TYPES,
    **dict.fromkeys((*CHARACTERS, *LABELLED, *ADDRESSES, "json", "time"), pa.string()),
    **dict.fromkeys(("geometry", *_SHAPES), pa.binary()),
}

# A phrase must come before any shorter one that it begins with.
_BINARY_SPELLINGS = {
    "BINARY": "char",
    "VARBINARY": "varchar",
    "LONG VARBINARY": "mediumtext",
    **{base.replace("text", "blob").upper(): base for base in TEXT_BYTES},
}
_NATIONAL_SPELLINGS = {
    **dict.fromkeys(("NATIONAL CHAR VARYING", "NATIONAL CHARACTER VARYING", "NATIONAL VARCHAR"), "varchar"),
    **dict.fromkeys(("NCHAR VARCHAR", "NCHAR VARYING", "NVARCHAR"), "varchar"),
    **dict.fromkeys(("NATIONAL CHAR", "NATIONAL CHARACTER", "NCHAR"), "char"),
}
_SPELLINGS = {
    **_BINARY_SPELLINGS,
    **_NATIONAL_SPELLINGS,
    **dict.fromkeys(("CHAR VARYING", "CHARACTER VARYING"), "varchar"),
    **dict.fromkeys(("LONG VARCHAR", "LONG"), "mediumtext"),
    **dict.fromkeys(("BOOL", "BOOLEAN", "INT1"), "tinyint"),
    **dict.fromkeys(("DEC", "NUMERIC", "FIXED"), "decimal"),
    **dict.fromkeys(("DOUBLE PRECISION", "FLOAT8", "REAL"), "double"),
    **dict.fromkeys(("INT3", "MIDDLEINT"), "mediumint"),
    **dict.fromkeys(("INT4", "INTEGER"), "int"),
    "INT2": "smallint",
    "INT8": "bigint",
    "FLOAT4": "float",
    "CHARACTER": "char",
    "GEOMETRYCOLLECTION": "geomcollection",
}
_USUAL_SIZES = {"decimal": 10, "bit": 1, "char": 1, "vector": 2048}
_FLOAT_BITS = 24


def integer_type(bits: int, *, unsigned: bool) -> pa.DataType:
    fitting = (kind for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64()) if kind.bit_width >= bits + unsigned)
    return next(fitting, UNSIGNED_64)


def bit_type(bits: int) -> pa.DataType:
    return pa.bool_() if bits == 1 else integer_type(bits, unsigned=True)


def decimal_type(precision: int, scale: int) -> pa.DataType:
    return pa.decimal128(precision, scale) if precision <= 38 else pa.string()


@stored_as("base", "size", "scale", "unsigned", "zero_filled", "collation", "digest", "labels")
@dataclass(frozen=True)
class ColumnType:
    base: str
    """BINARY, VARBINARY and BLOB are CHAR, VARCHAR and TEXT with the collation `binary`."""
    size: int = 0
    """Characters, digits, bits or labels; for a time, the digits of its fraction."""
    scale: int = 0
    unsigned: bool = False
    zero_filled: bool = False
    """It is set only for a decimal, since a wide decimal is stored as the text that the server prints."""
    collation: str = ""
    digest: str = ""
    """A digest of an ENUM's or SET's labels. The labels are row values, and so are never stored."""
    labels: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def charset(self) -> str:
        return charset_of(self.collation)

    @property
    def arrow_type(self) -> pa.DataType | None:
        """It is None for a type that this connector does not know."""
        if self.base in INTEGER_BITS:
            return integer_type(INTEGER_BITS[self.base], unsigned=self.unsigned)
        if self.base == "bit":
            return bit_type(self.size)
        if self.base == "decimal":
            return decimal_type(self.size, self.scale)
        return pa.binary() if self.base in CHARACTERS and self.collation == "binary" else _PLAIN_TYPES.get(self.base)


def parse_type(tokens: Tokens) -> ColumnType:
    """Parse a type, up to its character set. The collation is empty unless the type's name implies it."""
    spelling = next((phrase for phrase in _SPELLINGS if tokens.skip(phrase)), "")
    base = _SPELLINGS.get(spelling) or tokens.next().shape.lower()
    arguments = [token for token in tokens.next().inner if token.shape != ","] if tokens.peek() == GROUP else []
    if base in LABELLED:
        if any(token.shape != STRING for token in arguments):
            raise NotUnderstood
        # The server trims labels, and its catalog shows no character beyond U+FFFF.
        labels = tuple(re.sub("[\U00010000-\U0010ffff]", "?", token.text.rstrip(" ")) for token in arguments)
        return ColumnType(base, len(labels), digest=digest_of(labels), labels=labels)
    if not all(token.shape.isdigit() for token in arguments):
        raise NotUnderstood
    if any(len(token.shape) > len(str(2**32)) for token in arguments):
        raise NotUnderstood
    size, scale, *_ = *(int(token.shape) for token in arguments), 0, 0
    if scale > max(size, 30):
        raise NotUnderstood
    if base in INTEGER_BITS or base == "year":
        size = 0
    elif base == "float" and len(arguments) == 1:
        base = "float" if size <= _FLOAT_BITS else "double"
        size = 0
    elif not arguments or (base == "decimal" and not size):
        size = _USUAL_SIZES.get(base, 0)
    signs = set()
    while tokens.peek() in ("SIGNED", "UNSIGNED", "ZEROFILL"):
        signs.add(tokens.next().shape)
    implied = "binary" if spelling in _BINARY_SPELLINGS else "utf8mb3_general_ci" * (spelling in _NATIONAL_SPELLINGS)
    return ColumnType(base, size, scale, bool(signs - {"SIGNED"}), base == "decimal" and "ZEROFILL" in signs, implied)


def digest_of(labels: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(labels).encode()).hexdigest()[:32]


def charset_of(collation: str) -> str:
    return collation.partition("_")[0]


def modern_name(name: str) -> str:
    """Return the current name of a character set or collation that has an older alias."""
    return re.sub("^utf8(?=_|$)", "utf8mb3", name.lower())
