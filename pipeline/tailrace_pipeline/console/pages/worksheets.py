"""Worksheets: the list, the editor, and a run's result."""

import itertools
import re
from dataclasses import replace
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from tailrace.sql.syntax.redaction import lacks_credentials
from tailrace_pipeline.console.jobs import temp_store
from tailrace_pipeline.console.jobs.results import StoredResult
from tailrace_pipeline.console.jobs.runs import Run
from tailrace_pipeline.console.jobs.scripts import Script, full_name
from tailrace_pipeline.console.jobs.worksheets import Worksheet, Worksheets
from tailrace_pipeline.console.request_context import SignedIn, UserRequest
from tailrace_pipeline.console.web.errors import HttpError
from tailrace_pipeline.console.web.grids import PAGE_ROWS, csv_pieces
from tailrace_pipeline.console.web.urls import path

router = APIRouter(prefix="/worksheets")


@router.get("")
def list_worksheets(request: SignedIn) -> Response:
    return request.render("worksheets.html", sheets=_sheets(request).all())


@router.post("")
def create_worksheet(request: SignedIn) -> Response:
    """Create a worksheet that is empty, or that queries the table named in the form."""
    database = request.field("database")
    table = request.field("table")
    with request.attempt():
        script = f"SELECT *\nFROM {full_name(database, table)}\nLIMIT 1000;" if table else ""
        sheet = Worksheet(table or request.gettext("Untitled worksheet"), database, script)
        _sheets(request).add(sheet)
        return request.redirect(path("worksheets", sheet.id))
    return list_worksheets(request)


@router.get("/{sheet_id}")
def show_worksheet(request: SignedIn, sheet_id: str, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    return _editor(request, _sheets(request).find(sheet_id), page)


@router.post("/{sheet_id}")
def save_or_run(request: SignedIn, sheet_id: str) -> Response:
    sheet = _sheets(request).find(sheet_id)
    title = request.field("title").strip() or sheet.title
    sheet = replace(sheet, title=title, database=request.field("database"), script=request.field("script"))
    with request.attempt():
        _sheets(request).save(sheet)
        if request.field("action") == "run":
            request.app_state.runs.start(request.user, sheet.id, Script(sheet.script, sheet.database))
        elif request.is_refresh:
            return Response(status_code=204)
        return request.redirect(path("worksheets", sheet.id))
    return _editor(request, sheet)


@router.post("/{sheet_id}/cancel")
def cancel_run(request: SignedIn, sheet_id: str) -> Response:
    request.app_state.runs.cancel(_sheets(request).find(sheet_id).id)
    return request.redirect(path("worksheets", sheet_id))


@router.post("/{sheet_id}/delete")
def delete_worksheet(request: SignedIn, sheet_id: str) -> Response:
    sheet = _sheets(request).find(sheet_id)
    run = request.app_state.runs.latest(sheet.id)
    _sheets(request).remove(sheet)
    if run:
        temp_store.discard(request.warehouse, run.id)
    return request.redirect("/worksheets", request.gettext("Deleted %(name)s.", name=sheet.title))


@router.get("/{sheet_id}/result.csv")
def download_result(request: SignedIn, sheet_id: str) -> Response:
    sheet = _sheets(request).find(sheet_id)
    run = request.app_state.runs.latest(sheet.id)
    if not (run and run.outcome and (result := _result_of(request, run))):
        raise HttpError("This worksheet has no rows to download.", "Run it first.", 404)
    batches = result.batches(0, run.outcome.row_count)
    # Read one batch before the download starts, while an error can still be shown as a page.
    first = list(itertools.islice(batches, 1))
    name = quote(re.sub(r"[^\w -]+", "_", sheet.title))
    headers = {"Content-Disposition": f"attachment; filename=result.csv; filename*=UTF-8''{name}.csv"}
    return StreamingResponse(csv_pieces(result.columns, itertools.chain(first, batches)), 200, headers, "text/csv")


def _editor(request: UserRequest, sheet: Worksheet, page: int = 1) -> Response:
    run = request.app_state.runs.latest(sheet.id)
    grid = None
    if run and run.outcome and (result := _result_of(request, run)):
        page = min(page, run.outcome.pages)
        with request.attempt():
            grid = result.page(page)
    return request.render(
        "worksheet.html",
        sheet=sheet,
        lacks_secrets=lacks_credentials(sheet.script),
        databases=request.context.visible_databases(),
        run=run,
        grid=grid,
        number=page,
        first=(page - 1) * PAGE_ROWS + 1,
    )


def _result_of(request: UserRequest, run: Run) -> StoredResult | None:
    if run.outcome is None or not run.outcome.columns:
        return None
    return StoredResult(run.outcome, temp_store.TempStore(request.warehouse, request.user, run.id))


def _sheets(request: UserRequest) -> Worksheets:
    return Worksheets(request.warehouse, request.user)
