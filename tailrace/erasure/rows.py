"""Erasing the rows that a condition matches from one table.

1. On a binlog table, wait for any daemon to catch up. Search all files of the table and its history, and refuse if one
   of the rows still exists at the source.
2. Take the rows out of the latest version of both, by ordinary commits.
3. Commit that the earlier versions' files will be replaced. Then search the files that other writers have added in the
   meantime, and go back to step 2 if those have any of the rows.
4. Store the keys that sinks still need, and the plan. Replace the files, as `delta/maintenance/replacements.py` says.
5. Drop those files' statistics from the logs, and clear the copies outside the table.

Every old file is still there until the plan is stored, so a new search finds the same rows. From then on, the next
erasure of the table finishes the plan. Step 5 needs neither, and runs even if no row was found.
"""

import contextlib
import time
from collections.abc import Iterator

import sqlalchemy as sa
from msgspec.structs import replace

from tailrace.base.retries import retrying
from tailrace.catalog.catalog import Catalog, TableEntry, TableKind
from tailrace.catalog.schema.sinks import SINK_TABLES
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.delta.log.features import require_writable
from tailrace.delta.log.retention import REPLACEMENTS, Vacuumed
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.purge import purge
from tailrace.delta.maintenance.replacements import close_versions, delete_originals
from tailrace.erasure import copies, plans
from tailrace.erasure.live_rows import delete_live, live_among
from tailrace.erasure.owed_deletes import release_keys, sinks_before, store_keys
from tailrace.erasure.plans import Erased
from tailrace.erasure.search import Condition, Place, Search
from tailrace.erasure.source_check import SourceCheck
from tailrace.erasure.stores import Stores
from tailrace.erasure.treatments import treatments_in
from tailrace.errors import CommitConflict, NotFound
from tailrace.ownership.leases import erasure_lease
from tailrace.warehouse.warehouse import Warehouse

_ROUNDS = 20
_DRAFT_SECONDS = 1.0


@contextlib.contextmanager
def erasing(warehouse: Warehouse, entry: TableEntry) -> Iterator[tuple[Stores, Erased | None]]:
    """Yield the table's stores, and the report of an interrupted erasure that this has finished.

    It keeps other erasures away from the table, as two could undo each other's replacement of one file. Upkeep starts
    no compaction meanwhile, which could move the rows to new files faster than they are found.
    """
    with contextlib.ExitStack() as stack:

        def take_lease() -> None:
            if not stack.enter_context(erasure_lease(warehouse.catalog, entry.folder).try_lock()):
                raise CommitConflict(
                    f"Another erasure of {entry.full_name} is running.", "Try again when it has ended."
                )

        # Upkeep takes a lease for a moment to see whether it is held.
        retrying(CommitConflict, first_pause=0.01, attempts=8)(take_lease)
        warehouse.storage.forget_all()
        stores = Stores(warehouse.open_table(entry))
        latest = stores.own.snapshot
        require_writable(latest.protocol, latest.metadata, stores.own.table.storage.location)
        if finished := plans.carry_out_plan(stores):
            stores.refresh()
        drafts = sorted(stores.own.drafts)
        yield stores, finished
        # A draft that outlasts all this and a pause is what a crash has left of a file.
        if drafts and stores.own.table.storage.existing(drafts):
            time.sleep(_DRAFT_SECONDS)
            delete_originals(stores.own.table, drafts)
        copies.announce_erasure(warehouse, entry)
        plans.delete_plan(stores.own.table.storage)
    release_keys(warehouse, entry)
    copies.clear_erased_caches(warehouse)
    copies.discard_console_results(warehouse)


def erase_rows(warehouse: Warehouse, entry: TableEntry, condition: Condition, user: str | None) -> Erased:
    """The report includes any interrupted erasure that this has finished first."""
    with erasing(warehouse, entry) as (stores, finished):
        erased = _Erasure(warehouse, entry, stores, condition, user).run()
        stores.scrub_logs(with_conditions=entry.kind == TableKind.MANAGED)
    if finished:
        erased = erased.joined(replace(finished, notes=("An erasure that had been interrupted is now finished.",)))
    # Only now, as a sink may have published the rows while they were being erased.
    sinks = () if erased.first_in_feed is None else _sinks_since(warehouse.catalog, entry, erased.first_in_feed)
    untold = tuple(name for name in sinks if name in erased.untold_sinks)
    return replace(erased, sinks=sinks, untold_sinks=untold, owed_sinks=tuple(release_keys(warehouse, entry)))


