"""Renaming, dropping, undropping and purging a table. Each step holds only if the table's entry is still as read."""

import logging
import time
from dataclasses import replace

from tailrace.base.failpoints import failpoint
from tailrace.base.retries import retrying
from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.crypto.keys import TABLE_KEY_PATH
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.write.transaction import Transaction
from tailrace.errors import CommitConflict, TailraceError
from tailrace.warehouse.consumer_retention import is_unpublished_after_drop
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

_PURGING = -1.0
"""A drop time that marks a purge under way. It is so long ago that UNDROP refuses, and any process finishes it."""


def purge_time(warehouse: Warehouse, entry: TableEntry) -> float:
    assert entry.dropped_at is not None
    return entry.dropped_at + warehouse.config.warehouse.keep_dropped


def is_undroppable(warehouse: Warehouse, entry: TableEntry) -> bool:
    try:
        return _is_kept(warehouse, entry)
    except TailraceError:  # No purge takes it either, so a statement must be able to.
        return True


def drop(warehouse: Warehouse, entry: TableEntry) -> TableEntry:
    dropped = _swap(warehouse, entry, replace(entry, dropped_at=time.time()))
    failpoint("drop")
    warehouse.remove_caches([entry.id])
    return dropped


def move(warehouse: Warehouse, entry: TableEntry, database: str, name: str, user: str | None) -> TableEntry:
    """Make it the managed table of that name, whether it was dropped or had another."""
    moved = replace(entry, database=database, name=name, kind=TableKind.MANAGED, dropped_at=None)
    _swap(warehouse, entry, moved)
    failpoint("move")
    table = warehouse.open_table(moved)

    def rename_in_log() -> None:
        """Record the new name in the Delta log, from which sinks take the name for each version's events."""
        snapshot = table.log.snapshot()
        if snapshot.metadata.name != moved.full_name:
            parameters = {"oldName": snapshot.metadata.name or entry.full_name, "newName": moved.full_name}
            operation = Operation("RENAME TABLE", parameters, description=f"Renamed to {moved.full_name}", user=user)
            Transaction(table, snapshot, replace(snapshot.metadata, name=moved.full_name)).commit(operation, {})

    retrying(CommitConflict)(rename_in_log)
    return moved


def purge(warehouse: Warehouse, entry: TableEntry) -> None:
    """Delete a table for good.

    The key goes first, so that an interruption leaves nothing readable, and the entry last.
    """
    if entry.dropped_at != _PURGING:
        _swap(warehouse, entry, replace(entry, dropped_at=_PURGING))
        failpoint("purge-mark")
    storage = warehouse.storage.child(entry.folder)
    storage.delete(TABLE_KEY_PATH)
    failpoint("purge-key")
    storage.delete_folder("_delta_log")
    failpoint("purge-log")
    storage.delete_folder()
    failpoint("purge-files")
    warehouse.catalog.remove_table(entry)


def purge_expired(warehouse: Warehouse) -> None:
    """Purge the dropped tables whose time is up. A failure here must not fail the work that it accompanies."""
    try:
        _remove_unused_caches(warehouse)
        dropped = warehouse.catalog.tables(dropped=True)
    except TailraceError as error:
        logger.warning("Cannot look for dropped tables to purge: %s", error)
        return
    for entry in dropped:
        try:
            if _is_kept(warehouse, entry):
                continue
            purge(warehouse, entry)
            _count("done")
            logger.info("Purged the dropped table %s", entry.full_name)
        except CommitConflict:
            pass  # Another process is at it.
        except TailraceError as error:
            _count("failed")
            logger.warning("Cannot purge the dropped table %s yet: %s", entry.full_name, error)


def _remove_unused_caches(warehouse: Warehouse) -> None:
    """A table may have been dropped by another machine. The folders are listed first, so that a new table's stays."""
    if cached := set(warehouse.cache.table_ids()):
        mirrored = {entry.id for entry in warehouse.catalog.tables() if entry.kind == TableKind.BINLOG}
        warehouse.remove_caches(cached - mirrored)


def _is_kept(warehouse: Warehouse, entry: TableEntry) -> bool:
    if entry.dropped_at == _PURGING:
        return False
    return time.time() < purge_time(warehouse, entry) or is_unpublished_after_drop(warehouse, entry)


def _count(outcome: str) -> None:
    from tailrace.base.metrics import UPKEEP_RUNS  # Most statements need not load it.

    UPKEEP_RUNS.labels(task="purge", outcome=outcome).inc()


def _swap(warehouse: Warehouse, old: TableEntry, new: TableEntry) -> TableEntry:
    if not warehouse.catalog.swap_table(old, new):
        raise CommitConflict(
            f"Another statement has just renamed, dropped or made {new.full_name}.", "See SHOW TABLES, and try again."
        )
    return new
