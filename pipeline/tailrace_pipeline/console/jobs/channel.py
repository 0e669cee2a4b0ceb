"""The socket between the console and one worker. Rows cross it as Arrow IPC, and everything else is pickled."""

import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import pyarrow as pa

from tailrace.sql.engine.context import Context

Result = TypeVar("Result")
_PIECE_BYTES = 2 * 2**20
"""Well below the 4 MiB that a gRPC client takes by default."""


@dataclass(frozen=True)
class Conversation(Generic[Result]):
    """A task that sends or receives messages while it runs."""

    task: Callable[[Context, "Channel"], Result]


@dataclass(frozen=True)
class Answer:
    """A worker's last message about a task: its result, or an HttpError."""

    value: Any


@dataclass(frozen=True)
class _BatchFollows:
    size: int


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._messages = Connection(end.dup().detach())

    def send(self, message: object) -> None:
        if isinstance(message, pa.RecordBatch):
            data = to_ipc(message)
            self._messages.send(_BatchFollows(data.size))
            self._socket.sendall(data)
        else:
            self._messages.send(message)

    def poll(self, seconds: float) -> bool:
        return self._messages.poll(seconds)

    def receive(self) -> Any:
        message = self._messages.recv()
        if not isinstance(message, _BatchFollows):
            return message
        data = pa.allocate_buffer(message.size)
        unfilled = memoryview(data)
        while unfilled:
            if not (count := self._socket.recv_into(unfilled, 0, socket.MSG_WAITALL)):
                raise EOFError
            unfilled = unfilled[count:]
        return pa.ipc.open_stream(data).read_next_batch()

    def close(self) -> None:
        self._messages.close()
        self._socket.close()


def to_ipc(rows: pa.RecordBatch | pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def in_pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Yield the rows in batches of bounded size, of which none is empty. A single row may be larger."""
    if len(batch) > 1 and batch.nbytes > _PIECE_BYTES:
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        if min(half.nbytes for half in halves) < batch.nbytes * 0.9:  # Else they share a dictionary or the like.
            for half in halves:
                yield from in_pieces(half)
            return
    if len(batch):
        yield batch
