"""Testing a statement's condition on rows that the caller supplies, in place of the table's own."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.erasure.search import Images
from tailrace.sql.engine.pruning import columns_of
from tailrace.sql.engine.scans import ROW_ID, Scan
from tailrace.sql.managed.plans import Expression, Subject
from tailrace.sql.managed.selections import Selection, sql
from tailrace.sql.managed.targets import Target


class _ImageScan(Scan):
    def __init__(self, schema: pa.Schema, images: Images) -> None:
        super().__init__(schema.append(pa.field(ROW_ID, pa.int64())), expected_rows=0)
        self._images = images

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        tested = [] if condition is None else columns_of(condition, self.schema)
        for ids, columns in self._images(list({*names, *tested} - {ROW_ID})):
            yield pa.table({**columns, ROW_ID: ids})


def matching_ids(
    target: Target, subject: Subject, condition: Expression, schema: pa.Schema, images: Images
) -> NDArray[np.int64]:
    with Selection(target, subject) as selection:
        table = selection.as_target(_ImageScan(schema, images))
        parts = selection.rows(sql(f"SELECT {selection.row_id} FROM", table, "WHERE (", condition, ")"))
        return np.concatenate([rows.column(0).to_numpy() for rows in parts])
