"""Running a query: each table that it names becomes a view in DuckDB, and the rest of its text stays as it is."""

import contextlib
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

import pyarrow as pa

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.views import ViewEntry
from tailrace.delta.cdf.feed import Feed
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import DamagedData
from tailrace.sql.engine.context import Context
from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.hash_function import define_if_called
from tailrace.sql.engine.history.binding import Histories
from tailrace.sql.engine.metadata import information_schema
from tailrace.sql.engine.points import Points
from tailrace.sql.engine.scans import FeedScan, Scan, TableScan
from tailrace.sql.engine.subqueries import listings_in
from tailrace.sql.engine.views.binding import expose_view, require_no_cycle
from tailrace.sql.syntax.names import INFORMATION_SCHEMA, TableName
from tailrace.sql.syntax.references import Changes, Reference, Rows, SourceChanges, find_references
from tailrace.sql.syntax.time_travel import Axis, Computed, Point
from tailrace.sql.syntax.tokens import Token, text_of, tokenize
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.warehouse import Warehouse


class Binder:
    """Makes the queries of one statement ready for its engine."""

    def __init__(self, engine: Engine, context: Context, trail: tuple[TableName, ...] = ()) -> None:
        self.engine = engine
        self.reader = context
        """Whoever wrote the engine's outermost query, and so sees its plan and its errors."""
        self.trail = trail
        """The views that lead to these queries, from the outermost."""
        self.named: list[tuple[Token, TableName, str]] = []
        """For each name that was bound: its first token, how it is written, and its database."""
        self.tables_read: set[str] = set()
        """The ids of the tables that were read, also through views."""
        self._context = context
        self._scans = _Scans(context.warehouse)
        self._owners: dict[ViewEntry, Context] = {}
        self._stand_ins: dict[TableName, str] = {}

    def owner_of(self, view: ViewEntry) -> Context:
        """A view's names are looked up once, so that what is checked is what runs, however often it is bound."""
        if view not in self._owners:
            owner = self._owners[view] = self._context.as_owner_of(view)
            owner.find_relation = cache(owner.find_relation)  # type: ignore[method-assign]
        return self._owners[view]

    def within(self, view: ViewEntry, engine: Engine, reader: Context) -> "Binder":
        """Return a binder for the view's query, which sees the same versions of tables as this one."""
        inner = Binder(engine, self.owner_of(view), (*self.trail, TableName(view.database, view.name)))
        inner.reader = reader
        inner.tables_read = self.tables_read
        inner._scans = self._scans
        inner._owners = self._owners
        return inner

    def pin(self, entry: TableEntry, snapshot: Snapshot) -> None:
        """Treat this version as the table's latest."""
        self._scans.latest[entry.id] = snapshot

    def stand_in(self, relation: str) -> list[Token]:
        """Return a table name, which no user can guess, for something that the engine already has."""
        name = f"tailrace_{uuid.uuid4().hex}"
        self._stand_ins[TableName(None, name)] = relation
        return tokenize(name)

    def bound(self, tokens: Sequence[Token]) -> str:
        tokens = self._with_listings_run(tokens)
        self.engine.define_constants(token.value for token in tokens)
        define_if_called(tokens, self.engine, self._context, is_view=bool(self.trail))
        rewritten = list(tokens)
        references = find_references(tokens, self.engine.parse)
        for span in sorted(references, key=lambda span: span.start, reverse=True):
            reference = references[span]
            # A function, such as table_changes, takes the name as its first argument.
            first = tokens[span.start + (0 if isinstance(reference, Rows) else 2)]
            view = self._stand_ins.get(reference.name) or self._relation_of(reference, first)
            rewritten[span.start : span.stop] = [replace(tokens[span.start], text=view)]
        return text_of(rewritten)

    def _with_listings_run(self, tokens: Sequence[Token]) -> list[Token]:
        rewritten = list(tokens)
        for span, statement in listings_in(tokens):
            result = pa.table(statement.run(self._context))
            (name,) = self.stand_in(self.engine.register(result))
            rewritten[span.start : span.stop] = [*tokenize("FROM"), replace(name, space=" ")]
        return rewritten

    def _relation_of(self, reference: Reference, first: Token) -> str:
        name = reference.name
        is_present = isinstance(reference, Rows) and reference.at is None
        if is_present and name.is_built_in:
            self.named.append((first, name, INFORMATION_SCHEMA))
            query = partial(information_schema.query_of, name.table.lower(), self._context, self.engine)
            return self.engine.expose_query(self._context, INFORMATION_SCHEMA, name.table, query)
        require_no_cycle(self.trail, name)
        entry = self._context.find_relation(name) if is_present else self._context.find_table(name)
        self.named.append((first, name, entry.database))
        if isinstance(entry, ViewEntry):
            require_no_cycle(self.trail, TableName(entry.database, entry.name))
            return expose_view(self, entry, name)
        return self._view_of(reference, entry)

    def _view_of(self, reference: Reference, entry: TableEntry) -> str:
        expose = self.engine.expose
        self.tables_read.add(entry.id)
        match reference:
            case Rows(name, at, is_only_counted):
                if is_only_counted and at is None:
                    with contextlib.suppress(DamagedData):  # Another engine may have added a file without its count.
                        return f"system.main.range({self._scans.snapshot(entry).row_count})"
                point = None if at is None or at.point is None else self._value(at.point)
                read = self._scans.histories.versions if at and at.axis is Axis.SOURCE_TIME else self._scans.rows
                return expose(read(entry, point), name.database or entry.database, name.table)
            case SourceChanges():
                return expose(self._scans.histories.changes(entry), entry.database, "table_history")
            case Changes(_, start, end):
                changes = self._scans.changes(entry, self._value(start), None if end is None else self._value(end))
                return expose(changes, entry.database, "table_changes")

    def _value(self, point: Point | Computed) -> Point:
        return self._scans.points.value(point, lambda query: self.engine.run(self.bound(query), closes=False))


class _Scans:
    """Reads each table's latest version once, so that a statement sees the same rows wherever it names the table."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._open = cache(warehouse.open_table)
        self._reads = ConsistentReads(warehouse.catalog)
        self.points = Points()
        self.histories = Histories(warehouse.catalog, self._reads, self._open, self.snapshot)
        self.latest: dict[str, Snapshot] = {}
        self._rows: dict[tuple[TableEntry, Point | None], Scan] = {}

    def rows(self, entry: TableEntry, at: Point | None) -> Scan:
        if (entry, at) not in self._rows:
            table = self._open(entry)
            if isinstance(at, datetime):
                snapshot = self._reads.as_of(entry, table.log, at)
            else:
                snapshot = self.snapshot(entry) if at is None else table.log.snapshot(at)
            latest = snapshot if at is None else table.latest_for_masks(snapshot)
            self._rows[entry, at] = TableScan(Reader(table, table.shown(snapshot, latest)))
        return self._rows[entry, at]

    def changes(self, entry: TableEntry, start: Point, end: Point | None) -> Scan:
        if end is None:
            latest = self.snapshot(entry).version
            end = None if isinstance(start, int) and start > latest else latest
        return FeedScan(Feed(self._open(entry), start, end))

    def snapshot(self, entry: TableEntry) -> Snapshot:
        if entry.id not in self.latest:
            self.latest[entry.id] = self._reads.latest(entry, self._open(entry).log)
        return self.latest[entry.id]
