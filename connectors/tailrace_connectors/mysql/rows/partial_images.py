"""Fills in what partial row images leave out, as far as the rows themselves tell.

An update's new image lacks the columns that the statement did not write, and may hold diffs in place of a document.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.stream.messages import INSERT, UPDATE, SourceTable
from tailrace_connectors.decoding.cells import NULL, UNCHANGED, Cells
from tailrace_connectors.mysql.rows.json_diffs import print_edited

Mask = NDArray[np.bool_]

_NO_KEY = "a write was logged without the columns that identify its row (binlog_row_image)"
_UNSOUND = "an update may have changed columns that MariaDB left out of its log (binlog_row_image)"
_NO_DOCUMENT = "a partial JSON update was logged without the document that it edits (binlog_row_image)"
_MISFIT = "a partial JSON update does not fit the document that it edits"


@dataclass(frozen=True)
class MissingValues:
    """The values that some rows still lack."""

    unchanged: dict[str, Mask] = field(default_factory=dict)
    """By column, the UPDATE rows that keep the stored value, and the INSERT rows that took its default."""
    partial_before: Mask | None = None
    unknown: dict[str, Mask] = field(default_factory=dict)
    """By reason, the rows that cannot be applied."""

    def without_updates(self, operations: NDArray[np.uint8]) -> "MissingValues":
        """Give up the partial updates.

        MariaDB's lack columns that REPLACE reset, and those that were generated anew.
        """
        updates = operations == UPDATE
        return replace(self, unknown={_UNSOUND: updates, **self.unknown}) if updates.any() else self


def carry_over(cells: Cells, operations: NDArray[np.uint8]) -> None:
    """Give each new image the values that only its old image has."""
    lengths = cells.lengths[:, : cells.rows]
    columns, rows = np.nonzero((lengths == UNCHANGED) & (operations == UPDATE))
    cells.values[columns, rows] = cells.values[columns, rows - 1]
    lengths[columns, rows] = lengths[columns, rows - 1]


class Edits:
    """The JSON documents that result from diffs. It takes the diffs out of the cells, and leaves NULL there."""

    def __init__(self, cells: Cells, diffs: dict[int, Mask]) -> None:
        self._texts: dict[int, tuple[Mask, pa.Array]] = {}
        self.without_document, self.misfits = np.zeros((2, cells.rows), np.bool_)
        for column, is_diff in diffs.items():
            rows = np.flatnonzero(is_diff)
            stored = cells.binary(column)
            pairs = zip(stored.take(rows - 1).to_pylist(), stored.take(rows).to_pylist(), strict=True)
            texts = pa.array((None if old is None else print_edited(old, edits) for old, edits in pairs), pa.string())
            lacks = cells.lengths[column, rows - 1] == UNCHANGED
            self.without_document[rows] |= lacks
            self.misfits[rows] |= texts.is_null().to_numpy(zero_copy_only=False) & ~lacks
            self._texts[column] = is_diff, texts
            cells.lengths[column, rows] = NULL

    def put_into(self, arrays: list[pa.Array]) -> None:
        for column, (is_diff, texts) in self._texts.items():
            arrays[column] = pc.replace_with_mask(arrays[column], is_diff, texts)


def find_missing_values(
    table: SourceTable, names: Sequence[str], cells: Cells, operations: NDArray[np.uint8], edits: Edits
) -> MissingValues:
    absent = cells.lengths[: len(names), : cells.rows] == UNCHANGED
    partial = absent.any(axis=0)
    inserts = operations == INSERT
    updates = operations == UPDATE
    # Without a key, it takes all of a row's values to find it.
    unidentified = absent[[names.index(name) for name in table.key]].any(axis=0) if table.key else partial
    unknown = {
        _NO_KEY: unidentified & ~inserts,
        _NO_DOCUMENT: edits.without_document,
        _MISFIT: edits.misfits,
    }
    return MissingValues(
        {name: mask for name, mask in zip(names, absent & (updates | inserts), strict=True) if mask.any()},
        partial & ~inserts & ~updates,
        {reason: rows for reason, rows in unknown.items() if rows.any()},
    )
