"""The files with one commit's part of a history."""

from typing import Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.delta.files.writer import FileWriter
from tailrace.delta.log.actions import Metadata
from tailrace.stream.source_commits import Numbers
from tailrace.warehouse.history import layout
from tailrace.warehouse.history.reading import History
from tailrace.warehouse.history.records import CLOCK_APPLICATION, SEQUENCE_APPLICATION
from tailrace_sinks.mirror.merge.stamps import Stamped

OPS: Final = layout.READ, layout.CREATED, layout.UPDATED, layout.BEFORE, layout.DELETED
READ, CREATED, UPDATED, BEFORE, DELETED = range(len(OPS))


class NewRows:
    def __init__(self, history: History, metadata: Metadata) -> None:
        """`metadata` is the history's, with the columns of the commit."""
        self._table = history.table
        # Statistics on every column would take a quarter of the time of writing. A compaction adds the others.
        key = [name for name in history.state.key or () if name in metadata.physical_names.values()]
        self._indexed = [layout.OP, layout.SOURCE_TIME, layout.SEQUENCE, layout.CLOCK, *key] if key else None
        self.files = FileWriter(history.table, metadata, indexed=self._indexed)
        self.sequence = history.snapshot.applications.get(SEQUENCE_APPLICATION, 0)
        self.clock = history.snapshot.applications.get(CLOCK_APPLICATION, 0)
        """The highest so far, of the whole history."""
        self.first_clock: int | None = None

    def restart(self) -> None:
        """Forget the rows so far."""
        self.files.discard()
        self.files = FileWriter(self._table, self.files.metadata, indexed=self._indexed)

    def add(self, rows: pa.Table, ops: NDArray[np.uint8], sequence: Numbers, stamped: Stamped) -> None:
        """Append rows, whose `ops` are indexes of OPS. A number or clock that is too low for its place is raised."""
        if not len(rows):
            return
        steps = np.arange(1, len(rows) + 1)
        sequence = np.maximum.accumulate(np.maximum(sequence - steps, self.sequence)) + steps
        clocks = np.maximum.accumulate(np.maximum(stamped.clocks, self.clock))
        self.sequence = int(sequence[-1])
        self.clock = int(clocks[-1])
        self.first_clock = self.first_clock or int(clocks[0])
        own = {
            layout.OP: pa.array(OPS).take(ops),
            layout.SOURCE_TIME: pa.array(stamped.times, layout.TIME),
            layout.TRANSACTION: stamped.transactions,
            layout.SEQUENCE: pa.array(sequence),
            layout.IS_SNAPSHOT: pa.array(stamped.are_snapshots),
            layout.CLOCK: pa.array(clocks, layout.TIME),
        }
        columns = [*map(own.__getitem__, layout.OWN_COLUMNS.names), *rows.columns]
        self.files.write(pa.Table.from_arrays(columns, schema=self.files.metadata.schema))
