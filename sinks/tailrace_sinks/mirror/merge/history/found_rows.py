"""The history's part of a commit that does not come from the log's row changes, such as that of a snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tailrace.delta.files.reader import Reader
from tailrace.delta.log.log import Commit
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData
from tailrace.stream.source_metadata import known_table
from tailrace.stream.source_stamps import SourceStamp
from tailrace.stream.withheld_columns import Heir
from tailrace.warehouse.history import differences, layout
from tailrace.warehouse.history.converting import ConvertingReader
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import State, recorded_version
from tailrace_sinks.mirror.merge.history.new_rows import OPS, NewRows
from tailrace_sinks.mirror.merge.history.sequencer import Sequencer
from tailrace_sinks.mirror.merge.stamps import Stamped


class Occasion(NamedTuple):
    """What the history must know of a commit, and cannot see in it."""

    stopped_at: int | None = None
    """Set for the commits of a snapshot: the source's time up to which the table had followed the log before."""
    completes: bool = False
    """Whether the table holds what its source does after this commit, and goes on with the log."""


@dataclass(frozen=True)
class FoundRows:
    """The rows come from the commit's change feed.

    If the history no longer replays to the table, as after it was off or after a RESTORE, the two are compared instead.
    That waits for the end of a snapshot if it can, so that the history does not show the states in between.
    """

    history: History
    sequencer: Sequencer
    table: DeltaTable
    commit: Commit
    later: Snapshot
    """The table after the commit."""
    rows: NewRows
    heirs: Mapping[str, Heir]

    def add(self, state: State, occasion: Occasion, retyped: Sequence[str]) -> State:
        """Write the rows, and return the history's state after them."""
        known = known_table("", self.table, self.later)
        assert known
        described = known.table
        rows = self.rows
        found_at = SourceStamp.of(self.commit).time or self.sequencer.now()
        if recorded_version(self.history.snapshot) != recorded_version(self.later):
            state = state.complete_until(rows.clock)
        elif occasion.stopped_at is not None:
            state = state.complete_until(max(occasion.stopped_at, rows.clock))
        elif described.stale or not state.is_level:
            state = state.complete_until(max(found_at, rows.clock))
        if not state.is_on:
            return state

        is_empty = not self.history.snapshot.files
        key = tuple(self.later.metadata.physical_names[name] for name in described.key)
        state = replace(state, key=key if state.key == key or is_empty else ())
        completes = occasion.completes and not described.stale
        if not is_empty and not self._keeps_a_column():
            # Another table has taken the name. In its columns, the earlier rows would be nothing but NULL.
            state = replace(state, periods=())
        # The feed would take rows away with other values than the history has. A replay by whole rows, as after a
        # later change of the key, would then keep them.
        if state.key and not (state.is_level or completes or is_empty):
            return state
        if not (state.is_level and self._add_from_feed(described.key, found_at)):
            self._add_difference(described.key, retyped, found_at)
            state = replace(state, is_level=True)

        awaits_first_change = described.changelog_prefix and not (self.later.files or state.periods)
        if completes and not (state.is_complete or awaits_first_change):
            rows.clock = max(rows.clock, found_at)
            state = state.complete_from(rows.clock)
        return state

    def _keeps_a_column(self) -> bool:
        """A retyped column keeps only its name, and a renamed one only its physical name."""
        earlier = self.history.snapshot.metadata.physical_names
        later = self.later.metadata.physical_names
        return any(name in later or earlier[name] in later.values() for name in self.history.columns)

    def _add_from_feed(self, key: Sequence[str], found_at: int) -> bool:
        """Return False if the feed cannot be read, because the commit is a re-read that replaces damaged files."""
        try:
            self._write(differences.of_commit(self.commit, Reader(self.table, self.later), key), found_at)
        except DamagedData:
            self.rows.restart()
            return False
        return True

    def _add_difference(self, key: Sequence[str], retyped: Sequence[str], found_at: int) -> None:
        stored = self.history.table
        latest = History(stored, stored.log.refresh(self.history.snapshot))
        kept = ConvertingReader(latest, self.rows.files.metadata, retyped, self.heirs)
        found = differences.between(kept, History(stored, kept.snapshot).key, Reader(self.table, self.later), key)
        self._write(found, found_at)

    def _write(self, found: differences.Found, found_at: int) -> None:
        transaction = SourceStamp.of(self.commit).transaction
        for op, part in found:
            count = len(part)
            # The rows of a partition that a logged statement dropped are true deletes.
            is_logged = transaction is not None and op == layout.DELETED
            stamped = Stamped(
                np.full(count, found_at),
                np.full(count, max(found_at, self.sequencer.clock)),
                np.full(count, not is_logged),
                pa.chunked_array([pa.repeat(pa.scalar(transaction, pa.string()), count)]),
            )
            first = self.sequencer.reserve(count)
            self.rows.add(part, np.full(count, OPS.index(op), np.uint8), np.arange(first, first + count), stamped)
