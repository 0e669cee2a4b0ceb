"""Refusing to erase rows that still exist at a binlog table's source.

The table answers for its source if a running process has just brought it up to date, and it has no `where`. Otherwise
the source is asked too. A table that does not follow its source is refused, as it may lack the rows' last changes.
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
from tailrace.erasure.search import Place, Search
from tailrace.erasure.source_lookup import count_at_source
from tailrace.errors import SqlError, TailraceError
from tailrace.ownership.leases import role_lease, source_lease
from tailrace.stream.filter_marks import mark_of
from tailrace.stream.hidden_columns import revealed
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import SourceTable
from tailrace.stream.shards import MergedTable, ShardState, is_merged
from tailrace.stream.source_metadata import known_table
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.restore_pause import how_to_resume, is_paused
from tailrace.warehouse.signals import DISCOVERY, Signals
from tailrace.warehouse.warehouse import Warehouse

MAX_WAIT_SECONDS = 60.0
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
        self._is_current = False
        self._asked_keys: int | None = None
        """How many keys had been matched when the source was last asked."""
        self.has_begun = False
        """Whether the erasure has committed anything."""

    def await_present(self) -> None:
        """Return once the table is up to date, or raise an error if it cannot be."""
        entry = self._entry
        if is_paused(self._own.snapshot.metadata):
            raise self._unknown("RESTORE has paused it.", how_to_resume(entry.full_name))
        if self._await_capture():
            self._require_streaming()
            self._is_current = True
            return
        status = self._progress.statuses().get(entry.stream_name)
        self._synced_at = status.fresh_as_of(self._progress.position_only()) if status else None
        # Nothing more can arrive from a source that has left the config.
        if entry.source_name in self._warehouse.config.sources:
            self._require_running()
            self._require_streaming()

    def refuse_existing(self, search: Search) -> None:
        """Queries and a replay go by the consistent point, which may be behind the table. So that counts too."""
        own = self._own
        if blocked := self._shards_with(search, search.found, ShardState.BLOCKED):
            raise self._unknown(f"Its shard {blocked[0]} is blocked.", "Do what `tailrace status` says, and try again.")
        for snapshot in (own.snapshot, ConsistentReads(self._warehouse.catalog).latest(self._entry, own.table.log)):
            if not (live := live_among(own.table, snapshot, search.found_in(own))):
                continue
            places = {Place(own, path): rows for path, rows in live.items()}
            if kept := self._shards_with(search, places, ShardState.KEPT):
                raise SqlError(
                    f"The condition matches rows of the shard {kept[0]}, which {self._entry.full_name} has kept since"
                    f" the source dropped it. {self._outcome}.",
                    "Copy the shard's other rows to a managed table if you need them. Then add the shard to the"
                    " source's `exclude`, run `tailrace sync`, and run this statement again.",
                )
            raise self._existing(sum(len(rows.numbers) for rows in live.values()))
        if count := self._count_at_source(search):
            raise self._existing(count)

    def notes(self) -> Iterator[str]:
        """Yield what the table could not tell."""
        if self._synced_at:
            moment = f"{datetime.fromtimestamp(self._synced_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
            yield f"What the source has changed since the last sync, at {moment}, was not searched."
        if self._is_filtered() and not self._can_be_asked():
            yield "The source may still have rows that the table's `where` leaves out. They return if they match it."
        merged = self._merged()
        if merged and (blocked := sorted(it.table.name for it in merged.having(ShardState.BLOCKED))):
            yield f"These shards are blocked, so their latest changes were not searched: {', '.join(blocked)}."

    def _count_at_source(self, search: Search) -> int:
        """Count the rows that the source has although the table lacks them."""
        is_known = self._asked_keys == search.key_count or (self._is_current and not self._is_filtered())
        if is_known or not (self._can_be_asked() and (table := self._described())):
            return 0
        self._asked_keys = search.key_count
        try:
            return count_at_source(self._warehouse, self._entry.source_name, table, self._own.table.hasher, search)
        except TailraceError as error:
            why = "has a `where`" if self._is_filtered() else "is not being mirrored just now"
            error.cause = (
                f"{self._outcome}. {self._entry.full_name} {why}, so its source must say whether it still has the"
                f" rows. {error.cause}"
            )
            raise

    def _can_be_asked(self) -> bool:
        return isinstance(self._warehouse.config.sources.get(self._entry.source_name), DatabaseSourceConfig)

    def _is_filtered(self) -> bool:
        merged = self._merged()
        tables = [it.table for it in merged.shards.values()] if merged else [self._described()]
        return any(table and mark_of(revealed(table)) for table in tables)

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

    def _shards_with(self, search: Search, rows: Mapping[Place, ErasedRows], state: ShardState) -> list[str]:
        """Return the names of the shards in that state to which any of the rows belongs."""
        merged = self._merged()
        return sorted(it.table.name for it in search.shards_with(merged, merged.having(state), rows)) if merged else []

    def _described(self) -> SourceTable | None:
        known = known_table(self._entry.stream_name, self._own.table, self._own.snapshot)
        return known.table if known else None

    def _merged(self) -> MergedTable | None:
        table = self._described()
        return MergedTable.of(table) if table and is_merged(table) else None

    @property
    def _outcome(self) -> str:
        return "The erasure was left unfinished" if self.has_begun else "Nothing was erased"

    def _existing(self, count: int) -> SqlError:
        rows = "1 row that still exists" if count == 1 else f"{count:,} rows that still exist"
        return SqlError(
            f"The condition matches {rows} at the source of {self._entry.full_name}, now or in an earlier version."
            f" {self._outcome}.",
            "Delete such rows at the source, run `tailrace sync`, and then run this statement again.",
        )

    def _unknown(self, reason: str, remedy: str) -> SqlError:
        name = self._entry.full_name
        return SqlError(f"{self._outcome}, as {name} cannot tell which rows exist at its source. {reason}", remedy)


def _is_captured(catalog: Catalog, source: str) -> bool:
    """Behind Kafka, a processor holds the source's lease too."""
    if role_lease(catalog, source, "process").is_held():
        return role_lease(catalog, source, "capture").is_held()
    return source_lease(catalog, source).is_held()
