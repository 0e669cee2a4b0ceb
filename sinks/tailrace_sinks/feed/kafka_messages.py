"""A batch's events as Kafka's client takes them."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from confluent_kafka import Producer
from numpy.typing import NDArray

from tailrace_sinks.feed.batches import RowBatch

_BY_KEY = -1


class Messages(NamedTuple):
    """Those that go from one batch to one topic, as columns of text or bytes."""

    topic: str
    batch: RowBatch
    values: pa.Array
    keys: pa.Array | None
    headers: Mapping[str, pa.Array] = {}
    tombstones: NDArray[np.bool_] | None = None
    """Marks the messages that are followed by one with the same key and a null value."""

    def produce(self, producer: Producer) -> None:
        """A message without a key goes to partition 0, as only a single partition keeps the order of those."""
        produce = producer.produce
        topic = self.topic
        keys = repeat(None) if self.keys is None else _bytes(self.keys)
        tombstones = repeat(None) if self.tombstones is None else self.tombstones.tolist()
        columns = [zip(repeat(name), _bytes(values), strict=False) for name, values in self.headers.items()]
        headers: Any = map(list, zip(*columns, strict=True)) if columns else repeat(None)
        for value, key, own, has_tombstone in zip(_bytes(self.values), keys, headers, tombstones, strict=False):
            if own:
                produce(topic, value, key, 0 if key is None else _BY_KEY, headers=own)
            elif key is None:
                produce(topic, value, None, 0)
            else:
                produce(topic, value, key)
                if has_tombstone:
                    produce(topic, None, key)


def _bytes(column: pa.Array) -> list[bytes | None]:
    values: list[bytes | None] = column.view(pa.binary()).to_pylist()
    return values
