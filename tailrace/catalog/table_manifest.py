"""A copy of each table's catalog entry in its own folder, from which a lost catalog is made again."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.errors import DamagedData
from tailrace.storage.base import Storage

OWN_FOLDER = "_tailrace"
"""The folder for Tailrace's own files, in the warehouse and in each of its tables and volumes."""
TABLE_MANIFEST_PATH = f"{OWN_FOLDER}/table.json"


@stored_as("entry", "written_at")
class TableManifest(NamedTuple):
    entry: Mapping[str, Any]
    written_at: float


def write_table_manifest(table: Storage, entry: Mapping[str, Any]) -> None:
    entry = {name: value for name, value in entry.items() if name != "source" or value}
    table.put(TABLE_MANIFEST_PATH, formats.TABLE_MANIFEST.dump(label=to_stored(TableManifest(entry, time.time()))))


def read_table_manifest(table: Storage) -> TableManifest | None:
    place = f"{table.location}/{TABLE_MANIFEST_PATH}"
    try:
        return from_stored(TableManifest, formats.TABLE_MANIFEST.load(table.get(TABLE_MANIFEST_PATH), place)["label"])
    except FileNotFoundError:
        return None
    except (KeyError, TypeError):
        raise DamagedData(f"{place} is damaged.") from None


def own_folders(warehouse: Storage) -> Iterator[str]:
    """Every folder that may be a table's or a volume's, found without the catalog."""
    for parent in warehouse.list(""):
        if parent != OWN_FOLDER and parent.isascii() and parent.replace("_", "a").isalnum():
            yield from (f"{parent}/{name}" for name in warehouse.list(parent))
