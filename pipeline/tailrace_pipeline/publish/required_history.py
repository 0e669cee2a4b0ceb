"""Refusing a table to a sink with `changes = "all"`, unless it keeps a history."""

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.delta.table import DeltaTable
from tailrace.warehouse.history.reading import open_history
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.feed.sink import SinkRefused


def require_history(warehouse: Warehouse, entry: TableEntry, table: DeltaTable) -> None:
    """The config speaks for a table whose history has yet to begin, and the history for one that was renamed."""
    cause = f"The sink publishes every change, but {entry.full_name} keeps no history."
    if entry.kind != TableKind.BINLOG:
        raise SinkRefused(cause, "Only a source's tables can keep one. Take this table out of the sink's tables.")
    source = warehouse.config.sources.get(entry.source_name)
    if source and source.keeps_history(entry.stream_name):
        return
    history = open_history(table, table.log.snapshot())
    if not (history and history.state.is_on):
        raise SinkRefused(
            cause,
            f"Set history = true under [sources.{entry.source_name}] or in the table's own section."
            " Or take the table out of the sink's tables.",
        )
