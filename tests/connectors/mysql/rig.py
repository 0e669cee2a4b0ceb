"""A plain model of the connector's consumer."""

import time
import uuid
from collections import Counter

import pyarrow as pa

from tailrace.base.conversions import keeps_values
from tailrace.errors import TailraceError
from tailrace.stream.messages import (
    DELETE,
    UPDATE,
    UPDATE_BEFORE,
    Blocked,
    Cascade,
    RowChanges,
    SchemaChange,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    Truncate,
    UnloggedChange,
)
from tailrace_connectors.mysql.source import MySQLSource
from tailrace_connectors.source import SourceSettings
from testbed.compare import assert_same_rows, bag, comparable, rows_of

BOTH = ["mysql", "mysql-8.0-offsets"]


def source_at(url, selects=lambda name: True, warehouse_id=None):
    return MySQLSource(SourceSettings("shop", url, selects, warehouse_id or uuid.uuid4().hex))


class Copy:
    """A table's snapshot, and its rows as later events leave them."""

    def __init__(self, messages):
        start, *parts, end = messages
        assert isinstance(start, SnapshotStart), start
        assert isinstance(end, SnapshotEnd), end
        assert all(isinstance(part, SnapshotRows) for part in parts)
        self.table = start.table
        self.position = end.position
        self.high_watermark = end.high_watermark
        self.parts = parts
        self.snapshot = pa.Table.from_batches([part.rows for part in parts], self.table.schema)
        self.rows = bag(rows_of(self.snapshot))

    def apply(self, event):
        """Pre-images must be stored rows, value for value, wherever the snapshot cannot have overtaken the log."""
        if isinstance(event, Truncate):
            if not self.position.covers(event.transaction):
                self.rows.clear()
            return
        event.rows.validate(full=True)
        assert event.rows.schema == self.table.schema
        covered = self.position.covers_each(event.origin, event.transactions)
        overlaps = self.high_watermark.covers_each(event.origin, event.transactions)
        key = [self.table.schema.get_field_index(name) for name in self.table.key]
        for index, values in enumerate(rows_of(event.rows)):
            if covered[index]:
                continue
            row = tuple(map(comparable, values))
            removes = event.operations[index] in (DELETE, UPDATE_BEFORE)
            if overlaps[index]:
                self.rows = Counter(other for other in self.rows if any(other[part] != row[part] for part in key))
            elif removes:
                assert row in self.rows, f"the log's old row is not in the table: {str(row)[:1000]}"
                self.rows[row] -= 1
                if not self.rows[row]:
                    del self.rows[row]
            if not removes:
                self.rows[row] += 1

    def alter(self, alteration):
        assert alteration.earlier == self.table
        assert tuple(alteration.columns[name] for name in alteration.table.key) == self.table.key
        rows = list(self.rows.elements())
        old = self.table.schema

        def values(field):
            if field.name not in alteration.columns:
                given = alteration.defaults.to_pylist()[0] if alteration.defaults else {}
                assert field.name not in given or alteration.defaults.schema.field(field.name).type == field.type
                return [given.get(field.name)] * len(rows)
            index = old.names.index(alteration.columns[field.name])
            kept = [row[index] for row in rows]
            kind = old.types[index]
            assert keeps_values(kind, field.type)
            if kind == field.type:
                return kept
            printed = pa.types.is_floating(kind) or pa.types.is_temporal(kind)
            stored = pa.array(kept, pa.string() if printed else kind).cast(kind)
            return stored.cast(field.type).to_pylist()

        self.table = alteration.table
        self.rows = bag(zip(*map(values, alteration.table.schema), strict=True))


