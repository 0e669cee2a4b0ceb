"""Debezium's topics as a source. Each feeds a changelog-only table, which cannot be read from anywhere else."""

import time
from collections.abc import Generator, Mapping, Sequence
from typing import Final

from tailrace.config.sources import DebeziumSourceConfig
from tailrace.errors import (
    ConfigError,
    DamagedData,
    DifferentServer,
    NotFound,
    SourceUnreachable,
    TailraceError,
    UnsupportedTable,
)
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IncrementalStart,
    Resume,
    SnapshotMessage,
    SourceTable,
    StreamStart,
)
from tailrace.stream.positions import Position
from tailrace_connectors.debezium.compaction import Ends, GapCheck
from tailrace_connectors.debezium.reader import TopicReader
from tailrace_connectors.debezium.subscription import Subscription, declared_encodings
from tailrace_connectors.debezium.table_schema import START_ANEW
from tailrace_connectors.debezium.topic_changes import TopicChanges
from tailrace_connectors.debezium.topics import Topic, Topics, changelog_prefix_of, topic_of
from tailrace_connectors.source import LogReader, SourceSettings

_IDENTITY: Final = "debezium"
"""It is a constant, because the topic ids in positions already tell one cluster from another."""


class DebeziumSource:
    def __init__(self, settings: SourceSettings) -> None:
        config = settings.section
        assert isinstance(config, DebeziumSourceConfig)
        self._name = settings.name
        self._config = config
        self._stored = settings.stored_table
        section = f"sources.{settings.name}" if config.bootstrap_servers else "kafka"
        self._topics = Topics(config.cluster(settings.kafka), section)
        self._ends = Ends({}, 0)
        self._begun: dict[str, Ends] = {}
        """For each table that this process made, the topics' ends from just before that."""
        self._subscriptions: dict[str, Subscription] = {}
        self._without_rows: dict[str, Position] = {}

    def check(self) -> list[TailraceError]:
        problems: list[TailraceError] = []
        for table in self._config.table:
            try:
                declared_encodings(self._name, self._config, table)
            except ConfigError as problem:
                problems.append(problem)
        try:
            if not any(map(self._config.table_of, self._topics.names())):
                cause = f"Kafka at {self._topics.cluster.config.bootstrap_servers} has none of the source's topics."
                remedy = "Check topic_prefix and topics, that Debezium has started, and that this user may read them."
                problems.append(SourceUnreachable(cause, remedy))
        except TailraceError as problem:
            problems.append(problem)
        return problems

    def start_stream(self) -> StreamStart:
        return StreamStart(_IDENTITY, Position())

    def verify_stream(self, identity: str, position: Position) -> None:
        if identity != _IDENTITY:
            raise DifferentServer("The source's tables came from a database, not from Debezium's topics.")

    def head(self) -> Position:
        topics = list(self._selected().values())
        ends = self._topics.ends(topics)
        return Position.of(span for topic in topics for span in topic.position(ends[topic.name]).spans)

    def discover(self, known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        selected = self._selected()
        topics = list(selected.values())
        seen_at = time.time()
        starts = self._topics.starts(topics)
        ends = self._topics.ends(topics)
        self._ends = Ends({topic.name: topic.position(ends[topic.name]) for topic in topics}, seen_at)
        by_table: dict[str, list[Topic]] = {}
        for topic in topics:
            by_table.setdefault(self._config.table_of(topic.name) or "", []).append(topic)
        found: list[SourceTable | Blocked | None] = []
        for name, (topic, *rivals) in by_table.items():
            if rivals:
                reason = f"The topics {topic.name} and {rivals[0].name} would both fill the table {name}."
                found.append(Blocked(name, reason, "Read one of them by a source of another name."))
                continue
            subscription = Subscription(self._name, self._config, name, topic)
            self._subscriptions[name] = subscription
            found.append(self._describe(subscription, known.get(name), starts[topic.name], ends[topic.name]))
        for absent in set(self._config.topics) - selected.keys():
            name = self._config.table_of(absent) or ""
            if self._config.selects(name) and name not in by_table:
                found.append(Blocked(name, f"There is no topic {absent}.", "Check its name under `topics`."))
        return [table for table in found if table]

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        return []

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        """Resume each table: a new one where its topic starts, and any other where its commits say that it stopped."""
        starts = self._topics.starts([self._subscriptions[table.name].topic for table in tables])
        for table in tables:
            subscription = self._subscriptions[table.name]
            stored = self._stored(table.name)
            earliest = starts[subscription.topic.name]
            if stored is None:
                self._begun[table.name] = self._ends
                yield Resume(table, subscription.topic.position(earliest))
            else:
                yield subscription.obstacle(stored.position, earliest) or Resume(stored.table, stored.position)

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        return None

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        raise AssertionError("no incremental snapshot was begun")

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        followers = []
        for table in tables:
            # After a crash a table may be ahead of the stream. Read again, its partitions could interleave otherwise.
            stored = self._stored(table.name)
            own = table.own_part(position) | (stored.position if stored else Position())
            subscription = self._subscriptions[table.name]
            gap_check = GapCheck(self._topics, subscription.topic, position, own, self._begun.get(table.name))
            followers.append(TopicChanges(subscription, table, own, self._topics, gap_check))
        return TopicReader(self._topics, followers, position, lambda: self._ends)

    def retention(self) -> None:
        """Return nothing, because it is Debezium that reads the database's log."""

    def teardown(self, identity: str | None = None) -> list[str]:
        return []

    def close(self) -> None:
        self._topics.close()

    def _selected(self) -> dict[str, Topic]:
        tables = {topic: self._config.table_of(topic) for topic in sorted(self._topics.names())}
        return self._topics.describe(topic for topic, table in tables.items() if table and self._config.selects(table))

    def _describe(
        self, subscription: Subscription, known: SourceTable | None, starts: dict[int, int], ends: dict[int, int]
    ) -> SourceTable | Blocked | None:
        name = subscription.table
        topic = subscription.topic.name
        try:
            stored = None if known else self._stored(name)
        except NotFound as error:
            return Blocked(name, error.cause, f"Restore its folder from a backup, or {START_ANEW}.")
        except (DamagedData, UnsupportedTable) as error:
            return Blocked(name, error.cause, error.remedy)
        table = stored.table if stored else known
        if table is None:
            if self._without_rows.get(topic) == self._ends.positions[topic]:
                return None
            first = subscription.first_definition(self._topics, starts, ends)
            if first is None:
                self._without_rows[topic] = self._ends.positions[topic]
            return first
        if table.changelog_prefix != changelog_prefix_of(topic):
            earlier = topic_of(table.changelog_prefix) or "a database"
            reason = f"The table was filled from {earlier}, not from the topic {topic}."
            return Blocked(name, reason, f"Restore the source's settings, or {START_ANEW}.")
        return (stored and subscription.obstacle(stored.position, starts)) or table
