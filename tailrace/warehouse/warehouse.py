"""A warehouse: the catalog, the storage and the master key behind one config."""

import contextlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

from tailrace.base.thread_pools import for_each
from tailrace.catalog.catalog import Catalog, NameTaken, TableEntry, TableKind
from tailrace.config.file import Config
from tailrace.crypto.keys import Key, MasterKey
from tailrace.delta.log.layout import Layout
from tailrace.delta.table import DeltaTable, FileObserver
from tailrace.index.cache.folder import CacheFolder
from tailrace.storage.base import KeysRefused
from tailrace.warehouse.catalog_binding import bind, inspect_pair, open_database
from tailrace.warehouse.commit_notices import CommitNotices
from tailrace.warehouse.keyring import Keyring
from tailrace.warehouse.manifest import PROBE_PATH, make_manifest, open_storage


class Warehouse:
    """Makes the warehouse if there is none. Safe to share between threads."""

    def __init__(self, config: Config) -> None:
        self.config = config
        """A daemon replaces it when the options of a source change."""
        options = config.warehouse
        self.storage = open_storage(options.path, options)
        self.catalog = Catalog(open_database(options), self.storage)
        self.notices = CommitNotices(self.catalog)
        self.keyring = Keyring(self.storage, options.key_file)
        try:
            manifest = inspect_pair(options, self.storage, self.catalog.database)
            with contextlib.suppress(KeysRefused):  # Keys that may only read are enough for queries.
                self.storage.require_put_if_absent(PROBE_PATH)
            manifest = manifest or make_manifest(options, self.storage)
            bind(self.storage, self.catalog.database, manifest)
        except BaseException:
            self.close()
            raise
        self.id = manifest.id
        self.cache = CacheFolder(options, self.id)
        self.observers: dict[str, FileObserver] = {}
        """By table id, the caches of the tables that this process mirrors. Its upkeep keeps them up to date too."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.catalog.close()

    def master_key(self) -> MasterKey:
        """Return the current master key. Ask again for each use, as it may be rotated."""
        return self.keyring.master_key()

    @cached_property
    def message_key(self) -> Key:
        """Encrypts what processes send each other. A rotation only rewraps it, so what is under way still opens."""
        return self.keyring.message_key()

    def open_table(self, entry: TableEntry) -> DeltaTable:
        table = DeltaTable(self.storage.child(entry.folder), self.master_key, self.notices.of(entry.id))
        table.observer = self.observers.get(entry.id)
        return table

    def remove_caches(self, table_ids: Iterable[str]) -> None:
        for table_id in table_ids:
            self.observers.pop(table_id, None)
            self.cache.remove_table(table_id)

    def create_table(
        self, database: str, name: str, kind: TableKind, layout: Layout, properties: Mapping[str, str]
    ) -> DeltaTable:
        (entry,) = self.create_tables(database, kind, {name: layout}, properties)
        return self.open_table(entry)

    def create_tables(
        self, database: str, kind: TableKind, layouts: Mapping[str, Layout], properties: Mapping[str, str]
    ) -> list[TableEntry]:
        """Create tables side by side. Their Delta logs come first, so that every table in the catalog can be opened."""
        entries = [TableEntry.new(database, name, kind) for name in layouts]
        source = self.config.sources.get(database) if kind == TableKind.BINLOG else None

        def create(entry: TableEntry) -> None:
            storage = self.storage.child(entry.folder)
            layout = layouts[entry.name]
            chosen = source.encryption_of(entry.name) if source else None
            encrypted = self.config.warehouse.encryption if chosen is None else chosen
            DeltaTable.create(storage, self.master_key, entry.full_name, layout, properties, encrypted=encrypted)

        for_each(create, entries)
        self.catalog.ensure_database(database)
        try:
            self.catalog.add_tables(entries)
        except NameTaken:
            for_each(self.storage.delete_folder, [entry.folder for entry in entries])
            raise
        return entries
