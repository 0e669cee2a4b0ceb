"""One table's row messages, turned into Arrow."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.stream.messages import INSERT, UPDATE, UPDATE_BEFORE, RowChanges, SourceTable
from tailrace_connectors.decoding.cells import NULL, UNCHANGED, Cells
from tailrace_connectors.postgres.client.failures import StatementFailed, quoted
from tailrace_connectors.postgres.rows import pgoutput
from tailrace_connectors.postgres.rows.encoding import Evaluate, convert_cells
from tailrace_connectors.postgres.rows.labels import Labels
from tailrace_connectors.postgres.rows.values import MALFORMED, Values, finish
from tailrace_connectors.postgres.schema.definition import Definition, Generated
from tailrace_connectors.postgres.schema.differ import columns_with_defaults
from tailrace_connectors.postgres.server import wal

_ABSENT: Final = -4
"""Stands in `Cells.lengths` where a row was logged before its column was added."""
_MAX_DEFAULTS_BYTES: Final = 256 * 2**20
_Reject = Callable[[NDArray[np.bool_], str], None]
"""Marks rows as ones that cannot be applied, with the reason."""


class MessageSlice(NamedTuple):
    """Framed messages, with all that it takes to decode their rows."""

    wire: NDArray[np.uint8]
    bounds: NDArray[np.int64]
    transactions: NDArray[np.int64]
    xids: NDArray[np.int64]
    sequence: NDArray[np.int64]
    layouts: NDArray[np.int64]
    full_identity: NDArray[np.bool_]
    """For each layout, whether its rows were logged under REPLICA IDENTITY FULL."""
    is_unconverted: bool
    """Whether the text is in the database's encoding rather than UTF-8."""


class CatalogValues(NamedTuple):
    """What the catalog says of a table's values, by column. No definition may hold it, as those are stored in clear."""

    defaults: Mapping[str, pa.Array]
    labels: Mapping[str, Labels]


class UnreadableValue(Exception):
    """One of a table's values is not text, or not of its column's type."""


class Decoded(NamedTuple):
    changes: RowChanges
    sources: NDArray[np.int64]
    """The index of each row's message."""
    misfits: dict[int, str]
    """By index, the messages whose rows cannot be applied, each with the reason."""

    def part(self, start: int, stop: int) -> RowChanges:
        """Return a slice of the rows. No value may have been adjusted, as the counts do not say in which rows."""
        whole = self.changes
        return replace(
            whole,
            rows=whole.rows[start:stop],
            operations=whole.operations[start:stop],
            transactions=whole.transactions[start:stop],
            unchanged={name: mask[start:stop] for name, mask in whole.unchanged.items()},
            sequence=None if whole.sequence is None else whole.sequence[start:stop],
        )


