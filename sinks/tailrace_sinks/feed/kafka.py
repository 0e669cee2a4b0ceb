"""Events in Kafka, exactly once: each delivery is one transaction, which also holds the sink's progress.

Progress is a compacted topic with a record for each table. Unlike a group's offsets, it never expires. After a failure
nobody knows whether the last transaction committed. Opening the sink again makes the broker settle it, and the progress
topic then shows the outcome.
"""

import contextlib
import logging
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow.compute as pc
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.base import formats, liveness
from tailrace.base.failpoints import failpoint
from tailrace.base.timers import Deadline
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.errors import KafkaFenced, KafkaRefused, KafkaUnreachable, TailraceError
from tailrace.kafka.cluster import REQUEST_SECONDS
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.kafka_config import KafkaSinkConfig
from tailrace_sinks.feed.kafka_messages import Messages
from tailrace_sinks.feed.outbox.router import OutboxRouter
from tailrace_sinks.feed.sink import EventsRefused, Sink, SinkContext
from tailrace_sinks.feed.topic_names import legal_part, topic_of

logger = logging.getLogger(__name__)

_MESSAGE_LIMITS = (64 * 2**20, 8 * 2**20)
"""The size limits to try for the events' topics.

Consumers can read the first by default, and hosted clusters allow the second.
"""
_MAX_RECORD_BATCH_BYTES = 900_000
_TRANSACTION_SECONDS = 60
_ABORT_SECONDS = 5
_OWNER_KEY = b"owner"
# Only closed segments are compacted, and this is the smallest size that hosted clusters allow.
_PROGRESS_OPTIONS = {"cleanup.policy": "compact", "segment.bytes": str(50 * 2**20)}
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_TOPIC_REMEDY = "Check the topic's name and settings, and the user's ACLs. A sink needs Create and Write on its topics."
_PRODUCER_SETTINGS = {
    "partitioner": "murmur2_random",  # This partitions by key as the Java client does.
    "compression.type": "lz4",
    "linger.ms": 20,
    "batch.num.messages": 100_000,
    "queue.buffering.max.messages": 0,  # No limit: a delivery is bounded already.
    "message.max.bytes": 100_000_000,  # Leaves the decision to the broker, up to the largest request it reads.
    "transaction.timeout.ms": _TRANSACTION_SECONDS * 1000,
    "delivery.report.only.error": True,
}


