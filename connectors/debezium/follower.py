"""One topic's messages as the changes of its table."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Final

import numpy as np
from confluent_kafka import Message

from connectors.debezium.decoder import Decoded, Unreadable
from connectors.debezium.events import Event, Kind, Parser
from connectors.debezium.ordering import Interleaving, Lane, in_order
from connectors.debezium.shape import Shape
from connectors.debezium.subscription import Subscription
from connectors.debezium.topics import Topics
from tailrace.changes import Blocked, ChangeBatch, LogMessage, Redefinition, RowChanges, SourceTable, Truncate
from tailrace.errors import UnsupportedTable
from tailrace.positions import Position, Transaction

_FIRST_LOOK_BACK: Final = 16


class Follower:
    """Each batch counts as one transaction, named after its last message: a table has all of it or none."""

    def __init__(self, subscription: Subscription, table: SourceTable, position: Position, topics: Topics) -> None:
        self.subscription, self.position = subscription, position
        self.order = Interleaving()
        self.emitted_at: float | None = None
        """Of the last event that was handed on."""
        self._name, self._shape = table.name, Shape.of(table)
        self._topics, self._parser = topics, Parser()

    def add_lane(self, partition: int) -> None:
        offset = self.subscription.next_offset(self.position, partition)
        self.order.lanes[partition] = Lane(self.subscription.past_skipped(partition, offset))

    def take(self, message: Message) -> None:
        event = self._parser.parse(message)
        lane = self.order.lanes[event.partition]
        if event.offset < lane.next_offset:
            return
        if self.subscription.past_skipped(event.partition, event.offset) == event.offset:
            lane.add(event)
        else:
            lane.next_offset = event.offset + 1

    @property
    def is_drained(self) -> bool:
        return all(lane.at_end and not lane.waiting for lane in self.order.lanes.values())

    def drain(self) -> Iterator[LogMessage]:
        """A batch's position is this table's alone. Nothing may be taken after a Blocked."""
        for are_truncates, group in groupby(self.order.release(), lambda event: event.kind is Kind.TRUNCATE):
            for events in ([event] for event in group) if are_truncates else [list(group)]:
                for output in self._truncate(events[0]) if are_truncates else self._changes(events):
                    yield output
                    if isinstance(output, Blocked):
                        return
        released = {number: lane.released for number, lane in self.order.lanes.items()}
        if not self.position.includes(passed := self.subscription.topic.position(released)):
            self.position |= passed
            yield ChangeBatch([], self.position)

    def _changes(self, events: Sequence[Event]) -> Iterator[LogMessage]:
        truncated = self._shape.truncated if len(self.order.lanes) > 1 else None
        # One partition can deliver a row after another has delivered the truncate that removed it.
        current = [event for event in events if not event.is_overtaken_by(truncated)] if truncated else events
        decoded = self._decoded(current) if current else None
        if isinstance(decoded, Exception):
            # The table gets all that comes before the first message at fault.
            sizes = range(1, len(current) + 1)
            good = bisect_left(sizes, True, key=lambda size: isinstance(self._decoded(current[:size]), Exception))
            culprit, error = current[good], self._decoded(current[: good + 1])
            yield from self._changes(current[:good]) if good else ()
            assert isinstance(error, Exception)
            yield self.subscription.refusing(culprit.partition, culprit.offset, error)
            return
        yield from self._reshape(decoded.shape if decoded else self._shape)
        yield self._batch(events, [self._rows(decoded, events[-1])] if decoded else [])

    def _truncate(self, truncate: Event) -> Iterator[LogMessage]:
        if len(self.order.lanes) > 1 and self._shape.truncated and truncate.is_overtaken_by(self._shape.truncated):
            yield self._batch([truncate], [])
            return
        # The other partitions may have delivered rows that come after it, which must then be applied again.
        others = (number for number in self.order.lanes if number != truncate.partition)
        survivors = in_order(self._applied_since(truncate, number) for number in others)
        decoded = self._decoded(survivors) if survivors else None
        if isinstance(decoded, Exception):
            yield self.subscription.refusing(truncate.partition, truncate.offset, decoded)
            return
        yield from self._reshape(replace(decoded.shape if decoded else self._shape, truncated=truncate.emitted))
        emptied = Truncate(self._name, self._transaction(truncate))
        yield self._batch([truncate], [emptied, self._rows(decoded, truncate)] if decoded else [emptied])

    def _applied_since(self, truncate: Event, partition: int) -> list[Event]:
        subscription, topic = self.subscription, self.subscription.topic
        stop, earliest = subscription.next_offset(self.position, partition), self._topics.starts([topic])[topic.name]
        found: list[Event] = []
        step, is_far_enough = _FIRST_LOOK_BACK, False
        while stop > earliest[partition] and not is_far_enough:
            start = max(stop - step, earliest[partition])
            scanned = map(self._parser.parse, self._topics.scan(topic.name, partition, range(start, stop)))
            events = [it for it in scanned if subscription.past_skipped(partition, it.offset) == it.offset]
            found[:0] = [it for it in events if it.kind is not Kind.TRUNCATE and not it.precedes(truncate.emitted)]
            stop, step, is_far_enough = start, step * 4, any(it.precedes(truncate.emitted) for it in events)
        lane = Lane(stop)
        for event in found:
            lane.add(event)
        return lane.waiting

    def _decoded(self, events: Sequence[Event]) -> Decoded | Unreadable | UnsupportedTable:
        try:
            return self.subscription.decoder.decode(self._shape, events)
        except (Unreadable, UnsupportedTable) as error:
            return error

    def _reshape(self, shape: Shape) -> Iterator[Redefinition]:
        if shape != self._shape:
            self._shape = shape
            yield Redefinition(self.subscription.described(shape))

    def _rows(self, decoded: Decoded, last: Event) -> RowChanges:
        origin, number = self._transaction(last)
        numbers = np.full(len(decoded.rows), number, np.int64)
        rows, operations, adjusted = decoded.rows, decoded.operations, dict(decoded.adjusted)
        return RowChanges(self._name, rows, operations, origin, numbers, False, decoded.unchanged, adjusted)

    def _batch(self, events: Sequence[Event], changes: list[RowChanges | Truncate]) -> ChangeBatch:
        self.position |= self.subscription.topic.position({event.partition: event.offset + 1 for event in events})
        self.emitted_at = events[-1].rank[0] / 10**9 or self.emitted_at
        return ChangeBatch(changes, self.position)

    def _transaction(self, event: Event) -> Transaction:
        return Transaction(self.subscription.topic.origin(event.partition), event.offset)
