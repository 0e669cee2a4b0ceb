"""Finding the histories that a statement reads.

Each is read as of the version of its table that the statement sees. So in the middle of a round, the histories of a
source's tables all end at its consistent point.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.sql.engine.history.coverage import no_history, periods_of_stopped, require_covered
from tailrace.sql.engine.history.scans import ChangeScan, VersionScan
from tailrace.sql.engine.scans import Scan
from tailrace.sql.syntax.time_travel import Point
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.history.reading import History, open_history
from tailrace.warehouse.history.withheld import shown_history
from tailrace.warehouse.restore_pause import is_paused


class Histories:
    def __init__(
        self,
        catalog: Catalog,
        reads: ConsistentReads,
        open_table: Callable[[TableEntry], DeltaTable],
        snapshot_of: Callable[[TableEntry], Snapshot],
    ) -> None:
        self._catalog = catalog
        self._reads = reads
        self._open_table = open_table
        self._snapshot_of = snapshot_of
        self._history_of = cache(self._open_history)

    def changes(self, entry: TableEntry) -> Scan:
        return ChangeScan(self._history_of(entry))

    def versions(self, entry: TableEntry, at: Point | None) -> Scan:
        """Return the rows at that time of the source, or without one all versions."""
        assert at is None or isinstance(at, datetime)
        history = self._history_of(entry)
        if at is not None:
            is_in_point = self._reads.version_in_point(entry) is not None
            streams = is_in_point and not is_paused(self._snapshot_of(entry).metadata)
            periods = history.periods if streams else periods_of_stopped(history, entry, self._catalog)
            require_covered(entry.full_name, periods, at)
        return VersionScan(history, at)

    def _open_history(self, entry: TableEntry) -> History:
        table = self._open_table(entry)
        snapshot = self._snapshot_of(entry)
        if (history := open_history(table, snapshot)) is None:
            raise no_history(entry)
        return shown_history(table, history, snapshot.metadata)
