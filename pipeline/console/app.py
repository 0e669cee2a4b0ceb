"""The routes, the probes, and how errors are answered."""

import contextlib
from collections.abc import AsyncIterator

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp

from pipeline.console import api
from pipeline.console.guard import Guard
from pipeline.console.refusals import refusal_for
from pipeline.console.site import Site, site_of
from tailrace.errors import TailraceError

_SPARE_THREADS = 100
"""More than can wait in all the queues together, so that pages always find one."""


def create_app(site: Site, listening_host: str) -> ASGIApp:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = site.config.max_queries + _SPARE_THREADS
        yield

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.site = site
    app.add_api_route("/healthz", _is_alive, methods=["GET", "HEAD"])
    app.add_api_route("/readyz", _is_ready, methods=["GET", "HEAD"])
    app.include_router(api.router)
    for kind in (TailraceError, Exception):
        app.add_exception_handler(kind, _answer_error)
    return Guard(app, site.config.url, listening_host)


async def _is_alive() -> Response:
    return PlainTextResponse("ok\n")


def _is_ready(request: Request) -> Response:
    try:
        site_of(request).warehouse.catalog.databases()
    except TailraceError:
        return PlainTextResponse("the catalog does not answer\n", 503)
    return PlainTextResponse("ok\n")


def _answer_error(request: Request, error: Exception) -> Response:
    return api.error_response(refusal_for(error))
