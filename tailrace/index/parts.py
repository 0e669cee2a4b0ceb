"""Rows that are numbered through several parts, such as the files of a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.base import liveness
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.files.row_sizes import Sizes
from tailrace.index.key_map import NONE

Ids = TypeVar("Ids", NDArray[np.int32], NDArray[np.int64])
"""A buffer numbers its rows in 32 bits, and a table in 64."""


def by_part(starts: Sequence[int], ascending: Ids) -> Iterator[tuple[int, RowNumbers]]:
    """Each part that has some of the ids, and their numbers within it. `starts` has every part's first id."""
    cuts = np.append(np.searchsorted(ascending, np.array(starts, ascending.dtype)), len(ascending))
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        liveness.tick()
        yield part, ascending[cuts[part] : cuts[part + 1]].astype(np.int64) - starts[part]


def take(starts: Sequence[int], ids: Ids, read: Callable[[int, RowNumbers], pa.Table]) -> pa.Table:
    """Read the rows in the order of `ids`, which must not be empty. Each part is read once."""
    return in_order_of(ids, lambda some: pa.concat_tables(read(*part) for part in by_part(starts, some)))


def in_order_of(ids: Ids, read_ascending: Callable[[Ids], pa.Table]) -> pa.Table:
    if (ids[1:] >= ids[:-1]).all():
        return read_ascending(ids)
    order = np.argsort(ids)
    places = np.empty_like(order)
    places[order] = np.arange(len(ids))
    return read_ascending(ids[order]).take(places)


def sizes(starts: Sequence[int], ids: Ids, measure: Callable[[int, RowNumbers], Sizes | float]) -> Sizes:
    """The size of each row, in the order of `ids`; 0 for NONE."""
    order = np.argsort(ids)
    found = np.zeros(len(ids), np.float32)
    done = int((ids == NONE).sum())
    for part, numbers in by_part(starts, ids[order]):
        found[order[done : done + len(numbers)]] = measure(part, numbers)
        done += len(numbers)
    return found
