"""The capture's part of `verify`: reading a table, only for the apply side to compare with its copy."""

import contextlib
import logging
from dataclasses import replace
from itertools import chain, islice

from tailrace.base.timers import Deadline
from tailrace.stream.lifecycle import IncrementalProgress
from tailrace.stream.messages import IncrementalEnd, IncrementalStart, SnapshotStart, SourceTable, VerifyPart
from tailrace.stream.positions import Position
from tailrace.stream.shards import MergedTable, ShardState, is_merged
from tailrace_connectors.merging.source import MergingSource
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.snapshotter import Snapshotter
from tailrace_pipeline.capture.steps import Verify

logger = logging.getLogger(__name__)

_LOCK_TIMEOUT = 30.0


def read_for_verify(stream: StreamEmitter, snapshotter: Snapshotter, step: Verify) -> Verify | None:
    """Carry out the step, and return the next one. Return None once the table has been read, or given up."""
    table = step.known.table
    progress = step.progress
    if stream.state.tables.get(table.name) is not step.known:
        return None
    if not snapshotter.await_log(step.known.position, *([progress.high_watermark] if progress else [])):
        return step
    if isinstance(stream.source, MergingSource) and not (progress and progress.is_read):
        return _read_shards(stream, stream.source, snapshotter, step)
    if progress is None:
        progress = _begin(stream, snapshotter, table)
    elif progress.is_read:
        stream.send(VerifyPart(IncrementalEnd(table.name)))
        return None
    elif end := snapshotter.read_chunk(table, progress.cursor, for_verify=True):
        progress = progress.after(end)
    else:
        return None if step.deadline and step.deadline.has_passed else step
    return replace(step, progress=progress, deadline=Deadline(_LOCK_TIMEOUT)) if progress else None


def _read_shards(stream: StreamEmitter, source: MergingSource, snapshotter: Snapshotter, step: Verify) -> Verify | None:
    """Send the next few shards of a merged table. Those that do not stream are left out."""
    table = step.known.table
    if not (merged := MergedTable.of(table) if is_merged(table) else None) or table.stale:
        return None
    streaming = (it.table.name for it in merged.named(step.signal.shard) if it.state is ShardState.STREAMING)
    if not (unread := step.unread or list(streaming)):
        return None
    stream.close_log()
    read, messages = source.compared(table, unread)
    with contextlib.closing(messages):
        first = list(islice(messages, 1))
        low = next(iter(read.begun.values()))[1] if read.begun and not table.key else Position()
        stream.send(VerifyPart(SnapshotStart(table, position=low), goes_on=step.progress is not None))
        if not snapshotter.send_for_verify(chain(first, messages)):
            return None
    for blocked in read.refused:
        logger.warning("%s cannot be compared just now: %s", blocked.table, blocked.reason)
    if read.refused or read.misfits or not read.ends:
        return None
    end = read.end(low)
    stream.send(VerifyPart(end, merged.rows_of(read.complete)))
    unread = [name for name in unread if name not in read.ends]
    return replace(step, unread=unread, progress=IncrementalProgress(None, not unread, end.high_watermark))


def _begin(stream: StreamEmitter, snapshotter: Snapshotter, table: SourceTable) -> IncrementalProgress | None:
    if table.changelog_prefix:
        return None
    start = snapshotter.plan(table)
    if isinstance(start, IncrementalStart):
        stream.send(VerifyPart(start))
        return IncrementalProgress(high_watermark=start.position)
    if start is None and (end := snapshotter.read_whole_for_verify(table)):
        return IncrementalProgress(is_read=True, high_watermark=end.position | end.high_watermark)
    return None
