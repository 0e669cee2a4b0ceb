"""What a snapshot selects from a table: its columns, and what it takes to count the adjusted values of its key."""

import numpy as np
import pyarrow as pa

from tailrace.stream.messages import SnapshotRows, SourceTable
from tailrace_connectors.decoding.cells import Cells
from tailrace_connectors.mysql.client.session import quoted
from tailrace_connectors.mysql.rows.key_losses import ambiguous_labels, not_utf8
from tailrace_connectors.mysql.rows.resultset import finish
from tailrace_connectors.mysql.schema.column_types import LABELLED
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.table import Table


class Selection:
    def __init__(self, table: Table, described: SourceTable) -> None:
        self._described = described
        self._text_keys = [column for column in table.columns if column.name in described.key and column.collation]
        self.expressions = [column.selected for column in table.columns]
        self.expressions += filter(None, map(_evidence, self._text_keys))

    def rows(self, cells: Cells) -> SnapshotRows:
        rows, adjusted = finish(cells, self._described.schema)
        for column in self._text_keys:
            if count := self._count_losses(cells, column):
                adjusted[column.name] = count
        return SnapshotRows(self._described.name, rows, adjusted)

    def _count_losses(self, cells: Cells, column: Column) -> int:
        if column.arrow_type != pa.string():
            return 0
        losses = not_utf8(cells.binary(self.expressions.index(column.selected)))
        if evidence := _evidence(column):
            numbers = cells.text(self.expressions.index(evidence)).cast(pa.uint64())
            if column.base in LABELLED:
                losses |= ambiguous_labels(numbers, column.type.labels, is_set=column.base == "set")
            else:
                losses |= numbers.fill_null(0).to_numpy() != 0
        return int(np.count_nonzero(losses))


def _evidence(column: Column) -> str | None:
    """Return what to select to detect a lossy key: a label's number, or whether text survives a trip through UTF-8."""
    name = quoted(column.name)
    if column.base in LABELLED:
        return f"CAST({name} AS UNSIGNED)"
    if column.type.charset in ("utf8mb4", "utf8mb3", "binary"):
        return None
    return f"CAST(CONVERT(CONVERT({name} USING utf8mb4) USING {column.charset}) AS BINARY) <> CAST({name} AS BINARY)"
