"""How a sink learns of new commits and tables, at a cost that does not grow with the number of idle tables."""

import time
from collections import deque
from collections.abc import Collection, Iterator

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.change_counters import COMMITS, TABLE_LIST, read_counters
from tailrace.delta.cdf.cursor import FeedPosition
from tailrace.delta.log.folder import FOLDER, commit_name
from tailrace.errors import StorageError
from tailrace.warehouse.commit_notices import Notice
from tailrace.warehouse.warehouse import Warehouse

_PROBE_SECONDS = 0.02
_REMOTE_PROBE_SECONDS = 120.0
"""The time between two probes, whatever the number of tables."""


class CommitWatcher:
    """Follows the catalog's commit notices. It also probes the logs in turn, to find the commits that have none."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._notices: dict[str, Notice] = {}
        self._sequence: int | None = None
        self.table_list = 0
        """A number that changes whenever a table is made, renamed, dropped or purged."""
        self._unprobed = deque[str]()
        self._probed_until = time.monotonic()

    def poll(self) -> Collection[str]:
        """Return the ids of the tables whose notices have changed since the last call."""
        counters = read_counters(self._warehouse.catalog.database)
        self.table_list = counters[TABLE_LIST]
        seen = self._sequence
        if counters[COMMITS] == seen:
            return ()
        # A catalog that was put back from a backup counts from a lower number.
        changed = self._warehouse.notices.read(seen if seen and seen < counters[COMMITS] else 0)
        self._notices |= changed
        self._sequence = counters[COMMITS]
        return changed.keys()

    def notice_of(self, table_id: str) -> Notice:
        return self._notices.get(table_id, Notice())

    def is_level(self, table_id: str, position: FeedPosition | None) -> bool:
        """Whether a sink at this position has the very commit that the table's notice names."""
        notice = self.notice_of(table_id)
        if position is None or position.in_snapshot or position.passed or notice.version < 0:
            return False
        return position.version == notice.version + 1 and position.stamp in (0, notice.committed_at)

    def due_for_probe(self, table_ids: Collection[str]) -> Iterator[str]:
        """Yield the tables whose turn has come, each at most once. Some may no longer be among `table_ids`."""
        pause = _REMOTE_PROBE_SECONDS if self._warehouse.storage.is_remote else _PROBE_SECONDS
        now = time.monotonic()
        if count := int((now - self._probed_until) / pause):
            self._probed_until = now
        for _ in range(min(count, len(table_ids))):
            self._unprobed = self._unprobed or deque(table_ids)
            yield self._unprobed.popleft()

    def may_have(self, entry: TableEntry, version: int) -> bool:
        try:
            return bool(self._warehouse.storage.existing([f"{entry.folder}/{FOLDER}/{commit_name(version)}"]))
        except StorageError:  # Reading the table reports it.
            return True
