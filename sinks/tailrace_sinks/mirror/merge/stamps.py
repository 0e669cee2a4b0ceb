"""What a table's history needs to know of the buffered changes beyond their rows: their order, time and transaction."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.stream.conditions import Condition
from tailrace.stream.source_commits import UNKNOWN_TIME, Numbers, SourceCommits


class Stamps(NamedTuple):
    """The transactions of one batch, under the numbers that its changes have in the source's histories."""

    commits: SourceCommits
    starts: Numbers
    clocks: Numbers
    """For each transaction, the latest commit time in the log up to it."""

    @classmethod
    def of_chunk(cls, start: int) -> Self:
        zero = np.zeros(1, np.int64)
        return cls(SourceCommits(zero, 1, zero + UNKNOWN_TIME, [""], zero, zero, "none", zero == 0), zero + start, zero)


class Stamped(NamedTuple):
    """The same for some row images, one entry for each."""

    times: Numbers
    clocks: Numbers
    are_snapshots: NDArray[np.bool_]
    transactions: pa.ChunkedArray

    def take(self, places: Numbers) -> "Stamped":
        return Stamped(
            self.times[places], self.clocks[places], self.are_snapshots[places], self.transactions.take(places)
        )


class Emptying(NamedTuple):
    """A TRUNCATE, of the whole table or of a part. It comes before the images with this `sequence` or a higher one."""

    sequence: int
    part: Condition | None


class Timeline:
    """Finds the transaction of each of a table's buffered images."""

    def __init__(self, stamps: Sequence[Stamps]) -> None:
        self._stamps = stamps
        self._firsts = np.array([it.starts[0] for it in stamps])

    def of(self, sequence: Numbers) -> Stamped:
        """The numbers must be ascending, and there must be some."""
        cuts = np.append(np.searchsorted(sequence, self._firsts), len(sequence))
        parts = [
            _stamped(self._stamps[number], sequence[cuts[number] : cuts[number + 1]])
            for number in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        times, clocks, marks, transactions = zip(*parts, strict=True)
        return Stamped(
            np.concatenate(times), np.concatenate(clocks), np.concatenate(marks), pa.chunked_array(transactions)
        )


def _stamped(stamps: Stamps, sequence: Numbers) -> tuple[Numbers, Numbers, NDArray[np.bool_], pa.Array]:
    commits = stamps.commits
    counts = np.diff(np.searchsorted(sequence, stamps.starts), append=len(sequence))
    indexes = np.flatnonzero(counts)
    counts = counts[indexes]
    marks = np.zeros(len(indexes), np.bool_) if commits.are_snapshots is None else commits.are_snapshots[indexes]
    transactions = commits.transactions_of(commits.starts[indexes]).take(np.arange(len(indexes)).repeat(counts))
    return (
        commits.times[indexes].repeat(counts),
        stamps.clocks[indexes].repeat(counts),
        marks.repeat(counts),
        transactions,
    )
