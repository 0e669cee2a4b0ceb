"""Opening a source: its connector from the registry, with what the warehouse remembers of the source."""

import contextlib
from functools import partial
from pkgutil import resolve_name

from msgspec.structs import replace

from tailrace.base import formats
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.config.file import Config
from tailrace.config.registry import SOURCES
from tailrace.config.sources import DatabaseSourceConfig, SourceConfig
from tailrace.crypto.keys import Key
from tailrace.crypto.value_hashes import Hasher
from tailrace.errors import DamagedData, NotFound, UnsupportedTable
from tailrace.storage.base import Storage
from tailrace.stream.filter_marks import unmarked
from tailrace.stream.hidden_columns import revealed
from tailrace.stream.messages import SourceTable
from tailrace.stream.source_metadata import known_table
from tailrace.stream.state import KnownTable
from tailrace.warehouse.keyring import Keyring
from tailrace.warehouse.manifest import open_storage
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.exclusion.exemptions import Exemptions
from tailrace_connectors.exclusion.rules import Rules
from tailrace_connectors.exclusion.source import ExcludingSource
from tailrace_connectors.filtering.filters import Filters
from tailrace_connectors.filtering.replacements import Replacements
from tailrace_connectors.filtering.source import FilteringSource
from tailrace_connectors.merging.source import MergingSource, shards_in
from tailrace_connectors.source import Source, SourceSettings, TlsHistory


def open_source(
    config: Config,
    name: str,
    warehouse_id: str | None,
    tls: TlsHistory | None = None,
    exemptions: Exemptions | None = None,
    replacements: Replacements | None = None,
) -> Source:
    """Return the source's connector, wrapped in a `FilteringSource`, an `ExcludingSource` and any `MergingSource`.

    The capture passes a `tls`, `exemptions` and `replacements` that write to the warehouse. The default ones only read.
    """
    section = config.sources[name]
    merging = section if isinstance(section, DatabaseSourceConfig) and section.merge else None
    section = merging.for_shards() if merging else section
    storage = open_storage(config.warehouse.path, config.warehouse) if warehouse_id else None
    settings = _settings(config, name, section, warehouse_id, storage, tls)
    replacements = replacements or Replacements(storage, name, records=False)
    unfiltered = resolve_name(SOURCES[section.kind].connector)(settings)
    connector = FilteringSource(unfiltered, Filters(name, section), replacements)
    hasher = Hasher(partial(_read_message_key, config))
    rules = Rules(name, section, exemptions or Exemptions(storage, name, records=False), hasher)
    stored = partial(_read_stored_tables, config, name) if warehouse_id else dict
    if not merging:
        return ExcludingSource(connector, rules, stored)
    shards = ExcludingSource(connector, rules, lambda: shards_in(stored()))
    return MergingSource(shards, merging, settings.groups, stored)


def open_connector(warehouse: Warehouse, name: str) -> Source:
    """Return the source's connector alone, which sees all rows and columns, and each shard by itself."""
    section = warehouse.config.sources[name]
    section = section.for_shards() if isinstance(section, DatabaseSourceConfig) and section.merge else section
    settings = _settings(warehouse.config, name, section, warehouse.id, warehouse.storage, None)
    connector: Source = resolve_name(SOURCES[section.kind].connector)(settings)
    return connector


def _settings(
    config: Config,
    name: str,
    section: SourceConfig,
    warehouse_id: str | None,
    storage: Storage | None,
    tls: TlsHistory | None,
) -> SourceSettings:
    return SourceSettings(
        name=name,
        url=section.url if isinstance(section, DatabaseSourceConfig) else "",
        selects=section.selects,
        warehouse_id=warehouse_id,
        tls=tls or (tls_history(storage, name, records=False) if storage else TlsHistory()),
        section=section,
        kafka=config.kafka,
        stored_table=partial(_read_stored_table, config, name) if warehouse_id else lambda _: None,
    )


def tls_history(storage: Storage, source: str, *, records: bool) -> TlsHistory:
    """Return the record of whether the source was ever reached over TLS.

    It is kept in the storage, so that it outlives a lost catalog. A command that must change nothing passes
    `records=False`.
    """
    path = f"{OWN_FOLDER}/tls/{source}.json"
    was_used = bool(storage.existing([path]))
    if not records:
        return TlsHistory(was_used)
    return TlsHistory(was_used, partial(storage.put, path, formats.TLS_RECORD.dump()))


def stored_table(warehouse: Warehouse, entry: TableEntry) -> KnownTable | None:
    table = warehouse.open_table(entry)
    return known_table(entry.stream_name, table, table.log.snapshot())


def stored_tables(warehouse: Warehouse, source: str) -> dict[str, SourceTable]:
    tables = {}
    for name, entry in warehouse.tables_of_source(source).items():
        # A table that cannot be opened is blocked by itself, and must not stop the others.
        with contextlib.suppress(DamagedData, NotFound, UnsupportedTable):
            if entry.kind == TableKind.BINLOG and (known := stored_table(warehouse, entry)):
                tables[name] = known.table
    return tables


def _read_message_key(config: Config) -> Key:
    return Keyring(open_storage(config.warehouse.path, config.warehouse), config.warehouse.key_file).message_key()


def _read_stored_tables(config: Config, source: str) -> dict[str, SourceTable]:
    with Warehouse(config) as warehouse:
        return stored_tables(warehouse, source)


def _read_stored_table(config: Config, source: str, table: str) -> KnownTable | None:
    with Warehouse(config) as warehouse:
        entry = warehouse.tables_of_source(source).get(table)
        known = stored_table(warehouse, entry) if entry else None
        return replace(known, table=unmarked(revealed(known.table))) if known else None
