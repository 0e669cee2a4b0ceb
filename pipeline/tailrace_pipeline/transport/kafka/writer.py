"""Writing one capture's messages to Kafka. Each transaction also holds the stream's state after those messages."""

import contextlib
import logging
import uuid

from confluent_kafka import TopicPartition
from msgspec.structs import replace

from tailrace.base.failpoints import failpoint
from tailrace.kafka.cluster import REQUEST_SECONDS
from tailrace.ownership.generation import GenerationEnded, GenerationRecord, StreamGeneration
from tailrace.stream.messages import ChangeBatch, Message
from tailrace.stream.state import StreamState
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.transport.base import has_only_rows
from tailrace_pipeline.transport.kafka import codec
from tailrace_pipeline.transport.kafka.clients import SourceProducer, groupless_consumer
from tailrace_pipeline.transport.kafka.frames import Framer
from tailrace_pipeline.transport.kafka.state_topic import Head, StateRecords, read_records
from tailrace_pipeline.transport.kafka.topics import SourceTopics
from tailrace_sinks.mirror.mirror import Mirror

logger = logging.getLogger(__name__)


class StreamWriter:
    """Making one fences the earlier producer, and then finds out where to go on from.

    If the state topic holds the head of the warehouse's current generation, it resumes there with the next epoch.
    Otherwise Kafka has lost something or was bypassed, and it begins a new generation from what the tables hold.

    Its calls block, and raise KafkaException. After any error, make a new one.
    """

    def __init__(self, warehouse: Warehouse, topics: SourceTopics) -> None:
        self._warehouse = warehouse
        self._topics = topics
        self._record = GenerationRecord(warehouse.catalog, topics.source)
        self.complete_at: float | None = None
        """The source's time up to which everything has been sent."""
        self._tables_may_differ = True
        """Whether the next commit must look for tables that differ from their records."""
        topics.ensure()
        stream = topics.inspect(topics.stream)
        state = topics.inspect(topics.state)
        self._producer = SourceProducer(topics, warehouse.id, min(stream.message_bytes, state.message_bytes))
        records = read_records(topics, warehouse.id)
        generation = self._record.current()
        is_same_topic = generation and (generation.topic, generation.topic_id) == (topics.stream, stream.id)
        if not (generation and is_same_topic and self._resume(generation, records)):
            if generation:
                logger.warning("%s: its topics are new or lost data; going on from the tables", topics.source)
            self._begin(stream.id, records)

    @property
    def has_uncommitted(self) -> bool:
        return self._producer.is_in_transaction

    @property
    def sequence(self) -> int:
        """Return the sequence number of the next frame."""
        return self._framer.sequence

    def state(self) -> StreamState:
        return replace(self._state, tables=dict(self._state.tables))

    def send(self, message: Message) -> None:
        self._send_frames(codec.encode(message))
        # This state is safe to store after any message. The position moves only at the end of a source transaction, and
        # a table whose blocking snapshot is unfinished is read again after a restart.
        self._state.observe(message)
        self._tables_may_differ |= not has_only_rows(message)
        self.messages_end = self._framer.sequence
        if isinstance(message, ChangeBatch) and message.position is not None:
            self.complete_at = message.timestamp or self.complete_at

    def ask_for_commit(self) -> None:
        """Send an empty message, which tells the processor to commit now because a `sync` is waiting."""
        self._send_frames(b"")

    def commit(self) -> None:
        head = Head(self._framer.epoch, self._framer.sequence, self._state)
        self._producer.send(self._topics.state, self._records.changes(head, with_tables=self._tables_may_differ))
        self._tables_may_differ = False
        failpoint("kafka-records")
        self._producer.commit()
        failpoint("kafka-transaction")
        self.durable_position = self._state.position if self._state.identity is not None else None

    def require_generation(self) -> None:
        if self._record.poll() != self.generation:
            raise GenerationEnded(f"The messages in the topic {self._topics.stream} no longer continue the tables.")

    def close(self) -> None:
        self._producer.abandon()

    def _send_frames(self, content: bytes) -> None:
        self._producer.send(self._topics.stream, ((None, frame) for frame in self._framer.frames(content)))

    def _resume(self, generation: StreamGeneration, records: dict[bytes, bytes]) -> bool:
        self._enter(generation)
        if head := self._records.restore(records):
            self._continue_from(head)
        return head is not None

    def _begin(self, topic_id: str, stale: dict[bytes, bytes]) -> None:
        self._record.end()
        # Opening the tables also shuts out a processor that is still applying the old generation.
        state = Mirror(self._warehouse, self._topics.source).stream_state()
        self._enter(StreamGeneration(uuid.uuid4().hex, self._topics.stream, topic_id, self._end_offset()))
        self._continue_from(Head(0, 0, state))
        self._producer.send(self._topics.state, ((key, None) for key in stale))
        self.commit()
        failpoint("kafka-first-state")
        self._record.begin(self.generation)

    def _enter(self, generation: StreamGeneration) -> None:
        self.generation = generation
        self._records = StateRecords(self._warehouse.message_key, self._scope(), self._warehouse.id)

    def _continue_from(self, head: Head) -> None:
        key = self._warehouse.message_key
        frame_bytes = self._producer.record_bytes
        self._framer = Framer(key, self._scope(), head.epoch + 1, head.sequence, frame_bytes)
        self._state = head.state
        self.durable_position = head.state.position if head.state.identity is not None else None
        self.messages_end = 0
        """The sequence number after the last message that this capture has sent."""

    def _scope(self) -> str:
        return self.generation.scope(self._topics.source)

    def _end_offset(self) -> int:
        with contextlib.closing(groupless_consumer(self._topics, reports_end=True)) as consumer:
            return consumer.get_watermark_offsets(TopicPartition(self._topics.stream, 0), REQUEST_SECONDS)[1]


def erase_state(warehouse: Warehouse, topics: SourceTopics) -> bool:
    """Erase the capture's state, which frees the topics for another warehouse. Return whether there was any."""
    if topics.state not in topics.existing():
        return False
    with topics.cluster.reporting():
        producer = SourceProducer(topics, warehouse.id, topics.inspect(topics.state).message_bytes)
        records = read_records(topics, warehouse.id)
        producer.send(topics.state, ((key, None) for key in records))
        producer.commit()
    return bool(records)
