"""After any sequence of changes, each copy equals its table."""

import contextlib
import random

import pyarrow as pa
import pytest

from tailrace.base import failpoints
from tailrace.errors import TailraceError
from tests.sinks.feed.postgres.rig import Killed, alter, columns_of
from tests.sinks.feed.rig import VACUUM

WIDER = {pa.int16(): pa.int32(), pa.int32(): pa.int64(), pa.int64(): pa.decimal128(22, 2)}


class Changes:
    """To a mirrored table, which has a key or none by turns, and to managed tables with many equal rows."""

    def __init__(self, rig, seed):
        self.rig = rig
        self.chance = random.Random(seed)
        self.table = rig.create(partition_by=("region",) * (seed % 2))
        rig.sql("CREATE DATABASE lab; CREATE TABLE lab.a (n INT, s VARCHAR); CREATE TABLE lab.b (n INT, s VARCHAR)")

    def make_one(self):
        kinds = {self.write: 5, self.alter: 3, self.replace: 1, self.run_sql: 6}
        self.chance.choices(list(kinds), list(kinds.values()))[0]()

    def write(self):
        chance = self.chance
        table = self.table
        touched = chance.sample(sorted(table.rows), min(len(table.rows), chance.randrange(8)))
        cut = chance.randint(0, len(touched))
        free = [id_ for id_ in range(40) if id_ not in table.rows or id_ in touched[:cut]]
        new = chance.sample(free, min(len(free), chance.randrange(9)))
        table.commit([*map(self.row, new)], [*map(self.row, touched[cut:])], touched[:cut])

    def row(self, id_):
        def value(kind):
            return self.chance.choice([None, "a", "b,\n"] if kind == pa.string() else [None, 1, 2])

        return {name: value(kind) for name, kind in columns_of(self.table).items()} | {"id": id_}

    def alter(self):
        chance = self.chance
        columns = columns_of(self.table)
        others = [name for name in columns if name not in ("id", "region")]
        chance.shuffle(others)
        renames = {}
        defaults = {}
        if others and chance.random() < 0.3:
            del columns[others.pop()]
        if others and chance.random() < 0.4:
            columns[others[0]] = WIDER.get(columns[others[0]], columns[others[0]])
        if len(others) > 1 and chance.random() < 0.4:
            renames = {others[0]: others[1], others[1]: others[0]}
            columns |= {new: columns[old] for new, old in renames.items()}
        name = f"c{chance.randrange(4)}"
        if name not in columns:
            columns[name] = pa.int16()
            defaults[name] = chance.choice([None, 7])
        alter(self.table, columns, renames, defaults)

    def replace(self):
        content = [self.row(id_) for id_ in range(self.chance.choice([0, 9]))]
        schema = pa.schema(columns_of(self.table))
        self.table.replace(pa.Table.from_pylist(content, schema), self.chance.choice([("id",), ()]))

    def run_sql(self):
        chance = self.chance
        table, other = chance.sample(["lab.a", "lab.b", "lab.c"], 2)
        insert = f"INSERT INTO {table} (n, s) SELECT n % 3, (n % 2)::VARCHAR FROM range({chance.randrange(9)}) r(n)"
        statements = [
            *[insert] * 5,
            *[f"UPDATE {table} SET s = 'x' WHERE n = {chance.randrange(3)}"] * 2,
            *[f"DELETE FROM {table} WHERE n = {chance.randrange(3)}"] * 2,
            f"TRUNCATE {table}",
            f"ALTER TABLE {table} ALTER COLUMN s TYPE {chance.choice(['INT', 'VARCHAR'])}",
            f"ALTER TABLE {table} ADD COLUMN extra INT; UPDATE {table} SET extra = n",
            f"ALTER TABLE {table} DROP COLUMN extra",
            f"RESTORE TABLE {table} TO VERSION {chance.randrange(5)}",
            f"ALTER TABLE {table} RENAME TO {other}",
            f"DROP TABLE {table}",
            f"UNDROP TABLE {table}",
            f"CREATE OR REPLACE TABLE {table} AS SELECT 1 AS n, 'y' AS s",
            f"CREATE OR REPLACE TABLE {table} (s VARCHAR, n BIGINT)",
            VACUUM,
        ]
        with contextlib.suppress(TailraceError):  # The table or the column may not be there just now.
            self.rig.sql(chance.choice(statements))


@pytest.mark.sample(1)
@pytest.mark.parametrize("seed", range(1, 13))
def test_each_copy_equals_its_table(rig, small_pieces, monkeypatch, seed):
    changes = Changes(rig, seed)

    def crash_now_and_then(name):
        if "sink-" in name and changes.chance.random() < 0.15:
            raise Killed

    for _ in range(12):
        for _ in range(changes.chance.randint(1, 6)):
            changes.make_one()
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(failpoints, "observer", crash_now_and_then)
            rig.publish()
        if changes.chance.random() < 0.7:
            # The sink must not have needed its repair of a copy that differs.
            assert not [reason for reason in rig.copy() if "copy" in reason]
    rig.copy()
