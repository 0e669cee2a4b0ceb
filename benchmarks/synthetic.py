"""The orders table, its stream of changes as MySQL would log them, and a warehouse to take them, with no server."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.config.file import load_config
from tailrace.stream.messages import (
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
from tailrace.stream.positions import Position
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.mirror import Mirror
from testbed.product import Product

Numbers = NDArray[np.int64]
CHANGES_PER_TRANSACTION = 100
_PERCENT_INSERTED = _PERCENT_DELETED = 15
_BATCH_ROWS = 50_000


class Orders:
    """It keeps its number of rows. Every value follows from a row's id and from how often it was updated."""

    def __init__(self, rows: int) -> None:
        self._random = np.random.default_rng(1)
        self._last = 0
        self._ids = np.arange(rows)
        self._revisions = np.zeros(rows, np.int64)
        self._next_id = rows

    def rows(self) -> pa.Table:
        return pa.Table.from_batches(self._batches())

    def require_equal(self, copy: pa.Table) -> None:
        rows = self.rows()
        if not copy.cast(rows.schema).sort_by("id").equals(rows):
            raise AssertionError("the table differs from its source")

    def snapshot(self, *, logs_old_rows: bool) -> Iterator[Message]:
        schema = next(self._batches()).schema
        position = Position.before("log", self._last + 1)
        yield StreamStart("synthetic", position)
        yield SnapshotStart(
            SourceTable("orders", schema, ("id",)), len(self._ids), "", position, logs_old_rows=logs_old_rows
        )
        yield from (SnapshotRows("orders", batch) for batch in self._batches())
        yield SnapshotEnd("orders", position, position)

    def transaction(self, size: int = CHANGES_PER_TRANSACTION) -> ChangeBatch:
        """Its updates and deletes fall anywhere in the table, which is the costliest case."""
        self._last += 1
        inserts = size * _PERCENT_INSERTED // 100
        deletes = size * _PERCENT_DELETED // 100
        places = self._random.choice(len(self._ids), size - inserts, replace=False)
        deleted = places[:deletes]
        updated = places[deletes:]
        new_ids = np.arange(self._next_id, self._next_id + inserts)
        operations = np.array(
            [INSERT] * inserts + [DELETE] * deletes + [UPDATE_BEFORE, UPDATE] * len(updated), np.uint8
        )
        ids = np.concatenate([new_ids, self._ids[deleted], self._ids[updated].repeat(2)])
        pairs = self._revisions[updated].repeat(2) + np.tile([0, 1], len(updated))
        rows = _rows(ids, np.concatenate([np.zeros_like(new_ids), self._revisions[deleted], pairs]))
        self._ids[deleted] = new_ids
        self._revisions[deleted] = 0
        self._next_id = self._next_id + inserts
        self._revisions[updated] += 1
        changes = RowChanges(
            "orders", rows, operations, "log", np.full(len(rows), self._last), whole_before=True, unchanged={}
        )
        return ChangeBatch([changes], Position.before("log", self._last + 1))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for places in np.split(np.argsort(self._ids), range(_BATCH_ROWS, len(self._ids), _BATCH_ROWS)):
            yield _rows(self._ids[places], self._revisions[places])


class Subject:
    """A warehouse whose one table starts with the present rows."""

    def __init__(self, home: Path, orders: Orders, *, logs_old_rows: bool = True, history: bool = False) -> None:
        # Commits come hundreds of times as often as by default. Retention stays, so the log keeps every one.
        source_options = f'commit_interval = "1h"\nhistory = {str(history).lower()}'
        options = {"source_options": source_options, "extra": '[upkeep]\ninterval = "1s"'}
        self.product = Product(home, None, encryption=True, url="mysql://nobody@127.0.0.1:1/none", **options)
        self.warehouse = Warehouse(load_config(self.product.config))
        self._mirror = Mirror(self.warehouse, "shop")
        for message in orders.snapshot(logs_old_rows=logs_old_rows):
            self._mirror.apply(message)
        self.table = self.warehouse.open_table(self.warehouse.catalog.find_table("shop", "orders"))

    def commit(self, message: Message) -> None:
        self._mirror.apply(message)
        self._mirror.commit()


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
