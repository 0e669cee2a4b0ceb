"""A bounded queue from the capture to a transport's own thread, which lets decoding and writing overlap."""

import contextlib
import math
import queue
import threading
from collections.abc import Callable

from tailrace.base import liveness
from tailrace.stream.messages import Message, SmallTables
from tailrace_pipeline.runtime.health import run_worker
from tailrace_pipeline.transport.base import MAX_WAIT_SECONDS

_MAX_QUEUED_ITEMS = 10


class Flush:
    """Asks the worker to make every message before it durable, and then to set `done`."""

    def __init__(self) -> None:
        self.done = threading.Event()


class _Items(queue.Queue[Message | Flush]):
    """A bundle of small tables takes half of the queue, because it holds as much as several other messages."""

    def _qsize(self) -> int:
        return sum(_MAX_QUEUED_ITEMS // 2 if isinstance(item, SmallTables) else 1 for item in self.queue)


class WorkerQueue:
    """Passes messages to a worker thread.

    Each of the capture's calls waits only briefly, and raises the error that ended the worker, if there was one. The
    health check counts those waits as the capture's progress, and reports a hanging worker under its own name.
    """

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        """`work` runs on the new thread, and calls `take` until `is_closing`."""
        self.is_closing = False
        self._items = _Items(_MAX_QUEUED_ITEMS)
        self._flush: Flush | None = None
        self._failure: BaseException | None = None
        self._worker = threading.Thread(target=self._run, args=[run_worker(name, work)], name=name, daemon=True)

    def start(self) -> None:
        self._worker.start()

    def offer(self, message: Message) -> bool:
        self._flush = None
        return self._put(message)

    def flush(self) -> bool:
        if self._flush is None:
            flush = Flush()
            if not self._put(flush):
                return False
            self._flush = flush
        return self.wait(self._flush.done)

    def wait(self, event: threading.Event) -> bool:
        """Return whether the worker has set the event."""
        if not event.is_set():
            with liveness.waiting(MAX_WAIT_SECONDS):
                event.wait(MAX_WAIT_SECONDS)
        self._raise_failure()
        return event.is_set()

    def take(self, timeout: float = MAX_WAIT_SECONDS) -> Message | Flush | None:
        """Return the worker's next item. Return None if nothing came in time, or if the queue is closing."""
        with contextlib.suppress(queue.Empty), liveness.waiting(timeout):
            item = self._items.get(timeout=timeout)
            return None if self.is_closing else item
        return None

    def close(self, timeout: float = math.inf) -> None:
        """Drop what is queued, and wait for the worker to finish the item in hand."""
        self.is_closing = True
        with contextlib.suppress(queue.Full):
            self._items.put_nowait(Flush())  # This item only wakes the worker.
        with liveness.waiting(timeout):
            self._worker.join(None if timeout == math.inf else timeout)

    def _put(self, item: Message | Flush) -> bool:
        self._raise_failure()
        with contextlib.suppress(queue.Full), liveness.waiting(MAX_WAIT_SECONDS):
            self._items.put(item, timeout=MAX_WAIT_SECONDS)
            return True
        return False

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:
            self._failure = error
