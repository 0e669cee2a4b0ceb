"""A warehouse: the catalog, the storage and the master key behind one config."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

from tailrace.catalog import Catalog, TableEntry, TableKind
from tailrace.config import Config
from tailrace.delta.layout import Layout
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData
from tailrace.home import CATALOG_PATH, ensure_home, holds_tables
from tailrace.keys import Key
from tailrace.storage import LocalStorage, Storage


class Warehouse:
    """Makes the warehouse if there is none. Safe to share between threads."""

    def __init__(self, config: Config) -> None:
        self.config = config
        """A daemon replaces it when the options of a source change."""
        path = config.warehouse.path
        self._home = ensure_home(config.warehouse)
        self.id = self._home.id
        self.storage: Storage = LocalStorage(path)
        if not (path / CATALOG_PATH).exists() and holds_tables(path):
            raise DamagedData(f"{path} holds tables, but its catalog {CATALOG_PATH} is missing.")
        self.catalog = Catalog(path / CATALOG_PATH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.catalog.close()

    def master_key(self) -> Key:
        return self._master_key

    def open_table(self, entry: TableEntry) -> DeltaTable:
        return DeltaTable(self.storage.child(entry.folder), self.master_key)

    def create_table(
        self, database: str, name: str, kind: TableKind, layout: Layout, properties: Mapping[str, str]
    ) -> DeltaTable:
        """The log comes first, so that every table in the catalog can be opened."""
        entry = TableEntry.new(database, name, kind)
        storage, encrypted = self.storage.child(entry.folder), self.config.warehouse.encryption
        table = DeltaTable.create(storage, self.master_key, entry.full_name, layout, encrypted, properties)
        self.catalog.ensure_database(database)
        self.catalog.add_table(entry)
        return table

    @cached_property
    def _master_key(self) -> Key:
        return self._home.master_key(self.config.warehouse.key_file)
