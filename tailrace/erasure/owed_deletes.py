"""The keys of erased rows, for the sinks that have yet to publish those rows' deletes.

They are all that an erasure leaves of a row. They are encrypted like the table, and go once no sink needs them.
"""

import re
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base import casts
from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.sink_progress import SinkProgress
from tailrace.delta.files import parquet
from tailrace.delta.log.actions import Metadata
from tailrace.delta.maintenance.replacements import unless_vacuumed
from tailrace.delta.schema.masks import Mask, masked
from tailrace.delta.schema.types import ERASED
from tailrace.delta.table import DeltaTable
from tailrace.warehouse.consumer_retention import first_unpublished_versions
from tailrace.warehouse.warehouse import Warehouse

FOLDER = "_tailrace/erasure"
PLAN_NAME = "plan.json"
_NAME = re.compile(r"keys-(?P<version>\d+)-\d+\.(?P<kind>encrypted|clear)\.parquet")
"""The version is the last whose changes have one of the rows."""


def sinks_before(warehouse: Warehouse, entry: TableEntry, version: int) -> list[str]:
    """Return the sinks of events that have begun with the table, and have not finished this version."""
    unpublished = first_unpublished_versions(warehouse, entry, warehouse.open_table(entry).log)
    sinks = (name for name in unpublished if not warehouse.config.sinks[name].keeps_copies)
    positions = {name: SinkProgress(warehouse.catalog, name).read().positions.get(entry.id) for name in sinks}
    return [name for name, position in positions.items() if position and position.version <= version]


def store_keys(table: DeltaTable, metadata: Metadata, keys: pa.Table, last_version: int, erasure: int) -> None:
    key = table.key_for(metadata)
    path = f"{FOLDER}/keys-{last_version}-{erasure}.{'encrypted' if key else 'clear'}.parquet"
    table.storage.put(path, parquet.encode(keys, path, key, with_statistics=False))


def release_keys(warehouse: Warehouse, entry: TableEntry) -> list[str]:
    """Delete the keys that no sink needs any more. Return the sinks that need the others."""
    storage = warehouse.storage.child(entry.folder)
    owed: set[str] = set()
    for name in filter(None, map(_NAME.fullmatch, storage.list(FOLDER))):
        owed.update(behind := sinks_before(warehouse, entry, int(name["version"])))
        if not behind:
            storage.delete(f"{FOLDER}/{name[0]}")
    return sorted(owed)


def edit_keys(table: DeltaTable, edit: Callable[[pa.Table], pa.Table]) -> None:
    for name in filter(None, map(_NAME.fullmatch, table.storage.list(FOLDER))):
        path = f"{FOLDER}/{name[0]}"
        key = table.key if name["kind"] == "encrypted" else None
        with unless_vacuumed(table, path), parquet.opened(table.storage, path, key) as source:
            keys = edit(source.read(use_threads=False))
            table.storage.put(path, parquet.encode(keys, path, key, with_statistics=False))


class OwedDeletes:
    """What one reader of the feed knows of erased rows. It makes no request until it meets one."""

    def __init__(self, table: DeltaTable, *, is_exact: bool) -> None:
        """`is_exact` says that the destination holds nothing beyond the position at which the reader starts."""
        self._table = table
        self._is_exact = is_exact
        self._names: list[str] = []
        self._loaded: dict[str, pa.Table] = {}
        self._never_sent: set[int] = set()
        """The marks of the erased rows whose inserts were left out. The destination need not learn their keys."""

    @property
    def has_keys(self) -> bool:
        return bool(self._loaded)

    def forget_keys(self) -> None:
        self._loaded = {}

    def keys_of(
        self, marks: pa.Array, are_inserts: NDArray[np.bool_], columns: dict[str, pa.Field], masks: Mapping[str, Mask]
    ) -> dict[str, pa.ChunkedArray]:
        """Take in the next events, and return each one's key, or NULL if no delete is owed.

        `columns` are the key's. They and `masks` go by physical name.
        """
        self._load()
        shown = (masked(rows, masks) for rows in self._loaded.values())
        known = [rows for rows in shown if columns.keys() <= set(rows.column_names)]
        wanted = pc.if_else(self._are_unsent(marks, are_inserts), None, marks)
        places = pc.index_in(wanted, _joined([rows[ERASED] for rows in known], pa.int64()))
        return {
            field.name: pa.chunked_array([_joined([rows[name] for rows in known], field.type).take(places)])
            for name, field in columns.items()
        }

    def _are_unsent(self, marks: pa.Array, are_inserts: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Go in order, as a key may be deleted and then inserted again. The first delete is still owed."""
        are_unsent = np.zeros(len(marks), np.bool_)
        if self._is_exact and self._is_erasure_over:
            places = np.flatnonzero(np.asarray(marks.is_valid()))
            for place, mark in zip(places, marks.drop_null().to_pylist(), strict=True):
                if are_inserts[place]:
                    self._never_sent.add(mark)
                are_unsent[place] = mark in self._never_sent
        return are_unsent

    @cached_property
    def _is_erasure_over(self) -> bool:
        """Until then, an update may still be read from its original, after the insert's file was replaced."""
        self._load()
        return PLAN_NAME not in self._names

    def _load(self) -> None:
        self._names = self._table.storage.list(FOLDER)
        for name in filter(None, map(_NAME.fullmatch, set(self._names) - self._loaded.keys())):
            path = f"{FOLDER}/{name[0]}"
            key = self._table.key if name["kind"] == "encrypted" else None
            with unless_vacuumed(self._table, path), parquet.opened(self._table.storage, path, key) as source:
                self._loaded[name[0]] = source.read(use_threads=False)


def _joined(parts: list[pa.ChunkedArray], kind: pa.DataType) -> pa.Array:
    return pa.concat_arrays([pa.array([], kind), *(casts.converted(part, kind).combine_chunks() for part in parts)])
