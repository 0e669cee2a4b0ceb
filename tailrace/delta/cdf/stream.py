"""The change feed as it grows, in batches after any of which a reader can resume."""

import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from tailrace.base import formats
from tailrace.delta.cdf.cursor import FeedCursor, FeedPosition, Step
from tailrace.delta.cdf.feed import changes_of, stamped
from tailrace.delta.schema.types import ERASED, with_change_type
from tailrace.delta.table import DeltaTable
from tailrace.errors import UsageError

POLL_SECONDS = 0.05
BATCH_ROWS = 65_536
_TOKEN = re.compile(r"(\d+):(.+):(\d+):(s?)(\d+)")
"""The format, the table's id, the version, and the rows passed in it. An `s` marks those of a snapshot."""
_TOKEN_REMEDY = "Pass the token of a batch of this table, or a start in its place."


class FeedBatch(NamedTuple):
    rows: pa.RecordBatch
    """The rows, which all belong to one commit."""
    token: str
    """A token that resumes with the row after these."""


def follow(table: DeltaTable, position: FeedPosition, stop: threading.Event, *, wait: bool) -> Iterator[FeedBatch]:
    cursor = FeedCursor(table, position.version, in_snapshot=position.in_snapshot)
    while not stop.is_set():
        if step := cursor.advance():
            for batch in _batches_of(step, position.passed if step.commit.version == position.version else 0):
                yield batch
                if stop.is_set():
                    return
        elif wait:
            stop.wait(POLL_SECONDS)
        else:
            return


def position_of(token: str, table: DeltaTable) -> FeedPosition:
    parts = _TOKEN.fullmatch(token)
    if not parts:
        raise UsageError("That is not a token of a change feed.", _TOKEN_REMEDY)
    formats.FEED_TOKEN.require_readable(parts[1], "The token")
    latest = table.log.snapshot()
    position = FeedPosition(int(parts[3]), int(parts[5]), in_snapshot=bool(parts[4]))
    if parts[2] != latest.metadata.id:
        raise UsageError(f"The token is not from the table at {table.storage.location}.", _TOKEN_REMEDY)
    if position > FeedPosition(latest.version + 1):
        raise UsageError(f"The token is ahead of the table, which ends at version {latest.version}.", _TOKEN_REMEDY)
    return position


def _batches_of(step: Step, passed: int) -> Iterator[FeedBatch]:
    version = step.commit.version
    table_id = step.after.snapshot.metadata.id
    batches = rows_after(step.marking(), passed)
    upcoming = next(batches, None)
    while upcoming is not None:
        rows = upcoming
        upcoming = next(batches, None)
        passed += len(rows)
        # The last token names the next version, so that resuming does not read this one again.
        place = f"{version + 1}:0" if upcoming is None else f"{version}:{'s' if step.is_snapshot else ''}{passed}"
        rows = rows.filter(rows[ERASED].is_null()) if rows[ERASED].null_count < len(rows) else rows
        if len(rows):
            yield FeedBatch(rows.drop_columns(ERASED), f"{formats.FEED_TOKEN.version}:{table_id}:{place}")


def rows_after(step: Step, passed: int) -> Iterator[pa.RecordBatch]:
    """The step's part of the feed, without its first `passed` rows."""
    if step.is_snapshot:
        for rows in step.snapshot_rows(passed):
            yield from filter(len, as_inserts(rows, step).to_batches(BATCH_ROWS))
        return
    for rows in changes_of(step.commit, step.after, step.before):
        if passed < len(rows):
            yield from filter(len, stamped(rows.slice(passed), step.commit).to_batches(BATCH_ROWS))
        passed = max(passed - len(rows), 0)


def as_inserts(rows: pa.Table, step: Step) -> pa.Table:
    """Give the rows of a snapshot the feed's own columns, as inserts."""
    return stamped(with_change_type(rows, "insert"), step.commit)
