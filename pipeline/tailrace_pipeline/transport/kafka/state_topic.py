"""The capture's state in a compacted topic: a head that every commit replaces, and a record for each table."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from tailrace.base import formats, liveness
from tailrace.crypto.keys import Key
from tailrace.errors import ConfigError, DamagedData
from tailrace.kafka.cluster import REQUEST_SECONDS
from tailrace.stream.state import KnownTable, StreamState
from tailrace_pipeline.transport.kafka import codec
from tailrace_pipeline.transport.kafka.clients import groupless_consumer
from tailrace_pipeline.transport.kafka.topics import SourceTopics

_HEAD = b"head"
_TABLE = b"table/"
Record = tuple[bytes, bytes | None]
_StoredHead = tuple[int, int, int, StreamState]
"""The epoch, the sequence, the number of tables, and the state without its tables."""


class Head(NamedTuple):
    epoch: int
    sequence: int
    state: StreamState


def read_records(topics: SourceTopics, warehouse_id: str | None) -> dict[bytes, bytes]:
    """Return the last committed value of each key. Raise an error if the topic belongs to another warehouse."""
    records: dict[bytes, bytes] = {}
    cluster = topics.cluster
    with cluster.reporting(), contextlib.closing(groupless_consumer(topics, reports_end=True)) as consumer:
        # Look the leader up first. Otherwise the consumer would wait half a second before it asks for the first offset.
        consumer.list_topics(topics.state, REQUEST_SECONDS)
        consumer.assign([TopicPartition(topics.state, 0, OFFSET_BEGINNING)])
        while True:
            with liveness.waiting(REQUEST_SECONDS):
                message = consumer.poll(REQUEST_SECONDS)
            if message is None:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"No answer from the topic {topics.state}"))
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    break
                raise KafkaException(error)
            records[message.key() or b""] = message.value() or b""
    if records.get(_HEAD):
        owner = formats.KAFKA_STATE.load(records[_HEAD], f"The head in the topic {topics.state}").get("warehouse")
        if owner != warehouse_id:
            raise ConfigError(
                f"The topics {topics.stream} and {topics.state} belong to another warehouse ({owner}).",
                "Give this warehouse a topic_prefix of its own under [kafka]. If the other is gone, delete the topics.",
            )
    return {key: value for key, value in records.items() if key and value}


class StateRecords:
    """Encodes one generation's state as records, and writes a table's record only when the table has changed."""

    def __init__(self, key: Key, scope: str, warehouse_id: str) -> None:
        self._key = key
        self._purpose = f"Kafka state {scope}"
        self._warehouse_id = warehouse_id
        self._stored: dict[str, KnownTable] = {}

    def restore(self, records: Mapping[bytes, bytes]) -> Head | None:
        """Return the stored head, or None if any record is missing or belongs to another generation."""
        try:
            encrypted = formats.KAFKA_STATE.load(records[_HEAD], "The head")["sealed"]
            epoch, sequence, count, state = codec.decode(self._key.decrypt_text(encrypted, self._purpose), _StoredHead)
            for key in filter(lambda key: key.startswith(_TABLE), records):
                known = codec.decode(self._key.decrypt(records[key], self._purpose), KnownTable)
                state.tables[known.table.name] = known
        except (KeyError, DamagedData, ValueError):
            return None
        if len(state.tables) != count:
            return None
        self._stored = dict(state.tables)
        return Head(epoch, sequence, state)

    def changes(self, head: Head, *, with_tables: bool = True) -> Iterator[Record]:
        """Yield the records that bring the topic from the last head to this one.

        Without `with_tables`, the caller vouches that no table has changed.
        """
        epoch, sequence, state = head
        if with_tables:
            for name, known in state.tables.items():
                if known is not self._stored.get(name):
                    yield _TABLE + name.encode(), self._key.encrypt(codec.encode(known), self._purpose)
            for name in self._stored.keys() - state.tables.keys():
                yield _TABLE + name.encode(), None
            self._stored = dict(state.tables)
        content = codec.encode((epoch, sequence, len(state.tables), replace(state, tables={})))
        yield (
            _HEAD,
            formats.KAFKA_STATE.dump(
                warehouse=self._warehouse_id, sealed=self._key.encrypt_to_text(content, self._purpose)
            ),
        )
