"""A table's columns and preview, and changing or deleting it."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import TableKind, resolve_name
from tailrace.sql.engine import describe
from tailrace.sql.engine.context import Access
from tailrace.sql.statements.listings import ShowColumns
from tailrace.sql.syntax.names import TableName
from tailrace.sql.syntax.tokens import quoted
from tailrace_pipeline.console.jobs.scripts import column_type, full_name, literal, new_name
from tailrace_pipeline.console.jobs.table_previews import first_rows
from tailrace_pipeline.console.request_context import SignedIn, UserRequest
from tailrace_pipeline.console.web.urls import TABLE, path, table_path

router = APIRouter(prefix=TABLE)


class TablePage:
    """The heading that all pages of a table share."""

    def __init__(self, request: UserRequest, database: str, table: str, access: Access = Access.READ) -> None:
        self._visit = request
        self.entry = request.context.find_table(TableName(database, table), access)
        self.name = TableName(self.entry.database, self.entry.name)
        self.in_sql = full_name(self.entry.database, self.entry.name)
        self.table = request.warehouse.open_table(self.entry)
        self.may_write = request.context.may(self.entry, Access.WRITE)
        self.may_drop = request.context.may(self.entry.database, Access.WRITE)
        self.is_binlog = self.entry.kind == TableKind.BINLOG

    def path(self, *parts: object, **query: object) -> str:
        return table_path(self.entry.database, self.entry.name, *parts, **query)

    def columns(self) -> dict[str, dict[str, Any]]:
        return {column["name"]: column for column in ShowColumns(self.name).run(self._visit.context).to_pylist()}

    def render(self, template: str, /, **values: Any) -> Response:
        detail = describe.detail(self.entry, self.table).to_pylist()[0]
        return self._visit.render(f"table/{template}", page=self, detail=detail, **values)


@router.get("")
def show_columns(request: SignedIn, database: str, table: str, edit: str | None = None) -> Response:
    page = TablePage(request, database, table)
    return page.render("columns.html", columns=page.columns().values(), edited=edit if page.may_write else None)


@router.post("/columns")
def change_column(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table, Access.WRITE)
    with request.attempt():
        columns = page.columns()
        old = columns[resolve_name(request.field("column"), list(columns), "column", "DESCRIBE")]
        name = request.form.get("name", old["name"])
        kind = request.form.get("type", old["type"]).strip()
        column = quoted(old["name"])
        comment = request.field("comment")
        changes = [f"ALTER COLUMN {column} TYPE {column_type(kind)}"] if kind.upper() != old["type"].upper() else []
        changes += [f"ALTER COLUMN {column} COMMENT {_comment(comment)}"] if comment != (old["comment"] or "") else []
        changes += [f"RENAME COLUMN {column} TO {new_name(name)}"] if name != old["name"] else []
        script = ";\n".join(f"ALTER TABLE {page.in_sql} {change}" for change in changes)
        messages = request.execute(script, is_heavy=kind != old["type"]) if changes else []
        # Some stored values may not fit a new type. The statement's message says how many.
        failures = "".join(message.values.get("failures", "") for message in messages if isinstance(message, Phrase))
        return request.redirect(page.path(), request.gettext("Saved the column %(name)s.", name=name) + failures)
    return show_columns(request, database, table, request.field("column"))


@router.post("/columns/new")
def add_column(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table, Access.WRITE)
    name = request.field("new_name").strip()
    with request.attempt():
        column = f"{new_name(name)} {column_type(request.field('new_type'))}"
        request.execute(f"ALTER TABLE {page.in_sql} ADD COLUMN {column}")
        return request.redirect(page.path(), request.gettext("Added the column %(name)s.", name=name))
    return show_columns(request, database, table)


@router.post("/description")
def describe_table(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table, Access.WRITE)
    with request.attempt():
        request.execute(f"COMMENT ON TABLE {page.in_sql} IS {_comment(request.field('description'))}")
        return request.redirect(page.path(), request.gettext("Saved the description."))
    return show_columns(request, database, table)


@router.get("/preview")
def show_preview(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table)
    grid = None
    with request.attempt():
        grid = request.compute(partial(first_rows, page.name))
    return page.render("preview.html", grid=grid)


@router.get("/delete")
def confirm_deletion(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table, Access.WRITE)
    request.context.require(page.entry.database, Access.WRITE)
    is_mirrored = request.warehouse.mirrors(page.entry)
    return page.render("delete.html", is_mirrored=is_mirrored, kept=request.warehouse.config.warehouse.keep_dropped)


@router.post("/delete")
def delete_table(request: SignedIn, database: str, table: str) -> Response:
    page = TablePage(request, database, table, Access.WRITE)
    purge = bool(request.field("purge"))
    with request.attempt():
        request.execute(f"DROP TABLE {page.in_sql}{' PURGE' if purge else ''}")
        name = page.entry.name
        notice = (
            request.gettext("Purged %(name)s.", name=name) if purge else request.gettext("Deleted %(name)s.", name=name)
        )
        return request.redirect(path("databases", page.entry.database), notice)
    return confirm_deletion(request, database, table)


def _comment(text: str) -> str:
    return literal(text) if text else "NULL"
