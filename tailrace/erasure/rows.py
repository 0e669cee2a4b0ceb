"""Erasing the rows that a condition matches from one table.

1. Search all files of the table and its history. On a binlog table, refuse if one of the rows is still live.
2. Take the rows out of the latest version of both, by ordinary commits.
3. Commit that the earlier versions' files will be replaced. Then search the files that other writers have added in the
   meantime, and go back to step 2 if the latest version has one of the rows again.
4. Store the keys that sinks still need, and the plan. Replace the files, as `delta/maintenance/replacements.py` says.
5. Drop those files' statistics from the logs, and clear the copies outside the table.

Every old file is still there until the plan is stored, so a new search finds the same rows. From then on, the next
erasure of the table finishes the plan. Step 5 needs neither, and runs even if no row was found.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import sqlalchemy as sa

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.catalog.schema.sinks import SINK_TABLES
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.catalog.source_progress import SourceProgress
from tailrace.delta.log.features import require_writable
from tailrace.delta.log.retention import REPLACEMENTS
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.purge import purge
from tailrace.delta.maintenance.replacements import ErasedRows, close_versions, delete_originals
from tailrace.erasure import copies, plans
from tailrace.erasure.live_rows import delete_live, live_among
from tailrace.erasure.owed_deletes import release_keys, sinks_before, store_keys
from tailrace.erasure.plans import Erased
from tailrace.erasure.search import Condition, Place, Search
from tailrace.erasure.stores import Stores
from tailrace.errors import CommitConflict, NotFound, SqlError
from tailrace.ownership.leases import erasure_lease
from tailrace.stream.lifecycle import State
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.restore_pause import how_to_resume, is_paused
from tailrace.warehouse.warehouse import Warehouse

_ROUNDS = 20


@contextlib.contextmanager
def erasing(warehouse: Warehouse, entry: TableEntry) -> Iterator[tuple[Stores, Erased | None]]:
    """Yield the table's stores, and the report of an interrupted erasure that this has finished.

    It keeps other erasures away from the table, as two could undo each other's replacement of one file.
    """
    with erasure_lease(warehouse.catalog, entry.id).try_lock() as is_held:
        if not is_held:
            raise CommitConflict(f"Another erasure of {entry.full_name} is running.", "Try again when it has ended.")
        warehouse.storage.forget_all()
        stores = Stores(warehouse.open_table(entry))
        latest = stores.own.snapshot
        require_writable(latest.protocol, latest.metadata, stores.own.table.storage.location)
        if finished := plans.carry_out_plan(stores):
            stores.refresh()
        drafts = sorted(stores.own.drafts)
        yield stores, finished
        # A draft that has outlasted all this is what a crash has left of a file.
        delete_originals(stores.own.table, drafts)
        copies.announce_erasure(warehouse, entry)
        plans.delete_plan(stores.own.table.storage)
    release_keys(warehouse, entry)
    copies.clear_erased_caches(warehouse)
    copies.discard_console_results(warehouse)


def erase_rows(
    warehouse: Warehouse, entry: TableEntry, condition: Condition, user: str | None
) -> tuple[Erased, Erased | None]:
    """Return its report, and that of any interrupted erasure that it finished first."""
    with erasing(warehouse, entry) as (stores, finished):
        erased = _Erasure(warehouse, entry, stores, condition, user).run()
        stores.scrub_logs(with_conditions=entry.kind == TableKind.MANAGED)
    return erased, finished


class _Erasure:
    def __init__(
        self, warehouse: Warehouse, entry: TableEntry, stores: Stores, condition: Condition, user: str | None
    ) -> None:
        self._warehouse = warehouse
        self._entry = entry
        self._stores = stores
        self._user = user
        self._is_mirror = entry.kind == TableKind.BINLOG and not entry.dropped_at
        self._search = Search(stores, condition)
        self._deleted_at = -1
        """The version that deleted the last of the rows that were live in a managed table."""

    def run(self) -> Erased:
        if self._is_mirror:
            self._require_whole_table()
        self._search.run()
        if not self._search.found:
            return Erased()
        orphans = self._leave_latest_versions()
        found = {place: rows for place, rows in self._search.found.items() if self._is_named(place)}
        own = [self._stores.own.named[it.path] for it in found if it.store is self._stores.own]
        recorded = [self._stores.recorded.get(it.path, -1) for it in found if it.store is self._stores.history]
        last_in_feed = max([self._deleted_at, *recorded, *(named.last_in_feed for named in own)])
        behind = sinks_before(self._warehouse, self._entry, last_in_feed)
        if behind and self._search.key_count:
            table = self._stores.own
            store_keys(table.table, table.snapshot.metadata, self._search.keys(), last_in_feed, self._search.id)
        for store in self._stores:
            paths = [place.path for place in orphans if place.store is store]
            delete_originals(store.table, [*paths, *(REPLACEMENTS + path for path in paths)])
        versions = (min(it.first for it in own), max(self._deleted_at, *(it.last for it in own))) if own else None
        # An image in the history that no commit names is older than the table's log.
        sinks = self._sinks_since(min([*recorded, *(named.first for named in own)])) if found else ()
        untold = () if self._search.key_count else tuple(name for name in sinks if name in behind)
        report = Erased(len(found) + len(orphans), versions, sinks, untold)
        plans.store_plan(self._stores, found, report)
        plans.carry_out_plan(self._stores)
        return report

    def _leave_latest_versions(self) -> list[Place]:
        """Do steps 2 and 3. Return the files with such rows that no commit names, or ever will."""
        for _ in range(_ROUNDS):
            if self._is_mirror:
                self._refuse_live_rows()
            unnamed = [place for place in self._search.found if not self._is_named(place)]
            are_closed = [self._leave_latest_version(store, sweeps=bool(unnamed)) for store in self._stores]
            self._stores.refresh()
            self._search.run()
            if all(are_closed) and not any(place.path in place.store.snapshot.files for place in self._search.found):
                return [place for place in unnamed if not self._is_named(place)]
        raise CommitConflict(
            f"Other writers kept adding rows to {self._entry.full_name} that the condition matches.",
            "Stop them, or narrow the condition. Then run the statement again.",
        )

    def _leave_latest_version(self, store: Inventory, *, sweeps: bool) -> bool:
        """Return False if another writer came in between."""
        table = store.table
        snapshot = store.snapshot
        found = self._found_in(store)
        if live := live_among(table, snapshot, found):
            if not (deleted := delete_live(table, snapshot, live, self._user, self._require_listed)):
                return False
            snapshot = deleted
            self._deleted_at = deleted.version if store is self._stores.own else self._deleted_at
        snapshot = purge(table, snapshot, found, lambda _: False, self._user, self._require_listed)
        first = min((store.named[path].first for path in found if path in store.named), default=snapshot.version + 1)
        self._require_listed()
        close_versions(table, snapshot, first, "Erased rows from earlier versions", self._user, sweeps=sweeps)
        return True

    def _refuse_live_rows(self) -> None:
        """Queries and a replay go by the consistent point, which may be behind the table. So that counts too."""
        own = self._stores.own
        found = self._found_in(own)
        for snapshot in (own.snapshot, ConsistentReads(self._warehouse.catalog).latest(self._entry, own.table.log)):
            if live := live_among(own.table, snapshot, found):
                count = len(np.concatenate([rows.numbers for rows in live.values()]))
                rows = "1 row that still exists" if count == 1 else f"{count:,} rows that still exist"
                raise SqlError(
                    f"The condition matches {rows} at the source of {self._entry.full_name}, now or in an earlier"
                    " version. Nothing was erased.",
                    "Delete such rows at the source, run `tailrace sync`, and then run this statement again.",
                )

    def _require_whole_table(self) -> None:
        """Otherwise a row that the table lacks may well exist at the source."""
        entry = self._entry
        cause = f"{entry.full_name} cannot tell which rows still exist at its source"
        if is_paused(self._stores.own.snapshot.metadata):
            raise SqlError(f"{cause}: RESTORE has paused it.", how_to_resume(entry.full_name))
        status = SourceProgress(self._warehouse.catalog, entry.source_name).statuses().get(entry.stream_name)
        if status and (status.state is State.SNAPSHOTTING or status.incremental):
            raise SqlError(f"{cause}: it is being read.", "Run `tailrace sync`, and then this statement again.")

    def _require_listed(self) -> None:
        listed = self._warehouse.catalog.tables(dropped=bool(self._entry.dropped_at))
        if all(entry.id != self._entry.id for entry in listed):
            raise NotFound(f"{self._entry.full_name} was dropped or undropped meanwhile.", "Run the statement again.")

    def _found_in(self, store: Inventory) -> dict[str, ErasedRows]:
        return {place.path: rows for place, rows in self._search.found.items() if place.store is store}

    def _is_named(self, place: Place) -> bool:
        return self._stores.is_named(place.store, place.path)

    def _sinks_since(self, version: int) -> tuple[str, ...]:
        """Return the sinks that have got as far as this version, also those that have left the config."""
        catalog = self._warehouse.catalog
        with catalog.transaction() as connection:
            names = sorted(connection.scalars(sa.select(SINK_TABLES.c.sink).filter_by(table_id=self._entry.id)))
        positions = {name: SinkProgress(catalog, name).read().positions.get(self._entry.id) for name in names}
        return tuple(name for name, at in positions.items() if at and at.stamp and at[:2] > (version, 0))
