"""The record that marks a folder as a warehouse and ties it to its master key."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from tailrace.config import WarehouseConfig
from tailrace.errors import ConfigError, DamagedData, MasterKeyError
from tailrace.formats import dump_document, load_document
from tailrace.keys import MASTER_KEY_VARIABLE, Key, create_master_key, find_master_key
from tailrace.storage import LocalStorage

OWN_FOLDER = "_tailrace"
CATALOG_PATH = f"{OWN_FOLDER}/catalog.sqlite"
_RECORD_PATH = f"{OWN_FOLDER}/warehouse.json"


@dataclass(frozen=True)
class Home:
    id: str
    master_key_id: str

    def master_key(self, key_file: Path) -> Key:
        key = find_master_key(key_file)
        if key is None:
            raise MasterKeyError(f"The master key is missing: there is no {key_file} and no {MASTER_KEY_VARIABLE}.")
        if key.id != self.master_key_id:
            raise MasterKeyError(f"Wrong master key: the warehouse needs key {self.master_key_id}, not {key.id}.")
        return key


def holds_tables(warehouse: Path) -> bool:
    return any(warehouse.glob("*/*/_delta_log"))


def find_home(config: WarehouseConfig) -> Home | None:
    """None if the warehouse has yet to be made. Changes nothing."""
    if config.path.resolve() in config.key_file.resolve().parents:
        raise ConfigError(
            f"The key file {config.key_file} lies inside the warehouse, where it would protect nothing.",
            "Give the warehouse a folder of its own, or set key_file.",
        )
    storage = LocalStorage(config.path)
    # Before the record is read: a process that is making the warehouse writes the record first.
    has_content = (config.path / CATALOG_PATH).exists() or holds_tables(config.path)
    try:
        record = load_document(storage.get(_RECORD_PATH), f"{config.path / _RECORD_PATH}")
    except FileNotFoundError:
        if has_content:
            raise DamagedData(f"{config.path} holds tables, but {_RECORD_PATH} is missing.") from None
        return None
    return Home(record["id"], record["master_key_id"])


def ensure_home(config: WarehouseConfig) -> Home:
    """The only place that makes a master key, and only for a warehouse that does not exist yet."""
    while (home := find_home(config)) is None:
        key = find_master_key(config.key_file) or create_master_key(config.key_file)
        LocalStorage(config.path).put_if_absent(_RECORD_PATH, dump_document(id=uuid.uuid4().hex, master_key_id=key.id))
    return home
