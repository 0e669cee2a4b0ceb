"""Turning a table's buffered row images into whole rows of its history, a slice at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base.fingerprints import same_rows
from tailrace.index.key_map import NONE, Ids
from tailrace.stream.messages import INSERT, UPDATE, UPDATE_BEFORE
from tailrace.stream.source_commits import Numbers
from tailrace_sinks.mirror.merge.applier import IfRowMissing, MergeApplier, slices, windows
from tailrace_sinks.mirror.merge.history.new_rows import BEFORE, CREATED, DELETED, READ, UPDATED
from tailrace_sinks.mirror.merge.net_changes import Mask, earlier_images
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer
from tailrace_sinks.mirror.merge.stamps import Stamped, Timeline

_WORTH_A_THREAD_BYTES = 2**20


class Logged(NamedTuple):
    rows: pa.Table
    ops: NDArray[np.uint8]
    sequence: Numbers
    stamped: Stamped


def apply_and_record(
    buffer: RowBuffer, applier: MergeApplier, timeline: Timeline, record: Callable[[Iterator[Logged]], None]
) -> None:
    """Run the applier, and give `record` the history's rows. The two go side by side if they share only memory."""
    if buffer.key and not (applier.trusts_log and not buffer.unchanged()):
        record(_Chains(buffer, applier, timeline).rows())
        applier.run()
    elif buffer.has_spilled or buffer.bytes_in_memory < _WORTH_A_THREAD_BYTES:
        record(_as_logged(buffer, timeline))
        applier.run()
    else:
        with ThreadPoolExecutor(1, "history") as thread:
            recording = thread.submit(copy_context().run, record, _as_logged(buffer, timeline))
            applier.run()
            recording.result()


def _as_logged(buffer: RowBuffer, timeline: Timeline) -> Iterator[Logged]:
    """The log has whole rows before and after each change, so its images are the history's rows."""
    operations = buffer.operations()
    ops = np.where((operations == INSERT) | (operations == UPDATE), np.uint8(CREATED), np.uint8(DELETED))
    for start, rows, keys, sequence in buffer.slices():
        own = ops[start : start + len(rows)]
        if buffer.key:
            is_before = operations[start : start + len(rows) - 1] == UPDATE_BEFORE
            stays = is_before & (keys[1:] == keys[:-1]).all(axis=1)
            own[:-1][stays] = BEFORE
            own[1:][stays] = UPDATED
        yield Logged(rows, own, sequence, timeline.of(sequence))


