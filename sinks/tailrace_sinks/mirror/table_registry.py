"""A source's tables in the catalog: making, renaming and dropping them."""

import itertools
import logging
import shlex
import time
from collections.abc import Mapping
from dataclasses import replace

from tailrace.base.log_fields import TableName
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.config.sources import DatabaseSourceConfig, SourceConfig
from tailrace.crypto.table_encryption import signed_since
from tailrace.delta.log.layout import Layout
from tailrace.delta.schema.types import to_schema_string
from tailrace.delta.table import DeltaTable
from tailrace.errors import DamagedData, NotFound
from tailrace.index.cache.table_cache import TableCache
from tailrace.stream.messages import SourceTable
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.merge.history.recorder import Recorder
from tailrace_sinks.mirror.merge.history.sequencer import Sequencer
from tailrace_sinks.mirror.schema.layouts import layout_for
from tailrace_sinks.mirror.schema.names import require_kept, require_own_database

logger = logging.getLogger(__name__)


def how_to_rebuild(config: SourceConfig, source: str, table: str) -> str:
    if not isinstance(config, DatabaseSourceConfig):
        return "Restore its files from a backup, or exclude it and mirror it through a source of another name."
    name = shlex.quote(f"{source}.{table}")
    return f"Restore its files from a backup, or run `tailrace resync {name}` to rebuild the table from the source."


class TableRegistry:
    def __init__(self, warehouse: Warehouse, source: str, sequencer: Sequencer) -> None:
        self._warehouse = warehouse
        self._sequencer = sequencer
        self._recorders: dict[str, Recorder] = {}
        self._catalog = warehouse.catalog
        self._source = source
        entries = warehouse.tables_of_source(source)
        self._entries = {name: entry for name, entry in entries.items() if entry.kind == TableKind.BINLOG}

    def names(self) -> list[str]:
        return list(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def id_of(self, name: str) -> str:
        return self._entries[name].id

    def open(self, name: str) -> DeltaTable:
        entry = self._entries[name]
        if entry.id not in self._warehouse.observers:
            self._warehouse.observers[entry.id] = TableCache(self._warehouse.cache, entry.id)
        table = self._warehouse.open_table(entry)
        table.mirrored_as = (self._source, name)
        table.recorder = self.recorder_of(name)
        return table

    def recorder_of(self, name: str) -> Recorder:
        table_id = self._entries[name].id
        return self._recorders.get(table_id) or self._recorders.setdefault(table_id, Recorder(self._sequencer))

    def open_or_make(self, config: SourceConfig, described: SourceTable) -> DeltaTable:
        self.make(self.plan(config, described))
        return self.open(described.name)

    def plan(self, config: SourceConfig, described: SourceTable) -> dict[str, Layout]:
        """Return what `make` needs for this table, which is nothing if it exists. Raise if it cannot be made."""
        name = described.name
        if name in self._entries:
            return {}
        layout = layout_for(config, name, described.schema)
        layout.check()
        to_schema_string(layout.schema)  # It refuses the types that Delta cannot store.
        self._free(name)
        return {name: layout}

    def make(self, layouts: Mapping[str, Layout]) -> None:
        if layouts:
            source = self._source if self._config.keeps_databases else None
            entries = {name: TableEntry.new(*self._place_of(name), TableKind.BINLOG, source) for name in layouts}
            self._warehouse.create_tables({entries[name]: layout for name, layout in layouts.items()}, {})
            self._entries |= entries

    def drop_if_lost(self, name: str) -> None:
        """Drop the table if its Delta log or its key is missing or damaged, so that a new one can take its name."""
        if name not in self._entries:
            return
        try:
            table = self.open(name)
            if signed_since(table.log.snapshot().metadata.properties) is not None:
                _ = table.key  # An opened table still signs its log.
        except (NotFound, DamagedData) as error:
            entry = self._entries.pop(name)
            self._catalog.update_table(replace(entry, dropped_at=time.time()))
            self._warehouse.remove_caches([entry.id])
            logger.warning("%s is made anew, without its history. %s", entry.full_name, error.cause)

    def rename(self, old: str, new: str) -> None:
        self._free(new)
        database, name = self._place_of(new)
        entry = replace(self._entries[old], database=database, name=name)
        self._catalog.ensure_database(database)
        self._catalog.update_table(entry)
        self._entries[new] = entry
        del self._entries[old]
        logger.info("%s is now %s, as at the source", TableName(self._source, old), new)

    def drop(self, name: str, *, keep: bool) -> None:
        """Drop the table, or with `keep` turn it into a managed table. Its files and history stay either way."""
        entry = self._entries[name]
        self._catalog.update_table(
            replace(entry, kind=TableKind.MANAGED) if keep else replace(entry, dropped_at=time.time())
        )
        del self._entries[name]
        self._warehouse.remove_caches([entry.id])
        fate = "is kept as a managed table" if keep else "has left the list of tables; its files are kept"
        logger.warning("%s was dropped at the source, and %s", entry.full_name, fate)

    @property
    def _config(self) -> SourceConfig:
        return self._warehouse.config.sources[self._source]

    def _place_of(self, name: str) -> tuple[str, str]:
        return self._config.place_of(self._source, name)

    def _free(self, name: str) -> None:
        """Free the name for a new table of the source, by renaming a table that was kept after an earlier drop."""
        require_own_database(self._warehouse.config, self._source, name)
        if not (holder := self._catalog.table_named(*self._place_of(name))):
            return
        require_kept(self._warehouse, self._source, holder)
        taken = {entry.name for entry in self._catalog.tables(holder.database)}
        aside = next(other for number in itertools.count(1) if (other := f"{holder.name}_kept_{number}") not in taken)
        self._catalog.update_table(replace(holder, name=aside))
        logger.warning("The source has a table %s again; the one that was kept is now %s", name, aside)
