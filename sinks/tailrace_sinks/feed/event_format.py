"""How a sink writes its events as JSON. The section's `format` chooses the class."""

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
