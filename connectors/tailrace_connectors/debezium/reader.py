"""Fetching the followed topics, each from its own table's offsets."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from confluent_kafka import KafkaError, Message, TopicPartition
from msgspec.structs import replace

from tailrace.base.timers import Deadline, Every
from tailrace.stream.messages import Blocked, ChangeBatch, LogMessage
from tailrace.stream.positions import Position
from tailrace_connectors.debezium.compaction import Ends
from tailrace_connectors.debezium.topic_changes import TopicChanges
from tailrace_connectors.debezium.topics import Topics

_FETCHED_MESSAGES: Final = 10_000
_FETCH_SECONDS: Final = 0.1
_IDLE_CHECK_SECONDS: Final = 1.0
_TOPIC_GONE: Final = frozenset(
    {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.UNKNOWN_TOPIC_ID, KafkaError._UNKNOWN_PARTITION}
)


class TopicReader:
    def __init__(
        self, topics: Topics, followers: Sequence[TopicChanges], position: Position, ends: Callable[[], Ends]
    ) -> None:
        """`ends` gives the recent end of each selected topic.

        The stream's position skips those that no table follows.
        """
        self._topics = topics
        self._position = position
        self._ends = ends
        self._followers = {follower.subscription.topic.name: follower for follower in followers}
        self._consumer = topics.consumer()
        self._assigned: set[tuple[str, int]] = set()
        self._ready = deque[LogMessage]()
        self._rebuild: tuple[TopicChanges, Iterator[LogMessage]] | None = None
        self._idle_check = Every(_IDLE_CHECK_SECONDS)
        self._check_topics()

    def read(self, timeout: float) -> LogMessage:
        deadline = Deadline(timeout)
        if not self._ready and (unfinished := self._step_rebuild()):
            return unfinished
        while not self._ready:
            self._fetch(min(timeout, _FETCH_SECONDS))
            if deadline.has_passed or any(follower.gap for follower in self._followers.values()):
                break
        output = self._ready.popleft() if self._ready else ChangeBatch([], Position())
        if not isinstance(output, ChangeBatch):
            return output
        self._position |= output.position or Position()
        if self._ready:
            return replace(output, position=self._position)
        ends = self._ends()
        parts = [self._position, *(end for topic, end in ends.positions.items() if topic not in self._followers)]
        for follower in self._followers.values():
            follower.gap_check.note_ends(ends, follower.position)
            parts += follower.position, follower.gap_check.progress
        self._position = Position.of(span for part in parts for span in part.spans)
        return replace(output, position=self._position, timestamp=self._complete_at())

    def acknowledge(self, position: Position) -> None:
        """Do nothing: Kafka deletes messages by its retention settings, whoever has read them."""

    def close(self) -> None:
        self._consumer.close()

    def _step_rebuild(self) -> ChangeBatch | None:
        """Advance a rebuild, and return its batch if the transaction goes on.

        Any other output is queued in `_ready`.
        """
        if not self._rebuild:
            follower = next((follower for follower in self._followers.values() if follower.gap), None)
            if not follower:
                return None
            with self._topics.cluster.reporting():
                self._assign()
            self._rebuild = follower, follower.rebuild()
        follower, outputs = self._rebuild
        output = next(outputs)
        if isinstance(output, ChangeBatch) and output.position is None:
            return output
        self._emit(follower, output)
        if isinstance(output, Blocked) or not follower.gap:
            self._rebuild = None
        return None

    def _fetch(self, timeout: float) -> None:
        with self._topics.cluster.reporting():
            self._assign()
            messages = self._consumer.consume(_FETCHED_MESSAGES, timeout)
        for message in messages:
            if follower := self._followers.get(message.topic() or ""):
                if (error := message.error()) is None:
                    follower.take(message)
                else:
                    self._take_notice(follower, message, error)
        # Check after the fetch, since a fetch from a recreated topic would silently go on at the old offsets.
        if messages or self._idle_check.is_due:
            self._check_topics()
        for follower in list(self._followers.values()):
            for output in follower.drain():
                self._emit(follower, output)

    def _take_notice(self, follower: TopicChanges, message: Message, error: KafkaError) -> None:
        partition = message.partition() or 0
        subscription = follower.subscription
        if error.code() == KafkaError._PARTITION_EOF:
            follower.take_end(partition, message.offset() or 0)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            if self._is_same_topic(follower):
                topic = subscription.topic
                offset = follower.order.queues[partition].next_offset
                shortened = Blocked(
                    subscription.table,
                    f"The topic {topic.name}, partition {partition}, ends before offset {offset}, where the table is.",
                    "Check `skip`. If the cluster has lost messages, delete the topic and have Debezium fill it again.",
                )
                starts = self._topics.starts([topic])[topic.name]
                self._emit(follower, subscription.obstacle(follower.position, starts) or shortened)
        elif error.code() not in _TOPIC_GONE:
            raise self._topics.cluster.explained(error)

    def _is_same_topic(self, follower: TopicChanges) -> bool:
        self._check_topics()
        return follower in self._followers.values()

    def _check_topics(self) -> None:
        found = self._topics.describe(self._followers)
        self._idle_check.done()
        for name, follower in list(self._followers.items()):
            topic = found.get(name)
            subscription = follower.subscription
            if topic is None:
                reason = f"The topic {name} was deleted."
                self._emit(follower, Blocked(subscription.table, reason, "Bring it back, or exclude the table."))
                continue
            earlier = subscription.topic
            subscription.topic = topic
            if blocked := subscription.obstacle(follower.position, {}):
                self._emit(follower, blocked)
            elif topic.id != earlier.id:
                reason = f"The topic {name} was deleted and made again."
                self._emit(follower, Blocked(subscription.table, reason, "Wait a minute, or start Tailrace again."))
            else:
                for partition in topic.partitions[len(follower.order.queues) :]:
                    follower.add_partition(partition)

    def _assign(self) -> None:
        wanted = {
            (name, partition): follower.order.queues[partition].next_offset
            for name, follower in self._followers.items()
            if not follower.gap
            for partition in follower.order.queues.keys() - follower.order.far_ahead()
        }
        if surplus := self._assigned - wanted.keys():
            self._consumer.incremental_unassign([TopicPartition(*place) for place in surplus])
        if lacking := wanted.keys() - self._assigned:
            self._consumer.incremental_assign([TopicPartition(*place, wanted[place]) for place in lacking])
        self._assigned = set(wanted)

    def _emit(self, follower: TopicChanges, message: LogMessage) -> None:
        """Queue a message. A table that it blocks is no longer followed."""
        if isinstance(message, Blocked):
            del self._followers[follower.subscription.topic.name]
        self._ready.append(message)

    def _complete_at(self) -> float | None:
        behind = [follower.emitted_at or 0 for follower in self._followers.values() if not follower.is_drained]
        return min([*behind, time.time()]) or None