class _Erasure:
    def __init__(
        self, warehouse: Warehouse, entry: TableEntry, stores: Stores, condition: Condition, user: str | None
    ) -> None:
        self._warehouse = warehouse
        self._entry = entry
        self._stores = stores
        self._condition = condition
        self._user = user
        is_mirror = entry.kind == TableKind.BINLOG and not entry.dropped_at
        self._source = SourceCheck(warehouse, entry, stores.own) if is_mirror else None
        self._deleted_at = -1
        """The version that deleted the last of the rows that were live in a managed table."""
        self._untold: set[str] = set()

    def run(self) -> Erased:
        if self._source:
            self._source.await_present()
            self._stores.refresh()
        self._search = Search(self._stores, self._condition, treatments_in(self._stores.own.table, self._entry))
        self._search.run()
        if not self._search.found:
            return Erased(notes=self._notes())
        orphans = self._leave_latest_versions()
        found = {place: rows for place, rows in self._search.found.items() if self._is_named(place)}
        own = [self._stores.own.named[it.path] for it in found if it.store is self._stores.own]
        # An image in the history that no commit names is older than the table's log.
        recorded = [self._stores.recorded.get(it.path, -1) for it in found if it.store is self._stores.history]
        self._owe_deletes(max([0, *recorded, *(named.last_in_feed for named in own)]))
        for store in self._stores:
            paths = [place.path for place in orphans if place.store is store]
            delete_originals(store.table, [*paths, *(REPLACEMENTS + path for path in paths)])
        versions = (min(it.first for it in own), max(self._deleted_at, *(it.last for it in own))) if own else None
        first_in_feed = min([*recorded, *(named.first for named in own)], default=None)
        report = Erased(len(found) + len(orphans), versions, first_in_feed, tuple(self._untold), notes=self._notes())
        plans.store_plan(self._stores, found, report)
        plans.carry_out_plan(self._stores)
        return report

    def _leave_latest_versions(self) -> list[Place]:
        """Do steps 2 and 3. Return the files with such rows that no commit names, or ever will."""
        for _ in range(_ROUNDS):
            known = set(self._search.found)
            unnamed = [place for place in known if not self._is_named(place)]
            are_closed = [False]
            with contextlib.suppress(Vacuumed):  # Then the next round works on a later version.
                if self._source:
                    self._source.refuse_existing(self._search)
                    self._source.has_begun = True
                are_closed = [self._leave_latest_version(store, sweeps=bool(unnamed)) for store in self._stores]
            self._stores.refresh()
            self._search.run()
            is_settled = all(are_closed) and known == self._search.found.keys()
            if is_settled and not any(place.path in place.store.snapshot.files for place in known):
                return [place for place in unnamed if not self._is_named(place)]
        raise CommitConflict(
            f"Other writers kept adding rows to {self._entry.full_name} that the condition matches.",
            "Stop them, or narrow the condition. Then run the statement again.",
        )

    def _leave_latest_version(self, store: Inventory, *, sweeps: bool) -> bool:
        """Return False if another writer came in between."""
        table = store.table
        snapshot = store.snapshot
        found = self._search.found_in(store)

        def prepare(version: int) -> None:
            self._require_listed()
            if store is self._stores.own:
                self._owe_deletes(version)

        if live := live_among(table, snapshot, found):
            if not (deleted := delete_live(table, snapshot, live, self._user, prepare)):
                return False
            snapshot = deleted
            self._deleted_at = deleted.version if store is self._stores.own else self._deleted_at
        snapshot = purge(table, snapshot, found, lambda _: False, self._user, self._require_listed)
        named = [store.named[path] for path in found if path in store.named]
        first = min((it.first for it in named), default=snapshot.version + 1)
        last = max((it.last for it in named), default=-1) if store.snapshot.files.keys().isdisjoint(found) else None
        self._require_listed()
        close_versions(table, snapshot, first, "Erased rows from earlier versions", self._user, last, sweeps=sweeps)
        return True

    def _owe_deletes(self, version: int) -> None:
        """Provide for the sinks that have yet to publish this version, before they can find its rows erased."""
        own = self._stores.own
        if not self._search.key_count:
            self._untold.update(sinks_before(self._warehouse, self._entry, version))
        elif self._warehouse.config.sinks:  # Even one that has not begun with the table may do so at any moment.
            store_keys(own.table, own.snapshot.metadata, self._search.keys(), version, self._search.id)

    def _notes(self) -> tuple[str, ...]:
        return *self._search.notes(), *(self._source.notes() if self._source else ())

    def _require_listed(self) -> None:
        listed = self._warehouse.catalog.tables(dropped=bool(self._entry.dropped_at))
        if all(entry.id != self._entry.id for entry in listed):
            raise NotFound(f"{self._entry.full_name} was dropped or undropped meanwhile.", "Run the statement again.")

    def _is_named(self, place: Place) -> bool:
        return self._stores.is_named(place.store, place.path)


def _sinks_since(catalog: Catalog, entry: TableEntry, version: int) -> tuple[str, ...]:
    """Return the sinks that have got as far as this version, also those that have left the config."""
    with catalog.transaction() as connection:
        names = sorted(connection.scalars(sa.select(SINK_TABLES.c.sink).filter_by(table_id=entry.id)))
    positions = {name: SinkProgress(catalog, name).read().positions.get(entry.id) for name in names}
    return tuple(name for name, at in positions.items() if at and at.stamp and at[:2] > (version, 0))
