"""Safeguards to take out of the product's processes, to show that the checks notice."""

from collections.abc import Callable
from unittest.mock import patch

from pipeline.stream import Stream
from sinks.binlog.pending import PendingChanges
from tailrace.changes import RowChanges, Truncate
from tailrace.positions import Position


def _remove_replay_check() -> None:
    add = PendingChanges.add

    def add_as_new(pending: PendingChanges, event: RowChanges | Truncate, _: Position, place: int = 0) -> None:
        add(pending, event, Position(), place)

    patch.object(PendingChanges, "add", add_as_new).start()


def _acknowledge_early() -> None:
    def acknowledge_what_was_read(stream: Stream) -> None:
        if stream._reader:
            stream._reader.acknowledge(stream.state.position)

    patch.object(Stream, "_acknowledge", acknowledge_what_was_read).start()


SABOTAGES: dict[str, Callable[[], None]] = {
    "no-replay-check": _remove_replay_check,
    "early-acknowledgement": _acknowledge_early,
}
