"""Asks the server for the constant defaults that a table's columns have now."""

import contextlib

import pyarrow as pa

from tailrace.stream.messages import SourceTable
from tailrace_connectors.mysql.client.session import Session, quoted, text_of
from tailrace_connectors.mysql.ddl.defaults import implicit_default, initial_value
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.literals import Now, literal_of
from tailrace_connectors.mysql.rows.resultset import stream_rows
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.tokens import STRING, NotUnderstood, Token, tokenize


def current_defaults(session: Session, table: SourceTable, names: list[str], dialect: Dialect) -> dict[str, pa.Array]:
    """Return an array of the one value, for each of these columns whose default is a constant that can be had."""
    found = SourceCatalog(session).table(table.name)
    types = {name: table.schema.field(name).type for name in names}
    columns = {it.name: it for it in (found.columns if found else ()) if types.get(it.name) == it.arrow_type}
    values = {}
    printed: dict[Column, tuple[Token, ...]] = {}
    for name, default, extra in session.rows(
        "SELECT column_name, column_default, extra FROM information_schema.columns"
        " WHERE table_schema = %s AND table_name = %s",
        *session.server_name(table.name),
    ):
        if not (column := columns.get(name)) or column.auto_increment or "GENERATED" in text_of(extra):
            continue
        with contextlib.suppress(NotUnderstood):
            if default is not None:
                printed[column] = _constant(text_of(default), column, is_mariadb=session.is_mariadb)
            elif column.nullable or "?" not in column.declared:
                values[name] = pa.array([None if column.nullable else implicit_default(column.type)], types[name])
    return values | (_as_stored(session, table, list(printed)) or _as_printed(printed, dialect)) if printed else values


def _constant(default: str, column: Column, *, is_mariadb: bool) -> tuple[Token, ...]:
    """MariaDB prints a default as an expression. MySQL prints the bare value, except that of a BIT."""
    if not is_mariadb and column.base != "bit":
        return (Token(STRING, default),)
    tokens = tuple(tokenize(default))
    if isinstance(literal_of(tokens), Now):
        raise NotUnderstood
    return tokens


def _as_stored(session: Session, table: SourceTable, columns: list[Column]) -> dict[str, pa.Array]:
    """DEFAULT() gives the exact value, but only if the table has a row."""
    selected = (it.selected.replace(quoted(it.name), f"DEFAULT({quoted(it.name)})", 1) for it in columns)
    query = f"SELECT {', '.join(selected)} FROM {session.quoted_table(table.name)} LIMIT 1"
    schema = pa.schema([table.schema.field(column.name) for column in columns])
    return {name: rows[name] for rows, _ in stream_rows(session, query, schema) for name in schema.names}


def _as_printed(printed: dict[Column, tuple[Token, ...]], dialect: Dialect) -> dict[str, pa.Array]:
    """The catalog rounds a FLOAT, garbles bytes, and prints `?` for a character beyond U+FFFF."""
    values = {}
    for column, tokens in printed.items():
        is_exact = column.base != "float" and column.arrow_type != pa.binary() and "?" not in tokens[0].text
        if is_exact or tokens[0].shape == "NULL":
            with contextlib.suppress(NotUnderstood):
                values[column.name] = initial_value(column.field([column]), tokens, dialect)
    return values
