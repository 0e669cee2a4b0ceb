"""Users' statements run in other processes, which can be ended when they pass a limit or are cancelled."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tailrace.base.phrases import Phrase
from tailrace.base.timers import Deadline
from tailrace.config.console import ConsoleConfig
from tailrace.sql.engine.context import Context
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.jobs.channel import Answer, Channel, Conversation
from tailrace_pipeline.console.web.errors import HttpError
from tailrace_pipeline.console.web.formatting import duration, size

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Check = Callable[[], None]
"""It is called while waiting, and raises to give up."""
Relay = Callable[[Any, Channel, Check], None]
"""It deals with one message of a `Conversation`."""
PAGE_WORKERS = 2
WAITING_TASKS = 16
_POLL_SECONDS = 0.02
_CANCEL_POLL_SECONDS = 0.25
_GRACE_SECONDS = 2
START_TIMEOUT = 120
"""How long a task may wait for a slot and a worker. Its own time limit starts after that."""
_IDLE_WORKERS = 2
_IDLE_GROWTH_BYTES = 256 * 2**20
_DUCKDB_SHARE = 0.75


class Cancelled(HttpError):
    """Whoever asked for the task no longer wants it."""

    kind = "refusal"


class TimedOut(HttpError):
    """The task ran for longer than `query_timeout`."""

    kind = "refusal"


def cancelled() -> HttpError:
    return Cancelled("The script was cancelled.", "What it had already committed stays.")


def out_of_memory(config: ConsoleConfig) -> HttpError:
    return HttpError(
        Phrase("The statement needs more than its %(size)s of memory.", size=size(config.query_memory)),
        "Filter earlier or add a LIMIT, or ask the owner to raise query_memory under [console].",
    )


class ConcurrencyLimiter:
    """Lets `width` tasks run at a time. A bounded number wait for a slot, and any more are refused."""

    def __init__(self, width: int) -> None:
        self._running = threading.Semaphore(width)
        self._admitted = threading.Semaphore(width + WAITING_TASKS)

    @contextlib.contextmanager
    def slot(self, check: Check = lambda: None) -> Iterator[None]:
        """Wait for a slot, and hold it."""
        if not self._admitted.acquire(blocking=False):
            raise _busy()
        try:
            while not self._running.acquire(timeout=_CANCEL_POLL_SECONDS):
                check()
            try:
                yield
            finally:
                self._running.release()
        finally:
            self._admitted.release()


class Workers:
    """Runs each task in a worker process, and enforces its limits of time and memory.

    A thread inside DuckDB or Arrow cannot be stopped, but a process can. The calling thread polls its worker, and ends
    it if the task is cancelled or passes a limit. A start takes a second or so, so a few idle workers are kept ready.
    One that has grown is not reused.
    """

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._config = warehouse.config.console
        self.queries = ConcurrencyLimiter(self._config.max_queries)
        self.pages = ConcurrencyLimiter(PAGE_WORKERS)
        """Separate slots for the work of pages and forms, which must not wait behind long queries."""
        self._lock = threading.Lock()
        self._is_closed = False
        self._idle = [_Worker(self._config)]

    def run(
        self,
        limiter: ConcurrencyLimiter,
        user: str,
        task: Callable[[Context], Result] | Conversation[Result],
        is_cancelled: Callable[[], bool] = lambda: False,
        relay: Relay = lambda *_: None,
    ) -> Result:
        """Run the task in a worker, and return its result. Both must be picklable."""
        start = Deadline(START_TIMEOUT)
        next_poll = Deadline(_CANCEL_POLL_SECONDS)

        def check_wanted() -> None:
            if self._is_closed:
                raise HttpError("The console was stopped.", "Check what took effect, and run the rest again.", 503)
            if next_poll.has_passed:
                next_poll.restart()
                if is_cancelled():
                    raise cancelled()

        def check_waiting() -> None:
            check_wanted()
            if start.has_passed:
                raise _busy()

        with limiter.slot(check_waiting), self._worker() as worker:
            worker.await_start(check_waiting)
            answer: Result | HttpError = worker.perform((self._warehouse.config, user, task), check_wanted, relay)
        if isinstance(answer, HttpError):
            raise answer
        return answer

    def close(self) -> None:
        """End the workers. Tasks that are under way end shortly afterwards."""
        with self._lock:
            self._is_closed = True
            idle = self._idle
            self._idle = []
        for worker in idle:
            worker.end(0)

    @contextlib.contextmanager
    def _worker(self) -> Iterator["_Worker"]:
        with self._lock:
            self._idle = [worker for worker in self._idle if worker.is_alive]
            worker = self._idle.pop() if self._idle else _Worker(self._config)
        is_reusable = False
        try:
            yield worker
            is_reusable = worker.growth() < min(_IDLE_GROWTH_BYTES, self._config.query_memory / 4)
        finally:
            with self._lock:
                if is_kept := is_reusable and not self._is_closed and len(self._idle) < _IDLE_WORKERS:
                    self._idle.append(worker)
                elif not (self._idle or self._is_closed):
                    self._idle.append(_Worker(self._config))
            if not is_kept:
                worker.end(_GRACE_SECONDS)


class _Worker:
    def __init__(self, config: ConsoleConfig) -> None:
        self._config = config
        self._idle_bytes = 0
        self._has_started = False
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        arguments = str(theirs.fileno()), str(logger.getEffectiveLevel())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tailrace_pipeline.console.jobs.worker", *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"TAILRACE_SQL_MEMORY": f"{int(config.query_memory * _DUCKDB_SHARE)}B"},
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def await_start(self, check: Check) -> None:
        if not self._has_started:
            self._receive(check)
            self._idle_bytes = self.growth()
            self._has_started = True

    def perform(self, request: object, check: Check, relay: Relay) -> Any:
        deadline = Deadline(self._config.query_timeout)

        def check_limits() -> None:
            check()
            if self.growth() > self._config.query_memory:
                self._process.kill()
                raise out_of_memory(self._config)
            if deadline.has_passed:
                raise TimedOut(
                    Phrase(
                        "The script ran for longer than its %(time)s, and was stopped.",
                        time=duration(self._config.query_timeout),
                    ),
                    "Ask for less, or ask the owner to raise query_timeout under [console].",
                )

        with contextlib.suppress(ConnectionError):  # If the worker has died, the receive below reports that.
            self._channel.send(request)
        while not isinstance(message := self._receive(check_limits), Answer):
            check_limits()
            with contextlib.suppress(ConnectionError):
                relay(message, self._channel, check_limits)
        return message.value

    def growth(self) -> int:
        """Return the memory that the worker has gained since it started. Without /proc, only DuckDB's limit applies."""
        try:
            pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        except OSError:
            return 0
        return pages * os.sysconf("SC_PAGE_SIZE") - self._idle_bytes

    def end(self, grace_seconds: float) -> None:
        """End the worker. Interrupt it first, so that a statement can delete the files that it has not committed."""
        if self._has_started and grace_seconds:
            self._process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        self._process.kill()
        self._process.communicate()
        self._channel.close()

    def _receive(self, check: Check) -> Any:
        try:
            while not self._channel.poll(_POLL_SECONDS):
                check()
            return self._channel.receive()
        except (EOFError, ConnectionError):
            raise HttpError(
                "The process that ran the script ended, perhaps for lack of memory.",
                "Check what took effect, and run the rest again.",
                500,
            ) from None


def _busy() -> HttpError:
    return HttpError("The console is too busy to take this on.", "Try again in a moment.", 429, retry_seconds=5)
