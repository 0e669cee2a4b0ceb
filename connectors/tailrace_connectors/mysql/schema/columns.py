"""A column as the catalog declares it, and whether a generated one depends on the time zone, locale or sql_mode."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa

from tailrace_connectors.mysql.client.session import quoted
from tailrace_connectors.mysql.schema.column_types import (
    CHARACTERS,
    INTEGER_BITS,
    LABELLED,
    ColumnType,
    digest_of,
    modern_name,
    parse_type,
)
from tailrace_connectors.mysql.schema.definition import ODD_INPUT, Field, has_plain_name
from tailrace_connectors.mysql.schema.tokens import NotUnderstood, Tokens, tokenize, words

_READS_A_SETTING = {
    *("UNIX_TIMESTAMP", "FROM_UNIXTIME", "CONVERT_TZ"),  # time_zone
    *("DATE_FORMAT", "DAYNAME", "MONTHNAME", "TO_CHAR"),  # lc_time_names
    *("WEEK", "YEARWEEK"),  # default_week_format
    "@",  # MariaDB allows variables.
}
_READS_A_RARE_SETTING = {
    *("AES_ENCRYPT", "AES_DECRYPT"),  # block_encryption_mode
    "/",  # div_precision_increment
}
_CHANGES_BY_ITSELF = re.compile(r"\b(current_timestamp|curdate|curtime|sysdate|utc_\w+|rand|uuid)\(|unix_timestamp\(\)")
"""Only MariaDB allows these. No two reads agree, so there is no right value to compute."""
_TEMPORAL_WORD = re.compile(r"DATE|TIME|YEAR|QUARTER|MONTH|DAY|HOUR|MINUTE|SECOND")
_TEMPORAL = ("date", "datetime", "timestamp", "time", "year")
_TEXT = (*CHARACTERS, *LABELLED, "json")
_PLAIN = (*INTEGER_BITS, "decimal", "date", "datetime", "timestamp", "time", *CHARACTERS)
"""Types whose text says all about a value. An ENUM is also a number, and JSON's text hides its values' types."""


@dataclass(frozen=True)
class Column:
    name: str
    base: str
    """The type's name alone, such as `int`."""
    declared: str
    """The whole type, such as `int(6) unsigned zerofill`."""
    charset: str | None
    collation: str | None
    nullable: bool
    auto_increment: bool
    expression: str
    """Empty unless the column is generated."""
    is_virtual: bool = False

    @property
    def type(self) -> ColumnType:
        return type_of(self.base, self.declared, self.collation)

    @property
    def arrow_type(self) -> pa.DataType | None:
        """It is None for a type that this connector does not know."""
        return self.type.arrow_type

    @property
    def selected(self) -> str:
        """An expression that prints the value in full. On its own, a FLOAT prints six digits and a BIT its bytes."""
        if self.base in ("float", "double"):
            return f"CAST({quoted(self.name)} AS DOUBLE)"
        return f"{quoted(self.name)} + 0" if self.base == "bit" else quoted(self.name)

    def field(self, neighbours: Sequence["Column"]) -> Field:
        inputs = self._inputs(neighbours) if self.expression else ()
        field = Field(self.name, self.type, self.nullable, self.auto_increment, bool(self.expression), inputs)
        if self.depends_on_session(neighbours):
            return replace(field, by_session="virtual" if self.is_virtual else "stored")
        return field

    def reads(self, neighbours: Sequence["Column"]) -> list["Column"]:
        """Return the columns that this one may be generated from. Generated ones count only if they come before it."""
        expression = self.expression.lower()
        garbles = not expression.isascii()
        later = neighbours[neighbours.index(self) :]
        return [
            column
            for column in neighbours
            if (quoted(column.name.lower()) in expression or (garbles and not column.name.isascii()))
            and not (column.expression and column in later)
        ]

    def depends_on_session(self, neighbours: Sequence["Column"]) -> bool:
        if not self.expression:
            return False
        inputs = self.reads(neighbours)
        if _reads_session(self, [column.type for column in inputs], reproducible=self.is_reproducible(neighbours)):
            return True
        return any(column.is_virtual and column.depends_on_session(neighbours) for column in inputs)

    def is_reproducible(self, neighbours: Sequence["Column"]) -> bool:
        inputs = self.reads(neighbours)
        if any("zerofill" in column.declared for column in (self, *inputs)):
            return False
        if not _is_reproducible(self.expression, self.type, [column.type for column in inputs]):
            return False
        return all(column.is_reproducible(neighbours) for column in inputs if column.is_virtual)

    def _inputs(self, neighbours: Sequence["Column"]) -> tuple[str, ...]:
        names = (column.name.lower() for column in neighbours if has_plain_name(column.name))
        inputs = [name for name in names if quoted(name) in self.expression.lower()]
        has_others = any(not has_plain_name(name) for name in re.findall("`((?:[^`]|``)*)`", self.expression))
        return tuple(sorted(inputs + [ODD_INPUT] * has_others))


@lru_cache(maxsize=4096)
def type_of(base: str, declared: str, collation: str | None) -> ColumnType:
    try:
        kind = parse_type(Tokens(tokenize(declared)))
    except NotUnderstood:  # Such as labels in hexadecimal.
        kind = ColumnType(base, digest=digest_of([declared]))
    if base in LABELLED:
        collation = collation or "binary"
    return replace(kind, collation=modern_name(collation)) if collation and base != "vector" else kind


def _reads_session(column: Column, inputs: Sequence[ColumnType], *, reproducible: bool) -> bool:
    """Tell whether the column's own expression may depend on the session. A wrong yes costs a query for each batch."""
    result = column.type
    if _CHANGES_BY_ITSELF.search(column.expression):
        return False
    used = _words_of(column.expression)
    if used is None or not used.isdisjoint(_READS_A_SETTING):
        return True
    if any(kind.base == "timestamp" for kind in (result, *inputs)):
        return True
    may_be_padded = any(kind.base == "char" and kind.charset != "binary" for kind in inputs)  # PAD_CHAR_TO_FULL_LENGTH
    if (may_be_padded or not used.isdisjoint(_READS_A_RARE_SETTING)) and reproducible:
        return True  # Hardly any session changes these settings, so they are not worth the risk of a re-read.
    # Text may name an offset, which is converted to the session's zone. A fraction is rounded or cut by sql_mode.
    makes_a_time = result.base in _TEMPORAL or any(map(_TEMPORAL_WORD.search, used))
    rounds = result.base in ("datetime", "time") or not used.isdisjoint(("DATETIME", "TIME"))
    has_text = any(kind.base in _TEXT for kind in inputs)
    has_fraction = any(kind.base in _TEMPORAL and kind.size for kind in inputs)
    return (makes_a_time and has_text) or (rounds and has_fraction)


def _is_reproducible(expression: str, result: ColumnType, inputs: Sequence[ColumnType]) -> bool:
    """Whether the expression gives the column's value also outside its table, from its inputs as text."""
    used = _words_of(expression)
    if used is None or any(kind.base not in _PLAIN for kind in (result, *inputs)):
        return False
    if "/" in used:  # A quotient has more digits when it is stored than when it is cast.
        return result.base == "decimal"
    # Text is rounded to an integer by way of a double, which only a BIGINT has too many digits for.
    return result.base != "bigint" or used.isdisjoint(("CONCAT", "CONCAT_WS", "DATE_FORMAT", "REPLACE"))


@lru_cache(maxsize=4096)
def _words_of(expression: str) -> frozenset[str] | None:
    try:
        return frozenset(words(tuple(tokenize(expression))))
    except NotUnderstood:
        return None
