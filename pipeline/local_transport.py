"""The one-process transport: a bounded queue to a thread that writes the tables while the capture decodes."""

import contextlib
import queue
import threading

from pipeline.transport import PATIENCE_SECONDS
from sinks.binlog.mirror import Mirror
from tailrace.changes import Message
from tailrace.positions import Position
from tailrace.stream_state import StreamState

_QUEUED_MESSAGES = 10


class LocalTransport:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._queue = queue.Queue[Message | threading.Event | None](_QUEUED_MESSAGES)
        self._flushed: threading.Event | None = None
        self._failure: BaseException | None = None
        self._closing = False
        self._writer = threading.Thread(target=self._write, name="writer", daemon=True)
        self._writer.start()

    def stream_state(self) -> StreamState:
        return self._mirror.stream_state()

    def offer(self, message: Message) -> bool:
        self._flushed = None
        return self._put(message)

    def flush(self) -> bool:
        if self._flushed is None:
            flushed = threading.Event()
            if not self._put(flushed):
                return False
            self._flushed = flushed
        self._raise_failure()
        return self._flushed.wait(PATIENCE_SECONDS)

    def durable_position(self) -> Position | None:
        return self._mirror.checkpoint.position if self._mirror.checkpoint else None

    def close(self) -> None:
        """Lets the commit in hand finish. What was not flushed is read from the source again."""
        self._closing = True
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(None)
        self._writer.join()

    def _put(self, item: Message | threading.Event) -> bool:
        self._raise_failure()
        try:
            self._queue.put(item, timeout=PATIENCE_SECONDS)
        except queue.Full:
            return False
        return True

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _write(self) -> None:
        try:
            while (item := self._queue.get()) is not None and not self._closing:
                if isinstance(item, threading.Event):
                    self._mirror.commit()
                    item.set()
                else:
                    self._mirror.apply(item)
            self._mirror.drop_unfinished()
        except BaseException as error:
            self._failure = error
