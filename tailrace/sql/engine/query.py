"""Running a query: each table that it names becomes a view in DuckDB, and the rest of its text stays as it is."""

import contextlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.feed import Feed
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import DamagedData
from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.history.binding import Histories
from tailrace.sql.engine.points import Points
from tailrace.sql.engine.scans import FeedScan, Scan, TableScan
from tailrace.sql.syntax.names import TableName
from tailrace.sql.syntax.references import Changes, Reference, Rows, SourceChanges, find_references
from tailrace.sql.syntax.time_travel import Axis, Computed, Point
from tailrace.sql.syntax.tokens import Token, text_of, tokenize
from tailrace.warehouse.consistent_reads import ConsistentReads
from tailrace.warehouse.warehouse import Warehouse


class Binder:
    """Makes the queries of one statement ready for its engine."""

    def __init__(self, engine: Engine, find_table: Callable[[TableName], TableEntry], warehouse: Warehouse) -> None:
        self._engine = engine
        self._find_table = find_table
        self._scans = _Scans(warehouse)
        self._stand_ins: dict[TableName, str] = {}
        self.tables_read: set[str] = set()
        """The ids of the tables that were read."""

    def pin(self, entry: TableEntry, snapshot: Snapshot) -> None:
        """Treat this version as the table's latest."""
        self._scans.latest[entry.id] = snapshot

    def stand_in(self, relation: str) -> list[Token]:
        """Return a table name, which no user can guess, for something that the engine already has."""
        name = f"tailrace_{uuid.uuid4().hex}"
        self._stand_ins[TableName(None, name)] = relation
        return tokenize(name)

    def bound(self, tokens: Sequence[Token]) -> str:
        rewritten = list(tokens)
        references = find_references(tokens, self._engine.parse)
        for span in sorted(references, key=lambda span: span.start, reverse=True):
            view = self._stand_ins.get(references[span].name) or self._view_of(references[span])
            rewritten[span.start : span.stop] = [replace(tokens[span.start], text=view)]
        return text_of(rewritten)

    def _view_of(self, reference: Reference) -> str:
        entry = self._find_table(reference.name)
        expose = self._engine.expose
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
        return self._scans.points.value(point, lambda query: self._engine.run(self.bound(query), closes=False))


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
            self._rows[entry, at] = TableScan(Reader(table, snapshot))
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
