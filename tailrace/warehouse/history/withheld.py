"""What hashing or excluding a column does to a history.

The history's next version has hashes in the place of the column's values, or lacks the column. Its earlier version
keeps the values until the retention has passed, and they come back from there if the config shows them again.
"""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.retention import first_retained_version
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.errors import NotFound
from tailrace.stream.withheld_columns import Heir
from tailrace.warehouse.history.earlier_values import earlier_values
from tailrace.warehouse.history.layout import ADDING, OP, SEQUENCE, hashed_columns
from tailrace.warehouse.history.reading import History, bounds_of
from tailrace.warehouse.history.records import SEQUENCE_APPLICATION

_PROPERTY = "tailrace.history.withheld"
"""By physical name, the history's last version that had each column which was withheld."""


def shown_history(table: DeltaTable, history: History, latest: Metadata) -> History:
    """Mask the columns that are withheld, if the history has yet to follow its table or the config."""
    metadata = history.snapshot.metadata
    shown = table.masking.shown(metadata, latest, tuple) if table.masking else metadata
    masks = {name: mask for name, mask in shown.masks.items() if name in history.columns}
    for name, successor, _ in earlier_values(metadata):
        if successor in masks and not (masks[successor].hasher and name in hashed_columns(metadata)):
            masks[name] = masks[successor]._replace(stored_type=metadata.schema.field(name).type)
    return History(history.table, replace(history.snapshot, metadata=metadata.with_masks(masks))) if masks else history


def noting_withheld(metadata: Metadata, history: History) -> Metadata:
    """Note in the history's next metadata where the values of the columns that it lacks can still be found."""
    leaving = set(history.snapshot.metadata.physical_names.values()) - set(metadata.physical_names.values())
    versions = _last_versions(metadata) | dict.fromkeys(sorted(leaving), history.snapshot.version)
    return replace(metadata, properties={**metadata.properties, _PROPERTY: json.dumps(versions)})


def _last_versions(metadata: Metadata) -> dict[str, int]:
    return dict(json.loads(metadata.properties.get(_PROPERTY, "{}")))


class Recovery:
    """Finds the values that one column had in an earlier version of the history."""

    def __init__(self, reader: Reader, heir: Heir) -> None:
        self._reader = reader
        self._heir = heir
        names = reader.snapshot.metadata.physical_names
        (self._name,) = (name for name, physical in names.items() if physical == heir.physical_name)
        self._bounds = {path: bounds_of(reader, file, SEQUENCE) for path, file in reader.snapshot.files.items()}
        self._rows_of = lru_cache(maxsize=4)(self._read)

    def values_of(self, stored: pa.Table, physical_name: str) -> pa.ChunkedArray:
        """`stored` are rows as the history's latest files have them, with any hashes of the column under that name."""
        values = self._values_at(stored[SEQUENCE])
        if self._heir.goes_by_hash:
            has_hashes = physical_name in stored.column_names
            return self._by_hash(values, stored[physical_name] if has_hashes else pa.nulls(len(stored), pa.string()))
        return self._reader.table.hasher.hashes(values) if self._heir.needs_hashing else values

    def _by_hash(self, values: pa.ChunkedArray, hashes: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
        """Give equal hashes equal values. It reads the earlier version anew for each call, so memory stays bounded."""
        values = pc.if_else(hashes.is_valid(), values, None)
        # Not `scan`, which must not be called from within another.
        parts = (self._reader.live_rows(file, [self._name]) for file in self._reader.snapshot.files.values())
        for rows in chain.from_iterable(parts) if values.null_count > hashes.null_count else ():
            known = rows[self._name].drop_null().unique()
            values = pc.coalesce(values, known.take(pc.index_in(hashes, self._reader.table.hasher.hashes(known))))
            if values.null_count == hashes.null_count:
                break
        return values

    def _values_at(self, sequence: pa.ChunkedArray) -> pa.ChunkedArray:
        """A row that came while the column was withheld has NULL."""
        lowest, highest = pc.min_max(sequence).as_py().values()
        parts = [self._reader.schema.empty_table().select([SEQUENCE, self._name])]
        for path, bounds in self._bounds.items():
            if (bounds.lowest or 0) <= highest and lowest <= (bounds.highest or highest):
                parts += self._rows_of(path)
        rows = pa.concat_tables(parts).filter((pc.field(SEQUENCE) >= lowest) & (pc.field(SEQUENCE) <= highest))
        return rows[self._name].take(pc.index_in(sequence, rows[SEQUENCE]))

    def _read(self, path: str) -> list[pa.Table]:
        return list(self._reader.live_rows(self._reader.snapshot.files[path], [SEQUENCE, self._name]))


def recoveries_of(history: History, heirs: Mapping[str, Heir]) -> dict[str, Recovery]:
    """Return one for each heir whose values are in a version of the history that is still retained."""
    versions = {name: _last_version_with(history, heir) for name, heir in heirs.items()}
    return {name: Recovery(Reader(history.table, it), heirs[name]) for name, it in versions.items() if it}


def heirs_for_whole_rows(history: History, heirs: Mapping[str, Heir]) -> dict[str, Heir]:
    """Return the heirs for a history that is replayed without a key.

    There, an image that takes a row away must get the same value back as the image that added it.
    """
    metadata = history.snapshot.metadata
    hashed = {name for name in hashed_columns(metadata) if metadata.schema.field(name).type == pa.string()}
    found = {}
    for name, heir in heirs.items():
        if heir.physical_name in metadata.physical_names.values():
            found[name] = heir
        elif name in hashed and not heir.needs_hashing:
            found[name] = msgspec.structs.replace(heir, goes_by_hash=True)
        elif (earlier := _last_version_with(history, heir)) and not _has_lost_rows(history, earlier):
            found[name] = heir
    return found


def _last_version_with(history: History, heir: Heir) -> Snapshot | None:
    version = _last_versions(history.snapshot.metadata).get(heir.physical_name, -1)
    if version >= first_retained_version(history.snapshot):
        with contextlib.suppress(NotFound):
            return history.table.log.snapshot(version)
    return None


def _has_lost_rows(history: History, since: Snapshot) -> bool:
    is_later = pc.field(SEQUENCE) > since.applications.get(SEQUENCE_APPLICATION, 0)
    takes_away = ~pc.field(OP).isin(ADDING)
    reader = Reader(history.table, history.table.log.refresh(history.snapshot))
    return any(len(rows.filter(is_later & takes_away)) for rows in reader.scan([OP, SEQUENCE]))
