"""Checking the query of a new view, and making its definition."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context
from tailrace.sql.engine.query import Binder
from tailrace.sql.engine.subqueries import listings_in
from tailrace.sql.engine.views.definition import Definition, labels_of, stable_names
from tailrace.sql.syntax.names import TableName, spelled, string_literal
from tailrace.sql.syntax.tokens import Token, TokenCursor, TokenKind, quoted, text_of


def define(
    context: Context, name: TableName, query: Sequence[Token], columns: Sequence[str] | None, comment: str | None
) -> Definition:
    """The view will run wherever it is read, so even that of the warehouse's owner may reach only tables."""
    _require_plain_query(query)
    with contextlib.closing(context.engine(sandboxed=True)) as engine:
        binder = Binder(engine, context, trail=(name,))
        bound = binder.bound(query)
        found = engine.schema_of(bound).names
        engine.expose_query(name, "new", "view", lambda: bound)  # DuckDB has queries that it refuses in a view.
    columns = columns or stable_names(found)
    if len(columns) != len(found):
        raise SqlError(f"The view lists {len(columns)} columns, but its query has {len(found)}.", "List each of them.")
    spellings = Counter(column.lower() for column in columns)
    if unusable := [column for column in columns if spellings[column.lower()] > 1]:
        raise SqlError(f"The view has more than one column {unusable[0]}.", "Give each column a name of its own.")
    qualified = {id(token): _qualified(token, written, database) for token, written, database in binder.named}
    text = text_of([qualified.get(id(token), token) for token in query]).strip()
    reads = sorted({(database, written.table) for _, written, database in binder.named})
    return Definition(text, tuple(columns), labels_of(found), tuple(reads), comment)


def _require_plain_query(query: Sequence[Token]) -> None:
    places = [0] if query[0].keyword == "EXPLAIN" else [span.start for span, _ in listings_in(query)]
    if places:
        cause = f"A view cannot hold {query[places[0]].keyword}."
        raise TokenCursor(query, places[0]).error(cause, "Use SELECT, which can also read information_schema.")


def _qualified(token: Token, written: TableName, database: str) -> Token:
    """Name the database, so that the view reads the same table whatever its reader has in use."""
    if token.kind is TokenKind.STRING:
        return replace(token, text=string_literal(f"{spelled(database)}.{spelled(written.table)}"))
    return token if written.database else replace(token, text=f"{quoted(database)}.{token.text}")
