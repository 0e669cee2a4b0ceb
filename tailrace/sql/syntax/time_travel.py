"""A point in a table's history, which is a version or a timestamp, and the clauses that name one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, StrEnum, auto

from tailrace.errors import SqlError
from tailrace.sql.syntax.expressions import read_arithmetic
from tailrace.sql.syntax.tokens import MAX_DIGITS, Token, TokenCursor, TokenKind

Point = int | datetime
_TIME_TYPES = ("TIMESTAMP", "TIMESTAMPTZ", "DATE")


class PointKind(StrEnum):
    VERSION = "a version"
    TIMESTAMP = "a timestamp"
    EITHER = "a version or a timestamp"


@dataclass(frozen=True)
class Computed:
    """An expression, which gives a point when its statement runs."""

    tokens: Sequence[Token]
    kind: PointKind


class Axis(Enum):
    VERSIONS = auto()
    """The table's own commits, by their numbers or times."""
    SOURCE_TIME = auto()
    """The source's commits, which the table's history has."""


@dataclass(frozen=True)
class TimeClause:
    axis: Axis
    point: Point | Computed | None
    """None stands for `FOR SYSTEM_TIME ALL`."""


def parse_point(given: Point | str) -> Point:
    if not isinstance(given, str):
        return given
    digits = given.removeprefix("-")
    return int(given) if digits.isdecimal() and len(digits) <= MAX_DIGITS else parse_timestamp(given)


def parse_timestamp(text: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        timestamp = timestamp.replace(tzinfo=timestamp.tzinfo or UTC)
        timestamp.astimezone(UTC)  # An offset can take it outside the years 1 to 9999.
    except (ValueError, OverflowError):
        raise SqlError(
            f"'{text}' is not a timestamp.", "Write it as '2024-05-01 12:00:00', in UTC or with an offset."
        ) from None
    return timestamp


def read_point(cursor: TokenCursor, kind: PointKind) -> Point | Computed:
    start = cursor.position
    tokens = read_arithmetic(cursor, kind)
    *before, last = tokens
    if not before and last.kind is TokenKind.NUMBER and kind is not PointKind.TIMESTAMP:
        return TokenCursor(cursor.tokens, start).whole_number(PointKind.VERSION)
    is_text = last.kind is TokenKind.STRING and all(token.keyword in _TIME_TYPES for token in before)
    return parse_timestamp(last.value) if is_text and kind is not PointKind.VERSION else Computed(tokens, kind)


def read_time_clause(cursor: TokenCursor) -> TimeClause | None:
    """Read the clause that may follow a table's name, if one starts here."""
    if cursor.accept("FOR", "SYSTEM_TIME", "ALL"):
        return TimeClause(Axis.SOURCE_TIME, None)
    if cursor.accept("FOR", "SYSTEM_TIME", "AS", "OF"):
        return TimeClause(Axis.SOURCE_TIME, read_point(cursor, PointKind.TIMESTAMP))
    # After IN, it is the column of a PIVOT.
    if cursor.sees("FOR", "SYSTEM_TIME") and not cursor.sees("FOR", "SYSTEM_TIME", "IN"):
        cursor.position += 2
        raise cursor.error(
            "Expected AS OF or ALL after FOR SYSTEM_TIME.",
            "For a period, write FOR SYSTEM_TIME ALL, and filter on _valid_from and _valid_to.",
        )
    for kind in (PointKind.VERSION, PointKind.TIMESTAMP):
        words = (kind.name, "AS", "OF")
        is_column_alias = cursor.sees(*words, ",") or cursor.sees(*words, "FROM")
        if not is_column_alias and (cursor.accept(*words) or cursor.accept("FOR", *words)):
            return TimeClause(Axis.VERSIONS, read_point(cursor, kind))
    return None
