"""A file that is read over a network, where each request takes a round trip."""

import io
from collections.abc import Callable, Iterable

import pyarrow as pa


class RangedFile:
    """For `pyarrow.PythonFile`. A read that its tail or the held pieces cannot answer fetches just what it asks for."""

    def __init__(self, fetch: Callable[[int, int], pa.Buffer], size: int, tail: pa.Buffer) -> None:
        """`fetch` takes a start and an end."""
        self._fetch = fetch
        self._size = size
        self._tail = tail
        self.tail_start = size - len(tail)
        self._pieces: dict[int, pa.Buffer] = {}
        self._position = 0
        self.closed = False

    def hold(self, pieces: Iterable[tuple[int, pa.Buffer]]) -> None:
        """Keep bytes that were fetched ahead, each until a read begins at its start."""
        self._pieces = dict(pieces)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, count: int = -1) -> bytes:
        return bytes(self.read_buffer(count))

    def read_buffer(self, count: int = -1) -> pa.Buffer:
        start = min(self._position, self._size)
        end = self._size if count < 0 else min(start + count, self._size)
        self._position = end
        if start >= self.tail_start or start == end:
            return self._tail.slice(max(start - self.tail_start, 0), end - start)
        head_end = min(end, self.tail_start)
        head = self._pieces.pop(start, None)
        if head is None or len(head) != head_end - start:
            head = self._fetch(start, head_end)
        return head if end == head_end else pa.py_buffer(b"".join([head, self._tail.slice(0, end - head_end)]))

    def close(self) -> None:
        self.closed = True
