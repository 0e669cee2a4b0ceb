"""Erasing, from the files of earlier versions, the values of columns that the config has withheld since.

No query shows those values, so no version loses anything. A column that was merely dropped stays until VACUUM, because
time travel shows it.
"""

from collections.abc import Callable

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.maintenance.purge import purge
from tailrace.delta.maintenance.replacements import (
    ErasedRows,
    close_versions,
    delete_originals,
    stored_columns,
    write_replacement,
)
from tailrace.erasure.rows import erasing
from tailrace.warehouse.warehouse import Warehouse


def erase_columns(
    warehouse: Warehouse,
    entry: TableEntry,
    physical_names: set[str],
    user: str | None,
    require_listed: Callable[[], None],
) -> int:
    """Return how many files held them. They must have left the table's schema. Running it again finishes it."""
    count = 0
    with erasing(warehouse, entry) as (stores, _):
        for store in stores:
            table = store.table
            metadata = store.snapshot.metadata
            paths = [it for it in sorted(store.stored) if physical_names & {*stored_columns(table, metadata, it)}]
            if not paths:
                continue
            snapshot = purge(table, store.snapshot, paths, physical_names.__contains__, user, require_listed)
            first = min((store.named[path].first for path in paths if path in store.named), default=snapshot.version)
            close_versions(table, snapshot, first, "Erased columns from earlier versions", user)
            for path in paths:
                write_replacement(table, metadata, path, ErasedRows(), physical_names)
            delete_originals(table, paths)
            count += len(paths)
        stores.scrub_logs(with_conditions=False)
    return count
