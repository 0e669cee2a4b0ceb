"""Finding every stored image of the rows that a condition matches, in all files of a table and its history.

The first pass tests the condition on every image, and notes the keys of those that match. The second finds all images
that have one of those keys. Without a key, the first pass alone decides.
"""

import contextlib
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, starmap
from typing import Final
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base import casts
from tailrace.delta.files import parquet
from tailrace.delta.files.reader import RowNumbers
from tailrace.delta.maintenance.inventory import Inventory
from tailrace.delta.maintenance.replacements import ErasedRows, unless_vacuumed
from tailrace.delta.schema.partitions import PartitionValues, parse_value
from tailrace.delta.schema.types import CHANGE_TYPE, ERASED
from tailrace.erasure.columns import Columns
from tailrace.erasure.keys import MatchedKeys
from tailrace.erasure.stores import Stores
from tailrace.erasure.treatments import Treatments
from tailrace.errors import DamagedData, SqlError
from tailrace.storage.read_ahead import read_ahead
from tailrace.stream.hidden_columns import hashed_in
from tailrace.stream.shards import MergedTable, Shard
from tailrace.stream.withheld_columns import described_by, withheld_in

_ROW_BITS: Final = 32
_NO_KEY: Final = 2**_ROW_BITS - 1

Images = Callable[[Sequence[str]], Iterator[tuple[NDArray[np.int64], dict[str, pa.ChunkedArray]]]]
"""Yields rows with the columns of those names, and an id for each."""
Condition = Callable[[pa.Schema, Images], NDArray[np.int64]]
"""Returns the ids of the rows that match."""


@dataclass(frozen=True)
class Place:
    store: Inventory
    path: str