class KafkaSink(Sink):
    max_events = 100_000
    max_bytes = 16 * 2**20

    def __init__(self, config: KafkaSinkConfig, context: SinkContext) -> None:
        """Fence the earlier publisher, which also settles the transaction that it left open."""
        self._config = config
        self._format = config.event_format()
        self._cluster = config.cluster(context)
        prefix = context.kafka.topic_prefix if context.kafka else "tailrace"
        self.progress_topic = f"{prefix}.sink.{legal_part(context.name)}.{context.warehouse_id[:12]}"
        """This name is also the transactional id, and the group id of the consumer that reads the topic."""
        self._router = config.outbox and OutboxRouter(config.outbox, config.topic_template, prefix)
        previous = context.previous
        self._record_batch_bytes: int = _MAX_RECORD_BATCH_BYTES
        if isinstance(previous, KafkaSink):
            self._record_batch_bytes = previous._record_batch_bytes
        self._rejections: dict[str, KafkaError] = {}
        """By topic, the first error of the current transaction."""
        self._topics = set(self._cluster.partition_counts())
        if self.progress_topic not in self._topics:
            self._cluster.ensure_topic(self.progress_topic, 1, _PROGRESS_OPTIONS)
        own = {
            "transactional.id": self.progress_topic,
            "batch.size": self._record_batch_bytes,
            "on_delivery": partial(_note_rejection, self._rejections),
        }
        with self._cluster.reporting():
            self._producer = self._cluster.producer(_PRODUCER_SETTINGS | own)
            self._producer.init_transactions(REQUEST_SECONDS)

    def progress(self) -> Mapping[str, FeedPosition]:
        """Write a marker to the progress topic, and read the topic up to that marker.

        The end offset that a broker reports cannot be used instead, because it can lag after a change of leader.
        """
        marker = formats.KAFKA_SINK_PROGRESS.dump(token=uuid.uuid4().hex)
        with self._transaction(()):
            self._producer.produce(self.progress_topic, marker, _OWNER_KEY, partition=0)
        return self._progress_up_to(marker)

    def size_of(self, batch: RowBatch) -> int:
        return super().size_of(batch) if self._router else self._format.size_of(batch)

    def deliver(self, batches: Sequence[RowBatch]) -> None:
        content = [messages for batch in batches for messages in self._messages_of(batch)]
        for messages in content:
            if messages.topic not in self._topics:
                self._ensure_topic(messages.topic, messages.batch)
        with self._transaction(content):
            for messages in content:
                self._produce(messages)
            for table_id, position in {batch.table.id: batch.end for batch in batches}.items():
                record = formats.KAFKA_SINK_PROGRESS.dump(position=position)
                self._producer.produce(self.progress_topic, record, table_id, partition=0)

    def close(self) -> None:
        with contextlib.suppress(KafkaException):  # A producer that has failed for good raises its error again.
            self._producer.purge()
            self._producer.poll(0)
        del self._producer  # Only deleting the producer ends its threads and connections.

    def _ensure_topic(self, topic: str, batch: RowBatch) -> None:
        try:
            self._cluster.ensure_topic(topic, self._config.partitions, {}, _MESSAGE_LIMITS)
        except KafkaRefused as error:
            self._cluster.partition_counts()  # If the login itself is refused, this raises an error for the whole sink.
            cause = f"Cannot make the topic {topic}. {error.cause}"
            # An outbox table's earlier rows may go to other topics, and the publisher must find those.
            raise EventsRefused(cause, _TOPIC_REMEDY, [] if self._router else [batch.table.id]) from error
        self._topics.add(topic)

    def _messages_of(self, batch: RowBatch) -> Iterable[Messages]:
        if self._router:
            return self._router.messages(batch, self._topics)
        topic = topic_of(self._config.topic, batch.table)
        keys = self._format.keys(batch) if batch.key else None
        tombstones = batch.are_deletes() if self._config.has_tombstones else None
        return [Messages(topic, batch, self._format.events(batch), keys, tombstones=tombstones)]

    def _produce(self, messages: Messages) -> None:
        try:
            messages.produce(self._producer)
        except KafkaException as failure:
            self._rejections.setdefault(messages.topic, failure.args[0])
            raise

    @contextlib.contextmanager
    def _transaction(self, content: Sequence[Messages]) -> Iterator[None]:
        producer = self._producer
        timeout = Deadline(_TRANSACTION_SECONDS)
        self._rejections.clear()
        try:
            producer.begin_transaction()
            yield
            failpoint("kafka-sink-records")
            with liveness.waiting(2 * REQUEST_SECONDS):
                self._commit()
        except KafkaException as failure:
            error = self._explained(failure.args[0], content)
            if isinstance(error, EventsRefused):
                error.needs_reopening = True  # A rejection can leave a gap in the producer's sequence numbers.
            # Without a topic's ACL the broker may know of no transaction, and would refuse to abort it.
            is_open = failure.args[0].code() != KafkaError.TOPIC_AUTHORIZATION_FAILED
            if is_open and (failure.args[0].txn_requires_abort() or self._rejections):
                # Abort, so that consumers need not wait for the transaction's timeout.
                with contextlib.suppress(KafkaException):
                    producer.abort_transaction(_ABORT_SECONDS)
            if isinstance(error, KafkaFenced) and timeout.has_passed:
                # The broker ends a transaction that has timed out in the same way as that of a fenced producer.
                error = KafkaUnreachable(f"A transaction took more than {_TRANSACTION_SECONDS} s.")
            raise error from failure

    def _commit(self) -> None:
        """Flush, and then commit.

        If the commit did the flushing, a rejected record would make it wait out its timeout.
        """
        deadline = Deadline(2 * REQUEST_SECONDS)
        while self._producer.flush(0.05) and not self._rejections and not deadline.has_passed:
            pass
        self._producer.commit_transaction(max(deadline.remaining, 1.0))

    def _explained(self, error: KafkaError, content: Sequence[Messages]) -> TailraceError:
        with contextlib.suppress(KafkaException):
            self._producer.poll(0)
        for topic, rejection in self._rejections.items():
            sent = [messages for messages in content if messages.topic == topic]
            if rejection.code() in _TOO_LARGE and sent:
                return self._too_large(topic, sent)
            if rejection.code() == KafkaError.INVALID_RECORD:
                return EventsRefused(
                    f"The topic {topic} refuses events: {rejection.str()}.",
                    "A table without a primary key needs a topic that is not compacted. Check the topic's settings.",
                )
        codes = {rejection.code() for rejection in (error, *self._rejections.values())}
        if content and KafkaError.TOPIC_AUTHORIZATION_FAILED in codes:
            # The client fails all topics of the transaction, so the refused table is known only if there is one topic.
            topics = sorted({messages.topic for messages in content})
            table_ids = {messages.batch.table.id for messages in content} if len(topics) == 1 else ()
            return EventsRefused(f"This user may not write to the topic {topics[0]}.", _TOPIC_REMEDY, table_ids)
        return self._cluster.explained(error)

    def _too_large(self, topic: str, sent: Sequence[Messages]) -> TailraceError:
        sizes = [pc.max(pc.binary_length(messages.values)).as_py() or 0 for messages in sent]
        size = max(sizes)
        if size < self._record_batch_bytes and sum(len(messages.values) for messages in sent) > 1:
            # The limit applies to Kafka's record batch, so the largest event may well fit if it travels alone.
            self._record_batch_bytes = max(size, self._record_batch_bytes // 16)
            return KafkaUnreachable(f"The topic {topic} takes only smaller batches.", "None is needed.")
        if limit := self._cluster.topic_admin().raise_message_limit(topic, _MESSAGE_LIMITS):
            logger.info("Raised max.message.bytes of the topic %s to %s, as an event did not fit", topic, limit)
            return KafkaUnreachable(f"The topic {topic} took only smaller events until now.", "None is needed.")
        batch = sent[sizes.index(size)].batch
        return EventsRefused(
            f"Version {batch.version} of {batch.table.full_name} has an event of {size:,} bytes,"
            f" which is more than the topic {topic} takes.",
            f"Raise the topic's max.message.bytes to {size + size // 10 + 1024} or more.",
        )

    def _progress_up_to(self, marker: bytes) -> dict[str, FeedPosition]:
        own = {"group.id": self.progress_topic, "enable.auto.commit": False, "isolation.level": "read_committed"}
        own |= {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
        latest: dict[bytes | None, bytes | None] = {}
        with self._cluster.reporting(), contextlib.closing(Consumer(self._cluster.settings(own))) as consumer:
            consumer.assign([TopicPartition(self.progress_topic, 0, OFFSET_BEGINNING)])
            while latest.get(_OWNER_KEY) != marker:
                message = consumer.poll(REQUEST_SECONDS)
                liveness.tick()
                if message is None:
                    raise KafkaUnreachable(f"Kafka did not hand out the topic {self.progress_topic} in time.")
                if error := message.error():
                    raise KafkaException(error)
                latest[message.key()] = message.value()
        return {
            key.decode(): FeedPosition(
                *formats.KAFKA_SINK_PROGRESS.load(value, f"A record of {self.progress_topic}")["position"]
            )
            for key, value in latest.items()
            if key and value and key != _OWNER_KEY
        }


def _note_rejection(rejections: dict[str, KafkaError], error: KafkaError | None, message: Message) -> None:
    if error:
        rejections.setdefault(message.topic() or "", error)