class _Chains:
    """Works out each image's old row, for a log that lacks old rows or cannot be trusted with them.

    The images of one key form a chain. An image's old row is the one that the image before it left, or for the first
    of a chain the stored row. So the history's rows always fit together, even where the images are upserts. Those
    change nothing if they delete a row that the table lacks, or insert or find one just as the table has it.
    """

    def __init__(self, buffer: RowBuffer, applier: MergeApplier, timeline: Timeline) -> None:
        self._buffer = buffer
        self._applier = applier
        self._timeline = timeline
        self._stored_rows, self._stored = applier.fetch_stored_rows()
        """For the first image of each chain, the id of its key's row in `_stored_rows`, or NONE."""
        self._sequence = buffer.sequence()
        operations = buffer.operations()
        earlier = earlier_images(buffer)
        self._adds = ((operations == INSERT) | (operations == UPDATE)) & ~applier.lacks_values()
        follows = earlier != NONE
        self._has_old = np.where(follows, self._adds[earlier], self._stored != NONE)
        self._old = np.where(follows, earlier, ~np.arange(buffer.count, dtype=np.int32))
        """The image that left the old row. A negative entry, ~id, means the stored row of image `id`."""
        pairs = np.flatnonzero(operations[:-1] == UPDATE_BEFORE)
        stays = earlier[pairs + 1] == pairs
        self._is_insert = operations == INSERT
        self._is_insert[pairs[~stays] + 1] = True
        if applier.if_missing is IfRowMissing.ENTER:
            self._is_insert |= ~self._has_old
        self._pass_over(pairs[stays], pairs[stays] + 1)
        # If a chunk has a row whose insert the log then brings, only the insert is kept, which has the true time.
        inserts = np.flatnonzero((operations == INSERT) & follows & self._has_old)
        if len(inserts):
            inserts = inserts[np.argsort(earlier[inserts])]
            found = earlier[inserts]
            is_early = self._are_snapshots(found) & ~self._are_snapshots(inserts)
            self._pass_over(found[is_early], inserts[is_early])

    def rows(self) -> Iterator[Logged]:
        for window in windows(self._buffer.count):
            ids = (window.start + np.flatnonzero(self._adds[window] | self._has_old[window])).astype(np.int32)
            for part in slices(2 * self._row_bytes(ids)):
                yield self._slice(ids[part])

    def _pass_over(self, skipped: Numbers | Ids, following: Numbers) -> None:
        self._old[following] = self._old[skipped]
        self._has_old[following] = self._has_old[skipped]
        self._has_old[skipped] = False
        self._adds[skipped] = False

    def _are_snapshots(self, ids: Numbers | Ids) -> Mask:
        marks = np.empty(len(ids), np.bool_)
        order = np.argsort(ids)
        marks[order] = self._timeline.of(self._sequence[ids[order]]).are_snapshots
        return marks

    def _row_bytes(self, ids: Ids) -> NDArray[np.float32]:
        sizes = self._applier.final_row_bytes(ids)
        old = self._old[ids]
        is_buffered = self._has_old[ids] & (old >= 0)
        is_stored = self._has_old[ids] & (old < 0)
        sizes[is_buffered] = np.maximum(sizes[is_buffered], self._applier.final_row_bytes(old[is_buffered]))
        sizes[is_stored] = np.maximum(sizes[is_stored], self._stored_rows.row_bytes(self._stored[~old[is_stored]]))
        return sizes

    def _slice(self, ids: Ids) -> Logged:
        sequence = self._sequence[ids]
        stamped = self._timeline.of(sequence)
        adds = self._adds[ids]
        has_old = self._has_old[ids]
        old = self._old[ids]
        # Each image has two places, for its old row and its new one. They hold numbers of `rows`, or NONE.
        places = np.full((len(ids), 2), NONE, np.int64)
        parts: list[pa.Table] = []

        def take(side: int, wanted: Mask, read: Callable[[Ids], pa.Table], sources: Ids) -> None:
            if len(own := np.flatnonzero(wanted)):
                own = own[np.argsort(sources[own])]  # In any other order, `read` would copy the rows twice more.
                places[own, side] = sum(map(len, parts)) + np.arange(len(own))
                parts.append(read(sources[own]))

        take(0, has_old & (old < 0), self._stored_rows.take, self._stored[np.maximum(~old, 0)])
        take(0, has_old & (old >= 0), self._applier.final_rows, old)
        take(1, adds, self._applier.final_rows, ids)
        rows = pa.concat_tables(parts)
        is_insert = self._is_insert[ids]
        repeats = np.flatnonzero(adds & has_old & (is_insert | stamped.are_snapshots))
        if len(repeats):
            places[repeats[same_rows(rows.take(places[repeats, 0]), rows.take(places[repeats, 1]))]] = NONE
        ops = np.empty((len(ids), 2), np.uint8)
        ops[:, 0] = np.where(adds, BEFORE, DELETED)
        ops[:, 1] = np.where(stamped.are_snapshots, READ, np.where(is_insert & ~has_old, CREATED, UPDATED))
        kept = np.flatnonzero(places.ravel() != NONE)
        return Logged(rows.take(places.ravel()[kept]), ops.ravel()[kept], sequence[kept // 2], stamped.take(kept // 2))
