"""What a sink is given: a commit's changed rows as Arrow tables, in batches of bounded size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.delta.cdf.cursor import FeedPosition, Step
from tailrace.delta.log.actions import Metadata
from tailrace.stream.source_metadata import SourceMetadata
from tailrace.stream.source_stamps import SourceStamp
from tailrace_sinks.feed.history_entries import HistoryEntries
from tailrace_sinks.feed.images import Images, images_of, snapshot_images

MAX_BATCH_ROWS = 16_384
_MAX_BATCH_BYTES = 4 * 2**20

Encoder = Callable[["RowBatch"], pa.Array]
"""Turns a batch of one operation into one value for each of its events."""


class Operation(StrEnum):
    INSERT = "insert"
    UPDATE = "update"
    DELETE = "delete"


@dataclass(frozen=True)
class RowBatch:
    """Consecutive events of one commit, all with the same operation. An event is the change of one row.

    Only a sink with `changes = "all"` gets batches that mix operations, in the source's order. Those have a row in
    both `before` and `after` for every event, and `by_operation` takes them apart.
    """

    table: TableEntry
    """The table's catalog entry, with the name that it had at this version. Its `id` stays the same through renames."""
    before: pa.Table | None
    """The whole rows as they were. None for inserts."""
    after: pa.Table | None
    """The whole rows as they are now, in the same order as `before`. None for deletes."""
    key: tuple[str, ...]
    """The columns of the primary key, if the table has one. An update never changes them."""
    start: FeedPosition
    """Where the first event lies in the table's feed."""
    ends_commit: bool = False
    stamp: SourceStamp = field(default_factory=SourceStamp)
    """When the commit's net changes happened at the source."""
    entries: HistoryEntries | None = None
    """Set if the events come from the table's history. Each then has a time and a transaction of its own."""
    definition: str = ""
    """The connector's description of the table that had these rows, which says more of their types than Arrow's."""
    _encodings: dict[Encoder, pa.Array] = field(default_factory=dict, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def operation(self) -> Operation:
        if self.before is None:
            return Operation.INSERT
        return Operation.DELETE if self.after is None else Operation.UPDATE

    @property
    def rows(self) -> pa.Table:
        """`after`, or `before` for deletes."""
        return self.before if self.after is None else self.after

    @property
    def schema(self) -> pa.Schema:
        """The schema of `rows`.

        In a version that changes columns and rows at once, `before` may have the old columns.
        """
        return self.rows.schema

    @property
    def version(self) -> int:
        return self.start.version

    @property
    def timestamp(self) -> int:
        """When the version was committed, in milliseconds since 1970."""
        return self.start.stamp

    @property
    def is_snapshot(self) -> bool:
        """Whether the events were found by reading the table, and not in the source's log."""
        return bool(self.entries.is_snapshot[0]) if self.entries else self.stamp.is_snapshot

    def numbers(self) -> NDArray[np.int64]:
        """Each event's number within its commit."""
        return self.entries.numbers if self.entries else np.arange(self.start.passed, self.start.passed + len(self))

    def source_times(self) -> pa.Array:
        """Each event's time at the source, in microseconds since 1970. It is NULL where it is not known."""
        return self.entries.times if self.entries else pa.repeat(pa.scalar(self.stamp.time, pa.int64()), len(self))

    def source_positions(self) -> pa.Array:
        """The GTID, binlog position or commit LSN of each event. It is NULL where it is not known."""
        if self.entries:
            return self.entries.transactions
        return pa.repeat(pa.scalar(self.stamp.transaction, pa.string()), len(self))

    def are_inserts(self) -> NDArray[np.bool_]:
        return ~self.entries.has_before if self.entries else np.full(len(self), self.before is None)

    def are_deletes(self) -> NDArray[np.bool_]:
        return ~self.entries.has_after if self.entries else np.full(len(self), self.after is None)

    def by_operation(self) -> Iterator[tuple[NDArray[np.int64], Self]]:
        """Yield batches that have one `operation` and one `is_snapshot`, each with its events' indexes in this one.

        They are only good for reading, as their `start` and `end` are not their own.
        """
        if not self.entries:
            yield np.arange(len(self)), self
            return
        for indexes in self.entries.kinds():
            entries = self.entries.part(indexes)
            sides = (self.before, entries.has_before[0]), (self.after, entries.has_after[0])
            before, after = (rows.take(indexes) if rows is not None and has else None for rows, has in sides)
            yield indexes, replace(self, before=before, after=after, entries=entries, _encodings={})

    @property
    def end(self) -> FeedPosition:
        """Where the table's feed goes on after this batch."""
        if self.ends_commit:
            return FeedPosition(self.version + 1, 0, self.timestamp)
        return self.start._replace(passed=self.start.passed + len(self))

    def encoded(self, encoder: Encoder) -> pa.Array:
        """The encoder's result. It is kept, so that measuring, splitting and retrying a batch encode it only once."""
        if encoder not in self._encodings:
            self._encodings[encoder] = self._interleaved(encoder) if self.entries else encoder(self)
        return self._encodings[encoder]

    def _interleaved(self, encoder: Encoder) -> pa.Array:
        indexes, parts = zip(*self.by_operation(), strict=True)
        return pa.concat_arrays(list(map(encoder, parts))).take(np.argsort(np.concatenate(indexes), kind="stable"))

    def head(self, count: int) -> Self:
        """The first `count` events."""
        return self if count >= len(self) else self._slice(slice(count), self.start, ends_commit=False)

    def split(self, count: int) -> tuple[Self, Self]:
        """The first `count` events, and the others. There must be some of both."""
        head = self.head(count)
        return head, self._slice(slice(count, None), head.end, ends_commit=self.ends_commit)

    def _slice(self, part: slice, start: FeedPosition, *, ends_commit: bool) -> Self:
        before, after = (None if rows is None else rows[part] for rows in (self.before, self.after))
        encodings = {encoder: values[part] for encoder, values in self._encodings.items()}
        rows = replace(self, before=before, after=after, entries=self.entries and self.entries.part(part))
        return replace(rows, start=start, ends_commit=ends_commit, _encodings=encodings)


def as_named_in(metadata: Metadata, table: TableEntry) -> TableEntry:
    """Return the table as it was named at that version. Its events bear that name, even if published after a rename."""
    full_name = metadata.name or table.full_name
    if table.source and full_name.startswith(f"{table.database}."):  # A source's database may have a dot in its name.
        return replace(table, name=full_name.removeprefix(f"{table.database}."))
    database, _, name = full_name.partition(".")
    return replace(table, database=database if table.source else table.database, name=name or table.name)


def definition_in(metadata: Metadata) -> str:
    source = SourceMetadata.of(metadata)
    return source.definition if source else ""


def batches_of(table: TableEntry, step: Step, passed: int) -> Iterator[RowBatch]:
    """Yield the commit's events as batches, skipping the first `passed` events.

    It reads one batch ahead, so that it can set `ends_commit` on the last one.
    """
    table = as_named_in(step.after.snapshot.metadata, table)
    stamp = _stamp_of(table, step)
    slices = _slices(step, passed)
    upcoming = next(slices, None)
    while upcoming:
        number, images = upcoming
        upcoming = next(slices, None)
        start = FeedPosition(step.commit.version, number, step.commit.timestamp, step.is_snapshot)
        # A commit that changes a column's type may delete rows that have the old one.
        definition = definition_in((step.before if images.after is None else step.after).snapshot.metadata)
        is_last = upcoming is None
        yield RowBatch(table, images.before, images.after, images.key, start, is_last, stamp, definition=definition)


def batch_length(count: int, size: int, columns: Sequence[str]) -> int:
    """Return how many events a batch may have, if `count` of them take `size` bytes."""
    # Count the column names too, because an encoding may repeat them in every event.
    size += count * sum(map(len, columns))
    return max(1, min(MAX_BATCH_ROWS, count * _MAX_BATCH_BYTES // max(size, 1)))


def _stamp_of(table: TableEntry, step: Step) -> SourceStamp:
    """A managed table is its own source. The version of a sink's snapshot may be one of upkeep, which has no stamp."""
    committed_at = step.commit.timestamp * 1000
    stamp = SourceStamp.of(step.commit) if table.kind == TableKind.BINLOG else SourceStamp(committed_at)
    return stamp._replace(time=stamp.time or committed_at, is_snapshot=True) if step.is_snapshot else stamp


def _slices(step: Step, passed: int) -> Iterator[tuple[int, Images]]:
    """Yield the commit's images in slices, each with the number of its first event within the commit."""
    number = passed if step.is_snapshot else 0
    for images in snapshot_images(step, passed) if step.is_snapshot else images_of(step):
        size = sum(rows.nbytes for rows in (images.before, images.after) if rows is not None)
        length = batch_length(len(images), size, images.latest.column_names)
        for start in range(max(passed - number, 0), len(images), length):
            yield number + start, images.slice(start, length)
        number += len(images)
