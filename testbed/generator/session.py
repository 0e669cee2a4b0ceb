"""Runs statements at the source, and keeps them as the text of a scenario."""

from collections import Counter
from typing import Any

import psycopg
import pymysql

from testbed.databases import Database, Rows

_REJECTIONS = (pymysql.MySQLError, psycopg.Error)


class Session:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: Any = None
        self.script: list[str] = []
        self.tally: Counter[str] = Counter()
        """Of "writes", "DDL", "rows" and "rejected"."""

    def write(self, statement: str) -> bool:
        return self._attempt(statement, "writes")

    def define(self, statement: str) -> bool:
        return self._attempt(statement, "DDL")

    def control(self, statement: str) -> bool:
        """For settings and the bounds of transactions, which are no work."""
        return self._attempt(statement, None)

    def rows(self, query: str) -> Rows:
        cursor = self._cursor()
        cursor.execute(query)
        return list(cursor.fetchall())

    def hang_up(self) -> None:
        """The next statement starts a new session, as each phase of a scenario does."""
        if self._connection:
            self._connection.close()
            self._connection = None

    def _cursor(self) -> Any:
        self._connection = self._connection or self._database.connect()
        return self._connection.cursor()

    def _attempt(self, statement: str, kind: str | None) -> bool:
        cursor = self._cursor()
        try:
            cursor.execute(statement)
        except _REJECTIONS as error:
            self.tally["rejected"] += 1
            self.script.append(" ".join(f"-- rejected, {error}: {statement[:300]}".split()))
            return False
        self.script.append(f"{statement};")
        if kind:
            self.tally[kind] += 1
        if kind == "writes":
            self.tally["rows"] += max(cursor.rowcount, 0)
        return True
