"""Sources, their tables, and sinks: how they stand, and pausing, resuming, verifying and resyncing them."""

from typing import Literal

from fastapi import APIRouter, Response

from tailrace.base.phrases import Phrase
from tailrace.catalog.pauses import PauseKind
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.sql.engine.context import Access
from tailrace.stream.reasons import RESYNC_ASKED
from tailrace_pipeline.console.dashboard import signals
from tailrace_pipeline.console.dashboard.overview import overview
from tailrace_pipeline.console.dashboard.throughput import BAR_SECONDS, BARS
from tailrace_pipeline.console.request_context import SignedIn, UserRequest
from tailrace_pipeline.console.web.errors import HttpError
from tailrace_pipeline.operations import pausing

router = APIRouter(prefix="/pipelines")
Action = Literal["pause", "resume", "verify", "resync"]


@router.get("")
def show_pipelines(request: SignedIn) -> Response:
    sources, sinks = overview(request.context, request.app_state.throughput)
    return request.render("pipelines.html", sources=sources, sinks=sinks, window=BARS * BAR_SECONDS)


@router.post("/{kind}/{action}")
def steer(request: SignedIn, kind: PauseKind, action: Action) -> Response:
    with request.attempt():
        name = _permitted_name(request, kind, request.field("name"))
        warehouse = request.warehouse
        if action == "pause":
            pausing.pause(warehouse, kind, name, request.user)
            return request.redirect("/pipelines", request.gettext("Paused %(name)s.", name=name))
        if action == "resume":
            pausing.resume(warehouse, kind, name, request.user)
            return request.redirect("/pipelines", request.gettext("Resumed %(name)s.", name=name))
        source, _, table = name.partition(".")
        if kind is not PauseKind.TABLE or not isinstance(warehouse.config.sources.get(source), DatabaseSourceConfig):
            raise HttpError(
                Phrase("%(name)s has no database in the config to be read from.", name=name), "Name another table."
            )
        signals.ask(warehouse, source, table, RESYNC_ASKED if action == "resync" else None)
        if action == "resync":
            return request.redirect("/pipelines", request.gettext("Asked for %(name)s to be read again.", name=name))
        notice = request.gettext("Asked for %(name)s to be compared with its source.", name=name)
        return request.redirect("/pipelines", notice)
    return show_pipelines(request)


def _permitted_name(request: UserRequest, kind: PauseKind, name: str) -> str:
    """Check the user's rights before looking the name up, because the look-up's errors reveal what exists."""
    context = request.context
    if kind is PauseKind.SINK:
        context.require_owner("pause and resume sinks")
    if kind is PauseKind.SINK or context.is_admin:
        return pausing.identify(request.warehouse, kind, name)[1]
    sources = request.warehouse.config.sources
    source, dot, table = name.partition(".")
    section = next((it for other, it in sources.items() if other.casefold() == source.casefold()), None)
    if not (section and section.keeps_databases):
        name = context.find_database(source, Access.WRITE if kind is PauseKind.TABLE else Access.ADMIN) + dot + table
    elif kind is PauseKind.TABLE:
        context.find_database(section.place_of(source, table)[0], Access.WRITE)
    else:
        context.require_owner("pause and resume a source of many databases")
    name = pausing.identify(request.warehouse, kind, name)[1]
    if kind is PauseKind.TABLE:  # The look-up ignores letter case, and so may have led to another database.
        source, _, table = name.partition(".")
        context.require(sources[source].place_of(source, table)[0], Access.WRITE)
    return name
