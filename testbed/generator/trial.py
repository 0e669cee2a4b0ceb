"""One seed: a config, tables, and rounds of changes, each followed by a sync and a comparison."""

import contextlib
from collections import Counter
from pathlib import Path
from random import Random

import tailrace
from testbed.databases import Database
from testbed.generator.ddl import Ddl
from testbed.generator.mode import HistoryMode, Mode
from testbed.generator.moments import Moments
from testbed.generator.mysql.ddl import MySQLDdl
from testbed.generator.mysql.dialect import MySQLDialect
from testbed.generator.mysql.writes import MySQLWrites
from testbed.generator.postgres.ddl import PostgresDdl
from testbed.generator.postgres.dialect import PostgresDialect
from testbed.generator.postgres.writes import PostgresWrites
from testbed.generator.replay import assert_history_replays
from testbed.generator.schema import Table
from testbed.generator.session import Session
from testbed.product import quoted
from testbed.proof import Proof
from testbed.servers.kafka import Kafka

ROUNDS = 4
"""After the first snapshot."""
_MOMENTS_IN_A_ROUND = 3
_SHARE_OF_DDL = {Mode.CHEAP: 0.2, Mode.ANYTHING: 0.25}


class Trial:
    def __init__(self, seed: int, database: Database, home: Path, broker: Kafka | None = None) -> None:
        self.mode = Mode.of(seed)
        self.history_mode = HistoryMode.of(seed)
        self.session = Session(database)
        self._database = database
        self._moments = Moments(database)
        self._moment_dice = Random(f"moments of {seed}")
        """It is apart, so that a seed has the same statements with and without history."""
        self._keeps_history = self.history_mode is HistoryMode.ON
        self.rereads: list[str] = []
        self._dice = dice = Random(seed)
        encryption = dice.random() < 0.5
        options = [
            f"deletion_vectors = {dice.choice(['true', 'true', 'false'])}",
            f"snapshot_chunk_rows = {dice.choice([2, 5, 11, 1000])}",
            f"history = {str(self._keeps_history).lower()}",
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
        return self.session.tally + self._moments.tally + Counter({"re-reads": len(self.rereads)})

    def run(self) -> None:
        """Raises at the first difference."""
        with contextlib.closing(self):
            self.create_tables()
            self.check()
            if self.history_mode is HistoryMode.LATE:
                self._turn_history_on()
            for number in range(1, ROUNDS + 1):
                self.change()
                self.check(is_last=number == ROUNDS)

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
        steps = range(self._dice.randint(4, 12))
        recorded = self._moment_dice.sample(steps, _MOMENTS_IN_A_ROUND) if self._keeps_history else []
        for step in steps:
            if step in recorded:
                self.session.script.append(f"-- The rows are recorded at {self._moments.record(tables)}.")
            if not tables:
                ddl.create()
                tables = dialect.tables()
            elif dialect.chance(_SHARE_OF_DDL.get(self.mode, 0)):
                tables = self._change_schema(tables)
            else:
                writes.step(tables)
        if tables:
            writes.end_round(tables)

    def check(self, *, is_last: bool = False) -> None:
        self.session.hang_up()
        self.session.script += ["-- sync"] if self.mode.may_reread else ["-- no re-read", "-- sync"]
        self.session.tally["syncs"] += 1
        self.rereads += self.proof.check(may_reread=self.mode.may_reread)
        if self._keeps_history:
            with tailrace.connect(self.proof.product.config) as warehouse:
                for name in self._database.tables():
                    assert_history_replays(warehouse, f"shop.{quoted(name)}")
                self._moments.check(warehouse, self.proof.read_tables, again=is_last)

    def _change_schema(self, earlier: list[Table]) -> list[Table]:
        chosen = self._ddl.step(earlier)
        tables = self._ddl.dialect.tables()
        self._moments.follow_ddl(tables, self._ddl.freed_by_step)
        if self._database.kind == "postgres" and self.mode.may_reread:  # Postgres does not log DDL.
            self._moments.leave_out({chosen.name, *(table.name for table in tables if table not in earlier)})
        return tables

    def _turn_history_on(self) -> None:
        config = self.proof.product.config
        config.write_text(config.read_text().replace("history = false", "history = true"))
        self._keeps_history = True
        self.session.script.append("-- From here on, the source has `history = true`.")
        self.check()
        assert not self.proof.read_tables, f"turning the history on read {self.proof.read_tables}"

    def close(self) -> None:
        """Finish what was left open, whose locks would outlast the seed."""
        shown = len(self.session.script)
        self._ddl.writes.begin_round()
        self.session.hang_up()
        del self.session.script[shown:]