class Search:
    def __init__(self, stores: Stores, condition: Condition, treatments: Treatments) -> None:
        self._stores = stores
        self._condition = condition
        self._treatments = treatments
        self.columns = Columns(stores.own.metadata, stores.history.metadata if stores.history else [])
        self.id = secrets.randbits(63 - _ROW_BITS)
        """A row's mark is this, followed by the number of its key. So the marks of two erasures differ."""
        self._matched: dict[Place, RowNumbers] = {}
        self._keys = MatchedKeys(self.columns)
        self.found: dict[Place, ErasedRows] = {}
        self._tested: set[str] = set()
        """The columns that the condition reads."""
        self._clear_keys: dict[str, pa.Table] = {}
        """For each column of a key that is no longer hashed, the values that some file has, and their hashes."""

    def run(self) -> None:
        """Search the files that are new since the last call."""
        every = [Place(store, path) for store in self._stores for path in sorted(store.stored)]
        new = [place for place in every if place not in self._matched]
        for name in self.columns.unhashed.intersection(self._keys.column_names) - self._clear_keys.keys():
            self._clear_keys[name] = self._values_and_hashes(every, name)
        ids = np.sort(self._condition(self.columns.schema, partial(self._images, new)))
        starts = np.searchsorted(ids, np.arange(len(new) + 1) << _ROW_BITS)
        known_keys = self.key_count
        for number, place in enumerate(new):
            self._matched[place] = ids[starts[number] : starts[number + 1]] & _NO_KEY
            if len(self._matched[place]):
                self._note_keys(place)
        if self.key_count:
            for newer, older in combinations(self.columns.keys, 2):
                self._keys.link(newer, older, partial(self._having, every, list({*newer, *older})))
        searched = every if self.key_count > known_keys else new
        self.found |= read_ahead(self._stores.own.table.storage, map(self._erased_in, searched))

    @property
    def key_count(self) -> int:
        return len(self._keys)

    def found_in(self, store: Inventory) -> dict[str, ErasedRows]:
        return {place.path: rows for place, rows in self.found.items() if place.store is store}

    def keys(self) -> pa.Table:
        """Return each mark with its key, whose columns are there under all their physical names."""
        parts = []
        for key, rows in self._keys.rows.items():
            marks = pa.array([(self.id << _ROW_BITS) + it for it in self._keys.numbers[key].values()], pa.int64())
            columns = {physical: rows[name] for name in key for physical in self.columns.physical_names[name]}
            parts.append(pa.table({ERASED: marks, **columns}))
        return pa.concat_tables(parts, promote_options="default")

    def present_keys(self) -> pa.Table | None:
        """Return the matched values of the key that the table has now, if it has one."""
        return next(iter(self._keys.rows.values()), None)

    def count_among(self, images: Callable[[Sequence[str]], Iterator[dict[str, pa.ChunkedArray]]]) -> int:
        """Count which of some other rows would be erased. `images` yields them, with the columns of those names."""
        for key in self.columns.keys[:1]:
            return sum(int((self._keys.numbers_of(key, pa.table(held)) >= 0).sum()) for held in images(key))

        def numbered(names: Sequence[str]) -> Iterator[tuple[NDArray[np.int64], dict[str, pa.ChunkedArray]]]:
            for held in images(names or self.columns.schema.names[:1]):
                yield np.arange(len(pa.table(held))), held

        return len(self._condition(self.columns.schema, numbered))

    def shards_with(
        self, merged: MergedTable, shards: Sequence[Shard], rows: Mapping[Place, ErasedRows]
    ) -> list[Shard]:
        """Return those of the shards to which any of the rows belongs."""
        names = merged.label_columns
        labels: set[tuple[str, ...]] = set()
        for place, erased in rows.items() if shards else ():
            for numbers, held in self._read(place, names):
                if held.keys() >= set(names):
                    are_erased = np.isin(numbers, erased.numbers)
                    labels.update(zip(*(held[name].filter(are_erased).to_pylist() for name in names), strict=True))
        return [shard for shard in shards if shard.labels[: len(names)] in labels]

    def notes(self) -> Iterator[str]:
        """Yield the ways in which the condition may have missed what was meant."""
        hashed = sorted(self._tested & hashed_in(described_by(self._stores.own.snapshot.metadata)))
        if hashed and not self.found:
            yield f"The column {hashed[0]} is hashed, so compare it with hash_value(…) of a value."
        for name in sorted(self.columns.unhashed & {*self._tested, *self._keys.column_names}):
            yield (
                f"The column {name} was hashed for a time, and some versions from then have only its hashes. If those"
                " still show the rows, erase them by another column."
            )
        if self._keys.is_ambiguous:
            yield (
                "The table's key has changed, and other rows have come to share the earlier key of these. So of the"
                " versions from before that change, only those that the condition matches were sure to be found."
            )
        if not self.columns.keys and any(map(self._splits_update, self.found)):
            yield (
                "Some of the rows were updated to or from values that the condition does not match, and those versions"
                " stay. Erase them by a column that did not change."
            )

    def _splits_update(self, place: Place) -> bool:
        table = place.store.table
        if not place.path.startswith("_change_data/"):
            return False
        key = table.key_of_file(place.store.snapshot.metadata, place.path)
        with unless_vacuumed(table, place.path), parquet.opened(table.storage, place.path, key) as source:
            kinds = source.read([CHANGE_TYPE], use_threads=False)[CHANGE_TYPE].take(self.found[place].numbers)
            counts = Counter(kinds.to_pylist())
            return counts["update_preimage"] != counts["update_postimage"]
        return False

    def _require_testable(self, names: Sequence[str]) -> None:
        """A dropped column is only in a row's older images. It takes a key to get from those to the newer ones."""
        metadata = self._stores.own.snapshot.metadata
        withheld = {it.name.casefold() for it in withheld_in(metadata)}
        for name in sorted(set(names) - set(metadata.schema.names)):
            if name.casefold() in withheld:
                raise SqlError(f"The column {name} is excluded, so no statement may read it.", "Use other columns.")
            if not self.columns.keys:
                raise SqlError(
                    f"The column {name} was dropped, and the table has no key to find the rows' later versions by.",
                    f"Use its present columns, as in id IN (SELECT id FROM t VERSION AS OF 5 WHERE {name} = …).",
                )

    def _images(
        self, places: Sequence[Place], names: Sequence[str]
    ) -> Iterator[tuple[NDArray[np.int64], dict[str, pa.ChunkedArray]]]:
        self._require_testable(names)
        self._tested.update(names)

        def read(number: int, place: Place) -> Iterator[tuple[NDArray[np.int64], dict[str, pa.ChunkedArray]]]:
            for numbers, held in self._read(place, names, as_keys=False):
                nulls = {name: pa.chunked_array([pa.nulls(len(numbers), self._type_of(name))]) for name in names}
                yield numbers + (number << _ROW_BITS), nulls | held

        return read_ahead(self._stores.own.table.storage, starmap(read, enumerate(places)))

    def _note_keys(self, place: Place) -> None:
        for numbers, held in self._read(place, self._keys.column_names) if self.columns.keys else ():
            are_matched = np.isin(numbers, self._matched[place])
            for key, _, rows in self._keys.identities({name: it.filter(are_matched) for name, it in held.items()}):
                self._keys.add(key, rows)

    def _having(self, places: Sequence[Place], names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the images that have a value in each of these columns."""
        for place in places:
            yield from (pa.table(held).drop_null() for _, held in self._read(place, names) if len(held) == len(names))

    def _erased_in(self, place: Place) -> Iterator[tuple[Place, ErasedRows]]:
        """Yield the file's rows that must go, if any."""
        marks = dict.fromkeys(self._matched[place].tolist(), _NO_KEY)
        for numbers, held in self._read(place, self._keys.column_names) if self.key_count else ():
            for key, are_own, rows in self._keys.identities(held):
                found = self._keys.numbers_of(key, rows)
                marks.update(zip(numbers[are_own][found >= 0].tolist(), found[found >= 0].tolist(), strict=True))
        if marks:
            numbers, own = np.array(sorted(marks.items()), np.int64).T
            yield place, ErasedRows(numbers, own + (self.id << _ROW_BITS))

    def _values_and_hashes(self, places: Sequence[Place], name: str) -> pa.Table:
        parts = [rows[name].unique() for rows in self._having(places, [name])]
        values = pa.chunked_array(parts, self._type_of(name)).unique()
        return pa.table({"value": values, "hash": self._stores.own.table.hasher.hashes(values)})

    def _as_shown(self, name: str, stored_name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """A condition must see no more than a query does, as its errors can quote a value."""
        if stored_name not in self._treatments:
            return self._hashed_if_due(name, stored_name, values)
        hasher = self._treatments[stored_name]
        return hasher.hashes(values) if hasher else pa.chunked_array([pa.nulls(len(values), self._type_of(name))])

    def _as_key(self, name: str, stored_name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Give a key the form that it has now, so that a row is followed through a time in which it had another."""
        if name not in self._clear_keys or not self.columns.holds_hashes(stored_name):
            return self._hashed_if_due(name, stored_name, values)
        known = self._clear_keys[name]
        clear = known["value"].take(pc.index_in(values, known["hash"].combine_chunks()))
        return pc.coalesce(clear, casts.converted(values, clear.type))

    def _hashed_if_due(self, name: str, stored_name: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
        return self._stores.own.table.hasher.hashes(values) if self.columns.needs_hashing(name, stored_name) else values

    def _type_of(self, name: str) -> pa.DataType:
        return self.columns.schema.field(name).type

    def _read(
        self, place: Place, names: Sequence[str], *, as_keys: bool = True
    ) -> Iterator[tuple[RowNumbers, dict[str, pa.ChunkedArray]]]:
        """Yield those of the columns that the file has, with its deleted rows but without those erased earlier."""
        table = place.store.table
        named = place.store.named.get(place.path)
        partition = named.file.partition_values if named else _partition_in(place.path)
        key = table.key_of_file(place.store.snapshot.metadata, place.path)
        # A file that no commit names may belong to a change of the table's encryption that is still under way.
        unreadable = () if self._stores.is_named(place.store, place.path) else (DamagedData, ValueError)
        with (
            contextlib.suppress(*unreadable),
            unless_vacuumed(table, place.path),
            parquet.opened(table.storage, place.path, key) as source,
        ):
            held = {*source.schema_arrow.names, *partition}
            stored_names = {name: stored for name in names if (stored := self.columns.stored_name(name, held))}
            wanted = {*stored_names.values(), ERASED}
            leaves = [number for number, path in enumerate(source.reader.column_paths) if path[0] in wanted]
            start = 0
            for group, rows in enumerate(source.row_groups(range(source.num_row_groups), leaves)):
                numbers = np.arange(start, start + source.metadata.row_group(group).num_rows)
                start += len(numbers)
                if source.is_replacement:
                    numbers = numbers[np.asarray(rows[ERASED].is_null())]
                    rows = rows.filter(rows[ERASED].is_null())
                columns = {}
                for name, stored in stored_names.items():
                    values = (
                        _repeated(partition[stored], self._type_of(name), len(numbers))
                        if stored in partition
                        else rows[stored]
                    )
                    values = self._as_key(name, stored, values) if as_keys else self._as_shown(name, stored, values)
                    columns[name] = casts.converted(values, self._type_of(name))
                yield numbers, columns


def _repeated(partition_value: str | None, kind: pa.DataType, count: int) -> pa.ChunkedArray:
    try:
        value = parse_value(partition_value, kind, keep_empty=True)
    except ValueError:  # It is of a type that the column had earlier.
        value = pa.scalar(partition_value, pa.string())
    return pa.chunked_array([pa.repeat(value, count)])


def _partition_in(path: str) -> PartitionValues:
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): unquote(value) for name, sign, value in folders if sign}
