"""Turning the inserts of a batch into messages, and choosing the topic of each.

The value that chooses a topic is a row value, so an error never quotes one that has not become a topic's name.
"""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from tailrace.base.json_rows import texts
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.kafka_messages import Messages
from tailrace_sinks.feed.outbox.options import LEGAL_TOPIC, ROUTE, OutboxOptions
from tailrace_sinks.feed.sink import EventsRefused
from tailrace_sinks.feed.topic_names import topic_of


class OutboxRouter:
    def __init__(self, options: OutboxOptions, template: str, own_prefix: str) -> None:
        """`own_prefix` is what the names of Tailrace's own topics begin with."""
        self._options = options
        self._template = template
        self._reserved = tuple(start for start in ("__", f"{own_prefix}.") if not template.startswith(start))

    def messages(self, batch: RowBatch, existing: Collection[str]) -> Iterator[Messages]:
        """Yield the batch's inserts by topic. Updates and deletes make no message. `existing` are the known topics."""
        options = self._options
        inserts = np.flatnonzero(batch.are_inserts())
        if not len(inserts):
            return
        routes = texts(_column(batch, options.aggregatetype).take(inserts)).fill_null("").dictionary_encode()
        codes = routes.indices.to_numpy()
        values = _as_sent(_column(batch, options.payload))
        keys = _as_sent(_column(batch, options.aggregateid))
        headers = {
            name: texts(_column(batch, column)) for name, column in {"id": options.id, **options.headers}.items()
        }
        around = [topic_of(part, batch.table) for part in self._template.split(ROUTE)]
        numbers: dict[str, int] = {}
        number_of_route = []
        for code, route in enumerate(routes.dictionary.to_pylist()):
            topic = route.join(around)
            if fault := self._fault(topic, existing) if route or len(around) == 1 else "is NULL or empty":
                topic = self._fallback(batch, int(inserts[np.argmax(codes == code)]), fault)
            number_of_route.append(numbers.setdefault(topic, len(numbers)))
        chosen = np.array(number_of_route)[codes]
        groups = np.split(inserts[np.argsort(chosen, kind="stable")], np.cumsum(np.bincount(chosen))[:-1])
        for topic, own in zip(numbers, groups, strict=True):
            own_headers = {name: column.take(own) for name, column in headers.items()}
            yield Messages(topic, batch, values.take(own), keys.take(own), own_headers)

    def _fault(self, topic: str, existing: Collection[str]) -> str | None:
        if not LEGAL_TOPIC.fullmatch(topic):
            return "makes no name that Kafka allows for a topic, which has up to 249 letters, digits, . _ and -"
        if topic.startswith(self._reserved):
            return "makes a name that is kept for the topics of Kafka or Tailrace themselves"
        if topic not in existing and topic.replace(".", "_") in (name.replace(".", "_") for name in existing):
            return "makes a name that differs only in . and _ from that of another topic, which Kafka does not allow"
        return None

    def _fallback(self, batch: RowBatch, index: int, fault: str) -> str:
        if topic := self._options.fallback_topic:
            return topic
        row = f"a row in version {batch.version} of {batch.table.full_name}"
        if batch.entries:
            row = f"the row with _sequence = {batch.entries.sequences[index]} in the history of {batch.table.full_name}"
        raise EventsRefused(
            f"The {self._options.aggregatetype} of {row} {fault}.",
            "Name a topic for such rows with outbox.fallback_topic in the sink's section.",
        )


def _column(batch: RowBatch, wanted: str) -> pa.Array:
    """A name that differs only in letter case does as well."""
    names = batch.schema.names
    found = [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
    if not found:
        raise EventsRefused(
            f"Version {batch.version} of the outbox table {batch.table.full_name} has no column {wanted}.",
            "Name the table's own columns under the sink's outbox, as in outbox = { payload = \"body\" }."
            " If it is not an outbox table, take it out of the sink's tables.",
        )
    return batch.rows[found[0]].combine_chunks()


def _as_sent(column: pa.Array) -> pa.Array:
    return column if pa.types.is_binary(column.type) else texts(column)
