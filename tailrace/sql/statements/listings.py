"""SHOW and DESCRIBE, for databases, tables and views."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.table import DeltaTable
from tailrace.sql.engine import describe
from tailrace.sql.engine.context import Context, Statement
from tailrace.sql.engine.metadata.shapes import shape_of, shape_of_query
from tailrace.sql.statements.show_create import ShowCreate
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind
from tailrace.warehouse import table_moves

_QUERY_STARTS = frozenset({"SELECT", "WITH", "FROM", "VALUES", "PIVOT", "UNPIVOT", "("})
_MAX_PATTERN = 1000
_TEXT = pa.string()
_VIEWS = pa.schema({"name": _TEXT, "database": _TEXT, "owner": _TEXT, "last_modified": pa.timestamp("us", "UTC")})
_COLUMNS = pa.schema({"name": _TEXT, "type": _TEXT, "comment": _TEXT, "key": pa.int64()})


@dataclass(frozen=True)
class ShowDatabases:
    pattern: str | None = None

    def run(self, context: Context) -> pa.Table:
        names = context.visible_databases()
        return describe.databases(list(compress(names, _matches(names, self.pattern))))


@dataclass(frozen=True)
class ShowTables:
    """It lists views too."""

    database: str | None
    dropped: bool
    pattern: str | None = None

    def run(self, context: Context) -> pa.Table:
        warehouse = context.warehouse
        within = self.database or context.database
        outlives_database = self.dropped and within is not None and context.tables(within, dropped=True)
        if within is not None and not outlives_database:
            within = context.find_visible_database(within)
        relations = context.tables(within, dropped=True) if self.dropped else context.relations(within)
        listed = list(compress(relations, _matches([it.name for it in relations], self.pattern)))
        found = ((entry, warehouse.open_table(entry)) for entry in listed if isinstance(entry, TableEntry))
        if self.dropped:
            return describe.dropped_tables(found, partial(table_moves.purge_time, warehouse))
        tables = describe.tables(found)
        views = [
            {"name": it.name, "kind": it.kind, "database": it.database, "last_modified": int(it.changed_at * 1e6)}
            for it in listed
            if not isinstance(it, TableEntry)
        ]
        both = pa.concat_tables([tables, pa.Table.from_pylist(views, tables.schema)])
        return both.sort_by([("database", "ascending"), ("name", "ascending")])


@dataclass(frozen=True)
class ShowViews:
    database: str | None
    pattern: str | None

    def run(self, context: Context) -> pa.Table:
        within = self.database or context.database
        views = context.readable_views(within and context.find_visible_database(within))
        listed = compress(views, _matches([view.name for view in views], self.pattern))
        return pa.Table.from_pylist([vars(it) | {"last_modified": int(it.changed_at * 1e6)} for it in listed], _VIEWS)


@dataclass(frozen=True)
class ShowColumns:
    name: TableName
    pattern: str | None = None

    def run(self, context: Context) -> pa.Table:
        if self.name.is_built_in:
            shape = shape_of_query(context, self.name)
        else:
            shape = shape_of(context, context.find_relation(self.name))
        places = {name: place for place, name in enumerate(shape.key, 1)}
        rows = [
            {"name": it.name, "type": describe.type_name(it.type), "comment": comment, "key": places.get(it.name)}
            for it, comment in zip(shape.schema, shape.column_comments, strict=True)
        ]
        return pa.Table.from_pylist(list(compress(rows, _matches(shape.schema.names, self.pattern))), _COLUMNS)


@dataclass(frozen=True)
class Describe:
    name: TableName
    result_for: Callable[[TableEntry, DeltaTable], pa.Table]

    def run(self, context: Context) -> pa.Table:
        entry = context.find_table(self.name)
        return self.result_for(entry, context.warehouse.open_table(entry))


def _matches(names: Sequence[str], pattern: str | None) -> list[bool]:
    """LIKE ignores letter case here, as names do."""
    if pattern is None:
        return [True] * len(names)
    return list(pc.match_like(pa.array(names, _TEXT), pattern, ignore_case=True).to_pylist())


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("SHOW", "DATABASES") or cursor.accept("SHOW", "SCHEMAS"):
        return ShowDatabases(_read_pattern(cursor))
    if cursor.accept("SHOW", "TABLES"):
        dropped = cursor.accept("DROPPED")
        database = _read_database(cursor)
        return ShowTables(database, dropped or cursor.accept("DROPPED"), _read_pattern(cursor))
    if cursor.accept("SHOW", "VIEWS"):
        return ShowViews(_read_database(cursor), _read_pattern(cursor))
    if cursor.accept("SHOW", "COLUMNS"):
        if not cursor.accept("IN"):
            cursor.expect("FROM")
        name = read_table_name(cursor)
        return ShowColumns(TableName(name.database or _read_database(cursor), name.table), _read_pattern(cursor))
    if (is_view := cursor.accept("SHOW", "CREATE", "VIEW")) or cursor.accept("SHOW", "CREATE", "TABLE"):
        return ShowCreate(read_table_name(cursor), is_view)
    for verb in ("DESCRIBE", "DESC"):
        if not any(token.keyword in _QUERY_STARTS for token in cursor.tokens[1:2]) and cursor.accept(verb):
            return _describe(cursor)
    return None


def _read_database(cursor: TokenCursor) -> str | None:
    return cursor.name("a database name") if cursor.accept("IN") or cursor.accept("FROM") else None


def _read_pattern(cursor: TokenCursor) -> str | None:
    if not cursor.accept("LIKE"):
        return None
    pattern = cursor.take("a pattern in single quotes", TokenKind.STRING)
    if len(pattern) > _MAX_PATTERN:
        raise cursor.error(f"The pattern is longer than {_MAX_PATTERN:,} characters.", "Shorten it with %.")
    return pattern


def _describe(cursor: TokenCursor) -> Statement:
    # A table or a database may itself be called `detail` or `history`.
    following = cursor.tokens[cursor.position + 1 : cursor.position + 2]
    if following and following[0].kind is not TokenKind.SYMBOL:
        if cursor.accept("DETAIL"):
            return Describe(read_table_name(cursor), describe.detail)
        if cursor.accept("HISTORY"):
            name = read_table_name(cursor)
            limit = cursor.whole_number("a number of commits") if cursor.accept("LIMIT") else None
            return Describe(name, lambda _, table: describe.history(table, limit))
        _ = cursor.accept("TABLE") or cursor.accept("VIEW")
    return ShowColumns(read_table_name(cursor))
