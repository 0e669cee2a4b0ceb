"""The value that a new column has in the rows that were there before it.

It must come from the statement, because the catalog may be far ahead, and Django drops each default at once. Numbers
and times are converted here, by the server's rules. Text is converted by the server, with a query that reads no table.
Wherever the rules are not certain, NotUnderstood is raised, and the table is re-read.
"""

import math
import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal

import numpy as np
import pyarrow as pa

from tailrace_connectors.mysql.client.session import quoted
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.literals import Bytes, Literal, Number, Text, literal_of, number_in
from tailrace_connectors.mysql.ddl.temporal_defaults import moment_of, time_of
from tailrace_connectors.mysql.schema.column_types import (
    ADDRESSES,
    CHARACTERS,
    INTEGER_BITS,
    LABELLED,
    TEMPORAL_TYPES,
    TEXT_BYTES,
    ColumnType,
    modern_name,
)
from tailrace_connectors.mysql.schema.definition import Field
from tailrace_connectors.mysql.schema.tokens import GROUP, NotUnderstood, Token

_EXACT = Context(prec=1200, rounding=ROUND_HALF_UP)
_PRINTS_AS_WRITTEN = re.compile(r"(?!-0(\.0+)?$)-?(0|[1-9]\d{0,29})(\.\d{1,30})?")
_ZERO_ADDRESSES = {"uuid": "00000000-0000-0000-0000-000000000000", "inet4": "0.0.0.0", "inet6": "::"}
_SURVIVES_PRINTING = re.compile(r"[ -&(-\[\]-~]*")
_WIDE = ("ucs2", "utf16", "utf16le", "utf32")
_UTF8 = ("utf8mb4", "utf8mb3", "binary")
"""The character sets of a client whose statements are read as UTF-8."""
_YEARS = range(1901, 2156)


def initial_value(field: Field, default: tuple[Token, ...], dialect: Dialect) -> pa.Array:
    """Return an array of the one value. `default` is empty if the column has none."""
    kind = field.type
    if not default:
        if kind.base == "timestamp" and not (field.nullable or dialect.query.explicit_timestamp_defaults):
            raise NotUnderstood  # The server may give it the current time.
        value = None if field.nullable else implicit_default(kind)
        value = _label(Text(kind.labels[0]), kind, dialect) if kind.base == "enum" and not field.nullable else value
    else:
        literal = literal_of(default)
        is_large = kind.base in (*TEXT_BYTES, "json")
        is_expression = default[0].shape == GROUP or (is_large and dialect.is_mariadb)
        if literal is not None and is_large and not is_expression:
            raise NotUnderstood  # Outside the strict modes, MySQL drops such a default.
        value = _converted(literal, field, dialect, is_expression=is_expression)
    return pa.array([value], kind.arrow_type)


def implicit_default(kind: ColumnType) -> object:
    """Return what a NOT NULL column without a default gets. For an ENUM it is the first label, where that is known."""
    if kind.base in TEMPORAL_TYPES:
        return None  # It is the zero date.
    if kind.base in CHARACTERS:
        return bytes(kind.size * (kind.base == "char")) if kind.charset == "binary" else ""
    if kind.base == "enum" and kind.labels:
        return kind.labels[0]
    if kind.base == "time":
        return "00:00:00" + f".{'0' * kind.size}" * bool(kind.size)
    texts = {"set": "", "json": "null", **_ZERO_ADDRESSES}
    return texts[kind.base] if kind.base in texts else _number(Number("0"), kind)


def _converted(literal: Literal, field: Field, dialect: Dialect, *, is_expression: bool) -> object:
    kind = field.type
    if literal is None or (isinstance(literal, Text) and not literal.text and dialect.empty_text_is_null):
        if not field.nullable or literal is not None:
            raise NotUnderstood
        return None
    # The server prints an expression into its catalog and parses it again, which can garble all but plain values.
    if is_expression and isinstance(literal, Bytes) and (literal.charset or len(literal.value) > 8):
        raise NotUnderstood
    if isinstance(literal, Text):
        if is_expression and not _SURVIVES_PRINTING.fullmatch(literal.text):
            raise NotUnderstood
        is_wide = (literal.charset or dialect.connection_charset) in _WIDE
        if is_wide and (is_expression or kind.base not in (*CHARACTERS, *LABELLED)):
            raise NotUnderstood
    if kind.base in TEMPORAL_TYPES:
        return moment_of(literal, kind, dialect, is_expression=is_expression)
    if kind.base == "time":
        return time_of(literal, kind, dialect)
    if kind.base in CHARACTERS:
        return _characters(literal, kind, dialect)
    if kind.base in LABELLED:
        return _label(literal, kind, dialect)
    if kind.base in (*ADDRESSES, "json") and isinstance(literal, Text):
        return dialect.ask(f"CAST(CAST({_source(literal, dialect)} AS {kind.base}) AS CHAR)")
    if isinstance(literal, Bytes) and not literal.charset and 0 < len(literal.value) <= 8:
        if kind.base != "bit" and (is_expression or (literal.is_quoted_hex and dialect.is_mariadb)):
            raise NotUnderstood
        literal = Number(str(int.from_bytes(literal.value)))
    elif isinstance(literal, Text) and kind.base != "bit" and (kind.base != "year" or len(literal.text) == 4):
        literal = number_in(literal.text.strip(" "))
    if not isinstance(literal, Number):
        raise NotUnderstood
    return _number(literal, kind)


