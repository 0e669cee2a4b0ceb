"""Rows that are numbered through several parts, such as the files of a table."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.delta.reader import RowNumbers
from tailrace.index.key_map import Ids


def by_part(starts: Sequence[int], ascending: Ids) -> Iterator[tuple[int, RowNumbers]]:
    """Each part that has some of the ids, and their numbers within it. `starts` has every part's first id."""
    cuts = np.append(np.searchsorted(ascending, np.array(starts, np.int32)), len(ascending))
    for part in np.flatnonzero(np.diff(cuts)).tolist():
        yield part, ascending[cuts[part] : cuts[part + 1]].astype(np.int64) - starts[part]


def take(starts: Sequence[int], ids: Ids, read: Callable[[int, RowNumbers], pa.Table]) -> pa.Table:
    """The rows in the order of `ids`, which must not be empty. Each part is read once."""
    if (ids[1:] >= ids[:-1]).all():
        return pa.concat_tables(read(part, numbers) for part, numbers in by_part(starts, ids))
    order = np.argsort(ids)
    places = np.empty_like(order)
    places[order] = np.arange(len(ids))
    return take(starts, ids[order], read).take(places)


def value_of_part(starts: Sequence[int], values: Sequence[float], ids: Ids) -> NDArray[np.float32]:
    """For each id, the value of its part; 0 for NONE."""
    return np.array([0, *values], np.float32)[np.searchsorted(np.array(starts, np.int32), ids, "right")]
