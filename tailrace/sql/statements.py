"""A script as statements. Whatever no family claims is a query, which DuckDB parses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.sql import (
    databases,
    listings,
)
from tailrace.sql.context import Context, Statement
from tailrace.sql.tokens import Cursor, Token, split_statements

# Each returns None, consuming nothing, for a statement of another family. The first to claim one has it.
_FAMILIES: Sequence[Callable[[Cursor], Statement | None]] = [
    databases.parse,
    # Imports come before plain tables: both begin with CREATE TABLE.
    listings.parse,
]


@dataclass(frozen=True)
class Query:
    tokens: Sequence[Token]

    def run(self, context: Context) -> pa.RecordBatchReader:
        return context.query(self.tokens)


def parse_script(script: str) -> list[Statement]:
    return [parse_statement(tokens) for tokens in split_statements(script)]


def parse_statement(tokens: Sequence[Token]) -> Statement:
    for parse in _FAMILIES:
        cursor = Cursor(tokens)
        if (statement := parse(cursor)) is not None:
            cursor.expect_end()
            return statement
    return Query(tokens)
