"""When the source committed each transaction of a batch, and what it calls that transaction."""

from collections.abc import Sequence
from typing import Final, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.stream.wire import WireRecord

UNKNOWN_TIME: Final = 0
Numbers = NDArray[np.int64]


class SourceCommit(WireRecord, frozen=True, tag="SourceCommit"):
    time: int | None
    """Microseconds since 1970, by the source's clock."""
    transaction: str | None
    """The GTID, binlog position or commit LSN."""


class SourceCommits(WireRecord, frozen=True, tag="SourceCommits"):
    """The transactions of one batch as columns, in log order. A change finds its own by its `sequence`.

    A transaction that goes on over several batches is in each of them. Times can tie and can go backwards.
    """

    starts: Numbers
    """The lowest `sequence` that a change of each transaction can have."""
    end: int
    """It is above every `sequence` of the batch. Adding up the ends of a MySQL or Postgres stream's batches gives each
    change a number that does not depend on where the batches were cut, as long as the same tables are followed."""
    times: Numbers
    """Microseconds since 1970 by the source's clock, or UNKNOWN_TIME."""
    prefixes: Sequence[str]
    prefix_indexes: Numbers
    numbers: Numbers
    notation: Literal["decimal", "lsn", "none"]
    """A transaction's text is its prefix, and then its number in this notation. It is made only on demand."""
    are_snapshots: NDArray[np.bool_] | None = None
    """Marks those that only say what a snapshot found, as Debezium's `r` events do. Their time is a bound."""

    def indexes_of(self, sequence: Numbers) -> Numbers:
        """Return for each change the index of its transaction in these columns."""
        return np.searchsorted(self.starts, sequence, "right") - 1

    def times_of(self, sequence: Numbers) -> pa.Array:
        times = self.times[self.indexes_of(sequence)]
        return pa.array(times, pa.timestamp("us", "UTC"), mask=times == UNKNOWN_TIME)

    def transactions_of(self, sequence: Numbers) -> pa.Array:
        """Return for each change the text of its transaction, or NULL if that is unknown."""
        indexes = self.indexes_of(sequence)
        is_first = np.diff(indexes, prepend=-1) != 0
        return self._texts(indexes[is_first]).take(np.cumsum(is_first) - 1)

    def at(self, sequence: int) -> SourceCommit:
        index = self.indexes_of(np.array([sequence]))
        return SourceCommit(int(self.times[index[0]]) or None, self._texts(index)[0].as_py())

    def is_snapshot_at(self, sequence: int) -> bool:
        return self.are_snapshots is not None and bool(self.are_snapshots[self.indexes_of(np.array([sequence]))[0]])

    def _texts(self, indexes: Numbers) -> pa.Array:
        if self.notation == "none":
            return pa.array([text or None for text in self.prefixes], pa.string()).take(self.prefix_indexes[indexes])
        numbers = self.numbers[indexes]
        written = _lsns(numbers) if self.notation == "lsn" else pa.array(numbers).cast(pa.string())
        prefixes = pa.array(self.prefixes, pa.string()).take(self.prefix_indexes[indexes])
        return pc.binary_join_element_wise(prefixes, written, "")


def _lsns(offsets: Numbers) -> pa.Array:
    """Write offsets as Postgres does, such as 1/6B374D8."""
    digits = np.frombuffer(offsets.astype(">u8").tobytes().hex().upper().encode(), "S8")
    halves = pc.ascii_lpad(pc.ascii_ltrim(pa.array(digits, pa.binary()).cast(pa.string()), "0"), 1, "0")
    firsts = np.arange(0, len(halves), 2)
    return pc.binary_join_element_wise(halves.take(firsts), halves.take(firsts + 1), "/")
