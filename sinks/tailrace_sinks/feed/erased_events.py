"""Leaving the values of erased rows out of a commit's events.

The batches come from `Step.marking`, so they still have those rows, emptied. The other events therefore keep their
numbers, on which event ids and stored progress depend.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.delta.cdf.cursor import Step
from tailrace.delta.schema.types import ERASED
from tailrace.erasure.owed_deletes import OwedDeletes
from tailrace_sinks.feed.batches import RowBatch


class RowsErased(Exception):
    """A version changes rows that have been erased since."""


class _Fate(IntEnum):
    AS_IT_IS = 0
    LEFT_OUT = 1
    KEY_ONLY = 2
    # In a table without a key, a condition may match only one of an update's two images.
    INSERT = 3
    DELETE = 4


def without_erased(batches: Iterable[RowBatch], step: Step, owed: OwedDeletes | None = None) -> Iterator[RowBatch]:
    """An erased row's insert and updates are left out. Its delete keeps only the key, if `owed` has that."""
    for batch in batches:
        if not _has_erased(batch):
            yield _unmarked(batch)
            continue
        before, after = (_are_erased(rows, len(batch)) for rows in (batch.before, batch.after))
        are_updates = ~(batch.are_inserts() | batch.are_deletes())
        cases = [are_updates & before & ~after, are_updates & after & ~before, before | after]
        fates = np.select(cases, [_Fate.INSERT, _Fate.DELETE, _Fate.LEFT_OUT], _Fate.AS_IT_IS)
        keys = {}
        if owed and batch.key:
            marks = batch.rows[ERASED].combine_chunks()
            physical_names = step.before.snapshot.metadata.physical_names | step.after.snapshot.metadata.physical_names
            sides = step.before.snapshot.metadata, step.after.snapshot.metadata
            masks = {side.physical_names[name]: mask for side in sides for name, mask in side.masks.items()}
            columns = {physical_names[name]: batch.schema.field(name) for name in batch.key}
            keys = owed.keys_of(marks, batch.are_inserts(), columns, masks)
            fates[batch.are_deletes() & np.asarray(keys[batch.key[0]].is_valid())] = _Fate.KEY_ONLY
        yield from _runs(_unmarked(batch), fates, keys)


def refusing_erased(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    for batch in batches:
        if _has_erased(batch):
            raise RowsErased
        yield _unmarked(batch)


def _runs(batch: RowBatch, fates: NDArray[np.int64], keys: dict[str, pa.ChunkedArray]) -> Iterator[RowBatch]:
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(fates)) + 1).tolist(), len(batch)]):
        run = (batch.split(start)[1] if start else batch).head(stop - start)
        match fates[start]:
            case _Fate.AS_IT_IS:
                yield run
            case _Fate.KEY_ONLY:
                columns = [
                    keys[it.name][start:stop] if it.name in keys else pa.nulls(len(run), it.type) for it in run.schema
                ]
                rows = pa.table(columns, schema=run.schema)
                yield replace(run, before=rows, after=rows if run.entries else None)
            case _Fate.INSERT if not run.entries:
                yield replace(run, before=None)
            case _Fate.DELETE if not run.entries:
                yield replace(run, after=None)


def _has_erased(batch: RowBatch) -> bool:
    return any(rows is not None and rows[ERASED].null_count < len(rows) for rows in (batch.before, batch.after))


def _are_erased(rows: pa.Table | None, count: int) -> NDArray[np.bool_]:
    return np.zeros(count, np.bool_) if rows is None else np.asarray(rows[ERASED].is_valid())


def _unmarked(batch: RowBatch) -> RowBatch:
    before, after = (None if rows is None else rows.drop_columns(ERASED) for rows in (batch.before, batch.after))
    return replace(batch, before=before, after=after, _encodings={})
