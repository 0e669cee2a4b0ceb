"""The socket between the console and one worker. Rows cross it as Arrow IPC, and everything else is pickled."""

import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import pyarrow as pa

from tailrace.sql.engine.context import Context

Result = TypeVar("Result")
_PIECE_BYTES = 3 * 2**20
"""Below the 4 MiB that a gRPC client takes by default."""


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
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE_BYTES)
        self._messages = Connection(end.dup().detach())

    def send(self, message: object) -> None:
        if isinstance(message, pa.RecordBatch):
            _write(message, counter := pa.MockOutputStream())
            self._messages.send(_BatchFollows(counter.size()))
            with self._socket.makefile("wb") as file:
                _write(message, file)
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


def to_ipc(rows: pa.RecordBatch | pa.Table) -> bytes:
    _write(rows, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def _write(rows: pa.RecordBatch | pa.Table, sink: object) -> None:
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)


def in_pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Split large batches, and join small ones, as each costs time on its way. A single row may pass the bound."""
    gathered: list[pa.RecordBatch] = []
    room = _PIECE_BYTES
    for part, size in (each for batch in batches for each in _split(batch, batch.nbytes)):
        if gathered and size > room:
            yield pa.concat_batches(gathered)
            gathered = []
            room = _PIECE_BYTES
        gathered.append(part)
        room -= max(size, len(part))  # A column of NULL alone takes no bytes.
    if gathered:
        yield pa.concat_batches(gathered)


def _split(batch: pa.RecordBatch, size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    if len(batch) > 1 and size > _PIECE_BYTES:
        halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        if min(sizes := [half.nbytes for half in halves]) < size * 0.9:  # Else they share a dictionary or the like.
            for half, own_size in zip(halves, sizes, strict=True):
                yield from _split(half, own_size)
            return
    if len(batch):
        yield batch, size
