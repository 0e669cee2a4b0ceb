"""A table's logged changes, as they are to a copy that has only the matching rows.

If the log has whole rows before and after each change, that is exact: an update that matches on one side only becomes a
delete or an insert. Otherwise it is unknown whether the copy has the row, so the changes become upserts, and a row that
does not match becomes a delete that has nothing but its key.

The log may also leave out values that an update did not change. The row is then looked up at the source, where it may
have changed again since. What is found is therefore used only where nothing else has the value: to evaluate the
condition, and to fill a row that the copy lacks. Any later change is also in the log, and is applied on top. A row that
is gone from the source, or no longer matches there, is not inserted, as a later change would take it out again.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.base.fingerprints import keys_of, same_rows, width_of
from tailrace.index.key_map import NONE, KeyMap, earlier_twins
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE, RowChanges, SourceTable
from tailrace_connectors.filtering.condition import ConditionFault
from tailrace_connectors.filtering.filters import Filter

Mask = NDArray[np.bool_]
LookUp = Callable[[pa.RecordBatch], pa.RecordBatch]
"""Takes keys, and returns the rows that the source has for them now."""


def is_whole(event: RowChanges) -> bool:
    return event.whole_before and not event.unchanged


def only(event: RowChanges, wanted: Mask) -> RowChanges:
    """Always a copy, as the padding of a slice's buffers may hold bytes of a neighbour that does not match."""
    return replace(
        event,
        rows=event.rows.filter(wanted),
        operations=event.operations[wanted],
        transactions=event.transactions[wanted],
        unchanged={name: mask[wanted] for name, mask in event.unchanged.items() if mask[wanted].any()},
        sequence=None if event.sequence is None else event.sequence[wanted],
    )


def exact_changes(event: RowChanges, rule: Filter) -> RowChanges:
    matches = rule.condition.matches(event.rows.select(rule.columns))
    crossing = np.flatnonzero((event.operations[:-1] == UPDATE_BEFORE) & (matches[:-1] != matches[1:]))
    operations = event.operations.copy()
    operations[crossing] = DELETE
    operations[crossing + 1] = INSERT
    return only(replace(event, operations=operations), matches)


class Upserts:
    """Works out the upserts for changes of a keyed table whose images may be partial."""

    def __init__(self, event: RowChanges, table: SourceTable, rule: Filter, look_up: LookUp | None) -> None:
        """A changelog-only table has no `look_up`."""
        self._event = event
        self._table = table
        self._rule = rule
        self._look_up = look_up
        self._rows = event.rows
        operations = event.operations
        self._nothing = np.zeros(len(operations), np.bool_)
        self._is_new = (operations == INSERT) | (operations == UPDATE)
        self._moves = self._nothing.copy()
        """Marks the new images of the updates that change a key."""
        if len(pairs := np.flatnonzero(operations[:-1] == UPDATE_BEFORE)):
            keys = pa.table(event.rows.select(table.key))
            self._moves[pairs + 1] = ~same_rows(keys.take(pairs), keys.take(pairs + 1))
        self._goes_by_key = set(rule.columns) <= set(table.key)
        self._found = self._nothing.copy()
        """Marks the images whose left-out values have been filled in from the source."""

    def changes(self) -> RowChanges:
        event = self._event
        logged = event.operations
        is_partial = self._left_out(self._rows.schema.names).any(axis=0)
        left_out = self._left_out([name for name in self._rule.columns if name not in self._table.key])
        is_open = left_out.any(axis=0) & self._is_new
        matches = self._evaluated(~is_open if self._goes_by_key else self._is_new & ~is_open)
        # An update that keeps the key and the condition's columns cannot bring a row in.
        keeps_verdict = (logged == UPDATE) & ~self._moves & (self._goes_by_key | left_out.all(axis=0))
        may_enter = self._is_new & ~keeps_verdict
        is_lacking = is_partial & may_enter & (self._moves | ~self._follows(matches & may_enter))
        if self._look_up:
            self._fill(is_open | (is_lacking & matches), self._look_up)
            matches |= self._evaluated(is_open & self._found)
            # The stored row under the old key may have been filled from a row that took that key later.
            matches &= ~(self._moves & is_partial) | self._found
        elif is_open.any():
            raise ConditionFault("Its messages leave out a column that it reads. REPLICA IDENTITY FULL prevents this.")
        is_kept = self._is_new & matches
        is_filled = is_kept & is_lacking & self._found
        operations = np.where(is_kept, logged, np.uint8(DELETE))
        is_dropped = (logged == UPDATE_BEFORE) & ~np.roll(self._moves, -1)
        if self._look_up:
            operations[is_filled | (is_kept & self._moves)] = INSERT
            is_dropped |= ~matches & ((logged == INSERT) | self._moves)
            is_partial &= ~self._moves
        else:  # A topic's row finds its left-out values under its old key.
            operations[:-1][(is_kept & self._moves)[1:]] = UPDATE_BEFORE
        if self._goes_by_key:
            is_dropped |= ~matches & ~is_open
        masks = {name: mask & is_kept & is_partial for name, mask in event.unchanged.items()}
        upserts = replace(
            event,
            rows=self._keys_alone(~is_kept & ~is_dropped),
            operations=operations,
            unchanged={name: mask for name, mask in masks.items() if mask.any()},
            whole_before=False,
            are_upserts=True,
        )
        return only(upserts, ~is_dropped)

    def _left_out(self, columns: list[str]) -> Mask:
        return np.array([self._event.unchanged.get(name, self._nothing) for name in columns] or [self._nothing])

    def _evaluated(self, wanted: Mask) -> Mask:
        matches = self._nothing.copy()
        matches[wanted] = self._rule.condition.matches(self._rows.select(self._rule.columns).filter(wanted))
        return matches

    def _follows(self, earlier: Mask) -> Mask:
        """Mark the images whose key's previous image is one of these, so that a busy row is filled only once."""
        if not self._event.unchanged:
            return self._nothing
        twins = earlier_twins(keys_of(self._rows, self._table.key))
        follows: Mask = (twins != NONE) & earlier[twins]
        return follows

    def _fill(self, wanted: Mask, look_up: LookUp) -> None:
        """Put the source's present values where these images left some out, if the row matches there."""
        if not wanted.any():
            return
        key = self._table.key
        sought = self._rows.select(key).filter(wanted)
        keys = keys_of(sought, key)
        present = look_up(sought.filter(earlier_twins(keys) == NONE))
        present = present.filter(self._rule.condition.matches(present.select(self._rule.columns)))
        index = KeyMap(width_of(present.schema, key))
        index.append(keys_of(present, key))
        places = np.full(len(wanted), NONE, np.int64)
        places[wanted] = index.latest(keys)
        self._found = places != NONE
        own = np.arange(len(wanted))
        for name, mask in self._event.unchanged.items():
            both = pa.concat_arrays([self._rows[name], present[name]])
            values = both.take(np.where(mask & self._found, len(own) + places, own))
            self._rows = self._rows.set_column(self._rows.schema.get_field_index(name), name, values)

    def _keys_alone(self, emptied: Mask) -> pa.RecordBatch:
        rows = self._rows
        if not emptied.any():
            return rows
        places = pa.array(np.arange(len(rows)), mask=emptied)
        columns = [rows[name] if name in self._table.key else pc.take(rows[name], places) for name in rows.schema.names]
        return pa.RecordBatch.from_arrays(columns, schema=rows.schema)
