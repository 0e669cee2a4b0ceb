"""Clearing the copies of rows that lie outside their table: in caches, in the console's results and in Kafka.

A counter in the catalog rises with each erasure of a table. By it, other processes know to clear theirs.
"""

import contextlib

import sqlalchemy as sa

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.change_counters import count_change, read_counters
from tailrace.catalog.schema.accounts import RUNS
from tailrace.catalog.source_progress import SourceProgress
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.index.cache.folder import RUN, names_in
from tailrace.ownership.generation import GenerationRecord
from tailrace.warehouse.warehouse import Warehouse

CONSOLE_FOLDER = f"{OWN_FOLDER}/console-1"
_COUNTER = "erasures/"


def announce_erasure(warehouse: Warehouse, entry: TableEntry) -> None:
    with warehouse.catalog.transaction() as connection:
        count_change(connection, _COUNTER + entry.id)


def erasure_counts(warehouse: Warehouse) -> dict[str, int]:
    """By table id, how often rows have been erased."""
    counters = read_counters(warehouse.catalog.database).items()
    return {name.removeprefix(_COUNTER): count for name, count in counters if name.startswith(_COUNTER)}


def clear_erased_caches(warehouse: Warehouse) -> None:
    """Remove from this machine's cache what may hold rows that were erased since it was last cleared."""
    cache = warehouse.cache
    counts = erasure_counts(warehouse)
    for table_id in counts.keys() & cache.table_ids() if counts else ():
        note = cache.of_table(table_id).with_suffix(".erasures")
        with contextlib.suppress(OSError):
            if note.read_text() == str(counts[table_id]):
                continue
        from tailrace.index.cache.table_cache import remove_entries_of_gone_files  # A publisher need not load Numba.

        for entry in (it for it in warehouse.catalog.tables() if it.id == table_id):
            remove_entries_of_gone_files(cache, table_id, warehouse.open_table(entry).log.snapshot())
        # A run has the keys of many files, and keeps them after those files have gone.
        for name in names_in(cache.of_table(table_id)):
            if RUN in name:
                cache.remove(cache.of_table(table_id) / name)
        with contextlib.suppress(OSError):
            note.write_text(str(counts[table_id]))


def discard_console_results(warehouse: Warehouse) -> None:
    """Discard all results and uploads, as nothing says which rows they hold. Scripts that are running go on."""
    stored = warehouse.storage.list(CONSOLE_FOLDER)
    with warehouse.catalog.transaction() as connection:
        connection.execute(RUNS.delete().where(RUNS.c.outcome.is_not(None)))
        running = set(connection.scalars(sa.select(RUNS.c.id)))
    for name in set(stored) - running:
        warehouse.storage.delete_folder(f"{CONSOLE_FOLDER}/{name}")


def trim_stream_topic(warehouse: Warehouse, source: str) -> None:
    """Delete the messages that the source's tables already have. They are never read again."""
    config = warehouse.config.kafka
    if not (config and (generation := GenerationRecord(warehouse.catalog, source).current())):
        return
    from tailrace.kafka.cluster import Cluster  # Only a warehouse with Kafka needs its client.

    cursor = generation.cursor_at(SourceProgress(warehouse.catalog, source).position_only())
    cluster = Cluster(config)
    if generation.topic in cluster.partition_counts():
        with cluster.reporting():
            cluster.topic_admin().delete_records(generation.topic, cursor.offset)
