"""A script as statements. Whatever no family claims is a query, which DuckDB parses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context, Statement
from tailrace.sql.engine.subqueries import with_listings_marked
from tailrace.sql.statements import (
    alterations,
    creations,
    databases,
    drops,
    erasures,
    exports,
    grants,
    imports,
    listings,
    maintenance,
    permissions,
    views,
    volumes,
    writes,
)
from tailrace.sql.syntax.tokens import Token, TokenCursor

_QUERY_STARTS = (
    *("SELECT", "WITH", "FROM", "VALUES", "TABLE", "(", "EXPLAIN", "SUMMARIZE", "DESCRIBE", "DESC"),
    *("PIVOT", "PIVOT_WIDER", "UNPIVOT", "PIVOT_LONGER"),
)
# Each of these parsers returns None for a statement of another family.
_FAMILIES: Sequence[Callable[[TokenCursor], Statement | None]] = [
    databases.parse,
    drops.parse,
    maintenance.parse,
    erasures.parse,
    permissions.parse,
    grants.parse,
    views.parse,
    imports.parse,
    exports.parse,
    volumes.parse,
    creations.parse,
    alterations.parse,
    writes.parse,
    listings.parse,
]


@dataclass(frozen=True)
class Query:
    tokens: Sequence[Token]

    def run(self, context: Context) -> pa.RecordBatchReader:
        return context.query(self.tokens)


def parse_statement(tokens: Sequence[Token]) -> Statement:
    tokens = with_listings_marked(tokens, _parse_listing)
    cursor = TokenCursor(tokens)
    for parse in _FAMILIES:
        cursor.position = 0
        if (statement := parse(cursor)) is not None:
            cursor.expect_end()
            return statement
    cursor.position = 0
    if any(map(cursor.sees, _QUERY_STARTS)):
        return Query(tokens)
    raise _unclaimed(cursor)


def _parse_listing(tokens: Sequence[Token]) -> Statement | None:
    statement = parse_statement(tokens)
    return None if isinstance(statement, Query) else statement


def _unclaimed(cursor: TokenCursor) -> SqlError:
    """Return the error for an unknown statement. It points at the furthest word that any family's parser reached."""
    cursor.position = max(position for position, keywords in cursor.sought.items() if keywords)
    *others, last = sorted(cursor.sought[cursor.position])
    choices = f"{', '.join(others)} or {last}" if others else last
    return cursor.unexpected(choices if cursor.position else "a statement")
