"""A table that is partitioned by day, with writers and the upkeep of its partitions, on either database."""

import contextlib
import random
import threading
from collections.abc import Iterator

import psycopg
import pymysql

from testbed.databases import Database, PostgresDatabase

_DAYS = 6
_IDS = 40


class DailyPartitions:
    """The table `t` has a partition `pN` for each day N. On Postgres the days without one go to a DEFAULT partition."""

    def __init__(self, database: Database, *, has_key: bool = True, seed: int = 0) -> None:
        self._database = database
        self._is_postgres = isinstance(database, PostgresDatabase)
        self._has_key = has_key
        self._dice = random.Random(seed)
        self._days = set(range(_DAYS))
        self._columns = "id INT, day INT, v INT, secret TEXT" + (", PRIMARY KEY (id, day)" if has_key else "")
        if self._is_postgres:
            statements = [f"CREATE TABLE t ({self._columns}) PARTITION BY LIST (day)"]
            statements += [self._created("rest", "DEFAULT"), *(self._created(f"p{n}", _for(n)) for n in self._days)]
        else:
            listed = ", ".join(f"PARTITION p{day} VALUES IN ({day})" for day in self._days)
            statements = [f"CREATE TABLE t ({self._columns}) PARTITION BY LIST (day) ({listed})"]
        database.execute(*statements, *(_filled("t", day, 0) for day in self._days))

    def maintain(self) -> None:
        """Have one partition come, go, be emptied or get other rows."""
        day = self._dice.randrange(1, _DAYS)
        is_there = day in self._days
        action = self._dice.choice(["drop", "truncate", "replace"] if is_there else ["create", "replace"])
        (self._days.discard if action == "drop" else self._days.add)(day)
        statements = (self._on_postgres if self._is_postgres else self._on_mysql)(action, day, is_there=is_there)
        self._database.execute(*statements)

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        """Insert, update, move and delete rows from another thread."""
        stop = threading.Event()
        writer = threading.Thread(target=self._write, args=[stop, random.Random(self._dice.random())])
        writer.start()
        try:
            yield
        finally:
            stop.set()
            writer.join()

    def _write(self, stop: threading.Event, dice: random.Random) -> None:
        with self._database.connect() as connection:
            while not stop.wait(0.005):
                row, day, other = dice.randrange(_IDS), dice.randrange(_DAYS), dice.randrange(_DAYS)
                where = f"WHERE id = {row} AND day = {day}"
                statement = dice.choice(
                    [
                        *[f"INSERT INTO t VALUES ({row}, {day}, 0, 'new')", f"UPDATE t SET v = v + 1 {where}"] * 2,
                        f"UPDATE t SET day = {other} {where}",
                        f"DELETE FROM t {where}",
                    ]
                )
                with contextlib.suppress(psycopg.IntegrityError, psycopg.OperationalError, pymysql.DatabaseError):
                    connection.cursor().execute(statement)

    def _on_postgres(self, action: str, day: int, *, is_there: bool) -> list[str]:
        if action in ("drop", "truncate"):
            return [f"LOCK TABLE t; {action} TABLE p{day}"]
        steps = ["LOCK TABLE t", f"DROP TABLE p{day}" if is_there else f"DELETE FROM rest WHERE day = {day}"]
        if action == "create":
            return ["; ".join([*steps, self._created(f"p{day}", _for(day))])]
        steps += [f"CREATE TABLE p{day} ({self._columns})", self._identity(f"p{day}"), _filled(f"p{day}", day, 1)]
        return ["; ".join([*steps, f"ALTER TABLE t ATTACH PARTITION p{day} {_for(day)}"])]

    def _on_mysql(self, action: str, day: int, *, is_there: bool) -> list[str]:
        if action in ("drop", "truncate"):
            return [f"ALTER TABLE t {action} PARTITION p{day}"]
        added = [] if is_there else [f"ALTER TABLE t ADD PARTITION (PARTITION p{day} VALUES IN ({day}))"]
        if action == "create":
            return added
        exchange = f"ALTER TABLE t EXCHANGE PARTITION p{day} WITH TABLE spare"
        return [*added, f"CREATE TABLE spare ({self._columns})", _filled("spare", day, 1), exchange, "DROP TABLE spare"]

    def _created(self, name: str, bound: str) -> str:
        return f"CREATE TABLE {name} PARTITION OF t {bound}; {self._identity(name)}"

    def _identity(self, name: str) -> str:
        return f"ALTER TABLE {name} REPLICA IDENTITY {'DEFAULT' if self._has_key else 'FULL'}"


def _for(day: int) -> str:
    return f"FOR VALUES IN ({day})"


def _filled(table: str, day: int, first: int) -> str:
    rows = (f"({row}, {day}, 0, 'loaded')" for row in range(first, _IDS, 3 - first))
    return f"INSERT INTO {table} VALUES {', '.join(rows)}"
