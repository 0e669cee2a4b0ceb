"""A modelled source whose clock the test sets, with the real mirror behind it. Times are seconds after `START`."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

import tailrace
from tailrace.stream.messages import (
    DELETE,
    INSERT,
    UPDATE,
    UPDATE_BEFORE,
    ChangeBatch,
    RowChanges,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    Truncate,
)
from tailrace.stream.positions import TransactionId
from tailrace.stream.source_commits import SourceCommits
from tests.sinks.mirror.model import MirrorRig, after
from tests.tailrace.sql.store import rows_of

START = datetime(2020, 5, 1, tzinfo=UTC)
SCHEMA = pa.schema({"id": pa.int64(), "v": pa.string()})
TRUNCATE = None, None


def at(seconds):
    return START + timedelta(seconds=seconds)


def microseconds(seconds):
    return round(at(seconds).timestamp() * 1e6)


class Shop(MirrorRig):
    def __init__(self, home, options="history = true"):
        super().__init__(home, options)
        self.tables = {}
        self.last = 0

    def read(self, name, seconds, rows=(), key=("id",), schema=SCHEMA):
        """Take a snapshot, or re-read the table."""
        self.tables[name] = table = SourceTable(name, schema, key)
        position = after(self.last)
        start = SnapshotStart(table, position=position, read_at=microseconds(seconds))
        self.commit(start, SnapshotRows(name, self._batch(name, rows)), SnapshotEnd(name, position, position))

    def transaction(self, seconds, **changes):
        """Return its batch. For each table it has pairs of an old and a new row, of which one may be None."""
        self.last += 1
        events = []
        count = 0
        for name, pairs in changes.items():
            for old, new in pairs:
                if (old, new) == TRUNCATE:
                    events.append(Truncate(name, TransactionId("log", self.last), sequence=count))
                else:
                    operations = [UPDATE_BEFORE, UPDATE] if old and new else [DELETE if old else INSERT]
                    rows = self._batch(name, filter(None, (old, new)))
                    numbers = np.full(len(rows), self.last)
                    sequence = count + np.arange(len(rows))
                    operations = np.array(operations, np.uint8)
                    events.append(RowChanges(name, rows, operations, "log", numbers, True, sequence=sequence))
                count += 2
        zero = np.zeros(1, np.int64)
        commits = SourceCommits(zero, count, zero + microseconds(seconds), ["log:"], zero, zero + self.last, "decimal")
        return ChangeBatch(events, after(self.last), at(seconds).timestamp(), commits)

    def write(self, seconds, **changes):
        self.commit(self.transaction(seconds, **changes))

    def ask(self, query, *parameters, user=None):
        with tailrace.connect(self.config, user) as connection:
            return rows_of(connection.sql(query, parameters))

    def as_of(self, seconds, name="t"):
        return self.ask(f"FROM shop.{name} FOR SYSTEM_TIME AS OF ? ORDER BY ALL", at(seconds))

    def versions(self, name="t", where="true"):
        found = self.ask(f"FROM shop.{name} FOR SYSTEM_TIME ALL WHERE {where} ORDER BY ALL")
        return [(*row[:-2], *(time and (time - START).total_seconds() for time in row[-2:])) for row in found]

    def _batch(self, name, rows):
        schema = self.tables[name].schema
        return pa.RecordBatch.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
