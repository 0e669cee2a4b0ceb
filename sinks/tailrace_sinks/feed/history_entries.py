"""What a table's history says of each event of a batch, besides its rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class HistoryEntries(NamedTuple):
    """Columns with one value for each event."""

    numbers: NDArray[np.int64]
    """The event's number within its commit."""
    has_before: NDArray[np.bool_]
    has_after: NDArray[np.bool_]
    is_snapshot: NDArray[np.bool_]
    times: pa.Array
    """The source's commit time, in microseconds since 1970."""
    transactions: pa.Array
    sequences: pa.Array

    def part(self, which: slice | NDArray[np.int64]) -> Self:
        columns: Iterable[Any] = self
        return type(self)(*(column[which] if isinstance(which, slice) else column.take(which) for column in columns))

    def kinds(self) -> list[NDArray[np.int64]]:
        """Return the events' indexes in groups, each of one operation and either all found by a snapshot or none."""
        kinds = self.has_before + 2 * self.has_after + 4 * self.is_snapshot
        return [np.flatnonzero(kinds == kind) for kind in np.flatnonzero(np.bincount(kinds))]
