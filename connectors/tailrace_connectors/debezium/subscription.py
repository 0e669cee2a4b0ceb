"""One table's subscription to its topic: the settings for it, whether it can go on, and what to say if it cannot."""

from collections.abc import Mapping

from tailrace.config.sources import DebeziumSourceConfig
from tailrace.errors import ConfigError, UnsupportedTable
from tailrace.stream.messages import Blocked, SourceTable
from tailrace.stream.positions import Position
from tailrace_connectors.debezium.compaction import Gap
from tailrace_connectors.debezium.decoder import Decoder, UnreadableEvent
from tailrace_connectors.debezium.encodings import TYPE_FORMS, Encoding
from tailrace_connectors.debezium.events import EventKind, Parser
from tailrace_connectors.debezium.table_schema import START_ANEW, TableSchema
from tailrace_connectors.debezium.topics import Topic, Topics, changelog_prefix_of

_THEN_SNAPSHOT = "then have Debezium take an incremental snapshot of the table. Deletes that were missed stay missed."


def declared_encodings(source: str, config: DebeziumSourceConfig, table: str) -> dict[str, Encoding]:
    encodings = {}
    for column, text in config.options_of(table).columns.items():
        try:
            encodings[column] = Encoding.parse(text)
        except ValueError as error:
            place = f"sources.{source}.table.{table}.columns.{column}"
            raise ConfigError(f"{place}: {error}.", f"Use one of {', '.join(TYPE_FORMS)}.") from None
    return encodings


class Subscription:
    def __init__(self, source: str, config: DebeziumSourceConfig, table: str, topic: Topic) -> None:
        self.table = table
        self.topic = topic
        self._options = config.options_of(table)
        self._section = f"[sources.{source}.table.{table}]"
        declared = declared_encodings(source, config, table)
        self.decoder = Decoder(declared, config.unavailable_value_placeholder, self._options.withheld_columns)

    def described(self, table_schema: TableSchema) -> SourceTable:
        return table_schema.table(self.table, changelog_prefix_of(self.topic.name))

    def past_skipped(self, partition: int, offset: int) -> int:
        """Return the first offset from this one on that the config's `skip` does not cover."""
        for skipped in sorted(self._options.skip):
            if skipped.partition == partition and skipped.first <= offset <= skipped.last:
                offset = skipped.last + 1
        return offset

    def skips(self, partition: int, offset: int) -> bool:
        return self.past_skipped(partition, offset) != offset

    def next_offset(self, position: Position, partition: int) -> int:
        return position.next_offset(self.topic.origin(partition))

    def first_definition(
        self, topics: Topics, starts: Mapping[int, int], ends: Mapping[int, int]
    ) -> SourceTable | Blocked | None:
        """Describe the table from its first row. Return None while the topic has no row."""
        parser = Parser()
        for partition, start in starts.items():
            for message in topics.read(self.topic.name, partition, range(start, ends[partition])):
                event = parser.parse(message)
                if (event.row or event.kind is EventKind.UNREADABLE) and not self.skips(partition, event.offset):
                    try:
                        return self.described(
                            self.decoder.decode(TableSchema(tuple(event.key or ())), [event]).table_schema
                        )
                    except (UnreadableEvent, UnsupportedTable) as error:
                        return self.refusing(partition, event.offset, error)
        return None

    def obstacle(self, position: Position, starts: Mapping[int, int]) -> Blocked | None:
        """Return what keeps the table from going on from this position, if anything."""
        if self.topic.is_new_to(position) and self._options.topic_id != self.topic.id:
            read = ", ".join(f"partition {it.origin.rpartition(':')[2]} to offset {it.last}" for it in position.spans)
            return Blocked(
                self.table,
                f"The topic {self.topic.name} was deleted and made again, or is on another cluster."
                f" The table has the earlier one's {read}.",
                f'To apply the new topic to the rows that the table has, set topic_id = "{self.topic.id}" under'
                f" {self._section}; {_THEN_SNAPSHOT}",
            )
        needed = {number: self.past_skipped(number, self.next_offset(position, number)) for number in starts}
        lost = {number: (needed[number], start - 1) for number, start in starts.items() if needed[number] < start}
        if not lost:
            return None
        places = ", ".join(f"partition {number}, offsets {first} to {last}" for number, (first, last) in lost.items())
        ranges = ", ".join(f'"{number}:{first}-{last}"' for number, (first, last) in lost.items())
        return Blocked(
            self.table,
            f"The topic {self.topic.name} no longer has messages that the table needs: {places}.",
            f"Raise its retention. To go on without them, add {ranges} to `skip` under {self._section};"
            f" {_THEN_SNAPSHOT}",
        )

    def accepts(self, gap: Gap) -> bool:
        ranges = (it for it in self._options.accept_gaps if it.partition == gap.partition)
        return any(it.first <= gap.offsets.start and gap.offsets[-1] <= it.last for it in ranges)

    def why_not_whole(self, position: Position, starts: Mapping[int, int]) -> str | None:
        """Return why the topic may lack some of the table's rows, so that the table cannot be rebuilt from it."""
        if any(starts.values()):
            return "its oldest messages have expired"
        if any(span.origin.split(":")[1] != self.topic.id for span in position.spans):
            return "the table has rows from an earlier topic of this name"
        return "some of its messages are given up by `skip`" if self._options.skip else None

    def missing_deletes(self, gap: Gap, why: str, position: Position, ends: Mapping[int, int]) -> Blocked:
        unread = {number: range(self.next_offset(position, number), end) for number, end in ends.items()}
        ranges = ", ".join(f'"{number}:{it.start}-{it[-1]}"' for number, it in unread.items() if it)
        return Blocked(
            self.table,
            f"Compaction may have removed deletes from the topic {self.topic.name} before they were read: partition"
            f" {gap.partition} lacks offsets {gap.offsets.start} to {gap.offsets[-1]}, and the table was behind for"
            f" longer than delete.retention.ms. The table cannot be rebuilt from the topic, because {why}.",
            f"For an exact copy, {START_ANEW}, and have Debezium take a snapshot. To go on and keep any rows whose"
            f" deletes were missed, add {ranges} to `accept_gaps` under {self._section}. Only afterwards, raise the"
            " topic's delete.retention.ms above the longest time that Tailrace may be down.",
        )

    def refusing(self, partition: int, offset: int, error: UnreadableEvent | UnsupportedTable) -> Blocked:
        place = f"The message in topic {self.topic.name}, partition {partition}, offset {offset} cannot be applied"
        if isinstance(error, UnsupportedTable):
            return Blocked(self.table, f"{place}: {error.cause}.", error.remedy)
        return Blocked(
            self.table,
            f"{place}: {error}.",
            "The topic must hold Debezium's whole envelope in JSON, and `columns` must fit it. To go on without this"
            f' message, add "{partition}:{offset}" to `skip` under {self._section}.',
        )
