"""One seed: tenants that come, go, write and migrate one by one, with a sync and a comparison after each round."""

import itertools
from collections import Counter
from pathlib import Path
from random import Random

import psycopg
import pymysql

from testbed.databases import Database
from testbed.generator.trial import ROUNDS
from testbed.in_process import sync
from testbed.servers.kafka import Kafka
from testbed.shards.tenants import Tenants

_TABLES = {
    "parents": "id INT PRIMARY KEY, v INT",
    "children": "id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES @parents (id) ON DELETE CASCADE"
    " ON UPDATE CASCADE",
    "leaves": "id INT PRIMARY KEY, v INT, FOREIGN KEY (v) REFERENCES @children (id) ON DELETE {rule}",
    "notes": "id INT PRIMARY KEY, v INT",
    "events": "id INT, v INT",
}
_MIGRATING = "notes", "events"
_IDS = 12


class ShardTrial:
    """It has the interface of `Trial`."""

    mode = "shards"

    def __init__(self, seed: int, database: Database, home: Path, broker: Kafka | None = None) -> None:
        self._dice = dice = Random(seed)
        self._tenants = Tenants(database)
        has_history = dice.random() < 0.5
        self.history_mode = "history" if has_history else "no history"
        options = [
            f"deletion_vectors = {dice.choice(['true', 'false'])}",
            f"history = {str(has_history).lower()}",
            f"snapshot_chunk_rows = {dice.choice([4, 1000])}",
        ]
        self.product = self._tenants.product(home, "\n".join(options), broker=broker, encryption=dice.random() < 0.5)
        self._lines = [f"-- Seed {seed} of shards on {database.kind}: {', '.join(options)}."]
        self._numbers = itertools.count()
        self.tally = Counter[str]()
        self.rereads: list[str] = []

    @property
    def script(self) -> str:
        return "\n".join(self._lines)

    def run(self) -> None:
        """Raises at the first difference."""
        for _ in range(self._dice.randint(2, 3)):
            self._add_tenant()
        self._check()
        steps = self._write, self._migrate, self._truncate, self._add_tenant, self._drop_tenant
        for _ in range(ROUNDS):
            for step in self._dice.choices(steps, (20, 4, 2, 1, 1), k=self._dice.randint(10, 25)):
                step()
            self._check()
        self.product.run("verify")

    def _check(self) -> None:
        self._lines.append("-- sync")
        self.tally["syncs"] += 1
        sync(self.product)
        for table in _TABLES:
            self._tenants.assert_merged(self.product, table, feed=table not in _MIGRATING)
        commits = (
            commit for name in _TABLES for commit in self.product.sql(f"DESCRIBE HISTORY shop.{name}").to_pylist()
        )
        self.rereads = [text for it in commits if (text := it["description"] or "").startswith(("Read of", "Re-read"))]
        self.tally["re-reads"] = len(self.rereads)

    def _add_tenant(self) -> None:
        tenant = f"t{next(self._numbers)}"
        self._lines.append(f"-- {tenant} is made")
        self._tenants.add(tenant)
        rule = self._dice.choice(["CASCADE", "SET NULL"])
        for table, columns in _TABLES.items():
            self._run(tenant, "DDL", f"CREATE TABLE @{table} ({columns.format(rule=rule)})")
            if table == "events" and not self._tenants.is_mysql:
                self._run(tenant, "DDL", "ALTER TABLE @events REPLICA IDENTITY FULL")
            values = ", ".join(f"({number}, {self._dice.randrange(6)})" for number in range(6))
            self._run(tenant, "writes", f"INSERT INTO @{table} VALUES {values}")

    def _drop_tenant(self) -> None:
        if self._tenants.present[1:]:
            tenant = self._dice.choice(self._tenants.present)
            self._lines.append(f"-- {tenant} is dropped")
            self._tenants.drop(tenant)

    def _write(self) -> None:
        dice = self._dice
        tenant = dice.choice(self._tenants.present)
        table = dice.choice(list(_TABLES))
        column = dice.choice(self._tenants.columns(tenant, table))
        number, value = dice.randrange(_IDS), dice.randrange(_IDS)
        statements = (
            f"INSERT INTO @{table} (id, v) VALUES ({number}, {value // 2})",
            f"UPDATE @{table} SET {column} = {value} WHERE id = {number // 2}",
            f"UPDATE @{table} SET id = id + {_IDS} WHERE id = {number}",
            f"DELETE FROM @{table} WHERE id = {number // 2}",
        )
        self._run(tenant, "writes", dice.choice(statements))

    def _truncate(self) -> None:
        table = self._dice.choice(["leaves", *_MIGRATING])
        self._run(self._dice.choice(self._tenants.present), "DDL", f"TRUNCATE TABLE @{table}")

    def _migrate(self) -> None:
        """Take a migration through some of the tenants."""
        dice = self._dice
        table = dice.choice(_MIGRATING)
        column, other = dice.sample("abc", 2)
        statement = dice.choice(
            [
                f"ALTER TABLE @{table} ADD COLUMN {column} INT",
                f"ALTER TABLE @{table} ADD COLUMN {column} INT DEFAULT {dice.randrange(_IDS)}",
                f"ALTER TABLE @{table} DROP COLUMN {column}",
                f"ALTER TABLE @{table} RENAME COLUMN {column} TO {other}",
                self._tenants.retyping(table, "v", dice.choice(["BIGINT", "DECIMAL(12, 2)", "SMALLINT"])),
            ]
        )
        for tenant in dice.sample(self._tenants.present, dice.randint(1, len(self._tenants.present))):
            self._run(tenant, "DDL", statement)

    def _run(self, tenant: str, kind: str, statement: str) -> None:
        spelled = self._tenants.spelled(tenant, statement)
        with self._tenants.database.connect() as connection:
            cursor = connection.cursor()
            try:
                cursor.execute(spelled)
            except (pymysql.DatabaseError, psycopg.DatabaseError):
                self.tally["rejected"] += 1
            else:
                self._lines.append(f"{spelled};")
                self.tally.update({kind: 1, "rows": max(cursor.rowcount, 0)})
