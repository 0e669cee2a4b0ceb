"""The capture's side of Kafka: a bounded queue to a thread that encrypts and produces while the capture decodes."""

import contextlib
import threading
import time
from collections.abc import Callable

from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import KafkaUnreachable
from tailrace.stream.messages import Message
from tailrace.stream.positions import Position
from tailrace.stream.state import StreamState
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.other_process import OtherProcess
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.transport.base import MAX_WAIT_SECONDS
from tailrace_pipeline.transport.kafka.heartbeats import Heartbeats
from tailrace_pipeline.transport.kafka.topics import SourceTopics
from tailrace_pipeline.transport.kafka.writer import StreamWriter
from tailrace_pipeline.transport.producer_progress import ProducerProgress, Sent
from tailrace_pipeline.transport.worker_queue import Flush, WorkerQueue

_MAX_TRANSACTION_SECONDS = 0.25
_CHECK_SECONDS = 0.5
_GRACE_SECONDS = 2.0
"""How long a stop waits for Kafka. What is left behind is read from the source again."""
_APPLIED_POLL_SECONDS = 0.02


class KafkaTransport:
    """The `Transport` through Kafka. In a catch-up, a flush also waits until the processor has committed the tables."""

    def __init__(
        self,
        warehouse: Warehouse,
        topics: SourceTopics,
        require_token: Callable[[], None],
        producer: ProducerProgress,
        mode: RunMode,
        stop: CancelScope,
    ) -> None:
        """`require_token` raises once a later capture has started."""
        self._warehouse = warehouse
        self._topics = topics
        self._require_token = require_token
        self._producer = producer
        self._mode = mode
        self._stop = stop
        self._progress = SourceProgress(warehouse.catalog, topics.source)
        interval = warehouse.config.sources[topics.source].commit_interval
        self._transaction_seconds = min(interval / 4, _MAX_TRANSACTION_SECONDS)
        self._opened = threading.Event()
        self._queue = WorkerQueue("producer", self._run)
        self._grace: Deadline | None = None
        self._processor: OtherProcess | None = None
        self._queue.start()

    def stream_state(self) -> StreamState:
        while not self._unless_stopping(is_done=self._queue.wait(self._opened)):
            pass
        return self._writer.state()

    def offer(self, message: Message) -> bool:
        return self._unless_stopping(is_done=self._queue.offer(message))

    def flush(self) -> bool:
        is_in_kafka = self._unless_stopping(is_done=self._queue.flush())
        return is_in_kafka and (self._mode is RunMode.CONTINUOUS or self._stop.is_set() or self._is_applied())

    def durable_position(self) -> Position | None:
        return self._writer.durable_position

    def close(self) -> None:
        self._queue.close(MAX_WAIT_SECONDS)

    def _unless_stopping(self, *, is_done: bool) -> bool:
        """Pass on the outcome of a wait, or raise if a stop has waited for Kafka long enough."""
        if not is_done and self._stop.is_set():
            self._grace = self._grace or Deadline(_GRACE_SECONDS)
            if self._grace.has_passed:
                raise KafkaUnreachable("Kafka did not answer before the stop.")
        return is_done

    def _is_applied(self) -> bool:
        applied = self._writer.generation.cursor_at(self._progress.position_only()).sequence
        if applied >= self._writer.messages_end:
            self._processor = None
            return True
        fault = self._progress.processor_fault()
        if fault or not self._producer.is_applied_here.is_set():
            timeout = self._warehouse.config.monitoring.stall_timeout
            self._processor = self._processor or OtherProcess(self._topics.source, "processor", timeout)
            self._processor.observe(applied, fault.error() if fault else None)
        self._stop.wait(_APPLIED_POLL_SECONDS)
        return False

    def _run(self) -> None:
        with self._topics.cluster.reporting():
            self._writer = StreamWriter(self._warehouse, self._topics)
            self._opened.set()
            self._note_sent(self._writer)
            with contextlib.closing(self._writer):
                self._produce(self._writer)

    def _note_sent(self, writer: StreamWriter) -> None:
        earlier = self._producer.sent
        kept = earlier.complete_at if earlier and earlier.generation == writer.generation else None
        self._producer.sent = Sent(writer.generation, writer.sequence, writer.complete_at or kept)

    def _produce(self, writer: StreamWriter) -> None:
        """A Kafka transaction opens with its first message, and is committed a short time later or at a flush."""
        heartbeats = Heartbeats()
        next_check = Deadline(_CHECK_SECONDS)
        next_commit: Deadline | None = None
        while not self._queue.is_closing:
            item = self._queue.take(next_commit.remaining if next_commit else _CHECK_SECONDS)
            if next_check.has_passed:
                next_check.restart()
                self._require_token()
                writer.require_generation()
            if isinstance(item, Flush):
                for message in heartbeats.release():
                    writer.send(message)
                if self._mode is RunMode.CATCH_UP:
                    writer.ask_for_commit()
                self._commit(writer)
                next_commit = None
                item.done.set()
            elif item is not None:
                for message in heartbeats.sift(item, time.monotonic()):
                    next_commit = next_commit or Deadline(self._transaction_seconds)
                    writer.send(message)
            if next_commit and next_commit.has_passed:
                self._commit(writer)
                next_commit = None

    def _commit(self, writer: StreamWriter) -> None:
        if writer.has_uncommitted:
            writer.commit()
            self._note_sent(writer)
