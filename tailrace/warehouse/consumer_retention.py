"""What the sinks of the config have yet to publish of a table, which must outlast any retention."""

import time
from collections.abc import Mapping

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.delta.log.log import Log
from tailrace.errors import NotFound
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.warehouse import Warehouse


def first_unpublished_versions(warehouse: Warehouse, entry: TableEntry, log: Log) -> dict[str, int]:
    """Return, by sink, the first version that it has yet to publish. For a new sink that is what its `start` says."""
    unpublished = {}
    for name, sink in warehouse.config.sinks.items():
        record = SinkProgress(warehouse.catalog, name).read()
        position = record.positions.get(entry.id)
        if sink.keeps_copies:
            if position and sink.selects(entry.full_name) and not entry.dropped_at:
                unpublished[name] = position.version
        elif position:
            if sink.selects(entry.full_name) or sink.selects(_name_at(log, position.version)):
                unpublished[name] = position.version
        elif sink.selects(entry.full_name) or (entry.may_be_renamed and sink.selects(_name_at(log, 0))):
            start = "earliest" if record.enrolled and entry.id not in record.positions else sink.start
            if start != "latest":
                unpublished[name] = start if isinstance(start, int) else 0
    return unpublished


def first_needed_version(
    warehouse: Warehouse, entry: TableEntry, log: Log, unpublished: Mapping[str, int], retention: float
) -> int | None:
    """Return the first version that a sink has yet to publish, or that queries have yet to see."""
    hidden = ConsistentReads(warehouse.catalog).first_hidden_version(entry, log, max(time.time() - retention, 0))
    return min((version for version in (*unpublished.values(), hidden) if version is not None), default=None)


def is_unpublished_after_drop(warehouse: Warehouse, entry: TableEntry) -> bool:
    """Whether a sink has yet to publish some of a dropped table. One that has never run will pass it over."""
    started = {name for name in warehouse.config.sinks if SinkProgress(warehouse.catalog, name).read().enrolled}
    if not started:
        return False
    try:
        log = warehouse.open_table(entry).log
        unpublished = first_unpublished_versions(warehouse, entry, log)
        return any(version < log.versions().stop for name, version in unpublished.items() if name in started)
    except NotFound:  # Its folder was deleted.
        return False


def _name_at(log: Log, version: int) -> str:
    """Return the name that the table had at a version, under which a sink publishes that version."""
    versions = log.versions()
    return log.snapshot(min(max(version, versions[0]), versions[-1])).metadata.name or ""
