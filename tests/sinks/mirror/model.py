"""A plain model of a source table, which writes the stream that a connector would."""

import random
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.stream.messages import (
    DELETE,
    INSERT,
    UPDATE,
    UPDATE_BEFORE,
    ChangeBatch,
    RowChanges,
    SchemaChange,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    StreamStart,
    Truncate,
)
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.reasons import Reason
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.mirror import Mirror
from testbed.compare import assert_feed_replays, assert_same_rows, bag, rows_of
from testbed.product import Product

COLUMNS = {
    "id": (pa.int64(), [-(2**63), 2**63 - 1, *range(25)]),
    "code": (pa.string(), ["a", "A", "a ", "", "ab", "订单", "x" * 40]),
    "region": (pa.string(), ["eu", "us/west 100%", "a=b", None]),
    "day": (pa.date32(), [date(1, 1, 1), date(2026, 2, 28), None]),
    "amount": (pa.decimal128(38, 10), [Decimal("-" + "9" * 28 + "." + "9" * 10), Decimal("0.0000000001"), None]),
    "ratio": (pa.float64(), [0.0, -0.0, float("nan"), 1.5, None]),
    "at": (pa.timestamp("us", "UTC"), [datetime(2026, 1, 1, 0, 0, 0, 999, UTC), None]),
    "flag": (pa.bool_(), [True, False, None]),
    "body": (pa.binary(), [b"", b"\x00", b"\xff" * 300, None]),
    "tags": (pa.list_(pa.string()), [[], [None], ["a", "bc"], ["ab", "c"], None]),
}
SCHEMA = pa.schema({name: kind for name, (kind, _) in COLUMNS.items()})
OF_A_TEST = Reason("of a test")
OUT_OF_LINE = ("body", "tags")


def after(transaction):
    return Position.before("log", transaction + 1)


class Model:
    """With `whole_before` it logs as MySQL does; without, as Postgres does by default."""

    def __init__(self, seed, key=("id",), whole_before=True):
        self.random = random.Random(seed)
        self.key = key
        self.whole_before = whole_before or not key
        self.table = SourceTable("t", SCHEMA, key)
        self.rows = []
        self.last = 0
        self.changeable = list(COLUMNS)

    def transaction(self, truncates=0.02):
        """Change some rows, and return the events."""
        self.last += 1
        events = []
        for _ in range(self.random.randint(1, 6)):
            if self.random.random() < truncates:
                self.rows.clear()
                events.append(Truncate("t", TransactionId("log", self.last)))
            elif images := self._change():
                events.append(self.changes(*images))
        return events

    def snapshot(self, position=None, reason=OF_A_TEST):
        rows = pa.RecordBatch.from_pylist(self.rows, self.table.schema)
        chunks = [SnapshotRows("t", rows[start : start + 7]) for start in range(0, len(rows), 7)]
        end = SnapshotEnd("t", position or after(self.last), after(self.last))
        return [SnapshotStart(self.table, len(rows), reason.text, end.position, reason.cause), *chunks, end]

    def changes(self, *images):
        """Each image is an operation, a row, and the columns left out of it."""
        rows = pa.RecordBatch.from_pylist([row | dict.fromkeys(gaps) for _, row, gaps in images], self.table.schema)
        operations = np.array([operation for operation, _, _ in images], np.uint8)
        masks = {name: np.array([op == UPDATE and name in gaps for op, _, gaps in images]) for name in OUT_OF_LINE}
        unchanged = {name: mask for name, mask in masks.items() if mask.any()}
        return RowChanges("t", rows, operations, "log", np.full(len(rows), self.last), self.whole_before, unchanged)

    def batch(self, *images):
        """One transaction with these rows, given as an operation and some columns. `rows` is left alone."""
        self.last += 1
        return ChangeBatch([self.changes(*((op, row, ()) for op, row in images))], after(self.last))

    def _change(self):
        roll = self.random.random()
        if roll < 0.45 or not self.rows:
            twin = not self.key and self.rows and roll < 0.2
            new = self.random.choice(self.rows) if twin else {name: self._value(name) for name in COLUMNS}
            if self._is_taken(new):
                return None
            self.rows.append(new)
            return [(INSERT, new, ())]
        old = self.rows.pop(self.random.randrange(len(self.rows)))
        unlogged = () if self.whole_before else COLUMNS.keys() - set(self.key)
        if roll < 0.6:
            return [(DELETE, old, unlogged)]
        changed = self.random.sample(self.changeable, self.random.randint(0, 3))
        new = old | {name: self._value(name) for name in changed}
        if self._is_taken(new):
            self.rows.append(old)
            return None
        self.rows.append(new)
        logs_old = self.whole_before or self._key_of(old) != self._key_of(new)
        left_out = () if self.whole_before else set(OUT_OF_LINE) - set(changed)
        return [*([(UPDATE_BEFORE, old, unlogged)] if logs_old else []), (UPDATE, new, left_out)]

    def _value(self, name):
        return self.random.choice(COLUMNS[name][1])

    def _key_of(self, row):
        return tuple(row[name] for name in self.key)

    def _is_taken(self, row):
        return bool(self.key) and self._key_of(row) in map(self._key_of, self.rows)


class MirrorRig(Product):
    """A warehouse with a Mirror that commits only when told to."""

    def __init__(self, home, options="", encryption=True):
        options = f'commit_interval = "1h"\n{options}'
        super().__init__(home, url="mysql://nobody@127.0.0.1:1/none", source_options=options, encryption=encryption)
        self.restart()
        if self.mirror.checkpoint is None:
            self.send(StreamStart("identity", after(0)))

    def restart(self, may_have_zombie=False):
        self.warehouse = Warehouse(load_config(self.config))
        self.mirror = Mirror(self.warehouse, "shop", may_have_zombie=may_have_zombie)
        self.progress = SourceProgress(self.warehouse.catalog, "shop")

    def send(self, *messages):
        for message in messages:
            self.mirror.apply(message)

    def commit(self, *messages):
        self.send(*messages)
        self.mirror.roll_back()
        self.mirror.commit()

    @property
    def delta(self):
        return self.warehouse.open_table(self.warehouse.catalog.find_table("shop", "t"))

    @property
    def state(self):
        return self.progress.statuses()["t"]

    def last_commit(self):
        return self.delta.log.commit(self.delta.log.versions()[-1])

    def assert_holds(self, rows):
        table = self.table("t")
        assert_same_rows(rows_as_bag(rows, table.schema), bag(rows_of(table)), "t")
        assert_feed_replays(self.changes("shop.t"), table)


def rows_as_bag(rows, schema=SCHEMA):
    return bag(rows_of(pa.Table.from_pylist(rows, schema)))


def altered(model, columns, name="t", defaults=None, **types):
    """`columns` gives each column's earlier name, or None. `defaults` has the values of new columns."""
    earlier = model.table
    model.last = model.last + 1
    schema = pa.schema({new: types.get(new) or earlier.schema.field(old).type for new, old in columns.items()})
    key = tuple(new for new, old in columns.items() if old in earlier.key)
    model.table = SourceTable(name, schema, key)
    model.rows = [{new: row.get(old) for new, old in columns.items()} | (defaults or {}) for row in model.rows]
    kept = {new: old for new, old in columns.items() if old}
    values = defaults and pa.RecordBatch.from_pylist([defaults], pa.schema(map(schema.field, defaults)))
    return SchemaChange(earlier, model.table, kept, after(model.last), values)
