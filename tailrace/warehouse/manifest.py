"""The record that marks a folder as a warehouse and ties it to its master key."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.catalog.table_manifest import OWN_FOLDER, own_folders
from tailrace.config.clouds import Clouds
from tailrace.config.warehouse import WarehouseConfig
from tailrace.crypto.keys import MASTER_KEY_VARIABLE, Key, create_master_key, find_master_key
from tailrace.errors import ConfigError, DamagedData, MasterKeyError
from tailrace.storage.base import Storage
from tailrace.storage.local import LocalStorage

CATALOG_PATH = f"{OWN_FOLDER}/catalog.sqlite"
PROBE_PATH = f"{OWN_FOLDER}/probe"
VOLUMES_FOLDER = "_volumes"
MESSAGE_KEY = "message key"
_MANIFEST_PATH = f"{OWN_FOLDER}/warehouse.json"


@stored_as("id", "master_key_id", "message_key", "retiring_key_id", "retiring_key")
@dataclass(frozen=True)
class WarehouseManifest:
    id: str
    master_key_id: str
    message_key: str
    """The key for messages between processes, wrapped by the master key."""
    retiring_key_id: str | None = None
    retiring_key: str | None = None
    """While a rotation is under way: the last master key, wrapped by this one."""

    def save(self, storage: Storage) -> None:
        storage.put(_MANIFEST_PATH, formats.WAREHOUSE_MANIFEST.dump(home=to_stored(self)))


def open_storage(place: Path | str, clouds: Clouds) -> Storage:
    """Open a local folder, or the URL of one in an object store."""
    if isinstance(place, Path):
        return LocalStorage(place)
    from tailrace.storage.objects import ObjectStorage

    return ObjectStorage.at(place, clouds.section_for(place))


def holds_tables(storage: Storage) -> bool:
    return any(storage.list(f"{folder}/_delta_log") for folder in own_folders(storage))


def find_manifest(config: WarehouseConfig, storage: Storage | None = None) -> WarehouseManifest | None:
    """Return the manifest, or None if the warehouse has yet to be made. Changes nothing."""
    if isinstance(config.path, Path) and config.path.resolve() in config.key_file.resolve().parents:
        raise ConfigError(
            f"The key file {config.key_file} lies inside the warehouse, where it would protect nothing.",
            "Give the warehouse a folder of its own, or set key_file.",
        )
    storage = storage or open_storage(config.path, config)
    if manifest := _read(storage):
        return manifest
    if not (any(name.startswith("catalog") for name in storage.list(OWN_FOLDER)) or holds_tables(storage)):
        return None
    # Look again, as a process that is making the warehouse writes the manifest first.
    return require_manifest(storage)


def require_manifest(storage: Storage) -> WarehouseManifest:
    if manifest := _read(storage):
        return manifest
    raise DamagedData(f"{storage.location} holds tables, but {_MANIFEST_PATH} is missing.")


def make_manifest(config: WarehouseConfig, storage: Storage) -> WarehouseManifest:
    """The only place that makes a first master key. Of racing processes, all go on with the winner's manifest."""
    key = find_master_key(config.key_file)
    if key is None and MASTER_KEY_VARIABLE in os.environ:
        # An empty Secret can cause this. A key that was made in a container would be lost with the container.
        raise MasterKeyError(
            f"{MASTER_KEY_VARIABLE} is empty.",
            f"Set it to `openssl rand -base64 32`, or unset it to have a key made in {config.key_file}.",
        )
    key = key or create_master_key(config.key_file)
    manifest = WarehouseManifest(uuid.uuid4().hex, key.id, key.wrap(Key.generate(), MESSAGE_KEY))
    storage.put_if_absent(_MANIFEST_PATH, formats.WAREHOUSE_MANIFEST.dump(home=to_stored(manifest)))
    return require_manifest(storage)


def _read(storage: Storage) -> WarehouseManifest | None:
    place = f"{storage.location}/{_MANIFEST_PATH}"
    try:
        return from_stored(
            WarehouseManifest, formats.WAREHOUSE_MANIFEST.load(storage.get(_MANIFEST_PATH), place)["home"]
        )
    except FileNotFoundError:
        return None
    except (KeyError, TypeError):
        raise DamagedData(f"{place} is damaged.") from None
