"""Names as SQL spells them."""

import re
from dataclasses import dataclass

from tailrace.errors import SqlError
from tailrace.sql.syntax.tokens import TokenCursor, quoted, tokenize

CATALOG = "tailrace"
"""What the SQL standard calls a catalog is the warehouse, and its schemas are the databases."""
INFORMATION_SCHEMA = "information_schema"
INFORMATION_TABLES = ("schemata", "tables", "columns", "views", "table_constraints", "key_column_usage")
_MAX_NAME = 128
_SEPARATORS = {"database": ".", "user": ":"}
_REMEDY = 'Write table or database.table, and put a part that is not a plain word in double quotes: shop."odd name".'


@dataclass(frozen=True)
class TableName:
    database: str | None
    table: str

    @property
    def is_built_in(self) -> bool:
        return (self.database or "").lower() == INFORMATION_SCHEMA and self.table.lower() in INFORMATION_TABLES


def spelled(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else quoted(name)


def string_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def read_new_name(cursor: TokenCursor, noun: str) -> str:
    """Read a new name. A database's may hold no dot, and a user's no colon, which would end it in HTTP Basic."""
    name = cursor.name(f"a {noun} name")
    if not (0 < len(name) <= _MAX_NAME and name.isprintable()) or _SEPARATORS[noun] in name:
        cursor.position -= 1
        remedy = f"Use 1 to {_MAX_NAME} printable characters, and no `{_SEPARATORS[noun]}`."
        raise cursor.error(f"That cannot be the name of a {noun}.", remedy)
    return name


def read_table_name(cursor: TokenCursor) -> TableName:
    first = cursor.name("a table name")
    name = TableName(first, cursor.name("a table name")) if cursor.accept(".") else TableName(None, first)
    if cursor.sees("."):
        raise SqlError(f"The table name that starts with {first}.{name.table} has more than two parts.", _REMEDY)
    return name


def parse_table_name(text: str) -> TableName:
    try:
        cursor = TokenCursor(tokenize(text))
        name = read_table_name(cursor)
        cursor.expect_end()
        # What follows a comment's mark would otherwise be dropped, and another table read.
        if not text.rstrip().endswith((cursor.tokens[-1].text, "`")):
            raise cursor.unexpected("no comment")
    except SqlError:
        raise SqlError(f"{text} is not a table name.", _REMEDY) from None
    return name
