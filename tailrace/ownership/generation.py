"""The warehouse's record of which messages in Kafka continue its tables.

A generation is an unbroken run of frames that begins at a state of the warehouse. Whoever finds or makes a break ends
it. The capture then begins another from what the tables hold, and all that Kafka has of the old one is void.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import Catalog
from tailrace.catalog.change_counters import count_change, read_counters
from tailrace.catalog.source_progress import SourceCheckpoint
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.errors import Retry, TailraceError

GENERATIONS_FOLDER = f"{OWN_FOLDER}/kafka"
_MAX_POLL_SECONDS = 600


class GenerationEnded(TailraceError):
    kind = "lineage_ended"
    retry = Retry.BACKOFF
    remedy = "None is needed: the capture goes back to where the tables are, or else re-reads them."


@stored_as("offset", "epoch", "sequence", generation="lineage")
class FrameCursor(NamedTuple):
    """The offset and sequence of the next frame, and the epoch of the last."""

    generation: str
    offset: int
    epoch: int
    sequence: int

    def to_json(self) -> dict[str, Any]:
        return to_stored(self)


@stored_as("id", "topic", "topic_id", "first_offset")
@dataclass(frozen=True)
class StreamGeneration:
    id: str
    topic: str
    topic_id: str
    """Tells the topic from a later one of the same name."""
    first_offset: int

    def scope(self, source: str) -> str:
        """What its frames and state are encrypted for."""
        return f"{source}/{self.id}"

    def cursor_at(self, checkpoint: SourceCheckpoint | None) -> FrameCursor:
        if checkpoint and checkpoint.cursor and checkpoint.cursor["lineage"] == self.id:
            return from_stored(FrameCursor, checkpoint.cursor)
        return FrameCursor(self.id, self.first_offset, 0, 0)


class GenerationRecord:
    def __init__(self, catalog: Catalog, source: str) -> None:
        self._catalog = catalog
        self._storage = catalog.storage
        self._path = f"{GENERATIONS_FOLDER}/{source}.json"
        self._counter = f"generation/{source}"
        self._count: int | None = None
        self._changed_at = 0.0
        self._next_read = Deadline(0)
        self._last_read: StreamGeneration | None = None

    def poll(self) -> StreamGeneration | None:
        """The same as `current`, for a loop. On object storage it reads the record less and less often.

        A counter in the catalog rises before and after each change, and starts the reads afresh. So a change is soon
        seen even if its process crashes halfway.
        """
        if not self._storage.is_remote:
            return self.current()
        count = read_counters(self._catalog.database)[self._counter]
        if count != self._count:
            self._changed_at = time.monotonic()
        if count != self._count or self._next_read.has_passed:
            self._last_read = self.current()
            self._count = count
            self._next_read = Deadline(min(max(time.monotonic() - self._changed_at, 1), _MAX_POLL_SECONDS))
        return self._last_read

    def current(self) -> StreamGeneration | None:
        try:
            content = self._storage.get(self._path)
        except FileNotFoundError:
            return None
        return from_stored(
            StreamGeneration,
            formats.KAFKA_GENERATION.load(content, f"{self._storage.location}/{self._path}")["lineage"],
        )

    def begin(self, generation: StreamGeneration) -> None:
        self._count_change()
        self._storage.put(self._path, formats.KAFKA_GENERATION.dump(lineage=to_stored(generation)))
        self._count_change()

    def end(self) -> None:
        self._count_change()
        self._storage.delete(self._path)
        self._count_change()

    def _count_change(self) -> None:
        if self._storage.is_remote:
            with self._catalog.transaction() as connection:
                count_change(connection, self._counter)
