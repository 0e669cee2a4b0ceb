"""Turning the rows of shards into rows of their merged table. The work is done for all shards of one shape at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.base.conversions import keeps_values
from tailrace.stream.messages import RowChanges, SnapshotRows, Truncate
from tailrace.stream.shards import MergedTable, Shape, Shard
from tailrace_connectors.source import SharedChanges

Numbers = NDArray[np.int64]


def spellings(merged: MergedTable) -> dict[str, str]:
    """Return the table's own columns, by their names in folded case."""
    return {name.casefold(): name for name in merged.table.schema.names[len(merged.label_columns) :]}


def fits(merged: MergedTable, shape: Shape) -> bool:
    """Whether the table takes rows of this shape as it is."""
    names = spellings(merged)
    schema = merged.table.schema
    has_key = {names.get(name.casefold()) for name in shape.key} == set(merged.table.key[len(merged.label_columns) :])
    return has_key and all(
        (name := names.get(column.name.casefold())) and keeps_values(column.type, schema.field(name).type)
        for column in shape.schema
    )


def merged_snapshot(merged: MergedTable, parts: Iterable[tuple[Shard, SnapshotRows]]) -> Iterator[SnapshotRows]:
    by_shape = defaultdict(list)
    for shard, part in parts:
        by_shape[shard.shape].append((shard, part))
    for alike in by_shape.values():
        shards, messages = zip(*alike, strict=True)
        owners = np.repeat(np.arange(len(shards)), [len(message.rows) for message in messages])
        rows = _conformed(merged, [message.rows for message in messages], shards, owners)
        yield SnapshotRows(merged.table.name, rows, _adjusted(merged, messages))


def merged_changes(
    merged: MergedTable, changes: Sequence[tuple[Shard, RowChanges]], truncates: Sequence[Truncate]
) -> Iterator[RowChanges | Truncate]:
    """Join one batch's changes of all shards, in log order, and put the truncates in their places."""
    waiting = sorted(truncates, key=lambda truncate: truncate.sequence)[::-1]
    by_shape = defaultdict(list)
    for shard, event in changes:
        if len(event.rows):
            by_shape[shard.shape].append(event)
    if by_shape:
        whole, origins = _joined(merged, list(by_shape.values()))
        sequence = _sequence(whole)
        cuts = {*origins, len(sequence), *np.searchsorted(sequence, [it.sequence for it in waiting]).tolist()}
        origin = origins[0]
        for start, stop in pairwise(sorted(cuts)):
            while waiting and waiting[-1].sequence <= sequence[start]:
                yield waiting.pop()
            origin = origins.get(start, origin)
            # Any part may have the adjusted values. Only those of the key decide anything, so each part gets those.
            adjusted = {name: count for name, count in whole.adjusted.items() if not start or name in merged.table.key}
            yield replace(selected(whole, slice(start, stop)), origin=origin, adjusted=adjusted)
    yield from reversed(waiting)


def _joined(merged: MergedTable, by_shape: Sequence[Sequence[RowChanges]]) -> tuple[RowChanges, dict[int, str]]:
    """Return the changes in log order, and the origin of each run of rows, by the row at which it starts."""
    events = [event for alike in by_shape for event in alike]
    lengths = [len(event.operations) for event in events]
    rows = _concatenated([_changed_rows(merged, alike) for alike in by_shape])
    sequence = np.concatenate([_sequence(event) for event in events])
    # Shards that were decoded together are in order already.
    order = np.argsort(sequence, kind="stable") if (sequence[1:] < sequence[:-1]).any() else slice(None)
    whole = RowChanges(
        merged.table.name,
        rows if isinstance(order, slice) else rows.take(order),
        np.concatenate([event.operations for event in events])[order],
        "",
        np.concatenate([event.transactions for event in events])[order],
        all(event.whole_before for event in events),
        {name: mask[order] for name, mask in _unchanged(merged, events, lengths).items()},
        _adjusted(merged, events),
        sequence[order],
        any(event.has_parents for event in events),
        any(event.are_upserts for event in events),
    )
    names = list({event.origin for event in events})
    if len(names) == 1:
        return whole, {0: names[0]}
    numbers = np.repeat([names.index(event.origin) for event in events], lengths)[order]
    return whole, {start: names[numbers[start]] for start in np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()}


def selected(event: RowChanges, wanted: slice | NDArray[np.bool_]) -> RowChanges:
    """Return some of the changes. The two images of an update must stay together."""
    return replace(
        event,
        rows=event.rows[wanted] if isinstance(wanted, slice) else event.rows.filter(wanted),
        operations=event.operations[wanted],
        transactions=event.transactions[wanted],
        unchanged={name: mask[wanted] for name, mask in event.unchanged.items()},
        sequence=_sequence(event)[wanted],
    )


def _changed_rows(merged: MergedTable, events: Sequence[RowChanges]) -> pa.RecordBatch:
    names: list[str] = []
    owners = []
    for event in events:
        if isinstance(event, SharedChanges):
            owners.append(len(names) + event.owners_of_rows())
            names += event.tables
        else:
            owners.append(np.full(len(event.operations), len(names)))
            names.append(event.table)
    shards = list(map(merged.shards.__getitem__, names))
    return _conformed(merged, [event.rows for event in events], shards, np.concatenate(owners))


def _conformed(
    merged: MergedTable, parts: Sequence[pa.RecordBatch], shards: Sequence[Shard], owners: Numbers
) -> pa.RecordBatch:
    """Join rows of one shape, and give them the table's columns. `owners` has each row's place in `shards`."""
    rows = _concatenated(parts)
    schema = merged.table.schema
    count = len(merged.label_columns)
    columns = [pa.array([it.labels[place] for it in shards], pa.string()).take(owners) for place in range(count)]
    own = dict(zip(map(str.casefold, rows.schema.names), rows.columns, strict=True))
    for column in list(schema)[count:]:
        values = own.get(column.name.casefold())
        columns.append(pa.nulls(len(rows), column.type) if values is None else _widened(values, column.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _concatenated(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def _widened(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return values if values.type == kind else values.cast(kind)


def _unchanged(
    merged: MergedTable, events: Sequence[RowChanges], lengths: Sequence[int]
) -> dict[str, NDArray[np.bool_]]:
    names = spellings(merged)
    ends = np.cumsum(lengths).tolist()
    masks = defaultdict[str, NDArray[np.bool_]](lambda: np.zeros(ends[-1], np.bool_))
    for event, end in zip(events, ends, strict=True):
        for name, mask in event.unchanged.items():
            masks[names[name.casefold()]][end - len(mask) : end] = mask
    return masks


def _adjusted(merged: MergedTable, messages: Iterable[RowChanges | SnapshotRows]) -> dict[str, int]:
    names = spellings(merged)
    counts = Counter[str]()
    for message in messages:
        for name, count in message.adjusted.items():
            counts[names[name.casefold()]] += count
    return dict(counts)


def _sequence(event: RowChanges) -> Numbers:
    assert event.sequence is not None, "a database's connector numbers its changes"
    return event.sequence
