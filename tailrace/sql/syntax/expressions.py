"""Where an expression ends when no keyword marks that, as between `AS OF` and a table's alias."""

from collections.abc import Sequence

from tailrace.sql.syntax.tokens import Token, TokenCursor, TokenKind

_CLOSERS = {"(": ")", "[": "]", "{": "}", "CASE": "END"}
_OPERATORS = (("/", "/"), ("|", "|"), ("+",), ("-",), ("*",), ("/",), ("%",), (".",), ("AT", "TIME", "ZONE"))
_UNITS = frozenset(
    unit + ending
    for unit in ("YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND")
    for ending in ("", "S")
)
_PARAMETERS = ("?", "NULL")
"""What a parameter looks like if its value is neither text, a time nor a number."""
_NEXT_CLAUSES = ("AS", "WHERE", "JOIN", "ON", "USING", "GROUP", "ORDER", "LIMIT")


def read_arithmetic(cursor: TokenCursor, expected: str) -> Sequence[Token]:
    """Read values that are joined by operators. A condition must be in brackets."""
    start = cursor.position
    _skip_operand(cursor, expected)
    while any(cursor.accept(*operator) for operator in _OPERATORS):
        _skip_operand(cursor, "the rest of the expression")
    return cursor.tokens[start : cursor.position]


def _skip_operand(cursor: TokenCursor, expected: str) -> None:
    while cursor.accept("-") or cursor.accept("+"):
        pass
    if cursor.accept("INTERVAL"):
        if not _skip_group(cursor):
            cursor.take("the length of the interval", TokenKind.STRING, TokenKind.NUMBER)
        if not cursor.at_end and cursor.tokens[cursor.position].keyword in _UNITS:
            cursor.position += 1
    elif any(map(cursor.sees, _NEXT_CLAUSES)):
        raise cursor.unexpected(expected)
    elif _sees_kind(cursor, TokenKind.STRING) or _sees_kind(cursor, TokenKind.NUMBER):
        cursor.position += 1
    elif not (_skip_group(cursor) or any(map(cursor.accept, _PARAMETERS))):
        _skip_call_or_type(cursor, expected)
        if _sees_kind(cursor, TokenKind.STRING):  # As in DATE '2024-05-01'.
            cursor.position += 1
    while cursor.accept(":", ":"):
        _skip_call_or_type(cursor, "a type")


def _skip_call_or_type(cursor: TokenCursor, expected: str) -> None:
    cursor.name(expected)
    if cursor.sees("("):
        _skip_group(cursor)
    if not cursor.accept("WITH", "TIME", "ZONE"):
        cursor.accept("WITHOUT", "TIME", "ZONE")


def _skip_group(cursor: TokenCursor) -> bool:
    """Skip the brackets or the CASE that start here, if any do."""
    if not any(map(cursor.sees, _CLOSERS)):
        return False
    awaited: list[str] = []
    while not cursor.at_end:
        keyword = cursor.tokens[cursor.position].keyword
        cursor.position += 1
        if keyword in _CLOSERS:
            awaited.append(_CLOSERS[keyword])
        elif keyword == awaited[-1]:
            awaited.pop()
        if not awaited:
            return True
    raise cursor.unexpected(awaited[-1])


def _sees_kind(cursor: TokenCursor, kind: TokenKind) -> bool:
    return not cursor.at_end and cursor.tokens[cursor.position].kind is kind
