"""ALTER TABLE and COMMENT ON: columns, comments and properties."""

from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.delta.log.commit_info import COMMENT
from tailrace.sql.engine.context import Context, Statement
from tailrace.sql.managed import columns
from tailrace.sql.managed.alterations import MetadataChange, adding, alter, dropping, retyping
from tailrace.sql.managed.conversions import convert
from tailrace.sql.managed.properties import choices_in, with_properties
from tailrace.sql.managed.targets import Target
from tailrace.sql.statements.clauses import read_column_names
from tailrace.sql.statements.definitions import (
    read_column,
    read_columns,
    read_properties,
    read_property_name,
    read_type,
)
from tailrace.sql.statements.drops import RenameTable
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind


@dataclass(frozen=True)
class AlterTable:
    name: TableName
    alteration: MetadataChange

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.name, allow_binlog=self.alteration.operation == COMMENT)
        return target.replanning(lambda: alter(target, self.alteration))


@dataclass(frozen=True)
class ConvertTable:
    name: TableName
    properties: dict[str, str | None]

    def run(self, context: Context) -> pa.Table:
        return convert(context, self.name, self.properties, _properties("SET", self.properties))


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("COMMENT", "ON"):
        return _comment_on(cursor)
    if not cursor.accept("ALTER", "TABLE"):
        return None
    name = read_table_name(cursor)
    if cursor.accept("RENAME", "TO"):
        return RenameTable(name, read_table_name(cursor))
    if cursor.accept("SET", "TBLPROPERTIES"):
        given: dict[str, str | None] = dict(read_properties(cursor))
        return ConvertTable(name, given) if choices_in(given) else AlterTable(name, _properties("SET", given))
    return AlterTable(name, _alteration(cursor))


def _alteration(cursor: TokenCursor) -> MetadataChange:
    if cursor.accept("ADD"):
        return _addition(cursor)
    if cursor.accept("DROP"):
        return _removal(cursor)
    if cursor.accept("RENAME"):
        cursor.accept("COLUMN")
        name = cursor.name("a column name")
        cursor.expect("TO")
        new_name = cursor.name("the column's new name")
        description = f"Renamed {name} to {new_name}"
        return MetadataChange(
            "RENAME COLUMN", description, lambda old, _: columns.with_column_renamed(old, name, new_name)
        )
    if cursor.accept("ALTER") or cursor.accept("CHANGE"):
        cursor.accept("COLUMN")
        name = cursor.name("a column name")
        if cursor.accept("COMMENT") or cursor.accept("SET", "COMMENT"):
            return _column_comment(name, _read_comment(cursor))
        if cursor.accept("TYPE") or cursor.accept("SET", "DATA", "TYPE"):
            return retyping(name, read_type(cursor))
        raise cursor.unexpected("TYPE or COMMENT")
    if cursor.accept("COMMENT") or cursor.accept("SET", "COMMENT"):
        cursor.accept("=")
        return _table_comment(_read_comment(cursor))
    if cursor.accept("UNSET", "TBLPROPERTIES"):
        cursor.accept("IF", "EXISTS")
        return _properties("UNSET", dict.fromkeys(cursor.bracketed(lambda: read_property_name(cursor))))
    raise cursor.unexpected("ADD, DROP, RENAME, ALTER, SET or UNSET")


def _addition(cursor: TokenCursor) -> MetadataChange:
    if not cursor.accept("COLUMNS"):
        cursor.accept("COLUMN")
    if_absent = cursor.accept("IF", "NOT", "EXISTS")
    added = read_columns(cursor) if cursor.sees("(") else [read_column(cursor)]
    while cursor.accept(","):
        if cursor.accept("ADD"):
            cursor.accept("COLUMN")
        added.append(read_column(cursor))
    return adding(added, if_absent=if_absent)


def _removal(cursor: TokenCursor) -> MetadataChange:
    if not cursor.accept("COLUMNS"):
        cursor.accept("COLUMN")
    if_present = cursor.accept("IF", "EXISTS")
    names = read_column_names(cursor) if cursor.sees("(") else [cursor.name("a column name")]
    while cursor.accept(","):
        if cursor.accept("DROP"):
            cursor.accept("COLUMN")
        names.append(cursor.name("a column name"))
    return dropping(names, if_present=if_present)


def _comment_on(cursor: TokenCursor) -> AlterTable:
    if cursor.accept("TABLE"):
        name = read_table_name(cursor)
        cursor.expect("IS")
        return AlterTable(name, _table_comment(_read_comment(cursor)))
    if not cursor.accept("COLUMN"):
        raise cursor.unexpected("TABLE or COLUMN")
    parts = [cursor.name("a table name")]
    while len(parts) < 2 or (len(parts) < 3 and cursor.sees(".")):
        cursor.expect(".")
        parts.append(cursor.name("a column name"))
    cursor.expect("IS")
    name = TableName(parts[0] if len(parts) == 3 else None, parts[-2])
    return AlterTable(name, _column_comment(parts[-1], _read_comment(cursor)))


def _read_comment(cursor: TokenCursor) -> str | None:
    return None if cursor.accept("NULL") else cursor.take("a comment in single quotes", TokenKind.STRING)


def _table_comment(comment: str | None) -> MetadataChange:
    return MetadataChange(COMMENT, "Changed the table's comment", lambda old, _: replace(old, description=comment))


def _column_comment(name: str, comment: str | None) -> MetadataChange:
    description = f"Changed the comment on {name}"
    return MetadataChange(COMMENT, description, lambda old, _: columns.with_column_comment(old, name, comment))


def _properties(verb: str, given: dict[str, str | None]) -> MetadataChange:
    if list(given) == ["comment"]:  # As Spark sets it.
        return _table_comment(given["comment"])
    description = f"{verb.capitalize()} {', '.join(given)}"
    return MetadataChange(f"{verb} TBLPROPERTIES", description, lambda old, _: with_properties(old, given))
