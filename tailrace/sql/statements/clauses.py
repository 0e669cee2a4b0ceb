"""The parts that statements which write have in common. Their expressions stay tokens, for DuckDB to parse."""

from collections.abc import Sequence

from tailrace.sql.managed.plans import Assignment, Expression, Subject
from tailrace.sql.syntax.names import read_table_name
from tailrace.sql.syntax.tokens import Token, TokenCursor, TokenKind

_CLOSERS = {"(": ")", "[": "]", "{": "}", "CASE": "END"}
_NEVER_LAST = frozenset({*"+-/%=<>|&:", "AND", "OR"})
_AFTER_A_TABLE = ("SET", "WHERE", "USING", "RETURNING")


def skip_to(cursor: TokenCursor, *stops: str) -> Sequence[Token]:
    """Return the tokens up to one of the keywords outside brackets, or to a bracket that they did not open."""
    start = cursor.position
    before = ""
    awaited: list[str] = []
    while not cursor.at_end:
        token = cursor.tokens[cursor.position]
        is_inert = (before == "." and token.kind is TokenKind.WORD) or (before, token.keyword) == ("DISTINCT", "FROM")
        keyword = "" if is_inert else token.keyword
        if keyword in _CLOSERS:
            awaited.append(_CLOSERS[keyword])
        elif awaited and keyword == awaited[-1]:
            awaited.pop()
        elif keyword in (")", "]", "}") or (not awaited and keyword in stops):
            break
        before = token.keyword
        cursor.position += 1
    return cursor.tokens[start : cursor.position]


def read_expression(cursor: TokenCursor, expected: str, *stops: str) -> Expression:
    if not (tokens := skip_to(cursor, "RETURNING", *stops)):
        raise cursor.unexpected(expected)
    return _complete(cursor, tokens)


def read_query(cursor: TokenCursor) -> Expression:
    """Read a query. Unlike an expression, it may end with `%`, as in `USING SAMPLE 10%`."""
    if not (tokens := skip_to(cursor, "RETURNING")):
        raise cursor.unexpected("a query")
    return tokens if tokens[-1].keyword == "%" else _complete(cursor, tokens)


def _complete(cursor: TokenCursor, tokens: Expression) -> Expression:
    # DuckDB would blame the text that Tailrace puts after it.
    if tokens[-1].keyword in _NEVER_LAST:
        raise cursor.unexpected("the rest of the expression")
    if sum((token.keyword == "(") - (token.keyword == ")") for token in tokens):
        raise cursor.unexpected(")")
    return tokens


def read_ctes(cursor: TokenCursor) -> Expression:
    """Read a leading WITH, if there is one."""
    start = cursor.position
    if cursor.accept("WITH"):
        skip_to(cursor, "INSERT", "UPDATE", "DELETE", "MERGE", "SELECT", "FROM")
        if cursor.tokens[cursor.position - 1].keyword != ")":
            cursor.position = start
    return cursor.tokens[start : cursor.position]


def read_subject(cursor: TokenCursor, ctes: Expression) -> Subject:
    name = read_table_name(cursor)
    alias = None
    if cursor.accept("AS") or not (cursor.at_end or any(map(cursor.sees, _AFTER_A_TABLE))):
        alias = cursor.name("an alias")
        if not (
            cursor.at_end or any(map(cursor.sees, _AFTER_A_TABLE)) or cursor.tokens[cursor.position - 2].keyword == "AS"
        ):
            cursor.position -= 1  # More likely a keyword that was mistyped.
            alias = None
    return Subject(name, alias, ctes)


def read_if_not_exists(cursor: TokenCursor, *, or_replace: bool) -> bool:
    if or_replace and cursor.sees("IF", "NOT", "EXISTS"):
        raise cursor.error("OR REPLACE and IF NOT EXISTS contradict each other.", "Leave one of them out.")
    return cursor.accept("IF", "NOT", "EXISTS")


def read_column_names(cursor: TokenCursor) -> list[str]:
    return cursor.bracketed(lambda: cursor.name("a column name"))


def read_row(cursor: TokenCursor) -> list[Expression]:
    return cursor.bracketed(lambda: read_expression(cursor, "a value", ","))


def read_assignments(cursor: TokenCursor, subject: Subject, *stops: str) -> list[Assignment]:
    """Read what follows SET."""
    assignments: list[Assignment] = []
    while not assignments or cursor.accept(","):
        name = cursor.name("a column name")
        if cursor.sees("."):
            if name.lower() != (subject.alias or subject.name.table).lower():
                raise cursor.error(
                    f"{name} is not the table that this statement changes.",
                    "Set a whole column. For one field of a struct, write s = struct_update(s, field := value).",
                )
            cursor.expect(".")
            name = cursor.name("a column name")
        cursor.expect("=")
        assignments.append(Assignment(name, read_expression(cursor, "a value", ",", *stops)))
    return assignments
