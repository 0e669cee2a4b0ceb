"""How a sink writes its events as JSON. The section's `format` chooses the class."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import content_of
from tailrace_sinks.feed import json_events
from tailrace_sinks.feed.batches import RowBatch


class EventFormat:
    """Tailrace's own events. Another format overrides `events` and `keys`."""

    def events(self, batch: RowBatch) -> pa.StringArray:
        """One JSON object for each event."""
        return json_events.events(batch)

    def keys(self, batch: RowBatch) -> pa.StringArray:
        """The Kafka key of each event. The table must have a key."""
        return json_events.keys(batch)

    def size_of(self, batch: RowBatch) -> int:
        """The bytes of `terminated`. A sink that writes JSON returns this from `Sink.size_of`."""
        return int(content_of(self.events(batch)).size) + len(batch)

    def terminated(self, batch: RowBatch, separator: str) -> pa.Buffer:
        """All the events, each followed by the separator."""
        return content_of(pc.binary_join_element_wise(self.events(batch), separator, ""))

    def as_array(self, batches: Sequence[RowBatch]) -> bytes:
        """One JSON array of all the events. Those from histories are put in the source's order across tables."""
        events = pa.chunked_array([self.events(batch) for batch in batches])
        if any(batch.entries for batch in batches):
            events = events.take(_source_order(batches))
        parts = (content_of(pc.binary_join_element_wise(part, ",", "")) for part in events.chunks)
        return b"".join([b"[", *parts])[:-1] + b"]"


def _source_order(batches: Sequence[RowBatch]) -> pa.Array:
    """An event that has no number in the source's order stays behind the one before it in its table."""
    ranks = []
    for _, same_table in groupby(batches, lambda batch: batch.table.id):
        own = [it.entries.sequences.to_numpy() if it.entries else np.zeros(len(it), np.int64) for it in same_table]
        ranks.append(np.maximum.accumulate(np.concatenate(own)))
    return pa.array(np.argsort(np.concatenate(ranks), kind="stable"))