def _number(literal: Number, kind: ColumnType) -> object:
    exact = Decimal(literal.text)
    if (exact.is_signed() and (kind.unsigned or not exact)) or not math.isfinite(float(exact)):
        raise NotUnderstood
    if kind.base in ("float", "double"):
        return _approximate(float(exact), kind)
    # A number with an exponent may go by way of a double, which has its own rounding.
    rounded = exact.quantize(Decimal(1).scaleb(-kind.scale), context=_EXACT)
    if literal.is_double and (rounded != exact or Decimal(repr(float(exact))) != exact or abs(exact) > 2**53):
        raise NotUnderstood
    rounded = rounded if rounded else rounded.copy_abs()
    if kind.base == "decimal" and rounded.copy_abs() < 10 ** (kind.size - kind.scale):
        width = kind.size + bool(kind.scale) if kind.zero_filled else 0
        return f"{rounded:f}".zfill(width) if kind.arrow_type == pa.string() else rounded
    number = int(rounded)
    if kind.base in INTEGER_BITS:
        count = 2 ** INTEGER_BITS[kind.base]
        if number in (range(count) if kind.unsigned else range(-count // 2, count // 2)):
            return number
    elif kind.base == "bit" and exact == number and 0 <= number < 2**kind.size:
        return bool(number) if kind.size == 1 else number
    elif kind.base == "year" and exact == number and (number in _YEARS or number == 0):
        return number
    raise NotUnderstood


def _approximate(number: float, kind: ColumnType) -> float:
    if kind.size:
        scale = float(10**kind.scale)
        number = math.floor(number) + round((number - math.floor(number)) * scale) / scale
        if abs(number) >= 10 ** (kind.size - kind.scale) - 1 / scale:
            raise NotUnderstood
    if kind.base == "float" and number and not np.finfo("f").tiny <= abs(number) <= float(np.finfo("f").max):
        raise NotUnderstood
    return number


def _characters(literal: Literal, kind: ColumnType, dialect: Dialect) -> str | bytes:
    if isinstance(literal, Number) and _PRINTS_AS_WRITTEN.fullmatch(literal.text):
        literal = Text(literal.text, "ascii")
    source = _source(literal, dialect, as_bytes=kind.charset == "binary")
    value: str | bytes
    if kind.charset == "binary":
        value = bytes(dialect.ask(f"CAST({source} AS BINARY)")).ljust(kind.size * (kind.base == "char"), b"\0")
    else:
        value = _through(source, kind, dialect)
        value = value.rstrip(" ") if kind.base == "char" else value
    most = TEXT_BYTES[kind.base] // dialect.max_bytes(kind.charset) if kind.base in TEXT_BYTES else kind.size
    if len(value) > most:
        raise NotUnderstood
    return value


def _label(literal: Literal, kind: ColumnType, dialect: Dialect) -> str:
    """Have the server find the labels, as only it knows which spellings its collations take to be equal."""
    if not isinstance(literal, Text) or kind.charset == "binary":
        raise NotUnderstood
    if kind.base == "set" and not literal.text:
        return ""
    parts = literal.text.split(",") if kind.base == "set" else [literal.text.rstrip(" ")]
    labels = [_source(Text(label), dialect) for label in kind.labels]
    places = {_place(_source(Text(part, literal.charset), dialect), labels, kind, dialect) for part in parts}
    if any("?" in label or (kind.base == "set" and not label) for label in kind.labels):
        raise NotUnderstood  # A `?` may stand for another character.
    return ",".join(_through(labels[place], kind, dialect) for place in sorted(places))


def _place(source: str, labels: Sequence[str], kind: ColumnType, dialect: Dialect) -> int:
    charset = dialect.known(kind.charset)
    listed = (f"CONVERT({each} USING {charset}) COLLATE {quoted(kind.collation)}" for each in (source, *labels))
    if not (place := int(dialect.ask(f"FIELD({', '.join(listed)})"))):
        raise NotUnderstood
    return place - 1


def _through(source: str, kind: ColumnType, dialect: Dialect) -> str:
    """Return the text as it comes out of a column of this type."""
    text = str(dialect.ask(f"CONVERT(CONVERT({source} USING {dialect.known(kind.charset)}) USING utf8mb4)"))
    if "\ufffd" in text:
        raise NotUnderstood
    return text


def _source(literal: Literal, dialect: Dialect, *, as_bytes: bool = False) -> str:
    """Return an expression with the literal's value and character set. Nothing in it is the statement's own text."""
    if isinstance(literal, Text):
        client = dialect.client_charset
        is_ascii = literal.text.isascii()
        # Where the statement's bytes were no characters of the client's, its text has these.
        if "\ufffd" in literal.text or (
            "?" in literal.text and not (client in _UTF8 or dialect.query.statement.isascii())
        ):
            raise NotUnderstood
        if not (is_ascii and client != "swe7") and client not in _UTF8:
            if literal.charset or as_bytes or dialect.connection_charset == "binary" or client == "swe7":
                raise NotUnderstood  # The bytes that were sent matter, and the text does not tell them for sure.
            client = "utf8mb4"
        sent = _source(Bytes(literal.text.encode(), literal.charset or client), dialect)
        return sent if literal.charset else f"CONVERT({sent} USING {dialect.connection_charset})"
    if not isinstance(literal, Bytes):
        raise NotUnderstood
    return f"_{dialect.known(modern_name(literal.charset or 'binary'))} X'{literal.value.hex()}'"
