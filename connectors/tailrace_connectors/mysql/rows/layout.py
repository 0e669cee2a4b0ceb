"""One layout that a watched table's rows have in the log, and the decoding of rows in that layout."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pymysqlreplication.constants import FIELD_TYPE as TYPE

from tailrace.stream.messages import UPDATE_BEFORE, SourceTable
from tailrace_connectors.decoding.cells import IMPOSSIBLE, Cells
from tailrace_connectors.mysql.client.wire import Buffer
from tailrace_connectors.mysql.events.event_parser import Records
from tailrace_connectors.mysql.mariadb.catalog import without_hash_columns
from tailrace_connectors.mysql.rows import images
from tailrace_connectors.mysql.rows.charsets import Charsets
from tailrace_connectors.mysql.rows.partial_images import Edits, Mask, MissingValues, carry_over, find_missing_values
from tailrace_connectors.mysql.rows.table_map import TableMap
from tailrace_connectors.mysql.rows.values import codec
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.foreign_keys import Name

_MAX_ROWS = 10_000
"""The most rows that are decoded at a time, so that their cells stay in the processor's cache."""
_MAX_CELLS = 1_000_000
"""Rows that are mostly NULL take a hundred times more room as cells than in the log."""


@dataclass(frozen=True)
class DecodedImages:
    cells: Cells
    operations: NDArray[np.uint8]
    entries: NDArray[np.int64]
    """For each row, the index of its entry."""
    whole: bool
    """Whether every row was logged with all of its values."""
    diffs: dict[int, Mask]
    """By JSON column, the rows whose cells hold diffs."""


class RowLayout:
    def __init__(self, name: Name, table_map: TableMap, table: SourceTable | None, charsets: Charsets) -> None:
        """`table` is None for one that is watched only for its foreign-key actions."""
        self.name = name
        self.table = table
        self._is_mariadb = table_map.is_mariadb
        fields = Definition.of(table).fields if table else ()
        declared = {field.name: field.type for field in fields}
        self.names = without_hash_columns([column.name for column in table_map.columns], list(declared))
        codecs = [
            codec(column, charsets, declared.get(column.name), is_mariadb=self._is_mariadb)
            for column in table_map.columns
        ]
        self._codecs = codecs[: len(self.names)]
        self._plan = np.array([each.plan for each in codecs], np.int64)
        self._dates = [column for column, each in enumerate(self._codecs) if each.plan[0] >= images.DATE]
        self._documents = np.flatnonzero([column.type == TYPE.JSON for column in table_map.columns])
        types = [each.type for each in self._codecs]
        self.fits = table is not None and (self.names, types) == (table.schema.names, table.schema.types)
        is_plain = self.fits and not any(field.by_session for field in fields)
        self.kind = repr((table_map.columns, declared)) if is_plain else None
        """Equal for layouts of which either can decode the other's rows. None if these rows need their table."""

    def for_table(self, name: Name, table: SourceTable) -> Self:
        """Return this layout for another table with the same definition, and the same columns in the log."""
        other = copy.copy(self)
        other.name = name
        other.table = table
        return other

    def decode(self, staged: Buffer, entries: Records) -> Iterator[DecodedImages]:
        width = len(self._plan)
        whole = bool(entries["whole"].all())
        max_rows = int((entries["end"] - entries["start"]).sum()) // ((width + 7) // 8 if whole else 1)
        capacity = min(max_rows, _MAX_ROWS, _MAX_CELLS // width) + 2
        index = 0
        at = 0
        while index < len(entries):
            cells = Cells(staged.bytes, width, capacity)
            operations = np.empty(capacity, np.uint8)
            row_entries = np.empty(capacity, np.int64)
            marks = np.zeros((len(self._documents), capacity), np.bool_)
            cells.rows, index, at = images.decode_images(
                *(staged.words, entries, index, at, self._plan, self._documents),
                *(cells.values, cells.lengths, marks, operations, row_entries),
            )
            if not cells.rows:
                continue
            operations = operations[: cells.rows].copy()
            diffs = {}
            if not whole:
                carry_over(cells, operations)
                marked = zip(self._documents.tolist(), marks[:, : cells.rows], strict=True)
                diffs = {column: rows for column, rows in marked if rows.any()}
            yield DecodedImages(cells, operations, row_entries[: cells.rows], whole, diffs)

    def rows(self, decoded: DecodedImages, table: SourceTable) -> tuple[pa.RecordBatch, MissingValues]:
        cells = decoded.cells
        edits = None if decoded.whole else Edits(decoded.cells, decoded.diffs)
        arrays = [each.finish(cells, column) for column, each in enumerate(self._codecs)]
        missing = MissingValues()
        if edits:
            edits.put_into(arrays)
            missing = find_missing_values(table, self.names, cells, decoded.operations, edits)
            missing = missing.without_updates(decoded.operations) if self._is_mariadb else missing
        return pa.RecordBatch.from_arrays(arrays, schema=table.schema), missing

    def columns(self, decoded: DecodedImages, columns: Sequence[int]) -> pa.RecordBatch:
        return pa.record_batch({self.names[each]: self._codecs[each].finish(decoded.cells, each) for each in columns})

    def adjusted(self, cells: Cells, key: Sequence[str]) -> dict[str, Mask]:
        """By column, the rows whose date was made NULL, or whose key may have become the same text as another."""
        marks = {self.names[column]: cells.marked(column, IMPOSSIBLE) for column in self._dates}
        for column in map(self.names.index, key):
            if losses := self._codecs[column].losses:
                marks[self.names[column]] = losses(cells, column)
        return {name: marked for name, marked in marks.items() if marked.any()}

    def rows_that_change(self, column: int, decoded: DecodedImages) -> NDArray[np.int64]:
        """Return the old images of the updates that change this column.

        Values are compared as stored, as InnoDB does to decide whether to cascade. An unknown old value counts as
        changed.
        """
        before = np.flatnonzero(decoded.operations == UPDATE_BEFORE)
        cells = decoded.cells
        lengths = cells.lengths[column]
        values = cells.values[column]
        # Two impossible dates may differ, though their cells do not.
        changed = (lengths[before] != lengths[before + 1]) | (lengths[before] == IMPOSSIBLE)
        if self._plan[column, 0] in (images.PREFIXED, images.FIXED):
            stored = cells.binary(column).fill_null(b"")
            changed |= pc.not_equal(stored.take(before), stored.take(before + 1)).to_numpy(zero_copy_only=False)
        else:
            changed |= values[before] != values[before + 1]
        rows: NDArray[np.int64] = before[changed]
        return rows
