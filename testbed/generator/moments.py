"""The source's rows at recorded times, which FOR SYSTEM_TIME must give back after any later sync.

A query has the table's present columns. So a record is compared in those columns that DDL has not touched since.
"""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from tailrace.connection import Connection
from tailrace.sql.engine.history.coverage import OutsideHistory
from testbed.compare import assert_same_rows, bag, parsed, rows_of
from testbed.databases import Database, Rows
from testbed.generator.schema import Table
from testbed.product import quoted


@dataclass
class _Record:
    time: datetime
    table: Table
    """The table as it is now."""
    places: dict[str, int]
    """For each column that can still be compared, its place in `rows`."""
    rows: Rows
    was_answered: bool = False


class Moments:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._records: list[_Record] = []
        self._has_whole_seconds = "MariaDB" in database.execute("SELECT version()")[0][0]
        self._unlogged: set[str] = set()
        self.tally = Counter[str]()

    def record(self, tables: Sequence[Table]) -> datetime:
        """Call it between transactions."""
        now = datetime.now(UTC)
        for table in (table for table in tables if table.name not in self._unlogged):
            names, rows = self._database.read(table.name)
            self._records.append(_Record(now, table, {name: place for place, name in enumerate(names)}, rows))
        if self._has_whole_seconds:  # The next commit must have a later time.
            time.sleep(max(int(now.timestamp()) + 1 - time.time(), 0))
        return now

    def leave_out(self, names: Collection[str]) -> None:
        """Record these tables again only after the next sync. Their rows may have changed at a time that no log has."""
        self._unlogged |= set(names)

    def follow_ddl(self, tables: Sequence[Table], freed: Collection[str]) -> None:
        """`freed` are the names of columns that were dropped or renamed, which other columns may have taken."""
        for record in self._records:
            earlier = record.table
            renamed = (table for table in tables if table.columns == earlier.columns)
            namesakes = [table for table in tables if table.name == earlier.name]
            # When another table takes a table's name, the history stays with the name.
            record.table = namesakes[0] if namesakes else next(renamed, earlier)
            kept = {(it.name, it.declared) for it in record.table.columns if record.table in tables}
            names = {it.name for it in earlier.columns if (it.name, it.declared) in kept and it.name not in freed}
            record.places = {name: place for name, place in record.places.items() if name in names}
        self._records = [record for record in self._records if record.places]

    def check(self, warehouse: Connection, read_tables: Collection[str], *, again: bool) -> None:
        """Check the new records, and with `again` all. Only the `read_tables` of the last sync may have a new gap."""
        self._unlogged.clear()
        for record in list(self._records):
            if record.was_answered and not again:
                continue
            label = f"{record.table.name} as of {record.time}"
            try:
                self._compare(warehouse, record, label)
            except OutsideHistory as refusal:
                if record.was_answered or record.table.name not in read_tables:
                    raise AssertionError(f"{label}: {refusal}") from refusal
                self._records.remove(record)
                self.tally["times refused"] += 1
            else:
                self.tally["times compared"] += not record.was_answered
                record.was_answered = True

    def _compare(self, warehouse: Connection, record: _Record, label: str) -> None:
        start = f"SELECT {', '.join(map(quoted, record.places))} FROM shop.{quoted(record.table.name)} FOR SYSTEM_TIME"
        queries = {
            label: f"{start} AS OF $1",
            f"the versions of {label}": f"{start} ALL WHERE _valid_from <= $1 AND coalesce(_valid_to > $1, true)",
        }
        for name, query in queries.items():
            found: pa.Table = warehouse.sql(query, [record.time])
            columns = list(zip(record.places.values(), found.schema.types, strict=True))
            expected = ([parsed(row[place], kind) for place, kind in columns] for row in record.rows)
            assert_same_rows(bag(expected), bag(rows_of(found)), name)
