"""`changes`: printing a table's feed, and with --follow each new version as it is committed."""

import threading
import time
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, takewhile
from typing import BinaryIO

import pyarrow as pa

from pipeline.output import SHOWN_ROWS, OutputFormat, write
from tailrace.delta.feed import Feed, changes_of, stamped
from tailrace.delta.feed_cursor import FeedCursor
from tailrace.delta.following import POLL_SECONDS
from tailrace.delta.schema import COMMIT_VERSION
from tailrace.delta.table import DeltaTable
from tailrace.errors import UnsupportedTable
from tailrace.sql.points import Point

_LATE_COMMIT_SECONDS = 1.0
"""A commit gets its timestamp a moment before it appears in the log."""


def print_feed(table: DeltaTable, start: Point, end: Point | None, format: OutputFormat, stream: BinaryIO) -> None:
    feed = Feed(table, start, end)
    write(pa.RecordBatchReader.from_batches(feed.schema, feed), format, stream)


def print_growing_feed(
    table: DeltaTable, start: Point, end: Point | None, format: OutputFormat, stream: BinaryIO, stop: threading.Event
) -> None:
    """What exists comes in its last version's schema, and each later version in its own."""
    is_to_come = isinstance(end, int) and end >= table.log.versions().stop
    feed = Feed(table, start, None if is_to_come else end)
    later = _later_batches(FeedCursor(table, feed.versions.stop), start, end, stop)
    batches = takewhile(lambda _: not stop.is_set(), chain(feed, later))
    if format in (OutputFormat.CSV, OutputFormat.ARROW):
        write(pa.RecordBatchReader.from_batches(feed.schema, _alike(feed.schema, batches, stream)), format, stream)
        return
    for batch in batches:
        for rows in pa.table(batch).to_batches(SHOWN_ROWS if format is OutputFormat.TABLE else None):
            write(pa.table(rows).to_reader(), format, stream)


def _later_batches(
    cursor: FeedCursor, start: Point, end: Point | None, stop: threading.Event
) -> Iterator[pa.RecordBatch]:
    first, last = (point.timestamp() if isinstance(point, datetime) else None for point in (start, end))
    while not stop.is_set() and not (isinstance(end, int) and cursor.version > end):
        step = cursor.advance()
        moment = step.commit.timestamp / 1000 if step else time.time() - _LATE_COMMIT_SECONDS
        if last is not None and moment > last:
            return
        if step is None:
            stop.wait(POLL_SECONDS)
        elif first is None or moment >= first:
            for rows in changes_of(step.commit, step.after):
                yield from filter(len, stamped(rows, step.commit).to_batches())


def _alike(schema: pa.Schema, batches: Iterator[pa.RecordBatch], stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    """For a format that states its columns once. What was written is flushed before each wait."""
    yield pa.RecordBatch.from_pylist([], schema)  # Arrow writes the schema only with a batch.
    stream.flush()
    for batch in batches:
        if batch.schema != schema:
            version = batch[COMMIT_VERSION][0].as_py()
            raise UnsupportedTable(
                f"The table's columns have changed by version {version}, and this format cannot change its own.",
                f"Go on with --from {version}, or use --format jsonl.",
            )
        yield batch
        stream.flush()
