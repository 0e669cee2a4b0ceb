"""Spelling out a TRUNCATE as the deletes of its rows, which is how a history records it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.base.fingerprints import keys_of
from tailrace.delta.files.reader import Reader
from tailrace.index.key_index import KeyIndex
from tailrace.index.key_map import NONE
from tailrace.stream.conditions import Condition
from tailrace.stream.messages import DELETE
from tailrace_sinks.mirror.merge.applier import slices
from tailrace_sinks.mirror.merge.net_changes import reduce, reduce_upserts
from tailrace_sinks.mirror.merge.parts import inside, stored_inside
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer
from tailrace_sinks.mirror.merge.stamps import Emptying

_SPILL_BYTES = 32 * 2**20


def with_deletes(buffer: RowBuffer, emptyings: Sequence[Emptying], reader: Reader, index: KeyIndex) -> RowBuffer:
    """Return a buffer that has, in the place of each emptying, a delete for every row that the table then held."""
    whole = RowBuffer(reader.schema, buffer.key)
    # A delete takes the values of the row's last image, which may have left some out.
    whole.whole_before = buffer.whole_before and not buffer.unchanged()
    since = RowBuffer(reader.schema, buffer.key)
    """The images since the table was last emptied whole. Only they and the stored rows decide what it holds."""
    has_stored_rows = True
    for step in _in_order(buffer, emptyings):
        if isinstance(step, BufferedImages):
            _append(step, whole, since)
            continue
        deletes = RowBuffer(reader.schema, buffer.key)
        for rows in _rows_held(since, step.part, reader, index if has_stored_rows else None):
            for batch in rows.to_batches():
                images = BufferedImages(batch, np.full(len(batch), DELETE, np.uint8), {}, step.sequence)
                _append(images, whole, *([deletes] if step.part else []))
        for images in deletes.pieces():
            _append(images, since)
        deletes.close()
        if step.part is None:
            since.close()
            since = RowBuffer(reader.schema, buffer.key)
            has_stored_rows = False
    since.close()
    buffer.close()
    return whole


def _in_order(buffer: RowBuffer, emptyings: Sequence[Emptying]) -> Iterator[BufferedImages | Emptying]:
    waiting = list(reversed(emptyings))
    for images in buffer.pieces():
        sequence = np.broadcast_to(images.sequence, len(images.rows))
        start = 0
        while waiting and waiting[-1].sequence <= sequence[-1]:
            stop = int(np.searchsorted(sequence, waiting[-1].sequence))
            yield images.part(start, stop)
            yield waiting.pop()
            start = stop
        yield images.part(start, len(sequence))
    yield from reversed(waiting)


def _append(images: BufferedImages, *buffers: RowBuffer) -> None:
    for buffer in buffers:
        buffer.append(images)
        if buffer.bytes_in_memory > _SPILL_BYTES:
            buffer.spill()


def _rows_held(buffer: RowBuffer, part: Condition | None, reader: Reader, index: KeyIndex | None) -> Iterator[pa.Table]:
    """Yield the rows of the part after the buffer's changes. Without `index`, the table held none before those."""
    net = reduce_upserts(buffer, lambda keys: np.zeros(len(keys), np.bool_)) if buffer.key else reduce(buffer)
    remaining = net.last[net.remains]
    for some in slices(buffer.row_bytes(remaining)):
        rows = buffer.take(remaining[some])
        yield rows.filter(inside(rows, part)) if part else rows
    if index is None:
        return
    changed = net.last[net.existed]
    keys = [keys_of(buffer.take(changed[some]), buffer.key) for some in slices(buffer.row_bytes(changed))]
    found = index.find(np.concatenate(keys), are_distinct=bool(buffer.key)) if keys else np.empty(0, np.int64)
    replaced = {file.path: numbers for file, numbers in index.places(found[found != NONE])}
    for file, numbers in stored_inside(reader, part) if part else index.places(index.all_except(found[:0])):
        yield from reader.rows_at(file, np.setdiff1d(numbers, replaced.get(file.path, ()), assume_unique=True))
