"""One topic's messages as the changes of its table."""

import logging
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from confluent_kafka import Message

from tailrace.errors import UnsupportedTable
from tailrace.stream.messages import Blocked, ChangeBatch, LogMessage, RowChanges, SchemaWidening, SourceTable, Truncate
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.debezium import replay
from tailrace_connectors.debezium.compaction import Gap, GapCheck
from tailrace_connectors.debezium.decoder import Decoded, UnreadableEvent
from tailrace_connectors.debezium.events import Event, EventKind, Parser
from tailrace_connectors.debezium.log_order import commits_of, found_now
from tailrace_connectors.debezium.ordering import Interleaving, PartitionQueue, in_order
from tailrace_connectors.debezium.subscription import Subscription
from tailrace_connectors.debezium.table_schema import TableSchema
from tailrace_connectors.debezium.topics import Topics

logger = logging.getLogger(__name__)


class TopicChanges:
    """Each batch counts as one transaction, named after its last message: a table has all of it or none."""

    def __init__(
        self, subscription: Subscription, table: SourceTable, position: Position, topics: Topics, gap_check: GapCheck
    ) -> None:
        self.gap_check = gap_check
        self.gap: Gap | None = None
        """Missing offsets that may have held deletes. Nothing more is taken until the table is rebuilt."""
        self.subscription = subscription
        self.position = position
        self.order = Interleaving()
        self.emitted_at: float | None = None
        """When Debezium emitted the last event that was handed on."""
        self._name = table.name
        self._table_schema = TableSchema.of(table)
        self._topics = topics
        self._parser = Parser()

    def add_partition(self, partition: int) -> None:
        offset = self.subscription.next_offset(self.position, partition)
        self.order.queues[partition] = PartitionQueue(self.subscription.past_skipped(partition, offset))

    def take(self, message: Message) -> None:
        event = self._parser.parse(message)
        queue = self.order.queues[event.partition]
        if event.offset < queue.next_offset or not self._may_go_on_at(event.partition, event.offset):
            return
        self.gap_check.note_message(event.partition, message.timestamp()[1] / 1000)
        if self.subscription.past_skipped(event.partition, event.offset) == event.offset:
            queue.add(event)
        else:
            queue.next_offset = event.offset + 1

    def take_end(self, partition: int, offset: int) -> None:
        if self._may_go_on_at(partition, offset):
            self.gap_check.note_end(partition)
            self.order.queues[partition].end_at(offset)

    @property
    def is_drained(self) -> bool:
        return not self.gap and all(queue.at_end and not queue.waiting for queue in self.order.queues.values())

    def drain(self) -> Iterator[LogMessage]:
        """Yield the changes that are in order by now, with this table's position alone. A Blocked is the last."""
        for are_truncates, group in groupby(self.order.release(), lambda event: event.kind is EventKind.TRUNCATE):
            for events in ([event] for event in group) if are_truncates else [list(group)]:
                for output in self._truncate(events[0]) if are_truncates else self._changes(events):
                    yield output
                    if isinstance(output, Blocked):
                        return
        released = {number: queue.released for number, queue in self.order.queues.items()}
        if not self.position.includes(passed := self.subscription.topic.position(released)):
            self.position |= passed
            yield ChangeBatch([], self.position)

    def rebuild(self) -> Iterator[LogMessage]:
        """Replace the table with what its topic holds, after a gap that may have hidden deletes.

        A compacted topic has the last value of every row. The replacement is one transaction, and only its batches have
        no position.
        """
        assert self.gap
        topic = self.subscription.topic
        started_at = time.time()
        ends = self._topics.ends([topic])[topic.name]
        obstacle = self.subscription.why_not_whole(self.position, self._topics.starts([topic])[topic.name])
        table_schema = self._table_schema
        # A first pass finds what could go wrong, as a transaction cannot be taken back.
        for page in () if obstacle else replay.pages(self._topics, topic.name, ends):
            if page[0].kind is EventKind.TRUNCATE:
                continue
            try:
                decoded = self.subscription.decoder.decode(table_schema, page)
            except (UnreadableEvent, UnsupportedTable):
                obstacle = "some of its messages cannot be applied"
                break
            if decoded.unchanged:
                obstacle = "some of its messages leave out unchanged TOAST values"
                break
            table_schema = decoded.table_schema
            yield ChangeBatch([], self.position)
        if obstacle:
            yield self.subscription.missing_deletes(self.gap, obstacle, self.position, ends)
            return
        logger.info("%s is rebuilt from %s, as compaction may have removed deletes", self._name, topic.name)
        yield from self._widen(table_schema)
        yield from self._replaced(TransactionId(topic.origin(self.gap.partition), self.gap.offsets.start), ends)
        self.position |= topic.position(ends)
        self.gap_check.note_caught_up(self.position, started_at)
        self.gap = None
        self.order = Interleaving()
        for partition in topic.partitions:
            self.add_partition(partition)
        yield ChangeBatch([], self.position)

    def _replaced(self, transaction: TransactionId, ends: Mapping[int, int]) -> Iterator[ChangeBatch]:
        yield ChangeBatch([Truncate(self._name, transaction)], None, commits=found_now(1))
        for page in replay.pages(self._topics, self.subscription.topic.name, ends):
            if page[0].kind is EventKind.TRUNCATE:
                yield ChangeBatch([Truncate(self._name, transaction)], None, commits=found_now(1))
            else:
                rows = self._rows(self.subscription.decoder.decode(self._table_schema, page), transaction)
                yield ChangeBatch([rows], None, commits=found_now(len(page)))

    def _may_go_on_at(self, partition: int, offset: int) -> bool:
        expected = self.order.queues[partition].next_offset
        if offset > expected and not self.gap:
            gap = Gap(partition, range(self.subscription.past_skipped(partition, expected), offset))
            if gap.offsets and not self.subscription.accepts(gap) and self.gap_check.may_hide_deletes(gap):
                self.gap = gap
        return not self.gap

    def _changes(self, events: Sequence[Event]) -> Iterator[LogMessage]:
        truncated = self._table_schema.truncated if len(self.order.queues) > 1 else None
        # One partition can deliver a row after another has delivered the truncate that removed it.
        current = [event for event in events if not event.is_overtaken_by(truncated)] if truncated else events
        decoded = self._decoded(current) if current else None
        if isinstance(decoded, Exception):
            # The table gets all that comes before the first message at fault.
            sizes = range(1, len(current) + 1)
            good = bisect_left(sizes, True, key=lambda size: isinstance(self._decoded(current[:size]), Exception))
            culprit = current[good]
            error = self._decoded(current[: good + 1])
            yield from self._changes(current[:good]) if good else ()
            assert isinstance(error, Exception)
            yield self.subscription.refusing(culprit.partition, culprit.offset, error)
            return
        yield from self._widen(decoded.table_schema if decoded else self._table_schema)
        yield self._batch(events, [self._rows(decoded, self._transaction(events[-1]))] if decoded else [], current)

    def _truncate(self, truncate: Event) -> Iterator[LogMessage]:
        if (
            len(self.order.queues) > 1
            and self._table_schema.truncated
            and truncate.is_overtaken_by(self._table_schema.truncated)
        ):
            yield self._batch([truncate], [], [])
            return
        # The other partitions may have delivered rows that come after it, which must then be applied again.
        others = (number for number in self.order.queues if number != truncate.partition)
        survivors = in_order(self._applied_since(truncate, number) for number in others)
        decoded = self._decoded(survivors) if survivors else None
        if isinstance(decoded, Exception):
            yield self.subscription.refusing(truncate.partition, truncate.offset, decoded)
            return
        yield from self._widen(
            replace(decoded.table_schema if decoded else self._table_schema, truncated=truncate.emitted)
        )
        emptied = Truncate(self._name, self._transaction(truncate))
        rows = [self._rows(decoded, emptied.transaction, first=1)] if decoded else []
        yield self._batch([truncate], [emptied, *rows], [truncate, *survivors])

    def _applied_since(self, truncate: Event, partition: int) -> list[Event]:
        """Read back the events of a partition that the table already has, although they come after the truncate."""
        subscription = self.subscription
        stop = subscription.next_offset(self.position, partition)
        found: list[Event] = []
        for page in self._topics.read_backwards(subscription.topic, partition, stop):
            events = [it for it in map(self._parser.parse, page) if not subscription.skips(partition, it.offset)]
            found[:0] = [it for it in events if it.kind is not EventKind.TRUNCATE and not it.precedes(truncate.emitted)]
            if any(it.precedes(truncate.emitted) for it in events):
                break
        queue = PartitionQueue(0)
        for event in found:
            queue.add(event)
        return queue.waiting

    def _decoded(self, events: Sequence[Event]) -> Decoded | UnreadableEvent | UnsupportedTable:
        try:
            return self.subscription.decoder.decode(self._table_schema, events)
        except (UnreadableEvent, UnsupportedTable) as error:
            return error

    def _widen(self, table_schema: TableSchema) -> Iterator[SchemaWidening]:
        if table_schema != self._table_schema:
            self._table_schema = table_schema
            yield SchemaWidening(self.subscription.described(table_schema))

    def _rows(self, decoded: Decoded, transaction: TransactionId, first: int = 0) -> RowChanges:
        return RowChanges(
            self._name,
            decoded.rows,
            decoded.operations,
            transaction.origin,
            np.full(len(decoded.rows), transaction.number, np.int64),
            whole_before=False,
            unchanged=decoded.unchanged,
            adjusted=dict(decoded.adjusted),
            sequence=np.arange(first, first + len(decoded.rows)),
            has_parents=False,
        )

    def _batch(
        self, events: Sequence[Event], changes: list[RowChanges | Truncate], shown: Sequence[Event]
    ) -> ChangeBatch:
        """Move the position past `events`. The changes are those of the events `shown`, one for one."""
        self.position |= self.subscription.topic.position({event.partition: event.offset + 1 for event in events})
        self.emitted_at = events[-1].rank[0] / 10**9 or self.emitted_at
        return ChangeBatch(changes, self.position, commits=commits_of(shown) if shown else None)

    def _transaction(self, event: Event) -> TransactionId:
        return TransactionId(self.subscription.topic.origin(event.partition), event.offset)