class RowDecoder:
    def __init__(self, table: SourceTable, evaluate: Evaluate) -> None:
        self.table = table
        self.definition = Definition.of(table)
        self.catalog_values = CatalogValues({}, {})
        self._evaluate = evaluate
        self.columns = {name: index for index, name in enumerate(table.schema.names)}
        self._was_altered = any(field.added_by for layout in self.definition.layouts for field in layout)
        self._with_defaults = columns_with_defaults(self.definition)
        self._generated = {column.name: column for column in self.definition.generated}

    @cached_property
    def _kinds(self) -> list[pa.DataType]:
        """Of the many shards of a merged table, few decode any rows themselves."""
        return list(self.table.schema.types)

    @property
    def kind(self) -> Hashable | None:
        """Equal for tables with the same columns whose rows either decoder can take. None if only this one can."""
        if self._generated or self.catalog_values.defaults:
            return None
        labels = tuple((name, id(labels)) for name, labels in self.catalog_values.labels.items())
        return self._was_altered, frozenset(self._with_defaults), labels

    def targets(self, leaf: int, numbers: Sequence[int]) -> tuple[int, ...]:
        """Where in the cells these columns of a leaf go."""
        layout = self.definition.layouts[self.definition.logged_parts[leaf].layout]
        present = {field.number: self.columns[field.names[-1]] for field in layout if field.dropped_by is None}
        return tuple(present.get(number, len(self.columns)) for number in numbers)

    def decode(self, sliced: MessageSlice, messages: NDArray[np.int64], layout_of: NDArray[np.int64]) -> Decoded:
        capacity = 2 * len(messages)
        # Older rows may lack a column, or have dropped ones, which all go to a spare column.
        cells = Cells(sliced.wire, len(self.columns) + 1, capacity)
        if self._was_altered:
            cells.values[:] = 0
            cells.lengths[:] = NULL
            cells.lengths[[self.columns[name] for name in self._with_defaults]] = _ABSENT
        operations = np.empty(capacity, np.uint8)
        sources = np.empty(capacity, np.int64)
        cells.rows, left_out = pgoutput.split_rows(
            sliced.wire,
            sliced.bounds,
            messages,
            layout_of,
            sliced.layouts,
            cells.values,
            cells.lengths,
            operations,
            sources,
        )
        operations = operations[: cells.rows]
        sources = sources[: cells.rows]
        is_full = bool(sliced.full_identity[layout_of].all())
        try:
            if sliced.is_unconverted:
                convert_cells(cells, len(self.columns), self._evaluate)
            return self._finish(sliced, cells, operations, sources, left_out=left_out, is_full=is_full)
        except (*MALFORMED, StatementFailed):
            raise UnreadableValue from None

    def _finish(
        self,
        sliced: MessageSlice,
        cells: Cells,
        operations: NDArray[np.uint8],
        sources: NDArray[np.int64],
        *,
        left_out: bool,
        is_full: bool,
    ) -> Decoded:
        arrays = []
        unchanged = {}
        adjusted = {}
        misfits: dict[int, str] = {}

        def reject(rows: NDArray[np.bool_], reason: str) -> None:
            misfits.update(dict.fromkeys(sources[rows].tolist(), reason))

        if is_full:
            reject(
                (operations == UPDATE) & (np.roll(operations, 1) != UPDATE_BEFORE), "an update came without its old row"
            )
        for name, column in self.columns.items():
            if name in self._generated:
                values = self._generate(self._generated[name], cells, operations, reject, is_full=is_full)
            else:
                values = self._values(name, cells, sliced.xids, sources, reject)
            arrays.append(values.array)
            if values.adjusted:
                adjusted[name] = values.adjusted
            if values.irregular is not None:
                reject(values.irregular, f"the array column {quoted(name)} got other bounds or more dimensions")
            if left_out and (marked := cells.marked(column, UNCHANGED)).any():
                may_omit = (operations == UPDATE) & bool(self.table.key) & (name not in self.table.key)
                reject(marked & ~may_omit, f"the log left out a value of {quoted(name)}")
                if (marked & may_omit).any():
                    unchanged[name] = marked & may_omit
        rows = pa.RecordBatch.from_arrays(arrays, schema=self.table.schema)
        changes = RowChanges(
            self.table.name,
            rows,
            operations,
            wal.ORIGIN,
            sliced.transactions[sources],
            is_full,
            unchanged,
            adjusted,
            sliced.sequence[sources] + (operations == UPDATE),
            has_parents=False,
        )
        return Decoded(changes, sources, misfits)

    def _values(
        self, name: str, cells: Cells, xids: NDArray[np.int64], sources: NDArray[np.int64], reject: _Reject
    ) -> Values:
        """Finish a logged column. Rows that are older than the column get the default with which it was added."""
        column = self.columns[name]
        absent = np.zeros(0, np.bool_)
        if name in self._with_defaults:
            absent = cells.marked(column, _ABSENT)
            cells.lengths[column, : cells.rows][absent] = NULL
        values = finish(cells, column, self._kinds[column])
        if labels := self.catalog_values.labels.get(name):
            doubtful = labels.doubtful_rows(values.array, xids[sources])
            reject(doubtful, f"a label in the column {quoted(name)} may have been renamed")
        if not absent.any():
            return values
        default = self.catalog_values.defaults.get(name)
        if default is None:
            reject(absent, f"it gained the column {quoted(name)} and was rewritten before the log was read that far")
        elif default.nbytes * cells.rows > _MAX_DEFAULTS_BYTES:
            reject(absent, f"the default of the column {quoted(name)} is too large to put into the log's older rows")
        else:
            return values._replace(array=pc.if_else(absent, default[0], values.array))
        return values

    def _generate(
        self,
        generated: Generated,
        cells: Cells,
        operations: NDArray[np.uint8],
        reject: _Reject,
        *,
        is_full: bool,
    ) -> Values:
        """Have the server compute the column from the row's other values. Marks it in `cells` where unchanged."""
        column = self.columns[generated.name]
        inputs = [self.columns[name] for name in generated.inputs]
        missing = (cells.lengths[inputs, : cells.rows] == UNCHANGED).sum(axis=0)
        cells.lengths[column, : cells.rows] = np.where(missing, UNCHANGED, NULL)
        reject(
            (missing > 0) & (missing < len(inputs)),
            f"the generated column {quoted(generated.name)} needs a large value that the log left out"
            " (REPLICA IDENTITY FULL avoids this)",
        )
        whole = (operations == INSERT) | (operations == UPDATE) | is_full
        wanted = whole & (missing == 0)
        arguments = [cells.text(source).filter(wanted).to_pylist() for source in inputs]
        try:
            results = self._evaluate(generated.query, *arguments, int(wanted.sum()))
        except StatementFailed as failure:
            reject(wanted, f"the generated column {quoted(generated.name)} could not be computed. {failure.cause}")
            results = [None] * int(wanted.sum())
        computed = Cells(np.frombuffer(bytearray().join(filter(None, results)), np.uint8), 1, cells.rows)
        computed.rows = cells.rows
        computed.lengths[0] = NULL
        computed.lengths[0, wanted] = [NULL if result is None else len(result) for result in results]
        sizes = np.maximum(computed.lengths[0], 0)
        computed.values[0] = sizes.cumsum() - sizes
        return finish(computed, 0, self._kinds[column])
