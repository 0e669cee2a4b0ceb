"""The apply side of a snapshot of a table's stale part.

The rest of the table streams meanwhile. The part's rows wait in a buffer, and so do the log's changes to the part. Once
the stream has passed the high watermark, those changes are applied over the rows. That gives the part as it is at the
stream's position, and one commit replaces the stored rows of the part with it. So the table is never ahead of the
stream, and after a crash the part is simply still stale.
"""

from tailrace.stream.conditions import Condition, Not
from tailrace.stream.messages import SnapshotEnd, SnapshotRows, SnapshotStart, StalePart
from tailrace_sinks.mirror.merge.net_changes import AdjustedKey, ReplicaDiverged
from tailrace_sinks.mirror.merge.parts import actions_inside
from tailrace_sinks.mirror.merge.pending import PendingChanges


class PartSnapshot:
    def __init__(self, start: SnapshotStart, stale: StalePart) -> None:
        self.start = start
        self.stale = stale
        self.rows = PendingChanges(start.table.schema, start.table.key)
        self.rows.empty_part(stale.rows)
        self.later = PendingChanges(start.table.schema, start.table.key)

    def add(self, message: SnapshotRows) -> None:
        if any(map(message.adjusted.get, self.start.table.key)):
            raise AdjustedKey
        self.rows.add_rows(message.rows)

    def overlaid(self, end: SnapshotEnd, shards: Condition | None = None) -> PendingChanges:
        """Return the changes that make the stored part equal to the source's, as upserts if the table has a key.

        With `shards`, only those were read, and the rest of the part is left as it is.
        """
        later = self.later
        if later.first_adjusted_key:
            raise AdjustedKey
        if later.first_partial_key_change and end.high_watermark.covers(later.first_partial_key_change):
            raise ReplicaDiverged("a key changed while it was read, and the log left out some of that row's values")
        if changes := later.buffer:
            if emptied := self.stale.rows if changes.replaces_table else changes.replaces_part:
                self.rows.empty_part(emptied)
            buffer = self.rows.buffer
            assert buffer
            buffer.replaces_part = self.stale.rows
            for images in changes.pieces():
                buffer.append(images)
                if changes.has_spilled:
                    buffer.spill()
        if shards and shards != self.stale.rows:
            self.rows.empty_part(Not(shards))
            assert self.rows.buffer
            self.rows.buffer.replaces_part = shards
        self.rows.actions = actions_inside(later.actions, shards)[0] if shards else []
        later.clear()
        return self.rows

    def abandon(self) -> None:
        self.rows.clear()
        self.later.clear()
