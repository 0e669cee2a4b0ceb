"""Computing the version or the time that follows `AS OF`, before the query that it is part of runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.syntax.time_travel import Computed, Point, PointKind, parse_point
from tailrace.sql.syntax.tokens import Token, TokenCursor, tokenize

_CLOCK_FUNCTIONS = {
    **dict.fromkeys(("NOW", "CURRENT_TIMESTAMP", "GET_CURRENT_TIMESTAMP", "TRANSACTION_TIMESTAMP"), "TIMESTAMPTZ"),
    **dict.fromkeys(("LOCALTIMESTAMP", "CURRENT_LOCALTIMESTAMP"), "TIMESTAMP"),
    **dict.fromkeys(("TODAY", "CURRENT_DATE"), "DATE"),
}
"""With the type that each returns."""
_WITHOUT_BRACKETS = ("CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "CURRENT_DATE")
_REMEDIES = {
    PointKind.VERSION: "Give a whole number that is 0 or more.",
    PointKind.TIMESTAMP: "Give a time in the years 1 to 9999, such as '2024-05-01 12:00' or now() - INTERVAL 1 HOUR.",
    PointKind.EITHER: "Give a whole number that is 0 or more, or a time such as now() - INTERVAL 1 HOUR.",
}


class Points:
    """The points of one statement. They read the clock once, so that two tables `AS OF now()` are at one time."""

    def __init__(self) -> None:
        self._now = datetime.now(UTC).replace(tzinfo=None)

    def value(self, point: Point | Computed, run: Callable[[Sequence[Token]], pa.RecordBatchReader]) -> Point:
        """`run` runs a query with the rights of whoever wrote the expression."""
        if not isinstance(point, Computed):
            return point
        start = [replace(token, script="") for token in tokenize("SELECT (")]
        end = replace(start[-1], value=")", text=")")
        (found,) = run([*start, *self._with_clock_stopped(point.tokens), end]).read_all().column(0)
        match _as_point(found), point.kind:
            case int(version), PointKind.VERSION | PointKind.EITHER if version >= 0:
                return version
            case datetime() as time, PointKind.TIMESTAMP | PointKind.EITHER:
                return time
        given = "a value that is not one" if found.is_valid else "NULL"
        raise TokenCursor(point.tokens).error(
            f"Expected {point.kind}, but the expression gives {given}.", _REMEDIES[point.kind]
        )

    def _with_clock_stopped(self, tokens: Sequence[Token]) -> Iterator[Token]:
        cursor = TokenCursor(tokens)
        while not cursor.at_end:
            token = tokens[cursor.position]
            cursor.position += 1
            kind = _CLOCK_FUNCTIONS.get(token.keyword)
            if kind and (cursor.accept("(", ")") or token.keyword in _WITHOUT_BRACKETS):
                token = replace(token, text=f"CAST('{self._now}' AS {kind})")
            yield token


def _as_point(found: pa.Scalar) -> Point | None:
    try:
        if pa.types.is_timestamp(found.type):
            found = pa.array([found]).cast(pa.timestamp("us"), safe=False)[0]
        match value := found.as_py():
            case bool():
                return None
            case int() | Decimal() if value == int(value):  # A sum is a decimal.
                return int(value)
            case str() | date():
                return parse_point(str(value))
    except (OverflowError, ValueError, SqlError):
        pass
    return None
