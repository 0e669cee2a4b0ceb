"""Turns staged rows events into the stream's messages: one table at a time, and in log order within each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.stream.messages import Cascade, RowChanges, SourceTable, Truncate, UnloggedChange
from tailrace.stream.positions import TransactionId
from tailrace_connectors.mysql.binlog.cascades import CascadeBuilder
from tailrace_connectors.mysql.binlog.log_order import RowSequence
from tailrace_connectors.mysql.binlog.table_filter import TableFilter
from tailrace_connectors.mysql.binlog.table_groups import ALONE
from tailrace_connectors.mysql.client.wire import Buffer
from tailrace_connectors.mysql.events.event_parser import Records
from tailrace_connectors.mysql.rows.layout import DecodedImages, RowLayout
from tailrace_connectors.mysql.rows.partial_images import Mask
from tailrace_connectors.mysql.schema.triggers import Triggers
from tailrace_connectors.source import SharedChanges

Event = RowChanges | Truncate | UnloggedChange | Cascade
Indexes = NDArray[np.int64]

_MISFIT = "rows were logged with other columns than the table was read with"
_UNNAMED = "rows were logged without binlog_row_metadata=FULL, or with an unknown type"


class ControlEvent(NamedTuple):
    entry: int
    """The event comes before the rows of this entry."""
    event: Truncate | UnloggedChange


class BatchBuilder:
    """Builds the events of one batch.

    The entries are grouped by layout, so that a kernel decodes all of a table's rows at once however the transactions
    interleave. Cascades come first. Each table's rows are then cut wherever a control event falls, which keeps the
    log's order within the table. Rows that cannot be applied become an `UnloggedChange`, which has the table re-read.
    """

    def __init__(
        self, table_filter: TableFilter, triggers: Triggers, staged: Buffer, entries: Records, origins: list[str]
    ) -> None:
        self._triggers = triggers
        self._table_filter = table_filter
        self._staged = staged
        self._entries = entries
        self._origins = origins
        self._control_events: dict[str, list[ControlEvent]] = defaultdict(list)
        self._sequence = RowSequence(entries)
        self._explained: set[tuple[str, TransactionId]] = set()

    def events(self, control_events: list[ControlEvent]) -> Iterator[Event]:
        for control in control_events:
            self._add(control)
        readable: dict[str, list[Indexes]] = defaultdict(list)
        groups = self._table_filter.groups
        groups.update(self._table_filter.layouts, self._table_filter.foreign_keys)
        layouts = self._entries["layout"]
        order = np.argsort(layouts, kind="stable")
        for layout, indexes in self._runs(order[groups.has_children[layouts[order]]]):
            yield from self._cascades(layout, indexes)
        group_of = self._group_of_each()
        for group in np.unique(group_of[group_of != ALONE]).tolist():
            yield from self._shared(np.flatnonzero(group_of == group))
        for layout, indexes in self._runs(order[group_of[order] == ALONE]):
            if layout.table and layout.fits:
                readable[layout.table.name].append(indexes)
            elif layout.table:
                self._add_unlogged([layout.table.name], indexes, _MISFIT if layout.names else _UNNAMED)
        for name in sorted({*readable, *self._control_events}):
            waiting: list[ControlEvent] = []
            self._enqueue(name, waiting)
            if name in readable:
                for layout, indexes in self._runs(np.sort(np.concatenate(readable[name]), kind="stable")):
                    assert layout.table
                    for decoded in layout.decode(self._staged, self._entries.take(indexes)):
                        yield from self._interleave(layout, layout.table, decoded, indexes[decoded.entries], waiting)
            yield from (control.event for control in reversed(waiting))

    def _group_of_each(self) -> Indexes:
        """Return the group of each entry. A table is decoded alone if the batch has anything but whole rows of it."""
        groups = self._table_filter.groups
        entries = self._entries
        if not groups.allowed.by_table or _changes(entries["origin"]):
            return np.full(len(entries), ALONE)
        tables = groups.tables[entries["layout"]]
        group_of: Indexes = groups.groups[entries["layout"]]
        last_group = np.full(len(groups.names), ALONE)
        last_group[tables] = group_of
        is_odd = (group_of == ALONE) | (entries["whole"] == 0) | (last_group[tables] != group_of)
        interrupted = [groups.table_numbers.get(name, -1) for name in self._control_events]
        group_of[np.isin(tables, np.append(tables[is_odd], interrupted))] = ALONE
        return group_of

    def _shared(self, indexes: Indexes) -> Iterator[SharedChanges]:
        groups = self._table_filter.groups
        layouts = self._entries["layout"]
        layout = self._table_filter.layouts[layouts[indexes[0]]]
        assert layout.table
        for decoded in layout.decode(self._staged, self._entries.take(indexes)):
            row_entries = indexes[decoded.entries]
            (changes,) = self._interleave(layout, layout.table, decoded, row_entries, [])
            assert isinstance(changes, RowChanges)
            tables, owners = np.unique(groups.tables[layouts[row_entries]], return_inverse=True)
            yield SharedChanges.of(changes, groups.names[tables].tolist(), owners)

    def _enqueue(self, table: str, waiting: list[ControlEvent]) -> None:
        """Add the table's new control events to `waiting`, which has the next one last."""
        merged = [*reversed(waiting), *self._control_events.pop(table, ())]
        waiting[:] = sorted(merged, key=lambda control: control.entry)[::-1]

    def _runs(self, indexes: Indexes) -> Iterator[tuple[RowLayout, Indexes]]:
        """Cut the entries wherever the layout changes."""
        layouts = self._entries["layout"][indexes]
        if len(indexes):
            for start, end in pairwise([0, *_changes(layouts), len(indexes)]):
                yield self._table_filter.layouts[layouts[start]], indexes[start:end]

    def _interleave(
        self,
        layout: RowLayout,
        table: SourceTable,
        decoded: DecodedImages,
        row_entries: Indexes,
        waiting: list[ControlEvent],
    ) -> Iterator[Event]:
        """Cut the rows wherever the origin changes or a control event falls, and drop those that cannot be applied."""
        rows, missing = layout.rows(decoded, table)
        adjusted = layout.adjusted(decoded.cells, table.key)
        origins = self._entries["origin"][row_entries]
        numbers = self._entries["number"][row_entries]
        sequence = self._sequence.of(row_entries)
        has_parents = bool(self._table_filter.foreign_keys.to_parents(layout.name))
        cuts = {0, len(rows), *_changes(origins)}
        skipped = np.zeros(len(rows), np.bool_)
        for reason, unknown in (*missing.unknown.items(), *self._doubtful_diffs(layout, decoded)):
            causes = np.unique(row_entries[unknown])
            self._add_unlogged([table.name], causes, reason)
            self._enqueue(table.name, waiting)
            skipped |= np.isin(row_entries, causes)
            cuts.update(_changes(skipped))
        if waiting:
            cuts.update(np.searchsorted(row_entries, [control.entry for control in waiting]).tolist())
        for start, end in pairwise(sorted(cuts)):
            while waiting and waiting[-1].entry <= row_entries[start]:
                yield waiting.pop().event
            if skipped[start]:
                continue
            counts = ((name, int(marked[start:end].sum())) for name, marked in adjusted.items())
            yield RowChanges(
                table.name,
                rows[start:end],
                decoded.operations[start:end],
                self._origins[origins[start]],
                numbers[start:end],
                whole_before=missing.partial_before is None or not missing.partial_before[start:end].any(),
                unchanged={name: mask[start:end] for name, mask in missing.unchanged.items() if mask[start:end].any()},
                adjusted={name: count for name, count in counts if count},
                sequence=sequence[start:end],
                has_parents=has_parents,
            )

    def _doubtful_diffs(self, layout: RowLayout, decoded: DecodedImages) -> Iterator[tuple[str, Mask]]:
        for column, rows in decoded.diffs.items():
            if reason := self._triggers.doubt(layout.name, layout.names[column]):
                yield reason, rows

    def _cascades(self, layout: RowLayout, indexes: Indexes) -> Iterator[Cascade]:
        def doubt(tables: Iterable[str], causes: Indexes, why: str) -> None:
            self._add_unlogged(
                tables, causes, f"a foreign-key action may have followed a change in {layout.name[1]}, {why}"
            )

        return CascadeBuilder(self._table_filter, layout, self._entries, self._origins, doubt).of(self._staged, indexes)

    def _add_unlogged(self, tables: Iterable[str], causes: Indexes, reason: str) -> None:
        for table in tables:
            for entry in causes.tolist():
                record = self._entries[entry]
                transaction = TransactionId(self._origins[record["origin"]], int(record["number"]))
                self._add(ControlEvent(entry, UnloggedChange(table, transaction, reason)))

    def _add(self, control: ControlEvent) -> None:
        """Keep a control event, unless its table must already be re-read for that transaction."""
        subject = (control.event.table, control.event.transaction)
        if subject not in self._explained:
            self._control_events[control.event.table].append(control)
        if isinstance(control.event, UnloggedChange):
            self._explained.add(subject)


def _changes(values: NDArray[np.int64] | NDArray[np.bool_]) -> list[int]:
    """The indexes of the values that differ from the one before."""
    indexes: list[int] = ((values[1:] != values[:-1]).nonzero()[0] + 1).tolist()
    return indexes
