"""Keeping the foreign-key actions of a shard within it, by putting the shard's labels in front of each foreign key."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.stream.messages import Cascade, ChangeBatch, ForeignKeyLink, RowChanges
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.shards import TABLE_COLUMN, MergedTable, Shard
from tailrace_connectors.merging.rows import spellings

_REASON = "a foreign-key action reached it through a table that was being read, or from another shard"


class Route(NamedTuple):
    """A shard whose changes go into the stream."""

    merged: MergedTable
    shard: Shard
    copied: Position
    """The transactions that its rows already have."""
    read_until: Position | None = None
    """Set while it is being read, to the high watermark if that is known."""


class EarlyActions:
    """The actions that reach shards which are being read. A shard's end tells whether its rows may have had them.

    A delete can be repeated over such rows, unless the log leaves out values. An action that gives rows a new parent,
    or goes from row to row, cannot.
    """

    def __init__(self) -> None:
        self._all = defaultdict[str, set[TransactionId]](set)
        self._unrepeatable = defaultdict[str, set[TransactionId]](set)
        self._with_partial_images: set[str] = set()

    def note(self, batch: ChangeBatch, routes: Mapping[str, Route]) -> None:
        for event in batch.events:
            if isinstance(event, RowChanges) and event.unchanged:
                self._with_partial_images.add(event.table)
            elif isinstance(event, Cascade):
                for link in (event.link, *event.onward):
                    if (route := routes.get(link.child)) and route.read_until is not None:
                        self._note_action(event, link, route.copied)

    def spoil(self, shard: str, high_watermark: Position) -> bool:
        harmful = self._all if shard in self._with_partial_images else self._unrepeatable
        return any(map(high_watermark.covers, harmful.get(shard, ())))

    def _note_action(self, event: Cascade, link: ForeignKeyLink, low_watermark: Position) -> None:
        for number in event.transactions[~low_watermark.covers_each(event.origin, event.transactions)][:1].tolist():
            self._all[link.child].add(TransactionId(event.origin, number))
            if event.new is not None or link.parent == link.child:
                self._unrepeatable[link.child].add(TransactionId(event.origin, number))


Outdate = Callable[[str, TransactionId, str], None]


def merged_cascades(event: Cascade, routes: Mapping[str, Route], outdate: Outdate) -> Iterator[Cascade]:
    """`outdate` is called for each shard that the action may reach, but in which it cannot be carried out."""
    children = {link.child for link in (event.link, *event.onward)}
    being_read = {name: route for name in children if (route := routes.get(name)) and route.read_until is not None}
    covered = {name: it.copied.covers_each(event.origin, event.transactions) for name, it in being_read.items()}
    if (mixed := next((mask for mask in covered.values() if mask.any() and not mask.all()), None)) is not None:
        yield from merged_cascades(_only(event, mixed), routes, outdate)
        yield from merged_cascades(_only(event, ~mixed), routes, outdate)
        return
    last = TransactionId(event.origin, int(event.transactions[-1]))
    takers = children & routes.keys()
    for name, route in being_read.items():
        if covered[name].all():
            takers.remove(name)
        elif route.read_until and route.read_until.covers_each(event.origin, event.transactions).any():
            takers.remove(name)
            outdate(name, last, _REASON)
    followed = _followed(event, takers, routes)
    reached = {event.table}
    while more := {link.child for link in event.onward if link.parent in reached} - reached:
        reached |= more
    # A shard needs a re-read unless every way to it is followed.
    lost = {link.child for link in event.onward if link.parent in reached and link not in followed}
    for name in lost & takers:
        outdate(name, last, _REASON)
    if event.table in takers:
        route = routes[event.table]
        link = _merged_link(event.link, routes)
        yield replace(
            event,
            link=link,
            onward=tuple(_merged_link(onward, routes) for onward in followed),
            old=_labelled(event.old, link, route),
            new=None if event.new is None else _labelled(event.new, link, route),
        )


def _followed(event: Cascade, takers: set[str], routes: Mapping[str, Route]) -> list[ForeignKeyLink]:
    """Return the onward links that the apply side can follow, as the child's labels are those of the parent's rows."""

    def is_usable(link: ForeignKeyLink) -> bool:
        if link.child == link.parent:
            return True
        if link.child not in takers:
            return False
        parent = routes[link.parent]
        child = routes[link.child]
        is_beside = parent.shard.labels[0] == child.shard.labels[0] and TABLE_COLUMN not in child.merged.label_columns
        return is_beside and parent.read_until is None

    reached = {event.table} & takers
    while more := {link.child for link in event.onward if link.parent in reached and is_usable(link)} - reached:
        reached |= more
    return [link for link in event.onward if link.parent in reached and is_usable(link)]


def _merged_link(link: ForeignKeyLink, routes: Mapping[str, Route]) -> ForeignKeyLink:
    child = routes[link.child].merged
    parent = routes[link.parent].merged if link.parent in routes else None
    return replace(
        link,
        parent=parent.table.name if parent else "",
        referenced=(*child.label_columns, *(_spelled(parent, link.referenced) if parent else link.referenced)),
        child=child.table.name,
        columns=(*child.label_columns, *_spelled(child, link.columns)),
        labels=len(child.label_columns),
    )


def _spelled(merged: MergedTable, columns: tuple[str, ...]) -> list[str]:
    names = spellings(merged)
    return [names.get(name.casefold(), name) for name in columns]


def _labelled(values: pa.RecordBatch, link: ForeignKeyLink, child: Route) -> pa.RecordBatch:
    schema = child.merged.table.schema
    labels = child.shard.labels[: len(child.merged.label_columns)]
    columns = [*(pa.repeat(label, len(values)) for label in labels), *values.columns]
    typed = [column.cast(schema.field(name).type) for name, column in zip(link.columns, columns, strict=True)]
    return pa.RecordBatch.from_arrays(typed, names=list(link.columns))


def _only(event: Cascade, wanted: NDArray[np.bool_]) -> Cascade:
    return replace(
        event,
        old=event.old.filter(wanted),
        new=None if event.new is None else event.new.filter(wanted),
        transactions=event.transactions[wanted],
        sequence=event.sequence[wanted],
    )
