"""The way from a capture to the tables."""

from typing import Protocol

from tailrace.stream.messages import Cascade, ChangeBatch, Message, RowChanges, SnapshotRows, Truncate, VerifyPart
from tailrace.stream.positions import Position
from tailrace.stream.state import StreamState

MAX_WAIT_SECONDS = 1.0
"""How long a call may block. The capture then gets control back, keeps its connection alive, and calls again."""


def has_only_rows(message: Message) -> bool:
    """Whether the message leaves what the stream knows of each table as it was. Nearly all messages do."""
    if isinstance(message, ChangeBatch):
        return all(isinstance(event, RowChanges | Cascade | Truncate) for event in message.events)
    return isinstance(message, SnapshotRows | VerifyPart)


class Transport(Protocol):
    def stream_state(self) -> StreamState:
        """Return the stream's state as far as it is durable. The capture calls this once, before anything else."""

    def offer(self, message: Message) -> bool:
        """Queue the message and return True, or return False if there is no room for it yet."""

    def flush(self) -> bool:
        """Return True once every whole transaction and snapshot that was offered is durable."""

    def durable_position(self) -> Position | None:
        """Return the position up to which the stream is durable, so that the source may forget its log."""

    def close(self) -> None: ...
