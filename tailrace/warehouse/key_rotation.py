"""Moving a warehouse to a new master key. After any step, the keys at hand open every table.

1. A key file gets the new key, once the old one has a file of its own. 2. The warehouse's manifest names the new key,
and holds the old one wrapped by it. Never the other way round: the old key may be in the wrong hands. 3. Each table's
key is rewrapped. Whoever makes one meanwhile looks at the manifest afterwards, and rewraps it if need be. 4. The
manifest forgets the old key.
"""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from tailrace.base.failpoints import failpoint
from tailrace.catalog.table_manifest import OWN_FOLDER, own_folders
from tailrace.crypto.keys import (
    MASTER_KEY_VARIABLE,
    TABLE_KEY_PATH,
    Key,
    MasterKey,
    create_master_key,
    late_mark,
    read_key_file,
    save_table_key,
    unwrapped,
    wrappings,
)
from tailrace.errors import CommitConflict, DamagedData, UsageError
from tailrace.ownership.leases import key_rotation_lease
from tailrace.storage.base import Storage
from tailrace.storage.local import LocalStorage
from tailrace.warehouse.keyring import NEW_KEY_VARIABLE, RETIRING_KEY, former_key_file, offered_key
from tailrace.warehouse.manifest import MESSAGE_KEY, WarehouseManifest, require_manifest
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rotation:
    old_key_id: str | None
    """The id of the replaced key, or None if there was nothing to do."""
    key_id: str
    rewrapped: int
    key_file: Path | None
    """The file with the new key, or None if the key is in the environment."""


def rotate(warehouse: Warehouse, new_key: Key | None = None) -> Rotation:
    """Finishes an interrupted rotation rather than begin another, unless a further key is given."""
    # The manifest is compared before each write, which covers a lost lease.
    with key_rotation_lease(warehouse.catalog).try_lock() as acquired:
        if not acquired:
            raise CommitConflict("Another process is rotating the keys.", "Wait for it to end.")
        key_file = None if os.environ.get(MASTER_KEY_VARIABLE) else warehouse.config.warehouse.key_file
        if new_key := new_key or offered_key():
            warehouse.keyring.add(new_key)  # An interrupted rotation may already have put it to use.
        master = warehouse.master_key()
        old_key_id = None
        rewrapped = 0
        if master.retiring:
            old_key_id = master.retiring.id
            rewrapped = _finish(warehouse.storage, master)
        new_key = new_key or (master if master.retiring else _next_key(key_file, master))
        if key_file:
            _install(key_file, new_key)
            failpoint("rotation-key-file")
        if new_key.id != master.id:
            _begin(warehouse, master, new_key)
            failpoint("rotation-record")
            old_key_id = master.id
            rewrapped = _finish(warehouse.storage, warehouse.master_key())
        return Rotation(old_key_id, new_key.id, rewrapped, key_file)


def _next_key(key_file: Path | None, master: Key) -> Key:
    if key_file is None:
        raise UsageError(
            f"The master key comes from {MASTER_KEY_VARIABLE}, so Tailrace has nowhere to keep a new one.",
            f"Make one with `openssl rand -base64 32`, store it, and give it in {NEW_KEY_VARIABLE} or --new-key-file.",
        )
    held = read_key_file(key_file)
    return held if held and held.id != master.id else Key.generate()


def _install(key_file: Path, key: Key) -> None:
    """Put the new key in the key file. The old one is kept, as backups need it and so may another warehouse."""
    held = read_key_file(key_file)
    if held and held.id == key.id:
        return
    if held:
        create_master_key(former_key_file(key_file, held.id), held)
        failpoint("rotation-former-key")
    target = key_file.resolve()
    LocalStorage(target.parent, file_mode=0o600).put(target.name, key.line())


def _begin(warehouse: Warehouse, old: Key, new: Key) -> None:
    manifest = _manifest_under(warehouse.storage, old)
    message_key = new.wrap(warehouse.message_key, MESSAGE_KEY)
    warehouse.keyring.add(new)
    WarehouseManifest(manifest.id, new.id, message_key, old.id, new.wrap(old, RETIRING_KEY)).save(warehouse.storage)


def _finish(storage: Storage, master: MasterKey) -> int:
    """Return how many keys it rewrapped."""
    rewrapped = 0
    damaged = []
    for folder in own_folders(storage):
        try:
            rewrapped += _rewrap(storage.child(folder), master)
        except DamagedData:
            damaged.append(f"{storage.location}/{folder}/{TABLE_KEY_PATH}")
    if damaged:
        raise DamagedData(
            f"The new key is in use, but these are damaged and could not be moved to it: {', '.join(damaged)}.",
            "Restore them from a backup, or drop their tables with PURGE. Then run `tailrace keys rotate` again.",
        )
    replace(_manifest_under(storage, master), retiring_key_id=None, retiring_key=None).save(storage)
    return rewrapped


def _rewrap(table: Storage, master: MasterKey) -> bool:
    if TABLE_KEY_PATH not in (paths := _own_paths(table)):
        return False
    was_whole = len(paths) > 1
    try:
        wrapped = wrappings(table)
        if wrapped.keys() == {master.id}:
            return False
        mark = late_mark(table)
    except FileNotFoundError:
        return False
    if (key := unwrapped(wrapped, master)) is None:
        if was_whole:
            logger.warning("%s is left as it is: it belongs to master key %s.", table.location, " or ".join(wrapped))
        return False
    save_table_key(table, key, master, mark)
    failpoint("rotation-table-key")
    # If it was purged meanwhile, its key must stay destroyed.
    if was_whole and _own_paths(table) == [TABLE_KEY_PATH] and table.list("") == [OWN_FOLDER]:
        table.delete_folder()
    return True


def _own_paths(table: Storage) -> list[str]:
    """Return the paths of the key and, once the table or volume has been made, of its manifest."""
    return [f"{OWN_FOLDER}/{name}" for name in table.list(OWN_FOLDER) if name.endswith(".json")]


def _manifest_under(storage: Storage, key: Key) -> WarehouseManifest:
    manifest = require_manifest(storage)
    if manifest.master_key_id != key.id:
        raise CommitConflict("Another process has rotated the keys meanwhile.", "Use the key that it made.")
    return manifest
