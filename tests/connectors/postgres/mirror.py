"""A plain model of the pipeline, which keeps tables in Python and insists on the stream's promises."""

import time
import uuid
from collections import Counter

import pyarrow as pa

from tailrace.base.conversions import keeps_values
from tailrace.stream.evaluation import meets
from tailrace.stream.messages import (
    DELETE,
    UPDATE,
    UPDATE_BEFORE,
    Blocked,
    ChangeBatch,
    RowChanges,
    SchemaChange,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    Truncate,
)
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.source import PostgresSource
from tailrace_connectors.source import SourceSettings
from testbed.compare import assert_equals_source, comparable, rows_of

ALL_VERSIONS = ["postgres-15", "postgres", "postgres-18"]


class Copy:
    def __init__(self, table):
        self.table = table
        self.position = None
        self.rows = {}
        self._key = [table.schema.names.index(name) for name in table.key or table.schema.names]

    def add(self, row):
        twins = self.rows.setdefault(self._identify(row), [])
        assert not (twins and self.table.key), "a key came twice"
        twins.append(row)

    def add_all(self, rows):
        assert rows.schema == self.table.schema
        for row in rows_of(rows):
            self.add(row)

    def apply(self, changes):
        assert changes.rows.schema == self.table.schema
        assert changes.whole_before or self.table.key
        assert not set(changes.unchanged) & set(self.table.key or self.table.schema.names)
        covered = self.position.covers_each(changes.origin, changes.transactions)
        before = None
        for index, (row, operation) in enumerate(zip(rows_of(changes.rows), changes.operations, strict=True)):
            if covered[index]:
                continue
            if operation in (DELETE, UPDATE_BEFORE):
                before = self._take(row)
                assert not changes.whole_before or comparable(list(before)) == comparable(list(row))
                before = before if operation == UPDATE_BEFORE else None
                continue
            if operation == UPDATE:
                assert before or not changes.whole_before
                before = before or self._take(row)
                kept = [
                    name in changes.unchanged and changes.unchanged[name][index] for name in self.table.schema.names
                ]
                row = tuple(old if keep else new for old, new, keep in zip(before, row, kept, strict=True))
            self.add(row)
            before = None

    def altered(self, alteration):
        earlier = alteration.earlier
        table = alteration.table
        columns = alteration.columns
        assert earlier == self.table
        assert tuple(columns[name] for name in table.key) == earlier.key
        assert all(
            keeps_values(earlier.schema.field(old).type, table.schema.field(new).type) for new, old in columns.items()
        )
        copy = Copy(table)
        copy.position = self.position
        (defaults,) = [{}] if alteration.defaults is None else alteration.defaults.to_pylist()
        assert all(alteration.defaults.field(name).type == table.schema.field(name).type for name in defaults)
        for row in (dict(zip(earlier.schema.names, row, strict=True)) for twins in self.rows.values() for row in twins):
            copy.add(
                tuple(row[columns[name]] if name in columns else defaults.get(name) for name in table.schema.names)
            )
        return copy

    def arrow(self):
        rows = [row for twins in self.rows.values() for row in twins]
        columns = [pa.array([row[n] for row in rows], kind) for n, kind in enumerate(self.table.schema.types)]
        return pa.Table.from_arrays(columns, schema=self.table.schema)

    def _identify(self, row):
        return comparable([row[column] for column in self._key])

    def _take(self, row):
        return self.rows[self._identify(row)].pop()


