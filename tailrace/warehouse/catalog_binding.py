"""Opening a warehouse's catalog. The two name each other, so that neither is ever used with the wrong partner."""

import contextlib
import uuid
from functools import cache, partial
from pathlib import Path

import sqlalchemy as sa

from tailrace.base import formats
from tailrace.catalog.database import RECOVERY_REMEDY, CatalogDatabase, SqliteDatabase
from tailrace.catalog.migrations import is_set_up, migrate, set_up
from tailrace.catalog.schema.contents import IDENTITY
from tailrace.catalog.schema.creation import create_schema
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.config.warehouse import WarehouseConfig
from tailrace.errors import ConfigError, DamagedData
from tailrace.storage.base import KeysRefused, Storage
from tailrace.warehouse.manifest import (
    CATALOG_PATH,
    VOLUMES_FOLDER,
    WarehouseManifest,
    find_manifest,
    holds_tables,
    open_storage,
)

_MARK_PATH = f"{OWN_FOLDER}/catalog.json"
_TLS_PATH = f"{OWN_FOLDER}/tls-of-catalog.json"
"""Exists once the catalog has been reached over TLS."""


def open_database(config: WarehouseConfig) -> CatalogDatabase:
    if config.catalog is None:
        return SqliteDatabase(Path(config.path, CATALOG_PATH))
    from tailrace.catalog.postgres import PostgresDatabase

    return PostgresDatabase(config.catalog, cache(lambda: _has_used_tls(open_storage(config.path, config))))


def inspect_pair(config: WarehouseConfig, storage: Storage, database: CatalogDatabase) -> WarehouseManifest | None:
    """Refuse a catalog that is lost or another warehouse's.

    Return None if there is no warehouse yet. Changes nothing.
    """
    manifest = find_manifest(config, storage)
    # Look at the mark and the tables first, as a process that is making the warehouse makes them after the catalog.
    marked = _marked_id(storage)
    was_used = marked or (manifest and holds_tables(storage))
    if is_set_up(database):
        manifest = manifest or find_manifest(config, storage)
        _require_marked(storage, database, own_catalog_id(storage, database, manifest), marked)
    elif was_used:
        raise DamagedData(
            f"{storage.location} is a warehouse, but its catalog {database.place} is missing.",
            f"Check warehouse.catalog. {RECOVERY_REMEDY}",
        )
    return manifest


def bind(storage: Storage, database: CatalogDatabase, manifest: WarehouseManifest) -> None:
    """Make the catalog of a new warehouse, or migrate that of an old one."""
    # Other engines need only the tables' folders.
    storage.make_private(OWN_FOLDER)
    storage.make_private(VOLUMES_FOLDER)
    if not is_set_up(database):
        set_up(database, partial(create_catalog, manifest))
    catalog_id = own_catalog_id(storage, database, manifest)
    migrate(database)
    if _marked_id(storage) is None:
        storage.put_if_absent(_MARK_PATH, formats.CATALOG_BINDING.dump(id=catalog_id))
        _require_marked(storage, database, catalog_id, _marked_id(storage))
    if database.was_reached_over_tls and not _has_used_tls(storage):
        with contextlib.suppress(KeysRefused):  # Keys that may only read are enough for queries.
            storage.put(_TLS_PATH, formats.TLS_RECORD.dump())


def create_catalog(manifest: WarehouseManifest, connection: sa.Connection) -> None:
    create_schema(connection)
    connection.execute(IDENTITY.insert().values(id=uuid.uuid4().hex, warehouse_id=manifest.id))


def own_catalog_id(storage: Storage, database: CatalogDatabase, manifest: WarehouseManifest | None) -> str:
    with database.transaction() as connection:
        identity = connection.execute(IDENTITY.select()).one()
    if manifest is None or manifest.id != identity.warehouse_id:
        raise ConfigError(
            f"The catalog {database.place} belongs to another warehouse than {storage.location}.",
            "Correct `path`, or give this warehouse a database of its own.",
        )
    return str(identity.id)


def is_marked(storage: Storage, catalog_id: str) -> bool:
    return _marked_id(storage) == catalog_id


def mark(storage: Storage, catalog_id: str) -> None:
    """Tie the warehouse to this catalog, so that it refuses any other from now on."""
    storage.put(_MARK_PATH, formats.CATALOG_BINDING.dump(id=catalog_id))


def _require_marked(storage: Storage, database: CatalogDatabase, catalog_id: str, marked: str | None) -> None:
    if marked not in (None, catalog_id):
        raise ConfigError(
            f"The warehouse {storage.location} uses another catalog than {database.place}.",
            "Correct warehouse.catalog, or run `tailrace catalog recover` to make it use this one.",
        )


def _has_used_tls(storage: Storage) -> bool:
    return bool(storage.existing([_TLS_PATH]))


def _marked_id(storage: Storage) -> str | None:
    try:
        return str(formats.CATALOG_BINDING.load(storage.get(_MARK_PATH), f"{storage.location}/{_MARK_PATH}")["id"])
    except FileNotFoundError:
        return None
