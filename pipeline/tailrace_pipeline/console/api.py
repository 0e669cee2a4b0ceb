"""`POST /api/v1/sql`. It takes no cookie, so no other site can use a browser's login for it."""

import base64
import itertools
import json
from decimal import Decimal
from functools import partial
from typing import Any

from anyio import from_thread
from fastapi import APIRouter, Request, Response

from tailrace.sql.syntax.parameters import MAX_NESTING, Parameters
from tailrace_pipeline.console.app_state import AppState, app_state_of
from tailrace_pipeline.console.auth.security_middleware import address_of, small_body
from tailrace_pipeline.console.jobs.scripts import Script
from tailrace_pipeline.console.jobs.streams import download
from tailrace_pipeline.console.web import arrow_stream
from tailrace_pipeline.console.web.errors import HttpError

router = APIRouter(prefix="/api/v1")
_FIELDS: dict[str, Any] = {"sql": str, "database": str | None, "parameters": list | dict | None}


@router.post("/sql")
def run_sql(request: Request) -> Response:
    app_state = app_state_of(request)
    user = _user_of(request, app_state)
    script = _script_in(request, from_thread.run(small_body, request))
    has_hung_up = partial(from_thread.run, request.is_disconnected)
    if arrow_stream.MEDIA_TYPE in request.headers.get("accept", "").lower():
        result = download(app_state.workers, app_state.workers.queries, user, script.as_rows, has_hung_up)
        return arrow_stream.ArrowResponse(result.schema, result.batches)
    answer = app_state.workers.run(app_state.workers.queries, user, script.as_json, has_hung_up)
    return Response(answer, media_type="application/json")


def error_response(error: HttpError) -> Response:
    challenge = {"WWW-Authenticate": 'Basic realm="Tailrace", charset="UTF-8"'} if error.status == 401 else {}
    body = json.dumps({"error": error.cause, "fix": error.remedy})
    return Response(body, error.status, error.headers | challenge, "application/json")


def _user_of(request: Request, app_state: AppState) -> str:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if user := app_state.tokens.user_of(credentials.strip()):
            return user
        raise HttpError("The token is wrong, has expired or was revoked.", "Make another under API tokens.", 401)
    try:
        name, colon, password = base64.b64decode(credentials).decode().partition(":")
    except ValueError:
        colon = ""
    if scheme.lower() != "basic" or not colon:
        raise HttpError("The request does not say who sends it.", "Use HTTP Basic or a bearer token.", 401)
    return app_state.authenticator.authenticate(name, password, address_of(request))[0]


def _script_in(request: Request, body: bytes) -> Script:
    remedy = "Send an object with the string sql, and optionally the string database and the parameters."
    # A form on another site cannot send this type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError("The request is not JSON.", "Send Content-Type: application/json.", 415)
    try:
        document = json.loads(body, parse_float=_number)
    except (ValueError, RecursionError):
        raise HttpError("The request is not JSON.", remedy) from None
    match document:
        case {"sql": str(text)} if all(isinstance(document[name], _FIELDS.get(name, ())) for name in document):
            return Script(text, document.get("database"), _shallow(document.get("parameters")))
    raise HttpError("The request has other fields than expected.", remedy)


def _number(text: str) -> Decimal | float:
    """As in SQL, a number keeps every digit unless it has an exponent."""
    return float(text) if "e" in text.lower() else Decimal(text)


def _shallow(parameters: Parameters | None) -> Parameters | None:
    """Refuse deep values here, as they could not even be sent to a worker."""
    level: list[Any] = [parameters]
    for _ in range(MAX_NESTING + 2):
        holders = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        level = list(itertools.chain.from_iterable(holders))
    if level:
        raise HttpError(f"A parameter is nested more than {MAX_NESTING} levels deep.", "Pass it as text.")
    return parameters
