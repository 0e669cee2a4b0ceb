"""Finding the rows, stored or pending, that a table's foreign-key actions may reach. Reads only the copy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.fingerprints import keys_of, width_of
from tailrace.delta.files.reader import Reader
from tailrace.index.key_map import NONE, KeyMap
from tailrace.stream.messages import UPDATE_BEFORE, Equality, ForeignKeyLink
from tailrace_sinks.mirror.merge.foreign_key_action import ForeignKeyAction, Values
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.row_buffer import RowBuffer

_MAX_BYTES = 32 * 2**20


class Logged(NamedTuple):
    ordinal: int
    operation: int
    row: dict[str, Any]


class ChildRowFinder:
    """Scans the table's foreign-key columns for the parent values of the actions. It may find too many, never too few.

    In a table that refers to itself, the rows that it finds are parents too. It then scans again for their children,
    until a scan adds no new value.
    """

    def __init__(
        self, name: str, schema: pa.Schema, key: Sequence[str], actions: Sequence[ForeignKeyAction], max_rows: int
    ) -> None:
        self._schema = schema
        self._key = key
        self._max_rows = max_rows
        self._sought: dict[ForeignKeyLink, set[Values]] = defaultdict(set)
        for action in actions:
            self._sought[action.link].add(action.old)
            if action.new and action.moves_rows:
                self._sought[action.link].add(action.new)
        onward = {link for links in {action.onward for action in actions} for link in links if link.parent == name}
        self._loops = [link for link in onward if link.child == name]
        moving = {action.link for action in actions if action.moves_rows}
        self._moves_keys = any(not set(key).isdisjoint(link.columns[link.labels :]) for link in moving)
        self.foreign_keys = {link.columns for link in (*self._sought, *self._loops)}
        needed = {*key}.union(*self.foreign_keys, *(link.referenced for link in onward))
        if not needed.issubset(schema.names):
            raise ReplicaDiverged("a foreign key names columns that it lacks")
        self.columns = [column for column in schema.names if column in needed or not key]
        self._lists: dict[ForeignKeyLink, list[pa.Array]] = {}

    def find(self, reader: Reader | None, buffer: RowBuffer | None) -> tuple[list[dict[str, Any]], list[Logged]]:
        """Return the stored rows that the actions may reach, and the pending images that they may reach, in order."""
        while True:
            self._lists = {link: self._value_lists(link) for link, values in self._sought.items() if values}
            stored = self._referring(reader.scan(self.columns) if reader else ())
            pending = self._referring(pa.table(piece.rows) for piece in (buffer.pieces() if buffer else ()))
            found = pa.concat_tables([stored, pending])
            if not self._seek_children_of(found):
                return stored.to_pylist(), list(self._logged(buffer, found)) if buffer else []

    def _value_lists(self, link: ForeignKeyLink) -> list[pa.Array]:
        by_column = zip(link.columns, zip(*self._sought[link], strict=True), strict=True)
        return [pc.unique(pa.array(values, self._schema.field(name).type)).drop_null() for name, values in by_column]

    def _referring(self, parts: Iterable[pa.Table]) -> pa.Table:
        found = [self._schema.empty_table().select(self.columns)]
        count = 0
        size = 0
        for rows in parts:
            found.append(rows.select(self.columns).filter(self._refers(rows, self._lists)))
            count += len(found[-1])
            size += found[-1].nbytes
            if count > self._max_rows or size > _MAX_BYTES:
                raise ReplicaDiverged("foreign-key actions reach too many of its rows to be followed one by one")
        return pa.concat_tables(found)

    def _refers(self, rows: pa.Table, links: Iterable[ForeignKeyLink]) -> NDArray[np.bool_]:
        """Mark the rows that may refer to a sought parent.

        Columns are tested singly, so a composite key may mark extra.
        """
        refers = np.zeros(len(rows), np.bool_)
        for link in links:
            pairs = zip(link.columns, self._lists[link], strict=True)
            refers |= np.logical_and.reduce(
                [_is_among(rows[name], values, _equality(link, name)) for name, values in pairs]
            )
        return refers

    def _seek_children_of(self, found: pa.Table) -> bool:
        """In a table that refers to itself, add the found rows to the sought parents. Return whether any was new."""
        before = sum(map(len, self._sought.values()))
        for loop in self._loops:
            goes_on = (
                link for link in self._lists if link.on_delete == "CASCADE" or {*link.columns} & {*loop.referenced}
            )
            parents = found.filter(self._refers(found, goes_on)).select(loop.referenced)
            self._sought[loop].update(zip(*(column.to_pylist() for column in parents.columns), strict=True))
        return sum(map(len, self._sought.values())) > before

    def _logged(self, buffer: RowBuffer, found: pa.Table) -> Iterator[Logged]:
        if self._moves_keys and not buffer.whole_before:
            raise ReplicaDiverged(
                "a foreign-key action changed its keys, and the log left values out (binlog_row_image)"
            )
        keys = KeyMap(width_of(self._schema, self._key))
        keys.append(keys_of(found, self._key))
        for rows, operations, unchanged, sequence in buffer.pieces():
            wanted = self._refers(pa.table(rows), self._lists)
            if self._key:
                wanted |= keys.latest(keys_of(rows, self._key)) != NONE
            # If an update's old image is wanted, so is its new image, which may have another key.
            wanted[1:] |= wanted[:-1] & (operations[:-1] == UPDATE_BEFORE)
            for link in self._lists:
                left_out = [unchanged.get(name, np.zeros(len(rows), np.bool_)) for name in link.columns[link.labels :]]
                wanted |= np.logical_or.reduce(left_out) & ~np.logical_and.reduce(left_out)
            if any(unchanged[name][wanted].any() for name in self.columns if name in unchanged):
                raise ReplicaDiverged(
                    "a foreign-key action reached rows whose values the log left out (binlog_row_image)"
                )
            ordinals = np.broadcast_to(sequence, len(rows))[wanted].tolist()
            values = rows.select(self.columns).filter(wanted).to_pylist()
            yield from map(Logged, ordinals, operations[wanted].tolist(), values)


def _equality(link: ForeignKeyLink, column: str) -> Equality:
    return "exact" if column in link.columns[: link.labels] else link.equality


def _is_among(column: pa.ChunkedArray, values: pa.Array, equality: Equality) -> NDArray[np.bool_]:
    among = pc.is_in(column, values)
    if equality != "exact" and pa.types.is_string(values.type):
        folded = _folded(values, equality)
        is_plain = equality == "padded" or all(
            pc.all(pc.ascii_is_printable(t), min_count=0).as_py() for t in (column, values)
        )
        is_distinct = len(pc.unique(folded)) == len(values)
        if not (is_plain and is_distinct and pc.is_in(_folded(column, equality), folded).equals(among)):
            raise ReplicaDiverged("a foreign-key action went by text that the server may match in another spelling")
    return np.asarray(among)


def _folded(text: pa.Array | pa.ChunkedArray, equality: Equality) -> pa.Array | pa.ChunkedArray:
    trimmed = pc.ascii_rtrim(text, " ")
    return pc.ascii_lower(trimmed) if equality == "folded" else trimmed
