"""The capture's side of Kafka: a bounded queue to a thread that seals and produces while the capture decodes."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable

from pipeline.kafka.heartbeats import Heartbeats
from pipeline.kafka.topics import SourceTopics
from pipeline.kafka.writer import StreamWriter
from pipeline.transport import PATIENCE_SECONDS
from tailrace.changes import Message
from tailrace.errors import KafkaUnreachable
from tailrace.positions import Position
from tailrace.progress import SourceProgress
from tailrace.stream_state import StreamState
from tailrace.warehouse import Warehouse

_QUEUED_MESSAGES = 8
_LONGEST_TRANSACTION_SECONDS = 0.25
_CHECK_SECONDS = 0.5
_GRACE_SECONDS = 2.0
"""How long a stop waits for Kafka. What is left behind is read from the source again."""
_APPLIED_POLL_SECONDS = 0.02


class KafkaTransport:
    def __init__(
        self,
        warehouse: Warehouse,
        topics: SourceTopics,
        stop: threading.Event,
        require_turn: Callable[[], None],
        awaits_tables: bool,
    ) -> None:
        """`require_turn` raises once a later capture has started. With `awaits_tables`, a flush lasts until the
        processor has committed too."""
        self._warehouse, self._topics, self._stop = warehouse, topics, stop
        self._require_turn, self._awaits_tables = require_turn, awaits_tables
        self._progress = SourceProgress(warehouse.catalog, topics.source)
        interval = warehouse.config.sources[topics.source].commit_interval
        self._transaction_seconds = min(interval / 4, _LONGEST_TRANSACTION_SECONDS)
        self._queue = queue.Queue[Message | threading.Event | None](_QUEUED_MESSAGES)
        self._opened, self._closing = threading.Event(), False
        self._flushed: threading.Event | None = None
        self._failure: BaseException | None = None
        self._stopping_since: float | None = None
        self._thread = threading.Thread(target=self._run, name="producer", daemon=True)
        self._thread.start()

    def stream_state(self) -> StreamState:
        while not self._wait(self._opened):
            pass
        return self._writer.state()

    def offer(self, message: Message) -> bool:
        self._flushed = None
        return self._put(message)

    def flush(self) -> bool:
        if self._flushed is None:
            flushed = threading.Event()
            if not self._put(flushed):
                return False
            self._flushed = flushed
        return self._wait(self._flushed) and (not self._awaits_tables or self._stop.is_set() or self._is_applied())

    def durable_position(self) -> Position | None:
        return self._writer.durable_position

    def close(self) -> None:
        self._closing = True
        with contextlib.suppress(queue.Full):
            self._queue.put_nowait(None)
        self._thread.join(PATIENCE_SECONDS)

    def _put(self, item: Message | threading.Event) -> bool:
        self._raise_failure()
        try:
            self._queue.put(item, timeout=PATIENCE_SECONDS)
        except queue.Full:
            self._give_up_if_stopping()
            return False
        return True

    def _wait(self, event: threading.Event) -> bool:
        is_set = event.wait(PATIENCE_SECONDS)
        self._raise_failure()
        if not is_set:
            self._give_up_if_stopping()
        return is_set

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _give_up_if_stopping(self) -> None:
        if self._stop.is_set():
            self._stopping_since = self._stopping_since or time.monotonic()
            if time.monotonic() - self._stopping_since >= _GRACE_SECONDS:
                raise KafkaUnreachable("Kafka did not answer before the stop.")

    def _is_applied(self) -> bool:
        if self._writer.lineage.cursor_at(self._progress.checkpoint()).sequence >= self._writer.messages_end:
            return True
        if fault := self._progress.processing.fault():
            raise fault
        time.sleep(_APPLIED_POLL_SECONDS)
        return False

    def _run(self) -> None:
        try:
            with self._topics.cluster.reporting():
                self._writer = StreamWriter(self._warehouse, self._topics)
                self._opened.set()
                with contextlib.closing(self._writer):
                    self._produce(self._writer)
        except BaseException as error:
            self._failure = error
            self._opened.set()

    def _produce(self, writer: StreamWriter) -> None:
        heartbeats, checked_at = Heartbeats(), time.monotonic()
        commit_at: float | None = None
        while not self._closing:
            try:
                item = self._queue.get(timeout=max(commit_at - time.monotonic(), 0) if commit_at else _CHECK_SECONDS)
            except queue.Empty:
                item = None
            now = time.monotonic()
            if now - checked_at >= _CHECK_SECONDS:
                checked_at = now
                self._require_turn()
                writer.require_lineage()
            if isinstance(item, threading.Event):
                for message in heartbeats.release():
                    writer.send(message)
                if self._awaits_tables:
                    writer.ask_for_commit()
                commit_at = now
            elif item is not None:
                for message in heartbeats.sift(item, now):
                    writer.send(message)
                    commit_at = commit_at or now + self._transaction_seconds
            if commit_at and time.monotonic() >= commit_at:
                if writer.has_uncommitted:
                    writer.commit()
                commit_at = None
            if isinstance(item, threading.Event):
                item.set()
