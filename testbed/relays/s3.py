"""A loopback relay in front of the S3 server, which delays and counts requests, and can fail them for a while."""

import asyncio
import contextlib
import enum
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

_BODY_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_PREFIX = re.compile(r"[?&]prefix=([^&]*)")
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: %d\r\n\r\n" % len(_SLOW_DOWN)
_READ_BYTES = 2**20


class Failure(enum.Enum):
    BUSY = "answers 503, and the server never sees the request"
    RESET = "hangs up, and the server never sees the request"
    LOST_ANSWER = "lets the server carry out the request, and then hangs up"


@dataclass
class Request:
    kind: str
    """GET, HEAD, PUT, LIST or DELETE as S3 bills them, or POST for the start and end of a multipart upload."""
    key: str
    """The object's key, or the prefix that is listed."""
    uploaded: int
    downloaded: int = 0
    """Both sizes include the HTTP headers."""


@dataclass(frozen=True)
class Traffic:
    requests: Sequence[Request]

    @property
    def kinds(self) -> Counter[str]:
        return Counter(request.kind for request in self.requests)

    @property
    def uploaded(self) -> int:
        return sum(request.uploaded for request in self.requests)

    @property
    def downloaded(self) -> int:
        return sum(request.downloaded for request in self.requests)

    def __len__(self) -> int:
        return len(self.requests)


@dataclass
class _Exchange:
    """The request that a connection is answering. Clients do not pipeline, so there is one at a time."""

    request: Request | None = None
    loses_answer: bool = False


class S3Relay:
    """It reads only the head of each request and copies all other bytes, on one thread, so it takes little CPU."""

    def __init__(self, target_port: int, delay: float = 0.0) -> None:
        self.delay = delay
        """The seconds that each request is held back. It may be changed at any time."""
        self.most_at_once = 0
        """The most requests that were held back at the same time."""
        self._target_port = target_port
        self._requests: list[Request] = []
        self._held_back = 0
        self._failure: tuple[Failure, re.Pattern[str]] | None = None
        self._loop = asyncio.new_event_loop()
        start = asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_READ_BYTES, backlog=1024)
        self._server = self._loop.run_until_complete(start)
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def take(self) -> Traffic:
        """Return the requests since the last call, including those that were made to fail."""
        taken = self._requests[:]
        del self._requests[: len(taken)]
        return Traffic(taken)

    @contextlib.contextmanager
    def failing(self, failure: Failure = Failure.BUSY, only: str = "") -> Iterator[None]:
        """Fail the requests in which `only` is found. It is a regular expression over text such as `PUT the/key`."""
        self._failure = failure, re.compile(only)
        try:
            yield
        finally:
            self._failure = None

    async def _close(self) -> None:
        self._server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        ended = OSError, asyncio.IncompleteReadError, asyncio.CancelledError
        with contextlib.closing(to_client), contextlib.suppress(*ended):
            server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port, limit=_READ_BYTES)
            exchange = _Exchange()
            answers = asyncio.create_task(_copy_answers(server, to_client, exchange))
            try:
                while await self._pass_request(client, to_client, to_server, exchange):
                    pass
            finally:
                to_server.close()
                answers.cancel()

    async def _pass_request(
        self,
        client: asyncio.StreamReader,
        to_client: asyncio.StreamWriter,
        to_server: asyncio.StreamWriter,
        exchange: _Exchange,
    ) -> bool:
        """Return whether the connection stays open."""
        head = await client.readuntil(b"\r\n\r\n")
        length = _BODY_LENGTH.search(head)
        body = await client.readexactly(int(length[1])) if length else b""
        request = _parse(head, len(head) + len(body))
        self._requests.append(request)
        failure = self._failure_for(request)
        if self.delay:
            self._held_back += 1
            self.most_at_once = max(self.most_at_once, self._held_back)
            await asyncio.sleep(self.delay)
            self._held_back -= 1
        if failure is Failure.BUSY:
            to_client.write(_BUSY if request.kind == "HEAD" else _BUSY + _SLOW_DOWN)
        elif failure is not Failure.RESET:
            exchange.request = request
            exchange.loses_answer = failure is Failure.LOST_ANSWER
            to_server.write(head + body)
            await to_server.drain()
        return failure is not Failure.RESET

    def _failure_for(self, request: Request) -> Failure | None:
        chosen = self._failure
        return chosen[0] if chosen and chosen[1].search(f"{request.kind} {request.key}") else None


async def _copy_answers(server: asyncio.StreamReader, to_client: asyncio.StreamWriter, exchange: _Exchange) -> None:
    with contextlib.closing(to_client), contextlib.suppress(OSError):
        while (content := await server.read(_READ_BYTES)) and not exchange.loses_answer:
            if exchange.request:
                exchange.request.downloaded += len(content)
            to_client.write(content)
            await to_client.drain()


def _parse(head: bytes, size: int) -> Request:
    method, target, _ = head.decode("latin-1").split(" ", 2)
    path, _, query = target.partition("?")
    if "list-type=" in query:
        prefix = _PREFIX.search(target)
        return Request("LIST", unquote(prefix[1]) if prefix else "", size)
    kind = "DELETE" if query.startswith("delete") else method
    return Request(kind, unquote(path[1:].partition("/")[2]), size)