class BinlogRig:
    def __init__(self, database, url=None, selects=lambda name: True):
        self.database = database
        self.source = source_at(url or database.url, selects)
        self.reader = None
        self.copies = {}
        self.batches = []

    def start(self):
        stream = self.source.start_stream()
        self.identity = stream.identity
        self.position = stream.position
        found = self.source.discover({})
        assert not [table for table in found if isinstance(table, Blocked)]
        self.copies = self.read(found)
        self.reopen()
        return self

    def read(self, tables):
        copies = {}
        messages = []
        for message in self.source.snapshot(tables):
            messages.append(message)
            if isinstance(message, SnapshotEnd | Blocked):
                copies[message.table] = Copy(messages)
                messages = []
        return copies

    def reopen(self):
        if self.reader:
            self.reader.close()
        copied = {name: copy.position for name, copy in self.copies.items()}
        self.reader = self.source.tail(self.position, [copy.table for copy in self.copies.values()], copied)

    def drain(self):
        """The events and alterations up to the server's head."""
        head = self.source.head()
        deadline = time.monotonic() + 120
        self.batches = []
        events = []
        while not self.position.includes(head):
            assert time.monotonic() < deadline, f"stuck at {self.position}, short of {head}"
            message = self.reader.read(0.5)
            if isinstance(message, SchemaChange):
                events.append(message)
            else:
                self.batches.append(message)
                events += message.events
                self.position = message.position or self.position
        return events

    def run(self, *statements):
        self.database.execute(*statements)
        return self.drain()

    def catch_up(self):
        self.apply(self.drain())

    def apply(self, events):
        for event in events:
            assert not isinstance(event, UnloggedChange), event
            if isinstance(event, SchemaChange):
                self.copies[event.table.name] = self.copies.pop(event.earlier.name)
                self.copies[event.table.name].alter(event)
            else:
                self.copies[event.table].apply(event)

    def assert_log_equals_snapshot(self):
        """Returns the fresh snapshots."""
        self.catch_up()
        fresh = self.read([copy.table for copy in self.copies.values()])
        for name, copy in self.copies.items():
            assert_same_rows(fresh[name].rows, copy.rows, name)
        return fresh

    def assert_followed(self, label=""):
        """The definitions that the log led to are those of the catalog, and so are the rows."""
        self.catch_up()
        derived = {name: copy.table for name, copy in self.copies.items()}
        assert derived == {table.name: table for table in self.source.discover({})}, label
        self.assert_log_equals_snapshot()

    def close(self):
        if self.reader:
            self.reader.close()
        self.source.close()


def unexplained(events):
    return {event.table for event in events if isinstance(event, UnloggedChange)}


def cascaded(events):
    """The tables that foreign-key actions are to be carried out on."""
    return {link.child for event in events if isinstance(event, Cascade) for link in (event.link, *event.onward)}


def images(events, table=None):
    """Each row image with its operation in front."""
    changes = [event for event in events if isinstance(event, RowChanges) and table in (None, event.table)]
    return [(kind, *row) for each in changes for kind, row in zip(each.operations, rows_of(each.rows), strict=True)]


def read_until_error(reader):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            reader.read(0.1)
        except TailraceError as error:
            return error
    raise AssertionError("the reader never failed")


def apply(rows, key, event):
    """As the sink does: old images find a row by its key, and that row has the values that a new image lacks."""
    names = event.rows.schema.names
    old = None
    assert not set(event.unchanged) & set(key)
    identifying = [names.index(name) for name in key or names]
    for index, (operation, values) in enumerate(zip(event.operations, rows_of(event.rows), strict=True)):
        kept = {name for name, mask in event.unchanged.items() if mask[index]}
        assert operation == UPDATE or not kept
        (row,) = bag([values])
        if operation in (DELETE, UPDATE_BEFORE):
            (old,) = (each for each in +rows if all(each[column] == row[column] for column in identifying))
            assert old == row or (key and not event.whole_before)
            rows[old] -= 1
        else:
            rows[tuple(old[at] if name in kept else row[at] for at, name in enumerate(names))] += 1


def assert_followed(rig, *statements):
    events = rig.run(*statements)
    for event in events:
        assert isinstance(event, RowChanges), (event, statements)
        apply(rig.copies[event.table].rows, rig.copies[event.table].table.key, event)
    for name, fresh in rig.read([copy.table for copy in rig.copies.values()]).items():
        assert_same_rows(fresh.rows, rig.copies[name].rows, f"{name} after {str(statements)[:300]}")
    return events
