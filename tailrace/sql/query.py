"""Running a query: each table that it names becomes a view in DuckDB, and the rest of its text stays as it is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

import pyarrow as pa

from tailrace.catalog import TableEntry
from tailrace.delta.feed import Feed
from tailrace.delta.reader import Reader
from tailrace.delta.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.sql.engine import Engine
from tailrace.sql.names import TableName
from tailrace.sql.points import Point
from tailrace.sql.references import Changes, Rows, find_references
from tailrace.sql.scans import FeedScan, Scan, TableScan
from tailrace.sql.tokens import Token, text_of


def run_query(
    tokens: Sequence[Token],
    engine: Engine,
    find_table: Callable[[TableName], TableEntry],
    open_table: Callable[[TableEntry], DeltaTable],
) -> pa.RecordBatchReader:
    scans, rewritten = _Scans(open_table), list(tokens)
    references = find_references(tokens, engine.parse)
    for span in sorted(references, key=lambda span: span.start, reverse=True):
        reference = references[span]
        entry = find_table(reference.name)
        match reference:
            case Rows(name, at):
                view = engine.expose(scans.rows(entry, at), name.database or entry.database, name.table)
            case Changes(_, start, end):
                view = engine.expose(scans.changes(entry, start, end), entry.database, "table_changes")
        rewritten[span.start : span.stop] = [replace(tokens[span.start], text=view)]
    return engine.run(text_of(rewritten))


class _Scans:
    """Reads each table's latest version once, so that a statement sees the same rows wherever it names the table."""

    def __init__(self, open_table: Callable[[TableEntry], DeltaTable]) -> None:
        self._open = cache(open_table)
        self._latest: dict[TableEntry, Snapshot] = {}
        self._rows: dict[tuple[TableEntry, Point | None], Scan] = {}

    def rows(self, entry: TableEntry, at: Point | None) -> Scan:
        if (entry, at) not in self._rows:
            table = self._open(entry)
            version = table.log.version_at(at) if isinstance(at, datetime) else at
            snapshot = self._snapshot(entry) if version is None else table.log.snapshot(version)
            self._rows[entry, at] = TableScan(Reader(table, snapshot))
        return self._rows[entry, at]

    def changes(self, entry: TableEntry, start: Point, end: Point | None) -> Scan:
        if end is None:
            latest = self._snapshot(entry).version
            end = None if isinstance(start, int) and start > latest else latest
        return FeedScan(Feed(self._open(entry), start, end))

    def _snapshot(self, entry: TableEntry) -> Snapshot:
        if entry not in self._latest:
            self._latest[entry] = self._open(entry).log.snapshot()
        return self._latest[entry]
