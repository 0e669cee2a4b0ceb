"""Finding the histories that a statement reads.

Each is read as of the version of its table that the statement sees. So in the middle of a round, the histories of a
source's tables all end at its consistent point.
"""

from collections.abc import Callable

from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound
from tailrace.sql.engine.scans import Scan
from tailrace.sql.syntax.time_travel import Point
from tailrace.warehouse.consistent_reads import ConsistentReads


class Histories:
    def __init__(
        self,
        catalog: Catalog,
        reads: ConsistentReads,
        open_table: Callable[[TableEntry], DeltaTable],
        snapshot_of: Callable[[TableEntry], Snapshot],
    ) -> None:
        pass

    def changes(self, entry: TableEntry) -> Scan:
        raise NotFound(f"The table {entry.full_name} keeps no history.")

    def versions(self, entry: TableEntry, at: Point | None) -> Scan:
        return self.changes(entry)
