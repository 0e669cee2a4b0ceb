"""Safeguards to take out of the product's processes, to show that the checks notice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

from tailrace.stream.messages import RowChanges, SourceTable, Truncate
from tailrace.stream.positions import Position
from tailrace_connectors.postgres.source import PostgresSource
from tailrace_connectors.source import LogReader
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_sinks.mirror.handlers.snapshots import SnapshotHandler
from tailrace_sinks.mirror.merge.pending import PendingChanges
from tailrace_sinks.mirror.table_writer import TableWriter


def _remove_replay_check() -> None:
    """The writer's, and the one by which the Postgres decoder saves itself the work."""
    add = PendingChanges.add
    tail = PostgresSource.tail

    def tail_all(source: PostgresSource, position: Position, tables: Sequence[SourceTable], _: object) -> LogReader:
        return tail(source, position, tables)

    def add_as_new(pending: PendingChanges, event: RowChanges | Truncate, _: Position, *others: Any) -> None:
        add(pending, event, Position(), *others)

    patch.object(PendingChanges, "add", add_as_new).start()
    patch.object(PostgresSource, "tail", tail_all).start()


def _acknowledge_early() -> None:
    def acknowledge_what_was_read(stream: StreamEmitter) -> None:
        if stream._reader:
            stream._reader.acknowledge(stream.state.position)

    patch.object(StreamEmitter, "_acknowledge", acknowledge_what_was_read).start()


def _publish_each_commit() -> None:
    """Let queries see a table's commit before the other tables have made theirs."""
    save_progress = SnapshotHandler.save_progress

    def save_and_publish(handler: SnapshotHandler, table: TableWriter) -> None:
        save_progress(handler, table)
        progress = handler._set.progress
        table_id = handler._set.registry.id_of(table.name)
        checkpoint = progress.checkpoint()
        if checkpoint and checkpoint.point and table_id in checkpoint.point.versions:
            point = replace(checkpoint.point, versions={**checkpoint.point.versions, table_id: table.snapshot.version})
            progress.save_checkpoint(replace(checkpoint, point=point))

    patch.object(SnapshotHandler, "save_progress", save_and_publish).start()


SABOTAGES: dict[str, Callable[[], None]] = {
    "no-replay-check": _remove_replay_check,
    "early-acknowledgement": _acknowledge_early,
    "early-visibility": _publish_each_commit,
}
