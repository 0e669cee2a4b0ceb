"""Changing a table's columns or partitions from its own rows, for a source that cannot be read again."""

from sinks.binlog.origin import Origin, as_applications
from tailrace.delta.layout import Layout
from tailrace.delta.merge import Merge
from tailrace.delta.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.transaction import Transaction
from tailrace.positions import Position


def evolve(table: DeltaTable, snapshot: Snapshot, layout: Layout, origin: Origin, position: Position) -> None:
    """One commit that keeps every row, or none if nothing differs."""
    metadata = layout.applied_to(snapshot.metadata, origin.properties())
    if metadata == snapshot.metadata:
        return
    transaction = Transaction(table, snapshot, metadata)
    merge = Merge(transaction, origin.key)
    if not layout.keeps_files_of(snapshot.metadata):
        # Other Delta readers do not convert old files to new types.
        with transaction.discarded_on_error():
            merge.remove_files(snapshot.files.values())
            for rows in transaction.reader.scan():
                merge.insert(rows)
    merge.commit(as_applications(origin.stream, position), "New definition from the source's log")
