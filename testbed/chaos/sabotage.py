"""Safeguards to take out of the product's processes, to show that the checks notice."""

from collections.abc import Callable, Sequence
from unittest.mock import patch

from connectors.postgres.source import PostgresSource
from connectors.source import LogReader
from pipeline.stream import Stream
from sinks.binlog.pending import PendingChanges
from tailrace.changes import RowChanges, SourceTable, Truncate
from tailrace.positions import Position


def _remove_replay_check() -> None:
    """The writer's, and the one by which the Postgres decoder saves itself the work."""
    add, tail = PendingChanges.add, PostgresSource.tail

    def tail_all(source: PostgresSource, position: Position, tables: Sequence[SourceTable], _: object) -> LogReader:
        return tail(source, position, tables)

    def add_as_new(pending: PendingChanges, event: RowChanges | Truncate, _: Position, place: int = 0) -> None:
        add(pending, event, Position(), place)

    patch.object(PendingChanges, "add", add_as_new).start()
    patch.object(PostgresSource, "tail", tail_all).start()


def _acknowledge_early() -> None:
    def acknowledge_what_was_read(stream: Stream) -> None:
        if stream._reader:
            stream._reader.acknowledge(stream.state.position)

    patch.object(Stream, "_acknowledge", acknowledge_what_was_read).start()


SABOTAGES: dict[str, Callable[[], None]] = {
    "no-replay-check": _remove_replay_check,
    "early-acknowledgement": _acknowledge_early,
}
