"""Carrying out a table's foreign-key actions on its copy, each in its place among the logged rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.delta.files.reader import Reader
from tailrace.stream.conditions import Condition
from tailrace.stream.evaluation import columns_of
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE
from tailrace_sinks.mirror.foreign_keys.child_rows import ChildRowFinder, Logged
from tailrace_sinks.mirror.merge.foreign_key_action import ForeignKeyAction, Values, outcome
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.parts import inside
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer
from tailrace_sinks.mirror.merge.stamps import Emptying
from tailrace_sinks.mirror.table_writer import TableWriter

MAX_ROWS = 500_000
"""The most actions, and the most rows that they may reach, in one commit. Beyond that, a re-read is cheaper."""
_DEEPEST = 15
"""InnoDB allows a cascade to go this many levels deep."""
Row = dict[str, Any]


class CascadeExecutor:
    """Replays a table's logged changes and its foreign-key actions in their order, on a small model of the table.

    The model has only the rows that the actions may reach, and of a keyed table only the columns that matter. Each
    action changes the rows that refer to its parent at that point of the replay. Those changes become row images, which
    are put among the logged ones, so that the commit treats them as if the source had logged them.
    """

    def __init__(self, table: TableWriter) -> None:
        assert table.source_metadata
        self._table = table
        self._schema = table.snapshot.metadata.schema
        self.key = table.source_metadata.key
        self._actions = sorted(table.pending.actions, key=itemgetter(0))
        self._children = ChildRowFinder(table.name, self._schema, self.key, self._actions, MAX_ROWS)
        self._identity = self.key or self._schema.names
        self._rows: dict[Values, list[Row]] = defaultdict(list)
        self._by_value: dict[tuple[tuple[str, ...], Values], dict[int, Row]] = defaultdict(dict)
        self._images: list[tuple[int, int, Row]] = []
        self.changes: BufferedImages | None = None
        self.passed_on: list[ForeignKeyAction] = []
        """The actions that this table's changes set off in other tables."""

    def run(self) -> None:
        """Add the rows that the actions change to the table's pending rows. The actions are kept until the commit."""
        table = self._table
        buffer = self._table.pending.buffer
        # An inexact table may hold rows that were read after the action. Replaying a delete over those still gives the
        # right result. An action that gives rows a new parent, or cascades within the table, does not.
        for action in self._actions if not table.is_exact else ():
            walks = any(link.parent == link.child == table.name for link in action.onward)
            if (walks or action.moves_rows) and table.may_be_ahead_of(action.transaction):
                raise ReplicaDiverged("a foreign-key action moved its rows, or went from row to row, while it was read")
        with table.locked():
            reader = None if buffer and buffer.replaces_table else Reader(table.table, table.snapshot)
            stored, logged = self._children.find(reader, buffer)
        for row in stored:
            self._add(row)
        if buffer and buffer.replaces_part:
            self._empty(buffer.replaces_part)
        # If a logged row and an action have the same ordinal, the row comes first, because it set the action off.
        steps: Iterable[Emptying | Logged | ForeignKeyAction] = merge(
            table.pending.emptyings, logged, self._actions, key=itemgetter(0)
        )
        for step in steps:
            if isinstance(step, ForeignKeyAction):
                self._act(step, depth=1)
            elif isinstance(step, Emptying):
                self._empty(step.part)
            else:
                self._take_logged(step.operation, step.row)
        if self._images:
            self.changes = self._as_images()
            self._join(buffer, self.changes)

    def _empty(self, part: Condition | None) -> None:
        """A table with foreign keys has no partitions, so a part consists of shards, which the model's rows name."""
        rows = [row for twins in self._rows.values() for row in twins]
        if part and rows:
            labels = {name: [row[name] for row in rows] for name in columns_of(part)}
            rows = list(compress(rows, inside(pa.record_batch(labels), part))) if labels else []
        for row in rows:
            self._remove(row)

    def _take_logged(self, operation: int, row: Row) -> None:
        twins = self._rows.get(_values(row, self._identity))
        if twins and (self.key or operation in (DELETE, UPDATE_BEFORE)):
            self._remove(twins[-1])
        if operation in (INSERT, UPDATE):
            self._add(row)

    def _act(self, action: ForeignKeyAction, depth: int) -> None:
        link = action.link
        ordinal = action.ordinal
        matching = self._by_value.get((link.columns, action.old), {})
        for number, old in list(matching.items()):
            if depth > _DEEPEST:
                raise ReplicaDiverged("its foreign-key actions go deeper than the server allows")
            if number not in matching:  # A nested action has already changed this row.
                continue
            self._remove(old)
            new = None if action.new is None else old | dict(zip(link.columns, action.new, strict=True))
            if new is None:
                self._images.append((ordinal, DELETE, old))
            else:
                self._images += [(ordinal, UPDATE_BEFORE, old), (ordinal, UPDATE, new)]
                self._add(new)
            for further in self._set_off(action, old, new):
                if further.link.child == self._table.name:
                    self._act(further, depth + 1)
                else:
                    self.passed_on.append(further)

    def _set_off(self, action: ForeignKeyAction, old: Row, new: Row | None) -> Iterator[ForeignKeyAction]:
        for link in action.onward:
            if link.parent == self._table.name:
                before = _values(old, link.referenced)
                for after in outcome(link, before, None if new is None else _values(new, link.referenced)):
                    yield action._replace(link=link, old=before, new=after)

    def _add(self, row: Row) -> None:
        self._rows[_values(row, self._identity)].append(row)
        for columns in self._children.foreign_keys:
            self._by_value[columns, _values(row, columns)][id(row)] = row

    def _remove(self, row: Row) -> None:
        twins = self._rows[_values(row, self._identity)]
        del twins[next(index for index, twin in enumerate(twins) if twin is row)]
        for columns in self._children.foreign_keys:
            del self._by_value[columns, _values(row, columns)][id(row)]

    def _as_images(self) -> BufferedImages:
        ordinals, operations, rows = zip(*self._images, strict=True)
        codes = np.array(operations, np.uint8)
        others = [name for name in self._schema.names if name not in self._children.columns]
        unchanged = dict.fromkeys(others, codes == UPDATE) if UPDATE in operations else {}
        recorder = self._table.recorder
        sequence = recorder.sequencer.place_caused(ordinals) if recorder.is_on else np.array(ordinals)
        return BufferedImages(pa.RecordBatch.from_pylist(list(rows), self._schema), codes, unchanged, sequence)

    def _join(self, logged: RowBuffer | None, changes: BufferedImages) -> None:
        joined = RowBuffer(self._schema, self.key)
        done = 0
        ordinals = np.asarray(changes.sequence)
        joined.whole_before = not self.key
        joined.replaces_table = bool(logged and logged.replaces_table)
        joined.replaces_part = logged.replaces_part if logged else None
        for piece in logged.pieces() if logged else ():
            own = np.broadcast_to(piece.sequence, len(piece.rows))
            stop = max(done, int(np.searchsorted(ordinals, own[-1])))
            joined.append(_interleaved(changes.part(done, stop), piece._replace(sequence=own)))
            done = stop
            if logged and logged.has_spilled:
                joined.spill()
        joined.append(changes.part(done, len(ordinals)))
        if logged:
            logged.close()
        self._table.pending.buffer = joined


def _values(row: Row, columns: Sequence[str]) -> Values:
    return tuple(map(row.__getitem__, columns))


def _interleaved(caused: BufferedImages, logged: BufferedImages) -> BufferedImages:
    if not len(caused.rows):
        return logged
    sequence = np.concatenate([logged.sequence, caused.sequence])
    order = np.argsort(sequence, kind="stable")

    def left_out(name: str) -> Any:
        return np.concatenate(
            [part.unchanged.get(name, np.zeros(len(part.rows), np.bool_)) for part in (logged, caused)]
        )

    return BufferedImages(
        pa.concat_batches([logged.rows, caused.rows]).take(order),
        np.concatenate([logged.operations, caused.operations])[order],
        {name: left_out(name)[order] for name in {*logged.unchanged, *caused.unchanged}},
        sequence[order],
    )
