"""Streaming rows out of a worker, or into one, with only a few batches in memory.

A client may stop reading or sending, which blocks the thread that serves it. So another thread watches the worker, and
frees it at its limits whatever the client does. Only the caller's thread calls `is_cancelled`.
"""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import pyarrow as pa

from tailrace.base.timers import Every
from tailrace.sql.engine.context import Context
from tailrace_pipeline.console.jobs.channel import Channel, Conversation, in_pieces
from tailrace_pipeline.console.jobs.workers import Check, ConcurrencyLimiter, Workers, cancelled

Result = TypeVar("Result")
_QUEUED_BATCHES = 2
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Download:
    schema: pa.Schema
    batches: Generator[pa.RecordBatch, None, None]
    """It raises an HttpError if the task fails. Closing or dropping it ends the task."""


def download(
    workers: Workers,
    limiter: ConcurrencyLimiter,
    user: str,
    task: Callable[[Context], pa.RecordBatchReader],
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Download:
    """Start the task, which must be picklable, and return once its schema is known. Reading counts toward its time."""
    transfer: _Transfer[None] = _Transfer(is_cancelled)

    def messages() -> Generator[Any, None, None]:
        with transfer.running(workers, limiter, user, Conversation(partial(_send_rows, task)), transfer.put_for_caller):
            while (message := transfer.take()) is not None:
                yield message
            transfer.result()

    received = messages()
    return Download(next(received), received)


def upload(
    workers: Workers,
    limiter: ConcurrencyLimiter,
    user: str,
    task: Callable[[Context, pa.RecordBatchReader], Result],
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Result:
    """Run the task on these rows. If `batches` raises, the task is ended and never sees an end of its rows."""
    transfer: _Transfer[Result] = _Transfer(is_cancelled)
    conversation = Conversation(partial(_receive_rows, task, schema))
    with transfer.running(workers, limiter, user, conversation, transfer.take_for_worker):
        if all(transfer.put(piece) for piece in in_pieces(batches)):
            transfer.put(None)
        return transfer.result()


def _send_rows(task: Callable[[Context], pa.RecordBatchReader], context: Context, channel: Channel) -> None:
    reader = task(context)
    channel.send(reader.schema)
    for piece in in_pieces(reader):
        channel.send(piece)


def _receive_rows(
    task: Callable[[Context, pa.RecordBatchReader], Result], schema: pa.Schema, context: Context, channel: Channel
) -> Result:
    def batches() -> Iterator[pa.RecordBatch]:
        while True:
            channel.send(None)  # Asks for the next batch.
            if (batch := channel.receive()) is None:
                return
            yield batch

    return task(context, pa.RecordBatchReader.from_batches(schema, batches()))


class _Transfer(Generic[Result]):
    """The queue between the caller's thread and the one that watches the worker. None marks the end of the rows."""

    def __init__(self, is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled = is_cancelled
        self._poll = Every(_POLL_SECONDS)
        self._queue: queue.Queue[Any] = queue.Queue(_QUEUED_BATCHES)
        self._outcome: Future[Result] = Future()

    @contextlib.contextmanager
    def running(
        self,
        workers: Workers,
        limiter: ConcurrencyLimiter,
        user: str,
        conversation: Conversation[Result],
        relay: Callable[[Any, Channel, Check], None],
    ) -> Iterator[None]:
        is_abandoned = threading.Event()

        def watch() -> None:
            try:
                self._outcome.set_result(workers.run(limiter, user, conversation, is_abandoned.is_set, relay))
            except Exception as error:
                self._outcome.set_exception(error)
            with contextlib.suppress(queue.Full):  # Only wakes a caller that waits.
                self._queue.put_nowait(None)

        threading.Thread(target=watch, name="transfer", daemon=True).start()
        try:
            yield
        finally:
            is_abandoned.set()

    def take(self) -> Any:
        while not (self._outcome.done() and self._queue.empty()):
            self._require_wanted()
            with contextlib.suppress(queue.Empty):
                return self._queue.get(timeout=_POLL_SECONDS)
        return None

    def put(self, batch: pa.RecordBatch | None) -> bool:
        """Return False if the task has already ended."""
        while not self._outcome.done():
            self._require_wanted()
            with contextlib.suppress(queue.Full):
                self._queue.put(batch, timeout=_POLL_SECONDS)
                return True
        return False

    def result(self) -> Result:
        while not wait([self._outcome], _POLL_SECONDS).done:
            self._require_wanted()
        return self._outcome.result()

    def put_for_caller(self, message: Any, _: Channel, check: Check) -> None:
        while True:
            with contextlib.suppress(queue.Full):
                return self._queue.put(message, timeout=_POLL_SECONDS)
            check()

    def take_for_worker(self, _: Any, channel: Channel, check: Check) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                return channel.send(self._queue.get(timeout=_POLL_SECONDS))
            check()

    def _require_wanted(self) -> None:
        if self._poll.is_due:
            self._poll.done()
            if self._is_cancelled():
                raise cancelled()
