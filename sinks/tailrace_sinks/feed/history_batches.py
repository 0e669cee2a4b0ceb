"""The batches of a sink with `changes = "all"`: each change that a commit has added to its table's history.

Only a commit of the source's logged changes is published from the history. That of a snapshot or a schema change has no
changes other than its net ones. The history's rows for such a commit would not do, as they make up the difference to
the history rather than to the table: on turning it on, they are all the rows that the table already had.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.cursor import FeedPosition, Step, feed_files
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.log import Commit
from tailrace.delta.log.retention import Vacuumed
from tailrace.errors import DamagedData
from tailrace.warehouse.history import layout
from tailrace.warehouse.history.reading import recorded_changes
from tailrace.warehouse.history.records import Record
from tailrace_sinks.feed.batches import RowBatch, as_named_in, batch_length, definition_in
from tailrace_sinks.feed.history_entries import HistoryEntries
from tailrace_sinks.feed.images import key_of

_WITHOUT_HISTORY = (
    'Restore the history from a backup. To go on without those changes, set changes = "net", or give the sink'
    " another name and a later `start`."
)


def logged_record(commit: Commit) -> Record | None:
    record = Record.of(commit)
    return record if record and record.is_logged else None


def files_to_publish(commit: Commit) -> Iterable[DataFile]:
    """Return the files that hold the commit's events, with their paths from the table's folder."""
    if record := logged_record(commit):
        return (replace(file, path=f"{layout.FOLDER}/{file.path}") for file in record.files)
    return feed_files(commit)


def history_batches_of(table: TableEntry, step: Step, passed: int) -> Iterator[RowBatch]:
    """Like `batches_of`, for a commit that has a `logged_record`."""
    batches = _batches(table, step, passed)
    try:
        upcoming = next(batches, None)
        while upcoming is not None:
            batch = upcoming
            upcoming = next(batches, None)
            yield replace(batch, ends_commit=upcoming is None)
    except Vacuumed:
        raise
    except DamagedData as error:
        raise DamagedData(error.cause, _WITHOUT_HISTORY) from error


def _batches(table: TableEntry, step: Step, passed: int) -> Iterator[RowBatch]:
    commit = step.commit
    metadata = step.after.snapshot.metadata
    table = as_named_in(metadata, table)
    key = key_of(metadata)
    definition = definition_in(metadata)
    number = 0
    for rows in _with_whole_updates(
        recorded_changes(step.after.table, step.after.snapshot, commit, type(step.after)) or ()
    ):
        is_before = np.asarray(pc.equal(rows[layout.OP], layout.BEFORE))
        places = np.flatnonzero(~is_before)
        follows_before = np.concatenate([[False], is_before[:-1]])
        columns = rows.select(step.after.schema.names)
        length = batch_length(len(places), 2 * columns.nbytes, columns.column_names)
        for first in range(max(passed - number, 0), len(places), length):
            own = places[first : first + length]
            entries = _entries(rows.select(layout.OWN_COLUMNS.names).take(own), number + first, follows_before[own])
            start = FeedPosition(commit.version, number + first, commit.timestamp, in_history=True)
            before = columns.take(own - follows_before[own])
            yield RowBatch(table, before, columns.take(own), key, start, entries=entries, definition=definition)
        number += len(places)


def _entries(own: pa.Table, first_number: int, are_updates: NDArray[np.bool_]) -> HistoryEntries:
    are_deletes = np.asarray(pc.equal(own[layout.OP], layout.DELETED))
    return HistoryEntries(
        numbers=np.arange(first_number, first_number + len(own)),
        has_before=are_updates | are_deletes,
        has_after=~are_deletes,
        is_snapshot=np.asarray(own[layout.IS_SNAPSHOT]),
        times=own[layout.SOURCE_TIME].combine_chunks().cast(pa.int64()),
        transactions=own[layout.TRANSACTION].combine_chunks(),
        sequences=own[layout.SEQUENCE].combine_chunks(),
    )


def _with_whole_updates(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Move an update's old row to the next part, if its new row is there."""
    waiting: list[pa.Table] = []
    for part in filter(len, parts):
        rows = pa.concat_tables([*waiting, part])
        is_cut = rows[layout.OP][-1].as_py() == layout.BEFORE
        waiting = [rows[-1:]] if is_cut else []
        yield (rows[:-1] if is_cut else rows).combine_chunks()