class Mirror:
    def __init__(self, database, url=None, selects=lambda _: True, **settings):
        self.database = database
        self.settings = SourceSettings("shop", url or database.url, selects, uuid.uuid4().hex, **settings)
        self.name = Names.of(self.settings).slot
        self.source = PostgresSource(self.settings)
        self.identity = self.position = None
        self.copies = {}
        self.blocked = {}
        self.unexplained = {}
        self.snapshots = Counter()
        self.adjusted = Counter()

    @property
    def known(self):
        return {name: copy.table for name, copy in self.copies.items()}

    def restart(self):
        self.source.close()
        self.source = PostgresSource(self.settings)

    def start(self):
        start = self.source.start_stream()
        self.identity = start.identity
        self.position = start.position
        self.copies = {}  # A new stream has every table read again.

    def sync(self):
        if self.identity:
            self.source.verify_stream(self.identity, self.position)
        else:
            self.start()
        head = self.source.head()
        self.refresh()
        self.catch_up(head)
        if self.unexplained:
            self.refresh()

    def refresh(self):
        found = [
            self._alter(each) if isinstance(each, SchemaChange) else each for each in self.source.discover(self.known)
        ]
        tables = [table for table in found if not isinstance(table, Blocked)]
        self.blocked = {
            entry.table: entry for entry in [*found, *self.source.follow(tables)] if isinstance(entry, Blocked)
        }
        tables = [table for table in tables if table.name not in self.blocked]
        stale = [table for table in tables if table != self.known.get(table.name) or table.name in self.unexplained]
        self.copies = {table.name: self.copies.get(table.name) for table in tables}
        self.load(self.source.snapshot(stale))
        self.unexplained = {}

    def load(self, messages):
        for message in messages:
            match message:
                case SnapshotStart(table):
                    self.copies[table.name] = Copy(table)
                    self.copies[table.name].position = message.position
                case SnapshotRows(name, rows, adjusted):
                    assert rows.schema == self.copies[name].table.schema
                    self.adjusted.update(adjusted)
                    for row in rows_of(rows):
                        self.copies[name].add(row)
                case SnapshotEnd(name, position, high_watermark):
                    assert position == high_watermark == self.copies[name].position
                    self.snapshots[name] += 1
                case Blocked(name):
                    self.blocked[name] = message
                    self.copies.pop(name, None)

    def tail(self):
        return self.source.tail(
            self.position, list(self.known.values()), {name: copy.position for name, copy in self.copies.items()}
        )

    def catch_up(self, head):
        reader = self.tail()
        try:
            self.read(reader, head)
            reader.acknowledge(self.position)
        finally:
            reader.close()

    def read(self, reader, head):
        for message in batches_until(reader, head):
            self.take(message)

    def take(self, message):
        if isinstance(message, SchemaChange):
            self._alter(message)
            return
        for event in message.events:
            self._apply(event)
        self.position = message.position or self.position

    def assert_equal(self, *names):
        assert names or sorted(self.copies) == self.database.tables(), self.blocked
        for name in names or self.copies:
            assert_equals_source(self.copies[name].arrow(), self.database, name)

    def _alter(self, alteration):
        assert alteration.table.name == alteration.earlier.name or alteration.table.name not in self.copies
        self.copies[alteration.table.name] = self.copies.pop(alteration.earlier.name).altered(alteration)
        if alteration.earlier.name in self.unexplained:
            self.unexplained[alteration.table.name] = self.unexplained.pop(alteration.earlier.name)
        if alteration.table.stale:  # This model reads only whole tables.
            self.unexplained[alteration.table.name] = alteration.table.stale.reason
        return alteration.table

    def _apply(self, event):
        copy = self.copies[event.table]
        if event.table in self.unexplained:
            return
        if isinstance(event, RowChanges):
            self.adjusted.update(event.adjusted)
            copy.apply(event)
        elif copy.position.covers(event.transaction):
            return
        elif isinstance(event, Truncate):
            rows = copy.arrow()
            copy.rows.clear()
            if event.part:
                copy.add_all(rows.filter(~meets(rows, event.part)))
        else:
            self.unexplained[event.table] = event.reason


def batches_until(reader, head):
    deadline = time.monotonic() + 120
    between_transactions = True
    while time.monotonic() < deadline:
        message = reader.read(0.2)
        assert between_transactions or isinstance(message, ChangeBatch)
        yield message
        if isinstance(message, ChangeBatch):
            between_transactions = message.position is not None
            if between_transactions and message.position.includes(head):
                return
    raise TimeoutError("the reader did not reach the head")


def confirmed(mirror):
    query = f"SELECT confirmed_flush_lsn::text FROM pg_replication_slots WHERE slot_name = '{mirror.name}'"
    return wal.position(wal.parse_lsn(mirror.database.execute(query)[0][0]))
