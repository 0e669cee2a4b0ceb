"""Removing from this machine's cache the entries of files that another process has taken out of their table.

They hold deleted rows. A commit made here would remove them, but the table may be idle, or have another writer by now.
"""

import time

from tailrace.upkeep import tasks
from tailrace.warehouse.warehouse import Warehouse

_UNTOUCHED_SECONDS = 86400
"""So a table's log is read for this at most once a day."""


def trim_stale_caches(warehouse: Warehouse) -> None:
    cache = warehouse.cache
    long_ago = time.time() - _UNTOUCHED_SECONDS
    untouched = {id_: at for id_ in cache.table_ids() if (at := cache.touched_at(id_)) < long_ago}
    notices = warehouse.notices.read() if untouched else {}
    stale = {id_ for id_, at in untouched.items() if id_ in notices and notices[id_].committed_at / 1000 > at}
    if not stale:
        return
    from tailrace.index.cache.table_cache import remove_entries_of_gone_files  # A publisher need not load Numba.

    for entry in warehouse.catalog.tables():
        if entry.id in stale:
            cache.touch(entry.id)
            with tasks.attempting("purge", entry.full_name, counts_success=False):
                remove_entries_of_gone_files(cache, entry.id, warehouse.open_table(entry).log.snapshot())
