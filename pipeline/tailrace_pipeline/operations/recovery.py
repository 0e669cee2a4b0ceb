"""`catalog recover`: making a catalog from what the warehouse's storage holds. It is safe to run again."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field, replace
from functools import partial

import sqlalchemy as sa

from tailrace.base.stored_names import from_stored
from tailrace.catalog.catalog import TableEntry, TableKind, all_tables, insert_recovered
from tailrace.catalog.migrations import is_set_up, migrate, set_up
from tailrace.catalog.sink_progress import restore_sinks
from tailrace.catalog.table_manifest import TABLE_MANIFEST_PATH, own_folders, read_table_manifest
from tailrace.catalog.views import Views
from tailrace.config.file import Config
from tailrace.errors import DamagedData, NotFound
from tailrace.imports.locations.volumes import recover_volumes
from tailrace.ownership.generation import GENERATIONS_FOLDER
from tailrace.storage.base import Storage
from tailrace.warehouse.catalog_binding import create_catalog, is_marked, mark, open_database, own_catalog_id
from tailrace.warehouse.manifest import WarehouseManifest, find_manifest, open_storage
from tailrace.warehouse.warehouse import Warehouse


@dataclass
class Recovery:
    is_new: bool = False
    """Whether the catalog was made afresh."""
    tables: list[TableEntry] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    volumes: list[str] = field(default_factory=list)
    sinks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        found = [f"{'table' if it.dropped_at is None else 'dropped table'} {it.full_name}" for it in self.tables]
        found += [f"view {name}" for name in self.views]
        found += [f"volume {name}" for name in self.volumes] + [f"the progress of sink {name}" for name in self.sinks]
        lines = [f"Recovered {thing}." for thing in found] or ["There was nothing to recover."]
        if self.is_new:
            lines += [
                "Users, grants and empty databases cannot be recovered: create them again.",
                "The next sync re-reads each binlog table that is not paused, and commits the difference.",
                "File and Kafka sinks go on from their own records. A webhook may get its latest events again.",
            ]
        return lines + self.notes


def recover(config: Config) -> Recovery:
    """Make the catalog from the storage. If a catalog exists, keep all that it has, and add what it lacks."""
    options = config.warehouse
    recovery = Recovery()
    storage = open_storage(options.path, options)
    if (manifest := find_manifest(options, storage)) is None:
        raise NotFound(f"There is no warehouse at {options.path}.", "Correct `path`.")
    with contextlib.closing(open_database(options)) as database:
        # Storage is searched outside the transaction, which must be short.
        if not is_set_up(database):
            set_up(
                database, partial(_create, manifest, storage, _stored_tables(storage, set(), recovery.notes), recovery)
            )
        catalog_id = own_catalog_id(storage, database, manifest)
        migrate(database)
        if not recovery.is_new:
            with database.transaction() as connection:
                known_folders = {entry.folder for entry in all_tables(connection)}
            found = _stored_tables(storage, known_folders, recovery.notes)
            with database.transaction(exclusive=True) as connection:
                _fill(storage, found, recovery, connection)
        if not is_marked(storage, catalog_id):
            # End the stream generations, because the messages in Kafka continue the checkpoints of another catalog.
            storage.delete_folder(GENERATIONS_FOLDER)
            mark(storage, catalog_id)
    with Warehouse(config) as warehouse:
        warehouse.notices.forget_versions()
        recovery.views = [view.full_name for view in Views(warehouse.catalog).recover(recovery.notes)]
        recovery.volumes = [volume.full_name for volume in recover_volumes(warehouse)]
    return recovery


def _create(
    manifest: WarehouseManifest,
    storage: Storage,
    found: list[TableEntry],
    recovery: Recovery,
    connection: sa.Connection,
) -> None:
    recovery.is_new = True
    create_catalog(manifest, connection)
    _fill(storage, found, recovery, connection)


def _fill(storage: Storage, found: list[TableEntry], recovery: Recovery, connection: sa.Connection) -> None:
    known = all_tables(connection)
    ids = {it.id for it in known}
    taken = {(it.database, it.name) for it in known if it.dropped_at is None}
    folders = {entry.folder for entry in known}
    wanted = taken | {(entry.database, entry.name) for entry in found}
    for entry in (entry for entry in found if entry.folder not in folders):
        if entry.id in ids:
            recovery.notes.append(f"Left out {storage.location}/{entry.folder}: it is a copy of {entry.full_name}.")
            continue
        if entry.dropped_at is None and (entry.database, entry.name) in taken:
            names = (f"{entry.name}_recovered_{number}" for number in itertools.count(1))
            name = next(name for name in names if (entry.database, name) not in wanted)
            recovery.notes.append(f"Two tables had the name {entry.full_name}; the earlier one is now {name}.")
            entry = replace(entry, name=name, kind=TableKind.MANAGED)
            wanted.add((entry.database, name))
        if entry.dropped_at is None:
            taken.add((entry.database, entry.name))
        ids.add(entry.id)
        insert_recovered(connection, entry)
        recovery.tables.append(entry)
    recovery.tables.sort(key=lambda entry: entry.full_name)
    recovery.sinks = restore_sinks(storage, connection)


def _stored_tables(storage: Storage, known_folders: set[str], notes: list[str]) -> list[TableEntry]:
    """Return the tables that storage has manifests of: the latest first, and copies of a folder last."""
    found: list[tuple[float, TableEntry]] = []
    for folder in own_folders(storage):
        table = storage.child(folder)
        if folder in known_folders or not table.list("_delta_log"):
            continue
        try:
            manifest = read_table_manifest(table)
        except DamagedData:
            manifest = None
        if manifest is None:
            notes.append(
                f"Left out {table.location}: its {TABLE_MANIFEST_PATH} is damaged or missing,"
                " as after an interrupted CREATE. `tailrace changes` still reads it by that path."
            )
            continue
        entry = from_stored(TableEntry, manifest.entry)
        found.append((manifest.written_at if entry.folder == folder else -math.inf, replace(entry, folder=folder)))
    return [entry for _, entry in sorted(found, key=lambda pair: -pair[0])]
