"""The keys of the rows that an erasure has matched, under the table's key and each of its earlier ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.json_rows import json_rows
from tailrace.erasure.columns import Columns, Key


class MatchedKeys:
    """Each value gets a number, which is unique over all the keys."""

    def __init__(self, columns: Columns) -> None:
        self.rows = {key: pa.schema(map(columns.schema.field, key)).empty_table() for key in columns.keys}
        self.numbers: dict[Key, dict[str, int]] = {key: {} for key in columns.keys}
        """By each value as JSON, in the order of `rows`."""
        self.column_names = list({name for key in columns.keys for name in key})
        self.is_ambiguous = False
        """Whether a matched row shares an earlier key with a row that stays."""

    def __len__(self) -> int:
        return sum(map(len, self.numbers.values()))

    def identities(self, held: Mapping[str, pa.ChunkedArray]) -> Iterator[tuple[Key, NDArray[np.bool_], pa.Table]]:
        """Yield each key, which of the images it tells apart, and their values. That is the newest that they have."""
        are_left = np.True_
        for key in (key for key in self.rows if held.keys() >= set(key)):
            are_whole = np.logical_and.reduce([np.asarray(held[name].is_valid()) for name in key])
            if (are_own := are_whole & are_left).any():
                yield key, are_own, pa.table({name: held[name] for name in key}).filter(are_own)
            are_left = are_left & ~are_whole

    def add(self, key: Key, rows: pa.Table) -> None:
        known = self.numbers[key]
        new = []
        for index, text in enumerate(_texts(rows, key)):
            if text not in known:
                known[text] = len(self)
                new.append(index)
        if new:
            self.rows[key] = pa.concat_tables([self.rows[key], rows.select(key).take(new).cast(self.rows[key].schema)])

    def numbers_of(self, key: Key, rows: pa.Table) -> NDArray[np.int64]:
        """Return -1 for a row that has not been matched."""
        numbers = np.full(len(rows), -1)
        candidates = _candidates(rows, self.rows[key])
        numbers[candidates] = [self.numbers[key].get(text, -1) for text in _texts(rows.filter(candidates), key)]
        return numbers

    def link(self, newer: Key, older: Key, images: Callable[[], Iterator[pa.Table]]) -> None:
        """Follow the rows across a change of the table's key, by the `images` that have both keys.

        The older key may no longer be unique. A value that several rows have come to share says nothing about whose the
        images with only that key are, so it is followed only if all those rows go.
        """
        reached = (rows.filter(self.numbers_of(newer, rows) >= 0).select(older) for rows in images())
        wanted = pa.concat_tables([self.rows[older], *reached], promote_options="default")
        if not (parts := [rows.filter(_candidates(rows, wanted)) for rows in images()]):
            return
        pairs = pa.concat_tables(parts)
        olds = _texts(pairs, older)
        heirs = defaultdict(set)
        for old, new in zip(olds, _texts(pairs, newer), strict=True):
            heirs[old].add(new)
        had_older = self.numbers_of(older, pairs) >= 0
        self.add(newer, pairs.filter(had_older & np.array([len(heirs[old]) == 1 for old in olds], np.bool_)))
        shared = {old for old, rows in heirs.items() if not rows <= self.numbers[newer].keys()}
        are_shared = np.array([old in shared for old in olds], np.bool_)
        self.add(older, pairs.filter(~are_shared))
        self.is_ambiguous |= bool((are_shared & (had_older | (self.numbers_of(newer, pairs) >= 0))).any())


def _texts(rows: pa.Table, key: Key) -> list[str]:
    return list(json_rows(rows.select(key)).to_pylist()) if len(rows) else []


def _candidates(rows: pa.Table, keys: pa.Table) -> NDArray[np.bool_]:
    """Return which rows may have one of the keys. This is far quicker than comparing whole keys."""
    may_match = np.full(len(rows), len(keys) > 0)
    for column in keys.schema:
        if not pa.types.is_nested(column.type):
            may_match &= np.asarray(pc.is_in(rows[column.name], keys[column.name].combine_chunks()))
    return may_match
