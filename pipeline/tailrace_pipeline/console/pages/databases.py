"""The list of databases, and one database with its tables, volumes and dropped tables."""

import time
from collections import Counter

from fastapi import APIRouter, Response

from tailrace.sql.engine.context import Access
from tailrace.sql.statements.listings import ShowTables
from tailrace.sql.statements.volumes import ShowVolumes
from tailrace_pipeline.console.jobs.scripts import full_name, literal, new_name
from tailrace_pipeline.console.request_context import SignedIn
from tailrace_pipeline.console.web.urls import DATABASE, path

router = APIRouter()


@router.get("/")
def home(request: SignedIn) -> Response:
    return request.redirect("/databases")


@router.get("/databases")
def list_databases(request: SignedIn) -> Response:
    context = request.context
    held = dict.fromkeys(context.databases(), Access.ADMIN) if context.is_admin else context.users.rights(request.user)
    return request.render(
        "databases.html",
        rights={name: held.get(name) for name in context.visible_databases()},
        table_counts=Counter(entry.database for entry in context.relations()),
        births=request.warehouse.catalog.database_births(),
        sources={*request.warehouse.config.sources, *(entry.database for entry in context.tables() if entry.source)},
    )


@router.post("/databases")
def create_database(request: SignedIn) -> Response:
    name = request.field("name").strip()
    with request.attempt():
        request.execute(f"CREATE DATABASE {new_name(name)}")
        return request.redirect(path("databases", name), request.gettext("Created the database %(name)s.", name=name))
    return list_databases(request)


@router.get(DATABASE)
def show_database(request: SignedIn, database: str) -> Response:
    context = request.context
    database = context.find_visible_database(database)
    dropped = ShowTables(database, dropped=True).run(context).to_pylist()
    return request.render(
        "database.html",
        database=database,
        may_write=context.may(database, Access.WRITE),
        tables=ShowTables(database, dropped=False).run(context).to_pylist(),
        volumes=ShowVolumes(database).run(context).to_pylist(),
        dropped=[row | {"seconds_left": row["purged_at"].timestamp() - time.time()} for row in dropped],
    )


@router.post(f"{DATABASE}/undrop")
def undrop_table(request: SignedIn, database: str) -> Response:
    name = request.field("table")
    with request.attempt():
        request.execute(f"UNDROP TABLE WITH ID {literal(request.field('dropped'))} AS {full_name(database, name)}")
        notice = request.gettext("Brought back the table %(name)s.", name=name)
        return request.redirect(path("databases", database), notice)
    return show_database(request, database)


@router.post(f"{DATABASE}/volumes")
def create_volume(request: SignedIn, database: str) -> Response:
    name = request.field("volume").strip()
    with request.attempt():
        request.execute(f"CREATE VOLUME {full_name(database, name)}")
        notice = request.gettext("Created the volume %(name)s.", name=name)
        return request.redirect(path("databases", database, "volumes", name), notice)
    return show_database(request, database)
