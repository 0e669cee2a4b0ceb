"""Reading a history as it is stored, and replaying it in plain Python."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tailrace.config.file import load_config
from tailrace.delta.files.reader import Reader
from tailrace.warehouse.history.reading import open_history
from tailrace.warehouse.warehouse import Warehouse
from testbed.compare import assert_same_rows, bag, rows_of

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Stored:
    def __init__(self, product, name="t"):
        with Warehouse(load_config(product.config)) as warehouse:
            table = warehouse.open_table(warehouse.catalog.find_table("shop", name))
            snapshot = table.log.snapshot()
            self.history = open_history(table, snapshot)
            self.table = whole(Reader(table, snapshot))
            self.rows = whole(Reader(self.history.table, self.history.snapshot)).sort_by("_sequence")

    def changes(self, *columns):
        """What users see."""
        return [row for row in rows_of_columns(self.rows, "_op", *columns) if row[0] != "b"]

    def replayed(self, until=None):
        """Return the rows up to a time in microseconds. It fails if the rows do not fit together."""
        rows = (
            self.rows.filter(
                [micros(it) <= until for it in self.rows["_tailrace_clock"].to_pylist()] or pa.array([], pa.bool_())
            )
            if until
            else self.rows
        )
        held = Counter()
        by_key = {}
        keys = rows_of(rows.select(self.history.key)) if self.history.key else [None] * len(rows)
        for op, key, row in zip(rows["_op"].to_pylist(), keys, rows_of(rows.select(self.history.columns)), strict=True):
            if key is None:
                held += bag([row]) if op in "rcu" else Counter()
                if op in "bd":
                    assert bag([row]) <= held, f"{row} is taken away, but was not there"
                    held -= bag([row])
            elif op in "bd":
                assert key in by_key, f"{row} is taken away, but was not there"
                del by_key[key]
            else:
                assert key not in by_key or op == "r", f"{row} is added twice"
                by_key[key] = row
        return held + bag(by_key.values())

    def assert_replays(self):
        sequence = self.rows["_sequence"].to_pylist()
        clocks = self.rows["_tailrace_clock"].to_pylist()
        assert len(set(sequence)) == len(sequence)
        assert clocks == sorted(clocks)
        assert self.history.columns == self.table.column_names
        assert_same_rows(bag(rows_of(self.table)), self.replayed(), "the history")


def whole(reader):
    return pa.concat_tables([reader.schema.empty_table(), *reader.scan()])


def rows_of_columns(rows, *columns):
    return list(zip(*(rows[name].to_pylist() for name in columns), strict=True))


def micros(moment):
    return (moment - EPOCH) // timedelta(microseconds=1)
