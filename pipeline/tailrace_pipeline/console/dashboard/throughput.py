"""How many rows each table's recent commits changed, from their `operationMetrics`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.log.log import Log
from tailrace.errors import TailraceError
from tailrace.warehouse.commit_notices import Notice
from tailrace.warehouse.warehouse import Warehouse

BARS = 30
BAR_SECONDS = 30
_MAX_COMMITS = 2000
_KINDS = {
    "inserted": ("numTargetRowsInserted",),
    "updated": ("numTargetRowsUpdated", "numUpdatedRows"),
    "deleted": ("numTargetRowsDeleted", "numDeletedRows"),
}


def row_changes(operation: str | None, metrics: Mapping[str, object]) -> dict[str, int]:
    """Return the numbers of changed rows by kind of change, without the kinds that have none."""
    kinds = _KINDS
    if operation != "OPTIMIZE" and not any(name in metrics for names in kinds.values() for name in names):
        kinds = {"inserted": ("numOutputRows",)}
    counts = {kind: [str(metrics.get(name, "")) for name in names] for kind, names in kinds.items()}
    totals = {kind: sum(int(text) for text in texts if text.isdecimal()) for kind, texts in counts.items()}
    return {kind: total for kind, total in totals.items() if total}


@dataclass(frozen=True)
class Chart:
    bars: Sequence[int]
    """The number of rows in each period, oldest first. The last period is not over yet."""

    @classmethod
    def of_all(cls, charts: Sequence["Chart"]) -> "Chart":
        return cls([sum(chart.bars[number] for chart in charts) for number in range(BARS)])

    @property
    def total(self) -> int:
        return sum(self.bars)

    @property
    def peak_per_second(self) -> float:
        return max(self.bars) / BAR_SECONDS

    def heights(self, tallest: int) -> list[float]:
        return [round(max(rows / max(self.bars) * tallest, 2), 1) if rows else 0 for rows in self.bars]


class Throughput:
    """Makes the charts. It remembers the commits that it has read, so that a refresh reads only new ones."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse
        self._known: dict[str, dict[int, tuple[float, int]]] = {}

    def chart(self, entry: TableEntry, latest_version: int, notice: Notice | None = None) -> Chart:
        """With the table's notice, an idle table is not opened."""
        if (
            notice
            and notice.version >= latest_version
            and notice.committed_at / 1000 < time.time() - BARS * BAR_SECONDS
        ):
            return Chart([0] * BARS)
        log = self._warehouse.open_table(entry).log
        known = self._known.get(entry.id, {})
        recent = {}
        bars = [0] * BARS
        first_bar = int(time.time() // BAR_SECONDS) - BARS + 1
        for version in range(latest_version, -1, -1)[:_MAX_COMMITS]:
            if (found := known.get(version) or self._read(log, version)) is None:
                break
            timestamp, rows = found
            recent[version] = found
            if (bar := int(timestamp // BAR_SECONDS) - first_bar) < 0:
                break
            bars[min(bar, BARS - 1)] += rows
        # Keep the earlier commits too, because a sink's chart may end before the table's latest version.
        oldest = (first_bar - 1) * BAR_SECONDS
        self._known[entry.id] = {version: it for version, it in known.items() if it[0] >= oldest} | recent
        return Chart(bars)

    def _read(self, log: Log, version: int) -> tuple[float, int] | None:
        try:
            commit = log.commit(version)
        except TailraceError:
            return None
        changes = row_changes(commit.info.get("operation"), commit.info.get("operationMetrics") or {})
        return commit.timestamp / 1000, sum(changes.values())
