"""The kinds of statement. Whatever is not one of Tailrace's own is a query, which DuckDB parses."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.errors import SqlError
from tailrace.sql.names import TableName, read_table_name
from tailrace.sql.tokens import Cursor, Kind, Token, split_statements

_QUERY_STARTS = frozenset({"SELECT", "WITH", "FROM", "VALUES", "PIVOT", "UNPIVOT", "("})
_WRITE_STARTS = frozenset(
    "ALTER COPY CREATE DELETE DROP GRANT INSERT MERGE OPTIMIZE PUT RESTORE REVOKE TRUNCATE UNDROP UPDATE VACUUM".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Use:
    database: str


@dataclass(frozen=True)
class ShowDatabases:
    pass


@dataclass(frozen=True)
class ShowTables:
    database: str | None
    dropped: bool


@dataclass(frozen=True)
class DescribeColumns:
    name: TableName


@dataclass(frozen=True)
class DescribeDetail:
    name: TableName


@dataclass(frozen=True)
class DescribeHistory:
    name: TableName
    limit: int | None


@dataclass(frozen=True)
class Query:
    tokens: Sequence[Token]


Statement = Use | ShowDatabases | ShowTables | DescribeColumns | DescribeDetail | DescribeHistory | Query


def parse_script(script: str) -> list[Statement]:
    return [_parse(Cursor(tokens)) for tokens in split_statements(script)]


def not_a_query(what: str) -> SqlError:
    return SqlError(
        f"{what} is not supported: SQL can only read.",
        "Change rows at their source. See docs/sql.md for the statements that there are.",
    )


def _parse(cursor: Cursor) -> Statement:
    statement: Statement
    if (first := cursor.tokens[0].keyword) in _WRITE_STARTS:
        raise not_a_query(first)
    if cursor.accept("USE"):
        if len(cursor.tokens) > 2:
            cursor.accept("DATABASE")
        statement = Use(cursor.name("a database name"))
    elif cursor.accept("SHOW"):
        statement = _show(cursor)
    elif (cursor.accept("DESCRIBE") or cursor.accept("DESC")) and not any(map(cursor.sees, _QUERY_STARTS)):
        statement = _describe(cursor)
    else:
        return Query(cursor.tokens)
    cursor.expect_end()
    return statement


def _show(cursor: Cursor) -> Statement:
    if cursor.accept("DATABASES"):
        return ShowDatabases()
    if not cursor.accept("TABLES"):
        raise cursor.unexpected("DATABASES or TABLES")
    dropped = cursor.accept("DROPPED")
    database = cursor.name("a database name") if cursor.accept("IN") or cursor.accept("FROM") else None
    return ShowTables(database, dropped)


def _describe(cursor: Cursor) -> Statement:
    # A table or a database may itself be called `detail` or `history`.
    following = cursor.tokens[cursor.position + 1 : cursor.position + 2]
    if following and following[0].kind is not Kind.SYMBOL:
        if cursor.accept("DETAIL"):
            return DescribeDetail(read_table_name(cursor))
        if cursor.accept("HISTORY"):
            name = read_table_name(cursor)
            return DescribeHistory(name, cursor.whole_number("a number of commits") if cursor.accept("LIMIT") else None)
        cursor.accept("TABLE")
    return DescribeColumns(read_table_name(cursor))
