"""CREATE VIEW, ALTER VIEW … RENAME TO and DROP VIEW."""

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tailrace.catalog.catalog import NameTaken
from tailrace.catalog.views import ViewEntry
from tailrace.errors import NotFound, SqlError
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.engine.views.definition import Definition
from tailrace.sql.managed.plans import Expression
from tailrace.sql.statements.clauses import read_column_names, read_if_not_exists, read_query
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind


@dataclass(frozen=True)
class CreateView:
    name: TableName
    columns: Sequence[str] | None
    comment: str | None
    query: Expression
    or_replace: bool
    if_not_exists: bool

    def run(self, context: Context) -> pa.Table:
        # Here, so that only queries pay for loading DuckDB.
        from tailrace.sql.engine.views.creation import define

        database = context.find_database(self.name.database, Access.WRITE)
        folded = self.name.table.casefold()
        namesake = next((it for it in context.relations(database) if it.name.casefold() == folded), None)
        old = namesake if isinstance(namesake, ViewEntry) and self.or_replace else None
        if namesake and not old:
            cause = f"The {'view' if isinstance(namesake, ViewEntry) else 'table'} {namesake.full_name} already exists."
            if self.if_not_exists:
                return confirmation(cause)
            remedy = ", or write CREATE OR REPLACE VIEW" if isinstance(namesake, ViewEntry) else ""
            raise NameTaken(cause, f"Choose another name{remedy}.")
        view_id, name = (old.id, old.name) if old else (uuid.uuid4().hex, self.name.table)
        definition = define(context, TableName(database, name), self.query, self.columns, self.comment)
        # Whoever wrote the query owns the view, so nobody can put a query of theirs under another's rights.
        stored = definition.encrypted(view_id, context.user, context.warehouse)
        view = ViewEntry(view_id, database, name, context.user, stored, time.time())
        try:
            context.views.save(view, replacing=old)
        except NameTaken:
            if self.if_not_exists or self.or_replace:  # Another statement was quicker.
                return self.run(context)
            raise
        return confirmation(f"{'Replaced' if old else 'Created'} view {view.full_name}.")


@dataclass(frozen=True)
class RenameView:
    name: TableName
    new_name: TableName

    def run(self, context: Context) -> pa.Table:
        view = context.find_view(self.name, Access.WRITE)
        database = context.find_database(self.new_name.database or view.database, Access.WRITE)
        if database != view.database and view.owner != context.user:
            # In a database of their own, the user could go on reading it after losing their rights on this one.
            context.require_owner("move another user's view to another database")
        renamed = replace(view, database=database, name=self.new_name.table)
        _require_no_cycle(context, renamed)
        context.views.save(renamed, replacing=view)
        return confirmation(f"Renamed {view.full_name} to {renamed.full_name}.")


@dataclass(frozen=True)
class DropView:
    name: TableName
    if_exists: bool

    def run(self, context: Context) -> pa.Table:
        if not context.is_owner and (self.name.database or context.database):
            context.find_database(self.name.database, Access.WRITE)  # IF EXISTS excuses no lack of rights.
        try:
            view = context.find_view(self.name, Access.WRITE)
        except NotFound:
            database = (self.name.database or context.database or "").casefold()
            is_ambiguous = any(
                it.name.casefold() == self.name.table.casefold() and database in ("", it.database.casefold())
                for it in context.readable_views()
            )
            if is_ambiguous or not self.if_exists:
                raise
            return confirmation(f"There is no view {self.name.table}.")
        context.views.remove(view)
        return confirmation(f"Dropped view {view.full_name}.")


def _require_no_cycle(context: Context, renamed: ViewEntry) -> None:
    """Views read by name, so a view can take a name that it reads itself, or that one beneath it reads."""
    views = {view.full_name.casefold(): view for view in context.views.all() if view.id != renamed.id}
    waiting = [renamed]
    while waiting:
        for database, name in Definition.of(waiting.pop(), context.warehouse).reads:
            read = f"{database}.{name}".casefold()
            if read == renamed.full_name.casefold():
                raise SqlError(f"As {renamed.full_name}, the view would be in a cycle.", "Choose another name.")
            with contextlib.suppress(KeyError):
                waiting.append(views.pop(read))


def parse(cursor: TokenCursor) -> Statement | None:
    if (or_replace := cursor.accept("CREATE", "OR", "REPLACE", "VIEW")) or cursor.accept("CREATE", "VIEW"):
        if_not_exists = read_if_not_exists(cursor, or_replace=or_replace)
        name = _read_new_name(cursor)
        columns = read_column_names(cursor) if cursor.sees("(") else None
        comment = None
        if cursor.accept("COMMENT"):
            cursor.accept("=")
            comment = cursor.take("a comment in single quotes", TokenKind.STRING)
        cursor.expect("AS")
        return CreateView(name, columns, comment, read_query(cursor), or_replace, if_not_exists)
    if cursor.accept("ALTER", "VIEW"):
        name = read_table_name(cursor)
        cursor.expect("RENAME")
        cursor.expect("TO")
        return RenameView(name, _read_new_name(cursor))
    if cursor.accept("DROP", "VIEW"):
        if_exists = cursor.accept("IF", "EXISTS")
        return DropView(read_table_name(cursor), if_exists)
    return None


def _read_new_name(cursor: TokenCursor) -> TableName:
    if not (name := read_table_name(cursor)).table:
        raise SqlError("A view's name cannot be empty.", "Choose another name.")
    return name
