"""The order of a batch's changes across its tables, and the transaction that each belongs to."""

import numpy as np
from numpy.typing import NDArray

from tailrace.stream.source_commits import SourceCommits
from tailrace_connectors.postgres.rows import pgoutput


class LogOrder:
    """Each row or TRUNCATE message takes two numbers, as an update may have two images.

    Other messages take none, because the server sends different ones when the log is read again.
    """

    def __init__(self, frames: pgoutput.Frames, size: int) -> None:
        self._kinds = frames.kinds[:size]
        is_change = (frames.relations[:size] != 0) | (self._kinds == pgoutput.TRUNCATE)
        self.sequence: NDArray[np.int64] = 2 * (np.cumsum(is_change) - is_change)
        """For each message, the `sequence` of its first image."""
        self._end = 2 * int(np.count_nonzero(is_change))

    def commits(self, data: bytearray, bounds: NDArray[np.int64], open_lsn: int, open_time: int) -> SourceCommits:
        """`open_lsn` and `open_time` are of a transaction that began before these messages. The LSN is 0 for none."""
        wire = np.frombuffer(data, np.uint8)
        begins = np.flatnonzero(self._kinds == pgoutput.BEGIN)
        columns = np.array([self.sequence[begins], *pgoutput.announced_commits(wire, bounds[begins])])
        if open_lsn:
            columns = np.insert(columns, 0, [0, open_lsn, open_time], axis=1)
        starts, lsns, times = columns
        return SourceCommits(starts, self._end, times, [""], np.zeros(len(starts), np.int64), lsns, "lsn")
