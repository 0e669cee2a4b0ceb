"""One seed: a config, tables, and rounds of changes, each followed by a sync and a comparison."""

import contextlib
from collections import Counter
from pathlib import Path
from random import Random

from testbed.databases import Database
from testbed.generator.ddl import Ddl
from testbed.generator.mode import Mode
from testbed.generator.mysql.ddl import MySQLDdl
from testbed.generator.mysql.dialect import MySQLDialect
from testbed.generator.mysql.writes import MySQLWrites
from testbed.generator.postgres.ddl import PostgresDdl
from testbed.generator.postgres.dialect import PostgresDialect
from testbed.generator.postgres.writes import PostgresWrites
from testbed.generator.session import Session
from testbed.proof import Proof
from testbed.servers.kafka import Kafka

ROUNDS = 4
"""After the first snapshot."""
_SHARE_OF_DDL = {Mode.CHEAP: 0.2, Mode.ANYTHING: 0.25}


class Trial:
    def __init__(self, seed: int, database: Database, home: Path, broker: Kafka | None = None) -> None:
        self.mode = Mode.of(seed)
        self.session = Session(database)
        self.rereads: list[str] = []
        self._dice = dice = Random(seed)
        encryption = dice.random() < 0.5
        options = [
            f"deletion_vectors = {dice.choice(['true', 'true', 'false'])}",
            f"snapshot_chunk_rows = {dice.choice([2, 5, 11, 1000])}",
        ]
        self.proof = Proof(home, database, broker, options, encryption=encryption)
        self.session.script.append(f"-- Seed {seed} on {database.kind}: {self.mode}; encryption is {encryption}.")
        self.session.script += [f"-- source: {option}" for option in options]
        self._ddl: Ddl = (
            MySQLDdl(MySQLWrites(MySQLDialect(self.session, dice, self.mode)))
            if database.kind == "mysql"
            else PostgresDdl(PostgresWrites(PostgresDialect(self.session, dice, self.mode)))
        )

    @property
    def script(self) -> str:
        """What has run so far, as a scenario."""
        return "\n".join(self.session.script)

    @property
    def tally(self) -> Counter[str]:
        return self.session.tally + Counter({"re-reads": len(self.rereads)})

    def run(self) -> None:
        """Raises at the first difference."""
        with contextlib.closing(self):
            self.create_tables()
            self.check()
            for _ in range(ROUNDS):
                self.change()
                self.check()

    def create_tables(self) -> None:
        self._ddl.writes.begin_round()
        for _ in range(self._dice.randint(2, 3)):
            self._ddl.create()

    def change(self) -> None:
        ddl = self._ddl
        writes = self._ddl.writes
        dialect = self._ddl.dialect
        writes.begin_round()
        tables = dialect.tables()
        for _ in range(self._dice.randint(4, 12)):
            if not tables:
                ddl.create()
            elif dialect.chance(_SHARE_OF_DDL.get(self.mode, 0)):
                ddl.step(tables)
            else:
                writes.step(tables)
                continue
            tables = dialect.tables()
        if tables:
            writes.end_round(tables)

    def check(self) -> None:
        self.session.hang_up()
        self.session.script += ["-- sync"] if self.mode.may_reread else ["-- no re-read", "-- sync"]
        self.session.tally["syncs"] += 1
        self.rereads += self.proof.check(may_reread=self.mode.may_reread)

    def close(self) -> None:
        """Finish what was left open, whose locks would outlast the seed."""
        shown = len(self.session.script)
        self._ddl.writes.begin_round()
        self.session.hang_up()
        del self.session.script[shown:]
