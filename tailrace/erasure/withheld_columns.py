"""Erasing, from the files of earlier versions, the clear values of columns that have been hashed or excluded since.

No query shows those values, and their hashes take their place, so every version reads as it did before. A column that
was merely dropped stays until VACUUM, because time travel shows it.
"""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.files import parquet
from tailrace.delta.log.actions import Metadata
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.purge import purge
from tailrace.delta.maintenance.replacements import (
    close_versions,
    delete_originals,
    put_replacement,
    stored_columns,
    unless_vacuumed,
)
from tailrace.delta.schema.masks import hashed_name
from tailrace.delta.schema.types import ERASED
from tailrace.erasure.owed_deletes import edit_keys
from tailrace.erasure.rows import erasing
from tailrace.erasure.treatments import Treatments, treatments_in
from tailrace.warehouse.history.earlier_values import earlier_values
from tailrace.warehouse.history.layout import hashed_columns
from tailrace.warehouse.warehouse import Warehouse


class ErasedColumns(NamedTuple):
    files: int
    in_paths: list[str]
    """The columns by which earlier versions were partitioned. Their values stay in folders' names and in the log."""


def erase_columns(
    warehouse: Warehouse, entry: TableEntry, user: str | None, require_listed: Callable[[], None]
) -> ErasedColumns | None:
    """Return None if no version has such values. Running it again finishes it."""
    table = warehouse.open_table(entry)
    if not (treatments := treatments_in(table, entry)):
        return None
    with erasing(warehouse, entry) as (stores, _):
        for metadata in stores.history.metadata if stores.history else ():
            for name, successor, _ in earlier_values(metadata):
                physical_name = metadata.physical_names[successor]
                keeps_hashes = name in hashed_columns(metadata) and treatments.get(physical_name)
                if physical_name in treatments and not keeps_hashes:
                    treatments.setdefault(metadata.physical_names[name], None)
        treatments |= {hashed_name(name): None for name, hasher in treatments.items() if not hasher}
        count = sum(_erase_from(store, treatments, user, require_listed) for store in stores)
        edit_keys(table, lambda keys: _treated(keys, treatments))
        stores.scrub_logs(with_conditions=False)
    partitions = {name for it in stores.own.metadata for name in _treated_partitions(it, treatments)}
    return ErasedColumns(count, sorted(partitions))


def _treated_partitions(metadata: Metadata, treatments: Treatments) -> list[str]:
    return [name for name in metadata.partition_columns if metadata.physical_names[name] in treatments]


def _erase_from(store: Inventory, treatments: Treatments, user: str | None, require_listed: Callable[[], None]) -> int:
    table = store.table
    metadata = store.snapshot.metadata
    paths = [it for it in sorted(store.stored) if treatments.keys() & stored_columns(table, metadata, it)]
    if not paths:
        return 0
    snapshot = purge(table, store.snapshot, paths, treatments.__contains__, user, require_listed)
    first = min((store.named[path].first for path in paths if path in store.named), default=snapshot.version)
    close_versions(table, snapshot, first, "Erased columns from earlier versions", user)
    for path in paths:
        with unless_vacuumed(table, path):
            with parquet.opened(table.storage, path, table.key_of_file(metadata, path)) as source:
                rows = source.read(use_threads=False)
            if ERASED not in rows.column_names:
                rows = rows.append_column(ERASED, pa.nulls(len(rows), pa.int64()))
            put_replacement(table, metadata, path, _treated(rows, treatments))
    delete_originals(table, paths)
    return len(paths)


def _treated(rows: pa.Table, treatments: Treatments) -> pa.Table:
    for name in treatments.keys() & rows.column_names:
        if (hasher := treatments[name]) and hashed_name(name) not in rows.column_names:
            rows = rows.append_column(hashed_name(name), hasher.hashes(rows[name]))
        rows = rows.drop_columns(name)
    return rows
