"""The transport's confluent-kafka clients."""

from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaException

from tailrace.base import liveness
from tailrace.kafka.cluster import REQUEST_SECONDS
from tailrace_pipeline.transport.kafka.topics import SourceTopics

_TRANSACTION_SECONDS = 60
_QUEUED_KILOBYTES = 32 * 2**10
_BATCH_OVERHEAD_BYTES = 512
_LARGEST_BATCH_BYTES = 2**20


def groupless_consumer(topics: SourceTopics, *, reports_end: bool) -> Consumer:
    """Return a consumer that joins no group, and reads the committed messages of the partitions assigned to it."""
    own = {
        "group.id": f"{topics.stem}.reader",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "enable.partition.eof": reports_end,
        "fetch.wait.max.ms": 10 if reports_end else 100,
        "max.partition.fetch.bytes": 8 * 2**20,
        "queued.max.messages.kbytes": _QUEUED_KILOBYTES,
        "fetch.queue.backoff.ms": 10,
    }
    return Consumer(topics.cluster.settings(own))


class SourceProducer:
    """A transactional producer.

    Creating it fences the source's earlier one, and settles that one's open transaction.
    """

    def __init__(self, topics: SourceTopics, warehouse_id: str, message_bytes: int) -> None:
        # A topic's limit applies to a batch of records.
        self.record_bytes = min(message_bytes, _LARGEST_BATCH_BYTES) - _BATCH_OVERHEAD_BYTES
        own = {
            # The id includes the warehouse's, so that another warehouse with the same prefix cannot fence ours.
            "transactional.id": f"{topics.stem}.capture.{warehouse_id[:12]}",
            "transaction.timeout.ms": _TRANSACTION_SECONDS * 1000,
            "batch.size": self.record_bytes,
            "message.max.bytes": 16 * _LARGEST_BATCH_BYTES,
            "queue.buffering.max.kbytes": _QUEUED_KILOBYTES,
            # The broker often asks for a retry when one transaction closely follows another.
            "retry.backoff.ms": 10,
        }
        self._producer = topics.cluster.producer(own)
        self._producer.init_transactions(2 * REQUEST_SECONDS)
        for name in (topics.stream, topics.state):
            # Look the topic up now. Otherwise the producer would wait for its next scan, up to a second after the first
            # record.
            self._producer.list_topics(name, REQUEST_SECONDS)
        self.is_in_transaction = False

    def send(self, topic: str, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        if not self.is_in_transaction:
            self._producer.begin_transaction()
            self.is_in_transaction = True
        for key, value in records:
            while not self._try_to_queue(topic, key, value):
                with liveness.waiting(0.05):  # The transaction's timeout ends this wait, if nothing else does.
                    self._producer.poll(0.05)

    def commit(self) -> None:
        """Commit the transaction. After a failure its outcome is unknown, until a new producer settles it."""
        with liveness.waiting(2 * REQUEST_SECONDS):
            self._producer.commit_transaction(2 * REQUEST_SECONDS)
        self.is_in_transaction = False

    def abandon(self) -> None:
        try:
            if self.is_in_transaction:
                self._producer.abort_transaction(1)
        except KafkaException:
            self._producer.purge(blocking=False)

    def _try_to_queue(self, topic: str, key: bytes | None, value: bytes | None) -> bool:
        try:
            self._producer.produce(topic, value, key, partition=0)
        except BufferError:
            return False
        return True
