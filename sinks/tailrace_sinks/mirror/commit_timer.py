"""When the apply side commits without being told to: by the clock, or because its buffers are full."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from tailrace_sinks.mirror.merge.pending import PendingChanges

COMMIT_BYTES = 64 * 2**20
"""With this much waiting for one table, a commit comes early. If a transaction is open, its rows go to disk instead."""
_IDLE_CHECKPOINT_SECONDS = 1.0
_GATHERING_SHARE = 0.25
"""After a commit, wait this share of its duration, so that slow commits still batch many changes."""


class CommitTimer:
    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._gathers_until = 0.0

    @contextlib.contextmanager
    def timing_commit(self) -> Iterator[None]:
        self._started_at = time.monotonic()
        yield
        now = time.monotonic()
        self._gathers_until = now + (now - self._started_at) * _GATHERING_SHARE

    def is_due(self, interval: float, waiting: Sequence[PendingChanges], *, awaits_chunks: bool) -> bool:
        # Commit early between chunks. No commit can split a chunk, so one that filled the buffer would force all of it
        # to disk.
        if awaits_chunks and _weight_of(waiting) >= COMMIT_BYTES // 2:
            return True
        interval = interval if waiting else max(interval, _IDLE_CHECKPOINT_SECONDS)
        return time.monotonic() >= max(self._started_at + interval, self._gathers_until)


def is_full(waiting: Sequence[PendingChanges]) -> bool:
    return _weight_of(waiting) >= COMMIT_BYTES


def spill_if_large(buffers: Sequence[PendingChanges]) -> None:
    """Move the buffers to disk if they are large. This is for buffers that a commit does not empty."""
    if sum(buffer.bytes_in_memory for buffer in buffers) >= COMMIT_BYTES:
        for buffer in buffers:
            buffer.spill()


def _weight_of(waiting: Sequence[PendingChanges]) -> int:
    """Estimate the memory that a commit needs, on a scale where a single table's weight equals its buffer's size.

    A table's commit copies its rows about twice, but only as many tables commit at once as fit in memory. So more
    bytes may wait if they are spread over many tables.
    """
    sizes = [pending.bytes_in_memory for pending in waiting]
    return (sum(sizes) + 2 * max(sizes, default=0)) // 3
