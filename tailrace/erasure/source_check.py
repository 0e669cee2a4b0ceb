"""Refusing to erase rows that still exist at a binlog table's source.

A statement has no connection to the source, so it goes by the table. That is sound only if the table follows its source
and is up to date. A row that it has yet to mirror would also be missed by the search, and arrive after the erasure.
"""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from tailrace.base.timers import Deadline
from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.replacements import ErasedRows
from tailrace.erasure.live_rows import live_among
from tailrace.erasure.search import Search
from tailrace.errors import SqlError
from tailrace.ownership.leases import role_lease, source_lease
from tailrace.stream.filter_marks import mark_of
from tailrace.stream.hidden_columns import revealed
from tailrace.stream.lifecycle import State
from tailrace.stream.shards import MergedTable, ShardState, is_merged
from tailrace.stream.source_metadata import known_table
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.restore_pause import how_to_resume, is_paused
from tailrace.warehouse.signals import DISCOVERY, Signals
from tailrace.warehouse.warehouse import Warehouse

MAX_WAIT_SECONDS = 60.0
MAX_AGE_SECONDS = 15 * 60.0
"""While no process mirrors the source, its last sync must be as recent as this."""
_POLL_SECONDS = 0.05
_SYNC_FIRST = "Run `tailrace sync`, and then this statement again."


class SourceCheck:
    def __init__(self, warehouse: Warehouse, entry: TableEntry, own: Inventory) -> None:
        self._warehouse = warehouse
        self._entry = entry
        self._own = own
        self._progress = SourceProgress(warehouse.catalog, entry.source_name)
        self._synced_at: float | None = None
        """Set if no process mirrors the source: the time up to which the table has its changes."""

    def await_present(self) -> None:
        """Return once the table is up to date, or raise an error if it cannot be."""
        entry = self._entry
        if is_paused(self._own.snapshot.metadata):
            raise self._unknown("RESTORE has paused it.", how_to_resume(entry.full_name))
        if self._await_capture():
            self._require_streaming()
            return
        status = self._progress.statuses().get(entry.stream_name)
        self._synced_at = status.fresh_as_of(self._progress.position_only()) if status else None
        # Nothing more can arrive from a source that has left the config.
        if config := self._warehouse.config.sources.get(entry.source_name):
            self._require_running()
            self._require_streaming()
            age = time.time() - (self._synced_at or time.time())
            if isinstance(config, DatabaseSourceConfig) and age > MAX_AGE_SECONDS:
                raise self._unknown(f"It was last synced {age / 60:,.0f} minutes ago.", _SYNC_FIRST)

    def refuse_existing(self, search: Search, found: Mapping[str, ErasedRows]) -> None:
        """Queries and a replay go by the consistent point, which may be behind the table. So that counts too."""
        own = self._own
        if blocked := self._shards_with(search, found, ShardState.BLOCKED):
            raise self._unknown(f"Its shard {blocked[0]} is blocked.", "Do what `tailrace status` says, and try again.")
        for snapshot in (own.snapshot, ConsistentReads(self._warehouse.catalog).latest(self._entry, own.table.log)):
            if not (live := live_among(own.table, snapshot, found)):
                continue
            if kept := self._shards_with(search, live, ShardState.KEPT):
                raise SqlError(
                    f"The condition matches rows of the shard {kept[0]}, which {self._entry.full_name} has kept since"
                    " the source dropped it. Nothing was erased.",
                    "Copy the shard's other rows to a managed table if you need them. Then add the shard to the"
                    " source's `exclude`, run `tailrace sync`, and run this statement again.",
                )
            count = sum(len(rows.numbers) for rows in live.values())
            rows = "1 row that still exists" if count == 1 else f"{count:,} rows that still exist"
            raise SqlError(
                f"The condition matches {rows} at the source of {self._entry.full_name}, now or in an earlier"
                " version. Nothing was erased.",
                "Delete such rows at the source, run `tailrace sync`, and then run this statement again.",
            )

    def notes(self) -> Iterator[str]:
        """Yield what the table could not tell."""
        if self._synced_at:
            moment = f"{datetime.fromtimestamp(self._synced_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
            yield f"What the source has changed since the last sync, at {moment}, was not searched."
        known = known_table("", self._own.table, self._own.snapshot)
        merged = self._merged()
        tables = [it.table for it in merged.shards.values()] if merged else [known.table] if known else []
        if any(mark_of(revealed(table)) for table in tables):
            yield "The source may still have rows that the table's `where` leaves out. They return if they match it."
        if merged and (blocked := sorted(it.table.name for it in merged.having(ShardState.BLOCKED))):
            yield f"These shards are blocked, so their latest changes were not searched: {', '.join(blocked)}."

    def _await_capture(self) -> bool:
        """Have the process that mirrors the source catch up. Return False if there is none."""
        catalog = self._warehouse.catalog
        if not _is_captured(catalog, self._entry.source_name):
            return False
        signals = Signals(self._warehouse, self._entry.source_name)
        # The mirror commits just after it answers a signal. So the second answer shows that the first commit is made.
        asked = signals.ask([DISCOVERY, DISCOVERY], None)
        deadline = Deadline(MAX_WAIT_SECONDS)
        try:
            while not set(asked).isdisjoint(signals.unanswered()):
                if not _is_captured(catalog, self._entry.source_name):
                    return False
                self._require_running()
                if deadline.has_passed:
                    raise self._unknown("It is far behind.", _SYNC_FIRST)
                time.sleep(_POLL_SECONDS)
        finally:
            signals.withdraw(asked)
        return True

    def _require_running(self) -> None:
        source = self._entry.source_name
        pauses = self._progress.pauses
        of_table = pauses.on(PauseKind.TABLE, f"{source}.{self._entry.stream_name}")
        if obstacle := pauses.on(PauseKind.SOURCE, source) or of_table or self._progress.fault():
            raise self._unknown(obstacle.reason, obstacle.remedy)

    def _require_streaming(self) -> None:
        status = self._progress.statuses().get(self._entry.stream_name)
        if status and status.state in (State.BLOCKED, State.PAUSED):
            raise self._unknown(f"It is {status.state}. {status.reason}", status.remedy)
        known = known_table("", self._own.table, self._own.table.log.snapshot())
        if not (status and status.state is State.STREAMING and known and not known.table.stale):
            raise self._unknown("It has yet to be read in full.", _SYNC_FIRST)

    def _shards_with(self, search: Search, rows: Mapping[str, ErasedRows], state: ShardState) -> list[str]:
        """Return the names of the shards in that state to which any of the rows belongs."""
        if not ((merged := self._merged()) and (shards := merged.having(state))):
            return []
        labels = search.values_in(rows, merged.label_columns)
        return sorted(it.table.name for it in shards if it.labels[: len(merged.label_columns)] in labels)

    def _merged(self) -> MergedTable | None:
        known = known_table("", self._own.table, self._own.snapshot)
        return MergedTable.of(known.table) if known and is_merged(known.table) else None

    def _unknown(self, reason: str, remedy: str) -> SqlError:
        name = self._entry.full_name
        return SqlError(f"Nothing was erased, as {name} cannot tell which rows exist at its source. {reason}", remedy)


def _is_captured(catalog: Catalog, source: str) -> bool:
    """Behind Kafka, a processor holds the source's lease too."""
    if role_lease(catalog, source, "process").is_held():
        return role_lease(catalog, source, "capture").is_held()
    return source_lease(catalog, source).is_held()
