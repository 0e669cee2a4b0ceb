"""A warehouse: the catalog, the storage and the master key behind one config."""

import contextlib
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Self

from tailrace.base.thread_pools import for_each
from tailrace.catalog.catalog import Catalog, NameTaken, TableEntry, TableKind
from tailrace.config.file import Config
from tailrace.config.sources import TableConfig
from tailrace.crypto.keys import Key, MasterKey
from tailrace.crypto.value_hashes import Hasher
from tailrace.delta.log.layout import Layout
from tailrace.delta.table import DeltaTable, FileObserver
from tailrace.index.cache.folder import CacheFolder
from tailrace.storage.base import KeysRefused
from tailrace.stream.masking import ColumnMasking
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
        self.hasher = Hasher(lambda: self.message_key)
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
        """Encrypts what processes send each other, and keys the hashes of columns. A rotation only rewraps it."""
        return self.keyring.message_key()

    def open_table(self, entry: TableEntry) -> DeltaTable:
        table = DeltaTable(self.storage.child(entry.folder), self.master_key, self.notices.of(entry.id))
        table.observer = self.observers.get(entry.id)
        table.masking = ColumnMasking(self.hasher, partial(self._options_of, entry))
        return table

    def _options_of(self, entry: TableEntry) -> TableConfig | None:
        source = self.config.sources.get(entry.source_name)
        return source.options_of(entry.stream_name) if source else None

    def tables_of_source(self, source: str) -> dict[str, TableEntry]:
        """Return a source's tables by their names in its stream, with any managed table that lies among them.

        Those that it made before `databases` or `merge` changed where its tables land are no longer its own.
        """
        if (section := self.config.sources.get(source)) and section.keeps_databases:
            return {entry.stream_name: entry for entry in self.catalog.tables_marked(source)}
        return {entry.name: entry for entry in self.catalog.tables(source) if not entry.source}

    def mirrors(self, entry: TableEntry) -> bool:
        """Whether a source in the config selects the table."""
        if entry.kind != TableKind.BINLOG or not (source := self.config.sources.get(entry.source_name)):
            return False
        return source.keeps_databases == bool(entry.source) and source.selects(entry.stream_name)

    def remove_caches(self, table_ids: Iterable[str]) -> None:
        for table_id in table_ids:
            self.observers.pop(table_id, None)
            self.cache.remove_table(table_id)

    def create_table(
        self, database: str, name: str, kind: TableKind, layout: Layout, properties: Mapping[str, str]
    ) -> DeltaTable:
        entry = TableEntry.new(database, name, kind)
        self.create_tables({entry: layout}, properties)
        return self.open_table(entry)

    def create_tables(self, layouts: Mapping[TableEntry, Layout], properties: Mapping[str, str]) -> None:
        """Create tables side by side. Their Delta logs come first, so that every table in the catalog can be opened."""
        entries = list(layouts)

        def create(entry: TableEntry) -> None:
            storage = self.storage.child(entry.folder)
            source = self.config.sources.get(entry.source_name) if entry.kind == TableKind.BINLOG else None
            chosen = source.encryption_of(entry.stream_name) if source else None
            encrypted = self.config.warehouse.encryption if chosen is None else chosen
            DeltaTable.create(
                storage, self.master_key, entry.full_name, layouts[entry], properties, encrypted=encrypted
            )

        for_each(create, entries)
        for database in {entry.database for entry in entries}:
            self.catalog.ensure_database(database)
        try:
            self.catalog.add_tables(entries)
        except NameTaken:
            for_each(self.storage.delete_folder, [entry.folder for entry in entries])
            raise
