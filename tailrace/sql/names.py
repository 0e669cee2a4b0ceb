"""Table names as SQL spells them."""

from dataclasses import dataclass

from tailrace.errors import SqlError
from tailrace.sql.tokens import Cursor, tokenize

_REMEDY = 'Write table or database.table, and put a part that is not a plain word in double quotes: shop."odd name".'


@dataclass(frozen=True)
class TableName:
    database: str | None
    table: str


def read_table_name(cursor: Cursor) -> TableName:
    first = cursor.name("a table name")
    name = TableName(first, cursor.name("a table name")) if cursor.accept(".") else TableName(None, first)
    if cursor.sees("."):
        raise SqlError(f"The table name that starts with {first}.{name.table} has more than two parts.", _REMEDY)
    return name


def parse_table_name(text: str) -> TableName:
    try:
        cursor = Cursor(tokenize(text))
        name = read_table_name(cursor)
        cursor.expect_end()
        # What follows a comment's mark would otherwise be dropped, and another table read.
        if not text.rstrip().endswith((cursor.tokens[-1].text, "`")):
            raise cursor.unexpected("no comment")
    except SqlError:
        raise SqlError(f"{text} is not a table name.", _REMEDY) from None
    return name
