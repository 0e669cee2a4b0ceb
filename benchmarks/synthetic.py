"""The orders table and its stream of changes as MySQL would log them, without a server."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.changes import (
    DELETE,
    INSERT,
    UPDATE,
    UPDATE_BEFORE,
    ChangeBatch,
    Message,
    RowChanges,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
)
from tailrace.positions import Position

Numbers = NDArray[np.int64]
_INSERTS, _UPDATES, _DELETES = 15, 70, 15
CHANGES_PER_TRANSACTION = _INSERTS + _UPDATES + _DELETES
_OPERATIONS = np.array([INSERT] * _INSERTS + [DELETE] * _DELETES + [UPDATE_BEFORE, UPDATE] * _UPDATES, np.uint8)
_BATCH_ROWS = 50_000


class Orders:
    """It keeps its number of rows. Every value follows from a row's id and from how often it was updated."""

    def __init__(self, rows: int) -> None:
        self._random, self._last = np.random.default_rng(1), 0
        self._ids, self._revisions, self._next_id = np.arange(rows), np.zeros(rows, np.int64), rows

    def rows(self) -> pa.Table:
        order = np.argsort(self._ids)
        return pa.table(_rows(self._ids[order], self._revisions[order]))

    def snapshot(self) -> Iterator[Message]:
        rows, position = self.rows(), Position.before("log", self._last + 1)
        yield StreamStart("synthetic", position)
        yield SnapshotStart(SourceTable("orders", rows.schema, ("id",)), len(rows), "", position)
        yield from (SnapshotRows("orders", batch) for batch in rows.to_batches(_BATCH_ROWS))
        yield SnapshotEnd("orders", position, position)

    def transaction(self) -> ChangeBatch:
        """Its updates and deletes fall anywhere in the table, which is the costliest case."""
        self._last += 1
        places = self._random.choice(len(self._ids), _DELETES + _UPDATES, replace=False)
        deleted, updated = places[:_DELETES], places[_DELETES:]
        new_ids = np.arange(self._next_id, self._next_id + _INSERTS)
        ids = np.concatenate([new_ids, self._ids[deleted], self._ids[updated].repeat(2)])
        pairs = self._revisions[updated].repeat(2) + np.tile([0, 1], _UPDATES)
        rows = _rows(ids, np.concatenate([np.zeros_like(new_ids), self._revisions[deleted], pairs]))
        self._ids[deleted], self._revisions[deleted], self._next_id = new_ids, 0, self._next_id + _INSERTS
        self._revisions[updated] += 1
        changes = RowChanges("orders", rows, _OPERATIONS, "log", np.full(len(rows), self._last), True, {})
        return ChangeBatch([changes], Position.before("log", self._last + 1))


def _rows(ids: Numbers, revisions: Numbers) -> pa.RecordBatch:
    def text(prefix: str, numbers: Numbers, suffix: str = "") -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), suffix, "")

    customers = ids * 7919 % 1_000_003
    return pa.record_batch(
        {
            "id": ids,
            "customer": customers,
            "quantity": (ids % 9 + 1).astype(np.int32),
            "amount": pa.array(ids * 104_729 % 10**7 + revisions, pa.int32()).cast(pa.decimal128(12, 2)),
            "weight": ids * 31 % 9973 / 8,
            "paid": ids % 3 == 0,
            "status": text("status-", (ids + revisions) % 5),
            "email": text("customer", customers, "@example.com"),
            "note": text("note ", ids * 6_364_136_223_846_793_005),
            "placed": pa.array(ids * 1_000_003, pa.timestamp("us")),
        }
    )
