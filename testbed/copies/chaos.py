"""The chaos run's check of the Postgres sink."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import psycopg

from tailrace_sinks.feed.postgres.copier import DIVERGED
from testbed.chaos.history import bag_of
from testbed.compare import Bag
from testbed.copies.compare import copied_tables
from testbed.databases import Database


class Copies:
    def __init__(self, target: Database, counts: Counter[str]) -> None:
        self._target = target
        self._counts = counts

    def what_is_behind(self, expected: Mapping[str, Bag]) -> str | None:
        """None once each copy equals its table. `expected` has the tables' rows, by full name."""
        try:
            if (found := copied_tables(self._target)) != sorted(expected):
                return f"the Postgres sink has the tables {found}, not {sorted(expected)}"
            copies = {name: self._rows(name) for name in expected}
        except (psycopg.OperationalError, psycopg.errors.UndefinedTable) as error:
            return f"the copies cannot be read: {error}"
        for name, rows in copies.items():
            wanted = bag_of(dict(sorted(row)) for row in expected[name].elements())
            if rows != wanted:
                return (
                    f"the copy of {name} lacks {(wanted - rows).total()} rows, and has {(rows - wanted).total()} more"
                )
        self._counts["copies compared"] += len(copies)
        return None

    def require_no_repairs(self, logs: Path) -> None:
        """The sink loads a copy again when it finds that it differs, which would hide a lost or repeated change."""
        for log in logs.glob("*.log"):
            assert DIVERGED.rpartition("%s")[2] not in log.read_text(), f"{log.name} says that a copy had diverged"

    def _rows(self, name: str) -> Bag:
        with self._target.connect() as connection:
            cursor = connection.execute(f"TABLE {name}")
            columns = [column.name for column in cursor.description]
            return bag_of(dict(sorted(zip(columns, row, strict=True))) for row in cursor)
